//! The places that a tensor of indices names.
//!
//! All three kinds of [`Gather`] come down to one form. The gathered tensor (a scatter's updates) is a list of
//! *blocks* of neighbouring elements, and each block has one or more indices:
//!
//! ```text
//!   start of block b = origins.offset(b) + Σ  indices[first_indices.offset(b) + d] * axes[d].stride
//!                                          d
//! ```
//!
//! An embedding lookup has a block for each row of the result, with one index. `GatherElements` has a block for
//! each element. `GatherND` has several indices for each block.

use std::ops::Range;

use bytemuck::cast_slice;
use inferrite_core::backend::Operation;
use inferrite_core::layer::Gather;
use inferrite_core::{DataType, Error, Result, Shape};
use inferrite_kernels::Isa;
use inferrite_kernels::indexing::IndexedAxis;

use crate::layers::view::{StridedView, ViewAxis};
use crate::ranges::cut_offsets;

/// The most blocks whose starts are worked out at a time, on the stack.
pub(super) const CHUNK_BLOCKS: usize = 256;

/// The data as equal parts, each of which holds the places of an equal share of the blocks.
///
/// A gather along an inner axis has a slab for each position along the axes before it. Any other is one slab.
#[derive(Clone, Copy)]
pub(super) struct Slabs {
    /// How many neighbouring slabs have the same indices: all those of one batch.
    pub count: usize,
    /// The length of one in the data.
    pub len: usize,
    /// The blocks of one.
    pub blocks: usize,
}

/// One kind of [`Gather`], as an array of blocks.
struct BlockArray {
    /// The array's shape.
    extents: Vec<usize>,
    /// For each axis of the array, the stride in the data.
    data_strides: Vec<usize>,
    /// For each axis of the array, the stride in the indices.
    index_strides: Vec<usize>,
    /// The axes of the data that a block's indices run along.
    indexed_axes: Range<usize>,
    /// The elements in a block.
    block_len: usize,
}

impl BlockArray {
    fn new(gather: &Gather, data: &Shape, indices: &Shape) -> Self {
        let elements = |dims: &[usize]| dims.iter().product::<usize>();
        match *gather {
            // A block for each batch, each position along the axes before `axis`, and each of the batch's indices.
            Gather::Slices { axis, batch_dims } => {
                let batches = elements(&data[..batch_dims]);
                let indices_per_batch = elements(&indices[batch_dims..]);
                Self {
                    extents: vec![batches, elements(&data[batch_dims..axis]), indices_per_batch],
                    data_strides: vec![elements(&data[batch_dims..]), elements(&data[axis..]), 0],
                    index_strides: vec![indices_per_batch, 0, 1],
                    indexed_axes: axis..axis + 1,
                    block_len: data.strides()[axis],
                }
            }
            // A block of one element for each index. It has the index's own coordinates, except along `axis`.
            Gather::Elements { axis } => {
                let mut data_strides = data.strides();
                data_strides[axis] = 0;
                Self {
                    extents: indices.to_vec(),
                    data_strides,
                    index_strides: indices.strides(),
                    indexed_axes: axis..axis + 1,
                    block_len: 1,
                }
            }
            // A block for each batch and each of its tuples of indices.
            Gather::Nd { batch_dims } => {
                let tuple_len = indices[indices.rank() - 1];
                let tuples = elements(&indices[batch_dims..indices.rank() - 1]);
                Self {
                    extents: vec![elements(&data[..batch_dims]), tuples],
                    data_strides: vec![elements(&data[batch_dims..]), 0],
                    index_strides: vec![tuples * tuple_len, tuple_len],
                    indexed_axes: batch_dims..batch_dims + tuple_len,
                    block_len: elements(&data[batch_dims + tuple_len..]),
                }
            }
        }
    }
}

/// The blocks that the indices name, in the order of a gather's result. The module's documentation has
/// the formula.
pub(super) struct IndexedBlocks {
    pub count: usize,
    /// The length of a block.
    pub len: usize,
    pub slabs: Slabs,
    /// Where each block would start in the data if its indices were zero.
    origins: StridedView,
    /// Where each block's first index lies among the indices.
    first_indices: StridedView,
    /// One for each of a block's indices.
    axes: Vec<IndexedAxis>,
    /// `I32` or `I64`.
    index_type: DataType,
    pub isa: Isa,
}

impl IndexedBlocks {
    /// Lengths and starts in the data count `unit` for each element: 1, or its size in bytes.
    pub fn new(isa: Isa, gather: &Gather, operation: &Operation<'_>, unit: usize) -> Self {
        let data = operation.input(0).info.shape();
        let indices = operation.input(1).info;
        let array = BlockArray::new(gather, data, indices.shape());
        let count = array.extents.iter().product();
        let slabs = match (gather, &array.extents[..]) {
            (Gather::Slices { .. }, &[_, count, blocks]) if count > 1 => {
                Slabs { count, len: array.data_strides[1] * unit, blocks }
            }
            _ => Slabs { count: 1, len: data.elements() * unit, blocks: count },
        };
        let data_strides: Vec<_> = array.data_strides.iter().map(|stride| stride * unit).collect();
        let indexed_axis = |axis| IndexedAxis { extent: data[axis], stride: data.around(axis).inner * unit };
        Self {
            count,
            len: array.block_len * unit,
            slabs,
            origins: StridedView::with_strides(&array.extents, &data_strides),
            first_indices: StridedView::with_strides(&array.extents, &array.index_strides),
            axes: array.indexed_axes.map(indexed_axis).collect(),
            index_type: indices.dtype(),
            isa,
        }
    }

    /// Fails at the first index that lies outside its axis. Negative indices count from the end.
    pub fn check_indices(&self, indices: &[u8]) -> Result<()> {
        let count = indices.len() / self.index_type.size();
        for (at, axis) in (0..count).zip(self.axes.iter().cycle()) {
            let index = match self.index_type {
                DataType::I64 => cast_slice(indices)[at],
                _ => cast_slice::<_, i32>(indices)[at].into(),
            };
            if !(-(axis.extent as i64)..axis.extent as i64).contains(&index) {
                return Err(Error::IndexOutOfRange { index, len: axis.extent });
            }
        }
        Ok(())
    }

    /// Writes where some blocks start, from block `first` on. It gives false if one of their indices lies outside
    /// its axis, which [`Self::check_indices`] can then name.
    #[must_use]
    pub fn find_starts(&self, indices: &[u8], first: usize, starts: &mut [usize]) -> bool {
        self.origins.offsets(first, starts);
        let single = ViewAxis { extent: 1, stride: 1 };
        let ViewAxis { extent, stride } = self.first_indices.axes().first().copied().unwrap_or(single);
        let step = stride as usize;
        let mut are_inside = true;
        for run in cut_offsets(first, starts.len(), extent) {
            let first_index = self.first_indices.offset(first + run.start);
            for (at, axis) in (first_index..).zip(&self.axes) {
                let starts = &mut starts[run.clone()];
                are_inside &= match self.index_type {
                    DataType::I64 => {
                        axis.add_offsets::<i64>(self.isa, &cast_slice(indices)[at..], step, starts)
                    }
                    _ => axis.add_offsets::<i32>(self.isa, &cast_slice(indices)[at..], step, starts),
                };
            }
        }
        are_inside
    }
}
