//! The body of a graph or a function: each node's inputs are looked up, its layers added and its outputs named.

use std::collections::{HashMap, HashSet};

use inferrite_core::{GraphBuilder, Origin, ValueId, ensure, ensure_supported, invalid, unsupported};
use prost::Message;

use super::scope::Arguments;
use super::{Definition, Importer, Scope, WeightUses, standard_opset};
use crate::attributes::NamedAttribute;
use crate::node::{OnnxNode, Outputs};
use crate::{Result, ops, order, proto};

/// Each output takes memory, so a node counts once more against the `nodes` limit for every so many.
const OUTPUTS_PER_NODE: usize = 4;

impl Importer<'_> {
    /// Adds those of the nodes that `outputs` depend on.
    pub(super) fn add_nodes<'s>(
        &self,
        nodes: &'s [proto::Node],
        outputs: impl Iterator<Item = &'s str>,
        builder: &mut GraphBuilder,
        scope: &mut Scope<'s>,
    ) -> Result<()> {
        self.count_nodes(nodes.len())?;
        let weight_uses = WeightUses::among(nodes);
        for index in order::needed_in_order(nodes, outputs)? {
            let node = &nodes[index];
            let name = display_name(node);
            builder.origin(Origin { index, name: name.into(), op: node.op_type.clone() });
            self.add_node(node, &weight_uses, builder, scope)
                .map_err(|error| error.within(format!("node {name:?} ({})", node.op_type.escape_debug())))?;
        }
        Ok(())
    }

    fn add_node<'s>(
        &self,
        proto: &'s proto::Node,
        weight_uses: &WeightUses,
        builder: &mut GraphBuilder,
        scope: &mut Scope<'s>,
    ) -> Result<()> {
        self.count_nodes(proto.output.len() / OUTPUTS_PER_NODE)?;
        let inputs: Vec<_> =
            proto.input.iter().map(|name| scope.optional_value(name)).collect::<Result<_>>()?;
        let attributes = self.resolve_attributes(proto, scope)?;
        let outputs = match self.definition(proto).ok_or_else(|| unsupported!("the operator is not known"))? {
            Definition::Function(function) => {
                self.expand_call(function, &inputs, &attributes, builder, scope)?
            }
            Definition::Operator((op_type, import)) => {
                let is_sequence_in_function = scope.in_function && ops::sequence::has_operator(op_type);
                ensure_supported!(!is_sequence_in_function, "sequences are not supported in functions");
                let moved_bits = scope.narrow.through(op_type, &inputs)?;
                let mut node = OnnxNode {
                    op_type,
                    opset: scope.opset,
                    inputs,
                    unread_attributes: attributes,
                    proto,
                    builder,
                    scope,
                    weight_uses,
                    importer: self,
                };
                let outputs = import(&mut node)?;
                if let Some(unread) = node.unread_attributes.first() {
                    return Err(unsupported!("attribute {:?} is not supported", unread.name).into());
                }
                outputs.into_iter().map(|output| scope.narrow.note(output, moved_bits)).collect()
            }
        };

        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let missing = || invalid!("has {} outputs, so none for {name:?}", outputs.len());
            let value = *outputs.get(index).ok_or_else(missing)?;
            // An operator such as `Identity` passes on a value that has its name already.
            if builder.graph().name(value).is_none() {
                builder.name(value, name);
            }
            scope.define(name, Some(value))?;
        }
        Ok(())
    }

    /// A node's attributes, with a function's arguments in place of references to them. A reference to an argument
    /// that the call does not give leaves the attribute out.
    fn resolve_attributes<'s>(
        &self,
        node: &'s proto::Node,
        scope: &Scope<'s>,
    ) -> Result<Vec<NamedAttribute<'s>>> {
        let mut attributes = Vec::new();
        for attribute in &node.attribute {
            let name = &attribute.name;
            if attribute.ref_attr_name.is_empty() {
                attributes.push(NamedAttribute { name, value: attribute });
            } else if let Some(&argument) = scope.arguments.get(attribute.ref_attr_name.as_str()) {
                self.count_bytes(argument.encoded_len())?;
                attributes.push(NamedAttribute { name, value: argument });
            }
        }
        Ok(attributes)
    }

    /// Adds the nodes of a function's body in the place of a call.
    fn expand_call(
        &self,
        function: &proto::Function,
        inputs: &[Option<ValueId>],
        attributes: &[NamedAttribute],
        builder: &mut GraphBuilder,
        caller: &Scope,
    ) -> Outputs {
        let depth = self.nested_depth(caller)?;
        self.count_bytes(function.encoded_len())?;
        let most = function.input.len();
        ensure!(inputs.len() <= most, "takes at most {most} inputs, but has {}", inputs.len());

        let arguments = &call_arguments(function, attributes)?;
        let opset = standard_opset(&function.opset_import)?.unwrap_or(caller.opset);
        let mut scope =
            Scope { values: HashMap::new(), arguments, opset, depth, in_function: true, ..*caller };
        for (index, name) in function.input.iter().enumerate() {
            scope.define(name, inputs.get(index).copied().flatten())?;
        }
        self.add_nodes(&function.node, function.output.iter().map(String::as_str), builder, &mut scope)?;
        function.output.iter().map(|name| scope.value(name)).collect()
    }
}

/// A call's attributes, and the function's defaults for the others.
fn call_arguments<'a>(function: &'a proto::Function, given: &[NamedAttribute<'a>]) -> Result<Arguments<'a>> {
    let defaults = function.attribute_proto.iter().map(|default| (default.name.as_str(), default));
    let mut arguments: Arguments = defaults.collect();
    let without_default: HashSet<_> = function.attribute.iter().map(String::as_str).collect();
    for &NamedAttribute { name, value } in given {
        let is_declared = arguments.contains_key(name) || without_default.contains(name);
        ensure!(is_declared, "the function has no attribute {name:?}");
        ensure_supported!(
            value.g.is_none(),
            "attribute {name:?} is a graph, which a function cannot be given"
        );
        arguments.insert(name, value);
    }
    Ok(arguments)
}

/// What errors and profiles call a node. Its name is optional, but that of an output is always unique.
fn display_name(node: &proto::Node) -> &str {
    let mut names = [&node.name].into_iter().chain(&node.output);
    names.find(|name| !name.is_empty()).map_or("", String::as_str)
}
