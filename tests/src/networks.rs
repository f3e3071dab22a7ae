//! Generators of small graphs.

use inferrite_core::layer::{
    Axes, BinaryOp, CompareOp, Conv, Coordinates, Cumulative, Interpolation, LayerNorm, Pad, PadMode,
    Padding, Pool, PoolKind, Reduce, ReduceOp, Resize, Rounding, Softmax, Transpose, UnaryOp, Window,
};
use inferrite_core::{DataType, Layer, Result, Shape, ValueId};

use crate::harness::{Case, Goal, Kind, Tolerance, Values};
use crate::layers::{activate, combine, convolve, pointwise, slice_axes};

/// The order of an image's axes between the layers that need its channels last.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    ChannelsLast,
    ChannelsFirst,
}

struct Network<'a> {
    case: &'a mut Case,
    kind: Kind,
    layout: Layout,
}

/// A few of the blocks that image models are made of, then a pool over the whole image.
///
/// Quantized ones use only layers that are exact on power-of-two scales, so that no error is magnified.
pub fn convolutional(case: &mut Case, kind: Kind, layout: Layout) -> Result<()> {
    case.exact_scales = true;
    let (element, blocks) = (case.element(kind, 2.0)?, case.range(1..=5));
    let dims = [case.pick(&[1, 1, 2]), case.range(1..=9), case.range(1..=9), case.extent(20)];
    let mut network = Network { case, kind, layout };
    let dims = network.arranged(dims);
    let mut x = network.case.input(&element, &dims, Values::UNIT)?;
    x = network.conv(x, false)?;
    for _ in 0..blocks {
        x = network.block(x)?;
    }
    x = network.conv(x, false)?;
    let keep_dims = network.case.flag();
    network.global(x, ReduceOp::Max, keep_dims)?;
    case.goal = Goal::AtMost(1, "Transpose");
    case.finish(Tolerance::products(2 + 2 * blocks, element.dtype, case.precision))
}

impl Network<'_> {
    /// Something for each axis of a channels-last image, in this network's order.
    fn arranged<T: Copy>(&self, [batch, height, width, channels]: [T; 4]) -> [T; 4] {
        match self.layout {
            Layout::ChannelsLast => [batch, height, width, channels],
            Layout::ChannelsFirst => [batch, channels, height, width],
        }
    }

    /// Where an axis of a channels-last image is.
    fn axis(&self, axis: usize) -> usize {
        self.arranged([0, 1, 2, 3]).iter().position(|&own| own == axis).expect("an image has four axes")
    }

    fn dims(&self, x: ValueId) -> [usize; 4] {
        [0, 1, 2, 3].map(|axis| self.case.dims_of(x)[self.axis(axis)])
    }

    fn channels_last(
        &mut self,
        x: ValueId,
        layer: impl FnOnce(&mut Case, ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let forth = Transpose::from_sources(&self.arranged([0, 1, 2, 3]));
        let x = self.case.graph.transpose(x, &forth.inverse().sources)?;
        let y = layer(self.case, x)?;
        self.case.graph.transpose(y, &forth.sources)
    }

    /// A convolution, perhaps a batch normalisation, and an activation.
    fn conv(&mut self, x: ValueId, keep_shape: bool) -> Result<ValueId> {
        let (channels, kind, case) = (self.dims(x)[3], self.kind, &mut *self.case);
        let (taps, stride) = (case.pick(&[1, 3]), if keep_shape { 1 } else { case.pick(&[1, 1, 2]) });
        let (depthwise, fresh) = (case.one_in(3), case.extent(24));
        let outputs = if keep_shape || depthwise { channels } else { fresh };
        let window = Window::new(&[stride; 2], Padding::SameUpper);
        let conv = Conv { window, groups: if depthwise { channels } else { 1 } };
        let mut y = self.channels_last(x, |case, x| convolve(case, kind, x, conv, &[taps; 2], outputs))?;
        if self.case.one_in(3) {
            y = self.per_channel(y, BinaryOp::Mul)?;
            y = self.per_channel(y, BinaryOp::Add)?;
        }
        activate(self.case, y)
    }

    fn per_channel(&mut self, x: ValueId, op: BinaryOp) -> Result<ValueId> {
        let (dims, like) = (self.arranged([1, 1, 1, self.dims(x)[3]]), self.case.element_of(x));
        let (element, first) = (self.case.similar(&like, 1.0)?, self.case.below(2));
        let constant = self.case.operand(true, &element, &dims[first..], Values::UNIT)?;
        self.case.compute(op, [x, constant], 4.0)
    }

    fn global(&mut self, x: ValueId, op: ReduceOp, keep_dims: bool) -> Result<ValueId> {
        let axes = Axes::new([self.axis(1), self.axis(2)])?;
        self.case.graph.layer(Reduce { op, axes, keep_dims }, [x])
    }

    fn block(&mut self, x: ValueId) -> Result<ValueId> {
        let ([batch, height, width, channels], kind) = (self.dims(x), self.kind);
        let exact = kind == Kind::Q8;
        match self.case.below(11) {
            0 => self.conv(x, false),
            1 | 2 => {
                let branch = self.conv(x, true)?;
                let sum = combine(self.case, BinaryOp::Add, x, branch)?;
                activate(self.case, sum)
            }
            3 => {
                let keep_dims = self.case.flag();
                let squeezed =
                    self.global(x, if exact { ReduceOp::Max } else { ReduceOp::Mean }, keep_dims)?;
                let dims = self.arranged([batch, 1, 1, channels]);
                let squeezed = self.case.graph.reshape(squeezed, &dims)?;
                let excited = self.channels_last(squeezed, |case, x| pointwise(case, kind, x, channels))?;
                let gate = self.case.compute(UnaryOp::Sigmoid, [excited], 1.0)?;
                combine(self.case, BinaryOp::Mul, x, gate)
            }
            4 => {
                let (branch, element, axis) = (self.conv(x, true)?, self.case.element_of(x), self.axis(3));
                let branch = self.case.graph.convert(branch, &element)?;
                self.case.graph.layer(Layer::Concat(axis), [x, branch])
            }
            5 => {
                let channels = self.case.below(2);
                let amounts = self.arranged([[0, 0], [1, 1], [0, 1], [0, channels]]).to_vec();
                let mode = self.case.pick(&[PadMode::Constant, PadMode::Constant, PadMode::Edge]);
                self.case.graph.layer(Pad { amounts, mode }, [x])
            }
            6 => {
                let op = if exact || self.case.flag() { PoolKind::Max } else { PoolKind::Average };
                let pool = Pool::new(op, &[3, 3], Window::new(&[2, 2], Padding::SameUpper));
                self.channels_last(x, |case, x| case.graph.layer(pool, [x]))
            }
            7 => {
                let nearest = Interpolation::Nearest(Rounding::Floor);
                let interpolation = if exact || self.case.flag() { nearest } else { Interpolation::Linear };
                let mut resize =
                    Resize::image([height + 2, width + 3], interpolation, Coordinates::HalfPixel);
                resize.axes.iter_mut().for_each(|own| own.axis = self.axis(own.axis));
                self.case.graph.layer(resize, [x])
            }
            8 => {
                let axis = self.axis(3);
                self.case.graph.slice(x, axis, channels / 2..channels)
            }
            9 if !exact && self.layout == Layout::ChannelsFirst => {
                self.case.graph.layer(Softmax::along(1), [x])
            }
            _ => self.per_channel(x, BinaryOp::Prelu),
        }
    }
}

/// Extents with the same product: neighbours merged, one split, ones added, or all of them shuffled.
fn regrouped(case: &mut Case, dims: &[usize]) -> Vec<usize> {
    let (mut dims, at) = (dims.to_vec(), case.below(dims.len()));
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

/// Layers that move, combine and reduce one another's results with no plan at all, and several outputs.
pub fn tangle(case: &mut Case) -> Result<()> {
    use BinaryOp::*;
    let dims: Vec<_> = (0..case.range(1..=4)).map(|_| case.pick(&[2, 2, 3, 4, 1, 6])).collect();
    let mut values = vec![case.input(&DataType::F32.into(), &dims, Values::UNIT)?];
    for _ in 0..case.range(2..=14) {
        let x = values[values.len() - 1 - if case.one_in(4) { case.below(values.len()) } else { 0 }];
        let dims = case.dims_of(x);
        let (rank, axis, small) = (dims.len(), case.below(dims.len()), case.graph.info(x).elements() < 500);
        let fits =
            |&other: &ValueId| case.graph.info(other).shape().broadcasts_to(case.graph.info(x).shape());
        let partners: Vec<_> = values.iter().copied().filter(fits).collect();
        let (mut other, own) = (case.pick(&partners), case.broadcastable(&dims));
        if case.one_in(3) {
            other = case.any_operand(&DataType::F32.into(), &own, Values::Coarse(1.0))?;
        }
        let axes = Axes::new((0..rank).filter(|_| case.flag()))?;
        let (layer, inputs): (Layer, _) = match case.below(20) {
            0..5 => (Transpose::from_sources(&case.permutation(rank)).into(), vec![x]),
            5..8 => (Layer::Reshape(regrouped(case, &dims).iter().map(|&dim| dim as i64).collect()), vec![x]),
            8 | 9 => {
                (case.pick(&[Add, Mul, Sub, Max, Min]).into(), case.pick(&[vec![x, other], vec![other, x]]))
            }
            10 => (
                case.pick(&[UnaryOp::RELU, UnaryOp::Tanh, UnaryOp::Clamp { min: -0.5, max: 0.25 }]).into(),
                vec![x],
            ),
            11 => (Layer::Slice(slice_axes(case, &dims)?), vec![x]),
            12 if rank > 0 && small => {
                let other = if case.dims_of(other) == dims { other } else { x };
                (Layer::Concat(axis), vec![x, other])
            }
            13 if small => {
                let amounts =
                    (0..rank).map(|own| if own == axis { [case.below(2), 1] } else { [0, 0] }).collect();
                (Pad { amounts, mode: case.pick(&[PadMode::Constant, PadMode::Wrap]) }.into(), vec![x])
            }
            14 => {
                let op = case.pick(&[ReduceOp::Mean, ReduceOp::Max]);
                (Reduce { op, axes, keep_dims: case.flag() }.into(), vec![x])
            }
            15 if rank > 0 => (Softmax::along(axis).into(), vec![x]),
            16 if small => (Layer::Broadcast(Shape::collect(dims.iter().map(|&dim| dim.max(2)))?), vec![x]),
            17 => {
                let own = case.input(&DataType::F32.into(), &own, Values::UNIT)?;
                let zero = case.graph.scalar(DataType::F32, 0.0)?;
                (Layer::Select, vec![case.graph.layer(CompareOp::Less, [own, zero])?, x, other])
            }
            18 if rank > 0 && dims[axis] < 8 => {
                (Cumulative { axis, product: false, exclusive: false, reverse: case.flag() }.into(), vec![x])
            }
            _ => (LayerNorm { axes, epsilon: 1.0, center: case.flag() }.into(), vec![x, other]),
        };
        values.push(case.graph.layer(layer, inputs)?);
    }
    case.finish(Tolerance::products(2, DataType::F32, case.precision))?;
    for _ in 0..case.below(3) {
        let output = case.pick(&values);
        case.graph.outputs.push(output);
    }
    Ok(())
}
