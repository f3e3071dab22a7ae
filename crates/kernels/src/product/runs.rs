//! Adding evenly spaced runs of numbers to others, as a transposed convolution adds up its partial sums.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::Isa;
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// The sizes of an addition of runs, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Runs {
    /// The number of runs.
    pub count: usize,
    /// The elements in each.
    pub len: usize,
    /// The distance between the runs that are read.
    pub from_pitch: usize,
    /// The distance between the runs that they are added to.
    pub to_pitch: usize,
}

impl Runs {
    /// Adds the runs of `from` to those of `to`.
    pub fn add_floats(self, isa: Isa, from: &[f32], to: &mut [f32]) {
        dispatch!(isa, move s => self.add::<_, false>(s, from, to));
    }

    /// Like [`Self::add_floats`]. The sums wrap around.
    pub fn add_integers(self, isa: Isa, from: &[i32], to: &mut [i32]) {
        dispatch!(isa, move s => self.add::<_, true>(s, cast_slice(from), cast_slice_mut(to)));
    }

    /// Runs may be as short as one element, so what their whole vectors leave is cut into pieces of constant sizes.
    /// Partial vectors would wait for the stores that they overlap.
    #[inline(always)]
    fn add<S: SimdToken, const AS_INTEGERS: bool>(self, s: S, from: &[f32], to: &mut [f32]) {
        let mut done = self.len / S::LANES * S::LANES;
        for run in 0..if done > 0 { self.count } else { 0 } {
            let from = from[run * self.from_pitch..][..done].chunks_exact(S::LANES);
            for (to, from) in to[run * self.to_pitch..][..done].chunks_exact_mut(S::LANES).zip(from) {
                let (a, b) = (s.load(to), s.load(from));
                let sum = if AS_INTEGERS { (a.to_bits() + b.to_bits()).as_f32() } else { a + b };
                sum.store(to);
            }
        }
        macro_rules! add_pieces_of {
            ($($len:literal)*) => {$(
                if $len < S::LANES && self.len - done >= $len {
                    for run in 0..self.count {
                        let from = from[run * self.from_pitch + done..].first_chunk::<$len>();
                        let to = to[run * self.to_pitch + done..].first_chunk_mut();
                        let (from, to) = from.zip(to).expect("a run is too short");
                        add_piece::<$len, AS_INTEGERS>(*from, to);
                    }
                    done += $len;
                }
            )*};
        }
        add_pieces_of!(8 4 2 1);
        debug_assert_eq!(done, self.len);
    }
}

#[inline(always)]
fn add_piece<const LEN: usize, const AS_INTEGERS: bool>(from: [f32; LEN], to: &mut [f32; LEN]) {
    let mut sums = *to;
    for (sum, addend) in sums.iter_mut().zip(from) {
        *sum = if AS_INTEGERS {
            f32::from_bits(sum.to_bits().wrapping_add(addend.to_bits()))
        } else {
            *sum + addend
        };
    }
    *to = sums;
}
