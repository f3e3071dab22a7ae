//! Walks a model, and has each node add its layers to a [`GraphBuilder`](inferrite_core::GraphBuilder).
//!
//! ```text
//! graph ── inputs, initializers, outputs                                       graphs.rs
//!   └─ each node that an output needs, in order                                nodes.rs
//!        ├─ an operator: its import function adds layers                       ../ops/
//!        │    └─ a graph attribute becomes a graph of its own                  graphs.rs
//!        └─ a function of the model: its nodes are added in the call's place   nodes.rs
//! ```
//!
//! `narrow.rs` and `weight_uses.rs` hold what operators need to know about integers of 2 or 4 bits.
//!
//! Calls can make a small file expand without bound, so everything that is expanded counts against the `nodes`
//! limit.

mod graphs;
mod narrow;
mod nodes;
mod scope;
mod weight_uses;

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};

use inferrite_core::{Graph, SharedBytes, invalid};

pub use self::scope::Scope;
pub use self::weight_uses::WeightUses;
use crate::ops::canonical_domain;
use crate::tensor::TensorReader;
use crate::{Error, LATEST_OPSET, Options, Result, ops, order, proto};

/// The graph of a decoded model. `file` holds the bytes that it was decoded from.
pub fn import_model(model: &proto::Model, file: SharedBytes, options: &Options) -> Result<Graph> {
    let graph = model.graph.as_ref().ok_or_else(|| Error::NotOnnx("it holds no graph".into()))?;
    let opset = model_opset(model)?;
    let importer = Importer::new(model, file, options);
    importer.check_operators(graph)?;
    importer.import_main_graph(graph, opset, model.ir_version)
}

fn model_opset(model: &proto::Model) -> Result<i64> {
    // Operator sets came with the third version of the format.
    let predates_opsets = matches!(model.ir_version, 1 | 2);
    if model.opset_import.is_empty() && !predates_opsets {
        return Err(Error::NotOnnx("it names no operator set".into()));
    }
    Ok(standard_opset(&model.opset_import)?.unwrap_or(1))
}

/// The version of the standard operators among some imports.
fn standard_opset(imports: &[proto::OperatorSet]) -> Result<Option<i64>> {
    let standard = imports.iter().filter(|set| canonical_domain(&set.domain) == ops::STANDARD);
    match standard.map(|set| set.version).max() {
        Some(version) if version < 1 => Err(invalid!("opset {version} does not exist").into()),
        Some(version) if version > LATEST_OPSET => Err(Error::Opset(version)),
        version => Ok(version),
    }
}

/// What a node's operator is looked up by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct OperatorId<'a> {
    domain: &'a str,
    op_type: &'a str,
    /// Tells apart functions of one name. It is empty for a built-in operator.
    overload: &'a str,
}

/// What gives a node its meaning.
enum Definition<'a> {
    Operator(ops::Operator),
    Function(&'a proto::Function),
}

/// What all of a model's graphs share.
pub struct Importer<'a> {
    pub options: &'a Options,
    pub tensors: TensorReader<'a>,
    built_ins: HashMap<OperatorId<'a>, ops::Operator>,
    functions: HashMap<OperatorId<'a>, &'a proto::Function>,
    /// How much has been counted against the `nodes` limit.
    counted_nodes: Cell<usize>,
}

impl<'a> Importer<'a> {
    fn new(model: &'a proto::Model, file: SharedBytes, options: &'a Options) -> Self {
        let built_ins = ops::all().map(|(domain, operator)| {
            let (op_type, _) = operator;
            (OperatorId { domain, op_type, overload: "" }, operator)
        });
        let functions = model.functions.iter().map(|function| {
            let domain = canonical_domain(&function.domain);
            (OperatorId { domain, op_type: &function.name, overload: &function.overload }, function)
        });
        Self {
            options,
            tensors: TensorReader::new(file, options.external_data.as_deref()),
            built_ins: built_ins.collect(),
            functions: functions.collect(),
            counted_nodes: Cell::new(0),
        }
    }

    /// The application's operators come first, then the built-in ones, and then the model's functions.
    fn definition(&self, node: &proto::Node) -> Option<Definition<'_>> {
        if self.options.custom_operators.get(&node.op_type).is_some() {
            return Some(Definition::Operator(ops::CUSTOM));
        }
        let id = OperatorId { domain: canonical_domain(&node.domain), op_type: &node.op_type, overload: "" };
        if let Some(&operator) = self.built_ins.get(&id) {
            return Some(Definition::Operator(operator));
        }
        let function = self.functions.get(&OperatorId { overload: &node.overload, ..id })?;
        Some(Definition::Function(function))
    }

    /// Looks through the graph, its subgraphs and the functions that they call, so that one error can name all the
    /// unknown operators.
    fn check_operators(&self, graph: &proto::Graph) -> Result<()> {
        let mut pending_bodies = vec![&graph.node];
        let mut seen_functions = HashSet::new();
        let mut unknown = BTreeSet::new();
        while let Some(body) = pending_bodies.pop() {
            for node in body {
                pending_bodies.extend(order::subgraphs(node).map(|graph| &graph.node));
                match self.definition(node) {
                    Some(Definition::Function(function))
                        if seen_functions.insert(std::ptr::from_ref(function)) =>
                    {
                        pending_bodies.push(&function.node);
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

    /// The depth of a subgraph or a function call in `outer`, if the `subgraph_depth` limit allows one.
    fn nested_depth(&self, outer: &Scope) -> Result<usize> {
        let depth = outer.depth + 1;
        inferrite_core::Error::check_limit("subgraph_depth", depth, self.options.max_depth)?;
        Ok(depth)
    }

    /// Counts a part of the file that is read once for each use, so that many uses cannot multiply its cost.
    pub fn count_bytes(&self, bytes: usize) -> Result<()> {
        const BYTES_PER_NODE: usize = 256;

        self.count_nodes(bytes / BYTES_PER_NODE)
    }

    fn count_nodes(&self, nodes: usize) -> Result<()> {
        let total = self.counted_nodes.get().saturating_add(nodes);
        self.counted_nodes.set(total);
        Ok(inferrite_core::Error::check_limit("nodes", total, self.options.max_nodes)?)
    }
}
