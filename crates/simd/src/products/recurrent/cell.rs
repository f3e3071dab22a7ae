//! One step of a task's sequences, on floats: the products with the hidden state, and the passes that turn their
//! sums into the next states. [`Cell`] has the formulas.

use inferrite_core::Result;
use inferrite_core::backend::Executor;
use inferrite_core::layer::{Cell, Coupling, Formula, Recurrence, RecurrenceDims, Term, UnaryOp};
use inferrite_kernels::normalize::Normalization;
use inferrite_kernels::product::Clamp;
use inferrite_kernels::recurrent::{add, add_products, multiply, standard_lstm, update_cell, update_hidden};
use inferrite_kernels::unary::{self, Function};
use inferrite_kernels::{Isa, MatMut};

use super::formula::RowFormula;
use super::weights::Matrix;
use crate::products::scratch::{take, total_bytes};

/// What a [`Recurrence`]'s descriptor says of a step, ready to run.
pub(super) struct CellKernels {
    pub isa: Isa,
    pub kind: Cell,
    pub dims: RecurrenceDims,
    gate_activation: RowFormula,
    candidate_activation: RowFormula,
    output_activation: RowFormula,
    finish_hidden: RowFormula,
    finish_cell: RowFormula,
    normalized: [bool; 4],
    norm_epsilon: f32,
    /// The bounds of the cell state, if the formulas are those that [`standard_lstm`] has built in.
    standard_bounds: Option<Clamp>,
}

/// One direction's part of the operands of the same names.
pub(super) struct Parameters<'a> {
    /// Those of all gates, but for a candidate that has `later_weights`.
    pub weights: Matrix<'a>,
    /// Those of a product that has to wait for the gates: an LSTM's projection, or the candidate of a GRU that resets
    /// its hidden state first.
    pub later_weights: Option<Matrix<'a>>,
    pub bias: Option<&'a [f32]>,
    pub peepholes: Option<&'a [f32]>,
    pub norm_scale: Option<&'a [f32]>,
    pub norm_bias: Option<&'a [f32]>,
    pub projection_bias: Option<&'a [f32]>,
}

/// A task's memory. All but the last two have a row for each sequence.
pub(super) struct CellMemory<'a> {
    pub hidden: &'a mut [f32],
    pub cell: &'a mut [f32],
    /// The sums of all gates, which become their values.
    sums: &'a mut [f32],
    /// What the later product multiplies.
    later_input: &'a mut [f32],
    projected: &'a mut [f32],
    /// For one gate of one sequence.
    spare: &'a mut [f32],
    /// For the formulas.
    terms: &'a mut [f32],
}

/// The input of one step.
pub(super) struct StepInput<'a> {
    pub step: usize,
    /// The input's product, from the first sequence's row on.
    pub sums: &'a [f32],
    /// The distance between those rows.
    pub pitch: usize,
    /// The length of each of the task's sequences.
    pub lengths: Option<&'a [i32]>,
}

impl StepInput<'_> {
    /// Whether a sequence of the task has not ended before this step.
    #[inline]
    pub fn is_running(&self, row: usize) -> bool {
        self.lengths.is_none_or(|lengths| self.step < lengths[row].max(0) as usize)
    }
}

impl CellKernels {
    pub fn new(isa: Isa, layer: &Recurrence, dims: RecurrenceDims) -> Result<Self> {
        Ok(Self {
            isa,
            kind: layer.cell,
            dims,
            gate_activation: RowFormula::new(&layer.gate_activation)?,
            candidate_activation: RowFormula::new(&layer.candidate_activation)?,
            output_activation: RowFormula::new(&layer.output_activation)?,
            finish_hidden: RowFormula::new(&layer.finish_hidden)?,
            finish_cell: RowFormula::new(&layer.finish_cell)?,
            normalized: layer.normalized,
            norm_epsilon: layer.norm_epsilon,
            standard_bounds: standard_bounds(layer),
        })
    }

    /// What [`Self::memory`] takes of the scratch.
    pub fn scratch_bytes(&self, rows: usize) -> usize {
        total_bytes(self.buffer_bytes(rows))
    }

    /// The memory for this many sequences.
    pub fn memory<'a>(&self, rows: usize, scratch: &mut &'a mut [u8]) -> CellMemory<'a> {
        let [hidden, cell, sums, later_input, projected, spare, terms] =
            self.buffer_bytes(rows).map(|bytes| take(scratch, bytes));
        CellMemory { hidden, cell, sums, later_input, projected, spare, terms }
    }

    /// The size of each field of a [`CellMemory`].
    fn buffer_bytes(&self, rows: usize) -> [usize; 7] {
        let RecurrenceDims { units, outputs, .. } = self.dims;
        let formulas = [
            &self.gate_activation,
            &self.candidate_activation,
            &self.output_activation,
            &self.finish_hidden,
            &self.finish_cell,
        ];
        let terms = formulas.map(RowFormula::scratch_len).into_iter().max().unwrap_or(0);
        let cell = if self.kind.is_lstm() { rows * units } else { 0 };
        [rows * outputs, cell, rows * self.dims.width(), rows * units, rows * outputs, units, terms]
            .map(|len| len * size_of::<f32>())
    }
}

/// A task between two of its steps.
pub(super) struct Stepper<'a> {
    pub kernels: &'a CellKernels,
    pub parameters: Parameters<'a>,
    pub memory: CellMemory<'a>,
    /// The number of sequences.
    pub rows: usize,
    pub executor: &'a dyn Executor,
}

impl Stepper<'_> {
    /// Updates the states of the sequences that are running. The products include the others, which is harmless.
    pub fn advance(&mut self, input: &StepInput<'_>) {
        let RecurrenceDims { units, outputs, .. } = self.kernels.dims;
        let width = self.kernels.dims.width();
        let running = (0..self.rows).filter(|&row| input.is_running(row));
        let input_of = |row: usize| &input.sums[row * input.pitch..][..width];
        let resets_first = self.kernels.kind == Cell::Gru { reset_after: false };

        let mut sums = MatMut::new(self.memory.sums, self.rows, width);
        let sums = sums.block(0..self.rows, 0..if resets_first { width - units } else { width });
        self.parameters.weights.multiply(
            self.executor,
            input.step,
            self.memory.hidden,
            self.parameters.bias,
            sums,
        );
        for row in running.clone() {
            match self.kernels.kind {
                Cell::Rnn => self.rnn(row, input_of(row)),
                Cell::Gru { reset_after } => self.gru_gates(row, input_of(row), reset_after),
                Cell::Lstm(coupling) => self.lstm(row, input_of(row), coupling),
            }
        }

        if let Some(weights) = self.parameters.later_weights {
            let Self { parameters, memory, rows, executor, .. } = self;
            if resets_first {
                let bias = parameters.bias.map(|bias| &bias[width - units..]);
                let mut sums = MatMut::new(memory.sums, *rows, width);
                weights.multiply(
                    *executor,
                    input.step,
                    memory.later_input,
                    bias,
                    sums.block(0..*rows, width - units..width),
                );
                running.clone().for_each(|row| self.gru_candidate(row, input_of(row)));
            } else {
                let projected = MatMut::new(memory.projected, *rows, outputs);
                weights.multiply(
                    *executor,
                    input.step,
                    memory.later_input,
                    parameters.projection_bias,
                    projected,
                );
                for row in running.clone() {
                    row_of(memory.hidden, row, outputs).copy_from_slice(row_of(
                        memory.projected,
                        row,
                        outputs,
                    ));
                }
            }
        }
        for row in running {
            let hidden = row_of(self.memory.hidden, row, outputs);
            self.kernels.finish_hidden.apply(self.kernels.isa, hidden, self.memory.terms);
        }
    }

    fn rnn(&mut self, row: usize, input: &[f32]) {
        let Self { kernels, memory, .. } = self;
        let sums = row_of(memory.sums, row, input.len());
        add(kernels.isa, sums, input);
        kernels.candidate_activation.apply_to(
            kernels.isa,
            sums,
            row_of(memory.hidden, row, input.len()),
            memory.terms,
        );
    }

    /// A GRU's update and reset gates, and all that follows them before another product is needed.
    fn gru_gates(&mut self, row: usize, input: &[f32], reset_after: bool) {
        let Self { kernels, memory, .. } = self;
        let (isa, units) = (kernels.isa, kernels.dims.units);
        let (gates, candidate) = row_of(memory.sums, row, input.len()).split_at_mut(2 * units);
        add(isa, gates, input);
        kernels.gate_activation.apply(isa, gates, memory.terms);
        let reset = &gates[units..];
        if reset_after {
            multiply(isa, candidate, reset);
            self.gru_candidate(row, input);
        } else {
            let reset_hidden = row_of(memory.later_input, row, units);
            reset_hidden.copy_from_slice(row_of(memory.hidden, row, units));
            multiply(isa, reset_hidden, reset);
        }
    }

    /// The rest of a GRU's step, once the candidate's sums hold its recurrent product.
    fn gru_candidate(&mut self, row: usize, input: &[f32]) {
        let Self { kernels, memory, .. } = self;
        let (isa, units) = (kernels.isa, kernels.dims.units);
        let (gates, candidate) = row_of(memory.sums, row, input.len()).split_at_mut(2 * units);
        add(isa, candidate, &input[2 * units..]);
        kernels.candidate_activation.apply(isa, candidate, memory.terms);
        update_hidden(isa, row_of(memory.hidden, row, units), &gates[..units], candidate);
    }

    /// An LSTM's step, up to any projection.
    fn lstm(&mut self, row: usize, input: &[f32], coupling: Coupling) {
        const ONE_MINUS: Function = Function::Linear { scale: -1.0, offset: 1.0 };

        let Self { kernels, parameters, memory, .. } = self;
        let isa = kernels.isa;
        let RecurrenceDims { gates, units, .. } = kernels.dims;
        let sums = row_of(memory.sums, row, input.len());
        let cell = row_of(memory.cell, row, units);
        let results =
            if parameters.later_weights.is_some() { &mut memory.later_input } else { &mut memory.hidden };
        let result = row_of(results, row, units);
        let is_plain = parameters.peepholes.is_none() && parameters.norm_scale.is_none();
        if let Some(bounds) = kernels.standard_bounds.filter(|_| is_plain) {
            return standard_lstm(isa, cell, sums, input, bounds, result);
        }

        add(isa, sums, input);
        if is_plain {
            // One pass then activates all gates but the candidate.
            let (gates, candidate) = sums.split_at_mut(input.len() - units);
            kernels.gate_activation.apply(isa, gates, memory.terms);
            kernels.candidate_activation.apply(isa, candidate, memory.terms);
        } else {
            for gate in (0..gates).filter(|&gate| gate != Coupling::OUTPUT_GATE) {
                kernels.lstm_gate(
                    parameters,
                    gate,
                    row_of(sums, gate, units),
                    cell,
                    memory.spare,
                    memory.terms,
                );
            }
        }

        let gate = |gate: usize| &sums[gate * units..][..units];
        if coupling != Coupling::Separate {
            unary::map(isa, ONE_MINUS, gate(0), memory.spare);
        }
        let (input_gate, forget_gate) = match coupling {
            Coupling::Separate => (gate(0), gate(Coupling::FORGET_GATE)),
            Coupling::ForgetFromInput => (gate(0), &*memory.spare),
            Coupling::InputFromForget => (&*memory.spare, gate(0)),
        };
        update_cell(isa, cell, forget_gate, input_gate, gate(gates - 1));
        kernels.finish_cell.apply(isa, cell, memory.terms);

        let output_gate = row_of(sums, Coupling::OUTPUT_GATE, units);
        if !is_plain {
            kernels.lstm_gate(
                parameters,
                Coupling::OUTPUT_GATE,
                output_gate,
                cell,
                memory.spare,
                memory.terms,
            );
        }
        kernels.output_activation.apply_to(isa, cell, result, memory.terms);
        multiply(isa, result, output_gate);
    }
}

impl CellKernels {
    /// Turns the sums of one of an LSTM's gates into its values, by way of its peephole and its normalisation.
    fn lstm_gate(
        &self,
        parameters: &Parameters<'_>,
        gate: usize,
        sums: &mut [f32],
        cell: &[f32],
        spare: &mut [f32],
        terms: &mut [f32],
    ) {
        let RecurrenceDims { gates, units, .. } = self.dims;
        let is_candidate = gate == gates - 1;
        if let Some(peepholes) = parameters.peepholes.filter(|_| !is_candidate) {
            add_products(self.isa, sums, &peepholes[gate * units..], cell);
        }
        let activation = if is_candidate { &self.candidate_activation } else { &self.gate_activation };
        if !self.normalized[gate] {
            return activation.apply(self.isa, sums, terms);
        }
        let [scale, bias] = [parameters.norm_scale, parameters.norm_bias]
            .map(|all| all.map(|all| &all[gate * units..][..units]));
        Normalization { len: units, epsilon: self.norm_epsilon, center: true, scale, bias }
            .rows(self.isa, sums, spare);
        activation.apply_to(self.isa, spare, sums, terms);
    }
}

/// See [`CellKernels::standard_bounds`].
fn standard_bounds(layer: &Recurrence) -> Option<Clamp> {
    let is = |formula: &Formula, op| formula.terms() == [Term::Argument, Term::Unary(op, Formula::ARGUMENT)];
    let is_standard = layer.cell == Cell::Lstm(Coupling::Separate)
        && is(&layer.gate_activation, UnaryOp::Sigmoid)
        && is(&layer.candidate_activation, UnaryOp::Tanh)
        && is(&layer.output_activation, UnaryOp::Tanh);
    let bounds = match *layer.finish_cell.terms() {
        [_] => Clamp::UNBOUNDED,
        [_, Term::Unary(UnaryOp::Clamp { min, max }, _)] => Clamp { min, max },
        _ => return None,
    };
    is_standard.then_some(bounds)
}

/// One row of a matrix whose rows have `len` elements.
#[inline]
fn row_of(matrix: &mut [f32], row: usize, len: usize) -> &mut [f32] {
    &mut matrix[row * len..][..len]
}
