//! `LinearAttention`, which keeps a state of fixed size in the place of a KV cache.
//!
//! Each head's state is a `[depth, width]` matrix. With keys, values and queries as rows, each token does this:
//!
//! ```text
//! state  = state * exp(decay)                  if the rule is gated
//! value  = (value - key x state) * beta        if it is a delta rule
//! state  = state + transpose(key) x value
//! output = scale * query x state
//! ```
//!
//! That is the body of a [`Scan`] over the tokens, in `f32`. One lowering before it brings the inputs into those
//! shapes, and one after it gives the outputs theirs.

use inferrite_core::layer::{MatMul, UnaryOp};
use inferrite_core::{DataType, Extent, Graph, GraphBuilder, Layer, StaticGraph, ValueId, ensure};

use super::heads::{Qkv, merge_heads, repeat_heads, split_heads};
use super::scoring::Scoring;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::scan::Scan;

/// Which of the two optional steps a token takes.
#[derive(Clone, Copy)]
struct UpdateRule {
    gated: bool,
    delta: bool,
}

const UPDATE_RULES: &[(&str, UpdateRule)] = &[
    ("gated_delta", UpdateRule { gated: true, delta: true }),
    ("linear", UpdateRule { gated: false, delta: false }),
    ("gated", UpdateRule { gated: true, delta: false }),
    ("delta", UpdateRule { gated: false, delta: true }),
];

/// What the scan takes: the state, and then the tensors that have a matrix for each token.
const SCAN_INPUTS: [&str; 6] = ["state", "query", "key", "value", "decay", "beta"];

/// Gives the result, the last state, and the state after each token.
pub fn linear_attention(node: &mut OnnxNode) -> Outputs {
    const PAST_STATE: usize = 3;
    const DECAY: usize = 4;
    const BETA: usize = 5;

    // This only tunes other implementations.
    node.ignore_attr("chunk_size");
    let rule = node.attr_choice("update_rule", UPDATE_RULES)?;
    let inputs_fit = node.has_input(DECAY) == rule.gated && node.has_input(BETA) == rule.delta;
    ensure!(inputs_fit, "decay and beta must be given exactly if the update rule uses them");
    let query_heads = node.required_attr("q_num_heads")?;
    let key_heads = node.required_attr("kv_num_heads")?;
    let value_heads = node.attr::<usize>("v_num_heads")?.filter(|&heads| heads > 0).unwrap_or(key_heads);
    let heads = Qkv { query: query_heads, key: key_heads, value: value_heads };
    let scoring = Scoring::read(node)?;
    // The outputs take their types from these.
    let given_query = node.input(0);
    let given_state = node.input(PAST_STATE).or(given_query);

    let scan_inputs = node.lower(move |graph, [query, key, value], [state, decay, beta]| {
        prepare_scan(graph, Qkv { query, key, value }, OptionalInputs { state, decay, beta }, heads, scoring)
    })?;
    let body = scan_body(rule, node.wants_output(2))?;
    let scan = Scan::along_first_axes(&body, 1, SCAN_INPUTS.len() - 1);
    let results = scan.add_to(node.builder, &scan_inputs, &[])?;

    let scanned_query = scan_inputs[1];
    node.inputs = vec![given_query, given_state, Some(scanned_query)];
    node.inputs.extend(results.into_iter().map(Some));
    node.lower(|graph, [given_query, given_state, scanned_query, last_state, outputs], [all_states]| {
        let [steps, batch, _, queries_per_head, _] = graph.dim_extents(scanned_query)?;
        let [_, heads, depth, width] = graph.dim_extents(last_state)?;
        let output_type = graph.dtype(given_query);
        let state_type = graph.dtype(given_state);
        let mut batch_first = |stacked, token_dims: &[Extent], dtype| {
            let stacked = graph.reshape(stacked, &[&[steps, batch], token_dims].concat())?;
            let stacked = graph.move_axis(stacked, 0, 1)?;
            graph.cast(stacked, dtype)
        };
        let y = batch_first(outputs, &[heads * queries_per_head, width], output_type)?;
        let all_states =
            all_states.map(|states| batch_first(states, &[heads, depth, width], state_type)).transpose()?;
        Ok([merge_heads(graph, y)?, graph.cast(last_state, state_type)?, all_states.unwrap_or(y)])
    })
}

/// The optional inputs, each of which is zeros by default.
struct OptionalInputs {
    state: Option<ValueId>,
    /// For each head, or for each head and row of its state.
    decay: Option<ValueId>,
    /// For each head, or one for all.
    beta: Option<ValueId>,
}

/// The [`SCAN_INPUTS`]. All but the state are `[steps, batch, heads, rows, columns]`, where `heads` is the number of
/// value heads. Queries and keys that have fewer are repeated.
fn prepare_scan(
    graph: &mut StaticGraph,
    operands: Qkv,
    optional: OptionalInputs,
    head_counts: Qkv<usize>,
    scoring: Scoring,
) -> Lowered<[ValueId; 6]> {
    let [batch, steps, _] = graph.dim_extents(operands.query)?;
    let heads = head_counts.value;
    let one = Extent::from(1);
    let mut to_heads = |x: Option<ValueId>, own_heads: usize| {
        let x = f32_or_zeros(graph, x, &[batch, steps, own_heads.into()])?;
        let x = split_heads(graph, x, own_heads)?;
        repeat_heads(graph, x, heads.max(own_heads))
    };
    let query = to_heads(Some(operands.query), head_counts.query)?;
    let key = to_heads(Some(operands.key), head_counts.key)?;
    let value = to_heads(Some(operands.value), heads)?;
    let decay = to_heads(optional.decay, heads)?;
    let beta = f32_or_zeros(graph, optional.beta, &[batch, steps, one])?;

    let [_, _, query_heads, _] = graph.dim_extents(query)?;
    let [_, _, _, depth] = graph.dim_extents(key)?;
    let [_, _, _, width] = graph.dim_extents(value)?;
    let [_, _, _, decay_rows] = graph.dim_extents(decay)?;
    let [_, _, beta_heads] = graph.dim_extents(beta)?;
    let heads = Extent::from(heads);
    let state_dims = [batch, heads, depth, width];
    let state = f32_or_zeros(graph, optional.state, &state_dims)?;
    ensure!(graph.shape(state).extents().eq(state_dims), "the state must have shape {state_dims:?}");

    let query = graph.scale(query, scoring.scale(graph, query)?)?;
    let decay = graph.unary(UnaryOp::Exp, decay)?;
    let mut steps_first = |x, [heads, rows, columns]: [Extent; 3]| {
        let matrices = graph.reshape(x, &[batch, steps, heads, rows, columns])?;
        graph.move_axis(matrices, 1, 0)
    };
    Ok([
        state,
        // The queries that share a head are the rows of one matrix.
        steps_first(query, [heads, query_heads / heads, depth])?,
        steps_first(key, [heads, one, depth])?,
        steps_first(value, [heads, one, width])?,
        steps_first(decay, [heads, decay_rows, one])?,
        steps_first(beta, [beta_heads, one, one])?,
    ])
}

fn f32_or_zeros(graph: &mut StaticGraph, x: Option<ValueId>, dims: &[Extent]) -> Lowered {
    match x {
        Some(x) => graph.cast(x, DataType::F32),
        None => graph.zeros(DataType::F32, dims),
    }
}

/// The graph for one token. It gives the next state and the output, and the state again if the scan is to stack
/// those.
fn scan_body(rule: UpdateRule, stacks_states: bool) -> Result<Graph> {
    let one_token = Layer::lowering("LinearAttention", 2, move |graph, inputs| {
        let [mut state, query, key, mut value, decay, beta] = graph.required(inputs)?;
        if rule.gated {
            state = graph.mul(state, decay)?;
        }
        if rule.delta {
            let predicted = graph.layer(MatMul::default(), [key, state])?;
            let difference = graph.sub(value, predicted)?;
            value = graph.mul(difference, beta)?;
        }
        let update = graph.layer(MatMul { transpose_a: true, ..MatMul::default() }, [key, value])?;
        state = graph.add(state, update)?;
        Ok(vec![state, graph.layer(MatMul::default(), [query, state])?])
    });

    let mut builder = GraphBuilder::new();
    let inputs = SCAN_INPUTS.map(|name| builder.declare_input(name, None, None));
    let state_and_output = builder.node(one_token, inputs);
    builder.output("", state_and_output[0]);
    builder.output("", state_and_output[1]);
    if stacks_states {
        builder.output("", state_and_output[0]);
    }
    Ok(builder.finish()?)
}
