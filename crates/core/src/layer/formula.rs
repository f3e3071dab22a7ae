//! Functions of one real number that take several elementwise operations, as data inside a descriptor.
//!
//! A [`Recurrence`](super::Recurrence) applies its activations within its own loop, where they cannot be layers.

use super::{BinaryOp, CompareOp, UnaryOp};
use crate::{Result, ensure, ensure_supported};

/// A function of one real number: a list of [`Term`]s, of which the first is the argument and the last the result.
///
/// The default is the identity. This is `x / (1 + |x|)`:
///
/// ```
/// use inferrite_core::layer::{BinaryOp, Formula, Term, UnaryOp};
///
/// let mut softsign = Formula::default();
/// let magnitude = softsign.push(Term::Unary(UnaryOp::Abs, Formula::ARGUMENT))?;
/// let one = softsign.push(Term::Number(1.0))?;
/// let divisor = softsign.push(Term::Binary(BinaryOp::Add, magnitude, one))?;
/// softsign.push(Term::Binary(BinaryOp::Div, Formula::ARGUMENT, divisor))?;
/// # Ok::<(), inferrite_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    terms: Vec<Term>,
}

/// One number of a [`Formula`]. Its operands are the positions of earlier terms.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Term {
    /// The formula's argument.
    Argument,
    /// A constant.
    Number(f32),
    /// Any function that takes floats.
    Unary(UnaryOp, usize),
    /// One of `Add`, `Sub`, `Mul`, `Div`, `Pow`, `Min`, `Max`, `SquaredDifference` and `Prelu`.
    Binary(BinaryOp, usize, usize),
    /// 1 if the comparison holds, and otherwise 0.
    Compare(CompareOp, usize, usize),
    /// One of two terms.
    Select {
        /// It holds unless it is zero.
        condition: usize,
        /// The result if the condition holds.
        then: usize,
        /// The result if it does not.
        otherwise: usize,
    },
}

impl Default for Formula {
    fn default() -> Self {
        Self { terms: vec![Term::Argument] }
    }
}

impl Formula {
    /// The position of the argument among the terms.
    pub const ARGUMENT: usize = 0;
    /// The most terms in a formula.
    pub const MAX_TERMS: usize = 32;

    /// The terms, in the order in which they are computed.
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// The position of the last term.
    pub fn result(&self) -> usize {
        self.terms.len() - 1
    }

    /// `op(self(x))`
    pub fn then(mut self, op: UnaryOp) -> Result<Self> {
        self.push(Term::Unary(op, self.result()))?;
        Ok(self)
    }

    /// Appends a term, which becomes the result, and gives its position.
    pub fn push(&mut self, term: Term) -> Result<usize> {
        use BinaryOp::*;

        let position = self.terms.len();
        ensure_supported!(position < Self::MAX_TERMS, "a formula has at most {} terms", Self::MAX_TERMS);
        let latest_operand = match term {
            Term::Argument | Term::Number(_) => Self::ARGUMENT,
            Term::Unary(op, x) => {
                ensure!(op != UnaryOp::Not, "Not is not a function of real numbers");
                if let UnaryOp::Clamp { min, max } = op {
                    ensure!(!min.is_nan() && !max.is_nan(), "a bound is NaN: min {min}, max {max}");
                }
                x
            }
            Term::Binary(op, a, b) => {
                let is_listed =
                    matches!(op, Add | Sub | Mul | Div | Pow | Min | Max | SquaredDifference | Prelu);
                ensure_supported!(is_listed, "a formula cannot use {}", op.name());
                a.max(b)
            }
            Term::Compare(_, a, b) => a.max(b),
            Term::Select { condition, then, otherwise } => condition.max(then).max(otherwise),
        };
        ensure!(latest_operand < position, "term {position} cannot read term {latest_operand}");
        self.terms.push(term);
        Ok(position)
    }
}
