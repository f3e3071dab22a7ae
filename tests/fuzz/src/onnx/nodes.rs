//! Edits of a graph's nodes: their types, attributes and connections.

use std::collections::BTreeMap;

use prost::Message;

use super::proto::{Attribute, Graph, Node, Tensor, ValueInfo};
use super::tensors::stand_in;
use crate::Dice;

/// A node, with those of its operands that were constants or inputs.
type Sample = (Node, Vec<Option<Tensor>>);

/// Some nodes of each type that earlier graphs had.
#[derive(Default)]
pub struct Memory(BTreeMap<String, Vec<Sample>>);

impl Memory {
    pub fn learn(&mut self, graph: &Graph, dice: &mut Dice) -> Option<()> {
        const KEPT: usize = 24;

        let node = dice.pick(&graph.node)?;
        inferrite_onnx::operators().find(|(_, name)| *name == node.op_type)?;
        let operand = |name: &String| {
            let stored = graph.initializer.iter().find(|tensor| tensor.name == *name).cloned();
            let tensor = stored.or_else(|| stand_in(graph.input.iter().find(|input| input.name == *name)?));
            tensor.filter(|tensor| tensor.encoded_len() < 2048)
        };
        let known = self.0.entry(node.op_type.clone()).or_default();
        known.push((node.clone(), node.input.iter().map(operand).collect()));
        if known.len() > KEPT {
            known.swap_remove(dice.below(KEPT));
        }
        Some(())
    }

    pub fn edit(&self, graph: &mut Graph, dice: &mut Dice) -> Option<()> {
        let inputs = graph.input.iter().map(|input| &input.name);
        let stored = graph.initializer.iter().map(|tensor| &tensor.name);
        let names: Vec<_> =
            inputs.chain(stored).chain(graph.node.iter().flat_map(|node| &node.output)).collect();
        let (known, fresh) = (dice.pick(names)?.clone(), format!("v{}", dice.below(1 << 20)));
        let node = dice.pick(&mut graph.node)?;
        let (alike, operands) =
            self.0.get(&node.op_type).and_then(|alike| dice.pick(alike)).map(|(n, o)| (n, o)).unzip();
        match dice.below(24) {
            0 => {
                let (domain, name) = dice.pick(inferrite_onnx::operators().collect::<Vec<_>>())?;
                (node.domain, node.op_type) = (domain.into(), name.into());
                let kept = dice.one_in(2);
                node.attribute.retain(|_| kept);
            }
            1 => *dice.pick(&mut node.input)? = if dice.one_in(3) { String::new() } else { known },
            2 => dice.rearrange(&mut node.input)?,
            3 => node.input.push(known),
            4 | 5 => {
                let (at, operand) = dice.pick(operands?.iter().enumerate())?;
                graph.initializer.push(Tensor { name: fresh.clone(), ..operand.clone()? });
                node.input.resize(node.input.len().max(at + 1), String::new());
                node.input[at] = fresh;
            }
            6 => {
                node.output.push(fresh.clone());
                graph.output.push(port(fresh));
            }
            7 => match dice.below(5) {
                0 => dice.rearrange(&mut node.output)?,
                1 => dice.rearrange(&mut graph.node)?,
                2 => dice.rearrange(&mut graph.output)?,
                3 => graph.output.push(port(known)),
                _ => dice.rearrange(&mut graph.input)?,
            },
            8 => dice.rearrange(&mut node.attribute)?,
            9..=11 => {
                let attribute = dice.pick(&alike?.attribute)?;
                node.attribute.retain(|own| own.name != attribute.name);
                node.attribute.push(attribute.clone());
            }
            12..=15 => self.insert(graph, fresh, dice)?,
            _ => edit_attribute(dice.pick(&mut node.attribute)?, dice)?,
        }
        Some(())
    }

    /// Puts a remembered node after one of the graph's, whose result it replaces.
    fn insert(&self, graph: &mut Graph, fresh: String, dice: &mut Dice) -> Option<()> {
        // Rewrites and fusions look for these.
        const COMMON: [&str; 12] = [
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

        let alike =
            if dice.one_in(2) { self.0.get(dice.pick(COMMON)?)? } else { dice.pick(self.0.values())? };
        let (node, operands) = dice.pick(alike)?;
        let (mut node, after) = (node.clone(), dice.pick(0..graph.node.len())?);
        let first = node.output.first_mut()?;
        *first = std::mem::replace(graph.node[after].output.first_mut()?, fresh.clone());
        for (at, name) in node.output.iter_mut().enumerate().skip(1) {
            *name = format!("{fresh}o{at}");
        }
        let scalars = dice.one_in(3);
        for (at, (name, operand)) in node.input.iter_mut().zip(operands).enumerate() {
            match operand {
                _ if name.is_empty() => {}
                Some(tensor) if at > 0 => {
                    *name = format!("{fresh}i{at}");
                    let mut tensor = Tensor { name: name.clone(), ..tensor.clone() };
                    if scalars && tensor.data_type == 1 {
                        (tensor.dims, tensor.raw_data) =
                            (vec![], Some(dice.float().to_le_bytes().to_vec().into()));
                    }
                    graph.initializer.push(tensor);
                }
                _ => name.clone_from(&fresh),
            }
        }
        graph.node.insert(after + 1, node);
        Some(())
    }
}

fn port(name: String) -> ValueInfo {
    ValueInfo { name, r#type: None }
}

fn edit_attribute(attribute: &mut Attribute, dice: &mut Dice) -> Option<()> {
    match attribute.kind {
        _ if dice.one_in(32) => attribute.kind = dice.below(14) as i32,
        1 => attribute.f = dice.float(),
        2 => attribute.i = dice.integer(attribute.i, 64),
        3 if dice.one_in(2) => dice.rearrange(&mut attribute.s)?,
        3 => *dice.pick(&mut attribute.s)? = *dice.pick(b"abij,.-> ")?,
        6 if dice.one_in(3) => dice.rearrange(&mut attribute.floats)?,
        6 => *dice.pick(&mut attribute.floats)? = dice.float(),
        7 => dice.edit_list(&mut attribute.ints, |dice, old| dice.integer(old, 64))?,
        _ => dice.rearrange(&mut attribute.strings)?,
    }
    Some(())
}
