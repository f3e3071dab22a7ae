//! Generators of the layers that combine the elements along some axes.

use inferrite_core::layer::{
    ArgReduce, Axes, Cumulative, Dft, Extreme, LayerNorm, Reduce, ReduceOp, Softmax, TopK,
};
use inferrite_core::{AxisSplit, DataType, ElementType, Quantization, Result, Shape};

use crate::harness::{Case, Kind, Tolerance, Values};

/// The last axis, or any set.
fn axes(case: &mut Case, rank: usize) -> Result<Axes> {
    if case.one_in(4) { Axes::new(rank.checked_sub(1)) } else { Axes::new((0..rank).filter(|_| case.flag())) }
}

/// Any shape, or many rows of a length that has loops of its own: very short, or around a few vectors. Some have a
/// last axis of a few columns.
fn dims_or_rows(case: &mut Case, min_rank: usize) -> Vec<usize> {
    if !case.one_in(4) {
        return case.dims(min_rank);
    }
    let longest = case.pick(&[4, 33, 130, 1100]);
    let len = case.range(1..=longest);
    let mut dims = vec![case.range(1..=(6000 / len).min(700)), len];
    if len < 40 && case.flag() {
        dims.push(case.range(2..=8));
    }
    dims
}

/// For `count` terms of random sign up to 1: their sum, and so its error, grows as the root of the count.
fn sum_tolerance(count: usize) -> Tolerance {
    Tolerance { relative: 4e-6, ..Tolerance::ROUNDING }.with_terms((count as f64).sqrt())
}

/// Factors of which `count` have a product near 1.
fn factors(count: usize) -> Values {
    let spread = 0.5 / (count.max(1) as f64).sqrt();
    Values::Between(1.0 - spread, 1.0 + spread)
}

/// For a product of `count` factors, each of which adds a rounding error of random sign.
fn product_tolerance(count: usize) -> Tolerance {
    Tolerance { relative: 5e-7 * (count.max(1) as f64).sqrt(), ..Tolerance::ROUNDING }
}

pub fn reduce(case: &mut Case, kind: Kind) -> Result<()> {
    use ReduceOp::*;
    let op = case.pick(&[Sum, Sum, Mean, Mean, Max, Min, SumSquares, Product]);
    let element = case.element(kind, 1.0)?;
    // A long product of quantized values leaves the range of `f32` on the way.
    let short = op == Product && element.quantization.is_some();
    let dims = if short { case.dims_within(3, 16) } else { dims_or_rows(case, 0) };
    let axes = axes(case, dims.len())?;
    let count = axes.elements(&Shape::new(&dims)?);
    let (values, tolerance, result_magnitude) = match op {
        _ if kind == Kind::Integer => (Values::Hostile(9.0, &[]), Tolerance::EXACT, 1.0),
        Min | Max => (Values::Hostile(1.0, Values::NOT_FINITE), Tolerance::ROUNDING, 1.0),
        Mean => (Values::UNIT, sum_tolerance(1), 1.0),
        Sum => (Values::UNIT, sum_tolerance(count), 2.0 * count.max(1) as f64 / case.pick(&[1.0, 8.0])),
        SumSquares => (Values::UNIT, sum_tolerance(1), 2.0 * count.max(1) as f64),
        Product => (factors(count), product_tolerance(count), 1.0),
    };
    let x = case.input(&element, &dims, values)?;
    let keep_dims = case.flag();
    case.compute(Reduce { op, axes, keep_dims }, [x], result_magnitude)?;
    case.finish(tolerance)
}

pub fn arg_reduce(case: &mut Case, kind: Kind) -> Result<()> {
    let dims: Vec<_> = dims_or_rows(case, 0).into_iter().map(|dim| dim.max(1)).collect();
    let layer = ArgReduce {
        extreme: case.pick(&[Extreme::Max, Extreme::Min]),
        axes: axes(case, dims.len())?,
        keep_dims: case.flag(),
        last: case.flag(),
        index_type: case.pick(&[DataType::I64, DataType::I32]),
    };
    let element = case.element(kind, 1.0)?;
    let magnitude = case.pick(&[2.0, 200.0]);
    let x = case.input(&element, &dims, Values::HostileCoarse(magnitude, Values::NOT_FINITE))?;
    case.graph.layer(layer, [x])?;
    case.finish(Tolerance::EXACT)
}

pub fn cumulative(case: &mut Case, kind: Kind) -> Result<()> {
    let rank = case.range(1..=4);
    let element = case.element(kind, 1.0)?;
    let dims = case.dims_within(rank, 1000);
    let axis = case.below(rank);
    let product = element.quantization.is_none() && case.one_in(4);
    let (values, tolerance) = if element.dtype.is_integer() {
        (Values::Hostile(9.0, &[]), Tolerance::ROUNDING)
    } else if product {
        (factors(dims[axis]), product_tolerance(dims[axis]))
    } else {
        (Values::UNIT, sum_tolerance(dims[axis]))
    };
    let x = case.input(&element, &dims, values)?;
    let layer = Cumulative { axis, product, exclusive: case.flag(), reverse: case.flag() };
    case.compute(layer, [x], 1.0 + dims[axis] as f64)?;
    case.finish(tolerance)
}

pub fn top_k(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = dims_or_rows(case, 1);
    let element = case.element(kind, 1.0)?;
    let axis = dims.len() - 1 - case.below(dims.len());
    let most = case.pick(&[dims[axis], dims[axis] / 8]);
    let k = case.extent(most).min(dims[axis]);
    let layer = TopK { axis, k, extreme: case.pick(&[Extreme::Max, Extreme::Min]) };
    // Many equal elements, or few.
    let magnitude = case.pick(&[20.0, 2000.0]);
    let x = case.input(&element, &dims, Values::HostileCoarse(magnitude, Values::NOT_FINITE))?;
    case.graph.node(layer.into(), vec![Some(x)], &[])?;
    case.finish(Tolerance::EXACT)
}

pub fn softmax(case: &mut Case, kind: Kind) -> Result<()> {
    let dims = dims_or_rows(case, 1);
    let axis = if case.flag() { case.below(dims.len()) } else { dims.len() - 1 };
    let layer = Softmax { axis, beta: case.pick(&[1.0, 1.0, 0.3, 2.5, -1.0, 1e-6]), log: case.one_in(4) };
    let magnitude = case.pick(&[4.0, 4.0, 4.0, 100.0]);
    let element = case.element(kind, magnitude)?;
    let x = case.input(&element, &dims, Values::within(magnitude))?;
    if kind == Kind::F32 && layer.beta > 0.0 && case.one_in(4) {
        // Mask two scores in three as attention does, but never the last of a row, so that no row is all -∞.
        let AxisSplit { len, inner, .. } = Shape::new(&dims)?.around(axis);
        for (offset, score) in case.feeds[0].values_mut::<f32>()?.iter_mut().enumerate() {
            let is_last_of_row = offset / inner % len == len - 1;
            if !is_last_of_row && offset % 3 != 0 {
                *score = f32::NEG_INFINITY;
            }
        }
    }
    let output = match element.dtype.quantized_range() {
        Some((least, greatest)) if !layer.log && !case.one_in(4) => {
            // Converters give probabilities the range from 0 to 1.
            let quantization =
                Quantization::per_tensor(((greatest - least + 1) as f32).recip(), least as i32)?;
            ElementType::quantized(element.dtype, quantization)
        }
        _ => case.similar(&element, if layer.log { 2.0 * magnitude } else { 1.0 })?,
    };
    case.graph.layer_as(layer, [x], &output)?;
    // The exponent's rounding error, which grows with its magnitude, becomes the result's relative error.
    let relative = 4e-6 + 2.5e-7 * magnitude * f64::from(layer.beta.abs());
    let tolerance = Tolerance { relative, absolute: 1e-30, steps: 1.0 };
    case.finish(if layer.log { tolerance.with_terms(1.0) } else { tolerance })
}

/// What a normalisation works on.
struct Normalized {
    dims: Vec<usize>,
    axes: Axes,
    /// The shape of the scale and the bias, or `None` for any that broadcast.
    parameter_dims: Option<Vec<usize>>,
}

impl Normalized {
    fn draw(case: &mut Case) -> Result<Self> {
        if case.one_in(4) {
            return Self::images(case);
        }
        let dims = case.dims(1);
        let last = dims.len() - 1;
        Ok(if case.one_in(3) {
            Self { axes: axes(case, dims.len())?, parameter_dims: None, dims }
        } else {
            Self { axes: Axes::new([last])?, parameter_dims: Some(vec![dims[last]]), dims }
        })
    }

    /// Groups of channels, as in GroupNorm and InstanceNorm, with the channels first or last.
    fn images(case: &mut Case) -> Result<Self> {
        let batch = case.range(1..=2);
        let groups = case.extent(20);
        let group_len = case.pick(&[1, 1, 2, 5]);
        let pixels = case.range(8..=(20_000 / (groups * group_len)).min(3000));
        let factors_in_group = case.pick(&[group_len, 1]);
        let (dims, axes, parameter_dims) = if case.flag() {
            (vec![batch, pixels, groups, group_len], [1, 3], vec![groups, factors_in_group])
        } else {
            (vec![batch, groups, group_len, pixels], [2, 3], vec![groups, factors_in_group, 1])
        };
        Ok(Self { dims, axes: Axes::new(axes)?, parameter_dims: Some(parameter_dims) })
    }
}

pub fn layer_norm(case: &mut Case, kind: Kind) -> Result<()> {
    let Normalized { dims, axes, parameter_dims } = Normalized::draw(case)?;
    let element = case.element(kind, 2.0)?;
    // An offset shows whether the variance is computed in a way that cancels.
    let offset = if kind == Kind::F32 { case.pick(&[0.0, 0.0, 30.0]) } else { 0.0 };
    let mut inputs = vec![Some(case.input(&element, &dims, Values::Between(offset - 2.0, offset + 2.0))?)];
    // The scale, and then the bias.
    for _ in 0..2 {
        let parameter_dims = parameter_dims.clone().unwrap_or_else(|| case.broadcastable(&dims));
        let element = case.similar(&element, 1.0)?;
        let constant = !case.one_in(8);
        let parameter = case.operand(constant, &element, &parameter_dims, Values::UNIT)?;
        inputs.push(if case.one_in(4) { None } else { Some(parameter) });
    }
    // A few elements may lie so close together that only epsilon bounds the magnification of errors.
    let epsilon = if axes.elements(&Shape::new(&dims)?) < 8 { 0.1 } else { 1e-5 };
    let layer = LayerNorm { axes, epsilon, center: !case.one_in(4) };
    case.compute(layer, inputs, 4.0)?;
    case.finish(Tolerance { relative: 4e-6, ..Tolerance::ROUNDING }.with_terms(1.0 + offset / 4.0))
}

pub fn dft(case: &mut Case, kind: Kind) -> Result<()> {
    let rank = case.range(1..=3);
    let mut dims = case.dims_within(rank, 300);
    let axis = case.below(rank);
    // The signal is sometimes cut or extended.
    let len = if case.one_in(3) { case.extent(70) } else { dims[axis] };
    let layer = Dft { axis, len, inverse: case.flag(), onesided: case.flag() };
    let parts_per_number = case.range(1..=2);
    dims.push(parts_per_number);
    let element = case.element(kind, 1.0)?;
    let x = case.input(&element, &dims, Values::UNIT)?;
    case.graph.layer(layer, [x])?;
    case.finish(sum_tolerance(len))
}
