//! Edits TFLite models.

mod operators;
mod parts;
mod schema;
mod tensors;
#[allow(dead_code, reason = "the parser's tests use the rest")]
#[path = "../../../../crates/tflite/tests/models/writer.rs"]
mod writer;

use std::ops::Range;

use inferrite_core::DataType;
use operators::Memory;
use parts::{BUFFERS, OPERATORS, SUBGRAPHS};
use schema::Kind;
use writer::Field;

use crate::{Dice, Editor};

/// The [`Editor`] of TFLite files.
#[derive(Default)]
pub struct Tflite(Memory);

impl Editor for Tflite {
    fn edit(&mut self, file: &[u8], dice: &mut Dice) -> Option<Vec<u8>> {
        let (mut model, _) = schema::read(file)?;
        let wanted = 1 + dice.below(2) * dice.below(4);
        let made = (0..32).filter_map(|_| self.edit_model(&mut model, dice)).take(wanted).count();
        (made > 0).then(|| model.file())
    }

    fn weights(&self, file: &[u8]) -> Vec<Range<usize>> {
        schema::read(file).map(|(_, weights)| weights).unwrap_or_default()
    }
}

impl Tflite {
    fn edit_model(&mut self, model: &mut Field, dice: &mut Dice) -> Option<()> {
        let at = dice.pick(0..model.tables(SUBGRAPHS).len())?;
        if dice.one_in(8) {
            return edit_leaf(model, "Model", dice);
        }
        let mut subgraph = model.tables(SUBGRAPHS).remove(at);
        self.0.learn(&mut subgraph, model, dice);
        let edited = match dice.below(4) {
            0 => self.0.edit(&mut subgraph, model, dice),
            1 => dice.pick(subgraph.tables(OPERATORS)).and_then(|operator| edit_options(operator, dice)),
            _ => tensors::edit(&mut subgraph, model.tables(BUFFERS), dice),
        };
        model.tables(SUBGRAPHS).insert(at, subgraph);
        edited
    }
}

/// Changes a number of an operator's options, or a byte of its custom ones.
fn edit_options(operator: &mut Field, dice: &mut Dice) -> Option<()> {
    const OPTIONS: usize = 4;
    const CUSTOM_OPTIONS: usize = 5;

    if let Field::List(_, bytes) = operator.at(&[CUSTOM_OPTIONS]) {
        return dice.edit_element(DataType::I8, bytes);
    }
    let mut options = Field::Table(vec![Field::Absent; 3]);
    for at in [OPTIONS - 1, OPTIONS] {
        *options.at(&[at]) = operator.get(at).clone();
    }
    let mut leaves = Vec::new();
    schema::leaves(&mut options, Kind::Table("Operator"), &mut leaves);
    // Four fields come before the options, and five after them.
    let count = leaves.len().checked_sub(9)?;
    let (leaf, kind) = dice.pick(leaves.into_iter().skip(4).take(count))?;
    change(leaf, kind, dice)?;
    *operator.at(&[OPTIONS]) = options.get(OPTIONS).clone();
    Some(())
}

/// Changes any number or list in a table.
fn edit_leaf(table: &mut Field, name: &'static str, dice: &mut Dice) -> Option<()> {
    let mut leaves = Vec::new();
    schema::leaves(table, Kind::Table(name), &mut leaves);
    let (leaf, kind) = dice.pick(leaves)?;
    change(leaf, kind, dice)
}

fn change(leaf: &mut Field, kind: Kind, dice: &mut Dice) -> Option<()> {
    let mut bytes = leaf.contents().to_vec();
    *leaf = match kind {
        _ if dice.one_in(12) => Field::Absent,
        Kind::Integer(1) => Field::int(if dice.one_in(8) { dice.below(256) } else { dice.below(4) }),
        Kind::Integer(size) => Field::int(dice.integer(leaf.index() as i32 as i64, 8 * size as u32)),
        Kind::Float => Field::int(dice.float().to_bits()),
        Kind::Integers(4) => {
            let mut numbers = leaf.numbers();
            dice.edit_list(&mut numbers, |dice, old| dice.integer(old, 32))?;
            Field::list(&numbers, |number| (number as i32).to_le_bytes())
        }
        Kind::Floats | Kind::Integers(_) => {
            let dtype = match kind {
                Kind::Integers(1) => DataType::I8,
                Kind::Integers(2) => DataType::I16,
                Kind::Integers(_) => DataType::I64,
                _ => DataType::F32,
            };
            if dice.one_in(3) {
                bytes.resize(dice.below(bytes.len() / dtype.size() + 3) * dtype.size(), 0);
            }
            dice.edit_element(dtype, &mut bytes);
            Field::List(bytes.len() / dtype.size(), bytes)
        }
        Kind::Tables(_) => Field::Tables(vec![Field::Table(vec![])]),
        _ => Field::Table(vec![]),
    };
    Some(())
}
