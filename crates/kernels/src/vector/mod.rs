//! The vector operations that kernels are written in, and the dispatch from an [`Isa`](crate::Isa) to them.
//!
//! A kernel is a function that is generic over a *token* `s: impl SimdToken`. The token has no size. Its type
//! fixes the vector width, and its existence proves that the CPU has the instructions, which makes the intrinsics
//! safe to call. Vectors come only from a token, so they prove the same. Tiers of one width share a token.
//!
//! [`dispatch!`] compiles an expression once for each token, and picks a copy at run time:
//!
//! ```text
//!   dispatch!(isa, s => kernel(s, ..))
//!        │
//!        ├─ avx512 or higher → #[target_feature(avx512f, ..)] fn { kernel::<Avx512>(..) }     16 lanes
//!        ├─ avx2 or higher   → #[target_feature(avx2, ..)]    fn { kernel::<Avx2>(..) }        8 lanes
//!        └─ otherwise        →                                     kernel::<Baseline>(..)      4 lanes
//! ```
//!
//! Only code that is inlined into those functions is compiled with their features. So **everything that is generic
//! over [`SimdToken`] must be `#[inline(always)]`, closures included**; otherwise each intrinsic becomes a call.
//! For the same reason kernels use `for` loops where iterator adapters and `array::map` would be shorter.
//!
//! A plain loop over scalars may also stand in `dispatch!`, with the token unused (`_s`). The compiler then
//! vectorises it for each width.
//!
//! | Module | Holds |
//! |---|---|
//! | `baseline`, `avx2`, `avx512` | A token and its vectors each |
//! | [`lane_loop`], [`in_out`] | Loops over slices, with their partial last vector |
//! | [`math`] | `exp`, `ln`, `tanh` and other functions of vectors |

#![allow(
    unsafe_code,
    reason = "intrinsics are unsafe to call; a token or a vector proves that the CPU has them"
)]

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
pub(crate) mod baseline;
mod in_out;
pub(crate) mod lane_loop;
pub(crate) mod math;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

pub(crate) use in_out::InOut;
pub(crate) use lane_loop::lanes;

/// A token for one vector width. Loads and stores use the first [`Self::LANES`] elements of their slice.
pub(crate) trait SimdToken: Copy {
    /// The elements in a vector.
    const LANES: usize;
    /// Whether [`Floats::mul_add`] rounds only once.
    const FUSED: bool = true;
    /// Whether simple loops should take four vectors in a turn. NEON then loads and stores them in pairs.
    const UNROLLS: bool = false;

    type F32: Floats<Self>;
    type I32: Ints<Self>;
    /// The result of a comparison.
    type Mask: Copy;

    /// A vector with `value` in every lane.
    fn splat(self, value: f32) -> Self::F32;

    fn splat_i32(self, value: i32) -> Self::I32;

    /// A constant in every lane, as the addend of a [`Floats::mul_add`].
    #[inline(always)]
    fn addend(self, constant: &'static Addend) -> Self::F32 {
        self.splat(constant.0[0])
    }

    /// [`Self::load`] without a check of the length. The address need not be aligned.
    ///
    /// # Safety
    /// [`Self::LANES`] elements must be readable.
    unsafe fn read(self, from: *const f32) -> Self::F32;

    /// [`Self::read`] for finite elements of `f16`, which are widened.
    ///
    /// # Safety
    /// As for `read`.
    unsafe fn read_f16(self, from: *const u16) -> Self::F32;

    /// [`Self::read`] for elements of `bf16`, which are widened.
    ///
    /// # Safety
    /// As for `read`.
    unsafe fn read_bf16(self, from: *const u16) -> Self::F32;

    /// Up to [`Self::LANES`] elements, then zeros.
    fn load_partial(self, from: &[f32]) -> Self::F32;

    /// Up to [`Self::LANES`] bytes, each widened with zeros, then zeros.
    fn load_bytes(self, from: &[u8]) -> Self::I32;

    /// Four vectors' worth of bytes, each XORed with `flip` and then widened with zeros.
    #[inline(always)]
    fn load_byte_quad(self, from: &[u8], flip: u8) -> [Self::I32; 4] {
        let (from, flip) = (&from[..4 * Self::LANES], self.splat_i32(flip.into()));
        let mut quad = [flip; 4];
        for (index, vector) in quad.iter_mut().enumerate() {
            *vector = self.load_bytes(&from[index * Self::LANES..]) ^ flip;
        }
        quad
    }

    /// Saturates each lane to `u8`, XORs it with `flip`, and stores it.
    fn store_byte_quad(self, quad: [Self::I32; 4], flip: u8, to: &mut [u8]);

    /// The first 16 lanes of some vectors, as bytes. Each must lie within the range of `i8`.
    fn sixteen_bytes(self, vectors: &[Self::I32; 4]) -> [i8; 16];

    /// For each lane, the entry of `table` that the lowest four bits of that lane name.
    fn look_up(self, table: &[f32; 16], indices: Self::I32) -> Self::F32;

    /// A bit for each lane of a comparison, with the first lane in the lowest bit.
    fn mask_bits(self, mask: Self::Mask) -> u32;

    /// Whether a comparison holds in any lane.
    #[inline(always)]
    fn any(self, mask: Self::Mask) -> bool {
        self.mask_bits(mask) != 0
    }

    /// Transposes a square of [`Self::LANES`] vectors.
    fn transpose(self, square: &mut [Self::F32]);

    /// A vector whose lane `i` is the sum of the lanes of `square[i]`, of [`Self::LANES`] vectors. The order of the
    /// additions is the same for every lane.
    fn sum_each(self, square: &[Self::F32]) -> Self::F32;

    /// A whole vector. Panics if the slice is shorter.
    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::F32 {
        // SAFETY: slicing checks the length.
        unsafe { self.read(from[..Self::LANES].as_ptr()) }
    }

    /// [`Self::load`] for integers. The same instruction loads both types, and changes no bit.
    #[inline(always)]
    fn load_i32(self, from: &[i32]) -> Self::I32 {
        self.load(bytemuck::cast_slice(from)).to_bits()
    }

    /// [`Self::load_partial`], for slices that are usually long enough.
    #[inline(always)]
    fn load_up_to(self, from: &[f32]) -> Self::F32 {
        if from.len() >= Self::LANES { self.load(from) } else { self.load_partial(from) }
    }

    /// Up to [`Self::LANES`] elements, then lanes of `rest`.
    #[inline(always)]
    fn load_or(self, from: &[f32], rest: Self::F32) -> Self::F32 {
        Self::F32::select(self.first(from.len()), self.load_partial(from), rest)
    }

    /// 0, 1, 2 and so on. They are floats because only floats have comparisons here.
    #[inline(always)]
    fn lane_numbers(self) -> Self::F32 {
        self.load(&[0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.])
    }

    /// A mask that is true in the first `count` lanes.
    #[inline(always)]
    fn first(self, count: usize) -> Self::Mask {
        self.lane_numbers().less_than(self.splat(count.min(Self::LANES) as i32 as f32))
    }
}

/// A constant for [`SimdToken::addend`], which lies in memory as a 128-bit vector.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub(crate) struct Addend([f32; 4]);

impl Addend {
    pub const fn new(value: f32) -> Self {
        Self([value; 4])
    }
}

/// A vector of `f32`.
pub(crate) trait Floats<S: SimdToken>:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// `self * factor + addend`, fused where the tier can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// The greater of the two, keeping a NaN in `self`. `bound` must not be NaN.
    fn at_least(self, bound: Self) -> Self;

    /// The lesser of the two, keeping a NaN in `self`. `bound` must not be NaN.
    fn at_most(self, bound: Self) -> Self;

    fn less_than(self, other: Self) -> S::Mask;

    fn equals(self, other: Self) -> S::Mask;

    /// Takes each lane from one of two vectors.
    fn select(mask: S::Mask, if_true: Self, if_false: Self) -> Self;

    fn sqrt(self) -> Self;

    /// Combines all lanes in a tree, and gives the result in each. `combine` must be commutative.
    fn across(self, combine: impl Fn(Self, Self) -> Self) -> Self;

    fn first_lane(self) -> f32;

    /// The greater of the two, or NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        Self::select(other.equals(other), self.at_least(other), other)
    }

    /// The lesser of the two, or NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        Self::select(other.equals(other), self.at_most(other), other)
    }

    /// Rounds half to even. Beyond the range of `i32` the result depends on the tier.
    fn round_to_i32(self) -> S::I32;

    /// The same bits, as integers.
    fn to_bits(self) -> S::I32;

    /// [`Self::store`] without a check of the length. The address need not be aligned.
    ///
    /// # Safety
    /// [`SimdToken::LANES`] elements must be writable.
    unsafe fn write(self, to: *mut f32);

    /// Like [`Self::write`], without bringing the memory into the cache if the tier can.
    ///
    /// # Safety
    /// As for `write`. The address must also be aligned for a vector, and
    /// a [`NonTemporal`](crate::NonTemporal) must be alive.
    #[inline(always)]
    unsafe fn write_past_cache(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.write(to) }
    }

    /// Stores as many lanes as fit.
    fn store_partial(self, to: &mut [f32]);

    /// [`Self::store_partial`], for slices that are usually long enough.
    #[inline(always)]
    fn store_up_to(self, to: &mut [f32]) {
        if to.len() >= S::LANES { self.store(to) } else { self.store_partial(to) }
    }

    /// Stores a whole vector. Panics if the slice is shorter.
    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: slicing checks the length.
        unsafe { self.write(to[..S::LANES].as_mut_ptr()) }
    }
}

/// A vector of `i32`. Arithmetic wraps.
pub(crate) trait Ints<S: SimdToken>:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    fn shift_left(self, bits: u32) -> Self;

    /// Shifts in copies of the sign.
    fn shift_right(self, bits: u32) -> Self;

    /// The nearest floats.
    fn to_f32(self) -> S::F32;

    /// The floats with these bits.
    fn as_f32(self) -> S::F32;
}

/// Implements operators on a vector newtype with the intrinsics of its tier.
#[cfg(target_arch = "x86_64")]
macro_rules! operators {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),* $(,)?) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: the vector proves its tier.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}
#[cfg(target_arch = "x86_64")]
use operators;

/// Evaluates `$body` with these target features enabled. The caller vouches that the CPU has them.
///
/// `$capture` is `move`, or nothing: see [`dispatch!`].
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! with_features {
    ($features:literal, $body:expr $(, $capture:tt)?) => {{
        // Defined at each use, so that kernels are compiled with their own module, in parallel.
        #[target_feature(enable = $features)]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        enabled(
            #[inline(always)]
            $($capture)? || $body,
        )
    }};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use with_features;

/// `dispatch!(isa, s => kernel(s, ...))` runs an expression with the widest [`SimdToken`] token that `isa` allows.
///
/// The expression becomes a closure. If it holds a loop, write `move s => ...`: otherwise the closure borrows the
/// loop's variables, and the compiler reads them from memory again after every store, which might have
/// changed them.
macro_rules! dispatch {
    ($isa:expr, move $s:ident => $body:expr) => {
        $crate::vector::dispatch!($isa, $s => $body, move)
    };
    ($isa:expr, $s:ident => $body:expr $(, $capture:tt)?) => {
        'tier: {
            let isa: $crate::Isa = $isa;
            #[cfg(target_arch = "x86_64")]
            #[allow(unsafe_code)]
            {
                use $crate::vector::{avx2::Avx2, avx512::Avx512, with_features};
                if let Some($s) = Avx512::new(isa) {
                    // SAFETY: the token proves these features.
                    break 'tier unsafe {
                        with_features!(
                            "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi2",
                            $body $(, $capture)?
                        )
                    };
                }
                if let Some($s) = Avx2::new(isa) {
                    // SAFETY: the token proves these features.
                    break 'tier unsafe { with_features!("avx2,fma,f16c,bmi2", $body $(, $capture)?) };
                }
            }
            let $s = $crate::vector::baseline::Baseline::new(isa);
            break 'tier ($body);
        }
    };
}
pub(crate) use dispatch;
