//! Softmax and the normalisations.

use inferrite_core::layer::{
    ArgReduce, Axes, BinaryOp, CompareOp, Extreme, LayerNorm, Padding, Pool, PoolKind, ReduceOp, Softmax,
    UnaryOp, Window,
};
use inferrite_core::{DataType, StaticGraph, ValueId, ensure};

use super::Operator;
use super::shape::flattened;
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

/// Before opset 13, these work on all the axes from `axis` on together.
fn along_axis(n: &mut Node, formula: fn(&mut StaticGraph, ValueId, usize) -> Lowered) -> Outputs {
    let flattens = n.opset < 13;
    let axis = n.or("axis", if flattens { 1 } else { -1 })?;
    n.lower(move |g, [x], []| {
        let (shape, axis) = (g.shape(x), g.shape(x).axis(axis)?);
        if !flattens || shape.around(axis)[2] == 1 {
            return formula(g, x, axis);
        }
        let rows = flattened(g, x, axis)?;
        let y = formula(g, rows, 1)?;
        g.reshape(y, &shape)
    })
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

fn inverse_deviation(g: &mut StaticGraph, variance: ValueId, epsilon: f32) -> Lowered {
    let padded = g.add(variance, epsilon)?;
    g.unary(UnaryOp::Rsqrt, padded)
}

fn batch_norm(n: &mut Node) -> Outputs {
    let (epsilon, momentum) = (n.or("epsilon", 1e-5)?, n.or("momentum", 0.9)?);
    let (training, per_channel) = (n.or("training_mode", false)?, n.or("spatial", true)?);
    n.only("is_test", true)?;
    ensure!(training || !n.wants(1), "only the first output is supported without training_mode");
    n.lower(move |g, [x, scale, bias, mean, variance], []| {
        let (rank, dtype) = (g.rank(x), g.dtype(x));
        let wide = if dtype == DataType::F64 { dtype } else { DataType::F32 };
        let mut widen = |value| g.cast(value, wide);
        let (scale, bias, mut moving) = (widen(scale)?, widen(bias)?, [widen(mean)?, widen(variance)?]);
        let mut used = moving;
        if training {
            let (sample, axes) = (g.cast(x, wide)?, Axes::new((0..rank).filter(|&axis| axis != 1))?);
            used = moments(g, sample, axes, true)?;
            for (used, moving) in used.iter_mut().zip(&mut moving) {
                *used = g.reshape(*used, &g.shape(*moving))?;
                let (kept, added) = (g.scaled(*moving, momentum)?, g.scaled(*used, 1.0 - momentum)?);
                let updated = g.add(kept, added)?;
                *moving = g.cast(updated, g.dtype(mean))?;
            }
        }
        let factor = inverse_deviation(g, used[1], epsilon)?;
        let factor = g.mul(factor, scale)?;
        let shift = g.mul(used[0], factor)?;
        let offset = g.sub(bias, shift)?;
        let mut fit = |value| {
            let value = g.cast(value, dtype)?;
            if per_channel { g.along(value, 1, rank) } else { Ok(value) }
        };
        let (factor, offset) = (fit(factor)?, fit(offset)?);
        let scaled = g.mul(x, factor)?;
        Ok([g.add(scaled, offset)?, moving[0], moving[1]])
    })
}

pub fn layer_norm(n: &mut Node, center: bool) -> Outputs {
    let (axis, epsilon) = (n.or("axis", -1)?, n.or("epsilon", 1e-5)?);
    let (stash, statistics) = (n.or("stash_type", DataType::F32)?, n.wants(1) || n.wants(2));
    n.lower(move |g, [x, scale], [bias]| {
        let axes = Axes::new(g.shape(x).axis(axis)?..g.rank(x))?;
        let x = g.cast(x, g.dtype(scale))?;
        let y = g.layer(LayerNorm { axes, epsilon, center }, [Some(x), Some(scale), bias])?;
        if !statistics {
            return Ok([y; 3]);
        }
        let x = g.cast(x, stash)?;
        let [mean, variance] = moments(g, x, axes, center)?;
        let inverse = inverse_deviation(g, variance, epsilon)?;
        Ok([y, if center { mean } else { inverse }, inverse])
    })
}

fn instance_norm(n: &mut Node) -> Outputs {
    let epsilon = n.or("epsilon", 1e-5)?;
    n.lower(move |g, [x, scale, bias], []| {
        let rank = g.rank(x);
        let inputs = [x, g.along(scale, 1, rank)?, g.along(bias, 1, rank)?];
        g.layer(LayerNorm { axes: Axes::new(2..rank)?, epsilon, center: true }, inputs)
    })
}

fn group_norm(n: &mut Node) -> Outputs {
    // Statistics are always taken in at least `f32`.
    n.irrelevant("stash_type");
    let (groups, epsilon): (usize, _) = (n.required("num_groups")?, n.or("epsilon", 1e-5)?);
    n.lower(move |g, [x, scale, bias], []| {
        let shape = g.shape(x);
        let [batch, channels, area] = shape.around(shape.axis(1)?);
        ensure!(groups > 0 && channels.is_multiple_of(groups), "{channels} channels are not {groups} groups");
        // Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
        let mut fit = |factor| g.reshape(factor, &[groups, g.info(factor).elements() / groups, 1]);
        let (scale, bias) = (fit(scale)?, fit(bias)?);
        let grouped = g.reshape(x, &[batch, groups, channels / groups, area])?;
        let y =
            g.layer(LayerNorm { axes: Axes::new([2, 3])?, epsilon, center: true }, [grouped, scale, bias])?;
        g.reshape(y, &shape)
    })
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
    ensure!(size > 0, "the size must be positive");
    let (alpha, beta, bias): (_, f32, _) = (n.or("alpha", 1e-4)?, n.or("beta", 0.75)?, n.or("bias", 1.0)?);
    let window = Window::new(&[1], Padding::Explicit(vec![[(size - 1) / 2, size / 2]]));
    let pool = Pool { count_padding: true, ..Pool::new(PoolKind::Average, &[size], window) };
    n.lower(move |g, [x], []| {
        let shape = g.shape(x);
        let squares = g.unary(UnaryOp::Square, x)?;
        let squares = g.reshape(squares, &shape.around(shape.axis(1)?))?;
        let means = g.layer(pool.clone(), [squares])?;
        let means = g.reshape(means, &shape)?;
        let base = g.unary(UnaryOp::Linear { scale: alpha, offset: bias }, means)?;
        let factor = g.binary(BinaryOp::Pow, base, -beta)?;
        g.mul(x, factor)
    })
}
