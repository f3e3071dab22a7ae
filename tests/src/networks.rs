//! Generators of whole graphs: small image models, and graphs of random layers. `engines` and
//! `rewrites` test them.

use inferrite_core::layer::{
    Axes, BinaryOp, CompareOp, Conv, Coordinates, Cumulative, Interpolation, LayerNorm, Pad, PadMode,
    Padding, Pool, PoolKind, Reduce, ReduceOp, Resize, Rounding, Softmax, Transpose, UnaryOp, Window,
};
use inferrite_core::{DataType, Layer, Result, Shape, ValueId};

use crate::harness::{Case, Goal, Kind, Tolerance, Values};
use crate::layers::{activate, combine, convolve, pointwise, slice_axes};

/// The order of an image's axes between the layers that need its channels last.
#[derive(Clone, Copy, PartialEq)]
pub enum AxisOrder {
    ChannelsLast,
    ChannelsFirst,
}

/// Whether a convolution keeps its input's shape, as a branch that rejoins the input must.
#[derive(Clone, Copy, PartialEq)]
enum ResultShape {
    Same,
    Any,
}

/// An image model while it is built. Each method adds layers after `x`, and returns their result.
struct Network<'a> {
    case: &'a mut Case,
    kind: Kind,
    order: AxisOrder,
}

/// A few of the blocks that image models are made of, then a pool over the whole image.
///
/// Quantized ones use only layers that are exact on power-of-two scales, so that no error is magnified.
pub fn convolutional(case: &mut Case, kind: Kind, order: AxisOrder) -> Result<()> {
    case.exact_scales = true;
    let element = case.element(kind, 2.0)?;
    let blocks = case.range(1..=5);
    let dims = [case.pick(&[1, 1, 2]), case.range(1..=9), case.range(1..=9), case.extent(20)];
    let mut network = Network { case, kind, order };
    let dims = network.arranged(dims);
    let mut x = network.case.input(&element, &dims, Values::UNIT)?;
    x = network.conv(x, ResultShape::Any)?;
    for _ in 0..blocks {
        x = network.block(x)?;
    }
    x = network.conv(x, ResultShape::Any)?;
    let keep_dims = network.case.flag();
    network.global_pool(x, ReduceOp::Max, keep_dims)?;
    case.goal = Goal::AtMost { count: 1, layer: "Transpose" };
    case.finish(Tolerance::products(2 + 2 * blocks, element.dtype, case.precision))
}

impl Network<'_> {
    /// Puts four things that are listed for a channels-last image in this network's order of axes.
    fn arranged<T: Copy>(&self, [batch, height, width, channels]: [T; 4]) -> [T; 4] {
        match self.order {
            AxisOrder::ChannelsLast => [batch, height, width, channels],
            AxisOrder::ChannelsFirst => [batch, channels, height, width],
        }
    }

    /// The position in this network of an axis of a channels-last image.
    fn axis(&self, axis: usize) -> usize {
        self.arranged([0, 1, 2, 3]).iter().position(|&listed| listed == axis).expect("an image has four axes")
    }

    /// An image's `[batch, height, width, channels]`, whatever the order of its axes.
    fn dims(&self, x: ValueId) -> [usize; 4] {
        [0, 1, 2, 3].map(|axis| self.case.dims_of(x)[self.axis(axis)])
    }

    /// Adds a layer that needs its channels last, between the transposes that a front end would add.
    fn channels_last(
        &mut self,
        x: ValueId,
        layer: impl FnOnce(&mut Case, ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let to_network_order = Transpose::from_sources(&self.arranged([0, 1, 2, 3]));
        let x = self.case.graph.transpose(x, &to_network_order.inverse().sources)?;
        let y = layer(self.case, x)?;
        self.case.graph.transpose(y, &to_network_order.sources)
    }

    /// A convolution, perhaps a batch normalization, and an activation.
    fn conv(&mut self, x: ValueId, result: ResultShape) -> Result<ValueId> {
        let [.., channels] = self.dims(x);
        let kind = self.kind;
        let keeps_shape = result == ResultShape::Same;
        let taps = self.case.pick(&[1, 3]);
        let stride = if keeps_shape { 1 } else { self.case.pick(&[1, 1, 2]) };
        let is_depthwise = self.case.one_in(3);
        let other_channels = self.case.extent(24);
        let outputs = if keeps_shape || is_depthwise { channels } else { other_channels };
        let window = Window::new(&[stride; 2], Padding::SameUpper);
        let conv = Conv { window, groups: if is_depthwise { channels } else { 1 } };
        let mut y = self.channels_last(x, |case, x| convolve(case, kind, x, conv, &[taps; 2], outputs))?;
        if self.case.one_in(3) {
            y = self.per_channel(y, BinaryOp::Mul)?;
            y = self.per_channel(y, BinaryOp::Add)?;
        }
        activate(self.case, y)
    }

    /// Arithmetic with a constant for each channel, which may lack the batch axis.
    fn per_channel(&mut self, x: ValueId, op: BinaryOp) -> Result<ValueId> {
        let dims = self.arranged([1, 1, 1, self.dims(x)[3]]);
        let like = self.case.element_of(x);
        let element = self.case.similar(&like, 1.0)?;
        let first = self.case.below(2);
        let constant = self.case.constant(&element, &dims[first..], Values::UNIT)?;
        self.case.compute(op, [x, constant], 4.0)
    }

    /// A reduction over the whole image.
    fn global_pool(&mut self, x: ValueId, op: ReduceOp, keep_dims: bool) -> Result<ValueId> {
        let axes = Axes::new([self.axis(1), self.axis(2)])?;
        self.case.graph.layer(Reduce { op, axes, keep_dims }, [x])
    }

    /// One of the blocks that image models are made of.
    fn block(&mut self, x: ValueId) -> Result<ValueId> {
        let [batch, height, width, channels] = self.dims(x);
        let kind = self.kind;
        // Means and interpolations of quantized values may be a step off, which later layers would magnify.
        let must_be_exact = kind == Kind::Q8;
        match self.case.below(11) {
            0 => self.conv(x, ResultShape::Any),
            // A residual block.
            1 | 2 => {
                let branch = self.conv(x, ResultShape::Same)?;
                let sum = combine(self.case, BinaryOp::Add, x, branch)?;
                activate(self.case, sum)
            }
            // Squeeze and excite.
            3 => {
                let keep_dims = self.case.flag();
                let squeezed = self.global_pool(
                    x,
                    if must_be_exact { ReduceOp::Max } else { ReduceOp::Mean },
                    keep_dims,
                )?;
                let dims = self.arranged([batch, 1, 1, channels]);
                let squeezed = self.case.graph.reshape(squeezed, &dims)?;
                let excited = self.channels_last(squeezed, |case, x| pointwise(case, kind, x, channels))?;
                let gate = self.case.compute(UnaryOp::Sigmoid, [excited], 1.0)?;
                combine(self.case, BinaryOp::Mul, x, gate)
            }
            // DenseNet's concatenation.
            4 => {
                let branch = self.conv(x, ResultShape::Same)?;
                let element = self.case.element_of(x);
                let axis = self.axis(3);
                let branch = self.case.graph.convert(branch, &element)?;
                self.case.graph.layer(Layer::Concat(axis), [x, branch])
            }
            5 => {
                let extra_channels = self.case.below(2);
                let amounts = self.arranged([[0, 0], [1, 1], [0, 1], [0, extra_channels]]).to_vec();
                let mode = self.case.pick(&[PadMode::Constant, PadMode::Constant, PadMode::Edge]);
                self.case.graph.layer(Pad { amounts, mode }, [x])
            }
            6 => {
                let op = if must_be_exact || self.case.flag() { PoolKind::Max } else { PoolKind::Average };
                let pool = Pool::new(op, &[3, 3], Window::new(&[2, 2], Padding::SameUpper));
                self.channels_last(x, |case, x| case.graph.layer(pool, [x]))
            }
            7 => {
                let nearest = Interpolation::Nearest(Rounding::Floor);
                let interpolation =
                    if must_be_exact || self.case.flag() { nearest } else { Interpolation::Linear };
                let mut resize =
                    Resize::image([height + 2, width + 3], interpolation, Coordinates::HalfPixel);
                resize.axes.iter_mut().for_each(|resized| resized.axis = self.axis(resized.axis));
                self.case.graph.layer(resize, [x])
            }
            8 => {
                let axis = self.axis(3);
                self.case.graph.slice(x, axis, channels / 2..channels)
            }
            9 if !must_be_exact && self.order == AxisOrder::ChannelsFirst => {
                self.case.graph.layer(Softmax::along(1), [x])
            }
            _ => self.per_channel(x, BinaryOp::Prelu),
        }
    }
}

/// A shape with as many elements: two dimensions merged, one split, a 1 inserted, or all of them shuffled.
fn regrouped(case: &mut Case, dims: &[usize]) -> Vec<usize> {
    let mut dims = dims.to_vec();
    let at = case.below(dims.len());
    match case.below(5) {
        0 | 1 if at + 1 < dims.len() => {
            let inner = dims.remove(at + 1);
            dims[at] *= inner;
        }
        2 if dims.len() < 6 && dims.get(at).is_some_and(|dim| dim.is_multiple_of(2)) => {
            dims[at] /= 2;
            dims.insert(at + case.below(2), 2);
        }
        3 if dims.len() < 6 => dims.insert(at, 1),
        _ => return case.permutation(dims.len()).into_iter().map(|axis| dims[axis]).collect(),
    }
    dims
}

/// Random layers that move, combine and reduce one another's results, with several outputs.
pub fn random_graph(case: &mut Case) -> Result<()> {
    let dims: Vec<_> = (0..case.range(1..=4)).map(|_| case.pick(&[2, 2, 3, 4, 1, 6])).collect();
    let mut values = vec![case.input(&DataType::F32.into(), &dims, Values::UNIT)?];
    for _ in 0..case.range(2..=14) {
        // Most layers continue from the latest value.
        let steps_back = if case.one_in(4) { case.below(values.len()) } else { 0 };
        let x = values[values.len() - 1 - steps_back];
        let y = random_layer(case, x, &values)?;
        values.push(y);
    }
    case.finish(Tolerance::products(2, DataType::F32, case.precision))?;
    for _ in 0..case.below(3) {
        let output = case.pick(&values);
        case.graph.outputs.push(output);
    }
    Ok(())
}

/// Adds a layer on `x`. If it takes a second operand, that is mostly one of the `earlier` values.
fn random_layer(case: &mut Case, x: ValueId, earlier: &[ValueId]) -> Result<ValueId> {
    use BinaryOp::*;
    let dims = case.dims_of(x);
    let rank = dims.len();
    let axis = case.below(rank);
    let may_grow = case.graph.info(x).elements() < 500;
    let broadcasts_to_x =
        |&other: &ValueId| case.graph.info(other).shape().broadcasts_to(case.graph.info(x).shape());
    let partners: Vec<_> = earlier.iter().copied().filter(broadcasts_to_x).collect();
    let mut other = case.pick(&partners);
    let smaller_dims = case.broadcastable(&dims);
    if case.one_in(3) {
        other = case.any_operand(&DataType::F32.into(), &smaller_dims, Values::Coarse(1.0))?;
    }
    let axes = Axes::new((0..rank).filter(|_| case.flag()))?;
    let (layer, inputs): (Layer, _) = match case.below(20) {
        0..5 => (Transpose::from_sources(&case.permutation(rank)).into(), vec![x]),
        5..8 => (Layer::Reshape(regrouped(case, &dims).iter().map(|&dim| dim as i64).collect()), vec![x]),
        8 | 9 => {
            let op = case.pick(&[Add, Mul, Sub, Max, Min]);
            (op.into(), case.pick(&[vec![x, other], vec![other, x]]))
        }
        10 => {
            let op = case.pick(&[UnaryOp::RELU, UnaryOp::Tanh, UnaryOp::Clamp { min: -0.5, max: 0.25 }]);
            (op.into(), vec![x])
        }
        11 => (Layer::Slice(slice_axes(case, &dims)?), vec![x]),
        12 if rank > 0 && may_grow => {
            let other = if case.dims_of(other) == dims { other } else { x };
            (Layer::Concat(axis), vec![x, other])
        }
        13 if may_grow => {
            let amounts =
                (0..rank).map(|padded| if padded == axis { [case.below(2), 1] } else { [0, 0] }).collect();
            (Pad { amounts, mode: case.pick(&[PadMode::Constant, PadMode::Wrap]) }.into(), vec![x])
        }
        14 => {
            let op = case.pick(&[ReduceOp::Mean, ReduceOp::Max]);
            (Reduce { op, axes, keep_dims: case.flag() }.into(), vec![x])
        }
        15 if rank > 0 => (Softmax::along(axis).into(), vec![x]),
        16 if may_grow => (Layer::Broadcast(Shape::collect(dims.iter().map(|&dim| dim.max(2)))?), vec![x]),
        17 => {
            let signs = case.input(&DataType::F32.into(), &smaller_dims, Values::UNIT)?;
            let zero = case.graph.scalar(DataType::F32, 0.0)?;
            (Layer::Select, vec![case.graph.layer(CompareOp::Less, [signs, zero])?, x, other])
        }
        18 if rank > 0 && dims[axis] < 8 => {
            (Cumulative { axis, product: false, exclusive: false, reverse: case.flag() }.into(), vec![x])
        }
        _ => (LayerNorm { axes, epsilon: 1.0, center: case.flag() }.into(), vec![x, other]),
    };
    case.graph.layer(layer, inputs)
}
