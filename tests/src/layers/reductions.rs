//! Layers that combine the elements along some axes.

use inferrite_core::layer::{
    ArgReduce, Axes, Cumulative, Extreme, LayerNorm, Reduce, ReduceOp, Softmax, TopK,
};
use inferrite_core::{AxisSplit, DataType, ElementType, Quantization, Result, Shape};

use crate::harness::{Case, Kind, Tolerance, Values};

/// The last axis, or any set.
fn axes(case: &mut Case, rank: usize) -> Result<Axes> {
    if case.one_in(4) { Axes::new(rank.checked_sub(1)) } else { Axes::new((0..rank).filter(|_| case.flag())) }
}

/// For `count` terms of random sign up to 1: their sum, and so its error, grows as the root of the count.
fn summed(count: usize) -> Tolerance {
    Tolerance { relative: 4e-6, ..Tolerance::ROUNDING }.with_terms((count as f64).sqrt())
}

/// Factors whose product stays near 1, and the tolerance for that: each adds a rounding error.
fn factors(count: usize) -> (Values, Tolerance) {
    let root = (count.max(1) as f64).sqrt();
    let tolerance = Tolerance { relative: 5e-7 * root, ..Tolerance::ROUNDING };
    (Values::Between(1.0 - 0.5 / root, 1.0 + 0.5 / root), tolerance)
}

pub fn reduce(case: &mut Case, kind: Kind) -> Result<()> {
    use ReduceOp::*;
    let op = case.pick(&[Sum, Sum, Mean, Mean, Max, Min, SumSquares, Product]);
    let element = case.element(kind, 1.0)?;
    // A long product of a grid's values leaves the range of `f32` on the way.
    let short = op == Product && element.quantization.is_some();
    let dims = if short { case.dims_within(3, 16) } else { case.dims(0) };
    let axes = axes(case, dims.len())?;
    let count = axes.elements(&Shape::new(&dims)?);
    let (values, tolerance, size) = match op {
        _ if kind == Kind::Integer => (Values::Hostile(9.0, &[]), Tolerance::EXACT, 1.0),
        Min | Max => (Values::Hostile(1.0, Values::NOT_FINITE), Tolerance::ROUNDING, 1.0),
        Mean => (Values::UNIT, summed(1), 1.0),
        Sum => (Values::UNIT, summed(count), 2.0 * count.max(1) as f64 / case.pick(&[1.0, 8.0])),
        SumSquares => (Values::UNIT, summed(1), 2.0 * count.max(1) as f64),
        Product => (factors(count).0, factors(count).1, 1.0),
    };
    let (x, keep_dims) = (case.input(&element, &dims, values)?, case.flag());
    case.compute(Reduce { op, axes, keep_dims }, [x], size)?;
    case.finish(tolerance)
}

pub fn arg_reduce(case: &mut Case, kind: Kind) -> Result<()> {
    let dims: Vec<_> = case.dims(0).into_iter().map(|dim| dim.max(1)).collect();
    let layer = ArgReduce {
        extreme: case.pick(&[Extreme::Max, Extreme::Min]),
        axes: axes(case, dims.len())?,
        keep_dims: case.flag(),
        last: case.flag(),
        index_type: case.pick(&[DataType::I64, DataType::I32]),
    };
    let (element, size) = (case.element(kind, 1.0)?, case.pick(&[2.0, 200.0]));
    let x = case.input(&element, &dims, Values::HostileCoarse(size, Values::NOT_FINITE))?;
    case.graph.layer(layer, [x])?;
    case.finish(Tolerance::EXACT)
}

pub fn cumulative(case: &mut Case, kind: Kind) -> Result<()> {
    let (rank, element) = (case.range(1..=4), case.element(kind, 1.0)?);
    let (dims, axis) = (case.dims_within(rank, 1000), case.below(rank));
    let product = element.quantization.is_none() && case.one_in(4);
    let (values, tolerance) = match product {
        _ if element.dtype.is_integer() => (Values::Hostile(9.0, &[]), Tolerance::ROUNDING),
        true => factors(dims[axis]),
        false => (Values::UNIT, summed(dims[axis])),
    };
    let x = case.input(&element, &dims, values)?;
    let layer = Cumulative { axis, product, exclusive: case.flag(), reverse: case.flag() };
    case.compute(layer, [x], 1.0 + dims[axis] as f64)?;
    case.finish(tolerance)
}

pub fn top_k(case: &mut Case, kind: Kind) -> Result<()> {
    let (dims, element) = (case.dims(1), case.element(kind, 1.0)?);
    let axis = dims.len() - 1 - case.below(dims.len());
    let k = case.extent(dims[axis]).min(dims[axis]);
    let layer = TopK { axis, k, extreme: case.pick(&[Extreme::Max, Extreme::Min]) };
    let x = case.input(&element, &dims, Values::HostileCoarse(20.0, Values::NOT_FINITE))?;
    case.graph.node(layer.into(), vec![Some(x)], &[])?;
    case.finish(Tolerance::EXACT)
}

pub fn softmax(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = case.dims(1);
    let axis = if case.flag() { case.below(dims.len()) } else { dims.len() - 1 };
    let layer = Softmax { axis, beta: case.pick(&[1.0, 1.0, 0.3, 2.5, -1.0, 1e-6]), log: case.one_in(4) };
    let size = case.pick(&[4.0, 4.0, 4.0, 100.0]);
    let element = case.element(kind, size)?;
    let x = case.input(&element, &dims, Values::within(size))?;
    if kind == Kind::F32 && layer.beta > 0.0 && case.one_in(4) {
        let AxisSplit { len: extent, inner, .. } = Shape::new(&dims)?.around(axis);
        let scores = case.feeds[0].values_mut::<f32>()?.iter_mut().enumerate();
        scores.filter(|(at, _)| at / inner % extent != extent - 1 && at % 3 != 0).for_each(|(_, masked)| {
            *masked = f32::NEG_INFINITY;
        });
    }
    let output = match element.dtype.quantized_range() {
        Some((least, greatest)) if !layer.log && !case.one_in(4) => {
            let grid = Quantization::per_tensor(((greatest - least + 1) as f32).recip(), least as i32)?;
            ElementType::quantized(element.dtype, grid)
        }
        _ => case.similar(&element, if layer.log { 2.0 * size } else { 1.0 })?,
    };
    case.graph.layer_as(layer, [x], &output)?;
    // The exponent's rounding error, which grows with its size, becomes the result's relative error.
    let exponent = 4e-6 + 2.5e-7 * size * f64::from(layer.beta.abs());
    let tolerance = Tolerance { relative: exponent, absolute: 1e-30, steps: 1.0 };
    case.finish(if layer.log { tolerance.with_terms(1.0) } else { tolerance })
}

pub fn layer_norm(case: &mut Case, kind: Kind) -> Result<()> {
    let (dims, element) = (case.dims(1), case.element(kind, 2.0)?);
    let (rank, usual) = (dims.len(), !case.one_in(3));
    let axes = if usual { Axes::new([rank - 1])? } else { axes(case, rank)? };
    // An offset shows whether the variance is computed in a way that cancels.
    let offset = if kind == Kind::F32 { case.pick(&[0.0, 0.0, 30.0]) } else { 0.0 };
    let mut inputs = vec![Some(case.input(&element, &dims, Values::Between(offset - 2.0, offset + 2.0))?)];
    for _ in 0..2 {
        let own = if usual { vec![dims[rank - 1]] } else { case.broadcastable(&dims) };
        let (element, constant) = (case.similar(&element, 1.0)?, !case.one_in(8));
        let factor = case.operand(constant, &element, &own, Values::UNIT)?;
        inputs.push((!case.one_in(4)).then_some(factor));
    }
    // A few elements may lie so close together that only epsilon bounds the magnification of errors.
    let epsilon = if axes.elements(&Shape::new(&dims)?) < 8 { 0.1 } else { 1e-5 };
    let layer = LayerNorm { axes, epsilon, center: !case.one_in(4) };
    case.compute(layer, inputs, 4.0)?;
    case.finish(Tolerance { relative: 4e-6, ..Tolerance::ROUNDING }.with_terms(1.0 + offset / 4.0))
}
