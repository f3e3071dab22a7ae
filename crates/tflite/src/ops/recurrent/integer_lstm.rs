//! The LSTM with 8-bit activations and a 16-bit cell, which matches LiteRT's `LstmStepInteger8x8_16` bit for bit.
//!
//! It is unrolled over time, into layers on `i64` tensors that hold [fixed-point](super::fixed_point) numbers. One
//! step computes, with the formats on the right:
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

use inferrite_core::layer::MatMul;
use inferrite_core::lowering::Sequence;
use inferrite_core::quantized::QuantParams;
use inferrite_core::{
    DataType, ElementType, Error, ErrorKind, Layer, StaticGraph, TensorInfo, ValueId, ensure,
    ensure_supported, invalid,
};

use super::fixed_point::{
    FixedPointMultiplier, I16_RANGE, clamp, from_stored_i64, multiply, one_minus, quant_params,
    saturating_add, sigmoid, store_quantized, stored_as_i64, tanh,
};
use super::lstm::{LstmGate, LstmInputs};
use super::{SEQUENCE, tables};
use crate::CoreResult;
use crate::operator::reinterpret_or_convert;
use crate::ops::product::with_unit_scale;

/// The bits of an `i16` besides its sign, which are all fraction bits in a `Q0.15`.
const VALUE_BITS: u32 = 15;

/// A gate's sum is a `Q3.12`.
const SUM_INTEGER_BITS: u32 = tables::SIGMOID_INTEGER_BITS;
const SUM_SCALE: f32 = 1.0 / (1 << (VALUE_BITS - SUM_INTEGER_BITS)) as f32;

/// The scale of the exact product of two `Q0.15`.
const GATE_PRODUCT_SCALE: f32 = 1.0 / (1 << (2 * VALUE_BITS)) as f32;

/// The most rows that weights may have. Each row has a multiplier, and those are worked out for every plan.
const MAX_UNITS: usize = 1 << 16;

/// Only the operators that go one way have an integer form.
const POSITIONS: LstmInputs = LstmInputs::UNIDIRECTIONAL;

/// What the lowering needs to know of the operator, besides its inputs.
pub struct IntegerLstm {
    /// Whether a sequence is `[steps, batch, inputs]`, and not `[batch, steps, inputs]`.
    pub time_major: bool,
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

    /// The gates that have weights: all four, or three if the input gate is coupled to the forget gate.
    fn weighted_gates(self) -> &'static [LstmGate] {
        let is_coupled = self.get(POSITIONS.weights(LstmGate::Input)).is_none();
        if is_coupled { &LstmGate::ALL[1..] } else { &LstmGate::ALL }
    }
}

/// The states between two steps, each with a row for each sequence of the batch.
#[derive(Clone, Copy)]
struct LstmStates {
    hidden: ValueId,
    cell: ValueId,
}

impl IntegerLstm {
    /// Takes the operator's inputs, and gives every step's output, the last hidden state and the last cell state.
    pub fn lower(&self, graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> CoreResult<Vec<ValueId>> {
        let operands = LstmOperands(inputs);
        let x = operands.required(SEQUENCE)?;
        let x_shape = graph.shape(x);
        let (x, [steps, batch, width]) = match *x_shape {
            [batch, width] => (x, [1, batch, width]),
            [steps, batch, width] if self.time_major => (x, [steps, batch, width]),
            [batch, steps, width] => (graph.transpose(x, &[1, 0, 2])?, [steps, batch, width]),
            _ => return Err(invalid!("the input's shape {x_shape} must have two or three axes")),
        };
        ensure_supported!(steps > 0, "an empty sequence is not supported");
        check_fixed_limit(steps, "steps", Sequence::MAX_STEPS)?;
        // A file may declare a state as a vector.
        let as_rows = Layer::Reshape(vec![batch as i64, -1]);
        let hidden = graph.layer(as_rows.clone(), [operands.required(POSITIONS.hidden())?])?;
        let cell = graph.layer(as_rows, [operands.required(POSITIONS.cell())?])?;
        let step = LstmStep::new(graph, self, operands, LstmStates { hidden, cell })?;
        let input_sums = input_sums(graph, operands, x, steps * batch, width)?;

        let cell_type = graph.element_type(cell);
        let mut states = LstmStates { hidden, cell: stored_as_i64(graph, cell)? };
        let mut outputs = Vec::new();
        for time in 0..steps {
            let sums = graph.slice(input_sums, 0, time * batch..(time + 1) * batch)?;
            states = step.apply(graph, sums, states)?;
            outputs.push(states.hidden);
        }

        let mut y = graph.layer(Layer::Concat(0), outputs)?;
        if x_shape.rank() == 3 {
            y = graph.layer(Layer::Reshape(vec![steps as i64, batch as i64, -1]), [y])?;
            if !self.time_major {
                y = graph.transpose(y, &[1, 0, 2])?;
            }
        }
        Ok(vec![y, states.hidden, from_stored_i64(graph, states.cell, &cell_type)?])
    }
}

/// `weights * x + bias` of all gates side by side, for each of the `rows` of a time-major `x`.
fn input_sums(
    graph: &mut StaticGraph,
    operands: LstmOperands,
    x: ValueId,
    rows: usize,
    width: usize,
) -> CoreResult<ValueId> {
    let parameters = |&gate| WeightsAndBias {
        weights: operands.get(POSITIONS.weights(gate)),
        bias: operands.get(POSITIONS.bias(gate)),
    };
    let gates: Vec<_> = operands.weighted_gates().iter().map(parameters).collect();
    let product = ScaledMatMul::new(graph, &gates, quant_params(graph, x)?.scale, SUM_SCALE)?;
    let x = graph.reshape(x, &[rows, width])?;
    let sums = product.apply(graph, x)?;
    clamp(graph, sums, &I16_RANGE)
}

/// The parameters of one gate's product, or of the projection, as the operator has them.
struct WeightsAndBias {
    weights: Option<ValueId>,
    bias: Option<ValueId>,
}

/// A product with exact `i32` sums, which are then brought to a common scale.
struct ScaledMatMul {
    /// The rows of several matrices, so that one layer serves all gates.
    weights: ValueId,
    bias: Option<ValueId>,
    to_output_scale: FixedPointMultiplier,
}

impl ScaledMatMul {
    fn new(
        graph: &mut StaticGraph,
        parts: &[WeightsAndBias],
        input_scale: f32,
        output_scale: f32,
    ) -> CoreResult<Self> {
        // The matrices can be joined only if they have one type. So their scales move into the multiplier.
        let unscaled = with_unit_scale(DataType::I8)?;
        let mut matrices = Vec::new();
        let mut biases = Vec::new();
        let mut factors = Vec::new();
        for part in parts {
            let weights = part.weights.ok_or_else(|| invalid!("a gate lacks weights"))?;
            let scales = row_scales(graph.info(weights))?;
            factors.extend(scales.iter().map(|scale| scale * input_scale / output_scale));
            matrices.push(graph.reinterpret(weights, &unscaled)?);
            biases.push(match part.bias {
                Some(bias) => graph.strip_quantization(bias)?,
                None => graph.zeros(DataType::I32, &[scales.len()])?,
            });
        }
        let weights = graph.layer(Layer::Concat(0), matrices)?;
        let has_bias = parts.iter().any(|part| part.bias.is_some());
        let bias = if has_bias { Some(graph.layer(Layer::Concat(0), biases)?) } else { None };
        Ok(Self { weights, bias, to_output_scale: FixedPointMultiplier::new(graph, &factors)? })
    }

    fn apply(&self, graph: &mut StaticGraph, x: ValueId) -> CoreResult<ValueId> {
        let operands = [Some(x), Some(self.weights), self.bias];
        let sums = graph.layer_as(MatMul::FULLY_CONNECTED, operands, &DataType::I32.into())?;
        self.to_output_scale.apply(graph, sums)
    }
}

/// The scale of each row of a matrix of weights.
fn row_scales(weights: &TensorInfo) -> CoreResult<Vec<f32>> {
    if weights.dtype() == DataType::I8
        && let [rows, 1..=usize::MAX] = **weights.shape()
        && let Some(quantization) = weights.quantization()
        && matches!(quantization.axis(), None | Some(0))
    {
        check_fixed_limit(rows, "rows of weights", MAX_UNITS)?;
        return Ok((0..rows).map(|row| quantization.scale(row)).collect());
    }
    Err(invalid!("weights {weights} must be a quantized i8 matrix"))
}

/// Fails if a model has more of `what` than a limit that no option raises.
fn check_fixed_limit(count: usize, what: &str, max: usize) -> CoreResult<()> {
    if count > max {
        return Err(Error::new(ErrorKind::Limit, format!("{count} {what} are above the limit of {max}")));
    }
    Ok(())
}

/// A gate's factors on the cell state.
struct Peephole {
    weights: ValueId,
    to_sum_scale: FixedPointMultiplier,
}

/// The constants that every step uses.
struct LstmStep {
    /// The gates that have sums, in the order of their columns.
    weighted_gates: &'static [LstmGate],
    /// The width of the cell state, and of each gate.
    units: usize,
    recurrent: ScaledMatMul,
    /// By [`LstmGate`].
    peepholes: [Option<Peephole>; 4],
    cell_integer_bits: u32,
    cell_range: RangeInclusive<i16>,
    to_unprojected_scale: FixedPointMultiplier,
    unprojected_type: ElementType,
    projection: Option<ScaledMatMul>,
    projection_range: RangeInclusive<i16>,
}

impl LstmStep {
    fn new(
        graph: &mut StaticGraph,
        lstm: &IntegerLstm,
        operands: LstmOperands,
        initial: LstmStates,
    ) -> CoreResult<Self> {
        let hidden_scale = quant_params(graph, initial.hidden)?.scale;
        let cell_scale = quant_params(graph, initial.cell)?.scale;
        let unprojected_scale = QuantParams::at(&lstm.unprojected_type, 0)
            .ok_or_else(|| invalid!("the result has no scale"))?
            .scale;

        let mut peepholes = [const { None }; 4];
        for gate in LstmGate::ALL {
            if let Some(weights) = POSITIONS.peephole(gate).and_then(|position| operands.get(position)) {
                let factor = cell_scale * quant_params(graph, weights)?.scale / SUM_SCALE;
                peepholes[gate as usize] = Some(Peephole {
                    weights: stored_as_i64(graph, weights)?,
                    to_sum_scale: FixedPointMultiplier::new(graph, &[factor])?,
                });
            }
        }

        let mut projection = None;
        if let weights @ Some(_) = operands.get(POSITIONS.projection()) {
            let parameters = WeightsAndBias { weights, bias: operands.get(POSITIONS.projection_bias()) };
            projection = Some(ScaledMatMul::new(graph, &[parameters], unprojected_scale, hidden_scale)?);
        }

        let weighted_gates = operands.weighted_gates();
        let parameters =
            |&gate| WeightsAndBias { weights: operands.get(POSITIONS.recurrent_weights(gate)), bias: None };
        let recurrent: Vec<_> = weighted_gates.iter().map(parameters).collect();
        Ok(Self {
            weighted_gates,
            units: graph.shape(initial.cell)[1],
            recurrent: ScaledMatMul::new(graph, &recurrent, hidden_scale, SUM_SCALE)?,
            peepholes,
            cell_integer_bits: lstm.cell_integer_bits,
            cell_range: clipped_range(lstm.cell_clip, cell_scale, i16::MAX),
            to_unprojected_scale: FixedPointMultiplier::new(
                graph,
                &[GATE_PRODUCT_SCALE / unprojected_scale],
            )?,
            unprojected_type: lstm.unprojected_type.clone(),
            projection,
            projection_range: clipped_range(lstm.projection_clip, hidden_scale, i8::MAX.into()),
        })
    }

    /// The next states, given this step's rows of [`input_sums`]. The cell state is `i64`, before and after.
    fn apply(
        &self,
        graph: &mut StaticGraph,
        input_sums: ValueId,
        states: LstmStates,
    ) -> CoreResult<LstmStates> {
        let recurrent_sums = self.recurrent.apply(graph, states.hidden)?;
        let sums = saturating_add(graph, input_sums, recurrent_sums)?;
        let fits = graph.shape(sums)[1] == self.weighted_gates.len() * self.units;
        ensure!(fits, "the weights do not fit a cell of {} units", self.units);

        let forget_gate = self.gate(graph, LstmGate::Forget, sums, states.cell)?;
        let cell_gate = self.gate(graph, LstmGate::Cell, sums, states.cell)?;
        let input_gate = if self.weighted_gates.contains(&LstmGate::Input) {
            self.gate(graph, LstmGate::Input, sums, states.cell)?
        } else {
            one_minus(graph, forget_gate)?
        };
        // Both products are shifted into the cell's format.
        let kept = multiply(graph, forget_gate, states.cell, VALUE_BITS)?;
        let added = multiply(graph, input_gate, cell_gate, VALUE_BITS + self.cell_integer_bits)?;
        let cell = graph.add(kept, added)?;
        let cell = clamp(graph, cell, &self.cell_range)?;

        // Unlike the other gates' peepholes, the output gate's reads the new cell state.
        let output_gate = self.gate(graph, LstmGate::Output, sums, cell)?;
        let squashed_cell = tanh(graph, cell, self.cell_integer_bits)?;
        let result = graph.mul(output_gate, squashed_cell)?;
        let result = self.to_unprojected_scale.apply(graph, result)?;
        let result =
            store_quantized(graph, result, &self.unprojected_type, &(i8::MIN.into()..=i8::MAX.into()))?;

        let hidden_type = graph.element_type(states.hidden);
        let hidden = match &self.projection {
            Some(projection) => {
                let projected = projection.apply(graph, result)?;
                store_quantized(graph, projected, &hidden_type, &self.projection_range)?
            }
            None => reinterpret_or_convert(graph, result, &hidden_type)?,
        };
        Ok(LstmStates { hidden, cell })
    }

    /// The value of a gate that has weights, from its columns of `sums` and its peephole.
    fn gate(
        &self,
        graph: &mut StaticGraph,
        gate: LstmGate,
        sums: ValueId,
        cell: ValueId,
    ) -> CoreResult<ValueId> {
        let gates_before = self.weighted_gates.iter().take_while(|&&other| other != gate).count();
        let start = gates_before * self.units;
        let mut sum = graph.slice(sums, 1, start..start + self.units)?;
        if let Some(peephole) = &self.peepholes[gate as usize] {
            let from_cell = graph.mul(cell, peephole.weights)?;
            let from_cell = peephole.to_sum_scale.apply(graph, from_cell)?;
            sum = saturating_add(graph, sum, from_cell)?;
        }
        if gate == LstmGate::Cell { tanh(graph, sum, SUM_INTEGER_BITS) } else { sigmoid(graph, sum) }
    }
}

/// The stored values that a clip leaves to a signed type with this `scale` and this `greatest` value.
///
/// As in LiteRT, a clip of less than one step counts as none.
fn clipped_range(clip: Option<f32>, scale: f32, greatest: i16) -> RangeInclusive<i16> {
    let steps = clip.map_or(0, |clip| (clip / scale) as i16).min(greatest);
    if steps > 0 { -steps..=steps } else { -greatest - 1..=greatest }
}
