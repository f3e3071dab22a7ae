//! NEON's instructions for 16-bit floats. Each function converts as many leading elements as the tier can, and
//! says how many.

#![allow(unsafe_code, reason = "an `Isa` proves that the CPU has these instructions")]

use std::arch::aarch64::{float32x4_t, uint16x4_t, uint16x8_t};
use std::arch::asm;

use super::convert_vectors;
use crate::isa::{Isa, Tier};

/// A closure that converts one vector with this instruction.
macro_rules! instruction {
    ($template:literal, $from:ty => $to:ty) => {
        |x: $from| {
            let y: $to;
            // SAFETY: it only converts registers, and the function around it has its features.
            unsafe { asm!($template, out(vreg) y, in(vreg) x, options(pure, nomem, nostack)) };
            Some(y)
        }
    };
}

#[inline(always)]
fn narrow([low, high]: [float32x4_t; 2]) -> uint16x8_t {
    let halves;
    // SAFETY: it only converts registers, with instructions that are part of the target.
    unsafe {
        asm!(
            "fcvtn {0:v}.4h, {1:v}.4s",
            "fcvtn2 {0:v}.8h, {2:v}.4s",
            out(vreg) halves, in(vreg) low, in(vreg) high,
            options(pure, nomem, nostack),
        );
    }
    halves
}

/// Eight `f16` as `f32`.
#[inline(always)]
pub(crate) fn widen(halves: uint16x8_t) -> [float32x4_t; 2] {
    let (low, high);
    // SAFETY: it only converts registers, with instructions that are part of the target.
    unsafe {
        asm!(
            "fcvtl {0:v}.4s, {2:v}.4h",
            "fcvtl2 {1:v}.4s, {2:v}.8h",
            out(vreg) low, lateout(vreg) high, in(vreg) halves,
            options(pure, nomem, nostack),
        );
    }
    [low, high]
}

/// Four `f16` as `f32`.
#[inline(always)]
pub(crate) fn widen_four(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: it only converts registers, with an instruction that is part of the target.
    unsafe {
        asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
    }
    floats
}

pub fn f32_to_f16(_: Isa, from: &[f32], to: &mut [u16]) -> usize {
    let done = convert_vectors(from, to, |[a, b]: [[float32x4_t; 2]; 2]| Some([narrow(a), narrow(b)]));
    let one_vector = instruction!("fcvtn {:v}.4h, {:v}.4s", float32x4_t => uint16x4_t);
    done + convert_vectors(&from[done..], &mut to[done..], one_vector)
}

pub fn f16_to_f32(_: Isa, from: &[u16], to: &mut [f32]) -> usize {
    let done = convert_vectors(from, to, |[a, b]: [uint16x8_t; 2]| Some([widen(a), widen(b)]));
    done + convert_vectors(&from[done..], &mut to[done..], |halves| Some(widen_four(halves)))
}

pub fn f32_to_bf16(isa: Isa, from: &[f32], to: &mut [u16]) -> usize {
    #[target_feature(enable = "bf16")]
    fn narrow(from: &[f32], to: &mut [u16]) -> usize {
        convert_vectors(from, to, instruction!("bfcvtn {:v}.4h, {:v}.4s", float32x4_t => uint16x4_t))
    }
    // SAFETY: the tier has this feature.
    if isa.tier() >= Tier::NeonMatrix { unsafe { narrow(from, to) } } else { 0 }
}
