//! Mutates TFLite models.
//!
//! `schema.rs` takes a file apart into a tree of [`Field`]s. One of `operators.rs`, `tensors.rs` and `values.rs`
//! changes the tree, and the writer of the parser's own tests makes a file of it again.

mod access;
#[allow(dead_code, reason = "the parser's tests use the rest")]
#[path = "../../../../crates/tflite/tests/models/fields.rs"]
mod fields;
mod operators;
mod schema;
mod tensors;
mod values;
#[allow(dead_code, reason = "the parser's tests use the rest")]
#[path = "../../../../crates/tflite/tests/models/writer.rs"]
mod writer;

use std::ops::Range;

use fields::{model, subgraph};
use operators::SeenOperators;
use writer::Field;

use crate::{FuzzRng, Mutator, mutate_a_few_times};

/// The [`Mutator`] of TFLite files.
#[derive(Default)]
pub struct TfliteMutator {
    seen: SeenOperators,
}

impl Mutator for TfliteMutator {
    fn mutate(&mut self, file: &[u8], rng: &mut FuzzRng) -> Option<Vec<u8>> {
        let mut model = schema::decode(file)?.model;
        mutate_a_few_times(rng, |rng| self.mutate_model(&mut model, rng))?;
        Some(model.file())
    }

    fn weights(&self, file: &[u8]) -> Vec<Range<usize>> {
        schema::decode(file).map(|decoded| decoded.weights).unwrap_or_default()
    }
}

impl TfliteMutator {
    fn mutate_model(&mut self, model: &mut Field, rng: &mut FuzzRng) -> Option<()> {
        let at = rng.pick(0..model.tables(model::SUBGRAPHS).len())?;
        if rng.one_in(8) {
            return values::mutate_any_field(model, rng);
        }
        // The subgraph is taken out meanwhile, so that it and the rest of the model can both be changed.
        let mut subgraph = model.tables(model::SUBGRAPHS).remove(at);
        self.seen.learn(&mut subgraph, model, rng);
        let mutated = match rng.below(4) {
            0 => self.seen.mutate(&mut subgraph, model, rng),
            1 => {
                let operator = rng.pick(subgraph.tables(subgraph::OPERATORS));
                operator.and_then(|operator| values::mutate_options(operator, rng))
            }
            _ => tensors::mutate(&mut subgraph, model.tables(model::BUFFERS), rng),
        };
        model.tables(model::SUBGRAPHS).insert(at, subgraph);
        mutated
    }
}
