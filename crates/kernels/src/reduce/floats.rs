//! Reductions of `f32`.

use super::fold::{Fold, Max, Min, Product, Squares, Sum, fold_row};
use super::{Combine, Terms};
use crate::Isa;
use crate::vector::{Floats, Simd, dispatch, lanes};

/// `with_fold!(isa, combine, s, fold => body)` is [`dispatch!`] that also picks a [`Fold`].
macro_rules! with_fold {
    ($isa:expr, $combine:expr, $s:ident, $fold:ident => $body:expr) => {
        with_fold!(@match $isa, $combine, $s, $fold, $body;
            Sum => Sum, SumSquares => Squares($s.splat(0.0)), Product => Product, Min => Min, Max => Max)
    };
    (@match $isa:expr, $combine:expr, $s:ident, $fold:ident, $body:expr; $($variant:ident => $value:expr),*) => {
        match $combine {
            $(Combine::$variant => dispatch!($isa, $s => {
                let $fold = $value;
                $body
            }),)*
        }
    };
}

pub fn rows(isa: Isa, combine: Combine, from: &[f32], len: usize, to: &mut [f32]) {
    with_fold!(isa, combine, s, fold => for (to, row) in to.iter_mut().zip(from.chunks_exact(len)) {
        *to = fold_row(s, fold, row).first_lane();
    });
}

pub fn columns(isa: Isa, combine: Combine, from: &[f32], terms: Terms, resume: bool, to: &mut [f32]) {
    /// The rows that are read side by side. Prefetchers follow this many.
    const STREAMS: usize = 8;

    with_fold!(isa, combine, s, fold => for (row, to) in to.chunks_exact_mut(terms.width).enumerate() {
        for first in (0..terms.count).step_by(STREAMS) {
            let from = &from[row * terms.step + first * terms.stride..];
            let terms = Terms { count: STREAMS.min(terms.count - first), ..terms };
            few_rows(s, fold, from, terms, resume || first > 0, to);
        }
    });
}

#[inline(always)]
fn few_rows<S: Simd>(s: S, fold: impl Fold<S>, from: &[f32], terms: Terms, resume: bool, to: &mut [f32]) {
    let whole = to.len() - to.len() % (4 * S::LANES);
    let (quads, to) = to.split_at_mut(whole);
    for (index, to) in quads.chunks_exact_mut(4 * S::LANES).enumerate() {
        let (from, mut parts) = (&from[index * 4 * S::LANES..], [fold.neutral(s); 4]);
        for (index, part) in parts.iter_mut().enumerate() {
            *part = fold.term(s.load(&from[..4 * S::LANES][index * S::LANES..]));
        }
        for term in 1..terms.count {
            let from = &from[term * terms.stride..][..4 * S::LANES];
            for (index, part) in parts.iter_mut().enumerate() {
                *part = fold.merge(*part, fold.term(s.load(&from[index * S::LANES..])));
            }
        }
        for (part, to) in parts.into_iter().zip(to.chunks_exact_mut(S::LANES)) {
            if resume { fold.merge(part, s.load(to)) } else { part }.store(to);
        }
    }
    let from = &from[whole..];
    lanes!(s, to.len(), at => {
        let mut part = fold.term(at.load(from));
        for term in 1..terms.count {
            part = fold.merge(part, fold.term(at.load(&from[term * terms.stride..])));
        }
        at.store(if resume { fold.merge(part, at.load(to)) } else { part }, to);
    });
}
