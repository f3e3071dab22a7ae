//! The multiplying instructions of x86-64.

#![allow(
    unsafe_code,
    reason = "intrinsics are unsafe to call; an instruction's token proves that the CPU has it"
)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::Operand;
use super::instruction::{Instruction, Sums};
use crate::Isa;
use crate::isa::Tier;
use crate::vector::avx2::{Avx2, F32x8, I32x8};
use crate::vector::avx512::{Avx512, F32x16, I32x16};
use crate::vector::{Floats, Ints, Simd, with_features};

macro_rules! instruction {
    ($token:ident($simd:ident, $operand:ident $(, $saturates:literal)?), $name:literal, $features:literal, $rows:expr,
     |$sums:ident, $a:ident, $b:ident| $dot:expr) => {
        #[derive(Clone, Copy)]
        pub(super) struct $token($simd);

        impl $token {
            /// A [`Format`](super::Format) has this operand only on tiers with the features for it.
            pub fn new(isa: Isa, operand: Operand) -> Option<Self> {
                let saturates = operand == Operand::U8 && isa.tier() == Tier::Avx2;
                let fits = operand == Operand::$operand && saturates == Self::SATURATES;
                $simd::new(isa).filter(|_| fits).map(Self)
            }
        }

        impl Instruction for $token {
            type Simd = $simd;
            const NAME: &'static str = $name;
            const INTEGER: bool = Operand::$operand.is_integer();
            const ROWS: [usize; 4] = $rows;
            const UNROLL: usize = if <$simd as Simd>::LANES == 16 { 1 } else { 4 };
            $(const SATURATES: bool = $saturates;)?

            #[inline(always)]
            fn simd(self) -> $simd {
                self.0
            }

            fn enable<R>(self, body: impl FnOnce() -> R) -> R {
                // SAFETY: the token proves these features.
                unsafe { with_features!($features, body()) }
            }

            #[inline(always)]
            fn dot(self, $sums: Sums<Self>, $a: Sums<Self>, $b: Sums<Self>) -> Sums<Self> {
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
const WIDE: [usize; 4] = [8, 8, 8, 6];
/// 12 of the 16 registers hold sums.
const NARROW: [usize; 4] = [8, 6, 4, 0];

instruction!(Fma512(Avx512, F32), "avx512", "avx512f,avx512bw,avx512dq,avx512vl,bmi2", WIDE, |sums, a, b| {
    a.mul_add(b, sums)
});
instruction!(
    Bf512(Avx512, BF16),
    "avx512bf16",
    "avx512bw,avx512dq,avx512vl,avx512bf16,bmi2",
    WIDE,
    |sums, a, b| {
        let [a, b] = [a.0, b.0].map(|pairs| transmute::<__m512, __m512bh>(pairs));
        F32x16(_mm512_dpbf16_ps(sums.0, a, b))
    }
);
instruction!(
    Vnni512(Avx512, U8),
    "avx512vnni",
    "avx512bw,avx512dq,avx512vl,avx512vnni,bmi2",
    WIDE,
    |sums, a, b| I32x16(_mm512_dpbusd_epi32(sums.to_bits().0, a.to_bits().0, b.to_bits().0)).as_f32()
);
instruction!(
    Pairs512(Avx512, I16),
    "avx512",
    "avx512bw,avx512dq,avx512vl,bmi2",
    [8, 8, 6, 5],
    |sums, a, b| (sums.to_bits() + I32x16(_mm512_madd_epi16(a.to_bits().0, b.to_bits().0))).as_f32()
);
instruction!(Fma256(Avx2, F32), "avx2", "avx2,fma,bmi2", NARROW, |sums, a, b| in_order(a.mul_add(b, sums)));
instruction!(Vnni256(Avx2, U8), "avxvnni", "avx2,fma,avxvnni,bmi2", NARROW, |sums, a, b| {
    in_order(I32x8(_mm256_dpbusd_avx_epi32(sums.to_bits().0, a.to_bits().0, b.to_bits().0)).as_f32())
});
instruction!(Pairs256(Avx2, I16), "avx2", "avx2,fma,bmi2", [6, 5, 0, 0], |sums, a, b| {
    in_order((sums.to_bits() + I32x8(_mm256_madd_epi16(a.to_bits().0, b.to_bits().0))).as_f32())
});
instruction!(Quads256(Avx2, U8, true), "avx2", "avx2,fma,bmi2", [6, 5, 0, 0], |sums, a, b| {
    let pairs = _mm256_maddubs_epi16(a.to_bits().0, b.to_bits().0);
    in_order((sums.to_bits() + I32x8(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))).as_f32())
});

/// Keeps the compiler from moving loads up or regrouping sums, for which 16 registers leave no room.
#[inline]
#[target_feature(enable = "avx2")]
fn in_order(F32x8(mut sums): F32x8) -> F32x8 {
    // SAFETY: there are no instructions.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    F32x8(sums)
}

/// Evaluates `$body` with the widest instruction that the tier has for the operand.
macro_rules! select {
    ($isa:ident, $operand:ident, $instruction:ident => $body:expr) => {
        $crate::product::x86::select!($isa, $operand, $instruction => $body;
            Fma512 Bf512 Vnni512 Pairs512 Fma256 Vnni256 Pairs256 Quads256)
    };
    ($isa:ident, $operand:ident, $instruction:ident => $body:expr; $($token:ident)*) => {
        $(if let Some($instruction) = $crate::product::x86::$token::new($isa, $operand) {
            $body
        } else)* {
            $crate::product::instruction::select_portable!($isa, $operand, $instruction => $body)
        }
    };
}
pub(super) use select;
