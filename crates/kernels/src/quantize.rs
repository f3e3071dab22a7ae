//! Conversions between `f32` and 8-bit grids, and arithmetic on those grids.

use crate::Isa;
use crate::binary::Operator;
use crate::vector::steps::width;
use crate::vector::{Floats, Ints, Simd, dispatch};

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
    /// The bits to invert in a stored byte to make it count up from the least stored value.
    pub fn flip(&self) -> u8 {
        if self.signed { 0x80 } else { 0 }
    }

    /// The zero point, counted from the least stored value.
    fn zero(&self) -> i32 {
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

/// The extremes of the elements that are not NaN.
pub fn range(isa: Isa, data: &[f32]) -> Extremes {
    let (min, max) = dispatch!(isa, move s => extremes(s, data));
    Extremes { min, max }
}

#[inline(always)]
fn extremes<S: Simd>(s: S, data: &[f32]) -> (f32, f32) {
    #[inline(always)]
    fn widen<S: Simd>([least, greatest]: &mut [S::F32; 2], low: S::F32, high: S::F32) {
        *least = S::F32::select(low.less_than(*least), low, *least);
        *greatest = S::F32::select(greatest.less_than(high), high, *greatest);
    }
    let mut all = [s.splat(f32::INFINITY), s.splat(f32::NEG_INFINITY)];
    let (mut found, mut quads) = ([all; 4], data.chunks_exact(4 * S::LANES));
    for quad in &mut quads {
        for (index, found) in found.iter_mut().enumerate() {
            let x = s.load(&quad[index * S::LANES..]);
            widen::<S>(found, x, x);
        }
    }
    for rest in quads.remainder().chunks(S::LANES) {
        let x = s.load_or(rest, s.splat(f32::NAN));
        widen::<S>(&mut all, x, x);
    }
    for [least, greatest] in found {
        widen::<S>(&mut all, least, greatest);
    }
    (all[0].across(S::F32::at_most).first_lane(), all[1].across(S::F32::at_least).first_lane())
}

/// The bytes of up to four vectors, counted from the least stored value.
#[inline(always)]
fn load_quad<S: Simd>(s: S, from: &[u8], grid: ByteQuantization) -> [S::I32; 4] {
    if from.len() >= 4 * S::LANES {
        return s.load_byte_quad(from, grid.flip());
    }
    let mut quad = [s.splat_i32(grid.flip().into()); 4];
    for (index, vector) in quad.iter_mut().enumerate() {
        *vector = *vector ^ s.load_bytes(&from[from.len().min(index * S::LANES)..]);
    }
    quad
}

/// Rounds steps from zero, which must fit an `i32`, half to even. Then offsets, saturates and stores them.
#[inline(always)]
fn store_quad<S: Simd>(s: S, steps: [S::F32; 4], grid: ByteQuantization, to: &mut [u8]) {
    let mut quad = [s.splat_i32(grid.zero()); 4];
    for (vector, steps) in quad.iter_mut().zip(steps) {
        *vector = *vector + steps.round_to_i32();
    }
    if to.len() >= 4 * S::LANES {
        return s.store_byte_quad(quad, grid.flip(), to);
    }
    let mut bytes = [0; 64];
    s.store_byte_quad(quad, grid.flip(), &mut bytes);
    to.copy_from_slice(&bytes[..to.len()]);
}

/// Runs the body with the range of each four vectors of `len` elements, and then of the rest.
macro_rules! quads {
    ($s:ident, $len:expr, $range:ident => $body:block) => {{
        let (len, step, mut start) = ($len, 4 * width(&$s), 0);
        while start + step <= len {
            let $range = start..start + step;
            $body
            start += step;
        }
        if start < len {
            let $range = start..len;
            $body
        }
    }};
}

/// Divides by the scale, rounds half to even, offsets and saturates. NaN becomes the least stored value.
pub fn quantize(isa: Isa, from: &[f32], grid: ByteQuantization, to: &mut [u8]) {
    let to = &mut to[..from.len()];
    dispatch!(isa, move s => quads!(s, from.len(), range => {
        let (from, low, mut steps) = (&from[range.clone()], s.splat(-256.0), [s.splat(grid.scale); 4]);
        for (index, steps) in steps.iter_mut().enumerate() {
            let x = s.load_up_to(&from[from.len().min(index * width(&s))..]) / *steps;
            *steps = Floats::select(low.less_than(x), x, low).at_most(s.splat(256.0));
        }
        store_quad(s, steps, grid, &mut to[range]);
    }));
}

/// The numbers that bytes stand for.
pub fn dequantize(isa: Isa, from: &[u8], grid: ByteQuantization, to: &mut [f32]) {
    let to = &mut to[..from.len()];
    dispatch!(isa, move s => quads!(s, from.len(), range => {
        let to = &mut to[range.clone()];
        for (index, bytes) in load_quad(s, &from[range], grid).into_iter().enumerate() {
            let start = to.len().min(index * width(&s));
            ((bytes - s.splat_i32(grid.zero())).to_f32() * s.splat(grid.scale)).store_up_to(&mut to[start..]);
        }
    }));
}

/// A sum, difference or product of bytes on two grids, stored on a third.
#[derive(Clone, Copy, Debug)]
pub struct ByteArithmetic {
    grids: [ByteQuantization; 3],
    /// What turns each operand's steps into the result's; for a product, the first does it for both.
    factors: [f32; 2],
    product: bool,
}

impl ByteArithmetic {
    /// `None` for other operators, and for scales so far apart that results could be off by more than a step.
    pub fn new(operator: Operator, grids: [ByteQuantization; 3]) -> Option<Self> {
        let [a, b, result] = grids.map(|grid| f64::from(grid.scale));
        let (factors, product) = match operator {
            Operator::Add => ([a, b], false),
            Operator::Sub => ([a, -b], false),
            Operator::Mul => ([a * b, 0.0], true),
            _ => return None,
        };
        let factors = factors.map(|factor| (factor / result) as f32);
        factors.iter().all(|factor| factor.abs() <= 1024.0).then_some(Self { grids, factors, product })
    }

    /// Combines the elements of `a` and `b` that `to` has room for.
    pub fn apply(self, isa: Isa, a: &[u8], b: &[u8], to: &mut [u8]) {
        let (a, b, [left, right, result]) = (&a[..to.len()], &b[..to.len()], self.grids);
        let [first, second] = self.factors;
        let offset = -(left.zero() as f32 * first + right.zero() as f32 * second);
        macro_rules! each {
            ($s:ident, $a:ident, $b:ident => $steps:expr) => {
                quads!($s, to.len(), range => {
                    let operands = (load_quad($s, &a[range.clone()], left), load_quad($s, &b[range.clone()], right));
                    let mut steps = [$s.splat(0.0); 4];
                    for (index, steps) in steps.iter_mut().enumerate() {
                        let ($a, $b) = (operands.0[index].to_f32(), operands.1[index].to_f32());
                        *steps = $steps;
                    }
                    store_quad($s, steps, result, &mut to[range]);
                })
            };
        }
        dispatch!(isa, move s => if self.product {
            each!(s, a, b => (a - s.splat(left.zero() as f32)) * (b - s.splat(right.zero() as f32)) * s.splat(first))
        } else {
            each!(s, a, b => Floats::mul_add(a, s.splat(first), Floats::mul_add(b, s.splat(second), s.splat(offset))))
        });
    }
}
