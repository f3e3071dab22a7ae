//! Float arithmetic, written in any of the ways that exporters write it.

use inferrite_core::layer::{Axes, BinaryOp, Reduce, ReduceOp, UnaryOp};
use inferrite_core::{DataType, Layer, Result, ValueId};

use crate::harness::{Case, Values};

impl Case {
    pub(super) fn floats(&mut self, dims: &[usize]) -> Result<ValueId> {
        self.input(&DataType::F32.into(), dims, Values::within(4.0))
    }

    pub(super) fn weights(&mut self, dims: &[usize]) -> Result<ValueId> {
        self.operand(true, &DataType::F32.into(), dims, Values::Between(0.5, 1.5))
    }

    /// Between `least` and `most` extents, none of them 1.
    pub(super) fn small_dims(&mut self, least: usize, most: usize) -> Vec<usize> {
        (0..self.range(least..=most)).map(|_| self.range(2..=5)).collect()
    }

    pub(super) fn apply(&mut self, layer: impl Into<Layer>, x: ValueId) -> Result<ValueId> {
        self.graph.layer(layer, [x])
    }

    /// With the operands in either order, if that makes no difference.
    pub(super) fn op(&mut self, op: BinaryOp, a: ValueId, b: ValueId) -> Result<ValueId> {
        use BinaryOp::*;
        let swap = matches!(op, Add | Mul | Min | Max | SquaredDifference) && self.flag();
        self.graph.layer(op, if swap { [b, a] } else { [a, b] })
    }

    pub(super) fn with_number(&mut self, op: BinaryOp, x: ValueId, number: f64) -> Result<ValueId> {
        let (number, rank) = (self.graph.scalar(DataType::F32, number)?, self.dims_of(x).len());
        let ones = vec![1; self.range(0..=rank)];
        let number = self.graph.reshape(number, &ones)?;
        self.op(op, x, number)
    }

    pub(super) fn times(&mut self, x: ValueId, factor: f64) -> Result<ValueId> {
        let (op, number) = self.pick(&[(BinaryOp::Mul, factor), (BinaryOp::Div, factor.recip())]);
        self.with_number(op, x, number)
    }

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

    pub(super) fn clamp(&mut self, x: ValueId, min: f32, max: f32) -> Result<ValueId> {
        if self.flag() {
            return self.apply(UnaryOp::Clamp { min, max }, x);
        }
        let raised = self.with_number(BinaryOp::Max, x, min.into())?;
        self.with_number(BinaryOp::Min, raised, max.into())
    }

    /// A reduction whose axes stay, or are put back by a reshape and perhaps filled by a broadcast.
    pub(super) fn reduce(&mut self, op: ReduceOp, x: ValueId, axes: Axes) -> Result<ValueId> {
        let (shape, keep_dims) = (*self.graph.info(x).shape(), self.flag());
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
