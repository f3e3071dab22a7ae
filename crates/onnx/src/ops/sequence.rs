//! Lists of tensors, inside a model.
//!
//! A graph only has tensors, so a list becomes two: all its elements in one vector, and an `i64` matrix with a
//! row for the shape of each item.

use std::collections::HashSet;

use inferrite_core::lowering::{Parts, Split, Squeeze, Stack};
use inferrite_core::{DataType, Layer, Shape, StaticGraph, Tensor, ValueId, ensure, invalid};

use super::Operator;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};
use crate::proto;

pub const OPERATORS: &[Operator] = &[
    ("ConcatFromSequence", concat),
    ("SequenceAt", |n| n.lower(|g, [data, shapes, at], []| List::read(g, data, shapes)?.at(g, at))),
    ("SequenceConstruct", construct),
    ("SequenceEmpty", empty),
    ("SequenceErase", erase),
    ("SequenceInsert", insert),
    ("SequenceLength", |n| {
        n.lower(|g, [_, shapes], []| g.scalar(DataType::I64, g.dims::<2>(shapes)?[0] as f64))
    }),
    ("SplitToSequence", split),
];

const MAX_ITEMS: usize = 1 << 16;

/// Has the name of its shapes follow the name of each list, wherever that is read or written.
pub fn pair_with_shapes(graph: &mut proto::Graph) {
    pair_nodes(graph, &mut HashSet::new());
}

fn pair_nodes(graph: &mut proto::Graph, lists: &mut HashSet<String>) {
    for node in graph.node.iter_mut().filter(|node| node.domain.is_empty()) {
        let mut gives_list = match node.op_type.as_str() {
            "SequenceConstruct" | "SequenceEmpty" | "SequenceErase" | "SequenceInsert"
            | "SplitToSequence" => vec![true],
            "Identity" if !lists.is_empty() => node.input.iter().map(|name| lists.contains(name)).collect(),
            _ => Vec::new(),
        };
        for body in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_mut()) {
            let passed = body.input.iter().zip(&node.input).filter(|(_, outer)| lists.contains(*outer));
            lists.extend(passed.map(|(inner, _)| inner.name.clone()).collect::<Vec<_>>());
            pair_nodes(body, lists);
            let results = body.output.iter().skip(usize::from(node.op_type == "Loop"));
            gives_list = results.map(|output| lists.contains(&output.name)).collect();
            for ports in [&mut body.input, &mut body.output] {
                ports
                    .iter_mut()
                    .filter(|port| lists.contains(&port.name))
                    .for_each(|port| port.r#type = None);
                pair(ports, |port| lists.contains(&port.name), |port| &mut port.name);
            }
            // Another subgraph may use the same names for tensors.
            let written = body.node.iter().flat_map(|node| &node.output);
            for name in written.chain(body.input.iter().map(|input| &input.name)) {
                lists.remove(name);
            }
        }
        if gives_list.contains(&true) || !lists.is_empty() {
            pair(&mut node.input, |name| lists.contains(name), |name| name);
            let given = node.output.iter().zip(&gives_list).filter(|(name, list)| **list && !name.is_empty());
            lists.extend(given.map(|(name, _)| name.clone()));
            let mut gives_list = gives_list.into_iter();
            pair(&mut node.output, |_| gives_list.next() == Some(true), |name| name);
        }
    }
}

/// Inserts the entry for the shapes after that of each list.
fn pair<T: Clone>(
    entries: &mut Vec<T>,
    mut is_list: impl FnMut(&T) -> bool,
    name: fn(&mut T) -> &mut String,
) {
    for entry in std::mem::take(entries) {
        let mut shapes = is_list(&entry).then(|| entry.clone());
        if let Some(name) = shapes.as_mut().map(name).filter(|name| !name.is_empty()) {
            name.push_str(" (shapes)");
        }
        entries.extend([entry].into_iter().chain(shapes));
    }
}

struct List {
    data: ValueId,
    shapes: Vec<Shape>,
}

impl List {
    fn read(g: &StaticGraph, data: ValueId, shapes: ValueId) -> Lowered<Self> {
        let ([len, rank], [elements]) = (g.dims(shapes)?, g.dims(data)?);
        ensure!(
            len <= MAX_ITEMS && rank <= Shape::MAX_RANK,
            "{} does not describe a sequence",
            g.info(shapes)
        );
        let extents = g.ints(shapes)?;
        let shape =
            |item: usize| Shape::collect(extents[item * rank..][..rank].iter().map(|&dim| dim as usize));
        let shapes: Vec<_> = (0..len).map(shape).collect::<Lowered<_>>()?;
        let total = shapes.iter().try_fold(0usize, |sum, shape| sum.checked_add(shape.elements()));
        ensure!(total == Some(elements), "{} is not a sequence", g.info(data));
        Ok(Self { data, shapes })
    }

    fn of(g: &mut StaticGraph, items: &[ValueId]) -> Lowered<Self> {
        let flat = items.iter().map(|&item| g.reshape(item, &[g.info(item).elements()]));
        let flat: Vec<_> = flat.collect::<Lowered<_>>()?;
        Ok(Self { data: g.concat(&flat, 0)?, shapes: items.iter().map(|&item| g.shape(item)).collect() })
    }

    fn write(self, g: &mut StaticGraph) -> Lowered<[ValueId; 2]> {
        let (len, rank) = (self.shapes.len(), self.shapes.first().map_or(0, Shape::rank));
        ensure!(len <= MAX_ITEMS, "a sequence may have at most {MAX_ITEMS} items");
        ensure!(
            self.shapes.iter().all(|shape| shape.rank() == rank),
            "a sequence's items must have one rank"
        );
        let extents: Vec<_> =
            self.shapes.iter().flat_map(|shape| shape.iter()).map(|&dim| dim as i64).collect();
        Ok([self.data, g.constant(Tensor::from_slice(&[len, rank], &extents)?)])
    }

    /// One of the first `places` positions, which may count from the end of the list; by default, the last.
    fn position(&self, g: &StaticGraph, at: Option<ValueId>, places: usize) -> Lowered<usize> {
        let given = at.map_or(Ok(places as i64 - 1), |at| g.int(at))?;
        let position = usize::try_from(if given < 0 { given + self.shapes.len() as i64 } else { given });
        let position = position.ok().filter(|&position| position < places);
        position.ok_or_else(|| invalid!("position {given} is outside a sequence of {}", self.shapes.len()))
    }

    fn offset(&self, position: usize) -> usize {
        self.shapes[..position].iter().map(Shape::elements).sum()
    }

    fn item(&self, g: &mut StaticGraph, offset: usize, shape: &Shape) -> Lowered {
        let flat = g.slice(self.data, 0, offset..offset + shape.elements())?;
        g.reshape(flat, shape)
    }

    fn at(&self, g: &mut StaticGraph, at: ValueId) -> Lowered {
        let position = self.position(g, Some(at), self.shapes.len())?;
        self.item(g, self.offset(position), &self.shapes[position])
    }

    /// Replaces some items by another, or by none.
    fn splice(
        mut self,
        g: &mut StaticGraph,
        old: std::ops::Range<usize>,
        new: Option<ValueId>,
    ) -> Lowered<[ValueId; 2]> {
        let [start, end, len] = [old.start, old.end, self.shapes.len()].map(|position| self.offset(position));
        let flat = new.map(|new| g.reshape(new, &[g.info(new).elements()])).transpose()?;
        // An empty list's declared type is often wrong, so only items decide it.
        let kept = |g: &mut StaticGraph, range: std::ops::Range<usize>| {
            (!range.is_empty() || new.is_none()).then(|| g.slice(self.data, 0, range)).transpose()
        };
        let parts: Vec<_> = [kept(g, 0..start)?, flat, kept(g, end..len)?].into_iter().flatten().collect();
        self.data = g.concat(&parts, 0)?;
        self.shapes.splice(old, new.map(|new| g.shape(new)));
        self.write(g)
    }
}

fn empty(n: &mut Node) -> Outputs {
    let dtype = n.or("dtype", DataType::F32)?;
    n.lower(move |g, [], []| List { data: g.full(dtype, &[0], 0.0)?, shapes: Vec::new() }.write(g))
}

fn construct(n: &mut Node) -> Outputs {
    n.variadic()?;
    n.add(Layer::lowering(n.op, 2, |g, inputs| {
        let items: Vec<_> = inputs.iter().flatten().copied().collect();
        Ok(List::of(g, &items)?.write(g)?.into())
    }))
}

fn insert(n: &mut Node) -> Outputs {
    n.lower(|g, [data, shapes, item], [at]| {
        let list = List::read(g, data, shapes)?;
        let position = list.position(g, at, list.shapes.len() + 1)?;
        list.splice(g, position..position, Some(item))
    })
}

fn erase(n: &mut Node) -> Outputs {
    n.lower(|g, [data, shapes], [at]| {
        let list = List::read(g, data, shapes)?;
        let position = list.position(g, at, list.shapes.len())?;
        list.splice(g, position..position + 1, None)
    })
}

fn split(n: &mut Node) -> Outputs {
    let (axis, keep_dims) = (n.or("axis", 0)?, n.or("keepdims", true)?);
    n.lower(move |g, [x], [sizes]| {
        let extent = g.shape(x)[g.shape(x).axis(axis)?];
        let lengths = match sizes {
            Some(sizes) if g.rank(sizes) > 0 => g.list(sizes)?,
            _ => {
                let each = sizes.map_or(Ok(1), |each| g.size(each, "size"))?;
                let fits = each > 0 && extent.div_ceil(each) <= MAX_ITEMS;
                ensure!(fits, "{extent} cannot be split into at most {MAX_ITEMS} items of {each}");
                (0..extent).step_by(each).map(|start| each.min(extent - start) as i64).collect()
            }
        };
        let mut items = g.node(Split { axis, parts: Parts::Sizes(lengths) }.into(), vec![Some(x)], &[])?;
        if items.is_empty() {
            return List { data: g.reshape(x, &[0])?, shapes: Vec::new() }.write(g);
        }
        for item in items.iter_mut().filter(|_| sizes.is_none() && !keep_dims) {
            *item = g.layer(Squeeze { axes: Some(vec![axis]) }, [*item])?;
        }
        List::of(g, &items)?.write(g)
    })
}

fn concat(n: &mut Node) -> Outputs {
    let (axis, stacks) = (n.required("axis")?, n.or("new_axis", false)?);
    n.lower(move |g, [data, shapes], []| {
        let (list, mut items, mut offset) = (List::read(g, data, shapes)?, Vec::new(), 0);
        let first = list.shapes.first().ok_or_else(|| invalid!("the sequence is empty"))?;
        for shape in &list.shapes {
            items.push(list.item(g, offset, shape)?);
            offset += shape.elements();
        }
        if stacks { g.layer(Stack { axis }, items) } else { g.concat(&items, first.axis(axis)?) }
    })
}
