//! Softmax and layer normalisation.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Operation;
use inferrite_core::layer::{BinaryOp, LayerNorm, Reduce, ReduceOp, Softmax, UnaryOp};
use inferrite_core::{AxisSplit, DataType, Layer, Result};
use inferrite_kernels::binary::{self, Operator};
use inferrite_kernels::normalize::Normalization;
use inferrite_kernels::softmax;

use super::compose::{all_of, compose, widened};
use super::plan::{Plan, Planner};
use crate::parallel::Split;

pub(super) fn softmax(planner: Planner, layer: &Softmax, operation: &Operation<'_>) -> Result<Plan> {
    if !all_of(DataType::F32, operation) {
        return widened(planner, operation);
    }
    let (isa, Softmax { axis, beta, log }, x) = (planner.isa, *layer, operation.input(0).info);
    let (AxisSplit { outer, len, inner }, cycles) = (x.shape().around(axis), x.elements());
    // Too few neighbours to fill a vector make it worth moving the axis to one end.
    let order = match inner {
        1 if len < 8 && outer >= 64 => Some(([1, 0, 2], 0)),
        2..8 if len >= 16 => Some(([0, 2, 1], 2)),
        2..8 if outer >= 64 => Some(([1, 0, 2], 0)),
        _ => None,
    };
    if let Some((sources, axis)) = order {
        return compose(planner, "transposed", operation, &|graph, inputs| {
            let x = graph.reshape(graph.required::<1>(inputs)?[0], &[outer, len, inner])?;
            let x = graph.transpose(x, &sources)?;
            let y = graph.layer(Softmax { axis, beta, log }, [x])?;
            graph.transpose(y, &sources)
        });
    }
    if inner == 1 {
        let split = planner.rows(outer, usize::MAX, cycles + 20 * outer);
        return Ok(Plan::tiled("rows", operation, outer, split, move |inputs, tile| {
            let from: &[f32] = &cast_slice(inputs[0])[tile.row * len..];
            tile.bytes.cast().for_each_run(|to| softmax::rows(isa, &from[..to.len()], to, len, beta, log));
        }));
    }
    // A strip is read three times, so it should stay in the cache; but narrow ones defeat prefetching.
    let strips = inner.div_ceil(
        ((32 << 10) / len.max(1)).clamp(256, 1024).min(planner.share(outer * inner, cycles).max(64)),
    );
    let width = inner.div_ceil(strips.max(1)).next_multiple_of(16);
    let split = Split { scratch: 3 * width * 4, ..planner.tiles([len, width * 4], cycles) };
    Ok(Plan::tiled("columns", operation, outer * len, split, move |inputs, tile| {
        let from = &cast_slice(inputs[0])[tile.row * inner + tile.column / 4..];
        softmax::columns(isa, (from, inner), tile.bytes.cast(), beta, log, cast_slice_mut(tile.scratch));
    }))
}

/// The length of the rows that are normalised, if they are dense.
fn row_len(norm: &LayerNorm, operation: &Operation<'_>) -> Option<usize> {
    let shape = operation.input(0).info.shape();
    let first =
        (0..shape.rank()).find(|&axis| norm.axes.contains(axis) && shape[axis] != 1).unwrap_or(shape.rank());
    let len = norm.axes.elements(shape);
    (len == shape[first..].iter().product()).then_some(len)
}

/// [`row_len`], if the kernel can do the whole layer.
fn direct_len(norm: &LayerNorm, operation: &Operation<'_>) -> Option<usize> {
    let (len, shape) = (row_len(norm, operation)?, operation.input(0).info.shape());
    let per_column = |dims: &[usize]| {
        let dims = &dims[dims.iter().take_while(|&&dim| dim == 1).count()..];
        shape.ends_with(dims) && dims.iter().product::<usize>() == len
    };
    let fits = operation.inputs[1..].iter().flatten().all(|factor| per_column(factor.info.shape()));
    (fits && all_of(DataType::F32, operation)).then_some(len)
}

/// Whether a chain starts with a sum that the normalisation after it can make on its way.
pub(super) fn absorbs(chain: &[Operation<'_>]) -> bool {
    let [sum, next, ..] = chain else { return false };
    let (Layer::Binary(BinaryOp::Add), Layer::LayerNorm(norm)) = (sum.layer, next.layer) else {
        return false;
    };
    direct_len(norm, next).is_some()
        && sum.inputs.iter().flatten().all(|term| term.info.elements() == next.output().info.elements())
        && next.inputs[1..].iter().flatten().all(|factor| factor.id != sum.output().id)
}

pub(super) fn layer_norm(planner: Planner, norm: &LayerNorm, chain: &[Operation<'_>]) -> Result<Plan> {
    let (isa, operation, LayerNorm { epsilon, center, .. }) = (planner.isa, &chain[chain.len() - 1], *norm);
    let Some(len) = direct_len(norm, operation) else { return in_parts(planner, norm, operation) };
    let terms =
        if chain.len() == 2 { vec![chain[0].input(0), chain[0].input(1)] } else { vec![operation.input(0)] };
    let mut reads: Vec<_> = terms.iter().map(|term| term.id).collect();
    let [scale, bias] = [1, 2].map(|index| {
        reads.push(operation.optional(index)?.id);
        Some(reads.len() - 1)
    });

    let (summed, elements) = (terms.len() == 2, operation.output().info.elements());
    let (rows, most) = (elements / len.max(1), (planner.cpu.l1_block_bytes / 2 / 4 / len.max(1)).max(1));
    let split = planner.rows(rows, if summed { most } else { usize::MAX }, elements / 2 + 20 * rows);
    let split = Split { scratch: if summed { most * len * 4 } else { 0 }, ..split };
    let plan = Plan::tiled("rows", operation, rows, split, move |inputs, tile| {
        let floats = |index: usize| cast_slice::<_, f32>(inputs[index]);
        let (start, count) = (tile.row * len, tile.bytes.rows() * len);
        let mut from = &floats(0)[start..][..count];
        if summed {
            let sums = &mut cast_slice_mut(tile.scratch)[..count];
            binary::floats(isa, Operator::Add, from, &floats(1)[start..], sums, None);
            from = sums;
        }
        let kernel = Normalization { len, epsilon, center, scale: scale.map(floats), bias: bias.map(floats) };
        tile.bytes.cast().for_each_run(|to| kernel.rows(isa, from, to));
    });
    Ok(Plan { reads, ..plan })
}

fn in_parts(planner: Planner, norm: &LayerNorm, operation: &Operation<'_>) -> Result<Plan> {
    if !all_of(DataType::F32, operation) {
        return widened(planner, operation);
    }
    let count = norm.axes.elements(operation.input(0).info.shape());
    compose(planner, "in parts", operation, &|graph, inputs| {
        let [mut x] = graph.required(inputs)?;
        let reduce = |op| Reduce { op, axes: norm.axes, keep_dims: true };
        if row_len(norm, operation).is_some() {
            x = graph.layer(*norm, [x])?;
        } else {
            if norm.center {
                let mean = graph.layer(reduce(ReduceOp::Mean), [x])?;
                x = graph.layer(BinaryOp::Sub, [x, mean])?;
            }
            let squares = graph.layer(reduce(ReduceOp::SumSquares), [x])?;
            let variance = graph
                .layer(UnaryOp::Linear { scale: (count as f32).recip(), offset: norm.epsilon }, [squares])?;
            let factor = graph.layer(UnaryOp::Rsqrt, [variance])?;
            x = graph.layer(BinaryOp::Mul, [x, factor])?;
        }
        let mut steps = [BinaryOp::Mul, BinaryOp::Add].into_iter().zip(&inputs[1..]);
        steps.try_fold(x, |x, (op, factor)| factor.map_or(Ok(x), |factor| graph.layer(op, [x, factor])))
    })
}
