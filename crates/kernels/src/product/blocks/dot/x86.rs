//! Multiplying bytes on x86-64 from AVX2 up. All these instructions take one operand as unsigned: the weights.

#![allow(unsafe_code, reason = "`asm!` is unsafe; an instruction's token proves that the CPU has it")]

use std::arch::asm;

use super::{ByteDot, Int, Operands, PanelInts, STEPS_PER_UNIT, UNIT, VECTORS, in_each_byte, step_of};
use crate::Isa;
use crate::isa::Tier;
use crate::vector::avx2::{Avx2, I32x8};
use crate::vector::avx512::{Avx512, I32x16};
use crate::vector::{Ints, SimdToken, with_features};

/// Defines a token for the tiers in a pattern, and implements [`ByteDot`] for it.
macro_rules! byte_dot {
    ($token:ident {
        simd: $simd:ident,
        tiers: $tiers:pat,
        name: $name:literal,
        features: $features:literal,
        sums_in_16_bits: $sums_in_16_bits:literal,
        add_unit: $add_unit:ident,
    }) => {
        #[derive(Clone, Copy)]
        pub(in crate::product::blocks) struct $token($simd);

        impl $token {
            pub fn new(isa: Isa) -> Option<Self> {
                $simd::new(isa).filter(|_| matches!(isa.tier(), $tiers)).map(Self)
            }
        }

        impl ByteDot for $token {
            type Token = $simd;
            type ForOneRow = Self;
            const NAME: &'static str = $name;
            const SUMS_IN_16_BITS: bool = $sums_in_16_bits;

            #[inline(always)]
            fn token(self) -> $simd {
                self.0
            }

            fn for_one_row(self) -> Self {
                self
            }

            fn enable<R>(self, body: impl FnOnce() -> R) -> R {
                // SAFETY: the token proves these features.
                unsafe { with_features!($features, body()) }
            }

            #[inline(always)]
            fn operands(bits: usize) -> Operands {
                Operands { gain: 1, shift: 1 << (bits - 1) }
            }

            #[inline(always)]
            fn decode(self, words: Int<Self>, bits: usize, step: usize) -> Int<Self> {
                // Flipping the highest bit of each level gives its code.
                let highest_bits = (u8::MAX / (u8::MAX >> (8 - bits))) << (bits - 1);
                let codes = words ^ self.0.splat_i32(in_each_byte(highest_bits));
                codes.shift_right((step * bits) as u32)
                    & self.0.splat_i32(in_each_byte(u8::MAX >> (8 - bits)))
            }

            #[inline(always)]
            fn add_unit<const ROWS: usize>(
                self,
                sums: &mut [PanelInts<Self>; ROWS],
                weights_of: impl Fn(usize) -> PanelInts<Self>,
                activations: &[[i8; UNIT]; ROWS],
                is_wide: bool,
            ) {
                $add_unit(self, sums, weights_of, activations, is_wide);
            }
        }
    };
}

byte_dot!(Dpbusd512 {
    simd: Avx512,
    tiers: Tier::Avx512Vnni | Tier::Avx512Bf16 | Tier::Amx,
    name: "avx512vnni",
    features: "avx512bw,avx512dq,avx512vl,avx512vnni,f16c,bmi2",
    sums_in_16_bits: false,
    add_unit: add_quads,
});

byte_dot!(Maddubsw512 {
    simd: Avx512,
    tiers: Tier::Avx512,
    name: "avx512",
    features: "avx512bw,avx512dq,avx512vl,f16c,bmi2",
    sums_in_16_bits: true,
    add_unit: add_pairs,
});

byte_dot!(Dpbusd256 {
    simd: Avx2,
    tiers: Tier::AvxVnni,
    name: "avxvnni",
    features: "avx2,fma,f16c,avxvnni,bmi2",
    sums_in_16_bits: false,
    add_unit: add_quads,
});

byte_dot!(Maddubsw256 {
    simd: Avx2,
    tiers: Tier::Avx2,
    name: "avx2",
    features: "avx2,fma,f16c,bmi2",
    sums_in_16_bits: true,
    add_unit: add_pairs,
});

/// Defines a method as one instruction that accumulates into its first operand. Given intrinsics, the compiler would
/// regroup the sums, and run out of registers.
macro_rules! accumulating {
    ($vector:ident in $class:ident, $features:literal: fn $name:ident(sums $(, $operand:ident)*) = $line:literal) => {
        #[inline(always)]
        fn $name(self, sums: $vector $(, $operand: $vector)*) -> $vector {
            #[inline]
            #[target_feature(enable = $features)]
            fn enabled(mut sums: $vector $(, $operand: $vector)*) -> $vector {
                // SAFETY: the instruction is among the function's features, and touches only these registers.
                unsafe {
                    asm!($line, inout($class) sums.0, $(in($class) $operand.0,)* options(nomem, nostack, preserves_flags));
                }
                sums
            }
            // SAFETY: the token proves the features.
            unsafe { enabled(sums $(, $operand)*) }
        }
    };
}

trait Quads: ByteDot {
    /// Adds the products of the four bytes in each lane.
    fn dot(self, sums: Int<Self>, w: Int<Self>, a: Int<Self>) -> Int<Self>;
}

impl Quads for Dpbusd512 {
    accumulating!(I32x16 in zmm_reg, "avx512vnni": fn dot(sums, w, a) = "vpdpbusd {}, {}, {}");
}

impl Quads for Dpbusd256 {
    accumulating!(I32x8 in ymm_reg, "avxvnni": fn dot(sums, w, a) = "{{vex}} vpdpbusd {}, {}, {}");
}

#[inline(always)]
fn add_quads<D: Quads, const ROWS: usize>(
    dot: D,
    sums: &mut [PanelInts<D>; ROWS],
    weights_of: impl Fn(usize) -> PanelInts<D>,
    activations: &[[i8; UNIT]; ROWS],
    _is_wide: bool,
) {
    for step in 0..STEPS_PER_UNIT {
        let weights = weights_of(step);
        for (sums, activations) in sums.iter_mut().zip(activations) {
            let activations = dot.token().splat_i32(step_of(activations, step));
            for v in 0..VECTORS {
                sums[v] = dot.dot(sums[v], weights[v], activations);
            }
        }
    }
}

trait Pairs: ByteDot {
    /// The products of each two bytes, summed in 16 bits.
    fn multiply(self, w: Int<Self>, a: Int<Self>) -> Int<Self>;

    /// Adds both halves of each lane, each times a factor.
    fn widen(self, pairs: Int<Self>, factors: Int<Self>) -> Int<Self>;

    fn add_16(self, sums: Int<Self>, pairs: Int<Self>) -> Int<Self>;

    fn add_32(self, sums: Int<Self>, widened: Int<Self>) -> Int<Self>;
}

macro_rules! pairs {
    ($token:ident, $vector:ident in $class:ident, $features:literal, $maddubs:ident, $madd:ident) => {
        impl Pairs for $token {
            #[inline(always)]
            fn multiply(self, w: $vector, a: $vector) -> $vector {
                // SAFETY: the token proves the instruction.
                $vector(unsafe { std::arch::x86_64::$maddubs(w.0, a.0) })
            }

            #[inline(always)]
            fn widen(self, pairs: $vector, factors: $vector) -> $vector {
                // SAFETY: the token proves the instruction.
                $vector(unsafe { std::arch::x86_64::$madd(pairs.0, factors.0) })
            }

            accumulating!($vector in $class, $features: fn add_16(sums, pairs) = "vpaddw {0}, {0}, {1}");
            accumulating!($vector in $class, $features: fn add_32(sums, widened) = "vpaddd {0}, {0}, {1}");
        }
    };
}
pairs!(Maddubsw512, I32x16 in zmm_reg, "avx512bw", _mm512_maddubs_epi16, _mm512_madd_epi16);
pairs!(Maddubsw256, I32x8 in ymm_reg, "avx2", _mm256_maddubs_epi16, _mm256_madd_epi16);

/// Codes of up to 4 bits cannot overflow 16 bits within a unit.
#[inline(always)]
fn add_pairs<D: Pairs, const ROWS: usize>(
    dot: D,
    sums: &mut [PanelInts<D>; ROWS],
    weights_of: impl Fn(usize) -> PanelInts<D>,
    activations: &[[i8; UNIT]; ROWS],
    is_wide: bool,
) {
    if is_wide {
        return add_wide_pairs(dot, sums, weights_of, activations);
    }
    let s = dot.token();
    let mut pairs = *sums;
    for step in 0..STEPS_PER_UNIT {
        let weights = weights_of(step);
        for (pairs, activations) in pairs.iter_mut().zip(activations) {
            let activations = s.splat_i32(step_of(activations, step));
            for v in 0..VECTORS {
                let products = dot.multiply(weights[v], activations);
                pairs[v] = if step == 0 { products } else { dot.add_16(pairs[v], products) };
            }
        }
    }
    for (sums, pairs) in sums.iter_mut().zip(pairs) {
        for v in 0..VECTORS {
            sums[v] = dot.add_32(sums[v], dot.widen(pairs[v], s.splat_i32(ONE_IN_EACH_HALF)));
        }
    }
}

/// Two codes of 8 bits could overflow even one sum of 16. So the even bytes and the odd ones are widened first.
#[inline(always)]
fn add_wide_pairs<D: Pairs, const ROWS: usize>(
    dot: D,
    sums: &mut [PanelInts<D>; ROWS],
    weights_of: impl Fn(usize) -> PanelInts<D>,
    activations: &[[i8; UNIT]; ROWS],
) {
    let s = dot.token();
    for step in 0..STEPS_PER_UNIT {
        let [first, second] = weights_of(step);
        let even_bytes = s.splat_i32(0x00FF_00FF);
        let even = [first & even_bytes, second & even_bytes];
        let odd = [first.shift_right(8) & even_bytes, second.shift_right(8) & even_bytes];
        for (sums, activations) in sums.iter_mut().zip(activations) {
            let activations = s.splat_i32(step_of(activations, step));
            // Multiplying by a one and a zero extends the sign of a byte.
            let even_activations = dot.multiply(s.splat_i32(ONE_IN_EACH_HALF), activations);
            let odd_activations = dot.multiply(s.splat_i32(ONE_IN_EACH_HALF << 8), activations);
            for v in 0..VECTORS {
                sums[v] = dot.add_32(sums[v], dot.widen(even[v], even_activations));
                sums[v] = dot.add_32(sums[v], dot.widen(odd[v], odd_activations));
            }
        }
    }
}

const ONE_IN_EACH_HALF: i32 = 0x0001_0001;

/// See [`ByteDot`]. A tile has as many rows as leave its integer and float sums in registers. With 16 of those, some
/// float sums lie on the stack, where each is updated only once for a group.
macro_rules! select {
    ($isa:expr, $dot:ident, $rows:ident => $body:expr) => {
        $crate::product::blocks::dot::x86::select!($isa, $dot, $rows => $body;
            Dpbusd512 6, Maddubsw512 4, Dpbusd256 3, Maddubsw256 3)
    };
    ($isa:expr, $dot:ident, $rows:ident => $body:expr; $($token:ident $count:literal),*) => {
        $(if let Some($dot) = $crate::product::blocks::dot::x86::$token::new($isa) {
            const $rows: usize = $count;
            $body
        } else)* {
            $crate::product::blocks::dot::portable::select!($isa, $dot, $rows => $body)
        }
    };
}
pub(in crate::product::blocks) use select;
