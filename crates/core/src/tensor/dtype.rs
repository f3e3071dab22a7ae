//! The types that elements are stored in, as values ([`DataType`]) and as Rust types ([`Element`]).

use std::fmt;

use half::{bf16, f16};

/// How one element is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "each variant is named after its Rust type")]
pub enum DataType {
    F32,
    F16,
    BF16,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    /// One byte, read as `u8`: layers write 0 or 1, and take anything but 0 as true.
    Bool,
}

impl DataType {
    /// Every type.
    pub const ALL: [Self; 13] = {
        use DataType::*;
        [F32, F16, BF16, F64, I8, U8, I16, U16, I32, U32, I64, U64, Bool]
    };

    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16 | Self::F64)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// The least and greatest value of a type that quantized tensors can be stored in.
    pub const fn quantized_range(self) -> Option<(i64, i64)> {
        Some(match self {
            Self::I8 => (i8::MIN as i64, i8::MAX as i64),
            Self::U8 => (0, u8::MAX as i64),
            Self::I16 => (i16::MIN as i64, i16::MAX as i64),
            Self::U16 => (0, u16::MAX as i64),
            Self::I32 => (i32::MIN as i64, i32::MAX as i64),
            Self::I64 => (i64::MIN, i64::MAX),
            _ => return None,
        })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that tensors can hold.
pub trait Element: bytemuck::Pod + PartialOrd + fmt::Debug + Send + Sync {
    /// The matching [`DataType`].
    const DATA_TYPE: DataType;

    /// The nearest `f64`.
    fn to_f64(self) -> f64;

    /// Converts as `as` does: floats round, integers truncate and saturate.
    fn from_f64(value: f64) -> Self;
}

/// Implements [`Element`] for some types, given the closures that convert to `f64` and back.
macro_rules! element {
    ($($ty:ty => $variant:ident),*; $widen:expr, $narrow:expr) => {$(
        impl Element for $ty {
            const DATA_TYPE: DataType = DataType::$variant;

            #[inline]
            fn to_f64(self) -> f64 {
                let widen: fn(Self) -> f64 = $widen;
                widen(self)
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                let narrow: fn(f64) -> Self = $narrow;
                narrow(value)
            }
        }
    )*};
}

element!(
    f32 => F32, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    u64 => U64;
    |x| x as f64, |x| x as Self
);
element!(f64 => F64; |x| x, |x| x);
element!(f16 => F16, bf16 => BF16; f64::from, |x| Self::from_f32(x as f32));

/// Evaluates an expression with a type alias bound to the [`Element`] of a [`DataType`] (`u8` for `Bool`).
///
/// ```
/// # use inferrite_core::{DataType, with_element};
/// assert_eq!(with_element!(DataType::I16, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::with_element!(@match $dtype, $alias, $body;
            F32 f32, F16 $crate::f16, BF16 $crate::bf16, F64 f64, I8 i8, U8 u8, I16 i16, U16 u16, I32 i32,
            U32 u32, I64 i64, U64 u64, Bool u8)
    };
    (@match $dtype:expr, $alias:ident, $body:expr; $($variant:ident $ty:ty),*) => {
        match $dtype {
            $($crate::DataType::$variant => {
                type $alias = $ty;
                $body
            })*
        }
    };
}
