//! Measuring the magnitude of pixels. The float transforms mix the pixels of a square, so the caller uses this to
//! find squares in which the rounding error of one large pixel would swamp the others.

use std::ops::Add;

use crate::Isa;
use crate::vector::{Floats, SimdToken, dispatch, lanes};

/// Writes, for each channels-last pixel, the sum of its channels' squares, each times that channel's factor.
///
/// A pixel that holds a NaN gets infinity, so that all results can be compared.
pub fn pixel_energies(isa: Isa, pixels: &[f32], channel_factors: &[f32], energies: &mut [f32]) {
    dispatch!(isa, s => pixel_energies_with(s, pixels, channel_factors, energies));
}

#[inline(always)]
fn pixel_energies_with<S: SimdToken>(s: S, pixels: &[f32], channel_factors: &[f32], energies: &mut [f32]) {
    for (pixel, energy) in pixels.chunks_exact(channel_factors.len()).zip(energies) {
        let mut sum = s.splat(0.0);
        lanes!(s, channel_factors.len(), at => {
            let values = at.load(pixel);
            sum = (values * values).mul_add(at.load(channel_factors), sum);
        });
        let total = sum.across(Add::add).first_lane();
        *energy = if total < f32::INFINITY { total } else { f32::INFINITY };
    }
}
