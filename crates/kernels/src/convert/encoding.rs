//! Conversion from any stored type to any other.
//!
//! The common pairs have a loop of their own. The others go in steps through `f32` or `i64`, a small buffer
//! at a time: `i8 → i64 → f64`, or `f16 → f32 → u8`.

use bytemuck::{cast_slice, cast_slice_mut};

use super::truncate::{self, Truncate};
use crate::Isa;
use crate::quantize::{ByteQuantization, dequantize, quantize};
use crate::vector::dispatch;

/// How numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "most variants are named after their Rust type")]
#[non_exhaustive]
pub enum Encoding {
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
    /// A byte that is true unless it is zero.
    Bool,
    /// Real numbers, quantized to 8 bits.
    Quantized8(ByteQuantization),
    /// Real numbers, quantized to 16 bits.
    Quantized16 {
        scale: f32,
        zero_point: i32,
        signed: bool,
    },
}

impl Encoding {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::Quantized8(_) => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 | Self::Quantized16 { .. } => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    fn is_integer(self) -> bool {
        use Encoding::*;
        matches!(self, I8 | U8 | I16 | U16 | I32 | U32 | I64 | U64)
    }
}

/// Converts the elements of `source` to as many in `target`. Both must be aligned for their encodings.
///
/// Floats round to floats, and truncate and saturate to integers (NaN gives 0); integers wrap; quantized
/// encodings round and saturate as [`quantize`] does.
pub fn convert(isa: Isa, from: Encoding, source: &[u8], to: Encoding, target: &mut [u8]) {
    use Encoding::*;
    if source.is_empty() || convert_directly(isa, from, source, to, target) {
        return;
    }
    let intermediate = if to == F64 && (from.is_integer() || from == Bool) { I64 } else { F32 };
    let mut buffer = [0u64; 256];
    let count = size_of_val(&buffer) / intermediate.size();
    for (source, target) in source.chunks(count * from.size()).zip(target.chunks_mut(count * to.size())) {
        let buffer = &mut cast_slice_mut(&mut buffer)[..source.len() / from.size() * intermediate.size()];
        convert(isa, from, source, intermediate, buffer);
        convert(isa, intermediate, buffer, to, target);
    }
}

/// Converts in one step if there is a loop for this pair, and says whether there is.
fn convert_directly(isa: Isa, from: Encoding, source: &[u8], to: Encoding, target: &mut [u8]) -> bool {
    use Encoding::*;
    // A loop over the elements, given a function or just the types of a cast.
    macro_rules! each {
        ($from:ty => $to:ty) => {
            each!(|x: $from| x as $to)
        };
        (|$x:ident: $from:ty| $result:expr) => {
            for (slot, &$x) in cast_slice_mut(target).iter_mut().zip(cast_slice::<_, $from>(source)) {
                *slot = $result;
            }
        };
    }
    // The same loop, compiled for each tier. Only the common pairs are worth that.
    macro_rules! each_per_tier {
        ($($conversion:tt)*) => { dispatch!(isa, move _s => each!($($conversion)*)) };
    }
    // Only the size of an integer that is written matters, and only that of one that is narrowed.
    if (from.is_integer() || from == Bool) && to.is_integer() {
        match (from, to.size()) {
            (Bool, 1) => each!(|x: u8| u8::from(x != 0)),
            (Bool, 2) => each!(|x: u8| u16::from(x != 0)),
            (Bool, 4) => each_per_tier!(|x: u8| u32::from(x != 0)),
            (Bool, _) => each_per_tier!(|x: u8| u64::from(x != 0)),
            (I8, 2) => each!(i8 => i16),
            (I8, 4) => each_per_tier!(i8 => i32),
            (I8, 8) => each_per_tier!(i8 => i64),
            (U8, 2) => each!(u8 => u16),
            (U8, 4) => each_per_tier!(u8 => u32),
            (U8, 8) => each_per_tier!(u8 => u64),
            (I16, 4) => each!(i16 => i32),
            (I16, 8) => each!(i16 => i64),
            (U16, 4) => each!(u16 => u32),
            (U16, 8) => each!(u16 => u64),
            (I32, 8) => each_per_tier!(i32 => i64),
            (U32, 8) => each!(u32 => u64),
            (I16 | U16, 1) => each!(u16 => u8),
            (I32 | U32, 1) => each_per_tier!(u32 => u8),
            (I32 | U32, 2) => each!(u32 => u16),
            (I64 | U64, 1) => each_per_tier!(u64 => u8),
            (I64 | U64, 2) => each!(u64 => u16),
            (I64 | U64, 4) => each_per_tier!(u64 => u32),
            _ => target.copy_from_slice(source),
        }
        return true;
    }
    match (from, to) {
        (Bool | I8 | U8, Bool) => each!(|x: u8| u8::from(x != 0)),
        _ if from == to => target.copy_from_slice(source),
        (F16, F32) => super::f16_to_f32(isa, cast_slice(source), cast_slice_mut(target)),
        (F32, F16) => super::f32_to_f16(isa, cast_slice(source), cast_slice_mut(target)),
        (BF16, F32) => super::bf16_to_f32(isa, cast_slice(source), cast_slice_mut(target)),
        (F32, BF16) => super::f32_to_bf16(isa, cast_slice(source), cast_slice_mut(target)),
        (Quantized8(quantization), F32) => dequantize(isa, source, quantization, cast_slice_mut(target)),
        (F32, Quantized8(quantization)) => quantize(isa, cast_slice(source), quantization, target),
        (I8 | U8, F32) => {
            let quantization = ByteQuantization { scale: 1.0, zero_point: 0, signed: from == I8 };
            dequantize(isa, source, quantization, cast_slice_mut(target));
        }
        (Quantized16 { scale, zero_point, signed }, F32) => {
            // Inverting the sign bit of an `i16` adds 0x8000 to it, so one loop serves `i16` and `u16`.
            let flip = if signed { 0x8000 } else { 0 };
            each_per_tier!(|x: u16| ((i32::from(x) ^ flip) - (zero_point + flip)) as f32 * scale);
        }
        (F32, Quantized16 { scale, zero_point, signed }) => {
            // Adding this rounds half to even, and leaves the integer in the low bits.
            const ROUNDER: f32 = (3 << 22) as f32;
            let least = (if signed { -0x8000 } else { 0 } - zero_point) as f32;
            each_per_tier!(|x: f32| {
                let scaled = (x / scale).max(least).min(least + 65535.0);
                ((scaled + ROUNDER).to_bits() as u16).wrapping_add(zero_point as u16)
            });
        }
        (F32, F64) => each_per_tier!(f32 => f64),
        (F32, I8) => each_per_tier!(|x: f32| i8::truncate(x)),
        (F32, U8) => each_per_tier!(|x: f32| u8::truncate(x)),
        (F32, I16) => each_per_tier!(|x: f32| i16::truncate(x)),
        (F32, U16) => each_per_tier!(|x: f32| u16::truncate(x)),
        (F32, I32) => each_per_tier!(|x: f32| i32::truncate(x)),
        (F32, U32) => each_per_tier!(|x: f32| u32::truncate(x)),
        (F32, I64) => dispatch!(isa, move _s => truncate::to_i64(cast_slice(source), cast_slice_mut(target))),
        (F32, U64) => each!(f32 => u64),
        (F32, Bool) => each_per_tier!(|x: f32| u8::from(x != 0.0)),
        (F64, F32) => each_per_tier!(f64 => f32),
        (F64, I8) => each!(f64 => i8),
        (F64, U8) => each!(f64 => u8),
        (F64, I16) => each!(f64 => i16),
        (F64, U16) => each!(f64 => u16),
        (F64, I32) => each_per_tier!(|x: f64| i32::truncate(x)),
        (F64, U32) => each!(f64 => u32),
        (F64, I64) => each_per_tier!(|x: f64| i64::truncate(x)),
        (F64, U64) => each!(f64 => u64),
        (F64, Bool) => each!(|x: f64| u8::from(x != 0.0)),
        (Bool, F32) => each_per_tier!(|x: u8| f32::from(x != 0)),
        (I16, F32) => each_per_tier!(i16 => f32),
        (U16, F32) => each_per_tier!(u16 => f32),
        (I32, F32) => each_per_tier!(i32 => f32),
        (U32, F32) => each!(u32 => f32),
        (I64, F32) => each_per_tier!(i64 => f32),
        (U64, F32) => each!(u64 => f32),
        (I32, F64) => each!(i32 => f64),
        (I64, F64) => each_per_tier!(i64 => f64),
        (U64, F64) => each!(u64 => f64),
        (I16 | U16, Bool) => each!(|x: u16| u8::from(x != 0)),
        (I32 | U32, Bool) => each_per_tier!(|x: u32| u8::from(x != 0)),
        (I64 | U64, Bool) => each_per_tier!(|x: u64| u8::from(x != 0)),
        _ => return false,
    }
    true
}
