//! Functions of each element, and conversions between types.

use inferrite_core::layer::{BinaryOp as B, CompareOp, CustomLayer, UnaryOp as U};
use inferrite_core::{
    DataType, Layer, Shape, StaticGraph, TensorInfo, TensorMut, TensorView, ValueId, ensure, invalid,
};

use super::{Entry, MANY};
use crate::grids::saturate;
use crate::op::{Lowered, Op, Outputs, options, plain};

pub const OPERATORS: &[Entry] = &[
    ("ABS", 1..=1, |op| op.layer(U::Abs)),
    ("CEIL", 1..=1, |op| op.layer(U::Ceil)),
    ("COS", 1..=1, |op| op.layer(U::Cos)),
    ("ELU", 1..=1, |op| op.layer(U::Elu { alpha: 1.0 })),
    ("EXP", 1..=1, |op| op.layer(U::Exp)),
    ("FLOOR", 1..=1, |op| op.layer(U::Floor)),
    ("GELU", 1..=1, |op| op.layer(if options!(op, Gelu).value()? { U::GeluTanh } else { U::Gelu })),
    ("HARD_SWISH", 1..=1, |op| op.layer(U::HardSwish)),
    ("LEAKY_RELU", 1..=1, |op| op.layer(U::LeakyRelu { alpha: options!(op, LeakyRelu).alpha()? })),
    ("LOG", 1..=1, |op| op.layer(U::Log)),
    ("LOGICAL_NOT", 1..=1, |op| op.layer(U::Not)),
    ("LOGISTIC", 1..=1, |op| op.layer(U::Sigmoid)),
    ("NEG", 1..=1, |op| op.layer(U::Neg)),
    ("RELU", 1..=1, |op| op.layer(U::RELU)),
    ("RELU6", 1..=1, |op| op.layer(U::RELU6)),
    ("RELU_0_TO_1", 1..=1, |op| op.layer(U::Clamp { min: 0.0, max: 1.0 })),
    ("RELU_N1_TO_1", 1..=1, |op| op.layer(U::Clamp { min: -1.0, max: 1.0 })),
    ("ROUND", 1..=1, |op| op.layer(U::Round)),
    ("RSQRT", 1..=1, |op| op.layer(U::Rsqrt)),
    ("SIGN", 1..=1, |op| op.layer(U::Sign)),
    ("SIN", 1..=1, |op| op.layer(U::Sin)),
    ("SQRT", 1..=1, |op| op.layer(U::Sqrt)),
    ("SQUARE", 1..=1, |op| op.layer(U::Square)),
    ("TANH", 1..=1, |op| op.layer(U::Tanh)),
    // Of two elements
    ("ADD", 2..=2, |op| arithmetic(op, B::Add)),
    ("SUB", 2..=2, |op| arithmetic(op, B::Sub)),
    ("MUL", 2..=2, |op| arithmetic(op, B::Mul)),
    ("DIV", 2..=2, |op| arithmetic(op, B::Div)),
    ("ATAN2", 2..=2, |op| op.layer(B::Atan2)),
    ("BITWISE_XOR", 2..=2, |op| op.layer(B::Xor)),
    ("FLOOR_DIV", 2..=2, |op| op.layer(B::FloorDiv)),
    ("FLOOR_MOD", 2..=2, |op| op.layer(B::Mod)),
    ("LOGICAL_AND", 2..=2, |op| op.layer(B::And)),
    ("LOGICAL_OR", 2..=2, |op| op.layer(B::Or)),
    ("MAXIMUM", 2..=2, |op| op.layer(B::Max)),
    ("MINIMUM", 2..=2, |op| op.layer(B::Min)),
    ("POW", 2..=2, |op| op.layer(B::Pow)),
    ("PRELU", 2..=2, |op| op.layer(B::Prelu)),
    ("RIGHT_SHIFT", 2..=2, right_shift),
    ("SQUARED_DIFFERENCE", 2..=2, |op| op.layer(B::SquaredDifference)),
    ("EQUAL", 2..=2, |op| op.layer(CompareOp::Equal)),
    ("NOT_EQUAL", 2..=2, |op| op.layer(CompareOp::NotEqual)),
    ("GREATER", 2..=2, |op| op.layer(CompareOp::Greater)),
    ("GREATER_EQUAL", 2..=2, |op| op.layer(CompareOp::GreaterOrEqual)),
    ("LESS", 2..=2, |op| op.layer(CompareOp::Less)),
    ("LESS_EQUAL", 2..=2, |op| op.layer(CompareOp::LessOrEqual)),
    ("STABLEHLO_ADD", 2..=2, |op| op.layer(B::Add)),
    ("STABLEHLO_AND", 2..=2, |op| op.layer(B::And)),
    ("STABLEHLO_MAXIMUM", 2..=2, |op| op.layer(B::Max)),
    ("STABLEHLO_MINIMUM", 2..=2, |op| op.layer(B::Min)),
    ("STABLEHLO_MULTIPLY", 2..=2, |op| op.layer(B::Mul)),
    ("STABLEHLO_SHIFT_LEFT", 2..=2, |op| op.layer(B::ShiftLeft)),
    // Of more
    ("ADD_N", 1..=MANY, add_n),
    ("SELECT", 3..=3, |op| select(op, true)),
    ("SELECT_V2", 3..=3, |op| select(op, false)),
    // Conversions
    ("BITCAST", 1..=1, bitcast),
    ("CAST", 1..=1, cast),
    ("DENSIFY", 1..=1, |op| op.lower(|_, [dense]| Ok(dense))),
    ("DEQUANTIZE", 1..=1, dequantize),
    ("QUANTIZE", 1..=1, |op| op.layer(Layer::Quantize(op.output_type()?))),
];

fn arithmetic(op: &mut Op, function: B) -> Outputs {
    let y = op.layer(function)?;
    op.activate(y, options!(op, Add | Sub | Mul | Div).activation()?)
}

/// A negative count shifts nothing.
fn right_shift(op: &mut Op) -> Outputs {
    op.lower(|graph, [x, count]| {
        let count = graph.layer(U::RELU, [count])?;
        graph.layer(B::ShiftRight, [x, count])
    })
}

fn add_n(op: &mut Op) -> Outputs {
    op.all_inputs()?;
    let element = op.output_type()?;
    op.lower_all(1, move |graph, inputs| {
        let mut terms =
            inputs.iter().flatten().map(|&term| real(graph, term)).collect::<Lowered<Vec<_>>>()?;
        let first = terms.remove(0);
        let sum = terms.into_iter().try_fold(first, |sum, term| graph.layer(B::Add, [sum, term]))?;
        Ok(vec![graph.convert(sum, &element)?])
    })
}

/// `x`, as `f32` if it is quantized.
pub fn real(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    if graph.info(x).is_quantized() { graph.convert(x, &DataType::F32.into()) } else { Ok(x) }
}

/// With `by_rows`, a condition of rank 1 picks along the first axis, and not the last.
fn select(op: &mut Op, by_rows: bool) -> Outputs {
    op.lower(move |graph, [mut condition, a, b]| {
        if let (true, &[rows]) = (by_rows, &**graph.info(condition).shape()) {
            let mut dims = vec![1; graph.info(a).rank().max(1)];
            dims[0] = rows;
            condition = graph.reshape(condition, &dims)?;
        }
        graph.layer(Layer::Select, [condition, a, b])
    })
}

/// Converts stored values, whatever their quantization.
fn cast(op: &mut Op) -> Outputs {
    let (to, narrow_range) = (op.output_type()?.dtype, op.result()?.narrow_range()?);
    op.lower(move |graph, [x]| {
        let mut x = plain(graph, x)?;
        if let Some(range) = narrow_range.as_ref().filter(|_| graph.info(x).dtype() != DataType::Bool) {
            x = saturate(graph, x, range)?;
        }
        graph.convert(x, &to.into())
    })
}

/// Also widens half-precision weights.
fn dequantize(op: &mut Op) -> Outputs {
    op.lower(|graph, [x]| {
        ensure!(graph.info(x).is_real(), "{} has no scale", graph.info(x));
        Ok(x)
    })
}

fn bitcast(op: &mut Op) -> Outputs {
    let to = op.output_type()?.dtype;
    op.lower(move |graph, [x]| match graph.info(x).dtype().size() == to.size() {
        true => graph.layer(Layer::Reinterpret(to.into()), [x]),
        false => graph.layer(Layer::Custom(std::sync::Arc::new(Bitcast(to))), [x]),
    })
}

/// The same bytes as a type of another size. The parts of the larger type form a last axis.
#[derive(Debug)]
struct Bitcast(DataType);

impl CustomLayer for Bitcast {
    fn name(&self) -> &str {
        "Bitcast"
    }

    fn infer(&self, inputs: &[Option<&TensorInfo>]) -> Lowered<Vec<TensorInfo>> {
        let [Some(x)] = inputs else { return Err(invalid!("takes one input")) };
        let (from, to, dims) = (x.dtype().size(), self.0.size(), x.shape());
        if from > to {
            return Ok(vec![TensorInfo::plain(
                self.0,
                Shape::collect(dims.iter().copied().chain([from / to]))?,
            )]);
        }
        ensure!(dims.last() == Some(&(to / from)), "the last axis of {x} does not make one {}", self.0);
        Ok(vec![TensorInfo::new(self.0, &dims[..dims.rank() - 1])?])
    }

    fn run(&self, inputs: &[Option<TensorView<'_>>], outputs: &mut [TensorMut<'_>]) -> Lowered<()> {
        let ([Some(x)], [y]) = (inputs, outputs) else { return Err(invalid!("takes one input")) };
        y.bytes_mut().copy_from_slice(x.bytes());
        Ok(())
    }
}
