//! ONNX Runtime's `MultiHeadAttention`, and its `Attention` and `QAttention`, which first project one input to
//! queries, keys and values.

use inferrite_core::layer::{BinaryOp, CompareOp, MatMul};
use inferrite_core::lowering::Stack;
use inferrite_core::{DataType, StaticGraph, ValueId, ensure, ensure_supported, invalid};

use super::heads::{Qkv, append_to_cache, merge_heads, step_count};
use super::mask::{KeyWindow, Mask, SCORES_RANK, query_positions};
use super::scoring::Scoring;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::quantized::integer::ScaledIntegers;

/// Gives the result, the two KV caches, and the masked scores.
pub fn multi_head_attention(node: &mut OnnxNode) -> Outputs {
    const PAST_SEQUENCE_LENGTH: usize = 8;
    const CACHE_INDIRECTION: usize = 9;

    let shares_buffer = node.has_input(PAST_SEQUENCE_LENGTH) || node.has_input(CACHE_INDIRECTION);
    ensure_supported!(!shares_buffer, "a shared buffer for the KV cache is not supported");
    let attention = MultiHead::read(node)?;
    node.lower(move |graph, [query], [key, value, bias, padding_mask, score_bias, past_key, past_value]| {
        let mut operands = match (key, value) {
            (Some(key), Some(value)) => Qkv { query, key, value },
            (Some(packed), None) => {
                let [key, value] = unpack(graph, packed)?;
                Qkv { query, key, value }
            }
            (None, None) => {
                let [query, key, value] = unpack(graph, query)?;
                Qkv { query, key, value }
            }
            (None, Some(_)) => return Err(invalid!("it has values, but no keys")),
        };
        if let Some(bias) = bias {
            operands = add_projection_bias(graph, operands, bias)?;
        }
        let y = attention.apply(
            graph,
            operands,
            MaskInputs { padding_mask, score_bias },
            past_key,
            past_value,
        )?;
        Ok([y.output, y.present_key, y.present_value, y.scores.unwrap_or(y.output)])
    })
}

/// The `N` operands that are packed in `[batch, steps, heads, N, depth]`, each with its heads merged.
fn unpack<const N: usize>(graph: &mut StaticGraph, packed: ValueId) -> Lowered<[ValueId; N]> {
    let [batch, steps, heads, count, depth] = graph.dims(packed)?;
    ensure!(count == N, "{} does not pack {N} operands", graph.info(packed));
    let mut operands = [packed; N];
    for (index, operand) in operands.iter_mut().enumerate() {
        let part = graph.slice(packed, 3, index..index + 1)?;
        *operand = graph.reshape(part, &[batch, steps, heads * depth])?;
    }
    Ok(operands)
}

/// Adds a vector that holds the biases of the queries, the keys and the values, one after another.
fn add_projection_bias(graph: &mut StaticGraph, operands: Qkv, bias: ValueId) -> Lowered<Qkv> {
    let [_, _, width] = graph.dims(operands.query)?;
    let value_width = graph.info(bias).elements().saturating_sub(2 * width);
    let biases = Qkv::split(graph, bias, Qkv { query: width, key: width, value: value_width })?;
    // Keys and values that come heads first are from a cache, and have their bias already.
    let mut add = |x, bias: ValueId| if graph.rank(x) == 3 { graph.add(x, bias) } else { Ok(x) };
    Ok(Qkv {
        query: add(operands.query, biases.query)?,
        key: add(operands.key, biases.key)?,
        value: add(operands.value, biases.value)?,
    })
}

/// `Attention`. Its weights and its bias have the columns for the queries, the keys and the values side by side.
pub fn self_attention(node: &mut OnnxNode) -> Outputs {
    let attention = SelfAttention::read(node)?;
    let stated_widths = match node.attr::<Vec<usize>>("qkv_hidden_sizes")?.as_deref() {
        None => None,
        Some(&[query, key, value]) => Some(Qkv { query, key, value }),
        Some(sizes) => return Err(invalid!("qkv_hidden_sizes {sizes:?} must be three sizes").into()),
    };
    node.lower(move |graph, [x, weights], [bias, padding_mask, past, score_bias]| {
        let widths = stated_widths.unwrap_or(equal_widths(graph, weights)?);
        let biases = bias.map(|bias| Qkv::split(graph, bias, widths)).transpose()?;
        let weights = Qkv::split(graph, weights, widths)?;
        let mut project = |weights, bias| graph.layer(MatMul::default(), [Some(x), Some(weights), bias]);
        let operands = Qkv {
            query: project(weights.query, biases.map(|biases| biases.query))?,
            key: project(weights.key, biases.map(|biases| biases.key))?,
            value: project(weights.value, biases.map(|biases| biases.value))?,
        };
        attention.apply(graph, operands, MaskInputs { padding_mask, score_bias }, past)
    })
}

/// `QAttention`, in which only the projection is in integers.
pub fn quantized_self_attention(node: &mut OnnxNode) -> Outputs {
    let attention = SelfAttention::read(node)?;
    node.lower(
        move |graph, [x, weights], [bias, x_scale, weight_scale, padding_mask, x_zero, weight_zero, past]| {
            let (Some(x_scale), Some(weight_scale)) = (x_scale, weight_scale) else {
                return Err(invalid!("it needs both scales"));
            };
            let widths = equal_widths(graph, weights)?;
            let x = ScaledIntegers { integers: x, scale: x_scale, zero_point: x_zero };
            let weights = ScaledIntegers { integers: weights, scale: weight_scale, zero_point: weight_zero };
            let projected = x.matmul(graph, weights)?;
            let projected = graph.add_bias(projected, bias)?;
            let operands = Qkv::split(graph, projected, widths)?;
            attention.apply(graph, operands, MaskInputs { padding_mask, score_bias: None }, past)
        },
    )
}

/// A third of a matrix's columns for each operand.
fn equal_widths(graph: &StaticGraph, weights: ValueId) -> Lowered<Qkv<usize>> {
    let [_, columns] = graph.dims(weights)?;
    Ok(Qkv { query: columns / 3, key: columns / 3, value: columns / 3 })
}

/// What `Attention` and `QAttention` do after their projections. Their one KV cache stacks the keys and the values.
struct SelfAttention {
    attention: MultiHead,
    gives_cache: bool,
}

impl SelfAttention {
    fn read(node: &mut OnnxNode) -> Result<Self> {
        node.supports_only("do_rotary", false)?;
        node.ignore_attr("rotary_embedding_dim");
        node.supports_only("past_present_share_buffer", false)?;
        Ok(Self { attention: MultiHead::read(node)?, gives_cache: node.wants_output(1) })
    }

    /// The result and the cache.
    fn apply(
        &self,
        graph: &mut StaticGraph,
        operands: Qkv,
        masks: MaskInputs,
        past: Option<ValueId>,
    ) -> Lowered<[ValueId; 2]> {
        let mut unstack = |past, index| {
            let half = graph.slice(past, 0, index..index + 1)?;
            graph.reshape(half, &graph.shape(half)[1..])
        };
        let past_key = past.map(|past| unstack(past, 0)).transpose()?;
        let past_value = past.map(|past| unstack(past, 1)).transpose()?;
        let y = self.attention.apply(graph, operands, masks, past_key, past_value)?;
        if !self.gives_cache {
            return Ok([y.output; 2]);
        }
        Ok([y.output, graph.layer(Stack { axis: 0 }, [y.present_key, y.present_value])?])
    }
}

/// What all three operators do once they have queries, keys and values.
struct MultiHead {
    heads: usize,
    scoring: Scoring,
    is_causal: bool,
    /// What is added to the scores of the padding.
    padding_penalty: f32,
    /// Whether the model reads the scores.
    reports_scores: bool,
}

struct MaskInputs {
    /// In any form that [`visible_keys`] reads.
    padding_mask: Option<ValueId>,
    /// Added to the scores.
    score_bias: Option<ValueId>,
}

struct MultiHeadOutputs {
    output: ValueId,
    present_key: ValueId,
    present_value: ValueId,
    /// Only if the model reads them.
    scores: Option<ValueId>,
}

impl MultiHead {
    fn read(node: &mut OnnxNode) -> Result<Self> {
        Ok(Self {
            heads: node.required_attr("num_heads")?,
            scoring: Scoring::read(node)?,
            is_causal: node.attr_or("unidirectional", false)?,
            padding_penalty: node.attr_or("mask_filter_value", -10_000.0)?,
            reports_scores: node.wants_output(3),
        })
    }

    fn apply(
        &self,
        graph: &mut StaticGraph,
        operands: Qkv,
        MaskInputs { padding_mask, score_bias }: MaskInputs,
        past_key: Option<ValueId>,
        past_value: Option<ValueId>,
    ) -> Lowered<MultiHeadOutputs> {
        let new = operands.split_heads(graph, self.heads, self.heads)?;
        let keys = append_to_cache(graph, past_key, new.key)?;
        let values = append_to_cache(graph, past_value, new.value)?;
        let [batch, query_count, _, _] = graph.dims(new.query)?;
        let key_count = step_count(graph, keys.heads);

        let mut mask = Mask::new(graph, keys.heads)?;
        if let Some(padding_mask) = padding_mask
            && let Some(is_visible) = visible_keys(graph, padding_mask, batch, query_count, key_count)?
        {
            mask.penalize_unless(graph, is_visible, self.padding_penalty.into())?;
        }
        if let Some(score_bias) = score_bias {
            mask.add_bias(graph, score_bias)?;
        }
        if self.is_causal && query_count > 1 {
            let past_count = key_count - step_count(graph, new.key);
            let first_position = graph.scalar(DataType::I64, past_count as f64)?;
            let positions = query_positions(graph, query_count, first_position)?;
            mask.hide_outside(graph, KeyWindow::CAUSAL, positions)?;
            // A query in the padding before a sequence sees only padding, which may be at -∞ too.
            let padding_is_infinite = padding_mask.is_some() && self.padding_penalty.is_infinite();
            mask.may_hide_all_keys = score_bias.is_some() || padding_is_infinite;
        }

        let y = self.scoring.attend(
            graph,
            Qkv { query: new.query, key: keys.heads, value: values.heads },
            &mask,
        )?;
        let output = merge_heads(graph, y)?;
        let mut scores = None;
        if self.reports_scores {
            let stages = self.scoring.stages(graph, new.query, keys.heads, &mask)?;
            scores = Some(graph.cast(stages.masked, graph.dtype(new.query))?);
        }
        Ok(MultiHeadOutputs { output, present_key: keys.present, present_value: values.present, scores })
    }
}

/// Whether a query sees a key, from a padding mask, whose shape tells which form it has. `None` if the mask cannot
/// tell one key from another.
fn visible_keys(
    graph: &mut StaticGraph,
    padding_mask: ValueId,
    batch: usize,
    queries: usize,
    keys: usize,
) -> Lowered<Option<ValueId>> {
    let numbers = graph.cast(padding_mask, DataType::I64)?;
    // Compares the position of each key with a bound for each sequence. The bounds start at `offset` in the mask.
    let compare_with_bounds = |graph: &mut StaticGraph, op, offset: usize| {
        let bounds = graph.slice(numbers, 0, offset..offset + batch)?;
        let positions = graph.iota(keys, 0)?;
        let bounds = graph.along_axis(bounds, 0, SCORES_RANK)?;
        graph.compare(op, positions, bounds)
    };
    let flags = match *graph.shape(padding_mask) {
        // The length of each sequence. The longer form adds offsets, which only packed sequences need.
        [count] if count == batch || count == 3 * batch + 2 => {
            return compare_with_bounds(graph, CompareOp::Less, 0).map(Some);
        }
        // Where each sequence ends, and then where each starts.
        [count] if count == 2 * batch => {
            let is_before_end = compare_with_bounds(graph, CompareOp::Less, 0)?;
            let is_from_start = compare_with_bounds(graph, CompareOp::GreaterOrEqual, batch)?;
            return graph.binary(BinaryOp::And, is_before_end, is_from_start).map(Some);
        }
        // One flag for all keys shifts every score alike, which the softmax undoes.
        [_, 1] if keys > 1 => return Ok(None),
        // A flag for each key, or for each query and key.
        [sequences, columns] => graph.reshape(numbers, &[sequences, 1, 1, columns])?,
        [sequences, rows, columns] => graph.reshape(numbers, &[sequences, 1, rows, columns])?,
        // A square of flags for the longest sequence that the model takes.
        [_, 1, rows, columns] if rows == columns && (queries..=rows).contains(&keys) => {
            let query_rows = graph.slice(numbers, 2, keys - queries..keys)?;
            graph.slice(query_rows, 3, 0..keys)?
        }
        _ => {
            let info = graph.info(padding_mask);
            return Err(invalid!("a mask of {info} does not fit {batch} sequences of {keys} keys"));
        }
    };
    graph.compare(CompareOp::Greater, flags, 0).map(Some)
}
