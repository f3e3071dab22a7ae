//! Mutations of a graph's constants and declared inputs. A constant is refilled to fit its new type or shape.

use inferrite_core::DataType::{self, *};

use super::proto::{self, Graph, Tensor, ValueInfo};
use crate::FuzzRng;
use crate::constants::{ones, refill};

/// ONNX's types in the order of their codes, from 1. `U8` also stands for those that Inferrite has no type for.
const TYPES: [DataType; 16] = [F32, U8, I8, U16, I16, I32, I64, U8, Bool, F16, F64, U32, U64, U8, U8, BF16];

/// The code of `f32`.
pub const FLOAT_CODE: i32 = 1;

/// The extent that a symbolic dimension gets when its input becomes a constant.
const SYMBOLIC_EXTENT: i64 = 3;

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

/// A constant of ones with an input's name, type and shape. If it would be large, it has no data.
pub fn constant_for(input: &ValueInfo) -> Option<Tensor> {
    let declared = input.r#type.as_ref()?.tensor_type.as_ref()?;
    let dims: Vec<_> =
        declared.shape.as_ref()?.dim.iter().map(|dim| dim.dim_value.unwrap_or(SYMBOLIC_EXTENT)).collect();
    let raw_data = ones(dtype(declared.elem_type)?, &dims).map(Into::into);
    Some(Tensor {
        name: input.name.clone(),
        data_type: declared.elem_type,
        dims,
        raw_data,
        ..Tensor::default()
    })
}

#[derive(Clone, Copy)]
enum TensorMutation {
    /// Replaces one extent by another, in every shape that has it.
    Extent,
    Shape,
    Type,
    ConstantToInput,
    InputToConstant,
    /// Makes one of an input's dimensions symbolic.
    OpenDimension,
    /// Changes one element of a constant.
    Element,
}

const MUTATIONS: &[(usize, TensorMutation)] = &[
    (3, TensorMutation::Extent),
    (4, TensorMutation::Shape),
    (2, TensorMutation::Type),
    (1, TensorMutation::ConstantToInput),
    (1, TensorMutation::InputToConstant),
    (1, TensorMutation::OpenDimension),
    (4, TensorMutation::Element),
];

pub fn mutate(graph: &mut Graph, rng: &mut FuzzRng) -> Option<()> {
    let mut types_and_shapes = Vec::new();
    change_each(graph, |_, code, dims| types_and_shapes.push((*code, dims.clone())));
    let chosen = rng.below(types_and_shapes.len());
    let (old_code, old_dims) = types_and_shapes.get(chosen)?;
    // The same change to every tensor that is alike is far likelier to leave the model valid.
    let changes_all_alike = !rng.one_in(3);
    match rng.weighted(MUTATIONS) {
        TensorMutation::Extent => {
            let old = *rng.pick(old_dims)?;
            let new = rng.extent(old, 64);
            change_each(graph, |_, _, dims| {
                dims.iter_mut().filter(|dim| **dim == old).for_each(|dim| *dim = new)
            });
        }
        TensorMutation::Shape => {
            let mut new = old_dims.clone();
            rng.mutate_list(&mut new, |rng, old| rng.extent(old, 64))?;
            change_each(graph, |index, _, dims| {
                if index == chosen || (changes_all_alike && dims == old_dims) {
                    dims.clone_from(&new);
                }
            });
        }
        TensorMutation::Type => {
            // Each of `TYPES`, and the code on either side of them.
            let new = rng.below(TYPES.len() + 2) as i32;
            change_each(graph, |index, code, _| {
                if index == chosen || (changes_all_alike && code == old_code) {
                    *code = new;
                }
            });
        }
        TensorMutation::ConstantToInput => {
            let tensor = graph.initializer.remove(rng.pick(0..graph.initializer.len())?);
            graph.input.push(declaration(&tensor));
        }
        TensorMutation::InputToConstant => {
            let at = rng.pick(0..graph.input.len())?;
            graph.initializer.push(constant_for(&graph.input[at])?);
            graph.input.remove(at);
        }
        TensorMutation::OpenDimension => {
            let declared = rng.pick(&mut graph.input)?.r#type.as_mut()?.tensor_type.as_mut()?;
            rng.pick(&mut declared.shape.as_mut()?.dim)?.dim_value = None;
        }
        TensorMutation::Element => {
            let tensor = rng.pick(constants(graph))?;
            let mut bytes = contents(tensor)?;
            rng.mutate_element(dtype(tensor.data_type)?, &mut bytes)?;
            tensor.raw_data = Some(bytes.into());
        }
    }
    Some(())
}

/// A graph's initializers, the tensors in its nodes' attributes, and the parts of its sparse initializers.
fn constants(graph: &mut Graph) -> Vec<&mut Tensor> {
    let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
    let in_attributes = attributes.filter_map(|attribute| attribute.t.as_deref_mut());
    let sparse = graph
        .sparse_initializer
        .iter_mut()
        .flat_map(|sparse| sparse.values.iter_mut().chain(&mut sparse.indices));
    graph.initializer.iter_mut().chain(in_attributes).chain(sparse).collect()
}

/// A constant's elements as raw bytes, whichever field holds them.
fn contents(tensor: &Tensor) -> Option<Vec<u8>> {
    Some(match (&tensor.raw_data, dtype(tensor.data_type)?) {
        (Some(raw), _) => raw.to_vec(),
        (None, F32) => tensor.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        (None, I64) => tensor.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        (None, I32) => tensor.int32_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        _ => Vec::new(),
    })
}

/// Calls `change` with the position, type code and shape of each input and then each constant. A constant whose
/// type or shape it changes is refilled.
fn change_each(graph: &mut Graph, mut change: impl FnMut(usize, &mut i32, &mut Vec<i64>)) {
    for (index, input) in graph.input.iter_mut().enumerate() {
        let Some(old) = constant_for(input) else { continue };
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
            || refill(&contents(&old)?, dtype(old.data_type)?, dtype(tensor.data_type)?, &tensor.dims);
        if (tensor.data_type, &tensor.dims) != (old.data_type, &old.dims)
            && let Some(bytes) = refilled()
        {
            tensor.raw_data = Some(bytes.into());
        }
    }
}
