use super::ExpandDims;
use super::emit::{Inputs, exactly, indices, lay_along, only, shape, with_number};
use crate::layer::{Axes, BinaryOp, CompareOp, Gather, Lowering, SliceAxis};
use crate::{DataType, Layer, Result, StaticGraph, ValueId, ensure, invalid};

lowerings!(Stack, StridedSlice, Reverse, ReverseSequence);

/// The extents that a [`Split`] cuts an axis into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parts {
    /// This many equal ones.
    Equal(usize),
    /// This many, each the axis's share rounded up, or what is left of the axis if that is less.
    Chunks(usize),
    /// These, of which one may be -1 for "the rest".
    Sizes(Vec<i64>),
}

impl Parts {
    /// `None` unless they add up to `extent`.
    fn sizes(&self, extent: usize) -> Option<Vec<usize>> {
        match *self {
            Self::Equal(0) | Self::Chunks(0) => None,
            Self::Equal(count) => extent.is_multiple_of(count).then(|| vec![extent / count; count]),
            Self::Chunks(count) => {
                let share = extent.div_ceil(count);
                Some((0..count).map(|index| extent.saturating_sub(index * share).min(share)).collect())
            }
            Self::Sizes(ref sizes) => {
                let mut given = sizes.iter().filter(|&&size| size != -1);
                let rest = given.try_fold(extent, |rest, &size| rest.checked_sub(size.try_into().ok()?))?;
                let open = sizes.iter().filter(|&&size| size == -1).count();
                (open == 1 || (open, rest) == (0, 0))
                    .then(|| sizes.iter().map(|&size| size.try_into().unwrap_or(rest)).collect())
            }
        }
    }
}

/// Cuts a tensor into pieces along an axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    /// The axis that is cut.
    pub axis: i64,
    /// The pieces' extents.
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
        let (x, shape) = only(graph, inputs)?;
        let (axis, mut end) = (shape.axis(self.axis)?, 0);
        let misfit = || invalid!("axis {axis} of shape {shape} cannot be split into {:?}", self.parts);
        let sizes = self.parts.sizes(shape[axis]).ok_or_else(misfit)?;
        let piece = |size| {
            end += size;
            graph.slice(x, axis, end - size..end)
        };
        sizes.into_iter().map(piece).collect()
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
        let expand = Layer::from(ExpandDims { axes: vec![self.axis] });
        let parts: Vec<_> =
            inputs.iter().map(|&x| graph.layer(expand.clone(), [x])).collect::<Result<_>>()?;
        let first = *parts.first().ok_or_else(|| invalid!("input 0 is missing"))?;
        graph.layer(Layer::Concat(shape(graph, first).axis(self.axis)?), parts)
    }
}

/// Takes a tensor apart along an axis, which the pieces lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unstack {
    /// The axis that is taken apart.
    pub axis: i64,
    /// Its extent.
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
        let (x, shape) = only(graph, inputs)?;
        let axis = shape.axis(self.axis)?;
        ensure!(
            shape[axis] == self.count,
            "axis {axis} of shape {shape} does not have extent {}",
            self.count
        );
        let others = Axes::new([axis])?.reduce(&shape, false)?;
        let piece = |index| graph.slice(x, axis, index..index + 1).and_then(|x| graph.reshape(x, &others));
        (0..self.count).map(piece).collect()
    }
}

/// NumPy's basic indexing, in TensorFlow's encoding: entry `i` is `begin[i]:end[i]:strides[i]`, unless bit `i`
/// of a mask says otherwise. Axes that no entry reaches are kept whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StridedSlice {
    /// Where each entry starts.
    pub begin: Vec<i64>,
    /// What each entry stops before.
    pub end: Vec<i64>,
    /// Each entry's step.
    pub strides: Vec<i64>,
    /// Entries that leave their beginning open.
    pub begin_mask: u32,
    /// Entries that leave their end open.
    pub end_mask: u32,
    /// The entry, if any, that is `...`.
    pub ellipsis_mask: u32,
    /// Entries that insert an axis of extent 1.
    pub new_axis_mask: u32,
    /// Entries that take the one index `begin[i]`, and drop the axis.
    pub shrink_mask: u32,
    /// Whether `end` counts from `begin`.
    pub end_is_offset: bool,
}

impl StridedSlice {
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let (x, shape) = only(graph, inputs)?;
        let entries = self.begin.len();
        let misfit = || invalid!("{self:?} does not fit shape {shape}");
        if entries > 32 || [self.end.len(), self.strides.len()] != [entries; 2] {
            return Err(misfit());
        }
        let set = |mask: u32, entry: usize| mask >> entry & 1 == 1;
        let ellipses = (0..entries).filter(|&entry| set(self.ellipsis_mask, entry)).count();
        let reached = (0..entries).filter(|&entry| !set(self.ellipsis_mask | self.new_axis_mask, entry));
        let whole = shape.rank().checked_sub(reached.count()).filter(|_| ellipses <= 1).ok_or_else(misfit)?;

        let mut cuts: Vec<_> = shape.iter().map(|&extent| SliceAxis::range(0..extent)).collect();
        let (mut dims, mut axis) = (Vec::new(), 0);
        for entry in 0..entries {
            if set(self.ellipsis_mask, entry) {
                dims.extend(&shape[axis..][..whole]);
                axis += whole;
            } else if set(self.new_axis_mask, entry) {
                dims.push(1);
            } else {
                let (extent, begin) = (shape[axis], self.begin[entry]);
                let first = if begin < 0 { begin + extent as i64 } else { begin };
                if set(self.shrink_mask, entry) {
                    ensure!((0..extent as i64).contains(&first), "index {begin} is outside shape {shape}");
                    cuts[axis] = SliceAxis::range(first as usize..first as usize + 1);
                } else {
                    let end = self.end[entry].saturating_add(if self.end_is_offset { first } else { 0 });
                    let [begin, end] = [(begin, self.begin_mask), (end, self.end_mask)]
                        .map(|(bound, open)| (!set(open, entry)).then_some(bound));
                    cuts[axis] = SliceAxis::clamped(extent, begin, end, self.strides[entry])?;
                    dims.push(cuts[axis].len);
                }
                axis += 1;
            }
        }
        dims.extend(&shape[axis..]);
        let sliced = graph.layer(Layer::Slice(cuts), [x])?;
        graph.reshape(sliced, &dims)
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
        let (x, shape) = only(graph, inputs)?;
        let axes = Axes::resolve(&self.axes, &shape)?;
        let cut =
            |axis| SliceAxis::clamped(shape[axis], None, None, if axes.contains(axis) { -1 } else { 1 });
        graph.layer(Layer::Slice((0..shape.rank()).map(cut).collect::<Result<_>>()?), [x])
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
    fn expand(&self, graph: &mut StaticGraph, inputs: Inputs) -> Result<ValueId> {
        let [x, lengths] = exactly(graph, inputs)?;
        let shape = shape(graph, x);
        let (batch, time) = (shape.axis(self.batch_axis)?, shape.axis(self.time_axis)?);
        ensure!(batch != time, "axis {batch} cannot be both the batch and the time");
        let lengths = graph.convert(lengths, &DataType::I64.into())?;
        let (lengths, steps) = (lay_along(graph, lengths, &shape, batch)?, indices(graph, &shape, time)?);
        let last = with_number(graph, BinaryOp::Sub, lengths, 1.0)?;
        let mirrored = graph.layer(BinaryOp::Sub, [last, steps])?;
        let inside = graph.layer(CompareOp::Less, [steps, lengths])?;
        let sources = graph.layer(Layer::Select, [inside, mirrored, steps])?;
        let sources = graph.layer(Layer::Broadcast(shape), [sources])?;
        graph.layer(Gather::Elements { axis: time }, [x, sources])
    }
}
