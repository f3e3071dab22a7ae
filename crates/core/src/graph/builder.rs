//! Makes a [`Graph`]: used by the front ends, and by applications that build a model in code.

use std::collections::HashSet;
use std::sync::Arc;

use super::{DeclaredValue, Dim, Graph, Node, OptionalInput, Origin, Port, Resizable, State, ValueId};
use crate::{Constant, ElementType, Error, Extent, Layer, Result, ensure, ensure_supported, invalid};

/// Builds a [`Graph`], layer by layer.
///
/// Adding never fails: [`Self::finish`] reports a malformed graph, and layers are checked against their
/// operands once the input shapes are known.
#[derive(Debug, Default)]
pub struct GraphBuilder {
    graph: Graph,
    /// What [`Self::origin`] was last given. Without one, each layer gets a name such as `Add_3`.
    origin: Option<Arc<Origin>>,
    /// The first mistake, which [`Self::finish`] reports.
    fault: Option<Error>,
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input.
    pub fn input(
        &mut self,
        name: impl Into<String>,
        element: impl Into<ElementType>,
        dims: impl IntoIterator<Item: Into<Dim>>,
    ) -> ValueId {
        self.declare_input(name, Some(element.into()), Some(dims.into_iter().map(Into::into).collect()))
    }

    /// Adds an input whose type or rank may be left open, as a subgraph's usually are.
    pub fn declare_input(
        &mut self,
        name: impl Into<String>,
        element: Option<ElementType>,
        dims: Option<Vec<Dim>>,
    ) -> ValueId {
        let name = name.into();
        let value =
            self.add_value(DeclaredValue { name: Some(name.as_str().into()), ..DeclaredValue::default() });
        self.graph.inputs.push(Port::new(name, value, element, dims));
        value
    }

    /// Lets callers give an input other shapes than the one that it declares.
    pub fn allow_resizing(&mut self, input: ValueId, resizable: Resizable) {
        match self.graph.inputs.iter_mut().rfind(|port| port.value == input) {
            Some(port) => port.resizable = resizable,
            None => self.fail(invalid!("{input} is not an input")),
        }
    }

    /// Adds an input that is `default` unless a run gives it.
    pub fn optional_input(
        &mut self,
        name: impl Into<String>,
        dims: Option<Vec<Dim>>,
        default: impl Into<Constant>,
    ) -> ValueId {
        let name = name.into();
        let default = default.into();
        let value =
            self.add_value(DeclaredValue { name: Some(name.as_str().into()), ..DeclaredValue::default() });
        let port = Port::new(name, value, Some(default.info().element().clone()), dims);
        self.graph.optional_inputs.push(OptionalInput { port, default });
        value
    }

    /// Adds stored data.
    pub fn constant(&mut self, constant: impl Into<Constant>) -> ValueId {
        self.add_value(DeclaredValue { constant: Some(constant.into()), ..DeclaredValue::default() })
    }

    /// Adds a tensor that lasts from run to run. It keeps its contents unless [`Self::update_state`] is called.
    pub fn state(&mut self, name: impl Into<String>, initial: impl Into<Constant>) -> ValueId {
        let value = self.add_value(DeclaredValue::default());
        self.graph.states.push(State { name: name.into(), initial: initial.into(), value, next: value });
        value
    }

    /// Makes `next` the contents of `state` in the following run.
    pub fn update_state(&mut self, state: ValueId, next: ValueId) {
        self.check_exists(next);
        // States are listed in the order of their ids.
        match self.graph.states.binary_search_by_key(&state.0, |known| known.value.0) {
            Ok(position) => self.graph.states[position].next = next,
            Err(_) => self.fail(invalid!("{state} is not a state")),
        }
    }

    /// Adds a layer with one output. Inputs are [`ValueId`]s, or `Option`s of them where some are absent.
    pub fn layer(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
    ) -> ValueId {
        match self.node(layer, inputs)[..] {
            [output] => output,
            ref outputs => {
                self.fail(invalid!("a layer with {} outputs must be added with `node`", outputs.len()));
                self.add_value(DeclaredValue::default())
            }
        }
    }

    /// Adds a layer whose output has the given type: this is how a quantized layer gets its output's scale.
    pub fn layer_as(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
        element: impl Into<ElementType>,
    ) -> ValueId {
        let output = self.layer(layer, inputs);
        self.declare_type(output, element);
        output
    }

    /// Adds a layer with any number of outputs.
    pub fn node(
        &mut self,
        layer: impl Into<Layer>,
        inputs: impl IntoIterator<Item: Into<Option<ValueId>>>,
    ) -> Vec<ValueId> {
        let layer = layer.into();
        let inputs: Vec<_> = inputs.into_iter().map(Into::into).collect();
        inputs.iter().flatten().for_each(|&input| self.check_exists(input));
        if let Err(fault) = layer.check_output_count() {
            self.fail(fault);
        }
        let count = layer.output_count().min(Layer::MAX_OUTPUTS);
        let outputs: Vec<_> = (0..count).map(|_| self.add_value(DeclaredValue::default())).collect();
        let origin = self.origin.clone().unwrap_or_else(|| {
            let (index, op) = (self.graph.nodes.len(), layer.name().to_owned());
            Arc::new(Origin { index, name: format!("{op}_{index}"), op })
        });
        self.graph.nodes.push(Node { layer, inputs, outputs: outputs.clone(), origins: vec![origin] });
        outputs
    }

    /// Keeps the first `count` rows of `rows`, where `count` is an integer that a run computes.
    pub fn leading_rows(&mut self, rows: ValueId, count: ValueId) -> ValueId {
        let cut = Layer::lowering("LeadingRows", 1, |graph, inputs| {
            let [rows, count] = graph.required(inputs)?;
            let count = graph.extent(count)?;
            ensure!(count >= 0, "the count {count} is negative");
            Ok(vec![graph.slice(rows, 0, Extent::ZERO..count)?])
        });
        self.layer(cut, [rows, count])
    }

    /// Adds a copy of another graph's layers, fed with `inputs`, and returns its outputs.
    pub fn inline(&mut self, other: &Graph, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        ensure_supported!(other.states.is_empty(), "a graph with state cannot be inlined");
        ensure_supported!(other.optional_inputs.is_empty(), "a graph with optional inputs cannot be inlined");
        ensure!(
            other.inputs.len() == inputs.len(),
            "expected {} inputs, found {}",
            other.inputs.len(),
            inputs.len()
        );
        inputs.iter().for_each(|&input| self.check_exists(input));
        let mut given = vec![None; other.values.len()];
        for (port, &input) in other.inputs.iter().zip(inputs) {
            given[port.value.0] = Some(input);
        }
        // For each value of `other`, the one that stands for it here: a given input, or else a new value.
        let mut copies = Vec::with_capacity(given.len());
        for (input, value) in given.into_iter().zip(&other.values) {
            copies.push(input.unwrap_or_else(|| self.add_value(value.clone())));
        }
        self.graph.nodes.extend(other.nodes.iter().map(|node| Node {
            inputs: node.inputs.iter().map(|input| input.map(|value| copies[value.0])).collect(),
            outputs: node.outputs.iter().map(|value| copies[value.0]).collect(),
            ..node.clone()
        }));
        Ok(other.outputs.iter().map(|port| copies[port.value.0]).collect())
    }

    /// Requires a layer's output to have this type. Real values are converted to it if need be.
    pub fn declare_type(&mut self, value: ValueId, element: impl Into<ElementType>) {
        self.check_exists(value);
        if let Some(value) = self.graph.values.get_mut(value.0) {
            value.declared_type = Some(element.into());
        }
    }

    /// Names a value, for errors and dumps.
    pub fn name(&mut self, value: ValueId, name: &str) {
        self.check_exists(value);
        if let Some(value) = self.graph.values.get_mut(value.0) {
            value.name = Some(name.into());
        }
    }

    /// Says which of a file's layers the following ones come from.
    pub fn origin(&mut self, origin: Origin) {
        self.origin = Some(Arc::new(origin));
    }

    /// Makes a value an output.
    pub fn output(&mut self, name: impl Into<String>, value: ValueId) {
        self.declare_output(Port::new(name, value, None, None));
    }

    /// Adds an output with the type and shape that a file declares. They inform users, and are not enforced.
    pub fn declare_output(&mut self, port: Port) {
        self.check_exists(port.value);
        self.graph.outputs.push(port);
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The finished graph, or the first mistake made in building it.
    pub fn finish(self) -> Result<Graph> {
        if let Some(fault) = self.fault {
            return Err(fault);
        }
        let mut names = HashSet::new();
        let optional = self.graph.optional_inputs.iter().map(|input| &input.port);
        for Port { name, .. } in self.graph.inputs.iter().chain(optional) {
            ensure!(names.insert(name), "two inputs are named {name:?}");
        }
        Ok(self.graph)
    }

    fn add_value(&mut self, value: DeclaredValue) -> ValueId {
        self.graph.values.push(value);
        ValueId(self.graph.values.len() - 1)
    }

    fn check_exists(&mut self, value: ValueId) {
        if value.0 >= self.graph.values.len() {
            self.fail(invalid!("{value} belongs to another graph"));
        }
    }

    fn fail(&mut self, fault: Error) {
        self.fault.get_or_insert(fault);
    }
}
