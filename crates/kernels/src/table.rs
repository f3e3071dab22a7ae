//! Functions of a byte, as tables of 256 entries. Any unary layer on quantized bytes is one.
//!
//! No instruction looks up 256 entries at once. Each tier looks an index up in as many pieces of the table as its
//! permute instruction needs, and picks among the answers by the index's high bits.

#![allow(unsafe_code, reason = "each tier has a byte permute of its own, and an `Isa` proves its tier")]

use crate::Isa;
use crate::isa::Tier;
use crate::vector::{InOut, dispatch};

/// Writes the entry for each byte of `from` to `to`, which must be as long.
pub fn lookup(isa: Isa, table: &[u8; 256], from: &[u8], to: &mut [u8]) {
    lookup_in_out(isa, table, InOut::between(from, to));
}

/// Replaces each byte by its entry.
pub fn lookup_in_place(isa: Isa, table: &[u8; 256], data: &mut [u8]) {
    lookup_in_out(isa, table, InOut::in_place(data));
}

/// A table that only bounds the bytes, as a ReLU's does. It is applied faster than by a [`lookup`].
#[derive(Clone, Copy, Debug)]
pub struct ByteClamp {
    /// The bits to invert in a byte to make it compare as a `u8`: `0x80` for `i8`.
    flip: u8,
    /// The bounds, with those bits inverted.
    min: u8,
    max: u8,
}

impl ByteClamp {
    /// The bounds on `u8` or on `i8` that give this table, if there are any.
    pub fn from_table(table: &[u8; 256]) -> Option<Self> {
        let candidates = [0, 0x80].map(|flip: u8| {
            let (least_byte, greatest_byte) = (usize::from(flip), usize::from(!flip));
            Self { flip, min: table[least_byte] ^ flip, max: table[greatest_byte] ^ flip }
        });
        candidates
            .into_iter()
            .find(|clamp| (0..=u8::MAX).all(|byte| clamp.of(byte) == table[usize::from(byte)]))
    }

    /// Writes each byte of `from`, bounded, to `to`.
    pub fn apply(self, isa: Isa, from: &[u8], to: &mut [u8]) {
        dispatch!(isa, move _s => for (to, &from) in to.iter_mut().zip(from) {
            *to = self.of(from);
        });
    }

    #[inline(always)]
    fn of(self, byte: u8) -> u8 {
        (byte ^ self.flip).max(self.min).min(self.max) ^ self.flip
    }
}

fn lookup_in_out(isa: Isa, table: &[u8; 256], mut data: InOut<'_, u8>) {
    // The vector code says how many bytes it has done, and a scalar loop does the rest.
    let done = match isa.tier() {
        // SAFETY: the tier has these features.
        #[cfg(target_arch = "x86_64")]
        Tier::Avx512Bf16 | Tier::Amx => unsafe { x86::permute_bytes(table, &mut data) },
        // Ice Lake lacks BF16, but has VBMI.
        #[cfg(target_arch = "x86_64")]
        Tier::Avx512Vnni if is_x86_feature_detected!("avx512vbmi") => {
            // SAFETY: the tier has the other features.
            unsafe { x86::permute_bytes(table, &mut data) }
        }
        // SAFETY: the tier has these features.
        #[cfg(target_arch = "x86_64")]
        Tier::Avx512 | Tier::Avx512Vnni => unsafe { x86::permute_words(table, &mut data) },
        // SAFETY: the tier has these features.
        #[cfg(target_arch = "x86_64")]
        Tier::Avx2 | Tier::AvxVnni => unsafe { x86::shuffle(table, &mut data) },
        // SAFETY: NEON is part of the target.
        #[cfg(target_arch = "aarch64")]
        Tier::Baseline => unsafe { neon::extending(table, &mut data) },
        // SAFETY: NEON is part of the target.
        #[cfg(target_arch = "aarch64")]
        Tier::NeonDot | Tier::NeonMatrix => unsafe { neon::merging(table, &mut data) },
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
fn whole_vectors<V: bytemuck::Pod>(data: &mut InOut<'_, u8>, function: impl Fn(V) -> V) -> usize {
    let size = size_of::<V>();
    for index in 0..data.len() / size {
        let mut part = data.part(index * size, size);
        let result = function(bytemuck::pod_read_unaligned(part.input()));
        part.output().copy_from_slice(bytemuck::bytes_of(&result));
    }
    data.len() / size * size
}

/// One instruction looks in a quarter of the table. An index beyond that gives zero with `tbl`, and leaves its lane
/// alone with `tbx`.
#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use super::{InOut, whole_vectors};

    /// The bytes of one turn: two vectors and two words.
    const TURN_BYTES: usize = 48;

    /// Like [`whole_vectors`]. Lookups keep the vector pipes busy and leave the others idle, so a third of the bytes
    /// are looked up one by one meanwhile. Those that are left go in a last vector, which overlaps the one before.
    #[inline(always)]
    fn all_vectors(
        table: &[u8; 256],
        data: &mut InOut<'_, u8>,
        function: impl Fn(uint8x16_t) -> uint8x16_t + Copy,
    ) -> usize {
        let len = data.len();
        let Some(last_start) = len.checked_sub(16) else { return 0 };
        // It is read first, since the others may be written over it.
        let last = bytemuck::pod_read_unaligned(&data.input()[last_start..]);
        let (from, to) = data.raw_parts();
        let mut done = 0;
        while done < len - len % TURN_BYTES {
            // SAFETY: a whole turn lies at `done` on both sides. The volatile writes keep the compiler from
            // gathering the single bytes in a vector.
            unsafe {
                let [a, b] = from.add(done).cast::<[uint8x16_t; 2]>().read_unaligned();
                let words = from.add(done + 32).cast::<[u64; 2]>().read_unaligned();
                to.add(done).cast::<[uint8x16_t; 2]>().write_unaligned([function(a), function(b)]);
                for index in 0..16 {
                    let byte = (u64::from_le(words[index / 8]) >> (index % 8 * 8)) as u8;
                    to.add(done + 32 + index).write_volatile(table[usize::from(byte)]);
                }
            }
            done += TURN_BYTES;
        }
        done += whole_vectors(&mut data.part(done, len - done), function);
        if done < len {
            data.output()[last_start..].copy_from_slice(bytemuck::bytes_of(&function(last)));
        }
        len
    }

    /// Uses `tbx`, which costs the cores of Armv8.0 no more than `tbl`.
    #[target_feature(enable = "neon")]
    pub fn extending(table: &[u8; 256], data: &mut InOut<'_, u8>) -> usize {
        let [a, b, c, d]: [uint8x16x4_t; 4] = bytemuck::cast(*table);
        all_vectors(table, data, move |x| {
            let extend = |found, quarter, start| vqtbx4q_u8(found, quarter, veorq_u8(x, vdupq_n_u8(start)));
            extend(extend(extend(vqtbl4q_u8(a, x), b, 64), c, 128), d, 192)
        })
    }

    /// Uses `tbl` and an OR, which later cores do faster than one `tbx`.
    #[target_feature(enable = "neon")]
    pub fn merging(table: &[u8; 256], data: &mut InOut<'_, u8>) -> usize {
        let [a, b, c, d]: [uint8x16x4_t; 4] = bytemuck::cast(*table);
        all_vectors(table, data, move |x| {
            let find = |quarter, start| vqtbl4q_u8(quarter, veorq_u8(x, vdupq_n_u8(start)));
            vorrq_u8(vorrq_u8(find(a, 0), find(b, 64)), vorrq_u8(find(c, 128), find(d, 192)))
        })
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{InOut, whole_vectors};

    /// Like [`whole_vectors`], with a masked vector for the bytes that are left.
    #[target_feature(enable = "avx512f,avx512bw,bmi2")]
    #[inline]
    fn all_vectors(data: &mut InOut<'_, u8>, function: impl Fn(__m512i) -> __m512i + Copy) -> usize {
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

    /// One permute of bytes covers half of the table, and the top bit picks the half.
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,bmi2")]
    pub fn permute_bytes(table: &[u8; 256], data: &mut InOut<'_, u8>) -> usize {
        let [a, b, c, d]: [__m512i; 4] = bytemuck::cast(*table);
        all_vectors(data, |x| {
            let (low, high) = (_mm512_permutex2var_epi8(a, x, b), _mm512_permutex2var_epi8(c, x, d));
            _mm512_mask_blend_epi8(_mm512_movepi8_mask(x), low, high)
        })
    }

    /// Without VBMI only 16-bit words can be permuted, so the table is read as 128 pairs of entries. An index's
    /// top bit picks the half, its middle bits the pair, and its lowest bit the entry.
    #[target_feature(enable = "avx512f,avx512bw,bmi2")]
    pub fn permute_words(table: &[u8; 256], data: &mut InOut<'_, u8>) -> usize {
        let [a, b, c, d]: [__m512i; 4] = bytemuck::cast(*table);
        // Looks up the low byte of each word. The result's high bytes hold anything.
        let low_bytes = |x| {
            let pair_index = _mm512_srli_epi16::<1>(x);
            let has_bit = |bit| _mm512_test_epi16_mask(x, _mm512_set1_epi16(bit));
            let low = _mm512_permutex2var_epi16(a, pair_index, b);
            let high = _mm512_permutex2var_epi16(c, pair_index, d);
            let pair = _mm512_mask_blend_epi16(has_bit(128), low, high);
            _mm512_mask_srli_epi16::<8>(pair, has_bit(1), pair)
        };
        all_vectors(data, |x| {
            let odd = _mm512_slli_epi16::<8>(low_bytes(_mm512_srli_epi16::<8>(x)));
            _mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, low_bytes(x), odd)
        })
    }

    /// A shuffle looks among 16 entries by the low four bits, so the table is read as 16 rows.
    #[target_feature(enable = "avx2")]
    pub fn shuffle(table: &[u8; 256], data: &mut InOut<'_, u8>) -> usize {
        let rows: [__m128i; 16] = bytemuck::cast(*table);
        whole_vectors(data, |x: __m256i| {
            // A shuffle gives zero where an index has its top bit set, so an OR picks by bit 7.
            let flipped = _mm256_xor_si256(x, _mm256_set1_epi8(i8::MIN));
            let in_row = |row: usize, x| _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(rows[row]), x);
            let by_bit_7 = |row| _mm256_or_si256(in_row(row, x), in_row(row + 8, flipped));
            // A blend picks by the top bit, so each of the other bits is shifted there.
            let by_bit_4 =
                |row| _mm256_blendv_epi8(by_bit_7(row), by_bit_7(row + 1), _mm256_slli_epi16::<3>(x));
            let by_bit_5 =
                |row| _mm256_blendv_epi8(by_bit_4(row), by_bit_4(row + 2), _mm256_slli_epi16::<2>(x));
            _mm256_blendv_epi8(by_bit_5(0), by_bit_5(4), _mm256_slli_epi16::<1>(x))
        })
    }
}
