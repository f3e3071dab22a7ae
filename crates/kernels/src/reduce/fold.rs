//! The ways of combining floats, and the loop that combines a row.

use crate::vector::{Floats, Simd};

/// A way of combining elements in any order.
pub(crate) trait Fold<S: Simd>: Copy {
    /// An element that changes no result.
    fn neutral(self, s: S) -> S::F32;

    /// Combines two partial results.
    fn merge(self, a: S::F32, b: S::F32) -> S::F32;

    /// The result for one element.
    #[inline(always)]
    fn term(self, x: S::F32) -> S::F32 {
        x
    }

    /// Merges the lanes of a vector, and gives the result in each.
    #[inline(always)]
    fn across(self, _: S, x: S::F32) -> S::F32 {
        x.across(
            #[inline(always)]
            |a, b| self.merge(a, b),
        )
    }
}

macro_rules! folds {
    ($($(#[$doc:meta])* $name:ident: $neutral:expr, |$a:ident, $b:ident| $merge:expr $(, or $numbers:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl<S: Simd> Fold<S> for $name {
            #[inline(always)]
            fn neutral(self, s: S) -> S::F32 {
                s.splat($neutral)
            }

            #[inline(always)]
            fn merge(self, $a: S::F32, $b: S::F32) -> S::F32 {
                $merge
            }

            $(
                /// Looking for NaN once is cheaper than at each step.
                #[inline(always)]
                fn across(self, s: S, x: S::F32) -> S::F32 {
                    let numbers = s.mask_bits(x.equals(x)) == (1 << S::LANES) - 1;
                    if numbers { x.across(#[inline(always)] |a, b| a.$numbers(b)) } else { s.splat(f32::NAN) }
                }
            )?
        }
    )*};
}

folds! {
    Sum: 0.0, |a, b| a + b;
    Product: 1.0, |a, b| a * b;
    Min: f32::INFINITY, |a, b| a.minimum(b), or at_most;
    Max: f32::NEG_INFINITY, |a, b| a.maximum(b), or at_least;
    /// A faster [`Max`], whose result is unspecified if there is a NaN.
    Peak: f32::NEG_INFINITY, |a, b| a.at_least(b);
}

/// The sum of the squared distances from a number.
#[derive(Clone, Copy)]
pub(crate) struct Squares<S: Simd>(pub S::F32);

impl<S: Simd> Fold<S> for Squares<S> {
    #[inline(always)]
    fn neutral(self, _: S) -> S::F32 {
        self.0
    }

    #[inline(always)]
    fn merge(self, a: S::F32, b: S::F32) -> S::F32 {
        a + b
    }

    #[inline(always)]
    fn term(self, x: S::F32) -> S::F32 {
        (x - self.0) * (x - self.0)
    }
}

/// The result for all of `row`, in every lane.
#[inline(always)]
pub(crate) fn fold_row<S: Simd>(s: S, fold: impl Fold<S>, row: &[f32]) -> S::F32 {
    /// How many terms an accumulator takes before it is set aside, which keeps long sums accurate.
    const RUN: usize = 64;

    let (quad, mut rest) = (4 * S::LANES, row);
    let mut total = fold.term(fold.neutral(s));
    while rest.len() >= quad {
        let (mut parts, end) = ([total; 4], rest.len().saturating_sub(RUN * quad));
        for (index, part) in parts.iter_mut().enumerate() {
            *part = fold.term(s.load(&rest[index * S::LANES..]));
        }
        rest = &rest[quad..];
        while rest.len() >= quad && rest.len() > end {
            for (index, part) in parts.iter_mut().enumerate() {
                *part = fold.merge(*part, fold.term(s.load(&rest[index * S::LANES..])));
            }
            rest = &rest[quad..];
        }
        let [a, b, c, d] = parts;
        total = fold.merge(total, fold.merge(fold.merge(a, b), fold.merge(c, d)));
    }
    while rest.len() >= S::LANES {
        (total, rest) = (fold.merge(total, fold.term(s.load(rest))), &rest[S::LANES..]);
    }
    if !rest.is_empty() {
        total = fold.merge(total, fold.term(s.load_or(rest, fold.neutral(s))));
    }
    fold.across(s, total)
}
