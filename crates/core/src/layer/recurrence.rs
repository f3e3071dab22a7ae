//! The loop over time of an LSTM, a GRU or a plain RNN, on floats.
//!
//! Each gate of a recurrent layer adds two products: one with the step's input, and one with the hidden state. The
//! first does not depend on the state, so an ordinary [`MatMul`](super::MatMul) does it for all steps at once. A
//! [`Recurrence`] does the rest:
//!
//! ```text
//!                      gate 0   gate 1   ...
//!             step 0 [ units  | units  | ... ]
//! x * W + b = step 1 [        |        |     ]  ──►  + hidden * R  ──►  the cell  ──►  next states
//!             ...                                          ▲                               │
//!                                                          └───────────────────────────────┘
//! ```

use super::Formula;
use super::operands::{self, Operands};
use crate::error::ensure_operands;
use crate::{DataType, Error, Extent, Result, Shape, TensorInfo, ensure, invalid};

/// Takes a [`Cell`] through all steps of a batch of sequences. [`RecurrenceOperands`] lists the inputs.
///
/// The outputs are the hidden state after each step, `[steps, directions, batch, outputs]`; the last one,
/// `[directions, batch, outputs]`; and for an LSTM the last cell state, `[directions, batch, units]`.
///
/// Models are usually written with [`Lstm`](crate::lowering::Lstm), [`Gru`](crate::lowering::Gru) or
/// [`Rnn`](crate::lowering::Rnn), which become this layer and the product before it.
#[derive(Clone, Debug, PartialEq)]
pub struct Recurrence {
    /// What one step computes.
    pub cell: Cell,
    /// The order of the steps.
    pub direction: Direction,
    /// The activation of all gates but the candidate, usually the sigmoid.
    pub gate_activation: Formula,
    /// The activation of the candidate, usually `tanh`.
    pub candidate_activation: Formula,
    /// The activation of an LSTM's cell state on its way to the output, usually `tanh`.
    pub output_activation: Formula,
    /// What is done to each new hidden state before anything reads it, such as clipping or rounding it.
    pub finish_hidden: Formula,
    /// The same for an LSTM's cell state.
    pub finish_cell: Formula,
    /// Which of an LSTM's gates, in their order, have layer normalisation: their sums are normalised over the
    /// units, multiplied by `norm_scale` and added to `norm_bias`, just before the activation.
    pub normalized: [bool; 4],
    /// Added to the variance in layer normalisation.
    pub norm_epsilon: f32,
}

/// What one step of a [`Recurrence`] computes.
///
/// Below, `h` is the hidden state, `x` a gate's part of `sums`, and `R h` its product with the hidden state, `bias`
/// included. The candidate is always the last gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// The candidate is the only gate: `h' = candidate_activation(x + R h)`.
    Rnn,
    /// The gates are update, reset and candidate.
    ///
    /// ```text
    /// update, reset = gate_activation(x + R h)
    /// candidate     = candidate_activation(x + R (reset * h))      or, with `reset_after`,
    ///                 candidate_activation(x + reset * (R h))
    /// h'            = update * (h - candidate) + candidate
    /// ```
    Gru {
        /// Whether the reset gate multiplies the candidate's product, and not the state that enters it.
        reset_after: bool,
    },
    /// [`Coupling`] lists the gates. With `c` for the cell state and `P` for a gate's peephole:
    ///
    /// ```text
    /// input, forget = gate_activation(x + R h + P * c)
    /// c'            = forget * c + input * candidate_activation(x + R h)
    /// output        = gate_activation(x + R h + P * c')
    /// h'            = output * output_activation(c')               then the optional projection
    /// ```
    Lstm(Coupling),
}

/// Whether an LSTM's input and forget gates are one ("CIFG"). The output gate is always the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coupling {
    /// The gates are input, output, forget and candidate, as in ONNX.
    Separate,
    /// The gates are input, output and candidate. The forget gate is one minus the input gate.
    ForgetFromInput,
    /// The gates are forget, output and candidate. The input gate is one minus the forget gate.
    InputFromForget,
}

impl Coupling {
    /// The position of the output gate.
    pub const OUTPUT_GATE: usize = 1;
    /// The position of the forget gate, if it is [separate](Self::Separate).
    pub const FORGET_GATE: usize = 2;
}

impl Cell {
    /// The number of gates, the candidate included.
    pub fn gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } | Self::Lstm(Coupling::ForgetFromInput | Coupling::InputFromForget) => 3,
            Self::Lstm(Coupling::Separate) => 4,
        }
    }

    /// Whether it has a cell state besides the hidden one.
    pub fn is_lstm(self) -> bool {
        matches!(self, Self::Lstm(_))
    }
}

/// The order in which a [`Recurrence`] takes its steps. Each step's output keeps its input's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the first step to the last.
    Forward,
    /// From the last step to the first.
    Backward,
    /// Two independent recurrences, each with its own parameters and states: forward, and then backward.
    Both,
}

impl Direction {
    /// The extent of the operands' axis for the directions.
    pub fn count(self) -> usize {
        if self == Self::Both { 2 } else { 1 }
    }

    /// Whether the recurrence at this index along that axis runs backward.
    pub fn is_backward(self, index: usize) -> bool {
        self == Self::Backward || index == 1
    }
}

/// Declares a struct with a field for each input of a layer, in their order, and its conversions from and to a list.
macro_rules! named_operands {
    ($(#[$meta:meta])* pub struct $name:ident {
        required { $($(#[$required_doc:meta])* $required:ident,)* }
        optional { $($(#[$optional_doc:meta])* $optional:ident,)* }
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name<T> {
            $($(#[$required_doc])* pub $required: T,)*
            $($(#[$optional_doc])* pub $optional: Option<T>,)*
        }

        impl<T: Copy> $name<T> {
            /// The required inputs alone.
            #[allow(clippy::too_many_arguments, reason = "they are the layer's inputs, in order")]
            pub fn new($($required: T),*) -> Self {
                Self { $($required,)* $($optional: None,)* }
            }

            /// Names the entries of a layer's list of inputs.
            pub fn from_list(inputs: &[Option<T>]) -> Result<Self> {
                let most = [$(stringify!($required),)* $(stringify!($optional),)*].len();
                ensure_operands!(inputs.len() <= most, "takes at most {most} inputs, but has {}", inputs.len());
                let mut positions = 0..most;
                let mut next = || {
                    let position = positions.next().unwrap_or(most);
                    inputs.get(position).copied().flatten().ok_or(position)
                };
                Ok(Self { $($required: next().map_err(Error::missing_input)?,)* $($optional: next().ok(),)* })
            }

            /// The layer's list of inputs.
            pub fn into_list(self) -> Vec<Option<T>> {
                vec![$(Some(self.$required),)* $(self.$optional,)*]
            }

            /// Applies a function to each input that is present, in their order.
            #[inline]
            pub fn map<U>(self, mut function: impl FnMut(T) -> U) -> $name<U> {
                $name {
                    $($required: function(self.$required),)*
                    $($optional: self.$optional.map(&mut function),)*
                }
            }
        }
    };
}
pub(super) use named_operands;

named_operands! {
    /// The inputs of a [`Recurrence`], in their order. All but `lengths` are floats of one type.
    ///
    /// `units` is the width of a gate. `outputs` is that of the hidden state, which differs only after a projection.
    pub struct RecurrenceOperands {
        required {
            /// `[steps, batch, directions * gates * units]`: the input's product, with its bias.
            sums,
            /// `[directions, gates * units, outputs]`, which multiply the hidden state.
            weights,
        }
        optional {
            /// `[directions, gates * units]`, added to the product with the hidden state.
            bias,
            /// `[directions, batch, outputs]`: the hidden state before the first step, or else zeros.
            hidden,
            /// `i32[batch]`. From its length on, a sequence's states stay as they are and its outputs are zero.
            lengths,
            /// `[directions, batch, units]`: an LSTM's cell state before the first step, or else zeros.
            cell,
            /// `[directions, (gates - 1) * units]`: an LSTM's factors on the cell state.
            peepholes,
            /// `[directions, gates * units]`, if any gate is [normalised](Recurrence::normalized).
            norm_scale,
            /// `[directions, gates * units]`, likewise.
            norm_bias,
            /// `[directions, outputs, units]`, by which an LSTM multiplies its result.
            projection,
            /// `[directions, outputs]`, added to the projection.
            projection_bias,
        }
    }
}

/// The sizes of a [`Recurrence`] or an [`IntegerLstm`](super::IntegerLstm).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecurrenceDims {
    /// The steps of each sequence.
    pub steps: usize,
    /// The number of sequences.
    pub batch: usize,
    /// 1 or 2.
    pub directions: usize,
    /// The gates, the candidate included.
    pub gates: usize,
    /// The width of each gate, and of an LSTM's cell state.
    pub units: usize,
    /// The width of the hidden state.
    pub outputs: usize,
}

impl RecurrenceDims {
    /// The sums of all gates, for one step of one sequence in one direction.
    pub fn width(&self) -> usize {
        self.gates * self.units
    }
}

impl Recurrence {
    /// A layer whose formulas are all the identity, and which normalises nothing.
    pub fn new(cell: Cell, direction: Direction) -> Self {
        Self {
            cell,
            direction,
            gate_activation: Formula::default(),
            candidate_activation: Formula::default(),
            output_activation: Formula::default(),
            finish_hidden: Formula::default(),
            finish_cell: Formula::default(),
            normalized: [false; 4],
            norm_epsilon: 0.0,
        }
    }

    /// The sizes, given the shapes of `sums` and `weights`. Panics unless both have three axes.
    pub fn dims(&self, sums: &Shape, weights: &Shape) -> RecurrenceDims {
        let gates = self.cell.gates();
        RecurrenceDims {
            steps: sums[0],
            batch: sums[1],
            directions: self.direction.count(),
            gates,
            units: weights[1] / gates,
            outputs: weights[2],
        }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<Vec<TensorInfo>> {
        let given = RecurrenceOperands::from_list(inputs.0)?;
        let RecurrenceOperands { sums, weights, .. } = given;
        ensure_operands!(sums.dtype().is_float(), "needs floats, not {sums}");
        ensure!(sums.rank() == 3 && weights.rank() == 3, "{sums} and {weights} must have three axes");
        self.check_optional_inputs(&given)?;

        let (steps, batch) = (sums.shape().extent(0), sums.shape().extent(1));
        let directions = Extent::from(self.direction.count());
        let units = Extent::from(weights.shape()[1] / self.cell.gates());
        let width = units * self.cell.gates();
        let outputs = if given.projection.is_some() { weights.shape().extent(2) } else { units };
        let check = |role, operand: Option<&TensorInfo>, dims: &[Extent]| {
            operand.map_or(Ok(()), |operand| operands::identical(sums, operand))?;
            check_shape(role, operand, dims)
        };
        check("recurrent weights", Some(weights), &[directions, width, outputs])?;
        check("input's product", Some(sums), &[steps, batch, directions * width])?;
        check("recurrent bias", given.bias, &[directions, width])?;
        check("hidden state", given.hidden, &[directions, batch, outputs])?;
        check("cell state", given.cell, &[directions, batch, units])?;
        check("peepholes", given.peepholes, &[directions, width - units])?;
        check("norm scale", given.norm_scale, &[directions, width])?;
        check("norm bias", given.norm_bias, &[directions, width])?;
        check("projection", given.projection, &[directions, outputs, units])?;
        check("projection bias", given.projection_bias, &[directions, outputs])?;
        check_plain("lengths", given.lengths, DataType::I32, &[batch])?;

        let mut results = vec![
            sums.with_shape(&[steps, directions, batch, outputs])?,
            sums.with_shape(&[directions, batch, outputs])?,
        ];
        if self.cell.is_lstm() {
            results.push(sums.with_shape(&[directions, batch, units])?);
        }
        Ok(results)
    }

    /// Checks that the inputs which are present suit the cell and each other.
    fn check_optional_inputs(&self, given: &RecurrenceOperands<&TensorInfo>) -> Result<()> {
        let normalizes = self.normalized.contains(&true);
        let has_lstm_input = [given.cell, given.peepholes, given.projection].iter().any(Option::is_some);
        ensure!(
            self.cell.is_lstm() || !(has_lstm_input || normalizes),
            "only an LSTM has a cell state, peepholes, a projection or layer normalisation"
        );
        ensure!(
            given.norm_scale.is_some() == normalizes && given.norm_bias.is_some() == normalizes,
            "a norm scale and a norm bias must be given exactly if a gate is normalised"
        );
        ensure!(
            !normalizes || self.norm_epsilon >= 0.0,
            "epsilon {} must not be negative",
            self.norm_epsilon
        );
        ensure!(
            given.projection.is_some() || given.projection_bias.is_none(),
            "the projection bias has no projection"
        );
        Ok(())
    }
}

/// Checks the shape of an operand that is present. An error calls it by its `role`.
fn check_shape(role: &str, operand: Option<&TensorInfo>, dims: &[Extent]) -> Result<()> {
    match operand {
        Some(operand) if !operand.shape().extents().eq(dims.iter().copied()) => {
            Err(invalid!("the {role} {operand} must have shape {dims:?}"))
        }
        _ => Ok(()),
    }
}

/// Like [`check_shape`], for an operand that must also have this type, without quantization.
pub(super) fn check_plain(
    role: &str,
    operand: Option<&TensorInfo>,
    dtype: DataType,
    dims: &[Extent],
) -> Result<()> {
    if let Some(operand) = operand {
        ensure_operands!(*operand.element() == dtype.into(), "the {role} {operand} must be plain {dtype}");
    }
    check_shape(role, operand, dims)
}
