//! Walks a model's graphs and functions, and has each node add its layers.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};

use inferrite_core::{
    Dim, ElementType, Graph, GraphBuilder, Origin, Port, SharedBytes, ValueId, ensure, invalid,
};
use prost::Message;

use crate::attributes::Attributes;
use crate::node::Node;
use crate::tensor::{Storage, declaration};
use crate::{Error, LATEST_OPSET, Options, Result, ops, order, proto};

pub fn model(model: &proto::Model, file: SharedBytes, options: &Options) -> Result<Graph> {
    let graph = model.graph.as_ref().ok_or_else(|| Error::NotOnnx("it holds no graph".into()))?;
    let opset = match standard_opset(&model.opset_import)? {
        Some(opset) => opset,
        // Operator sets came with the third version of the format.
        None if model.opset_import.is_empty() && !(1..3).contains(&model.ir_version) => {
            return Err(Error::NotOnnx("it names no operator set".into()));
        }
        None => 1,
    };
    let importer = Importer {
        options,
        storage: Storage::new(file, options.external_data.as_deref()),
        builtins: ops::all().map(|(domain, &(name, import))| ((domain, name), (name, import))).collect(),
        functions: (model.functions.iter())
            .map(|function| ((domain(&function.domain), &*function.name, &*function.overload), function))
            .collect(),
        nodes: Cell::new(0),
    };
    importer.check_operators(graph)?;

    let (mut builder, arguments) = (GraphBuilder::new(), HashMap::new());
    let mut scope =
        Scope { values: HashMap::new(), arguments: &arguments, opset, depth: 0, in_subgraph: false };
    // An initializer that is listed among the inputs too is a default, which a run may replace. But before the
    // fourth version of the format, every weight had to be listed so.
    let replaceable = graph.input.iter().filter(|_| model.ir_version >= 4).map(|input| (&*input.name, input));
    importer.initializers(graph, &replaceable.collect(), &mut builder, &mut scope)?;
    let stored: HashSet<_> = scope.values.keys().copied().collect();
    for input in graph.input.iter().filter(|input| !stored.contains(&*input.name)) {
        let (element, dims) = declared_input(input)?;
        scope.define(&input.name, Some(builder.declare_input(&input.name, element, dims)))?;
    }
    ensure!(!graph.output.is_empty(), "the model has no outputs");
    importer.finish(graph, builder, scope)
}

fn declared_input(input: &proto::ValueInfo) -> Result<(Option<ElementType>, Option<Vec<Dim>>)> {
    declaration(input).map_err(|error| error.within(format!("input {:?}", input.name)))
}

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

fn standard_opset(imports: &[proto::OperatorSet]) -> Result<Option<i64>> {
    match imports.iter().filter(|set| domain(&set.domain).is_empty()).map(|set| set.version).max() {
        Some(version) if !(1..=LATEST_OPSET).contains(&version) => Err(Error::Opset(version)),
        version => Ok(version),
    }
}

/// What the names in one graph or function body mean.
pub struct Scope<'a> {
    /// `None` is an optional input that a function's caller left out.
    values: HashMap<&'a str, Option<ValueId>>,
    /// The attributes of the function call that this is in.
    arguments: &'a HashMap<&'a str, &'a proto::Attribute>,
    opset: i64,
    depth: usize,
    pub in_subgraph: bool,
}

impl<'a> Scope<'a> {
    fn define(&mut self, name: &'a str, value: Option<ValueId>) -> Result<()> {
        ensure!(self.values.insert(name, value).is_none(), "{name:?} is defined twice");
        Ok(())
    }

    fn optional(&self, name: &str) -> Result<Option<ValueId>> {
        if name.is_empty() {
            return Ok(None);
        }
        Ok(*self.values.get(name).ok_or_else(|| invalid!("{name:?} is not defined"))?)
    }

    fn value(&self, name: &str) -> Result<ValueId> {
        Ok(self.optional(name)?.ok_or_else(|| invalid!("{name:?} has no value"))?)
    }
}

/// What gives a node its meaning.
enum Meaning<'a> {
    Builtin(ops::Operator),
    Function(&'a proto::Function),
}

/// What all of a model's graphs share.
pub struct Importer<'a> {
    pub options: &'a Options,
    pub storage: Storage<'a>,
    builtins: HashMap<(&'a str, &'a str), ops::Operator>,
    functions: HashMap<(&'a str, &'a str, &'a str), &'a proto::Function>,
    nodes: Cell<usize>,
}

impl Importer<'_> {
    /// Imports the subgraphs of one node. Each takes its own inputs, then the returned captures.
    pub fn subgraphs(
        &self,
        graphs: &[&proto::Graph],
        outer: &GraphBuilder,
        around: &Scope,
    ) -> Result<(Vec<Graph>, Vec<ValueId>)> {
        let names: BTreeSet<_> = graphs.iter().flat_map(|graph| order::captures(graph)).collect();
        let captured = names.into_iter().map(|name| Ok((name, around.optional(name)?)));
        let captured: Vec<_> = captured.collect::<Result<_>>()?;
        let import = |&graph: &&proto::Graph| {
            let mut builder = GraphBuilder::new();
            let mut scope =
                Scope { values: HashMap::new(), depth: self.deeper(around)?, in_subgraph: true, ..*around };
            for input in &graph.input {
                // Exporters often declare the shape of the first iteration only, so none is kept.
                scope.define(&input.name, Some(builder.declare_input(&input.name, None, None)))?;
            }
            self.initializers(graph, &HashMap::new(), &mut builder, &mut scope)?;
            let own = order::captures(graph);
            for &(name, value) in &captured {
                let inner = value.map(|value| match outer.graph().constant(value) {
                    Some(constant) => builder.constant(constant.clone()),
                    None => builder.declare_input(name, None, None),
                });
                if own.contains(name) {
                    scope.define(name, inner)?;
                }
            }
            self.finish(graph, builder, scope)
        };
        let graphs = graphs.iter().map(import).collect::<Result<_>>()?;
        let computed = captured.iter().filter_map(|(_, value)| *value);
        Ok((graphs, computed.filter(|&value| outer.graph().constant(value).is_none()).collect()))
    }

    fn meaning(&self, node: &proto::Node) -> Option<Meaning<'_>> {
        let (domain, op) = (domain(&node.domain), node.op_type.as_str());
        if self.options.custom_operators.get(op).is_some() {
            return Some(Meaning::Builtin(("Custom", ops::custom)));
        }
        let builtin = self.builtins.get(&(domain, op)).map(|&operator| Meaning::Builtin(operator));
        builtin.or_else(|| Some(Meaning::Function(self.functions.get(&(domain, op, &*node.overload))?)))
    }

    /// Names all the unknown operators at once.
    fn check_operators(&self, graph: &proto::Graph) -> Result<()> {
        let (mut bodies, mut called, mut unknown) = (vec![&graph.node], HashSet::new(), BTreeSet::new());
        while let Some(body) = bodies.pop() {
            for node in body {
                bodies.extend(order::subgraphs(node).map(|graph| &graph.node));
                match self.meaning(node) {
                    Some(Meaning::Function(function)) if called.insert(std::ptr::from_ref(function)) => {
                        bodies.push(&function.node);
                    }
                    Some(_) => {}
                    None => {
                        let separator = if node.domain.is_empty() { "" } else { "." };
                        let name = format!("{}{separator}{}", node.domain, node.op_type);
                        unknown.insert(name.escape_debug().to_string());
                    }
                }
            }
        }
        if unknown.is_empty() { Ok(()) } else { Err(Error::UnsupportedOperators(Vec::from_iter(unknown))) }
    }

    fn initializers<'s>(
        &self,
        graph: &'s proto::Graph,
        replaceable: &HashMap<&str, &proto::ValueInfo>,
        builder: &mut GraphBuilder,
        scope: &mut Scope<'s>,
    ) -> Result<()> {
        for tensor in &graph.initializer {
            let constant = self.storage.constant(tensor)?;
            let value = match replaceable.get(&*tensor.name) {
                Some(input) => builder.optional_input(&tensor.name, declared_input(input)?.1, constant),
                None => builder.constant(constant),
            };
            builder.name(value, &tensor.name);
            scope.define(&tensor.name, Some(value))?;
        }
        for sparse in &graph.sparse_initializer {
            let (densify, parts) = self.storage.sparse(sparse)?;
            let parts = parts.map(|part| builder.constant(part));
            let name = sparse.values.as_ref().map_or("", |values| &values.name);
            scope.define(name, Some(builder.layer(densify, parts)))?;
        }
        Ok(())
    }

    /// Adds a graph's nodes and outputs.
    fn finish<'s>(
        &self,
        graph: &'s proto::Graph,
        mut builder: GraphBuilder,
        mut scope: Scope<'s>,
    ) -> Result<Graph> {
        let names = graph.output.iter().map(|output| output.name.as_str());
        self.body(&graph.node, names, &mut builder, &mut scope)?;
        for output in &graph.output {
            let port = declaration(output).and_then(|(element, dims)| {
                Ok(Port::new(output.name.clone(), scope.value(&output.name)?, element, dims))
            });
            builder.declare_output(port.map_err(|error| error.within(format!("output {:?}", output.name)))?);
        }
        Ok(builder.finish()?)
    }

    fn body<'s>(
        &self,
        nodes: &'s [proto::Node],
        outputs: impl Iterator<Item = &'s str>,
        builder: &mut GraphBuilder,
        scope: &mut Scope<'s>,
    ) -> Result<()> {
        self.count(nodes.len())?;
        for index in order::schedule(nodes, outputs)? {
            let node = &nodes[index];
            let name = [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty());
            let name = name.map_or("", String::as_str);
            builder.origin(Origin { index, name: name.into(), op: node.op_type.clone() });
            self.node(node, builder, scope)
                .map_err(|error| error.within(format!("node {name:?} ({})", node.op_type.escape_debug())))?;
        }
        Ok(())
    }

    fn node<'s>(
        &self,
        proto: &'s proto::Node,
        builder: &mut GraphBuilder,
        scope: &mut Scope<'s>,
    ) -> Result<()> {
        // Each output takes memory, so a node with many counts as several.
        self.count(proto.output.len() / 4)?;
        let inputs: Vec<_> = proto.input.iter().map(|name| scope.optional(name)).collect::<Result<_>>()?;
        let attributes = self.attributes(proto, scope)?;
        let outputs = match self.meaning(proto).ok_or_else(|| invalid!("the operator is not known"))? {
            Meaning::Function(function) => self.call(function, inputs, attributes, builder, scope)?,
            Meaning::Builtin((op, import)) => {
                let opset = scope.opset;
                let mut node = Node { op, opset, inputs, attributes, proto, builder, scope, importer: self };
                let outputs = import(&mut node)?;
                if let Some((name, _)) = node.attributes.0.first() {
                    return Err(invalid!("attribute {name:?} is not supported").into());
                }
                outputs
            }
        };
        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let missing = || invalid!("has {} outputs, so none for {name:?}", outputs.len());
            let value = *outputs.get(index).ok_or_else(missing)?;
            if builder.graph().name(value).is_none() {
                builder.name(value, name);
            }
            scope.define(name, Some(value))?;
        }
        Ok(())
    }

    /// A node's attributes, with a function's arguments in place of references to them.
    fn attributes<'s>(&self, node: &'s proto::Node, scope: &Scope<'s>) -> Result<Attributes<'s>> {
        let mut attributes = Vec::new();
        for attribute in &node.attribute {
            if attribute.ref_attr_name.is_empty() {
                attributes.push((&*attribute.name, attribute));
            } else if let Some(&argument) = scope.arguments.get(&*attribute.ref_attr_name) {
                self.count_copy(argument.encoded_len())?;
                attributes.push((&*attribute.name, argument));
            }
        }
        Ok(Attributes(attributes))
    }

    /// Adds the nodes of a function's body.
    fn call(
        &self,
        function: &proto::Function,
        inputs: Vec<Option<ValueId>>,
        attributes: Attributes,
        builder: &mut GraphBuilder,
        caller: &Scope,
    ) -> Result<Vec<ValueId>> {
        let depth = self.deeper(caller)?;
        self.count_copy(function.encoded_len())?;
        let most = function.input.len();
        ensure!(inputs.len() <= most, "takes at most {most} inputs, but has {}", inputs.len());

        let mut arguments: HashMap<_, _> =
            function.attribute_proto.iter().map(|default| (&*default.name, default)).collect();
        let required: HashSet<_> = function.attribute.iter().map(String::as_str).collect();
        for (name, attribute) in attributes.0 {
            let declared = arguments.insert(name, attribute).is_some() || required.contains(name);
            ensure!(declared && attribute.g.is_none(), "attribute {name:?} cannot be given to the function");
        }
        let opset = standard_opset(&function.opset_import)?.unwrap_or(caller.opset);
        let mut scope = Scope { values: HashMap::new(), arguments: &arguments, opset, depth, ..*caller };
        for (index, name) in function.input.iter().enumerate() {
            scope.define(name, inputs.get(index).copied().flatten())?;
        }
        self.body(&function.node, function.output.iter().map(String::as_str), builder, &mut scope)?;
        function.output.iter().map(|name| scope.value(name)).collect()
    }

    fn deeper(&self, scope: &Scope) -> Result<usize> {
        inferrite_core::Error::check_limit("subgraph_depth", scope.depth + 1, self.options.max_depth)?;
        Ok(scope.depth + 1)
    }

    /// Counts a part of the file that is read once for each use, so that many uses cannot multiply its cost.
    pub fn count_copy(&self, bytes: usize) -> Result<()> {
        const BYTES_PER_NODE: usize = 256;

        self.count(bytes / BYTES_PER_NODE)
    }

    fn count(&self, nodes: usize) -> Result<()> {
        self.nodes.set(self.nodes.get().saturating_add(nodes));
        Ok(inferrite_core::Error::check_limit("nodes", self.nodes.get(), self.options.max_nodes)?)
    }
}
