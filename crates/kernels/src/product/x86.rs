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
use crate::vector::avx2::{Avx2, F32x8};
use crate::vector::avx512::{Avx512, F32x16, I32x16};
use crate::vector::{Floats, Ints, Simd, with_features};

macro_rules! instruction {
    ($token:ident($simd:ident, $operand:ident $(, $saturates:literal)?), $name:literal, $features:literal, $rows:expr,
     $step:ident) => {
        instruction!($token($simd, $operand $(, $saturates)?), $name, $features, $rows, |sums, a, b| $step(sums, a, b));
    };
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
instruction!(Fma256(Avx2, F32), "avx2", "avx2,fma,bmi2", [8, 6, 4, 0], fma);
instruction!(Vnni256(Avx2, U8), "avxvnni", "avx2,fma,avxvnni,bmi2", [8, 6, 0, 0], vnni);
instruction!(Pairs256(Avx2, I16), "avx2", "avx2,fma,bmi2", [8, 6, 0, 0], pairs);
instruction!(Quads256(Avx2, U8, true), "avx2", "avx2,fma,bmi2", [8, 5, 0, 0], quads);

/// Defines a step in assembly. Given intrinsics, the compiler would move loads up and regroup sums, for which
/// 16 registers leave no room.
macro_rules! in_order {
    ($name:ident, $features:literal, $($line:literal),+; $($operands:tt)*) => {
        #[inline]
        #[target_feature(enable = $features)]
        fn $name(mut sums: F32x8, a: F32x8, b: F32x8) -> F32x8 {
            // SAFETY: the instructions are among the function's features, and touch only these registers.
            unsafe {
                asm!(
                    $($line),+,
                    sums = inout(ymm_reg) sums.0, a = in(ymm_reg) a.0, b = in(ymm_reg) b.0, $($operands)*
                    options(nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}
in_order!(fma, "avx2,fma", "vfmadd231ps {sums}, {a}, {b}";);
in_order!(vnni, "avx2,avxvnni", "{{vex}} vpdpbusd {sums}, {a}, {b}";);
in_order!(pairs, "avx2", "vpmaddwd {t}, {a}, {b}", "vpaddd {sums}, {sums}, {t}"; t = out(ymm_reg) _,);
in_order!(
    quads, "avx2", "vpmaddubsw {t}, {a}, {b}", "vpmaddwd {t}, {t}, {ones}", "vpaddd {sums}, {sums}, {t}";
    t = out(ymm_reg) _, ones = in(ymm_reg) _mm256_set1_epi16(1),
);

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
