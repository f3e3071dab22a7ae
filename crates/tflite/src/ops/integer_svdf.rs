//! The two products of an SVDF with 8-bit activations, in LiteRT's fixed-point arithmetic.

use inferrite_core::layer::{Axes, BinaryOp, MatMul, Reduce, ReduceOp};
use inferrite_core::quantized::QuantParams;
use inferrite_core::{DataType, ElementType, StaticGraph, ValueId, invalid};

use super::fixed_point::{Rescale, with};
use super::integer_lstm::{grid, stored, widened};
use crate::op::{Lowered, Op};

/// Whether an SVDF has the types of the integer form: bytes in and out, and one scale for each tensor.
pub fn applies(op: &Op) -> bool {
    let has_grid = |input: usize, most_bytes: usize| {
        op.operand(input).is_ok_and(|tensor| {
            QuantParams::of(&tensor.info).is_some() && tensor.info.dtype().size() <= most_bytes
        })
    };
    let gives_bytes =
        op.result().is_ok_and(|y| QuantParams::of(&y.info).is_some() && y.info.dtype() == DataType::I8);
    let has_signed_state =
        op.operand(4).is_ok_and(|state| matches!(state.info.dtype(), DataType::I8 | DataType::I16));
    gives_bytes && has_signed_state && has_grid(0, 1) && has_grid(1, 1) && has_grid(2, 2) && has_grid(4, 2)
}

/// Each filter's response to `x`, on the grid of the state.
pub fn respond(graph: &mut StaticGraph, x: ValueId, features: ValueId, state: &ElementType) -> Lowered {
    let sums = graph.layer_as(MatMul::FULLY_CONNECTED, [x, features], &DataType::I32.into())?;
    let step = grid(graph, x)?.scale * grid(graph, features)?.scale;
    rescaled(graph, sums, step, state)
}

/// The sums over time, on the grid of `output`.
///
/// `state` is `[batch, outputs, terms]`, and `time` is `[outputs, terms]`. The bias counts in steps of their scales.
pub fn sum_over_time(
    graph: &mut StaticGraph,
    state: ValueId,
    time: ValueId,
    bias: Option<ValueId>,
    output: &ElementType,
) -> Lowered {
    let step = grid(graph, state)?.scale * grid(graph, time)?.scale;
    let factors = [centered(graph, state)?, centered(graph, time)?];
    let terms = graph.layer(BinaryOp::Mul, factors)?;
    let mut sums =
        graph.layer(Reduce { op: ReduceOp::Sum, axes: Axes::new([2])?, keep_dims: false }, [terms])?;
    if let Some(bias) = bias {
        let bias = widened(graph, bias)?;
        sums = graph.layer(BinaryOp::Add, [sums, bias])?;
    }
    // LiteRT's sums have 32 bits.
    let sums = graph.convert(sums, &DataType::I32.into())?;
    rescaled(graph, sums, step, output)
}

/// Stored values less their zero point, as `i64`.
fn centered(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let zero_point = grid(graph, x)?.zero_point;
    let x = widened(graph, x)?;
    with(graph, BinaryOp::Sub, x, zero_point.into())
}

/// Sums whose unit is `step`, on the grid of `to`.
fn rescaled(graph: &mut StaticGraph, sums: ValueId, step: f32, to: &ElementType) -> Lowered {
    let grid = QuantParams::at(to, 0).ok_or_else(|| invalid!("{to} has no scale"))?;
    let steps = Rescale::new(graph, &[step / grid.scale])?.apply(graph, sums)?;
    stored(graph, steps, to, [grid.min as i16, grid.max as i16])
}
