//! Operators that read, write or find elements by their indices.

use std::collections::HashMap;
use std::sync::Arc;

use inferrite_core::layer::{
    Axes, BinaryOp, CompareOp, CustomLayer, Gather, Reduce, ReduceOp, Scatter, ScatterOp, UnaryOp,
};
use inferrite_core::lowering::{ExpandDims, OneHot, Stack};
use inferrite_core::{
    DataType, Layer, Shape, StaticGraph, Tensor, TensorInfo, TensorMut, TensorView, ValueId, ensure, invalid,
};

use super::product::really_signed;
use super::{Entry, count, counts, filled, positions, zeros};
use crate::op::{Lowered, Op, Outputs, options, plain};

pub const OPERATORS: &[Entry] = &[
    ("BUCKETIZE", 1..=1, bucketize),
    ("DYNAMIC_UPDATE_SLICE", 3..=3, dynamic_update_slice),
    ("EMBEDDING_LOOKUP", 2..=2, embedding_lookup),
    ("GATHER", 2..=2, gather),
    ("GATHER_ND", 2..=2, gather_nd),
    ("MATRIX_DIAG", 1..=1, matrix_diag),
    ("MATRIX_SET_DIAG", 2..=2, |op| op.lower(|graph, [x, diagonal]| set_diagonal(graph, x, diagonal))),
    ("ONE_HOT", 4..=4, one_hot),
    ("SCATTER_ND", 3..=3, scatter_nd),
    ("SEGMENT_SUM", 2..=2, segment_sum),
    ("SPARSE_TO_DENSE", 4..=4, sparse_to_dense),
    ("UNIQUE", 1..=1, unique),
    ("UNSORTED_SEGMENT_MAX", 3..=3, |op| unsorted_segments(op, ScatterOp::Max, f32::MIN)),
    ("UNSORTED_SEGMENT_MIN", 3..=3, |op| unsorted_segments(op, ScatterOp::Min, f32::MAX)),
    ("UNSORTED_SEGMENT_PROD", 3..=3, |op| unsorted_segments(op, ScatterOp::Mul, 1.0)),
    ("UNSORTED_SEGMENT_SUM", 3..=3, |op| unsorted_segments(op, ScatterOp::Add, 0.0)),
    ("WHERE", 1..=1, nonzero),
];

const ROWS: Gather = Gather::Slices { axis: 0, batch_dims: 0 };
const COORDINATES: Gather = Gather::Nd { batch_dims: 0 };

/// Indices in a type that layers take.
fn wide(graph: &mut StaticGraph, indices: ValueId) -> Lowered {
    let indices = plain(graph, indices)?;
    match graph.info(indices).dtype() {
        DataType::I16 => graph.layer(Layer::Cast(DataType::I32), [indices]),
        _ => Ok(indices),
    }
}

fn gather(op: &mut Op) -> Outputs {
    let o = options!(op, Gather);
    let (axis, batch_dims) = (o.axis()?, i64::from(o.batch_dims()?));
    op.lower(move |graph, [x, indices]| {
        let from_end = if batch_dims < 0 { graph.info(indices).rank() as i64 } else { 0 };
        let batch_dims = count(batch_dims + from_end, "batch_dims")?;
        let (axis, indices) = (graph.info(x).shape().axis(axis.into())?, wide(graph, indices)?);
        graph.layer(Gather::Slices { axis, batch_dims }, [x, indices])
    })
}

fn gather_nd(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, indices]| {
        let indices = wide(graph, indices)?;
        graph.layer(COORDINATES, [x, indices])
    })
}

/// Only the rows that are looked up are dequantized, so that a large table stays small.
fn embedding_lookup(op: &mut Op) -> Outputs {
    let dequantizes = op.output_type()?.dtype.is_float();
    op.lower(move |graph, [indices, mut table]| {
        if let Some(signed) = really_signed(graph.info(table).element()).filter(|_| dequantizes) {
            table = graph.layer(Layer::Reinterpret(signed), [table])?;
        }
        let info = graph.info(table).clone();
        let Some(grid) = info.quantization().filter(|grid| dequantizes && grid.axis() == Some(0)) else {
            return graph.layer(ROWS, [table, indices]);
        };
        let column =
            Shape::collect((0..info.rank()).map(|axis| if axis == 0 { info.shape()[0] } else { 1 }))?;
        let mut look_up = |table: ValueId| {
            let table = plain(graph, table)?;
            let rows = graph.layer(ROWS, [table, indices])?;
            graph.convert(rows, &DataType::F32.into())
        };
        let rows = look_up(table)?;
        let [zero_points, scales] =
            [Tensor::from_slice(&column, grid.zero_points())?, Tensor::from_slice(&column, grid.scales())?];
        [(BinaryOp::Sub, zero_points), (BinaryOp::Mul, scales)].into_iter().try_fold(
            rows,
            |rows, (step, all)| {
                let all = graph.constant(all);
                let each = graph.layer_as(ROWS, [all, indices], &DataType::F32.into())?;
                graph.layer(step, [rows, each])
            },
        )
    })
}

fn one_hot(op: &mut Op) -> Outputs {
    let axis = options!(op, OneHot).value()?.into();
    op.lower(move |graph, [indices, depth, on, off]| {
        let depth = count(graph.int(depth)?, "the depth")?;
        graph.layer(OneHot { axis, depth, wrap_negative: false }, [indices, on, off])
    })
}

/// Updates to one place add up.
fn scatter_nd(op: &mut Op) -> Outputs {
    op.lower(|graph, [indices, updates, dims]| {
        let (dims, updates) = (counts(graph, dims, "extent")?, plain(graph, updates)?);
        let dtype = graph.info(updates).dtype();
        let op = if dtype == DataType::Bool { ScatterOp::Max } else { ScatterOp::Add };
        let blank = zeros(graph, &dtype.into(), &dims)?;
        graph.layer(Scatter { places: COORDINATES, op }, [blank, indices, updates])
    })
}

fn sparse_to_dense(op: &mut Op) -> Outputs {
    op.lower(|graph, [indices, dims, values, default]| {
        let shape = Shape::new(&counts(graph, dims, "extent")?)?;
        let rows = graph.info(indices).shape().first().copied().unwrap_or(1);
        let indices = graph.reshape(indices, &[rows, shape.rank()])?;
        let blank = graph.layer(Layer::Broadcast(shape), [default])?;
        let values = graph.layer(Layer::Broadcast(Shape::new(&[rows])?), [values])?;
        graph.layer(Scatter { places: COORDINATES, op: ScatterOp::Replace }, [blank, indices, values])
    })
}

/// A scatter, so that one plan serves every start. Starts are clamped to keep the update inside.
fn dynamic_update_slice(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, update, starts]| {
        let (whole, part) = (*graph.info(x).shape(), *graph.info(update).shape());
        let fits =
            part.rank() == whole.rank() && part.iter().zip(whole.iter()).all(|(part, whole)| part <= whole);
        let fits = fits && **graph.info(starts).shape() == [whole.rank()];
        ensure!(fits, "an update {part} at {} does not fit shape {whole}", graph.info(starts));
        // The axes after these are replaced whole.
        let Some(last) = (0..whole.rank()).rfind(|&axis| part[axis] < whole[axis]) else { return Ok(update) };
        let room: Vec<_> = (0..=last).map(|axis| (whole[axis] - part[axis]) as i64).collect();
        let room = graph.constant(Tensor::from_slice(&[last + 1], &room)?);
        let starts = graph.slice(starts, 0, 0..last + 1)?;
        let starts = graph.layer_as(UnaryOp::RELU, [starts], &DataType::I64.into())?;
        let starts = graph.layer_as(BinaryOp::Min, [starts, room], &DataType::I32.into())?;
        let axes =
            (0..=last).map(|axis| positions(graph, &part[..=last], axis)).collect::<Lowered<Vec<_>>>()?;
        let offsets = graph.layer(Stack { axis: -1 }, axes)?;
        let places = graph.layer(BinaryOp::Add, [offsets, starts])?;
        graph.layer(Scatter { places: COORDINATES, op: ScatterOp::Replace }, [x, places, update])
    })
}

fn matrix_diag(op: &mut Op) -> Outputs {
    op.lower(|graph, [diagonal]| {
        let info = graph.info(diagonal).clone();
        let dims: Vec<_> = info.shape().iter().chain(info.shape().last()).copied().collect();
        // LiteRT stores zeros, whatever the zero point.
        let blank = filled(graph, info.element(), &dims, 0.0)?;
        set_diagonal(graph, blank, diagonal)
    })
}

fn set_diagonal(graph: &mut StaticGraph, x: ValueId, diagonal: ValueId) -> Lowered {
    let info = graph.info(x).clone();
    let [ref batch @ .., rows, columns] = **info.shape() else {
        return Err(invalid!("{info} is not a matrix"));
    };
    let [row, column] = [positions(graph, &[rows, 1], 0)?, positions(graph, &[columns], 0)?];
    let on_diagonal = graph.layer(CompareOp::Equal, [row, column])?;
    let spread = if rows <= columns { [rows, 1] } else { [1, columns] };
    let diagonal = graph.reshape(diagonal, &[batch, &spread].concat())?;
    graph.layer(Layer::Select, [on_diagonal, diagonal, x])
}

fn segment_sum(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, ids]| {
        let segments = counts(graph, ids, "the segment")?.into_iter().max().map_or(0, |last| last + 1);
        combine_segments(graph, x, ids, segments, ScatterOp::Add, 0.0)
    })
}

fn unsorted_segments(op: &mut Op, combine: ScatterOp, empty: f32) -> Outputs {
    op.lower(move |graph, [x, ids, segments]| {
        let segments = count(graph.int(segments)?, "the number of segments")?;
        // Rows with a negative id go to an extra first segment, which is dropped.
        let one = graph.scalar(graph.info(ids).dtype(), 1.0)?;
        let ids = graph.layer(UnaryOp::Clamp { min: -1.0, max: f32::INFINITY }, [ids])?;
        let ids = graph.layer(BinaryOp::Add, [ids, one])?;
        let all = combine_segments(graph, x, ids, segments + 1, combine, empty)?;
        graph.slice(all, 0, 1..segments + 1)
    })
}

fn combine_segments(
    graph: &mut StaticGraph,
    x: ValueId,
    ids: ValueId,
    segments: usize,
    op: ScatterOp,
    empty: f32,
) -> Lowered {
    let info = graph.info(x).clone();
    ensure!(!info.is_quantized(), "needs plain numbers, not {info}");
    let dims = Shape::collect(
        [segments].into_iter().chain(info.shape().iter().copied().skip(graph.info(ids).rank())),
    )?;
    let blank = filled(graph, info.element(), &dims, empty.into())?;
    graph.layer(Scatter { places: ROWS, op }, [blank, ids, x])
}

/// The number of boundaries that each element has reached.
fn bucketize(op: &mut Op) -> Outputs {
    let boundaries = op.scope.file.list(options!(op, Bucketize).boundaries())?;
    ensure!(boundaries.is_sorted(), "the boundaries are not in order");
    op.lower(move |graph, [x]| {
        let axes = Axes::new([graph.info(x).rank()])?;
        let dtype = if graph.info(x).dtype() == DataType::F64 { DataType::F64 } else { DataType::F32 };
        let boundaries = graph.constant(Tensor::from_slice(&[boundaries.len()], &boundaries)?);
        let boundaries = graph.convert(boundaries, &dtype.into())?;
        let x = graph.layer_as(ExpandDims { axes: vec![-1] }, [x], &dtype.into())?;
        let reached = graph.layer_as(CompareOp::GreaterOrEqual, [x, boundaries], &DataType::I32.into())?;
        graph.layer(Reduce { op: ReduceOp::Sum, axes, keep_dims: false }, [reached])
    })
}

fn nonzero(op: &mut Op) -> Outputs {
    let stored = op.scope.received(op.input(0)?, &op.operand(0)?.info.dtype().into())?;
    let found = op.scope.builder.node(Layer::NonZero, [stored]);
    Ok(vec![op.scope.builder.leading_rows(found[0], found[1])])
}

fn unique(op: &mut Op) -> Outputs {
    let found =
        op.lower_all(3, |graph, inputs| graph.node(Layer::Custom(Arc::new(Unique)), inputs.into(), &[]))?;
    Ok(vec![op.scope.builder.leading_rows(found[0], found[2]), found[1]])
}

/// A vector's distinct elements in order of appearance, each element's index among them, and their count.
#[derive(Debug)]
struct Unique;

impl CustomLayer for Unique {
    fn name(&self) -> &str {
        "Unique"
    }

    fn output_count(&self) -> usize {
        3
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Lowered<Vec<TensorInfo>> {
        let [Some(x)] = *inputs else { return Err(invalid!("takes one input")) };
        ensure!(x.rank() == 1, "needs a vector, not {x}");
        let integers = |shape| TensorInfo::plain(DataType::I64, shape);
        Ok(vec![x.clone(), integers(*x.shape()), integers(Shape::SCALAR)])
    }

    fn run(&self, inputs: &[Option<TensorView<'_>>], outputs: &mut [TensorMut<'_>]) -> Lowered<()> {
        let ([Some(x)], [distinct, indices, count]) = (inputs, outputs) else {
            return Err(invalid!("takes one input"));
        };
        let (size, distinct, mut seen) = (x.info().dtype().size(), distinct.bytes_mut(), HashMap::new());
        distinct.fill(0);
        for (bytes, index) in x.bytes().chunks(size).zip(indices.values_mut::<i64>()?) {
            // The two zeros of a float are one element.
            let zero = x.info().dtype().is_float()
                && bytes
                    .split_last()
                    .is_some_and(|(top, rest)| top & 0x7f == 0 && rest.iter().all(|&byte| byte == 0));
            let next = seen.len();
            seen.try_reserve(1).map_err(|_| inferrite_core::Error::OutOfMemory(next * 64))?;
            *index = *seen.entry(Some(bytes).filter(|_| !zero)).or_insert_with(|| {
                distinct[next * size..][..size].copy_from_slice(bytes);
                next as i64
            });
        }
        count.values_mut()?[0] = seen.len() as i64;
        Ok(())
    }
}
