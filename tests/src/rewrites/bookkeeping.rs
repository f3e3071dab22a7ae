//! What every rewrite keeps: origins, names and the identity of weights.

use std::sync::Arc;

use inferrite_core::layer::{BinaryOp, MatMul, UnaryOp};
use inferrite_core::symbolic::{Source, Trace};
use inferrite_core::{
    Constant, DataType, Layer, Origin, Result, Shape, StaticGraph, Tensor, TensorInfo, ValueId,
};
use inferrite_reference::Reference;
use inferrite_runtime::passes::optimize;

use super::layer_names;

fn with_input(dims: &[usize]) -> Result<(StaticGraph, ValueId)> {
    let mut graph = StaticGraph::new(Arc::new(Reference));
    let x = graph.input(TensorInfo::new(DataType::F32, dims)?);
    Ok((graph, x))
}

/// Makes the layers that are added next come from a layer of this name in a model's file.
fn set_origin(graph: &mut StaticGraph, name: &str) {
    graph.origins = vec![Arc::new(Origin { index: graph.nodes.len(), name: name.into(), op: name.into() })];
}

/// A product, a factor and an activation, after the rewrites.
fn scaled_product(rows: usize, weights: &Constant) -> Result<StaticGraph> {
    let (mut graph, x) = with_input(&[rows, 40])?;
    let weights = graph.constant(weights.clone());
    let factor = graph.scalar(DataType::F32, 3.0)?;
    set_origin(&mut graph, "product");
    let y = graph.layer(MatMul::default(), [x, weights])?;
    set_origin(&mut graph, "factor");
    let y = graph.layer(BinaryOp::Mul, [y, factor])?;
    graph.set_name(y, &"scaled".into());
    set_origin(&mut graph, "activation");
    graph.outputs = vec![graph.layer(UnaryOp::Tanh, [y])?];
    optimize(&mut graph)?;
    Ok(graph)
}

fn weights() -> Result<Constant> {
    Ok(Tensor::zeros(TensorInfo::new(DataType::F32, &[40, 40])?)?.into())
}

#[test]
fn a_merged_layer_has_all_origins_and_the_last_name() -> Result<()> {
    let graph = scaled_product(2, &weights()?)?;
    let origins = |at: usize| Vec::from_iter(graph.nodes[at].origins.iter().map(|origin| &*origin.name));
    assert_eq!([origins(0), origins(1)], [vec!["product", "factor"], vec!["activation"]]);
    assert_eq!(graph.name(graph.nodes[0].outputs[0]).map(|name| &**name), Some("scaled"));
    Ok(())
}

#[test]
fn rewritten_weights_are_the_same_constant_in_every_plan() -> Result<()> {
    let weights = weights()?;
    let id = |rows| {
        let graph = scaled_product(rows, &weights)?;
        Result::<_>::Ok(graph.nodes[0].inputs[1].and_then(|weights| graph.known(weights)).map(Constant::id))
    };
    assert_ne!(id(2)?, Some(weights.id()));
    assert_eq!(id(2)?, id(5)?);
    Ok(())
}

#[test]
fn a_result_that_is_read_twice_is_not_absorbed() -> Result<()> {
    let (mut graph, x) = with_input(&[2, 40])?;
    let weights = graph.constant(weights()?);
    let factor = graph.scalar(DataType::F32, 3.0)?;
    let y = graph.layer(MatMul::default(), [x, weights])?;
    graph.outputs = vec![y, graph.layer(BinaryOp::Mul, [y, factor])?];
    optimize(&mut graph)?;
    assert_eq!(layer_names(&graph), ["MatMul", "Mul"]);
    Ok(())
}

#[test]
fn a_very_long_chain_merges_without_recursion() -> Result<()> {
    let (mut graph, mut x) = with_input(&[2, 3])?;
    for index in 0..20_000 {
        set_origin(&mut graph, &index.to_string());
        x = graph.layer(UnaryOp::RELU, [x])?;
        x = graph.transpose(x, &[1, 0])?;
    }
    graph.outputs = vec![x];
    optimize(&mut graph)?;
    assert_eq!(layer_names(&graph), ["Clamp"]);
    Ok(())
}

#[test]
fn equal_fills_are_computed_once() -> Result<()> {
    // Only a fill whose shape varies is not folded.
    let trace = Trace::start();
    let shape = Shape::collect([trace.symbol(5, Source::Shapes)])?;
    let mut graph = StaticGraph::new(Arc::new(Reference));
    let mut parts = vec![graph.input(TensorInfo::plain(DataType::F32, shape))];
    for number in [0.0, 1.0, 0.0] {
        let number = graph.scalar(DataType::F32, number)?;
        parts.push(graph.layer(Layer::Broadcast(shape), [number])?);
    }
    graph.outputs = vec![graph.layer(Layer::Concat(0), parts)?];
    optimize(&mut graph)?;
    assert_eq!(layer_names(&graph), ["Broadcast", "Broadcast", "Concat"]);
    Ok(())
}
