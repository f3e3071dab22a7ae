//! The memory that a kernel's pointers stand for.
//!
//! Kernels are generated before any tensor has an address, so a [`BufferRef`] only names its memory. `workload.rs`
//! looks the address up when a runner binds the workload.

use std::sync::Arc;

use inferrite_core::backend::Operand;
use inferrite_core::{Element, ElementType, ValueId};

use crate::driver::Buffer;

/// Every tensor starts at a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;

/// The memory behind one of a kernel's pointers.
#[derive(Clone)]
pub enum BufferRef {
    /// A tensor that the runtime supplies.
    Input { id: ValueId, bytes: usize },
    /// The workload's first output, which is usually its only one: that of the chain's last layer.
    Output { bytes: usize },
    /// One of the outputs after that, by its index among those.
    LaterOutput { index: usize, bytes: usize },
    /// A part of the workload's scratch memory, which carries data from one of its kernels to a later one.
    Scratch { offset: usize },
    /// Constants that are on the device already, such as packed weights.
    Uploaded(Arc<Buffer>),
    /// A few constants that are still on the host. They are uploaded when the workload is made.
    Table(Arc<[u8]>),
}

impl BufferRef {
    pub fn input(operand: Operand<'_>) -> Self {
        Self::Input { id: operand.id, bytes: operand.info.byte_len() }
    }

    pub fn table<T: bytemuck::Pod>(values: &[T]) -> Self {
        Self::Table(bytemuck::cast_slice(values).into())
    }
}

/// A buffer, and the type of its elements.
#[derive(Clone)]
pub struct TypedBuffer {
    pub buffer: BufferRef,
    pub element: ElementType,
}

impl TypedBuffer {
    pub fn new(buffer: BufferRef, element: impl Into<ElementType>) -> Self {
        Self { buffer, element: element.into() }
    }

    pub fn input(operand: Operand<'_>) -> Self {
        Self::new(BufferRef::input(operand), operand.info.element().clone())
    }

    pub fn table<T: Element>(values: &[T]) -> Self {
        Self::new(BufferRef::table(values), T::DATA_TYPE)
    }
}
