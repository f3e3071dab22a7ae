//! The two types that layers compute in, so that each layer is written once and not once for each element type.
//!
//! | Stored as | Widened to | Narrowed by |
//! |---|---|---|
//! | Floats | `f64` | Rounding to the nearest |
//! | Quantized integers | `f64`: the real numbers that they stand for | Quantizing, which saturates |
//! | Plain integers | `i128`, which holds both `i64` and `u64` | Keeping the low bits |
//! | Booleans | `i128`: 0 or 1 | Comparing with zero |
//!
//! The low bits of a sum or a product depend only on the low bits of its operands. So computing in `i128` and
//! keeping the low bits gives the wrapping arithmetic of every narrower integer type.
//!
//! A layer may also pick the type itself. A quantized tensor that is read or written as `i128` gives or takes its
//! stored values, and a plain integer one that is written as `f64` truncates and saturates.

use bytemuck::Pod;
use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::{DataType, Element, with_element};

use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::StridedRun;

/// What elements are widened to while a layer computes: `f64` or `i128`.
///
/// A `dtype` argument is the type that the number is stored as.
pub trait WideNumber: Pod + PartialOrd {
    const ZERO: Self;
    const ONE: Self;

    /// Fills `into` with the elements of `x` along `run`.
    fn load(x: &InputTensor, run: StridedRun, into: &mut [Self]);

    /// Narrows `from` into the consecutive elements of `y` from `start` on.
    fn store(y: &mut OutputTensor, start: usize, from: &[Self]);

    /// A number that no element is below: the maximum of no elements.
    fn least(dtype: DataType) -> Self;

    /// A number that no element is above: the minimum of no elements.
    fn greatest(dtype: DataType) -> Self;

    /// The mean of `count` elements, from their `sum`.
    fn mean(sum: Self, count: usize, dtype: DataType) -> Self;

    /// `op(self)`
    fn unary(self, op: UnaryOp, dtype: DataType) -> Self;

    /// `op(self, other)`
    fn binary(self, op: BinaryOp, other: Self) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

/// Loads elements that are stored as `T`.
fn widen<T: Pod, N: Copy>(x: &InputTensor, run: StridedRun, into: &mut [N], convert: impl Fn(T) -> N) {
    let stored = x.stored::<T>();
    // The last arm is right for any step. The other two are faster, for folding weights.
    match run.step {
        0 => into.fill(convert(stored[run.start])),
        1 => into.iter_mut().zip(&stored[run.start..]).for_each(|(slot, &x)| *slot = convert(x)),
        _ => into.iter_mut().enumerate().for_each(|(index, slot)| *slot = convert(stored[run.offset(index)])),
    }
}

/// Stores elements as `T`.
fn narrow<T: Pod, N: Copy>(y: &mut OutputTensor, start: usize, from: &[N], convert: impl Fn(N) -> T) {
    for (slot, &number) in y.stored()[start..].iter_mut().zip(from) {
        *slot = convert(number);
    }
}

impl WideNumber for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;

    fn load(x: &InputTensor, run: StridedRun, into: &mut [Self]) {
        match x.info.dtype() {
            DataType::Bool => widen(x, run, into, |stored: u8| f64::from(stored != 0)),
            dtype => with_element!(dtype, T => widen::<T, _>(x, run, into, Element::to_f64)),
        }
        if let Some(params) = x.quant_params {
            into.iter_mut().for_each(|number| *number = params.dequantize(*number as i64).into());
        }
    }

    fn store(y: &mut OutputTensor, start: usize, from: &[Self]) {
        match (y.quant_params, y.info.dtype()) {
            (Some(params), _) => {
                for (index, &real) in from.iter().enumerate() {
                    y.write(start + index, &[i128::from(params.quantize(real as f32))]);
                }
            }
            (None, DataType::Bool) => narrow(y, start, from, |number| u8::from(number != 0.0)),
            (None, dtype) => with_element!(dtype, T => narrow::<T, _>(y, start, from, Element::from_f64)),
        }
    }

    fn least(_dtype: DataType) -> Self {
        Self::NEG_INFINITY
    }

    fn greatest(_dtype: DataType) -> Self {
        Self::INFINITY
    }

    fn mean(sum: Self, count: usize, _dtype: DataType) -> Self {
        sum / count as f64
    }

    fn unary(self, op: UnaryOp, _dtype: DataType) -> Self {
        op.apply(self)
    }

    #[inline]
    fn binary(self, op: BinaryOp, b: Self) -> Self {
        use BinaryOp::*;
        let a = self;
        match op {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            FloorDiv => (a / b).floor(),
            // `%` has the sign of `a`, and `Mod` must have that of `b`.
            Mod if a % b == 0.0 => 0f64.copysign(b),
            Mod if (a < 0.0) != (b < 0.0) => a % b + b,
            Mod | Rem => a % b,
            Pow => a.powf(b),
            // `f64::min` and `f64::max` would ignore a NaN.
            Min | Max if a.is_nan() || b.is_nan() => Self::NAN,
            Min => a.min(b),
            Max => a.max(b),
            SquaredDifference => (a - b) * (a - b),
            Prelu if a < 0.0 => a * b,
            Prelu => a,
            Atan2 => a.atan2(b),
            And | Or | Xor | ShiftLeft | ShiftRight => unreachable!("the shape rule refuses {op:?} on reals"),
        }
    }
}

/// The width of the widest stored integers.
const MAX_STORED_BITS: i128 = 64;

impl WideNumber for i128 {
    const ZERO: Self = 0;
    const ONE: Self = 1;

    fn load(x: &InputTensor, run: StridedRun, into: &mut [Self]) {
        match x.info.dtype() {
            DataType::I8 => widen::<i8, _>(x, run, into, Self::from),
            DataType::U8 => widen::<u8, _>(x, run, into, Self::from),
            DataType::I16 => widen::<i16, _>(x, run, into, Self::from),
            DataType::U16 => widen::<u16, _>(x, run, into, Self::from),
            DataType::I32 => widen::<i32, _>(x, run, into, Self::from),
            DataType::U32 => widen::<u32, _>(x, run, into, Self::from),
            DataType::I64 => widen::<i64, _>(x, run, into, Self::from),
            DataType::U64 => widen::<u64, _>(x, run, into, Self::from),
            DataType::Bool => widen(x, run, into, |stored: u8| Self::from(stored != 0)),
            float => unreachable!("{float} is read as f64"),
        }
    }

    fn store(y: &mut OutputTensor, start: usize, from: &[Self]) {
        match y.info.dtype() {
            // The low bits are the same whether the type is signed or not.
            DataType::I8 | DataType::U8 => narrow(y, start, from, |number| number as u8),
            DataType::I16 | DataType::U16 => narrow(y, start, from, |number| number as u16),
            DataType::I32 | DataType::U32 => narrow(y, start, from, |number| number as u32),
            DataType::I64 | DataType::U64 => narrow(y, start, from, |number| number as u64),
            DataType::Bool => narrow(y, start, from, |number| u8::from(number != 0)),
            // Going through `f64` would round twice.
            DataType::F32 => narrow(y, start, from, |number| number as f32),
            DataType::F16 | DataType::BF16 | DataType::F64 => {
                for (index, &number) in from.iter().enumerate() {
                    y.write(start + index, &[number as f64]);
                }
            }
        }
    }

    fn least(dtype: DataType) -> Self {
        if is_signed(dtype) { -Self::greatest(dtype) - 1 } else { 0 }
    }

    fn greatest(dtype: DataType) -> Self {
        let bits = 8 * dtype.size();
        match dtype {
            DataType::Bool => 1,
            _ if is_signed(dtype) => (1 << (bits - 1)) - 1,
            _ => (1 << bits) - 1,
        }
    }

    /// The sum wraps in 64 bits whatever the type, and the quotient is truncated.
    fn mean(sum: Self, count: usize, dtype: DataType) -> Self {
        let wrapped = if dtype == DataType::U64 { Self::from(sum as u64) } else { Self::from(sum as i64) };
        wrapped.binary(BinaryOp::Div, count as Self)
    }

    fn unary(self, op: UnaryOp, dtype: DataType) -> Self {
        match op {
            UnaryOp::Abs => self.abs(),
            UnaryOp::Neg => -self,
            UnaryOp::Sign => self.signum(),
            UnaryOp::Square => self.wrapping_mul(self),
            // A bound beyond the type's range must saturate, and not wrap as the result is narrowed.
            UnaryOp::Clamp { min, max } => {
                self.max(min as Self).min(max as Self).clamp(Self::least(dtype), Self::greatest(dtype))
            }
            UnaryOp::Not if dtype == DataType::Bool => 1 - self,
            UnaryOp::Not => !self,
            _ => unreachable!("the shape rule refuses {op:?} on plain integers"),
        }
    }

    fn binary(self, op: BinaryOp, b: Self) -> Self {
        use BinaryOp::*;
        let a = self;
        // `/` truncates towards zero, which is upwards for an inexact negative quotient.
        let division_rounds_up = || a % b != 0 && (a < 0) != (b < 0);
        // A count that is negative or too large shifts every stored bit out.
        let shift = if (0..MAX_STORED_BITS).contains(&b) { b } else { MAX_STORED_BITS };
        match op {
            Add => a.wrapping_add(b),
            Sub => a.wrapping_sub(b),
            Mul => a.wrapping_mul(b),
            Div | FloorDiv | Mod | Rem if b == 0 => 0,
            FloorDiv if division_rounds_up() => a / b - 1,
            Div | FloorDiv => a / b,
            Mod if division_rounds_up() => a % b + b,
            Mod | Rem => a % b,
            // A negative power is a fraction, which truncates to 0. Only 1 and -1 are their own reciprocals.
            Pow if b < 0 && a.abs() != 1 => 0,
            Pow => wrapping_power(a, b.abs()),
            Min => a.min(b),
            Max => a.max(b),
            SquaredDifference => (a - b).wrapping_mul(a - b),
            Prelu if a < 0 => a * b,
            Prelu => a,
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            ShiftLeft => a << shift,
            ShiftRight => a >> shift,
            Atan2 => unreachable!("the shape rule refuses {op:?} on plain integers"),
        }
    }
}

fn is_signed(dtype: DataType) -> bool {
    matches!(dtype, DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64)
}

/// Exponentiation by squaring. `i128::wrapping_pow` takes exponents of only 32 bits.
fn wrapping_power(base: i128, exponent: i128) -> i128 {
    let mut power: i128 = 1;
    for bit in (0..MAX_STORED_BITS).rev() {
        power = power.wrapping_mul(power);
        if (exponent >> bit) & 1 == 1 {
            power = power.wrapping_mul(base);
        }
    }
    power
}
