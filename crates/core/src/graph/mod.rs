//! Models as graphs of layers, in two stages.
//!
//! | Type | Made | Shapes |
//! |---|---|---|
//! | [`Graph`] | Once, by a front end or a [`GraphBuilder`] | Only the inputs' are declared, and may be symbolic |
//! | [`StaticGraph`] | By the runtime, for each family of input shapes | All known, perhaps in terms of [symbols](crate::symbolic) |
//!
//! Both are lists of [`Node`]s, which name the tensors that they read and write by [`ValueId`].

mod builder;
mod custom;
mod dead;
mod family;
mod fold;
mod lists;
mod port;
mod static_graph;
mod ties;
mod values;

use std::fmt;
use std::sync::Arc;

pub use builder::GraphBuilder;
pub use custom::{Attribute, Attributes, CustomOperators};
pub use family::{GraphFamily, Supplied};
pub use port::{Dim, OptionalInput, Port, Resizable, State};
pub use static_graph::StaticGraph;

use crate::{Constant, ElementType, Layer};

/// Names a tensor within one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub usize);

impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "value {}", self.0)
    }
}

/// A layer as the model's author knows it. Rewrites and fusion keep track of these.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Its position among the layers of its graph in the file.
    pub index: usize,
    /// Its name in the file.
    pub name: String,
    /// Its operator in the file.
    pub op: String,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({})", self.name, self.op)
    }
}

/// A layer and its place in a graph.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub layer: Layer,
    /// What it reads; an optional input may be absent.
    pub inputs: Vec<Option<ValueId>>,
    /// What it writes.
    pub outputs: Vec<ValueId>,
    /// The model's layers that it came from.
    pub origins: Vec<Arc<Origin>>,
}

/// What a [`Graph`] knows of a value before any shape is known.
#[derive(Clone, Debug, Default)]
struct DeclaredValue {
    name: Option<Arc<str>>,
    constant: Option<Constant>,
    declared_type: Option<ElementType>,
}

/// A model whose input dimensions may be symbolic. [`GraphBuilder`] makes one.
///
/// Nodes come after those that they read from, and every value has one source: it is an input, a constant, a
/// state, or the output of one node.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    values: Vec<DeclaredValue>,
    nodes: Vec<Node>,
    inputs: Vec<Port>,
    optional_inputs: Vec<OptionalInput>,
    outputs: Vec<Port>,
    states: Vec<State>,
}

impl Graph {
    /// The layers, in an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// What a caller provides.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// Lets every required input have any shape, whatever it declares.
    pub fn allow_any_input_shapes(&mut self) {
        self.inputs.iter_mut().for_each(|port| port.resizable = Resizable::Shape);
    }

    /// What a caller may provide too, by name.
    pub fn optional_inputs(&self) -> &[OptionalInput] {
        &self.optional_inputs
    }

    /// What a caller gets.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What passes from one run to the next.
    pub fn states(&self) -> &[State] {
        &self.states
    }

    /// One more than the greatest [`ValueId`].
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// A value's name in the model, if it has one.
    pub fn name(&self, value: ValueId) -> Option<&Arc<str>> {
        self.values.get(value.0)?.name.as_ref()
    }

    /// A value's contents, if the model stores them.
    pub fn constant(&self, value: ValueId) -> Option<&Constant> {
        self.values.get(value.0)?.constant.as_ref()
    }

    /// The type that a layer's output must have, if the model does not leave it to the layer.
    pub fn declared_type(&self, value: ValueId) -> Option<&ElementType> {
        self.values.get(value.0)?.declared_type.as_ref()
    }
}
