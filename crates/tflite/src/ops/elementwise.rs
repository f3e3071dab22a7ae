//! Functions of each element. Most are one layer, which also converts a quantized result to the output's scale.

use inferrite_core::ValueId;
use inferrite_core::layer::{BinaryOp, CompareOp, UnaryOp};

use super::{MANY, OperatorDef, def};
use crate::operator::{FileOperator, builtin_options};
use crate::{CoreResult, Result};

pub(super) const OPERATORS: &[OperatorDef] = &[
    // Functions of one element.
    def("ABS", 1..=1, |op| op.layer(UnaryOp::Abs)),
    def("CEIL", 1..=1, |op| op.layer(UnaryOp::Ceil)),
    def("COS", 1..=1, |op| op.layer(UnaryOp::Cos)),
    def("ELU", 1..=1, |op| op.layer(UnaryOp::Elu { alpha: 1.0 })),
    def("EXP", 1..=1, |op| op.layer(UnaryOp::Exp)),
    def("FLOOR", 1..=1, |op| op.layer(UnaryOp::Floor)),
    def("GELU", 1..=1, gelu),
    def("HARD_SWISH", 1..=1, |op| op.layer(UnaryOp::HardSwish)),
    def("LEAKY_RELU", 1..=1, leaky_relu),
    def("LOG", 1..=1, |op| op.layer(UnaryOp::Log)),
    def("LOGICAL_NOT", 1..=1, |op| op.layer(UnaryOp::Not)),
    def("LOGISTIC", 1..=1, |op| op.layer(UnaryOp::Sigmoid)),
    def("NEG", 1..=1, |op| op.layer(UnaryOp::Neg)),
    def("RELU", 1..=1, |op| op.layer(UnaryOp::RELU)),
    def("RELU6", 1..=1, |op| op.layer(UnaryOp::RELU6)),
    def("RELU_0_TO_1", 1..=1, |op| op.layer(UnaryOp::Clamp { min: 0.0, max: 1.0 })),
    def("RELU_N1_TO_1", 1..=1, |op| op.layer(UnaryOp::Clamp { min: -1.0, max: 1.0 })),
    def("ROUND", 1..=1, |op| op.layer(UnaryOp::Round)),
    def("RSQRT", 1..=1, |op| op.layer(UnaryOp::Rsqrt)),
    def("SIGN", 1..=1, |op| op.layer(UnaryOp::Sign)),
    def("SIN", 1..=1, |op| op.layer(UnaryOp::Sin)),
    def("SQRT", 1..=1, |op| op.layer(UnaryOp::Sqrt)),
    def("SQUARE", 1..=1, |op| op.layer(UnaryOp::Square)),
    def("TANH", 1..=1, |op| op.layer(UnaryOp::Tanh)),
    // Functions of two elements, with broadcasting.
    def("ADD", 2..=2, |op| with_fused_activation(op, BinaryOp::Add)),
    def("SUB", 2..=2, |op| with_fused_activation(op, BinaryOp::Sub)),
    def("MUL", 2..=2, |op| with_fused_activation(op, BinaryOp::Mul)),
    def("DIV", 2..=2, |op| with_fused_activation(op, BinaryOp::Div)),
    def("ATAN2", 2..=2, |op| op.layer(BinaryOp::Atan2)),
    def("BITWISE_XOR", 2..=2, |op| op.layer(BinaryOp::Xor)),
    def("FLOOR_DIV", 2..=2, |op| op.layer(BinaryOp::FloorDiv)),
    def("FLOOR_MOD", 2..=2, |op| op.layer(BinaryOp::Mod)),
    def("LOGICAL_AND", 2..=2, |op| op.layer(BinaryOp::And)),
    def("LOGICAL_OR", 2..=2, |op| op.layer(BinaryOp::Or)),
    def("MAXIMUM", 2..=2, |op| op.layer(BinaryOp::Max)),
    def("MINIMUM", 2..=2, |op| op.layer(BinaryOp::Min)),
    def("POW", 2..=2, |op| op.layer(BinaryOp::Pow)),
    def("PRELU", 2..=2, |op| op.layer(BinaryOp::Prelu)),
    def("RIGHT_SHIFT", 2..=2, right_shift),
    def("SQUARED_DIFFERENCE", 2..=2, |op| op.layer(BinaryOp::SquaredDifference)),
    def("EQUAL", 2..=2, |op| op.layer(CompareOp::Equal)),
    def("NOT_EQUAL", 2..=2, |op| op.layer(CompareOp::NotEqual)),
    def("GREATER", 2..=2, |op| op.layer(CompareOp::Greater)),
    def("GREATER_EQUAL", 2..=2, |op| op.layer(CompareOp::GreaterOrEqual)),
    def("LESS", 2..=2, |op| op.layer(CompareOp::Less)),
    def("LESS_EQUAL", 2..=2, |op| op.layer(CompareOp::LessOrEqual)),
    def("STABLEHLO_ADD", 2..=2, |op| op.layer(BinaryOp::Add)),
    def("STABLEHLO_AND", 2..=2, |op| op.layer(BinaryOp::And)),
    def("STABLEHLO_MAXIMUM", 2..=2, |op| op.layer(BinaryOp::Max)),
    def("STABLEHLO_MINIMUM", 2..=2, |op| op.layer(BinaryOp::Min)),
    def("STABLEHLO_MULTIPLY", 2..=2, |op| op.layer(BinaryOp::Mul)),
    def("STABLEHLO_SHIFT_LEFT", 2..=2, |op| op.layer(BinaryOp::ShiftLeft)),
    // Functions of three or more elements.
    def("ADD_N", 1..=MANY, add_n),
    def("SELECT", 3..=3, select_v1),
    def("SELECT_V2", 3..=3, select_v2),
];

fn gelu(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let is_approximate = builtin_options!(op, Gelu).value()?;
    op.layer(if is_approximate { UnaryOp::GeluTanh } else { UnaryOp::Gelu })
}

fn leaky_relu(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.layer(UnaryOp::LeakyRelu { alpha: builtin_options!(op, LeakyRelu).alpha()? })
}

fn with_fused_activation(op: &mut FileOperator, function: BinaryOp) -> Result<Vec<ValueId>> {
    let y = op.layer(function)?;
    op.activate(y, builtin_options!(op, Add | Sub | Mul | Div).activation()?)
}

/// A negative count shifts nothing.
fn right_shift(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [x, count]| {
        let count = graph.unary(UnaryOp::RELU, count)?;
        graph.binary(BinaryOp::ShiftRight, x, count)
    })
}

/// Quantized terms are added as floats, so that only the total is rounded to the output's scale.
fn add_n(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.required_input_values()?;
    let output_type = op.output_type()?;
    op.lower_many(1, move |graph, inputs| {
        let terms: Vec<_> =
            inputs.iter().flatten().map(|&term| graph.dequantize(term)).collect::<CoreResult<_>>()?;
        let mut sum = terms[0];
        for &term in &terms[1..] {
            sum = graph.add(sum, term)?;
        }
        Ok(vec![graph.convert(sum, &output_type)?])
    })
}

/// Unlike `SELECT_V2`, this applies a condition of rank 1 along the first axis, and not the last.
fn select_v1(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [mut condition, then, otherwise]| {
        if graph.rank(condition) == 1 {
            condition = graph.along_axis(condition, 0, graph.rank(then).max(1))?;
        }
        graph.select(condition, then, otherwise)
    })
}

fn select_v2(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    op.lower(|graph, [condition, then, otherwise]| graph.select(condition, then, otherwise))
}
