//! Multi-head attention, one query of one head at a time: its scores, their softmax, and the weighted
//! sum of values.

use inferrite_core::layer::Attention;
use inferrite_core::{DataType, Result};

use crate::memory::try_zeros;
use crate::normalize::softmax_in_place;
use crate::product::dot;
use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::StridedLayout;

/// The inputs of an [`Attention`], which documents their shapes.
pub struct AttentionInputs<'a> {
    pub query: InputTensor<'a>,
    pub key: InputTensor<'a>,
    pub value: InputTensor<'a>,
    pub mask: Option<InputTensor<'a>>,
    pub hidden: Option<InputTensor<'a>>,
    pub nan_weight: Option<InputTensor<'a>>,
}

pub fn attention(attention: &Attention, inputs: AttentionInputs, y: &mut OutputTensor) -> Result<()> {
    let [batch, queries, heads, depth] = std::array::from_fn(|axis| inputs.query.shape()[axis]);
    let [_, keys, _, width] = std::array::from_fn(|axis| inputs.value.shape()[axis]);
    let query = inputs.query.read_all::<f64>()?;
    let key = inputs.key.read_all::<f64>()?;
    let value = inputs.value.read_all::<f64>()?;
    let mask = PerScore::new(inputs.mask, &[batch, heads, queries, keys])?;
    let hidden = PerScore::new(inputs.hidden, &[batch, heads, queries, keys])?;
    let nan_weight = match inputs.nan_weight {
        Some(weight) => weight.read_all()?[0],
        None => f64::NAN,
    };
    // Models count on a mask such as -1e9 swallowing the product, which it does in `f32` but not in `f64`.
    let rounds_scores = inputs.mask.is_some() && y.info.dtype() != DataType::F64;

    let mut scores = try_zeros::<f64>(keys)?;
    let mut weighted_sum = try_zeros::<f64>(width)?;
    // The query and the result have one row for each `[item, q, head]`, and keys and values for each
    // `[item, k, head]`.
    for row in 0..batch * queries * heads {
        let item = row / heads / queries;
        let q = row / heads % queries;
        let head = row % heads;
        let key_row = |k: usize| (item * keys + k) * heads + head;

        for (k, score) in scores.iter_mut().enumerate() {
            let position = [item, head, q, k];
            *score = mask.at(position);
            if hidden.at(position) == 0.0 {
                let similarity = dot(&query[row * depth..][..depth], &key[key_row(k) * depth..][..depth]);
                *score += f64::from(attention.scale) * similarity;
            }
            if rounds_scores {
                *score = f64::from(*score as f32);
            }
        }
        softmax_in_place(&mut scores);

        weighted_sum.fill(0.0);
        for (k, &weight) in scores.iter().enumerate() {
            let weight = if weight.is_nan() { nan_weight } else { weight };
            for (sum, value) in weighted_sum.iter_mut().zip(&value[key_row(k) * width..]) {
                *sum += weight * value;
            }
        }
        y.write(row * width, &weighted_sum);
    }
    Ok(())
}

/// An optional input that broadcasts to the scores, `[batch, heads, queries, keys]`. An absent one is all zeros.
struct PerScore {
    numbers: Vec<f64>,
    layout: StridedLayout,
}

impl PerScore {
    fn new(input: Option<InputTensor>, scores_shape: &[usize]) -> Result<Self> {
        let Some(input) = input else {
            return Ok(Self { numbers: vec![0.0], layout: StridedLayout::default() });
        };
        Ok(Self { numbers: input.read_all()?, layout: StridedLayout::broadcast(input.shape(), scores_shape) })
    }

    fn at(&self, position: [usize; 4]) -> f64 {
        self.numbers[self.layout.offset(&position)]
    }
}
