//! Arithmetic with single constants, however it is spelled.

use inferrite_core::ValueId;
use inferrite_core::layer::{BinaryOp, UnaryOp};

use super::Editor;
use super::magnitudes::is_moderate;
use super::matching::REACH;

/// The largest offset in a merged run. `(x - a) / b` is exact near `a`, whereas `x / b - a / b` is off by the
/// rounding error of `a / b`: up to this size, by 1e-6.
pub const MAX_OFFSET: f64 = 16.0;

/// `scale * x + offset`
#[derive(Clone, Copy, Debug)]
pub struct Affine {
    pub scale: f64,
    pub x: ValueId,
    pub offset: f64,
}

impl Affine {
    pub fn of(x: ValueId) -> Self {
        Self { scale: 1.0, x, offset: 0.0 }
    }

    /// The same function, in terms of what its argument is a function of, unless that would lose precision or
    /// range: its factor must be [moderate](is_moderate), and no offset above [`MAX_OFFSET`].
    pub fn after(self, inner: Self) -> Option<Self> {
        let (scale, moved_offset) = (self.scale * inner.scale, self.scale * inner.offset);
        let is_precise = is_moderate(scale) && moved_offset.abs().max(self.offset.abs()) <= MAX_OFFSET;
        is_precise.then_some(Self { scale, x: inner.x, offset: moved_offset + self.offset })
    }

    fn is_finite(self) -> bool {
        (self.scale as f32).is_normal() && (self.offset as f32).is_finite()
    }
}

impl Editor<'_> {
    /// A float value as a function of its layer's input. The factor is neither zero nor infinite, and the offset
    /// is finite, so the function keeps NaNs and infinities and makes none.
    pub fn affine_step(&self, value: ValueId) -> Option<Affine> {
        let (scale, x, offset) = match self.unary(value) {
            _ if !self.is_float(value) => return None,
            Some((UnaryOp::Linear { scale, offset }, x)) => (scale.into(), x, offset.into()),
            Some((UnaryOp::Neg, x)) => (-1.0, x, 0.0),
            _ => match self.with_number(value)? {
                (BinaryOp::Add, x, number) => (1.0, x, number),
                (BinaryOp::Sub, x, number) => (1.0, x, -number),
                (BinaryOp::Mul, x, number) => (number, x, 0.0),
                (BinaryOp::Div, x, number) => (number.recip(), x, 0.0),
                _ => return None,
            },
        };
        Some(Affine { scale, x, offset }).filter(|step| step.is_finite())
    }

    /// A value as a function of itself, then of each earlier one in a run of affine layers that
    /// [can merge](Affine::after).
    pub fn affine_steps(&self, value: ValueId) -> impl Iterator<Item = Affine> {
        let earlier = |outer: &Affine| outer.after(self.affine_step(outer.x)?);
        std::iter::successors(Some(Affine::of(value)), earlier).take(REACH)
    }

    /// The longest of the [runs](Self::affine_steps) whose intermediate results nothing else reads.
    pub fn affine(&self, value: ValueId) -> Affine {
        let mut longest = Affine::of(value);
        for run in self.affine_steps(value).skip(1) {
            longest = run;
            if self.sole(run.x).is_none() {
                break;
            }
        }
        longest
    }

    /// A value as a factor times another, through layers that vanish if the value's reader takes the factor.
    pub fn scaled(&self, value: ValueId) -> (f64, ValueId) {
        let (mut factor, mut x) = (1.0, value);
        for run in self.affine_steps(value).skip(1) {
            if run.offset != 0.0 || self.sole(x).is_none() {
                break;
            }
            (factor, x) = (run.scale, run.x);
        }
        (factor, x)
    }

    /// Adds the function as one layer, unless it is the identity but for rounding.
    pub fn add_affine(&mut self, Affine { scale, x, offset }: Affine) -> Option<ValueId> {
        if offset == 0.0 && (scale - 1.0).abs() < 3e-7 {
            return Some(x);
        }
        // Adding -0 changes nothing, whereas adding 0 turns -0 into 0.
        let offset = if offset == 0.0 { -0.0 } else { offset };
        self.add(UnaryOp::Linear { scale: scale as f32, offset: offset as f32 }, [x])
    }
}

/// `x * a + b` is one layer.
///
/// Both constants keep their values, so only the rounding of the product may go. Divisions and longer runs
/// stay: a model that rounds their result may count on its last bit.
pub fn merge(editor: &mut Editor, y: ValueId) -> Option<ValueId> {
    let sum = editor.affine_step(y).filter(|step| step.scale == 1.0 && step.offset != 0.0)?;
    let product = editor.affine_step(editor.sole(sum.x)?).filter(|step| step.offset == 0.0)?;
    let merged = Affine { offset: sum.offset, ..product };
    editor.operands(BinaryOp::Div, sum.x).is_none().then(|| editor.add_affine(merged))?
}
