//! Which layers the backend takes.
//!
//! [`is_supported`] names every [`Layer`], so a new one does not compile until it is taken or declined here. One
//! that is taken also needs kernels: an arm in `Epilogue::formula` if it is elementwise, and otherwise one in
//! [`ClaimedChain::kernels`](super::ClaimedChain::kernels).

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::ScatterOp;
use inferrite_core::{Layer, TensorInfo};

use super::blocks::PackedInput;
use super::limits::{MAX_ELEMENTS, MAX_SORTED_ELEMENTS, at_most};
use super::product::GemmProblem;
use super::{pad, pool, recurrent, resize, scatter};
use crate::DeviceInfo;

/// Whether a layer's tensors must all have types that the device [computes in](check_computable).
#[derive(Clone, Copy, PartialEq, Eq)]
enum TypeCheck {
    AllTensors,
    /// The layer only copies elements, or its types have been checked by a rule of its own.
    NotNeeded,
}

/// Whether the backend takes an operation on a device with enough memory, and if not, why. It needs no driver.
pub fn is_supported(operation: &Operation<'_>) -> Result<(), Unsupported> {
    use Layer::*;
    let type_check = match operation.layer {
        Unary(_) | Binary(_) | Compare(_) | Cast(_) | Quantize(_) | Dequantize(_) => TypeCheck::AllTensors,
        Reduce(_) | ArgReduce(_) | Softmax(_) | LayerNorm(_) => TypeCheck::AllTensors,
        Cumulative(_) | Rotary(_) | Attention(_) => TypeCheck::AllTensors,
        Select | Transpose(_) | Broadcast(_) | Slice(_) | Concat(_) => TypeCheck::NotNeeded,
        Gather(_) | Update(_) => TypeCheck::NotNeeded,
        Scatter(descriptor) => {
            at_most("the number of updates", operation.input(2).info.elements(), MAX_SORTED_ELEMENTS)?;
            if descriptor.op == ScatterOp::Replace {
                TypeCheck::NotNeeded
            } else {
                scatter::check_combinable(operation.input(0).info)?;
                TypeCheck::AllTensors
            }
        }
        TopK(_) => {
            at_most("the number of elements to sort", operation.input(0).info.elements(), MAX_SORTED_ELEMENTS)?;
            TypeCheck::NotNeeded
        }
        Conv(_) | TransposeConv(_) | MatMul(_) => {
            check_computable("output", operation.output().info)?;
            GemmProblem::new(operation)?;
            TypeCheck::NotNeeded
        }
        Recurrence(_) | IntegerLstm(_) => {
            recurrent::check(operation)?;
            TypeCheck::NotNeeded
        }
        Pool(descriptor) => {
            pool::checked_window(descriptor, operation)?;
            TypeCheck::AllTensors
        }
        Resize(descriptor) => {
            resize::checked_axes(descriptor, operation)?;
            if resize::only_copies(descriptor, operation) { TypeCheck::NotNeeded } else { TypeCheck::AllTensors }
        }
        Pad(descriptor) => {
            pad::check(descriptor, operation)?;
            TypeCheck::NotNeeded
        }

        // These have no kernels.
        GridSample(_) | RoiAlign(_) | Dft(_) | NonZero
        | NonMaxSuppression(_) | DetectionPostProcess(_) | Custom(_)
        // The runtime handles these itself.
        | Reshape(_) | Reinterpret(_) | If(_) | Loop(_) | Lowering(_) => {
            return Err(Unsupported::Operator(operation.layer.name().to_owned()));
        }
    };
    let inputs = operation.inputs.iter().flatten().map(|input| ("input", input.info));
    for (role, info) in inputs.chain([("output", operation.output().info)]) {
        at_most("a tensor's number of elements", info.elements(), MAX_ELEMENTS)?;
        if type_check == TypeCheck::AllTensors {
            check_computable(role, info)?;
        }
    }
    Ok(())
}

/// Whether a layer is worth casting its inputs to 16 bits. Those that work on a KV cache are not, since that would
/// cast the whole cache at every step.
pub(crate) fn gains_from_16_bits(operation: &Operation<'_>) -> bool {
    match operation.layer {
        Layer::Update(_) => false,
        Layer::Attention(_) => !super::attention::is_decoding(operation),
        _ => true,
    }
}

/// Declines an operation with a tensor that is larger than the device's largest buffer.
pub(crate) fn check_allocations(operation: &Operation<'_>, device: &DeviceInfo) -> Result<(), Unsupported> {
    let packed = PackedInput::of(operation);
    let inputs = operation.inputs.iter().enumerate().filter_map(|(position, input)| match packed {
        Some(packed) if packed.position == position => Some(packed.largest_buffer_bytes()),
        _ => input.map(|input| input.info.byte_len()),
    });
    let outputs = operation.outputs.iter().map(|output| output.info.byte_len());
    inputs
        .chain(outputs)
        .try_for_each(|bytes| at_most("a tensor's size in bytes", bytes, device.max_allocation))
}

/// Declines `f64` and quantized 64-bit types, since real numbers are computed in `f32`.
fn check_computable(role: &'static str, info: &TensorInfo) -> Result<(), Unsupported> {
    if info.is_real() && info.dtype().size() == 8 { Err(Unsupported::element(role, info)) } else { Ok(()) }
}

/// An operation's inputs and outputs.
pub(super) fn tensors<'a>(operation: &Operation<'a>) -> impl Iterator<Item = &'a TensorInfo> {
    operation.inputs.iter().flatten().chain(&operation.outputs).map(|operand| operand.info)
}
