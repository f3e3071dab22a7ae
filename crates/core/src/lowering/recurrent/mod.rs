//! Recurrent layers, unrolled over time.

mod cells;
mod inputs;
mod unroll;

pub use cells::{Gru, Lstm, Rnn};
pub use inputs::{Gate, RecurrentInputs};
pub use unroll::Sequence;
