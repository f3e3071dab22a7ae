//! Generators of layers that do nothing, that merge, or that do the same twice.

use inferrite_core::layer::{
    Axes, BinaryOp, CompareOp, Coordinates, Gather, Interpolation, Pad, PadMode, Reduce, ReduceOp, Resize,
    Transpose, UnaryOp,
};
use inferrite_core::{DataType, Layer, Result, Shape, Tensor};

use super::becomes;
use crate::harness::{Case, Goal, Tolerance, Values};
use crate::layers::slice_axes;

/// A chain of layers that each leave their input as it is.
pub fn no_ops(case: &mut Case) -> Result<()> {
    let dims = [case.range(2..=3), 1, case.range(2..=4), 3];
    let mut x = case.floats(&dims)?;
    let empty = case.floats(&[dims[0], 0, dims[2], 3])?;
    for _ in 0..case.range(1..=5) {
        let order = Transpose::from_sources(&case.permutation(4));
        x = match case.below(12) {
            0 => case.times(x, 1.0)?,
            1 => case.plus(x, -0.0)?,
            2 => case.apply(Layer::Cast(DataType::F32), x)?,
            3 => case.apply(order.clone(), x).and_then(|x| case.apply(order.inverse(), x))?,
            4 => case.apply(Layer::Reshape(vec![-1]), x).and_then(|x| case.graph.reshape(x, &dims))?,
            5 => case.graph.slice(x, 3, 0..3)?,
            6 => case.graph.layer(Layer::Concat(1), [empty, x])?,
            7 => case.apply(Pad { amounts: vec![[0, 0]; 4], mode: PadMode::Reflect }, x)?,
            8 => case.apply(Layer::Broadcast(Shape::new(&dims)?), x)?,
            9 => case.apply(Reduce { op: ReduceOp::Mean, axes: Axes::new([1])?, keep_dims: true }, x)?,
            10 => {
                case.apply(Resize::image([1, dims[2]], Interpolation::Linear, Coordinates::HalfPixel), x)?
            }
            _ => case.clamp(x, f32::NEG_INFINITY, f32::INFINITY)?,
        };
    }
    // This moves only an axis of size 1, so it is a reshape.
    case.apply(Transpose::from_sources(&[1, 0, 2, 3]), x)?;
    becomes(case, &[])
}

/// Several slices, concatenations or transposes in a row.
pub fn merging(case: &mut Case) -> Result<()> {
    let dims = case.small_dims(1, 4);
    let mut x = case.floats(&dims)?;
    let axis = case.below(dims.len());
    let name = case.pick(&["Slice", "Concat", "Transpose"]);
    for _ in 0..case.range(2..=4) {
        let current_dims = case.dims_of(x);
        let part = case.floats(&dims)?;
        let (layer, inputs) = match name {
            "Slice" if case.one_in(4) => {
                let index = case.graph.constant(Tensor::from_slice(&[1], &[-1i64])?);
                (Gather::Slices { axis, batch_dims: 0 }.into(), vec![x, index])
            }
            "Slice" => (Layer::Slice(slice_axes(case, &current_dims)?), vec![x]),
            "Concat" => (Layer::Concat(axis), case.pick(&[vec![x, part], vec![part, x]])),
            _ => (Transpose::from_sources(&case.permutation(current_dims.len())).into(), vec![x]),
        };
        x = case.graph.layer(layer, inputs)?;
    }
    case.goal = Goal::AtMost { count: 1, layer: name };
    case.finish(Tolerance::EXACT)
}

/// Two casts in a row: any, which must keep their results, or a lossless round trip, which must vanish.
pub fn casts(case: &mut Case) -> Result<()> {
    use DataType::*;
    let any = [(); 3].map(|()| case.pick(&DataType::ALL));
    let lossless = case.one_in(4);
    let [from, through, to] =
        if lossless { case.pick(&[[F16, F32, F16], [I32, I64, I32], [U8, I16, U8]]) } else { any };
    let x = case.input(&from.into(), &[40], Values::Hostile(300.0, Values::NOT_FINITE))?;
    case.apply(Layer::Cast(through), x).and_then(|x| case.apply(Layer::Cast(to), x))?;
    case.goal = if lossless { Goal::Layers(Vec::new()) } else { Goal::Same };
    case.finish(Tolerance::EXACT)
}

/// Two branches that are the same, with constants that are equal but separate, or that differ in one constant.
pub fn duplicates(case: &mut Case) -> Result<()> {
    let x = case.floats(&[4, 3])?;
    let differ = case.flag();
    let mut branch = |term| {
        let term = case.graph.scalar(DataType::F32, term)?;
        let sum = case.graph.layer(BinaryOp::Add, [x, term])?;
        case.apply(UnaryOp::Tanh, sum)
    };
    let parts = [branch(1.0)?, branch(if differ { 2.0 } else { 1.0 })?];
    case.graph.layer(Layer::Concat(0), parts)?;
    becomes(case, if differ { &["Add", "Tanh", "Add", "Tanh", "Concat"] } else { &["Add", "Tanh", "Concat"] })
}

/// An explicit broadcast, which the elementwise layers after it can do without.
pub fn broadcast(case: &mut Case) -> Result<()> {
    let dims = case.small_dims(1, 4);
    let small_dims = case.broadcastable(&dims);
    let x = case.floats(&dims)?;
    let small = case.floats(&small_dims)?;
    let filled = case.apply(Layer::Broadcast(Shape::new(&dims)?), small)?;
    let filled = case.apply(UnaryOp::Tanh, filled)?;
    let (layer, name) = case.pick(&[(Layer::from(BinaryOp::Sub), "Sub"), (CompareOp::Equal.into(), "Equal")]);
    case.graph.layer(layer, [filled, x])?;
    becomes(case, &["Tanh", name])
}

/// ShuffleNet's channel shuffle and the pixel shuffle of super-resolution, between channels-last layers.
pub fn shuffle(case: &mut Case) -> Result<()> {
    let [batch, height, width, rest] =
        [case.range(1..=2), case.range(2..=4), case.range(2..=4), case.range(2..=3)];
    let x = case.floats(&[batch, height, width, 4 * rest])?;
    let x = case.apply(Transpose::to_channels_first(4), x)?;
    let is_channel_shuffle = case.flag();
    let (split, order, joined) = if is_channel_shuffle {
        (vec![batch, 4, rest, height, width], vec![0, 2, 1, 3, 4], [batch, 4 * rest, height, width])
    } else {
        (vec![batch, rest, 2, 2, height, width], vec![0, 1, 4, 2, 5, 3], [batch, rest, 2 * height, 2 * width])
    };
    let x = case.graph.reshape(x, &split).and_then(|x| case.graph.transpose(x, &order))?;
    let x = case.graph.reshape(x, &joined)?;
    let halved = case.flag();
    let x = if halved { case.graph.slice(x, 1, 0..joined[1] / 2)? } else { x };
    case.apply(Transpose::to_channels_last(4), x)?;
    becomes(case, if halved { &["Transpose", "Slice"] } else { &["Transpose"] })
}
