//! Products of `f32` whose columns fit one vector of AVX-512, as in the first layers of narrow networks.
//!
//! The ordinary loop would load an activation for every multiplication, and Ice Lake loads 512 bits only about once a
//! cycle, which is half of what it can multiply. Here each load takes two neighbouring steps, `a` and `b`, and serves
//! two multiplications:
//!
//! ```text
//! activations     a   b   a   b   ...
//! low weights     0a  0b  1a  1b  ...    columns 0 and 1 of every four, for each of the two steps
//! high weights    2a  2b  3a  3b  ...    columns 2 and 3
//! ```
//!
//! So each column has two sums, which are added at the end. The panels are the ordinary ones.

#![allow(unsafe_code, reason = "intrinsics are unsafe to call; the token proves that the CPU has them")]

use std::arch::x86_64::*;
use std::ops::Range;

use super::x86::Fma512;
use super::{Instruction, MAX_TILE_VECTORS, Tile, Vector, opaque};
use crate::product::prefetch::Prefetcher;
use crate::product::words::broadcast_word;
use crate::product::{OperandType, ProductFormat};
use crate::vector::avx512::{Avx512, F32x16};
use crate::vector::{Floats, SimdToken};

/// [`Fma512`], on two steps at a time.
#[derive(Clone, Copy)]
pub(in crate::product) struct StepPairs(Fma512);

impl StepPairs {
    /// The token, if the format asks for it.
    pub fn new(format: ProductFormat) -> Option<Self> {
        Fma512::new(format).filter(|_| format.pairs_steps()).map(Self)
    }
}

impl Instruction for StepPairs {
    type Token = Avx512;
    const NAME: &'static str = Fma512::NAME;
    const OPERAND: OperandType = OperandType::F32;
    const MAX_ROWS: [usize; MAX_TILE_VECTORS] = [8, 0, 0, 0];
    const UNROLL: usize = 2;

    #[inline(always)]
    fn token(self) -> Avx512 {
        self.0.token()
    }

    #[inline(always)]
    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.enable(body)
    }

    #[inline(always)]
    fn dot(self, sums: Vector<Self>, activations: Vector<Self>, weights: Vector<Self>) -> Vector<Self> {
        self.0.dot(sums, activations, weights)
    }

    #[inline(always)]
    unsafe fn accumulate<const ROWS: usize, const VECTORS: usize>(
        self,
        tile: &mut Tile<Self, ROWS, VECTORS>,
        rows: [*const u8; ROWS],
        spans: impl Iterator<Item = Range<usize>>,
        mut panel: *const u8,
        _: &mut Prefetcher,
    ) {
        const PAIR_BYTES: usize = 2 * StepPairs::STEP_BYTES;
        const VECTOR_BYTES: usize = size_of::<F32x16>();
        const EVEN_LANES: i32 = 0b10_00_10_00;
        const ODD_LANES: i32 = 0b11_01_11_01;

        let s = self.token();
        let mut low_sums = [s.splat(0.0); ROWS];
        let mut high_sums = low_sums;
        // SAFETY: the token proves the instructions, and the caller vouches for the rows and the panel.
        unsafe {
            for Range { start: mut offset, end } in spans {
                while offset + PAIR_BYTES <= end {
                    let (a, b) = (self.load_weights(panel).0, self.load_weights(panel.add(VECTOR_BYTES)).0);
                    let (low, high) = (F32x16(_mm512_unpacklo_ps(a, b)), F32x16(_mm512_unpackhi_ps(a, b)));
                    for r in 0..ROWS {
                        let pair = rows[r].add(offset).cast::<f64>().read_unaligned();
                        let activations = F32x16(_mm512_castpd_ps(_mm512_set1_pd(pair)));
                        low_sums[r] = activations.mul_add(low, low_sums[r]);
                        high_sums[r] = activations.mul_add(high, high_sums[r]);
                    }
                    panel = panel.wrapping_add(2 * VECTOR_BYTES);
                    offset = opaque(offset + PAIR_BYTES);
                }
                // The last step of an odd span goes straight to the tile.
                if offset < end {
                    let weights = self.load_weights(panel);
                    for (sums, row) in tile.iter_mut().zip(rows) {
                        sums[0] = self.dot(sums[0], broadcast_word(s, row.add(offset)), weights);
                    }
                    panel = panel.wrapping_add(VECTOR_BYTES);
                }
            }
            for r in 0..ROWS {
                let first = F32x16(_mm512_shuffle_ps::<EVEN_LANES>(low_sums[r].0, high_sums[r].0));
                let second = F32x16(_mm512_shuffle_ps::<ODD_LANES>(low_sums[r].0, high_sums[r].0));
                tile[r][0] = tile[r][0] + (first + second);
            }
        }
    }
}
