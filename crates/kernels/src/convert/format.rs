//! Conversion from any stored type to any other.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::Isa;
use crate::quantize::{ByteQuantization, dequantize, quantize};
use crate::vector::dispatch;

/// How numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "most variants are named after their Rust type")]
pub enum Format {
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
    /// Real numbers on an 8-bit grid.
    Bytes(ByteQuantization),
    /// Real numbers on a 16-bit grid.
    Words {
        scale: f32,
        zero_point: i32,
        signed: bool,
    },
}

impl Format {
    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::Bytes(_) => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 | Self::Words { .. } => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }
}

/// Converts the elements of `source` to as many in `target`. Both must be aligned for their formats.
///
/// Floats round to floats, and truncate and saturate to integers (NaN gives 0); integers wrap; grids take
/// numbers as [`quantize`] does.
pub fn convert(isa: Isa, from: Format, source: &[u8], to: Format, target: &mut [u8]) {
    use Format::*;
    if source.is_empty() || direct(isa, from, source, to, target) {
        return;
    }
    let between = match from {
        F16 | BF16 | Bytes(_) | Words { .. } | F64 | I64 | U64 => F32,
        F32 => F64,
        I8 | U8 | I16 | U16 | I32 | U32 | Bool => I64,
    };
    let mut buffer = [0u64; 256];
    let count = size_of_val(&buffer) / between.size();
    for (source, target) in source.chunks(count * from.size()).zip(target.chunks_mut(count * to.size())) {
        let buffer = &mut cast_slice_mut(&mut buffer)[..source.len() / from.size() * between.size()];
        convert(isa, from, source, between, buffer);
        convert(isa, between, buffer, to, target);
    }
}

/// Converts in one step, if there is a loop for this pair. The rest go through `f32`, `f64` or `i64`.
fn direct(isa: Isa, from: Format, source: &[u8], to: Format, target: &mut [u8]) -> bool {
    use Format::*;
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
    // Only the common pairs are worth compiling for each tier.
    macro_rules! wide {
        ($($conversion:tt)*) => { dispatch!(isa, move _s => each!($($conversion)*)) };
    }
    match (from, to) {
        (Bool, Bool) => each!(|x: u8| u8::from(x != 0)),
        _ if from == to => target.copy_from_slice(source),
        (F16, F32) => super::f16_to_f32(isa, cast_slice(source), cast_slice_mut(target)),
        (F32, F16) => super::f32_to_f16(isa, cast_slice(source), cast_slice_mut(target)),
        (BF16, F32) => super::bf16_to_f32(isa, cast_slice(source), cast_slice_mut(target)),
        (F32, BF16) => super::f32_to_bf16(isa, cast_slice(source), cast_slice_mut(target)),
        (Bytes(grid), F32) => dequantize(isa, source, grid, cast_slice_mut(target)),
        (F32, Bytes(grid)) => quantize(isa, cast_slice(source), grid, target),
        (I8 | U8, F32) => {
            let grid = ByteQuantization { scale: 1.0, zero_point: 0, signed: from == I8 };
            dequantize(isa, source, grid, cast_slice_mut(target));
        }
        (Words { scale, zero_point, signed }, F32) => {
            let flip = if signed { 0x8000 } else { 0 };
            wide!(|x: u16| ((i32::from(x) ^ flip) - (zero_point + flip)) as f32 * scale);
        }
        (F32, Words { scale, zero_point, signed }) => {
            // Adding this rounds half to even, and leaves the integer in the low bits.
            const ROUNDER: f32 = (3 << 22) as f32;
            let least = (if signed { -0x8000 } else { 0 } - zero_point) as f32;
            wide!(|x: f32| {
                let steps = (x / scale).max(least).min(least + 65535.0);
                ((steps + ROUNDER).to_bits() as u16).wrapping_add(zero_point as u16)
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
        (Bool, F32) => wide!(|x: u8| f32::from(x != 0)),
        (Bool, I64) => wide!(|x: u8| i64::from(x != 0)),
        (I8, I64) => each!(i8 => i64),
        (U8, I64) => each!(u8 => i64),
        (I16, I64) => each!(i16 => i64),
        (U16, I64) => each!(u16 => i64),
        (I32, I64) => wide!(i32 => i64),
        (U32, I64) => each!(u32 => i64),
        (I32, F32) => wide!(i32 => f32),
        (I64, F32) => wide!(i64 => f32),
        (U64, F32) => each!(u64 => f32),
        (I64, F64) => each!(i64 => f64),
        (U64, F64) => each!(u64 => f64),
        (I64 | U64, Bool) => wide!(|x: u64| u8::from(x != 0)),
        (I64 | U64, I8 | U8) => each!(u64 => u8),
        (I64 | U64, I16 | U16) => each!(u64 => u16),
        (I64 | U64, I32 | U32) => wide!(u64 => u32),
        (I64 | U64, I64 | U64) => target.copy_from_slice(source),
        _ => return false,
    }
    true
}
