//! Edits of a subgraph's tensors that keep their buffers in step.

use inferrite_core::DataType::{self, *};

use super::parts::*;
use super::writer::Field;
use crate::dice::{Dice, refill};

/// In the order of their codes. Bytes stand for those that have no type of their own.
const TYPES: [DataType; 19] =
    [F32, F16, I32, U8, I64, U8, Bool, I16, F64, I8, F64, U8, U64, I32, U8, U32, U16, U8, BF16];

fn dtype(code: usize) -> DataType {
    *TYPES.get(code).unwrap_or(&U8)
}

pub fn edit(subgraph: &mut Field, buffers: &mut Vec<Field>, dice: &mut Dice) -> Option<()> {
    let mut inputs = subgraph.get(INPUTS).numbers();
    let tensors = subgraph.tables(TENSORS);
    let chosen = dice.pick(0..tensors.len())?;
    let (old_code, old_dims) = (tensors[chosen].get(ELEMENT).index(), tensors[chosen].get(SHAPE).numbers());
    // The same change to every tensor that is alike is far likelier to leave the model valid.
    let everywhere = !dice.one_in(3);
    match dice.below(16) {
        0..=2 => {
            let old = *dice.pick(&old_dims)?;
            let new = dice.extent(old, 32);
            for tensor in tensors {
                let dims =
                    tensor.get(SHAPE).numbers().into_iter().map(|dim| if dim == old { new } else { dim });
                redeclare(tensor, buffers, tensor.get(ELEMENT).index(), &dims.collect::<Vec<_>>());
            }
        }
        3..=6 => {
            let mut new = old_dims.clone();
            dice.edit_list(&mut new, |dice, old| dice.extent(old, 32))?;
            for (index, tensor) in tensors.iter_mut().enumerate() {
                if index == chosen || (everywhere && tensor.get(SHAPE).numbers() == old_dims) {
                    redeclare(tensor, buffers, tensor.get(ELEMENT).index(), &new);
                }
            }
        }
        7..=9 => {
            let new = if dice.one_in(2) { dice.pick([0, 2, 3, 7, 9])? } else { dice.below(24) };
            let quantized = !dice.one_in(3);
            for (index, tensor) in tensors.iter_mut().enumerate() {
                if index == chosen || (everywhere && tensor.get(ELEMENT).index() == old_code) {
                    redeclare(tensor, buffers, new, &tensor.get(SHAPE).numbers());
                    *tensor.at(&[QUANTIZATION]) = if quantized { grid(1, 0, dice) } else { Field::Absent };
                }
            }
        }
        10 => {
            let (axis, &extent) = dice.pick(old_dims.iter().enumerate())?;
            *tensors[chosen].at(&[QUANTIZATION]) = grid(extent.clamp(1, 256) as usize, axis, dice);
        }
        11 => {
            let tensor = &mut tensors[chosen];
            if inputs.extract_if(.., |input| *input == chosen as i64).count() > 0 {
                let ones = refill(&[], [dtype(old_code); 2], &old_dims)?;
                buffers.push(Field::Table(vec![Field::bytes(ones)]));
                *tensor.at(&[BUFFER]) = Field::int(buffers.len() - 1);
            } else {
                *tensor.at(&[BUFFER]) = Field::Absent;
                inputs.push(chosen as i64);
            }
            subgraph.set_numbers(INPUTS, &inputs);
        }
        _ => {
            let buffer = buffers.get_mut(tensors[chosen].get(BUFFER).index())?;
            let Field::List(_, bytes) = buffer.at(&[DATA]) else { return None };
            dice.edit_element(dtype(old_code), bytes)?;
        }
    }
    Some(())
}

/// A quantization with `count` scales along an axis.
fn grid(count: usize, axis: usize, dice: &mut Dice) -> Field {
    let scale = if dice.one_in(8) { dice.float() } else { 0.125 };
    let mut table = Field::Table(vec![]);
    *table.at(&[2]) = Field::list(&vec![scale; count], f32::to_le_bytes);
    *table.at(&[3]) = Field::list(&vec![0; count], i64::to_le_bytes);
    *table.at(&[6]) = Field::int(axis);
    table
}

fn redeclare(tensor: &mut Field, buffers: &mut [Field], code: usize, dims: &[i64]) {
    let old = tensor.get(ELEMENT).index();
    if (old, &*tensor.get(SHAPE).numbers()) == (code, dims) {
        return;
    }
    *tensor.at(&[ELEMENT]) = Field::int(code);
    tensor.set_numbers(SHAPE, dims);
    let index = tensor.get(BUFFER).index();
    if let Some(buffer) = buffers.get_mut(index).filter(|_| index > 0)
        && let Field::List(_, bytes) = buffer.get(DATA)
        && let Some(bytes) = refill(bytes, [dtype(old), dtype(code)], dims)
    {
        *buffer.at(&[DATA]) = Field::bytes(bytes);
    }
}
