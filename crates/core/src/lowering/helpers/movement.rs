//! Repeating, joining, padding, picking and reordering elements. Types stay as they are.

use crate::layer::{Gather, Pad, PadMode};
use crate::{Layer, Result, Shape, StaticGraph, ValueId};

impl StaticGraph {
    /// Repeats `x` to fill these dimensions, by NumPy's rule.
    pub fn broadcast(&mut self, x: ValueId, dims: &[usize]) -> Result<ValueId> {
        if *self.shape(x) == *dims {
            return Ok(x);
        }
        self.layer(Layer::Broadcast(Shape::new(dims)?), [x])
    }

    /// The elements of `x` as a vector.
    pub fn flatten(&mut self, x: ValueId) -> Result<ValueId> {
        self.reshape(x, &[self.info(x).elements()])
    }

    /// Lengthens an axis to `size` with the scalar `fill` or else zeros, unless it is that long already.
    pub fn pad_end_to(
        &mut self,
        x: ValueId,
        axis: usize,
        size: usize,
        fill: Option<ValueId>,
    ) -> Result<ValueId> {
        let shape = self.shape(x);
        shape.check_axis(axis)?;
        if shape[axis] >= size {
            return Ok(x);
        }
        let mut amounts = vec![[0, 0]; shape.rank()];
        amounts[axis] = [0, size - shape[axis]];
        self.layer(Pad { amounts, mode: PadMode::Constant }, [Some(x), fill])
    }

    /// Joins tensors along an axis.
    pub fn concat(&mut self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        match parts {
            [only] => Ok(*only),
            _ => self.layer(Layer::Concat(axis), parts.iter().copied()),
        }
    }

    /// Picks slices along an axis, whose place the dimensions of `indices` take: NumPy's `take`.
    pub fn gather(&mut self, x: ValueId, axis: usize, indices: ValueId) -> Result<ValueId> {
        self.layer(Gather::Slices { axis, batch_dims: 0 }, [x, indices])
    }

    /// Moves one axis, and keeps the order of the others: NumPy's `moveaxis`.
    pub fn move_axis(&mut self, x: ValueId, from: usize, to: usize) -> Result<ValueId> {
        self.shape(x).check_axis(from.max(to))?;
        let mut sources: Vec<_> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        sources.insert(to, from);
        self.transpose(x, &sources)
    }

    /// Reshapes a vector to `[len, 1, ... 1]`, so that it broadcasts along `axis` of a tensor of this `rank`.
    pub fn along_axis(&mut self, vector: ValueId, axis: usize, rank: usize) -> Result<ValueId> {
        let len = self.info(vector).elements();
        let dims = Shape::collect((axis..rank).map(|other| if other == axis { len } else { 1 }))?;
        self.reshape(vector, &dims)
    }

    /// Reshapes `x` to `split`, [transposes](Self::transpose) that by `sources`, and reshapes it to `merged`.
    pub fn rearrange(
        &mut self,
        x: ValueId,
        split: &[usize],
        sources: &[usize],
        merged: &[usize],
    ) -> Result<ValueId> {
        let x = self.reshape(x, split)?;
        let x = self.transpose(x, sources)?;
        self.reshape(x, merged)
    }
}
