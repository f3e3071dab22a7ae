//! Recurrent layers, unrolled over time: the graph gets a copy of the cell's layers for each step.
//!
//! `lstm.rs`, `gru.rs` and `rnn.rs` each say what one step computes. `unroll.rs` does all that they share, and
//! `inputs.rs` names their inputs.

mod gru;
mod inputs;
mod lstm;
mod rnn;
mod unroll;

pub use gru::Gru;
pub use inputs::{Gate, RecurrentInputs};
pub use lstm::Lstm;
pub use rnn::Rnn;
pub use unroll::Sequence;

use crate::{Layer, Result, StaticGraph, ValueId, ensure};

/// Keeps `x` within `-bound..=bound`, if there is a bound.
fn clip(graph: &mut StaticGraph, x: ValueId, bound: Option<f32>) -> Result<ValueId> {
    let Some(bound) = bound else { return Ok(x) };
    ensure!(bound >= 0.0, "the clip {bound} is not a magnitude");
    graph.clamp(x, -bound, bound)
}

/// `activation(clip(x))`
fn activate(graph: &mut StaticGraph, x: ValueId, bound: Option<f32>, activation: &Layer) -> Result<ValueId> {
    let x = clip(graph, x, bound)?;
    graph.layer(activation.clone(), [x])
}
