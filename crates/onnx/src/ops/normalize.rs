//! Softmax and the normalisations.

use inferrite_core::layer::{ArgReduce, Axes, CompareOp, Extreme, LayerNorm, ReduceOp, Softmax, UnaryOp};
use inferrite_core::lowering::{BatchNorm, Flatten, GroupNorm, InstanceNorm, LocalResponseNorm};
use inferrite_core::{DataType, StaticGraph, ValueId, ensure};

use super::Operator;
use super::conv::on_image;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", group_norm),
    ("Hardmax", |n| along_axis(n, hardmax)),
    ("InstanceNormalization", instance_norm),
    ("LRN", local_response),
    ("LayerNormalization", |n| layer_norm(n, true)),
    ("LogSoftmax", |n| along_axis(n, |g, x, axis| g.layer(Softmax { axis, beta: 1.0, log: true }, [x]))),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("RMSNormalization", |n| layer_norm(n, false)),
    ("Softmax", |n| along_axis(n, |g, x, axis| g.layer(Softmax::along(axis), [x]))),
];

fn along_axis(n: &mut Node, formula: fn(&mut StaticGraph, ValueId, usize) -> Lowered) -> Outputs {
    let flattens = n.opset < 13;
    let axis = n.or("axis", if flattens { 1 } else { -1 })?;
    n.lower(move |g, [x], []| apply_along(g, x, axis, flattens, formula))
}

/// Applies a formula along an axis or, as before opset 13, along all the axes from that one on together.
pub fn apply_along(
    g: &mut StaticGraph,
    x: ValueId,
    axis: i64,
    flattens: bool,
    formula: impl FnOnce(&mut StaticGraph, ValueId, usize) -> Lowered,
) -> Lowered {
    let (shape, axis) = (g.shape(x), g.shape(x).axis(axis)?);
    if !flattens || shape.around(axis).inner == 1 {
        return formula(g, x, axis);
    }
    let rows = g.layer(Flatten { axis: axis as i64 }, [x])?;
    let y = formula(g, rows, 1)?;
    g.reshape(y, &shape)
}

fn hardmax(g: &mut StaticGraph, x: ValueId, axis: usize) -> Lowered {
    let (axes, index_type) = (Axes::new([axis])?, DataType::I64);
    let winner =
        g.layer(ArgReduce { extreme: Extreme::Max, axes, keep_dims: true, last: false, index_type }, [x])?;
    let positions = g.iota(g.shape(x)[axis], g.rank(x) - axis - 1)?;
    let won = g.compare(CompareOp::Equal, positions, winner)?;
    g.cast(won, g.dtype(x))
}

/// The mean and the variance along some axes, which stay.
fn moments(g: &mut StaticGraph, x: ValueId, axes: Axes, center: bool) -> Lowered<[ValueId; 2]> {
    let mean = g.reduce(ReduceOp::Mean, x, axes)?;
    let deviations = if center { g.sub(x, mean)? } else { x };
    let squares = g.unary(UnaryOp::Square, deviations)?;
    Ok([mean, g.reduce(ReduceOp::Mean, squares, axes)?])
}

fn batch_norm(n: &mut Node) -> Outputs {
    let (norm, momentum) = (BatchNorm { epsilon: n.or("epsilon", 1e-5)? }, n.or("momentum", 0.9)?);
    let (training, per_channel) = (n.or("training_mode", false)?, n.or("spatial", true)?);
    n.only("is_test", true)?;
    ensure!(training || !n.wants(1), "only the first output is supported without training_mode");
    n.lower(move |g, [x, scale, bias, mean, variance], []| {
        let (rank, mut used, mut moving) = (g.rank(x), [mean, variance], [mean, variance]);
        if training {
            let sample = g.cast(x, g.dtype(mean))?;
            used = moments(g, sample, Axes::new((0..rank).filter(|&axis| axis != 1))?, true)?;
            for (&used, moving) in used.iter().zip(&mut moving) {
                let used = g.reshape(used, &g.shape(*moving))?;
                let (kept, added) = (g.scale(*moving, momentum)?, g.scale(used, 1.0 - momentum)?);
                *moving = g.add(kept, added)?;
            }
        }
        let mut fit = |value| if per_channel { g.along_axis(value, 1, rank) } else { Ok(value) };
        let inputs = [x, fit(used[0])?, fit(used[1])?, fit(scale)?, fit(bias)?];
        Ok([g.layer(norm, inputs)?, moving[0], moving[1]])
    })
}

pub fn layer_norm(n: &mut Node, center: bool) -> Outputs {
    let (axis, epsilon) = (n.or("axis", -1)?, n.or("epsilon", 1e-5)?);
    let (stash, statistics) = (n.or("stash_type", DataType::F32)?, n.wants(1) || n.wants(2));
    n.lower(move |g, [x, scale], [bias]| {
        let axes = Axes::new(g.shape(x).axis(axis)?..g.rank(x))?;
        // The result has the scale's type, but the input may lie beyond its range.
        let common = if g.dtype(x).size() > g.dtype(scale).size() { g.dtype(x) } else { g.dtype(scale) };
        let mut operands = [Some(x), Some(scale), bias];
        for operand in operands.iter_mut().flatten() {
            *operand = g.cast(*operand, common)?;
        }
        let y = g.layer(LayerNorm { axes, epsilon, center }, operands)?;
        let y = g.cast(y, g.dtype(scale))?;
        if !statistics {
            return Ok([y; 3]);
        }
        let x = g.cast(x, stash)?;
        let [mean, variance] = moments(g, x, axes, center)?;
        let padded = g.add(variance, epsilon)?;
        let inverse = g.unary(UnaryOp::Rsqrt, padded)?;
        Ok([y, if center { mean } else { inverse }, inverse])
    })
}

fn instance_norm(n: &mut Node) -> Outputs {
    let norm = InstanceNorm { epsilon: n.or("epsilon", 1e-5)? };
    n.lower(move |g, [x, scale, bias], []| on_image(g, norm, x, &[scale, bias]))
}

fn group_norm(n: &mut Node) -> Outputs {
    // Statistics are always taken in at least `f32`.
    n.irrelevant("stash_type");
    let norm = GroupNorm { groups: n.required("num_groups")?, epsilon: n.or("epsilon", 1e-5)? };
    n.lower(move |g, [x, scale, bias], []| on_image(g, norm, x, &[scale, bias]))
}

fn mean_variance_norm(n: &mut Node) -> Outputs {
    let (axes, epsilon): (Vec<i64>, f32) = (n.or("axes", vec![0, 2, 3])?, n.or("epsilon", 1e-9)?);
    n.lower(move |g, [x], []| {
        g.widened(x, |g, x| {
            let [mean, variance] = moments(g, x, Axes::resolve(&axes, &g.shape(x))?, true)?;
            let (centred, deviation) = (g.sub(x, mean)?, g.unary(UnaryOp::Sqrt, variance)?);
            let divisor = g.add(deviation, epsilon)?;
            g.div(centred, divisor)
        })
    })
}

fn lp_norm(n: &mut Node) -> Outputs {
    let (axis, p): (_, i64) = (n.or("axis", -1)?, n.or("p", 2)?);
    ensure!(p == 1 || p == 2, "p must be 1 or 2, not {p}");
    n.lower(move |g, [x], []| {
        g.widened(x, |g, x| {
            let axes = Axes::resolve(&[axis], &g.shape(x))?;
            let norm = if p == 1 {
                let magnitudes = g.unary(UnaryOp::Abs, x)?;
                g.reduce(ReduceOp::Sum, magnitudes, axes)?
            } else {
                let squares = g.reduce(ReduceOp::SumSquares, x, axes)?;
                g.unary(UnaryOp::Sqrt, squares)?
            };
            let divides = g.compare(CompareOp::NotEqual, norm, 0.0)?;
            let divisor = g.select(divides, norm, 1.0)?;
            g.div(x, divisor)
        })
    })
}

fn local_response(n: &mut Node) -> Outputs {
    let size: usize = n.required("size")?;
    let (alpha, beta, bias) =
        (n.or("alpha", 1e-4f32)? / size as f32, n.or("beta", 0.75)?, n.or("bias", 1.0)?);
    let norm = LocalResponseNorm { size, alpha, beta, bias, across_channels: true };
    n.lower(move |g, [x], []| on_image(g, norm, x, &[]))
}
