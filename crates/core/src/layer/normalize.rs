//! Layers that scale each element by statistics of its row: softmax and layer normalization.

use super::Axes;
use super::operands::{self, Operands};
use crate::{Result, TensorInfo, ensure};

/// `exp(beta * x) / sum(exp(beta * x))` along one axis, or its logarithm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Softmax {
    /// The axis that sums to one.
    pub axis: usize,
    /// The factor on the input, of either sign.
    pub beta: f32,
    /// Whether the result is the logarithm.
    pub log: bool,
}

impl Softmax {
    /// The plain softmax.
    pub fn along(axis: usize) -> Self {
        Self { axis, beta: 1.0, log: false }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        operands::real(x)?;
        x.shape().check_axis(self.axis)?;
        ensure!(self.beta.is_finite(), "beta {} is not finite", self.beta);
        Ok(x.clone())
    }
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, where `scale` and `bias` broadcast to `x`.
///
/// Over the spatial axes, this is instance normalisation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerNorm {
    /// The axes that the mean and variance are taken over.
    pub axes: Axes,
    /// Added to the variance, so that the divisor is never zero.
    pub epsilon: f32,
    /// Whether the mean is subtracted. If not, this is RMS normalisation.
    pub center: bool,
}

impl LayerNorm {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let ([x], factors) = inputs.split::<1, 2>()?;
        operands::real(x)?;
        self.axes.check(x.shape())?;
        ensure!(self.epsilon >= 0.0, "epsilon {} must not be negative", self.epsilon);
        for factor in factors.into_iter().flatten() {
            operands::alike(x, factor)?;
            ensure!(factor.shape().broadcasts_to(x.shape()), "{factor} does not broadcast to {x}");
        }
        Ok(x.clone())
    }
}
