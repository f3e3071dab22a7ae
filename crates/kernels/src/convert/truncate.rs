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
                // `limit` may have been rounded up, to a number beyond the range.
                let (least, limit) = (Self::MIN as $float, Self::MAX as $float);
                let bounded = select(x.is_nan(), 0.0, x).clamp(least, limit.next_down());
                // SAFETY: the number is within the type's range.
                select(x >= limit, Self::MAX, unsafe { bounded.to_int_unchecked() })
            }
        }
    )*};
}
truncations!(f32 => i8, u8, i16, u16, i32, u32, i64);
truncations!(f64 => i32, i64);
