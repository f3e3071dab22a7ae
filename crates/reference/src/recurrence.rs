//! LSTMs, GRUs and plain RNNs on floats: one sequence in one direction at a time, step by step.

use inferrite_core::Result;
use inferrite_core::layer::{Cell, Coupling, Formula, Recurrence, RecurrenceDims, RecurrenceOperands, Term};

use crate::memory::{try_collect, try_zeros};
use crate::number::WideNumber;
use crate::product::dot;
use crate::tensor::{InputTensor, OutputTensor};

/// `results` are the hidden state of each step, the last one and, for an LSTM, the last cell state.
pub fn recurrence(
    layer: &Recurrence,
    inputs: &[Option<InputTensor>],
    results: &mut [OutputTensor],
) -> Result<()> {
    let given = RecurrenceOperands::from_list(inputs)?;
    let dims = layer.dims(given.sums.shape(), given.weights.shape());
    let RecurrenceDims { steps, batch, directions, units, outputs, .. } = dims;
    let mut input = try_zeros(dims.width())?;
    let zeros = try_zeros::<f64>(outputs)?;

    for direction in 0..directions {
        let step_function = Step::new(layer, &given, dims, direction)?;
        for sequence in 0..batch {
            let state_row = direction * batch + sequence;
            let mut hidden = row_or_zeros(given.hidden, state_row, outputs)?;
            let mut cell = row_or_zeros(given.cell, state_row, units)?;
            let length =
                given.lengths.map_or(steps, |lengths| lengths.stored::<i32>()[sequence].max(0) as usize);
            for index in 0..steps {
                let step = if layer.direction.is_backward(direction) { steps - 1 - index } else { index };
                if step < length {
                    given
                        .sums
                        .read(((step * batch + sequence) * directions + direction) * input.len(), &mut input);
                    hidden = step_function.next_hidden(&input, &hidden, &mut cell)?;
                }
                let output = if step < length { &hidden } else { &zeros };
                results[0].write((step * directions * batch + state_row) * outputs, output);
            }
            results[1].write(state_row * outputs, &hidden);
            if layer.cell.is_lstm() {
                results[2].write(state_row * units, &cell);
            }
        }
    }
    Ok(())
}

/// One row of an optional input, whose rows have `len` elements.
fn row_or_zeros(input: Option<InputTensor>, row: usize, len: usize) -> Result<Vec<f64>> {
    let mut numbers = try_zeros(len)?;
    if let Some(input) = input {
        input.read(row * len, &mut numbers);
    }
    Ok(numbers)
}

/// The parameters of one direction.
struct Step<'a> {
    layer: &'a Recurrence,
    dims: RecurrenceDims,
    weights: Vec<f64>,
    bias: Vec<f64>,
    peepholes: Option<Vec<f64>>,
    norm_scale: Vec<f64>,
    norm_bias: Vec<f64>,
    projection: Option<Vec<f64>>,
    projection_bias: Vec<f64>,
}

impl<'a> Step<'a> {
    fn new(
        layer: &'a Recurrence,
        given: &RecurrenceOperands<InputTensor>,
        dims: RecurrenceDims,
        direction: usize,
    ) -> Result<Self> {
        let RecurrenceDims { units, outputs, .. } = dims;
        let width = dims.width();
        let part = |input, len| row_or_zeros(input, direction, len);
        Ok(Self {
            layer,
            dims,
            weights: part(Some(given.weights), width * outputs)?,
            bias: part(given.bias, width)?,
            peepholes: given.peepholes.map(|input| part(Some(input), width - units)).transpose()?,
            norm_scale: part(given.norm_scale, width)?,
            norm_bias: part(given.norm_bias, width)?,
            projection: given.projection.map(|input| part(Some(input), outputs * units)).transpose()?,
            projection_bias: part(given.projection_bias, outputs)?,
        })
    }

    /// Takes one step, given its row of the input's product. An LSTM also updates `cell`.
    fn next_hidden(&self, input: &[f64], hidden: &[f64], cell: &mut [f64]) -> Result<Vec<f64>> {
        let next = match self.layer.cell {
            Cell::Rnn => self.gate(0, input, hidden, cell)?,
            Cell::Gru { reset_after } => self.gru(reset_after, input, hidden)?,
            Cell::Lstm(coupling) => self.lstm(coupling, input, hidden, cell)?,
        };
        try_collect(next.into_iter().map(|x| evaluate(&self.layer.finish_hidden, x)))
    }

    fn gru(&self, reset_after: bool, input: &[f64], hidden: &[f64]) -> Result<Vec<f64>> {
        let units = self.dims.units;
        let update = self.gate(0, input, hidden, &[])?;
        let reset = self.gate(1, input, hidden, &[])?;
        let reset_hidden = try_collect(reset.iter().zip(hidden).map(|(reset, hidden)| reset * hidden))?;
        try_collect((0..units).map(|unit| {
            let row = 2 * units + unit;
            let product = if reset_after {
                reset[unit] * self.product(row, hidden)
            } else {
                self.product(row, &reset_hidden)
            };
            let candidate = evaluate(&self.layer.candidate_activation, input[row] + product);
            update[unit] * (hidden[unit] - candidate) + candidate
        }))
    }

    fn lstm(&self, coupling: Coupling, input: &[f64], hidden: &[f64], cell: &mut [f64]) -> Result<Vec<f64>> {
        let RecurrenceDims { gates, units, outputs, .. } = self.dims;
        let first = self.gate(0, input, hidden, cell)?;
        let complement = try_collect(first.iter().map(|x| 1.0 - x))?;
        let (input_gate, forget_gate) = match coupling {
            Coupling::Separate => (first, self.gate(Coupling::FORGET_GATE, input, hidden, cell)?),
            Coupling::ForgetFromInput => (first, complement),
            Coupling::InputFromForget => (complement, first),
        };
        let candidate = self.gate(gates - 1, input, hidden, cell)?;
        for (unit, cell) in cell.iter_mut().enumerate() {
            *cell = evaluate(
                &self.layer.finish_cell,
                forget_gate[unit] * *cell + input_gate[unit] * candidate[unit],
            );
        }

        let mut result = self.gate(Coupling::OUTPUT_GATE, input, hidden, cell)?;
        for (result, &cell) in result.iter_mut().zip(&*cell) {
            *result *= evaluate(&self.layer.output_activation, cell);
        }
        let Some(projection) = &self.projection else { return Ok(result) };
        try_collect(
            (0..outputs)
                .map(|row| dot(&projection[row * units..][..units], &result) + self.projection_bias[row]),
        )
    }

    /// The value of the gate at this position.
    fn gate(&self, gate: usize, input: &[f64], hidden: &[f64], cell: &[f64]) -> Result<Vec<f64>> {
        let RecurrenceDims { gates, units, .. } = self.dims;
        let is_candidate = gate == gates - 1;
        let rows = gate * units..(gate + 1) * units;
        let mut sums = try_collect(rows.clone().map(|row| input[row] + self.product(row, hidden)))?;
        if let Some(peepholes) = self.peepholes.as_ref().filter(|_| !is_candidate) {
            for ((sum, row), cell) in sums.iter_mut().zip(rows.clone()).zip(cell) {
                *sum += peepholes[row] * cell;
            }
        }
        if self.layer.normalized[gate] {
            let mean = sums.iter().sum::<f64>() / units as f64;
            let variance = sums.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / units as f64;
            let deviation = (variance + f64::from(self.layer.norm_epsilon)).sqrt();
            for (sum, row) in sums.iter_mut().zip(rows) {
                *sum = (*sum - mean) / deviation * self.norm_scale[row] + self.norm_bias[row];
            }
        }
        let activation =
            if is_candidate { &self.layer.candidate_activation } else { &self.layer.gate_activation };
        sums.iter_mut().for_each(|sum| *sum = evaluate(activation, *sum));
        Ok(sums)
    }

    /// One row of the weights times a state, plus its bias.
    fn product(&self, row: usize, state: &[f64]) -> f64 {
        dot(&self.weights[row * state.len()..][..state.len()], state) + self.bias[row]
    }
}

fn evaluate(formula: &Formula, argument: f64) -> f64 {
    let mut values = [0.0; Formula::MAX_TERMS];
    for (position, &term) in formula.terms().iter().enumerate() {
        values[position] = match term {
            Term::Argument => argument,
            Term::Number(number) => number.into(),
            Term::Unary(op, x) => op.apply(values[x]),
            Term::Binary(op, a, b) => values[a].binary(op, values[b]),
            Term::Compare(op, a, b) => op.apply(values[a], values[b]).into(),
            Term::Select { condition, then, otherwise } => {
                values[if values[condition] != 0.0 { then } else { otherwise }]
            }
        };
    }
    values[formula.result()]
}
