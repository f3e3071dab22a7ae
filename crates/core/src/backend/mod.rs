//! What a backend implements.
//!
//! A [`Backend`] says which [`Operation`]s it supports and why not, and turns those into immutable workloads.
//! The engine calls it in this order:
//!
//! ```text
//! for each set of input shapes    is_supported     one layer: can you run this?
//!                                 claim            a chain of your layers: how many do you fuse?
//!                                 create_workload  choose kernels, pack weights
//!                                 build            on a device: compile them, and check that they fit
//! for each run                    Workload::run    compute, in memory that the engine provides
//! ```
//!
//! Workloads own no activations, so any number of threads can run one at once, and a layer whose shapes are the same
//! in several plans may have one workload for them all. To use a backend without the engine, see
//! [`run_layer`] and [`PreparedLayer`].

mod budget;
mod context;
mod cost;
mod custom;
mod device;
mod executor;
mod operation;
mod plan_state;
mod precision;
mod standalone;
pub mod trace;
mod unsupported;
mod weights;
mod workload;

pub use budget::TableBudget;
pub use context::{Context, Footprint, PlanResources};
pub use device::{Built, DeviceBuffer, DeviceWorkload, Domain, KernelTiming, Launch, Queue, Region};
pub use executor::{Executor, Sequential};
pub use operation::{Operand, Operation};
pub use precision::Precision;
pub use standalone::{LayerBuilder, PreparedLayer, evaluate, evaluate_chain, run_layer};
pub use unsupported::Unsupported;
pub use weights::{WeightCache, WeightStore};
pub use workload::{Buffers, Implementation, Prepared, Record, RowWise, RowWorkload, Workload, WorkloadId};

use crate::{DataType, Error, ErrorKind, Result};

/// A way of running layers.
pub trait Backend: Send + Sync {
    /// The name that users list it by.
    fn name(&self) -> &str;

    /// Whether [`Self::create_workload`] accepts this operation, and if not, why. It must be cheap.
    ///
    /// The operation has passed [`Layer::infer`](crate::Layer::infer). The runtime never asks about one whose
    /// outputs are all empty, about a [view](crate::Layer::is_view), or about control flow.
    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported>;

    /// How many leading operations of a chain this backend runs as one workload: at least one.
    ///
    /// The backend supports each. Each but the last has one output, which nothing but the next one reads.
    /// The runtime offers every chain, even of one operation, in the order of the model.
    fn claim(&self, _chain: &[Operation<'_>], _context: &Context<'_>) -> usize {
        1
    }

    /// Whether one claimed chain, the `producer`, becomes a part of the workload of another, the `reader`. That lets a
    /// backend write a concatenation's parts in place, or read a slice where it lies.
    ///
    /// Nothing but the reader's first operation reads the producer's result. Any reshapes between the two end
    /// `producer`. Several chains may join one reader, which then joins no other.
    fn joins(&self, _producer: &[Operation<'_>], _reader: &[Operation<'_>]) -> bool {
        false
    }

    /// Makes the workload for one supported operation, or for exactly those that [`Self::claim`] took. The chains that
    /// have [joined](Self::joins) them come first.
    ///
    /// It writes the outputs of the last operation. After [`Unsupported::Build`], the runtime offers the operations
    /// one at a time, and treats a single one as declined.
    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared>;

    /// Prepares a chain, for which it has just made a workload, to run on any number of rows. That makes a new batch
    /// size or length cheaper.
    ///
    /// A row is a tensor's last axis. Each operand that is not constant has the same rows, and more than one. With
    /// any other number of them, the backend must support and claim the chain alike.
    fn create_row_wise(
        &self,
        _chain: &[Operation<'_>],
        _context: &Context<'_>,
    ) -> Result<Option<Box<dyn RowWise>>> {
        Ok(None)
    }

    /// The device memory that its workloads use; `None` for the host's.
    fn domain(&self) -> Option<&dyn Domain> {
        None
    }

    /// The type in which it would like a model's `f32` tensors to be kept when `precision` is permitted.
    fn float_storage(&self, _precision: Precision) -> DataType {
        DataType::F32
    }

    /// Whether it would run an operation whose floats have the 16-bit type that [`Self::float_storage`] asked for.
    ///
    /// This is asked only where that precision is permitted, so it may accept an operation that
    /// [`Self::is_supported`] declines because its results would be too coarse by default.
    fn narrowing(&self, operation: &Operation<'_>) -> Narrowing {
        if self.is_supported(operation).is_ok() { Narrowing::Gains } else { Narrowing::Declined }
    }
}

impl dyn Backend + '_ {
    /// [`Backend::is_supported`], where `precision` is permitted. An operation that has the 16-bit type which the
    /// backend then asks for is also accepted if it [gains](Narrowing::Gains) from that.
    pub fn is_supported_at(
        &self,
        precision: Precision,
        operation: &Operation<'_>,
    ) -> Result<(), Unsupported> {
        let Err(reason) = self.is_supported(operation) else { return Ok(()) };
        let storage = self.float_storage(precision);
        let first_input = operation.inputs.iter().flatten().next();
        let is_narrow =
            storage != DataType::F32 && first_input.is_some_and(|input| input.info.dtype() == storage);
        if is_narrow && self.narrowing(operation) == Narrowing::Gains { Ok(()) } else { Err(reason) }
    }

    /// [`Backend::create_workload`], repeated until the workload [builds](DeviceWorkload::build).
    pub(crate) fn create_built_workload(
        &self,
        chain: &[Operation<'_>],
        context: &Context<'_>,
    ) -> Result<Prepared> {
        let mut prepared = self.create_workload(chain, context)?;
        for _ in 0..Built::MAX_ATTEMPTS {
            match &prepared.implementation {
                Implementation::Device(workload) if workload.build(context)? == Built::MakeAgain => {
                    // The old one lives until the new one is made, which so finds the packed weights.
                    prepared = self.create_workload(chain, context)?;
                }
                _ => return Ok(prepared),
            }
        }
        Err(Error::new(ErrorKind::Internal, format!("{} keeps asking to make a workload again", self.name())))
    }
}

/// A backend's answer to [`Backend::narrowing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Narrowing {
    /// The layer stays in `f32`.
    Declined,
    /// The layer gains nothing itself, so it runs in 16 bits only if its inputs have them already.
    FollowsInputs,
    /// The layer is worth casting its inputs for.
    Gains,
}
