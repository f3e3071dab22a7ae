//! Conversions between `f32` and 8-bit grids.

use crate::Isa;
use crate::vector::{Floats, Ints, Simd, dispatch, lanes};

/// What the bytes of a quantized tensor stand for: `scale * (stored - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ByteGrid {
    /// The distance between neighbouring values.
    pub scale: f32,
    /// The stored value that stands for zero.
    pub zero_point: i32,
    /// Whether the bytes are `i8`.
    pub signed: bool,
}

impl ByteGrid {
    /// The least stored value.
    pub fn least(&self) -> i32 {
        if self.signed { -128 } else { 0 }
    }

    /// The steps from zero of bytes that were widened with zeros.
    #[inline(always)]
    pub(crate) fn steps<S: Simd>(&self, s: S, bytes: S::I32) -> S::F32 {
        ((bytes ^ s.splat_i32(-self.least())) - s.splat_i32(self.zero_point - self.least())).to_f32()
    }

    /// Rounds steps from zero half to even, offsets and saturates. NaN becomes the least stored value.
    #[inline(always)]
    pub(crate) fn stored<S: Simd>(&self, s: S, steps: S::F32) -> S::I32 {
        let least = self.least() - self.zero_point;
        let [low, high] = [s.splat(least as f32), s.splat((least + 255) as f32)];
        S::F32::select(low.less_than(steps), steps, low).at_most(high).round_to_i32()
            + s.splat_i32(self.zero_point)
    }
}

/// The least and the greatest element that is not NaN. Without any, they are ∞ and -∞.
pub fn range(isa: Isa, data: &[f32]) -> (f32, f32) {
    dispatch!(isa, s => extremes(s, data))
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

/// [`quantize`] onto a grid of `u8`.
pub fn quantize_u8(isa: Isa, from: &[f32], scale: f32, zero_point: i32, to: &mut [u8]) {
    quantize(isa, from, ByteGrid { scale, zero_point, signed: false }, to);
}

/// Divides by the scale, rounds half to even, offsets and saturates. NaN becomes the least stored value.
pub fn quantize(isa: Isa, from: &[f32], grid: ByteGrid, to: &mut [u8]) {
    let to = &mut to[..from.len()];
    dispatch!(isa, s => lanes!(s, from.len(), at => {
        at.store_bytes(grid.stored(s, at.load(from) / s.splat(grid.scale)), to);
    }));
}

/// The numbers that bytes stand for.
pub fn dequantize(isa: Isa, from: &[u8], grid: ByteGrid, to: &mut [f32]) {
    let to = &mut to[..from.len()];
    dispatch!(isa, s => lanes!(s, from.len(), at => {
        at.store(grid.steps(s, at.load_bytes(from)) * s.splat(grid.scale), to);
    }));
}
