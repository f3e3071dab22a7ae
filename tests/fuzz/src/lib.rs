//! Damages models, and runs what comes of that. `cargo xtask fuzz` builds and starts the programs in `bin/`.
//!
//! Random bytes seldom get past a parser, so each format has a [`Mutator`] that decodes a file, changes a few
//! things in it, and encodes it again. The result is mostly well formed, and so reaches the planner and the
//! kernels:
//!
//! ```text
//! corpus ──► Mutator ──► parse ──► exercise: plan, and run three times
//!   ▲                                 │
//!   └── if it covers new code ────────┘     a panic, a hang or a huge allocation is a finding
//! ```
//!
//! A function that makes one mutation returns `Option<()>`, where `None` means that the model has nothing for
//! it to work on (no operator, an empty list). Its caller then tries another.

#![forbid(unsafe_code)]

mod constants;
mod exercise;
pub mod onnx;
mod random;
pub mod tflite;

use std::ops::Range;

pub use exercise::{LIMITS, exercise};
pub use random::FuzzRng;

/// Changes the files of one format. It remembers the operators that it has seen, and puts them into other files.
pub trait Mutator {
    /// A file that differs in a few operators, attributes, shapes, indices or constants, unless this one cannot
    /// be decoded.
    fn mutate(&mut self, file: &[u8], rng: &mut FuzzRng) -> Option<Vec<u8>>;

    /// Where a file's large constants lie. Damage to those changes numbers, and tests little.
    fn weights(&self, file: &[u8]) -> Vec<Range<usize>>;
}

/// The size from which a constant counts as [weights](Mutator::weights).
const MIN_WEIGHT_BYTES: usize = 64;

/// The size from which a constant is too large to remember along with its operator.
const MAX_REMEMBERED_BYTES: usize = 2048;

/// libFuzzer's custom mutator: changes the first `size` bytes of `data` in place, and returns their new number.
///
/// One turn in eight is left to libFuzzer's own mutations of raw bytes.
pub fn mutate(mutator: &mut impl Mutator, data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut rng = FuzzRng::new(seed.into());
    let mutated = if rng.one_in(8) { None } else { mutator.mutate(&data[..size], &mut rng) };
    match mutated {
        Some(mutated) if mutated.len() <= max_size => {
            data[..mutated.len()].copy_from_slice(&mutated);
            mutated.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// Calls `attempt` until it has made from one to four mutations, usually one. `None` if it made none.
fn mutate_a_few_times(rng: &mut FuzzRng, mut attempt: impl FnMut(&mut FuzzRng) -> Option<()>) -> Option<()> {
    const MAX_ATTEMPTS: usize = 32;

    let wanted = 1 + rng.below(2) * rng.below(4);
    let made = (0..MAX_ATTEMPTS).filter_map(|_| attempt(rng)).take(wanted).count();
    (made > 0).then_some(())
}
