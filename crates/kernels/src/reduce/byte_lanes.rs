//! A tier's vector of integers, used as one of bytes: four to a lane.

use bytemuck::{bytes_of, bytes_of_mut, cast};
use wide::{i32x4, u8x16};

use crate::vector::{Floats, Ints, SimdToken};

/// The bytes in the widest vector.
pub const MAX_VECTOR_BYTES: usize = 64;

/// A whole vector of bytes, from any address.
#[inline(always)]
pub fn load_packed<S: SimdToken>(s: S, from: &[u8]) -> S::I32 {
    let mut lanes = [0; MAX_VECTOR_BYTES / 4];
    bytes_of_mut(&mut lanes)[..4 * S::LANES].copy_from_slice(&from[..4 * S::LANES]);
    s.load_i32(&lanes)
}

/// Stores a whole vector of bytes, at any address.
#[inline(always)]
pub fn store_packed<S: SimdToken>(bytes: S::I32, to: &mut [u8]) {
    let mut lanes = [0.0; MAX_VECTOR_BYTES / 4];
    bytes.as_f32().store(&mut lanes);
    to[..4 * S::LANES].copy_from_slice(&bytes_of(&lanes)[..4 * S::LANES]);
}

/// The compiler often makes ragged vectors of a plain loop over an array of bytes, so this is spelled out.
pub trait MaxBytes {
    /// The greater of each pair of bytes, as `u8`.
    fn max_bytes(self, other: Self) -> Self;
}

impl MaxBytes for i32x4 {
    #[inline(always)]
    fn max_bytes(self, other: Self) -> Self {
        cast(cast::<_, u8x16>(self).max(cast(other)))
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, reason = "intrinsics are unsafe to call")]
mod x86 {
    use std::arch::x86_64::{_mm256_max_epu8, _mm512_max_epu8};

    use super::MaxBytes;
    use crate::vector::avx2::I32x8;
    use crate::vector::avx512::I32x16;

    impl MaxBytes for I32x8 {
        #[inline(always)]
        fn max_bytes(self, other: Self) -> Self {
            // SAFETY: the vector proves its tier.
            Self(unsafe { _mm256_max_epu8(self.0, other.0) })
        }
    }

    impl MaxBytes for I32x16 {
        #[inline(always)]
        fn max_bytes(self, other: Self) -> Self {
            // SAFETY: the vector proves its tier.
            Self(unsafe { _mm512_max_epu8(self.0, other.0) })
        }
    }
}
