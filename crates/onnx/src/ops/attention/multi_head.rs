//! ONNX Runtime's `MultiHeadAttention`, and its `Attention` and `QAttention`, which first project one input to
//! queries, keys and values.

use inferrite_core::layer::{BinaryOp, CompareOp, KeyWindow, MatMul};
use inferrite_core::lowering::Stack;
use inferrite_core::{DataType, Extent, StaticGraph, ValueId, ensure, ensure_supported, invalid};

use super::heads::{Qkv, STEP_AXIS, add_to_cache, integer, merge_heads, step_count};
use super::mask::{Mask, SCORES_RANK};
use super::scoring::Scoring;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::quantized::integer::ScaledIntegers;

/// Gives the result, the two KV caches, and the masked scores.
pub fn multi_head_attention(node: &mut OnnxNode) -> Outputs {
    const CACHE_INDIRECTION: usize = 9;

    ensure_supported!(
        !node.has_input(CACHE_INDIRECTION),
        "a KV cache with cache_indirection is not supported"
    );
    let attention = MultiHead::read(node)?;
    node.lower(
        move |graph,
              [query],
              [key, value, bias, padding_mask, score_bias, past_key, past_value, past_length]| {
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
            let masks = MaskInputs { padding_mask, score_bias, past_length: past_key.and(past_length) };
            let new = operands.split_heads(graph, attention.heads, attention.heads)?;
            let all = new.with_past(graph, [past_key, past_value], masks.past_length)?;
            let y = attention.apply(graph, all, step_count(graph, new.key), masks)?;
            Ok([y.output, all.key, all.value, y.scores.unwrap_or(y.output)])
        },
    )
}

/// The `N` operands that are packed in `[batch, steps, heads, N, depth]`, each with its heads merged.
fn unpack<const N: usize>(graph: &mut StaticGraph, packed: ValueId) -> Lowered<[ValueId; N]> {
    let [batch, steps, heads, count, depth] = graph.dim_extents(packed)?;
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
    let [_, _, width] = graph.dim_extents(operands.query)?;
    let width = width.get();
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
    node.lower(move |graph, [x, weights], [bias, padding_mask, past, score_bias, past_length]| {
        let widths = stated_widths.unwrap_or(equal_widths(graph, weights)?);
        let biases = bias.map(|bias| Qkv::split(graph, bias, widths)).transpose()?;
        let weights = Qkv::split(graph, weights, widths)?;
        let mut project = |weights, bias| graph.layer(MatMul::default(), [Some(x), Some(weights), bias]);
        let operands = Qkv {
            query: project(weights.query, biases.map(|biases| biases.query))?,
            key: project(weights.key, biases.map(|biases| biases.key))?,
            value: project(weights.value, biases.map(|biases| biases.value))?,
        };
        attention.apply(graph, operands, MaskInputs { padding_mask, score_bias, past_length }, past)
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
            attention.apply(
                graph,
                operands,
                MaskInputs { padding_mask, score_bias: None, past_length: None },
                past,
            )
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
    /// Whether the cache is a buffer that keeps its size.
    shares_buffer: bool,
    gives_cache: bool,
}

impl SelfAttention {
    fn read(node: &mut OnnxNode) -> Result<Self> {
        node.supports_only("do_rotary", false)?;
        node.ignore_attr("rotary_embedding_dim");
        let shares_buffer = node.attr_or("past_present_share_buffer", false)?;
        Ok(Self { attention: MultiHead::read(node)?, shares_buffer, gives_cache: node.wants_output(1) })
    }

    /// The result and the cache.
    fn apply(
        &self,
        graph: &mut StaticGraph,
        operands: Qkv,
        mut masks: MaskInputs,
        past: Option<ValueId>,
    ) -> Lowered<[ValueId; 2]> {
        masks.past_length = past.and(masks.past_length).filter(|_| self.shares_buffer);
        let lacks_length = self.shares_buffer && past.is_some() && masks.past_length.is_none();
        ensure!(!lacks_length, "past_present_share_buffer needs past_sequence_length");

        let new = operands.split_heads(graph, self.attention.heads, self.attention.heads)?;
        let mut all = new.with_past(graph, [None; 2], None)?;
        // Keys and values may differ in size, if they need not be stacked.
        let mut present = None;
        if past.is_some() || self.gives_cache {
            let stacked = graph.layer(Stack { axis: 0 }, [all.key, all.value])?;
            present = Some(add_to_cache(graph, past, stacked, masks.past_length)?);
        }
        if let Some(present) = past.and(present) {
            let mut unstack = |index: usize| {
                let half = graph.slice(present, 0, index..index + 1)?;
                graph.reshape(half, &Vec::from_iter(graph.shape(half).extents().skip(1)))
            };
            all = Qkv { query: all.query, key: unstack(0)?, value: unstack(1)? };
        }
        let y = self.attention.apply(graph, all, step_count(graph, new.key), masks)?.output;
        Ok([y, present.unwrap_or(y)])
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
    /// If the cache is a buffer that keeps its size, how many steps it held before the call.
    past_length: Option<ValueId>,
}

struct MultiHeadOutputs {
    output: ValueId,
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

    /// Attends to keys and values that are heads first, of which `new_steps` have just been added.
    fn apply(
        &self,
        graph: &mut StaticGraph,
        mut operands: Qkv,
        new_steps: Extent,
        MaskInputs { padding_mask, score_bias, past_length }: MaskInputs,
    ) -> Lowered<MultiHeadOutputs> {
        let [batch, query_count, _, _] = graph.dim_extents(operands.query)?;
        let mut key_count = graph.shape(operands.key).extent(STEP_AXIS);
        let mut mask = Mask::new(graph.dtype(operands.key));
        if let Some(past_length) = past_length {
            let past_length = graph.cast(past_length, DataType::I64)?;
            let added = integer(graph, new_steps)?;
            mask.lengths = Some(graph.add(past_length, added)?);
        }
        // Masks and scores cover only the steps that a buffer holds. Few forms need to know their number ahead.
        if let Some(past_length) = past_length
            && (self.reports_scores || padding_mask.is_some_and(|mask| graph.rank(mask) == SCORES_RANK))
        {
            key_count = graph.extent(past_length)? + new_steps;
            operands.key = graph.slice(operands.key, STEP_AXIS, Extent::ZERO..key_count)?;
            operands.value = graph.slice(operands.value, STEP_AXIS, Extent::ZERO..key_count)?;
        } else if let Some(score_bias) = past_length.and(score_bias) {
            key_count = graph.shape(score_bias).extents().next_back().unwrap_or(key_count);
        }

        if let Some(padding_mask) = padding_mask
            && let Some(is_visible) = visible_keys(graph, padding_mask, batch, query_count, key_count)?
        {
            mask.penalize_unless(graph, is_visible, self.padding_penalty.into())?;
        }
        if let Some(score_bias) = score_bias {
            mask.add_bias(graph, score_bias)?;
        }
        if self.is_causal && query_count > 1 {
            mask.window = KeyWindow::CAUSAL;
            // The queries start where the past ends.
            if !new_steps.is_identical(query_count) {
                mask.starts = Some(past_length.map_or_else(|| integer(graph, key_count - new_steps), Ok)?);
            }
            // A query in the padding before a sequence sees only padding, which may be at -∞ too.
            let padding_is_infinite = padding_mask.is_some() && self.padding_penalty.is_infinite();
            mask.may_hide_all_keys = score_bias.is_some() || padding_is_infinite;
        }

        let y = self.scoring.attend(graph, operands, &mask)?;
        let mut scores = None;
        if self.reports_scores {
            let stages = self.scoring.stages(graph, operands, &mask)?;
            scores = Some(graph.cast(stages.masked, graph.dtype(operands.query))?);
        }
        Ok(MultiHeadOutputs { output: merge_heads(graph, y)?, scores })
    }
}

/// Whether a query sees a key, from a padding mask, whose shape tells which form it has. `None` if the mask cannot
/// tell one key from another.
fn visible_keys(
    graph: &mut StaticGraph,
    padding_mask: ValueId,
    batch: Extent,
    queries: Extent,
    keys: Extent,
) -> Lowered<Option<ValueId>> {
    let numbers = graph.cast(padding_mask, DataType::I64)?;
    // Compares the position of each key with a bound for each sequence. The bounds start at `offset` in the mask.
    let compare_with_bounds = |graph: &mut StaticGraph, op, offset: Extent| {
        let bounds = graph.slice(numbers, 0, offset..offset + batch)?;
        let positions = graph.iota(keys, 0)?;
        let bounds = graph.along_axis(bounds, 0, SCORES_RANK)?;
        graph.compare(op, positions, bounds)
    };
    let flags = match Vec::from_iter(graph.shape(padding_mask).extents())[..] {
        // The length of each sequence. The longer form adds offsets, which only packed sequences need.
        [count] if count == batch || count == batch * 3 + 2 => {
            return compare_with_bounds(graph, CompareOp::Less, Extent::ZERO).map(Some);
        }
        // Where each sequence ends, and then where each starts.
        [count] if count == batch * 2 => {
            let is_before_end = compare_with_bounds(graph, CompareOp::Less, Extent::ZERO)?;
            let is_from_start = compare_with_bounds(graph, CompareOp::GreaterOrEqual, batch)?;
            return graph.binary(BinaryOp::And, is_before_end, is_from_start).map(Some);
        }
        // One flag for all keys shifts every score alike, which the softmax undoes.
        [_, columns] if columns == 1 && keys > 1 => return Ok(None),
        // A flag for each key, or for each query and key.
        [sequences, columns] => graph.reshape(numbers, &[sequences, Extent::ONE, Extent::ONE, columns])?,
        [sequences, rows, columns] => graph.reshape(numbers, &[sequences, Extent::ONE, rows, columns])?,
        // A square of flags for the longest sequence that the model takes.
        [_, heads, rows, columns] if heads == 1 && rows == columns && (queries..=rows).contains(&keys) => {
            let query_rows = graph.slice(numbers, 2, keys - queries..keys)?;
            graph.slice(query_rows, 3, Extent::ZERO..keys)?
        }
        _ => {
            let info = graph.info(padding_mask);
            return Err(invalid!("a mask of {info} does not fit {batch} sequences of {keys} keys"));
        }
    };
    graph.compare(CompareOp::Greater, flags, 0).map(Some)
}
