//! Each tier's way of multiplying a unit of weights by rounded activations.
//!
//! A *step* is four consecutive weights of each column: the bytes of one lane.
//!
//! | Tier | Instruction | A weight's byte is |
//! |---|---|---|
//! | x86 with VNNI | `vpdpbusd` | Its code |
//! | AVX2, AVX-512 | `vpmaddubsw`, with a unit's sums in 16 bits | Its code |
//! | Arm with dot products | `sdot` | Its level, in the highest bits |
//! | Arm with `i8mm` | `smmla`, and `sdot` for single rows | Its level, in the highest bits |
//! | Armv8.0 | `smlal`, with a unit's sums in 16 bits | Its level |
//! | Any other | `pmaddwd` or the like, on halves of the bytes | Its level, in the highest bits |

#[cfg(target_arch = "aarch64")]
pub(super) mod neon;
#[cfg(not(target_arch = "aarch64"))]
pub(super) mod portable;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

#[cfg(target_arch = "aarch64")]
pub(super) use self::neon::select as with_byte_dot;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(super) use self::portable::select as with_byte_dot;
#[cfg(target_arch = "x86_64")]
pub(super) use self::x86::select as with_byte_dot;
use super::{UNIT, VECTORS};
use crate::vector::SimdToken;

pub(super) const STEPS_PER_UNIT: usize = UNIT / 4;

/// A vector of integers, or of the bytes of one step.
pub(super) type Int<D> = <<D as ByteDot>::Token as SimdToken>::I32;

/// Those for all columns of a panel.
pub(super) type PanelInts<D> = [Int<D>; VECTORS];

/// How an instruction takes weights: each byte is `gain * level + shift`, whichever is cheapest to decode.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub gain: i32,
    pub shift: i32,
}

impl Operands {
    /// Levels in the highest bits of signed bytes, where they need no extending of their sign.
    #[inline(always)]
    const fn in_highest_bits(bits: usize) -> Self {
        Self { gain: 1 << (8 - bits), shift: 0 }
    }
}

/// A way of multiplying bytes. A value of the type is a token: it proves that the CPU has the instructions.
///
/// `with_byte_dot!(isa, dot, ROWS => ..)` binds a tier's token, and the number of rows in its tiles.
pub(super) trait ByteDot: Copy {
    type Token: SimdToken;

    /// The way that suits a single row. It must have the same [`Operands`].
    type ForOneRow: ByteDot;

    /// The instruction set, as `inspect` and the profiler show it.
    const NAME: &'static str;

    /// Whether [`Self::add_unit`] needs more instructions for weights of 8 bits.
    const SUMS_IN_16_BITS: bool = false;

    fn token(self) -> Self::Token;

    fn for_one_row(self) -> Self::ForOneRow;

    /// Runs `body`, as a function of its own, with the target features enabled.
    fn enable<R>(self, body: impl FnOnce() -> R) -> R;

    fn operands(bits: usize) -> Operands;

    /// The bytes of one of the steps in a vector of packed words. `bits` and `step` should be constants.
    fn decode(self, words: Int<Self>, bits: usize, step: usize) -> Int<Self>;

    /// Sums that start from a [`GroupFactors::start`](super::activations::GroupFactors::start).
    #[inline(always)]
    fn start(self, start: &i32) -> Int<Self> {
        self.token().splat_i32(*start)
    }

    /// Adds the products of one unit. It asks for each step's weights when it needs them, since 16 registers have no
    /// room for all. `is_wide` says that the weights have 8 bits, and should be a constant.
    fn add_unit<const ROWS: usize>(
        self,
        sums: &mut [PanelInts<Self>; ROWS],
        weights_of: impl Fn(usize) -> PanelInts<Self>,
        activations: &[[i8; UNIT]; ROWS],
        is_wide: bool,
    );

    // An instruction that multiplies small matrices orders its operands and sums in its own way, through these three.

    /// Puts a row's activations among those of its tile.
    #[inline(always)]
    fn place<const ROWS: usize>(tile: &mut [[i8; UNIT]; ROWS], row: usize, activations: [i8; UNIT]) {
        tile[row] = activations;
    }

    /// Orders a unit's decoded steps for [`Self::add_unit`].
    #[inline(always)]
    fn arrange(self, steps: [PanelInts<Self>; STEPS_PER_UNIT]) -> [PanelInts<Self>; STEPS_PER_UNIT] {
        steps
    }

    /// Orders finished sums by row and column.
    #[inline(always)]
    fn by_rows<const ROWS: usize>(self, sums: [PanelInts<Self>; ROWS]) -> [PanelInts<Self>; ROWS] {
        sums
    }
}

/// The four activations of one step, as a word.
#[inline(always)]
fn step_of(activations: &[i8; UNIT], step: usize) -> i32 {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&activations[4 * step..][..4]))
}

/// A word with this byte in each place.
#[inline(always)]
const fn in_each_byte(byte: u8) -> i32 {
    i32::from_ne_bytes([byte; 4])
}
