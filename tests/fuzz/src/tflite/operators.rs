//! Edits of a subgraph's operators: their kinds and connections.

use std::collections::BTreeMap;

use super::parts::*;
use super::writer::Field;
use crate::Dice;

/// An operator, its code, and the tensor and buffer of each of its inputs and then outputs.
struct Sample {
    operator: Field,
    code: Field,
    operands: Vec<[Field; 2]>,
}

/// Some operators of each kind that earlier models had.
#[derive(Default)]
pub struct Memory(BTreeMap<usize, Vec<Sample>>);

impl Memory {
    pub fn learn(&mut self, subgraph: &mut Field, model: &Field, dice: &mut Dice) -> Option<()> {
        const KEPT: usize = 16;

        let operator = dice.pick(subgraph.tables(OPERATORS))?.clone();
        let code = model.get(CODES).get(operator.get(CODE).index()).clone();
        let operand = |index: i64| {
            let tensor = subgraph.get(TENSORS).get(index as usize);
            let data = model.get(BUFFERS).get(tensor.get(BUFFER).index()).get(DATA);
            (data.contents().len() < 2048).then(|| [tensor.clone(), Field::Table(vec![data.clone()])])
        };
        let operands = [INPUTS, OUTPUTS].into_iter().flat_map(|list| operator.get(list).numbers());
        let operands = operands.map(operand).collect::<Option<_>>()?;
        matches!(code, Field::Table(_)).then_some(())?;
        let known = self.0.entry(code.get(0).index().max(code.get(3).index()).min(255)).or_default();
        known.push(Sample { operator, code, operands });
        if known.len() > KEPT {
            known.swap_remove(dice.below(KEPT));
        }
        Some(())
    }

    pub fn edit(&self, subgraph: &mut Field, model: &mut Field, dice: &mut Dice) -> Option<()> {
        let tensors = subgraph.tables(TENSORS).len();
        let tensor = |dice: &mut Dice, _| dice.below(tensors + 2) as i64 - 1;
        let rewire = |table: &mut Field, list, dice: &mut Dice| {
            let mut indices = table.get(list).numbers();
            dice.edit_list(&mut indices, tensor).map(|()| table.set_numbers(list, &indices))
        };
        let sample = dice.pick(self.0.values()).and_then(|alike| dice.pick(alike));
        let operators = subgraph.tables(OPERATORS);
        let at = dice.pick(0..operators.len())?;
        match dice.below(12) {
            0 => dice.rearrange(operators)?,
            1 | 2 => rewire(&mut operators[at], INPUTS, dice)?,
            3 => rewire(&mut operators[at], OUTPUTS, dice)?,
            4 => rewire(subgraph, dice.pick([INPUTS, OUTPUTS])?, dice)?,
            5 | 6 => {
                let mut operator = sample?.operator.clone();
                *operator.at(&[CODE]) = Field::int(model.add(CODES, sample?.code.clone()));
                for list in [INPUTS, OUTPUTS] {
                    *operator.at(&[list]) = operators[at].get(list).clone();
                }
                operators[at] = operator;
            }
            _ => insert(sample?, at, subgraph, model, dice)?,
        }
        Some(())
    }
}

/// Puts a remembered operator after the one at `after`, whose result it replaces.
fn insert(
    sample: &Sample,
    after: usize,
    subgraph: &mut Field,
    model: &mut Field,
    dice: &mut Dice,
) -> Option<()> {
    let mut results = subgraph.get(OPERATORS).get(after).get(OUTPUTS).numbers();
    let result = results.first_mut()?;
    let twin @ Field::Table(_) = subgraph.get(TENSORS).get(*result as usize).clone() else { return None };
    let between = subgraph.add(TENSORS, twin);
    let replaced = std::mem::replace(result, between);
    subgraph.tables(OPERATORS)[after].set_numbers(OUTPUTS, &results);

    let (count, mut indices) = (sample.operator.get(INPUTS).numbers().len(), Vec::new());
    for (position, [tensor, buffer]) in sample.operands.iter().enumerate() {
        let computed = buffer.get(DATA).contents().is_empty() && position < count;
        indices.push(match tensor.clone() {
            Field::Absent => -1,
            _ if position == 0 || computed => between,
            _ if position == count => replaced,
            mut tensor => {
                *tensor.at(&[BUFFER]) = Field::int(model.add(BUFFERS, buffer.clone()));
                *tensor.at(&[NAME]) = Field::bytes(dice.below(1 << 20).to_string());
                subgraph.add(TENSORS, tensor)
            }
        });
    }
    let mut operator = sample.operator.clone();
    *operator.at(&[CODE]) = Field::int(model.add(CODES, sample.code.clone()));
    operator.set_numbers(INPUTS, &indices[..count]);
    operator.set_numbers(OUTPUTS, &indices[count..]);
    subgraph.tables(OPERATORS).insert(after + 1, operator);
    Some(())
}
