//! The LSTM with 8-bit activations and a 16-bit cell, which matches LiteRT's `LstmStepInteger8x8_16` bit for bit.
//!
//! It becomes an [`IntegerLstm`], whose multipliers and tables are worked out here from the operator's scales. One
//! step computes, with the [fixed-point](super::fixed_point) formats on the right:
//!
//! ```text
//! sum    = weights * x + bias + recurrent_weights * hidden + peephole * cell      Q3.12, for each gate
//! gate   = sigmoid(sum), or tanh(sum) for the cell gate                           Q0.15
//! cell   = forget_gate * cell + input_gate * cell_gate                            i16, with a power of two as scale
//! result = output_gate * tanh(cell)                                               quantized i8
//! hidden = projection * result + projection_bias, or else the result itself       quantized i8
//! ```
//!
//! Each of a sum's three products is rounded to `Q3.12` by itself. The one with `x` does not depend on the
//! states, so it is computed for all steps at once.

use std::ops::RangeInclusive;

use inferrite_core::layer::{IntegerLstm, IntegerLstmOperands, MatMul};
use inferrite_core::lowering::Sequence;
use inferrite_core::quantized::QuantParams;
use inferrite_core::{
    DataType, ElementType, Quantization, StaticGraph, TensorInfo, ValueId, ensure, ensure_supported, invalid,
};

use super::fixed_point::{Multiplier, quant_params};
use super::lstm::{LstmGate, LstmInputs};
use super::{SEQUENCE, tables};
use crate::CoreResult;
use crate::ops::product::with_unit_scale;

/// The bits of an `i16` besides its sign, which are all fraction bits in a `Q0.15`.
const VALUE_BITS: u32 = IntegerLstm::GATE_BITS;

/// A gate's sum is a `Q3.12`.
const SUM_INTEGER_BITS: u32 = tables::SIGMOID_INTEGER_BITS;
const SUM_SCALE: f32 = 1.0 / (1 << (VALUE_BITS - SUM_INTEGER_BITS)) as f32;

/// The scale of the exact product of two `Q0.15`.
const GATE_PRODUCT_SCALE: f32 = 1.0 / (1 << (2 * VALUE_BITS)) as f32;

/// Only the operators that go one way have an integer form.
const POSITIONS: LstmInputs = LstmInputs::UNIDIRECTIONAL;

/// What the lowering needs to know of the operator, besides its inputs.
pub struct IntegerForm {
    pub sequence: Sequence,
    pub cell_clip: Option<f32>,
    pub projection_clip: Option<f32>,
    /// The type of a step's result before any projection.
    pub unprojected_type: ElementType,
    pub cell_integer_bits: u32,
}

/// The integer bits of a cell state, if it is an `i16` whose scale is a power of two that `tanh` has a table for.
pub fn cell_integer_bits(cell: &TensorInfo) -> Option<u32> {
    /// How far the logarithm of a scale may be from a whole number, as in LiteRT.
    const TOLERANCE: f32 = 1e-3;

    if cell.dtype() != DataType::I16 {
        return None;
    }
    let exact_bits = QuantParams::of(cell)?.scale.log2() + VALUE_BITS as f32;
    (0..=tables::MAX_INTEGER_BITS).find(|&bits| (exact_bits - bits as f32).abs() < TOLERANCE)
}

/// The operator's inputs in a plan's graph.
#[derive(Clone, Copy)]
struct LstmOperands<'a>(&'a [Option<ValueId>]);

impl LstmOperands<'_> {
    fn get(self, position: usize) -> Option<ValueId> {
        self.0.get(position).copied().flatten()
    }

    fn required(self, position: usize) -> CoreResult<ValueId> {
        self.get(position).ok_or_else(|| invalid!("input {position} is missing"))
    }

    /// Whether the input gate is coupled to the forget gate, and so has no weights.
    fn is_coupled(self) -> bool {
        self.get(POSITIONS.weights(LstmGate::Input)).is_none()
    }

    /// The gates that have weights, in the layer's order.
    fn gates(self) -> &'static [LstmGate] {
        use LstmGate::*;
        if self.is_coupled() { &[Forget, Output, Cell] } else { &[Input, Output, Forget, Cell] }
    }

    /// One input for each of those gates.
    fn of_gates(self, position: fn(LstmInputs, LstmGate) -> usize) -> Vec<Option<ValueId>> {
        self.gates().iter().map(|&gate| self.get(position(POSITIONS, gate))).collect()
    }
}

impl IntegerForm {
    /// Takes the operator's inputs, and gives every step's output, the last hidden state and the last cell state.
    pub fn lower(&self, graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> CoreResult<Vec<ValueId>> {
        let given = LstmOperands(inputs);
        let given_x = given.required(SEQUENCE)?;
        let [hidden, cell] = [given.required(POSITIONS.hidden())?, given.required(POSITIONS.cell())?];
        let [hidden_params, cell_params] = [quant_params(graph, hidden)?, quant_params(graph, cell)?];
        let result_params =
            QuantParams::at(&self.unprojected_type, 0).ok_or_else(|| invalid!("the result has no scale"))?;

        let x = self.sequence.to_time_major(graph, given_x)?;
        let input = Matrix::join(graph, &given.of_gates(LstmInputs::weights))?;
        let input_weights = graph.reinterpret(input.weights, &with_unit_scale(DataType::I8)?)?;
        let bias = input.bias(graph, &given.of_gates(LstmInputs::bias))?;
        let sums =
            graph.layer_as(MatMul::FULLY_CONNECTED, [x, input_weights, bias], &DataType::I32.into())?;

        let recurrent = Matrix::join(graph, &given.of_gates(LstmInputs::recurrent_weights))?;
        let [_, batch, _] = graph.dim_extents(x)?;
        let units = recurrent.rows_each;
        let [_, outputs] = graph.dims(recurrent.weights)?;
        // A file may declare a state as a vector.
        let state = |graph: &mut StaticGraph, state: ValueId, width: usize| {
            let stored = graph.strip_quantization(state)?;
            graph.reshape(stored, &[batch, width.into()])
        };
        let mut operands = IntegerLstmOperands::new(
            sums,
            input.multipliers(graph, quant_params(graph, x)?.scale, SUM_SCALE)?,
            recurrent.weights,
            recurrent.multipliers(graph, hidden_params.scale, SUM_SCALE)?,
            multipliers(graph, units, |_| GATE_PRODUCT_SCALE / result_params.scale)?,
            state(graph, hidden, outputs)?,
            state(graph, cell, units)?,
            graph.constant(tables::sigmoid()?),
            graph.constant(tables::tanh(SUM_INTEGER_BITS)?),
            graph.constant(tables::tanh(self.cell_integer_bits)?),
        );
        add_peepholes(graph, given, units, cell_params.scale, &mut operands)?;
        if let weights @ Some(_) = given.get(POSITIONS.projection()) {
            let projection = Matrix::join(graph, &[weights])?;
            operands.projection = Some(projection.weights);
            operands.projection_bias =
                Some(projection.bias(graph, &[given.get(POSITIONS.projection_bias())])?);
            operands.projection_multipliers =
                Some(projection.multipliers(graph, result_params.scale, hidden_params.scale)?);
        }

        let projection_range = clipped_range(self.projection_clip, hidden_params.scale, i8::MAX.into());
        let layer = IntegerLstm {
            coupled: given.is_coupled(),
            cell_integer_bits: self.cell_integer_bits,
            cell_range: clipped_range(self.cell_clip, cell_params.scale, i16::MAX),
            projection_range: *projection_range.start() as i8..=*projection_range.end() as i8,
            hidden_zero_point: byte_zero_point(hidden_params)?,
            result_zero_point: byte_zero_point(result_params)?,
        };
        let mut results = graph.node(layer.into(), operands.into_list(), &[])?;
        for (result, like) in results.iter_mut().zip([hidden, hidden, cell]) {
            *result = graph.reinterpret(*result, &graph.element_type(like))?;
        }
        results[0] = self.sequence.to_input_layout(graph, results[0], given_x)?;
        Ok(results)
    }
}

/// The weights of several gates, or of the projection, as one matrix of plain `i8`. Their scales differ, so those go
/// into its multipliers.
struct Matrix {
    weights: ValueId,
    /// The scales of each part.
    scales: Vec<Quantization>,
    /// The rows of each part.
    rows_each: usize,
}

impl Matrix {
    fn join(graph: &mut StaticGraph, parts: &[Option<ValueId>]) -> CoreResult<Self> {
        let mut stored = Vec::new();
        let mut scales = Vec::new();
        for part in parts {
            let part = part.ok_or_else(|| invalid!("a gate lacks weights"))?;
            scales.push(row_scales(graph.info(part))?);
            stored.push(graph.strip_quantization(part)?);
        }
        let shape = graph.shape(stored[0]);
        ensure!(stored.iter().all(|&part| graph.shape(part) == shape), "the gates' weights differ in shape");
        Ok(Self { weights: graph.concat(&stored, 0)?, scales, rows_each: shape[0] })
    }

    /// The stored integers of each part's bias, joined. One that is absent is zeros.
    fn bias(&self, graph: &mut StaticGraph, parts: &[Option<ValueId>]) -> CoreResult<ValueId> {
        let mut stored = Vec::new();
        for &part in parts {
            let part = part.map_or_else(|| graph.zeros(DataType::I32, &[self.rows_each]), Ok)?;
            stored.push(graph.strip_quantization(part)?);
        }
        let joined = graph.concat(&stored, 0)?;
        // The sums have 32 bits, and wrap as this cast does.
        if graph.dtype(joined) == DataType::I64 { graph.cast(joined, DataType::I32) } else { Ok(joined) }
    }

    /// What brings the product of each row with an input of `input_scale` to `output_scale`.
    fn multipliers(
        &self,
        graph: &mut StaticGraph,
        input_scale: f32,
        output_scale: f32,
    ) -> CoreResult<ValueId> {
        let scale = |row: usize| self.scales[row / self.rows_each].scale(row % self.rows_each);
        multipliers(graph, self.scales.len() * self.rows_each, |row| scale(row) * input_scale / output_scale)
    }
}

/// The scales of a matrix of weights, which has one or one for each row.
fn row_scales(weights: &TensorInfo) -> CoreResult<Quantization> {
    if weights.dtype() == DataType::I8
        && let [_, 1..=usize::MAX] = **weights.shape()
        && let Some(quantization) = weights.quantization()
        && matches!(quantization.axis(), None | Some(0))
    {
        return Ok(quantization.clone());
    }
    Err(invalid!("weights {weights} must be a quantized i8 matrix"))
}

/// A list of `count` multipliers as the layer takes it, for the factor at each position.
fn multipliers(graph: &mut StaticGraph, count: usize, factor: impl Fn(usize) -> f32) -> CoreResult<ValueId> {
    let mut refusal = None;
    let list =
        graph.computed(TensorInfo::new(DataType::I32, &[2, count])?, |index| {
            match Multiplier::new(factor(index % count)) {
                Ok(multiplier) if index < count => multiplier.mantissa.into(),
                Ok(multiplier) => multiplier.exponent.into(),
                Err(error) => {
                    refusal.get_or_insert(error);
                    0.0
                }
            }
        })?;
    refusal.map_or(Ok(list), Err)
}

/// Sets the peepholes and their multipliers, if any gate has them. Those of the other gates are zeros.
fn add_peepholes(
    graph: &mut StaticGraph,
    given: LstmOperands,
    units: usize,
    cell_scale: f32,
    operands: &mut IntegerLstmOperands<ValueId>,
) -> CoreResult<()> {
    let positions = given.gates().iter().filter_map(|&gate| POSITIONS.peephole(gate));
    let peepholes: Vec<_> = positions.map(|position| given.get(position)).collect();
    if peepholes.iter().all(Option::is_none) {
        return Ok(());
    }
    let mut stored = Vec::new();
    let mut factors = Vec::new();
    for peephole in peepholes {
        let Some(peephole) = peephole else {
            stored.push(graph.zeros(DataType::I16, &[units])?);
            factors.push(0.0);
            continue;
        };
        let fits_i16 = matches!(graph.dtype(peephole), DataType::I16 | DataType::I8 | DataType::U8);
        ensure_supported!(fits_i16, "the peephole {} must be i16", graph.info(peephole));
        factors.push(cell_scale * quant_params(graph, peephole)?.scale / SUM_SCALE);
        let plain = graph.strip_quantization(peephole)?;
        let plain = graph.cast(plain, DataType::I16)?;
        stored.push(graph.reshape(plain, &[units])?);
    }
    operands.peepholes = Some(graph.concat(&stored, 0)?);
    operands.peephole_multipliers =
        Some(multipliers(graph, factors.len() * units, |row| factors[row / units])?);
    Ok(())
}

fn byte_zero_point(params: QuantParams) -> CoreResult<i8> {
    i8::try_from(params.zero_point).map_err(|_| invalid!("the zero point {} is not an i8", params.zero_point))
}

/// The stored values that a clip leaves to a signed type with this `scale` and this `greatest` value.
///
/// As in LiteRT, a clip of less than one step counts as none.
fn clipped_range(clip: Option<f32>, scale: f32, greatest: i16) -> RangeInclusive<i16> {
    let steps = clip.map_or(0, |clip| (clip / scale) as i16).min(greatest);
    if steps > 0 { -steps..=steps } else { -greatest - 1..=greatest }
}
