//! Operators that write elements at given indices, into a copy of a tensor or into a new one.

use inferrite_core::layer::{
    Axes, BinaryOp, CompareOp, Gather, ReduceOp, Scatter, ScatterOp, UnaryOp, Update,
};
use inferrite_core::lowering::{OneHot, non_negative};
use inferrite_core::{
    DataType, Layer, Shape, StaticGraph, Tensor, ValueId, ensure, ensure_supported, invalid,
};

use super::{OperatorDef, def};
use crate::operator::{FileOperator, builtin_options, lowering_of};
use crate::{CoreResult, Result};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("DYNAMIC_UPDATE_SLICE", 3..=3, dynamic_update_slice),
    def("MATRIX_DIAG", 1..=1, matrix_diag),
    def("MATRIX_SET_DIAG", 2..=2, |op| op.lower(|graph, [x, diagonal]| set_diagonal(graph, x, diagonal))),
    def("ONE_HOT", 4..=4, one_hot),
    def("SCATTER_ND", 3..=3, scatter_nd),
    def("SEGMENT_SUM", 2..=2, segment_sum),
    def("SPARSE_TO_DENSE", 4..=4, sparse_to_dense),
    def("UNSORTED_SEGMENT_MAX", 3..=3, |op| unsorted_segments(op, SegmentReduction::MAX)),
    def("UNSORTED_SEGMENT_MIN", 3..=3, |op| unsorted_segments(op, SegmentReduction::MIN)),
    def("UNSORTED_SEGMENT_PROD", 3..=3, |op| unsorted_segments(op, SegmentReduction::PRODUCT)),
    def("UNSORTED_SEGMENT_SUM", 3..=3, |op| unsorted_segments(op, SegmentReduction::SUM)),
];

/// A scatter whose indices have a place's coordinates along their last axis.
fn scatter_at_coordinates(op: ScatterOp) -> Scatter {
    Scatter { places: Gather::Nd { batch_dims: 0 }, op }
}

fn one_hot(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let axis = builtin_options!(op, OneHot).value()?.into();
    op.lower(move |graph, [indices, depth, on, off]| {
        let depth = graph.size(depth, "the depth")?;
        graph.layer(OneHot { axis, depth, wrap_negative: false }, [indices, on, off])
    })
}

/// Scatters into zeros. Updates to one place add up, which for booleans means "or".
fn scatter_nd(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [indices, updates, dims]| {
        let dims = graph.sizes(dims, "dimension")?;
        let updates = graph.strip_quantization(updates)?;
        let dtype = graph.dtype(updates);
        let combine = if dtype == DataType::Bool { ScatterOp::Max } else { ScatterOp::Add };
        let zeros = graph.zeros(dtype, &dims)?;
        graph.layer(scatter_at_coordinates(combine), [zeros, indices, updates])
    })
}

/// The indices may be a scalar, a vector or a matrix, and there may be one value for all of them.
fn sparse_to_dense(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [indices, dims, values, default]| {
        let shape = Shape::new(&graph.sizes(dims, "dimension")?)?;
        let count = graph.shape(indices).first().copied().unwrap_or(1);
        let indices = graph.reshape(indices, &[count, shape.rank()])?;
        let background = graph.layer(Layer::Broadcast(shape), [default])?;
        let values = graph.layer(Layer::Broadcast(Shape::new(&[count])?), [values])?;
        graph.layer(scatter_at_coordinates(ScatterOp::Replace), [background, indices, values])
    })
}

/// Overwrites a block of `x`, which begins at `starts` or as near to them as it fits. This updates KV caches.
///
/// The starts usually change with every run. So the lowering does not read them, which would take a plan for each,
/// but computes from them the offsets of `Update` layers.
fn dynamic_update_slice(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, update, starts]| {
        let whole = graph.shape(x);
        let part = graph.shape(update);
        let update_fits =
            part.rank() == whole.rank() && part.iter().zip(whole.iter()).all(|(part, whole)| part <= whole);
        let has_start_for_each_axis = *graph.shape(starts) == [whole.rank()];
        ensure!(
            update_fits && has_start_for_each_axis,
            "an update {part} at {} does not fit shape {whole}",
            graph.info(starts)
        );
        // Along an axis that the update fills, it can only start at 0.
        let partial_axes: Vec<_> = (0..whole.rank()).filter(|&axis| part[axis] < whole[axis]).collect();
        let greatest_starts: Vec<_> =
            (0..whole.rank()).map(|axis| (whole[axis] - part[axis]) as i64).collect();
        let greatest_starts = graph.constant(Tensor::from_slice(&[whole.rank()], &greatest_starts)?);
        let starts = graph.layer_as(UnaryOp::RELU, [starts], &DataType::I64.into())?;
        let starts = graph.layer_as(BinaryOp::Min, [starts, greatest_starts], &DataType::I32.into())?;
        update_block(graph, x, update, starts, &partial_axes)
    })
}

/// Writes `update` into `x` at `starts`. It is shorter than `x` along `partial_axes`, which are in ascending order.
///
/// An `Update` takes only one such axis. With more, the slab of `x` that the block lies in along the first is taken
/// out, gets the block along the others, and is put back. So whole runs are copied, and never single elements.
fn update_block(
    graph: &mut StaticGraph,
    x: ValueId,
    mut update: ValueId,
    starts: ValueId,
    partial_axes: &[usize],
) -> CoreResult<ValueId> {
    let [axis, ref inner_axes @ ..] = *partial_axes else { return Ok(update) };
    let start = graph.slice(starts, 0, axis..axis + 1)?;
    if !inner_axes.is_empty() {
        let offsets = graph.positions(DataType::I32, &[graph.shape(update)[axis]], 0)?;
        let indices = graph.add(offsets, start)?;
        let slab = graph.gather(x, axis, indices)?;
        update = update_block(graph, slab, update, starts, inner_axes)?;
    }
    graph.layer(Update { axis }, [x, update, start])
}

/// Makes a square matrix of each vector along the last axis.
fn matrix_diag(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [diagonal]| {
        let shape = graph.shape(diagonal);
        let dims: Vec<_> = shape.iter().chain(shape.last()).copied().collect();
        // Off the diagonal LiteRT stores 0, whatever the zero point.
        let background = graph.full(graph.element_type(diagonal), &dims, 0.0)?;
        set_diagonal(graph, background, diagonal)
    })
}

/// Replaces the diagonal of each matrix in `x`.
fn set_diagonal(graph: &mut StaticGraph, x: ValueId, diagonal: ValueId) -> CoreResult<ValueId> {
    let [ref batch @ .., rows, columns] = *graph.shape(x) else {
        return Err(invalid!("{} is not a matrix", graph.info(x)));
    };
    let row = graph.positions(DataType::I32, &[rows, 1], 0)?;
    let column = graph.positions(DataType::I32, &[columns], 0)?;
    let is_on_diagonal = graph.compare(CompareOp::Equal, row, column)?;
    // The diagonal is as long as the shorter side, and broadcasts along the other.
    let diagonal_dims = if rows <= columns { [rows, 1] } else { [1, columns] };
    let diagonal = graph.reshape(diagonal, &[batch, &diagonal_dims].concat())?;
    graph.select(is_on_diagonal, diagonal, x)
}

/// How a segment operator combines the rows that have the same id.
#[derive(Clone, Copy)]
struct SegmentReduction {
    combine: ScatterOp,
    /// What a segment without rows holds. For an integer type, it saturates.
    identity: f32,
}

impl SegmentReduction {
    const MAX: Self = Self { combine: ScatterOp::Max, identity: f32::MIN };
    const MIN: Self = Self { combine: ScatterOp::Min, identity: f32::MAX };
    const PRODUCT: Self = Self { combine: ScatterOp::Mul, identity: 1.0 };
    const SUM: Self = Self { combine: ScatterOp::Add, identity: 0.0 };

    /// Gives `segment_count` rows, each of which combines the rows of `x` whose id is its index.
    fn apply(
        self,
        graph: &mut StaticGraph,
        x: ValueId,
        ids: ValueId,
        segment_count: usize,
    ) -> CoreResult<ValueId> {
        let info = graph.info(x).clone();
        ensure_supported!(!info.is_quantized(), "needs plain numbers, not {info}");
        let row_dims = info.shape().iter().copied().skip(graph.rank(ids));
        let dims = Shape::collect([segment_count].into_iter().chain(row_dims))?;
        let identities = graph.full(info.dtype(), &dims, self.identity.into())?;
        let scatter = Scatter { places: Gather::Slices { axis: 0, batch_dims: 0 }, op: self.combine };
        graph.layer(scatter, [identities, ids, x])
    }
}

/// The greatest id gives the number of segments.
///
/// The ids may change with every run, and a lowering that read them would take a plan for each. So layers find their
/// range first, and the lowering reads only that.
fn segment_sum(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let ids = op.input(1)?.value;
    let range =
        op.builder().layer(lowering_of("SEGMENT_SUM", |graph, [ids]| range_of_ids(graph, ids)), [ids]);
    let inputs = [op.input(0)?.value, ids, range];
    let sum = lowering_of("SEGMENT_SUM", |graph, [x, ids, range]| {
        let bounds = graph.ints(range)?;
        non_negative(bounds[0], "the segment")?;
        let segment_count = non_negative(bounds[1].saturating_add(1), "the number of segments")?;
        SegmentReduction::SUM.apply(graph, x, ids, segment_count)
    });
    let sums = op.builder().layer(sum, inputs);
    Ok(op.with_output_types(vec![sums]))
}

/// A vector of the least id, or 0 if none is negative, and the greatest, or -1 if there is none.
fn range_of_ids(graph: &mut StaticGraph, ids: ValueId) -> CoreResult<ValueId> {
    let ids = graph.flatten(ids)?;
    let least = graph.reduce(ReduceOp::Min, ids, Axes::new([0])?)?;
    let greatest = graph.reduce(ReduceOp::Max, ids, Axes::new([0])?)?;
    let bounds = [graph.clamp(least, f32::NEG_INFINITY, 0.0)?, graph.clamp(greatest, -1.0, f32::INFINITY)?];
    graph.concat(&bounds, 0)
}

fn unsorted_segments(op: &mut FileOperator, reduction: SegmentReduction) -> Result<Vec<ValueId>> {
    op.lower(move |graph, [x, ids, segment_count]| {
        let segment_count = graph.size(segment_count, "the number of segments")?;
        // Rows with a negative id are to be ignored. They go to an extra first segment, which is then cut off.
        let ids = graph.clamp(ids, -1.0, f32::INFINITY)?;
        let ids = graph.add(ids, 1)?;
        let with_extra = reduction.apply(graph, x, ids, segment_count + 1)?;
        graph.slice(with_extra, 0, 1..segment_count + 1)
    })
}
