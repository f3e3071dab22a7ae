use std::borrow::Cow;

use super::{DeviceWorkload, Executor};
use crate::{DataType, Result, ValueId};

/// Links a workload's construction record to its runs. Unique within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkloadId(pub u64);

/// The memory for one run of a [`Workload`]. Every buffer, even an empty one, is aligned for its elements.
#[derive(Debug)]
pub struct Buffers<'a, 'b> {
    /// The contents of [`Prepared::reads`], in that order.
    pub inputs: &'a [&'b [u8]],
    /// The outputs, holding anything. Every element must be written.
    pub outputs: &'a mut [&'b mut [u8]],
    /// At least [`Prepared::scratch_bytes`] bytes that hold anything, aligned to 64. The runtime gives all
    /// workloads of a plan the same ones, so that each thread can keep to a part that is in its cache.
    pub scratch: &'a mut [u8],
}

/// One or more layers, ready to run on host memory.
pub trait Workload: Send + Sync {
    /// Computes the outputs.
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()>;
}

/// A workload, and where it runs.
pub enum Implementation {
    /// On host memory.
    Host(Box<dyn Workload>),
    /// On the memory of its backend's [`Domain`](super::Domain).
    Device(Box<dyn DeviceWorkload>),
}

/// The choices that a backend made for a workload. The runtime adds what it knows itself, and emits both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The algorithm and its tile sizes.
    pub algorithm: Cow<'static, str>,
    /// The instruction set or device feature that it uses.
    pub instruction_set: Cow<'static, str>,
    /// The type of the operands that it really computes on.
    pub arithmetic: DataType,
}

/// A workload and what it needs.
pub struct Prepared {
    /// The workload.
    pub implementation: Implementation,
    /// The operands that it reads when it runs. Constants that it has packed are not among them.
    pub reads: Vec<ValueId>,
    /// The temporary memory that a run needs, for all threads together.
    pub scratch_bytes: usize,
    /// How it works.
    pub record: Record,
}
