//! Casts from floats to integers, in a form that is vectorised. For x86, the compiler does `as` one element at a time.

#![allow(unsafe_code, reason = "the safe cast is several times slower")]

use std::hint::select_unpredictable as select;

/// An integer type that floats of type `F` can be cast to.
pub(super) trait Truncate<F> {
    /// `x as Self`: it truncates and saturates, and NaN gives 0.
    fn truncate(x: F) -> Self;
}

macro_rules! truncations {
    ($float:ty => $($integer:ty),*) => {$(
        impl Truncate<$float> for $integer {
            #[inline(always)]
            fn truncate(x: $float) -> Self {
                if !cfg!(target_arch = "x86_64") {
                    return x as Self;
                }
                let (least, limit) = (Self::MIN as $float, Self::MAX as $float);
                // Otherwise `limit` has been rounded up, to a number beyond the range.
                let is_exact = Self::BITS <= <$float>::MANTISSA_DIGITS;
                let greatest = if is_exact { limit } else { limit.next_down() };
                let bounded = select(x.is_nan(), 0.0, x).clamp(least, greatest);
                // SAFETY: the number is within the type's range.
                select(!is_exact & (x >= limit), Self::MAX, unsafe { bounded.to_int_unchecked() })
            }
        }
    )*};
}
truncations!(f32 => i8, u8, i16, u16, i32, u32);
truncations!(f64 => i32, i64);

/// Casts each element to `i64`. Few tiers have a vector instruction for that, so numbers go by way of `i32`, and a
/// second pass mends those that are too large for it.
#[inline(always)]
pub(super) fn to_i64(from: &[f32], to: &mut [i64]) {
    const BATCH: usize = 1024;

    for (to, from) in to.chunks_mut(BATCH).zip(from.chunks(BATCH)) {
        let mut has_large_numbers = false;
        for (to, &x) in to.iter_mut().zip(from) {
            *to = i32::truncate(x).into();
            has_large_numbers |= x.abs() >= i32::MAX as f32;
        }
        if has_large_numbers {
            to.iter_mut().zip(from).for_each(|(to, &x)| *to = x as i64);
        }
    }
}
