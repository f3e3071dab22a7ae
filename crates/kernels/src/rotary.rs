//! Rotating pairs of features, for a transformer's position embedding.
//!
//! A pair `(a, b)` of `from` becomes `(a * cos - b * sin, b * cos + a * sin)` in `to`.

use crate::Isa;
use crate::vector::{dispatch, lanes};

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
    dispatch!(isa, move _s => for (pair, &[a, b]) in from.iter().enumerate() {
        to[pair] = [a * cos[pair] - b * sin[pair], b * cos[pair] + a * sin[pair]];
    });
}
