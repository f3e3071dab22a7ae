//! Strided views: where each element of an output lies in an input.
//!
//! Broadcasts, slices and transposes are all such views. A *position* counts the view's elements in row-major
//! order, and an *offset* counts the input's. A view merges neighbouring axes wherever it can, which makes the
//! runs that it copies as long as possible:
//!
//! ```text
//!   [4, 5] broadcast to [2, 3, 4, 5]     extents  2  3  4  5     merged:  6  20
//!                                        strides  0  0  5  1              0   1
//! ```

use inferrite_core::Shape;
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::{Isa, MatMut};

use super::encoding::elements_in;
use crate::ranges::{cut_at_multiples, cut_offsets, divide};

/// One axis of a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ViewAxis {
    pub extent: usize,
    /// The distance between its elements in the input: zero for a broadcast, and negative for a reversal.
    pub stride: isize,
}

impl ViewAxis {
    /// Whether its elements adjoin or are all the same one, so that they can be copied or filled as one run.
    pub fn is_run(&self) -> bool {
        matches!(self.stride, 0 | 1)
    }
}

/// A strided view of a tensor, with as few axes as can describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StridedView {
    /// The offset of the first element.
    start: usize,
    /// Innermost first. Those beyond the rank have extent 1.
    axes: [ViewAxis; Shape::MAX_RANK],
    rank: usize,
}

impl StridedView {
    /// The view from offset `start` on, along these axes, outermost first.
    pub fn new(start: usize, axes: impl DoubleEndedIterator<Item = ViewAxis>) -> Self {
        let mut view = Self { start, axes: [ViewAxis { extent: 1, stride: 0 }; Shape::MAX_RANK], rank: 0 };
        for axis in axes.rev().filter(|axis| axis.extent != 1) {
            match view.axes[..view.rank].last_mut() {
                // An axis that goes on where the one inside it ends only makes that one longer.
                Some(inner) if inner.stride * inner.extent as isize == axis.stride => {
                    inner.extent *= axis.extent
                }
                _ => {
                    view.axes[view.rank] = axis;
                    view.rank += 1;
                }
            }
        }
        view
    }

    /// The view with these extents and strides, outermost first.
    pub fn with_strides(extents: &[usize], strides: &[usize]) -> Self {
        let axes = extents
            .iter()
            .zip(strides)
            .map(|(&extent, &stride)| ViewAxis { extent, stride: stride as isize });
        Self::new(0, axes)
    }

    /// A tensor of this shape, repeated to fill `target`.
    pub fn broadcast(shape: &Shape, target: &Shape) -> Self {
        Self::with_strides(target, &shape.broadcast_strides(target))
    }

    /// The axes, innermost first.
    pub fn axes(&self) -> &[ViewAxis] {
        &self.axes[..self.rank]
    }

    /// The offset of the element at a position.
    pub fn offset(&self, mut position: usize) -> usize {
        let outermost = self.rank.saturating_sub(1);
        let mut offset = self.start as isize;
        for axis in &self.axes[..outermost] {
            let index;
            (position, index) = divide(position, axis.extent);
            offset += index as isize * axis.stride;
        }
        // What is left of the position lies within the outermost axis, which saves a division.
        (offset + position as isize * self.axes[outermost].stride) as usize
    }

    /// Fills `to` with the offsets of the positions from `first` on.
    pub fn offsets(&self, first: usize, to: &mut [usize]) {
        let [inner, outer, ..] = self.axes;
        let fill = |mut offset: usize, run: &mut [usize]| {
            for to in run {
                *to = offset;
                offset = offset.wrapping_add_signed(inner.stride);
            }
        };
        // Within the two innermost axes, one run follows from the one before without a division.
        for part in cut_offsets(first, to.len(), inner.extent * outer.extent) {
            let position = first + part.start;
            let phase = divide(position, inner.extent).1;
            let mut run_start = self.offset(position - phase);
            let first_len = (inner.extent - phase).min(part.len());
            let (first_run, others) = to[part].split_at_mut(first_len);
            fill(run_start.wrapping_add_signed(phase as isize * inner.stride), first_run);
            for run in others.chunks_mut(inner.extent) {
                run_start = run_start.wrapping_add_signed(outer.stride);
                fill(run_start, run);
            }
        }
    }

    /// Fills `to` with the elements of `from`, of `size` bytes each, from this position of the view on.
    pub fn read(&self, isa: Isa, size: usize, from: &[u8], position: usize, to: &mut [u8]) {
        match Pattern::of(self, size, elements_in(to.len(), size)) {
            Some(pattern) => self.read_pattern(isa, size, pattern, from, position, to),
            None => self.read_runs(isa, size, from, position, to),
        }
    }

    /// [`Self::read`], where one call of a kernel copies many repeats of the pattern.
    fn read_pattern(
        &self,
        isa: Isa,
        size: usize,
        pattern: Pattern<'_>,
        from: &[u8],
        position: usize,
        to: &mut [u8],
    ) {
        let Pattern { run_len, axes, runs, along } = pattern;
        // Offsets count from the lowest, which is not the first where an axis is reversed.
        let lead =
            axes.iter().map(|axis| (axis.extent - 1) * axis.stride.min(0).unsigned_abs()).sum::<usize>()
                * size;
        let in_bytes =
            axes.iter().rev().map(|axis| ViewAxis { stride: axis.stride * size as isize, ..*axis });
        let offsets = &mut [0; Pattern::MAX_RUNS][..runs];
        Self::new(lead, in_bytes).offsets(0, offsets);

        let len = runs * run_len;
        let whole = position.div_ceil(len)..(position + elements_in(to.len(), size)) / len;
        let (head, mut rest) = to.split_at_mut((whole.start * len - position) * size);
        self.read_runs(isa, size, from, position, head);
        for repeats in cut_at_multiples(whole.clone(), along.extent) {
            let block;
            (block, rest) = rest.split_at_mut(repeats.len() * len * size);
            let start = self.offset(repeats.start * len) * size - lead;
            let from = Strided { bytes: from, start, stride: along.stride * size as isize };
            copy::pattern(isa, from, offsets, run_len * size, MatMut::new(block, repeats.len(), len * size));
        }
        self.read_runs(isa, size, from, whole.end * len, rest);
    }

    /// [`Self::read`] for any view.
    fn read_runs(&self, isa: Isa, size: usize, from: &[u8], mut position: usize, mut to: &mut [u8]) {
        // One call of a kernel copies several runs, which follow each other along `run_axis`.
        let [inner, outer, ..] = self.axes;
        let (run_len, run_axis) = if inner.is_run() { (inner.extent, outer) } else { (1, inner) };
        let end = position + elements_in(to.len(), size);
        while position < end {
            let (run, phase) = divide(position, run_len);
            let width = (run_len - phase).min(end - position);
            let runs = if width < run_len || width == end - position {
                1
            } else {
                let left_on_axis = run_axis.extent - divide(run, run_axis.extent).1;
                ((end - position) / run_len).min(left_on_axis)
            };
            let (block, rest) = to.split_at_mut(runs * width * size);
            let block = MatMut::new(block, runs, width * size);
            let start = self.offset(position) * size;
            let from = Strided { bytes: from, start, stride: run_axis.stride * size as isize };
            if inner.stride == 0 {
                copy::repeat(isa, size, from, block);
            } else {
                copy::rows(isa, from, block);
            }
            position += runs * width;
            to = rest;
        }
    }
}

/// The innermost axes of a view, where they are too short to be worth a kernel's call each time round: the reversed
/// channels of a pixel, say.
#[derive(Clone, Copy)]
struct Pattern<'a> {
    /// The elements that adjoin.
    run_len: usize,
    /// The short axes outside those, innermost first.
    axes: &'a [ViewAxis],
    /// The product of their extents.
    runs: usize,
    /// The next axis, along which the pattern repeats.
    along: ViewAxis,
}

impl<'a> Pattern<'a> {
    /// More runs than these repay a call by themselves.
    const MAX_RUNS: usize = 128;
    /// Filling is faster than a pattern from this many bytes on.
    const MIN_FILL_BYTES: usize = 16;
    /// Fewer repeats do not repay finding the offsets.
    const MIN_REPEATS: usize = 8;

    /// The pattern of a view whose elements have `size` bytes, if it pays for reading `count` of them.
    #[inline]
    fn of(view: &'a StridedView, size: usize, count: usize) -> Option<Self> {
        let (run_len, outer) = match view.axes() {
            [ViewAxis { extent, stride: 1 }, outer @ ..] => (*extent, outer),
            [ViewAxis { extent, stride: 0 }, ..] if extent * size >= Self::MIN_FILL_BYTES => return None,
            all => (1, all),
        };
        let (mut short, mut runs) = (0, 1);
        while let [axis, _, ..] = outer[short..]
            && runs * axis.extent <= Self::MAX_RUNS
        {
            short += 1;
            runs *= axis.extent;
        }
        let pays = runs > 1 && count / Self::MIN_REPEATS > runs * run_len;
        pays.then(|| Self { run_len, axes: &outer[..short], runs, along: outer[short] })
    }
}
