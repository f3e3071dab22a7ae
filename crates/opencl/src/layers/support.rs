//! Which layers the backend takes, and which it fuses.

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::{Layer, TensorInfo};

use super::product::Problem;
use super::{pool, resize};

/// Kernels count in 31 bits.
pub(super) const MAX_ELEMENTS: usize = i32::MAX as usize;
/// Positions along a padded axis can be added without overflow.
pub(super) const MAX_EXTENT: usize = 1 << 29;

/// Whether the backend takes an operation on a device with enough memory, and if not, why. It needs no driver.
pub fn is_supported(operation: &Operation<'_>) -> Result<(), Unsupported> {
    let computes = match operation.layer {
        Layer::Select
        | Layer::Transpose(_)
        | Layer::Broadcast(_)
        | Layer::Slice(_)
        | Layer::Concat(_)
        | Layer::Gather(_) => false,
        Layer::Pad(pad) => {
            let padded = operation.output().info.shape().iter().zip(&pad.amounts);
            let longest = padded.filter(|(_, amounts)| **amounts != [0, 0]).map(|(&extent, _)| extent).max();
            at_most("a padded axis", longest.unwrap_or(0), MAX_EXTENT)?;
            false
        }
        Layer::Resize(descriptor) => {
            resize::check(descriptor, operation)?;
            !resize::copies(descriptor, operation)
        }
        Layer::Conv(_) | Layer::TransposeConv(_) | Layer::MatMul(_) => {
            check_computed("output", operation.output().info)?;
            Problem::new(operation).map(|_| false)?
        }
        Layer::Pool(descriptor) => pool::check(descriptor, operation).map(|_| true)?,
        Layer::Reduce(_) | Layer::ArgReduce(_) | Layer::Softmax(_) | Layer::LayerNorm(_) => true,
        layer if layer.is_elementwise() => true,
        layer => return Err(Unsupported::Operator(layer.name().to_owned())),
    };
    let inputs = operation.inputs.iter().flatten().map(|input| ("input", input.info));
    for (role, info) in inputs.chain([("output", operation.output().info)]) {
        at_most("a tensor's number of elements", info.elements(), MAX_ELEMENTS)?;
        if computes {
            check_computed(role, info)?;
        }
    }
    Ok(())
}

/// Real numbers are computed in `f32`, and stored values in at most 32 bits.
fn check_computed(role: &'static str, info: &TensorInfo) -> Result<(), Unsupported> {
    if info.is_real() && info.dtype().size() == 8 { Err(Unsupported::element(role, info)) } else { Ok(()) }
}

pub(super) fn at_most(what: &'static str, value: usize, limit: usize) -> Result<(), Unsupported> {
    if value <= limit { Ok(()) } else { Err(Unsupported::Limit { what, value, limit }) }
}

pub(crate) fn operands<'a>(operation: &Operation<'a>) -> impl Iterator<Item = &'a TensorInfo> {
    operation.inputs.iter().flatten().chain(&operation.outputs).map(|operand| operand.info)
}

/// How many leading operations form one workload: the first, and the elementwise ones that its epilogue can hold.
pub(crate) fn claim(chain: &[Operation<'_>]) -> usize {
    // These keep a kernel's arguments within the 1,024 bytes that every device allows.
    const MOST_LAYERS: usize = 8;
    const MOST_OPERAND_AXES: usize = 20;

    let Some((head, rest)) = chain.split_first() else { return 0 };
    if matches!(head.layer, Layer::Concat(_)) {
        return 1;
    }
    let mut axes = 0;
    let fuses = |operation: &&Operation<'_>| {
        let output = operation.output().info;
        // A small operand adds an argument for each axis, and a quantized tensor up to two tables.
        let scales =
            operands(operation).filter(|info| info.quantization().is_some_and(|q| q.axis().is_some()));
        let small = operands(operation).filter(|info| (2..output.elements()).contains(&info.elements()));
        axes += small.count() * output.rank() + scales.count() * 8;
        operation.layer.is_elementwise()
            && output.elements() == head.output().info.elements()
            && axes <= MOST_OPERAND_AXES
    };
    1 + rest.iter().take(MOST_LAYERS - 1).take_while(fuses).count()
}
