//! Edits of a graph's constants and declared inputs.

use inferrite_core::DataType::{self, *};

use super::proto::{self, Graph, Tensor, ValueInfo};
use crate::dice::{Dice, refill};

/// In the order of their codes, from 1. Bytes stand for those that are not supported.
const TYPES: [DataType; 16] = [F32, U8, I8, U16, I16, I32, I64, U8, Bool, F16, F64, U32, U64, U8, U8, BF16];

fn dtype(code: i32) -> Option<DataType> {
    TYPES.get(usize::try_from(code).ok()?.checked_sub(1)?).copied()
}

/// An input with a tensor's name, type and shape.
pub fn declaration(tensor: &Tensor) -> ValueInfo {
    let dim = |&extent: &i64| proto::Dimension { dim_value: Some(extent), dim_param: String::new() };
    let shape = Some(proto::Shape { dim: tensor.dims.iter().map(dim).collect() });
    let tensor_type = Some(proto::TensorType { elem_type: tensor.data_type, shape });
    ValueInfo { name: tensor.name.clone(), r#type: Some(proto::Type { tensor_type, ..Default::default() }) }
}

/// A constant of ones, or for an input that would make a large one, only its type and shape.
pub fn stand_in(input: &ValueInfo) -> Option<Tensor> {
    let declared = input.r#type.as_ref()?.tensor_type.as_ref()?;
    let dims: Vec<_> = declared.shape.as_ref()?.dim.iter().map(|dim| dim.dim_value.unwrap_or(3)).collect();
    let raw_data = refill(&[], [dtype(declared.elem_type)?; 2], &dims).map(Into::into);
    Some(Tensor {
        name: input.name.clone(),
        data_type: declared.elem_type,
        dims,
        raw_data,
        ..Tensor::default()
    })
}

pub fn edit(graph: &mut Graph, dice: &mut Dice) -> Option<()> {
    let mut kinds = Vec::new();
    change_each(graph, |_, code, dims| kinds.push((*code, dims.clone())));
    let chosen = dice.below(kinds.len());
    let (old_code, old_dims) = kinds.get(chosen)?;
    // The same change to every tensor that is alike is far likelier to leave the model valid.
    let everywhere = !dice.one_in(3);
    match dice.below(16) {
        0..=2 => {
            let old = *dice.pick(old_dims)?;
            let new = dice.extent(old, 64);
            change_each(graph, |_, _, dims| {
                dims.iter_mut().filter(|dim| **dim == old).for_each(|dim| *dim = new)
            });
        }
        3..=6 => {
            let mut new = old_dims.clone();
            dice.edit_list(&mut new, |dice, old| dice.extent(old, 64))?;
            change_each(graph, |index, _, dims| {
                if index == chosen || (everywhere && dims == old_dims) {
                    dims.clone_from(&new);
                }
            });
        }
        7 | 8 => {
            let new = dice.below(18) as i32;
            change_each(graph, |index, code, _| {
                if index == chosen || (everywhere && code == old_code) {
                    *code = new;
                }
            });
        }
        9 => {
            let tensor = graph.initializer.remove(dice.pick(0..graph.initializer.len())?);
            graph.input.push(declaration(&tensor));
        }
        10 => {
            let at = dice.pick(0..graph.input.len())?;
            graph.initializer.push(stand_in(&graph.input[at])?);
            graph.input.remove(at);
        }
        11 => {
            let declared = dice.pick(&mut graph.input)?.r#type.as_mut()?.tensor_type.as_mut()?;
            dice.pick(&mut declared.shape.as_mut()?.dim)?.dim_value = None;
        }
        _ => {
            let tensor = dice.pick(constants(graph))?;
            let mut bytes = contents(tensor)?;
            dice.edit_element(dtype(tensor.data_type)?, &mut bytes)?;
            tensor.raw_data = Some(bytes.into());
        }
    }
    Some(())
}

fn constants(graph: &mut Graph) -> Vec<&mut Tensor> {
    let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
    let held = attributes.filter_map(|attribute| attribute.t.as_deref_mut());
    let sparse =
        graph.sparse_initializer.iter_mut().flat_map(|both| both.values.iter_mut().chain(&mut both.indices));
    graph.initializer.iter_mut().chain(held).chain(sparse).collect()
}

fn contents(tensor: &Tensor) -> Option<Vec<u8>> {
    Some(match (&tensor.raw_data, dtype(tensor.data_type)?) {
        (Some(raw), _) => raw.to_vec(),
        (None, F32) => tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        (None, I64) => tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        (None, I32) => tensor.int32_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        _ => Vec::new(),
    })
}

/// Offers the number, type and extents of each input and constant, and gives those that change new contents.
fn change_each(graph: &mut Graph, mut change: impl FnMut(usize, &mut i32, &mut Vec<i64>)) {
    for (index, input) in graph.input.iter_mut().enumerate() {
        let Some(old) = stand_in(input) else { continue };
        let mut new = old.clone();
        change(index, &mut new.data_type, &mut new.dims);
        if new != old {
            *input = declaration(&new);
        }
    }
    for (index, tensor) in (graph.input.len()..).zip(constants(graph)) {
        let old = tensor.clone();
        change(index, &mut tensor.data_type, &mut tensor.dims);
        let refilled =
            || refill(&contents(&old)?, [dtype(old.data_type)?, dtype(tensor.data_type)?], &tensor.dims);
        if (tensor.data_type, &tensor.dims) != (old.data_type, &old.dims)
            && let Some(bytes) = refilled()
        {
            tensor.raw_data = Some(bytes.into());
        }
    }
}
