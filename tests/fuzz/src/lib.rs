//! Damages models, and runs what comes of that. `cargo xtask fuzz` builds and starts the programs in `bin/`.

#![forbid(unsafe_code)]

mod dice;
mod exercise;
pub mod onnx;
pub mod tflite;

use std::ops::Range;

pub use dice::Dice;
pub use exercise::{LIMITS, exercise};

/// Edits the files of one format. It remembers the operators that it has seen, and puts them into other files.
pub trait Editor {
    /// A file that differs in a few operators, attributes, shapes, indices or constants, unless this one cannot
    /// be decoded.
    fn edit(&mut self, file: &[u8], dice: &mut Dice) -> Option<Vec<u8>>;

    /// Where a file's large constants lie.
    fn weights(&self, file: &[u8]) -> Vec<Range<usize>>;
}

/// The least bytes of a constant that count as [weights](Editor::weights).
const WEIGHTS: usize = 64;

/// A mutator for libFuzzer, which leaves one turn in eight to its own edits of raw bytes.
pub fn mutate(editor: &mut impl Editor, data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut dice = Dice::new(seed.into());
    let edited = (!dice.one_in(8)).then(|| editor.edit(&data[..size], &mut dice)).flatten();
    match edited.filter(|edited| edited.len() <= max_size) {
        Some(edited) => {
            data[..edited.len()].copy_from_slice(&edited);
            edited.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}
