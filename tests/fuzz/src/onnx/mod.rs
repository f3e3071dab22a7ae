//! Mutates ONNX models, as the protobuf messages that the parser decodes them into.
//!
//! This file picks the graph to change. `nodes.rs` changes its nodes, and `tensors.rs` its constants and inputs.

mod nodes;
#[path = "../../../../crates/onnx/src/proto_generated.rs"]
pub mod proto;
mod tensors;

use std::ops::Range;

use nodes::SeenNodes;
use prost::Message;
use prost::bytes::Bytes;
pub use tensors::declaration;

use crate::{FuzzRng, MIN_WEIGHT_BYTES, Mutator, mutate_a_few_times};

/// The [`Mutator`] of ONNX files.
#[derive(Default)]
pub struct OnnxMutator {
    seen: SeenNodes,
}

impl Mutator for OnnxMutator {
    fn mutate(&mut self, file: &[u8], rng: &mut FuzzRng) -> Option<Vec<u8>> {
        let mut model = proto::Model::decode(file).ok()?;
        self.seen.learn(model.graph.as_ref()?, rng);
        mutate_a_few_times(rng, |rng| self.mutate_model(&mut model, rng))?;
        Some(model.encode_to_vec())
    }

    fn weights(&self, file: &[u8]) -> Vec<Range<usize>> {
        // Decoded from `Bytes`, each tensor's data points into the file, and so tells where it lies.
        let file = Bytes::copy_from_slice(file);
        let graph = proto::Model::decode(file.clone()).ok().and_then(|model| model.graph).unwrap_or_default();
        let constants =
            graph.node.iter().flat_map(|node| &node.attribute).filter_map(|attribute| attribute.t.as_deref());
        let stored = graph.initializer.iter().chain(constants).filter_map(|tensor| tensor.raw_data.as_ref());
        let place = |raw: &Bytes| {
            let start = raw.as_ptr().addr() - file.as_ptr().addr();
            start..start + raw.len()
        };
        stored.filter(|raw| raw.len() >= MIN_WEIGHT_BYTES).map(place).collect()
    }
}

#[derive(Clone, Copy)]
enum ModelMutation {
    OpsetVersion,
    RearrangeFunctions,
    FunctionBody,
    MainGraph,
}

const MUTATIONS: &[(usize, ModelMutation)] = &[
    (1, ModelMutation::OpsetVersion),
    (1, ModelMutation::RearrangeFunctions),
    (4, ModelMutation::FunctionBody),
    (18, ModelMutation::MainGraph),
];

impl OnnxMutator {
    fn mutate_model(&self, model: &mut proto::Model, rng: &mut FuzzRng) -> Option<()> {
        match rng.weighted(MUTATIONS) {
            ModelMutation::OpsetVersion => {
                // Each opset that the parser knows, and the one after them.
                let version = rng.below(inferrite_onnx::LATEST_OPSET as usize + 2);
                rng.pick(&mut model.opset_import)?.version = version as i64;
            }
            ModelMutation::RearrangeFunctions => rng.rearrange(&mut model.functions)?,
            ModelMutation::FunctionBody => {
                let function = rng.pick(&mut model.functions)?;
                let mut body =
                    proto::Graph { node: std::mem::take(&mut function.node), ..Default::default() };
                let mutated = self.mutate_graph(&mut body, rng);
                function.node = body.node;
                mutated?;
            }
            ModelMutation::MainGraph => self.mutate_graph(model.graph.as_mut()?, rng)?,
        }
        Some(())
    }

    /// Changes a graph, or a branch or loop body in it.
    fn mutate_graph(&self, graph: &mut proto::Graph, rng: &mut FuzzRng) -> Option<()> {
        let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
        let bodies: Vec<_> = attributes.filter_map(|attribute| attribute.g.as_mut()).collect();
        match rng.pick(bodies) {
            Some(body) if rng.one_in(2) => self.mutate_graph(body, rng),
            _ if rng.one_in(2) => tensors::mutate(graph, rng),
            _ => self.seen.mutate(graph, rng),
        }
    }
}
