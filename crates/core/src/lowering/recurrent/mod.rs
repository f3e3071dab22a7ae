//! Recurrent layers whose parameters are given gate by gate. Each becomes one product for the input of all steps,
//! and a [`Recurrence`](crate::layer::Recurrence).
//!
//! `lstm.rs`, `gru.rs` and `rnn.rs` each describe their cell. `assemble.rs` does all that they share, `inputs.rs`
//! names their inputs, and `activation.rs` turns their activations into formulas.

mod activation;
mod assemble;
mod gru;
mod inputs;
mod lstm;
mod rnn;

pub use assemble::Sequence;
pub use gru::Gru;
pub use inputs::{Gate, RecurrentInputs};
pub use lstm::Lstm;
pub use rnn::Rnn;
