use inferrite_core::backend::Unsupported;
use inferrite_core::layer::{BinaryOp, Conv, MatMul, Padding, UnaryOp, Window};
use inferrite_core::{DataType, ElementType, Error, Quantization, Result};

use super::{BACKEND, Case, Forced};

/// Whichever tile and split is taken, the result is exact.
fn check_variants(case: &Case) -> Result<()> {
    for variant in 0.. {
        match case.check(&Forced(variant), 0.0) {
            Err(Error::Unsupported(Unsupported::Setting { .. })) if variant > 1 => break,
            result => result?,
        }
    }
    Ok(())
}

fn quantized(dtype: DataType, scale: f32, zero_point: i32) -> Result<ElementType> {
    Ok(ElementType::quantized(dtype, Quantization::per_tensor(scale, zero_point)?))
}

/// A strided and padded convolution that overhangs every tile, with a bias, a residual and an activation.
fn convolution(
    [x, filter, bias, y]: [ElementType; 4],
    [inputs, groups, outputs]: [usize; 3],
) -> Result<Case> {
    let mut case = Case::new();
    let x = case.input(x, &[2, 9, 15, inputs])?;
    let operands =
        [x, case.constant(filter, &[outputs, 3, 3, inputs / groups])?, case.constant(bias, &[outputs])?];
    let conv = Conv { window: Window::new(&[1, 2], Padding::SameUpper), groups };
    let (product, residual) = (case.graph.layer_as(conv, operands, &y)?, case.input(y, &[2, 9, 8, outputs])?);
    let sum = case.graph.layer(BinaryOp::Add, [product, residual])?;
    case.graph.layer(UnaryOp::Clamp { min: -100.0, max: 100.0 }, [sum])?;
    Ok(case)
}

fn floats(dtype: DataType) -> [ElementType; 4] {
    [dtype; 4].map(ElementType::from)
}

fn bytes(dtype: DataType, zero_point: i32) -> Result<[ElementType; 4]> {
    let [x, filter, y] =
        [(0.125, 7), (0.001, zero_point), (0.25, 100)].map(|(scale, zero)| quantized(dtype, scale, zero));
    Ok([x?, filter?, DataType::I32.into(), y?])
}

#[test]
fn every_tile_convolves_f32() -> Result<()> {
    check_variants(&convolution(floats(DataType::F32), [12, 1, 72])?)
}

#[test]
fn every_tile_convolves_f16() -> Result<()> {
    check_variants(&convolution(floats(DataType::F16), [24, 1, 72])?)
}

#[test]
fn every_tile_convolves_bytes_around_their_zero_points() -> Result<()> {
    check_variants(&convolution(bytes(DataType::U8, 140)?, [40, 1, 72])?)
}

#[test]
fn every_depthwise_block_convolves() -> Result<()> {
    check_variants(&convolution(floats(DataType::F32), [8, 8, 8])?)?;
    check_variants(&convolution(bytes(DataType::I8, 0)?, [3, 3, 6])?)
}

#[test]
fn quantized_weights_must_be_constant() -> Result<()> {
    let (mut case, element) = (Case::new(), quantized(DataType::I8, 1.0, 0)?);
    let operands = [case.input(element.clone(), &[2, 3])?, case.input(element, &[3, 4])?];
    case.graph.layer(MatMul::default(), operands)?;
    assert!(matches!(case.run(&*BACKEND), Err(Error::Unsupported(Unsupported::NotConstant(_)))));
    Ok(())
}
