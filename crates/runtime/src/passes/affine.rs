//! Matches chains of arithmetic with scalar constants, and reduces them to `scale * x + offset`.
//!
//! Exporters write one formula in many ways: `x / 2`, `0.5 * x`, `(x + 3) / 6`, `x / 6 + 0.5`. Rules that look for
//! a formula match it through these helpers, and so need only one pattern.

use inferrite_core::ValueId;
use inferrite_core::layer::{BinaryOp, UnaryOp};

use super::editor::Editor;
use super::magnitudes::is_safe_factor;
use super::matching::{MAX_DEPTH, ScalarOperation};

/// The largest offset in a merged chain. `(x - a) / b` is exact near `a`, whereas `x / b - a / b` is off by the
/// rounding error of `a / b`: up to this size, by 1e-6.
pub const MAX_OFFSET: f64 = 16.0;

/// A scale this near to 1 is what rounding leaves of `f32` factors that cancel, such as 6 and 1/6.
const IDENTITY_TOLERANCE: f64 = 3e-7;

/// `scale * x + offset`
#[derive(Clone, Copy, Debug)]
pub struct Affine {
    pub scale: f64,
    pub x: ValueId,
    pub offset: f64,
}

impl Affine {
    /// `1 * x + 0`
    pub fn identity(x: ValueId) -> Self {
        Self { scale: 1.0, x, offset: 0.0 }
    }

    /// `self(inner(x))` as one function, unless that would lose precision or range: its scale must be a
    /// [safe factor](is_safe_factor), and neither offset above [`MAX_OFFSET`].
    pub fn compose(self, inner: Self) -> Option<Self> {
        let scale = self.scale * inner.scale;
        let inner_offset = self.scale * inner.offset;
        let is_precise = is_safe_factor(scale) && inner_offset.abs().max(self.offset.abs()) <= MAX_OFFSET;
        is_precise.then_some(Self { scale, x: inner.x, offset: inner_offset + self.offset })
    }
}

impl Editor<'_> {
    /// Matches one float layer that is an affine function of its input.
    ///
    /// The scale is a normal `f32` and the offset finite, so the function keeps NaNs and infinities and
    /// makes none.
    pub fn affine_layer(&self, value: ValueId) -> Option<Affine> {
        if !self.is_float(value) {
            return None;
        }
        let affine = match self.unary(value) {
            Some((UnaryOp::Linear { scale, offset }, x)) => {
                Affine { scale: scale.into(), x, offset: offset.into() }
            }
            Some((UnaryOp::Neg, x)) => Affine { scale: -1.0, x, offset: 0.0 },
            _ => {
                let ScalarOperation { op, x, scalar } = self.scalar_operation(value)?;
                match op {
                    BinaryOp::Add => Affine { scale: 1.0, x, offset: scalar },
                    BinaryOp::Sub => Affine { scale: 1.0, x, offset: -scalar },
                    BinaryOp::Mul => Affine { scale: scalar, x, offset: 0.0 },
                    BinaryOp::Div => Affine { scale: scalar.recip(), x, offset: 0.0 },
                    _ => return None,
                }
            }
        };
        ((affine.scale as f32).is_normal() && (affine.offset as f32).is_finite()).then_some(affine)
    }

    /// Walks back through affine layers while they [compose](Affine::compose), and yields `value` as a function of
    /// each value on the way. For `c = b * 2` and `b = a + 1`, those are `1 * c`, `2 * b` and `2 * a + 2`.
    pub fn affine_chains(&self, value: ValueId) -> impl Iterator<Item = Affine> {
        let extend = |chain: &Affine| chain.compose(self.affine_layer(chain.x)?);
        std::iter::successors(Some(Affine::identity(value)), extend).take(MAX_DEPTH)
    }

    /// The longest of the [chains](Self::affine_chains) whose intermediate values have no other use.
    pub fn single_use_affine_chain(&self, value: ValueId) -> Affine {
        let mut longest = Affine::identity(value);
        for chain in self.affine_chains(value).skip(1) {
            longest = chain;
            if !self.is_single_use(chain.x) {
                break;
            }
        }
        longest
    }

    /// `value` as `scale * x` with no offset, through layers that die if the value's user takes over the scale.
    /// It is the identity if there are none.
    pub fn absorbable_scale(&self, value: ValueId) -> Affine {
        let mut longest = Affine::identity(value);
        for chain in self.affine_chains(value).skip(1) {
            if chain.offset != 0.0 || !self.is_single_use(longest.x) {
                break;
            }
            longest = chain;
        }
        longest
    }

    /// Adds the function as one layer, or none if it is the identity but for rounding.
    pub fn add_affine(&mut self, Affine { scale, x, offset }: Affine) -> Option<ValueId> {
        if offset == 0.0 && (scale - 1.0).abs() < IDENTITY_TOLERANCE {
            return Some(x);
        }
        // Adding -0 changes nothing, whereas adding 0 turns -0 into 0.
        let offset = if offset == 0.0 { -0.0 } else { offset };
        self.add(UnaryOp::Linear { scale: scale as f32, offset: offset as f32 }, [x])
    }
}

/// `x * a + b  =>  linear(x, a, b)`
///
/// Both constants keep their values, so only the rounding of the product may go. Divisions and longer chains
/// stay: a model that rounds their result may count on its last bit.
pub fn merge(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let sum = editor.affine_layer(y).filter(|sum| sum.scale == 1.0 && sum.offset != 0.0)?;
    let product = editor.affine_layer(editor.single_use(sum.x)?)?;
    let is_division = editor.operands(BinaryOp::Div, sum.x).is_some();
    if product.offset != 0.0 || is_division {
        return None;
    }
    editor.add_affine(Affine { offset: sum.offset, ..product })
}
