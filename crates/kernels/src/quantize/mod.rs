//! Conversions between `f32` and quantized bytes, and arithmetic on quantized bytes.
//!
//! One loop serves both `u8` and `i8`. Inverting the top bit of an `i8` adds 128 to it and makes it a `u8`. So
//! the loops XOR each byte with a *flip* (`0x80` for `i8`, and 0 for `u8`) as they load and store it, and add the
//! flip to the zero point.
//!
//! They take a *quad* of four vectors at a time, since that many `i32` narrow to one full vector of bytes. On
//! Arm, `neon` does the whole quads in cheaper instructions, and leaves these loops only the rest.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(not(target_arch = "aarch64"))]
mod neon {
    //! Other architectures leave all elements to the portable loops.

    use super::{ByteArithmetic, ByteQuantization, Extremes};

    pub use {none as dequantize, none as quantize};

    pub fn none<A, B>(_: &[A], _: ByteQuantization, _: &mut [B]) -> usize {
        0
    }

    pub fn range(_: &[f32]) -> (Extremes, usize) {
        (Extremes::NONE, 0)
    }

    pub fn arithmetic(_: &ByteArithmetic, _: &[u8], _: &[u8], _: &mut [u8]) -> usize {
        0
    }
}

use crate::Isa;
use crate::binary::Operator;
use crate::unary::round;
use crate::vector::lane_loop::lane_count;
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// What the bytes of a quantized tensor stand for: `scale * (stored - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ByteQuantization {
    /// The distance between neighbouring values.
    pub scale: f32,
    /// The stored value that stands for zero.
    pub zero_point: i32,
    /// Whether the bytes are `i8`.
    pub signed: bool,
}

impl ByteQuantization {
    /// The bits to invert in a stored byte to make it a `u8` in the same order.
    pub(crate) fn flip(&self) -> u8 {
        if self.signed { 0x80 } else { 0 }
    }

    /// The zero point of the flipped bytes.
    pub(crate) fn unsigned_zero_point(&self) -> i32 {
        self.zero_point + i32::from(self.flip())
    }
}

/// The least and the greatest of some numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extremes {
    /// The least, or ∞ if there are none.
    pub min: f32,
    /// The greatest, or -∞ if there are none.
    pub max: f32,
}

impl Extremes {
    /// Those of no numbers.
    const NONE: Self = Self { min: f32::INFINITY, max: f32::NEG_INFINITY };
}

/// The extremes of the elements that are not NaN.
pub fn range(isa: Isa, data: &[f32]) -> Extremes {
    let (so_far, done) = neon::range(data);
    if done == data.len() {
        return so_far;
    }
    dispatch!(isa, move s => extremes(s, so_far, &data[done..]))
}

/// The extremes that each lane has met so far.
#[derive(Clone, Copy)]
struct LaneExtremes<S: SimdToken> {
    min: S::F32,
    max: S::F32,
}

impl<S: SimdToken> LaneExtremes<S> {
    /// NaN changes nothing, since it compares false.
    #[inline(always)]
    fn include(&mut self, low: S::F32, high: S::F32) {
        self.min = S::F32::select(low.less_than(self.min), low, self.min);
        self.max = S::F32::select(self.max.less_than(high), high, self.max);
    }
}

#[inline(always)]
fn extremes<S: SimdToken>(s: S, so_far: Extremes, data: &[f32]) -> Extremes {
    let mut all = LaneExtremes::<S> { min: s.splat(so_far.min), max: s.splat(so_far.max) };
    // Four independent accumulators hide the latency of a comparison.
    let mut parts = [all; 4];
    let mut quads = data.chunks_exact(4 * S::LANES);
    for quad in &mut quads {
        for (index, part) in parts.iter_mut().enumerate() {
            let x = s.load(&quad[index * S::LANES..]);
            part.include(x, x);
        }
    }
    for rest in quads.remainder().chunks(S::LANES) {
        let x = s.load_or(rest, s.splat(f32::NAN));
        all.include(x, x);
    }
    for part in parts {
        all.include(part.min, part.max);
    }
    Extremes {
        min: all.min.across(S::F32::at_most).first_lane(),
        max: all.max.across(S::F32::at_least).first_lane(),
    }
}

/// Up to a quad of bytes, flipped and widened.
#[inline(always)]
fn load_quad<S: SimdToken>(s: S, from: &[u8], quantization: ByteQuantization) -> [S::I32; 4] {
    if from.len() >= 4 * S::LANES {
        return s.load_byte_quad(from, quantization.flip());
    }
    let mut quad = [s.splat_i32(quantization.flip().into()); 4];
    for (index, vector) in quad.iter_mut().enumerate() {
        *vector = *vector ^ s.load_bytes(&from[from.len().min(index * S::LANES)..]);
    }
    quad
}

/// Stores up to a quad of numbers that have been divided by the scale, and fit an `i32`: rounds them half to even,
/// adds the zero point, and saturates.
#[inline(always)]
fn store_quad<S: SimdToken>(s: S, scaled: [S::F32; 4], quantization: ByteQuantization, to: &mut [u8]) {
    let mut quad = [s.splat_i32(quantization.unsigned_zero_point()); 4];
    for (vector, scaled) in quad.iter_mut().zip(scaled) {
        *vector = *vector + scaled.round_to_i32();
    }
    if to.len() >= 4 * S::LANES {
        return s.store_byte_quad(quad, quantization.flip(), to);
    }
    let mut widest_quad = [0; 64];
    s.store_byte_quad(quad, quantization.flip(), &mut widest_quad);
    to.copy_from_slice(&widest_quad[..to.len()]);
}

/// Runs the body with the range of each whole quad of `len` elements, and then with that of the rest.
macro_rules! quads {
    ($s:ident, $len:expr, $range:ident => $body:block) => {{
        let len = $len;
        let quad_len = 4 * lane_count(&$s);
        let mut start = 0;
        while start + quad_len <= len {
            let $range = start..start + quad_len;
            $body
            start += quad_len;
        }
        if start < len {
            let $range = start..len;
            $body
        }
    }};
}

/// Divides by the scale, rounds half to even, adds the zero point and saturates. NaN becomes the least
/// stored value.
pub fn quantize(isa: Isa, from: &[f32], quantization: ByteQuantization, to: &mut [u8]) {
    /// A quotient of this size saturates whatever the zero point, and still fits an `i32`.
    const SATURATED: f32 = 256.0;

    let to = &mut to[..from.len()];
    let done = neon::quantize(from, quantization, to);
    let (from, to) = (&from[done..], &mut to[done..]);
    dispatch!(isa, move s => quads!(s, from.len(), range => {
        let from = &from[range.clone()];
        let (scale, least) = (s.splat(quantization.scale), s.splat(-SATURATED));
        let mut scaled = [scale; 4];
        for (index, scaled) in scaled.iter_mut().enumerate() {
            let x = s.load_up_to(&from[from.len().min(index * lane_count(&s))..]) / scale;
            *scaled = Floats::select(least.less_than(x), x, least).at_most(s.splat(SATURATED));
        }
        store_quad(s, scaled, quantization, &mut to[range]);
    }));
}

/// [`quantize`], with a scale and a zero point for each element. Where a zero point is not whole, the sum is rounded
/// down.
pub fn quantize_each(
    isa: Isa,
    from: &[f32],
    scales: &[f32],
    zero_points: &[f32],
    signed: bool,
    to: &mut [u8],
) {
    let unit = ByteQuantization { scale: 1.0, zero_point: 0, signed };
    let least = -f32::from(unit.flip());
    dispatch!(isa, move s => quads!(s, to.len(), range => {
        let (from, scales, zero_points) = (&from[range.clone()], &scales[range.clone()], &zero_points[range.clone()]);
        let (least, greatest) = (s.splat(least), s.splat(least + 255.0));
        let mut quad = [least; 4];
        for (index, stored) in quad.iter_mut().enumerate() {
            let start = from.len().min(index * lane_count(&s));
            let steps = s.load_up_to(&from[start..]) / s.load_up_to(&scales[start..]);
            let sum = round(s, steps) + s.load_up_to(&zero_points[start..]);
            let bounded = Floats::select(least.less_than(sum), sum, least).at_most(greatest);
            let nearest = bounded.round_to_i32().to_f32();
            *stored = Floats::select(bounded.less_than(nearest), nearest - s.splat(1.0), nearest);
        }
        store_quad(s, quad, unit, &mut to[range]);
    }));
}

/// Writes the numbers that the bytes of `from` stand for.
pub fn dequantize(isa: Isa, from: &[u8], quantization: ByteQuantization, to: &mut [f32]) {
    let to = &mut to[..from.len()];
    let done = neon::dequantize(from, quantization, to);
    let (from, to) = (&from[done..], &mut to[done..]);
    dispatch!(isa, move s => quads!(s, from.len(), range => {
        let to = &mut to[range.clone()];
        for (index, bytes) in load_quad(s, &from[range], quantization).into_iter().enumerate() {
            let start = to.len().min(index * lane_count(&s));
            let centered = bytes - s.splat_i32(quantization.unsigned_zero_point());
            (centered.to_f32() * s.splat(quantization.scale)).store_up_to(&mut to[start..]);
        }
    }));
}

/// A sum, difference or product of quantized bytes, in one pass. Each of the three tensors has its own scale and
/// zero point.
#[derive(Clone, Copy, Debug)]
pub struct ByteArithmetic {
    a: ByteQuantization,
    b: ByteQuantization,
    result: ByteQuantization,
    formula: Formula,
}

/// The result divided by its scale, where `a` and `b` are the flipped bytes of the operands.
#[derive(Clone, Copy, Debug)]
enum Formula {
    /// `a * a_factor + (b * b_factor + offset)`, where the offset takes out both zero points.
    Sum { a_factor: f32, b_factor: f32, offset: f32 },
    /// `(a - a_zero_point) * (b - b_zero_point) * factor`
    Product { factor: f32 },
}

impl ByteArithmetic {
    /// `None` for other operators, and for scales so far apart that a stored result could be off by more than one.
    pub fn new(
        operator: Operator,
        a: ByteQuantization,
        b: ByteQuantization,
        result: ByteQuantization,
    ) -> Option<Self> {
        /// With larger factors, the terms' rounding errors in `f32` would show in the result.
        const MAX_FACTOR: f32 = 1024.0;

        let factor = |scale: f64| {
            let factor = (scale / f64::from(result.scale)) as f32;
            (factor.abs() <= MAX_FACTOR).then_some(factor)
        };
        let (a_scale, b_scale) = (f64::from(a.scale), f64::from(b.scale));
        let sum = |a_factor: f32, b_factor: f32| {
            let (a_zero, b_zero) = (a.unsigned_zero_point() as f32, b.unsigned_zero_point() as f32);
            Formula::Sum { a_factor, b_factor, offset: -(a_zero * a_factor + b_zero * b_factor) }
        };
        let formula = match operator {
            Operator::Add => sum(factor(a_scale)?, factor(b_scale)?),
            Operator::Sub => sum(factor(a_scale)?, factor(-b_scale)?),
            Operator::Mul => Formula::Product { factor: factor(a_scale * b_scale)? },
            _ => return None,
        };
        Some(Self { a, b, result, formula })
    }

    /// Combines as many elements of `a` and `b` as `to` has room for.
    pub fn apply(self, isa: Isa, a: &[u8], b: &[u8], to: &mut [u8]) {
        let (a, b) = (&a[..to.len()], &b[..to.len()]);
        let done = neon::arithmetic(&self, a, b, to);
        let (a, b, to) = (&a[done..], &b[done..], &mut to[done..]);
        let a_zero = self.a.unsigned_zero_point() as f32;
        let b_zero = self.b.unsigned_zero_point() as f32;
        // Evaluates the expression for each pair of vectors, which hold the flipped bytes as floats.
        macro_rules! each {
            ($s:ident, $a:ident, $b:ident => $scaled:expr) => {
                quads!($s, to.len(), range => {
                    let a_quad = load_quad($s, &a[range.clone()], self.a);
                    let b_quad = load_quad($s, &b[range.clone()], self.b);
                    let mut scaled = [$s.splat(0.0); 4];
                    for (index, scaled) in scaled.iter_mut().enumerate() {
                        let ($a, $b) = (a_quad[index].to_f32(), b_quad[index].to_f32());
                        *scaled = $scaled;
                    }
                    store_quad($s, scaled, self.result, &mut to[range]);
                })
            };
        }
        dispatch!(isa, move s => match self.formula {
            Formula::Product { factor } => {
                each!(s, a, b => (a - s.splat(a_zero)) * (b - s.splat(b_zero)) * s.splat(factor))
            }
            Formula::Sum { a_factor, b_factor, offset } => {
                let (a_factor, b_factor, offset) = (s.splat(a_factor), s.splat(b_factor), s.splat(offset));
                each!(s, a, b => Floats::mul_add(a, a_factor, Floats::mul_add(b, b_factor, offset)))
            }
        });
    }
}
