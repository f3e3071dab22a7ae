//! What a backend implements: validate, configure, execute.
//!
//! A [`Backend`] says which [`Operation`]s it supports and why not, and turns those into immutable workloads.
//! Workloads own no activations, so any number of threads can run one at once.

mod allowance;
mod context;
mod device;
mod evaluate;
mod executor;
mod footprint;
mod operation;
pub mod trace;
mod unsupported;
mod workload;

pub use context::{Context, Precision, WeightStore};
pub use device::{DeviceBuffer, DeviceWorkload, Domain, KernelTiming, Launch, Queue, Region};
pub use evaluate::{evaluate, evaluate_chain, run_layer};
pub use executor::{Executor, Sequential};
pub use footprint::Footprint;
pub use operation::{Operand, Operation};
pub use unsupported::Unsupported;
pub use workload::{Buffers, Implementation, Prepared, Record, Workload, WorkloadId};

use crate::{DataType, Result};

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

    /// Makes the workload for one supported operation, or for exactly those that [`Self::claim`] took.
    ///
    /// It writes the outputs of the last operation.
    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared>;

    /// The device memory that its workloads use; `None` for the host's.
    fn domain(&self) -> Option<&dyn Domain> {
        None
    }

    /// The type in which it would like a model's `f32` tensors to be kept when `precision` is permitted.
    fn float_storage(&self, _precision: Precision) -> DataType {
        DataType::F32
    }
}
