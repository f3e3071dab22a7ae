//! Which element of a tensor belongs to each element of an output.
//!
//! Kernels and epilogues count the output's elements with one flat index. An [`AccessPattern`] maps that index to
//! a position in another tensor, which covers broadcasting, slicing and transposing alike.

use inferrite_core::{AxisSplit, Shape};

use super::arguments::Divisor;

/// One axis of an [`AccessPattern`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StridedAxis {
    /// The output's extent.
    pub extent: usize,
    /// How many elements a step along the axis moves in the other tensor. Zero repeats an element.
    pub stride: isize,
}

/// A map from an index into a row-major output to a position in a tensor.
///
/// A kernel does not split the index into coordinates. It walks on with the innermost stride, and adds a
/// correction, a *jump*, for each time that an axis has ended. So a bias of 8 channels, broadcast to 6 pixels, is
///
/// ```text
/// axes       {extent: 8, stride: 1}, {extent: 6, stride: 0}
/// position   index * 1  +  index / 8 * -8
/// ```
///
/// [`Kernel::define_access`](super::Kernel::define_access) writes that expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AccessPattern {
    /// The position for the index 0.
    pub offset: usize,
    /// Innermost first. Axes of extent 1 are dropped, and neighbours that can be walked as one are merged.
    pub axes: Vec<StridedAxis>,
}

impl AccessPattern {
    /// From axes that are given outermost first.
    pub fn from_axes(axes: impl DoubleEndedIterator<Item = StridedAxis>) -> Self {
        let mut merged: Vec<StridedAxis> = Vec::new();
        for axis in axes.rev().filter(|axis| axis.extent != 1) {
            match merged.last_mut() {
                Some(inner) if inner.extent as isize * inner.stride == axis.stride => {
                    inner.extent *= axis.extent
                }
                _ => merged.push(axis),
            }
        }
        Self { offset: 0, axes: merged }
    }

    /// From the output's extents and the tensor's strides, outermost first.
    pub fn new(extents: &[usize], strides: &[usize]) -> Self {
        let axes = extents.iter().zip(strides);
        Self::from_axes(axes.map(|(&extent, &stride)| StridedAxis { extent, stride: stride as isize }))
    }

    /// Reads a tensor of this `shape` as the `target` that it broadcasts to.
    pub fn broadcast(shape: &Shape, target: &Shape) -> Self {
        Self::new(target, &shape.broadcast_strides(target))
    }

    /// Reads a vector that has one element for each index along an axis of `shape`, as a bias has for each
    /// channel.
    pub fn along(axis: usize, shape: &Shape) -> Self {
        let AxisSplit { outer, len, inner } = shape.around(axis);
        Self::new(&[outer, len, inner], &[0, 1, 0])
    }

    /// The same pattern, moved on by `offset` elements.
    pub fn offset_by(self, offset: usize) -> Self {
        Self { offset: self.offset + offset, ..self }
    }

    /// Where this pattern picks a record of `record_len` elements, the pattern that gives the record's start.
    pub fn of_records(&self, record_len: usize) -> Self {
        let scaled = |axis: &StridedAxis| StridedAxis { stride: axis.stride * record_len as isize, ..*axis };
        Self { offset: self.offset * record_len, axes: self.axes.iter().map(scaled).collect() }
    }

    /// The stride of each axis of an output of this `shape`, if each has just one, and none is negative.
    pub fn strides_as(&self, shape: &Shape) -> Option<Vec<usize>> {
        let mut axes = self.axes.iter().copied();
        // What the shape's inner axes have left of one of the pattern's.
        let mut rest = StridedAxis { extent: 1, stride: 0 };
        let mut strides = vec![0; shape.rank()];
        for (stride, &extent) in
            strides.iter_mut().zip(shape.iter()).rev().filter(|(_, extent)| **extent != 1)
        {
            if rest.extent == 1 {
                rest = axes.next()?;
            }
            if extent == 0 || !rest.extent.is_multiple_of(extent) {
                return None;
            }
            *stride = rest.stride.try_into().ok()?;
            rest = StridedAxis { extent: rest.extent / extent, stride: rest.stride * extent as isize };
        }
        Some(strides)
    }

    /// Whether each aligned run of `width` indices maps to a single element.
    pub fn repeats(&self, width: usize) -> bool {
        self.axes
            .first()
            .is_none_or(|innermost| innermost.stride == 0 && innermost.extent.is_multiple_of(width))
    }

    /// Whether each aligned run of `width` indices maps to an aligned vector.
    pub fn is_vectorised(&self, width: usize) -> bool {
        let Some((innermost, outer)) = self.axes.split_first() else { return false };
        let runs_are_contiguous = innermost.stride == 1 && innermost.extent.is_multiple_of(width);
        let runs_are_aligned = self.offset.is_multiple_of(width)
            && outer.iter().all(|axis| axis.stride.unsigned_abs().is_multiple_of(width));
        runs_are_contiguous && runs_are_aligned
    }

    /// For each axis but the outermost: the number of indices after which it ends, and the jump that is due then.
    pub(super) fn jumps(&self) -> Vec<Divisor> {
        let mut jumps = Vec::new();
        let mut period = 1;
        for (inner, outer) in self.axes.iter().zip(self.axes.iter().skip(1)) {
            period *= inner.extent;
            let walked = inner.stride * inner.extent as isize;
            jumps.push(Divisor::new(period).with_jump(outer.stride - walked));
        }
        jumps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn axis(extent: usize, stride: isize) -> StridedAxis {
        StridedAxis { extent, stride }
    }

    #[test]
    fn axes_merge_where_one_step_walks_both() -> inferrite_core::Result<()> {
        let bias = AccessPattern::broadcast(&Shape::new(&[8])?, &Shape::new(&[2, 1, 3, 8])?);
        assert_eq!(bias.axes, [axis(8, 1), axis(6, 0)]);
        assert!(bias.is_vectorised(4) && !bias.repeats(4) && !bias.of_records(2).is_vectorised(4));
        let reversed = AccessPattern::from_axes([axis(2, -3), axis(3, -1)].into_iter());
        assert_eq!(reversed.axes, [axis(6, -1)]);
        Ok(())
    }
}
