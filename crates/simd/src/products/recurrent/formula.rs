//! Applying a [`Formula`] to a row of `f32`, one term at a time.

use inferrite_core::layer::{BinaryOp, CompareOp, Formula, Term};
use inferrite_core::{Error, ErrorKind, Result};
use inferrite_kernels::Isa;
use inferrite_kernels::binary::{self, Operator};
use inferrite_kernels::unary::{self, Function};

use crate::layers::function;

/// The elements that go through all terms together, if the terms need memory of their own.
const CHUNK: usize = 64;

/// A formula, with a kernel for each term.
pub(super) enum RowFormula {
    /// Each term is a function of the one before, so the row is updated in place. That holds for nearly all models.
    Chain(Vec<Function>),
    Terms(Vec<RowTerm>),
}

/// A [`Term`].
#[derive(Clone, Copy)]
pub(super) enum RowTerm {
    Argument,
    Number(f32),
    Unary(Function, usize),
    Binary(Operator, usize, usize),
    Compare(CompareOp, usize, usize),
    Select { condition: usize, then: usize, otherwise: usize },
}

impl RowFormula {
    pub fn new(formula: &Formula) -> Result<Self> {
        let terms = formula.terms().iter().map(|&term| RowTerm::new(term)).collect::<Option<Vec<_>>>();
        let terms =
            terms.ok_or_else(|| Error::new(ErrorKind::Internal, "a formula has a term without a kernel"))?;
        let link = |(previous, term): (usize, &RowTerm)| match *term {
            RowTerm::Unary(function, operand) if operand == previous => Some(function),
            _ => None,
        };
        let chain = terms[1..].iter().enumerate().map(link).collect::<Option<_>>();
        Ok(chain.map_or(Self::Terms(terms), Self::Chain))
    }

    /// The elements of scratch that [`Self::apply`] needs.
    pub fn scratch_len(&self) -> usize {
        match self {
            Self::Chain(_) => 0,
            Self::Terms(terms) => terms.len() * CHUNK,
        }
    }

    /// Replaces each element of a row by its result.
    #[inline]
    pub fn apply(&self, isa: Isa, row: &mut [f32], scratch: &mut [f32]) {
        match self {
            Self::Chain(functions) => {
                functions.iter().for_each(|&function| unary::map_in_place(isa, function, row))
            }
            Self::Terms(terms) => {
                row.chunks_mut(CHUNK).for_each(|chunk| apply_terms(isa, terms, chunk, scratch))
            }
        }
    }

    /// Writes the results for one row to another.
    #[inline]
    pub fn apply_to(&self, isa: Isa, from: &[f32], to: &mut [f32], scratch: &mut [f32]) {
        if let Self::Chain(functions) = self
            && let [function] = functions[..]
        {
            return unary::map(isa, function, from, to);
        }
        to.copy_from_slice(from);
        self.apply(isa, to, scratch);
    }
}

impl RowTerm {
    fn new(term: Term) -> Option<Self> {
        Some(match term {
            Term::Argument => Self::Argument,
            Term::Number(number) => Self::Number(number),
            Term::Unary(op, x) => Self::Unary(function(op)?, x),
            Term::Binary(op, a, b) => Self::Binary(operator(op)?, a, b),
            Term::Compare(op, a, b) => Self::Compare(op, a, b),
            Term::Select { condition, then, otherwise } => Self::Select { condition, then, otherwise },
        })
    }
}

fn operator(op: BinaryOp) -> Option<Operator> {
    Some(match op {
        BinaryOp::Add => Operator::Add,
        BinaryOp::Sub => Operator::Sub,
        BinaryOp::Mul => Operator::Mul,
        BinaryOp::Div => Operator::Div,
        BinaryOp::Pow => Operator::Pow,
        BinaryOp::Min => Operator::Min,
        BinaryOp::Max => Operator::Max,
        BinaryOp::SquaredDifference => Operator::SquaredDifference,
        BinaryOp::Prelu => Operator::Prelu,
        _ => return None,
    })
}

/// Takes up to [`CHUNK`] elements through the terms, whose values lie one after the other in the scratch.
fn apply_terms(isa: Isa, terms: &[RowTerm], chunk: &mut [f32], scratch: &mut [f32]) {
    let len = chunk.len();
    for (position, &term) in terms.iter().enumerate() {
        let (earlier, later) = scratch.split_at_mut(position * CHUNK);
        let values = |position: usize| &earlier[position * CHUNK..][..len];
        let to = &mut later[..len];
        match term {
            RowTerm::Argument => to.copy_from_slice(chunk),
            RowTerm::Number(number) => to.fill(number),
            RowTerm::Unary(function, x) => unary::map(isa, function, values(x), to),
            RowTerm::Binary(operator, a, b) => binary::floats(isa, operator, values(a), values(b), to, None),
            RowTerm::Compare(op, a, b) => {
                for ((to, a), b) in to.iter_mut().zip(values(a)).zip(values(b)) {
                    *to = op.apply(a, b).into();
                }
            }
            RowTerm::Select { condition, then, otherwise } => {
                let choices = values(then).iter().zip(values(otherwise));
                for ((to, &condition), (&then, &otherwise)) in
                    to.iter_mut().zip(values(condition)).zip(choices)
                {
                    *to = if condition != 0.0 { then } else { otherwise };
                }
            }
        }
    }
    chunk.copy_from_slice(&scratch[(terms.len() - 1) * CHUNK..][..len]);
}
