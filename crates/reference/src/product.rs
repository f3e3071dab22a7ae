//! The arithmetic that convolutions and matrix products share.
//!
//! Each is a sum of products of inputs and weights, plus a bias. The layer supplies the geometry, which says what
//! is multiplied with what, as a [`ProductGeometry`]. This module supplies the number formats:
//!
//! | Input | Weights | Terms | Output |
//! |---|---|---|---|
//! | Float | Float | `f64` | The sum plus the bias, rounded once |
//! | Integer | Integer | `i64`, less their zero points | The sum with the bias, requantized or as it is |
//! | `f32` | Quantized | The same, after the input is quantized by its range | `sum * scales + bias`, in `f32` |
//!
//! `docs/numerics.md` defines each to the last bit.

use bytemuck::Pod;
use inferrite_core::Result;
use inferrite_core::quantized::{QuantParams, product_multiplier};

use crate::memory::try_zeros;
use crate::number::WideNumber;
use crate::tensor::{InputTensor, OutputTensor};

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

/// The dot product of two rows of the same length.
#[inline]
pub fn dot<T: Term>(a: &[T], b: &[T]) -> T {
    // It keeps four partial sums, so that the CPU need not finish one addition before it starts the next.
    let (a_chunks, a_rest) = a.as_chunks::<4>();
    let (b_chunks, b_rest) = b.as_chunks::<4>();
    let mut partial = [T::zeroed(); 4];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        partial = [0, 1, 2, 3].map(|i| partial[i].plus(a[i].times(b[i])));
    }
    let sum = partial[0].plus(partial[1]).plus(partial[2].plus(partial[3]));
    a_rest.iter().zip(b_rest).fold(sum, |sum, (a, b)| sum.plus(a.times(*b)))
}

/// Which input elements are multiplied with which weights, for each output element.
pub trait ProductGeometry {
    /// Adds each output element's products to its entry in `sums`. All three slices are whole tensors.
    fn accumulate<T: Term>(&self, x: &[T], weights: &[T], sums: &mut [T]) -> Result<()>;
}

/// The inputs of a convolution or a matrix product.
#[derive(Clone, Copy)]
pub struct ProductInputs<'a> {
    pub x: InputTensor<'a>,
    pub weights: InputTensor<'a>,
    pub bias: Option<InputTensor<'a>>,
}

/// A product whose output has its channels last, so that the bias and the weights' scales repeat along it.
pub struct Product<'a, G> {
    pub inputs: ProductInputs<'a>,
    pub geometry: G,
    /// The weights are stored as one row of this length for each output channel in turn.
    pub weights_per_channel: usize,
    /// For a float input with quantized weights: how many equal parts of the input get a scale of their own. Each
    /// gives the same part of the output.
    pub dynamic_range_parts: usize,
}

impl<G: ProductGeometry> Product<'_, G> {
    pub fn compute(&self, y: &mut OutputTensor) -> Result<()> {
        if !self.inputs.x.info.dtype().is_float() {
            self.in_integers(y)
        } else if self.inputs.weights.info.is_quantized() {
            self.with_dynamic_range(y)
        } else {
            self.in_floats(y)
        }
    }

    fn in_floats(&self, y: &mut OutputTensor) -> Result<()> {
        let mut sums = try_zeros::<f64>(y.info.elements())?;
        self.geometry.accumulate(&self.inputs.x.read_all()?, &self.inputs.weights.read_all()?, &mut sums)?;
        for (sum, bias) in sums.iter_mut().zip(self.bias::<f64>()?.iter().cycle()) {
            *sum += bias;
        }
        y.write(0, &sums);
        Ok(())
    }

    fn in_integers(&self, y: &mut OutputTensor) -> Result<()> {
        let ProductInputs { x, weights, .. } = self.inputs;
        let x_terms = subtract_zero_points(x, x.info.elements())?;
        let weight_terms = subtract_zero_points(weights, self.weights_per_channel)?;
        let mut sums = try_zeros::<i64>(y.info.elements())?;
        for (sum, &bias) in sums.iter_mut().zip(self.bias::<i128>()?.iter().cycle()) {
            *sum = bias as i64;
        }
        self.geometry.accumulate(&x_terms, &weight_terms, &mut sums)?;

        let wraps_in_i32 = x.info.dtype().size() == 1 && weights.info.dtype().size() == 1;
        for (index, &sum) in sums.iter().enumerate() {
            let sum = if wraps_in_i32 { i64::from(sum as i32) } else { sum };
            let stored = match (x.quant_params, y.quant_params) {
                (Some(input), Some(output)) => output
                    .requantize(sum, product_multiplier(input.scale, self.weight_scale(index), output.scale)),
                _ => sum,
            };
            y.write(index, &[i128::from(stored)]);
        }
        Ok(())
    }

    fn with_dynamic_range(&self, y: &mut OutputTensor) -> Result<()> {
        let reals = self.inputs.x.stored::<f32>();
        let inputs_per_part = (reals.len() / self.dynamic_range_parts).max(1);
        let mut x_terms = try_zeros::<i64>(reals.len())?;
        let mut input_scales = try_zeros::<f32>(self.dynamic_range_parts)?;
        for (part, (reals, terms)) in
            reals.chunks(inputs_per_part).zip(x_terms.chunks_mut(inputs_per_part)).enumerate()
        {
            input_scales[part] = quantize_by_range(reals, terms);
        }
        let weight_terms = subtract_zero_points(self.inputs.weights, self.weights_per_channel)?;
        let mut sums = try_zeros(y.info.elements())?;
        self.geometry.accumulate(&x_terms, &weight_terms, &mut sums)?;

        let bias = self.bias::<f64>()?;
        let outputs_per_part = sums.len() / self.dynamic_range_parts;
        for (index, (slot, &sum)) in y.stored::<f32>().iter_mut().zip(&sums).enumerate() {
            let scale = input_scales[index / outputs_per_part] * self.weight_scale(index);
            *slot = sum as i32 as f32 * scale + bias[index % bias.len()] as f32;
        }
        Ok(())
    }

    /// The bias of each channel, or a single zero if there is none. Either way, it repeats along the output.
    fn bias<N: WideNumber>(&self) -> Result<Vec<N>> {
        match self.inputs.bias {
            Some(bias) => bias.read_all(),
            None => Ok(vec![N::ZERO]),
        }
    }

    /// The scale of the weights that made the output element at `index`.
    fn weight_scale(&self, index: usize) -> f32 {
        let Some(quantization) = self.inputs.weights.info.quantization() else { return 1.0 };
        quantization.scales()[index % quantization.scales().len()]
    }
}

/// Quantizes `reals` to 8 bits that cover their range. It writes them less their zero point, and
/// returns the scale.
fn quantize_by_range(reals: &[f32], terms: &mut [i64]) -> f32 {
    let least = reals.iter().copied().fold(0.0, f32::min);
    let greatest = reals.iter().copied().fold(0.0, f32::max);
    let params = QuantParams::covering(least, greatest);
    for (term, &real) in terms.iter_mut().zip(reals) {
        *term = params.quantize(real) - i64::from(params.zero_point);
    }
    params.scale
}

/// A tensor's stored integers less their zero points, of which each row of `row_len` elements takes the next.
fn subtract_zero_points(tensor: InputTensor, row_len: usize) -> Result<Vec<i64>> {
    let zero_points = tensor.info.quantization().map_or(&[0][..], |quantization| quantization.zero_points());
    let mut terms = try_zeros::<i64>(tensor.info.elements())?;
    if terms.is_empty() {
        return Ok(terms);
    }
    let mut stored = try_zeros::<i128>(row_len)?;
    for (row, terms) in terms.chunks_exact_mut(row_len).enumerate() {
        let zero_point = i64::from(zero_points[row % zero_points.len()]);
        tensor.read(row * row_len, &mut stored);
        terms.iter_mut().zip(&stored).for_each(|(term, &stored)| *term = stored as i64 - zero_point);
    }
    Ok(terms)
}
