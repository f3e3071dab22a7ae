//! ONNX's own `Attention`, and `FlexAttention`, in which subgraphs change the scores.

use inferrite_core::layer::CompareOp;
use inferrite_core::{DataType, StaticGraph, ValueId, ensure, unsupported};

use super::heads::{Qkv, append_to_cache, restore_layout, step_count, swap_heads_and_steps};
use super::mask::{KeyWindow, Mask, SCORES_RANK, query_positions, read_window_size};
use super::scoring::{SOFTMAX_OVER_KEYS, ScoreStages, Scoring, weighted_sum};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

/// Gives the result, the two KV caches, and one stage of the scores.
pub fn attention(node: &mut OnnxNode) -> Outputs {
    const PAST_KEY: usize = 4;
    const PAST_VALUE: usize = 5;

    let scoring = Scoring::read(node)?.with_softcap(node)?.with_precision(node)?;
    let query_heads = node.attr_or("q_num_heads", 0)?;
    let kv_heads = node.attr_or("kv_num_heads", 0)?;
    let window = read_window(node)?;
    let reported_stage = read_reported_stage(node)?;
    ensure!(
        node.has_input(PAST_KEY) == node.has_input(PAST_VALUE),
        "past_key and past_value must be given together"
    );

    node.lower(move |graph, [query, key, value], [given_mask, past_key, past_value, lengths]| {
        let new = Qkv { query, key, value }.split_heads(graph, query_heads, kv_heads)?;
        let keys = append_to_cache(graph, past_key, new.key)?;
        let values = append_to_cache(graph, past_value, new.value)?;
        let mask = build_mask(graph, new, keys.heads, given_mask, lengths, window)?;

        let Some(reported_stage) = reported_stage else {
            let operands = Qkv { query: new.query, key: keys.heads, value: values.heads };
            let y = scoring.attend(graph, operands, &mask)?;
            // Nothing reads the fourth output.
            return Ok([restore_layout(graph, y, query)?, keys.present, values.present, query]);
        };
        let stages = scoring.stages(graph, new.query, keys.heads, &mask)?;
        let y = weighted_sum(graph, stages.weights, values.heads, graph.dtype(query))?;
        let scores = graph.cast(reported_stage(&stages), graph.dtype(query))?;
        Ok([restore_layout(graph, y, query)?, keys.present, values.present, scores])
    })
}

/// The mask over `all_keys`, which end in those of the `new` heads.
fn build_mask(
    graph: &mut StaticGraph,
    new: Qkv,
    all_keys: ValueId,
    given_mask: Option<ValueId>,
    lengths: Option<ValueId>,
    window: KeyWindow,
) -> Lowered<Mask> {
    let query_count = step_count(graph, new.query);
    let new_key_count = step_count(graph, new.key);
    let key_count = step_count(graph, all_keys);

    let mut mask = Mask::new(graph, all_keys)?;
    if let Some(given_mask) = given_mask {
        add_given_mask(graph, &mut mask, given_mask, key_count)?;
    }
    let first_position = match lengths {
        // The keys are a buffer of which each sequence fills the start, and its queries are its last steps.
        Some(lengths) => {
            let ends = graph.along_axis(lengths, 0, SCORES_RANK)?;
            let is_filled = mask.compare_key_positions(graph, CompareOp::Less, ends)?;
            mask.exclude_unless(graph, is_filled)?;
            graph.sub(lengths, query_count as f64)?
        }
        // The queries start where the past ends.
        None => graph.scalar(DataType::I64, (key_count - new_key_count) as f64)?,
    };
    let positions = query_positions(graph, query_count, first_position)?;
    mask.hide_outside(graph, window, positions)?;
    let window_may_pass_last_key = window.before.is_some() && query_count > new_key_count;
    mask.may_hide_all_keys = given_mask.is_some() || lengths.is_some() || window_may_pass_last_key;
    Ok(mask)
}

fn read_window(node: &mut OnnxNode) -> Result<KeyWindow> {
    let before = read_window_size(node, "left_window_size")?;
    let after = read_window_size(node, "right_window_size")?;
    let is_causal = node.attr_or("is_causal", false)?;
    Ok(KeyWindow { before, after: if is_causal { Some(0) } else { after } })
}

type PickStage = fn(&ScoreStages) -> ValueId;

/// Which stage the fourth output holds. `None` if the model does not read it.
fn read_reported_stage(node: &mut OnnxNode) -> Result<Option<PickStage>> {
    let pick: PickStage = match node.attr_or::<usize>("qk_matmul_output_mode", 0)? {
        0 => |stages| stages.products,
        1 => |stages| stages.capped,
        2 => |stages| stages.masked,
        3 => |stages| stages.weights,
        mode => return Err(unsupported!("qk_matmul_output_mode {mode} is not supported").into()),
    };
    Ok(node.wants_output(3).then_some(pick))
}

/// Adds a mask of booleans or of biases. If it is shorter than the keys, it hides those beyond its end.
fn add_given_mask(
    graph: &mut StaticGraph,
    mask: &mut Mask,
    mut given: ValueId,
    key_count: usize,
) -> Lowered<()> {
    let is_boolean = graph.dtype(given) == DataType::Bool;
    if let Some(key_axis) = graph.rank(given).checked_sub(1) {
        let hidden = graph.scalar(graph.dtype(given), if is_boolean { 0.0 } else { f64::NEG_INFINITY })?;
        given = graph.pad_end_to(given, key_axis, key_count, Some(hidden))?;
    }
    if is_boolean {
        mask.penalize_unless(graph, given, f64::NEG_INFINITY)
    } else {
        mask.add_bias(graph, given)
    }
}

/// `prob_mod(softmax(score_mod(scale * query x key))) x value`, on operands that are heads first.
///
/// The two subgraphs are inlined into the model's graph, between the lowerings for the two products.
pub fn flex_attention(node: &mut OnnxNode) -> Outputs {
    let scoring = Scoring::read(node)?.with_precision(node)?;
    node.expect_inputs(3, 0)?;
    let value = node.input(2);
    let products = node.lower(move |graph, [query, key, _value], []| {
        let query = swap_heads_and_steps(graph, query)?;
        let key = swap_heads_and_steps(graph, key)?;
        let products = scoring.products(graph, query, key)?;
        graph.cast(products, scoring.precision.unwrap_or(graph.dtype(products)))
    })?;
    let scores = apply_subgraph(node, "score_mod", products[0])?;
    let weights = node.builder.layer(SOFTMAX_OVER_KEYS, [scores]);
    let weights = apply_subgraph(node, "prob_mod", weights)?;

    node.inputs = vec![Some(weights), value];
    node.lower(|graph, [weights, value], []| {
        let value = swap_heads_and_steps(graph, value)?;
        let y = weighted_sum(graph, weights, value, graph.dtype(value))?;
        swap_heads_and_steps(graph, y)
    })
}

/// Passes a value through the graph attribute of this name, if the node has one.
fn apply_subgraph(node: &mut OnnxNode, name: &str, x: ValueId) -> Result<ValueId> {
    if !node.has_attr(name) {
        return Ok(x);
    }
    let ([subgraph], captures) = node.subgraphs([name])?;
    let outputs = node.builder.inline(&subgraph, &[&[x], &captures[..]].concat())?;
    ensure!(outputs.len() == 1, "{name} must have one output");
    Ok(outputs[0])
}
