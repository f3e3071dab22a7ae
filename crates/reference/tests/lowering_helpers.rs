//! The methods of `StaticGraph` that lowerings are written with. They fold constants, which takes this backend.

use std::sync::Arc;

use inferrite_core::layer::BinaryOp;
use inferrite_core::{
    DataType, ElementType, ErrorKind, Quantization, Result, StaticGraph, Tensor, TensorInfo,
};
use inferrite_reference::Reference;

fn empty_graph() -> StaticGraph {
    StaticGraph::new(Arc::new(Reference))
}

#[test]
fn a_helper_without_effect_adds_no_layer() -> Result<()> {
    let mut graph = empty_graph();
    let x = graph.input(TensorInfo::new(DataType::F32, &[2, 3])?);
    let results = [
        graph.cast(x, DataType::F32)?,
        graph.dequantize(x)?,
        graph.widen(x)?,
        graph.strip_quantization(x)?,
        graph.scale(x, 1.0)?,
        graph.add_bias(x, None)?,
        graph.apply_parameter(BinaryOp::Mul, x, None)?,
        graph.broadcast(x, &[2, 3])?,
        graph.concat(&[x], 0)?,
        graph.move_axis(x, 1, 1)?,
    ];
    assert_eq!(results, [x; 10]);
    assert!(graph.nodes.is_empty());
    Ok(())
}

#[test]
fn few_positions_are_written_and_many_are_folded_to_the_same_numbers() -> Result<()> {
    for inner in [2, 5000] {
        let mut graph = empty_graph();
        let positions = graph.positions(DataType::I32, &[2, 3, inner], 1)?;
        let one_block = [vec![0; inner], vec![1; inner], vec![2; inner]].concat();
        assert_eq!(graph.ints(positions)?, one_block.repeat(2));
    }
    Ok(())
}

#[test]
fn a_number_takes_the_type_of_the_other_operand() -> Result<()> {
    let mut graph = empty_graph();
    let x = graph.constant(Tensor::from_slice(&[2], &[7i64, 8])?);
    let halves = graph.div(x, 2)?;
    assert_eq!(graph.dtype(halves), DataType::I64);
    assert_eq!(graph.ints(halves)?, [3, 4]);
    Ok(())
}

#[test]
fn quantized_zeros_hold_the_zero_point() -> Result<()> {
    let mut graph = empty_graph();
    let zeros = graph.zeros(ElementType::quantized(DataType::U8, Quantization::per_tensor(0.5, 9)?), &[2])?;
    let stored = graph.strip_quantization(zeros)?;
    assert!(!graph.info(stored).is_quantized());
    assert_eq!(graph.ints(stored)?, [9, 9]);
    Ok(())
}

#[test]
fn inputs_that_do_not_fit_are_the_models_fault() -> Result<()> {
    let mut graph = empty_graph();
    let x = graph.constant(Tensor::from_slice(&[2], &[1i64, -2])?);
    let errors = [
        (graph.exact_inputs::<1>(&[Some(x), Some(x)]).unwrap_err(), "takes at most 1 inputs, but has 2"),
        (graph.unpack_inputs::<1, 1>(&[None, Some(x)]).unwrap_err(), "input 0 is missing"),
        (graph.dims::<2>(x).unwrap_err(), "i64[2] must have 2 axes"),
        (graph.sizes(x, "dimension").unwrap_err(), "dimension -2 is negative"),
        (graph.to_float(x).unwrap_err(), "needs floats or quantized values, not i64[2]"),
    ];
    for (error, message) in errors {
        assert_eq!(error.to_string(), message);
        assert_eq!(error.kind(), ErrorKind::Model);
    }
    Ok(())
}
