//! The `QLinear` operators. Each means `quantize(operator(dequantize(operands)))`, and takes a scale and a zero
//! point for every operand and for its result. Only the two products are in the standard; the rest are ONNX
//! Runtime's.

use inferrite_core::layer::{Axes, BinaryOp, MatMul, PoolKind, Reduce, ReduceOp, Softmax, UnaryOp};
use inferrite_core::{DataType, ElementType, StaticGraph, ValueId, ensure};

use super::params::ImportedParams;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::activation::LEAKY_RELU_ALPHA;
use crate::ops::common::{to_channels_first, to_channels_last};
use crate::ops::conv::ConvAttributes;
use crate::ops::matmul::with_vectors_as_matrices;
use crate::ops::normalize::SoftmaxAxis;
use crate::ops::pool::read_pool;

/// The parameters of an operator whose inputs are `a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero`.
struct BinaryParams {
    a: ImportedParams,
    b: ImportedParams,
    y: ImportedParams,
}

impl BinaryParams {
    fn read(node: &OnnxNode) -> Result<Self> {
        Ok(Self {
            a: ImportedParams::of_input(node, 0)?,
            b: ImportedParams::of_input(node, 3)?,
            y: ImportedParams::of_output(node, 6)?,
        })
    }
}

/// Where an image has its channels. ONNX Runtime's operators may take them last, as layers do.
#[derive(Clone, Copy, PartialEq)]
enum Channels {
    First,
    Last,
}

impl Channels {
    fn read(node: &mut OnnxNode) -> Result<Self> {
        Ok(if node.attr_or("channels_last", false)? { Self::Last } else { Self::First })
    }
}

pub fn conv(node: &mut OnnxNode) -> Outputs {
    conv_with(node, Channels::First)
}

pub fn microsoft_conv(node: &mut OnnxNode) -> Outputs {
    let channels = Channels::read(node)?;
    conv_with(node, channels)
}

/// The filter is always channels-first, and may have a scale for each output channel. The bias is `i32`, and
/// counts in steps of the input's scale times the filter's.
fn conv_with(node: &mut OnnxNode, channels: Channels) -> Outputs {
    let attributes = ConvAttributes::read(node)?;
    let params = BinaryParams::read(node)?;
    node.lower(
        move |graph, [x, x_scale, x_zero, filter, filter_scale, filter_zero, y_scale, y_zero], [mut bias]| {
            let x_params = params.a.bind(x_scale, x_zero);
            let filter_params = params.b.bind(filter_scale, filter_zero);
            let y_params = params.y.bind(y_scale, y_zero);
            let y_type = y_params.result_type(graph, graph.dtype(x))?;
            let x = x_params.attach(graph, x, 1)?;
            let filter = filter_params.attach(graph, filter, 0)?;
            if let Some(bias) = &mut bias {
                for operand_params in [x_params, filter_params] {
                    *bias = operand_params.along(graph, 0)?.restate_bias(graph, *bias)?;
                }
            }
            let x = if channels == Channels::Last { to_channels_first(graph, x)? } else { x };
            let y = attributes.convolve(graph, x, filter, bias, &y_type)?;
            let y = if channels == Channels::Last { to_channels_last(graph, y)? } else { y };
            y_params.detach(graph, y)
        },
    )
}

/// `a` may have a scale for each row, and `b` one for each column.
pub fn matmul(node: &mut OnnxNode) -> Outputs {
    let params = BinaryParams::read(node)?;
    node.lower(move |graph, [a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero], []| {
        let y_params = params.y.bind(y_scale, y_zero);
        let y_type = y_params.result_type(graph, graph.dtype(a))?;
        let y = with_vectors_as_matrices(graph, a, b, |graph, a, b| {
            let a = params.a.bind(a_scale, a_zero).attach(graph, a, graph.rank(a).saturating_sub(2))?;
            let b = params.b.bind(b_scale, b_zero).attach(graph, b, graph.rank(b).saturating_sub(1))?;
            graph.layer_as(MatMul::default(), [a, b], &y_type)
        })?;
        y_params.detach(graph, y)
    })
}

pub fn binary(node: &mut OnnxNode, op: BinaryOp) -> Outputs {
    let params = BinaryParams::read(node)?;
    node.lower(move |graph, [a, a_scale], [a_zero, b, b_scale, b_zero, y_scale, y_zero]| {
        // They come after an optional input, but are required.
        let [b, b_scale, y_scale] = graph.required(&[b, b_scale, y_scale])?;
        let y_params = params.y.bind(y_scale, y_zero);
        let y_type = y_params.result_type(graph, graph.dtype(a))?;
        let a = params.a.bind(a_scale, a_zero).attach(graph, a, 0)?;
        let b = params.b.bind(b_scale, b_zero).attach(graph, b, 0)?;
        let y = graph.layer_as(op, [a, b], &y_type)?;
        y_params.detach(graph, y)
    })
}

/// An operator with one operand. `formula` is given that, and the quantized type that its result must have.
fn unary(
    node: &mut OnnxNode,
    formula: impl Fn(&mut StaticGraph, ValueId, &ElementType) -> Lowered + Send + Sync + 'static,
) -> Outputs {
    let x_params = ImportedParams::of_input(node, 0)?;
    let y_params = ImportedParams::of_output(node, 3)?;
    node.lower(move |graph, [x, x_scale], [x_zero, y_scale, y_zero]| {
        let [y_scale] = graph.required(&[y_scale])?;
        let y_params = y_params.bind(y_scale, y_zero);
        let y_type = y_params.result_type(graph, graph.dtype(x))?;
        let x = x_params.bind(x_scale, x_zero).attach(graph, x, 0)?;
        let y = formula(graph, x, &y_type)?;
        y_params.detach(graph, y)
    })
}

pub fn leaky_relu(node: &mut OnnxNode) -> Outputs {
    let alpha = node.attr_or("alpha", LEAKY_RELU_ALPHA)?;
    unary(node, move |graph, x, y_type| graph.layer_as(UnaryOp::LeakyRelu { alpha }, [x], y_type))
}

pub fn sigmoid(node: &mut OnnxNode) -> Outputs {
    unary(node, |graph, x, y_type| graph.layer_as(UnaryOp::Sigmoid, [x], y_type))
}

/// An attribute says which version of `Softmax` it was made from.
pub fn softmax(node: &mut OnnxNode) -> Outputs {
    let axis = SoftmaxAxis { axis: node.attr_or("axis", -1)?, opset: node.required_attr("opset")? };
    unary(node, move |graph, x, y_type| {
        axis.apply(graph, x, |graph, x, axis| graph.layer_as(Softmax::along(axis), [x], y_type))
    })
}

pub fn average_pool(node: &mut OnnxNode) -> Outputs {
    let pool = read_pool(node, PoolKind::Average)?;
    let channels = Channels::read(node)?;
    unary(node, move |graph, x, y_type| {
        let x = if channels == Channels::First { to_channels_last(graph, x)? } else { x };
        let y = graph.layer_as(pool.clone(), [x], y_type)?;
        if channels == Channels::First { to_channels_first(graph, y) } else { Ok(y) }
    })
}

pub fn global_average_pool(node: &mut OnnxNode) -> Outputs {
    let channels = Channels::read(node)?;
    unary(node, move |graph, x, y_type| {
        let axes = match channels {
            Channels::First => Axes::new(2..graph.rank(x))?,
            Channels::Last => Axes::new(1..graph.rank(x).saturating_sub(1))?,
        };
        graph.layer_as(Reduce { op: ReduceOp::Mean, axes, keep_dims: true }, [x], y_type)
    })
}

/// The inputs are `y_scale, y_zero`, and then `x, x_scale, x_zero` for each part. Each part is requantized to the
/// result's type.
pub fn concat(node: &mut OnnxNode) -> Outputs {
    let axis = node.required_attr("axis")?;
    let count = node.inputs.len();
    ensure!(count >= 5 && count % 3 == 2, "expected a scale and a zero point for the output and each input");
    let y_params = ImportedParams::of_output(node, 0)?;
    let part_params: Vec<_> =
        (2..count).step_by(3).map(|index| ImportedParams::of_input(node, index)).collect::<Result<_>>()?;
    node.lower_variadic(move |graph, inputs| {
        let y_params = y_params.bind(inputs[0], inputs[1]);
        let y_type = y_params.result_type(graph, DataType::U8)?;
        let mut parts = Vec::new();
        for (&[x, scale, zero], params) in inputs[2..].as_chunks().0.iter().zip(&part_params) {
            let x = params.bind(scale, zero).attach(graph, x, 0)?;
            parts.push(graph.convert(x, &y_type)?);
        }
        let y = graph.concat(&parts, graph.shape(parts[0]).axis(axis)?)?;
        y_params.detach(graph, y)
    })
}

/// `QLinearWhere`. Both sides are requantized to the result's type.
pub fn select(node: &mut OnnxNode) -> Outputs {
    let a_params = ImportedParams::of_input(node, 1)?;
    let b_params = ImportedParams::of_input(node, 4)?;
    let y_params = ImportedParams::of_output(node, 7)?;
    node.lower(move |graph, [condition, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero], []| {
        let y_params = y_params.bind(y_scale, y_zero);
        let y_type = y_params.result_type(graph, graph.dtype(a))?;
        let a = a_params.bind(a_scale, a_zero).attach(graph, a, 0)?;
        let b = b_params.bind(b_scale, b_zero).attach(graph, b, 0)?;
        let a = graph.convert(a, &y_type)?;
        let b = graph.convert(b, &y_type)?;
        let y = graph.select(condition, a, b)?;
        y_params.detach(graph, y)
    })
}
