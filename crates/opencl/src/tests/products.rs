//! Every variant of a product, of which the property tests meet only the first.

use inferrite_core::backend::Unsupported;
use inferrite_core::layer::{BinaryOp, Conv, MatMul, Padding, UnaryOp, Window};
use inferrite_core::{DataType, ElementType, Error, Quantization, Result};

use super::phone::{DESKTOP, Variant};
use super::{BACKEND, Case};

/// Whichever tile of `gemm.cl` and split is taken, the result is exact. `phone.rs` has the other kernel's tests.
fn check_variants(case: &Case) -> Result<()> {
    let variants = Variant::of(&DESKTOP, 0).and_later(case)?;
    assert!(variants.len() > 1);
    variants.iter().try_for_each(|(variant, _)| case.check(variant, 0.0))
}

pub(super) fn quantized(dtype: DataType, scale: f32, zero_point: i32) -> Result<ElementType> {
    Ok(ElementType::quantized(dtype, Quantization::per_tensor(scale, zero_point)?))
}

/// The types of a convolution's tensors.
#[derive(Clone)]
pub(super) struct ConvTypes {
    pub input: ElementType,
    pub filter: ElementType,
    pub bias: ElementType,
    pub output: ElementType,
}

pub(super) struct Channels {
    pub inputs: usize,
    pub groups: usize,
    pub outputs: usize,
}

/// A strided and padded convolution that overhangs every tile, with a bias, a residual and an activation.
pub(super) fn convolution(types: ConvTypes, Channels { inputs, groups, outputs }: Channels) -> Result<Case> {
    let mut case = Case::new();
    let x = case.input(types.input, &[2, 9, 15, inputs])?;
    let filter = case.constant(types.filter, &[outputs, 3, 3, inputs / groups])?;
    let bias = case.constant(types.bias, &[outputs])?;
    let conv = Conv { window: Window::new(&[1, 2], Padding::SameUpper), groups };
    let product = case.graph.layer_as(conv, [x, filter, bias], &types.output)?;
    let residual = case.input(types.output, &[2, 9, 8, outputs])?;
    let sum = case.graph.layer(BinaryOp::Add, [product, residual])?;
    case.graph.layer(UnaryOp::Clamp { min: -100.0, max: 100.0 }, [sum])?;
    Ok(case)
}

pub(super) fn floats(dtype: DataType) -> ConvTypes {
    ConvTypes { input: dtype.into(), filter: dtype.into(), bias: dtype.into(), output: dtype.into() }
}

pub(super) fn bytes(dtype: DataType, filter_zero_point: i32) -> Result<ConvTypes> {
    Ok(ConvTypes {
        input: quantized(dtype, 0.125, 7)?,
        filter: quantized(dtype, 0.001, filter_zero_point)?,
        bias: DataType::I32.into(),
        output: quantized(dtype, 0.25, 100)?,
    })
}

#[test]
fn every_tile_convolves_f32() -> Result<()> {
    check_variants(&convolution(floats(DataType::F32), Channels { inputs: 12, groups: 1, outputs: 72 })?)
}

#[test]
fn every_tile_convolves_f16() -> Result<()> {
    check_variants(&convolution(floats(DataType::F16), Channels { inputs: 24, groups: 1, outputs: 72 })?)
}

#[test]
fn every_tile_convolves_bytes_around_their_zero_points() -> Result<()> {
    check_variants(&convolution(bytes(DataType::U8, 140)?, Channels { inputs: 40, groups: 1, outputs: 72 })?)
}

#[test]
fn every_depthwise_block_convolves() -> Result<()> {
    check_variants(&convolution(floats(DataType::F32), Channels { inputs: 8, groups: 8, outputs: 8 })?)?;
    check_variants(&convolution(bytes(DataType::I8, 0)?, Channels { inputs: 3, groups: 3, outputs: 6 })?)
}

#[test]
fn quantized_weights_must_be_constant() -> Result<()> {
    let mut case = Case::new();
    let element = quantized(DataType::I8, 1.0, 0)?;
    let operands = [case.input(element.clone(), &[2, 3])?, case.input(element, &[3, 4])?];
    case.graph.layer(MatMul::default(), operands)?;
    assert!(matches!(case.run(&*BACKEND), Err(Error::Unsupported(Unsupported::NotConstant(_)))));
    Ok(())
}
