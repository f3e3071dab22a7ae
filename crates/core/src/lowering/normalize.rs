//! Normalisations of channels-last images and of vectors. Those that take statistics from their input go through
//! the [`LayerNorm`] layer or a pool, for which backends have kernels.

use super::Inputs;
use super::rounding::is_half;
use crate::layer::{Axes, BinaryOp, LayerNorm, Padding, Pool, PoolKind, ReduceOp, UnaryOp, Window};
use crate::{AxisSplit, Result, StaticGraph, ValueId, ensure, invalid};

impl_lowering!(BatchNorm, InstanceNorm, GroupNorm, L2Norm, LocalResponseNorm);

/// `(x, mean, variance, scale?, bias?)`: normalises each channel with stored statistics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchNorm {
    /// Added to the variance, so that the divisor is never zero.
    pub epsilon: f32,
}

impl BatchNorm {
    /// `(x - mean) * factor + bias`, where `factor = scale / sqrt(variance + epsilon)`.
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let ([x, mean, variance], [scale, bias]) = graph.unpack_inputs(inputs)?;
        let x = graph.to_float(x)?;
        for &parameter in inputs[1..].iter().flatten() {
            let fits = graph.shape(parameter).broadcasts_to(&graph.shape(x));
            ensure!(fits, "{} does not broadcast to {}", graph.info(parameter), graph.info(x));
        }
        let variance = graph.widen(variance)?;
        let variance = graph.add(variance, self.epsilon)?;
        let inverse_deviation = graph.unary(UnaryOp::Rsqrt, variance)?;
        let factor = graph.apply_parameter(BinaryOp::Mul, inverse_deviation, scale)?;

        if is_half(graph.dtype(x)) {
            // The form below folds into a product's weights, but only into `f32` ones. This one stays exact
            // where the mean lies far above the deviation.
            let centered = graph.apply_parameter(BinaryOp::Sub, x, mean)?;
            let scaled = graph.apply_parameter(BinaryOp::Mul, centered, factor)?;
            return graph.apply_parameter(BinaryOp::Add, scaled, bias);
        }
        // `x * factor + (bias - mean * factor)`, in which all but `x` is usually constant.
        let scaled_mean = graph.apply_parameter(BinaryOp::Mul, factor, mean)?;
        let offset = graph.unary(UnaryOp::Neg, scaled_mean)?;
        let offset = graph.apply_parameter(BinaryOp::Add, offset, bias)?;
        let scaled = graph.apply_parameter(BinaryOp::Mul, x, factor)?;
        graph.apply_parameter(BinaryOp::Add, scaled, offset)
    }
}

/// `(x, scale?, bias?)`: normalises each channel of each image. The scale and bias are per channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstanceNorm {
    /// Added to the variance, so that the divisor is never zero.
    pub epsilon: f32,
}

impl InstanceNorm {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let ([x], [scale, bias]) = graph.unpack_inputs(inputs)?;
        let spatial_axes = Axes::new(1..graph.rank(x).saturating_sub(1))?;
        standardize(graph, x, spatial_axes, self.epsilon, scale, bias)
    }
}

/// `(x, scale?, bias?)`: normalises groups of neighbouring channels in each image.
///
/// The scale and bias are per channel or per group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupNorm {
    /// The number of groups.
    pub groups: usize,
    /// Added to the variance, so that the divisor is never zero.
    pub epsilon: f32,
}

impl GroupNorm {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let ([x], [scale, bias]) = graph.unpack_inputs(inputs)?;
        let groups = self.groups;
        let shape = graph.shape(x);
        // As `[batch, pixels, groups, channels in a group]`, the statistics are over axes 1 and 3.
        let grouped = match Vec::from_iter(shape.extents())[..] {
            [batch, ref spatial @ .., channels] if groups > 0 && channels.is_multiple_of(groups) => graph
                .reshape(x, &[batch, spatial.iter().copied().product(), groups.into(), channels / groups])?,
            _ => return Err(invalid!("the channels of shape {shape} do not form {groups} groups")),
        };
        let mut by_group = |vector| graph.reshape(vector, &[groups, graph.info(vector).elements() / groups]);
        let scale = scale.map(&mut by_group).transpose()?;
        let bias = bias.map(&mut by_group).transpose()?;
        let normalized = standardize(graph, grouped, Axes::new([1, 3])?, self.epsilon, scale, bias)?;
        graph.reshape(normalized, &shape)
    }
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with the statistics over `axes`.
fn standardize(
    graph: &mut StaticGraph,
    x: ValueId,
    axes: Axes,
    epsilon: f32,
    scale: Option<ValueId>,
    bias: Option<ValueId>,
) -> Result<ValueId> {
    let x = graph.to_float(x)?;
    let scale = scale.map(|scale| graph.convert_like(scale, x)).transpose()?;
    let bias = bias.map(|bias| graph.convert_like(bias, x)).transpose()?;
    graph.layer(LayerNorm { axes, epsilon, center: true }, [Some(x), scale, bias])
}

/// `x / max(norm, epsilon)`, with the Euclidean norm along an axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct L2Norm {
    /// The axis of the vectors.
    pub axis: i64,
    /// The least divisor.
    pub epsilon: f32,
}

impl L2Norm {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let x = graph.to_float(x)?;
        let axes = Axes::resolve(&[self.axis], &graph.shape(x))?;
        let wide = graph.widen(x)?;
        let squares = graph.reduce(ReduceOp::SumSquares, wide, axes)?;
        let norm = graph.unary(UnaryOp::Sqrt, squares)?;
        let divisor = graph.clamp(norm, self.epsilon, f32::INFINITY)?;
        let normalized = graph.div(wide, divisor)?;
        graph.convert_like(normalized, x)
    }
}

/// `x / (bias + alpha * sum)^beta`, where `sum` adds the squares in a window around each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LocalResponseNorm {
    /// The window's side. An even one reaches further towards the end.
    pub size: usize,
    /// The factor on the sum.
    pub alpha: f32,
    /// The divisor's exponent.
    pub beta: f32,
    /// What is added to the scaled sum.
    pub bias: f32,
    /// Whether the window runs along the channels. Otherwise it lies over the spatial axes.
    pub across_channels: bool,
}

impl LocalResponseNorm {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let x = graph.to_float(x)?;
        let wide = graph.widen(x)?;
        let squares = graph.unary(UnaryOp::Square, wide)?;

        let window_rank = if self.across_channels { 1 } else { shape.rank().saturating_sub(2) };
        let pool = self.average_pool(window_rank);
        let means = if self.across_channels {
            // With the pixels in the place of channels, a backend can pool many of them at once.
            let AxisSplit { outer: pixels, len: channels, .. } = shape.around(shape.axis(-1)?);
            let transposed =
                graph.rearrange(squares, &[pixels, channels], &[1, 0], &[1, channels, pixels])?;
            let means = graph.layer(pool, [transposed])?;
            graph.rearrange(means, &[channels, pixels], &[1, 0], &shape)?
        } else {
            graph.layer(pool, [squares])?
        };

        // The pool has divided each sum by the number of elements in the window.
        let window_elements = (self.size as f32).powi(window_rank as i32);
        let base =
            graph.unary(UnaryOp::Linear { scale: self.alpha * window_elements, offset: self.bias }, means)?;
        let factor = graph.binary(BinaryOp::Pow, base, -self.beta)?;
        let normalized = graph.mul(wide, factor)?;
        graph.convert_like(normalized, x)
    }

    /// The mean of the window around each element, in which what lies outside the tensor counts as zeros.
    fn average_pool(&self, rank: usize) -> Pool {
        let before = self.size.saturating_sub(1) / 2;
        let after = self.size / 2;
        let window = Window::new(&vec![1; rank], Padding::Explicit(vec![[before, after]; rank]));
        Pool { count_padding: true, ..Pool::new(PoolKind::Average, &vec![self.size; rank], window) }
    }
}
