//! Loops over the positions of a shape of any rank, and finds where each lies in some tensors.
//!
//! A [`StridedLayout`] maps positions to offsets, as NumPy's strides do. Broadcasting, transposing and slicing are
//! all just other strides for the same elements. For a tensor of shape `[2, 3]`:
//!
//! ```text
//! as it is                   shape [2, 3]       start 0    strides [3, 1]
//! transposed                 shape [3, 2]       start 0    strides [1, 3]
//! broadcast                  shape [4, 2, 3]    start 0    strides [0, 3, 1]
//! with each row reversed     shape [2, 3]       start 2    strides [3, -1]
//! ```
//!
//! [`walk`] visits a shape row by row in several layouts at once. [`AxisGroups`] serves the layers that work along
//! some axes, such as reductions.

use bytemuck::Zeroable;
use inferrite_core::layer::Axes;
use inferrite_core::{Result, Shape};

use crate::memory::try_zeros;

/// The evenly spaced offsets `start`, `start + step`, and so on.
#[derive(Clone, Copy)]
pub struct StridedRun {
    pub start: usize,
    pub step: isize,
}

impl StridedRun {
    pub fn contiguous(start: usize) -> Self {
        Self { start, step: 1 }
    }

    /// The offset of the run's element at `index`.
    #[inline]
    pub fn offset(self, index: usize) -> usize {
        self.start.wrapping_add_signed(index as isize * self.step)
    }

    /// The run without its first `count` elements.
    pub fn skip(self, count: usize) -> Self {
        Self { start: self.offset(count), step: self.step }
    }
}

/// Where the positions of a shape lie in a tensor: at `start` plus each coordinate times its stride.
///
/// The default puts every position at offset zero.
#[derive(Clone, Copy, Default)]
pub struct StridedLayout {
    pub start: usize,
    pub strides: [isize; Shape::MAX_RANK],
}

impl StridedLayout {
    /// The layout in which tensors are stored. An axis of size 1 gets a stride of 0.
    pub fn row_major(shape: &Shape) -> Self {
        Self::broadcast(shape, shape)
    }

    /// The layout that repeats a tensor of this `shape` to fill `target`, by NumPy's rules.
    pub fn broadcast(shape: &[usize], target: &[usize]) -> Self {
        let mut layout = Self::default();
        let mut inner_elements = 1;
        for (stride, &size) in layout.strides[..target.len()].iter_mut().rev().zip(shape.iter().rev()) {
            *stride = if size == 1 { 0 } else { inner_elements };
            inner_elements *= size as isize;
        }
        layout
    }

    /// The offset of one position.
    pub fn offset(&self, position: &[usize]) -> usize {
        let distance = position.iter().zip(self.strides).map(|(&index, stride)| index as isize * stride);
        self.start.wrapping_add_signed(distance.sum())
    }

    /// The offset of every position of `shape`, in row-major order.
    pub fn offsets(self, shape: &[usize]) -> Result<Vec<usize>> {
        let mut offsets = try_zeros(shape.iter().product())?;
        walk(shape, [self], &mut |Row { first, len, runs: [run] }| {
            (0..len).for_each(|index| offsets[first + index] = run.offset(index));
        });
        Ok(offsets)
    }
}

/// Positions that are consecutive in row-major order, and evenly spaced in each of `N` layouts.
#[derive(Clone, Copy)]
pub struct Row<const N: usize> {
    /// The row-major index of the first position, which is its offset in a layer's output.
    pub first: usize,
    pub len: usize,
    /// Where the positions lie in each layout.
    pub runs: [StridedRun; N],
}

/// Visits every position of `shape` once, in row-major order, in rows that are as long as the layouts allow.
pub fn walk<const N: usize>(shape: &[usize], layouts: [StridedLayout; N], visit: &mut dyn FnMut(Row<N>)) {
    walk_in_bands(shape, layouts, usize::MAX, visit);
}

/// Like [`walk`], but visits the first `band_width` columns of all rows, then the next such band, and so on. That
/// keeps a transposed operand in the cache.
pub fn walk_in_bands<const N: usize>(
    shape: &[usize],
    layouts: [StridedLayout; N],
    band_width: usize,
    visit: &mut dyn FnMut(Row<N>),
) {
    if shape.contains(&0) {
        return;
    }
    let nest = LoopNest::new(shape, &layouts);
    let columns = nest.loops[0];
    let outer_loops = &nest.loops[1..nest.depth];
    let rows: usize = outer_loops.iter().map(|outer| outer.count).product();
    for column in (0..columns.count).step_by(band_width) {
        let len = band_width.min(columns.count - column);
        let mut runs = std::array::from_fn(|i| {
            StridedRun { start: layouts[i].start, step: columns.strides[i] }.skip(column)
        });
        let mut counters = [0; Shape::MAX_RANK];
        for row in 0..rows {
            visit(Row { first: row * columns.count + column, len, runs });
            // Count on like an odometer: a loop that has ended starts again, and carries into the next.
            for (counter, outer) in counters.iter_mut().zip(outer_loops) {
                *counter += 1;
                if *counter < outer.count {
                    outer.advance(&mut runs, 1);
                    break;
                }
                *counter = 0;
                outer.advance(&mut runs, 1 - outer.count as isize);
            }
        }
    }
}

/// The loop over one axis, or over several that have been merged.
#[derive(Clone, Copy)]
struct AxisLoop<const N: usize> {
    count: usize,
    /// The axis's stride in each layout.
    strides: [isize; N],
}

impl<const N: usize> AxisLoop<N> {
    /// Moves each layout's run by some iterations of this loop.
    fn advance(&self, runs: &mut [StridedRun; N], iterations: isize) {
        for (run, stride) in runs.iter_mut().zip(self.strides) {
            run.start = run.start.wrapping_add_signed(iterations * stride);
        }
    }
}

/// The fewest nested loops that cover a shape, so that the innermost is as long as can be.
struct LoopNest<const N: usize> {
    /// Innermost first.
    loops: [AxisLoop<N>; Shape::MAX_RANK],
    /// How many of `loops` are in use: at least one.
    depth: usize,
}

impl<const N: usize> LoopNest<N> {
    fn new(shape: &[usize], layouts: &[StridedLayout; N]) -> Self {
        let mut nest = Self { loops: [AxisLoop { count: 1, strides: [0; N] }; Shape::MAX_RANK], depth: 1 };
        for (axis, &count) in shape.iter().enumerate().rev().filter(|(_, size)| **size > 1) {
            let strides = layouts.map(|layout| layout.strides[axis]);
            let inner = &mut nest.loops[nest.depth - 1];
            if inner.count == 1 {
                *inner = AxisLoop { count, strides };
            } else if strides == inner.strides.map(|stride| stride * inner.count as isize) {
                // In every layout, a step along this axis lands where the inner loop would go on.
                inner.count *= count;
            } else {
                nest.loops[nest.depth] = AxisLoop { count, strides };
                nest.depth += 1;
            }
        }
        nest
    }
}

/// A tensor's elements, in groups whose positions differ only along some axes.
///
/// For the shape `[2, 3]` and axis 0, the groups are the columns: `starts` is `[0, 1, 2]` and `members` `[0, 3]`.
pub struct AxisGroups {
    /// The offset of each group's first element, in row-major order of the other axes.
    starts: Vec<usize>,
    /// The offsets of a group's elements from its first, in row-major order.
    members: Vec<usize>,
}

impl AxisGroups {
    pub fn new(shape: &Shape, axes: Axes) -> Result<Self> {
        let without_axes = (0..shape.rank()).map(|axis| if axes.contains(axis) { 1 } else { shape[axis] });
        let only_axes = (0..shape.rank()).map(|axis| if axes.contains(axis) { shape[axis] } else { 1 });
        let layout = StridedLayout::row_major(shape);
        Ok(Self {
            starts: layout.offsets(&Shape::collect(without_axes)?)?,
            members: layout.offsets(&Shape::collect(only_axes)?)?,
        })
    }

    /// The groups along a single axis.
    pub fn along(shape: &Shape, axis: usize) -> Result<Self> {
        Self::new(shape, Axes::new([axis])?)
    }

    /// How many elements each group has.
    pub fn group_len(&self) -> usize {
        self.members.len()
    }

    /// For each group, the offsets of its elements.
    pub fn iter(&self) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone> {
        self.starts.iter().map(|start| self.members.iter().map(move |member| start + member))
    }

    /// Copies each group of `numbers` into a slice, lets `change` rewrite that, and copies it back.
    pub fn update<N: Copy + Zeroable>(
        &self,
        numbers: &mut [N],
        mut change: impl FnMut(&mut [N]),
    ) -> Result<()> {
        let mut group = try_zeros(self.group_len())?;
        for offsets in self.iter() {
            offsets.clone().zip(&mut group).for_each(|(offset, number)| *number = numbers[offset]);
            change(&mut group);
            offsets.zip(&group).for_each(|(offset, &number)| numbers[offset] = number);
        }
        Ok(())
    }
}
