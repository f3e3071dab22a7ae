//! What a trace leaves: how each extent follows from the symbols, and the conditions that its decisions rest on.

use super::extent::{Extent, TermId};

/// An operation on two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operator {
    Add,
    Sub,
    Mul,
    /// Rounds down.
    Div,
}

impl Operator {
    /// The result, unless it overflows or divides by zero.
    #[inline]
    pub fn checked(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::Div => {
                let truncated = a.checked_div(b)?;
                let was_rounded_up = a % b != 0 && (a < 0) != (b < 0);
                Some(truncated - i64::from(was_rounded_up))
            }
        }
    }

    #[inline]
    pub fn saturating(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.saturating_add(b),
            Self::Sub => a.saturating_sub(b),
            Self::Mul => a.saturating_mul(b),
            Self::Div if b == 0 => 0,
            Self::Div => self.checked(a, b).unwrap_or(i64::MAX),
        }
    }
}

/// A question about two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Relation {
    Equal,
    Less,
}

impl Relation {
    #[inline]
    pub fn holds(self, a: i64, b: i64) -> bool {
        match self {
            Self::Equal => a == b,
            Self::Less => a < b,
        }
    }
}

/// An [`Extent`] as data: comparing or hashing one assumes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    Number(i64),
    Term(TermId),
}

impl From<Extent> for Operand {
    fn from(extent: Extent) -> Self {
        if extent.term == TermId::NONE { Self::Number(extent.present) } else { Self::Term(extent.term) }
    }
}

/// How a term is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    /// It is the next of the symbols.
    Symbol,
    /// From numbers and earlier terms.
    Operation(Operand, Operator, Operand),
}

/// A comparison that was made, with its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Condition {
    pub left: Operand,
    pub relation: Relation,
    pub right: Operand,
    pub answer: bool,
}

/// The terms and conditions of a [`Trace`](super::Trace). The default has no symbols, and always holds.
#[derive(Debug, Default)]
pub struct Formulas {
    /// In the order of their ids, which start at 1.
    pub(super) terms: Vec<Formula>,
    pub(super) conditions: Vec<Condition>,
}

/// The value of each term of some [`Formulas`], for one member of their family. Reusing one saves allocations.
#[derive(Debug, Default)]
pub struct Evaluated(Vec<i64>);

impl Formulas {
    /// Works out every term for these values of the symbols, which are in the order in which they were made. It
    /// gives whether they belong to the family: whether all conditions hold.
    pub fn evaluate(&self, symbols: &[i64], evaluated: &mut Evaluated) -> bool {
        evaluated.0.clear();
        let mut symbols = symbols.iter().copied();
        for formula in &self.terms {
            let value = match *formula {
                Formula::Symbol => symbols.next(),
                Formula::Operation(a, operator, b) => operator.checked(evaluated.read(a), evaluated.read(b)),
            };
            let Some(value) = value else { return false };
            evaluated.0.push(value);
        }
        self.conditions.iter().all(|&Condition { left, relation, right, answer }| {
            relation.holds(evaluated.read(left), evaluated.read(right)) == answer
        })
    }
}

impl Evaluated {
    /// The value of an extent of the trace that these formulas came from. Panics if it is of another.
    #[inline]
    pub fn of(&self, extent: Extent) -> i64 {
        self.read(extent.into())
    }

    #[inline]
    fn read(&self, operand: Operand) -> i64 {
        match operand {
            Operand::Number(number) => number,
            Operand::Term(TermId(id)) => self.0[usize::from(id) - 1],
        }
    }
}
