//! Softmax and layer normalization, which rescale each group of elements along some axes by its own statistics.

use inferrite_core::Result;
use inferrite_core::layer::{BinaryOp, LayerNorm, Softmax};

use crate::number::WideNumber;
use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::{AxisGroups, StridedLayout};

pub fn softmax(softmax: &Softmax, x: InputTensor, y: &mut OutputTensor) -> Result<()> {
    let mut reals = x.read_all::<f64>()?;
    reals.iter_mut().for_each(|x| *x *= f64::from(softmax.beta));
    let function = if softmax.log { log_softmax_in_place } else { softmax_in_place };
    AxisGroups::along(x.shape(), softmax.axis)?.update(&mut reals, function)?;
    y.write(0, &reals);
    Ok(())
}

/// Turns logits into probabilities.
pub fn softmax_in_place(logits: &mut [f64]) {
    let sum = shift_and_sum_exponentials(logits);
    logits.iter_mut().for_each(|x| *x = x.exp() / sum);
}

/// Turns logits into the logarithms of probabilities.
fn log_softmax_in_place(logits: &mut [f64]) {
    let sum = shift_and_sum_exponentials(logits);
    logits.iter_mut().for_each(|x| *x -= sum.ln());
}

/// Subtracts the greatest logit from each, so that no exponential overflows, and returns the sum of those.
fn shift_and_sum_exponentials(logits: &mut [f64]) -> f64 {
    let greatest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    logits.iter_mut().for_each(|x| *x -= greatest);
    logits.iter().map(|x| x.exp()).sum()
}

pub fn layer_norm(
    norm: &LayerNorm,
    x: InputTensor,
    scale: Option<InputTensor>,
    bias: Option<InputTensor>,
    y: &mut OutputTensor,
) -> Result<()> {
    let mut reals = x.read_all::<f64>()?;
    AxisGroups::new(x.shape(), norm.axes)?.update(&mut reals, |group| {
        let count = group.len() as f64;
        let mean = if norm.center { group.iter().sum::<f64>() / count } else { 0.0 };
        let variance = group.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / count;
        let deviation = (variance + f64::from(norm.epsilon)).sqrt();
        group.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
    })?;
    for (op, parameter) in [(BinaryOp::Mul, scale), (BinaryOp::Add, bias)] {
        let Some(parameter) = parameter else { continue };
        let values = parameter.read_all::<f64>()?;
        let offsets = StridedLayout::broadcast(parameter.shape(), x.shape()).offsets(x.shape())?;
        for (real, offset) in reals.iter_mut().zip(offsets) {
            *real = real.binary(op, values[offset]);
        }
    }
    y.write(0, &reals);
    Ok(())
}
