//! Picks the best `k` of some elements, and puts them in order.
//!
//! The bits of each element become an integer *key*, which is the smaller the more extreme the element is, so one
//! loop serves all types. The key and the position make one integer, a [`Candidate`].

use bytemuck::Pod;
use inferrite_core::layer::Extreme;
use inferrite_core::{DataType, bf16, f16};

/// A key in the high half, and a position in the low half. So the first of equal elements is the least.
pub trait Candidate: Pod + Ord {
    /// Greater than that of any element.
    const WORST: Self;

    fn new(key: u64, position: usize) -> Self;

    fn position(self) -> u64;
}

macro_rules! candidates {
    ($($candidate:ty: $half:ty),*) => {$(
        impl Candidate for $candidate {
            const WORST: Self = Self::MAX;

            #[inline]
            fn new(key: u64, position: usize) -> Self {
                Self::from(key as $half) << <$half>::BITS | position as Self
            }

            #[inline]
            fn position(self) -> u64 {
                (self as $half).into()
            }
        }
    )*};
}

candidates!(u64: u32, u128: u64);

/// The length of the buffer that [`best`] needs for up to `len` candidates.
pub fn buffer_len(k: usize, len: usize) -> usize {
    /// Keeps the buffer from filling every few elements when `k` is small.
    const SPARE: usize = 32;

    // A buffer with room for more than all never fills.
    (2 * k + SPARE).min(len + 1)
}

/// The least `k` candidates, in order. There must be that many, and at least one.
pub fn best<C: Candidate>(candidates: impl ExactSizeIterator<Item = C>, k: usize, buffer: &mut [C]) -> &[C] {
    /// Up to this many comparisons take less time than the mispredicted branches of a sort.
    const FEW_COMPARISONS: usize = 512;

    if k == 1 {
        buffer[0] = candidates.fold(C::WORST, C::min);
    } else if candidates.len().saturating_mul(k) <= FEW_COMPARISONS {
        insert_each(candidates, &mut buffer[..k]);
    } else {
        quickselect(candidates, k, buffer);
    }
    &buffer[..k]
}

/// Passes each candidate along the sorted ones, with no branch: the lesser of each pair stays.
fn insert_each<C: Candidate>(candidates: impl Iterator<Item = C>, sorted: &mut [C]) {
    sorted.fill(C::WORST);
    for mut candidate in candidates {
        for slot in &mut *sorted {
            (*slot, candidate) = (candidate.min(*slot), candidate.max(*slot));
        }
    }
}

/// Candidates collect in the buffer. Whenever that is full, a quickselect keeps the best `k`, and from then on only
/// those that beat the worst of these are admitted.
fn quickselect<C: Candidate>(candidates: impl Iterator<Item = C>, k: usize, buffer: &mut [C]) {
    let mut count = 0;
    let mut to_beat = C::WORST;
    for candidate in candidates {
        if candidate < to_beat {
            buffer[count] = candidate;
            count += 1;
            if count == buffer.len() {
                to_beat = *buffer.select_nth_unstable(k - 1).1;
                count = k;
            }
        }
    }
    if count > k {
        buffer[..count].select_nth_unstable(k - 1);
    }
    buffer[..k].sort_unstable();
}

/// Turns the bits of an element into its key.
#[derive(Clone, Copy)]
pub struct KeyOrder {
    /// Zero for unsigned types.
    sign_bit: u64,
    /// The bits of infinity, for floats.
    infinity: Option<u64>,
    /// All ones if the greatest elements are wanted, since inverting a key's bits reverses the order.
    invert: u64,
}

impl KeyOrder {
    pub fn new(dtype: DataType, extreme: Extreme) -> Self {
        use DataType::*;
        let sign_bit = if matches!(dtype, U8 | U16 | U32 | U64) { 0 } else { 1 << (8 * dtype.size() - 1) };
        let infinity = match dtype {
            F16 => Some(f16::INFINITY.to_bits().into()),
            BF16 => Some(bf16::INFINITY.to_bits().into()),
            F32 => Some(f32::INFINITY.to_bits().into()),
            F64 => Some(f64::INFINITY.to_bits()),
            _ => None,
        };
        Self { sign_bit, infinity, invert: if extreme == Extreme::Max { u64::MAX } else { 0 } }
    }

    #[inline]
    pub fn key(self, bits: u64) -> u64 {
        let magnitude = bits & !self.sign_bit;
        let ascending = match self.infinity {
            // Inverting the sign bit puts two's complement integers in unsigned order.
            None => bits ^ self.sign_bit,
            // NaN counts as the greatest.
            Some(infinity) if magnitude > infinity => u64::MAX,
            // Floats count up and down from the middle of the range, where both zeros meet.
            Some(_) => {
                let is_positive = magnitude == bits;
                std::hint::select_unpredictable(
                    is_positive,
                    self.sign_bit + magnitude,
                    self.sign_bit - magnitude,
                )
            }
        };
        ascending ^ self.invert
    }
}
