//! The roundings of an LSTM in fixed-point arithmetic, as loops that the compiler vectorises.

use std::ops::RangeInclusive;

use crate::Isa;
use crate::vector::dispatch;

/// A real factor for each column: `mantissa * 2^(exponent - 31)`.
#[derive(Clone, Copy, Debug)]
pub struct Multipliers<'a> {
    /// The mantissas.
    pub mantissas: &'a [i32],
    /// The exponents, which are taken within -31 to 30.
    pub exponents: &'a [i32],
}

/// `sums += terms * multipliers`, kept within `range`.
///
/// Each product is rounded twice: halves up as it is divided by `2^31`, and then halves away from zero as it is
/// shifted by a negative exponent.
pub fn add_rescaled(
    isa: Isa,
    sums: &mut [i32],
    terms: &[i32],
    multipliers: Multipliers<'_>,
    range: RangeInclusive<i32>,
) {
    let len = sums.len();
    let (terms, mantissas, exponents) =
        (&terms[..len], &multipliers.mantissas[..len], &multipliers.exponents[..len]);
    let (least, greatest) = (i64::from(*range.start()), i64::from(*range.end()));
    dispatch!(isa, move _s => for at in 0..len {
        let product = i64::from(terms[at]) * i64::from(mantissas[at]);
        let exponent = i64::from(exponents[at].clamp(-31, 30));
        let shift = 31 - exponent;
        // Both roundings fit into one shift. The first adds a half of 2^31; the second takes a whole one off a
        // negative number, so that its halves go down.
        let first_rounding = if product < 0 { -(1 << 30) } else { 1 << 30 };
        let offset = (1 << (shift - 1)) + if exponent < 0 { first_rounding } else { 0 };
        sums[at] = (i64::from(sums[at]) + ((product + offset) >> shift)).max(least).min(greatest) as i32;
    });
}

/// `cell = (forget * cell) >> 15 + (input * candidate) >> (15 + integer_bits)`, kept within `range`.
///
/// Each shift rounds halves away from zero. The gates must fit in 16 bits, and `integer_bits` be at most 15.
pub fn update_integer_cell(
    isa: Isa,
    cell: &mut [i16],
    [forget, input, candidate]: [&[i32]; 3],
    integer_bits: u32,
    range: RangeInclusive<i16>,
) {
    let len = cell.len();
    let (forget, input, candidate) = (&forget[..len], &input[..len], &candidate[..len]);
    let (least, greatest) = (i32::from(*range.start()), i32::from(*range.end()));
    dispatch!(isa, move _s => for at in 0..len {
        let kept = rounding_shift(forget[at] * i32::from(cell[at]), 15);
        let added = rounding_shift(input[at] * candidate[at], 15 + integer_bits);
        cell[at] = (kept + added).max(least).min(greatest) as i16;
    });
}

#[inline(always)]
fn rounding_shift(x: i32, bits: u32) -> i32 {
    (x + (1 << (bits - 1)) - i32::from(x < 0)) >> bits
}
