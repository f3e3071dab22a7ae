//! A graph as a flat list of instructions, and the segments that are planned from it.
//!
//! Both branches of an `If` lie in the list, behind jumps. So a position in the model is a single number,
//! and a segment can start or end inside a branch.

mod cache;
mod flatten;
mod replay;
mod segment;

use std::sync::Arc;

pub(crate) use cache::{RecentSegments, SegmentCache};
use inferrite_core::{Constant, ElementType, Layer, Origin, Tensor, TensorInfo, ValueId};
pub(crate) use segment::Segment;

/// A model or a loop's body. It takes its inputs, its optional inputs and its states, in that order. It gives
/// its next states, then its outputs.
pub(crate) struct Program {
    /// Jumps only go forwards, and the last instruction is the only `Return`.
    pub instructions: Vec<Instruction>,
    /// The inputs come first.
    pub values: Vec<Value>,
    pub input_count: usize,
    /// Tells the programs of one model apart.
    id: usize,
    /// The size of the constants that it and the programs made before it store. A model's own comes last.
    pub weight_bytes: usize,
}

pub(crate) struct Instruction {
    pub action: Action,
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<ValueId>,
    pub origins: Vec<Arc<Origin>>,
}

pub(crate) enum Action {
    Layer(Layer),
    /// Each output is the input at its position.
    Move,
    /// Goes to this position if the input is false.
    JumpUnless(usize),
    Jump(usize),
    /// Has the operands of [`Layer::Loop`].
    Loop(Box<Body>),
    /// The inputs are the program's results.
    Return,
}

pub(crate) struct Body {
    pub program: Program,
    pub carried: usize,
    /// For each scanned output, what the model declares of it after no iteration.
    pub unscanned: Vec<TensorInfo>,
}

#[derive(Default)]
pub(crate) struct Value {
    name: Option<Arc<str>>,
    pub constant: Option<Constant>,
    declared: Option<ElementType>,
    /// The position of the last instruction that reads it.
    last_read: usize,
    /// Whether it must reach its reader as a tensor, even if it is a constant.
    materialised: bool,
}

/// A value, as a segment finds it.
#[derive(Clone, Copy)]
pub(crate) enum Feed<'a> {
    Constant(&'a Constant),
    Tensor(&'a TensorInfo, &'a [u8]),
    /// Only the type and shape, when planning ahead of a run.
    Described(&'a TensorInfo),
}

impl<'a> Feed<'a> {
    pub fn info(self) -> &'a TensorInfo {
        match self {
            Self::Constant(constant) => constant.info(),
            Self::Tensor(info, _) | Self::Described(info) => info,
        }
    }

    /// The contents of a tensor; nothing for the other kinds.
    pub fn bytes(self) -> &'a [u8] {
        if let Self::Tensor(_, bytes) = self { bytes } else { &[] }
    }
}

impl<'a> From<&'a Tensor> for Feed<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor.info(), tensor.bytes())
    }
}

/// A program's values, by their ids. Before its first instruction, those are its inputs.
pub(crate) trait Feeds {
    fn feed(&self, index: usize) -> Feed<'_>;
}
