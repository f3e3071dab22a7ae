//! Shapes, and the index arithmetic that follows from them. A shape is `Copy`, so a run never allocates for one.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Index};
use std::slice::SliceIndex;

use crate::symbolic::TermId;
use crate::{Error, Extent, Result, invalid};

/// The extent (the size) of each dimension of a tensor, outermost first. It reads as a slice of `usize`.
///
/// While a graph is lowered and rewritten, extents may be [symbolic](crate::symbolic). Whatever gives them as `usize`
/// then pins those that it reads, and whatever gives an [`Extent`] or a `Shape` does not.
///
/// No product of a shape's extents overflows, even when multiplied by an element's size.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    /// The present extents. Those beyond the rank are zero, so that equal shapes compare alike.
    dims: [usize; Self::MAX_RANK],
    terms: [TermId; Self::MAX_RANK],
    rank: u8,
    /// Whether any extent has a term.
    is_symbolic: bool,
}

/// A list of extents that can stand for a [`Shape`]: one of `usize`s, one of [`Extent`]s, or a shape itself.
pub trait ToShape {
    /// Checks the rank and the size.
    fn to_shape(&self) -> Result<Shape>;
}

impl ToShape for Shape {
    fn to_shape(&self) -> Result<Shape> {
        Ok(*self)
    }
}

impl ToShape for [usize] {
    fn to_shape(&self) -> Result<Shape> {
        Shape::new(self)
    }
}

impl ToShape for [Extent] {
    fn to_shape(&self) -> Result<Shape> {
        Shape::collect(self.iter().copied())
    }
}

impl<const N: usize> ToShape for [usize; N] {
    fn to_shape(&self) -> Result<Shape> {
        Shape::new(self)
    }
}

/// Arrays of extents leave out the length 0, so that `&[]` needs no type.
macro_rules! extent_arrays {
    ($($rank:literal)*) => {$(
        impl ToShape for [Extent; $rank] {
            fn to_shape(&self) -> Result<Shape> {
                self[..].to_shape()
            }
        }
    )*};
}

extent_arrays!(1 2 3 4 5 6 7 8);

impl<T> ToShape for Vec<T>
where
    [T]: ToShape,
{
    fn to_shape(&self) -> Result<Shape> {
        self[..].to_shape()
    }
}

impl<T: ToShape + ?Sized> ToShape for &T {
    fn to_shape(&self) -> Result<Shape> {
        (**self).to_shape()
    }
}

/// A tensor seen as `[outer, len, inner]`, which is all that a loop along one axis needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisSplit {
    /// The product of the extents before the axis.
    pub outer: usize,
    /// The extent of the axis.
    pub len: usize,
    /// The product of the extents after it: the distance, in elements, between neighbours along the axis.
    pub inner: usize,
}

impl AxisSplit {
    /// A single element.
    pub const UNIT: Self = Self { outer: 1, len: 1, inner: 1 };
}

impl Shape {
    /// The most dimensions that a tensor can have.
    pub const MAX_RANK: usize = 8;

    /// The shape of a single value.
    pub const SCALAR: Self = Self {
        dims: [0; Self::MAX_RANK],
        terms: [TermId::NONE; Self::MAX_RANK],
        rank: 0,
        is_symbolic: false,
    };

    /// The shape of a list of no values.
    pub const EMPTY: Self = Self { rank: 1, ..Self::SCALAR };

    /// Small enough that the size in bytes fits in an `isize` for elements of up to 16 bytes, such as `i128`.
    const MAX_ELEMENTS: usize = isize::MAX as usize / 16;

    /// Checks the rank and the size.
    pub fn new(dims: &[usize]) -> Result<Self> {
        let mut shape = Self { rank: dims.len() as u8, ..Self::SCALAR };
        shape.dims.get_mut(..dims.len()).ok_or(Error::Rank(dims.len()))?.copy_from_slice(dims);
        // Zeros are left out, so that the strides of an empty tensor cannot overflow either.
        match dims.iter().try_fold(1usize, |product, &dim| product.checked_mul(dim.max(1))) {
            Some(elements) if elements <= Self::MAX_ELEMENTS => Ok(shape),
            _ => Err(Error::TooLarge(dims.to_vec())),
        }
    }

    /// Like [`Shape::new`], from an iterator of sizes or of [`Extent`]s.
    pub fn collect(extents: impl IntoIterator<Item: Into<Extent>>) -> Result<Self> {
        let mut held = [Extent::ZERO; Self::MAX_RANK];
        let mut rank = 0;
        for extent in extents {
            // Dimensions beyond the limit are only counted, for the error.
            if let Some(slot) = held.get_mut(rank) {
                *slot = extent.into();
            }
            rank += 1;
        }
        Self::of_extents(held.get(..rank).ok_or(Error::Rank(rank))?)
    }

    fn of_extents(extents: &[Extent]) -> Result<Self> {
        let mut dims = [0; Self::MAX_RANK];
        let mut terms = [TermId::NONE; Self::MAX_RANK];
        for (axis, &extent) in extents.iter().enumerate() {
            if extent < 0 {
                return Err(invalid!("dimension {extent} is negative"));
            }
            dims[axis] = extent.present.try_into().unwrap_or(usize::MAX);
            terms[axis] = extent.term;
        }
        let is_symbolic = terms != Self::SCALAR.terms;
        Ok(Self { terms, is_symbolic, ..Self::new(&dims[..extents.len()])? })
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank.into()
    }

    /// The number of elements.
    #[track_caller]
    pub fn elements(&self) -> usize {
        self.iter().product()
    }

    /// The number of elements, which pins nothing.
    pub fn volume(&self) -> Extent {
        self.extents().product()
    }

    /// The extent of one axis. Panics if the axis does not exist.
    pub fn extent(&self, axis: usize) -> Extent {
        Extent { present: self.present()[axis] as i64, term: self.terms[axis] }
    }

    /// The extent of each axis.
    pub fn extents(&self) -> impl DoubleEndedIterator<Item = Extent> + ExactSizeIterator + Clone + use<> {
        let shape = *self;
        (0..self.rank()).map(move |axis| shape.extent(axis))
    }

    /// The size of an axis, or the sizes of a range of axes, if they exist.
    #[track_caller]
    pub fn get<I: SliceIndex<[usize]>>(&self, axes: I) -> Option<&I::Output> {
        let sizes = self.present().get(axes)?;
        self.pin(sizes);
        Some(sizes)
    }

    /// The size of the last axis, unless the rank is 0.
    #[track_caller]
    pub fn last(&self) -> Option<&usize> {
        self.get(self.rank().checked_sub(1)?)
    }

    /// Whether all shapes of the family have these very sizes.
    pub fn is_fixed(&self) -> bool {
        !self.is_symbolic || self.extents().all(Extent::is_fixed)
    }

    /// This shape with each symbolic extent replaced.
    pub(crate) fn map_symbolic(&self, replace: impl FnMut(Extent) -> Extent) -> Result<Self> {
        if self.is_symbolic { Self::collect(self.extents().map(replace)) } else { Ok(*self) }
    }

    /// The same sizes as plain numbers, which pins them.
    #[track_caller]
    pub(crate) fn pinned(&self) -> Self {
        self.pin(self.present());
        Self { dims: self.dims, rank: self.rank, ..Self::SCALAR }
    }

    /// Whether any extent is a term of a trace, fixed or not.
    pub(crate) fn is_symbolic(&self) -> bool {
        self.is_symbolic
    }

    #[inline]
    fn present(&self) -> &[usize] {
        &self.dims[..self.rank()]
    }

    /// Pins the axes that `sizes` borrows, which is one element of [`Self::present`] or a part of it.
    #[inline]
    #[track_caller]
    fn pin<T: ?Sized>(&self, sizes: &T) {
        if self.is_symbolic {
            let offset = std::ptr::from_ref(sizes).addr() - self.dims.as_ptr().addr();
            self.pin_axes(offset / size_of::<usize>(), size_of_val(sizes) / size_of::<usize>());
        }
    }

    #[cold]
    #[track_caller]
    fn pin_axes(&self, first: usize, count: usize) {
        for axis in first..first + count {
            self.extent(axis).get();
        }
    }

    /// Resolves an axis that may count from the end, as in NumPy.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        let from_start = if axis < 0 { axis + i64::from(self.rank) } else { axis };
        match usize::try_from(from_start) {
            Ok(resolved) if resolved < self.rank() => Ok(resolved),
            _ => Err(invalid!("axis {axis} does not exist in shape {self}")),
        }
    }

    /// This shape with one extent replaced.
    pub fn with(&self, axis: usize, extent: impl Into<Extent>) -> Result<Self> {
        self.check_axis(axis)?;
        let extent = extent.into();
        Self::collect(self.extents().enumerate().map(|(i, old)| if i == axis { extent } else { old }))
    }

    /// The shape whose axis `i` is this one's axis `sources[i]`. Panics if such an axis does not exist.
    pub fn permuted(&self, sources: &[usize]) -> Result<Self> {
        Self::collect(sources.iter().map(|&axis| self.extent(axis)))
    }

    /// Like [`Self::around`], as `[outer, len, inner]`, and it pins nothing.
    pub fn extents_around(&self, axis: usize) -> [Extent; 3] {
        [self.extents().take(axis).product(), self.extent(axis), self.extents().skip(axis + 1).product()]
    }

    /// This shape as three dimensions around an axis. Panics if the axis does not exist.
    #[track_caller]
    pub fn around(&self, axis: usize) -> AxisSplit {
        AxisSplit {
            outer: self[..axis].iter().product(),
            len: self[axis],
            inner: self[axis + 1..].iter().product(),
        }
    }

    /// The row-major distance, in elements, between neighbours along each axis.
    pub fn strides(&self) -> Vec<usize> {
        (0..self.rank()).map(|axis| self[axis + 1..].iter().product()).collect()
    }

    /// The strides with which to read this shape as the `target` that it broadcasts to: 0 where it repeats.
    pub fn broadcast_strides(&self, target: &Self) -> Vec<usize> {
        let own = self.iter().zip(self.strides()).map(|(&dim, stride)| if dim == 1 { 0 } else { stride });
        std::iter::repeat_n(0, target.rank().saturating_sub(self.rank())).chain(own).collect()
    }

    /// The shape that both broadcast to, by NumPy's rule.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let (long, short) = if self.rank >= other.rank { (self, other) } else { (other, self) };
        let mut extents = [Extent::ZERO; Self::MAX_RANK];
        let padded = std::iter::repeat_n(Extent::ONE, long.rank() - short.rank()).chain(short.extents());
        for ((both, a), b) in extents.iter_mut().zip(long.extents()).zip(padded) {
            // The first two arms hold for all shapes, and so limit no family.
            *both = match (a, b) {
                _ if b.is_identical(a) || b.is_identical(Extent::ONE) => a,
                _ if a.is_identical(Extent::ONE) => b,
                _ if a == b || b == 1 => a,
                _ if a == 1 => b,
                _ => return Err(invalid!("shapes {self} and {other} do not broadcast")),
            };
        }
        Self::of_extents(&extents[..long.rank()])
    }

    /// Whether this shape can be repeated to fill `target`.
    pub fn broadcasts_to(&self, target: &Self) -> bool {
        let fits = |(own, wanted): (Extent, Extent)| own.is_identical(wanted) || own == 1 || own == wanted;
        self.rank <= target.rank && self.extents().rev().zip(target.extents().rev()).all(fits)
    }

    pub(crate) fn check_axis(&self, axis: usize) -> Result<()> {
        if axis < self.rank() { Ok(()) } else { Err(invalid!("axis {axis} does not exist in shape {self}")) }
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    #[track_caller]
    fn deref(&self) -> &[usize] {
        &self[..]
    }
}

impl<I: SliceIndex<[usize]>> Index<I> for Shape {
    type Output = I::Output;

    #[inline]
    #[track_caller]
    fn index(&self, axes: I) -> &I::Output {
        let sizes = &self.present()[axes];
        self.pin(sizes);
        sizes
    }
}

impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        if self.rank != other.rank {
            return false;
        }
        if !(self.is_symbolic || other.is_symbolic) {
            return self.dims == other.dims;
        }
        // Shapes that differ in a plain number do so whatever their symbols are, which then stay free.
        let is_plain = |axis: usize| self.terms[axis] == TermId::NONE && other.terms[axis] == TermId::NONE;
        let differ = (0..self.rank()).any(|axis| is_plain(axis) && self.dims[axis] != other.dims[axis]);
        !differ && self.extents().eq(other.extents())
    }
}

impl Eq for Shape {}

impl Hash for Shape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.present())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_that_overflow_are_refused_even_beside_a_zero() {
        assert!(matches!(Shape::new(&[usize::MAX / 2, 0, 4]), Err(Error::TooLarge(_))));
        assert!(matches!(Shape::collect([1; 9]), Err(Error::Rank(9))));
    }

    #[test]
    fn broadcasting_aligns_trailing_axes() -> Result<()> {
        let (a, b) = (Shape::new(&[2, 1, 0])?, Shape::new(&[3, 1])?);
        let both = a.broadcast(&b)?;
        assert_eq!(*both, [2, 3, 0]);
        assert_eq!(b.broadcast_strides(&both), [0, 1, 0]);
        assert!(a.broadcast(&Shape::new(&[2])?).is_err());
        Ok(())
    }
}
