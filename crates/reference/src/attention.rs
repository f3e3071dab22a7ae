//! Multi-head attention, one query and head at a time.

use inferrite_core::Result;
use inferrite_core::layer::Attention;

use crate::normalize::to_probabilities;
use crate::operand::{Input, Output, zeros};
use crate::product::dot;
use crate::walk::Layout;

pub fn attention(
    attention: &Attention,
    inputs: [Input; 3],
    mask: Option<Input>,
    y: &mut Output,
) -> Result<()> {
    let [query, key, value] = inputs;
    let [batch, queries, heads, depth] = std::array::from_fn(|axis| query.shape()[axis]);
    let (keys, width) = (key.shape()[1], value.shape()[3]);
    let (query, key, value) = (query.numbers::<f64>()?, key.numbers::<f64>()?, value.numbers::<f64>()?);
    let (mask, Layout { strides, .. }) = match mask {
        Some(mask) => (mask.numbers()?, Layout::broadcast(mask.shape(), &[batch, heads, queries, keys])),
        None => (vec![0.0], Layout::default()),
    };

    let (mut scores, mut mixed) = (zeros::<f64>(keys)?, zeros::<f64>(width)?);
    for row in 0..batch * queries * heads {
        let (item, q, head) = (row / heads / queries, row / heads % queries, row % heads);
        let row_of = |k: usize| (item * keys + k) * heads + head;
        for (k, score) in scores.iter_mut().enumerate() {
            let at: usize = [item, head, q, k].iter().zip(strides).map(|(i, step)| i * step as usize).sum();
            let similarity = dot(&query[row * depth..][..depth], &key[row_of(k) * depth..][..depth]);
            *score = f64::from(attention.scale) * similarity + mask[at];
        }
        to_probabilities(&mut scores, false);
        mixed.fill(0.0);
        for (k, share) in scores.iter().enumerate() {
            mixed.iter_mut().zip(&value[row_of(k) * width..]).for_each(|(sum, value)| *sum += share * value);
        }
        y.write(row * width, &mixed);
    }
    Ok(())
}
