//! The two searches that take the time of non-maximum suppression: for high scores, and for boxes that meet.

use crate::Isa;
use crate::vector::{Floats, SimdToken, dispatch};

/// Writes the positions of the scores that are above `threshold` to the start of `to`, and gives their number.
pub fn above(isa: Isa, scores: &[f32], threshold: f32, to: &mut [u32]) -> usize {
    dispatch!(isa, move s => positions_above(s, scores, threshold, to))
}

#[inline(always)]
fn positions_above<S: SimdToken>(s: S, scores: &[f32], threshold: f32, to: &mut [u32]) -> usize {
    /// Most scores are low, so one branch tests a word's worth.
    const GROUP: usize = u64::BITS as usize;

    let (groups, rest) = scores.as_chunks::<GROUP>();
    let mut count = 0;
    for (index, group) in groups.iter().enumerate() {
        let mut bits = 0;
        for vector in 0..GROUP / S::LANES {
            let is_above = s.splat(threshold).less_than(s.load(&group[vector * S::LANES..]));
            bits |= u64::from(s.mask_bits(is_above)) << (vector * S::LANES);
        }
        while bits != 0 {
            to[count] = (index * GROUP) as u32 + bits.trailing_zeros();
            count += 1;
            bits &= bits - 1;
        }
    }
    for (index, &score) in rest.iter().enumerate() {
        if score > threshold {
            to[count] = (groups.len() * GROUP + index) as u32;
            count += 1;
        }
    }
    count
}

/// The boxes in a [`BoxGroup`].
pub const GROUP_LEN: usize = u32::BITS as usize;

/// The tops of some boxes, then their left sides, their bottoms and their right sides.
pub type BoxGroup = [[f32; GROUP_LEN]; 4];

/// A bit for each box of a group, which is set unless there is a gap between it and the box with these sides.
pub fn meeting(isa: Isa, group: &BoxGroup, sides: &[f32; 4]) -> u32 {
    dispatch!(isa, move s => !apart(s, group, sides))
}

#[inline(always)]
fn apart<S: SimdToken>(s: S, [tops, lefts, bottoms, rights]: &BoxGroup, sides: &[f32; 4]) -> u32 {
    let [top, left, bottom, right] = *sides;
    let mut bits = 0;
    for vector in 0..GROUP_LEN / S::LANES {
        let at = vector * S::LANES;
        let is_apart = s.mask_bits(s.load(&bottoms[at..]).less_than(s.splat(top)))
            | s.mask_bits(s.load(&rights[at..]).less_than(s.splat(left)))
            | s.mask_bits(s.splat(bottom).less_than(s.load(&tops[at..])))
            | s.mask_bits(s.splat(right).less_than(s.load(&lefts[at..])));
        bits |= is_apart << at;
    }
    bits
}
