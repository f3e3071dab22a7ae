//! The Fourier transform, from which the lowerings in `lowering/signal.rs` build spectrograms.

use super::operands::Operands;
use crate::error::ensure_operands;
use crate::{Result, TensorInfo, ensure};

/// The discrete Fourier transform of floats along an axis, in `O(len log len)` for any length.
///
/// The last axis holds a real number, or a real and an imaginary part. The result is complex, but for a
/// one-sided inverse transform, which is real.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dft {
    /// The axis of the signal: any but the last.
    pub axis: usize,
    /// The signal's length. The input is cut, or extended with zeros, to fit.
    pub len: usize,
    /// Whether a spectrum becomes a signal, which includes dividing by `len`.
    pub inverse: bool,
    /// Whether the spectrum is only its first `len / 2 + 1` bins, which determine that of a real signal.
    pub onesided: bool,
}

impl Dft {
    pub(super) fn infer(&self, inputs: Operands) -> Result<TensorInfo> {
        let [x] = inputs.exactly()?;
        ensure_operands!(x.dtype().is_float(), "needs floats, not {x}");
        ensure!(matches!(x.shape().last(), Some(1 | 2)), "the last axis of {x} must have size 1 or 2");
        ensure!(self.axis < x.rank() - 1, "axis {} must come before the last axis of {x}", self.axis);
        ensure!(self.len > 0, "the transform's length must not be zero");
        let gives_half_spectrum = self.onesided && !self.inverse;
        let gives_real_signal = self.onesided && self.inverse;
        let len = if gives_half_spectrum { self.len / 2 + 1 } else { self.len };
        let parts = if gives_real_signal { 1 } else { 2 };
        x.with_shape(&x.shape().with(self.axis, len)?.with(x.rank() - 1, parts)?)
    }
}
