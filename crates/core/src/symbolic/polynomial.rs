//! The canonical form of a term, by which a trace sees that `(i + 1) - i` is 1, and that `384 * n / 32` is `12 * n`.
//!
//! The variables are symbols, and quotients that do not simplify. Every operation gives `None` if a coefficient
//! overflows or the result grows too large.

use std::collections::BTreeMap;

use super::extent::TermId;
use super::formulas::Operator;

/// No polynomial has more monomials or a higher degree, so that a model cannot make tracing slow.
const MAX_SIZE: usize = 16;

/// A product of variables. Monomials are ordered by degree first, as long division needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Monomial {
    degree: usize,
    /// In descending order, and with repeats.
    variables: Vec<TermId>,
}

impl Monomial {
    fn of(mut variables: Vec<TermId>) -> Self {
        variables.sort_unstable_by(|a, b| b.cmp(a));
        Self { degree: variables.len(), variables }
    }

    fn divided_by(&self, divisor: &Self) -> Option<Self> {
        let mut rest = self.variables.clone();
        for variable in &divisor.variables {
            rest.remove(rest.iter().position(|other| other == variable)?);
        }
        Some(Self::of(rest))
    }
}

/// The coefficient of each monomial. None is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Polynomial(BTreeMap<Monomial, i64>);

impl Polynomial {
    pub fn number(number: i64) -> Self {
        Self(BTreeMap::from_iter((number != 0).then(|| (Monomial::default(), number))))
    }

    pub fn variable(variable: TermId) -> Self {
        Self(BTreeMap::from([(Monomial::of(vec![variable]), 1)]))
    }

    /// Its value, if it has no variables.
    pub fn as_number(&self) -> Option<i64> {
        match self.0.last_key_value() {
            None => Some(0),
            Some((highest, &coefficient)) => (highest.degree == 0).then_some(coefficient),
        }
    }

    /// The `x` of `a * x + b`, which has only one value if the polynomial has.
    pub fn sole_variable(&self) -> Option<TermId> {
        let mut varying = self.0.keys().filter(|monomial| monomial.degree > 0);
        let (Some(Monomial { degree: 1, variables }), None) = (varying.next(), varying.next()) else {
            return None;
        };
        Some(variables[0])
    }

    /// The result of an operation, if that is a polynomial.
    pub fn combine(&self, operator: Operator, other: &Self) -> Option<Self> {
        let one = Monomial::default();
        match operator {
            Operator::Add => self.clone().plus_multiple(other, &one, 1),
            Operator::Sub => self.clone().plus_multiple(other, &one, -1),
            Operator::Mul => {
                let add = |sum: Self, (monomial, &factor)| sum.plus_multiple(other, monomial, factor);
                self.0.iter().try_fold(Self::default(), add)
            }
            Operator::Div => self.quotient(other),
        }
    }

    /// `self + other * monomial * factor`
    fn plus_multiple(mut self, other: &Self, monomial: &Monomial, factor: i64) -> Option<Self> {
        for (theirs, coefficient) in &other.0 {
            let product = Monomial::of([&theirs.variables[..], &monomial.variables].concat());
            let sum = self.0.entry(product).or_default();
            *sum = sum.checked_add(coefficient.checked_mul(factor)?)?;
        }
        self.0.retain(|_, coefficient| *coefficient != 0);
        let degree = self.0.last_key_value().map_or(0, |(highest, _)| highest.degree);
        (self.0.len() <= MAX_SIZE && degree <= MAX_SIZE).then_some(self)
    }

    /// Long division. Only a number can be left over, and only by a number: the quotient is then rounded down.
    fn quotient(&self, divisor: &Self) -> Option<Self> {
        let (leading, &leading_coefficient) = divisor.0.last_key_value()?;
        let one = Self::number(1);
        let mut quotient = Self::default();
        let mut rest = self.clone();
        while let Some((highest, &coefficient)) = rest.0.last_key_value() {
            let monomial = highest.divided_by(leading)?;
            let factor = Operator::Div.checked(coefficient, leading_coefficient)?;
            quotient = quotient.plus_multiple(&one, &monomial, factor)?;
            if highest.degree == 0 {
                break;
            }
            if coefficient % leading_coefficient != 0 {
                return None;
            }
            rest = rest.plus_multiple(divisor, &monomial, factor.checked_neg()?)?;
        }
        Some(quotient)
    }
}
