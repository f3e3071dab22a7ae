//! The ways of combining floats, and the loop that combines a row. Softmax and normalisation use them too.

use crate::vector::{Floats, SimdToken};

/// A way of combining elements in any order.
pub(crate) trait Fold<S: SimdToken>: Copy {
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

/// Defines folds as `Name: neutral element, |a, b| merge;`.
///
/// A merge that keeps NaN can be followed by `, without_nan: method`. [`Fold::across`] then checks for NaN once,
/// and merges with that cheaper method.
macro_rules! folds {
    ($(
        $(#[$doc:meta])*
        $name:ident: $neutral:expr, |$a:ident, $b:ident| $merge:expr $(, without_nan: $without_nan:ident)?;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl<S: SimdToken> Fold<S> for $name {
            #[inline(always)]
            fn neutral(self, s: S) -> S::F32 {
                s.splat($neutral)
            }

            #[inline(always)]
            fn merge(self, $a: S::F32, $b: S::F32) -> S::F32 {
                $merge
            }

            $(
                #[inline(always)]
                fn across(self, s: S, x: S::F32) -> S::F32 {
                    let has_nan = s.mask_bits(x.equals(x)) != (1 << S::LANES) - 1;
                    if has_nan { s.splat(f32::NAN) } else { x.across(#[inline(always)] |a, b| a.$without_nan(b)) }
                }
            )?
        }
    )*};
}

folds! {
    Sum: 0.0, |a, b| a + b;
    Product: 1.0, |a, b| a * b;
    Min: f32::INFINITY, |a, b| a.minimum(b), without_nan: at_most;
    Max: f32::NEG_INFINITY, |a, b| a.maximum(b), without_nan: at_least;
    /// A faster [`Max`], whose result is unspecified if there is a NaN.
    FastMax: f32::NEG_INFINITY, |a, b| a.at_least(b);
}

/// The sum of the squared distances from a number.
#[derive(Clone, Copy)]
pub(crate) struct Squares<S: SimdToken>(pub S::F32);

impl<S: SimdToken> Fold<S> for Squares<S> {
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
pub(crate) fn fold_row<S: SimdToken>(s: S, fold: impl Fold<S>, row: &[f32]) -> S::F32 {
    fold_rows(s, fold, [row])[0]
}

/// [`fold_row`] for equally long rows, which are read side by side.
///
/// Each row has four accumulators, to hide the latency of a merge, and a total into which they are emptied at
/// intervals. What is left of the row after the last four vectors goes straight to the total.
#[inline(always)]
pub(crate) fn fold_rows<S: SimdToken, const N: usize>(
    s: S,
    fold: impl Fold<S>,
    mut rows: [&[f32]; N],
) -> [S::F32; N] {
    /// How many terms an accumulator takes before it joins the total. Summing in two levels keeps long
    /// sums accurate.
    const PARTIAL_TERMS: usize = 64;

    let quad = 4 * S::LANES;
    let mut totals = [fold.term(fold.neutral(s)); N];
    while rows[0].len() >= quad {
        // The accumulators are emptied when this much of each row is left.
        let len_after_interval = rows[0].len().saturating_sub(PARTIAL_TERMS * quad);
        // The first four vectors replace these values.
        let mut parts = [[totals[0]; 4]; N];
        for (parts, rest) in parts.iter_mut().zip(&mut rows) {
            let head;
            (head, *rest) = rest.split_at(quad);
            for (index, part) in parts.iter_mut().enumerate() {
                *part = fold.term(s.load(&head[index * S::LANES..]));
            }
        }
        while rows[0].len() >= quad && rows[0].len() > len_after_interval {
            for (parts, rest) in parts.iter_mut().zip(&mut rows) {
                let head;
                (head, *rest) = rest.split_at(quad);
                for (index, part) in parts.iter_mut().enumerate() {
                    *part = fold.merge(*part, fold.term(s.load(&head[index * S::LANES..])));
                }
            }
        }
        for (total, [a, b, c, d]) in totals.iter_mut().zip(parts) {
            *total = fold.merge(*total, fold.merge(fold.merge(a, b), fold.merge(c, d)));
        }
    }
    for (total, mut rest) in totals.iter_mut().zip(rows) {
        while rest.len() >= S::LANES {
            *total = fold.merge(*total, fold.term(s.load(rest)));
            rest = &rest[S::LANES..];
        }
        if !rest.is_empty() {
            *total = fold.merge(*total, fold.term(s.load_or(rest, fold.neutral(s))));
        }
        *total = fold.across(s, *total);
    }
    totals
}
