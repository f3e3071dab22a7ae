//! Shapes, and the index arithmetic that follows from them. A shape is `Copy`, so a run never allocates for one.

use std::fmt;
use std::ops::Deref;

use crate::{Error, Result, invalid};

/// The extent (the size) of each dimension of a tensor, outermost first. It reads as a slice of `usize`.
///
/// No product of a shape's extents overflows, even when multiplied by an element's size.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Those beyond the rank are zero, so that equal shapes compare and hash alike.
    dims: [usize; Self::MAX_RANK],
    rank: usize,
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
    pub const SCALAR: Self = Self { dims: [0; Self::MAX_RANK], rank: 0 };

    /// The shape of a list of no values.
    pub const EMPTY: Self = Self { dims: [0; Self::MAX_RANK], rank: 1 };

    /// Small enough that the size in bytes fits in an `isize` for elements of up to 16 bytes, such as `i128`.
    const MAX_ELEMENTS: usize = isize::MAX as usize / 16;

    /// Checks the rank and the size.
    pub fn new(dims: &[usize]) -> Result<Self> {
        let mut shape = Self { dims: [0; Self::MAX_RANK], rank: dims.len() };
        shape.dims.get_mut(..dims.len()).ok_or(Error::Rank(dims.len()))?.copy_from_slice(dims);
        // Zeros are left out, so that the strides of an empty tensor cannot overflow either.
        match dims.iter().try_fold(1usize, |product, &dim| product.checked_mul(dim.max(1))) {
            Some(elements) if elements <= Self::MAX_ELEMENTS => Ok(shape),
            _ => Err(Error::TooLarge(dims.to_vec())),
        }
    }

    /// Like [`Shape::new`], from an iterator.
    pub fn collect(dims: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut held = [0; Self::MAX_RANK];
        let mut rank = 0;
        for dim in dims {
            // Dimensions beyond the limit are only counted, for the error.
            if let Some(slot) = held.get_mut(rank) {
                *slot = dim;
            }
            rank += 1;
        }
        Self::new(held.get(..rank).ok_or(Error::Rank(rank))?)
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.iter().product()
    }

    /// Resolves an axis that may count from the end, as in NumPy.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        let from_start = if axis < 0 { axis + self.rank as i64 } else { axis };
        match usize::try_from(from_start) {
            Ok(resolved) if resolved < self.rank => Ok(resolved),
            _ => Err(invalid!("axis {axis} does not exist in shape {self}")),
        }
    }

    /// This shape with one extent replaced.
    pub fn with(&self, axis: usize, extent: usize) -> Result<Self> {
        self.check_axis(axis)?;
        Self::collect(self.iter().enumerate().map(|(i, &dim)| if i == axis { extent } else { dim }))
    }

    /// This shape as three dimensions around an axis. Panics if the axis does not exist.
    pub fn around(&self, axis: usize) -> AxisSplit {
        AxisSplit {
            outer: self[..axis].iter().product(),
            len: self[axis],
            inner: self[axis + 1..].iter().product(),
        }
    }

    /// The row-major distance, in elements, between neighbours along each axis.
    pub fn strides(&self) -> Vec<usize> {
        (0..self.rank).map(|axis| self[axis + 1..].iter().product()).collect()
    }

    /// The strides with which to read this shape as the `target` that it broadcasts to: 0 where it repeats.
    pub fn broadcast_strides(&self, target: &Self) -> Vec<usize> {
        let own = self.iter().zip(self.strides()).map(|(&dim, stride)| if dim == 1 { 0 } else { stride });
        std::iter::repeat_n(0, target.rank.saturating_sub(self.rank)).chain(own).collect()
    }

    /// The shape that both broadcast to, by NumPy's rule.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let (mut long, short) = if self.rank >= other.rank { (*self, other) } else { (*other, self) };
        for (dim, &theirs) in long.dims[..long.rank].iter_mut().rev().zip(short.iter().rev()) {
            if *dim == 1 {
                *dim = theirs;
            } else if theirs != 1 && theirs != *dim {
                return Err(invalid!("shapes {self} and {other} do not broadcast"));
            }
        }
        Self::new(&long)
    }

    /// Whether this shape can be repeated to fill `target`.
    pub fn broadcasts_to(&self, target: &Self) -> bool {
        self.rank <= target.rank
            && self.iter().rev().zip(target.iter().rev()).all(|(&a, &b)| a == 1 || a == b)
    }

    pub(crate) fn check_axis(&self, axis: usize) -> Result<()> {
        if axis < self.rank { Ok(()) } else { Err(invalid!("axis {axis} does not exist in shape {self}")) }
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.dims[..self.rank]
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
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
