//! Transposes that merge with each other, with or without a reshape between them.

use std::cmp::Reverse;
use std::collections::VecDeque;

use inferrite_core::layer::Transpose;
use inferrite_core::{Layer, Shape, ValueId};

use super::Editor;

impl Editor<'_> {
    /// The order of axes and the operand of the transpose that gives a value.
    pub fn transposed(&self, value: ValueId) -> Option<(&[usize], ValueId)> {
        let (Layer::Transpose(Transpose { sources }), x) = self.source(value)? else { return None };
        Some((sources, x))
    }

    /// The operand and the order of one transpose that does this one and any that gave `x`.
    pub fn composed(&self, x: ValueId, sources: &[usize]) -> (ValueId, Vec<usize>) {
        match self.transposed(x) {
            Some((first, x)) => (x, sources.iter().map(|&axis| first[axis]).collect()),
            None => (x, sources.to_vec()),
        }
    }

    /// `x` with its axes in this order, by as few layers as can be.
    pub fn transpose(&mut self, x: ValueId, sources: &[usize]) -> Option<ValueId> {
        if let Some(merged) = across_reshape(self, x, sources) {
            return Some(merged);
        }
        let (x, sources) = self.composed(x, sources);
        let shape = self.shape(x);
        if self.is_fixed(x) && keeps_order(&shape, &sources) {
            return self.reshape(x, &Shape::collect(sources.iter().map(|&axis| shape[axis])).ok()?);
        }
        self.build(|graph| graph.transpose(x, &sources))
    }
}

/// Whether a transpose leaves every element in its place, because it moves only axes of extent 1.
pub fn keeps_order(shape: &Shape, sources: &[usize]) -> bool {
    sources.iter().filter(|&&axis| shape[axis] != 1).is_sorted()
}

/// Two transposes are one, or none.
///
/// A reshape between them must split and join axes evenly. No number is computed, so any type and value will do.
pub fn merge(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (sources, x) = editor.transposed(y)?;
    let (sources, direct) = (sources.to_vec(), editor.transposed(x).is_some());
    if direct || sources.is_sorted() {
        editor.transpose(x, &sources)
    } else {
        across_reshape(editor, x, &sources)
    }
}

/// A transpose is a reshape if the axes longer than 1 keep their order.
pub fn to_reshape(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (sources, x) = editor.transposed(y)?;
    keeps_order(editor.info(x).shape(), sources).then(|| editor.reshape(x, &editor.shape(y)))?
}

/// Reshapes first and transposes then, where `y` is the other way round and no axis mixes distant elements.
pub fn swap_with_reshape(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let (x, axes) = runs_of_axes(editor, y)?;
    arrange(editor, x, &one_each(&axes)?)
}

/// Does a shuffle, which is a reshape of a transpose, with the channels last, and then moves them back.
pub fn shuffle_channels_last(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let forth = Transpose::to_channels_last(editor.info(y).rank());
    let shuffled = across_reshape(editor, y, &forth.sources)?;
    editor.add(forth.inverse(), [shuffled])
}

/// Evenly spaced elements of a tensor.
#[derive(Clone, Copy)]
struct Run {
    len: usize,
    stride: usize,
}

/// The run that each axis is, unless one is made of several.
fn one_each(axes: &[Vec<Run>]) -> Option<Vec<Run>> {
    let only = |runs: &Vec<Run>| runs.first().copied().unwrap_or(Run { len: 1, stride: 0 });
    axes.iter().map(|runs| (runs.len() <= 1).then(|| only(runs))).collect()
}

/// One transpose between reshapes, for a transpose of a reshape of a transpose.
fn across_reshape(editor: &mut Editor, reshaped: ValueId, sources: &[usize]) -> Option<ValueId> {
    let ((x, axes), shape) = (runs_of_axes(editor, reshaped)?, editor.shape(reshaped));
    let runs = joined(sources.iter().flat_map(|&axis| axes[axis].iter().copied()));
    let shape = Shape::collect(sources.iter().map(|&axis| shape[axis])).ok()?;
    // A transpose of the result's own rank can go on to merge with others.
    let own = split(runs.clone(), &shape).and_then(|axes| one_each(&axes));
    let arranged = arrange(editor, x, &own.unwrap_or(runs))?;
    editor.reshape(arranged, &shape)
}

/// For a reshape of a transpose of `x`: that `x`, and the runs of its elements that make up each axis.
fn runs_of_axes(editor: &Editor, value: ValueId) -> Option<(ValueId, Vec<Vec<Run>>)> {
    let (Layer::Reshape(_), transposed) = editor.source(value)? else { return None };
    let (sources, x) = editor.transposed(editor.unshaped(transposed))?;
    let shape = Some(editor.info(x).shape()).filter(|shape| shape.elements() > 0)?;
    let run = |&axis: &usize| Run { len: shape[axis], stride: shape.around(axis).inner };
    Some((x, split(joined(sources.iter().map(run)), editor.info(value).shape())?))
}

/// Nested runs, outermost first, as few as can be.
fn joined(runs: impl Iterator<Item = Run>) -> Vec<Run> {
    let mut joined: Vec<Run> = Vec::new();
    for run in runs.filter(|run| run.len > 1) {
        match joined.last_mut() {
            Some(outer) if outer.stride == run.len * run.stride => {
                *outer = Run { len: outer.len * run.len, ..run }
            }
            _ => joined.push(run),
        }
    }
    joined
}

/// Deals nested runs out to axes of these extents, unless one would be cut unevenly.
fn split(runs: Vec<Run>, dims: &[usize]) -> Option<Vec<Vec<Run>>> {
    let mut runs = VecDeque::from(runs);
    let axis = |&extent: &usize| {
        let (mut missing, mut taken) = (extent, Vec::new());
        while missing > 1 {
            let mut run = runs.pop_front()?;
            if run.len > missing && run.len.is_multiple_of(missing) {
                runs.push_front(Run { len: run.len / missing, ..run });
                run = Run { len: missing, stride: run.stride * (run.len / missing) };
            }
            missing = missing.is_multiple_of(run.len).then_some(missing / run.len)?;
            taken.push(run);
        }
        Some(taken)
    };
    dims.iter().map(axis).collect()
}

/// Adds a reshape and a transpose of `x` whose result has these runs as its axes. Those of length 1 stay put.
fn arrange(editor: &mut Editor, x: ValueId, runs: &[Run]) -> Option<ValueId> {
    let places: Vec<_> = (0..runs.len()).filter(|&axis| runs[axis].len > 1).collect();
    let mut as_stored = places.clone();
    as_stored.sort_by_key(|&axis| Reverse(runs[axis].stride));
    let (mut dims, mut sources) = (vec![1; runs.len()], Vec::from_iter(0..runs.len()));
    for (place, axis) in places.into_iter().zip(as_stored) {
        (dims[place], sources[axis]) = (runs[axis].len, place);
    }
    let x = editor.reshape(x, &dims)?;
    editor.build(|graph| graph.transpose(x, &sources))
}
