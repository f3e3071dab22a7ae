//! Turns the files in `kernels/` into programs.
//!
//! A file names its tensors and sizes without declaring them. A [`Kernel`] gives each name a value, as a macro or
//! as an argument, and generates the parameter list, so that the two cannot disagree. Sizes are arguments, which
//! lets layers of any shape share a program. No text from a model ever reaches the source.

mod epilogue;
mod functions;
mod kernel;
mod layout;
mod types;

use std::borrow::Cow;
use std::sync::Arc;

pub use epilogue::Epilogue;
pub use functions::integer_range;
use inferrite_core::backend::{Operand, Record};
use inferrite_core::{DataType, ElementType, ValueId};
pub use kernel::{Argument, Kernel, WORDS_AT_ONCE, group_size};
pub use layout::Layout;
pub use types::{number_type, stored_type};

use crate::driver::Buffer;

/// Every tensor starts at a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;

/// The memory that a kernel's pointer stands for.
#[derive(Clone)]
pub enum Place {
    Input {
        id: ValueId,
        bytes: usize,
    },
    Output {
        bytes: usize,
    },
    /// An offset into the workload's scratch.
    Scratch(usize),
    Device(Arc<Buffer>),
    /// A few constants that go to the device with the workload.
    Table(Arc<[u8]>),
}

impl Place {
    pub fn table<T: bytemuck::Pod>(values: &[T]) -> Self {
        Self::Table(bytemuck::cast_slice(values).into())
    }
}

/// Elements in device memory.
#[derive(Clone)]
pub struct Source {
    pub place: Place,
    pub element: ElementType,
}

impl Source {
    pub fn new(place: Place, element: impl Into<ElementType>) -> Self {
        Self { place, element: element.into() }
    }

    pub fn table<T: inferrite_core::Element>(values: &[T]) -> Self {
        Self::new(Place::table(values), T::DATA_TYPE)
    }
}

impl From<Operand<'_>> for Source {
    fn from(operand: Operand<'_>) -> Self {
        Self::new(
            Place::Input { id: operand.id, bytes: operand.info.byte_len() },
            operand.info.element().clone(),
        )
    }
}

/// The kernels of a workload, and the scratch memory between them.
#[derive(Clone)]
pub struct Recipe {
    pub kernels: Vec<Kernel>,
    pub record: Record,
    scratch_bytes: usize,
}

impl Recipe {
    pub fn new(algorithm: impl Into<Cow<'static, str>>, arithmetic: DataType) -> Self {
        let record = Record { algorithm: algorithm.into(), instruction_set: "OpenCL C".into(), arithmetic };
        Self { kernels: Vec::new(), record, scratch_bytes: 0 }
    }

    pub fn with(mut self, kernel: Kernel) -> Self {
        self.kernels.push(kernel);
        self
    }

    pub fn scratch(&mut self, bytes: usize) -> Place {
        let offset = self.scratch_bytes;
        self.scratch_bytes += bytes.next_multiple_of(ALIGNMENT);
        Place::Scratch(offset)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }
}
