//! ArgMin and ArgMax.
//!
//! The kernels search `f32` or `i64` along the middle axis of `[outer, len, inner]`, and bytes along the last. Any
//! other input is first transposed or cast into that form. Positions are found as `u32`, and then converted to the
//! output's type.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{ArgReduce, Axes, Extreme};
use inferrite_core::{AxisSplit, DataType, Result, Shape, TensorInfo};
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::reduce::Search;
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Isa, MatMut, RegionSize};

use super::encoding;
use super::sequence::Sequence;
use super::workload::{LayerContext, LayerWorkload};
use crate::parallel::Split;

/// The most results in a region. Their positions are kept on the stack.
const REGION_RESULTS: usize = 512;
/// So few columns leave vectors mostly empty.
const FEW_COLUMNS: Range<usize> = 2..8;
/// From this length on, the searched axis is faster as a row than as one of a few columns.
const LONG_AXIS: usize = 32;

pub(crate) fn check(layer: &ArgReduce, operation: &Operation<'_>) -> Result<(), Unsupported> {
    /// The kernels give positions as `u32`.
    const LIMIT: usize = u32::MAX as usize;

    encoding::check_arithmetic(operation)?;
    let value = layer.axes.elements(operation.input(0).info.shape());
    if u32::try_from(value).is_err() {
        return Err(Unsupported::Limit { what: "the number of candidates", value, limit: LIMIT });
    }
    Ok(())
}

pub(super) fn create(
    context: LayerContext,
    layer: &ArgReduce,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    let x = operation.input(0).info;
    let has_few_long_columns = |dims: &AxisSplit| FEW_COLUMNS.contains(&dims.inner) && dims.len >= LONG_AXIS;
    let dims = around_axes(x.shape(), layer.axes).filter(|dims| !has_few_long_columns(dims));
    // Stored values are in the same order as the numbers that they stand for, so no scale is applied.
    let is_bytes = matches!(x.dtype(), DataType::I8 | DataType::U8);
    if let Some(dims) = dims
        && (*x.element() == search_type(x).into() || (is_bytes && dims.inner == 1))
    {
        return Ok(search(context, layer, dims, operation));
    }

    let mut sequence = Sequence::new(context, operation);
    let mut input = sequence.input().viewed_as(TensorInfo::new(x.dtype(), x.shape())?);
    let mut axes = layer.axes;
    if dims.is_none() {
        let kept = (0..x.rank()).filter(|&axis| !axes.contains(axis));
        let searched_axes_last: Vec<_> = kept.chain(axes.iter()).collect();
        input = sequence.transpose(&input, &searched_axes_last)?;
        axes = Axes::new(x.rank() - axes.iter().count()..x.rank())?;
    }
    if !(is_bytes && dims.is_none()) {
        input = sequence.convert(&input, &search_type(x).into())?;
    }
    let positions = sequence.add(ArgReduce { axes, ..*layer }, [&input])?;
    sequence.finish("rearranged", &positions)
}

/// The type that a tensor is searched in. Integers of up to 16 bits convert to `f32` exactly, and its kernel is
/// the faster one.
fn search_type(x: &TensorInfo) -> DataType {
    if x.dtype().size() <= 2 { DataType::F32 } else { encoding::compute_type(x) }
}

/// The shape as `[outer, len, inner]` around the searched axes, unless another axis lies between them.
fn around_axes(shape: &Shape, axes: Axes) -> Option<AxisSplit> {
    let searched = || axes.iter().filter(|&axis| shape[axis] != 1);
    let start = searched().next().unwrap_or(0);
    let end = searched().next_back().map_or(0, |axis| axis + 1);
    let dims = AxisSplit {
        outer: shape[..start].iter().product(),
        len: shape[start..end].iter().product(),
        inner: shape[end..].iter().product(),
    };
    (dims.len == axes.elements(shape)).then_some(dims)
}

/// The workload for an input that [`Searcher`] takes. The output is `outer` rows of `inner` positions.
fn search(
    context: LayerContext,
    layer: &ArgReduce,
    dims: AxisSplit,
    operation: &Operation<'_>,
) -> LayerWorkload {
    const ELEMENTS_PER_CYCLE: usize = 2;

    let AxisSplit { outer, len, inner } = dims;
    let isa = context.cpu.isa;
    let x = operation.input(0).info;
    let search = Search { greatest: layer.extreme == Extreme::Max, last: layer.last };
    let searcher = Searcher { isa, search, dtype: x.dtype(), len, inner };
    let output = encoding::plain(operation.output().info.dtype());

    let cycles = x.elements() / ELEMENTS_PER_CYCLE;
    let region_rows = context.items_per_task(outer, cycles).min(REGION_RESULTS / inner.max(1)).max(1);
    let region_size = RegionSize { rows: region_rows, columns: REGION_RESULTS * output.size() };
    let split = Split { scratch: searcher.scratch_bytes(), ..context.split_regions(region_size, cycles) };
    LayerWorkload::by_regions("search", operation, outer, split, move |inputs, mut region| {
        let start = region.first_row * len * inner + region.first_byte / output.size();
        let from = &inputs[0][start * searcher.dtype.size()..];
        let width = region.bytes.columns() / output.size();
        let positions = &mut [0u32; REGION_RESULTS][..region.bytes.rows() * width];
        searcher.find(from, width, positions, region.scratch);
        // A region is whole rows or a part of one, so it is a single run.
        region.bytes.for_each_run(|to| convert(isa, Encoding::U32, cast_slice(positions), output, to));
    })
}

/// Searches matrices of `len` rows and `inner` columns. They hold their [`search_type`], or bytes in one column.
#[derive(Clone, Copy)]
struct Searcher {
    isa: Isa,
    search: Search,
    dtype: DataType,
    len: usize,
    inner: usize,
}

impl Searcher {
    /// The most bytes in a batch of small matrices, as `f32`.
    const BATCH_BYTES: usize = 16 << 10;

    /// Whether the matrices are too small to be worth vectors of their own, either way.
    fn has_small_matrices(&self) -> bool {
        match (self.dtype, self.inner) {
            (DataType::I64, _) => false,
            (DataType::F32, 1) => self.len < LONG_AXIS,
            (_, 1) => self.len < Search::MIN_BYTE_LEN,
            (_, inner) => FEW_COLUMNS.contains(&inner) && self.len < LONG_AXIS,
        }
    }

    /// Small matrices need room for a batch as `f32`, for its transpose, and for its positions.
    fn scratch_bytes(&self) -> usize {
        if self.has_small_matrices() { 2 * Self::BATCH_BYTES + REGION_RESULTS * size_of::<u32>() } else { 0 }
    }

    /// Fills `to` with the positions in `width` columns of each of some matrices.
    fn find(&self, from: &[u8], width: usize, to: &mut [u32], scratch: &mut [u8]) {
        let Self { isa, search, dtype, len, inner } = *self;
        match dtype {
            _ if self.has_small_matrices() => self.in_batches(from, to, scratch),
            DataType::I8 | DataType::U8 => search.byte_rows(isa, dtype == DataType::I8, from, len, to),
            DataType::F32 if inner == 1 => search.rows(isa, cast_slice(from), len, to),
            DataType::I64 if inner == 1 && len >= LONG_AXIS => {
                search.integer_rows(isa, cast_slice(from), len, to)
            }
            DataType::I64 if inner < FEW_COLUMNS.end => {
                search.narrow_integer_columns(cast_slice(from), len, inner, to)
            }
            _ => {
                for (matrix, to) in to.chunks_mut(width).enumerate() {
                    let from = &from[matrix * len * inner * dtype.size()..];
                    if dtype == DataType::F32 {
                        search.columns(isa, cast_slice(from), len, inner, to);
                    } else {
                        search.integer_columns(isa, cast_slice(from), len, inner, to);
                    }
                }
            }
        }
    }

    /// Transposes a batch of small matrices to `[len, inner, batch]`, which is one matrix of many columns.
    fn in_batches(&self, from: &[u8], to: &mut [u32], scratch: &mut [u8]) {
        const WORD: usize = size_of::<f32>();

        let Self { isa, search, dtype, len, inner } = *self;
        let (converted, rest) = scratch.split_at_mut(Self::BATCH_BYTES);
        let (columns, positions) = rest.split_at_mut(Self::BATCH_BYTES);
        let matrix_len = len * inner;
        // A power of two is whole vectors.
        let max_batch = 1 << (Self::BATCH_BYTES / WORD / matrix_len).ilog2();
        let matrix_bytes = matrix_len * dtype.size();
        for (from, to) in from.chunks(max_batch * matrix_bytes).zip(to.chunks_mut(max_batch * inner)) {
            let batch = to.len() / inner;
            let mut floats = &from[..batch * matrix_bytes];
            if dtype != DataType::F32 {
                let converted = &mut converted[..batch * matrix_len * WORD];
                convert(isa, encoding::plain(dtype), floats, Encoding::F32, converted);
                floats = converted;
            }
            transpose(isa, WORD, floats, matrix_len * WORD, MatMut::new(columns, matrix_len, batch * WORD));
            if inner == 1 {
                search.columns(isa, cast_slice(columns), len, batch, to);
            } else {
                let found = &mut cast_slice_mut(positions)[..to.len()];
                search.columns(isa, cast_slice(columns), len, to.len(), found);
                transpose(
                    isa,
                    WORD,
                    positions,
                    batch * WORD,
                    MatMut::new(cast_slice_mut(to), batch, inner * WORD),
                );
            }
        }
    }
}
