//! What differs between multiplying instructions: one step of a sum, and the tile that suits it.

#![allow(unsafe_code, reason = "the innermost loops read through pointers whose extent their callers check")]

use super::bytes::Bytes;
use crate::vector::baseline::Baseline;
use crate::vector::{Floats, Ints, Simd};

/// Sums are held as floats' bits whatever their type, which costs nothing and lets all formats share kernels.
pub(super) type Sums<I> = <<I as Instruction>::Simd as Simd>::F32;

/// The sums of `ROWS` rows and `VECTORS` vectors of columns, which stay in registers.
pub(super) type Tile<I, const ROWS: usize, const VECTORS: usize> = [[Sums<I>; VECTORS]; ROWS];

/// A token for a multiplying instruction that the CPU has.
pub(super) trait Instruction: Copy {
    type Simd: Bytes;

    const NAME: &'static str;

    /// Whether the sums are integers.
    const INTEGER: bool;

    /// Whether it is exact only with a panel's [remainders](super::Remainder).
    const SATURATES: bool = false;

    /// The bytes of a row or column that one step takes.
    const STEP: usize = 4;

    /// The rows of the tile that is one, two, three or four vectors wide; 0 if there is no such tile.
    const ROWS: [usize; 4];

    fn simd(self) -> Self::Simd;

    /// Runs `body`, as a function of its own, with the instruction enabled.
    fn enable<R>(self, body: impl FnOnce() -> R) -> R;

    /// Adds to each lane the products of the elements in that lane of `a` and `b`.
    fn dot(self, sums: Sums<Self>, a: Sums<Self>, b: Sums<Self>) -> Sums<Self>;

    /// Adds `steps` steps to a tile, from `offset` bytes into each row of `a`.
    ///
    /// # Safety
    /// That many steps must be readable there, and of every column from `b`.
    #[inline(always)]
    unsafe fn accumulate<const ROWS: usize, const VECTORS: usize>(
        self,
        tile: &mut Tile<Self, ROWS, VECTORS>,
        (a, mut offset): ([*const u8; ROWS], usize),
        mut b: *const u8,
        steps: usize,
        ahead: &mut Prefetch,
    ) {
        let (s, lanes) = (self.simd(), Self::Simd::LANES);
        let mut step = inlined(
            #[inline(always)]
            |offset: usize| {
                let mut columns = [s.splat(0.0); VECTORS];
                for (v, column) in columns.iter_mut().enumerate() {
                    // SAFETY: the caller vouches for the columns.
                    *column = unsafe { s.read(b.cast::<f32>().add(v * lanes)) };
                }
                b = b.wrapping_add(VECTORS * lanes * 4);
                for (sums, row) in tile.iter_mut().zip(a) {
                    // SAFETY: the caller vouches for the rows.
                    let word = s.splat(unsafe { row.add(offset).cast::<f32>().read_unaligned() });
                    for (sum, column) in sums.iter_mut().zip(columns) {
                        *sum = self.dot(*sum, word, column);
                    }
                }
            },
        );
        let (whole, end) = (offset + steps / Self::UNROLL * Self::UNROLL * 4, offset + steps * 4);
        while offset < whole {
            for _ in 0..Self::prefetches(VECTORS) {
                ahead.advance();
            }
            for k in 0..Self::UNROLL {
                step(offset + 4 * k);
            }
            offset = opaque(offset + 4 * Self::UNROLL);
        }
        while Self::UNROLL > 1 && offset < end {
            step(offset);
            offset = opaque(offset + 4);
        }
    }

    /// The prefetches in each unrolled group of steps.
    #[inline(always)]
    fn prefetches(vectors: usize) -> usize {
        if Self::Simd::LANES == 16 { vectors / 2 } else { 1 }
    }

    /// The steps in each pass of [`Self::accumulate`]'s loop. Narrow vectors need several, to hide the loop's own
    /// instructions.
    const UNROLL: usize;
}

/// Gives a closure a place in which it can carry an attribute.
#[inline(always)]
fn inlined<F: FnMut(usize)>(closure: F) -> F {
    closure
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

/// Whether the CPU has 32 vector registers, and not 16.
pub(super) const fn many_registers<I: Instruction>() -> bool {
    cfg!(target_arch = "aarch64") || I::Simd::LANES == 16
}

pub(super) fn name<I: Instruction>(_: I) -> &'static str {
    I::NAME
}

pub(super) fn step<I: Instruction>(_: I) -> usize {
    I::STEP
}

pub(super) fn max_vectors<I: Instruction>(_: I) -> usize {
    I::ROWS.iter().take_while(|&&rows| rows > 0).count()
}

/// Walks over the weights that will be needed next, pulling them into the second-level cache.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    /// Any address: a prefetch reads nothing and cannot fault.
    pub next: *const u8,
    pub stride: usize,
}

impl Prefetch {
    #[inline(always)]
    pub fn advance(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of the target.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(self.next.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the instruction is a hint.
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) self.next, options(nostack, readonly, preserves_flags));
        }
        self.next = self.next.wrapping_add(self.stride);
    }
}

/// Keeps a kernel that needs no target features out of its caller.
#[inline(never)]
pub(super) fn outlined<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Multiply and add through `wide`.
#[derive(Clone, Copy)]
#[cfg(not(target_arch = "aarch64"))]
pub(super) struct PortableFloat;

#[cfg(not(target_arch = "aarch64"))]
impl Instruction for PortableFloat {
    type Simd = Baseline;
    const INTEGER: bool = false;
    const UNROLL: usize = 4;
    const NAME: &'static str = "baseline";
    const ROWS: [usize; 4] = [4, 4, 0, 0];

    fn simd(self) -> Baseline {
        Baseline
    }

    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        outlined(body)
    }

    #[inline(always)]
    fn dot(self, sums: Sums<Self>, a: Sums<Self>, b: Sums<Self>) -> Sums<Self> {
        Floats::<Baseline>::mul_add(a, b, sums)
    }
}

/// Pairs of 16-bit integers through `wide`.
#[derive(Clone, Copy)]
#[cfg(not(target_arch = "aarch64"))]
pub(super) struct PortablePairs;

#[cfg(not(target_arch = "aarch64"))]
impl Instruction for PortablePairs {
    type Simd = Baseline;
    const INTEGER: bool = true;
    // With more, the compiler reorders the additions and spills.
    const UNROLL: usize = 1;
    const NAME: &'static str = "baseline";
    const ROWS: [usize; 4] = [4, 4, 0, 0];

    fn simd(self) -> Baseline {
        Baseline
    }

    fn enable<R>(self, body: impl FnOnce() -> R) -> R {
        outlined(body)
    }

    #[inline(always)]
    fn dot(self, sums: Sums<Self>, a: Sums<Self>, b: Sums<Self>) -> Sums<Self> {
        dot_pairs(sums, a, b)
    }
}

#[inline(always)]
pub(super) fn dot_pairs(sums: wide::f32x4, a: wide::f32x4, b: wide::f32x4) -> wide::f32x4 {
    let products = bytemuck::cast::<_, wide::i16x8>(a).dot(bytemuck::cast(b));
    Ints::<Baseline>::as_f32(Floats::<Baseline>::to_bits(sums) + products)
}

#[cfg(not(target_arch = "aarch64"))]
macro_rules! select_portable {
    ($isa:ident, $operand:ident, $instruction:ident => $body:expr) => {
        if ($isa, $operand).1 == $crate::product::Operand::F32 {
            let $instruction = $crate::product::instruction::PortableFloat;
            $body
        } else {
            let $instruction = $crate::product::instruction::PortablePairs;
            $body
        }
    };
}
#[cfg(not(target_arch = "aarch64"))]
pub(super) use select_portable;
