//! The parts of one step of an LSTM, a GRU or a plain RNN.
//!
//! A step is a product, and then a few passes over rows that stay in the first-level cache. Any cell can be put
//! together from the passes here and the activations in [`unary`](crate::unary). The most common one also has a kernel
//! of its own, [`standard_lstm`].
//!
//! Each pass takes as many elements as its first slice has, which it updates in place.

mod fixed_point;
mod row_product;
mod strips;

pub use fixed_point::{Multipliers, add_rescaled, update_integer_cell};
pub use row_product::{ROW_PRODUCT_VECTORS, multiply_row};
pub use strips::Strips;

use crate::Isa;
use crate::product::Clamp;
use crate::vector::{Floats, InOut, SimdToken, dispatch, lanes, math};

/// Replaces each vector `$x` of `$data`, given the vectors at the same place in other slices.
macro_rules! update {
    ($isa:ident, $data:ident, [$($other:ident),*], |$x:ident| $result:expr) => {
        dispatch!($isa, move s => InOut::in_place($data).map_with(
            s,
            [$($other),*],
            0.0,
            #[inline(always)]
            |$x, [$($other),*]| $result,
        ))
    };
}

/// `sums += terms`
pub fn add(isa: Isa, sums: &mut [f32], terms: &[f32]) {
    update!(isa, sums, [terms], |sum| sum + terms);
}

/// `data *= factors`
pub fn multiply(isa: Isa, data: &mut [f32], factors: &[f32]) {
    update!(isa, data, [factors], |x| x * factors);
}

/// `sums += a * b`
pub fn add_products(isa: Isa, sums: &mut [f32], a: &[f32], b: &[f32]) {
    update!(isa, sums, [a, b], |sum| Floats::mul_add(a, b, sum));
}

/// An LSTM's `cell = forget * cell + input * candidate`.
pub fn update_cell(isa: Isa, cell: &mut [f32], forget: &[f32], input: &[f32], candidate: &[f32]) {
    update!(isa, cell, [forget, input, candidate], |cell| Floats::mul_add(cell, forget, input * candidate));
}

/// A GRU's `hidden = update * (hidden - candidate) + candidate`.
pub fn update_hidden(isa: Isa, hidden: &mut [f32], update: &[f32], candidate: &[f32]) {
    update!(isa, hidden, [update, candidate], |hidden| Floats::mul_add(
        hidden - candidate,
        update,
        candidate
    ));
}

/// All that follows the products in a step of an LSTM with four gates, sigmoids and `tanh`.
///
/// `recurrent` and `input` hold the two products, for the input, output and forget gates and then the candidate. This
/// updates `cell`, keeps that within `bounds`, and writes `result`.
pub fn standard_lstm(
    isa: Isa,
    cell: &mut [f32],
    recurrent: &[f32],
    input: &[f32],
    bounds: Clamp,
    result: &mut [f32],
) {
    dispatch!(isa, move s => standard_lstm_with(s, cell, recurrent, input, bounds, result));
}

#[inline(always)]
fn standard_lstm_with<S: SimdToken>(
    s: S,
    cell: &mut [f32],
    recurrent: &[f32],
    input: &[f32],
    bounds: Clamp,
    result: &mut [f32],
) {
    let units = cell.len();
    let result = &mut result[..units];
    let gate = |gate: usize| (&recurrent[gate * units..][..units], &input[gate * units..][..units]);
    let (input_gate, output_gate, forget_gate, candidate) = (gate(0), gate(1), gate(2), gate(3));
    macro_rules! sum {
        ($at:ident, $gate:ident) => {{
            let (recurrent, input) = $gate;
            $at.load(recurrent) + $at.load(input)
        }};
    }
    // Dividing by a sigmoid's reciprocal spares a multiplication. In one pass, each vector would be a chain of
    // dependent instructions too long for the CPU to overlap with the next vector's.
    lanes!(s, units, at => {
        let kept = at.load(cell) / math::logistic_divisor(s, sum!(at, forget_gate));
        let added = math::tanh(s, sum!(at, candidate)) / math::logistic_divisor(s, sum!(at, input_gate));
        at.store(math::clamp(s, kept + added, bounds.min, bounds.max), cell);
    });
    lanes!(s, units, at => {
        at.store(math::tanh(s, at.load(cell)) / math::logistic_divisor(s, sum!(at, output_gate)), result);
    });
}
