//! Every kernel once, with ragged edges, at sizes that Oclgrind can simulate.

use inferrite_core::layer::{
    Axes, BinaryOp, Conv, Coordinates, Gather, Interpolation, LayerNorm, MatMul, Pad, PadMode, Padding, Pool,
    PoolKind, Reduce, ReduceOp, Resize, Softmax, Transpose, TransposeConv, Window,
};
use inferrite_core::{DataType, ElementType, Layer, Quantization, Result, Tensor, TensorInfo};

use super::phone::{DESKTOP, PHONE, Variant, check_each_tile, transposed, two_inputs};
use super::products::{Channels, bytes, convolution, floats};
use super::{BACKEND, Case, Forced};

/// A layer whose first operand is an input, and the others constants.
fn case(layer: impl Into<Layer>, x: &[usize], constants: &[&[usize]]) -> Result<Case> {
    let mut case = Case::new();
    let mut operands = vec![case.input(DataType::F32, x)?];
    for dims in constants {
        operands.push(case.constant(DataType::F32, dims)?);
    }
    case.graph.layer(layer, operands)?;
    Ok(case)
}

fn same(stride: usize) -> Window {
    Window::new(&[stride, stride], Padding::SameUpper)
}

#[test]
fn convolutions() -> Result<()> {
    let dense = case(Conv { window: same(2), groups: 1 }, &[1, 5, 4, 6], &[&[5, 3, 3, 6], &[5]])?;
    (0..4).try_for_each(|variant| dense.check(&Forced(variant), 0.0))?;
    let depthwise = case(Conv { window: same(1), groups: 4 }, &[1, 5, 3, 4], &[&[4, 3, 3, 1]])?;
    (0..4).try_for_each(|variant| depthwise.check(&Forced(variant), 0.0))?;
    let transposed = TransposeConv {
        strides: vec![2, 2],
        dilations: vec![1, 1],
        crop: vec![1, -1],
        output: vec![5.into(), 5.into()],
        groups: 1,
    };
    case(transposed, &[1, 3, 2, 4], &[&[4, 2, 2, 4]])?.check(&*BACKEND, 0.0)
}

#[test]
fn products_in_registers() -> Result<()> {
    let phone = Variant::of(&PHONE, 0);
    // The weights are in panels, of which the last is mostly padding.
    let window = case(Conv { window: same(2), groups: 1 }, &[1, 3, 9, 6], &[&[17, 3, 3, 6], &[17]])?;
    check_each_tile(phone, &window)?;
    let narrow = convolution(bytes(DataType::U8, 140)?, Channels { inputs: 4, groups: 2, outputs: 6 })?;
    let cases = [narrow, transposed(floats(DataType::F32), 3)?, two_inputs(DataType::F32)?];
    cases.iter().try_for_each(|case| case.check(&phone, 0.0))
}

#[test]
fn dynamic_quantization() -> Result<()> {
    let mut case = Case::new();
    let weights = ElementType::quantized(DataType::U8, Quantization::per_tensor(0.5, 9)?);
    let operands = [case.input(DataType::F32, &[3, 21])?, case.constant(weights, &[21, 4])?];
    case.graph.layer(MatMul::default(), operands)?;
    case.check(&*BACKEND, 0.0)
}

/// Padding must take the zero point of its own image.
#[test]
fn dynamic_quantization_of_each_image() -> Result<()> {
    const IMAGE: usize = 3 * 3 * 20;

    let weights = ElementType::quantized(DataType::I8, Quantization::per_tensor(0.5, 0)?);
    // The first image runs from -1 to 5 and the second from -10 to 2, so both scale and zero point differ.
    let images = Tensor::from_fn(TensorInfo::new(DataType::F32, &[2, 3, 3, 20])?, |index| {
        let value = (index % 7) as f64 - 1.0;
        if index < IMAGE { value } else { -2.0 * value }
    })?;
    for (groups, filter) in [(1, [4, 3, 3, 20]), (20, [20, 3, 3, 1])] {
        let mut case = Case::new();
        let operands = [case.feed(images.clone()), case.constant(weights.clone(), &filter)?];
        case.graph.layer(Conv { window: same(1), groups }, operands)?;
        // On a CPU, the second variant is a split product, or an unrolled depthwise block.
        (0..2).try_for_each(|variant| case.check(&Variant::of(&DESKTOP, variant), 0.0))?;
        case.check(&Variant::of(&PHONE, 0), 0.0)?;
    }
    Ok(())
}

#[test]
fn reductions() -> Result<()> {
    let greatest = Reduce { op: ReduceOp::Max, axes: Axes::new([0, 2])?, keep_dims: false };
    case(greatest, &[3, 2, 132], &[])?.check(&*BACKEND, 0.0)?;
    case(Softmax::along(1), &[2, 37, 3], &[])?.check(&*BACKEND, 1e-5)?;
    case(Softmax::along(0), &[270, 20], &[])?.check(&Forced(0), 1e-5)?;
    let norm = LayerNorm { axes: Axes::new([1])?, epsilon: 1e-5, center: true };
    case(norm, &[3, 68], &[&[68]])?.check(&*BACKEND, 1e-4)?;
    case(Pool::new(PoolKind::Average, &[3, 3], same(2)), &[1, 5, 4, 3], &[])?.check(&*BACKEND, 1e-6)
}

#[test]
fn movements() -> Result<()> {
    let pad = Pad { amounts: vec![[1, 2], [4, 0]], mode: PadMode::Constant };
    let resize = Resize::image([4, 6], Interpolation::Linear, Coordinates::HalfPixel);
    let mut gather = Case::new();
    let operands = [gather.input(DataType::F32, &[3, 4])?, gather.feed(Tensor::from_slice(&[2], &[2, -3])?)];
    gather.graph.layer(Gather::Slices { axis: 0, batch_dims: 0 }, operands)?;
    let cases = [
        case(BinaryOp::Add, &[4, 1, 3], &[&[5, 1]])?,
        case(Transpose::from_sources(&[1, 0]), &[13, 35], &[])?,
        case(Layer::Concat(1), &[2, 3], &[&[2, 5]])?,
        case(pad, &[2, 4], &[])?,
        case(resize, &[1, 2, 3, 1], &[])?,
        gather,
    ];
    cases.iter().try_for_each(|case| case.check(&*BACKEND, 0.0))
}

#[test]
fn recurrences() -> Result<()> {
    super::recurrent::whole_lstm(3, 5, 3)?.check(&*BACKEND, 0.0)?;
    super::recurrent::small_cells()?.iter().try_for_each(|case| case.check(&*BACKEND, 1e-3))
}
