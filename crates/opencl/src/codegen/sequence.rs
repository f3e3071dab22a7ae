//! What a chain of layers is turned into: kernels that run in order, and the scratch memory between them.

use std::borrow::Cow;

use inferrite_core::DataType;
use inferrite_core::backend::Record;

use super::{ALIGNMENT, BufferRef, Kernel};

/// The kernels of one workload. Most have one; a reduction or a product may have several.
#[derive(Clone)]
pub struct KernelSequence {
    pub kernels: Vec<Kernel>,
    /// How the profiler describes the workload.
    pub record: Record,
    /// For an `Update`, the size of its rows. Its first kernel then copies the tensor, and its scratch memory takes
    /// the rows that are overwritten.
    pub updated_bytes: Option<usize>,
    scratch_bytes: usize,
}

impl KernelSequence {
    /// A sequence without kernels. Its arguments are for the [`Record`].
    pub fn new(algorithm: impl Into<Cow<'static, str>>, arithmetic: DataType) -> Self {
        let record = Record { algorithm: algorithm.into(), instruction_set: "OpenCL C".into(), arithmetic };
        Self { kernels: Vec::new(), record, updated_bytes: None, scratch_bytes: 0 }
    }

    /// A sequence whose algorithm is not known until its kernels are, and is set in `record` then.
    pub fn unnamed(arithmetic: DataType) -> Self {
        Self::new("", arithmetic)
    }

    /// Appends a kernel.
    pub fn then(mut self, kernel: Kernel) -> Self {
        self.kernels.push(kernel);
        self
    }

    /// Appends kernels that exchange nothing with these, so that both can use the same scratch memory.
    pub fn append(&mut self, other: Self) {
        self.kernels.extend(other.kernels);
        self.scratch_bytes = self.scratch_bytes.max(other.scratch_bytes);
    }

    /// Reserves scratch memory, which no other part of this workload uses.
    pub fn allocate_scratch(&mut self, bytes: usize) -> BufferRef {
        let offset = self.scratch_bytes;
        self.scratch_bytes += bytes.next_multiple_of(ALIGNMENT);
        BufferRef::Scratch { offset }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }
}
