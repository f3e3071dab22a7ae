//! Edits ONNX models.

mod nodes;
#[path = "../../../../crates/onnx/src/proto_generated.rs"]
pub mod proto;
mod tensors;

use std::ops::Range;

use nodes::Memory;
use prost::Message;
use prost::bytes::Bytes;
pub use tensors::declaration;

use crate::{Dice, Editor, WEIGHTS};

/// The [`Editor`] of ONNX files.
#[derive(Default)]
pub struct Onnx(Memory);

impl Editor for Onnx {
    fn edit(&mut self, file: &[u8], dice: &mut Dice) -> Option<Vec<u8>> {
        let mut model = proto::Model::decode(file).ok()?;
        self.0.learn(model.graph.as_ref()?, dice);
        let wanted = 1 + dice.below(2) * dice.below(4);
        let made = (0..32).filter_map(|_| self.edit_model(&mut model, dice)).take(wanted).count();
        (made > 0).then(|| model.encode_to_vec())
    }

    fn weights(&self, file: &[u8]) -> Vec<Range<usize>> {
        let file = Bytes::copy_from_slice(file);
        let graph = proto::Model::decode(file.clone()).ok().and_then(|model| model.graph).unwrap_or_default();
        let constants =
            graph.node.iter().flat_map(|node| &node.attribute).filter_map(|held| held.t.as_deref());
        let stored = graph.initializer.iter().chain(constants).filter_map(|tensor| tensor.raw_data.as_ref());
        let place = |raw: &Bytes| {
            let start = raw.as_ptr().addr() - file.as_ptr().addr();
            start..start + raw.len()
        };
        stored.filter(|raw| raw.len() >= WEIGHTS).map(place).collect()
    }
}

impl Onnx {
    fn edit_model(&self, model: &mut proto::Model, dice: &mut Dice) -> Option<()> {
        match dice.below(24) {
            0 => dice.pick(&mut model.opset_import)?.version = dice.below(31) as i64,
            1 => dice.rearrange(&mut model.functions)?,
            2..=5 => {
                let function = dice.pick(&mut model.functions)?;
                let mut body =
                    proto::Graph { node: std::mem::take(&mut function.node), ..Default::default() };
                let edited = self.edit_graph(&mut body, dice);
                function.node = body.node;
                edited?;
            }
            _ => self.edit_graph(model.graph.as_mut()?, dice)?,
        }
        Some(())
    }

    fn edit_graph(&self, graph: &mut proto::Graph, dice: &mut Dice) -> Option<()> {
        let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
        let bodies: Vec<_> = attributes.filter_map(|attribute| attribute.g.as_mut()).collect();
        match dice.pick(bodies) {
            Some(body) if dice.one_in(2) => self.edit_graph(body, dice),
            _ if dice.one_in(2) => tensors::edit(graph, dice),
            _ => self.0.edit(graph, dice),
        }
    }
}
