//! Steps that the lowerings share.

use crate::layer::{BinaryOp, Cumulative};
use crate::{DataType, ElementType, Layer, Result, Shape, StaticGraph, Tensor, TensorInfo, ValueId, ensure};

pub(super) type Inputs<'a> = &'a [Option<ValueId>];

/// `N` required inputs, then up to `M` optional ones.
pub(super) fn split<const N: usize, const M: usize>(
    graph: &StaticGraph,
    inputs: Inputs,
) -> Result<([ValueId; N], [Option<ValueId>; M])> {
    ensure!(inputs.len() <= N + M, "takes at most {} inputs, but has {}", N + M, inputs.len());
    Ok((graph.required(inputs)?, std::array::from_fn(|index| inputs.get(N + index).copied().flatten())))
}

/// Exactly `N` inputs.
pub(super) fn exactly<const N: usize>(graph: &StaticGraph, inputs: Inputs) -> Result<[ValueId; N]> {
    Ok(split::<N, 0>(graph, inputs)?.0)
}

/// The only input, and its shape.
pub(super) fn only(graph: &StaticGraph, inputs: Inputs) -> Result<(ValueId, Shape)> {
    let [x] = exactly(graph, inputs)?;
    Ok((x, shape(graph, x)))
}

pub(super) fn shape(graph: &StaticGraph, x: ValueId) -> Shape {
    *graph.info(x).shape()
}

/// `x`, dequantized if it is quantized.
pub(super) fn plain(graph: &mut StaticGraph, x: ValueId) -> Result<ValueId> {
    if graph.info(x).is_quantized() { graph.convert(x, &DataType::F32.into()) } else { Ok(x) }
}

/// The floats that `x` holds or stands for.
pub(super) fn real(graph: &mut StaticGraph, x: ValueId) -> Result<ValueId> {
    ensure!(graph.info(x).is_real(), "needs floats or quantized values, not {}", graph.info(x));
    plain(graph, x)
}

/// `x` in the type of `other`.
pub(super) fn like(graph: &mut StaticGraph, x: ValueId, other: ValueId) -> Result<ValueId> {
    graph.convert(x, &graph.info(other).element().clone())
}

/// The floats of `x` with at least the range and precision of `f32`.
pub(super) fn widened(graph: &mut StaticGraph, x: ValueId) -> Result<ValueId> {
    if graph.info(x).dtype() == DataType::F64 { Ok(x) } else { graph.convert(x, &DataType::F32.into()) }
}

/// `x op number`, in the type of `x`.
pub(super) fn with_number(graph: &mut StaticGraph, op: BinaryOp, x: ValueId, number: f64) -> Result<ValueId> {
    let number = graph.scalar(graph.info(x).dtype(), number)?;
    graph.layer(op, [x, number])
}

/// `x op operand` in the type of `x`, or just `x` without an operand.
pub(super) fn apply(
    graph: &mut StaticGraph,
    op: BinaryOp,
    x: ValueId,
    operand: Option<ValueId>,
) -> Result<ValueId> {
    let Some(operand) = operand else { return Ok(x) };
    let operand = like(graph, operand, x)?;
    graph.layer(op, [x, operand])
}

/// Real zeros.
pub(super) fn zeros(graph: &mut StaticGraph, element: ElementType, dims: &[usize]) -> Result<ValueId> {
    let stored = element.quantization.as_ref().map_or(0, |quantization| quantization.zero_point(0));
    let zero = graph.constant(Tensor::from_fn(TensorInfo::new(element, &[])?, |_| stored.into())?);
    graph.layer(Layer::Broadcast(Shape::new(dims)?), [zero])
}

/// The first `len` multiples of `step`. Like any large derived constant, they are computed only if they are read.
pub(super) fn multiples(graph: &mut StaticGraph, step: ValueId, len: usize) -> Result<ValueId> {
    let steps = graph.layer(Layer::Broadcast(Shape::new(&[len])?), [step])?;
    graph.layer(Cumulative { axis: 0, product: false, exclusive: true, reverse: false }, [steps])
}

/// The `i64` indices along an axis of `shape`, in a tensor that broadcasts to it.
pub(super) fn indices(graph: &mut StaticGraph, shape: &Shape, axis: usize) -> Result<ValueId> {
    let one = graph.scalar(DataType::I64, 1.0)?;
    let counting = multiples(graph, one, shape[axis])?;
    lay_along(graph, counting, shape, axis)
}

/// A vector with an element for each index along an axis of `shape`, in a tensor that broadcasts to it.
pub(super) fn lay_along(graph: &mut StaticGraph, x: ValueId, shape: &Shape, axis: usize) -> Result<ValueId> {
    graph.reshape(x, &Shape::collect((axis..shape.rank()).map(|at| if at == axis { shape[at] } else { 1 }))?)
}

/// Splits the axes of `x` into `parts`, reorders those, and merges them into `result`.
pub(super) fn rearrange(
    graph: &mut StaticGraph,
    x: ValueId,
    parts: &[usize],
    sources: &[usize],
    result: &[usize],
) -> Result<ValueId> {
    let x = graph.reshape(x, parts)?;
    let x = graph.transpose(x, sources)?;
    graph.reshape(x, result)
}
