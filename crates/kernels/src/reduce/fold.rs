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
}

macro_rules! folds {
    ($($(#[$doc:meta])* $name:ident: $neutral:expr, |$a:ident, $b:ident| $merge:expr;)*) => {$(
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
        }
    )*};
}

folds! {
    Sum: 0.0, |a, b| a + b;
    Product: 1.0, |a, b| a * b;
    Min: f32::INFINITY, |a, b| a.minimum(b);
    Max: f32::NEG_INFINITY, |a, b| a.maximum(b);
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

    let (quads, singles) = row.split_at(row.len() - row.len() % (4 * S::LANES));
    let mut singles = singles.chunks_exact(S::LANES);
    let mut total = fold.term(s.load_or(singles.remainder(), fold.neutral(s)));
    for single in &mut singles {
        total = fold.merge(total, fold.term(s.load(single)));
    }
    for run in quads.chunks(RUN * 4 * S::LANES) {
        let mut parts = [fold.term(fold.neutral(s)); 4];
        for quad in run.chunks_exact(4 * S::LANES) {
            for (index, part) in parts.iter_mut().enumerate() {
                *part = fold.merge(*part, fold.term(s.load(&quad[index * S::LANES..])));
            }
        }
        let [a, b, c, d] = parts;
        total = fold.merge(total, fold.merge(fold.merge(a, b), fold.merge(c, d)));
    }
    total.across(
        #[inline(always)]
        |a, b| fold.merge(a, b),
    )
}
