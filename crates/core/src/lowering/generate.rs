//! Operators that make a tensor by a pattern: a repeated value or tensor, a range, or a comparison of positions.

use super::{ExpandDims, Inputs};
use crate::layer::CompareOp;
use crate::{DataType, Extent, Layer, Result, Shape, StaticGraph, ValueId, ensure};

impl_lowering!(Fill, Range, Tile, OneHot, Trilu);

/// `(dims, value)`: a tensor of those dimensions that holds one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fill;

impl Fill {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [dims, value] = graph.exact_inputs(inputs)?;
        let shape = graph.shape_from(dims)?;
        let value = graph.reshape(value, &[])?;
        graph.layer(Layer::Broadcast(shape), [value])
    }
}

/// `(start, limit, step)`: `start`, `start + step`, ... up to but without `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range;

impl Range {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [start, limit, step] = graph.exact_inputs(inputs)?;
        if let [Some(first), Some(end), Some(stride)] = [start, limit, step].map(|x| graph.whole_numbers(x))
            && let ([first], [end], [stride]) = (&first[..], &end[..], &stride[..])
            && !(first.is_fixed() && end.is_fixed())
            && *stride != 0
        {
            return symbolic_range(graph, [*first, *end], stride.get_signed(), graph.dtype(start));
        }
        // The values are computed in 64 bits, and narrowed once.
        let is_real = graph.info(start).is_real();
        let wide_type = if is_real { DataType::F64 } else { DataType::I64 };
        let mut wide_scalar = |x| {
            let x = graph.reshape(x, &[])?;
            graph.cast(x, wide_type)
        };
        let wide_start = wide_scalar(start)?;
        let limit = wide_scalar(limit)?;
        let step = wide_scalar(step)?;

        let len = if is_real {
            float_range_len(
                graph.float(wide_start)?,
                graph.float(limit)?,
                graph.float(step)?,
                graph.dtype(start),
            )?
        } else {
            integer_range_len(graph.int(wide_start)?, graph.int(limit)?, graph.int(step)?)?
        };
        let offsets = graph.multiples(step, len)?;
        let values = graph.add(offsets, wide_start)?;
        let start = graph.dequantize(start)?;
        graph.convert_like(values, start)
    }
}

/// A [`Range`] between bounds that follow from the shapes, and so are whole numbers whatever their type.
fn symbolic_range(
    graph: &mut StaticGraph,
    [start, limit]: [Extent; 2],
    step: i64,
    dtype: DataType,
) -> Result<ValueId> {
    let distance = if step > 0 { limit - start } else { start - limit };
    let positions = graph.iota(distance.max(0).div_ceil(step.saturating_abs()), 0)?;
    let step = graph.extent_list(DataType::I64, &[], &[step.into()])?;
    let start = graph.extent_list(DataType::I64, &[], &[start])?;
    let offsets = graph.mul(positions, step)?;
    let values = graph.add(offsets, start)?;
    graph.cast(values, dtype)
}

/// `ceil((limit - start) / step)`, or 0 if that is negative.
fn float_range_len(start: f64, limit: f64, step: f64, dtype: DataType) -> Result<usize> {
    // The quotient has the operands' precision, or 0.1 would go into 1.1 a twelfth time.
    let steps = (limit - start) / step;
    let steps = if dtype == DataType::F64 { steps } else { (steps as f32).into() };
    ensure!(steps.is_finite(), "steps of {step} do not lead from {start} to {limit}");
    Ok(steps.ceil() as usize)
}

fn integer_range_len(start: i64, limit: i64, step: i64) -> Result<usize> {
    ensure!(step != 0, "the step must not be zero");
    let steps_towards_limit = (start < limit) == (step > 0);
    let distance = if steps_towards_limit { start.abs_diff(limit) } else { 0 };
    Ok(distance.div_ceil(step.unsigned_abs()).try_into().unwrap_or(usize::MAX))
}

/// Lays copies of a tensor side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The number of copies along each axis.
    pub repeats: Vec<Extent>,
}

impl Tile {
    /// Broadcasts along a new axis before each repeated one, from the last, for several axes at a time.
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        /// Runs of fewer bytes are slow to copy, so they are lengthened first, while the tensor is small.
        const LONG_RUN: usize = 512;

        let [mut x] = graph.exact_inputs(inputs)?;
        let mut shape = graph.shape(x);
        ensure!(self.repeats.len() == shape.rank(), "repeats {:?} do not fit shape {shape}", self.repeats);
        let is_empty = shape.extents().any(|extent| extent.is_fixed() && extent == 0);
        // The axes of the next broadcast, innermost first, and the extent that is not yet among them.
        let (mut from, mut to, mut run) = (Vec::new(), Vec::new(), Extent::ONE);
        for (axis, &repeats) in self.repeats.iter().enumerate().rev() {
            ensure!(repeats >= 0, "the number of repeats {repeats} is negative");
            let len = shape.extent(axis);
            // An empty tensor only changes its shape, and its other extents may be too large to multiply.
            if is_empty {
                shape = shape.with(axis, len * repeats)?;
                continue;
            }
            run = run * len;
            if repeats == 1 {
                continue;
            }
            let is_short = from.is_empty() && run.is_fixed() && run < LONG_RUN / graph.dtype(x).size();
            from.extend([run, Extent::ONE]);
            to.extend([run, repeats]);
            shape = shape.with(axis, len * repeats)?;
            run = Extent::ONE;
            let is_last = self.repeats[..axis].iter().all(|&repeats| repeats == 1);
            if is_short || is_last || from.len() + 2 >= Shape::MAX_RANK {
                let [outer, _, inner] = shape.extents_around(axis);
                x = graph.reshape(x, &Shape::collect(from.drain(..).chain([outer]).rev())?)?;
                x = graph.broadcast(x, &Shape::collect(to.drain(..).chain([outer]).rev())?)?;
                run = len * repeats * inner;
            }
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
    /// The size of the new axis.
    pub depth: usize,
    /// Whether negative indices count from the end. Otherwise they are out of range.
    pub wrap_negative: bool,
}

impl OneHot {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [indices, on, off] = graph.exact_inputs(inputs)?;
        let indices = graph.cast(indices, DataType::I64)?;
        let mut indices = graph.layer(ExpandDims { axes: vec![self.axis] }, [indices])?;
        let axis = graph.shape(indices).axis(self.axis)?;
        let positions = graph.iota(self.depth, graph.rank(indices) - axis - 1)?;
        if self.wrap_negative {
            // Only the indices are wrapped, since there are fewer of them than results.
            let is_negative = graph.compare(CompareOp::Less, indices, 0)?;
            let wrapped = graph.add(indices, self.depth as f64)?;
            indices = graph.select(is_negative, wrapped, indices)?;
        }
        let is_hot = graph.compare(CompareOp::Equal, indices, positions)?;
        let on = graph.reshape(on, &[])?;
        let off = graph.reshape(off, &[])?;
        graph.select(is_hot, on, off)
    }
}

/// Keeps a triangle of each matrix, and sets the rest to zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trilu {
    /// Whether the triangle lies above the diagonal. Otherwise it lies below.
    pub upper: bool,
    /// The last diagonal that is kept, counted upwards from the main one.
    pub diagonal: Extent,
}

impl Trilu {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        ensure!(shape.rank() >= 2, "shape {shape} is not a matrix");
        let rows = graph.iota(shape.extent(shape.rank() - 2), 1)?;
        let columns = graph.iota(shape.extent(shape.rank() - 1), 0)?;
        // An element lies on the diagonal `column - row`.
        let diagonals = graph.sub(columns, rows)?;
        let side = if self.upper { CompareOp::GreaterOrEqual } else { CompareOp::LessOrEqual };
        let last_kept = graph.extent_list(DataType::I64, &[], &[self.diagonal])?;
        let is_kept = graph.compare(side, diagonals, last_kept)?;
        let zero = graph.zeros(graph.element_type(x), &[])?;
        graph.select(is_kept, x, zero)
    }
}
