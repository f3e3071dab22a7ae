use super::ExpandDims;
use super::emit::{Inputs, exactly, indices, like, multiples, only, plain, shape, with_number, zeros};
use crate::layer::{BinaryOp, CompareOp};
use crate::{AxisSplit, DataType, Layer, Result, Shape, StaticGraph, ValueId, ensure, invalid};

lowerings!(Fill, Range, Tile, OneHot, Trilu);

/// `(dims, value)`: a tensor of those extents that holds one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill;

impl Fill {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [dims, value] = exactly(graph, inputs)?;
        let extent = |dim: i64| usize::try_from(dim).map_err(|_| invalid!("extent {dim} is negative"));
        let dims: Vec<_> = graph.ints(dims)?.into_iter().map(extent).collect::<Result<_>>()?;
        let value = graph.reshape(value, &[])?;
        graph.layer(Layer::Broadcast(Shape::new(&dims)?), [value])
    }
}

/// `(start, limit, step)`: `start`, `start + step`, ... up to but without `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range;

impl Range {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [start, limit, step] = exactly(graph, inputs)?;
        let floats = graph.info(start).is_real();
        let mut scalar = |x| {
            let x = graph.reshape(x, &[])?;
            graph.convert(x, &if floats { DataType::F64 } else { DataType::I64 }.into())
        };
        let (from, to, by) = (scalar(start)?, scalar(limit)?, scalar(step)?);
        let len = if floats {
            let (from, to, by) = (graph.floats(from)?[0], graph.floats(to)?[0], graph.floats(by)?[0]);
            // The quotient has the operands' precision, or 0.1 would go into 1.1 a twelfth time.
            let steps = (to - from) / by;
            let steps =
                if graph.info(start).dtype() == DataType::F64 { steps } else { (steps as f32).into() };
            ensure!(steps.is_finite(), "steps of {by} do not lead from {from} to {to}");
            steps.ceil() as usize
        } else {
            let (from, to, by) = (graph.int(from)?, graph.int(to)?, graph.int(by)?);
            ensure!(by != 0, "the step must not be zero");
            let distance = if (from < to) == (by > 0) { from.abs_diff(to) } else { 0 };
            distance.div_ceil(by.unsigned_abs()).try_into().unwrap_or(usize::MAX)
        };
        let offsets = multiples(graph, by, len)?;
        let (values, start) = (graph.layer(BinaryOp::Add, [offsets, from])?, plain(graph, start)?);
        like(graph, values, start)
    }
}

/// Lays copies of a tensor side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The number of copies along each axis.
    pub repeats: Vec<usize>,
}

impl Tile {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (mut x, mut shape) = only(graph, inputs)?;
        ensure!(self.repeats.len() == shape.rank(), "repeats {:?} do not fit shape {shape}", self.repeats);
        for (axis, &repeats) in self.repeats.iter().enumerate().rev().filter(|(_, repeats)| **repeats != 1) {
            let AxisSplit { outer, len: extent, inner } = shape.around(axis);
            x = graph.reshape(x, &[outer, 1, extent * inner])?;
            x = graph.layer(Layer::Broadcast(Shape::new(&[outer, repeats, extent * inner])?), [x])?;
            shape = shape.with(axis, extent.saturating_mul(repeats))?;
        }
        graph.reshape(x, &shape)
    }
}

/// `(indices, on, off)`: adds an axis that holds `on` at each index and `off` elsewhere.
///
/// An index out of range gives only `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OneHot {
    /// Where the new axis is in the result.
    pub axis: i64,
    /// Its extent.
    pub depth: usize,
    /// Whether negative indices count from the end, and are not out of range.
    pub wrap_negative: bool,
}

impl OneHot {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [chosen, on, off] = exactly(graph, inputs)?;
        let chosen = graph.convert(chosen, &DataType::I64.into())?;
        let chosen = graph.layer(ExpandDims { axes: vec![self.axis] }, [chosen])?;
        let axis = shape(graph, chosen).axis(self.axis)?;
        let positions = indices(graph, &shape(graph, chosen).with(axis, self.depth)?, axis)?;
        let mut hot = graph.layer(CompareOp::Equal, [chosen, positions])?;
        if self.wrap_negative {
            let from_end = with_number(graph, BinaryOp::Sub, positions, self.depth as f64)?;
            let wrapped = graph.layer(CompareOp::Equal, [chosen, from_end])?;
            hot = graph.layer(BinaryOp::Or, [hot, wrapped])?;
        }
        let (on, off) = (graph.reshape(on, &[])?, graph.reshape(off, &[])?);
        graph.layer(Layer::Select, [hot, on, off])
    }
}

/// Keeps a triangle of each matrix, and sets the rest to zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trilu {
    /// Whether the triangle lies above the diagonal, and not below.
    pub upper: bool,
    /// The last diagonal that is kept, counted upwards from the main one.
    pub diagonal: i64,
}

impl Trilu {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, shape) = only(graph, inputs)?;
        ensure!(shape.rank() >= 2, "shape {shape} is not a matrix");
        let (rows, columns) =
            (indices(graph, &shape, shape.rank() - 2)?, indices(graph, &shape, shape.rank() - 1)?);
        let diagonals = graph.layer(BinaryOp::Sub, [columns, rows])?;
        let last = graph.scalar(DataType::I64, self.diagonal as f64)?;
        let side = if self.upper { CompareOp::GreaterOrEqual } else { CompareOp::LessOrEqual };
        let kept = graph.layer(side, [diagonals, last])?;
        let zero = zeros(graph, graph.info(x).element().clone(), &[])?;
        graph.layer(Layer::Select, [kept, x, zero])
    }
}
