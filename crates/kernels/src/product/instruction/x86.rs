//! The multiplying instructions of x86-64 from AVX2 up. SSE2 uses `portable`.
//!
//! | Operands | AVX-512 | 256 bits |
//! |---|---|---|
//! | `F32` | `vfmadd231ps` | `vfmadd231ps` |
//! | `BF16` | `vdpbf16ps` | |
//! | `U8` | `vpdpbusd` | `vpdpbusd` with AVX-VNNI, or else `vpmaddubsw`, which saturates |
//! | `I16` | `vpmaddwd` | `vpmaddwd` |
//!
//! Every step is one word, and a load can broadcast it, so all use the default [`Instruction::accumulate`].
//! [`amx`](super::amx) and [`step_pairs`](super::step_pairs) have other loops for the panels of AVX-512.

#![allow(
    unsafe_code,
    reason = "intrinsics are unsafe to call; an instruction's token proves that the CPU has it"
)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::amx::Amx;
use super::{Instruction, MAX_TILE_VECTORS, Vector};
use crate::product::{OperandType, ProductFormat};
use crate::vector::avx2::{Avx2, F32x8};
use crate::vector::avx512::{Avx512, F32x16, I32x16};
use crate::vector::{Floats, Ints, SimdToken, with_features};

/// Defines a token, and implements [`Instruction`] for it with the constants and the `dot` that are given.
macro_rules! instruction {
    ($token:ident {
        simd: $simd:ident,
        operand: $operand:ident,
        $(saturates: $saturates:literal,)?
        name: $name:literal,
        features: $features:literal,
        max_rows: $max_rows:expr,
        dot: |$sums:ident, $activations:ident, $weights:ident| $dot:expr,
    }) => {
        #[derive(Clone, Copy)]
        pub(in crate::product) struct $token {
            simd: $simd,
            amx: Option<Amx>,
        }

        impl $token {
            /// The token, if this instruction can multiply the format. A format has this operand type only on
            /// tiers with the features for it.
            pub fn new(format: ProductFormat) -> Option<Self> {
                let fits = format.operand() == OperandType::$operand && format.saturates() == Self::SATURATES;
                if fits { $simd::new(format.isa()).map(|simd| Self { simd, amx: Amx::new(format) }) } else { None }
            }
        }

        impl Instruction for $token {
            type Token = $simd;
            const NAME: &'static str = $name;
            const OPERAND: OperandType = OperandType::$operand;
            $(const SATURATES: bool = $saturates;)?
            const MAX_ROWS: [usize; MAX_TILE_VECTORS] = $max_rows;
            const UNROLL: usize = if <$simd as SimdToken>::LANES == 16 { 1 } else { 4 };

            #[inline(always)]
            fn token(self) -> $simd {
                self.simd
            }

            #[inline(always)]
            fn amx(self) -> Option<Amx> {
                self.amx
            }

            fn enable<R>(self, body: impl FnOnce() -> R) -> R {
                // SAFETY: the token proves these features.
                unsafe { with_features!($features, body()) }
            }

            #[inline(always)]
            fn dot(self, $sums: Vector<Self>, $activations: Vector<Self>, $weights: Vector<Self>) -> Vector<Self> {
                #[allow(unused_unsafe)]
                // SAFETY: the token proves the instruction, and any bits are a valid vector of any type.
                unsafe {
                    $dot
                }
            }
        }
    };
}

/// 24 of the 32 registers hold sums. Narrower tiles stop at eight rows, for lack of registers for pointers.
const AVX512_MAX_ROWS: [usize; MAX_TILE_VECTORS] = [8, 8, 8, 6];

instruction!(Fma512 {
    simd: Avx512,
    operand: F32,
    name: "avx512",
    features: "avx512f,avx512bw,avx512dq,avx512vl,bmi2",
    max_rows: AVX512_MAX_ROWS,
    dot: |sums, a, w| a.mul_add(w, sums),
});

instruction!(Dpbf16ps512 {
    simd: Avx512,
    operand: BF16,
    name: "avx512bf16",
    features: "avx512bw,avx512dq,avx512vl,avx512bf16,bmi2",
    max_rows: AVX512_MAX_ROWS,
    dot: |sums, a, w| {
        let [a, w] = [a.0, w.0].map(|pairs| transmute::<__m512, __m512bh>(pairs));
        F32x16(_mm512_dpbf16_ps(sums.0, a, w))
    },
});

instruction!(Dpbusd512 {
    simd: Avx512,
    operand: U8,
    name: "avx512vnni",
    features: "avx512bw,avx512dq,avx512vl,avx512vnni,bmi2",
    max_rows: AVX512_MAX_ROWS,
    dot: |sums, a, w| I32x16(_mm512_dpbusd_epi32(sums.to_bits().0, a.to_bits().0, w.to_bits().0)).as_f32(),
});

// The products need registers of their own before they are added, which leaves fewer for sums.
instruction!(Maddwd512 {
    simd: Avx512,
    operand: I16,
    name: "avx512",
    features: "avx512bw,avx512dq,avx512vl,bmi2",
    max_rows: [8, 8, 6, 5],
    dot: |sums, a, w| (sums.to_bits() + I32x16(_mm512_madd_epi16(a.to_bits().0, w.to_bits().0))).as_f32(),
});

instruction!(Fma256 {
    simd: Avx2,
    operand: F32,
    name: "avx2",
    features: "avx2,fma,f16c,bmi2",
    max_rows: [8, 6, 4, 0],
    dot: |sums, a, w| fma(sums, a, w),
});

instruction!(Dpbusd256 {
    simd: Avx2,
    operand: U8,
    name: "avxvnni",
    features: "avx2,fma,avxvnni,bmi2",
    max_rows: [8, 6, 0, 0],
    dot: |sums, a, w| dpbusd(sums, a, w),
});

instruction!(Maddwd256 {
    simd: Avx2,
    operand: I16,
    name: "avx2",
    features: "avx2,fma,bmi2",
    max_rows: [8, 6, 0, 0],
    dot: |sums, a, w| maddwd(sums, a, w),
});

instruction!(Maddubsw256 {
    simd: Avx2,
    operand: U8,
    saturates: true,
    name: "avx2",
    features: "avx2,fma,bmi2",
    max_rows: [8, 5, 0, 0],
    dot: |sums, a, w| maddubsw(sums, a, w),
});

/// Defines a 256-bit `dot` in assembly, with any further `asm!` operands after the semicolon. Given intrinsics, the
/// compiler would move loads up and regroup sums, for which 16 registers leave no room.
macro_rules! dot_in_assembly {
    ($name:ident, $features:literal, $($line:literal),+; $($operands:tt)*) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn $name(mut sums: F32x8, a: F32x8, w: F32x8) -> F32x8 {
            // SAFETY: the instructions are among the function's features, and touch only these registers.
            unsafe {
                asm!(
                    $($line),+,
                    sums = inout(ymm_reg) sums.0, a = in(ymm_reg) a.0, w = in(ymm_reg) w.0, $($operands)*
                    options(nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}
dot_in_assembly!(fma, "avx2,fma", "vfmadd231ps {sums}, {a}, {w}";);
dot_in_assembly!(dpbusd, "avx2,avxvnni", "{{vex}} vpdpbusd {sums}, {a}, {w}";);
dot_in_assembly!(maddwd, "avx2", "vpmaddwd {t}, {a}, {w}", "vpaddd {sums}, {sums}, {t}"; t = out(ymm_reg) _,);
// Multiplying by ones adds the two 16-bit sums in each lane.
dot_in_assembly!(
    maddubsw, "avx2", "vpmaddubsw {t}, {a}, {w}", "vpmaddwd {t}, {t}, {ones}", "vpaddd {sums}, {sums}, {t}";
    t = out(ymm_reg) _, ones = in(ymm_reg) _mm256_set1_epi16(1),
);

/// Evaluates `$body` with the first instruction in the list that can multiply the format, which is the widest.
macro_rules! select {
    ($format:ident, $instruction:ident => $body:expr) => {
        $crate::product::instruction::x86::select!($format, $instruction => $body;
            Fma512 Dpbf16ps512 Dpbusd512 Maddwd512 Fma256 Dpbusd256 Maddwd256 Maddubsw256)
    };
    ($format:ident, $instruction:ident => $body:expr; $($token:ident)*) => {
        $(if let Some($instruction) = $crate::product::instruction::x86::$token::new($format) {
            $body
        } else)* {
            $crate::product::instruction::portable::select!($format, $instruction => $body)
        }
    };
}
pub(in crate::product) use select;
