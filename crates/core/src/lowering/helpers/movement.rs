//! Repeating, joining, padding, picking and reordering elements. Types stay as they are.

use std::ops::Range;

use crate::layer::{Gather, Pad, PadMode, SliceAxis};
use crate::symbolic::Source;
use crate::{DataType, Extent, Layer, Result, Shape, StaticGraph, ToShape, ValueId};

impl StaticGraph {
    /// Repeats `x` to fill these dimensions, by NumPy's rule.
    pub fn broadcast(&mut self, x: ValueId, dims: &(impl ToShape + ?Sized)) -> Result<ValueId> {
        let shape = dims.to_shape()?;
        if self.shape(x) == shape {
            return Ok(x);
        }
        self.layer(Layer::Broadcast(shape), [x])
    }

    /// Cuts one axis.
    pub fn slice(&mut self, x: ValueId, axis: usize, range: Range<impl Into<Extent>>) -> Result<ValueId> {
        let shape = self.shape(x);
        shape.check_axis(axis)?;
        let mut axes = SliceAxis::all_of(&shape);
        axes[axis] = SliceAxis::range(range);
        self.slice_axes(x, axes)
    }

    /// Takes some elements along each axis.
    ///
    /// A [`Layer::Slice`] starts at places that are part of its plan. So an axis whose start moves while its length
    /// stays, or moves with a loop's counter, is gathered instead: from places that each run supplies.
    pub fn slice_axes(&mut self, mut x: ValueId, mut axes: Vec<SliceAxis>) -> Result<ValueId> {
        let moves = |axis: &SliceAxis| match axis.start.source() {
            Some(Source::Shapes) => axis.len.is_fixed(),
            source => source.is_some(),
        };
        let has_one_scale =
            self.info(x).quantization().is_none_or(|quantization| quantization.axis().is_none());
        if !has_one_scale || !axes.iter().any(moves) {
            return self.layer(Layer::Slice(axes), [x]);
        }
        Layer::Slice(axes.clone()).infer(&[Some(self.info(x))])?;
        for (axis, kept) in axes.iter_mut().enumerate().filter(|(_, kept)| moves(kept)) {
            let start = self.extent_list(DataType::I64, &[], &[kept.start])?;
            let positions = self.iota(kept.len, 0)?;
            let offsets = if kept.step == 1 { positions } else { self.mul(positions, kept.step as f64)? };
            let indices = self.add(offsets, start)?;
            x = self.gather(x, axis, indices)?;
            *kept = SliceAxis::whole(kept.len);
        }
        let is_done = axes.iter().zip(self.shape(x).extents()).all(|(kept, extent)| kept.is_whole(extent));
        if is_done { Ok(x) } else { self.layer(Layer::Slice(axes), [x]) }
    }

    /// Extends each axis by so much before it and after it. The constant mode fills with the scalar `fill`, or else
    /// with zeros.
    ///
    /// A [`Pad`] has fixed amounts. Where one grows with the shapes, a block of the constant is joined on instead.
    pub fn pad(
        &mut self,
        mut x: ValueId,
        amounts: &[[Extent; 2]],
        mode: PadMode,
        fill: Option<ValueId>,
    ) -> Result<ValueId> {
        /// Amounts up to this are mostly remainders, such as `size % 2`, so that pinning one leaves a large family.
        const MAX_PINNED: usize = 3;

        let grows = |amount: Extent| mode == PadMode::Constant && !amount.is_fixed() && amount > MAX_PINNED;
        let fixed = |amount: Extent| if grows(amount) { 0 } else { amount.get() };
        let pad = Pad { amounts: amounts.iter().map(|ends| ends.map(fixed)).collect(), mode };
        x = self.layer(pad, [Some(x), fill])?;
        for (axis, ends) in amounts.iter().enumerate() {
            let mut parts = vec![x];
            for (end, &amount) in ends.iter().enumerate().filter(|(_, amount)| grows(**amount)) {
                let scalar = match fill {
                    Some(fill) => self.reshape(fill, &[])?,
                    None => self.zeros(self.element_type(x), &[])?,
                };
                let block = self.broadcast(scalar, &self.shape(x).with(axis, amount)?)?;
                parts.insert(if end == 0 { 0 } else { parts.len() }, block);
            }
            x = self.concat(&parts, axis)?;
        }
        Ok(x)
    }

    /// The elements of `x` as a vector.
    pub fn flatten(&mut self, x: ValueId) -> Result<ValueId> {
        self.reshape(x, &[self.info(x).volume()])
    }

    /// Lengthens an axis to `size` with the scalar `fill` or else zeros, unless it is that long already.
    pub fn pad_end_to(
        &mut self,
        x: ValueId,
        axis: usize,
        size: impl Into<Extent>,
        fill: Option<ValueId>,
    ) -> Result<ValueId> {
        let shape = self.shape(x);
        shape.check_axis(axis)?;
        let missing = size.into() - shape.extent(axis);
        if missing <= 0 {
            return Ok(x);
        }
        let mut amounts = vec![[Extent::ZERO; 2]; shape.rank()];
        amounts[axis] = [Extent::ZERO, missing];
        self.pad(x, &amounts, PadMode::Constant, fill)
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
        let len = self.info(vector).volume();
        let dims = Shape::collect((axis..rank).map(|other| if other == axis { len } else { Extent::ONE }))?;
        self.reshape(vector, &dims)
    }

    /// Reshapes `x` to `split`, [transposes](Self::transpose) that by `sources`, and reshapes it to `merged`.
    pub fn rearrange(
        &mut self,
        x: ValueId,
        split: &(impl ToShape + ?Sized),
        sources: &[usize],
        merged: &(impl ToShape + ?Sized),
    ) -> Result<ValueId> {
        let x = self.reshape(x, split)?;
        let x = self.transpose(x, sources)?;
        self.reshape(x, merged)
    }
}
