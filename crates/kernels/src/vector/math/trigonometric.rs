//! The trigonometric functions and their inverses.
//!
//! `sin`, `cos` and `tan` write `|x|` as `n * π/2 + r`, with `n` an integer and `r` within about `π/4`. Each result
//! is then made of `sin(r)` and `cos(r)`, as `n`'s two lowest bits say.

use std::f32::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::{MANTISSA_BITS, Polynomial, abs, by_sign, square_for_series, times_sign};
use crate::vector::{Addend, Floats, Ints, SimdToken};

/// An angle in the form `n * π/2 + r`.
struct Quadrant<S: SimdToken> {
    /// Its low bits are those of `n`.
    n: S::I32,
    is_even: S::Mask,
    sin_r: S::F32,
    cos_r: S::F32,
}

impl<S: SimdToken> Quadrant<S> {
    /// Reduces an angle that is not negative, by subtracting `n * π/2` a part at a time.
    #[inline(always)]
    fn of(s: S, angle: S::F32) -> Self {
        /// Adding this rounds to an integer, and leaves that in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        /// The greatest angle for which the parts are precise enough.
        const LIMIT: f32 = 1_048_576.0;
        const PARTS: &[f32] = &[FRAC_PI_2, -4.371139e-8, -1.7151245e-15];
        /// All but the last have 12 bits, like `n`, so that their products are exact without a fused multiply.
        const SHORT_PARTS: &[f32] = &[1.5708008, -4.4535846e-6, -8.706138e-10, 6.223372e-14];
        const SHORT_LIMIT: f32 = 6400.0;
        // Both reach 0.83, since `n` can be one off near the middle between two multiples.
        const SIN: &Polynomial<3> = &Polynomial::new([-0.00019473335, 0.008331838, -0.1666665]);
        const COS: &Polynomial<5> = &Polynomial::new([2.4392233e-5, -0.0013886951, 0.041666638, -0.5, 1.0]);

        let rounded = angle.mul_add(s.splat(FRAC_2_PI), s.addend(&const { Addend::new(ROUNDER) }));
        let multiple = rounded - s.splat(ROUNDER);
        let (parts, limit) = if S::FUSED { (PARTS, LIMIT) } else { (SHORT_PARTS, SHORT_LIMIT) };
        let (mut n, mut r) = (rounded.to_bits(), angle);
        for &part in parts {
            r = multiple.mul_add(s.splat(-part), r);
        }
        if s.any(s.splat(limit).less_than(angle)) {
            let [mut angles, mut multiples, mut rests] = [[0.0; 16]; 3];
            angle.store(&mut angles);
            rounded.store(&mut multiples);
            r.store(&mut rests);
            reduce_huge_angles(&angles[..S::LANES], limit, &mut multiples, &mut rests);
            (n, r) = (s.load(&multiples).to_bits(), s.load(&rests));
        }
        let square = square_for_series(s, r);
        let is_even = (n & s.splat_i32(1)).to_f32().equals(s.splat(0.0));
        Self { n, is_even, sin_r: SIN.odd_series(s, r, square), cos_r: COS.at(s, square) }
    }
}

/// Payne and Hanek's reduction, for the finite angles above `limit`, which is at least 2⁹. It writes `n` as the bits
/// of an element of `multiples`, and `r` to `rests`.
///
/// An angle is a 24-bit integer times a power of two. In its product with `2/π`, the earlier bits of that constant
/// give only whole turns, and the later ones are negligible. So the exponent picks a window of them.
#[cold]
#[inline(never)]
fn reduce_huge_angles(angles: &[f32], limit: f32, multiples: &mut [f32], rests: &mut [f32]) {
    /// `2/π`, with 16 bits before the point.
    const BITS: &[u8; 30] = b"\x00\x00\xa2\xf9\x83\x6e\x4e\x44\x15\x29\xfc\x27\x57\xd1\xf5\x34\
                              \xdd\xc0\xdb\x62\x95\x99\x3c\x43\x90\x41\xfe\x51\x63\xab";
    /// The biased exponent whose window starts at the first of those bits: that of 2⁹.
    const FIRST_EXPONENT: u32 = 136;
    const LEADING_ONE: u32 = 1 << MANTISSA_BITS;
    /// The angle that a unit of the fraction stands for.
    const UNIT: f64 = std::f64::consts::FRAC_PI_2 / (1u128 << 64) as f64;

    for ((&angle, multiple), rest) in angles.iter().zip(multiples).zip(rests) {
        if angle > limit && angle.is_finite() {
            let start = (angle.to_bits() >> MANTISSA_BITS) - FIRST_EXPONENT;
            let bytes = bytemuck::pod_read_unaligned(&BITS[start as usize / 8..][..16]);
            let window = u128::from_be_bytes(bytes) << (start % 8);
            let integer = (angle.to_bits() % LEADING_ONE) | LEADING_ONE;
            // The angle in quadrants, with two bits before the point.
            let quadrants = (window.wrapping_mul(integer.into()) >> 64) as u64;
            // As a signed number, the fraction is the distance from the nearest multiple.
            let fraction = (quadrants << 2) as i64;
            *multiple = f32::from_bits((quadrants >> 62) as u32 + u32::from(fraction < 0));
            *rest = (fraction as f64 * UNIT) as f32;
        }
    }
}

#[inline(always)]
pub(crate) fn sin<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let Quadrant { n, is_even, sin_r, cos_r } = Quadrant::of(s, abs(s, x));
    // It is negative in quadrants 2 and 3.
    let sign = (n.shift_left(30) ^ x.to_bits()).as_f32();
    times_sign(s, S::F32::select(is_even, sin_r, cos_r), sign)
}

#[inline(always)]
pub(crate) fn cos<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let Quadrant { n, is_even, sin_r, cos_r } = Quadrant::of(s, abs(s, x));
    // It is the sine of the next quadrant.
    let sign = (n + s.splat_i32(1)).shift_left(30).as_f32();
    times_sign(s, S::F32::select(is_even, cos_r, sin_r), sign)
}

#[inline(always)]
pub(crate) fn tan<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let Quadrant { n, is_even, sin_r, cos_r } = Quadrant::of(s, abs(s, x));
    // In odd quadrants it is `-cos(r) / sin(r)`.
    let ratio = S::F32::select(is_even, sin_r, cos_r) / S::F32::select(is_even, cos_r, sin_r);
    let sign = (n.shift_left(31) ^ x.to_bits()).as_f32();
    times_sign(s, ratio, sign)
}

/// What `asin` and `acos` share: whether `|x|` is above a half, and then `acos(|x|) / 2`, or else `asin(|x|)`.
#[inline(always)]
fn reduced_arcsine<S: SimdToken>(s: S, x: S::F32) -> (S::Mask, S::F32) {
    /// For arguments up to a half.
    const SERIES: &Polynomial<5> =
        &Polynomial::new([0.042158306, 0.024184778, 0.04546915, 0.074953094, 0.16666752]);

    let (size, half) = (abs(s, x), s.splat(0.5));
    let is_steep = half.less_than(size);
    // `acos(x) / 2` is `asin(√((1 - x) / 2))`. Beyond 1, that root is NaN.
    let steep_square = size.mul_add(s.splat(-0.5), half);
    let argument = S::F32::select(is_steep, steep_square.sqrt(), size);
    (
        is_steep,
        SERIES.odd_series(s, argument, S::F32::select(is_steep, steep_square, square_for_series(s, x))),
    )
}

#[inline(always)]
pub(crate) fn asin<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let (is_steep, angle) = reduced_arcsine(s, x);
    times_sign(s, S::F32::select(is_steep, angle.mul_add(s.splat(-2.0), s.splat(FRAC_PI_2)), angle), x)
}

#[inline(always)]
pub(crate) fn acos<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let (is_steep, angle) = reduced_arcsine(s, x);
    let angle = times_sign(s, angle, x);
    let if_steep = angle.mul_add(s.splat(2.0), by_sign(s, x, s.splat(PI), s.splat(0.0)));
    S::F32::select(is_steep, if_steep, s.splat(FRAC_PI_2) - angle)
}

/// `atan(ratio)` for a ratio from 0 to 1, or `atan(1 / ratio)` where `is_inverted`.
#[inline(always)]
fn arctangent_of_ratio<S: SimdToken>(s: S, ratio: S::F32, is_inverted: S::Mask) -> S::F32 {
    const SERIES: &Polynomial<8> = &Polynomial::new([
        0.0029203598,
        -0.01636652,
        0.043209426,
        -0.075519934,
        0.10665893,
        -0.14211024,
        0.19993769,
        -0.33333153,
    ]);

    let angle = SERIES.odd_series(s, ratio, square_for_series(s, ratio));
    S::F32::select(is_inverted, s.splat(FRAC_PI_2) - angle, angle)
}

#[inline(always)]
pub(crate) fn atan<S: SimdToken>(s: S, x: S::F32) -> S::F32 {
    let (size, one) = (abs(s, x), s.splat(1.0));
    let is_inverted = one.less_than(size);
    // At the bound, the result has reached `π/2`.
    let ratio = S::F32::select(is_inverted, one / size.at_most(s.splat(1e10)), size);
    times_sign(s, arctangent_of_ratio(s, ratio, is_inverted), x)
}

/// The angle of the point `(x, y)`, with C's results for zeros and infinities.
#[inline(always)]
pub(crate) fn atan2<S: SimdToken>(s: S, y: S::F32, x: S::F32) -> S::F32 {
    let (height, width, zero, one) = (abs(s, y), abs(s, x), s.splat(0.0), s.splat(1.0));
    let select = S::F32::select;
    let is_inverted = width.less_than(height);
    let ratio = select(is_inverted, width, height) / select(is_inverted, height, width);
    // Dividing two zeros or two infinities has given NaN.
    let ratio = select(width.equals(height), select(width.equals(zero), zero, one), ratio);
    let angle = arctangent_of_ratio(s, ratio, is_inverted);
    // The sign of `x` goes by way of 1, so that -0 counts as negative.
    times_sign(s, by_sign(s, times_sign(s, one, x), s.splat(PI) - angle, angle), y)
}
