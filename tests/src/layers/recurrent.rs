//! Generators of recurrences.

use inferrite_core::layer::{
    BinaryOp, Cell, CompareOp, Coupling, Direction, Formula, IntegerLstm, IntegerLstmOperands, MatMul,
    Recurrence, RecurrenceOperands, Term, UnaryOp,
};
use inferrite_core::{DataType, ElementType, Quantization, Result, Tensor, TensorInfo, ValueId};

use crate::harness::{Case, Kind, Tolerance, Values};

struct Sizes {
    steps: usize,
    batch: usize,
    units: usize,
}

/// Mostly small. Some have enough steps for several blocks, enough sequences for several tasks of one thread, or
/// enough units for threads to share a product.
fn sizes(case: &mut Case) -> Sizes {
    let sizes = match case.below(8) {
        5 => Sizes { steps: case.range(97..=200), batch: case.range(1..=3), units: case.extent(9) },
        6 => Sizes { steps: case.range(1..=3), batch: case.extent(200), units: case.extent(9) },
        7 => Sizes { steps: case.range(1..=3), batch: case.pick(&[1, 1, 2]), units: case.range(200..=400) },
        _ => Sizes { steps: case.extent(12), batch: case.pick(&[1, 1, 2, 3, 7]), units: case.extent(70) },
    };
    if case.one_in(16) { Sizes { steps: 0, ..sizes } } else { sizes }
}

/// Mostly the `usual` function. All are continuous and bounded, so that rounding errors do not grow.
fn activation(case: &mut Case, usual: UnaryOp) -> Result<Formula> {
    let identity = Formula::default();
    match case.below(8) {
        5 => Formula::clip(Some(0.5))?.then(usual),
        6 => identity.then(UnaryOp::HardSigmoid { alpha: 0.2, beta: 0.5 }),
        7 => {
            // `x / (1 + |x|)` above zero, and `tanh` of that below.
            let mut formula = identity.then(UnaryOp::Abs)?;
            let magnitude = formula.result();
            let one = formula.push(Term::Number(1.0))?;
            let divisor = formula.push(Term::Binary(BinaryOp::Add, magnitude, one))?;
            let then = formula.push(Term::Binary(BinaryOp::Div, Formula::ARGUMENT, divisor))?;
            let otherwise = formula.push(Term::Unary(UnaryOp::Tanh, then))?;
            let condition = formula.push(Term::Compare(CompareOp::Greater, then, otherwise))?;
            formula.push(Term::Select { condition, then, otherwise })?;
            Ok(formula)
        }
        _ => identity.then(usual),
    }
}

fn descriptor(case: &mut Case) -> Result<Recurrence> {
    let cell = case.pick(&[
        Cell::Rnn,
        Cell::Gru { reset_after: false },
        Cell::Gru { reset_after: true },
        Cell::Lstm(Coupling::Separate),
        Cell::Lstm(Coupling::Separate),
        Cell::Lstm(Coupling::ForgetFromInput),
        Cell::Lstm(Coupling::InputFromForget),
    ]);
    let direction = case.pick(&[Direction::Forward, Direction::Backward, Direction::Both]);
    let finish_cell = Formula::clip(case.pick(&[None, None, Some(0.5)]))?;
    // Backends have kernels of their own for the usual activations.
    if case.one_in(3) {
        let tanh = Formula::default().then(UnaryOp::Tanh)?;
        return Ok(Recurrence {
            gate_activation: Formula::default().then(UnaryOp::Sigmoid)?,
            candidate_activation: tanh.clone(),
            output_activation: tanh,
            finish_cell,
            ..Recurrence::new(cell, direction)
        });
    }
    let normalizes = cell.is_lstm() && case.one_in(3);
    Ok(Recurrence {
        cell,
        direction,
        gate_activation: activation(case, UnaryOp::Sigmoid)?,
        candidate_activation: activation(case, UnaryOp::Tanh)?,
        output_activation: activation(case, UnaryOp::Tanh)?,
        finish_hidden: Formula::clip(case.pick(&[None, None, Some(0.25)]))?,
        finish_cell,
        normalized: std::array::from_fn(|_| normalizes && !case.one_in(4)),
        // A small one would magnify the errors of a gate whose few sums are nearly equal.
        norm_epsilon: 0.5,
    })
}

/// A recurrence, which in `f32` often has its input's product before it.
pub fn recurrence(case: &mut Case, kind: Kind) -> Result<()> {
    let element = case.element(kind, 1.0)?;
    let layer = descriptor(case)?;
    let Sizes { steps, batch, units } = sizes(case);
    let directions = layer.direction.count();
    let width = layer.cell.gates() * units;
    let is_lstm = layer.cell.is_lstm();
    let projects = is_lstm && case.one_in(3);
    let outputs = if projects { case.extent(2 * units) } else { units };

    let matrix = |case: &mut Case, dims: &[usize]| {
        let is_constant = !case.one_in(4);
        case.operand(
            is_constant,
            &element,
            dims,
            Values::within((dims[dims.len() - 1] as f64).sqrt().recip()),
        )
    };
    let optional = |case: &mut Case, is_possible: bool, dims: &[usize]| {
        (is_possible && case.flag()).then(|| case.any_operand(&element, dims, Values::UNIT)).transpose()
    };
    let sums = if kind == Kind::F32 && steps > 0 && case.flag() {
        let features = case.extent(40);
        let x = case.input(&element, &[steps, batch, features], Values::within(2.0))?;
        let weights = matrix(case, &[directions * width, features])?;
        let bias = optional(case, true, &[directions * width])?;
        case.graph.layer(MatMul::FULLY_CONNECTED, [Some(x), Some(weights), bias])?
    } else {
        case.input(&element, &[steps, batch, directions * width], Values::within(2.0))?
    };

    let mut operands = RecurrenceOperands::new(sums, matrix(case, &[directions, width, outputs])?);
    operands.bias = optional(case, true, &[directions, width])?;
    operands.hidden = optional(case, true, &[directions, batch, outputs])?;
    operands.cell = optional(case, is_lstm, &[directions, batch, units])?;
    if is_lstm && case.one_in(3) {
        operands.peepholes =
            Some(case.any_operand(&element, &[directions, width - units], Values::within(0.25))?);
    }
    if case.one_in(3) {
        let lengths = Values::Between(-1.5, steps as f64 + 2.0);
        operands.lengths = Some(case.input(&DataType::I32.into(), &[batch], lengths)?);
    }
    if layer.normalized.contains(&true) {
        operands.norm_scale = Some(case.any_operand(&element, &[directions, width], Values::UNIT)?);
        operands.norm_bias = Some(case.any_operand(&element, &[directions, width], Values::UNIT)?);
    }
    if projects {
        operands.projection = Some(matrix(case, &[directions, outputs, units])?);
        operands.projection_bias = optional(case, true, &[directions, outputs])?;
    }
    case.graph.node(layer.into(), operands.into_list(), &[])?;
    case.finish(Tolerance::products(1, element.dtype, case.precision))
}

/// An integer LSTM, which often has its input's product before it. Its tables are noise, so that a sum which is off by one changes the results entirely.
pub fn integer_lstm(case: &mut Case, _: Kind) -> Result<()> {
    use DataType::{I8, I16, I32};

    let layer = IntegerLstm {
        coupled: case.flag(),
        cell_integer_bits: case.pick(&[3, 0, 6, 15]),
        cell_range: case.pick(&[i16::MIN..=i16::MAX, -9000..=9000]),
        projection_range: case.pick(&[i8::MIN..=i8::MAX, -50..=50]),
        hidden_zero_point: case.zero_point(I8) as i8,
        result_zero_point: case.zero_point(I8) as i8,
    };
    let Sizes { steps, batch, units } = sizes(case);
    let width = layer.gates() * units;
    let projects = case.one_in(3);
    let outputs = if projects { case.extent(2 * units) } else { units };

    let full_range = |dtype: DataType| Values::Hostile(256f64.powi(dtype.size() as i32) / 2.0, &[]);
    let integers = |case: &mut Case, dtype: DataType, dims: &[usize]| {
        let is_constant = !case.one_in(4);
        case.operand(is_constant, &ElementType::from(dtype), dims, full_range(dtype))
    };
    let sums = if steps > 0 && case.flag() {
        let features = case.extent(40);
        let x_type = case.quantized_type(I8, 1.0)?;
        let weights_type =
            ElementType::quantized(I8, Quantization::per_tensor(1.0, case.pick(&[0, 0, 0, 3]))?);
        let x = case.input(&x_type, &[steps, batch, features], Values::UNIT)?;
        let weights = case.constant(&weights_type, &[width, features], Values::UNIT)?;
        let bias = case
            .flag()
            .then(|| case.constant(&I32.into(), &[width], Values::Hostile(1e4, &[])))
            .transpose()?;
        case.graph.layer_as(MatMul::FULLY_CONNECTED, [Some(x), Some(weights), bias], &I32.into())?
    } else {
        case.input(&I32.into(), &[steps, batch, width], Values::Hostile(1e5, &[]))?
    };
    let mut operands = IntegerLstmOperands::new(
        sums,
        multipliers(case, width, -2)?,
        integers(case, I8, &[width, outputs])?,
        multipliers(case, width, -2)?,
        multipliers(case, units, -22)?,
        integers(case, I8, &[batch, outputs])?,
        integers(case, I16, &[batch, units])?,
        integers(case, I16, &[IntegerLstm::TABLE_LEN])?,
        integers(case, I16, &[IntegerLstm::TABLE_LEN])?,
        integers(case, I16, &[IntegerLstm::TABLE_LEN])?,
    );
    if case.flag() {
        operands.peepholes = Some(integers(case, I16, &[width - units])?);
        operands.peephole_multipliers = Some(multipliers(case, width - units, -16)?);
    }
    if projects {
        operands.projection = Some(integers(case, I8, &[outputs, units])?);
        operands.projection_multipliers = Some(multipliers(case, outputs, -8)?);
        operands.projection_bias = Some(case.constant(&I32.into(), &[outputs], Values::Hostile(1e4, &[]))?);
    }
    case.graph.node(layer.into(), operands.into_list(), &[])?;
    case.finish(Tolerance::EXACT)
}

/// Adds multipliers whose exponents are mostly near this one. Some mantissas are a power of two, which makes ties.
fn multipliers(case: &mut Case, count: usize, exponent: i32) -> Result<ValueId> {
    let mut noise = case.noise();
    let list = Tensor::from_fn(TensorInfo::new(DataType::I32, &[2, count])?, |index| {
        let is_unusual = noise() < 0.1;
        match (index < count, is_unusual) {
            (true, false) => (1.0 + (2.0 * noise() - 1.0).max(0.0)) * f64::from(1 << 30),
            (true, true) => (2.0 * noise() - 1.0) * f64::from(i32::MAX),
            (false, false) => f64::from(exponent) + (5.0 * noise()).floor() - 2.0,
            (false, true) => 80.0 * noise() - 40.0,
        }
    })?;
    Ok(case.graph.constant(list))
}
