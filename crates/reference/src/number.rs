//! The two kinds of arithmetic: `f64` for floats and quantized values, `i128` for integers and booleans.

use bytemuck::Pod;
use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::{DataType, Element, with_element};

use crate::operand::{Input, Output};
use crate::walk::Run;

/// What elements are widened to while a layer computes.
pub trait Number: Pod + PartialOrd {
    const ZERO: Self;
    const ONE: Self;

    /// Widens the elements along a run.
    fn load(x: &Input, run: Run, into: &mut [Self]);

    /// Narrows numbers into the elements from `start` on.
    fn store(y: &mut Output, start: usize, from: &[Self]);

    /// The least and greatest number that a type holds.
    fn bounds(dtype: DataType) -> [Self; 2];

    /// The mean of `count` elements of a type, from their sum.
    fn mean(self, count: usize, dtype: DataType) -> Self;

    fn unary(self, op: UnaryOp, dtype: DataType) -> Self;

    fn binary(self, op: BinaryOp, other: Self) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

fn widen<T: Pod, N: Copy>(x: &Input, run: Run, into: &mut [N], convert: impl Fn(T) -> N) {
    let stored = x.stored::<T>();
    match run.step {
        0 => into.fill(convert(stored[run.start])),
        1 => into.iter_mut().zip(&stored[run.start..]).for_each(|(slot, &x)| *slot = convert(x)),
        _ => into.iter_mut().enumerate().for_each(|(index, slot)| *slot = convert(stored[run.at(index)])),
    }
}

fn narrow<T: Pod, N: Copy>(y: &mut Output, start: usize, from: &[N], convert: impl Fn(N) -> T) {
    for (slot, &number) in y.stored()[start..].iter_mut().zip(from) {
        *slot = convert(number);
    }
}

/// Floats round, plain integers truncate and saturate, and quantized elements go through their grid.
impl Number for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;

    fn load(x: &Input, run: Run, into: &mut [Self]) {
        match x.info.dtype() {
            DataType::Bool => widen(x, run, into, |stored: u8| f64::from(stored != 0)),
            dtype => with_element!(dtype, T => widen::<T, _>(x, run, into, Element::to_f64)),
        }
        if let Some(grid) = x.grid {
            into.iter_mut().for_each(|number| *number = grid.dequantize(*number as i64).into());
        }
    }

    fn store(y: &mut Output, start: usize, from: &[Self]) {
        match (y.grid, y.info.dtype()) {
            (Some(grid), _) => {
                for (index, &real) in from.iter().enumerate() {
                    y.write(start + index, &[i128::from(grid.quantize(real as f32))]);
                }
            }
            (None, DataType::Bool) => narrow(y, start, from, |number| u8::from(number != 0.0)),
            (None, dtype) => with_element!(dtype, T => narrow::<T, _>(y, start, from, Element::from_f64)),
        }
    }

    fn bounds(_dtype: DataType) -> [Self; 2] {
        [Self::NEG_INFINITY, Self::INFINITY]
    }

    fn mean(self, count: usize, _dtype: DataType) -> Self {
        self / count as f64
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
            Mod if a % b == 0.0 => 0f64.copysign(b),
            Mod if (a < 0.0) != (b < 0.0) => a % b + b,
            Mod | Rem => a % b,
            Pow => a.powf(b),
            Min | Max if a.is_nan() || b.is_nan() => Self::NAN,
            Min => a.min(b),
            Max => a.max(b),
            SquaredDifference => (a - b) * (a - b),
            Prelu if a < 0.0 => a * b,
            Prelu => a,
            Atan2 => a.atan2(b),
            And | Or | Xor | ShiftLeft | ShiftRight => unreachable!("validation keeps reals from {op:?}"),
        }
    }
}

/// Stored values, whatever they stand for. Narrowing keeps the low bits, which makes arithmetic wrap.
impl Number for i128 {
    const ZERO: Self = 0;
    const ONE: Self = 1;

    fn load(x: &Input, run: Run, into: &mut [Self]) {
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

    fn store(y: &mut Output, start: usize, from: &[Self]) {
        match y.info.dtype() {
            DataType::I8 | DataType::U8 => narrow(y, start, from, |number| number as u8),
            DataType::I16 | DataType::U16 => narrow(y, start, from, |number| number as u16),
            DataType::I32 | DataType::U32 => narrow(y, start, from, |number| number as u32),
            DataType::I64 | DataType::U64 => narrow(y, start, from, |number| number as u64),
            DataType::Bool => narrow(y, start, from, |number| u8::from(number != 0)),
            // Going through `f64` would round twice.
            DataType::F32 => narrow(y, start, from, |number| number as f32),
            DataType::F16 | DataType::BF16 | DataType::F64 => {
                (start..).zip(from).for_each(|(at, &number)| y.write(at, &[number as f64]));
            }
        }
    }

    fn bounds(dtype: DataType) -> [Self; 2] {
        let values = 1 << (8 * dtype.size());
        match dtype {
            DataType::Bool => [0, 1],
            DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => [0, values - 1],
            _ => [-values / 2, values / 2 - 1],
        }
    }

    fn mean(self, count: usize, dtype: DataType) -> Self {
        let sum = if dtype == DataType::U64 { Self::from(self as u64) } else { Self::from(self as i64) };
        sum.binary(BinaryOp::Div, count as Self)
    }

    fn unary(self, op: UnaryOp, dtype: DataType) -> Self {
        match op {
            UnaryOp::Abs => self.abs(),
            UnaryOp::Neg => -self,
            UnaryOp::Sign => self.signum(),
            UnaryOp::Square => self.wrapping_mul(self),
            UnaryOp::Clamp { min, max } => {
                let [least, greatest] = Self::bounds(dtype);
                self.max(min as Self).min(max as Self).clamp(least, greatest)
            }
            UnaryOp::Not if dtype == DataType::Bool => 1 - self,
            UnaryOp::Not => !self,
            _ => unreachable!("validation keeps integers from {op:?}"),
        }
    }

    fn binary(self, op: BinaryOp, b: Self) -> Self {
        use BinaryOp::*;
        let a = self;
        let rounds_up = || a % b != 0 && (a < 0) != (b < 0);
        let shift = if (0..64).contains(&b) { b } else { 64 };
        match op {
            Add => a.wrapping_add(b),
            Sub => a.wrapping_sub(b),
            Mul => a.wrapping_mul(b),
            Div | FloorDiv | Mod | Rem if b == 0 => 0,
            FloorDiv if rounds_up() => a / b - 1,
            Div | FloorDiv => a / b,
            Mod if rounds_up() => a % b + b,
            Mod | Rem => a % b,
            Pow if b < 0 && a.abs() != 1 => 0,
            Pow => (0..64).rev().fold(1, |power: Self, bit| {
                power.wrapping_mul(power).wrapping_mul(if b.abs() >> bit & 1 == 1 { a } else { 1 })
            }),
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
            Atan2 => unreachable!("validation keeps integers from {op:?}"),
        }
    }
}
