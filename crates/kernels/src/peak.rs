//! A loop of nothing but multiply-adds, which shows how fast a core can be.

use std::hint::black_box;

use crate::Isa;
use crate::vector::{Floats, SimdToken, dispatch};

/// Enough independent sums to fill every pipeline, and few enough to stay in registers.
const SUMS: usize = if cfg!(target_arch = "aarch64") { 24 } else { 12 };

/// Does `rounds` rounds of `f32` multiply-adds in registers, and returns the number of floating-point
/// operations: two for each multiply-add.
pub fn multiply_adds(isa: Isa, rounds: usize) -> usize {
    dispatch!(isa, s => spin(s, rounds));
    2 * SUMS * isa.lanes() * rounds
}

#[inline(always)]
fn spin<S: SimdToken>(s: S, rounds: usize) {
    // Hiding the values from the compiler keeps it from working out the result.
    let factor = s.splat(black_box(0.0));
    let mut sums = black_box([s.splat(1.0); SUMS]);
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, *sum);
        }
    }
    black_box(sums);
}
