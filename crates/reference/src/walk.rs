//! Visiting the positions of a shape, and where each lies in some tensors.

use bytemuck::Zeroable;
use inferrite_core::layer::Axes;
use inferrite_core::{Result, Shape};

use crate::operand::zeros;

/// Evenly spaced offsets into a tensor.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: usize,
    pub step: isize,
}

impl Run {
    #[inline]
    pub fn at(self, index: usize) -> usize {
        self.start.wrapping_add_signed(index as isize * self.step)
    }
}

impl From<usize> for Run {
    /// The neighbours from `start` on.
    fn from(start: usize) -> Self {
        Self { start, step: 1 }
    }
}

/// Where the positions of a shape lie in a tensor: at `start` plus each coordinate times its stride.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub start: usize,
    pub strides: [isize; Shape::MAX_RANK],
}

impl Layout {
    /// Row-major order.
    pub fn dense(shape: &Shape) -> Self {
        Self::broadcast(shape, shape)
    }

    /// A tensor of shape `own`, repeated to fill `target`.
    pub fn broadcast(own: &[usize], target: &[usize]) -> Self {
        let (mut layout, mut elements) = (Self::default(), 1);
        for (stride, &extent) in layout.strides[..target.len()].iter_mut().rev().zip(own.iter().rev()) {
            *stride = if extent == 1 { 0 } else { elements };
            elements *= extent as isize;
        }
        layout
    }

    /// The offset of every position, in row-major order.
    pub fn offsets(self, dims: &[usize]) -> Result<Vec<usize>> {
        let mut offsets = zeros(dims.iter().product())?;
        walk(dims, [self], usize::MAX, &mut |first, len, [run]| {
            (0..len).for_each(|index| offsets[first + index] = run.at(index));
        });
        Ok(offsets)
    }
}

/// Covers the positions of `dims` with runs of at most `longest`, in no particular order.
///
/// `visit` gets the row-major index of a run's first position, its length, and its offsets in each layout.
pub fn walk<const N: usize>(
    dims: &[usize],
    layouts: [Layout; N],
    longest: usize,
    visit: &mut dyn FnMut(usize, usize, [Run; N]),
) {
    if dims.contains(&0) {
        return;
    }
    // Innermost first. An axis that every layout steps through as if the one before went on is merged into it.
    let (mut axes, mut last) = ([(1, [0; N]); Shape::MAX_RANK], 0);
    for (axis, &extent) in dims.iter().enumerate().rev().filter(|(_, extent)| **extent > 1) {
        let (strides, (inner, steps)) = (layouts.map(|layout| layout.strides[axis]), axes[last]);
        if strides == steps.map(|step| step * inner as isize) {
            axes[last].0 *= extent;
        } else {
            last += usize::from(inner > 1);
            axes[last] = (extent, strides);
        }
    }

    let ((width, steps), outer) = (axes[0], &axes[1..=last]);
    let rows: usize = outer.iter().map(|(extent, _)| extent).product();
    // Taking a band of columns through all rows keeps a transposed operand in the cache.
    for column in (0..width).step_by(longest) {
        let mut runs: [Run; N] = std::array::from_fn(|i| Run { start: layouts[i].start, step: steps[i] });
        runs.iter_mut().for_each(|run| run.start = run.at(column));
        let mut coordinates = [0; Shape::MAX_RANK];
        for row in 0..rows {
            visit(row * width + column, longest.min(width - column), runs);
            for (coordinate, (extent, strides)) in coordinates.iter_mut().zip(outer) {
                let by = if *coordinate + 1 < *extent { 1 } else { 1 - *extent as isize };
                *coordinate = coordinate.wrapping_add_signed(by);
                for (run, stride) in runs.iter_mut().zip(strides) {
                    run.start = run.start.wrapping_add_signed(by * stride);
                }
                if *coordinate > 0 {
                    break;
                }
            }
        }
    }
}

/// A tensor's elements, in groups that differ only along some axes.
pub struct Lanes {
    /// The offset of each group, in row-major order of the other axes.
    pub starts: Vec<usize>,
    /// The offsets within a group, in row-major order.
    pub members: Vec<usize>,
}

impl Lanes {
    pub fn new(shape: &Shape, axes: Axes) -> Result<Self> {
        let offsets = |inside: bool| {
            let extent = |axis| if axes.contains(axis) == inside { shape[axis] } else { 1 };
            Layout::dense(shape).offsets(&Shape::collect((0..shape.rank()).map(extent))?)
        };
        Ok(Self { starts: offsets(false)?, members: offsets(true)? })
    }

    pub fn along(shape: &Shape, axis: usize) -> Result<Self> {
        Self::new(shape, Axes::new([axis])?)
    }

    /// The offsets of each group's elements.
    pub fn iter(&self) -> impl Iterator<Item = impl DoubleEndedIterator<Item = usize> + Clone> {
        self.starts.iter().map(|start| self.members.iter().map(move |member| start + member))
    }

    /// Has `change` rewrite each group.
    pub fn update<N: Copy + Zeroable>(
        &self,
        numbers: &mut [N],
        mut change: impl FnMut(&mut [N]),
    ) -> Result<()> {
        let mut group = zeros(self.members.len())?;
        for lane in self.iter() {
            lane.clone().zip(&mut group).for_each(|(at, number)| *number = numbers[at]);
            change(&mut group);
            lane.zip(&group).for_each(|(at, &number)| numbers[at] = number);
        }
        Ok(())
    }
}
