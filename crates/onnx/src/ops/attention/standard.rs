//! ONNX's own `Attention`, and `FlexAttention`, in which subgraphs change the scores.

use inferrite_core::layer::{KeyWindow, Softmax};
use inferrite_core::lowering::AttentionStages;
use inferrite_core::{DataType, Extent, StaticGraph, ValueId, ensure, unsupported};

use super::heads::{Qkv, STEP_AXIS, integer, restore_layout, step_count};
use super::mask::{Mask, SCORES_RANK, read_window_size};
use super::scoring::Scoring;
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
        let all = new.with_past(graph, [past_key, past_value], None)?;
        let key_count = graph.shape(all.key).extent(STEP_AXIS);

        let mut mask = Mask::new(graph.dtype(all.key));
        mask.window = window;
        mask.may_hide_all_keys = true;
        if let Some(given_mask) = given_mask {
            add_given_mask(graph, &mut mask, given_mask, key_count)?;
        }
        // With lengths, the keys are a buffer of which each sequence fills the start, and its queries are its last
        // steps. Otherwise the queries start where the past ends.
        mask.lengths = lengths;
        let new_keys = step_count(graph, new.key);
        if lengths.is_none()
            && window != KeyWindow::ALL
            && !new_keys.is_identical(step_count(graph, new.query))
        {
            mask.starts = Some(integer(graph, key_count - new_keys)?);
        }

        let Some(reported_stage) = reported_stage else {
            let y = scoring.attend(graph, all, &mask)?;
            // Nothing reads the fourth output.
            return Ok([restore_layout(graph, y, query)?, all.key, all.value, query]);
        };
        let stages = scoring.stages(graph, all, &mask)?;
        let y = graph.cast(stages.result, graph.dtype(query))?;
        let scores = graph.cast(reported_stage(&stages), graph.dtype(query))?;
        Ok([restore_layout(graph, y, query)?, all.key, all.value, scores])
    })
}

fn read_window(node: &mut OnnxNode) -> Result<KeyWindow> {
    let before = read_window_size(node, "left_window_size")?;
    let after = read_window_size(node, "right_window_size")?;
    let is_causal = node.attr_or("is_causal", false)?;
    Ok(KeyWindow { before, after: if is_causal { Some(0) } else { after } })
}

type PickStage = fn(&AttentionStages) -> ValueId;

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
    key_count: Extent,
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
        let wide_type = scoring.wide_type(graph.dtype(query));
        let query = graph.cast(query, wide_type)?;
        let key = graph.cast(key, wide_type)?;
        let products = graph.grouped_matmul(query, key, true)?;
        let products = graph.scale(products, scoring.scale(graph, query)?)?;
        graph.cast(products, scoring.precision.unwrap_or(graph.dtype(products)))
    })?;
    let scores = apply_subgraph(node, "score_mod", products[0])?;
    let weights = node.builder.layer(Softmax::along(SCORES_RANK - 1), [scores]);
    let weights = apply_subgraph(node, "prob_mod", weights)?;

    node.inputs = vec![Some(weights), value];
    node.lower(|graph, [weights, value], []| {
        let wide_value = graph.convert_like(value, weights)?;
        let y = graph.grouped_matmul(weights, wide_value, false)?;
        graph.convert_like(y, value)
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
