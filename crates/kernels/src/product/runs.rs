//! Adding evenly spaced runs of numbers to others, as a transposed convolution adds up its partial sums.

use crate::Isa;
use crate::vector::dispatch;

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
        dispatch!(isa, move _s => self.add(from, to, #[inline(always)] |a, b| a + b));
    }

    /// Like [`Self::add_floats`]. The sums wrap around.
    pub fn add_integers(self, isa: Isa, from: &[i32], to: &mut [i32]) {
        dispatch!(isa, move _s => self.add(from, to, i32::wrapping_add));
    }

    /// Runs may be as short as one element, so they are cut into pieces of constant sizes, which need no loop.
    #[inline(always)]
    fn add<T: Copy>(self, from: &[T], to: &mut [T], add: impl Fn(T, T) -> T + Copy) {
        let mut done = self.len / 16 * 16;
        if done > 0 {
            for run in 0..self.count {
                let from = from[run * self.from_pitch..][..done].as_chunks::<16>().0;
                let to = to[run * self.to_pitch..][..done].as_chunks_mut::<16>().0;
                for (to, from) in to.iter_mut().zip(from) {
                    add_piece(*from, to, add);
                }
            }
        }
        macro_rules! add_pieces_of {
            ($($len:literal)*) => {$(
                if self.len - done >= $len {
                    for run in 0..self.count {
                        let from = from[run * self.from_pitch + done..].first_chunk::<$len>();
                        let to = to[run * self.to_pitch + done..].first_chunk_mut();
                        add_piece(*from.expect("a run is too short"), to.expect("a run is too short"), add);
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
fn add_piece<T: Copy, const LEN: usize>(from: [T; LEN], to: &mut [T; LEN], add: impl Fn(T, T) -> T) {
    let mut sums = *to;
    for (sum, addend) in sums.iter_mut().zip(from) {
        *sum = add(*sum, addend);
    }
    *to = sums;
}
