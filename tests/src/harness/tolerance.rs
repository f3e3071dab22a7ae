//! Compares a backend's results with the reference's, within a bound that each generator states for its layer.

use inferrite_core::backend::Precision;
use inferrite_core::{DataType, Tensor};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

/// How far a result may be from the reference's. Plain integers must always be equal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// For floats, the error as a share of the expected value.
    pub relative: f64,
    /// For floats, an error that is permitted on top of that.
    pub absolute: f64,
    /// For quantized values, the difference between the stored integers.
    pub steps: f64,
}

impl Tolerance {
    /// The same values. One NaN is as good as another, and so is a zero of either sign.
    pub const EXACT: Self = Self { relative: 0.0, absolute: 0.0, steps: 0.0 };

    /// A few roundings in `f32`, or one step. Devices may flush subnormal numbers to zero.
    pub const ROUNDING: Self = Self { relative: 5e-7, absolute: 2e-38, steps: 1.0 };

    /// An approximated function: OpenCL permits its `pow` and `erf` 16 units in the last place.
    pub const FUNCTION: Self = Self { relative: 2e-6, ..Self::ROUNDING };

    /// Also permits the relative error of terms of this size, for a result in which such terms may cancel.
    pub fn with_terms(self, size: f64) -> Self {
        Self { absolute: self.absolute + self.relative * size, ..self }
    }

    /// For `count` convolutions or matrix products in a row, scaled so that their sums are near 1. Quantized ones
    /// must be exact.
    ///
    /// An `f32` sum of some thousand such terms is off by up to 5e-6, in any order. Rounding the operands to
    /// 16 bits gives errors with a deviation of half the type's epsilon, and the largest of many reaches five
    /// times that; half-precision accumulation doubles it.
    pub fn products(count: usize, dtype: DataType, precision: Precision) -> Self {
        let each = match (precision, dtype) {
            (Precision::BF16, _) => 2.5 * epsilon(DataType::BF16),
            (Precision::F16, _) => 5.0 * epsilon(DataType::F16),
            // A fused chain need not round between its layers.
            (_, DataType::F16 | DataType::BF16) if count > 1 => 2.0 * epsilon(dtype),
            _ => 1e-5,
        };
        Self { relative: each * count as f64, absolute: each * count as f64, steps: 0.0 }
    }

    /// Fails with the first element that is too far off.
    pub fn check(&self, subject: &str, found: &[Tensor], expected: &[Tensor]) -> TestCaseResult {
        prop_assert_eq!(found.len(), expected.len());
        for (output, (found, expected)) in found.iter().zip(expected).enumerate() {
            let info = expected.info();
            prop_assert_eq!(found.info(), info, "{}: output {}", subject, output);
            if found.bytes() == expected.bytes() {
                continue;
            }
            let found = found.view().to_f64s();
            let expected = expected.view().to_f64s();
            let mut wrong = (0..found.len()).filter(|&at| match info.dtype() {
                dtype if dtype.is_float() => !self.admits(dtype, found[at], expected[at]),
                _ if info.is_quantized() => (found[at] - expected[at]).abs() > self.steps,
                _ => found[at] != expected[at],
            });
            if let Some(at) = wrong.next() {
                let found = found[at];
                let expected = expected[at];
                let others = wrong.count();
                return Err(TestCaseError::fail(format!(
                    "{subject}: element {at} of output {output} ({info}) is {found}, expected {expected}; \
                     {others} more are off by more than {self:?}"
                )));
            }
            // `f64` does not hold every 64-bit integer, so plain integers whose bytes differ fail here.
            prop_assert!(info.is_real(), "{subject}: output {output} ({info}) differs in its low bits");
        }
        Ok(())
    }

    /// Whether one float is near enough.
    fn admits(&self, dtype: DataType, found: f64, expected: f64) -> bool {
        if found == expected || (found.is_nan() && expected.is_nan()) {
            return true;
        }
        // The slightest error can tip the final rounding to a 16-bit type.
        let final_rounding = match dtype {
            _ if self.relative == 0.0 => 0.0,
            DataType::F16 => (epsilon(dtype) * expected.abs()).max(F16_SUBNORMAL_STEP),
            _ => epsilon(dtype) * expected.abs(),
        };
        let bound = self.relative * expected.abs() + self.absolute + final_rounding;
        expected.is_finite() && (found - expected).abs() <= bound
    }
}

/// The spacing of the smallest `f16` values.
const F16_SUBNORMAL_STEP: f64 = 6e-8;

/// The distance from 1 to the next value of a 16-bit float type, and zero for wider ones.
fn epsilon(dtype: DataType) -> f64 {
    match dtype {
        DataType::F16 => 1.0 / 1024.0,
        DataType::BF16 => 1.0 / 128.0,
        _ => 0.0,
    }
}

#[test]
fn only_what_is_close_is_admitted() {
    let admits = |found, expected| Tolerance::FUNCTION.admits(DataType::F32, found, expected);
    assert!(admits(1.000001, 1.0) && admits(f64::NAN, f64::NAN) && admits(-0.0, 0.0));
    assert!(!admits(1.00001, 1.0) && !admits(f64::NAN, 1.0) && !admits(1.0, f64::NAN));
    assert!(!admits(1e38, f64::INFINITY) && !admits(f64::INFINITY, 1e38));
}
