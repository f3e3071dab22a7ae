//! Sequences, which are ONNX's lists of tensors, inside a model.
//!
//! A graph only has tensors, so a sequence becomes two: all its elements in one vector, and an `i64` matrix with a
//! row for the shape of each item.
//!
//! ```text
//! [ [[a, b, c]], [[d], [e]] ]    is    data = [a, b, c, d, e]    shapes = [[1, 3], [2, 1]]
//! ```
//!
//! Before the import, `pairing.rs` gives every node and subgraph that handles a sequence the second input or
//! output. So the operators here take and give both tensors. Most need the contents of the shapes while planning.
//! Appending and reading one item do not, since loops do those: a plan then serves every iteration.
//! The model's functions are not rewritten so, and the importer refuses these operators in them.

mod pairing;

use std::ops::Range;

use inferrite_core::layer::{Axes, Cumulative, Reduce, ReduceOp};
use inferrite_core::lowering::{Parts, Split, Stack};
use inferrite_core::{
    DataType, Extent, Layer, Shape, StaticGraph, ValueId, ensure, ensure_supported, invalid,
};

pub use self::pairing::pair_with_shapes;
use super::Operator;
use super::common::extent_list;
use crate::error::ensure_within_limit;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("ConcatFromSequence", concat_from_sequence),
    ("SequenceAt", sequence_at),
    ("SequenceConstruct", sequence_construct),
    ("SequenceEmpty", sequence_empty),
    ("SequenceErase", sequence_erase),
    ("SequenceInsert", sequence_insert),
    ("SequenceLength", sequence_length),
    ("SplitToSequence", split_to_sequence),
];

const MAX_ITEMS: usize = 1 << 16;

/// Whether an operator makes or reads a sequence.
pub fn has_operator(op_type: &str) -> bool {
    OPERATORS.iter().any(|&(name, _)| name == op_type)
}

/// A sequence while an operator on it is lowered.
struct TensorList {
    /// The elements of all items, as one vector.
    data: ValueId,
    shapes: Vec<Shape>,
}

impl TensorList {
    /// The sequence that a node's two inputs stand for. A model can pass any tensors there, so they are checked.
    fn from_inputs(graph: &StaticGraph, data: ValueId, shapes: ValueId) -> Lowered<Self> {
        let list = Self { data, shapes: Self::read_shapes(graph, shapes)? };
        let [elements] = graph.dim_extents(data)?;
        ensure!(list.offset(list.len()) == elements, "{} is not a sequence", graph.info(data));
        Ok(list)
    }

    fn read_shapes(graph: &StaticGraph, shapes: ValueId) -> Lowered<Vec<Shape>> {
        let [len, rank] = graph.dim_extents(shapes)?;
        ensure!(
            len <= MAX_ITEMS && rank <= Shape::MAX_RANK,
            "{} does not describe a sequence",
            graph.info(shapes)
        );
        let extents = graph.extents(shapes)?;
        let rank = rank.get();
        (0..len.get()).map(|item| Shape::collect(extents[item * rank..][..rank].iter().copied())).collect()
    }

    /// The sequence of one or more items.
    fn from_items(graph: &mut StaticGraph, items: &[ValueId]) -> Lowered<Self> {
        let vectors: Vec<_> = items.iter().map(|&item| graph.flatten(item)).collect::<Lowered<_>>()?;
        let shapes = items.iter().map(|&item| graph.shape(item)).collect();
        Ok(Self { data: graph.concat(&vectors, 0)?, shapes })
    }

    /// The data and the shapes, as a node's two outputs.
    fn into_outputs(self, graph: &mut StaticGraph) -> Lowered<[ValueId; 2]> {
        ensure_within_limit!(self.len() <= MAX_ITEMS, "a sequence may have at most {MAX_ITEMS} items");
        let rank = self.shapes.first().map_or(0, Shape::rank);
        let have_one_rank = self.shapes.iter().all(|shape| shape.rank() == rank);
        ensure_supported!(have_one_rank, "a sequence's items must have one rank");
        let extents: Vec<_> = self.shapes.iter().flat_map(Shape::extents).collect();
        Ok([self.data, graph.extent_list(DataType::I64, &[self.len(), rank], &extents)?])
    }

    fn len(&self) -> usize {
        self.shapes.len()
    }

    /// Where an item starts in the data.
    fn offset(&self, position: usize) -> Extent {
        self.shapes[..position].iter().map(Shape::volume).sum()
    }

    /// Replaces the items at some positions by another, or by none.
    fn splice(
        mut self,
        graph: &mut StaticGraph,
        removed: Range<usize>,
        inserted: Option<ValueId>,
    ) -> Lowered<Self> {
        let before = Extent::ZERO..self.offset(removed.start);
        let after = self.offset(removed.end)..self.offset(self.len());
        let inserted_data = inserted.map(|item| graph.flatten(item)).transpose()?;
        let mut keep = |range: Range<Extent>| {
            // An empty list's declared type is often wrong, so an empty part of it is not joined to a new item.
            if range.is_empty() && inserted.is_some() {
                return Ok(None);
            }
            graph.slice(self.data, 0, range).map(Some)
        };
        let parts: Vec<_> = [keep(before)?, inserted_data, keep(after)?].into_iter().flatten().collect();
        self.data = graph.concat(&parts, 0)?;
        self.shapes.splice(removed, inserted.map(|item| graph.shape(item)));
        Ok(self)
    }
}

/// Resolves a position that may count from the end of a sequence of `len` items, and must be below `end`. By default
/// it is the last such.
fn resolve_position(
    graph: &StaticGraph,
    position: Option<ValueId>,
    len: Extent,
    end: Extent,
) -> Lowered<Extent> {
    let given = position.map_or(Ok(end - 1), |position| graph.extent(position))?;
    let resolved = if given < 0 { given + len } else { given };
    ensure!(resolved >= 0 && resolved < end, "position {given} is outside a sequence of {len}");
    Ok(resolved)
}

/// The shape of all items, if there are any and they have only one.
fn common_shape(shapes: &[Shape]) -> Option<Shape> {
    let (first, others) = shapes.split_first()?;
    others.iter().all(|shape| shape == first).then_some(*first)
}

/// The item of this shape that starts at an offset in a sequence's data.
fn item_at(graph: &mut StaticGraph, data: ValueId, offset: Extent, shape: &Shape) -> Lowered {
    let (len, total) = (shape.volume(), graph.info(data).volume());
    // An offset that moves is gathered from, which goes faster for one row than for each of its elements.
    let is_row = !offset.is_fixed()
        && len.is_fixed()
        && len > 1
        && offset.is_multiple_of(len)
        && total.is_multiple_of(len);
    let vector = if is_row {
        let rows = graph.reshape(data, &[total / len, len])?;
        graph.slice(rows, 0, offset / len..offset / len + 1)?
    } else {
        graph.slice(data, 0, offset..offset + len)?
    };
    graph.reshape(vector, shape)
}

/// One row for a sequence's matrix of shapes.
fn shape_row(graph: &mut StaticGraph, shape: &Shape) -> Lowered {
    graph.extent_list(DataType::I64, &[1, shape.rank()], &Vec::from_iter(shape.extents()))
}

fn sequence_empty(node: &mut OnnxNode) -> Outputs {
    let dtype = node.attr_or("dtype", DataType::F32)?;
    node.lower(move |graph, [], []| {
        let data = graph.zeros(dtype, &[0])?;
        TensorList { data, shapes: Vec::new() }.into_outputs(graph)
    })
}

fn sequence_construct(node: &mut OnnxNode) -> Outputs {
    node.lower_variadic(|graph, items| TensorList::from_items(graph, &items)?.into_outputs(graph))
}

fn sequence_length(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [_data, shapes], []| {
        let [len, _] = graph.dim_extents(shapes)?;
        graph.extent_list(DataType::I64, &[], &[len])
    })
}

/// In two steps, so that the run can work out the item's place between them.
fn sequence_at(node: &mut OnnxNode) -> Outputs {
    node.expect_inputs(3, 0)?;
    let place = node.builder.layer(Layer::lowering("SequenceAt", 1, locate), [node.input(1), node.input(2)]);
    node.inputs = vec![node.input(0), Some(place)];
    node.lower(|graph, [data, place], []| {
        let place = graph.extents(place)?;
        item_at(graph, data, place[0], &Shape::collect(place[1..].iter().copied())?)
    })
}

/// `(shapes, position)`: a list of the item's offset in the data, and then its extents.
fn locate(graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> Lowered<Vec<ValueId>> {
    let [shapes, position] = graph.exact_inputs(inputs)?;
    let [len, _] = graph.dim_extents(shapes)?;
    let position = resolve_position(graph, Some(position), len, len)?;
    if graph.known(shapes).is_some() || graph.whole_numbers(shapes).is_some() {
        let shapes = TensorList::read_shapes(graph, shapes)?;
        let (offset, shape) = match common_shape(&shapes) {
            Some(shape) => (position * shape.volume(), shape),
            None => (shapes[..position.get()].iter().map(Shape::volume).sum(), shapes[position.get()]),
        };
        let place: Vec<_> = [offset].into_iter().chain(shape.extents()).collect();
        return Ok(vec![graph.extent_list(DataType::I64, &[place.len()], &place)?]);
    }
    let sizes =
        graph.layer(Reduce { op: ReduceOp::Product, axes: Axes::new([1])?, keep_dims: true }, [shapes])?;
    let offsets =
        graph.layer(Cumulative { axis: 0, product: false, exclusive: true, reverse: false }, [sizes])?;
    let position = graph.extent_list(DataType::I64, &[], &[position])?;
    let parts = [graph.gather(offsets, 0, position)?, graph.gather(shapes, 0, position)?];
    Ok(vec![graph.concat(&parts, 0)?])
}

fn sequence_insert(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [data, shapes, item], [position]| {
        let [len, rank] = graph.dim_extents(shapes)?;
        let position = resolve_position(graph, position, len, len + 1)?;
        if position < len {
            let list = TensorList::from_inputs(graph, data, shapes)?;
            return list.splice(graph, position.get()..position.get(), Some(item))?.into_outputs(graph);
        }
        if len == 0 {
            return TensorList::from_items(graph, &[item])?.into_outputs(graph);
        }
        ensure_within_limit!(len < MAX_ITEMS, "a sequence may have at most {MAX_ITEMS} items");
        ensure_supported!(rank == graph.rank(item), "a sequence's items must have one rank");
        let vector = graph.flatten(item)?;
        let row = shape_row(graph, &graph.shape(item))?;
        Ok([graph.concat(&[data, vector], 0)?, graph.concat(&[shapes, row], 0)?])
    })
}

fn sequence_erase(node: &mut OnnxNode) -> Outputs {
    node.lower(|graph, [data, shapes], [position]| {
        let list = TensorList::from_inputs(graph, data, shapes)?;
        let len = Extent::from(list.len());
        let position = resolve_position(graph, position, len, len)?.get();
        list.splice(graph, position..position + 1, None)?.into_outputs(graph)
    })
}

/// The input `split` is a list of sizes, or one size for all items. Without it, each item is one slice.
fn split_to_sequence(node: &mut OnnxNode) -> Outputs {
    let axis = node.attr_or("axis", 0)?;
    let keep_dims = node.attr_or("keepdims", true)?;
    node.lower(move |graph, [x], [split]| {
        let shape = graph.shape(x);
        let cut_axis = shape.axis(axis)?;
        let [outer, len, inner] = shape.extents_around(cut_axis);
        let sizes = match split {
            Some(sizes) if graph.rank(sizes) > 0 => extent_list(graph, sizes)?,
            _ => {
                let chunk = split.map_or(Ok(Extent::ONE), |size| graph.extent(size))?;
                ensure!(chunk > 0, "the items' size must be positive, not {chunk}");
                let count = len.div_ceil(chunk);
                ensure_within_limit!(
                    count <= MAX_ITEMS,
                    "{len} cannot be split into at most {MAX_ITEMS} items of {chunk}"
                );
                if count > 0 && len.is_multiple_of(chunk) {
                    let data =
                        graph.rearrange(x, &[outer, count, chunk * inner], &[1, 0, 2], &[shape.volume()])?;
                    let keeps_axis = split.is_some() || keep_dims;
                    let item = Axes::new((!keeps_axis).then_some(cut_axis))?
                        .reduce(&shape.with(cut_axis, chunk)?, false)?;
                    let row = shape_row(graph, &item)?;
                    return Ok([data, graph.broadcast(row, &[count, item.rank().into()])?]);
                }
                (0..count.get()).map(|item| chunk.min(len - chunk * item)).collect()
            }
        };
        let items = graph.node(Split { axis, parts: Parts::Sizes(sizes) }.into(), vec![Some(x)], &[])?;
        if items.is_empty() {
            let data = graph.reshape(x, &[0])?;
            return TensorList { data, shapes: Vec::new() }.into_outputs(graph);
        }
        TensorList::from_items(graph, &items)?.into_outputs(graph)
    })
}

fn concat_from_sequence(node: &mut OnnxNode) -> Outputs {
    let axis = node.required_attr("axis")?;
    let new_axis = node.attr_or("new_axis", false)?;
    node.lower(move |graph, [data, shapes], []| {
        let list = TensorList::from_inputs(graph, data, shapes)?;
        let first_shape = list.shapes.first().ok_or_else(|| invalid!("the sequence is empty"))?;
        if let Some(item) = common_shape(&list.shapes) {
            return join_equal_items(graph, data, list.len(), &item, axis, new_axis);
        }
        let mut items = Vec::new();
        let mut offset = Extent::ZERO;
        for shape in &list.shapes {
            items.push(item_at(graph, data, offset, shape)?);
            offset = offset + shape.volume();
        }
        if new_axis {
            graph.layer(Stack { axis }, items)
        } else {
            graph.concat(&items, first_shape.axis(axis)?)
        }
    })
}

/// `ConcatFromSequence` for `count` items of one shape, as one transpose however many they are.
fn join_equal_items(
    graph: &mut StaticGraph,
    data: ValueId,
    count: usize,
    item: &Shape,
    axis: i64,
    new_axis: bool,
) -> Lowered {
    let mut extents = Vec::from_iter(item.extents());
    let axis = Shape::new(&vec![1; item.rank() + usize::from(new_axis)])?.axis(axis)?;
    if new_axis {
        extents.insert(axis, Extent::ONE);
    }
    let [outer, len, inner] = Shape::collect(extents.iter().copied())?.extents_around(axis);
    extents[axis] = len * count;
    graph.rearrange(data, &[count.into(), outer, len * inner], &[1, 0, 2], &extents)
}
