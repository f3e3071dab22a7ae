//! Keeps `f32` tensors in 16 bits on a backend that asks for that, with casts only at the borders.
//!
//! Activations and weights tolerate this. Counts, coordinates, sums of squares and the huge constants of
//! masks do not: such a value is *delicate*, and the layers that it passes through stay in `f32`.

use std::collections::HashMap;

use inferrite_core::layer::{Attention, BinaryOp, Reduce, ReduceOp, UnaryOp};
use inferrite_core::{DataType, Layer, Node, Result, StaticGraph, ValueId, f16};
use inferrite_registry::Choice;

use super::Planner;
use super::assign::Placed;
use super::prepare::Ids;

/// Hides a score as well as any larger number does, and stays finite in `f16` when the score is added.
const MASK_BOUND: f32 = 30_000.0;

pub(super) fn narrow(
    planner: &Planner,
    graph: &mut StaticGraph,
    placed: Vec<Placed>,
    ids: &mut Ids,
) -> Result<Vec<Placed>> {
    let storage = |choice: &Choice| planner.backend(choice.backend).float_storage(planner.settings.precision);
    if placed.iter().flat_map(|placed| &placed.choice).all(|choice| storage(choice) == DataType::F32) {
        return Ok(placed);
    }
    let delicate = delicate_values(graph, &placed)?;
    let mut narrower = Narrower { planner, graph, delicate, twins: HashMap::new(), placed: Vec::new() };
    for Placed { node, choice } in placed {
        narrower.graph.origins.clone_from(&node.origins);
        let narrowed = match &choice {
            Some(choice) => narrower.layer(&node, choice, storage(choice))?,
            None => narrower.view(&node).map(|()| false)?,
        };
        if !narrowed {
            narrower.placed.push(Placed { node, choice });
        }
    }
    let Narrower { graph, twins, mut placed, .. } = narrower;
    for (&(original, _), &twin) in &twins {
        ids.twin(twin, original);
        if let Some(name) = graph.name(original).cloned() {
            graph.set_name(twin, &name);
        }
    }
    graph.retain_nodes_to_run(&mut placed);
    Ok(placed)
}

struct Narrower<'a> {
    planner: &'a Planner,
    graph: &'a mut StaticGraph,
    delicate: Vec<bool>,
    /// The 16-bit form of an `f32` value.
    twins: HashMap<(ValueId, DataType), ValueId>,
    placed: Vec<Placed>,
}

impl Narrower<'_> {
    /// Adds a layer's 16-bit form, if it has one that its backend takes. Its `f32` outputs are then written
    /// by casts, which die unless something else reads them.
    fn layer(&mut self, node: &Node, choice: &Choice, storage: DataType) -> Result<bool> {
        let is_f32 = |value: &ValueId| self.graph.info(*value).dtype() == DataType::F32;
        let floats = node.inputs.iter().flatten().any(is_f32);
        if storage == DataType::F32 || !floats || !may_narrow(self.graph, node, &self.delicate) {
            return Ok(false);
        }
        let (mut inputs, mut twins) = (node.inputs.clone(), HashMap::new());
        for (position, input) in inputs.iter_mut().enumerate() {
            let Some(input) = input.as_mut().filter(|x| self.graph.info(**x).dtype() == DataType::F32) else {
                continue;
            };
            let key = (*input, storage);
            let is_mask = matches!(node.layer, Layer::Attention(_)) && position == Attention::MASK;
            *input = if is_mask && self.delicate[input.0] {
                let bounded =
                    self.graph.layer(UnaryOp::Clamp { min: -MASK_BOUND, max: MASK_BOUND }, [*input])?;
                self.graph.layer(Layer::Cast(storage), [bounded])?
            } else if let Some(twin) = self.twins.get(&key).or(twins.get(&key)) {
                *twin
            } else {
                *twins.entry(key).or_insert(self.graph.layer(Layer::Cast(storage), [*input])?)
            };
        }

        let results = self.graph.node(node.layer.clone(), inputs, &[])?;
        let mut nodes = std::mem::take(&mut self.graph.nodes);
        for (result, &output) in results.into_iter().zip(&node.outputs) {
            if self.graph.info(output).dtype() == DataType::F32 {
                twins.insert((output, storage), result);
                let (layer, origins) = (Layer::Cast(DataType::F32), node.origins.clone());
                nodes.push(Node { layer, inputs: vec![Some(result)], outputs: vec![output], origins });
            } else {
                let written = nodes.iter_mut().flat_map(|node| &mut node.outputs);
                written.filter(|value| **value == result).for_each(|value| *value = output);
            }
        }

        nodes.retain(|node| node.outputs.iter().any(|&output| self.graph.info(output).elements() > 0));
        let backend = self.planner.backend(choice.backend);
        if nodes.iter().any(|node| backend.is_supported(&self.graph.operation(node)).is_err()) {
            return Ok(false);
        }
        self.twins.extend(twins);
        self.placed.extend(nodes.into_iter().map(|node| Placed { node, choice: Some(choice.clone()) }));
        Ok(true)
    }

    /// Reshapes the twins of a view's input too.
    fn view(&mut self, node: &Node) -> Result<()> {
        let (Layer::Reshape(_), [Some(input)]) = (&node.layer, &node.inputs[..]) else { return Ok(()) };
        for storage in [DataType::F16, DataType::BF16] {
            if let Some(&twin) = self.twins.get(&(*input, storage)) {
                self.twins.insert((node.outputs[0], storage), self.graph.layer(node.layer.clone(), [twin])?);
                self.placed.extend(self.graph.nodes.drain(..).map(|node| Placed { node, choice: None }));
            }
        }
        Ok(())
    }
}

fn may_narrow(graph: &StaticGraph, node: &Node, delicate: &[bool]) -> bool {
    let mut operands = node.inputs.iter().flatten().chain(&node.outputs);
    match node.layer {
        Layer::Cast(_) | Layer::Quantize(_) | Layer::Dequantize(_) | Layer::Custom(_) => false,
        // A bounded mask has no -∞ left, so the weights that are to be replaced would not be NaN.
        Layer::Attention(_) if node.inputs.len() > Attention::NAN_WEIGHT => {
            node.inputs[Attention::MASK].is_none_or(|mask| !delicate[mask.0])
        }
        _ if node.layer.multiplies_matrices() => !operands.any(|&value| graph.info(value).is_quantized()),
        _ => !operands.any(|value| delicate[value.0]),
    }
}

fn delicate_values(graph: &StaticGraph, placed: &[Placed]) -> Result<Vec<bool>> {
    use {BinaryOp::*, UnaryOp::*};

    let nodes = || placed.iter().map(|placed| &placed.node);
    let is_f32 = |value: ValueId| graph.info(value).dtype() == DataType::F32;

    // Backwards, from the layers that turn a small error into a large one.
    let mut exact = vec![false; graph.value_count()];
    for node in nodes().rev().filter(|node| !node.layer.multiplies_matrices()) {
        let abrupt = match node.layer {
            Layer::Cast(to) => to.is_integer(),
            Layer::Unary(op) => matches!(op, Floor | Ceil | Round | Sin | Cos | Tan),
            Layer::Binary(op) => matches!(op, FloorDiv | Mod | Rem),
            _ => false,
        };
        if abrupt || node.outputs.iter().any(|output| exact[output.0]) {
            node.inputs.iter().flatten().for_each(|&input| exact[input.0] = is_f32(input));
        }
    }

    // Forwards, from whatever can leave the range of `f16`, up to a layer that brings it back.
    let mut unbounded = vec![false; graph.value_count()];
    for node in nodes() {
        let weights = match node.layer {
            Layer::Attention(_) => Attention::MASK,
            Layer::Gather(_) => 1,
            _ if node.layer.multiplies_matrices() => continue,
            _ => 0,
        };
        for &input in node.inputs.iter().skip(weights).flatten().filter(|&&input| is_f32(input)) {
            if let Some(constant) = graph.known(input) {
                unbounded[input.0] = is_out_of_range(constant.read()?.values()?);
            }
        }
        let result = match node.layer {
            Layer::Attention(_) | Layer::Softmax(_) | Layer::LayerNorm(_) => false,
            Layer::Unary(Sigmoid | Tanh | Erf | Sin | Cos | HardSigmoid { .. }) => false,
            Layer::Unary(Square | Exp) | Layer::Binary(Pow | SquaredDifference) | Layer::Cumulative(_) => {
                true
            }
            Layer::Reduce(Reduce {
                op: ReduceOp::Sum | ReduceOp::SumSquares | ReduceOp::Product, ..
            }) => true,
            Layer::Unary(Linear { scale, offset }) if is_out_of_range(&[scale, offset]) => true,
            Layer::Unary(Clamp { min, .. }) if min > 0.0 && is_out_of_range(&[min]) => true,
            Layer::Cast(_) => node.inputs.iter().flatten().any(|&input| graph.info(input).dtype().size() > 2),
            _ => node.inputs.iter().flatten().any(|input| unbounded[input.0]),
        };
        node.outputs.iter().for_each(|&output| unbounded[output.0] = result && is_f32(output));
    }
    Ok(exact.into_iter().zip(unbounded).map(|(exact, unbounded)| exact || unbounded).collect())
}

/// Whether the largest finite magnitude is too large for `f16`, or too small to keep its precision there.
fn is_out_of_range(values: &[f32]) -> bool {
    let largest = values.iter().filter(|x| x.is_finite()).fold(0f32, |largest, x| largest.max(x.abs()));
    largest > MASK_BOUND || (largest > 0.0 && largest < f16::MIN_POSITIVE.to_f32())
}
