//! Multi-head attention, one query of one head at a time: its scores, their softmax, and the weighted
//! sum of values.

use inferrite_core::layer::{Attention, AttentionDims};
use inferrite_core::{DataType, Result, Shape};

use crate::memory::try_zeros;
use crate::normalize::softmax_in_place;
use crate::product::dot;
use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::StridedLayout;

/// [`Attention`] documents the inputs, of which `optional` gives the others by their positions.
pub fn attention<'a>(
    attention: &Attention,
    [query, key, value]: [InputTensor<'a>; 3],
    optional: impl Fn(usize) -> Option<InputTensor<'a>>,
    y: &mut OutputTensor,
) -> Result<()> {
    let dims = attention.dims(|input| optional(input).map(|input| input.shape()));
    let AttentionDims { batch, queries, keys, heads, key_heads, depth, width, .. } = dims;
    let query = query.read_all::<f64>()?;
    let key = key.read_all::<f64>()?;
    let value = value.read_all::<f64>()?;
    let mask = PerScore::new(optional(Attention::MASK), &dims)?;
    let hidden = PerScore::new(optional(Attention::HIDDEN), &dims)?;
    let floats = |input| optional(input).map(|input| input.read_all::<f64>()).transpose();
    let nan_weight = floats(Attention::NAN_WEIGHT)?.map_or(f64::NAN, |weight| weight[0]);
    let sinks = floats(Attention::SINKS)?;
    // Models count on a mask such as -1e9 swallowing the product, which it does in `f32` but not in `f64`.
    let rounds_scores = optional(Attention::MASK).is_some() && y.info.dtype() != DataType::F64;

    // A sink takes the place after the last score.
    let mut scores = try_zeros::<f64>(keys + 1)?;
    let mut weighted_sum = try_zeros::<f64>(width)?;
    // The query and the result have one row for each `[item, q, head]`.
    for row in 0..batch * queries * heads {
        let item = row / heads / queries;
        let q = row / heads % queries;
        let head = row % heads;
        let key_head = head / dims.group();
        let key_row = |k: usize| match attention.heads_first {
            true => (item * key_heads + key_head) * keys + k,
            false => (item * keys + k) * key_heads + key_head,
        };
        let length =
            for_item(optional(Attention::LENGTHS), item).map_or(Ok(keys), |given| dims.length(given))?;
        let start = for_item(optional(Attention::STARTS), item).unwrap_or(length as i64 - queries as i64);
        let seen = attention.window.keys_seen(start.saturating_add(q as i64), length);

        for (k, score) in seen.clone().zip(&mut scores) {
            let position = [item, head, q, k];
            *score = mask.at(position);
            if hidden.at(position) == 0.0 {
                let similarity = dot(&query[row * depth..][..depth], &key[key_row(k) * depth..][..depth]);
                let scaled = f64::from(attention.scale) * similarity;
                *score += attention.softcap.map(f64::from).map_or(scaled, |cap| cap * (scaled / cap).tanh());
            }
            if rounds_scores {
                *score = f64::from(*score as f32);
            }
        }
        if let Some(sinks) = &sinks {
            scores[seen.len()] = sinks[head];
        }
        softmax_in_place(&mut scores[..seen.len() + usize::from(sinks.is_some())]);
        if attention.zero_if_masked && seen.clone().all(|k| mask.at([item, head, q, k]) == f64::NEG_INFINITY)
        {
            scores.fill(0.0);
        }

        weighted_sum.fill(0.0);
        for (k, &weight) in seen.zip(&scores) {
            let weight = if weight.is_nan() { nan_weight } else { weight };
            for (sum, value) in weighted_sum.iter_mut().zip(&value[key_row(k) * width..]) {
                *sum += weight * value;
            }
        }
        y.write(row * width, &weighted_sum);
    }
    Ok(())
}

/// An item's element of an input that holds one integer for each item of the batch, or one for all.
fn for_item(input: Option<InputTensor>, item: usize) -> Option<i64> {
    let input = input?;
    let mut number = [0i128];
    input.read(item % input.info.elements(), &mut number);
    Some(number[0] as i64)
}

/// An optional input that broadcasts to the scores, `[batch, heads, queries, keys]`. An absent one is all zeros.
struct PerScore {
    numbers: Vec<f64>,
    layout: StridedLayout,
}

impl PerScore {
    fn new(input: Option<InputTensor>, dims: &AttentionDims) -> Result<Self> {
        let Some(input) = input else {
            return Ok(Self { numbers: vec![0.0], layout: StridedLayout::default() });
        };
        let covered = input.shape().last().copied().unwrap_or(1);
        let scores = Shape::new(&[dims.batch, dims.heads, dims.queries, covered])?;
        Ok(Self { numbers: input.read_all()?, layout: StridedLayout::broadcast(input.shape(), &scores) })
    }

    fn at(&self, position: [usize; 4]) -> f64 {
        self.numbers[self.layout.offset(&position)]
    }
}
