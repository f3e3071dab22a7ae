//! Functions of a byte, as tables of 256 entries.

#![allow(unsafe_code, reason = "each tier has a byte permute of its own, and an `Isa` proves its tier")]

use crate::Isa;
use crate::isa::Tier;
use crate::vector::{Stream, dispatch};

/// Writes the entry for each byte of `from` to `to`, which must be as long.
pub fn lookup(isa: Isa, table: &[u8; 256], from: &[u8], to: &mut [u8]) {
    stream(isa, table, Stream::between(from, to));
}

/// Replaces each byte by its entry.
pub fn lookup_in_place(isa: Isa, table: &[u8; 256], data: &mut [u8]) {
    stream(isa, table, Stream::in_place(data));
}

/// What [`lookup`] does, faster, for a table that only bounds the bytes.
///
/// Bytes and bounds compare as `u8` once the bits of `flip` are inverted in the bytes.
pub fn clamp(isa: Isa, [least, greatest]: [u8; 2], flip: u8, from: &[u8], to: &mut [u8]) {
    dispatch!(isa, move _s => for (to, from) in to.iter_mut().zip(from) {
        *to = (from ^ flip).max(least).min(greatest) ^ flip;
    });
}

fn stream(isa: Isa, table: &[u8; 256], mut data: Stream<'_, u8>) {
    let done = match isa.tier() {
        // SAFETY: the tier has these features.
        #[cfg(target_arch = "x86_64")]
        Tier::Avx512Bf16 => unsafe { x86::permute_bytes(table, &mut data) },
        // SAFETY: the tier has these features.
        #[cfg(target_arch = "x86_64")]
        Tier::Avx512 | Tier::Avx512Vnni => unsafe { x86::permute_words(table, &mut data) },
        // SAFETY: the tier has these features.
        #[cfg(target_arch = "x86_64")]
        Tier::Avx2 | Tier::AvxVnni => unsafe { x86::shuffle(table, &mut data) },
        // SAFETY: NEON is part of the target.
        #[cfg(target_arch = "aarch64")]
        Tier::Baseline | Tier::NeonDot | Tier::NeonMatrix => unsafe { neon(table, &mut data) },
        #[cfg(not(target_arch = "aarch64"))]
        Tier::Baseline => 0,
    };
    for at in done..data.len() {
        data.output()[at] = table[usize::from(data.input()[at])];
    }
}

/// Maps each whole vector, and says how many bytes that covered.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn whole_vectors<V: bytemuck::Pod>(data: &mut Stream<'_, u8>, function: impl Fn(V) -> V) -> usize {
    let size = size_of::<V>();
    for index in 0..data.len() / size {
        let mut part = data.part(index * size, size);
        let result = function(bytemuck::pod_read_unaligned(part.input()));
        part.output().copy_from_slice(bytemuck::bytes_of(&result));
    }
    data.len() / size * size
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn neon(table: &[u8; 256], data: &mut Stream<'_, u8>) -> usize {
    use std::arch::aarch64::*;
    let [first, others @ ..]: [uint8x16x4_t; 4] = bytemuck::cast(*table);
    whole_vectors(data, |mut indices: uint8x16_t| {
        let mut found = vqtbl4q_u8(first, indices);
        for quarter in others {
            indices = vsubq_u8(indices, vdupq_n_u8(64));
            found = vqtbx4q_u8(found, quarter, indices);
        }
        found
    })
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Stream, whole_vectors};

    #[target_feature(enable = "avx512f,avx512bw,bmi2")]
    #[inline]
    fn all_vectors(data: &mut Stream<'_, u8>, function: impl Fn(__m512i) -> __m512i + Copy) -> usize {
        let done = whole_vectors(data, function);
        let mut rest = data.part(done, data.len() - done);
        if rest.len() > 0 {
            let mask = (1 << rest.len()) - 1;
            // SAFETY: the mask keeps within the slices.
            unsafe {
                let result = function(_mm512_maskz_loadu_epi8(mask, rest.input().as_ptr().cast()));
                _mm512_mask_storeu_epi8(rest.output().as_mut_ptr().cast(), mask, result);
            }
        }
        data.len()
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,bmi2")]
    pub fn permute_bytes(table: &[u8; 256], data: &mut Stream<'_, u8>) -> usize {
        let [a, b, c, d]: [__m512i; 4] = bytemuck::cast(*table);
        all_vectors(data, |x| {
            let halves = (_mm512_permutex2var_epi8(a, x, b), _mm512_permutex2var_epi8(c, x, d));
            _mm512_mask_blend_epi8(_mm512_movepi8_mask(x), halves.0, halves.1)
        })
    }

    #[target_feature(enable = "avx512f,avx512bw,bmi2")]
    pub fn permute_words(table: &[u8; 256], data: &mut Stream<'_, u8>) -> usize {
        let [a, b, c, d]: [__m512i; 4] = bytemuck::cast(*table);
        // Looks up the low byte of each word. The result's high bytes hold anything.
        let low_bytes = |x| {
            let (pair, bit) =
                (_mm512_srli_epi16::<1>(x), |bit| _mm512_test_epi16_mask(x, _mm512_set1_epi16(bit)));
            let halves = (_mm512_permutex2var_epi16(a, pair, b), _mm512_permutex2var_epi16(c, pair, d));
            let both = _mm512_mask_blend_epi16(bit(128), halves.0, halves.1);
            _mm512_mask_srli_epi16::<8>(both, bit(1), both)
        };
        all_vectors(data, |x| {
            let odd = _mm512_slli_epi16::<8>(low_bytes(_mm512_srli_epi16::<8>(x)));
            _mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, low_bytes(x), odd)
        })
    }

    #[target_feature(enable = "avx2")]
    pub fn shuffle(table: &[u8; 256], data: &mut Stream<'_, u8>) -> usize {
        let rows: [__m128i; 16] = bytemuck::cast(*table);
        whole_vectors(data, |x: __m256i| {
            // A shuffle gives zero where an index has its top bit set. Bits 4 to 6 pick among the rows.
            let flipped = _mm256_xor_si256(x, _mm256_set1_epi8(i8::MIN));
            let row = |row: usize, x| _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(rows[row]), x);
            let one = |at| _mm256_or_si256(row(at, x), row(at + 8, flipped));
            let two = |at| _mm256_blendv_epi8(one(at), one(at + 1), _mm256_slli_epi16::<3>(x));
            let four = |at| _mm256_blendv_epi8(two(at), two(at + 2), _mm256_slli_epi16::<2>(x));
            _mm256_blendv_epi8(four(0), four(4), _mm256_slli_epi16::<1>(x))
        })
    }
}
