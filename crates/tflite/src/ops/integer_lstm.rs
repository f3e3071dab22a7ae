//! The LSTM with 8-bit activations and a 16-bit cell.
//!
//! A recurrence spreads each rounding error over all later steps, so this rounds exactly as LiteRT does.

use inferrite_core::layer::{BinaryOp, MatMul};
use inferrite_core::lowering::{Lstm, Sequence};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{
    DataType, ElementType, Layer, Quantization, StaticGraph, TensorInfo, ValueId, ensure, invalid,
};

use super::fixed_point::{self, ONE, Rescale, clamp, multiply, saturating_add, sigmoid, tanh, with};
use super::zeros;
use crate::op::{Lowered, plain, retyped};

/// Gates are summed with three whole bits.
const GATE_BITS: u32 = 3;
const GATE_SCALE: f32 = 1.0 / 4096.0;

/// Bounds the tables of factors, which are made for every plan.
const MAX_UNITS: usize = 1 << 16;

/// Where operands lie among the operator's inputs. The first four have a place for each gate.
const WEIGHTS: usize = 1;
const RECURRENT_WEIGHTS: usize = 5;
const BIASES: usize = 12;
const PEEPHOLES: [Option<usize>; 4] = [Some(9), Some(10), None, Some(11)];
const PROJECTION: usize = 16;
const HIDDEN: usize = 18;
const CELL: usize = 19;

/// Takes the operator's inputs, and gives what an [`Lstm`] does.
pub struct IntegerLstm {
    pub settings: Lstm,
    /// The type of a step's result before any projection.
    pub unprojected: ElementType,
    pub cell_bits: u32,
}

/// The whole bits of a cell state, if it has a type that the fixed-point functions take.
pub fn cell_bits(cell: &TensorInfo) -> Option<u32> {
    let scale = QuantParams::of(cell).filter(|_| cell.dtype() == DataType::I16)?.scale;
    (0..=fixed_point::MAX_WHOLE_BITS).find(|&bits| (scale.log2() + 15.0 - bits as f32).abs() < 1e-3)
}

/// The weights of some gates, side by side, and the factors that bring their sums to a common scale.
struct Product {
    weights: ValueId,
    bias: Option<ValueId>,
    rescale: Rescale,
}

impl Product {
    /// `gates` has each one's weights and bias, and `scales` those of the input and of the result.
    fn new(graph: &mut StaticGraph, gates: &[[Option<ValueId>; 2]], scales: [f32; 2]) -> Lowered<Self> {
        let unit = ElementType::quantized(DataType::I8, Quantization::per_tensor(1.0, 0)?);
        let (mut matrices, mut biases, mut factors) = (Vec::new(), Vec::new(), Vec::new());
        for gate in gates {
            let weights = gate[0].ok_or_else(|| invalid!("a gate lacks weights"))?;
            let info = graph.info(weights).clone();
            let grid = info.quantization().filter(|grid| grid.axis().is_none_or(|axis| axis == 0));
            let (Some(grid), &[rows, 1..=usize::MAX], DataType::I8) = (grid, &**info.shape(), info.dtype())
            else {
                return Err(invalid!("weights {info} must be a quantized i8 matrix"));
            };
            ensure!(rows <= MAX_UNITS, "weights {info} have more than {MAX_UNITS} rows");
            factors.extend((0..rows).map(|row| grid.scale(row) * scales[0] / scales[1]));
            matrices.push(retyped(graph, weights, &unit)?);
            biases.push(match gate[1] {
                Some(bias) => plain(graph, bias)?,
                None => zeros(graph, &DataType::I32.into(), &[rows])?,
            });
        }
        let biased = gates.iter().any(|gate| gate[1].is_some());
        Ok(Self {
            weights: graph.layer(Layer::Concat(0), matrices)?,
            bias: biased.then(|| graph.layer(Layer::Concat(0), biases)).transpose()?,
            rescale: Rescale::new(graph, &factors)?,
        })
    }

    fn apply(&self, graph: &mut StaticGraph, x: ValueId) -> Lowered {
        let operands = [Some(x), Some(self.weights), self.bias];
        let sums = graph.layer_as(MatMul::FULLY_CONNECTED, operands, &DataType::I32.into())?;
        self.rescale.apply(graph, sums)
    }
}

/// What one step needs besides the states.
struct Step {
    recurrent: Product,
    /// Each gate's factors on the cell, if it has them.
    peepholes: [Option<(ValueId, Rescale)>; 4],
    projection: Option<Product>,
    /// 1 if the input gate is coupled to the forget gate and has no weights, and 0 if not.
    first_gate: usize,
    units: usize,
    cell_bits: u32,
    cell_limits: [i16; 2],
    projection_limits: [i16; 2],
    to_unprojected: Rescale,
    unprojected: ElementType,
}

impl IntegerLstm {
    pub fn lower(&self, graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> Lowered<Vec<ValueId>> {
        let at = |index: usize| inputs.get(index).copied().flatten();
        let [x, hidden, cell] = graph.required(&[0, HIDDEN, CELL].map(at))?;
        let (dims, time_major) = (*graph.info(x).shape(), self.settings.sequence.time_major);
        let (x, [steps, batch, width]) = match *dims {
            [batch, width] => (x, [1, batch, width]),
            [steps, batch, width] if time_major => (x, [steps, batch, width]),
            [batch, steps, width] => (graph.transpose(x, &[1, 0, 2])?, [steps, batch, width]),
            _ => return Err(invalid!("the input's shape {dims} must have two or three axes")),
        };
        ensure!((1..=Sequence::MAX_STEPS).contains(&steps), "needs 1 to {} steps", Sequence::MAX_STEPS);
        let mut hidden = graph.layer(Layer::Reshape(vec![batch as i64, -1]), [hidden])?;
        let mut cell = graph.layer(Layer::Reshape(vec![batch as i64, -1]), [cell])?;
        let step = self.step(graph, &at, hidden, cell)?;

        let gates: Vec<_> =
            (step.first_gate..4).map(|gate| [at(WEIGHTS + gate), at(BIASES + gate)]).collect();
        let product = Product::new(graph, &gates, [grid(graph, x)?.scale, GATE_SCALE])?;
        let x = graph.reshape(x, &[steps * batch, width])?;
        let sums = product.apply(graph, x)?;
        let sums = clamp(graph, sums, i16::MIN, i16::MAX)?;

        let (cell_type, mut rows) = (graph.info(cell).element().clone(), Vec::new());
        cell = widened(graph, cell)?;
        for time in 0..steps {
            let sums = graph.slice(sums, 0, time * batch..(time + 1) * batch)?;
            [hidden, cell] = step.apply(graph, sums, hidden, cell)?;
            rows.push(hidden);
        }
        let mut all = graph.layer(Layer::Concat(0), rows)?;
        if dims.rank() == 3 {
            all = graph.layer(Layer::Reshape(vec![steps as i64, batch as i64, -1]), [all])?;
            all = graph.transpose(all, if time_major { &[0, 1, 2] } else { &[1, 0, 2] })?;
        }
        Ok(vec![all, hidden, narrowed(graph, cell, &cell_type)?])
    }

    fn step(
        &self,
        graph: &mut StaticGraph,
        at: &dyn Fn(usize) -> Option<ValueId>,
        hidden: ValueId,
        cell: ValueId,
    ) -> Lowered<Step> {
        let (hidden_scale, cell_scale) = (grid(graph, hidden)?.scale, grid(graph, cell)?.scale);
        let unprojected =
            QuantParams::at(&self.unprojected, 0).ok_or_else(|| invalid!("the result has no scale"))?;
        let first_gate = usize::from(at(WEIGHTS).is_none());
        let gates: Vec<_> = (first_gate..4).map(|gate| [at(RECURRENT_WEIGHTS + gate), None]).collect();

        let mut peepholes = [const { None }; 4];
        for (peephole, index) in peepholes.iter_mut().zip(PEEPHOLES) {
            if let Some(weights) = index.and_then(at) {
                let factor = cell_scale * grid(graph, weights)?.scale / GATE_SCALE;
                *peephole = Some((widened(graph, weights)?, Rescale::new(graph, &[factor])?));
            }
        }
        let projection = [[at(PROJECTION), at(PROJECTION + 1)]];
        let projection =
            at(PROJECTION).map(|_| Product::new(graph, &projection, [unprojected.scale, hidden_scale]));
        let limits =
            |clip: Option<f32>, scale: f32, greatest: i16| match clip.map(|clip| (clip / scale) as i16) {
                Some(limit @ 1..) => [-limit.min(greatest), limit.min(greatest)],
                _ => [!greatest, greatest],
            };
        Ok(Step {
            projection: projection.transpose()?,
            recurrent: Product::new(graph, &gates, [hidden_scale, GATE_SCALE])?,
            peepholes,
            first_gate,
            units: graph.info(cell).shape()[1],
            cell_bits: self.cell_bits,
            cell_limits: limits(self.settings.cell_clip, cell_scale, i16::MAX),
            projection_limits: limits(self.settings.projection_clip, hidden_scale, i8::MAX.into()),
            to_unprojected: Rescale::new(graph, &[2f32.powi(-30) / unprojected.scale])?,
            unprojected: self.unprojected.clone(),
        })
    }
}

impl Step {
    /// The next states, from the input's share of the gates. The cell is `i64`.
    fn apply(
        &self,
        graph: &mut StaticGraph,
        sums: ValueId,
        hidden: ValueId,
        cell: ValueId,
    ) -> Lowered<[ValueId; 2]> {
        let recurrent = self.recurrent.apply(graph, hidden)?;
        let sums = saturating_add(graph, sums, recurrent)?;
        let fits = graph.info(sums).shape()[1] == (4 - self.first_gate) * self.units;
        ensure!(fits, "the weights do not fit a cell of {} units", self.units);
        let gate = |graph: &mut StaticGraph, gate: usize, cell| {
            let start = (gate - self.first_gate) * self.units;
            let mut sum = graph.slice(sums, 1, start..start + self.units)?;
            if let Some((weights, rescale)) = &self.peepholes[gate] {
                let glimpse = graph.layer(BinaryOp::Mul, [cell, *weights])?;
                let glimpse = rescale.apply(graph, glimpse)?;
                sum = saturating_add(graph, sum, glimpse)?;
            }
            if gate == 2 { tanh(graph, sum, GATE_BITS) } else { sigmoid(graph, sum) }
        };

        let (keep, candidate) = (gate(graph, 1, cell)?, gate(graph, 2, cell)?);
        // For a number from 0 to `ONE`, flipping its bits subtracts it from `ONE`.
        let admit =
            if self.first_gate == 0 { gate(graph, 0, cell)? } else { with(graph, BinaryOp::Xor, keep, ONE)? };
        let terms =
            [multiply(graph, keep, cell, 15)?, multiply(graph, admit, candidate, 15 + self.cell_bits)?];
        let cell = graph.layer(BinaryOp::Add, terms)?;
        let cell = clamp(graph, cell, self.cell_limits[0], self.cell_limits[1])?;

        let factors = [gate(graph, 3, cell)?, tanh(graph, cell, self.cell_bits)?];
        let result = graph.layer(BinaryOp::Mul, factors)?;
        let result = self.to_unprojected.apply(graph, result)?;
        let result = stored(graph, result, &self.unprojected, [i8::MIN.into(), i8::MAX.into()])?;
        let hidden = graph.info(hidden).element().clone();
        let Some(projection) = &self.projection else { return Ok([retyped(graph, result, &hidden)?, cell]) };
        let projected = projection.apply(graph, result)?;
        Ok([stored(graph, projected, &hidden, self.projection_limits)?, cell])
    }
}

pub fn grid(graph: &StaticGraph, x: ValueId) -> Lowered<QuantParams> {
    QuantParams::of(graph.info(x)).ok_or_else(|| invalid!("{} must have a single scale", graph.info(x)))
}

pub fn widened(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let x = plain(graph, x)?;
    graph.convert(x, &DataType::I64.into())
}

fn narrowed(graph: &mut StaticGraph, x: ValueId, to: &ElementType) -> Lowered {
    let x = graph.convert(x, &to.dtype.into())?;
    retyped(graph, x, to)
}

/// Steps from zero as a quantized tensor.
pub fn stored(graph: &mut StaticGraph, steps: ValueId, to: &ElementType, [min, max]: [i16; 2]) -> Lowered {
    let x =
        with(graph, BinaryOp::Add, steps, QuantParams::at(to, 0).map_or(0, |grid| grid.zero_point).into())?;
    let x = clamp(graph, x, min, max)?;
    narrowed(graph, x, to)
}
