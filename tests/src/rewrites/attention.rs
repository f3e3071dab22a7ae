//! Attention, as transformers export it.

use inferrite_core::layer::{Attention, Axes, BinaryOp, CompareOp, LayerNorm, MatMul, Softmax, UnaryOp};
use inferrite_core::{DataType, Layer, Result, Shape, ValueId};

use super::becomes;
use crate::harness::{Case, Goal, Values};

/// Queries, keys and values as `[batch, heads, positions, depth]`: from three projections, or a packed one.
fn heads(
    case: &mut Case,
    [batch, positions, heads, depth]: [usize; 4],
    packed: bool,
) -> Result<Vec<ValueId>> {
    let all = case.input(&DataType::F32.into(), &[batch, positions, 3 * heads * depth], Values::UNIT)?;
    let all = case.graph.reshape(all, &[batch, positions, 3, heads, depth])?;
    let all = case.graph.transpose(all, &[2, 0, 3, 1, 4])?;
    let part = |index: usize| {
        if packed {
            let part = case.graph.slice(all, 0, index..index + 1)?;
            return case.graph.reshape(part, &[batch, heads, positions, depth]);
        }
        let own = case.input(&DataType::F32.into(), &[batch, positions, heads * depth], Values::UNIT)?;
        let own = case.graph.reshape(own, &[batch, positions, heads, depth])?;
        case.graph.transpose(own, &[0, 2, 1, 3])
    };
    (0..3).map(part).collect()
}

pub fn attention(case: &mut Case) -> Result<()> {
    let (merged, packed, guarded) = (case.one_in(4), case.one_in(4), case.one_in(4));
    let dims @ [batch, positions, count, depth] =
        [if merged { 1 } else { case.range(1..=2) }, case.range(2..=7), case.range(1..=3), case.range(2..=5)];
    let mut parts = heads(case, dims, packed)?;
    let leading = if merged { vec![count] } else { vec![batch, count] };
    let matrices = |columns: usize| [&leading[..], &[positions, columns]].concat();
    for part in &mut parts {
        *part = case.graph.reshape(*part, &matrices(depth))?;
    }
    let (mut query, mut key, rank) = (parts[0], parts[1], leading.len() + 2);
    let (transpose_b, scaling) = (case.one_in(3), case.below(3));
    let swap: &[usize] = if merged { &[0, 2, 1] } else { &[0, 1, 3, 2] };
    if !transpose_b {
        key = case.graph.transpose(key, swap)?;
    }
    if scaling > 0 {
        query = case.times(query, 0.6)?;
    }
    if scaling > 1 {
        key = case.times(key, 0.6)?;
    }
    let mut scores = case.graph.layer(MatMul { transpose_b, ..MatMul::default() }, [query, key])?;
    if !transpose_b && case.one_in(4) {
        let swapped = case
            .graph
            .layer(MatMul { transpose_a: true, transpose_b: true, ..MatMul::default() }, [key, query])?;
        scores = case.graph.transpose(swapped, swap)?;
    }
    scores = case.times(scores, if scaling == 0 { 0.4 } else { 1.0 })?;

    let mut layers = if packed { vec!["Slice"; 3] } else { Vec::new() };
    let (full, masking) = ([batch, count, positions, positions], case.below(4));
    scores = case.graph.reshape(scores, &if masking == 0 { matrices(positions) } else { full.to_vec() })?;
    let lowest = if guarded { f64::NEG_INFINITY } else { f32::MIN.into() };
    let filler = case.pick(&[lowest, lowest, -1e9, -3.0]);
    let mut is_filled = false;
    for step in 0..masking {
        let own = case.broadcastable(&full);
        if case.flag() {
            let mask = case.input(&DataType::F32.into(), &own, Values::UNIT)?;
            scores = case.op(BinaryOp::Add, scores, mask)?;
            layers.extend((step > 0).then_some("Add"));
        } else {
            let mut condition = case.input(&DataType::Bool.into(), &own, Values::UNIT)?;
            if case.flag() {
                condition = case.apply(Layer::Broadcast(Shape::new(&full)?), condition)?;
            }
            let filler = case.graph.scalar(DataType::F32, filler)?;
            let hides_if = case.flag();
            let branches = if hides_if { [condition, filler, scores] } else { [condition, scores, filler] };
            scores = case.graph.layer(Layer::Select, branches)?;
            layers.extend((!hides_if).then_some("Not"));
            layers.push("Select");
            layers.extend(is_filled.then_some("Or"));
            is_filled = true;
        }
        if step == 0 && case.one_in(3) {
            scores = case.times(scores, 0.5)?;
            layers.push("Linear");
        }
    }
    if masking == 0 && case.flag() {
        // Shifted windows have a stored mask for each window of each image.
        let windows = case.graph.reshape(scores, &[1, batch, count, positions, positions])?;
        let mask = case.weights(&[batch, 1, positions, positions])?;
        scores = case.op(BinaryOp::Add, windows, mask)?;
    }
    scores = case.graph.reshape(scores, &matrices(positions))?;

    // In a near miss, the weights sum to one over the queries.
    let amiss = case.one_in(10);
    let mut weights = case.apply(Softmax::along(rank - 1 - usize::from(amiss)), scores)?;
    layers.push("Attention");
    if guarded {
        let is_nan = case.graph.layer(CompareOp::NotEqual, [weights; 2])?;
        let zero = case.graph.scalar(DataType::F32, 0.0)?;
        weights = case.graph.layer(Layer::Select, [is_nan, zero, weights])?;
    }
    let attended = case.graph.layer(MatMul::default(), [weights, parts[2]])?;
    let attended = case.graph.reshape(attended, &[batch, count, positions, depth])?;
    let attended = case.graph.transpose(attended, &[0, 2, 1, 3])?;
    case.graph.reshape(attended, &[batch, positions, count * depth])?;
    becomes(case, &layers)?;
    if amiss {
        case.goal = Goal::AtMost(0, "Attention");
    }
    Ok(())
}

/// The last block of a transformer, of whose result only some positions are read.
pub fn last_block(case: &mut Case) -> Result<()> {
    let [batch, positions, heads, depth] = [case.range(1..=2), case.range(4..=6), 2, 4];
    let width = heads * depth;
    let dense = |case: &mut Case, x| {
        let weights = case.operand(true, &DataType::F32.into(), &[width, width], Values::within(0.3))?;
        case.graph.layer(MatMul::default(), [x, weights])
    };
    let (x, mut inputs) = (case.floats(&[batch, positions, width])?, Vec::new());
    for _ in 0..3 {
        inputs
            .push(dense(case, x).and_then(|own| case.graph.reshape(own, &[batch, positions, heads, depth]))?);
    }
    let mask = case.broadcastable(&[batch, heads, positions, positions]);
    inputs.push(case.floats(&mask)?);
    if case.flag() {
        let hidden = case.broadcastable(&[batch, heads, positions, positions]);
        inputs.push(case.input(&DataType::Bool.into(), &hidden, Values::UNIT)?);
    }
    let attended = case.graph.layer(Attention { scale: 0.5 }, inputs)?;
    let attended = case.graph.reshape(attended, &[batch, positions, width])?;
    let stream = dense(case, attended).and_then(|branch| case.op(BinaryOp::Add, x, branch))?;
    // In a near miss, the norm mixes positions, or something else reads them all.
    let (mixes, shared) = (case.one_in(6), case.one_in(6));
    let norm = LayerNorm { axes: Axes::new([if mixes { 1 } else { 2 }])?, epsilon: 0.1, center: true };
    let hidden = case.apply(norm, stream).and_then(|normal| dense(case, normal))?;
    let y = case.apply(UnaryOp::Gelu, hidden).and_then(|branch| case.op(BinaryOp::Add, stream, branch))?;
    let (start, len) = (case.below(3), case.range(1..=2));
    case.graph.slice(y, 1, start..start + len)?;
    becomes(case, &[])?;
    case.graph.outputs.extend(shared.then_some(stream));
    case.goal = if mixes || shared { Goal::Same } else { Goal::Elements("Attention", batch * len * width) };
    Ok(())
}
