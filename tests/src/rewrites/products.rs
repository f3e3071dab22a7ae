//! Generators of products and pools beside the layers that they can absorb.

use inferrite_core::layer::{
    BinaryOp, Conv, Coordinates, Interpolation, MatMul, Pad, PadMode, Padding, Pool, PoolKind, Resize,
    UnaryOp, Window,
};
use inferrite_core::{Layer, Result, Shape, Tensor, TensorInfo, ValueId};

use super::{becomes, finish_with};
use crate::harness::{Case, Goal, Kind, Tolerance};
use crate::layers::{self, Generator, SlidingWindow, convolve, images, sliding_window};

/// A product, and then arithmetic with scalar or per-channel constants.
pub fn arithmetic(case: &mut Case) -> Result<()> {
    use BinaryOp::*;

    let (generate, name) = case.pick(&[
        (layers::matmul as Generator, "MatMul"),
        (layers::conv, "Conv"),
        (layers::depthwise, "Conv"),
        (layers::transpose_conv, "TransposeConv"),
    ]);
    generate(case, Kind::F32)?;
    let mut x = case.graph.outputs[0];
    let weights = case.graph.nodes[0].inputs[1];
    let dims = case.dims_of(x);
    let channels = dims[dims.len() - 1];
    let rows = case.graph.info(x).elements() / channels;
    if case.one_in(3) {
        x = case.graph.reshape(x, &[1, rows, channels])?;
    }
    for _ in 0..case.range(1..=3) {
        let constant_dims = case.pick(&[vec![channels], vec![1, channels], vec![]]);
        let constant = case.weights(&constant_dims)?;
        let op = case.pick(&[Add, Mul, Sub, Div]);
        let linear = UnaryOp::Linear { scale: -0.5, offset: 0.25 };
        x = if case.one_in(6) { case.apply(linear, x) } else { case.op(op, x, constant) }?;
    }
    // In a near miss, there is a constant for each row, which fits neither the weights nor the bias.
    let is_near_miss = rows > 1 && case.one_in(6);
    if is_near_miss {
        let flat = case.graph.reshape(x, &[rows, channels])?;
        let constant = case.weights(&[rows, 1])?;
        case.op(Mul, flat, constant)?;
    }
    becomes(case, &if is_near_miss { vec![name, "Mul"] } else { vec![name] })?;
    // Weights that a run computes cannot take a factor.
    if weights.is_none_or(|weights| case.graph.known(weights).is_none()) {
        case.goal = Goal::Same;
    }
    Ok(())
}

/// A matrix product whose operands may come from transposes.
pub fn transposed_operands(case: &mut Case) -> Result<()> {
    let transpose_a = case.flag();
    let transpose_b = case.flag();
    let mut operand = |rows: usize, columns: usize, is_transposed: bool| {
        let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
        if case.flag() {
            return case.floats(&[2, rows, columns]);
        }
        case.floats(&[2, columns, rows]).and_then(|x| case.graph.transpose(x, &[0, 2, 1]))
    };
    let operands = [operand(3, 4, transpose_a)?, operand(4, 5, transpose_b)?];
    case.graph.layer(MatMul { transpose_a, transpose_b, ..MatMul::default() }, operands)?;
    becomes(case, &["MatMul"])
}

/// A channels-first convolution with a computed filter. It is pointwise, but for the near misses.
pub fn channels_first_pointwise(case: &mut Case) -> Result<()> {
    let (taps, stride, groups) =
        case.pick(&[(1, 1, 1), (1, 1, 1), (1, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 2)]);
    let batch = case.range(1..=2);
    let x = case.floats(&[batch, 6, 5, 7])?;
    let filter = case.floats(&[4, 6 / groups, taps, taps])?;
    let bias = if case.flag() { Some(case.floats(&[4])?) } else { None };
    let x = case.graph.transpose(x, &[0, 2, 3, 1])?;
    let filter = case.graph.transpose(filter, &[0, 2, 3, 1])?;
    let conv = Conv { window: Window::new(&[stride; 2], Padding::Valid), groups };
    let y = case.graph.layer(conv, [Some(x), Some(filter), bias])?;
    case.graph.transpose(y, &[0, 3, 1, 2])?;
    becomes(case, if bias.is_some() { &["MatMul", "Add"] } else { &["MatMul"] })?;
    if (taps, stride, groups) != (1, 1, 1) {
        case.goal = Goal::Same;
    }
    Ok(())
}

/// Pads the spatial axes with this stored value, or with real zeros if there is none.
fn pad(case: &mut Case, x: ValueId, spatial: &[[usize; 2]], stored: Option<f64>) -> Result<ValueId> {
    let info = TensorInfo::new(case.element_of(x), &[])?;
    let value = stored.map(|stored| Tensor::from_fn(info, |_| stored)).transpose()?;
    let value = value.map(|value| case.graph.constant(value));
    let amounts = [&[[0, 0]], spatial, &[[0, 0]]].concat();
    case.graph.layer(Pad { amounts, mode: PadMode::Constant }, [Some(x), value])
}

/// A `Pad` before a convolution. The usual one, of zeros before an unpadded convolution, must be absorbed. Any
/// other must keep its results.
pub fn padded_conv(case: &mut Case) -> Result<()> {
    let kind = case.pick(&[Kind::F32, Kind::Q8, Kind::Dynamic]);
    let SlidingWindow { spatial, kernel, mut window } = sliding_window(case, 30);
    let usual = case.flag();
    let amounts: Vec<_> = kernel.iter().map(|&taps| [case.below(taps), case.below(taps)]).collect();
    let fits = (0..kernel.len()).all(|axis| spatial[axis] > (kernel[axis] - 1) * window.dilations[axis]);
    if usual && fits {
        window.padding = Padding::Valid;
    }
    let x = images(case, kind, &spatial, 3)?;
    let stored = (!usual && case.flag()).then_some(1.0);
    let x = pad(case, x, &amounts, stored)?;
    convolve(case, kind, x, Conv { window, groups: 1 }, &kernel, 2)?;
    // Float weights that a run computes may be infinite.
    let weights = case.graph.nodes.last().and_then(|conv| conv.inputs[1]).expect("a convolution has weights");
    let are_finite = kind != Kind::F32 || case.graph.known(weights).is_some();
    case.goal = if usual && fits && are_finite { Goal::Layers(vec!["Conv"]) } else { Goal::Same };
    case.finish(Tolerance::EXACT)
}

/// A `Pad` before a pool. The usual one must be absorbed if the pool's own padding means the same.
pub fn padded_pool(case: &mut Case) -> Result<()> {
    let kind = case.pick(&[Kind::F32, Kind::Q8]);
    let op = case.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::L2]);
    let mut x = images(case, kind, &[5, 6], 2)?;
    let rectified = case.flag();
    if rectified {
        x = case.apply(UnaryOp::RELU, x)?;
    }
    let stored = case.pick(&[None, None, Some(f64::NEG_INFINITY), Some(1.0)]);
    let usual = case.flag();
    let mut amounts = [[1, 1], [0, 2]];
    let mut pool = Pool::new(op, &[3, 3], Window::new(&[2, 2], Padding::Valid));
    if !usual {
        amounts = [(); 2].map(|()| [case.below(4), case.below(4)]);
        pool.window.padding = case.pick(&[Padding::Valid, Padding::SameUpper]);
        pool.window.dilations[0] = case.range(1..=2);
        pool.round_up = case.flag();
        pool.count_padding = case.flag();
    }
    let x = pad(case, x, &amounts, stored)?;
    case.apply(pool, x)?;
    let border_never_wins = stored == Some(f64::NEG_INFINITY) || (stored.is_none() && rectified);
    let is_same = if op == PoolKind::Max { border_never_wins } else { stored.is_none() };
    case.goal = if usual && is_same { Goal::AtMost { count: 0, layer: "Pad" } } else { Goal::Same };
    case.finish(Tolerance::EXACT)
}

/// A pool whose one window covers the image, and so is a reduction.
pub fn whole_image(case: &mut Case) -> Result<()> {
    let spatial = case.small_dims(1, 3);
    let kind = case.pick(&[Kind::F32, Kind::Q8]);
    let (op, name) = case.pick(&[(PoolKind::Average, "ReduceMean"), (PoolKind::Max, "ReduceMax")]);
    let x = images(case, kind, &spatial, 3)?;
    case.compute(Pool::new(op, &spatial, Window::new(&spatial, Padding::Valid)), [x], 2.0)?;
    case.goal = Goal::Layers(vec![name]);
    case.finish(Tolerance::ROUNDING)
}

/// A convolution of concatenated images, of which one or two repeat a single pixel.
pub fn uniform_channels(case: &mut Case) -> Result<()> {
    let batch = case.range(1..=2);
    let side = case.range(2..=4);
    let first_uniform = case.below(3);
    let mut parts = Vec::new();
    for index in 0..3 {
        let channels = case.range(1..=5);
        let uniform = index == first_uniform || (index == 2 && case.flag());
        let dims = [batch, side, side, channels];
        let x = case.floats(&if uniform { [batch, 1, 1, channels] } else { dims })?;
        let coordinates =
            case.pick(&[Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric]);
        parts.push(if !uniform {
            x
        } else if case.flag() {
            case.apply(Layer::Broadcast(Shape::new(&dims)?), x)?
        } else {
            case.apply(Resize::image([side; 2], Interpolation::Linear, coordinates), x)?
        });
    }
    // A wider kernel meets the padding, so its results differ from pixel to pixel.
    let joined = case.graph.layer(Layer::Concat(3), parts)?;
    let taps = case.pick(&[1, 1, 1, 3]);
    let conv = Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups: 1 };
    let y = convolve(case, Kind::F32, joined, conv, &[taps, taps], 4)?;
    let weights = case.graph.nodes.last().and_then(|node| node.inputs[1]);
    let splits = taps == 1 && weights.is_some_and(|weights| case.graph.known(weights).is_some());
    // A split adds a convolution that gives one pixel of 4 channels for each image.
    let total = case.graph.info(y).elements() + if splits { batch * 4 } else { 0 };
    finish_with(case, Goal::Elements { layer: "Conv", total })
}

/// A product on rows that were put sequence first, and are put back after it, as `MultiheadAttention` has them.
pub fn sequence_first(case: &mut Case) -> Result<()> {
    let [batch, length, depth, columns] = [2..=3, 4..=5, 6..=7, 8..=9].map(|sizes| case.range(sizes));
    // In a near miss, the transpose makes the rows, and does not just reorder them.
    let is_near_miss = case.one_in(4);
    let (dims, sources) =
        if is_near_miss { ([depth, length, batch], [1, 2, 0]) } else { ([batch, length, depth], [1, 0, 2]) };
    let x = case.floats(&dims)?;
    let mut rows = case.graph.transpose(x, &sources)?;
    if case.flag() {
        rows = case.graph.reshape(rows, &[length * batch, depth])?;
    }
    let operands = [rows, case.weights(&[depth, columns])?, case.weights(&[columns])?];
    let product = case.graph.layer(MatMul::default(), operands)?;
    let product = case.graph.reshape(product, &[length, batch, columns])?;
    case.graph.transpose(product, &[1, 0, 2])?;
    if is_near_miss { finish_with(case, Goal::Same) } else { becomes(case, &["MatMul"]) }
}
