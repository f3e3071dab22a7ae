//! The parts of one step of an LSTM, a GRU or a plain RNN.
//!
//! A step is a product, and then a few passes over rows that stay in the first-level cache. The passes are separate
//! because each vector's activations are one long chain of dependent instructions: a short pass lets the CPU overlap
//! its vectors. Activations themselves are [`unary`](crate::unary)'s.
//!
//! Each pass takes as many elements as its first slice has, which it updates in place.

mod fixed_point;
mod row_product;
mod strips;

pub use fixed_point::{Multipliers, add_rescaled, update_integer_cell};
pub use row_product::{ROW_PRODUCT_VECTORS, multiply_row};
pub use strips::Strips;

use crate::Isa;
use crate::vector::{Floats, InOut, dispatch};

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
    update!(isa, sums, [a, b], |sum| a.mul_add(b, sum));
}

/// An LSTM's `cell = forget * cell + input * candidate`.
pub fn update_cell(isa: Isa, cell: &mut [f32], forget: &[f32], input: &[f32], candidate: &[f32]) {
    update!(isa, cell, [forget, input, candidate], |cell| cell.mul_add(forget, input * candidate));
}

/// A GRU's `hidden = update * (hidden - candidate) + candidate`.
pub fn update_hidden(isa: Isa, hidden: &mut [f32], update: &[f32], candidate: &[f32]) {
    update!(isa, hidden, [update, candidate], |hidden| (hidden - candidate).mul_add(update, candidate));
}
