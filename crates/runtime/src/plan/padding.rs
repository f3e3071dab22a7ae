//! Computes a decoder's masks at the capacity of its cache, so that all steps within that share one plan.
//!
//! Once attention reads whole stores, what still has the cache's length is its mask, and what that is computed from:
//! positions, and an input that marks the tokens to ignore. Attention reads a mask only as far as its `lengths`. So each
//! of those tensors can be *padded*: made as long as the capacity, with anything after the length.
//!
//! ```text
//! Attention(.., And(Less(positions[length],   ..), marks[length]),   lengths)   =>
//! Attention(.., And(Less(positions[capacity], ..), marks[capacity]), lengths)
//! ```
//!
//! The run pads an input with zeros. So the sum of one, by which some models count their tokens, can be padded too.
//!
//! It is all or nothing: if any tensor would keep the length, each step needs its own plan anyway.

use inferrite_core::layer::{Attention, BinaryOp, Gather, Reduce, ReduceOp, SliceAxis};
use inferrite_core::{DataType, Extent, Layer, Node, Shape, StaticGraph, ValueId};

use crate::value_map::ValueMap;

/// No padded tensor has more elements, since a step would then spend more on its padding than on planning.
const MAX_ELEMENTS: usize = 1 << 20;
/// The most layers between a mask and what it is computed from.
const MAX_DEPTH: usize = 64;

/// The length that a cache has after a step, and the capacity of its store.
#[derive(Clone, Copy)]
pub(super) struct CacheSize {
    pub length: Extent,
    pub capacity: Extent,
}

/// Pads all tensors that have the cache's length, if it can. It gives the positions of the inputs among them.
///
/// `can_pad` says whether the run can pad the input at a position.
pub(super) fn pad_to_capacity(
    graph: &mut StaticGraph,
    cache: CacheSize,
    can_pad: &dyn Fn(usize) -> bool,
) -> Vec<usize> {
    if cache.length.is_fixed() {
        return Vec::new();
    }
    let (nodes, inputs) = (std::mem::take(&mut graph.nodes), graph.inputs.clone());
    let producers =
        nodes.iter().flat_map(|node| node.outputs.iter().map(move |&output| (output, node))).collect();
    let mut padder =
        Padder { graph, cache, producers, can_pad, padded: ValueMap::default(), inputs: Vec::new() };
    if padder.pad_all(&nodes).is_some() {
        return padder.inputs;
    }
    (graph.nodes, graph.inputs) = (nodes, inputs);
    Vec::new()
}

struct Padder<'a> {
    /// Its nodes are put back one by one, each after those that pad its inputs.
    graph: &'a mut StaticGraph,
    cache: CacheSize,
    producers: ValueMap<&'a Node>,
    can_pad: &'a dyn Fn(usize) -> bool,
    /// The padded form of each value that has one.
    padded: ValueMap<ValueId>,
    /// The positions of the inputs that have been replaced by padded ones.
    inputs: Vec<usize>,
}

/// Integers that are `offset` plus the sum of each coordinate times its stride.
struct Progression {
    offset: Extent,
    /// For each axis, counted from the last.
    strides: [Extent; Shape::MAX_RANK],
}

impl Padder<'_> {
    fn pad_all(&mut self, nodes: &[Node]) -> Option<()> {
        for node in nodes {
            let mut node = node.clone();
            let operands = match node.layer {
                Layer::Attention(_) if node.inputs.get(Attention::LENGTHS).is_some_and(Option::is_some) => {
                    &[Attention::MASK, Attention::HIDDEN][..]
                }
                Layer::Reduce(reduce) if self.sums_only_zeros_more(reduce, node.inputs[0]?) => &[0],
                _ => &[],
            };
            for &position in operands {
                if let Some(operand) = &mut node.inputs[position] {
                    *operand = self.pad(*operand, MAX_DEPTH)?;
                }
            }
            self.graph.nodes.push(node);
        }
        self.graph.remove_dead_nodes();
        let operands = self.graph.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
        let keeps_length = operands.chain(&self.graph.outputs).any(|&value| self.has_length(value));
        (!keeps_length).then_some(())
    }

    /// Whether a reduction is an exact sum along the length of an input, so that padding with zeros does not change it.
    fn sums_only_zeros_more(&self, reduce: Reduce, mut x: ValueId) -> bool {
        let shape = self.graph.shape(x);
        let is_summed = |axis: usize| reduce.axes.contains(axis) || !self.is_length(shape.extent(axis));
        if reduce.op != ReduceOp::Sum || self.graph.info(x).is_real() || !(0..shape.rank()).all(is_summed) {
            return false;
        }
        while let Some(Node { layer: Layer::Cast(_) | Layer::Reshape(_), inputs, .. }) =
            self.producers.get(&x)
        {
            x = inputs[0].unwrap_or(x);
        }
        self.graph.inputs.contains(&x)
            || self.padded.get(&x).is_some_and(|padded| self.graph.inputs.contains(padded))
    }

    /// A value that starts like this one, but has the capacity wherever this one has the length.
    fn pad(&mut self, value: ValueId, depth_left: usize) -> Option<ValueId> {
        if let Some(&padded) = self.padded.get(&value) {
            return Some(padded);
        }
        if !self.has_length(value) {
            return Some(value);
        }
        let extents = self.graph.shape(value).extents();
        let shape = Shape::collect(extents.map(|extent| self.padded_extent(extent))).ok()?;
        if shape.volume() > MAX_ELEMENTS {
            return None;
        }
        let padded = match self.producers.get(&value).copied() {
            Some(node) => self.pad_result(node, &shape, depth_left.checked_sub(1)?)?,
            None if self.is_positions(value) => self.graph.iota(self.cache.capacity, 0).ok()?,
            None => self.pad_input(value, &shape)?,
        };
        self.padded.insert(value, padded);
        (self.graph.shape(padded) == shape).then_some(padded)
    }

    /// Repeats a node on padded inputs, for a result of this `shape`.
    fn pad_result(&mut self, node: &Node, shape: &Shape, depth_left: usize) -> Option<ValueId> {
        let [result] = node.outputs[..] else { return None };
        let source = self.skip_reshapes(result);
        if source != result {
            if self.long_axes(source) != self.long_axes(result) {
                return None;
            }
            let source = self.pad(source, depth_left)?;
            self.graph.origins.clone_from(&node.origins);
            return self.graph.reshape(source, shape).ok();
        }

        let layer = match &node.layer {
            layer if layer.is_elementwise() => layer.clone(),
            Layer::Transpose(_) => node.layer.clone(),
            Layer::Broadcast(_) => Layer::Broadcast(*shape),
            Layer::Slice(axes) => Layer::Slice(self.padded_slice(axes, node.inputs[0]?)?),
            // The indices must not be padded, since any of them could then be out of range.
            &Layer::Gather(Gather::Slices { axis, batch_dims: 0 })
                if !self.has_length(node.inputs[1]?)
                    && !self.is_length(self.graph.shape(node.inputs[0]?).extent(axis)) =>
            {
                node.layer.clone()
            }
            _ => return None,
        };
        let inputs: Vec<_> =
            node.inputs.iter().map(|&input| self.pad(input?, depth_left)).collect::<Option<_>>()?;
        self.graph.origins.clone_from(&node.origins);
        self.graph.layer_as(layer, inputs, &self.graph.element_type(result)).ok()
    }

    /// A slice of the padded `x` that goes on to the capacity where this one takes the first `length` elements.
    fn padded_slice(&self, axes: &[SliceAxis], x: ValueId) -> Option<Vec<SliceAxis>> {
        let pad_axis = |&axis: &SliceAxis| {
            let is_start = || axis.start == 0 && axis.step == 1;
            if self.is_length(axis.len) {
                is_start().then(|| SliceAxis::whole(self.cache.capacity))
            } else {
                Some(axis)
            }
        };
        // A slice of a state is one too, but the work on it must not grow with the capacity.
        let is_state = |node: &&Node| matches!(node.layer, Layer::Update(_));
        if self.graph.inputs.contains(&x) || self.producers.get(&x).is_some_and(is_state) {
            return None;
        }
        axes.iter().map(pad_axis).collect()
    }

    fn pad_input(&mut self, input: ValueId, shape: &Shape) -> Option<ValueId> {
        let position = self.graph.inputs.iter().position(|&other| other == input)?;
        let padded_axes = self.graph.shape(input).extents().filter(|&extent| self.is_length(extent)).count();
        if padded_axes != 1 || !(self.can_pad)(position) {
            return None;
        }
        let padded = self.graph.input(self.graph.info(input).with_shape(shape).ok()?);
        self.graph.inputs.swap_remove(position);
        self.inputs.push(position);
        Some(padded)
    }

    /// The earliest value that has the same elements in the same order.
    ///
    /// That looks through a gather of every position in turn, which is how `transformers` reads its attention mask.
    fn skip_reshapes(&mut self, mut value: ValueId) -> ValueId {
        while let Some(&Node { layer, inputs, .. }) = self.producers.get(&value) {
            value = match (layer, &inputs[..]) {
                (Layer::Reshape(_), &[Some(x)]) => x,
                (Layer::Gather(Gather::Slices { axis: 0, batch_dims: 0 }), &[Some(x), Some(indices)])
                    if self.counts_up(indices)
                        && self.graph.info(indices).volume() == self.graph.shape(x).extent(0) =>
                {
                    x
                }
                _ => break,
            };
        }
        value
    }

    /// Whether a tensor holds `0, 1, 2, ...` in row-major order.
    fn counts_up(&mut self, value: ValueId) -> bool {
        let Some(Progression { offset, strides }) = self.progression(value, 8) else { return false };
        let mut expected = Extent::ONE;
        for (extent, stride) in self.graph.shape(value).extents().rev().zip(strides) {
            if extent != 1 && stride != expected {
                return false;
            }
            expected = expected * extent;
        }
        offset == 0
    }

    /// The `i64` contents of a value, if a few sums and products of positions and lists give them.
    fn progression(&mut self, value: ValueId, depth_left: usize) -> Option<Progression> {
        let shape = self.graph.shape(value);
        let long_axes_from_end = |shape: &Shape| {
            let axes = shape.extents().rev().enumerate().filter(|&(_, extent)| extent != 1);
            axes.map(|(axis, _)| axis).collect::<Vec<_>>()
        };
        let mut strides = [Extent::ZERO; Shape::MAX_RANK];
        if self.graph.dtype(value) != DataType::I64 {
            return None;
        }
        if let Some(numbers) = self.graph.whole_numbers(value) {
            let offset = *numbers.first()?;
            let stride = numbers.get(1).map_or(Extent::ZERO, |&second| second - offset);
            match long_axes_from_end(&shape)[..] {
                [] => {}
                [axis] if numbers.windows(2).all(|pair| pair[1] - pair[0] == stride) => {
                    strides[axis] = stride
                }
                _ => return None,
            }
            return Some(Progression { offset, strides });
        }
        if self.is_positions(value) {
            strides[0] = Extent::ONE;
            return Some(Progression { offset: Extent::ZERO, strides });
        }

        let &Node { layer, inputs, .. } = self.producers.get(&value)?;
        let x = (*inputs.first()?)?;
        let first = self.progression(x, depth_left.checked_sub(1)?)?;
        match layer {
            Layer::Broadcast(_) => Some(first),
            Layer::Reshape(_) if self.long_axes(x) == self.long_axes(value) => {
                for (from, to) in
                    long_axes_from_end(&self.graph.shape(x)).into_iter().zip(long_axes_from_end(&shape))
                {
                    strides[to] = first.strides[from];
                }
                Some(Progression { offset: first.offset, strides })
            }
            Layer::Binary(op) => first.combine(*op, self.progression(inputs[1]?, depth_left - 1)?),
            _ => None,
        }
    }

    /// Whether a value is the vector `0, 1, 2, ...` that the run supplies.
    fn is_positions(&mut self, value: ValueId) -> bool {
        let shape = self.graph.shape(value);
        shape.rank() == 1
            && !shape.is_fixed()
            && self.graph.iota(shape.extent(0), 0).is_ok_and(|iota| iota == value)
    }

    /// A value's extents other than 1.
    fn long_axes(&self, value: ValueId) -> Vec<Extent> {
        self.graph.shape(value).extents().filter(|&extent| extent != 1).collect()
    }

    fn has_length(&self, value: ValueId) -> bool {
        self.graph.shape(value).extents().any(|extent| self.is_length(extent))
    }

    /// The capacity is not compared with the length, which would be one more condition on the family.
    fn is_length(&self, extent: Extent) -> bool {
        !extent.is_fixed() && !extent.is_identical(self.cache.capacity) && extent == self.cache.length
    }

    fn padded_extent(&self, extent: Extent) -> Extent {
        if self.is_length(extent) { self.cache.capacity } else { extent }
    }
}

impl Progression {
    /// The sum of two, or their product if one of them is the same everywhere.
    fn combine(self, op: BinaryOp, other: Self) -> Option<Self> {
        let is_uniform =
            |progression: &Self| progression.strides.iter().all(|stride| stride.is_identical(Extent::ZERO));
        let times = |Self { offset, strides }, factor: Extent| Self {
            offset: offset * factor,
            strides: strides.map(|stride| stride * factor),
        };
        match op {
            BinaryOp::Add => Some(Self {
                offset: self.offset + other.offset,
                strides: std::array::from_fn(|axis| self.strides[axis] + other.strides[axis]),
            }),
            BinaryOp::Mul if is_uniform(&other) => Some(times(self, other.offset)),
            BinaryOp::Mul if is_uniform(&self) => Some(times(other, self.offset)),
            _ => None,
        }
    }
}
