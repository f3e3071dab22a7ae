//! Mutations of a graph's nodes: their types, attributes and connections.
//!
//! A node is valid only with attributes and constants that suit it. So new ones are not made up, but copied with
//! those from models that the fuzzer has seen.

use std::collections::BTreeMap;

use prost::Message;

use super::proto::{Attribute, Graph, Node, Tensor, ValueInfo};
use super::tensors::{FLOAT_CODE, constant_for};
use crate::{FuzzRng, MAX_REMEMBERED_BYTES};

/// How many nodes of each type are remembered.
const SEEN_PER_TYPE: usize = 24;

/// Half of the inserted nodes are of these types, which rewrites and fusions look for.
const COMMON_TYPES: [&str; 12] = [
    "Add",
    "Mul",
    "Relu",
    "Clip",
    "Transpose",
    "Reshape",
    "Conv",
    "MatMul",
    "BatchNormalization",
    "Pad",
    "QuantizeLinear",
    "DequantizeLinear",
];

/// A node with its small operands, so that it can be put into another model.
struct SeenNode {
    node: Node,
    /// A tensor for each of its inputs that was a constant, or an input of the graph.
    inputs: Vec<Option<Tensor>>,
}

/// Some nodes of each type that earlier graphs had.
#[derive(Default)]
pub struct SeenNodes(BTreeMap<String, Vec<SeenNode>>);

#[derive(Clone, Copy)]
enum NodeMutation {
    /// Makes a node any other operator.
    ChangeType,
    RewireInput,
    RearrangeInputs,
    AddInput,
    /// Gives a node a constant input of a remembered node of its type.
    BorrowInput,
    AddOutput,
    /// Rearranges a node's outputs, or one of the graph's own lists.
    RearrangeGraph,
    RearrangeAttributes,
    /// Gives a node an attribute of a remembered node of its type.
    BorrowAttribute,
    /// Adds a remembered node.
    Insert,
    ChangeAttribute,
}

const MUTATIONS: &[(usize, NodeMutation)] = &[
    (1, NodeMutation::ChangeType),
    (1, NodeMutation::RewireInput),
    (1, NodeMutation::RearrangeInputs),
    (1, NodeMutation::AddInput),
    (2, NodeMutation::BorrowInput),
    (1, NodeMutation::AddOutput),
    (1, NodeMutation::RearrangeGraph),
    (1, NodeMutation::RearrangeAttributes),
    (3, NodeMutation::BorrowAttribute),
    (4, NodeMutation::Insert),
    (8, NodeMutation::ChangeAttribute),
];

impl SeenNodes {
    /// Remembers one of a graph's nodes, if the parser knows its type.
    pub fn learn(&mut self, graph: &Graph, rng: &mut FuzzRng) -> Option<()> {
        let node = rng.pick(&graph.node)?;
        inferrite_onnx::operators().find(|(_, name)| *name == node.op_type)?;
        let small_tensor = |name: &String| {
            let tensor = match graph.initializer.iter().find(|tensor| tensor.name == *name) {
                Some(stored) => stored.clone(),
                None => constant_for(graph.input.iter().find(|input| input.name == *name)?)?,
            };
            (tensor.encoded_len() < MAX_REMEMBERED_BYTES).then_some(tensor)
        };
        let seen = SeenNode { node: node.clone(), inputs: node.input.iter().map(small_tensor).collect() };
        rng.push_bounded(self.0.entry(node.op_type.clone()).or_default(), seen, SEEN_PER_TYPE);
        Some(())
    }

    pub fn mutate(&self, graph: &mut Graph, rng: &mut FuzzRng) -> Option<()> {
        let existing_name = rng.pick(value_names(graph))?.clone();
        let new_name = format!("v{}", rng.below(1 << 20));
        let node = rng.pick(&mut graph.node)?;
        let of_same_type = self.0.get(&node.op_type).and_then(|seen| rng.pick(seen));
        match rng.weighted(MUTATIONS) {
            NodeMutation::ChangeType => {
                let (domain, name) = rng.pick(inferrite_onnx::operators().collect::<Vec<_>>())?;
                node.domain = domain.into();
                node.op_type = name.into();
                if rng.one_in(2) {
                    node.attribute.clear();
                }
            }
            NodeMutation::RewireInput => {
                // An empty name leaves an input out.
                *rng.pick(&mut node.input)? = if rng.one_in(3) { String::new() } else { existing_name };
            }
            NodeMutation::RearrangeInputs => rng.rearrange(&mut node.input)?,
            NodeMutation::AddInput => node.input.push(existing_name),
            NodeMutation::BorrowInput => {
                let (at, tensor) = rng.pick(of_same_type?.inputs.iter().enumerate())?;
                graph.initializer.push(Tensor { name: new_name.clone(), ..tensor.clone()? });
                node.input.resize(node.input.len().max(at + 1), String::new());
                node.input[at] = new_name;
            }
            NodeMutation::AddOutput => {
                node.output.push(new_name.clone());
                graph.output.push(untyped_output(new_name));
            }
            NodeMutation::RearrangeGraph => match rng.below(5) {
                0 => rng.rearrange(&mut node.output)?,
                1 => rng.rearrange(&mut graph.node)?,
                2 => rng.rearrange(&mut graph.output)?,
                3 => graph.output.push(untyped_output(existing_name)),
                _ => rng.rearrange(&mut graph.input)?,
            },
            NodeMutation::RearrangeAttributes => rng.rearrange(&mut node.attribute)?,
            NodeMutation::BorrowAttribute => {
                let attribute = rng.pick(&of_same_type?.node.attribute)?;
                node.attribute.retain(|own| own.name != attribute.name);
                node.attribute.push(attribute.clone());
            }
            NodeMutation::Insert => self.insert(graph, new_name, rng)?,
            NodeMutation::ChangeAttribute => mutate_attribute(rng.pick(&mut node.attribute)?, rng)?,
        }
        Some(())
    }

    /// Splices a remembered node in between one of the graph's and whatever reads that one's first output.
    ///
    /// `intermediate` names the value between the two. The new node's constants and other outputs are named
    /// after it.
    fn insert(&self, graph: &mut Graph, intermediate: String, rng: &mut FuzzRng) -> Option<()> {
        let of_one_type =
            if rng.one_in(2) { self.0.get(rng.pick(COMMON_TYPES)?)? } else { rng.pick(self.0.values())? };
        let seen = rng.pick(of_one_type)?;
        let mut node = seen.node.clone();
        let after = rng.pick(0..graph.node.len())?;

        let first_output = node.output.first_mut()?;
        *first_output = std::mem::replace(graph.node[after].output.first_mut()?, intermediate.clone());
        for (at, name) in node.output.iter_mut().enumerate().skip(1) {
            *name = format!("{intermediate}o{at}");
        }

        // A scalar broadcasts to whatever shape the new input has.
        let makes_floats_scalars = rng.one_in(3);
        for (at, (name, tensor)) in node.input.iter_mut().zip(&seen.inputs).enumerate() {
            match tensor {
                _ if name.is_empty() => {}
                Some(tensor) if at > 0 => {
                    *name = format!("{intermediate}i{at}");
                    let mut tensor = Tensor { name: name.clone(), ..tensor.clone() };
                    if makes_floats_scalars && tensor.data_type == FLOAT_CODE {
                        tensor.dims.clear();
                        tensor.raw_data = Some(rng.float().to_le_bytes().to_vec().into());
                    }
                    graph.initializer.push(tensor);
                }
                _ => name.clone_from(&intermediate),
            }
        }
        graph.node.insert(after + 1, node);
        Some(())
    }
}

/// The names of a graph's inputs, constants and nodes' outputs.
fn value_names(graph: &Graph) -> Vec<&String> {
    let inputs = graph.input.iter().map(|input| &input.name);
    let constants = graph.initializer.iter().map(|tensor| &tensor.name);
    inputs.chain(constants).chain(graph.node.iter().flat_map(|node| &node.output)).collect()
}

fn untyped_output(name: String) -> ValueInfo {
    ValueInfo { name, r#type: None }
}

fn mutate_attribute(attribute: &mut Attribute, rng: &mut FuzzRng) -> Option<()> {
    // The codes of ONNX's `AttributeType`.
    const FLOAT: i32 = 1;
    const INT: i32 = 2;
    const STRING: i32 = 3;
    const FLOATS: i32 = 6;
    const INTS: i32 = 7;
    const CODE_COUNT: usize = 14;
    const EINSUM_CHARACTERS: &[u8] = b"abij,.-> ";

    match attribute.kind {
        _ if rng.one_in(32) => attribute.kind = rng.below(CODE_COUNT) as i32,
        FLOAT => attribute.f = rng.float(),
        INT => attribute.i = rng.integer(attribute.i, 64),
        STRING if rng.one_in(2) => rng.rearrange(&mut attribute.s)?,
        STRING => *rng.pick(&mut attribute.s)? = *rng.pick(EINSUM_CHARACTERS)?,
        FLOATS if rng.one_in(3) => rng.rearrange(&mut attribute.floats)?,
        FLOATS => *rng.pick(&mut attribute.floats)? = rng.float(),
        INTS => rng.mutate_list(&mut attribute.ints, |rng, old| rng.integer(old, 64))?,
        _ => rng.rearrange(&mut attribute.strings)?,
    }
    Some(())
}
