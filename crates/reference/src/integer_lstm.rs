//! The LSTM in fixed-point arithmetic: one sequence at a time, step by step, with every rounding spelled out.

use inferrite_core::Result;
use inferrite_core::layer::{Coupling, IntegerLstm, IntegerLstmOperands, RecurrenceDims};

use crate::memory::try_collect;
use crate::tensor::{InputTensor, OutputTensor};

pub fn integer_lstm(
    layer: &IntegerLstm,
    inputs: &[Option<InputTensor>],
    [all_steps, last_hidden, last_cell]: &mut [OutputTensor; 3],
) -> Result<()> {
    let given = IntegerLstmOperands::from_list(inputs)?;
    let dims = layer.dims(given.sums.shape(), given.weights.shape());
    let RecurrenceDims { steps, batch, units, outputs, .. } = dims;
    let step_function = Step { layer, given, dims };
    last_hidden.bytes.copy_from_slice(given.hidden.bytes);
    last_cell.bytes.copy_from_slice(given.cell.bytes);

    for sequence in 0..batch {
        let hidden = &mut last_hidden.stored::<i8>()[sequence * outputs..][..outputs];
        let cell = &mut last_cell.stored::<i16>()[sequence * units..][..units];
        for step in 0..steps {
            let row = step * batch + sequence;
            step_function.advance(&given.sums.stored()[row * dims.width()..], hidden, cell)?;
            all_steps.stored::<i8>()[row * outputs..][..outputs].copy_from_slice(hidden);
        }
    }
    Ok(())
}

struct Step<'a> {
    layer: &'a IntegerLstm,
    given: IntegerLstmOperands<InputTensor<'a>>,
    dims: RecurrenceDims,
}

impl Step<'_> {
    /// Takes one step, given its row of the input's product.
    fn advance(&self, input: &[i32], hidden: &mut [i8], cell: &mut [i16]) -> Result<()> {
        let Self { layer, given, dims: RecurrenceDims { gates, units, .. } } = *self;
        let result = try_collect(cell.iter_mut().enumerate().map(|(unit, cell)| {
            let gate = |gate: usize, cell: i16| {
                let table = if gate == gates - 1 { given.candidate_table } else { given.gate_table };
                look_up(table, self.sum(gate * units + unit, input, hidden, cell))
            };
            let first = gate(0, *cell);
            let (input_gate, forget_gate) = if layer.coupled {
                (first ^ i32::from(i16::MAX), first)
            } else {
                (first, gate(Coupling::FORGET_GATE, *cell))
            };
            let kept = shift_away_from_zero((forget_gate * i32::from(*cell)).into(), IntegerLstm::GATE_BITS);
            let added = input_gate * gate(gates - 1, *cell);
            let added = shift_away_from_zero(added.into(), IntegerLstm::GATE_BITS + layer.cell_integer_bits);
            *cell = saturate(kept + added).clamp(*layer.cell_range.start(), *layer.cell_range.end());

            let product = gate(Coupling::OUTPUT_GATE, *cell) * look_up(given.cell_table, *cell);
            let result =
                rescale(product, given.result_multipliers, unit) + i64::from(layer.result_zero_point);
            result.clamp(i8::MIN.into(), i8::MAX.into()) as i8
        }))?;

        let (Some(projection), Some(multipliers), Some(bias)) =
            (given.projection, given.projection_multipliers, given.projection_bias)
        else {
            hidden.copy_from_slice(&result);
            return Ok(());
        };
        let range = &layer.projection_range;
        for (row, hidden) in hidden.iter_mut().enumerate() {
            let sum = dot(projection, row, &result, layer.result_zero_point)
                .wrapping_add(bias.stored::<i32>()[row]);
            let projected = rescale(sum, multipliers, row) + i64::from(layer.hidden_zero_point);
            *hidden = projected.clamp((*range.start()).into(), (*range.end()).into()) as i8;
        }
        Ok(())
    }

    /// The argument of the activation, for this row of the weights. `cell` is its unit's cell state.
    fn sum(&self, row: usize, input: &[i32], hidden: &[i8], cell: i16) -> i16 {
        let given = &self.given;
        let from_input = saturate(rescale(input[row], given.sum_multipliers, row));
        let product = dot(given.weights, row, hidden, self.layer.hidden_zero_point);
        let sum = saturate(i64::from(from_input) + rescale(product, given.weight_multipliers, row));
        match (given.peepholes, given.peephole_multipliers) {
            // The candidate's rows come last, and have no peepholes.
            (Some(peepholes), Some(multipliers)) if row < peepholes.info.elements() => {
                let product = i32::from(peepholes.stored::<i16>()[row]) * i32::from(cell);
                saturate(i64::from(sum) + rescale(product, multipliers, row))
            }
            _ => sum,
        }
    }
}

/// One row of a matrix, times a vector less its zero point.
fn dot(matrix: InputTensor, row: usize, vector: &[i8], zero_point: i8) -> i32 {
    let weights = &matrix.stored::<i8>()[row * vector.len()..];
    let terms =
        weights.iter().zip(vector).map(|(&w, &x)| i32::from(w) * (i32::from(x) - i32::from(zero_point)));
    terms.fold(0, i32::wrapping_add)
}

fn look_up(table: InputTensor, x: i16) -> i32 {
    table.stored::<i16>()[usize::from(x as u16)].into()
}

/// `x` times the multiplier at this position.
fn rescale(x: i32, multipliers: InputTensor, position: usize) -> i64 {
    let (mantissas, exponents) = multipliers.stored::<i32>().split_at(multipliers.shape()[1]);
    let exponent = exponents[position].clamp(*IntegerLstm::EXPONENTS.start(), *IntegerLstm::EXPONENTS.end());
    let product = (i128::from(x) * i128::from(mantissas[position])) << exponent.max(0);
    let high = (product + (1 << 30)) >> 31;
    shift_away_from_zero(high as i64, exponent.min(0).unsigned_abs())
}

/// `x / 2^bits`, with halves rounded away from zero.
fn shift_away_from_zero(x: i64, bits: u32) -> i64 {
    let half = (1 << bits) / 2;
    x.signum() * ((x.abs() + half) >> bits)
}

fn saturate(x: i64) -> i16 {
    x.clamp(i16::MIN.into(), i16::MAX.into()) as i16
}
