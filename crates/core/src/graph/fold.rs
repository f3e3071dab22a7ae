//! Constant folding: a layer whose inputs are all constants becomes constants itself.
//!
//! [`StaticGraph`](super::StaticGraph) does this as each layer is added. That is how shape arithmetic vanishes from
//! a plan, and how a batch norm's factors get into the weights before them. `tensor/constant.rs` explains how a
//! later plan recognises such weights without computing them again.

use std::sync::Arc;

use crate::backend::{Backend, Operand, Operation, Sequential, evaluate};
use crate::layer::Gather;
use crate::tensor::SMALL_BYTES;
use crate::{Constant, DataType, Layer, Result, Tensor, TensorInfo, ValueId};

/// The outputs of a layer whose inputs are all constants.
///
/// Small results, such as those of shape arithmetic, are computed now. Large ones are weights that an earlier plan
/// has probably packed already, so they become [derived](Constant::derived) constants, computed only when read.
pub(super) fn fold(
    backend: &Arc<dyn Backend>,
    layer: Layer,
    inputs: Vec<Option<Constant>>,
    outputs: Vec<TensorInfo>,
) -> Result<Vec<Constant>> {
    if let ([Some(input)], [output]) = (&inputs[..], &outputs[..]) {
        if let Some(still_in_blocks) = input.blocks_through(&layer, output)? {
            return Ok(vec![still_in_blocks]);
        }
        if layer.is_view() {
            return Ok(vec![input.reinterpreted(output.clone())?]);
        }
        // Transposing first and widening after keeps the 16-bit weights within a backend's reach.
        if let (Layer::Transpose(_), Some(halves)) = (&layer, input.halves()) {
            let info = TensorInfo::plain(halves.info().dtype(), *output.shape());
            let transposed = fold(backend, layer, vec![Some(halves)], vec![info])?;
            return fold(
                backend,
                Layer::Cast(DataType::F32),
                transposed.into_iter().map(Some).collect(),
                outputs,
            );
        }
    }
    let is_small = outputs.iter().all(|output| output.byte_len() <= SMALL_BYTES);
    if is_small && let Some(list) = fold_list_directly(&layer, &inputs, &outputs)? {
        return Ok(vec![list.into()]);
    }
    // A custom layer has no key, so nothing would tell a later plan that it has derived the same constant.
    let key = if is_small { None } else { layer.key() };
    let Some(key) = key else {
        return Ok(compute(&**backend, &layer, &inputs, &outputs)?.into_iter().map(Constant::from).collect());
    };
    let compute_later = |index: usize| {
        let (backend, layer, sources, outputs) =
            (backend.clone(), layer.clone(), inputs.clone(), outputs.clone());
        move || Ok(compute(&*backend, &layer, &sources, &outputs)?.swap_remove(index))
    };
    if let (Layer::Cast(DataType::F32), [Some(input)]) = (&layer, &inputs[..])
        && matches!(input.info().dtype(), DataType::F16 | DataType::BF16)
    {
        return Ok(vec![Constant::widened(input, compute_later(0))?]);
    }
    if let (Layer::Transpose(transpose), [Some(matrix)]) = (&layer, &inputs[..])
        && transpose.sources == [1, 0]
        && matrix.info().dtype().is_float()
    {
        if let Some(original) = matrix.untransposed() {
            return Ok(vec![original.clone()]);
        }
        return Ok(vec![Constant::transposed(matrix, outputs[0].clone(), compute_later(0))?]);
    }
    let derive = |(index, info): (usize, &TensorInfo)| {
        Constant::derived(info.clone(), (&key, index), &inputs, compute_later(index))
    };
    outputs.iter().enumerate().map(derive).collect()
}

/// A shortcut for most shape arithmetic, which picks an entry of a list or joins lists, and is not worth a workload.
///
/// It gives `None` for any other layer, and for an index that is negative or out of range. A backend does those.
fn fold_list_directly(
    layer: &Layer,
    inputs: &[Option<Constant>],
    outputs: &[TensorInfo],
) -> Result<Option<Tensor>> {
    let is_list = |input: &Option<Constant>| {
        input.as_ref().map(Constant::info).is_some_and(|info| info.rank() <= 1 && !info.is_quantized())
    };
    let [output] = outputs else { return Ok(None) };
    if !inputs.iter().all(is_list) {
        return Ok(None);
    }
    match (layer, inputs) {
        (Layer::Gather(Gather::Slices { axis: 0, batch_dims: 0 }), [Some(list), Some(index)])
            if output.elements() == 1 && list.info().byte_len() <= SMALL_BYTES =>
        {
            let list = list.read()?;
            let Ok(index) = usize::try_from(index.read()?.view().to_i64s()?[0]) else { return Ok(None) };
            let entry = list.bytes().chunks(output.byte_len()).nth(index);
            entry.map(|entry| Tensor::from_bytes(output.clone(), entry)).transpose()
        }
        (Layer::Concat(0), _) => {
            let mut joined = Tensor::zeros(output.clone())?;
            let mut end = 0;
            for part in inputs.iter().flatten() {
                let part = part.read()?;
                joined.bytes_mut()[end..][..part.bytes().len()].copy_from_slice(part.bytes());
                end += part.bytes().len();
            }
            Ok(Some(joined))
        }
        _ => Ok(None),
    }
}

/// Runs the layer on the backend, now.
fn compute(
    backend: &dyn Backend,
    layer: &Layer,
    inputs: &[Option<Constant>],
    outputs: &[TensorInfo],
) -> Result<Vec<Tensor>> {
    let operands = inputs.iter().enumerate().map(|(id, input)| {
        let constant = input.as_ref()?;
        Some(Operand { id: ValueId(id), info: constant.info(), constant: Some(constant) })
    });
    evaluate(backend, &Operation::numbered(layer, operands.collect(), outputs), &[], &Sequential)
}
