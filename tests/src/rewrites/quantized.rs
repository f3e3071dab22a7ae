//! Generators of quantized layers in ONNX's QDQ format: float layers between `Dequantize` and `Quantize`.
//!
//! Most take an integer layer from `layers`, and [spell it out](spell_out) that way.

use std::collections::HashMap;

use inferrite_core::layer::{BinaryOp, Gather, MatMul, Padding, Pool, PoolKind, UnaryOp, Window};
use inferrite_core::{DataType, ElementType, Layer, Node, Quantization, Result, Tensor, ValueId};

use super::{becomes, finish_with};
use crate::harness::{Case, Goal, Kind, Tolerance, Values};
use crate::layers::{self, Generator};
use crate::networks::{AxisOrder, convolutional};

const DEQUANTIZE: Layer = Layer::Dequantize(DataType::F32);

/// A product's integer bias in floats: dequantized by a layer, or already folded into a constant.
fn real_bias(case: &mut Case, node: &Node, bias: ValueId) -> Result<ValueId> {
    let [input, weights] = [0, 1].map(|at| node.inputs[at].and_then(|x| case.element_of(x).quantization));
    let (input, weights) = input.zip(weights).expect("a product with an integer bias is quantized");
    let scales: Vec<_> = weights.scales().iter().map(|scale| scale * input.scale(0)).collect();
    let quantization = Quantization::per_axis(0, &scales, &vec![0; scales.len()])?;
    let stored = case
        .apply(Layer::Reinterpret(ElementType::quantized(case.element_of(bias).dtype, quantization)), bias)?;
    let reals = case.apply(DEQUANTIZE, stored)?;
    let node = case.graph.nodes[case.graph.nodes.len() - 1].clone();
    Ok(if case.one_in(3) { case.graph.folded(&node)?.map_or(reals, |folded| folded[0]) } else { reals })
}

/// Adds a quantized node's layer on dequantized operands. `copies` maps earlier results to their replacements.
fn in_floats(case: &mut Case, node: &Node, copies: &HashMap<ValueId, ValueId>) -> Result<ValueId> {
    let mut inputs = Vec::new();
    for input in &node.inputs {
        let real = |input: ValueId| match copies.get(&input).copied().unwrap_or(input) {
            stored if case.graph.info(stored).is_quantized() => case.apply(DEQUANTIZE, stored),
            bias => real_bias(case, node, bias),
        };
        inputs.push(input.map(real).transpose()?);
    }
    match (&node.layer, &inputs[..]) {
        (Layer::Quantize(_), &[Some(x)]) => Ok(x),
        (Layer::MatMul(product), &[a, b, Some(bias)]) if case.flag() => {
            case.graph.layer(*product, [a, b]).and_then(|sums| case.op(BinaryOp::Add, sums, bias))
        }
        (layer, _) => case.graph.layer(layer.clone(), inputs),
    }
}

/// Rewrites every layer of a quantized case in floats. Returns whether all biases are constants, without which a
/// product cannot go back to integers.
fn spell_out(case: &mut Case) -> Result<bool> {
    let nodes = std::mem::take(&mut case.graph.nodes);
    let mut copies = HashMap::new();
    for node in &nodes {
        let reals = in_floats(case, node, &copies)?;
        let element = case.element_of(node.outputs[0]);
        let stored = case.graph.convert(reals, &element)?;
        // ONNX passes plain integers between a `QuantizeLinear` and the next `DequantizeLinear`.
        let plain = case.apply(Layer::Reinterpret(element.dtype.into()), stored)?;
        copies.insert(node.outputs[0], case.apply(Layer::Reinterpret(element), plain)?);
    }
    case.finish(Tolerance { steps: 1.0, ..Tolerance::EXACT })?;
    Ok(nodes.iter().filter_map(|node| *node.inputs.get(2)?).all(|bias| case.graph.known(bias).is_some()))
}

/// Runs a generator until it gives a quantized result that has elements.
fn quantized_case(case: &mut Case, kind: Kind, generate: Generator) -> Result<()> {
    loop {
        case.graph.nodes.clear();
        generate(case, kind)?;
        let operands = case.graph.nodes[0].inputs.iter().flatten().chain(&case.graph.outputs);
        let filled = operands.into_iter().all(|&value| case.graph.info(value).elements() > 0);
        if filled && case.graph.info(case.graph.outputs[0]).is_quantized() {
            return Ok(());
        }
    }
}

const PRODUCTS: [Generator; 4] = [layers::conv, layers::depthwise, layers::matmul, layers::transpose_conv];

/// Any one layer. A product may have a ReLU6 before its `Quantize`.
pub fn layer(case: &mut Case) -> Result<()> {
    use layers::{binary, concat, pad, pool, reduce, resize, slice, softmax, transpose, unary};
    let others: [Generator; 10] =
        [pool, resize, unary, binary, reduce, softmax, concat, pad, slice, transpose];
    let generate = case.pick(&[&PRODUCTS[..], &others].concat());
    let kind = case.pick(&[Kind::Q8, Kind::Q8, Kind::Q16]);
    quantized_case(case, kind, generate)?;
    let is_product = case.graph.nodes[0].layer.is_product();
    if spell_out(case)? {
        case.goal = Goal::AtMost { count: 0, layer: "Dequantize" };
    }
    if is_product && case.flag() {
        // The last three nodes are the `Quantize` and its two reinterpretations.
        let quantize =
            case.graph.nodes.drain(case.graph.nodes.len() - 3..).next().expect("a conversion is last");
        let clamped = case.graph.layer(UnaryOp::RELU6, quantize.inputs)?;
        case.apply(quantize.layer, clamped)?;
        case.finish(case.tolerance)?;
    }
    Ok(())
}

/// A small channels-first image model.
pub fn network(case: &mut Case) -> Result<()> {
    convolutional(case, Kind::Q8, AxisOrder::ChannelsFirst)?;
    case.goal = if spell_out(case)? { Goal::AtMost { count: 0, layer: "Dequantize" } } else { Goal::Same };
    Ok(())
}

/// A product of dequantized operands with no `Quantize` after it.
pub fn float_result(case: &mut Case) -> Result<()> {
    let generate = case.pick(&PRODUCTS);
    quantized_case(case, Kind::Q8, generate)?;
    let node = case.graph.nodes.remove(0);
    in_floats(case, &node, &HashMap::new())?;

    // All that may be left to dequantize is a bias that a run computes.
    let computed = node.inputs.iter().skip(2).flatten().filter(|&&bias| case.graph.known(bias).is_none());
    let count = computed.count();
    finish_with(case, Goal::AtMost { count, layer: "Dequantize" })
}

/// A max pool whose border may be so wide that some windows hold only padding, and give -∞.
pub fn padded_max_pool(case: &mut Case) -> Result<()> {
    let x = layers::images(case, Kind::Q8, &[4], 2)?;
    let border = case.below(4);
    let pool = Pool::new(PoolKind::Max, &[2], Window::new(&[1], Padding::Explicit(vec![[border, 1]])));
    case.apply(DEQUANTIZE, x).and_then(|reals| case.apply(pool, reals))?;
    becomes(case, if border < 2 { &["MaxPool", "Dequantize"] } else { &["Dequantize", "MaxPool"] })
}

/// A dequantized constant.
struct Table {
    reals: ValueId,
    /// The axis of its scales, unless it has only one.
    scale_axis: Option<usize>,
}

/// Adds a table of this shape, with one scale, or with one for each row or column.
fn table(case: &mut Case, dims: [usize; 2]) -> Result<Table> {
    let axis = case.pick(&[None, Some(0), Some(1)]);
    let scales: Vec<_> = (0..axis.map_or(1, |axis| dims[axis])).map(|at| 0.01 / (1 + at) as f32).collect();
    let zero_points: Vec<_> = (1..=scales.len() as i32).collect();
    let quantization = Quantization::per_axis(axis.unwrap_or(0), &scales, &zero_points)?;
    let stored = case.constant(&ElementType::quantized(DataType::I8, quantization), &dims, Values::UNIT)?;
    Ok(Table { reals: case.apply(DEQUANTIZE, stored)?, scale_axis: axis })
}

/// A gather from a quantized table, as in an embedding.
pub fn lookup(case: &mut Case) -> Result<()> {
    let Table { reals, scale_axis } = table(case, [7, 6])?;
    let axis = case.below(2);
    let dims = case.pick(&[&[4][..], &[2, 2], &[1, 4, 1]]);
    let indices = case.feed(Tensor::from_slice(dims, &[5i64, 0, -2, 5])?);
    case.graph.layer(Gather::Slices { axis, batch_dims: 0 }, [reals, indices])?;
    case.goal = Goal::Layers(if scale_axis == Some(axis) {
        // The scales and zero points are gathered too.
        vec!["Gather", "Cast", "Gather", "Sub", "Gather", "Mul"]
    } else {
        vec!["Gather", "Dequantize"]
    });
    case.finish(Tolerance::EXACT)
}

/// A float product whose weights are computed from quantized constants.
pub fn weights_only(case: &mut Case) -> Result<()> {
    let x = case.floats(&[3, 20])?;
    let parts = [table(case, [4, 20])?.reals, table(case, [5, 20])?.reals];
    let weights = case.graph.layer(Layer::Concat(0), parts).and_then(|joined| case.times(joined, 0.3))?;
    let weights = case.graph.transpose(weights, &[1, 0])?;
    case.graph.layer(MatMul::default(), [x, weights])?;
    becomes(case, &["MatMul"])
}
