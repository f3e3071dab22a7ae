//! What convolutions and matrix products share: how operands become terms, and how sums become the output.

use bytemuck::Pod;
use inferrite_core::Result;
use inferrite_core::quantized::{QuantParams, product_multiplier};

use crate::number::Number;
use crate::operand::{Input, Output, zeros};

/// What is multiplied and summed: `f64`, or `i64` that wraps.
pub trait Term: Pod {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn is_finite(self) -> bool;
}

impl Term for f64 {
    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }

    fn is_finite(self) -> bool {
        f64::is_finite(self)
    }
}

impl Term for i64 {
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    fn is_finite(self) -> bool {
        true
    }
}

/// The sum of products of two rows of one length.
#[inline]
pub fn dot<T: Term>(a: &[T], b: &[T]) -> T {
    // Four sums side by side do not wait for each other.
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<4>(), b.as_chunks::<4>(), [T::zeroed(); 4]);
    for (a, b) in a.iter().zip(b) {
        sums = [0, 1, 2, 3].map(|lane| sums[lane].plus(a[lane].times(b[lane])));
    }
    let sum = sums[0].plus(sums[1]).plus(sums[2].plus(sums[3]));
    a_rest.iter().zip(b_rest).fold(sum, |sum, (a, b)| sum.plus(a.times(*b)))
}

/// Which input elements meet which weights.
pub trait Pairing {
    /// Adds each output element's products to its sum.
    fn accumulate<T: Term>(&self, x: &[T], weights: &[T], sums: &mut [T]) -> Result<()>;
}

/// The operands of a product whose output has its channels last.
pub struct Product<'a> {
    pub x: Input<'a>,
    /// Rows of `depth` elements, which go through the channels in turn.
    pub weights: Input<'a>,
    pub depth: usize,
    pub bias: Option<Input<'a>>,
    /// How many equal parts of `x`, and of the output, get a dynamic grid each.
    pub parts: usize,
}

impl Product<'_> {
    pub fn compute(&self, pairing: &impl Pairing, y: &mut Output) -> Result<()> {
        match (self.x.info.dtype().is_float(), self.weights.info.is_quantized()) {
            (true, false) => self.floats(pairing, y),
            (true, true) => self.dynamic_range(pairing, y),
            (false, _) => self.integers(pairing, y),
        }
    }

    fn floats(&self, pairing: &impl Pairing, y: &mut Output) -> Result<()> {
        let mut sums = zeros::<f64>(y.info.elements())?;
        pairing.accumulate(&self.x.numbers()?, &self.weights.numbers()?, &mut sums)?;
        sums.iter_mut().zip(self.bias::<f64>()?.iter().cycle()).for_each(|(sum, bias)| *sum += bias);
        y.write(0, &sums);
        Ok(())
    }

    fn integers(&self, pairing: &impl Pairing, y: &mut Output) -> Result<()> {
        let (x, weights) = (centered(self.x, self.x.info.elements())?, centered(self.weights, self.depth)?);
        let mut sums = zeros(y.info.elements())?;
        sums.iter_mut().zip(self.bias::<i128>()?.iter().cycle()).for_each(|(sum, &bias)| *sum = bias as i64);
        pairing.accumulate(&x, &weights, &mut sums)?;

        let bytes = self.x.info.dtype().size() == 1 && self.weights.info.dtype().size() == 1;
        for (index, &sum) in sums.iter().enumerate() {
            let sum = if bytes { (sum as i32).into() } else { sum };
            let stored = self.x.grid.zip(y.grid).map_or(sum, |(from, to)| {
                to.requantize(sum, product_multiplier(from.scale, self.weight_scale(index), to.scale))
            });
            y.write(index, &[i128::from(stored)]);
        }
        Ok(())
    }

    fn dynamic_range(&self, pairing: &impl Pairing, y: &mut Output) -> Result<()> {
        let reals = self.x.stored::<f32>();
        let (mut x, mut scales) = (zeros::<i64>(reals.len())?, zeros::<f32>(self.parts)?);
        let len = (reals.len() / self.parts).max(1);
        for ((reals, terms), scale) in reals.chunks(len).zip(x.chunks_mut(len)).zip(&mut scales) {
            let extreme = |pick: fn(f32, f32) -> f32| reals.iter().copied().fold(0.0, pick);
            let grid = QuantParams::covering(extreme(f32::min), extreme(f32::max));
            for (term, &real) in terms.iter_mut().zip(reals) {
                *term = grid.quantize(real) - i64::from(grid.zero_point);
            }
            *scale = grid.scale;
        }
        let mut sums = zeros(y.info.elements())?;
        pairing.accumulate(&x, &centered(self.weights, self.depth)?, &mut sums)?;

        let (bias, len) = (self.bias::<f64>()?, sums.len() / self.parts);
        for (index, (slot, &sum)) in y.stored::<f32>().iter_mut().zip(&sums).enumerate() {
            let scale = scales[index / len] * self.weight_scale(index);
            *slot = sum as i32 as f32 * scale + bias[index % bias.len()] as f32;
        }
        Ok(())
    }

    /// The bias, to be repeated along the output.
    fn bias<N: Number>(&self) -> Result<Vec<N>> {
        self.bias.map_or_else(|| Ok(vec![N::ZERO]), |bias| bias.numbers())
    }

    /// The scale of the weights behind an output element.
    fn weight_scale(&self, index: usize) -> f32 {
        self.weights.info.quantization().map_or(1.0, |all| all.scales()[index % all.scales().len()])
    }
}

/// Stored integers less their zero points, which change every `depth` elements.
fn centered(x: Input, depth: usize) -> Result<Vec<i64>> {
    let zero_points = x.info.quantization().map_or(&[0][..], |quantization| quantization.zero_points());
    let mut terms = zeros::<i64>(x.info.elements())?;
    let (depth, mut stored) = (depth.max(1), zeros::<i128>(depth.min(terms.len()))?);
    for (row, (terms, &zero)) in terms.chunks_exact_mut(depth).zip(zero_points.iter().cycle()).enumerate() {
        i128::load(&x, (row * depth).into(), &mut stored);
        terms.iter_mut().zip(&stored).for_each(|(term, &stored)| *term = stored as i64 - i64::from(zero));
    }
    Ok(terms)
}
