//! Where the elements of an output lie in an input.

use inferrite_core::Shape;
use inferrite_kernels::MatMut;
use inferrite_kernels::copy::{self, Strided};

use crate::Isa;

/// A number of elements, and the distance between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    pub extent: usize,
    pub stride: isize,
}

/// A strided view of a tensor, with as few axes as can describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    start: usize,
    /// Innermost first. Those beyond the rank have extent 1.
    axes: [Axis; Shape::MAX_RANK],
    rank: usize,
}

impl Layout {
    /// The view from element `start` on, along these axes, outermost first.
    pub fn new(start: usize, axes: impl DoubleEndedIterator<Item = (usize, isize)>) -> Self {
        let mut layout = Self { start, axes: [Axis { extent: 1, stride: 0 }; Shape::MAX_RANK], rank: 0 };
        for (extent, stride) in axes.rev().filter(|&(extent, _)| extent != 1) {
            match layout.axes[..layout.rank].last_mut() {
                Some(inner) if inner.stride * inner.extent as isize == stride => inner.extent *= extent,
                _ => {
                    layout.axes[layout.rank] = Axis { extent, stride };
                    layout.rank += 1;
                }
            }
        }
        layout
    }

    /// The view with these extents and strides, outermost first.
    pub fn strided(extents: &[usize], strides: &[usize]) -> Self {
        Self::new(0, extents.iter().zip(strides).map(|(&extent, &stride)| (extent, stride as isize)))
    }

    /// A tensor of this shape, repeated to fill `target`.
    pub fn broadcast(shape: &Shape, target: &Shape) -> Self {
        Self::strided(target, &shape.broadcast_strides(target))
    }

    /// The axes, innermost first.
    pub fn axes(&self) -> &[Axis] {
        &self.axes[..self.rank]
    }

    /// Where the element lies that is at this position of the view.
    pub fn offset(&self, mut position: usize) -> usize {
        let mut offset = self.start as isize;
        for axis in &self.axes[..self.rank.saturating_sub(1)] {
            offset += (position % axis.extent) as isize * axis.stride;
            position /= axis.extent;
        }
        (offset + position as isize * self.axes[self.rank.saturating_sub(1)].stride) as usize
    }

    /// The [offsets](Self::offset) of the positions from `position` on.
    pub fn offsets(&self, mut position: usize, mut to: &mut [usize]) {
        let Axis { extent, stride } = self.axes[0];
        while !to.is_empty() {
            let (run, rest) = to.split_at_mut(to.len().min(extent - position % extent));
            let first = self.offset(position);
            (0..).zip(&mut *run).for_each(|(step, to)| *to = first.wrapping_add_signed(step * stride));
            (position, to) = (position + run.len(), rest);
        }
    }

    /// Fills `to` with the elements, of `size` bytes each, from this position of the view on.
    pub fn read(&self, isa: Isa, size: usize, from: &[u8], mut position: usize, mut to: &mut [u8]) {
        let [inner, outer, ..] = self.axes;
        let (run, across) = if matches!(inner.stride, 0 | 1) { (inner.extent, outer) } else { (1, inner) };
        let end = position + to.len() / size;
        while position < end {
            let (row, column) = (position / run, position % run);
            let width = (run - column).min(end - position);
            let rows = if width < run {
                1
            } else {
                ((end - position) / run).min(across.extent - row % across.extent)
            };
            let (block, rest) = to.split_at_mut(rows * width * size);
            let block = MatMut::new(block, rows, width * size);
            let from = Strided {
                bytes: from,
                start: self.offset(position) * size,
                stride: across.stride * size as isize,
            };
            if inner.stride == 0 {
                copy::repeat(isa, size, from, block)
            } else {
                copy::rows(isa, from, block)
            }
            (position, to) = (position + rows * width, rest);
        }
    }
}

/// Cuts `len` positions from `start` on at each multiple of `period`. Gives each piece's start and length.
pub(super) fn pieces(mut start: usize, len: usize, period: usize) -> impl Iterator<Item = (usize, usize)> {
    let end = start + len;
    std::iter::from_fn(move || {
        (start < end).then(|| {
            let piece = (start, (period - start % period).min(end - start));
            start += piece.1;
            piece
        })
    })
}
