//! What a state is before the first run: the axis along which it grows, and the sizes of its other open dimensions.

use std::sync::Arc;

use inferrite_core::{Dim, ElementType, Port, Result, Shape, StaticGraph, Tensor, TensorInfo};
use inferrite_reference::Reference;

use super::matching::{MatchedTie, can_grow};
use crate::program::{Action, Instruction};

/// A state before the first run, and after a reset.
#[derive(Clone, Debug)]
pub(crate) enum Start {
    /// A variable, with the contents that the model stores for it.
    Stored(Tensor),
    /// A tied input.
    Zeros { element: ElementType, sizes: Vec<StartSize> },
}

/// Where one dimension of a tied input gets its first size from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StartSize {
    Fixed(usize),
    /// An axis of one of the inputs that the run is given.
    Like {
        input: usize,
        axis: usize,
    },
    /// Nothing tells, so the state starts without elements.
    Unknown,
}

impl Start {
    /// The start of a tie that grows along `growing_axis`, in a graph whose runs are given `inputs`.
    ///
    /// An open dimension is as long as one of the same name among those. If none of them has such a namesake, the
    /// first is taken to be the batch.
    pub(super) fn zeros(tie: &MatchedTie, growing_axis: Option<usize>, inputs: &[Port]) -> Self {
        let size = |(axis, dim): (usize, &Dim)| match dim {
            _ if Some(axis) == growing_axis => StartSize::Fixed(0),
            Dim::Fixed(size) => StartSize::Fixed(*size),
            Dim::Symbolic { name, .. } => {
                let is_namesake = |_, other: &str| !name.is_empty() && other == name;
                find_open_dim(inputs, is_namesake).unwrap_or(StartSize::Unknown)
            }
        };
        let mut sizes: Vec<_> = tie.dims.iter().enumerate().map(size).collect();
        let has_batch = sizes.iter().any(|size| matches!(size, StartSize::Like { .. }));
        if !has_batch && let Some(batch) = sizes.iter_mut().find(|size| matches!(size, StartSize::Unknown)) {
            *batch = find_open_dim(inputs, |axis, _| axis == 0).unwrap_or(StartSize::Fixed(1));
        }
        Self::Zeros { element: tie.element.clone(), sizes }
    }

    /// The type and shape in a run with these inputs. An [unknown](StartSize::Unknown) size is that of `like`, or 0.
    pub fn info(&self, inputs: &[TensorInfo], like: Option<&Shape>) -> Result<TensorInfo> {
        let (element, sizes) = match self {
            Self::Stored(initial) => return Ok(initial.info().clone()),
            Self::Zeros { element, sizes } => (element, sizes),
        };
        let size_of = |shape: Option<&Shape>, axis: usize| shape?.get(axis).copied();
        let size = |(own_axis, size): (usize, &StartSize)| match *size {
            StartSize::Fixed(size) => size,
            StartSize::Like { input, axis } => {
                size_of(inputs.get(input).map(TensorInfo::shape), axis).unwrap_or(1)
            }
            StartSize::Unknown => size_of(like, own_axis).unwrap_or(0),
        };
        TensorInfo::new(element.clone(), &Shape::collect(sizes.iter().enumerate().map(size))?)
    }

    /// Whether its type and shape are the same whatever the inputs.
    pub fn is_fixed(&self) -> bool {
        match self {
            Self::Stored(_) => true,
            Self::Zeros { sizes, .. } => sizes.iter().all(|size| matches!(size, StartSize::Fixed(1..))),
        }
    }

    /// Writes the contents to a tensor that has the start's type and shape.
    pub fn write(&self, tensor: &mut Tensor) -> Result<()> {
        match self {
            Self::Stored(initial) => tensor.bytes_mut().copy_from_slice(initial.bytes()),
            Self::Zeros { element, .. } => match &element.quantization {
                None => tensor.bytes_mut().fill(0),
                Some(quantization) => {
                    let info = tensor.info().clone();
                    let channels = quantization.axis().map(|axis| info.shape().around(axis));
                    let channel =
                        |at: usize| channels.as_ref().map_or(0, |split| at / split.inner % split.len);
                    *tensor = Tensor::from_fn(info, |at| quantization.zero_point(channel(at)).into())?;
                }
            },
        }
        Ok(())
    }
}

/// The first open dimension of `inputs` whose axis and name are wanted.
fn find_open_dim(inputs: &[Port], is_wanted: impl Fn(usize, &str) -> bool) -> Option<StartSize> {
    inputs.iter().enumerate().find_map(|(input, port)| {
        let is_found =
            |(axis, dim): (usize, &Dim)| matches!(dim, Dim::Symbolic { name, .. } if is_wanted(axis, name));
        Some(StartSize::Like { input, axis: port.dims.as_ref()?.iter().enumerate().position(is_found)? })
    })
}

/// The axis along which a tied input grows, judged by the instructions that read it, or else by its name.
///
/// Open dimensions tell little by themselves: a recurrent state has an open batch, and the encoder's keys in a decoder
/// have an open length, but neither grows.
pub(super) fn growing_axis(tie: &MatchedTie, readers: &[&Instruction]) -> Option<usize> {
    let is_named_past = |dim: &Dim| matches!(dim, Dim::Symbolic { name, .. } if name.contains("past"));
    let extended = readers.iter().filter_map(|reader| extended_axis(tie, reader));
    extended.chain(tie.dims.iter().position(is_named_past)).find(|&axis| can_grow(&tie.input, axis))
}

/// The axis along which an instruction adds to the tied input that it reads, if it does.
fn extended_axis(tie: &MatchedTie, reader: &Instruction) -> Option<usize> {
    let Action::Layer(layer) = &reader.action else { return None };
    let operator = reader.origins.first().map_or(layer.name(), |origin| &origin.op).to_lowercase();
    // The attention operators that also give their cache all keep its steps on the last axis but one.
    if operator.ends_with("attention") && reader.outputs.len() > 1 {
        return tie.dims.len().checked_sub(2);
    }
    if !operator.starts_with("concat") {
        return None;
    }
    // A file's concatenation is a lowering, which keeps its axis to itself. So it is tried on single elements.
    let mut graph = StaticGraph::new(Arc::new(Reference));
    let part = graph.input(TensorInfo::new(tie.element.clone(), &vec![1; tie.dims.len()]).ok()?);
    let joined = graph.layer(layer.clone(), vec![part; reader.inputs.len()]).ok()?;
    graph.info(joined).shape().iter().position(|&size| size > 1)
}
