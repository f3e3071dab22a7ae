//! Refuses floats that a quantized input would mostly clip, and names the likely mistake.
//!
//! An input's range comes from calibration, so some values of ordinary data lie a little beyond it. Data that was
//! scaled for another model lies far beyond it, and clipping that gives a confident, wrong answer.

use anyhow::{Result, bail};
use inferrite::DataType;
use inferrite::quantized::QuantParams;

/// Values are refused if more than `share` of them lie beyond the range by more than `distance` times its width.
struct Tolerance {
    distance: f64,
    share: f64,
}

/// The second is for sparse data, such as a digit on a black ground.
const TOLERANCES: [Tolerance; 2] =
    [Tolerance { distance: 0.25, share: 0.1 }, Tolerance { distance: 4.0, share: 0.01 }];

#[derive(Clone, Copy)]
struct Range {
    least: f64,
    greatest: f64,
}

impl Range {
    const EMPTY: Self = Self { least: f64::INFINITY, greatest: f64::NEG_INFINITY };

    fn of(params: &QuantParams) -> Self {
        Self { least: params.dequantize(params.min).into(), greatest: params.dequantize(params.max).into() }
    }

    fn including(self, value: f64) -> Self {
        Self { least: self.least.min(value), greatest: self.greatest.max(value) }
    }

    fn lies_within(self, least: f64, greatest: f64) -> bool {
        least <= self.least && self.greatest <= greatest
    }

    /// How far a value is beyond it, in widths.
    fn distance(self, value: f64) -> f64 {
        (self.least - value).max(value - self.greatest) / (self.greatest - self.least)
    }
}

impl std::fmt::Display for Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let in_four_digits = |value: f64| format!("{value:.3e}").parse().unwrap_or(value);
        let [least, greatest] = [self.least, self.greatest].map(|value| match in_four_digits(value) {
            large if large.abs() >= 1e9 => format!("{large:e}"),
            rounded => rounded.to_string(),
        });
        write!(f, "{least} to {greatest}")
    }
}

/// `params_at` gives the quantization of the value at an index, and `dtype` is the stored type.
pub fn check(values: &[f64], dtype: DataType, params_at: impl Fn(usize) -> QuantParams) -> Result<()> {
    let ranges = || (0..values.len()).map(|index| Range::of(&params_at(index)));
    let distances = || ranges().zip(values).map(|(range, &value)| range.distance(value));
    let share_beyond =
        |limit| distances().filter(|&distance| distance > limit).count() as f64 / values.len() as f64;
    if !TOLERANCES.iter().any(|tolerance| share_beyond(tolerance.distance) > tolerance.share) {
        return Ok(());
    }
    let found = values.iter().copied().fold(Range::EMPTY, Range::including);
    let held = ranges().fold(Range::EMPTY, |all, range| all.including(range.least).including(range.greatest));
    let are_whole = values.iter().all(|value| value.fract() == 0.0);
    bail!(
        "the values run from {found}, but this quantized input holds {held}, so {:.0}% of them would be clipped: {}",
        100.0 * share_beyond(0.0),
        likely_cause(found, are_whole, dtype)
    )
}

fn likely_cause(found: Range, are_whole: bool, dtype: DataType) -> String {
    let (min, max) = dtype.quantized_range().unwrap_or_default();
    let may_be_stored = are_whole && found.lies_within(min as f64, max as f64);
    let cause = match found {
        _ if found.lies_within(0.0, 1.0) => "they look scaled from 0 to 1",
        _ if found.lies_within(-1.0, 1.0) => "they look scaled from -1 to 1",
        _ if found.least < 0.0 && !are_whole && found.lies_within(-2.2, 2.7) => {
            "they look normalized with ImageNet's mean and deviation"
        }
        _ if found.lies_within(0.0, 255.0) && may_be_stored => {
            "they look like pixels from 0 to 255, or stored values, saved as floats"
        }
        _ if found.lies_within(0.0, 255.0) => "they look like pixels from 0 to 255",
        _ if may_be_stored => "they look like stored values saved as floats",
        _ if are_whole && found.lies_within(i16::MIN.into(), i16::MAX.into()) => {
            "they look like 16-bit samples"
        }
        _ => "they were probably scaled for another model",
    };
    let alternative = if may_be_stored {
        format!(", or give them as {dtype} integers, which are taken as stored")
    } else {
        String::new()
    };
    format!("{cause}. Scale them as the model expects{alternative}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thousand values, evenly from the first to the second.
    fn spread(least: f64, greatest: f64) -> Vec<f64> {
        (0..1000).map(|index| least + (greatest - least) * f64::from(index) / 999.0).collect()
    }

    fn rounded(values: Vec<f64>) -> Vec<f64> {
        values.into_iter().map(f64::round).collect()
    }

    /// Zeros, but for `count` of a thousand.
    fn sparse(count: usize, value: f64) -> Vec<f64> {
        (0..1000).map(|index| if index < count { value } else { 0.0 }).collect()
    }

    /// Checks values for a `u8` input that holds -1 to 0.99, or 0 to 1.99 if its zero point is 0.
    fn check_for(zero_point: i32, values: &[f64]) -> Result<()> {
        check(values, DataType::U8, |_| QuantParams { scale: 1.0 / 128.0, zero_point, min: 0, max: 255 })
    }

    #[test]
    fn overshoot_and_outliers_pass() {
        for values in [spread(-1.0, 1.0), spread(-1.5, 1.5), sparse(10, 1e6), sparse(100, -5.0), Vec::new()] {
            check_for(128, &values).unwrap();
        }
    }

    #[test]
    fn another_scaling_is_named() {
        let cases = [
            (128, rounded(spread(0.0, 255.0)), "from 0 to 255, but this quantized input holds -1 to 0.9922"),
            (128, rounded(spread(0.0, 255.0)), "as u8 integers"),
            (128, sparse(11, 200.5), "like pixels from 0 to 255"),
            (128, spread(-2.1, 2.6), "ImageNet"),
            (128, rounded(spread(-9000.0, 9000.0)), "16-bit samples"),
            (128, sparse(101, -5.5), "another model"),
            (0, spread(-1.0, 1.0), "50% of them would be clipped: they look scaled from -1 to 1"),
        ];
        for (zero_point, values, reason) in cases {
            let error = check_for(zero_point, &values).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
    }
}
