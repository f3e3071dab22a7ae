//! The boundary of a graph: its inputs, its outputs, and the state that it keeps between runs.

use std::fmt;

use crate::{Constant, ElementType, Result, TensorInfo, ValueId};

/// The size of a dimension, as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Whatever the caller gives, such as a batch size or a sequence length.
    Symbolic {
        /// The model's name for it; empty if it has none.
        name: String,
        /// The extent that the file suggests, if any.
        default: Option<usize>,
    },
}

impl Dim {
    /// A symbolic extent.
    pub fn symbol(name: impl Into<String>) -> Self {
        Self::Symbolic { name: name.into(), default: None }
    }
}

impl From<usize> for Dim {
    fn from(extent: usize) -> Self {
        Self::Fixed(extent)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Symbolic { name, .. } => f.write_str(if name.is_empty() { "?" } else { name }),
        }
    }
}

/// How far a caller may depart from the extents that an input declares.
///
/// The declared shape stays the one to use by default. Whether another fits the layers shows when it is planned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resizable {
    /// Fixed extents are binding.
    #[default]
    No,
    /// The first axis may have any extent.
    Batch,
    /// The input may have any rank and extents.
    Shape,
}

/// An input or output of a graph, with as much of its type and shape as the model declares.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// The name that callers use.
    pub name: String,
    /// The value inside the graph.
    pub value: ValueId,
    /// The type, if declared.
    pub element: Option<ElementType>,
    /// The extents, if the rank is declared.
    pub dims: Option<Vec<Dim>>,
    /// Which other shapes an input may have.
    pub resizable: Resizable,
}

impl Port {
    /// A port that declares the type and the extents that are given, and is not resizable.
    pub fn new(
        name: impl Into<String>,
        value: ValueId,
        element: Option<ElementType>,
        dims: Option<Vec<Dim>>,
    ) -> Self {
        Self { name: name.into(), value, element, dims, resizable: Resizable::No }
    }

    /// The type and shape, if the declaration leaves nothing open.
    pub fn fixed_info(&self) -> Option<Result<TensorInfo>> {
        let fixed = |dim: &Dim| if let Dim::Fixed(extent) = dim { Some(*extent) } else { None };
        let dims: Vec<_> = self.dims.as_ref()?.iter().map(fixed).collect::<Option<_>>()?;
        Some(TensorInfo::new(self.element.clone()?, &dims))
    }

    /// Whether a tensor has the declared stored type, and the rank and fixed extents that are binding.
    pub fn accepts(&self, info: &TensorInfo) -> bool {
        let has_type = self.element.as_ref().is_none_or(|element| element.dtype == info.dtype());
        has_type && self.accepts_shape(info.shape())
    }

    fn accepts_shape(&self, shape: &[usize]) -> bool {
        let Some(dims) = &self.dims else { return true };
        let first_binding_axis = match self.resizable {
            Resizable::No => 0,
            Resizable::Batch => 1,
            Resizable::Shape => return true,
        };
        let fits = |axis: usize| match dims[axis] {
            Dim::Fixed(size) => size == shape[axis],
            Dim::Symbolic { .. } => true,
        };
        dims.len() == shape.len() && (first_binding_axis..dims.len()).all(fits)
    }
}

impl fmt::Display for Port {
    /// The declared type and shape, such as `f32[batch, 3]`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.element {
            Some(element) => write!(f, "{element}")?,
            None => f.write_str("any")?,
        }
        match &self.dims {
            Some(dims) => write!(f, "[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ")),
            None => f.write_str("[...]"),
        }
    }
}

/// An input that a caller may leave out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OptionalInput {
    /// Its name, and what a tensor that is given for it must be.
    pub port: Port,
    /// Its contents in a run that leaves it out. It is folded and packed like any other constant.
    pub default: Constant,
}

/// A tensor that a runner keeps from one run to the next.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct State {
    /// Its name in the model.
    pub name: String,
    /// Its contents before the first run and after a reset.
    pub initial: Constant,
    /// Its value at the start of a run.
    pub value: ValueId,
    /// The value that it has in the next run.
    pub next: ValueId,
}
