//! Multi-head attention, one query and head at a time.

use inferrite_core::layer::Attention;
use inferrite_core::{DataType, Result};

use crate::normalize::to_probabilities;
use crate::operand::{Input, Output, zeros};
use crate::product::dot;
use crate::walk::Layout;

/// The layer's optional inputs.
pub struct Masking<'a> {
    pub mask: Option<Input<'a>>,
    pub hidden: Option<Input<'a>>,
    pub nan_weight: Option<Input<'a>>,
}

/// An input that broadcasts to `[batch, heads, queries, keys]`. An absent one is zero everywhere.
struct PerScore {
    numbers: Vec<f64>,
    layout: Layout,
}

impl PerScore {
    fn new(input: Option<Input>, scores: &[usize]) -> Result<Self> {
        Ok(match input {
            Some(input) => {
                Self { numbers: input.numbers()?, layout: Layout::broadcast(input.shape(), scores) }
            }
            None => Self { numbers: vec![0.0], layout: Layout::default() },
        })
    }

    fn at(&self, position: [usize; 4]) -> f64 {
        let offsets = position.iter().zip(self.layout.strides).map(|(index, step)| index * step as usize);
        self.numbers[offsets.sum::<usize>()]
    }
}

pub fn attention(attention: &Attention, inputs: [Input; 3], masking: Masking, y: &mut Output) -> Result<()> {
    let [query, key, value] = inputs;
    let [batch, queries, heads, depth] = std::array::from_fn(|axis| query.shape()[axis]);
    let (keys, width) = (key.shape()[1], value.shape()[3]);
    let (query, key, value) = (query.numbers::<f64>()?, key.numbers::<f64>()?, value.numbers::<f64>()?);
    let mask = PerScore::new(masking.mask, &[batch, heads, queries, keys])?;
    let hidden = PerScore::new(masking.hidden, &[batch, heads, queries, keys])?;
    let nan_weight = masking.nan_weight.map_or(Ok(vec![f64::NAN]), |weight| weight.numbers())?[0];
    // Models count on a mask such as -1e9 swallowing the product, which it does not in `f64`.
    let rounds_sums = masking.mask.is_some() && y.info.dtype() != DataType::F64;

    let (mut scores, mut mixed) = (zeros::<f64>(keys)?, zeros::<f64>(width)?);
    for row in 0..batch * queries * heads {
        let (item, q, head) = (row / heads / queries, row / heads % queries, row % heads);
        let row_of = |k: usize| (item * keys + k) * heads + head;
        for (k, score) in scores.iter_mut().enumerate() {
            let position = [item, head, q, k];
            *score = mask.at(position);
            if hidden.at(position) == 0.0 {
                let similarity = dot(&query[row * depth..][..depth], &key[row_of(k) * depth..][..depth]);
                *score += f64::from(attention.scale) * similarity;
            }
            if rounds_sums {
                *score = f64::from(*score as f32);
            }
        }
        to_probabilities(&mut scores, false);
        scores.iter_mut().filter(|share| share.is_nan()).for_each(|share| *share = nan_weight);
        mixed.fill(0.0);
        for (k, share) in scores.iter().enumerate() {
            mixed.iter_mut().zip(&value[row_of(k) * width..]).for_each(|(sum, value)| *sum += share * value);
        }
        y.write(row * width, &mixed);
    }
    Ok(())
}
