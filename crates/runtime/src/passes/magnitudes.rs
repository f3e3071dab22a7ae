//! How large or small a constant may be for a rule to move it, or to merge it with another.
//!
//! Arithmetic on real numbers can be reordered freely. In floats that overflows, underflows and cancels.

use inferrite_core::layer::BinaryOp;
use inferrite_core::{DataType, ValueId};

use super::Editor;

/// A factor up to this, or down to its reciprocal, keeps any number between 1e-30 and 1e31 a normal `f32`.
const MAX_FACTOR: f64 = (1 << 24) as f64;

/// A bias may cancel most of the sum that it is added to, and leave only its own rounding error. Up to this
/// size, rounding it once more costs 2e-5 at most.
const MAX_BIAS: f64 = 256.0;

/// Reading more weights than this for each new input shape would slow planning down.
const MAX_READ_WEIGHTS: usize = 1 << 14;

/// Weights that are not read only take a factor up to this, or down to its reciprocal. That keeps any weight
/// between 2e-35 and 3e35 normal, and covers batch norms and attention's scales.
const MAX_UNCHECKED_FACTOR: f64 = 1024.0;

/// Whether a factor may be applied earlier or later than the model does. Zero, infinity and NaN may not.
pub fn is_moderate(factor: f64) -> bool {
    (MAX_FACTOR.recip()..=MAX_FACTOR).contains(&factor.abs())
}

/// Whether a rule accepts factors that are zero, or so small that weights underflow.
#[derive(Clone, Copy, PartialEq)]
pub enum Vanishing {
    /// The scaled value may be used as it is, so its sign and its least bits count.
    Refused,
    /// A term is added next, as in the dead channels of a batch norm. It settles the sign of a zero, and what
    /// underflows is less than 1e-45 of an input.
    Accepted,
}

impl Editor<'_> {
    /// Whether a value is a constant that has no NaN, and no factor too large to be [moderate](is_moderate).
    pub fn is_bounded(&self, value: ValueId) -> bool {
        self.floats(value).is_ok_and(|numbers| numbers.iter().all(|number| number.abs() <= MAX_FACTOR))
    }

    /// Whether a constant term may be added to a layer's bias, and not to its result.
    ///
    /// A 16-bit bias would lose most of a smaller term.
    pub fn can_shift(&self, bias: ValueId) -> bool {
        self.info(bias).dtype().size() >= 4 && self.is_small_bias(bias, 1.0)
    }

    /// Whether a layer's `weights` and `bias` may be multiplied or divided by `constant`, and not its result.
    ///
    /// They must be `f32` constants like it, since narrower ones would be rounded coarsely or overflow. Each
    /// factor must be [moderate](is_moderate) or may vanish, weights must stay normal, and the bias small.
    pub fn can_scale(
        &self,
        weights: Option<ValueId>,
        bias: Option<ValueId>,
        op: BinaryOp,
        constant: ValueId,
        vanishing: Vanishing,
    ) -> bool {
        let Ok(mut factors) = self.floats(constant) else { return false };
        if op == BinaryOp::Div {
            factors.iter_mut().for_each(|factor| *factor = factor.recip());
        }
        let may_vanish = vanishing == Vanishing::Accepted;
        let least = factors.iter().fold(f64::INFINITY, |least, factor| least.min(factor.abs()));
        let greatest = factors.iter().fold(0.0, |greatest: f64, factor| greatest.max(factor.abs()));
        let stays_normal = |&weight: &f64| {
            let overflows = weight.is_finite() && weight.abs() * greatest > f32::MAX.into();
            let underflows = weight != 0.0 && weight.abs() * least < f32::MIN_POSITIVE.into();
            !overflows && (may_vanish || !underflows)
        };
        let is_mild =
            greatest <= MAX_UNCHECKED_FACTOR && (may_vanish || least >= MAX_UNCHECKED_FACTOR.recip());
        self.info(constant).dtype() == DataType::F32
            && (is_mild || weights.is_none_or(|weights| self.info(weights).elements() <= MAX_READ_WEIGHTS))
            && factors.iter().all(|&factor| is_moderate(factor) || (may_vanish && factor.abs() < 1.0))
            && bias.is_none_or(|bias| self.is_small_bias(bias, greatest))
            && weights.is_none_or(|weights| self.all_weights(weights, stays_normal))
    }

    /// Whether zero times each of these weights is zero.
    pub fn are_finite(&self, weights: ValueId) -> bool {
        !self.info(weights).dtype().is_float() || self.all_weights(weights, |weight| weight.is_finite())
    }

    /// Whether `weights` are a constant whose numbers pass a test. Those that are too many to read are taken to
    /// be ordinary, and to pass.
    fn all_weights(&self, weights: ValueId, test: impl Fn(&f64) -> bool) -> bool {
        match self.known(weights) {
            Some(known) if known.info().elements() > MAX_READ_WEIGHTS => true,
            _ => self.floats(weights).is_ok_and(|numbers| numbers.iter().all(test)),
        }
    }

    /// Whether a value is a constant whose numbers, times `factor`, are small enough for a bias.
    pub fn is_small_bias(&self, bias: ValueId, factor: f64) -> bool {
        self.floats(bias).is_ok_and(|terms| terms.iter().all(|term| term.abs() * factor <= MAX_BIAS))
    }
}
