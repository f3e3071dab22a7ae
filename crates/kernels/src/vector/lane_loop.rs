//! Loops over several slices of one length, a vector at a time.
//!
//! [`lanes!`] expands its body twice: in a loop over the whole vectors, and once more for the elements that are
//! left. So the loop has no test for the end of the slice, and the body is written only once.
//!
//! ```text
//!   lanes!(s, 19, at => at.store(at.load(a) + at.load(b), to))      with 8 lanes:
//!
//!   │ 0 ... 7 │ 8 ... 15 │ 16 17 18 · · · · · │
//!     whole     whole      partial
//! ```

use super::{Floats, SimdToken};

/// The elements that one turn of [`lanes!`] works on: a whole vector, or the part of one at the end.
#[derive(Clone, Copy)]
pub(crate) struct LaneRange<S, const WHOLE: bool> {
    pub s: S,
    pub start: usize,
    pub end: usize,
}

impl<S: SimdToken, const WHOLE: bool> LaneRange<S, WHOLE> {
    /// These elements of `from`. Lanes beyond the end are zero.
    #[inline(always)]
    pub fn load(self, from: &[f32]) -> S::F32 {
        let from = &from[self.start..self.end];
        if WHOLE { self.s.load(from) } else { self.s.load_partial(from) }
    }

    /// Writes these elements of `to`.
    #[inline(always)]
    pub fn store(self, vector: S::F32, to: &mut [f32]) {
        let to = &mut to[self.start..self.end];
        if WHOLE { vector.store(to) } else { vector.store_partial(to) }
    }
}

/// [`SimdToken::LANES`], for macros, which have a token but no name for its type.
#[inline(always)]
pub(crate) const fn lane_count<S: SimdToken>(_: &S) -> usize {
    S::LANES
}

/// `lanes!(s, len, at => body)` runs the body with a [`LaneRange`] for each vector of `len` elements.
macro_rules! lanes {
    ($s:expr, $len:expr, $at:ident => $body:expr) => {{
        let s = $s;
        let len: usize = $len;
        let lanes = $crate::vector::lane_loop::lane_count(&s);
        let mut start = 0;
        while start + lanes <= len {
            let $at = $crate::vector::lane_loop::LaneRange::<_, true> { s, start, end: start + lanes };
            $body;
            start += lanes;
        }
        if start < len {
            let $at = $crate::vector::lane_loop::LaneRange::<_, false> { s, start, end: len };
            $body;
        }
    }};
}
pub(crate) use lanes;
