//! Mutations of a subgraph's operators: their kinds and connections.
//!
//! An operator is valid only with options and constants that suit it. So new ones are not made up, but copied with
//! those from models that the fuzzer has seen.

use std::collections::BTreeMap;

use super::fields::{buffer, model, operator, operator_code, subgraph, tensor};
use super::writer::Field;
use crate::{FuzzRng, MAX_REMEMBERED_BYTES};

/// How many operators of each kind are remembered.
const SEEN_PER_KIND: usize = 16;

/// An operator with all that it refers to, so that it can be put into another model.
struct SeenOperator {
    operator: Field,
    code: Field,
    /// Its inputs, and then its outputs.
    tensors: Vec<SeenTensor>,
}

struct SeenTensor {
    /// Absent for an optional input that was left out.
    tensor: Field,
    /// Its buffer's bytes. There are none unless it is a constant.
    data: Field,
}

/// Some operators of each kind that earlier models had, by builtin code.
#[derive(Default)]
pub struct SeenOperators(BTreeMap<usize, Vec<SeenOperator>>);

#[derive(Clone, Copy)]
enum OperatorMutation {
    /// Removes, repeats or swaps operators.
    Rearrange,
    RewireInputs,
    RewireOutputs,
    /// Changes which tensors are the subgraph's own inputs or outputs.
    RewireSubgraph,
    /// Gives an operator the kind and options of a remembered one.
    Replace,
    /// Adds a remembered operator.
    Insert,
}

const MUTATIONS: &[(usize, OperatorMutation)] = &[
    (1, OperatorMutation::Rearrange),
    (2, OperatorMutation::RewireInputs),
    (1, OperatorMutation::RewireOutputs),
    (1, OperatorMutation::RewireSubgraph),
    (2, OperatorMutation::Replace),
    (5, OperatorMutation::Insert),
];

impl SeenOperators {
    /// Remembers one of a subgraph's operators, unless its constants are large.
    pub fn learn(&mut self, subgraph: &mut Field, model: &Field, rng: &mut FuzzRng) -> Option<()> {
        let operator = rng.pick(subgraph.tables(subgraph::OPERATORS))?.clone();
        let code_index = operator.get(operator::CODE_INDEX).index();
        let code @ Field::Table(_) = model.get(model::OPERATOR_CODES).get(code_index).clone() else {
            return None;
        };
        let mut tensors = Vec::new();
        for index in
            [operator::INPUTS, operator::OUTPUTS].into_iter().flat_map(|list| operator.get(list).numbers())
        {
            let tensor = subgraph.get(subgraph::TENSORS).get(index as usize);
            let data = model.get(model::BUFFERS).get(tensor.get(tensor::BUFFER).index()).get(buffer::DATA);
            if data.contents().len() >= MAX_REMEMBERED_BYTES {
                return None;
            }
            tensors.push(SeenTensor { tensor: tensor.clone(), data: data.clone() });
        }
        let builtin = code.get(operator_code::SHORT_CODE).index().max(code.get(operator_code::CODE).index());
        // Mutations make up codes without end. Those beyond any builtin's share one list.
        let seen = self.0.entry(builtin.min(255)).or_default();
        rng.push_bounded(seen, SeenOperator { operator, code, tensors }, SEEN_PER_KIND);
        Some(())
    }

    pub fn mutate(&self, subgraph: &mut Field, model: &mut Field, rng: &mut FuzzRng) -> Option<()> {
        let tensor_count = subgraph.tables(subgraph::TENSORS).len();
        let seen = rng.pick(self.0.values()).and_then(|of_one_kind| rng.pick(of_one_kind));
        let operators = subgraph.tables(subgraph::OPERATORS);
        let at = rng.pick(0..operators.len())?;
        match rng.weighted(MUTATIONS) {
            OperatorMutation::Rearrange => rng.rearrange(operators),
            OperatorMutation::RewireInputs => rewire(&mut operators[at], operator::INPUTS, tensor_count, rng),
            OperatorMutation::RewireOutputs => {
                rewire(&mut operators[at], operator::OUTPUTS, tensor_count, rng)
            }
            OperatorMutation::RewireSubgraph => {
                rewire(subgraph, rng.pick([subgraph::INPUTS, subgraph::OUTPUTS])?, tensor_count, rng)
            }
            OperatorMutation::Replace => {
                let inputs = operators[at].get(operator::INPUTS).numbers();
                let outputs = operators[at].get(operator::OUTPUTS).numbers();
                operators[at] = seen?.copy_for(model, &inputs, &outputs);
                Some(())
            }
            OperatorMutation::Insert => seen?.insert_after(at, subgraph, model, rng),
        }
    }
}

/// Changes the list of tensor indices in a field of `table`. A new index may be -1, or one too large.
fn rewire(table: &mut Field, field: usize, tensor_count: usize, rng: &mut FuzzRng) -> Option<()> {
    let mut indices = table.get(field).numbers();
    rng.mutate_list(&mut indices, |rng, _| rng.below(tensor_count + 2) as i64 - 1)?;
    table.set_numbers(field, &indices);
    Some(())
}

impl SeenOperator {
    /// The operator on other tensors. Its code is added to `model`.
    fn copy_for(&self, model: &mut Field, inputs: &[i64], outputs: &[i64]) -> Field {
        let mut operator = self.operator.clone();
        *operator.at(&[operator::CODE_INDEX]) =
            Field::int(model.add(model::OPERATOR_CODES, self.code.clone()));
        operator.set_numbers(operator::INPUTS, inputs);
        operator.set_numbers(operator::OUTPUTS, outputs);
        operator
    }

    /// Splices the operator in between the one at `after` and whatever reads that one's first output.
    ///
    /// ```text
    /// before    after ──► output
    /// now       after ──► intermediate ──► self ──► output
    /// ```
    fn insert_after(
        &self,
        after: usize,
        subgraph: &mut Field,
        model: &mut Field,
        rng: &mut FuzzRng,
    ) -> Option<()> {
        let mut outputs = subgraph.get(subgraph::OPERATORS).get(after).get(operator::OUTPUTS).numbers();
        let output = *outputs.first()?;
        let copy @ Field::Table(_) = subgraph.get(subgraph::TENSORS).get(output as usize).clone() else {
            return None;
        };
        let intermediate = subgraph.add(subgraph::TENSORS, copy);
        outputs[0] = intermediate;
        subgraph.tables(subgraph::OPERATORS)[after].set_numbers(operator::OUTPUTS, &outputs);

        let input_count = self.operator.get(operator::INPUTS).numbers().len();
        let mut indices = Vec::new();
        for (position, SeenTensor { tensor, data }) in self.tensors.iter().enumerate() {
            let is_computed_input = position < input_count && data.contents().is_empty();
            let is_first_output = position == input_count;
            indices.push(match tensor.clone() {
                Field::Absent => -1,
                _ if position == 0 || is_computed_input => intermediate,
                _ if is_first_output => output,
                // Constants and further outputs are copied, under new names.
                mut tensor => {
                    let buffer = Field::table([(buffer::DATA, data.clone())]);
                    *tensor.at(&[tensor::BUFFER]) = Field::int(model.add(model::BUFFERS, buffer));
                    *tensor.at(&[tensor::NAME]) = Field::bytes(rng.below(1 << 20).to_string());
                    subgraph.add(subgraph::TENSORS, tensor)
                }
            });
        }
        let (inputs, outputs) = indices.split_at(input_count);
        subgraph.tables(subgraph::OPERATORS).insert(after + 1, self.copy_for(model, inputs, outputs));
        Some(())
    }
}
