//! Any generator's graph, with NaNs, infinities, extreme constants and 16-bit floats put into it.
//!
//! Such a graph may overflow or cancel so that its results are rounding noise, which no rewrite has to keep. So
//! it is also run in `f64`, and only the results that come out the same there are held against the rewrites.

use std::collections::HashMap;
use std::sync::Arc;

use inferrite_core::backend::Precision;
use inferrite_core::{DataType, ElementType, Layer, Result, StaticGraph, Tensor, TensorInfo, ValueId};
use inferrite_reference::Reference;
use inferrite_runtime::passes::optimize;
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::layer_names;
use crate::harness::{Case, Tolerance, interpret};

/// Special values, and numbers whose squares or exponentials overflow in a narrow type.
const EXTREME_INPUTS: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 700.0, -300.0];

/// Factors and terms on both sides of the bounds in `passes/magnitudes.rs`, and of the ranges of `f16` and `f32`.
const EXTREME_CONSTANTS: &[f64] = &[
    0.0,
    -0.0,
    -1.0,
    100.0,
    6e4,
    -1.7e9,
    1e-7,
    1e-30,
    1e-42,
    1e30,
    f32::MIN as f64,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// What quantizers clip the bias of a nearly dead channel to.
const EXTREME_BIASES: &[f64] = &[i32::MAX as f64, i32::MIN as f64];

/// Changes a finished case: to a 16-bit float type, or by extreme inputs or constants, or several of those. A
/// quantized case only gets extreme biases.
pub fn make_extreme(case: &mut Case) -> Result<()> {
    let is_plain = !has_quantized_values(&case.graph);
    let dtype = if is_plain {
        case.pick(&[DataType::F32, DataType::F32, DataType::F16, DataType::BF16])
    } else {
        DataType::F32
    };
    let spoils_inputs = case.flag();
    let spoils_constants = case.flag();
    let mut noise = case.noise();
    // Replaces one element by one of the extremes.
    let mut spoil = |numbers: &mut [f64], extremes: &[f64]| {
        numbers[(noise() * numbers.len() as f64) as usize] =
            extremes[(noise() * extremes.len() as f64) as usize];
    };
    let graph = case.graph.clone();
    let feeds = case.feeds.clone();
    let edit = |value: ValueId, numbers: &mut [f64]| match (graph.known(value), graph.info(value).dtype()) {
        (None, DataType::F32) if is_plain && spoils_inputs => {
            (0..2).for_each(|_| spoil(numbers, EXTREME_INPUTS))
        }
        (Some(_), DataType::F32) if is_plain && spoils_constants && case.one_in(3) => {
            spoil(numbers, EXTREME_CONSTANTS)
        }
        (Some(_), DataType::I32) if graph.info(value).is_quantized() => spoil(numbers, EXTREME_BIASES),
        _ => {}
    };
    let copy = EditedCopy::of(
        &graph,
        &feeds,
        |original_type| if original_type == DataType::F32 { dtype } else { original_type },
        edit,
    )?;
    case.graph = copy.graph;
    case.feeds = copy.feeds;
    Ok(())
}

/// The property that the rewritten graph gives each result that does not hinge on rounding or overflow.
pub fn keeps_its_meaning(case: &Case) -> TestCaseResult {
    let mut graph = case.graph.clone();
    optimize(&mut graph)?;
    let subject = format!("rewritten as {:?}", layer_names(&graph));
    let found = interpret(&graph, &case.feeds, &Reference, Precision::F32, 1)?;
    let expected = case.expected()?;
    if has_quantized_values(&case.graph) {
        return case.tolerance.check(&subject, &found, &expected);
    }
    let exact = in_doubles(case, 0.0)?;
    // A sum that cancels can come out right by luck, but then it moves with the last bit of its terms.
    let nudged = in_doubles(case, 1e-7)?;
    for (output, (found, expected)) in found.iter().zip(&expected).enumerate() {
        // How near the `f64` results must be for an element to count, and how near the rewritten one must then be.
        let (stability, tolerance) = match expected.info().dtype() {
            DataType::F16 => (1e-3, 3e-2),
            DataType::BF16 => (4e-3, 2e-1),
            _ => (1e-6, 2e-4),
        };
        if !expected.info().dtype().is_float() {
            Tolerance::EXACT.check(&subject, std::slice::from_ref(found), std::slice::from_ref(expected))?;
            continue;
        }
        prop_assert_eq!(found.info(), expected.info());
        let [found, expected, exact, nudged] =
            [found, expected, &exact[output], &nudged[output]].map(|tensor| tensor.view().to_f64s());
        for (at, &expected) in expected.iter().enumerate() {
            let is_stable =
                is_close(exact[at], expected, stability) && is_close(nudged[at], expected, 10.0 * stability);
            let is_kept = !is_stable || is_close(found[at], expected, tolerance);
            prop_assert!(is_kept, "{subject}: element {at} is {}, expected {expected}", found[at]);
        }
    }
    Ok(())
}

/// The case's results in `f64`, after each float of its tensors has moved by a random share of itself
/// up to `nudge`.
fn in_doubles(case: &Case, nudge: f64) -> Result<Vec<Tensor>> {
    // A copy of the case's choices, so that every call draws the same numbers.
    let mut noise = (**case).clone().noise();
    let edit = |value: ValueId, numbers: &mut [f64]| {
        if case.graph.info(value).dtype().is_float() && numbers.len() > 1 {
            numbers.iter_mut().for_each(|number| *number *= 1.0 + nudge * noise());
        }
    };
    let widen =
        |original_type: DataType| if original_type.is_float() { DataType::F64 } else { original_type };
    let wide = EditedCopy::of(&case.graph, &case.feeds, widen, edit)?;
    interpret(&wide.graph, &wide.feeds, &Reference, Precision::F32, 1)
}

fn is_close(found: f64, expected: f64, tolerance: f64) -> bool {
    let is_near = expected.is_finite() && (found - expected).abs() <= tolerance * expected.abs().max(1.0);
    is_near || found == expected || (found.is_nan() && expected.is_nan())
}

fn has_quantized_values(graph: &StaticGraph) -> bool {
    (0..graph.value_count()).any(|value| graph.info(ValueId(value)).is_quantized())
}

/// The same layers as another graph's, on other types or numbers.
struct EditedCopy {
    graph: StaticGraph,
    feeds: Vec<Tensor>,
}

impl EditedCopy {
    /// `edit` may change the numbers of each input, and of each constant that a layer reads.
    fn of(
        original: &StaticGraph,
        feeds: &[Tensor],
        retype: impl Fn(DataType) -> DataType,
        mut edit: impl FnMut(ValueId, &mut [f64]),
    ) -> Result<Self> {
        let element = |value: ValueId| {
            let original_type = original.info(value).element();
            ElementType { dtype: retype(original_type.dtype), ..original_type.clone() }
        };
        let mut edited = |value: ValueId, tensor: Tensor| {
            let mut numbers = tensor.view().to_f64s();
            // `f64` does not hold every 64-bit integer.
            if matches!(tensor.info().dtype(), DataType::I64 | DataType::U64) {
                return Ok(tensor);
            }
            if !numbers.is_empty() {
                edit(value, &mut numbers);
            }
            Tensor::from_fn(TensorInfo::new(element(value), tensor.info().shape())?, |at| numbers[at])
        };

        let mut copy = Self { graph: StaticGraph::new(Arc::new(Reference)), feeds: Vec::new() };
        let mut values = HashMap::new();
        for (&input, feed) in original.inputs.iter().zip(feeds) {
            let feed = edited(input, feed.clone())?;
            values.insert(input, copy.graph.input(feed.info().clone()));
            copy.feeds.push(feed);
        }
        let read =
            original.nodes.iter().flat_map(|node| node.inputs.iter().flatten()).chain(&original.outputs);
        for &value in read {
            if original.known(value).is_some() && !values.contains_key(&value) {
                let tensor = edited(value, original.contents(value)?.view().to_tensor())?;
                values.insert(value, copy.graph.constant(tensor));
            }
        }
        for node in &original.nodes {
            let layer = match node.layer {
                Layer::Cast(to) => Layer::Cast(retype(to)),
                ref other => other.clone(),
            };
            let inputs = node.inputs.iter().map(|input| input.map(|input| values[&input])).collect();
            let outputs = copy.graph.node(layer, inputs, &[Some(&element(node.outputs[0]))])?;
            values.extend(node.outputs.iter().copied().zip(outputs));
        }
        copy.graph.outputs = original.outputs.iter().map(|output| values[output]).collect();
        Ok(copy)
    }
}
