//! The types that a [`Program`] is made of.

use std::collections::HashSet;
use std::sync::Arc;

use inferrite_core::{Constant, ElementType, Layer, Origin, TensorInfo, ValueId};

use super::Form;
use super::states::ProgramState;

/// A model or a loop's body, flattened.
///
/// It takes the graph's inputs, optional inputs and [states](super::states), in that order. It returns the states'
/// next values, then the graph's outputs.
pub(crate) struct Program {
    pub id: ProgramId,
    /// Jumps only go forwards, and the last instruction is the only `Return`.
    pub instructions: Vec<Instruction>,
    /// Indexed by [`ValueId`]. The first [`Self::input_count`] are what the program takes.
    pub values: Vec<ProgramValue>,
    pub input_count: usize,
    /// How many of those the model's caller gives: the rest are states. A loop's body has none.
    pub caller_input_count: usize,
    pub states: Vec<ProgramState>,
}

/// Tells a model's main program and its loop bodies apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ProgramId(pub(super) usize);

/// An action with its operands, which are values of the [`Program`].
pub(crate) struct Instruction {
    pub action: Action,
    /// An optional operand may be absent.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<ValueId>,
    /// The layers of the model's file that it came from.
    pub origins: Vec<Arc<Origin>>,
}

/// What an [`Instruction`] does.
pub(crate) enum Action {
    /// Computes a layer, which is neither an `If` nor a `Loop`.
    Layer(Layer),
    /// Each output is the input at the same position, converted to the output's declared type if it has one.
    Move,
    /// Goes to the instruction at this position if the one input is false.
    JumpUnless(usize),
    /// Goes to the instruction at this position.
    Jump(usize),
    /// Runs a body repeatedly. The operands are those of [`Layer::Loop`].
    Loop(Box<LoopBody>),
    /// Ends the program. The inputs are its results.
    Return,
}

/// What an [`Action::Loop`] repeats.
///
/// ```text
/// the loop's inputs    trip count?  condition?  carried...  captures...
/// the body's inputs    iteration    condition   carried...  captures...
/// the body's outputs                condition   carried...  scanned...
/// the loop's outputs                            carried...  scanned, stacked over all iterations...
/// ```
pub(crate) struct LoopBody {
    pub program: Program,
    /// How many values pass from one iteration to the next.
    pub carried: usize,
    /// For each scanned output, the type and shape that follow from its declaration if no iteration runs.
    pub empty_stacks: Vec<TensorInfo>,
}

impl LoopBody {
    /// The position of the trip count among the loop's inputs, and of the iteration number among the body's.
    pub const COUNT_INPUT: usize = 0;
    /// The position of the condition among the inputs of both.
    pub const CONDITION_INPUT: usize = 1;
    /// The position of the first carried value among the inputs of both.
    pub const FIRST_CARRIED_INPUT: usize = 2;
    /// The position of the condition among the body's outputs.
    pub const CONDITION_OUTPUT: usize = 0;
    /// The position of the first carried value among the body's outputs.
    pub const FIRST_CARRIED_OUTPUT: usize = 1;

    /// The position of the first scanned value among the body's outputs.
    pub fn first_scanned_output(&self) -> usize {
        Self::FIRST_CARRIED_OUTPUT + self.carried
    }
}

/// What a program knows of one of its values before any shape is known.
#[derive(Default)]
pub(crate) struct ProgramValue {
    pub name: Option<Arc<str>>,
    /// Its contents, if the model stores them.
    pub constant: Option<Constant>,
    /// The type that it must have, if the model does not leave that to the layer.
    pub declared_type: Option<ElementType>,
    /// The position of the last instruction that reads it.
    pub last_read: usize,
    /// Whether a segment must write it to a tensor, even if it folds to a constant.
    pub must_be_tensor: bool,
    /// For an input of the model, which of its sizes are open.
    pub declared_form: Option<Form>,
    /// Present if it is what a loop's body passes to the next iteration for one carried value, and for nothing else.
    pub successor: Option<Successor>,
}

/// A result of a loop's body takes the place of one of its inputs.
#[derive(Clone, Copy)]
pub(crate) struct Successor {
    /// That input.
    pub of: ValueId,
    /// The position of the last instruction that reads the result, apart from the `Return`.
    pub last_read: usize,
}

impl Program {
    /// The values that it returns.
    pub fn results(&self) -> impl Iterator<Item = ValueId> {
        self.instructions.last().into_iter().flat_map(|last| last.inputs.iter().flatten().copied())
    }

    /// Whether it is a model without states that does nothing after this instruction but name its outputs, and
    /// return them.
    pub fn ends_with_outputs_of(&self, position: usize) -> bool {
        let [last, naming @ Instruction { action: Action::Move, .. }, _] = &self.instructions[position..]
        else {
            return false;
        };
        self.caller_input_count > 0
            && self.states.is_empty()
            && naming.inputs.iter().flatten().eq(&last.outputs)
            && naming.outputs.iter().all(|output| self.values[output.0].declared_type.is_none())
            && self.results().eq(naming.outputs.iter().copied())
    }

    /// These values, and all that they are computed from.
    pub fn dependencies(&self, values: impl IntoIterator<Item = ValueId>) -> HashSet<ValueId> {
        let mut found: HashSet<_> = values.into_iter().collect();
        for instruction in self.instructions.iter().rev() {
            if instruction.outputs.iter().any(|output| found.contains(output)) {
                found.extend(instruction.inputs.iter().flatten());
            }
        }
        found
    }
}
