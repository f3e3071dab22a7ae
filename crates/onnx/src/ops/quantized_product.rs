//! Convolutions and matrix products of 8-bit integers.

use inferrite_core::layer::{Axes, DynamicRange, MatMul, Pad, PadMode, Padding, ReduceOp};
use inferrite_core::{DataType, ElementType, Layer, Quantization, StaticGraph, ValueId, ensure};

use super::Operator;
use super::conv::{Convolution, channels_first, channels_last};
use super::matmul::as_matrices;
use super::quantize::Scales;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("ConvInteger", conv_integer),
    ("MatMulInteger", |n| n.lower(|g, [a, b], [a_zero, b_zero]| matmul_integer(g, [a, b], [a_zero, b_zero]))),
    ("QLinearConv", |n| qlinear_conv(n, false)),
    ("QLinearMatMul", qlinear_matmul),
];

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("DynamicQuantizeMatMul", dynamic_quantize_matmul),
    ("MatMulIntegerToFloat", matmul_integer_to_float),
    ("QLinearConv", |n| n.or("channels_last", false).and_then(|last| qlinear_conv(n, last))),
];

const SUMS: ElementType = ElementType { dtype: DataType::I32, quantization: None };

/// The scales of the input, the weights and the output.
fn operand_scales(n: &Node) -> crate::Result<[Scales; 3]> {
    let names = [n.proto.input.first(), n.proto.input.get(3), n.proto.output.first()];
    Ok([Scales::read(n, names[0], 1)?, Scales::read(n, names[1], 4)?, Scales::read(n, names[2], 6)?])
}

fn qlinear_conv(n: &mut Node, is_channels_last: bool) -> Outputs {
    let (conv, [input, weights, output]) = (Convolution::read(n)?, operand_scales(n)?);
    n.lower(move |g, [x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero], [bias]| {
        let element = output.element(g, y_scale, Some(y_zero), g.dtype(x))?;
        let x = input.attach(g, x, x_scale, Some(x_zero), 1)?;
        let w = weights.attach(g, w, w_scale, Some(w_zero), 0)?;
        let bias = bias.map(|bias| {
            let bias = input.get(g, x_scale, Some(x_zero), 0)?.restate_bias(g, bias)?;
            weights.get(g, w_scale, Some(w_zero), 0)?.restate_bias(g, bias)
        });
        let x = if is_channels_last { channels_first(g, x)? } else { x };
        let y = conv.apply(g, [x, w], bias.transpose()?, &element)?;
        let y = if is_channels_last { channels_last(g, y)? } else { y };
        output.store(g, y, y_scale, Some(y_zero))
    })
}

fn qlinear_matmul(n: &mut Node) -> Outputs {
    let [input, weights, output] = operand_scales(n)?;
    n.lower(move |g, [a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero], []| {
        let element = output.element(g, y_scale, Some(y_zero), g.dtype(a))?;
        let y = as_matrices(g, a, b, |g, a, b| {
            let a = input.attach(g, a, a_scale, Some(a_zero), g.rank(a).saturating_sub(2))?;
            let b = weights.attach(g, b, b_scale, Some(b_zero), g.rank(b).saturating_sub(1))?;
            g.layer_as(MatMul::default(), [a, b], &element)
        })?;
        output.store(g, y, y_scale, Some(y_zero))
    })
}

fn dynamic_quantize_matmul(n: &mut Node) -> Outputs {
    let weights = Scales::read(n, n.proto.input.get(1), 2)?;
    let product = MatMul { dynamic_range: DynamicRange::PerTensor, ..MatMul::default() };
    n.lower(move |g, [a, b, scale], [zero, bias]| {
        as_matrices(g, a, b, |g, a, b| {
            let b = weights.attach(g, b, scale, zero, g.rank(b).saturating_sub(1))?;
            g.layer(product, [Some(a), Some(b), bias])
        })
    })
}

fn matmul_integer_to_float(n: &mut Node) -> Outputs {
    n.lower(|g, [a, b, a_scale, b_scale], [a_zero, b_zero, bias]| {
        let a = ScaledIntegers { stored: a, scale: a_scale, zero_point: a_zero };
        let b = ScaledIntegers { stored: b, scale: b_scale, zero_point: b_zero };
        let y = a.times(g, b)?;
        g.add_bias(y, bias)
    })
}

/// Matrices of 8-bit integers, with a scale and a zero point that a run may compute.
#[derive(Clone, Copy)]
pub struct ScaledIntegers {
    pub stored: ValueId,
    pub scale: ValueId,
    pub zero_point: Option<ValueId>,
}

impl ScaledIntegers {
    /// The product of the real numbers, in the type of the scales.
    pub fn times(self, g: &mut StaticGraph, other: Self) -> Lowered {
        let sums = matmul_integer(g, [self.stored, other.stored], [self.zero_point, other.zero_point])?;
        let (sums, scale) = (g.cast(sums, g.dtype(self.scale))?, g.mul(self.scale, other.scale)?);
        g.mul(sums, scale)
    }
}

/// Integers as a quantized type of scale 1, if their zero points are known and run along `axis`.
fn with_zero_points(
    g: &mut StaticGraph,
    x: ValueId,
    zero: Option<ValueId>,
    axis: usize,
) -> Lowered<Option<ValueId>> {
    ensure!(g.dtype(x).is_integer() && g.dtype(x).size() == 1, "needs 8-bit integers, not {}", g.info(x));
    let zeros = match zero {
        None => vec![0],
        Some(zero) if g.known(zero).is_none() || g.rank(zero) > 1 => return Ok(None),
        Some(zero) => {
            ensure!(
                g.dtype(zero) == g.dtype(x),
                "{} cannot be the zero point of {}",
                g.info(zero),
                g.info(x)
            );
            g.ints(zero)?.into_iter().map(|zero| zero as i32).collect()
        }
    };
    let quantization = Quantization::per_axis(axis, &vec![1.0; zeros.len()], &zeros)?;
    g.layer(Layer::Reinterpret(ElementType::quantized(g.dtype(x), quantization)), [x]).map(Some)
}

/// Integers less their zero points, as `i32`. A vector of zero points runs along `axis`.
fn centred(g: &mut StaticGraph, x: ValueId, zero: Option<ValueId>, axis: usize) -> Lowered {
    let x = g.cast(x, DataType::I32)?;
    let Some(zero) = zero else { return Ok(x) };
    let zero = widened_zero(g, zero, axis, g.rank(x))?;
    g.sub(x, zero)
}

fn widened_zero(g: &mut StaticGraph, zero: ValueId, axis: usize, rank: usize) -> Lowered {
    let zero = g.cast(zero, DataType::I32)?;
    if g.rank(zero) == 1 { g.along_axis(zero, axis, rank) } else { Ok(zero) }
}

/// The exact sums of `(x - x_zero) * (w - w_zero)`, where the zero points run along `axes`.
///
/// `product` multiplies two tensors into `i32`, and `of_ones` gives what it would for an `x` of ones. That
/// corrects for a zero point of `x` that a quantized type cannot hold.
fn integer_product(
    g: &mut StaticGraph,
    [x, w]: [ValueId; 2],
    [x_zero, w_zero]: [Option<ValueId>; 2],
    [x_axis, w_axis]: [usize; 2],
    product: impl Fn(&mut StaticGraph, ValueId, ValueId) -> Lowered,
    of_ones: impl Fn(&mut StaticGraph, ValueId) -> Lowered,
) -> Lowered {
    let late = x_zero.filter(|&zero| g.known(zero).is_none() || *g.shape(zero) != [1] && g.rank(zero) > 0);
    let input = with_zero_points(g, x, x_zero.filter(|_| late.is_none()), x_axis)?;
    let (Some(input), Some(weights)) = (input, with_zero_points(g, w, w_zero, w_axis)?) else {
        let (x, w) = (centred(g, x, x_zero, x_axis)?, centred(g, w, w_zero, w_axis)?);
        return product(g, x, w);
    };
    let sums = product(g, input, weights)?;
    let Some(zero) = late else { return Ok(sums) };
    let (zero, w) = (widened_zero(g, zero, x_axis, g.rank(x))?, centred(g, w, w_zero, w_axis)?);
    let unit = of_ones(g, w)?;
    let excess = g.mul(unit, zero)?;
    g.sub(sums, excess)
}

fn matmul_integer(g: &mut StaticGraph, [a, b]: [ValueId; 2], zeros: [Option<ValueId>; 2]) -> Lowered {
    as_matrices(g, a, b, |g, a, b| {
        let axes = [g.shape(a).axis(-2)?, g.shape(b).axis(-1)?];
        let product = |g: &mut StaticGraph, a, b| g.layer_as(MatMul::default(), [a, b], &SUMS);
        let column_sums =
            |g: &mut StaticGraph, b| g.reduce(ReduceOp::Sum, b, Axes::resolve(&[-2], &g.shape(b))?);
        integer_product(g, [a, b], zeros, axes, product, column_sums)
    })
}

fn conv_integer(n: &mut Node) -> Outputs {
    let conv = Convolution::read(n)?;
    n.lower(move |g, [x, w], [x_zero, w_zero]| {
        let x_zero = x_zero.map(|zero| g.reshape(zero, &[])).transpose()?;
        let (mut x, mut layer) = (channels_last(g, x)?, conv.descriptor(&g.shape(w))?);
        let w = channels_last(g, w)?;
        // Padding stands for the real number 0. Where only a run tells the zero point, it is written out, so
        // that the same correction holds at every position.
        if let Some(zero) = x_zero.filter(|&zero| g.known(zero).is_none()) {
            let sweeps = layer.window_axes(&g.shape(x), &g.shape(w))?;
            let spatial = sweeps.iter().map(|sweep| [sweep.pad_before, sweep.pad_after]);
            let amounts: Vec<_> = [[0, 0]].into_iter().chain(spatial).chain([[0, 0]]).collect();
            if amounts.iter().any(|&amount| amount != [0, 0]) {
                x = g.layer(Pad { amounts, mode: PadMode::Constant }, [x, zero])?;
            }
            layer.window.padding = Padding::Valid;
        }
        let product = |g: &mut StaticGraph, x, w| g.layer_as(layer.clone(), [x, w], &SUMS);
        let filter_sums = |g: &mut StaticGraph, w| {
            let sums = g.reduce(ReduceOp::Sum, w, Axes::new(1..g.rank(w))?)?;
            g.reshape(sums, &[g.shape(w)[0]])
        };
        let channels = g.rank(x) - 1;
        let sums = integer_product(g, [x, w], [x_zero, w_zero], [channels, 0], product, filter_sums)?;
        channels_first(g, sums)
    })
}
