//! Operators that cut a tensor into pieces, join pieces, or reverse their order.

use super::{ExpandDims, Inputs};
use crate::layer::{Axes, CompareOp, Gather, Lowering, SliceAxis};
use crate::{DataType, Extent, Layer, Result, Shape, StaticGraph, ValueId, ensure, invalid};

impl_lowering!(Stack, Reverse, ReverseSequence);

/// The sizes that a [`Split`] cuts an axis into.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parts {
    /// This many equal ones.
    Equal(usize),
    /// This many, each the axis's share rounded up, or what is left of the axis if that is less.
    Chunks(usize),
    /// These, of which one may be -1 for "the rest".
    Sizes(Vec<Extent>),
}

impl Parts {
    /// The size of each part of an axis of `len` elements. `None` unless they add up to that.
    fn sizes(&self, len: Extent) -> Option<Vec<Extent>> {
        match *self {
            Self::Equal(0) | Self::Chunks(0) => None,
            Self::Equal(count) => len.is_multiple_of(count).then(|| vec![len / count; count]),
            Self::Chunks(count) => {
                let share = len.div_ceil(count);
                Some((0..count).map(|index| (len - share * index).max(0).min(share)).collect())
            }
            Self::Sizes(ref sizes) => fill_in_rest(sizes, len),
        }
    }

    fn in_words(&self) -> String {
        match self {
            Self::Equal(count) => format!("{count} equal parts"),
            Self::Chunks(count) => format!("{count} chunks"),
            Self::Sizes(sizes) => format!("parts of sizes {sizes:?}"),
        }
    }
}

/// `sizes`, with what the others leave of `len` in the place of a -1. `None` unless they then add up to `len`.
fn fill_in_rest(sizes: &[Extent], len: Extent) -> Option<Vec<Extent>> {
    const THE_REST: i64 = -1;

    let mut rest = len;
    for &size in sizes.iter().filter(|&&size| size != THE_REST) {
        if size < 0 || size > rest {
            return None;
        }
        rest = rest - size;
    }
    let add_up = match sizes.iter().filter(|&&size| size == THE_REST).count() {
        0 => rest == 0,
        1 => true,
        _ => false,
    };
    add_up.then(|| sizes.iter().map(|&size| if size == THE_REST { rest } else { size }).collect())
}

/// Cuts a tensor into pieces along an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    /// The axis that is cut.
    pub axis: i64,
    /// The pieces' sizes.
    pub parts: Parts,
}

impl Lowering for Split {
    fn name(&self) -> &str {
        "Split"
    }

    fn output_count(&self) -> usize {
        match &self.parts {
            Parts::Equal(count) | Parts::Chunks(count) => *count,
            Parts::Sizes(sizes) => sizes.len(),
        }
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let axis = shape.axis(self.axis)?;
        let misfit =
            || invalid!("axis {axis} of shape {shape} cannot be split into {}", self.parts.in_words());
        let mut pieces = Vec::new();
        let mut start = Extent::ZERO;
        for size in self.parts.sizes(shape.extent(axis)).ok_or_else(misfit)? {
            pieces.push(graph.slice(x, axis, start..start + size)?);
            start = start + size;
        }
        Ok(pieces)
    }
}

/// `(x, ...)`: joins tensors of one shape along a new axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stack {
    /// Where the new axis is in the result.
    pub axis: i64,
}

impl Stack {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let add_axis = Layer::from(ExpandDims { axes: vec![self.axis] });
        let parts: Vec<_> =
            inputs.iter().map(|&x| graph.layer(add_axis.clone(), [x])).collect::<Result<_>>()?;
        let first = *parts.first().ok_or_else(|| invalid!("input 0 is missing"))?;
        graph.layer(Layer::Concat(graph.shape(first).axis(self.axis)?), parts)
    }
}

/// Takes a tensor apart along an axis, which the pieces lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unstack {
    /// The axis that is taken apart.
    pub axis: i64,
    /// Its size, which is the number of pieces.
    pub count: usize,
}

impl Lowering for Unstack {
    fn name(&self) -> &str {
        "Unstack"
    }

    fn output_count(&self) -> usize {
        self.count
    }

    fn lower(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<Vec<ValueId>> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let axis = shape.axis(self.axis)?;
        ensure!(shape[axis] == self.count, "axis {axis} of shape {shape} does not have size {}", self.count);
        let piece_shape = Axes::new([axis])?.reduce(&shape, false)?;
        let piece = |index| {
            let slice = graph.slice(x, axis, index..index + 1)?;
            graph.reshape(slice, &piece_shape)
        };
        (0..self.count).map(piece).collect()
    }
}

/// Reverses the order of the elements along some axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reverse {
    /// The axes that are reversed.
    pub axes: Vec<i64>,
}

impl Reverse {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let reversed = Axes::resolve(&self.axes, &shape)?;
        let mut slices = Vec::new();
        for (axis, size) in shape.extents().enumerate() {
            let step = if reversed.contains(axis) { -1 } else { 1 };
            slices.push(SliceAxis::clamped(size, None, None, step)?);
        }
        graph.layer(Layer::Slice(slices), [x])
    }
}

/// `(x, lengths)`: reverses the first `lengths[i]` steps of each sequence `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReverseSequence {
    /// The axis that tells sequences apart.
    pub batch_axis: i64,
    /// The axis that they run along.
    pub time_axis: i64,
}

impl ReverseSequence {
    /// Step `t` is gathered from step `length - 1 - t` if it lies within the length, and from itself if not.
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x, lengths] = graph.exact_inputs(inputs)?;
        let shape = graph.shape(x);
        let batch_axis = shape.axis(self.batch_axis)?;
        let time_axis = shape.axis(self.time_axis)?;
        ensure!(batch_axis != time_axis, "axis {batch_axis} cannot be both the batch and the time");
        let lengths = graph.cast(lengths, DataType::I64)?;
        let batch = shape.extent(batch_axis);
        ensure!(graph.info(lengths).volume() == batch, "{} is not {batch} lengths", graph.info(lengths));

        // Both axes and those between them become one, along which whole slices are gathered.
        let [first, last] = [batch_axis.min(time_axis), batch_axis.max(time_axis)];
        let [outer, first_len, _] = shape.extents_around(first);
        let [_, last_len, inner] = shape.extents_around(last);
        let between = shape.extents().take(last).skip(first + 1).product();
        let grid = Shape::collect([first_len, between, last_len])?;
        let (grid_batch_axis, grid_time_axis) = if batch_axis < time_axis { (0, 2) } else { (2, 0) };

        let lengths = graph.along_axis(lengths, grid_batch_axis, grid.rank())?;
        let steps = graph.iota(shape.extent(time_axis), grid.rank() - grid_time_axis - 1)?;
        let last_steps = graph.sub(lengths, 1)?;
        let mirrored = graph.sub(last_steps, steps)?;
        let is_in_sequence = graph.compare(CompareOp::Less, steps, lengths)?;
        let source_steps = graph.select(is_in_sequence, mirrored, steps)?;
        let source_steps = graph.broadcast(source_steps, &grid)?;

        let along_time = Gather::Elements { axis: grid_time_axis };
        let y = if last - first + 1 == shape.rank() {
            // The slices are single elements.
            let x = graph.reshape(x, &grid)?;
            graph.layer(along_time, [x, source_steps])?
        } else {
            let slices = graph.iota(grid.volume(), 0)?;
            let slices = graph.reshape(slices, &grid)?;
            let source_slices = graph.layer(along_time, [slices, source_steps])?;
            let x = graph.reshape(x, &[outer, grid.volume(), inner])?;
            graph.gather(x, 1, source_slices)?
        };
        graph.reshape(y, &shape)
    }
}
