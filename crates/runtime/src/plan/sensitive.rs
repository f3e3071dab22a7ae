//! Finds the `f32` values of a graph that 16 bits would spoil, so that [`narrow`](super::narrow) leaves them alone.
//!
//! Activations and weights tolerate 16 bits. A value is *sensitive* if one of these holds:
//!
//! - It needs its precision, as counts and coordinates do: it flows into a layer that magnifies rounding errors.
//! - It may leave the range of `f16`, as sums of squares and the huge constants of attention masks do.
//!
//! Products gain the most from 16 bits, so they heed only a part of those: the values that are likely to *overflow*.
//! A sum of squares is, but its root is not, nor is what has been divided by either.

use inferrite_core::layer::{Attention, BinaryOp, OutputRange, UnaryOp};
use inferrite_core::{DataType, Layer, Node, Result, StaticGraph, ValueId, f16};

use super::assign::AssignedNode;

/// The largest magnitude that is trusted to `f16`, which overflows at 65,504. As an attention mask, it hides a score
/// as well as any larger number does, and stays finite when the score is added.
pub(super) const SAFE_MAGNITUDE: f32 = 30_000.0;

/// The position of the bias among a product's inputs.
const BIAS: usize = 2;

/// The sensitive values of a graph.
pub(super) struct SensitiveValues {
    needs_precision: Vec<bool>,
    may_leave_range: Vec<bool>,
    may_overflow: Vec<bool>,
}

impl SensitiveValues {
    /// Analyses the nodes of a graph. It reads their `f32` constants, apart from weights.
    pub fn find(graph: &StaticGraph, nodes: &[AssignedNode]) -> Result<Self> {
        let mut values = Self {
            needs_precision: find_precise_values(graph, nodes),
            may_leave_range: vec![false; graph.value_count()],
            may_overflow: vec![false; graph.value_count()],
        };
        for AssignedNode { node, .. } in nodes {
            values.follow_ranges(graph, node)?;
        }
        Ok(values)
    }

    /// Goes forwards through a node: from whatever can leave the range of `f16`, as far as a layer that brings it back.
    fn follow_ranges(&mut self, graph: &StaticGraph, node: &Node) -> Result<()> {
        for &input in inputs_other_than_weights(node).iter().flatten() {
            if is_f32(graph, input)
                && let Some(constant) = graph.known(input)
            {
                let largest = largest_finite(constant.read()?.values()?);
                self.may_leave_range[input.0] = is_out_of_range(&[largest]);
                self.may_overflow[input.0] = largest > SAFE_MAGNITUDE;
            }
        }
        let input_may_overflow = |position: usize| {
            node.inputs.get(position).copied().flatten().is_some_and(|input| self.may_overflow[input.0])
        };
        let may_overflow = match node.layer {
            Layer::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt | UnaryOp::Reciprocal | UnaryOp::Log) => false,
            Layer::Binary(BinaryOp::Div) => input_may_overflow(0),
            ref layer if layer.is_product() => input_may_overflow(BIAS),
            _ => may_give_out_of_range(graph, node, &self.may_overflow),
        };
        let may_leave_range = may_overflow || may_give_out_of_range(graph, node, &self.may_leave_range);
        for &output in node.outputs.iter().filter(|&&output| is_f32(graph, output)) {
            self.may_leave_range[output.0] = may_leave_range;
            self.may_overflow[output.0] = may_overflow;
        }
        Ok(())
    }

    pub fn may_overflow(&self, value: ValueId) -> bool {
        self.may_overflow[value.0]
    }

    pub fn contains(&self, value: ValueId) -> bool {
        self.needs_precision[value.0] || self.may_leave_range[value.0]
    }
}

pub(super) fn is_f32(graph: &StaticGraph, value: ValueId) -> bool {
    graph.info(value).dtype() == DataType::F32
}

/// Goes backwards from each layer that magnifies rounding errors, as far as the matrix multiplications before it.
fn find_precise_values(graph: &StaticGraph, nodes: &[AssignedNode]) -> Vec<bool> {
    let mut is_precise = vec![false; graph.value_count()];
    for AssignedNode { node, .. } in nodes.iter().rev() {
        if node.layer.multiplies_matrices() {
            continue;
        }
        if node.layer.magnifies_rounding_errors() || node.outputs.iter().any(|output| is_precise[output.0]) {
            for &input in node.inputs.iter().flatten() {
                is_precise[input.0] = is_f32(graph, input);
            }
        }
    }
    is_precise
}

/// The inputs that are worth checking if they are constants. Weights are slow to read, and trusted to fit.
fn inputs_other_than_weights(node: &Node) -> &[Option<ValueId>] {
    let first = match &node.layer {
        Layer::Attention(_) => Attention::MASK,
        // The first is a table of embeddings.
        Layer::Gather(_) => 1,
        layer if layer.is_product() => BIAS,
        _ => 0,
    };
    node.inputs.get(first..).unwrap_or_default()
}

/// Whether a node's results may leave the range of `f16`, given which of its inputs may.
fn may_give_out_of_range(graph: &StaticGraph, node: &Node, may_leave_range: &[bool]) -> bool {
    let mut inputs = node.inputs.iter().flatten();
    // These cases depend on a parameter or on an operand's type, which the layer's general range does not cover.
    match node.layer {
        Layer::Unary(UnaryOp::Linear { scale, offset }) if is_out_of_range(&[scale, offset]) => return true,
        Layer::Unary(UnaryOp::Clamp { min, .. }) if min > 0.0 && is_out_of_range(&[min]) => return true,
        Layer::Cast(_) => return inputs.any(|&input| graph.info(input).dtype().size() > size_of::<f16>()),
        _ => {}
    }
    match node.layer.output_range() {
        OutputRange::Moderate => false,
        OutputRange::LikeInputs => inputs.any(|input| may_leave_range[input.0]),
        OutputRange::Unbounded => true,
    }
}

fn largest_finite(values: &[f32]) -> f32 {
    values.iter().filter(|x| x.is_finite()).fold(0f32, |largest, x| largest.max(x.abs()))
}

/// Whether the largest finite magnitude is too large for `f16`, or too small to keep its precision there.
fn is_out_of_range(values: &[f32]) -> bool {
    let largest = largest_finite(values);
    let is_subnormal = largest > 0.0 && largest < f16::MIN_POSITIVE.to_f32();
    largest > SAFE_MAGNITUDE || is_subnormal
}
