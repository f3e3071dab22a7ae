//! What differs between multiplying instructions: the innermost loop, and the size of tile that suits it.
//!
//! The GEMM and depthwise kernels are generic over an [`Instruction`]. `neon`, `x86` and `portable` implement it
//! once for each operand type and tier, and `with_instruction!` turns a run-time
//! [`ProductFormat`](super::ProductFormat) into one of those types.

#![allow(unsafe_code, reason = "the innermost loops read through pointers, which their callers have checked")]

#[cfg(target_arch = "x86_64")]
pub(super) mod amx;
#[cfg(target_arch = "aarch64")]
pub(super) mod neon;
#[cfg(not(target_arch = "aarch64"))]
pub(super) mod portable;
#[cfg(target_arch = "x86_64")]
pub(super) mod step_pairs;
pub(super) mod widening;
#[cfg(target_arch = "x86_64")]
pub(super) mod x86;

use std::ops::Range;

use super::OperandType;
use super::bytes::ByteOps;
use super::prefetch::Prefetcher;
use super::words::{Register, Word, broadcast_word};
use crate::vector::baseline::Baseline;
use crate::vector::{Floats, Ints, SimdToken};

/// The vectors of columns in the widest tile of any instruction.
pub(super) const MAX_TILE_VECTORS: usize = 4;

/// A register of an instruction's operands or sums.
pub(super) type Vector<I> = Register<<I as Instruction>::Token>;

/// The sums of `ROWS` rows and `VECTORS` vectors of columns, which stay in registers.
pub(super) type Tile<I, const ROWS: usize, const VECTORS: usize> = [[Vector<I>; VECTORS]; ROWS];

/// The type in which an instruction sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SumType {
    F32,
    F16,
    I32,
}

impl SumType {
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I32)
    }

    /// The sums in a lane.
    pub const fn per_word(self) -> usize {
        if matches!(self, Self::F16) { 2 } else { 1 }
    }
}

/// The bytes that one step of a panel has for each vector of sums.
pub(super) const fn weight_bytes_per_vector<I: Instruction>() -> usize {
    I::Token::LANES * I::SUMS.per_word() * I::WEIGHT_STEP_BYTES
}

/// A multiplying instruction. A value of the type is a token: it proves that the CPU has the instruction.
pub(super) trait Instruction: Copy {
    /// The [`SimdToken`] of the vectors that it works on.
    type Token: ByteOps;

    /// The instruction set, as `inspect` and the profiler show it.
    const NAME: &'static str;

    const OPERAND: OperandType;

    const SUMS: SumType = Self::OPERAND.sum_type();

    /// Whether it is exact only together with a panel's [deferred weights](super::DeferredWeights).
    const SATURATES: bool = false;

    /// Whether a panel's last step is followed by an `i32` for each column, which its sums must start from.
    const PANELS_END_WITH_OFFSETS: bool = false;

    /// The bytes of a row or column that one step takes.
    const STEP_BYTES: usize = 4;

    /// The same for a column in a panel, which differs if the weights are widened as they are loaded.
    const WEIGHT_STEP_BYTES: usize = Self::STEP_BYTES;

    /// The most rows that fit the registers in a tile that is one, two, three or four vectors wide; 0 if there
    /// is no tile of that width.
    const MAX_ROWS: [usize; MAX_TILE_VECTORS];

    /// The steps in each iteration of [`Self::accumulate`]'s loop. Narrow vectors need several, to hide the
    /// loop's own instructions.
    const UNROLL: usize;

    fn token(self) -> Self::Token;

    /// AMX, if the format that this came from asks for it.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn amx(self) -> Option<amx::Amx> {
        None
    }

    /// Runs `body`, as a function of its own, with the instruction's target features enabled. Whatever uses the
    /// instruction must be inlined into `body`.
    fn enable<R>(self, body: impl FnOnce() -> R) -> R;

    /// Adds to each lane of `sums` the products of the elements in that lane of `activations` and `weights`.
    fn dot(self, sums: Vector<Self>, activations: Vector<Self>, weights: Vector<Self>) -> Vector<Self>;

    /// Loads a vector of the bias that sums start from. The compiler merges equal loads into one load and copies,
    /// which take turns on the pipelines that multiply. An instruction may prevent that here.
    ///
    /// # Safety
    /// The vector must be readable.
    #[inline(always)]
    unsafe fn load_bias(self, from: *const Word) -> Vector<Self> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.token().read(from.cast()) }
    }

    /// Loads a vector of one step's weights, for the default [`Self::accumulate`].
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn load_weights(self, from: *const u8) -> Vector<Self> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.token().read(from.cast()) }
    }

    /// Adds float sums.
    #[inline(always)]
    fn add(self, a: Vector<Self>, b: Vector<Self>) -> Vector<Self> {
        a + b
    }

    /// Raises float sums to a [bound](super::epilogue::WordClamp), keeping NaN.
    #[inline(always)]
    fn at_least(self, sums: Vector<Self>, bound: Vector<Self>) -> Vector<Self> {
        sums.at_least(bound)
    }

    /// Lowers float sums to a bound, keeping NaN.
    #[inline(always)]
    fn at_most(self, sums: Vector<Self>, bound: Vector<Self>) -> Vector<Self> {
        sums.at_most(bound)
    }

    /// The innermost loops of a GEMM: adds the steps in some `spans` of each of `rows` to a tile. A span is a range
    /// of bytes from a row's start. The weights of all of them lie one after the other, from `panel` on.
    ///
    /// This version, for steps of one word, broadcasts each row's word and calls [`Self::dot`]. NEON has its own.
    ///
    /// # Safety
    /// Those steps must be readable in each row, and in the panel.
    #[inline(always)]
    unsafe fn accumulate<const ROWS: usize, const VECTORS: usize>(
        self,
        tile: &mut Tile<Self, ROWS, VECTORS>,
        rows: [*const u8; ROWS],
        spans: impl Iterator<Item = Range<usize>>,
        mut panel: *const u8,
        prefetcher: &mut Prefetcher,
    ) {
        let s = self.token();
        let vector_bytes = weight_bytes_per_vector::<Self>();
        let mut add_step = inlined(
            #[inline(always)]
            |offset: usize| {
                let mut weights = [s.splat(0.0); VECTORS];
                for (v, weights) in weights.iter_mut().enumerate() {
                    // SAFETY: the caller vouches for the panel.
                    *weights = unsafe { self.load_weights(panel.add(v * vector_bytes)) };
                }
                panel = panel.wrapping_add(VECTORS * vector_bytes);
                for (sums, row) in tile.iter_mut().zip(rows) {
                    // SAFETY: the caller vouches for the rows.
                    let activations = unsafe { broadcast_word(s, row.add(offset)) };
                    for (sum, weights) in sums.iter_mut().zip(weights) {
                        *sum = self.dot(*sum, activations, weights);
                    }
                }
            },
        );
        for Range { start: mut offset, end } in spans {
            let unrolled_end =
                if Self::UNROLL > 1 { end - (end - offset) % (Self::UNROLL * Self::STEP_BYTES) } else { end };
            while offset < unrolled_end {
                for _ in 0..Self::prefetches_per_iteration(VECTORS) {
                    prefetcher.advance();
                }
                for step in 0..Self::UNROLL {
                    add_step(offset + step * Self::STEP_BYTES);
                }
                offset = opaque(offset + Self::UNROLL * Self::STEP_BYTES);
            }
            while Self::UNROLL > 1 && offset < end {
                add_step(offset);
                offset = opaque(offset + Self::STEP_BYTES);
            }
        }
    }

    /// The prefetches in each iteration of [`Self::accumulate`]'s loop, for a tile of this many vectors.
    /// With 16 lanes, each vector of weights is a whole cache line, so wider tiles issue more.
    #[inline(always)]
    fn prefetches_per_iteration(vectors: usize) -> usize {
        if Self::Token::LANES == 16 { vectors / 2 } else { 1 }
    }
}

/// An [`Instruction`]'s constants, for code that is not generic over it.
pub(super) struct InstructionFacts {
    pub name: &'static str,
    pub step_bytes: usize,
    pub panels_end_with_offsets: bool,
    /// The vectors of columns in its widest tile.
    pub max_vectors: usize,
}

impl InstructionFacts {
    #[inline(always)]
    pub fn of<I: Instruction>(_: I) -> Self {
        let max_vectors = I::MAX_ROWS.iter().take_while(|&&rows| rows > 0).count();
        Self {
            name: I::NAME,
            step_bytes: I::STEP_BYTES,
            panels_end_with_offsets: I::PANELS_END_WITH_OFFSETS,
            max_vectors,
        }
    }
}

/// Evaluates `$body` with `$instruction` bound to the [`Instruction`] that a format selects. The body is compiled
/// once for each instruction of the architecture.
macro_rules! with_instruction {
    ($format:expr, $instruction:ident => $body:expr) => {{
        let format: $crate::product::ProductFormat = $format;
        #[cfg(target_arch = "x86_64")]
        let result = $crate::product::instruction::x86::select!(format, $instruction => $body);
        #[cfg(target_arch = "aarch64")]
        let result = $crate::product::instruction::neon::select!(format, $instruction => $body);
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let result = $crate::product::instruction::portable::select!(format, $instruction => $body);
        result
    }};
}
pub(super) use with_instruction;

/// Whether the instruction has 32 vector registers (NEON and AVX-512), and not 16.
pub(super) const fn has_32_registers<I: Instruction>() -> bool {
    cfg!(target_arch = "aarch64") || I::Token::LANES == 16
}

/// Returns its argument. Stable Rust allows `#[inline(always)]` on a closure only where that is an argument.
#[inline(always)]
pub(super) fn inlined<F>(closure: F) -> F {
    closure
}

/// Keeps a kernel out of its caller, so that it has all the registers to itself.
#[inline(never)]
pub(super) fn outlined<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Hides how an offset was computed. The compiler would otherwise keep a running pointer for every row, where
/// each load can add the one offset for free.
#[inline(always)]
pub(super) fn opaque(#[allow(unused_mut)] mut offset: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there are no instructions.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags));
    }
    offset
}

/// Hides that a value is the same in every iteration of a loop.
#[inline(always)]
pub(super) fn recomputed(#[allow(unused_mut)] mut value: u32) -> u32 {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: there are no instructions.
    unsafe {
        std::arch::asm!("/* {0:w} */", inout(reg) value, options(nomem, nostack, preserves_flags));
    }
    value
}

/// [`Instruction::dot`] for pairs of `i16` in 128 bits, which the baseline of every architecture uses.
#[inline(always)]
fn dot_i16_pairs(
    sums: Register<Baseline>,
    a: Register<Baseline>,
    b: Register<Baseline>,
) -> Register<Baseline> {
    let products = bytemuck::cast::<_, wide::i16x8>(a).dot(bytemuck::cast(b));
    Ints::<Baseline>::as_f32(Floats::<Baseline>::to_bits(sums) + products)
}
