//! x86's instructions for 16-bit floats. Each function converts as many leading elements as the tier can, and
//! says how many.

#![allow(unsafe_code, reason = "an `Isa` proves that the CPU has these instructions")]

use std::arch::x86_64::*;

use super::convert_vectors;
use crate::isa::{Isa, Tier};

pub fn f32_to_f16(isa: Isa, from: &[f32], to: &mut [u16]) -> usize {
    #[target_feature(enable = "avx2,f16c")]
    fn narrow(from: &[f32], to: &mut [u16]) -> usize {
        convert_vectors(from, to, |x| Some(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)))
    }
    // SAFETY: the tier has these features.
    if isa.tier() >= Tier::Avx2 { unsafe { narrow(from, to) } } else { 0 }
}

pub fn f16_to_f32(isa: Isa, from: &[u16], to: &mut [f32]) -> usize {
    #[target_feature(enable = "avx2,f16c")]
    fn widen(from: &[u16], to: &mut [f32]) -> usize {
        convert_vectors(from, to, |x| Some(_mm256_cvtph_ps(x)))
    }
    // SAFETY: the tier has these features.
    if isa.tier() >= Tier::Avx2 { unsafe { widen(from, to) } } else { 0 }
}

pub fn f32_to_bf16(isa: Isa, from: &[f32], to: &mut [u16]) -> usize {
    #[target_feature(enable = "avx512f,avx512dq,avx512bf16")]
    fn narrow(from: &[f32], to: &mut [u16]) -> usize {
        // The class of subnormal numbers. The instruction would flush them to zero, so the portable
        // code takes over.
        const SUBNORMAL: i32 = 1 << 5;
        convert_vectors(from, to, |x| {
            // SAFETY: both types are 256 bits of plain data.
            let narrowed = unsafe { std::mem::transmute::<__m256bh, __m256i>(_mm512_cvtneps_pbh(x)) };
            (_mm512_fpclass_ps_mask::<SUBNORMAL>(x) == 0).then_some(narrowed)
        })
    }
    // SAFETY: the tier has these features.
    if isa.tier() >= Tier::Avx512Bf16 { unsafe { narrow(from, to) } } else { 0 }
}
