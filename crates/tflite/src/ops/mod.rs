//! The operators, in one table for each topic.

mod complex;
mod control;
mod detection;
mod elementwise;
mod fixed_point;
mod image;
mod indexing;
mod integer_lstm;
mod integer_svdf;
mod movement;
mod normalize;
mod product;
mod recurrent;
mod reduce;
mod shape;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use inferrite_core::layer::Cumulative;
use inferrite_core::{
    Attribute, DataType, ElementType, Layer, Shape, StaticGraph, Tensor, TensorInfo, ValueId, ensure, invalid,
};

use crate::file::{Code, File};
use crate::op::{Lowered, Op, Outputs};
use crate::{Error, Result, flexbuffer, grids};

/// An operator's name, how many inputs it may have, and its conversion.
type Entry = (&'static str, RangeInclusive<usize>, fn(&mut Op) -> Outputs);

const MANY: usize = usize::MAX;

const BUILTINS: &[&[Entry]] = &[
    complex::OPERATORS,
    control::OPERATORS,
    detection::OPERATORS,
    elementwise::OPERATORS,
    image::OPERATORS,
    indexing::OPERATORS,
    movement::OPERATORS,
    normalize::OPERATORS,
    product::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    shape::OPERATORS,
];

const CUSTOM: &[Entry] = &[
    ("Convolution2DTransposeBias", 3..=3, product::mediapipe_transpose_conv),
    ("TFLite_Detection_PostProcess", 3..=3, detection::post_process),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    BUILTINS.iter().copied().flatten().chain(CUSTOM).map(|(name, ..)| *name)
}

fn find(code: &Code) -> Option<&'static Entry> {
    static BY_NAME: LazyLock<HashMap<&str, &Entry>> =
        LazyLock::new(|| BUILTINS.iter().copied().flatten().map(|entry| (entry.0, entry)).collect());
    match code.custom {
        true => CUSTOM.iter().find(|(name, ..)| *name == code.name),
        false => BY_NAME.get(&*code.name).copied(),
    }
}

/// Lists the unknown operators of a subgraph and of those that it calls.
pub fn check_supported(file: &File, subgraph: i32) -> Result<()> {
    let (mut pending, mut seen, mut unknown) = (vec![subgraph], HashSet::from([subgraph]), BTreeSet::new());
    while let Some(subgraph) = pending.pop() {
        for operator in file.tables(file.subgraph(subgraph)?.operators())? {
            let (operator, code) = (operator?, file.code(operator?)?);
            file.spend(code.name.len())?;
            if file.options.custom_operators.get(&code.name).is_some() {
                continue;
            }
            if find(code).is_none() {
                unknown.insert(if code.custom {
                    format!("custom {:?}", code.name)
                } else {
                    code.name.clone()
                });
            }
            pending
                .extend(control::callees(code, operator)?.into_iter().filter(|&callee| seen.insert(callee)));
        }
    }
    if unknown.is_empty() { Ok(()) } else { Err(Error::UnsupportedOperators(unknown.into_iter().collect())) }
}

pub fn convert(code: &Code, op: &mut Op) -> Outputs {
    let file = op.scope.file;
    if let Some(factory) = file.options.custom_operators.get(&code.name) {
        let bytes = file.custom_options(op.raw)?;
        let mut attributes = flexbuffer::attributes(bytes).unwrap_or_default();
        attributes.insert("custom_options".into(), Attribute::Bytes(bytes.into()));
        return op.layer(factory(&attributes)?);
    }
    let (name, arity, convert) =
        find(code).ok_or_else(|| Error::UnsupportedOperators(vec![code.name.clone()]))?;
    let (least, most, given) = (*arity.start(), *arity.end(), op.inputs.len());
    ensure!(given <= most, "takes at most {most} inputs, but has {given}");
    (0..least).try_for_each(|index| op.input(index).map(drop))?;
    op.name = name;
    if op.operands.iter().flatten().chain(&op.results).any(|tensor| tensor.complex) {
        return complex::convert(op, *convert);
    }
    grids::convert(op, *convert)
}

/// A size or count that the file gives as a signed number.
fn count(number: impl Into<i64>, what: &str) -> Lowered<usize> {
    let number = number.into();
    usize::try_from(number).map_err(|_| invalid!("{what} {number} is negative"))
}

/// The contents of a tensor of sizes or counts.
fn counts(graph: &StaticGraph, list: ValueId, what: &str) -> Lowered<Vec<usize>> {
    graph.ints(list)?.into_iter().map(|number| count(number, what)).collect()
}

/// The contents of a tensor that has a count for before and after each axis.
fn pairs(graph: &StaticGraph, list: ValueId, what: &str) -> Lowered<Vec<[usize; 2]>> {
    ensure!(
        matches!(**graph.info(list).shape(), [_, 2]),
        "{what} {} must have two columns",
        graph.info(list)
    );
    Ok(counts(graph, list, what)?.as_chunks().0.into())
}

/// A tensor that has one stored value everywhere.
pub fn filled(graph: &mut StaticGraph, element: &ElementType, dims: &[usize], stored: f64) -> Lowered {
    let one = graph.constant(Tensor::from_fn(TensorInfo::new(element.clone(), &[])?, |_| stored)?);
    graph.layer(Layer::Broadcast(Shape::new(dims)?), [one])
}

/// A tensor of real zeros.
fn zeros(graph: &mut StaticGraph, element: &ElementType, dims: &[usize]) -> Lowered {
    filled(graph, element, dims, element.quantization.as_ref().map_or(0, |grid| grid.zero_point(0)).into())
}

/// An `i32` tensor in which each element is its own position along `axis`.
fn positions(graph: &mut StaticGraph, dims: &[usize], axis: usize) -> Lowered {
    let ones = filled(graph, &DataType::I32.into(), dims, 1.0)?;
    graph.layer(Cumulative { axis, product: false, exclusive: true, reverse: false }, [ones])
}
