//! Layer and RMS normalisation of rows.

use crate::Isa;
use crate::reduce::fold::{Squares, Sum, fold_row};
use crate::vector::{Floats, Simd, dispatch, lanes};

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, for each row `x`.
#[derive(Clone, Copy, Debug)]
pub struct Normalization<'a> {
    /// The elements in a row: at least one.
    pub len: usize,
    /// Keeps the divisor from zero.
    pub epsilon: f32,
    /// Whether the mean is subtracted.
    pub center: bool,
    /// A factor for each column.
    pub scale: Option<&'a [f32]>,
    /// An offset for each column.
    pub bias: Option<&'a [f32]>,
}

/// Rows go through each step in groups, so that short ones do not wait for their own sums.
const GROUP: usize = 4;

impl Normalization<'_> {
    /// Writes the result for each row of `from`.
    pub fn rows(self, isa: Isa, from: &[f32], to: &mut [f32]) {
        let group = (2048 / self.len).clamp(1, GROUP) * self.len;
        dispatch!(isa, move s => for (from, to) in from.chunks(group).zip(to.chunks_mut(group)) {
            self.group(s, from, to);
        });
    }

    #[inline(always)]
    fn group<S: Simd>(self, s: S, from: &[f32], to: &mut [f32]) {
        let (len, count) = (self.len, s.splat(self.len as f32));
        let (mut means, mut factors) = ([s.splat(0.0); GROUP], [s.splat(0.0); GROUP]);
        if self.center {
            for (mean, row) in means.iter_mut().zip(from.chunks(len)) {
                *mean = fold_row(s, Sum, row) / count;
            }
        }
        for (index, row) in from.chunks(len).enumerate() {
            let variance = fold_row(s, Squares(means[index]), row) / count;
            factors[index] = s.splat(1.0) / (variance + s.splat(self.epsilon)).sqrt();
        }
        for (index, (from, to)) in from.chunks(len).zip(to.chunks_mut(len)).enumerate() {
            let (from, to, mean, factor) = (&from[..len], &mut to[..len], means[index], factors[index]);
            let (scale, bias) = (self.scale.map(|scale| &scale[..len]), self.bias.map(|bias| &bias[..len]));
            lanes!(s, len, at => {
                let scale = if let Some(scale) = scale { at.load(scale) * factor } else { factor };
                let bias = if let Some(bias) = bias { at.load(bias) } else { s.splat(0.0) };
                at.store((at.load(from) - mean).mul_add(scale, bias), to);
            });
        }
    }
}
