//! A text notation for tensors, and the checks that examples are written with.
//!
//! | Text | Meaning |
//! |---|---|
//! | `f32[2,2] 1 2 3 4` | A type, a shape and the stored values |
//! | `i8:0.5:3[2] 1 2` | Quantized, with a scale of 0.5 and a zero point of 3 |
//! | `i8:0.5,1:0,0:1[3,2] ..` | Scales, zero points, and the axis that they run along |
//! | `f32[6] ..` | The values 0, 1, 2 and so on |
//! | `f32[6] ~n` | The values `(7 * index + 3 * n) % 11 - 5`: in quarters for floats, and plus 5 for unsigned types |
//! | `-` | An absent input |
//! | `a; b` | Several outputs |

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use inferrite_core::backend::{Sequential, evaluate};
use inferrite_core::{
    DataType, ElementType, ErrorKind, Layer, Quantization, Result, StaticGraph, Tensor, TensorInfo, ValueId,
};
use inferrite_reference::Reference;

fn list<T: FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
    text.split([',', ' ', '\n']).filter(|item| !item.is_empty()).map(|item| item.parse().unwrap()).collect()
}

pub fn element(text: &str) -> ElementType {
    let parts: Vec<_> = text.split(':').collect();
    let dtype = DataType::ALL.into_iter().find(|dtype| dtype.to_string() == parts[0]).unwrap();
    let axis = parts.get(3).map_or(0, |axis| axis.parse().unwrap());
    let quantization =
        parts.get(1).map(|scales| Quantization::per_axis(axis, &list(scales), &list(parts[2])));
    ElementType { dtype, quantization: quantization.transpose().unwrap() }
}

pub fn tensor(text: &str) -> Tensor {
    let [kind, dims, values] = text.split(['[', ']']).map(str::trim).collect::<Vec<_>>()[..] else {
        panic!("{text} is not a tensor");
    };
    let info = TensorInfo::new(element(kind), &list::<usize>(dims)).unwrap();
    let made = if values == ".." {
        Tensor::from_fn(info, |index| index as f64)
    } else if let Some(seed) = values.strip_prefix('~') {
        let seed: usize = seed.parse().unwrap();
        let unit = if info.dtype().is_float() { 0.25 } else { 1.0 };
        let middle = if kind.starts_with('u') { 0.0 } else { 5.0 };
        Tensor::from_fn(info, |index| (((7 * index + 3 * seed) % 11) as f64 - middle) * unit)
    } else if matches!(info.dtype(), DataType::I64 | DataType::U64) {
        // `f64` does not hold every 64-bit integer.
        let bits: Vec<_> = list::<i128>(values).into_iter().map(|value| value as u64).collect();
        Tensor::from_bytes(info, bytemuck::cast_slice(&bits))
    } else {
        let values = list::<f64>(values);
        assert_eq!(values.len(), info.elements(), "{text}");
        Tensor::from_fn(info, |index| values[index])
    };
    made.unwrap()
}

pub fn graph() -> StaticGraph {
    StaticGraph::new(Arc::new(Reference))
}

/// Runs whatever a graph of constants has not folded.
pub fn results(graph: &StaticGraph, outputs: &[ValueId]) -> Result<Vec<Tensor>> {
    let mut computed = HashMap::<ValueId, Tensor>::new();
    for node in &graph.nodes {
        let feeds: Vec<_> = computed.iter().map(|(&id, tensor)| (id, tensor.view())).collect();
        let tensors = evaluate(&Reference, &graph.operation(node), &feeds, &Sequential)?;
        computed.extend(node.outputs.iter().copied().zip(tensors));
    }
    let result = |id: &ValueId| match computed.get(id) {
        Some(tensor) => Ok(tensor.clone()),
        None => Ok(graph.contents(*id)?.view().to_tensor()),
    };
    outputs.iter().map(result).collect()
}

/// Adds a layer on constants, with its first output `declared` to have a type or not, and gives its outputs.
fn run(layer: Layer, inputs: &[&str], declared: Option<&ElementType>) -> Result<Vec<Tensor>> {
    let mut graph = graph();
    let inputs = inputs.iter().map(|&text| (text != "-").then(|| graph.constant(tensor(text)))).collect();
    let outputs = graph.node(layer, inputs, &[declared])?;
    results(&graph, &outputs)
}

/// Types, shapes and integers must be equal, and floats agree to the six digits that the examples give.
#[track_caller]
pub fn assert_same(found: &[Tensor], expected: &str) {
    let expected: Vec<_> = expected.split(';').map(tensor).collect();
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found.info(), expected.info());
        let values = found.view().to_f64s();
        let wanted = expected.view().to_f64s();
        let close = |(a, b): (&f64, &f64)| {
            a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= 1e-5 * b.abs() + 5e-7)
        };
        let float = found.info().dtype().is_float();
        let same = if float { values.iter().zip(&wanted).all(close) } else { found == expected };
        assert!(same, "found {values:?}, expected {wanted:?}");
    }
}

/// Checks a layer's outputs, which `;` separates.
#[track_caller]
pub fn check(layer: impl Into<Layer>, inputs: &[&str], expected: &str) {
    assert_same(&run(layer.into(), inputs, None).unwrap(), expected);
}

/// Checks a layer whose output is declared to have the expected type.
#[track_caller]
pub fn check_as(layer: impl Into<Layer>, inputs: &[&str], expected: &str) {
    assert_same(&run(layer.into(), inputs, Some(tensor(expected).info().element())).unwrap(), expected);
}

/// Checks that a layer fails, and that the error names the cause.
#[track_caller]
pub fn refuse(layer: impl Into<Layer>, inputs: &[&str], cause: &str) {
    let error = run(layer.into(), inputs, None).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

/// Like [`refuse`], for a valid layer that fails on the values of its inputs, which is the caller's fault.
#[track_caller]
pub fn refuse_values(layer: impl Into<Layer>, inputs: &[&str], cause: &str) {
    let error = run(layer.into(), inputs, None).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert_eq!(error.kind(), ErrorKind::Input, "{error}");
}

/// Plain numbers, for a descriptor that could hold symbolic ones.
pub fn extents(numbers: &[i64]) -> Vec<inferrite_core::Extent> {
    numbers.iter().map(|&number| number.into()).collect()
}
