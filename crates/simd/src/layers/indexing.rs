//! Gathers and scatters: layers that read or write at places that a tensor of indices names.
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
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Executor, Operation, Unsupported};
use inferrite_core::layer::{Gather, Scatter, ScatterOp};
use inferrite_core::{DataType, Error, Result, Shape};
use inferrite_kernels::{convert, copy};

use super::view::StridedView;
use super::workload::{LayerContext, LayerWorkload, as_rows, for_each_region};
use crate::parallel::Split;
use crate::products::{PackableBlocks, PackedBlocks};

/// The most blocks whose starts are worked out at a time, on the stack.
const CHUNK_BLOCKS: usize = 128;

pub(super) fn gather(context: LayerContext, layer: &Gather, operation: &Operation<'_>) -> LayerWorkload {
    const CYCLES_PER_BLOCK: usize = 6;

    let isa = context.cpu.isa;
    let blocks = IndexedBlocks::new(layer, operation);
    let y = operation.output().info;
    let size = y.dtype().size();
    let cycles = context.cycles_to_move(2 * y.byte_len()) + CYCLES_PER_BLOCK * blocks.count;
    let split = context.split_rows_up_to(CHUNK_BLOCKS, blocks.count, cycles);
    LayerWorkload::new("indexed copy", operation, 0, move |Buffers { inputs, outputs, scratch }, executor| {
        let (data, indices) = (inputs[0], inputs[1]);
        blocks.check_indices(indices)?;
        for_each_region(&split, executor, as_rows(outputs[0], blocks.count), scratch, |mut region| {
            let starts = &mut [0; CHUNK_BLOCKS][..region.bytes.rows()];
            blocks.find_starts(indices, region.first_row, starts);
            region.bytes.for_each_run(|to| copy::gather(isa, data, starts, size, blocks.len * size, to));
        });
        Ok(())
    })
}

/// A gather of whole lines from a table that is quantized in blocks along its last axis, such as 4-bit embeddings. The
/// table stays packed. It gives `None` for any other gather.
pub(super) fn gather_packed(
    context: LayerContext,
    layer: &Gather,
    operation: &Operation<'_>,
    pack: impl FnOnce(PackableBlocks<'_>) -> Result<Arc<PackedBlocks>>,
) -> Result<Option<LayerWorkload>> {
    const CYCLES_PER_ELEMENT: usize = 4;

    let x = operation.input(0);
    let Some(quantized) = x.constant.and_then(|table| table.blocks_along(x.info.rank().checked_sub(1)?))
    else {
        return Ok(None);
    };
    let (slices, line_len) = (IndexedBlocks::new(layer, operation), quantized.line_len());
    let Some(packable) = PackableBlocks::new(quantized).filter(|_| slices.len.is_multiple_of(line_len))
    else {
        return Ok(None);
    };
    let table = pack(packable)?;
    let (isa, dtype) = (context.cpu.isa, x.info.dtype());
    let cycles = CYCLES_PER_ELEMENT * operation.output().info.elements();
    let split = Split {
        scratch: line_len * size_of::<f32>(),
        ..context.split_rows_up_to(CHUNK_BLOCKS, slices.count, cycles)
    };
    let run = move |Buffers { inputs, outputs, scratch }: Buffers<'_, '_>, executor: &dyn Executor| {
        let indices = inputs[0];
        slices.check_indices(indices)?;
        for_each_region(&split, executor, as_rows(outputs[0], slices.count), scratch, |mut region| {
            let starts = &mut [0; CHUNK_BLOCKS][..region.bytes.rows()];
            slices.find_starts(indices, region.first_row, starts);
            let floats = cast_slice_mut(&mut region.scratch[..split.scratch]);
            for (row, start) in starts.iter().enumerate() {
                let lines = region.bytes.row(row).chunks_exact_mut(line_len * dtype.size());
                for (line, to) in (start / line_len..).zip(lines) {
                    table.panels().dequantize_column(line, floats);
                    match dtype {
                        DataType::F16 => convert::f32_to_f16(isa, floats, cast_slice_mut(to)),
                        DataType::BF16 => convert::f32_to_bf16(isa, floats, cast_slice_mut(to)),
                        _ => to.copy_from_slice(cast_slice(floats)),
                    }
                }
            }
        });
        Ok(())
    };
    let workload = LayerWorkload::new("lookup in packed blocks", operation, split.scratch_bytes(), run);
    Ok(Some(LayerWorkload { reads: vec![operation.input(1).id], ..workload }))
}

pub(crate) fn check_scatter(layer: &Scatter, operation: &Operation<'_>) -> Result<(), Unsupported> {
    let x = operation.input(0).info;
    let has_arithmetic =
        !x.is_quantized() && matches!(x.dtype(), DataType::F32 | DataType::I32 | DataType::I64);
    if has_arithmetic || layer.op == ScatterOp::Replace {
        Ok(())
    } else {
        Err(Unsupported::element("input", x))
    }
}

/// Several updates may go to one place, and their order counts, so one thread applies them all.
pub(super) fn scatter(layer: &Scatter, operation: &Operation<'_>) -> LayerWorkload {
    let op = layer.op;
    let blocks = IndexedBlocks::new(&layer.places, operation);
    let dtype = operation.input(0).info.dtype();
    LayerWorkload::new("indexed update", operation, 0, move |Buffers { inputs, outputs, .. }, _| {
        let &[data, indices, updates] = inputs else { unreachable!("Scatter has three inputs") };
        let target = &mut *outputs[0];
        target.copy_from_slice(data);
        if updates.is_empty() {
            return Ok(());
        }
        blocks.check_indices(indices)?;
        match (op, dtype) {
            (ScatterOp::Replace, _) => match dtype.size() {
                1 => blocks.update::<u8>(indices, updates, target, |_, update| update),
                2 => blocks.update::<u16>(indices, updates, target, |_, update| update),
                4 => blocks.update::<u32>(indices, updates, target, |_, update| update),
                _ => blocks.update::<u64>(indices, updates, target, |_, update| update),
            },
            (_, DataType::F32) => blocks.update(indices, updates, target, |a, b| combine_floats(op, a, b)),
            (_, DataType::I32) => {
                let combine = |a: i32, b: i32| combine_integers(op, a.into(), b.into()) as i32;
                blocks.update(indices, updates, target, combine);
            }
            _ => blocks.update(indices, updates, target, |a, b| combine_integers(op, a, b)),
        }
        Ok(())
    })
}

/// A NaN on either side wins a minimum or a maximum.
fn combine_floats(op: ScatterOp, held: f32, update: f32) -> f32 {
    match op {
        ScatterOp::Add => held + update,
        ScatterOp::Mul => held * update,
        ScatterOp::Min if held.is_nan() || held < update => held,
        ScatterOp::Max if held.is_nan() || held > update => held,
        ScatterOp::Min | ScatterOp::Max | ScatterOp::Replace => update,
    }
}

fn combine_integers(op: ScatterOp, held: i64, update: i64) -> i64 {
    match op {
        ScatterOp::Add => held.wrapping_add(update),
        ScatterOp::Mul => held.wrapping_mul(update),
        ScatterOp::Min => held.min(update),
        ScatterOp::Max => held.max(update),
        ScatterOp::Replace => update,
    }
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

/// An axis of the data that an index runs along.
struct IndexedAxis {
    extent: usize,
    stride: usize,
}

/// The blocks that the indices name, in the order of a gather's result. The module's documentation has
/// the formula.
struct IndexedBlocks {
    count: usize,
    /// The elements in a block.
    len: usize,
    /// Where each block would start in the data if its indices were zero.
    origins: StridedView,
    /// Where each block's first index lies among the indices.
    first_indices: StridedView,
    /// One for each of a block's indices.
    axes: Vec<IndexedAxis>,
    /// `I32` or `I64`.
    index_type: DataType,
}

impl IndexedBlocks {
    fn new(gather: &Gather, operation: &Operation<'_>) -> Self {
        let data = operation.input(0).info.shape();
        let indices = operation.input(1).info;
        let array = BlockArray::new(gather, data, indices.shape());
        let indexed_axis = |axis| IndexedAxis { extent: data[axis], stride: data.around(axis).inner };
        Self {
            count: array.extents.iter().product(),
            len: array.block_len,
            origins: StridedView::with_strides(&array.extents, &array.data_strides),
            first_indices: StridedView::with_strides(&array.extents, &array.index_strides),
            axes: array.indexed_axes.map(indexed_axis).collect(),
            index_type: indices.dtype(),
        }
    }

    fn index(&self, indices: &[u8], at: usize) -> i64 {
        match self.index_type {
            DataType::I64 => cast_slice(indices)[at],
            _ => cast_slice::<_, i32>(indices)[at].into(),
        }
    }

    /// Fails at the first index that lies outside its axis. Negative indices count from the end.
    fn check_indices(&self, indices: &[u8]) -> Result<()> {
        let count = indices.len() / self.index_type.size();
        for (at, axis) in (0..count).zip(self.axes.iter().cycle()) {
            let index = self.index(indices, at);
            if !(-(axis.extent as i64)..axis.extent as i64).contains(&index) {
                return Err(Error::IndexOutOfRange { index, len: axis.extent });
            }
        }
        Ok(())
    }

    /// Writes where up to [`CHUNK_BLOCKS`] blocks start, from block `first` on. The indices must have
    /// been checked.
    fn find_starts(&self, indices: &[u8], first: usize, starts: &mut [usize]) {
        let first_indices = &mut [0; CHUNK_BLOCKS][..starts.len()];
        self.origins.offsets(first, starts);
        self.first_indices.offsets(first, first_indices);
        for (depth, &IndexedAxis { extent, stride }) in self.axes.iter().enumerate() {
            for (start, first_index) in starts.iter_mut().zip(&*first_indices) {
                let index = self.index(indices, first_index + depth);
                let from_start = if index < 0 { index + extent as i64 } else { index };
                *start += from_start as usize * stride;
            }
        }
    }

    /// Replaces each element of `target` that has an update by `combine(element, update)`.
    fn update<T: Pod>(&self, indices: &[u8], updates: &[u8], target: &mut [u8], combine: impl Fn(T, T) -> T) {
        let target: &mut [T] = cast_slice_mut(target);
        let mut starts = [0; CHUNK_BLOCKS];
        for (chunk, updates) in cast_slice(updates).chunks(CHUNK_BLOCKS * self.len).enumerate() {
            let starts = &mut starts[..updates.len() / self.len];
            self.find_starts(indices, chunk * CHUNK_BLOCKS, starts);
            for (&start, block) in starts.iter().zip(updates.chunks_exact(self.len)) {
                for (held, &update) in target[start..].iter_mut().zip(block) {
                    *held = combine(*held, update);
                }
            }
        }
    }
}
