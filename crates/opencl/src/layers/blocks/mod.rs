//! Layers that read weights which are [quantized in blocks](inferrite_core::BlockQuantization), and stay packed.
//!
//! | File | Its job |
//! |---|---|
//! | [`weights`] | Packs them on the host, once, and gives them to a kernel |
//! | [`product`] | Multiplies by them, with `block_product.cl` or with `block_unpack.cl` and the dense product |
//! | [`lookup`] | Gathers from them, as from a table of embeddings |
//!
//! Any other layer gets them from the runtime as dense floats. So do these, if the blocks are not [`packable`].

mod lookup;
mod product;
mod weights;

use inferrite_core::backend::Operation;
use inferrite_core::{Blocks, Layer};
use weights::packable;

/// An input of an operation that its kernels read packed.
#[derive(Clone, Copy)]
pub(super) struct PackedInput<'a> {
    /// Its position among the inputs.
    pub position: usize,
    /// The axis that the blocks divide.
    axis: usize,
    blocks: &'a Blocks,
}

impl<'a> PackedInput<'a> {
    /// The one matrix of weights of a product, or the table of a gather, if it stays packed.
    pub fn of(operation: &Operation<'a>) -> Option<Self> {
        let along = |position: usize, axis: usize| {
            let blocks = operation.input(position).constant?.blocks_along(axis)?;
            packable(blocks).then_some(Self { position, axis, blocks })
        };
        match operation.layer {
            Layer::MatMul(matmul) => {
                let depth_axis = operation.input(1).info.rank() - if matmul.transpose_b { 1 } else { 2 };
                let columns = operation.output().info.shape().last().copied();
                along(1, depth_axis).filter(|weights| Some(weights.blocks.lines()) == columns)
            }
            Layer::Gather(_) => (0..operation.input(0).info.rank()).rev().find_map(|axis| along(0, axis)),
            _ => None,
        }
    }

    /// A bound on the size of the largest buffer that it takes on the device.
    pub fn largest_buffer_bytes(&self) -> usize {
        weights::Layout::of(self.blocks).largest_buffer_bytes()
    }
}
