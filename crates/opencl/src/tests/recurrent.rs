//! Recurrences at the sizes that take several launches or more than the local memory, and cases for `small.rs`.

use inferrite_core::layer::{
    Cell, Coupling, Direction, Formula, IntegerLstm, IntegerLstmOperands, Recurrence, RecurrenceOperands,
    UnaryOp,
};
use inferrite_core::{DataType, Result, Tensor};

use super::{BACKEND, Case};

/// An LSTM with a projection, whose states are small whole numbers, so that its results are exact.
pub(super) fn whole_lstm(steps: usize, units: usize, outputs: usize) -> Result<Case> {
    let signs = Formula::default().then(UnaryOp::Sign)?;
    let layer = Recurrence {
        gate_activation: signs.clone(),
        candidate_activation: signs.clone(),
        output_activation: signs,
        finish_hidden: Formula::clip(Some(2.0))?,
        finish_cell: Formula::clip(Some(3.0))?,
        ..Recurrence::new(Cell::Lstm(Coupling::Separate), Direction::Both)
    };
    let mut case = Case::new();
    let sums = case.input(DataType::F32, &[steps, 2, 8 * units])?;
    let operands = RecurrenceOperands {
        hidden: Some(case.input(DataType::F32, &[2, 2, outputs])?),
        cell: Some(case.input(DataType::F32, &[2, 2, units])?),
        lengths: Some(case.feed(Tensor::from_slice(&[2], &[steps as i32, steps as i32 / 2])?)),
        peepholes: Some(case.constant(DataType::F32, &[2, 3 * units])?),
        projection: Some(case.constant(DataType::F32, &[2, outputs, units])?),
        ..RecurrenceOperands::new(sums, case.constant(DataType::F32, &[2, 4 * units, outputs])?)
    };
    case.graph.node(layer.into(), operands.into_list(), &[])?;
    Ok(case)
}

/// The cells that have barriers of their own: a GRU that resets first, an LSTM that normalises, and an integer one.
pub(super) fn small_cells() -> Result<[Case; 3]> {
    use DataType::{F32, I8, I16, I32};

    let tanh = Formula::default().then(UnaryOp::Tanh)?;
    let bounded = |cell| Recurrence {
        gate_activation: tanh.clone(),
        candidate_activation: tanh.clone(),
        ..Recurrence::new(cell, Direction::Backward)
    };
    let [mut gru, mut lstm, mut integer] = [Case::new(), Case::new(), Case::new()];
    let operands = RecurrenceOperands::new(gru.input(F32, &[2, 1, 9])?, gru.constant(F32, &[1, 9, 3])?);
    gru.graph.node(bounded(Cell::Gru { reset_after: false }).into(), operands.into_list(), &[])?;

    let operands = RecurrenceOperands {
        peepholes: Some(lstm.constant(F32, &[1, 6])?),
        norm_scale: Some(lstm.constant(F32, &[1, 9])?),
        norm_bias: Some(lstm.constant(F32, &[1, 9])?),
        ..RecurrenceOperands::new(lstm.input(F32, &[2, 1, 9])?, lstm.constant(F32, &[1, 9, 3])?)
    };
    let layer = bounded(Cell::Lstm(Coupling::InputFromForget));
    lstm.graph.node(
        Recurrence { normalized: [true; 4], norm_epsilon: 1.0, ..layer }.into(),
        operands.into_list(),
        &[],
    )?;

    let ones = |case: &mut Case, count: usize| -> Result<_> {
        let mantissas_and_exponents = [[1 << 30].repeat(count), [1].repeat(count)].concat();
        Ok(case.feed(Tensor::from_slice::<i32>(&[2, count], &mantissas_and_exponents)?))
    };
    let table = integer.constant(I16, &[IntegerLstm::TABLE_LEN])?;
    let operands = IntegerLstmOperands {
        projection: Some(integer.constant(I8, &[2, 3])?),
        projection_multipliers: Some(ones(&mut integer, 2)?),
        projection_bias: Some(integer.constant(I32, &[2])?),
        ..IntegerLstmOperands::new(
            integer.input(I32, &[2, 1, 12])?,
            ones(&mut integer, 12)?,
            integer.constant(I8, &[12, 2])?,
            ones(&mut integer, 12)?,
            ones(&mut integer, 3)?,
            integer.input(I8, &[1, 2])?,
            integer.input(I16, &[1, 3])?,
            table,
            table,
            table,
        )
    };
    let layer = IntegerLstm {
        coupled: false,
        cell_integer_bits: 0,
        cell_range: i16::MIN..=i16::MAX,
        projection_range: i8::MIN..=i8::MAX,
        hidden_zero_point: 1,
        result_zero_point: -2,
    };
    integer.graph.node(layer.into(), operands.into_list(), &[])?;
    Ok([gru, lstm, integer])
}

#[test]
fn launches_hand_the_states_on() -> Result<()> {
    whole_lstm(700, 70, 70)?.check(&*BACKEND, 0.0)
}

#[test]
fn wide_gates_are_shared_through_global_memory() -> Result<()> {
    whole_lstm(3, 1500, 5)?.check(&*BACKEND, 0.0)
}
