//! Layers that rescale groups of elements.

use inferrite_core::Result;
use inferrite_core::layer::{BinaryOp, LayerNorm, Softmax};

use crate::number::Number;
use crate::operand::{Input, Output};
use crate::walk::{Lanes, Layout};

/// Turns logits into probabilities, or into the logarithms of those.
pub fn to_probabilities(logits: &mut [f64], log: bool) {
    let greatest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    logits.iter_mut().for_each(|x| *x -= greatest);
    let sum: f64 = logits.iter().map(|x| x.exp()).sum();
    logits.iter_mut().for_each(|x| *x = if log { *x - sum.ln() } else { x.exp() / sum });
}

pub fn softmax(softmax: &Softmax, x: Input, y: &mut Output) -> Result<()> {
    let mut reals = x.numbers::<f64>()?;
    reals.iter_mut().for_each(|x| *x *= f64::from(softmax.beta));
    Lanes::along(x.shape(), softmax.axis)?.update(&mut reals, |lane| to_probabilities(lane, softmax.log))?;
    y.write(0, &reals);
    Ok(())
}

pub fn layer_norm(
    norm: &LayerNorm,
    x: Input,
    scale: Option<Input>,
    bias: Option<Input>,
    y: &mut Output,
) -> Result<()> {
    let mut reals = x.numbers::<f64>()?;
    Lanes::new(x.shape(), norm.axes)?.update(&mut reals, |lane| {
        let count = lane.len() as f64;
        let mean = if norm.center { lane.iter().sum::<f64>() / count } else { 0.0 };
        let variance = lane.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>() / count;
        let deviation = (variance + f64::from(norm.epsilon)).sqrt();
        lane.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
    })?;
    for (op, operand) in [(BinaryOp::Mul, scale), (BinaryOp::Add, bias)] {
        let Some(operand) = operand else { continue };
        let (values, layout) = (operand.numbers::<f64>()?, Layout::broadcast(operand.shape(), x.shape()));
        reals.iter_mut().zip(layout.offsets(x.shape())?).for_each(|(x, at)| *x = x.binary(op, values[at]));
    }
    y.write(0, &reals);
    Ok(())
}
