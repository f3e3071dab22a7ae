//! Methods that add float arithmetic to a case, spelled at random in any of the ways that exporters write it.

use inferrite_core::layer::{Axes, BinaryOp, Reduce, ReduceOp, UnaryOp};
use inferrite_core::{DataType, Layer, Result, ValueId};

use crate::harness::{Case, Values};

impl Case {
    /// Adds an `f32` input.
    pub fn floats(&mut self, dims: &[usize]) -> Result<ValueId> {
        self.input(&DataType::F32.into(), dims, Values::within(4.0))
    }

    /// Adds an `f32` constant near 1, which is safe to divide by.
    pub fn weights(&mut self, dims: &[usize]) -> Result<ValueId> {
        self.constant(&DataType::F32.into(), dims, Values::Between(0.5, 1.5))
    }

    /// A small shape with a rank from `least` to `most`, and no dimension of 1.
    pub(super) fn small_dims(&mut self, least: usize, most: usize) -> Vec<usize> {
        (0..self.range(least..=most)).map(|_| self.range(2..=5)).collect()
    }

    /// Adds a layer with one input.
    pub fn apply(&mut self, layer: impl Into<Layer>, x: ValueId) -> Result<ValueId> {
        self.graph.layer(layer, [x])
    }

    /// `op(a, b)`, with the operands in either order if it is commutative.
    pub fn op(&mut self, op: BinaryOp, a: ValueId, b: ValueId) -> Result<ValueId> {
        use BinaryOp::*;
        let swap = matches!(op, Add | Mul | Min | Max | SquaredDifference) && self.flag();
        self.graph.layer(op, if swap { [b, a] } else { [a, b] })
    }

    /// `op(x, number)`, where the constant has any rank up to that of `x`.
    pub(super) fn with_number(&mut self, op: BinaryOp, x: ValueId, number: f64) -> Result<ValueId> {
        let number = self.graph.scalar(DataType::F32, number)?;
        let rank = self.dims_of(x).len();
        let ones = vec![1; self.range(0..=rank)];
        let number = self.graph.reshape(number, &ones)?;
        self.op(op, x, number)
    }

    /// `x * factor`, perhaps as a division.
    pub(super) fn times(&mut self, x: ValueId, factor: f64) -> Result<ValueId> {
        let (op, number) = self.pick(&[(BinaryOp::Mul, factor), (BinaryOp::Div, factor.recip())]);
        self.with_number(op, x, number)
    }

    /// `x + term`, perhaps as a subtraction.
    pub(super) fn plus(&mut self, x: ValueId, term: f64) -> Result<ValueId> {
        let (op, number) = self.pick(&[(BinaryOp::Add, term), (BinaryOp::Add, term), (BinaryOp::Sub, -term)]);
        self.with_number(op, x, number)
    }

    pub(super) fn square(&mut self, x: ValueId) -> Result<ValueId> {
        match self.below(3) {
            0 => self.apply(UnaryOp::Square, x),
            1 => self.op(BinaryOp::Mul, x, x),
            _ => self.with_number(BinaryOp::Pow, x, 2.0),
        }
    }

    /// A clamp, perhaps as a maximum and a minimum.
    pub(super) fn clamp(&mut self, x: ValueId, min: f32, max: f32) -> Result<ValueId> {
        if self.flag() {
            return self.apply(UnaryOp::Clamp { min, max }, x);
        }
        let raised = self.with_number(BinaryOp::Max, x, min.into())?;
        self.with_number(BinaryOp::Min, raised, max.into())
    }

    /// A reduction that broadcasts to `x`: its axes stay, or are put back by a reshape, and are perhaps broadcast
    /// explicitly. A mean may be a scaled sum.
    pub(super) fn reduce(&mut self, op: ReduceOp, x: ValueId, axes: Axes) -> Result<ValueId> {
        let shape = *self.graph.info(x).shape();
        let keep_dims = self.flag();
        let mut reduced = match op {
            ReduceOp::Mean if self.one_in(3) => {
                let sum = self.apply(Reduce { op: ReduceOp::Sum, axes, keep_dims }, x)?;
                self.times(sum, (axes.elements(&shape) as f64).recip())?
            }
            _ => self.apply(Reduce { op, axes, keep_dims }, x)?,
        };
        reduced = self.graph.reshape(reduced, &axes.reduce(&shape, true)?)?;
        if self.one_in(6) { self.apply(Layer::Broadcast(shape), reduced) } else { Ok(reduced) }
    }
}
