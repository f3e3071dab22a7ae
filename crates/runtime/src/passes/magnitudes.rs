//! How large or small a constant may be for a rule to move it, or to merge it with another.
//!
//! Arithmetic on real numbers can be reordered freely. In floats, another order can overflow, underflow or
//! cancel where the model's own does not. Rules that reorder arithmetic check their constants here first.

use inferrite_core::layer::BinaryOp;
use inferrite_core::{DataType, ValueId};

use super::editor::Editor;

/// A factor up to this, or down to its reciprocal, keeps any number between 1e-30 and 1e31 a normal `f32`.
const MAX_FACTOR: f64 = (1 << 24) as f64;

/// A bias may cancel most of the sum that it is added to, and leave only its own rounding error. Up to this
/// size, rounding it once more costs 2e-5 at most.
const MAX_BIAS: f64 = 256.0;

/// Reading more weights than this for each new input shape would slow planning down.
const MAX_READ_WEIGHTS: usize = 1 << 14;

/// Weights that are too many to read only take a factor up to this, or down to its reciprocal. That keeps any
/// weight between 2e-35 and 3e35 normal, and covers batch norms and attention's scales.
const MAX_UNCHECKED_FACTOR: f64 = 1024.0;

/// Whether a factor may be applied earlier or later than the model does: its magnitude lies between 2⁻²⁴ and 2²⁴.
/// Zero, infinity and NaN are not safe.
pub fn is_safe_factor(factor: f64) -> bool {
    (MAX_FACTOR.recip()..=MAX_FACTOR).contains(&factor.abs())
}

/// Whether a rule accepts factors that are zero, or so small that weights underflow.
#[derive(Clone, Copy, PartialEq)]
pub enum Underflow {
    /// The scaled value may be used as it is, so its sign and its least bits count.
    Refused,
    /// A term is added next, as in the dead channels of a batch norm. It settles the sign of a zero, and what
    /// underflows is less than 1e-45 of an input.
    Accepted,
}

impl Editor<'_> {
    /// Whether a value is a constant with no NaN, and no element too large to be a [safe factor](is_safe_factor).
    pub fn is_bounded_constant(&self, value: ValueId) -> bool {
        self.floats(value).is_ok_and(|numbers| numbers.iter().all(|number| number.abs() <= MAX_FACTOR))
    }

    /// Whether a value is a constant whose elements, times `factor`, are within [`MAX_BIAS`].
    pub fn is_small_bias(&self, bias: ValueId, factor: f64) -> bool {
        self.floats(bias).is_ok_and(|terms| terms.iter().all(|term| term.abs() * factor <= MAX_BIAS))
    }

    /// Whether a constant term may be added to a layer's `bias` instead of to its result.
    ///
    /// The bias must be small, and wider than 16 bits, or it would lose most of a smaller term.
    pub fn can_add_to_bias(&self, bias: ValueId) -> bool {
        self.info(bias).dtype().size() >= 4 && self.is_small_bias(bias, 1.0)
    }

    /// Whether `op` (`Mul` or `Div`) with `constant` may be applied to a layer's `weights` and `bias`
    /// instead of to its result.
    ///
    /// What must hold:
    /// - The constant is `f32`. Narrower weights would be rounded coarsely, or overflow.
    /// - Each factor is [safe](is_safe_factor), or is too small where `underflow` is accepted.
    /// - The weights stay normal numbers, and the bias stays small.
    pub fn can_scale_weights(
        &self,
        weights: Option<ValueId>,
        bias: Option<ValueId>,
        op: BinaryOp,
        constant: ValueId,
        underflow: Underflow,
    ) -> bool {
        let Ok(mut factors) = self.floats(constant) else { return false };
        if op == BinaryOp::Div {
            factors.iter_mut().for_each(|factor| *factor = factor.recip());
        }
        let may_underflow = underflow == Underflow::Accepted;
        let is_allowed = |&factor: &f64| is_safe_factor(factor) || (may_underflow && factor.abs() < 1.0);
        if self.info(constant).dtype() != DataType::F32 || !factors.iter().all(is_allowed) {
            return false;
        }

        let least = factors.iter().fold(f64::INFINITY, |least, factor| least.min(factor.abs()));
        let greatest = factors.iter().fold(0.0, |greatest: f64, factor| greatest.max(factor.abs()));
        if bias.is_some_and(|bias| !self.is_small_bias(bias, greatest)) {
            return false;
        }
        let Some(weights) = weights else { return true };
        let suits_any_weights =
            greatest <= MAX_UNCHECKED_FACTOR && (may_underflow || least >= MAX_UNCHECKED_FACTOR.recip());
        if !suits_any_weights && self.info(weights).volume() > MAX_READ_WEIGHTS {
            return false;
        }
        self.all_weights(weights, |weight| {
            let overflows = weight.is_finite() && weight.abs() * greatest > f32::MAX.into();
            let underflows = weight != 0.0 && weight.abs() * least < f32::MIN_POSITIVE.into();
            !overflows && (may_underflow || !underflows)
        })
    }

    /// Whether zero times each of these weights is zero, as it is not for a NaN or an infinity.
    pub fn are_finite_weights(&self, weights: ValueId) -> bool {
        !self.info(weights).dtype().is_float() || self.all_weights(weights, f64::is_finite)
    }

    /// Whether `weights` are a constant whose elements all pass a test. A constant that is too large to read is
    /// assumed to pass.
    fn all_weights(&self, weights: ValueId, test: impl Fn(f64) -> bool) -> bool {
        match self.known(weights) {
            Some(known) if known.info().elements() > MAX_READ_WEIGHTS => true,
            _ => self.floats(weights).is_ok_and(|numbers| numbers.into_iter().all(test)),
        }
    }
}
