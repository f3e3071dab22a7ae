//! Constant folding.

use std::sync::Arc;

use crate::backend::{Backend, Operation, Sequential, evaluate};
use crate::tensor::SMALL_BYTES;
use crate::{Constant, Layer, Result, Tensor, TensorInfo};

/// The outputs of a layer whose inputs are all constants.
///
/// Small results, which is all shape arithmetic, are computed now. Large ones are weights that an earlier
/// plan has probably packed already, so they are only described, and computed if someone reads them.
pub(super) fn fold(
    folder: &Arc<dyn Backend>,
    layer: Layer,
    inputs: Vec<Option<Constant>>,
    outputs: Vec<TensorInfo>,
) -> Result<Vec<Constant>> {
    if let (true, [Some(input)], [output]) = (layer.is_view(), &inputs[..], &outputs[..]) {
        return Ok(vec![input.reinterpreted(output.clone())?]);
    }
    let small = outputs.iter().all(|output| output.byte_len() <= SMALL_BYTES);
    // A custom layer's `Debug` need not show all that it depends on, so it cannot serve as a recipe.
    if small || outputs.len() > 1 || matches!(layer, Layer::Custom(_)) {
        return Ok(compute(&**folder, &layer, &inputs, &outputs)?.into_iter().map(Constant::from).collect());
    }
    let (folder, recipe, sources) = (folder.clone(), format!("{layer:?}"), inputs.clone());
    let info = outputs[0].clone();
    let later = move || Ok(compute(&*folder, &layer, &inputs, &outputs)?.swap_remove(0));
    Ok(vec![Constant::derived(info, &recipe, &sources, later)?])
}

fn compute(
    folder: &dyn Backend,
    layer: &Layer,
    inputs: &[Option<Constant>],
    outputs: &[TensorInfo],
) -> Result<Vec<Tensor>> {
    evaluate(folder, &Operation::on_constants(layer, inputs, outputs), &[], &Sequential)
}
