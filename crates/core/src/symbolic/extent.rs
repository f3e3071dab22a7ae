//! The [`Extent`]: an integer that may depend on the symbols of the current trace.

use std::cmp::Ordering;
use std::fmt;
use std::iter::{Product, Sum};
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use super::formulas::{Operator, Relation};
use super::trace::{Source, with_tracer};

/// Names an expression within a trace. Equal expressions have equal ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct TermId(pub(super) u16);

impl TermId {
    /// What a plain number has.
    pub const NONE: Self = Self(0);
}

/// A size, an index or any other integer that follows from shapes, for a whole [family](super) of them.
///
/// It is used like a number. Arithmetic saturates. `/` rounds down and gives 0 for a divisor of 0, and `%` has the
/// divisor's sign. Comparisons answer for the present shapes, and limit the family to those with the same answer.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub(crate) present: i64,
    pub(crate) term: TermId,
}

impl Extent {
    /// The number 0.
    pub const ZERO: Self = Self::number(0);
    /// The number 1.
    pub const ONE: Self = Self::number(1);

    pub(super) const fn number(present: i64) -> Self {
        Self { present, term: TermId::NONE }
    }

    /// Its value as a size, or 0 if it is negative. This *pins* it: shapes with another value are planned afresh.
    #[inline]
    #[track_caller]
    pub fn get(self) -> usize {
        usize::try_from(self.get_signed().max(0)).unwrap_or(usize::MAX)
    }

    /// Like [`Self::get`], for a value that may be negative.
    #[inline]
    #[track_caller]
    pub fn get_signed(self) -> i64 {
        if self.term != TermId::NONE {
            let reader = std::panic::Location::caller();
            with_tracer(|tracer| tracer.pin(self, reader));
        }
        self.present
    }

    /// Whether it has the same value for all shapes of the family.
    pub fn is_fixed(self) -> bool {
        self.source().is_none()
    }

    /// What it varies with, unless it [is fixed](Self::is_fixed).
    pub fn source(self) -> Option<Source> {
        if self.term == TermId::NONE { None } else { with_tracer(|tracer| tracer.source(self))? }
    }

    /// Whether the two are the same expression, and so are equal whatever the shapes. This limits no family.
    pub fn is_identical(self, other: Self) -> bool {
        self.term == other.term && self.present == other.present
    }

    /// Whether it is a term of a trace, fixed or not.
    pub fn is_symbolic(self) -> bool {
        self.term != TermId::NONE
    }

    /// The same extent, as a plain number if it is fixed.
    pub(crate) fn settled(self) -> Self {
        if self.is_fixed() { Self::number(self.present) } else { self }
    }

    /// The lesser of the two.
    pub fn min(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if self <= other { self } else { other }
    }

    /// The greater of the two.
    pub fn max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        if self >= other { self } else { other }
    }

    /// The quotient by a positive divisor, rounded up.
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        if divisor.is_fixed() && self.is_fixed() {
            -(-self / divisor)
        } else {
            (self + divisor - 1) / divisor
        }
    }

    /// Whether the divisor goes into it without a remainder. Only 0 is a multiple of 0.
    pub fn is_multiple_of(self, divisor: impl Into<Self>) -> bool {
        self % divisor == 0
    }

    #[inline]
    fn combine(self, operator: Operator, other: Self) -> Self {
        let plain = || Self::number(operator.saturating(self.present, other.present));
        if self.term == TermId::NONE && other.term == TermId::NONE {
            return plain();
        }
        with_tracer(|tracer| tracer.combine(self, operator, other)).unwrap_or_else(plain)
    }

    #[inline]
    fn relates(self, relation: Relation, other: Self) -> bool {
        if self.term != other.term {
            with_tracer(|tracer| tracer.assume(self, relation, other));
        }
        relation.holds(self.present, other.present)
    }
}

impl From<usize> for Extent {
    fn from(size: usize) -> Self {
        Self::number(size.try_into().unwrap_or(i64::MAX))
    }
}

impl From<i64> for Extent {
    fn from(number: i64) -> Self {
        Self::number(number)
    }
}

impl From<i32> for Extent {
    fn from(number: i32) -> Self {
        Self::number(number.into())
    }
}

impl From<isize> for Extent {
    fn from(number: isize) -> Self {
        Self::number(number as i64)
    }
}

macro_rules! arithmetic {
    ($($trait:ident, $method:ident;)*) => {$(
        impl<T: Into<Extent>> $trait<T> for Extent {
            type Output = Self;

            #[inline]
            fn $method(self, other: T) -> Self {
                self.combine(Operator::$trait, other.into())
            }
        }
    )*};
}

arithmetic! { Add, add; Sub, sub; Mul, mul; Div, div; }

impl<T: Into<Extent>> Rem<T> for Extent {
    type Output = Self;

    fn rem(self, divisor: T) -> Self {
        let divisor = divisor.into();
        self - self / divisor * divisor
    }
}

impl Neg for Extent {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl Sum for Extent {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

impl Product for Extent {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::ONE, Mul::mul)
    }
}

impl<T: Into<Extent> + Copy> PartialEq<T> for Extent {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        self.relates(Relation::Equal, (*other).into())
    }
}

impl Eq for Extent {}

/// Each comparison is written out, so that it assumes no more than its own answer.
impl<T: Into<Extent> + Copy> PartialOrd<T> for Extent {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(Ord::cmp(self, &(*other).into()))
    }

    #[inline]
    fn lt(&self, other: &T) -> bool {
        self.relates(Relation::Less, (*other).into())
    }

    #[inline]
    fn gt(&self, other: &T) -> bool {
        (*other).into().relates(Relation::Less, *self)
    }

    #[inline]
    fn le(&self, other: &T) -> bool {
        !self.gt(other)
    }

    #[inline]
    fn ge(&self, other: &T) -> bool {
        !self.lt(other)
    }
}

impl Ord for Extent {
    fn cmp(&self, other: &Self) -> Ordering {
        if self < other {
            Ordering::Less
        } else if self > other {
            Ordering::Greater
        } else {
            Ordering::Equal
        }
    }
}

/// Shows the present value, and pins nothing.
impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.present.fmt(f)
    }
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
