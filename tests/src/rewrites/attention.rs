//! Generators of attention, as transformers export it.

use inferrite_core::layer::{Attention, Axes, BinaryOp, CompareOp, LayerNorm, MatMul, Softmax, UnaryOp};
use inferrite_core::{DataType, Layer, Result, Shape, ValueId};

use super::{becomes, finish_with, has_no};
use crate::harness::{Case, Goal, Values};

/// The sizes of a self-attention, in which queries and keys have the same positions.
#[derive(Clone, Copy)]
struct Sizes {
    batch: usize,
    positions: usize,
    heads: usize,
    depth: usize,
}

/// Adds queries, keys and values as `[batch, heads, positions, depth]`: from three projections, or a packed one.
fn projections(case: &mut Case, sizes: Sizes, is_packed: bool) -> Result<[ValueId; 3]> {
    let Sizes { batch, positions, heads, depth } = sizes;
    let packed = case.input(&DataType::F32.into(), &[batch, positions, 3 * heads * depth], Values::UNIT)?;
    let packed = case.graph.reshape(packed, &[batch, positions, 3, heads, depth])?;
    let packed = case.graph.transpose(packed, &[2, 0, 3, 1, 4])?;
    let mut projection = |index: usize| {
        if is_packed {
            let part = case.graph.slice(packed, 0, index..index + 1)?;
            return case.graph.reshape(part, &[batch, heads, positions, depth]);
        }
        let x = case.input(&DataType::F32.into(), &[batch, positions, heads * depth], Values::UNIT)?;
        let x = case.graph.reshape(x, &[batch, positions, heads, depth])?;
        case.graph.transpose(x, &[0, 2, 1, 3])
    };
    Ok([projection(0)?, projection(1)?, projection(2)?])
}

/// Adds `query x key'`, scaled before or after the product, and with its transposes as layers or as flags.
fn scaled_scores(case: &mut Case, mut query: ValueId, mut key: ValueId) -> Result<ValueId> {
    let transpose_b = case.one_in(3);
    let scaled_operands = case.below(3);
    let swap_last_two: &[usize] = if case.dims_of(key).len() == 3 { &[0, 2, 1] } else { &[0, 1, 3, 2] };
    if !transpose_b {
        key = case.graph.transpose(key, swap_last_two)?;
    }
    if scaled_operands > 0 {
        query = case.times(query, 0.6)?;
    }
    if scaled_operands > 1 {
        key = case.times(key, 0.6)?;
    }
    let mut scores = case.graph.layer(MatMul { transpose_b, ..MatMul::default() }, [query, key])?;
    if !transpose_b && case.one_in(4) {
        let both_transposed = MatMul { transpose_a: true, transpose_b: true, ..MatMul::default() };
        let transposed_scores = case.graph.layer(both_transposed, [key, query])?;
        scores = case.graph.transpose(transposed_scores, swap_last_two)?;
    }
    case.times(scores, if scaled_operands == 0 { 0.4 } else { 1.0 })
}

/// Applies `count` masks to the scores, each of which is added or puts `fill` in place of some. It appends to
/// `expected` the layers that the rewrite will need to combine those masks.
fn apply_masks(
    case: &mut Case,
    mut scores: ValueId,
    count: usize,
    fill: f64,
    expected: &mut Vec<&'static str>,
) -> Result<ValueId> {
    let scores_dims = case.dims_of(scores);
    let mut has_fill = false;
    for index in 0..count {
        let mask_dims = case.broadcastable(&scores_dims);
        if case.flag() {
            let mask = case.input(&DataType::F32.into(), &mask_dims, Values::UNIT)?;
            scores = case.op(BinaryOp::Add, scores, mask)?;
            if index > 0 {
                expected.push("Add");
            }
        } else {
            let mut condition = case.input(&DataType::Bool.into(), &mask_dims, Values::UNIT)?;
            if case.flag() {
                condition = case.apply(Layer::Broadcast(Shape::new(&scores_dims)?), condition)?;
            }
            let fill = case.graph.scalar(DataType::F32, fill)?;
            if case.flag() {
                scores = case.graph.layer(Layer::Select, [condition, fill, scores])?;
            } else {
                scores = case.graph.layer(Layer::Select, [condition, scores, fill])?;
                expected.push("Not");
            }
            expected.push("Select");
            if has_fill {
                expected.push("Or");
            }
            has_fill = true;
        }
        if index == 0 && case.one_in(3) {
            scores = case.times(scores, 0.5)?;
            expected.push("Linear");
        }
    }
    Ok(scores)
}

/// One attention with up to three masks. In a near miss, the softmax runs over the queries.
pub fn attention(case: &mut Case) -> Result<()> {
    let heads_are_the_batch = case.one_in(4);
    let is_packed = case.one_in(4);
    let replaces_nan = case.one_in(4);
    let sizes @ Sizes { batch, positions, heads, depth } = Sizes {
        batch: if heads_are_the_batch { 1 } else { case.range(1..=2) },
        positions: case.range(2..=7),
        heads: case.range(1..=3),
        depth: case.range(2..=5),
    };
    let leading_dims = if heads_are_the_batch { vec![heads] } else { vec![batch, heads] };
    let matrices = |columns: usize| [&leading_dims[..], &[positions, columns]].concat();
    let [query, key, value] =
        projections(case, sizes, is_packed)?.map(|x| case.graph.reshape(x, &matrices(depth)));
    let mut scores = scaled_scores(case, query?, key?)?;

    let mut expected = if is_packed { vec!["Slice"; 3] } else { Vec::new() };
    let mask_count = case.below(4);
    if mask_count > 0 {
        scores = case.graph.reshape(scores, &[batch, heads, positions, positions])?;
    }
    let lowest = if replaces_nan { f64::NEG_INFINITY } else { f32::MIN.into() };
    let fill = case.pick(&[lowest, lowest, -1e9, -3.0]);
    scores = apply_masks(case, scores, mask_count, fill, &mut expected)?;
    if mask_count == 0 && case.flag() {
        // Swin's shifted windows have a stored mask for each window of each image.
        let windows = case.graph.reshape(scores, &[1, batch, heads, positions, positions])?;
        let mask = case.weights(&[batch, 1, positions, positions])?;
        scores = case.op(BinaryOp::Add, windows, mask)?;
    }
    scores = case.graph.reshape(scores, &matrices(positions))?;

    let is_near_miss = case.one_in(10);
    let query_axis = leading_dims.len();
    let mut weights =
        case.apply(Softmax::along(if is_near_miss { query_axis } else { query_axis + 1 }), scores)?;
    if replaces_nan {
        let is_nan = case.graph.layer(CompareOp::NotEqual, [weights; 2])?;
        let zero = case.graph.scalar(DataType::F32, 0.0)?;
        weights = case.graph.layer(Layer::Select, [is_nan, zero, weights])?;
    }
    let attended = case.graph.layer(MatMul::default(), [weights, value?])?;
    let attended = case.graph.reshape(attended, &[batch, heads, positions, depth])?;
    let attended = case.graph.transpose(attended, &[0, 2, 1, 3])?;
    case.graph.reshape(attended, &[batch, positions, heads * depth])?;
    expected.push("Attention");
    if is_near_miss { has_no(case, "Attention") } else { becomes(case, &expected) }
}

/// Adds Hugging Face's rotary embedding of heads, with tables for all their features.
fn rotate(case: &mut Case, x: ValueId, [cos, sin]: [ValueId; 2]) -> Result<ValueId> {
    let depth = case.dims_of(x)[3];
    let first = case.graph.slice(x, 3, 0..depth / 2)?;
    let second = case.graph.slice(x, 3, depth / 2..depth)?;
    let negated = case.apply(UnaryOp::Neg, second)?;
    let turned = case.graph.concat(&[negated, first], 3)?;
    let cos_term = case.op(BinaryOp::Mul, x, cos)?;
    let sin_term = case.op(BinaryOp::Mul, turned, sin)?;
    case.op(BinaryOp::Add, cos_term, sin_term)
}

/// Adds `repeat_kv`, which repeats each head in place. Otherwise all the heads are repeated one after another.
fn repeat_heads(case: &mut Case, x: ValueId, copies: usize, in_place: bool) -> Result<ValueId> {
    let [batch, heads, positions, depth] = case.graph.dims(x)?;
    let spread = |copies| if in_place { [heads, copies] } else { [copies, heads] };
    let dims = |copies| [&[batch][..], &spread(copies), &[positions, depth]].concat();
    let x = case.graph.reshape(x, &dims(1))?;
    let x = case.graph.broadcast(x, &dims(copies))?;
    case.graph.reshape(x, &[batch, heads * copies, positions, depth])
}

/// A decoder's attention, over a KV cache or on a first prompt. In a near miss, heads are repeated in another order.
pub fn decoder(case: &mut Case) -> Result<()> {
    let batch = case.range(1..=2);
    let key_heads = case.range(1..=3);
    let group = case.range(1..=3);
    let heads = key_heads * group;
    let queries = case.pick(&[1, 1, 3]);
    let past = case.pick(&[5, 5, 0]);
    let keys = past + queries;
    let depth = 2 * case.range(2..=3);
    let is_near_miss = key_heads > 1 && group > 1 && case.one_in(5);

    let mut project = |heads: usize| {
        let x = case.floats(&[batch, queries, heads * depth])?;
        let x = case.graph.reshape(x, &[batch, queries, heads, depth])?;
        case.graph.transpose(x, &[0, 2, 1, 3])
    };
    let (mut query, mut key, mut value) = (project(heads)?, project(key_heads)?, project(key_heads)?);
    let mut expected = Vec::new();
    if case.flag() {
        let tables = [case.floats(&[batch, 1, queries, depth])?, case.floats(&[batch, 1, queries, depth])?];
        query = rotate(case, query, tables)?;
        key = rotate(case, key, tables)?;
        expected.extend(["Rotary"; 2]);
    }
    // A product broadcasts a single head by itself.
    let repeats = key_heads > 1 || case.flag();
    let mut caches = Vec::new();
    for operand in [&mut key, &mut value] {
        if past > 0 {
            let cache = case.floats(&[batch, key_heads, past, depth])?;
            *operand = case.graph.concat(&[cache, *operand], 2)?;
            caches.push(*operand);
            expected.push("Concat");
        }
        if repeats {
            *operand = repeat_heads(case, *operand, group, !is_near_miss)?;
        }
    }

    // PyTorch's dynamo exporter transposes the keys as a stack of matrices.
    if case.flag() {
        let stacked_heads = case.dims_of(key)[1];
        key = case.graph.rearrange(
            key,
            &[batch * stacked_heads, keys, depth],
            &[0, 2, 1],
            &[batch, stacked_heads, depth, keys],
        )?;
    } else {
        key = case.graph.transpose(key, &[0, 1, 3, 2])?;
    }
    let (query, key) = (case.times(query, 0.6)?, case.times(key, 0.6)?);
    let mut scores = case.graph.layer(MatMul::default(), [query, key])?;
    if case.one_in(3) {
        scores = case.times(scores, 0.5).and_then(|scaled| case.apply(UnaryOp::Tanh, scaled))?;
        scores = case.times(scores, 2.0)?;
    }
    let mask = case.floats(&[batch, 1, queries, keys])?;
    let weights =
        case.op(BinaryOp::Add, scores, mask).and_then(|scores| case.apply(Softmax::along(3), scores))?;
    let attended = case.graph.layer(MatMul::default(), [weights, value])?;
    let attended = case.graph.transpose(attended, &[0, 2, 1, 3])?;
    case.graph.reshape(attended, &[batch, queries, heads * depth])?;
    expected.push("Attention");

    // Several new positions must be transposed on their way into the cache.
    let goal = match (is_near_miss, past > 0 && queries > 1 && key_heads > 1) {
        (true, _) => Goal::Same,
        (false, true) => {
            Goal::Elements { layer: "Transpose", total: 2 * batch * key_heads * queries * depth }
        }
        (false, false) => Goal::Layers(expected),
    };
    finish_with(case, goal)?;
    case.graph.outputs.extend(caches);
    Ok(())
}

/// The last block of a transformer, of whose result only some positions are read.
pub fn last_block(case: &mut Case) -> Result<()> {
    let Sizes { batch, positions, heads, depth } =
        Sizes { batch: case.range(1..=2), positions: case.range(4..=6), heads: 2, depth: 4 };
    let width = heads * depth;
    let dense = |case: &mut Case, x| {
        let weights = case.constant(&DataType::F32.into(), &[width, width], Values::within(0.3))?;
        case.graph.layer(MatMul::default(), [x, weights])
    };
    let x = case.floats(&[batch, positions, width])?;
    let mut inputs = Vec::new();
    for _ in 0..3 {
        let projection = dense(case, x)?;
        inputs.push(case.graph.reshape(projection, &[batch, positions, heads, depth])?);
    }
    let mask = case.broadcastable(&[batch, heads, positions, positions]);
    inputs.push(case.floats(&mask)?);
    if case.flag() {
        let hidden = case.broadcastable(&[batch, heads, positions, positions]);
        inputs.push(case.input(&DataType::Bool.into(), &hidden, Values::UNIT)?);
    }
    let attended = case.graph.layer(Attention::new(0.5), inputs)?;
    let attended = case.graph.reshape(attended, &[batch, positions, width])?;
    let stream = dense(case, attended).and_then(|branch| case.op(BinaryOp::Add, x, branch))?;
    // In a near miss, the norm mixes positions, or something else reads them all.
    let mixes_positions = case.one_in(6);
    let is_read_whole = case.one_in(6);
    let norm =
        LayerNorm { axes: Axes::new([if mixes_positions { 1 } else { 2 }])?, epsilon: 0.1, center: true };
    let hidden = case.apply(norm, stream).and_then(|normal| dense(case, normal))?;
    let y = case.apply(UnaryOp::Gelu, hidden).and_then(|branch| case.op(BinaryOp::Add, stream, branch))?;
    let start = case.below(3);
    let len = case.range(1..=2);
    case.graph.slice(y, 1, start..start + len)?;
    let only_the_slice = Goal::Elements { layer: "Attention", total: batch * len * width };
    finish_with(case, if mixes_positions || is_read_whole { Goal::Same } else { only_the_slice })?;
    if is_read_whole {
        case.graph.outputs.push(stream);
    }
    Ok(())
}
