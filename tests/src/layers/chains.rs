//! Generators of the chains of layers that backends fuse.
//!
//! Scales are powers of two here. Quantized sums and products of elements are then exact in `f32`, so no
//! permitted error of one step is magnified by the layers after it, and a fused chain must match exactly.

use inferrite_core::layer::{BinaryOp, Conv, Padding, UnaryOp, Window};
use inferrite_core::{Result, ValueId};

use super::{
    ACTIVATIONS, WINOGRAD_ERROR_FACTOR, convolve, dense_conv, depthwise_conv, images, matrix_product,
    wide_conv,
};
use crate::harness::{Case, Kind, Tolerance, Values};

/// Adds an activation, five times in six.
pub fn activate(case: &mut Case, x: ValueId) -> Result<ValueId> {
    match (case.below(6), case.pick(&ACTIVATIONS)) {
        (0, _) => Ok(x),
        (1, _) => case.graph.layer(UnaryOp::RELU, [x]),
        (2, _) => case.graph.layer(UnaryOp::RELU6, [x]),
        (_, op) => case.compute(op, [x], 4.0),
    }
}

/// Adds a binary layer with its operands in either order.
pub fn combine(case: &mut Case, op: BinaryOp, a: ValueId, b: ValueId) -> Result<ValueId> {
    let operands = if case.flag() { [b, a] } else { [a, b] };
    case.compute(op, operands, 4.0)
}

/// Adds a binary layer with a new operand: mostly a residual addition, but also what a backend could
/// mistake for one.
fn add_residual(case: &mut Case, x: ValueId) -> Result<ValueId> {
    use BinaryOp::*;
    let like = case.element_of(x);
    let mut dims = case.dims_of(x);
    let mut op = Add;
    if case.one_in(3) {
        dims = case.broadcastable(&dims);
        op = case.pick(&[Add, Mul, Sub, Max, Prelu]);
    }
    let element = case.similar(&like, 2.0)?;
    let constant = case.one_in(4);
    let other = if case.one_in(12) { x } else { case.operand(constant, &element, &dims, Values::UNIT)? };
    combine(case, op, x, other)
}

/// Ends a case with the activations and residual additions that a backend may fuse into the product `x`.
pub(super) fn epilogue(case: &mut Case, mut x: ValueId, products: usize) -> Result<()> {
    x = activate(case, x)?;
    for _ in 0..case.pick(&[1, 1, 1, 0, 2]) {
        x = add_residual(case, x)?;
        x = activate(case, x)?;
    }
    finish(case, x, products + 1)
}

/// Ends a case whose result has the rounding errors of `products` convolutions or matrix products.
fn finish(case: &mut Case, y: ValueId, products: usize) -> Result<()> {
    case.finish(Tolerance::products(products, case.element_of(y).dtype, case.precision))
}

pub fn conv_chain(case: &mut Case, kind: Kind) -> Result<()> {
    case.exact_scales = true;
    let x = if case.one_in(3) { depthwise_conv(case, kind)? } else { dense_conv(case, kind)? };
    epilogue(case, x, 1)
}

pub fn winograd_chain(case: &mut Case, kind: Kind) -> Result<()> {
    case.exact_scales = true;
    let x = wide_conv(case, kind)?;
    epilogue(case, x, WINOGRAD_ERROR_FACTOR)
}

pub fn matmul_chain(case: &mut Case, kind: Kind) -> Result<()> {
    case.exact_scales = true;
    let x = matrix_product(case, kind)?;
    epilogue(case, x, 1)
}

/// Adds a 1x1 convolution.
pub fn pointwise(case: &mut Case, kind: Kind, x: ValueId, outputs: usize) -> Result<ValueId> {
    let conv = Conv { window: Window::new(&[1, 1], Padding::Valid), groups: 1 };
    convolve(case, kind, x, conv, &[1, 1], outputs)
}

/// An inverted residual block: expand, filter each channel, project, and add the input.
pub fn block(case: &mut Case, kind: Kind) -> Result<()> {
    case.exact_scales = true;
    let most = if case.large() { 40 } else { 12 };
    let spatial = [case.range(1..=most), case.range(1..=most)];
    let channels = case.extent(25);
    let stride = case.pick(&[1, 1, 2]);
    let taps = case.pick(&[3, 3, 5]);
    let input = images(case, kind, &spatial, channels)?;
    let mut x = input;
    let mut groups = channels;
    let expands = !case.one_in(4);
    if expands {
        groups = case.extent(100);
        x = pointwise(case, kind, x, groups)?;
        x = activate(case, x)?;
    }
    let padding = case.pick(&[Padding::SameUpper, Padding::Explicit(vec![[taps / 2; 2]; 2])]);
    let depthwise = Conv { window: Window::new(&[stride; 2], padding), groups };
    x = convolve(case, kind, x, depthwise, &[taps; 2], groups)?;
    x = activate(case, x)?;
    let residual = stride == 1 && case.flag();
    let outputs = if residual { channels } else { case.extent(40) };
    x = pointwise(case, kind, x, outputs)?;
    if residual {
        x = combine(case, BinaryOp::Add, x, input)?;
    }
    if case.one_in(4) {
        x = activate(case, x)?;
    }
    finish(case, x, 3)
}

/// The end of a squeeze-and-excite block: a factor for each channel of each image, then a convolution.
pub fn gate(case: &mut Case, kind: Kind) -> Result<()> {
    case.exact_scales = true;
    let spatial = case.dims_within(2, 100);
    let channels = case.extent(100);
    let x = images(case, kind, &spatial, channels)?;
    let like = case.element_of(x);
    let batch = case.dims_of(x)[0];
    let element = case.similar(&like, 0.5)?;
    let batch = case.pick(&[batch, batch, 1]);
    let factors = case.input(&element, &[batch, 1, 1, channels], Values::Between(0.0, 1.0))?;
    let gated = combine(case, BinaryOp::Mul, x, factors)?;
    let outputs = case.extent(50);
    let y = pointwise(case, kind, gated, outputs)?;
    epilogue(case, y, 2)
}

/// Activations and arithmetic with single constants, which on 8-bit values make one table.
pub fn elementwise_chain(case: &mut Case, kind: Kind) -> Result<()> {
    use BinaryOp::*;
    case.exact_scales = true;
    let element = case.element(kind, 2.0)?;
    let dims = case.dims(0);
    let input = case.input(&element, &dims, Values::within(2.0))?;
    let mut x = input;
    for _ in 0..case.range(1..=3) {
        let op = case.pick(&[Add, Mul, Sub, Max, Min]);
        let constant_type = case.similar(&element, 1.0)?;
        let other = if case.one_in(4) { input } else { case.constant(&constant_type, &[], Values::UNIT)? };
        x = combine(case, op, x, other)?;
        x = activate(case, x)?;
    }
    finish(case, x, 3)
}
