//! Generators of convolutions, matrix products and attention.

use inferrite_core::layer::{Conv, DynamicRange, MatMul, Padding, TransposeConv, Window};
use inferrite_core::{DataType, ElementType, Layer, Quantization, Result, ValueId};

use super::{SlidingWindow, sliding_window};
use crate::harness::{Case, Kind, Tolerance, Values};

/// What [`product`] needs to know to make a layer's weights.
pub struct Weights<'a> {
    pub dims: &'a [usize],
    /// The axis of the output channels.
    pub axis: usize,
    /// The number of terms in each sum.
    pub depth: usize,
    pub constants: Constants,
}

/// Which operands of a product are constants, which backends pack ahead of a run.
#[derive(Clone, Copy)]
pub struct Constants {
    weights: bool,
    bias: bool,
}

/// How a generator chooses the [`Constants`].
#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    /// Mostly both, as in most models.
    Usual,
    /// Always both.
    #[cfg_attr(not(feature = "simd"), expect(dead_code, reason = "only that backend's fusions need it"))]
    Constant,
    /// A run computes the weights, the bias or both.
    #[cfg_attr(not(feature = "simd"), expect(dead_code, reason = "only that backend takes them all"))]
    Computed,
}

impl Operands {
    /// Of the usual ones, one in `odds` has no constants.
    pub fn draw(self, case: &mut Case, odds: usize) -> Constants {
        if self != Self::Computed {
            return Constants::both(self == Self::Constant || !case.one_in(odds));
        }
        let (weights, bias) = case.pick(&[(false, false), (false, true), (true, false)]);
        Constants { weights, bias }
    }
}

impl Constants {
    fn both(are_constant: bool) -> Self {
        Self { weights: are_constant, bias: are_constant }
    }
}

/// Adds a product of `x`, with weights and mostly a bias, which keep its results near 1.
pub fn product(case: &mut Case, kind: Kind, layer: Layer, x: ValueId, weights: Weights) -> Result<ValueId> {
    let input_type = case.element_of(x);
    // Uniform weights of this magnitude have a variance of `1 / depth`.
    let magnitude = (3.0 / weights.depth.max(1) as f64).sqrt();
    let weight_type = match kind {
        Kind::Q8 | Kind::Q16 | Kind::Dynamic => {
            quantized_weight_type(case, input_type.dtype, &weights, magnitude)?
        }
        _ => input_type.clone(),
    };
    let values = if kind == Kind::Integer { Values::Hostile(20.0, &[]) } else { Values::within(magnitude) };
    let filter = case.operand(weights.constants.weights, &weight_type, weights.dims, values)?;
    let (bias_type, bias_magnitude) = match (&input_type.quantization, &weight_type.quantization) {
        // An integer bias counts in units of the product of the two scales.
        (Some(a), Some(b)) => {
            let dtype = if kind == Kind::Q16 && !case.one_in(4) { DataType::I64 } else { DataType::I32 };
            (dtype.into(), f64::from(a.scale(0) * b.scale(0)).recip())
        }
        _ => (input_type, if kind == Kind::Integer { 50.0 } else { 1.0 }),
    };
    let channels = weights.dims[weights.axis];
    let bias = if case.one_in(4) {
        None
    } else {
        Some(case.operand(weights.constants.bias, &bias_type, &[channels], Values::within(bias_magnitude))?)
    };
    case.compute(layer, [Some(x), Some(filter), bias], 4.0)
}

/// Symmetric `i8` mostly, with a scale for each output channel or one for all; sometimes with zero
/// points, or `u8`.
fn quantized_weight_type(
    case: &mut Case,
    input: DataType,
    weights: &Weights,
    magnitude: f64,
) -> Result<ElementType> {
    let is_unsigned = case.one_in(if input == DataType::U8 { 2 } else { 12 });
    let dtype = if is_unsigned { DataType::U8 } else { DataType::I8 };
    let is_per_channel = case.one_in(if is_unsigned { 4 } else { 2 });
    let count = if is_per_channel { weights.dims[weights.axis].max(1) } else { 1 };
    let scale = case.scale(dtype, magnitude);
    let zero_point = case.zero_point(dtype);
    let is_asymmetric = is_unsigned || case.one_in(6);
    let mut noise = case.noise();
    // Each channel has from a quarter of the scale to all of it. For exact scales, it has one of those two.
    let mut share = || 1.0 - 0.75 * if case.exact_scales { noise().round() } else { noise() };
    let scales: Vec<_> = (0..count).map(|_| scale * share() as f32).collect();
    // Flipping low bits varies the zero point, and keeps it within its type.
    let zero_points: Vec<_> =
        (0..count).map(|channel| if is_asymmetric { zero_point ^ (channel as i32 % 8) } else { 0 }).collect();
    Ok(ElementType::quantized(dtype, Quantization::per_axis(weights.axis, &scales, &zero_points)?))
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
    convolve_with(case, (kind, Operands::Usual), x, conv, kernel, outputs)
}

pub fn convolve_with(
    case: &mut Case,
    (kind, operands): (Kind, Operands),
    x: ValueId,
    conv: Conv,
    kernel: &[usize],
    outputs: usize,
) -> Result<ValueId> {
    let per_group = case.dims_of(x)[kernel.len() + 1] / conv.groups;
    let dims = &[&[outputs], kernel, &[per_group]].concat();
    let depth = dims[1..].iter().product();
    let constants = operands.draw(case, 16);
    product(case, kind, conv.into(), x, Weights { dims, axis: 0, depth, constants })
}

/// Adds an input of channels-last images.
pub fn images(case: &mut Case, kind: Kind, spatial: &[usize], channels: usize) -> Result<ValueId> {
    let batch = case.pick(&[1, 1, 1, 2, 3]);
    let element = case.element(kind, 2.0)?;
    case.input(&element, &[&[batch], spatial, &[channels]].concat(), Values::UNIT)
}

/// Adds an input and any convolution of it but a depthwise one.
pub fn dense_conv(case: &mut Case, kind: Kind) -> Result<ValueId> {
    dense_conv_with(case, kind, Operands::Usual)
}

pub fn dense_conv_with(case: &mut Case, kind: Kind, operands: Operands) -> Result<ValueId> {
    let large = case.large();
    let SlidingWindow { spatial, kernel, window } = sliding_window(case, if large { 400 } else { 80 });
    let groups = case.pick(&[1, 1, 1, 1, 1, 2, 3]);
    let work = spatial.iter().chain(&kernel).product::<usize>() * groups;
    // The limit on input times output channels, which keeps the reference quick.
    let budget = (if large { 3_000_000 } else { 150_000 } / work).max(4);
    let per_group = if case.one_in(6) { 3 } else { case.extent((2 * budget.isqrt()).min(600)) };
    let outputs = case.extent((budget / per_group).min(300));
    let x = images(case, kind, &spatial, per_group * groups)?;
    convolve_with(case, (kind, operands), x, Conv { window, groups }, &kernel, outputs * groups)
}

/// Adds an input and a depthwise convolution of it.
pub fn depthwise_conv(case: &mut Case, kind: Kind) -> Result<ValueId> {
    depthwise_conv_with(case, kind, Operands::Usual)
}

pub fn depthwise_conv_with(case: &mut Case, kind: Kind, operands: Operands) -> Result<ValueId> {
    let large = case.large();
    let SlidingWindow { spatial, kernel, window } = sliding_window(case, if large { 900 } else { 120 });
    let groups = case.extent(if large { 200 } else { 70 });
    let multiplier = case.pick(&[1, 1, 1, 1, 2, 3]);
    let x = images(case, kind, &spatial, groups)?;
    convolve_with(case, (kind, operands), x, Conv { window, groups }, &kernel, groups * multiplier)
}

/// Adds an input and a matrix product of it: with weights, as in a fully connected layer, or another input.
pub fn matrix_product(case: &mut Case, kind: Kind) -> Result<ValueId> {
    matrix_product_with(case, kind, Operands::Usual)
}

pub fn matrix_product_with(case: &mut Case, kind: Kind, operands: Operands) -> Result<ValueId> {
    let is_packed = kind == Kind::Dynamic && operands == Operands::Usual;
    let constants = if is_packed { Constants::both(true) } else { operands.draw(case, 3) };
    let layer = MatMul {
        transpose_a: case.one_in(6),
        transpose_b: case.flag(),
        dynamic_range: case.pick(&[DynamicRange::PerRow, DynamicRange::PerTensor]),
    };
    let batch: Vec<_> = (0..case.pick(&[0, 0, 1, 1, 2, 3])).map(|_| case.range(1..=3)).collect();
    // The limit on `m * k * n`.
    let budget = if case.large() { 4_000_000 } else { 60_000 } / batch.iter().product::<usize>();
    let m = if case.one_in(5) { 1 } else { case.extent(budget.isqrt().min(300) / 2) };
    let k = if case.one_in(40) { 0 } else { case.extent((2 * (budget / m).isqrt()).min(2500)) };
    let n = case.extent((budget / m / k.max(1)).min(1100));
    let a_batch = if case.one_in(4) { case.broadcastable(&batch) } else { batch.clone() };
    let b_batch = if constants.weights && !case.one_in(6) { Vec::new() } else { case.broadcastable(&batch) };
    let element = case.element(kind, 2.0)?;
    let values = if kind == Kind::Integer { Values::within(20.0) } else { Values::UNIT };
    let a_dims = [a_batch, if layer.transpose_a { vec![k, m] } else { vec![m, k] }].concat();
    let a = case.input(&element, &a_dims, values)?;
    let dims = &[b_batch, if layer.transpose_b { vec![n, k] } else { vec![k, n] }].concat();
    let axis = dims.len() - if layer.transpose_b { 2 } else { 1 };
    product(case, kind, layer.into(), a, Weights { dims, axis, depth: k, constants })
}

/// Ends a case of one product. Some quantized ones are changed to give their exact `i32` sums.
pub fn finish_product(case: &mut Case, kind: Kind, y: ValueId) -> Result<()> {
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
    let inputs = case.pick(&[32, 16, 33, 48, 64]);
    let outputs = case.pick(&[32, 16, 24, 47, 64]);
    let height = case.range(6..=22);
    let width = case.range(6..=(300_000 / (height * inputs * outputs)).clamp(8, 30));
    let lopsided = Padding::Explicit(vec![[0, 1], [2, 0]]);
    let padding = case.pick(&[Padding::SameUpper, Padding::SameUpper, Padding::Valid, lopsided]);
    let x = images(case, kind, &[height, width], inputs)?;
    convolve(case, kind, x, Conv { window: Window::new(&[1, 1], padding), groups: 1 }, &[3, 3], outputs)
}

/// The transforms of F(4x4, 3x3) magnify rounding errors about tenfold, so its tolerance is that of ten products.
pub const WINOGRAD_ERROR_FACTOR: usize = 10;

pub fn winograd(case: &mut Case, kind: Kind) -> Result<()> {
    let y = wide_conv(case, kind)?;
    case.finish(Tolerance::products(WINOGRAD_ERROR_FACTOR, case.element_of(y).dtype, case.precision))
}

pub fn transpose_conv(case: &mut Case, kind: Kind) -> Result<()> {
    transpose_conv_with(case, kind, Operands::Usual)
}

pub fn transpose_conv_with(case: &mut Case, kind: Kind, operands: Operands) -> Result<()> {
    let rank = case.pick(&[2, 2, 2, 2, 1, 3]);
    let groups = case.pick(&[1, 1, 1, 1, 2, 5]);
    let mut layer = TransposeConv {
        strides: Vec::new(),
        dilations: Vec::new(),
        crop: Vec::new(),
        output: Vec::new(),
        groups,
    };
    let spatial = case.dims_within(rank, 40);
    let mut kernel = Vec::new();
    for &extent in &spatial {
        let stride = case.pick(&[2, 2, 1, 3]);
        let dilation = case.pick(&[1, 1, 1, 1, 2]);
        let taps = case.pick(&[stride, stride, 3, 4, 1]);
        let crop = case.pick(&[0, 0, 1, -1]);
        let extra = case.pick(&[0, 0, 1]);
        let uncropped = (extent - 1) * stride + (taps - 1) * dilation + 1 + extra;
        kernel.push(taps);
        layer.strides.push(stride);
        layer.dilations.push(dilation);
        layer.crop.push(crop);
        layer.output.push((uncropped.saturating_add_signed(-2 * crop).max(1)).into());
    }
    let per_group = case.extent(36 / groups / rank);
    let outputs = case.extent(36 / groups);
    let x = images(case, kind, &spatial, per_group * groups)?;
    let dims = &[&[outputs * groups], &kernel[..], &[per_group]].concat();
    let weights =
        Weights { dims, axis: 0, depth: dims[1..].iter().product(), constants: operands.draw(case, 16) };
    let y = product(case, kind, layer.into(), x, weights)?;
    finish_product(case, kind, y)
}
