//! Compiling layers on plain integers and booleans, which are computed in the width in which they are stored.

use inferrite_core::backend::{Operand, Operation};
use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::{DataType, Result};
use inferrite_kernels::binary::{IntegerOperator, IntegerType, LogicOperator};
use inferrite_kernels::convert::Encoding;

use super::compile::{ChainCompiler, no_kernel};
use super::fused_loop::Argument;
use super::operators::scalar_constant;
use super::slice_op::SliceOp;

/// An integer type in the kernels' terms. A boolean is an unsigned byte.
pub(super) fn integer_type(dtype: DataType) -> IntegerType {
    let signed = matches!(dtype, DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64);
    IntegerType { size: dtype.size(), signed }
}

/// The least and the greatest value of an integer type.
fn range(dtype: DataType) -> (i128, i128) {
    let IntegerType { size, signed } = integer_type(dtype);
    let count = 1 << (8 * size);
    if signed { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

/// `None` if `op` has no kernel for integers.
fn operator(op: BinaryOp) -> Option<IntegerOperator> {
    Some(match op {
        BinaryOp::Add => IntegerOperator::Add,
        BinaryOp::Sub => IntegerOperator::Sub,
        BinaryOp::Mul => IntegerOperator::Mul,
        BinaryOp::Div => IntegerOperator::Div,
        BinaryOp::FloorDiv => IntegerOperator::FloorDiv,
        BinaryOp::Rem => IntegerOperator::Rem,
        BinaryOp::Mod => IntegerOperator::Mod,
        BinaryOp::Pow => IntegerOperator::Pow,
        BinaryOp::Min => IntegerOperator::Min,
        BinaryOp::Max => IntegerOperator::Max,
        BinaryOp::Prelu => IntegerOperator::Prelu,
        BinaryOp::And => IntegerOperator::And,
        BinaryOp::Or => IntegerOperator::Or,
        BinaryOp::Xor => IntegerOperator::Xor,
        BinaryOp::ShiftLeft => IntegerOperator::ShiftLeft,
        BinaryOp::ShiftRight => IntegerOperator::ShiftRight,
        BinaryOp::SquaredDifference | BinaryOp::Atan2 => return None,
    })
}

impl ChainCompiler {
    /// Integers have no unary kernels, so each function is a binary one, mostly with a constant.
    pub fn unary_integers(&mut self, op: UnaryOp, operation: &Operation<'_>) -> Result<Argument> {
        let dtype = operation.input(0).info.dtype();
        let x = self.stored(operation.input(0));
        match op {
            UnaryOp::Not if dtype == DataType::Bool => {
                let truth = self.integer(1, dtype)?;
                Ok(self.emit(SliceOp::Logic(LogicOperator::Xor), &[x, truth]))
            }
            UnaryOp::Not => self.with_integer(IntegerOperator::Xor, dtype, x, -1),
            UnaryOp::Abs => self.with_integer(IntegerOperator::Prelu, dtype, x, -1),
            UnaryOp::Neg => {
                let zero = self.integer(0, dtype)?;
                Ok(self.emit(SliceOp::BinaryIntegers(IntegerOperator::Sub, dtype), &[zero, x]))
            }
            UnaryOp::Square => Ok(self.multiply(dtype, x, x)),
            UnaryOp::Sign => self.clamp_integers(dtype, x, -1, 1),
            UnaryOp::Clamp { min, max } => self.clamp_integers(dtype, x, min as i128, max as i128),
            _ => Err(no_kernel(operation).into()),
        }
    }

    pub fn binary_integers(&mut self, op: BinaryOp, operation: &Operation<'_>) -> Result<Argument> {
        let dtype = operation.input(0).info.dtype();
        let a = self.stored(operation.input(0));
        if op == BinaryOp::Pow
            && let Some(exponent @ (2.0 | 3.0)) = scalar_constant(operation.input(1))?
        {
            let square = self.multiply(dtype, a, a);
            return Ok(if exponent == 2.0 { square } else { self.multiply(dtype, square, a) });
        }
        let b = self.stored(operation.input(1));
        let op = match (op, dtype) {
            (BinaryOp::And, DataType::Bool) => SliceOp::Logic(LogicOperator::And),
            (BinaryOp::Or, DataType::Bool) => SliceOp::Logic(LogicOperator::Or),
            (BinaryOp::Xor, DataType::Bool) => SliceOp::Logic(LogicOperator::Xor),
            (BinaryOp::SquaredDifference, _) => {
                let difference = self.emit(SliceOp::BinaryIntegers(IntegerOperator::Sub, dtype), &[a, b]);
                return Ok(self.multiply(dtype, difference, difference));
            }
            _ => SliceOp::BinaryIntegers(operator(op).ok_or_else(|| no_kernel(operation))?, dtype),
        };
        Ok(self.emit(op, &[a, b]))
    }

    /// A tensor's elements as integers. Booleans become 0 or 1, whatever bytes they are stored as.
    pub fn integers(&mut self, operand: Operand<'_>) -> Argument {
        let stored = self.stored(operand);
        match operand.info.dtype() {
            DataType::Bool => self.convert(stored, Encoding::Bool, Encoding::U8),
            _ => stored,
        }
    }

    /// Bounds integers. `max` wins if the bounds cross, and either may lie beyond the type's range.
    pub fn clamp_integers(
        &mut self,
        dtype: DataType,
        mut x: Argument,
        min: i128,
        max: i128,
    ) -> Result<Argument> {
        let (least, greatest) = range(dtype);
        if min > least {
            x = self.with_integer(IntegerOperator::Max, dtype, x, min.min(greatest))?;
        }
        if max < greatest {
            x = self.with_integer(IntegerOperator::Min, dtype, x, max.max(least))?;
        }
        Ok(x)
    }

    fn multiply(&mut self, dtype: DataType, a: Argument, b: Argument) -> Argument {
        self.emit(SliceOp::BinaryIntegers(IntegerOperator::Mul, dtype), &[a, b])
    }

    /// Emits `operator(x, constant)`.
    fn with_integer(
        &mut self,
        operator: IntegerOperator,
        dtype: DataType,
        x: Argument,
        constant: i128,
    ) -> Result<Argument> {
        let constant = self.integer(constant, dtype)?;
        Ok(self.emit(SliceOp::BinaryIntegers(operator, dtype), &[x, constant]))
    }

    /// A constant input, with as many of a number's low bits as the type has.
    fn integer(&mut self, number: i128, dtype: DataType) -> Result<Argument> {
        match dtype.size() {
            1 => self.constant(&[number as u8], None),
            2 => self.constant(&[number as u16], None),
            4 => self.constant(&[number as u32], None),
            _ => self.constant(&[number as u64], None),
        }
    }
}
