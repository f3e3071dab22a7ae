//! What products and pools take over from their neighbours.

use inferrite_core::layer::{
    BinaryOp, Conv, Coordinates, Interpolation, MatMul, Pad, PadMode, Padding, Pool, PoolKind, Resize,
    UnaryOp, Window,
};
use inferrite_core::{Layer, Result, Shape, Tensor, TensorInfo, ValueId};

use super::becomes;
use crate::harness::{Case, Goal, Kind, Tolerance};
use crate::layers::{self, convolve, images, sliding};

pub fn arithmetic(case: &mut Case) -> Result<()> {
    use BinaryOp::*;
    type Generator = fn(&mut Case, Kind) -> Result<()>;
    let (generate, name) = case.pick(&[
        (layers::matmul as Generator, "MatMul"),
        (layers::conv, "Conv"),
        (layers::depthwise, "Conv"),
        (layers::transpose_conv, "TransposeConv"),
    ]);
    generate(case, Kind::F32)?;
    let (mut x, weights) = (case.graph.outputs[0], case.graph.nodes[0].inputs[1]);
    let dims = case.dims_of(x);
    let (channels, rows) = (dims[dims.len() - 1], case.graph.info(x).elements() / dims[dims.len() - 1]);
    if case.one_in(3) {
        x = case.graph.reshape(x, &[1, rows, channels])?;
    }
    for _ in 0..case.range(1..=3) {
        let own = case.pick(&[vec![channels], vec![1, channels], vec![]]);
        let (constant, op) = (case.weights(&own)?, case.pick(&[Add, Mul, Sub, Div]));
        let linear = UnaryOp::Linear { scale: -0.5, offset: 0.25 };
        x = if case.one_in(6) { case.apply(linear, x) } else { case.op(op, x, constant) }?;
    }
    // A constant for each row fits neither the weights nor the bias.
    let amiss = rows > 1 && case.one_in(6);
    if amiss {
        let (flat, constant) = (case.graph.reshape(x, &[rows, channels])?, case.weights(&[rows, 1])?);
        case.op(Mul, flat, constant)?;
    }
    becomes(case, &[name, "Mul"][..1 + usize::from(amiss)])?;
    if weights.is_none_or(|weights| case.graph.known(weights).is_none()) {
        case.goal = Goal::Same;
    }
    Ok(())
}

pub fn flags(case: &mut Case) -> Result<()> {
    let (transpose_a, transpose_b) = (case.flag(), case.flag());
    let mut operand = |rows: usize, columns: usize, across: bool| {
        let (rows, columns) = if across { (columns, rows) } else { (rows, columns) };
        if case.flag() {
            return case.floats(&[2, rows, columns]);
        }
        case.floats(&[2, columns, rows]).and_then(|x| case.graph.transpose(x, &[0, 2, 1]))
    };
    let operands = [operand(3, 4, transpose_a)?, operand(4, 5, transpose_b)?];
    case.graph.layer(MatMul { transpose_a, transpose_b, ..MatMul::default() }, operands)?;
    becomes(case, &["MatMul"])
}

/// Pads the spatial axes with real zeros or with a stored value.
fn pad(case: &mut Case, x: ValueId, spatial: &[[usize; 2]], stored: Option<f64>) -> Result<ValueId> {
    let info = TensorInfo::new(case.element_of(x), &[])?;
    let value = stored.map(|stored| Tensor::from_fn(info, |_| stored)).transpose()?;
    let (value, amounts) =
        (value.map(|value| case.graph.constant(value)), [&[[0, 0]], spatial, &[[0, 0]]].concat());
    case.graph.layer(Pad { amounts, mode: PadMode::Constant }, [Some(x), value])
}

pub fn padded_conv(case: &mut Case) -> Result<()> {
    let kind = case.pick(&[Kind::F32, Kind::Q8, Kind::Dynamic]);
    let (spatial, kernel, mut window) = sliding(case, 30);
    let usual = case.flag();
    let amounts: Vec<_> = kernel.iter().map(|&taps| [(); 2].map(|()| case.below(taps))).collect();
    let fits = (0..kernel.len()).all(|axis| spatial[axis] > (kernel[axis] - 1) * window.dilations[axis]);
    if usual && fits {
        window.padding = Padding::Valid;
    }
    let (x, stored) = (images(case, kind, &spatial, 3)?, (!usual && case.flag()).then_some(1.0));
    let x = pad(case, x, &amounts, stored)?;
    convolve(case, kind, x, Conv { window, groups: 1 }, &kernel, 2)?;
    // Float weights that a run computes may be infinite.
    let weights = case.graph.nodes.last().and_then(|conv| conv.inputs[1]).expect("a convolution has weights");
    let are_finite = kind != Kind::F32 || case.graph.known(weights).is_some();
    case.goal = if usual && fits && are_finite { Goal::Layers(vec!["Conv"]) } else { Goal::Same };
    case.finish(Tolerance::EXACT)
}

pub fn padded_pool(case: &mut Case) -> Result<()> {
    let (kind, op) =
        (case.pick(&[Kind::F32, Kind::Q8]), case.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::L2]));
    let (mut x, rectified) = (images(case, kind, &[5, 6], 2)?, case.flag());
    if rectified {
        x = case.apply(UnaryOp::RELU, x)?;
    }
    let stored = case.pick(&[None, None, Some(f64::NEG_INFINITY), Some(1.0)]);
    let (usual, mut amounts) = (case.flag(), [[1, 1], [0, 2]]);
    let mut pool = Pool::new(op, &[3, 3], Window::new(&[2, 2], Padding::Valid));
    if !usual {
        amounts = [(); 2].map(|()| [case.below(4), case.below(4)]);
        pool.window.padding = case.pick(&[Padding::Valid, Padding::SameUpper]);
        pool.window.dilations[0] = case.range(1..=2);
        (pool.round_up, pool.count_padding) = (case.flag(), case.flag());
    }
    let x = pad(case, x, &amounts, stored)?;
    case.apply(pool, x)?;
    let loses = stored == Some(f64::NEG_INFINITY) || (stored.is_none() && rectified);
    let is_same = if op == PoolKind::Max { loses } else { stored.is_none() };
    case.goal = if usual && is_same { Goal::AtMost(0, "Pad") } else { Goal::Same };
    case.finish(Tolerance::EXACT)
}

pub fn whole_image(case: &mut Case) -> Result<()> {
    let (spatial, kind) = (case.small_dims(1, 3), case.pick(&[Kind::F32, Kind::Q8]));
    let (op, name) = case.pick(&[(PoolKind::Average, "ReduceMean"), (PoolKind::Max, "ReduceMax")]);
    let x = images(case, kind, &spatial, 3)?;
    case.compute(Pool::new(op, &spatial, Window::new(&spatial, Padding::Valid)), [x], 2.0)?;
    case.goal = Goal::Layers(vec![name]);
    case.finish(Tolerance::ROUNDING)
}

pub fn uniform_channels(case: &mut Case) -> Result<()> {
    let (batch, side, spread) = (case.range(1..=2), case.range(2..=4), case.below(3));
    let mut parts = Vec::new();
    for index in 0..3 {
        let (channels, uniform) = (case.range(1..=5), index == spread || (index == 2 && case.flag()));
        let dims = [batch, side, side, channels];
        let x = case.floats(&if uniform { [batch, 1, 1, channels] } else { dims })?;
        let coordinates =
            case.pick(&[Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric]);
        parts.push(match uniform {
            true if case.flag() => case.apply(Layer::Broadcast(Shape::new(&dims)?), x)?,
            true => case.apply(Resize::image([side; 2], Interpolation::Linear, coordinates), x)?,
            false => x,
        });
    }
    // A wider kernel meets the padding, so its results differ from pixel to pixel.
    let (joined, taps) = (case.graph.layer(Layer::Concat(3), parts)?, case.pick(&[1, 1, 1, 3]));
    let conv = Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups: 1 };
    let y = convolve(case, Kind::F32, joined, conv, &[taps, taps], 4)?;
    becomes(case, &[])?;
    let weights = case.graph.nodes.last().and_then(|node| node.inputs[1]);
    let splits = taps == 1 && weights.is_some_and(|weights| case.graph.known(weights).is_some());
    case.goal = Goal::Elements("Conv", case.graph.info(y).elements() + if splits { batch * 4 } else { 0 });
    Ok(())
}
