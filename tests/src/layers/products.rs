//! Convolutions, matrix products and attention.

use inferrite_core::layer::{Attention, Conv, DynamicRange, MatMul, Padding, TransposeConv, Window};
use inferrite_core::{DataType, ElementType, Layer, Quantization, Result, Tensor, TensorInfo, ValueId};

use super::images::sliding;
use crate::harness::{Case, Kind, Tolerance, Values};

/// The weights of a product: their extents, the axis of its outputs, and the length of each sum.
pub struct Weights<'a> {
    pub dims: &'a [usize],
    pub axis: usize,
    pub depth: usize,
    pub constant: bool,
}

/// Adds a product of `x`, with weights and a bias that keep its results near 1.
pub fn product(case: &mut Case, kind: Kind, layer: Layer, x: ValueId, shape: Weights) -> Result<ValueId> {
    let (input, channels) = (case.element_of(x), shape.dims[shape.axis]);
    let size = (3.0 / shape.depth.max(1) as f64).sqrt();
    let element = match kind {
        Kind::Q8 | Kind::Q16 | Kind::Dynamic => weight_grid(case, input.dtype, &shape, size)?,
        _ => input.clone(),
    };
    let values = if kind == Kind::Integer { Values::Hostile(20.0, &[]) } else { Values::within(size) };
    let weights = case.operand(shape.constant, &element, shape.dims, values)?;
    let (bias_type, bias_size) = match (&input.quantization, &element.quantization) {
        (Some(a), Some(b)) => {
            let dtype = if kind == Kind::Q16 && !case.one_in(4) { DataType::I64 } else { DataType::I32 };
            (dtype.into(), f64::from(a.scale(0) * b.scale(0)).recip())
        }
        _ => (input, if kind == Kind::Integer { 50.0 } else { 1.0 }),
    };
    let bias = (!case.one_in(4))
        .then(|| case.operand(shape.constant, &bias_type, &[channels], Values::within(bias_size)))
        .transpose()?;
    case.compute(layer, [Some(x), Some(weights), bias], 4.0)
}

/// Symmetric `i8` mostly, with a scale for each output or one for all; sometimes with zero points, or `u8`.
fn weight_grid(case: &mut Case, input: DataType, shape: &Weights, size: f64) -> Result<ElementType> {
    let unsigned = case.one_in(if input == DataType::U8 { 2 } else { 12 });
    let dtype = if unsigned { DataType::U8 } else { DataType::I8 };
    let count = if case.one_in(if unsigned { 4 } else { 2 }) { shape.dims[shape.axis].max(1) } else { 1 };
    let (scale, zero) = (case.scale(dtype, size), case.zero_point(dtype));
    let (offset, mut noise) = (unsigned || case.one_in(6), case.noise());
    let spread = |unit: f64| if case.exact_scales { unit.round() } else { unit };
    let scales: Vec<_> = (0..count).map(|_| scale * (1.0 - 0.75 * spread(noise())) as f32).collect();
    let zero_points: Vec<_> = (0..count).map(|at| if offset { zero ^ (at as i32 % 8) } else { 0 }).collect();
    Ok(ElementType::quantized(dtype, Quantization::per_axis(shape.axis, &scales, &zero_points)?))
}

/// Adds a convolution of `x` to `outputs` channels.
pub fn convolve(
    case: &mut Case,
    kind: Kind,
    x: ValueId,
    conv: Conv,
    kernel: &[usize],
    outputs: usize,
) -> Result<ValueId> {
    let per_group = case.dims_of(x)[kernel.len() + 1] / conv.groups;
    let dims = &[&[outputs], kernel, &[per_group]].concat();
    let (depth, constant) = (dims[1..].iter().product(), !case.one_in(16));
    product(case, kind, conv.into(), x, Weights { dims, axis: 0, depth, constant })
}

/// Adds an input of channels-last images.
pub fn images(case: &mut Case, kind: Kind, spatial: &[usize], channels: usize) -> Result<ValueId> {
    let (batch, element) = (case.pick(&[1, 1, 1, 2, 3]), case.element(kind, 2.0)?);
    case.input(&element, &[&[batch], spatial, &[channels]].concat(), Values::UNIT)
}

/// Adds an input and any convolution of it but a depthwise one.
pub fn dense_conv(case: &mut Case, kind: Kind) -> Result<ValueId> {
    let large = case.large();
    let (spatial, kernel, window) = sliding(case, if large { 400 } else { 80 });
    let groups = case.pick(&[1, 1, 1, 1, 1, 2, 3]);
    let work = spatial.iter().chain(&kernel).product::<usize>() * groups;
    let room = (if large { 3_000_000 } else { 150_000 } / work).max(4);
    let per_group = if case.one_in(6) { 3 } else { case.extent((2 * room.isqrt()).min(600)) };
    let outputs = case.extent((room / per_group).min(300));
    let x = images(case, kind, &spatial, per_group * groups)?;
    convolve(case, kind, x, Conv { window, groups }, &kernel, outputs * groups)
}

/// Adds an input and a depthwise convolution of it.
pub fn depthwise_conv(case: &mut Case, kind: Kind) -> Result<ValueId> {
    let large = case.large();
    let (spatial, kernel, window) = sliding(case, if large { 900 } else { 120 });
    let (groups, multiplier) = (case.extent(if large { 200 } else { 70 }), case.pick(&[1, 1, 1, 1, 2, 3]));
    let x = images(case, kind, &spatial, groups)?;
    convolve(case, kind, x, Conv { window, groups }, &kernel, groups * multiplier)
}

/// Adds an input and a matrix product of it: with weights, as in a fully connected layer, or another input.
pub fn matrix_product(case: &mut Case, kind: Kind) -> Result<ValueId> {
    let constant = kind == Kind::Dynamic || !case.one_in(3);
    let layer = MatMul {
        transpose_a: case.one_in(6),
        transpose_b: case.flag(),
        dynamic_range: case.pick(&[DynamicRange::PerRow, DynamicRange::PerTensor]),
    };
    let batch: Vec<_> = (0..case.pick(&[0, 0, 1, 1, 2, 3])).map(|_| case.range(1..=3)).collect();
    let room = if case.large() { 4_000_000 } else { 60_000 } / batch.iter().product::<usize>();
    let m = if case.one_in(5) { 1 } else { case.extent(room.isqrt().min(300) / 2) };
    let k = if case.one_in(40) { 0 } else { case.extent((2 * (room / m).isqrt()).min(2500)) };
    let n = case.extent((room / m / k.max(1)).min(1100));
    let own = if case.one_in(4) { case.broadcastable(&batch) } else { batch.clone() };
    let theirs = if constant && !case.one_in(6) { Vec::new() } else { case.broadcastable(&batch) };
    let element = case.element(kind, 2.0)?;
    let values = if kind == Kind::Integer { Values::within(20.0) } else { Values::UNIT };
    let a = case.input(
        &element,
        &[own, if layer.transpose_a { vec![k, m] } else { vec![m, k] }].concat(),
        values,
    )?;
    let dims = &[theirs, if layer.transpose_b { vec![n, k] } else { vec![k, n] }].concat();
    let axis = dims.len() - if layer.transpose_b { 2 } else { 1 };
    product(case, kind, layer.into(), a, Weights { dims, axis, depth: k, constant })
}

/// Ends a case of one product. Some quantized ones give their exact sums.
fn finish_product(case: &mut Case, kind: Kind, y: ValueId) -> Result<()> {
    if kind == Kind::Q8 && case.one_in(6) {
        let node = case.graph.nodes.remove(0);
        case.graph.layer_as(node.layer, node.inputs, &DataType::I32.into())?;
    }
    let floats = Tolerance::products(1, case.element_of(y).dtype, case.precision);
    case.finish(if kind == Kind::Dynamic { Tolerance::EXACT } else { floats })
}

pub fn conv(case: &mut Case, kind: Kind) -> Result<()> {
    let y = dense_conv(case, kind)?;
    finish_product(case, kind, y)
}

pub fn depthwise(case: &mut Case, kind: Kind) -> Result<()> {
    let y = depthwise_conv(case, kind)?;
    finish_product(case, kind, y)
}

pub fn matmul(case: &mut Case, kind: Kind) -> Result<()> {
    let y = matrix_product(case, kind)?;
    finish_product(case, kind, y)
}

/// Adds an input and a 3x3 convolution with enough channels and pixels for Winograd's algorithm to pay.
pub fn wide_conv(case: &mut Case, kind: Kind) -> Result<ValueId> {
    let (inputs, outputs) = (case.pick(&[32, 16, 33, 48, 64]), case.pick(&[32, 16, 24, 47, 64]));
    let height = case.range(6..=22);
    let width = case.range(6..=(300_000 / (height * inputs * outputs)).clamp(8, 30));
    let lopsided = Padding::Explicit(vec![[0, 1], [2, 0]]);
    let padding = case.pick(&[Padding::SameUpper, Padding::SameUpper, Padding::Valid, lopsided]);
    let x = images(case, kind, &[height, width], inputs)?;
    convolve(case, kind, x, Conv { window: Window::new(&[1, 1], padding), groups: 1 }, &[3, 3], outputs)
}

/// The transforms of F(4x4, 3x3) magnify rounding errors about tenfold, which counts as ten products.
pub const WINOGRAD_DEPTH: usize = 10;

pub fn winograd(case: &mut Case, kind: Kind) -> Result<()> {
    let y = wide_conv(case, kind)?;
    case.finish(Tolerance::products(WINOGRAD_DEPTH, case.element_of(y).dtype, case.precision))
}

pub fn transpose_conv(case: &mut Case, kind: Kind) -> Result<()> {
    let (rank, groups) = (case.pick(&[2, 2, 2, 2, 1, 3]), case.pick(&[1, 1, 1, 1, 2, 5]));
    let (strides, dilations, crop, output) = Default::default();
    let mut layer = TransposeConv { strides, dilations, crop, output, groups };
    let (spatial, mut kernel) = (case.dims_within(rank, 40), Vec::new());
    for &extent in &spatial {
        let (stride, dilation) = (case.pick(&[2, 2, 1, 3]), case.pick(&[1, 1, 1, 1, 2]));
        let taps = case.pick(&[stride, stride, 3, 4, 1]);
        let (crop, extra) = (case.pick(&[0, 0, 1, -1]), case.pick(&[0, 0, 1]));
        let whole = (extent - 1) * stride + (taps - 1) * dilation + 1 + extra;
        kernel.push(taps);
        layer.strides.push(stride);
        layer.dilations.push(dilation);
        layer.crop.push(crop);
        layer.output.push(whole.saturating_add_signed(-2 * crop).max(1));
    }
    let (per_group, outputs) = (case.extent(36 / groups / rank), case.extent(36 / groups));
    let x = images(case, kind, &spatial, per_group * groups)?;
    let dims = &[&[outputs * groups], &kernel[..], &[per_group]].concat();
    let weights = Weights { dims, axis: 0, depth: dims[1..].iter().product(), constant: !case.one_in(16) };
    let y = product(case, kind, layer.into(), x, weights)?;
    finish_product(case, kind, y)
}

pub fn attention(case: &mut Case, kind: Kind) -> Result<()> {
    let (element, most) = (case.element(kind, 1.0)?, if case.large() { 150 } else { 36 });
    let (batch, heads) = (case.pick(&[1, 1, 2]), case.range(1..=3));
    let (queries, keys, depth) = (case.extent(most), case.extent(2 * most), case.extent(66));
    let width = if case.one_in(4) { case.extent(66) } else { depth };
    let query = case.input(&element, &[batch, queries, heads, depth], Values::within(2.0))?;
    let key = case.input(&element, &[batch, keys, heads, depth], Values::within(2.0))?;
    let value = case.input(&element, &[batch, keys, heads, width], Values::UNIT)?;
    let mut mask = None;
    if case.flag() {
        let scores = [batch, heads, queries, keys];
        let dims = if case.flag() { case.broadcastable(&scores) } else { vec![batch, 1, 1, keys] };
        let (row, mut noise) = (dims.last().copied().unwrap_or(1), case.noise());
        let (hidden, seen) = (case.pick(&[-1e4, f32::MIN.into(), f64::NEG_INFINITY]), case.below(row));
        let share = case.pick(&[0.3, 1.0]);
        let info = TensorInfo::new(element.clone(), &dims)?;
        let score = |at: usize| if at % row != seen && noise() < share { hidden } else { noise() };
        let tensor = Tensor::from_fn(info, score)?;
        mask = Some(if case.one_in(4) { case.graph.constant(tensor) } else { case.feed(tensor) });
    }
    let layer = Attention { scale: (depth as f32).sqrt().recip() };
    let (mut hidden, mut nan_weight) = (None, None);
    if case.one_in(3) {
        let dims = case.broadcastable(&[batch, heads, queries, keys]);
        hidden = Some(case.any_operand(&DataType::Bool.into(), &dims, Values::UNIT)?);
    }
    if case.one_in(3) {
        nan_weight = Some(case.graph.scalar(element.dtype, 0.0)?);
    }
    case.graph.layer(layer, [Some(query), Some(key), Some(value), mask, hidden, nan_weight])?;
    case.finish(Tolerance::products(2, element.dtype, case.precision))
}
