//! Loops over several slices of one length, a vector at a time.

use super::{Floats, Simd};

/// One step of [`lanes!`]: a whole vector's place in the slices, or the part of one at their end.
#[derive(Clone, Copy)]
pub(crate) struct At<S, const WHOLE: bool> {
    pub s: S,
    pub start: usize,
    pub end: usize,
}

impl<S: Simd, const WHOLE: bool> At<S, WHOLE> {
    /// Lanes beyond the end are zero.
    #[inline(always)]
    pub fn load(self, from: &[f32]) -> S::F32 {
        let from = &from[self.start..self.end];
        if WHOLE { self.s.load(from) } else { self.s.load_partial(from) }
    }

    #[inline(always)]
    pub fn store(self, vector: S::F32, to: &mut [f32]) {
        let to = &mut to[self.start..self.end];
        if WHOLE { vector.store(to) } else { vector.store_partial(to) }
    }
}

#[inline(always)]
pub(crate) const fn width<S: Simd>(_: &S) -> usize {
    S::LANES
}

/// `lanes!(s, len, at => body)` runs the body with an [`At`] for each vector of `len` elements.
macro_rules! lanes {
    ($s:expr, $len:expr, $at:ident => $body:expr) => {{
        let (s, len, mut start): (_, usize, usize) = ($s, $len, 0);
        while start + $crate::vector::steps::width(&s) <= len {
            let $at = $crate::vector::steps::At::<_, true> {
                s,
                start,
                end: start + $crate::vector::steps::width(&s),
            };
            $body;
            start += $crate::vector::steps::width(&s);
        }
        if start < len {
            let $at = $crate::vector::steps::At::<_, false> { s, start, end: len };
            $body;
        }
    }};
}
pub(crate) use lanes;
