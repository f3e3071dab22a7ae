//! Inferrite's OpenCL backend.
//!
//! The OpenCL library is loaded at run time, so a program that links this crate also starts where there is no
//! driver. Kernels are OpenCL C 1.2, compiled on first use and cached on disk.
//!
//! ```
//! use inferrite_core::backend::run_layer;
//! use inferrite_core::layer::BinaryOp;
//! use inferrite_core::TensorView;
//! use inferrite_opencl::{CompileContext, OpenCl, Options};
//!
//! let context = CompileContext::new(&Options::default())?;
//! println!("running on {}", context.device());
//! let (a, b) = (TensorView::new(&[2, 1], &[10f32, 20.0])?, TensorView::new(&[2], &[1f32, 2.0])?);
//! let sums = run_layer(&OpenCl::new(context), BinaryOp::Add, &[a, b])?;
//! assert_eq!(sums[0].values::<f32>()?, [11.0, 12.0, 21.0, 22.0]);
//! # Ok::<(), inferrite_core::Error>(())
//! ```
//!
//! # Reading the source
//!
//! A workload is one layer, the *head*, and the elementwise layers that are fused after it, the *tail*. The head
//! runs as one or more kernels, each a file in `kernels/`. The tail is compiled into the last of them, as a
//! generated *epilogue* through which that kernel stores its results, so the tensors between the layers never reach
//! memory.
//!
//! While a plan is made:
//!
//! 1. `is_supported` takes or declines each layer (`layers/support.rs`).
//! 2. `claim` says how many layers of a chain become one workload, and `joins` adds those that would only
//!    be copied into it or from it (`layers/fusion.rs`).
//! 3. `create_workload` makes a `ClaimedChain`, whose head picks the `.cl` files, macros and arguments
//!    (`layers/`).
//! 4. An `Epilogue` turns the tail into two C functions, and adds their arguments to the kernel's
//!    (`codegen/epilogue.rs`).
//! 5. Each `Kernel` becomes the text of a program (`codegen/source_text.rs`), which is looked up among the
//!    context's programs, or added to them uncompiled (`programs.rs`).
//! 6. Once all workloads are made, `build` loads the waiting programs from disk, or compiles them (`programs.rs`,
//!    `disk_cache.rs`). If one does not build or fit, the steps are repeated for lower limits (`fitting.rs`).
//!
//! When a runner first uses the plan, `bind` sets each kernel's arguments, now that the tensors have addresses
//! (`workload.rs`).
//!
//! In every run, `enqueue` just launches the bound kernels (`driver/queue.rs`).
//!
//! Start with `codegen/mod.rs`, which follows a convolution, an addition and a ReLU through these stages, and
//! shows the generated text. `kernels/prelude.cl` lists what every kernel can use.

#![deny(unsafe_code)]

mod ceilings;
mod codegen;
mod context;
mod disk_cache;
#[expect(unsafe_code, reason = "the one module that hands pointers to the driver")]
mod driver;
mod environment;
mod error;
mod fitting;
mod layers;
mod mutex;
mod programs;
#[cfg(test)]
mod tests;
mod timing;
mod workload;

pub use ceilings::Ceilings;
pub use context::{CompileContext, Options};
pub use disk_cache::CacheDir;
pub use driver::{DeviceInfo, DeviceKind, ExternalQueue, devices};
pub use error::Error;
use inferrite_core::backend::{
    Backend, Context, Domain, Narrowing, Operation, PlanResources, Precision, Prepared, TableBudget,
    Unsupported,
};
use inferrite_core::{DataType, Result};
pub use layers::is_supported;

use crate::codegen::KernelSequence;
use crate::error::broken_contract;
use crate::layers::{ClaimedChain, Producers};

/// The backend named `opencl`.
#[derive(Clone, Debug)]
pub struct OpenCl {
    context: CompileContext,
}

impl OpenCl {
    /// A backend on this context's device, which shares its compiled programs.
    pub fn new(context: CompileContext) -> Self {
        Self { context }
    }

    /// A backend on the best device, with the default [`Options`].
    pub fn open() -> Result<Self, Error> {
        CompileContext::new(&Options::default()).map(Self::new)
    }

    /// The context that it was made with.
    pub fn context(&self) -> &CompileContext {
        &self.context
    }

    /// The kernels for a chain that [`Backend::claim`] took, within the limits of `device`. Only tests give a
    /// [`forced_variant`](ClaimedChain::forced_variant).
    fn kernels_within(
        &self,
        device: &DeviceInfo,
        operations: &[Operation<'_>],
        context: &Context<'_>,
        tables: &TableBudget,
        forced_variant: Option<usize>,
    ) -> Result<KernelSequence> {
        for operation in operations.iter().filter(|operation| !operation.layer.is_view()) {
            self.is_supported(operation)?;
        }
        let (producers, chain) = Producers::split(operations);
        let is_claimed = !chain.is_empty() && layers::claim(chain) == chain.len();
        if !is_claimed || !producers.iter().all(|producer| layers::joins(producer, chain)) {
            return Err(broken_contract(format!("these {} layers cannot be one workload", operations.len())));
        }
        let claimed = ClaimedChain {
            context: &self.context,
            device,
            threads: context.executor.threads(),
            weights: context.weights,
            tables,
            precision: context.precision,
            head: &chain[0],
            tail: &chain[1..],
            producers,
            destination: None,
            forced_variant,
        };
        claimed.kernels()
    }

    /// The workload that the runtime keeps in its plan: the best for `device` that is not known to fail.
    fn prepare_within(
        &self,
        device: &DeviceInfo,
        chain: &[Operation<'_>],
        context: &Context<'_>,
        forced_variant: Option<usize>,
    ) -> Result<Prepared> {
        let mut plan_tables = Some(context.tables());
        let workload = fitting::first_that_may_run(&self.context, device, |device| {
            // Each variant has the same tables, so only the first counts them against the plan's budget.
            let tables = plan_tables.take().unwrap_or_else(|| {
                PlanResources::default().context(context.precision, context.executor).tables()
            });
            self.kernels_within(device, chain, context, &tables, forced_variant)
        })?;
        Ok(workload.into())
    }
}

impl Backend for OpenCl {
    fn name(&self) -> &str {
        "opencl"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        is_supported(operation)?;
        layers::check_allocations(operation, self.context.device())
    }

    fn claim(&self, chain: &[Operation<'_>], _context: &Context<'_>) -> usize {
        layers::claim(chain)
    }

    fn joins(&self, producer: &[Operation<'_>], reader: &[Operation<'_>]) -> bool {
        layers::joins(producer, reader)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        self.prepare_within(self.context.device(), chain, context, None)
    }

    fn domain(&self) -> Option<&dyn Domain> {
        Some(&self.context)
    }

    fn narrowing(&self, operation: &Operation<'_>) -> Narrowing {
        match self.is_supported(operation) {
            Err(_) => Narrowing::Declined,
            Ok(()) if layers::gains_from_16_bits(operation) => Narrowing::Gains,
            Ok(()) => Narrowing::FollowsInputs,
        }
    }

    fn float_storage(&self, precision: Precision) -> DataType {
        if precision == Precision::F16 { DataType::F16 } else { DataType::F32 }
    }
}
