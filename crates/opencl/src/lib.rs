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

#![deny(unsafe_code)]

mod cache;
mod ceilings;
mod codegen;
mod context;
#[expect(unsafe_code, reason = "the one module that hands pointers to the driver")]
mod driver;
mod error;
mod layers;
mod pipeline;
#[cfg(test)]
mod tests;

pub use cache::CacheDir;
pub use ceilings::Ceilings;
pub use context::{CompileContext, Options};
pub use driver::{DeviceInfo, DeviceKind, devices};
pub use error::Error;
use inferrite_core::backend::{
    Backend, Context, Domain, Implementation, Operation, Precision, Prepared, Unsupported,
};
use inferrite_core::{DataType, Result, invalid};
pub use layers::is_supported;
use pipeline::Pipeline;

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

    fn prepare(
        &self,
        chain: &[Operation<'_>],
        context: &Context<'_>,
        variant: Option<usize>,
    ) -> Result<Prepared> {
        chain.iter().try_for_each(|operation| self.is_supported(operation))?;
        let (head, tail) = chain
            .split_first()
            .filter(|_| layers::claim(chain) == chain.len())
            .ok_or_else(|| invalid!("these {} layers cannot be one workload", chain.len()))?;
        let recipe = layers::Job {
            context: &self.context,
            weights: context.weights,
            tables: context.tables,
            head,
            tail,
            variant,
        }
        .recipe()?;
        let (scratch_bytes, record) = (recipe.scratch_bytes(), recipe.record.clone());
        let pipeline = Pipeline::new(&self.context, recipe)?;
        let reads = pipeline.reads().to_vec();
        Ok(Prepared {
            implementation: Implementation::Device(Box::new(pipeline)),
            reads,
            scratch_bytes,
            record,
        })
    }
}

impl Backend for OpenCl {
    fn name(&self) -> &str {
        "opencl"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        is_supported(operation)?;
        let limit = self.context.device().max_allocation;
        match layers::operands(operation).map(|info| info.byte_len()).find(|&bytes| bytes > limit) {
            Some(value) => Err(Unsupported::Limit { what: "a tensor's size in bytes", value, limit }),
            None => Ok(()),
        }
    }

    fn claim(&self, chain: &[Operation<'_>], _context: &Context<'_>) -> usize {
        layers::claim(chain)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        self.prepare(chain, context, None)
    }

    fn domain(&self) -> Option<&dyn Domain> {
        Some(&self.context)
    }

    fn float_storage(&self, precision: Precision) -> DataType {
        if precision == Precision::F16 { DataType::F16 } else { DataType::F32 }
    }
}
