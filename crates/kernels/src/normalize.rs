//! Layer and RMS normalisation of rows, in three passes: the mean, the variance about it, and the result.
//!
//! Columns are normalised in two calls, [`column_moments`] and [`ColumnScaling::rows`], since several threads may
//! share a column, and several columns their statistics.

use crate::Isa;
use crate::reduce::fold::{Fold, Squares, Sum, fold_row};
use crate::vector::lane_loop::LaneRange;
use crate::vector::{Floats, InOut, SimdToken, dispatch, lanes};

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, for each row `x`.
#[derive(Clone, Copy, Debug)]
pub struct Normalization<'a> {
    /// The elements in a row: at least one.
    pub len: usize,
    /// Keeps the divisor from zero.
    pub epsilon: f32,
    /// Whether the mean is subtracted. RMS normalisation takes it to be zero.
    pub center: bool,
    /// A factor for each column.
    pub scale: Option<&'a [f32]>,
    /// An offset for each column.
    pub bias: Option<&'a [f32]>,
}

/// The most rows that go through each pass together, so that a short row does not wait for its own sums.
const GROUP_ROWS: usize = 4;
/// The most elements in such a group of several rows, which should stay in the first-level cache.
const GROUP_ELEMENTS: usize = 2048;

/// Those of one row.
#[derive(Clone, Copy)]
struct Statistics {
    mean: f32,
    /// `1 / sqrt(variance + epsilon)`
    factor: f32,
}

impl Normalization<'_> {
    /// Writes the result for each row of `from`.
    pub fn rows(self, isa: Isa, from: &[f32], to: &mut [f32]) {
        let group = self.group_elements();
        dispatch!(isa, move s => for (from, to) in from.chunks(group).zip(to.chunks_mut(group)) {
            self.group(s, from, to);
        });
    }

    /// Like [`Self::rows`], where a row is `runs` equal parts. The scale and the bias have an entry for each such run
    /// of all the rows, and not for each column.
    pub fn rows_of_runs(self, isa: Isa, runs: usize, from: &[f32], to: &mut [f32]) {
        let group = self.group_elements();
        let run_len = self.len / runs;
        let mut entry = 0;
        dispatch!(isa, move s => for (from, to) in from.chunks(group).zip(to.chunks_mut(group)) {
            let statistics = self.statistics(s, from);
            let mut data = InOut::between(from, to);
            for (start, Statistics { mean, factor }) in (0..from.len()).step_by(self.len).zip(statistics) {
                for run in 0..runs {
                    let scale = s.splat(self.scale.map_or(factor, |scale| scale[entry] * factor));
                    let bias = s.splat(self.bias.map_or(0.0, |bias| bias[entry]));
                    let mut run = data.part(start + run * run_len, run_len);
                    run.map(s, 0.0, #[inline(always)] |x| Floats::mul_add(x - s.splat(mean), scale, bias));
                    entry += 1;
                }
            }
        });
    }

    /// The elements of the rows that go through each pass together.
    fn group_elements(self) -> usize {
        (GROUP_ELEMENTS / self.len).clamp(1, GROUP_ROWS) * self.len
    }

    /// The first two passes, for a group. They divide single numbers, which is much faster than a wide vector.
    #[inline(always)]
    fn statistics<S: SimdToken>(self, s: S, from: &[f32]) -> [Statistics; GROUP_ROWS] {
        let count = self.len as f32;
        let mut statistics = [Statistics { mean: 0.0, factor: 0.0 }; GROUP_ROWS];
        if self.center {
            for (statistics, row) in statistics.iter_mut().zip(from.chunks(self.len)) {
                statistics.mean = fold_row(s, Sum, row).first_lane() / count;
            }
        }
        for (statistics, row) in statistics.iter_mut().zip(from.chunks(self.len)) {
            let variance = fold_row(s, Squares(s.splat(statistics.mean)), row).first_lane() / count;
            statistics.factor = 1.0 / (variance + self.epsilon).sqrt();
        }
        statistics
    }

    #[inline(always)]
    fn group<S: SimdToken>(self, s: S, from: &[f32], to: &mut [f32]) {
        let len = self.len;
        let statistics = self.statistics(s, from);
        for (index, (from, to)) in from.chunks(len).zip(to.chunks_mut(len)).enumerate() {
            let (mean, factor) = (s.splat(statistics[index].mean), s.splat(statistics[index].factor));
            // Slices of one known length need no checks in the loop.
            let (from, to) = (&from[..len], &mut to[..len]);
            let (scale, bias) = (self.scale.map(|scale| &scale[..len]), self.bias.map(|bias| &bias[..len]));
            if let (Some(scale), Some(bias)) = (scale, bias) {
                InOut::between(from, to).map_with(
                    s,
                    [scale, bias],
                    0.0,
                    #[inline(always)]
                    |x, [scale, bias]| (x - mean).mul_add(scale * factor, bias),
                );
                continue;
            }
            lanes!(s, len, at => {
                let scale = if let Some(scale) = scale { at.load(scale) * factor } else { factor };
                let bias = if let Some(bias) = bias { at.load(bias) } else { s.splat(0.0) };
                at.store((at.load(from) - mean).mul_add(scale, bias), to);
            });
        }
    }
}

/// Writes the mean of each column of a dense matrix, and the sum of its squared distances from that mean. Unless
/// it is to `center` them, the means are zero.
pub fn column_moments(isa: Isa, center: bool, from: &[f32], means: &mut [f32], squares: &mut [f32]) {
    let width = means.len();
    let rows = from.len() / width;
    dispatch!(isa, move s => lanes!(s, width, at => {
        let mean = if center { sum_column(Sum, at, from, rows, width) / s.splat(rows as f32) } else { s.splat(0.0) };
        at.store(mean, means);
        at.store(sum_column(Squares(mean), at, from, rows, width), squares);
    }));
}

/// The sum of the terms in some columns of a dense matrix. Four accumulators hide the latency of an addition.
#[inline(always)]
fn sum_column<S: SimdToken, const WHOLE: bool>(
    fold: impl Fold<S>,
    at: LaneRange<S, WHOLE>,
    from: &[f32],
    rows: usize,
    width: usize,
) -> S::F32 {
    let mut parts = [at.s.splat(0.0); 4];
    for quad in 0..rows / 4 {
        for (index, part) in parts.iter_mut().enumerate() {
            *part = *part + fold.term(at.load(&from[(4 * quad + index) * width..]));
        }
    }
    for row in rows - rows % 4..rows {
        parts[0] = parts[0] + fold.term(at.load(&from[row * width..]));
    }
    (parts[0] + parts[1]) + (parts[2] + parts[3])
}

/// `(x - mean) * factor + bias`, with one of each for every column.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the formula names them")]
pub struct ColumnScaling<'a> {
    pub means: &'a [f32],
    pub factors: &'a [f32],
    pub biases: &'a [f32],
}

impl ColumnScaling<'_> {
    /// Writes the result for each row of `from`.
    pub fn rows(self, isa: Isa, from: &[f32], to: &mut [f32]) {
        let Self { means, factors, biases } = self;
        dispatch!(isa, move s => for (from, to) in from.chunks(means.len()).zip(to.chunks_mut(means.len())) {
            let mut row = InOut::between(from, to);
            row.map_with(s, [means, factors, biases], 0.0, #[inline(always)] |x, [mean, factor, bias]| {
                Floats::mul_add(x - mean, factor, bias)
            });
        });
    }
}
