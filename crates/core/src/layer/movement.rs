//! Layers that copy elements to other positions without changing them: transposes, slices, padding and the like.
//!
//! Per-channel scales follow their axis, so that a rewrite can rearrange quantized weights.

use super::operands::{self, Operands};
use crate::{ElementType, Error, Extent, Result, Shape, TensorInfo, ensure, invalid, unsupported};

/// Reorders axes. NumPy's transpose and Arm NN's permute describe this in opposite ways.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transpose {
    /// For each output axis, the input axis that it was.
    pub sources: Vec<usize>,
}

impl Transpose {
    /// NumPy's convention: output axis `i` is input axis `sources[i]`.
    pub fn from_sources(sources: &[usize]) -> Self {
        Self { sources: sources.to_vec() }
    }

    /// Arm NN's Permute: input axis `i` becomes output axis `destinations[i]`.
    pub fn from_destinations(destinations: &[usize]) -> Self {
        // An axis that nothing goes to gets a source that validation refuses.
        let source = |axis| destinations.iter().position(|&to| to == axis).unwrap_or(destinations.len());
        Self { sources: (0..destinations.len()).map(source).collect() }
    }

    /// Moves axis 1 of `rank` axes to the end: NCHW to NHWC.
    pub fn to_channels_last(rank: usize) -> Self {
        Self { sources: (0..rank).filter(|&axis| axis != 1).chain((rank > 1).then_some(1)).collect() }
    }

    /// Moves the last of `rank` axes to position 1: NHWC to NCHW.
    pub fn to_channels_first(rank: usize) -> Self {
        Self::to_channels_last(rank).inverse()
    }

    /// The transpose that undoes this one.
    pub fn inverse(&self) -> Self {
        Self::from_destinations(&self.sources)
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        let complete =
            self.sources.len() == x.rank() && (0..x.rank()).all(|axis| self.sources.contains(&axis));
        ensure!(complete, "{:?} is not a permutation of the axes of {x}", self.sources);
        let shape = x.shape().permuted(&self.sources)?;
        rearranged(x, &shape, |axis| self.sources.iter().position(|&source| source == axis))
    }
}

/// The elements `start`, `start + step`, ... that a slice takes along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SliceAxis {
    /// The first one's index.
    pub start: Extent,
    /// How many.
    pub len: Extent,
    /// The distance between them; negative to go backwards.
    pub step: isize,
}

impl SliceAxis {
    /// Neighbouring elements.
    pub fn range(range: std::ops::Range<impl Into<Extent>>) -> Self {
        let start = range.start.into();
        Self { start, len: (range.end.into() - start).max(0), step: 1 }
    }

    /// All of an axis of this extent.
    pub fn whole(extent: impl Into<Extent>) -> Self {
        Self { start: Extent::ZERO, len: extent.into(), step: 1 }
    }

    /// All of each axis of a shape.
    pub fn all_of(shape: &Shape) -> Vec<Self> {
        shape.extents().map(Self::whole).collect()
    }

    /// Whether it takes all of an axis of this extent, in order.
    pub fn is_whole(&self, extent: Extent) -> bool {
        self.step == 1 && self.len == extent
    }

    /// Python's `[start:end:step]` on an axis of this extent: negative bounds count from the end, and clamp.
    pub fn clamped(
        extent: impl Into<Extent>,
        start: Option<Extent>,
        end: Option<Extent>,
        step: i64,
    ) -> Result<Self> {
        ensure!(step != 0, "a slice's step must not be zero");
        let extent = extent.into();
        // Going backwards, -1 is the end that lies before the first element.
        let (low, high) = if step > 0 { (Extent::ZERO, extent) } else { (Extent::from(-1), extent - 1) };
        let bound = |given: Extent| match given {
            _ if given >= 0 => given.min(high),
            _ if given < -extent => low,
            _ => given + extent,
        };
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let start = start.map_or(first, bound);
        let end = end.map_or(last, bound);
        let distance = if step > 0 { end - start } else { start - end };
        let stride = step.saturating_abs();
        Ok(match distance {
            _ if distance <= 0 => Self::whole(0),
            _ if step != 1 && distance <= stride => Self { start, len: Extent::ONE, step: 1 },
            _ => Self { start, len: distance.div_ceil(stride), step: step as isize },
        })
    }

    /// Whether every element that it takes lies within an axis of this size.
    fn fits(&self, extent: Extent) -> bool {
        let is_inside = |index: Extent| index >= 0 && index < extent;
        let step_fits = self.step != 0 && extent.max(1) >= self.step.unsigned_abs();
        let ends_fit = || is_inside(self.start) && is_inside(self.start + (self.len - 1) * self.step);
        self.len >= 0 && self.len <= extent && step_fits && (self.len == 0 || ends_fit())
    }
}

/// What a [`Pad`] fills the new positions with, shown for `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PadMode {
    /// The layer's second input, a single element of the input's type; real zero without one.
    Constant,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `a a | a b c | c c`
    Edge,
    /// `b c | a b c | a b`
    Wrap,
}

impl PadMode {
    /// The index that fills `position`, which may lie outside an axis of this extent.
    pub fn source(self, position: isize, extent: usize) -> Option<usize> {
        let extent = extent as isize;
        // Positions repeat with `period`. Within one, those beyond the axis count back from `mirror`.
        let folded = |period: isize, mirror: isize| {
            let phase = position.rem_euclid(period.max(1));
            if phase < extent { phase } else { mirror - phase }
        };
        let index = match self {
            _ if extent == 0 => return None,
            Self::Constant => position,
            Self::Reflect => folded(2 * extent - 2, 2 * extent - 2),
            Self::Symmetric => folded(2 * extent, 2 * extent - 1),
            Self::Edge => position.clamp(0, extent - 1),
            Self::Wrap => position.rem_euclid(extent),
        };
        (0..extent).contains(&index).then_some(index as usize)
    }
}

/// Extends each axis at both ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pad {
    /// How much goes before and after each axis.
    pub amounts: Vec<[usize; 2]>,
    /// What fills it.
    pub mode: PadMode,
}

impl Pad {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let ([x], [value]) = inputs.split()?;
        operands::identical(x, value.unwrap_or(x))?;
        if let Some(value) = value {
            ensure!(value.is_single(), "the padding value must be a single element, not {value}");
        }
        ensure!(self.amounts.len() == x.rank(), "padding {:?} does not fit {x}", self.amounts);
        let extents = x.shape().extents().zip(&self.amounts);
        let padded = extents.map(|(extent, &[before, after])| extent + before + after);
        let output = x.with_shape(&Shape::collect(padded)?)?;
        let has_source = self.mode == PadMode::Constant || !x.is_empty() || output.is_empty();
        ensure!(has_source, "{x} has no elements to repeat");
        Ok(output)
    }
}

pub(super) fn infer_reshape(inputs: Operands, dims: &[i64]) -> Result<TensorInfo> {
    let [x] = inputs.exactly()?;
    let extents: Vec<_> = dims.iter().copied().map(Extent::from).collect();
    x.reshaped(&x.shape_with_rest(&extents)?)
}

impl TensorInfo {
    /// The shape that a reshape to these extents gives, of which one may be -1 for "the rest".
    pub fn shape_with_rest(&self, extents: &[Extent]) -> Result<Shape> {
        let misfit = || invalid!("{self} cannot be reshaped to {extents:?}");
        let given = Shape::collect(extents.iter().copied().filter(|&extent| extent >= 0))?;
        let rest = match extents.len() - given.rank() {
            0 => return Ok(given),
            1 if extents.iter().all(|&extent| extent >= -1) && given.volume() != 0 => {
                self.volume() / given.volume()
            }
            _ => return Err(misfit()),
        };
        let shape = Shape::collect(extents.iter().map(|&extent| if extent >= 0 { extent } else { rest }))?;
        if shape.volume() == self.volume() { Ok(shape) } else { Err(misfit()) }
    }

    /// The same elements, in the same order, in another shape.
    pub(crate) fn reshaped(&self, shape: &Shape) -> Result<Self> {
        ensure!(shape.volume() == self.volume(), "{self} cannot be reshaped to {shape}");
        // Per-channel scales go to the new axis that has as many elements before it, along it and after it.
        rearranged(self, shape, |axis| {
            (0..shape.rank()).find(|&new| shape.extents_around(new) == self.shape().extents_around(axis))
        })
    }
}

pub(super) fn infer_broadcast(inputs: Operands, shape: &Shape) -> Result<TensorInfo> {
    let [x] = inputs.exactly()?;
    ensure!(x.shape().broadcasts_to(shape), "{x} does not broadcast to {shape}");
    rearranged(x, shape, |axis| Some(axis + shape.rank() - x.rank()))
}

pub(super) fn infer_slice(inputs: Operands, axes: &[SliceAxis]) -> Result<TensorInfo> {
    let [x] = inputs.exactly()?;
    ensure!(axes.len() == x.rank(), "a slice of {} axes does not fit {x}", axes.len());
    for (axis, (slice, size)) in axes.iter().zip(x.shape().extents()).enumerate() {
        let SliceAxis { start, len, step } = slice;
        ensure!(
            slice.fits(size),
            "a slice of {len} elements from {start} in steps of {step} does not fit axis {axis} of {x}"
        );
    }
    let shape = Shape::collect(axes.iter().map(|axis| axis.len))?;
    // Per-channel scales stay valid only if their axis is kept whole.
    rearranged(x, &shape, |axis| axes[axis].is_whole(x.shape().extent(axis)).then_some(axis))
}

pub(super) fn infer_concat(inputs: Operands, axis: usize) -> Result<TensorInfo> {
    let first = inputs.0.first().copied().flatten().ok_or_else(|| Error::missing_input(0))?;
    // Shapes are compared with the joined axis set to zero.
    let others = first.shape().with(axis, 0)?;
    let mut total = Extent::ZERO;
    for (index, part) in inputs.0.iter().enumerate() {
        let part = part.ok_or_else(|| Error::missing_input(index))?;
        operands::identical(first, part)?;
        ensure!(
            part.shape().with(axis, 0)? == others,
            "{first} and {part} cannot be joined along axis {axis}"
        );
        total = total + part.shape().extent(axis);
    }
    first.with_shape(&others.with(axis, total)?)
}

/// The elements of `x` in a new shape. If they have per-channel scales, `follow` gives the new position of that axis.
fn rearranged(
    x: &TensorInfo,
    shape: &Shape,
    follow: impl FnOnce(usize) -> Option<usize>,
) -> Result<TensorInfo> {
    let Some((quantization, axis)) = x.quantization().and_then(|q| Some((q, q.axis()?))) else {
        return x.with_shape(shape);
    };
    let axis = follow(axis)
        .ok_or_else(|| unsupported!("{x} has per-channel scales on an axis that is cut or merged"))?;
    TensorInfo::new(ElementType::quantized(x.dtype(), quantization.along(axis)), shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permute_and_transpose_are_inverse_conventions() {
        assert_eq!(Transpose::from_destinations(&[1, 2, 0]), Transpose::from_sources(&[2, 0, 1]));
        assert_eq!(Transpose::to_channels_first(4).sources, [0, 3, 1, 2]);
    }

    #[test]
    fn slices_clamp_as_in_python() -> Result<()> {
        let cases = [
            ((Some(3), None, -1), (3, 4, -1)),
            ((Some(-2), Some(i64::MAX), 1), (3, 2, 1)),
            ((None, Some(i64::MIN), -2), (4, 3, -2)),
            ((Some(4), Some(2), 1), (0, 0, 1)),
            ((None, None, i64::MIN), (4, 1, 1)),
        ];
        for ((start, end, by), (first, len, step)) in cases {
            let expected = SliceAxis { start: first.into(), len: len.into(), step };
            assert_eq!(SliceAxis::clamped(5, start.map(Extent::from), end.map(Extent::from), by)?, expected);
        }
        Ok(())
    }

    #[test]
    fn pad_modes_fold_positions_back() {
        let row = |mode: PadMode| (-2..5).filter_map(|at| mode.source(at, 3)).collect::<Vec<_>>();
        assert_eq!(row(PadMode::Reflect), [2, 1, 0, 1, 2, 1, 0]);
        assert_eq!(row(PadMode::Symmetric), [1, 0, 0, 1, 2, 2, 1]);
        assert_eq!(row(PadMode::Edge), [0, 0, 0, 1, 2, 2, 2]);
        assert_eq!(row(PadMode::Wrap), [1, 2, 0, 1, 2, 0, 1]);
        assert_eq!(row(PadMode::Constant), [0, 1, 2]);
    }
}
