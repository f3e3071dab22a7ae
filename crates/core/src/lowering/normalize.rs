use super::emit::{Inputs, apply, like, only, real, rearrange, shape, split, widened, with_number};
use super::rounding::is_half;
use crate::layer::{Axes, BinaryOp, LayerNorm, Padding, Pool, PoolKind, Reduce, ReduceOp, UnaryOp, Window};
use crate::{AxisSplit, Result, StaticGraph, ValueId, ensure, invalid};

lowerings!(BatchNorm, InstanceNorm, GroupNorm, L2Norm, LocalResponseNorm);

/// `(x, mean, variance, scale?, bias?)`: normalises each channel with stored statistics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchNorm {
    /// Keeps the divisor from zero.
    pub epsilon: f32,
}

impl BatchNorm {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let ([x, mean, variance], [scale, bias]) = split(graph, inputs)?;
        let x = real(graph, x)?;
        for &parameter in inputs[1..].iter().flatten() {
            let (x, parameter) = (graph.info(x), graph.info(parameter));
            ensure!(parameter.shape().broadcasts_to(x.shape()), "{parameter} does not broadcast to {x}");
        }
        let variance = widened(graph, variance)?;
        let variance = with_number(graph, BinaryOp::Add, variance, self.epsilon.into())?;
        let unit = graph.layer(UnaryOp::Rsqrt, [variance])?;
        let factor = apply(graph, BinaryOp::Mul, unit, scale)?;
        if is_half(graph.info(x).dtype()) {
            // The form below folds into a product's weights, but only into `f32` ones. This one stays exact
            // where the mean lies far above the deviation.
            let centred = apply(graph, BinaryOp::Sub, x, Some(mean))?;
            let scaled = apply(graph, BinaryOp::Mul, centred, Some(factor))?;
            return apply(graph, BinaryOp::Add, scaled, bias);
        }
        let shift = apply(graph, BinaryOp::Mul, factor, Some(mean))?;
        let offset = graph.layer(UnaryOp::Neg, [shift])?;
        let offset = apply(graph, BinaryOp::Add, offset, bias)?;
        let scaled = apply(graph, BinaryOp::Mul, x, Some(factor))?;
        apply(graph, BinaryOp::Add, scaled, Some(offset))
    }
}

/// `(x, scale?, bias?)`: normalises each channel of each image. The scale and bias are per channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstanceNorm {
    /// Keeps the divisor from zero.
    pub epsilon: f32,
}

impl InstanceNorm {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let ([x], factors) = split(graph, inputs)?;
        let spatial = Axes::new(1..graph.info(x).rank().saturating_sub(1))?;
        standardize(graph, x, spatial, self.epsilon, factors)
    }
}

/// `(x, scale?, bias?)`: normalises groups of neighbouring channels in each image.
///
/// The scale and bias are per channel or per group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupNorm {
    /// The number of groups.
    pub groups: usize,
    /// Keeps the divisor from zero.
    pub epsilon: f32,
}

impl GroupNorm {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (([x], mut factors), groups) = (split(graph, inputs)?, self.groups);
        let shape = shape(graph, x);
        let grouped = match &*shape {
            [batch, spatial @ .., channels] if groups > 0 && channels.is_multiple_of(groups) => {
                graph.reshape(x, &[*batch, spatial.iter().product(), groups, channels / groups])?
            }
            _ => return Err(invalid!("the channels of shape {shape} do not form {groups} groups")),
        };
        for factor in factors.iter_mut().flatten() {
            *factor = graph.reshape(*factor, &[groups, graph.info(*factor).elements() / groups])?;
        }
        let normalized = standardize(graph, grouped, Axes::new([1, 3])?, self.epsilon, factors)?;
        graph.reshape(normalized, &shape)
    }
}

fn standardize(
    graph: &mut StaticGraph,
    x: ValueId,
    axes: Axes,
    epsilon: f32,
    mut factors: [Option<ValueId>; 2],
) -> Result<ValueId> {
    let x = real(graph, x)?;
    for factor in factors.iter_mut().flatten() {
        *factor = like(graph, *factor, x)?;
    }
    graph.layer(LayerNorm { axes, epsilon, center: true }, [Some(x), factors[0], factors[1]])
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
        let (x, shape) = only(graph, inputs)?;
        let (x, axes) = (real(graph, x)?, Axes::resolve(&[self.axis], &shape)?);
        let wide = widened(graph, x)?;
        let squares = graph.layer(Reduce { op: ReduceOp::SumSquares, axes, keep_dims: true }, [wide])?;
        let norm = graph.layer(UnaryOp::Sqrt, [squares])?;
        let divisor = graph.layer(UnaryOp::Clamp { min: self.epsilon, max: f32::INFINITY }, [norm])?;
        let unit = graph.layer(BinaryOp::Div, [wide, divisor])?;
        like(graph, unit, x)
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
    /// Whether the window runs along the channels, and not over the spatial axes.
    pub across_channels: bool,
}

impl LocalResponseNorm {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, shape) = only(graph, inputs)?;
        let x = real(graph, x)?;
        let wide = widened(graph, x)?;
        let squares = graph.layer(UnaryOp::Square, [wide])?;
        let axes = if self.across_channels { 1 } else { shape.rank().saturating_sub(2) };
        let padding = Padding::Explicit(vec![[self.size.saturating_sub(1) / 2, self.size / 2]; axes]);
        let window = Window::new(&vec![1; axes], padding);
        let pool =
            Pool { count_padding: true, ..Pool::new(PoolKind::Average, &vec![self.size; axes], window) };
        let means = if self.across_channels {
            // With the pixels in the place of channels, a backend can pool many of them at once.
            let AxisSplit { outer: pixels, len: channels, .. } = shape.around(shape.axis(-1)?);
            let turned = rearrange(graph, squares, &[pixels, channels], &[1, 0], &[1, channels, pixels])?;
            let means = graph.layer(pool, [turned])?;
            rearrange(graph, means, &[channels, pixels], &[1, 0], &shape)?
        } else {
            graph.layer(pool, [squares])?
        };
        let scale = self.alpha * (self.size as f32).powi(axes as i32);
        let base = graph.layer(UnaryOp::Linear { scale, offset: self.bias }, [means])?;
        let factor = with_number(graph, BinaryOp::Pow, base, (-self.beta).into())?;
        let normalized = graph.layer(BinaryOp::Mul, [wide, factor])?;
        like(graph, normalized, x)
    }
}
