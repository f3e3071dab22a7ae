//! Elementwise arithmetic and reductions, so that a lowering reads like the formula that it implements.

use crate::layer::{Axes, BinaryOp, CompareOp, Reduce, ReduceOp, UnaryOp};
use crate::{Layer, Result, StaticGraph, ValueId};

/// The second operand of a method such as [`StaticGraph::add`]. A [`ValueId`] or a number converts to it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ValueOrNumber {
    /// A tensor of the graph, which is used as it is.
    Value(ValueId),
    /// A number, which becomes a scalar with the first operand's [`dtype`](StaticGraph::dtype).
    Number(f64),
}

impl From<ValueId> for ValueOrNumber {
    fn from(value: ValueId) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for ValueOrNumber {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<f32> for ValueOrNumber {
    fn from(number: f32) -> Self {
        Self::Number(number.into())
    }
}

impl From<i32> for ValueOrNumber {
    fn from(number: i32) -> Self {
        Self::Number(number.into())
    }
}

impl StaticGraph {
    /// `op(x)`.
    pub fn unary(&mut self, op: UnaryOp, x: ValueId) -> Result<ValueId> {
        self.layer(op, [x])
    }

    /// `x`, kept within `min..=max`.
    pub fn clamp(&mut self, x: ValueId, min: f32, max: f32) -> Result<ValueId> {
        self.unary(UnaryOp::Clamp { min, max }, x)
    }

    /// `op(a, b)`, with NumPy's broadcasting.
    pub fn binary(&mut self, op: BinaryOp, a: ValueId, b: impl Into<ValueOrNumber>) -> Result<ValueId> {
        let b = self.value_beside(a, b.into())?;
        self.layer(op, [a, b])
    }

    /// `a + b`.
    pub fn add(&mut self, a: ValueId, b: impl Into<ValueOrNumber>) -> Result<ValueId> {
        self.binary(BinaryOp::Add, a, b)
    }

    /// `a - b`.
    pub fn sub(&mut self, a: ValueId, b: impl Into<ValueOrNumber>) -> Result<ValueId> {
        self.binary(BinaryOp::Sub, a, b)
    }

    /// `a * b`.
    pub fn mul(&mut self, a: ValueId, b: impl Into<ValueOrNumber>) -> Result<ValueId> {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// `a / b`.
    pub fn div(&mut self, a: ValueId, b: impl Into<ValueOrNumber>) -> Result<ValueId> {
        self.binary(BinaryOp::Div, a, b)
    }

    /// `x * factor`, without a layer if the factor is 1.
    pub fn scale(&mut self, x: ValueId, factor: f32) -> Result<ValueId> {
        if factor == 1.0 { Ok(x) } else { self.mul(x, factor) }
    }

    /// `x + bias`, or `x` if there is no bias.
    pub fn add_bias(&mut self, x: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
        match bias {
            Some(bias) => self.add(x, bias),
            None => Ok(x),
        }
    }

    /// `op(x, parameter)` for a parameter that may be stored in another type, and is first
    /// [converted](Self::convert_like) to that of `x`. Without the parameter it gives `x`.
    pub fn apply_parameter(
        &mut self,
        op: BinaryOp,
        x: ValueId,
        parameter: impl Into<Option<ValueId>>,
    ) -> Result<ValueId> {
        let Some(parameter) = parameter.into() else { return Ok(x) };
        let parameter = self.convert_like(parameter, x)?;
        self.binary(op, x, parameter)
    }

    /// `a op b`, as booleans.
    pub fn compare(&mut self, op: CompareOp, a: ValueId, b: impl Into<ValueOrNumber>) -> Result<ValueId> {
        let b = self.value_beside(a, b.into())?;
        self.layer(op, [a, b])
    }

    /// `then` where the condition holds, and `otherwise` elsewhere: NumPy's `where`.
    pub fn select(
        &mut self,
        condition: ValueId,
        then: ValueId,
        otherwise: impl Into<ValueOrNumber>,
    ) -> Result<ValueId> {
        let otherwise = self.value_beside(then, otherwise.into())?;
        self.layer(Layer::Select, [condition, then, otherwise])
    }

    /// Reduces `axes` to size 1, so that the result broadcasts against `x`.
    pub fn reduce(&mut self, op: ReduceOp, x: ValueId, axes: Axes) -> Result<ValueId> {
        self.layer(Reduce { op, axes, keep_dims: true }, [x])
    }

    /// Sums over `axes`, which the result lacks.
    pub fn sum_over(&mut self, x: ValueId, axes: Axes) -> Result<ValueId> {
        self.layer(Reduce { op: ReduceOp::Sum, axes, keep_dims: false }, [x])
    }

    /// The second operand as a value that can be combined with the `first`.
    fn value_beside(&mut self, first: ValueId, second: ValueOrNumber) -> Result<ValueId> {
        match second {
            ValueOrNumber::Value(value) => Ok(value),
            ValueOrNumber::Number(number) => self.scalar(self.dtype(first), number),
        }
    }
}
