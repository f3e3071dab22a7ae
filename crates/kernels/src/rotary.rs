//! Rotating pairs of features, for a transformer's position embedding.
//!
//! A pair `(a, b)` of `from` becomes `(a * cos - b * sin, b * cos + a * sin)` in `to`.

use crate::Isa;
use crate::vector::{Floats, SimdToken, dispatch, lanes};

/// Pairs the first half of `from` with its second. The tables are as long as one half, or as both.
pub fn halves(isa: Isa, from: &[f32], cos: &[f32], sin: &[f32], to: &mut [f32]) {
    let pairs = from.len() / 2;
    let (first, second) = from.split_at(pairs);
    let (to_first, to_second) = to.split_at_mut(pairs);
    let [second_cos, second_sin] = [cos, sin].map(|table| &table[table.len() - pairs..]);
    dispatch!(isa, move s => lanes!(s, pairs, at => {
        let (a, b) = (at.load(first), at.load(second));
        at.store(a * at.load(cos) - b * at.load(sin), to_first);
        at.store(b * at.load(second_cos) + a * at.load(second_sin), to_second);
    }));
}

/// Pairs neighbours. The tables have an element for each pair.
pub fn neighbours(isa: Isa, from: &[f32], cos: &[f32], sin: &[f32], to: &mut [f32]) {
    let (from, to) = (from.as_chunks::<2>().0, to.as_chunks_mut::<2>().0);
    let (cos, sin, to) = (&cos[..from.len()], &sin[..from.len()], &mut to[..from.len()]);
    dispatch!(isa, move s => {
        let done = whole_groups(s, from, cos, sin, to);
        for (pair, &[a, b]) in from.iter().enumerate().skip(done) {
            to[pair] = [a * cos[pair] - b * sin[pair], b * cos[pair] + a * sin[pair]];
        }
    });
}

/// Rotates as many pairs as fill the widest vectors, and says how many. The compiler turns the arrays into shuffles,
/// whereas it would vectorise a plain loop only for rows much longer than a head.
#[inline(always)]
fn whole_groups<S: SimdToken>(
    s: S,
    from: &[[f32; 2]],
    cos: &[f32],
    sin: &[f32],
    to: &mut [[f32; 2]],
) -> usize {
    const PAIRS: usize = 8;

    let (from, to) = (from.as_chunks::<PAIRS>().0, to.as_chunks_mut::<PAIRS>().0);
    let (cos, sin) = (cos.as_chunks::<PAIRS>().0, sin.as_chunks::<PAIRS>().0);
    let signs = [[-1.0, 1.0]; PAIRS];
    for (group, from) in from.iter().enumerate() {
        let [mut swapped, mut cosines, mut sines] = [[[0.0; 2]; PAIRS]; 3];
        for (pair, &[a, b]) in from.iter().enumerate() {
            swapped[pair] = [b, a];
            cosines[pair] = [cos[group][pair]; 2];
            sines[pair] = [sin[group][pair]; 2];
        }
        for vector in 0..2 * PAIRS / S::LANES {
            let first = vector * S::LANES / 2;
            let straight = s.load(from[first..].as_flattened()) * s.load(cosines[first..].as_flattened());
            let crossed = s.load(swapped[first..].as_flattened()) * s.load(sines[first..].as_flattened());
            crossed
                .mul_add(s.load(signs.as_flattened()), straight)
                .store(to[group][first..].as_flattened_mut());
        }
    }
    from.len() * PAIRS
}
