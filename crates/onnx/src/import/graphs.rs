//! The frame of a graph: its inputs, initializers and outputs, and what a subgraph captures from around it.

use std::collections::{BTreeSet, HashMap, HashSet};

use inferrite_core::{Graph, GraphBuilder, Port, ValueId, ensure, ensure_supported};

use super::narrow::NarrowValues;
use super::{Importer, Scope};
use crate::tensor::DeclaredType;
use crate::{Result, order, proto};

/// A name that subgraphs take from the graph around them, and its value there.
struct Capture<'a> {
    name: &'a str,
    /// `None` for an optional input that a function's caller left out.
    value: Option<ValueId>,
}

impl Importer<'_> {
    pub(super) fn import_main_graph(
        &self,
        graph: &proto::Graph,
        opset: i64,
        ir_version: i64,
    ) -> Result<Graph> {
        let mut builder = GraphBuilder::new();
        let arguments = &HashMap::new();
        let mut scope = Scope {
            values: HashMap::new(),
            narrow: &NarrowValues::default(),
            arguments,
            opset,
            depth: 0,
            in_subgraph: false,
            in_function: false,
        };

        // An initializer that is listed among the inputs too is a default, which a run may replace. But before the
        // fourth version of the format, every weight had to be listed so.
        let mut replaceable = HashMap::new();
        if ir_version >= 4 {
            replaceable.extend(graph.input.iter().map(|input| (input.name.as_str(), input)));
        }
        self.add_initializers(graph, &replaceable, &mut builder, &mut scope)?;

        let initialized: HashSet<_> = scope.values.keys().copied().collect();
        for input in graph.input.iter().filter(|input| !initialized.contains(input.name.as_str())) {
            let DeclaredType { element, dims } = input_type(input)?;
            scope.define(&input.name, Some(builder.declare_input(&input.name, element, dims)))?;
        }
        ensure!(!graph.output.is_empty(), "the model has no outputs");
        self.finish_graph(graph, builder, scope)
    }

    /// Imports the subgraphs of one node, and gives the computed values that any of them captures.
    ///
    /// Each graph takes its own inputs and then all of those values, so that both branches of an `If` have the same
    /// inputs. A captured constant is no input: the subgraph gets the constant itself.
    pub fn import_subgraphs(
        &self,
        graphs: &[&proto::Graph],
        outer_builder: &GraphBuilder,
        outer_scope: &Scope,
    ) -> Result<(Vec<Graph>, Vec<ValueId>)> {
        let outer = outer_builder.graph();
        let names: BTreeSet<_> = graphs.iter().flat_map(|graph| order::captures(graph)).collect();
        let mut captures = Vec::new();
        for name in names {
            captures.push(Capture { name, value: outer_scope.optional_value(name)? });
        }
        let imported = graphs.iter().map(|graph| self.import_subgraph(graph, &captures, outer, outer_scope));
        let values = captures.iter().filter_map(|capture| capture.value);
        let computed = values.filter(|&value| outer.constant(value).is_none());
        Ok((imported.collect::<Result<_>>()?, computed.collect()))
    }

    fn import_subgraph(
        &self,
        graph: &proto::Graph,
        captures: &[Capture],
        outer: &Graph,
        outer_scope: &Scope,
    ) -> Result<Graph> {
        let mut builder = GraphBuilder::new();
        let depth = self.nested_depth(outer_scope)?;
        let narrow = &NarrowValues::default();
        let mut scope = Scope { values: HashMap::new(), narrow, depth, in_subgraph: true, ..*outer_scope };
        for input in &graph.input {
            // Exporters often declare the shape of the first iteration only, so none is kept.
            scope.define(&input.name, Some(builder.declare_input(&input.name, None, None)))?;
        }
        self.add_initializers(graph, &HashMap::new(), &mut builder, &mut scope)?;

        // A name that only the other branch captures may mean something else in this one.
        let own_captures = order::captures(graph);
        for &Capture { name, value } in captures {
            let inner = value.map(|value| {
                let inner = match outer.constant(value) {
                    Some(constant) => builder.constant(constant.clone()),
                    None => builder.declare_input(name, None, None),
                };
                narrow.note(inner, outer_scope.narrow.bits(value))
            });
            if own_captures.contains(name) {
                scope.define(name, inner)?;
            }
        }
        self.finish_graph(graph, builder, scope)
    }

    /// Adds a graph's stored tensors: as optional inputs if they are `replaceable`, and otherwise as constants.
    fn add_initializers<'s>(
        &self,
        graph: &'s proto::Graph,
        replaceable: &HashMap<&str, &proto::ValueInfo>,
        builder: &mut GraphBuilder,
        scope: &mut Scope<'s>,
    ) -> Result<()> {
        for tensor in &graph.initializer {
            let (constant, bits) = self.tensors.read_with_bits(tensor)?;
            // No input can be narrower than a byte, so no run could replace such weights.
            let value = match replaceable.get(tensor.name.as_str()).filter(|_| bits.is_none()) {
                Some(input) => builder.optional_input(&tensor.name, input_type(input)?.dims, constant),
                None => scope.narrow.note(builder.constant(constant), bits),
            };
            builder.name(value, &tensor.name);
            scope.define(&tensor.name, Some(value))?;
        }
        for sparse in &graph.sparse_initializer {
            let value = self.tensors.add_sparse(sparse, builder)?;
            // A sparse tensor goes by the name of its values.
            let name = sparse.values.as_ref().map_or("", |values| &values.name);
            scope.define(name, Some(value))?;
        }
        Ok(())
    }

    /// Adds the nodes and outputs of a graph whose inputs and initializers are in `scope`.
    fn finish_graph<'s>(
        &self,
        graph: &'s proto::Graph,
        mut builder: GraphBuilder,
        mut scope: Scope<'s>,
    ) -> Result<Graph> {
        let output_names = graph.output.iter().map(|output| output.name.as_str());
        self.add_nodes(&graph.node, output_names, &mut builder, &mut scope)?;
        for output in &graph.output {
            let port = output_port(output, &scope)
                .map_err(|error| error.within(format!("output {:?}", output.name)))?;
            builder.declare_output(port);
        }
        Ok(builder.finish()?)
    }
}

fn input_type(input: &proto::ValueInfo) -> Result<DeclaredType> {
    DeclaredType::of(input).map_err(|error| error.within(format!("input {:?}", input.name)))
}

fn output_port(output: &proto::ValueInfo, scope: &Scope) -> Result<Port> {
    let DeclaredType { element, dims } = DeclaredType::of(output)?;
    let value = scope.value(&output.name)?;
    ensure_supported!(
        scope.narrow.bits(value).is_none(),
        "integers narrower than a byte cannot leave a graph"
    );
    Ok(Port::new(output.name.clone(), value, element, dims))
}
