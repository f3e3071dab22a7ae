//! Softmax and the normalisations.

use inferrite_core::layer::{ArgReduce, Axes, CompareOp, Extreme, LayerNorm, ReduceOp, Softmax, UnaryOp};
use inferrite_core::lowering::{BatchNorm, Flatten, GroupNorm, InstanceNorm, LocalResponseNorm};
use inferrite_core::{DataType, StaticGraph, ValueId, ensure, ensure_supported};

use super::Operator;
use super::common::{apply_to_image, in_wide_floats};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", group_norm),
    ("Hardmax", |node| like_softmax(node, hardmax)),
    ("InstanceNormalization", instance_norm),
    ("LRN", local_response_norm),
    ("LayerNormalization", layer_norm),
    ("LogSoftmax", |node| like_softmax(node, log_softmax)),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("RMSNormalization", rms_norm),
    ("Softmax", |node| like_softmax(node, softmax)),
];

const DEFAULT_EPSILON: f32 = 1e-5;

/// What a softmax runs along.
#[derive(Clone, Copy)]
pub struct SoftmaxAxis {
    pub axis: i64,
    /// The version of the operator. Before 13, it runs along all the axes from `axis` on, together.
    pub opset: i64,
}

impl SoftmaxAxis {
    /// Applies a formula that runs along one axis.
    pub fn apply(
        self,
        graph: &mut StaticGraph,
        x: ValueId,
        formula: impl FnOnce(&mut StaticGraph, ValueId, usize) -> Lowered,
    ) -> Lowered {
        let shape = graph.shape(x);
        let axis = shape.axis(self.axis)?;
        if self.opset >= 13 || shape.extents().skip(axis + 1).all(|extent| extent == 1) {
            return formula(graph, x, axis);
        }
        let rows = graph.layer(Flatten { axis: axis as i64 }, [x])?;
        let y = formula(graph, rows, 1)?;
        graph.reshape(y, &shape)
    }
}

/// An operator with the attributes of `Softmax`.
fn like_softmax(node: &mut OnnxNode, formula: fn(&mut StaticGraph, ValueId, usize) -> Lowered) -> Outputs {
    let default_axis = if node.opset < 13 { 1 } else { -1 };
    let axis = SoftmaxAxis { axis: node.attr_or("axis", default_axis)?, opset: node.opset };
    node.lower(move |graph, [x], []| axis.apply(graph, x, formula))
}

fn softmax(graph: &mut StaticGraph, x: ValueId, axis: usize) -> Lowered {
    graph.layer(Softmax::along(axis), [x])
}

fn log_softmax(graph: &mut StaticGraph, x: ValueId, axis: usize) -> Lowered {
    graph.layer(Softmax { log: true, ..Softmax::along(axis) }, [x])
}

/// 1 at the first maximum along an axis, and 0 elsewhere.
fn hardmax(graph: &mut StaticGraph, x: ValueId, axis: usize) -> Lowered {
    let axes = Axes::new([axis])?;
    let arg_max =
        ArgReduce { extreme: Extreme::Max, axes, keep_dims: true, last: false, index_type: DataType::I64 };
    let maximum_position = graph.layer(arg_max, [x])?;
    let positions = graph.iota(graph.shape(x).extent(axis), graph.rank(x) - axis - 1)?;
    let is_maximum = graph.compare(CompareOp::Equal, positions, maximum_position)?;
    graph.cast(is_maximum, graph.dtype(x))
}

#[derive(Clone, Copy)]
struct Moments {
    mean: ValueId,
    variance: ValueId,
}

impl Moments {
    /// Those of `x` over some axes, which stay with size 1.
    fn of(graph: &mut StaticGraph, x: ValueId, axes: Axes) -> Lowered<Self> {
        let mean = graph.reduce(ReduceOp::Mean, x, axes)?;
        let deviations = graph.sub(x, mean)?;
        Ok(Self { mean, variance: mean_square(graph, deviations, axes)? })
    }
}

fn mean_square(graph: &mut StaticGraph, x: ValueId, axes: Axes) -> Lowered {
    let squares = graph.unary(UnaryOp::Square, x)?;
    graph.reduce(ReduceOp::Mean, squares, axes)
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, and the running mean and variance.
///
/// In training mode, it normalises with the batch's own statistics, and moves the running ones towards them.
fn batch_norm(node: &mut OnnxNode) -> Outputs {
    let norm = BatchNorm { epsilon: node.attr_or("epsilon", DEFAULT_EPSILON)? };
    let momentum = node.attr_or("momentum", 0.9)?;
    let is_training = node.attr_or("training_mode", false)?;
    // Otherwise, as early opsets allow, the parameters have the shape of one image.
    let is_per_channel = node.attr_or("spatial", true)?;
    node.supports_only("is_test", true)?;
    ensure_supported!(
        is_training || !node.wants_output(1),
        "only the first output is supported without training_mode"
    );

    node.lower(move |graph, [x, scale, bias, mean, variance], []| {
        let rank = graph.rank(x);
        let mut running = Moments { mean, variance };
        let mut used = running;
        if is_training {
            let batch = graph.cast(x, graph.dtype(mean))?;
            used = Moments::of(graph, batch, Axes::new((0..rank).filter(|&axis| axis != 1))?)?;
            running.mean = moving_average(graph, mean, used.mean, momentum)?;
            running.variance = moving_average(graph, variance, used.variance, momentum)?;
        }
        let mut inputs = [x, used.mean, used.variance, scale, bias];
        if is_per_channel {
            for parameter in &mut inputs[1..] {
                *parameter = graph.along_axis(*parameter, 1, rank)?;
            }
        }
        Ok([graph.layer(norm, inputs)?, running.mean, running.variance])
    })
}

/// `old * momentum + new * (1 - momentum)`, in the shape of `old`.
fn moving_average(graph: &mut StaticGraph, old: ValueId, new: ValueId, momentum: f32) -> Lowered {
    let new = graph.reshape(new, &graph.shape(old))?;
    let kept = graph.scale(old, momentum)?;
    let added = graph.scale(new, 1.0 - momentum)?;
    graph.add(kept, added)
}

/// The attributes of `LayerNormalization` and `RMSNormalization`.
#[derive(Clone, Copy)]
struct LayerNormAttributes {
    /// The statistics are over this axis and all after it.
    first_axis: i64,
    epsilon: f32,
    /// The type of the outputs that hold statistics. `None` if the model does not read them.
    statistics_type: Option<DataType>,
}

impl LayerNormAttributes {
    fn read(node: &mut OnnxNode) -> Result<Self> {
        let stash_type = node.attr_or("stash_type", DataType::F32)?;
        Ok(Self {
            first_axis: node.attr_or("axis", -1)?,
            epsilon: node.attr_or("epsilon", DEFAULT_EPSILON)?,
            statistics_type: (node.wants_output(1) || node.wants_output(2)).then_some(stash_type),
        })
    }

    fn axes(self, graph: &StaticGraph, x: ValueId) -> Lowered<Axes> {
        Axes::new(graph.shape(x).axis(self.first_axis)?..graph.rank(x))
    }

    /// `1 / sqrt(variance + epsilon)`
    fn inverse_deviation(self, graph: &mut StaticGraph, variance: ValueId) -> Lowered {
        let variance = graph.add(variance, self.epsilon)?;
        graph.unary(UnaryOp::Rsqrt, variance)
    }
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, then the mean and the inverse of that divisor.
fn layer_norm(node: &mut OnnxNode) -> Outputs {
    let attributes = LayerNormAttributes::read(node)?;
    node.lower(move |graph, [x, scale], [bias]| {
        let axes = attributes.axes(graph, x)?;
        let y =
            normalize(graph, LayerNorm { axes, epsilon: attributes.epsilon, center: true }, x, scale, bias)?;
        let Some(statistics_type) = attributes.statistics_type else { return Ok([y; 3]) };
        let x = graph.cast(x, statistics_type)?;
        let Moments { mean, variance } = Moments::of(graph, x, axes)?;
        Ok([y, mean, attributes.inverse_deviation(graph, variance)?])
    })
}

/// `x / sqrt(mean(x^2) + epsilon) * scale`. ONNX Runtime's form of it also gives the inverse of that divisor.
pub fn rms_norm(node: &mut OnnxNode) -> Outputs {
    let attributes = LayerNormAttributes::read(node)?;
    node.lower(move |graph, [x, scale], [bias]| {
        let axes = attributes.axes(graph, x)?;
        let y =
            normalize(graph, LayerNorm { axes, epsilon: attributes.epsilon, center: false }, x, scale, bias)?;
        let Some(statistics_type) = attributes.statistics_type else { return Ok([y; 3]) };
        let x = graph.cast(x, statistics_type)?;
        let mean_square = mean_square(graph, x, axes)?;
        let inverse = attributes.inverse_deviation(graph, mean_square)?;
        Ok([y, inverse, inverse])
    })
}

/// Adds the layer. The result has the scale's type, but the input may lie beyond the range of that, so the layer
/// runs in the wider of the two.
fn normalize(
    graph: &mut StaticGraph,
    layer: LayerNorm,
    x: ValueId,
    scale: ValueId,
    bias: Option<ValueId>,
) -> Lowered {
    let result_type = graph.dtype(scale);
    let wider_type = if graph.dtype(x).size() > result_type.size() { graph.dtype(x) } else { result_type };
    let mut operands = [Some(x), Some(scale), bias];
    for operand in operands.iter_mut().flatten() {
        *operand = graph.cast(*operand, wider_type)?;
    }
    let y = graph.layer(layer, operands)?;
    graph.cast(y, result_type)
}

fn instance_norm(node: &mut OnnxNode) -> Outputs {
    let norm = InstanceNorm { epsilon: node.attr_or("epsilon", DEFAULT_EPSILON)? };
    node.lower(move |graph, [x, scale, bias], []| apply_to_image(graph, norm, x, &[scale, bias]))
}

fn group_norm(node: &mut OnnxNode) -> Outputs {
    // Statistics are always taken in at least `f32`.
    node.ignore_attr("stash_type");
    let groups = node.required_attr("num_groups")?;
    let norm = GroupNorm { groups, epsilon: node.attr_or("epsilon", DEFAULT_EPSILON)? };
    node.lower(move |graph, [x, scale, bias], []| apply_to_image(graph, norm, x, &[scale, bias]))
}

/// `(x - mean) / (sqrt(variance) + epsilon)`
fn mean_variance_norm(node: &mut OnnxNode) -> Outputs {
    let axes: Vec<i64> = node.attr_or("axes", vec![0, 2, 3])?;
    let epsilon: f32 = node.attr_or("epsilon", 1e-9)?;
    node.lower(move |graph, [x], []| {
        in_wide_floats(graph, x, |graph, x| {
            let Moments { mean, variance } = Moments::of(graph, x, Axes::resolve(&axes, &graph.shape(x))?)?;
            let centered = graph.sub(x, mean)?;
            let deviation = graph.unary(UnaryOp::Sqrt, variance)?;
            let divisor = graph.add(deviation, epsilon)?;
            graph.div(centered, divisor)
        })
    })
}

/// `x / norm(x)`, with the L1 or the L2 norm along an axis. A vector of zeros stays as it is.
fn lp_norm(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", -1)?;
    let p: i64 = node.attr_or("p", 2)?;
    ensure!(p == 1 || p == 2, "p must be 1 or 2, not {p}");
    node.lower(move |graph, [x], []| {
        in_wide_floats(graph, x, |graph, x| {
            let axes = Axes::resolve(&[axis], &graph.shape(x))?;
            let norm = if p == 1 {
                let magnitudes = graph.unary(UnaryOp::Abs, x)?;
                graph.reduce(ReduceOp::Sum, magnitudes, axes)?
            } else {
                let squares = graph.reduce(ReduceOp::SumSquares, x, axes)?;
                graph.unary(UnaryOp::Sqrt, squares)?
            };
            let is_non_zero = graph.compare(CompareOp::NotEqual, norm, 0.0)?;
            let divisor = graph.select(is_non_zero, norm, 1.0)?;
            graph.div(x, divisor)
        })
    })
}

/// `x / (bias + alpha / size * sum)^beta`, where `sum` adds the squares in a window of `size` channels.
fn local_response_norm(node: &mut OnnxNode) -> Outputs {
    let size: usize = node.required_attr("size")?;
    let norm = LocalResponseNorm {
        size,
        alpha: node.attr_or("alpha", 1e-4f32)? / size as f32,
        beta: node.attr_or("beta", 0.75)?,
        bias: node.attr_or("bias", 1.0)?,
        across_channels: true,
    };
    node.lower(move |graph, [x], []| apply_to_image(graph, norm, x, &[]))
}
