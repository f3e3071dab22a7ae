//! Mutations of a subgraph's tensors. A constant's buffer is refilled to fit its new type or shape.

use inferrite_core::DataType::{self, *};

use super::fields::{buffer, quantization, subgraph, tensor};
use super::writer::Field;
use crate::FuzzRng;
use crate::constants::{ones, refill};

/// TFLite's types in the order of their codes. `U8` also stands for those that Inferrite has no type for.
const TYPES: [DataType; 19] =
    [F32, F16, I32, U8, I64, U8, Bool, I16, F64, I8, F64, U8, U64, I32, U8, U32, U16, U8, BF16];

/// The codes of `f32`, `i32`, `u8`, `i16` and `i8`.
const COMMON_TYPE_CODES: [usize; 5] = [0, 2, 3, 7, 9];

/// Covers all of the schema's types, and one code that it lacks.
const TYPE_CODE_COUNT: usize = 24;

fn dtype(code: usize) -> DataType {
    *TYPES.get(code).unwrap_or(&U8)
}

fn type_code(tensor: &Field) -> usize {
    tensor.get(tensor::ELEMENT).index()
}

fn dims(tensor: &Field) -> Vec<i64> {
    tensor.get(tensor::SHAPE).numbers()
}

#[derive(Clone, Copy)]
enum TensorMutation {
    /// Replaces one extent by another, in every shape that has it.
    Extent,
    Shape,
    Type,
    QuantizePerAxis,
    /// Makes an input a constant, or any other tensor an input.
    ToggleInput,
    /// Changes one element of a constant.
    Element,
}

const MUTATIONS: &[(usize, TensorMutation)] = &[
    (3, TensorMutation::Extent),
    (4, TensorMutation::Shape),
    (3, TensorMutation::Type),
    (1, TensorMutation::QuantizePerAxis),
    (1, TensorMutation::ToggleInput),
    (4, TensorMutation::Element),
];

pub fn mutate(subgraph: &mut Field, buffers: &mut Vec<Field>, rng: &mut FuzzRng) -> Option<()> {
    let tensors = subgraph.tables(subgraph::TENSORS);
    let chosen = rng.pick(0..tensors.len())?;
    let old_code = type_code(&tensors[chosen]);
    let old_dims = dims(&tensors[chosen]);
    // The same change to every tensor that is alike is far likelier to leave the model valid.
    let changes_all_alike = !rng.one_in(3);
    match rng.weighted(MUTATIONS) {
        TensorMutation::Extent => {
            let old = *rng.pick(&old_dims)?;
            let new = rng.extent(old, 32);
            for tensor in tensors {
                let new_dims: Vec<_> =
                    dims(tensor).iter().map(|&dim| if dim == old { new } else { dim }).collect();
                redeclare(tensor, buffers, type_code(tensor), &new_dims);
            }
        }
        TensorMutation::Shape => {
            let mut new_dims = old_dims.clone();
            rng.mutate_list(&mut new_dims, |rng, old| rng.extent(old, 32))?;
            for (index, tensor) in tensors.iter_mut().enumerate() {
                if index == chosen || (changes_all_alike && dims(tensor) == old_dims) {
                    redeclare(tensor, buffers, type_code(tensor), &new_dims);
                }
            }
        }
        TensorMutation::Type => {
            let new_code =
                if rng.one_in(2) { rng.pick(COMMON_TYPE_CODES)? } else { rng.below(TYPE_CODE_COUNT) };
            let is_quantized = !rng.one_in(3);
            for (index, tensor) in tensors.iter_mut().enumerate() {
                if index == chosen || (changes_all_alike && type_code(tensor) == old_code) {
                    redeclare(tensor, buffers, new_code, &dims(tensor));
                    *tensor.at(&[tensor::QUANTIZATION]) =
                        if is_quantized { random_quantization(1, 0, rng) } else { Field::Absent };
                }
            }
        }
        TensorMutation::QuantizePerAxis => {
            let (axis, &extent) = rng.pick(old_dims.iter().enumerate())?;
            let scale_count = extent.clamp(1, 256) as usize;
            *tensors[chosen].at(&[tensor::QUANTIZATION]) = random_quantization(scale_count, axis, rng);
        }
        TensorMutation::ToggleInput => toggle_input(subgraph, chosen, buffers)?,
        TensorMutation::Element => {
            let buffer = buffers.get_mut(tensors[chosen].get(tensor::BUFFER).index())?;
            let Field::List { bytes, .. } = buffer.at(&[buffer::DATA]) else { return None };
            rng.mutate_element(dtype(old_code), bytes)?;
        }
    }
    Some(())
}

fn toggle_input(subgraph: &mut Field, index: usize, buffers: &mut Vec<Field>) -> Option<()> {
    let mut inputs = subgraph.get(subgraph::INPUTS).numbers();
    let tensor = &mut subgraph.tables(subgraph::TENSORS)[index];
    if inputs.contains(&(index as i64)) {
        let contents = ones(dtype(type_code(tensor)), &dims(tensor))?;
        *tensor.at(&[tensor::BUFFER]) = Field::int(buffers.len());
        buffers.push(Field::table([(buffer::DATA, Field::bytes(contents))]));
        inputs.retain(|&input| input != index as i64);
    } else {
        *tensor.at(&[tensor::BUFFER]) = Field::Absent;
        inputs.push(index as i64);
    }
    subgraph.set_numbers(subgraph::INPUTS, &inputs);
    Some(())
}

/// Quantization parameters with `scale_count` equal scales along an axis, and zero points of zero.
fn random_quantization(scale_count: usize, axis: usize, rng: &mut FuzzRng) -> Field {
    let scale = if rng.one_in(8) { rng.float() } else { 0.125 };
    Field::table([
        (quantization::SCALES, Field::list(&vec![scale; scale_count], f32::to_le_bytes)),
        (quantization::ZERO_POINTS, Field::list(&vec![0; scale_count], i64::to_le_bytes)),
        (quantization::AXIS, Field::int(axis)),
    ])
}

/// Gives a tensor another type and shape, and if it is a constant, contents that fit them.
fn redeclare(tensor: &mut Field, buffers: &mut [Field], new_code: usize, new_dims: &[i64]) {
    let old_code = type_code(tensor);
    if old_code == new_code && dims(tensor) == new_dims {
        return;
    }
    *tensor.at(&[tensor::ELEMENT]) = Field::int(new_code);
    tensor.set_numbers(tensor::SHAPE, new_dims);
    // Buffer 0 is the empty one, which all tensors without contents share.
    let index = tensor.get(tensor::BUFFER).index();
    if index > 0
        && let Some(buffer) = buffers.get_mut(index)
        && let Field::List { bytes, .. } = buffer.get(buffer::DATA)
        && let Some(bytes) = refill(bytes, dtype(old_code), dtype(new_code), new_dims)
    {
        *buffer.at(&[buffer::DATA]) = Field::bytes(bytes);
    }
}
