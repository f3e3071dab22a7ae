//! Conversion from any stored type to any other.
//!
//! Only some pairs have a loop of their own. The others go in steps through `f32`, `f64` or `i64`, a small buffer
//! at a time: `i8 → i64 → f64`, or `f16 → f32 → f64 → u8`.

use bytemuck::{cast_slice, cast_slice_mut};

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
    let intermediate = match from {
        F16 | BF16 | Quantized8(_) | Quantized16 { .. } | F64 | I64 | U64 => F32,
        F32 => F64,
        I8 | U8 | I16 | U16 | I32 | U32 | Bool => I64,
    };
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
    match (from, to) {
        (Bool, Bool) => each!(|x: u8| u8::from(x != 0)),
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
        (F32, F64) => each!(f32 => f64),
        (F32, I32) => each!(f32 => i32),
        (F32, Bool) => each!(|x: f32| u8::from(x != 0.0)),
        (F64, F32) => each!(f64 => f32),
        (F64, I8) => each!(f64 => i8),
        (F64, U8) => each!(f64 => u8),
        (F64, I16) => each!(f64 => i16),
        (F64, U16) => each!(f64 => u16),
        (F64, I32) => each!(f64 => i32),
        (F64, U32) => each!(f64 => u32),
        (F64, I64) => each!(f64 => i64),
        (F64, U64) => each!(f64 => u64),
        (F64, Bool) => each!(|x: f64| u8::from(x != 0.0)),
        (Bool, F32) => each_per_tier!(|x: u8| f32::from(x != 0)),
        (Bool, I64) => each_per_tier!(|x: u8| i64::from(x != 0)),
        (I8, I64) => each!(i8 => i64),
        (U8, I64) => each!(u8 => i64),
        (I16, I64) => each!(i16 => i64),
        (U16, I64) => each!(u16 => i64),
        (I32, I64) => each_per_tier!(i32 => i64),
        (U32, I64) => each!(u32 => i64),
        (I32, F32) => each_per_tier!(i32 => f32),
        (I64, F32) => each_per_tier!(i64 => f32),
        (U64, F32) => each!(u64 => f32),
        (I64, F64) => each!(i64 => f64),
        (U64, F64) => each!(u64 => f64),
        (I64 | U64, Bool) => each_per_tier!(|x: u64| u8::from(x != 0)),
        (I64 | U64, I8 | U8) => each!(u64 => u8),
        (I64 | U64, I16 | U16) => each!(u64 => u16),
        (I64 | U64, I32 | U32) => each_per_tier!(u64 => u32),
        (I64 | U64, I64 | U64) => target.copy_from_slice(source),
        _ => return false,
    }
    true
}
