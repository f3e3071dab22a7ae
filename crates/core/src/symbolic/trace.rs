//! The [`Trace`]: it makes symbols, and records what is computed from them and asked about them.
//!
//! The record belongs to the thread, so that an [`Extent`] can be a small value with ordinary operators.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::marker::PhantomData;
use std::panic::Location;

use super::extent::{Extent, TermId};
use super::formulas::{Condition, Formula, Formulas, Operand, Operator, Relation};
use super::polynomial::Polynomial;
use crate::{Error, ErrorKind, Result};

/// Each run evaluates all terms and conditions of its family. A model that needs more gains nothing from having one.
const MAX_RECORDS: usize = 1 << 14;

thread_local! {
    static TRACER: RefCell<Option<Tracer>> = const { RefCell::new(None) };
}

/// What an extent varies with. One that varies with both counts as [`Self::Contents`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The open dimensions of tensors.
    Shapes,
    /// The contents of a tensor, such as a loop's counter.
    Contents,
}

/// Records what this thread does with [`Extent`]s, until it is dropped.
pub struct Trace {
    /// The trace that this one has interrupted.
    outer: Option<Tracer>,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Trace {
    /// Starts without any symbol.
    pub fn start() -> Self {
        Self { outer: TRACER.replace(Some(Tracer::default())), stays_on_its_thread: PhantomData }
    }

    /// A new symbol, with the value that it has at present.
    pub fn symbol(&self, present: i64, source: Source) -> Extent {
        let symbol = with_tracer(|tracer| tracer.add_term(present, Formula::Symbol, None, source));
        symbol.unwrap_or(Extent::number(present))
    }

    /// Whether any symbol has been made.
    pub fn has_symbols(&self) -> bool {
        with_tracer(|tracer| !tracer.terms.is_empty()) == Some(true)
    }

    /// What has been recorded, or an error of the kind [`Limit`](ErrorKind::Limit) if that was too much.
    pub fn formulas(&self) -> Result<Formulas> {
        let formulas = with_tracer(|tracer| {
            let terms = tracer.terms.iter().map(|term| term.formula).collect();
            let conditions = tracer.conditions.iter().copied().collect();
            (!tracer.is_full()).then_some(Formulas { terms, conditions })
        });
        formulas.flatten().ok_or_else(|| Error::new(ErrorKind::Limit, "the shapes need too many expressions"))
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        TRACER.set(self.outer.take());
    }
}

/// Calls `action` if this thread is tracing.
pub(super) fn with_tracer<T>(action: impl FnOnce(&mut Tracer) -> T) -> Option<T> {
    TRACER.with_borrow_mut(|tracer| tracer.as_mut().map(action))
}

/// Pins every symbol, so that the family has only its present member.
#[track_caller]
pub(crate) fn pin_everything() {
    let reader = Location::caller();
    with_tracer(|tracer| {
        for index in 0..tracer.terms.len() {
            tracer.pin(tracer.extent_at(index), reader);
        }
    });
}

/// An expression that has been met.
struct Term {
    present: i64,
    /// The first way in which it was computed.
    formula: Formula,
    polynomial: Polynomial,
    /// `None` once it is pinned.
    source: Option<Source>,
}

/// The state of a [`Trace`].
#[derive(Default)]
pub(super) struct Tracer {
    /// In the order of their ids, which start at 1.
    terms: Vec<Term>,
    by_polynomial: HashMap<Polynomial, Extent>,
    /// The result of each operation so far. Models repeat a few of them for every layer.
    results: HashMap<Formula, Extent>,
    conditions: HashSet<Condition>,
}

impl Tracer {
    pub fn source(&self, extent: Extent) -> Option<Source> {
        self.term(extent)?.source
    }

    pub fn combine(&mut self, a: Extent, operator: Operator, b: Extent) -> Extent {
        let [a, b] = [a, b].map(|operand| self.settled(operand));
        let plain = Extent::number(operator.saturating(a.present, b.present));
        let Some(source) = self.source(a).max(self.source(b)) else { return plain };
        let formula = Formula::Operation(a.into(), operator, b.into());
        if let Some(&known) = self.results.get(&formula) {
            return known;
        }
        let Some(present) = operator.checked(a.present, b.present) else {
            self.fix(a);
            self.fix(b);
            return plain;
        };
        if operator == Operator::Div {
            // The quotient may simplify to something that hides a division by zero.
            self.assume(b, Relation::Equal, Extent::ZERO);
        }

        let polynomial = self.polynomial(a).combine(operator, &self.polynomial(b));
        let known = polynomial.as_ref().and_then(|polynomial| {
            polynomial.as_number().map(Extent::number).or_else(|| self.by_polynomial.get(polynomial).copied())
        });
        let result = known.unwrap_or_else(|| self.add_term(present, formula, polynomial, source));
        self.results.insert(formula, result);
        result
    }

    /// Limits the family to the members in which a comparison has its present answer.
    pub fn assume(&mut self, left: Extent, relation: Relation, right: Extent) {
        let answer = relation.holds(left.present, right.present);
        let is_equality = relation == Relation::Equal && answer;
        match (self.source(left), self.source(right)) {
            (None, None) => {}
            (Some(_), None) if is_equality => self.fix(left),
            (None, Some(_)) if is_equality => self.fix(right),
            _ => {
                let [left, right] = [left, right].map(|side| self.settled(side).into());
                self.conditions.insert(Condition { left, relation, right, answer });
            }
        }
    }

    /// Fixes an extent because the code at `reader` has read it as a plain number.
    pub fn pin(&mut self, extent: Extent, reader: &Location<'_>) {
        if self.source(extent).is_some() {
            tracing::debug!(target: "inferrite::pin", "{reader} pins an extent of {extent}");
            self.fix(extent);
        }
    }

    /// Limits the family to the members in which an extent has its present value, and notes all that this fixes.
    fn fix(&mut self, extent: Extent) {
        let Some(term) = self.term(extent).filter(|term| term.source.is_some()) else { return };
        let first = index_of(term.polynomial.sole_variable().unwrap_or(extent.term));
        let fixed = self.extent_at(first);
        let (left, right) = (fixed.into(), Operand::Number(fixed.present));
        self.conditions.insert(Condition { left, relation: Relation::Equal, right, answer: true });

        self.terms[first].source = None;
        self.terms[index_of(extent.term)].source = None;
        for later in first + 1..self.terms.len() {
            let is_fixed = |operand| match operand {
                Operand::Number(_) => true,
                Operand::Term(id) => self.terms[index_of(id)].source.is_none(),
            };
            if matches!(self.terms[later].formula, Formula::Operation(a, _, b) if is_fixed(a) && is_fixed(b))
            {
                self.terms[later].source = None;
            }
        }
    }

    /// Adds a term. Without a polynomial, it is a variable of its own.
    fn add_term(
        &mut self,
        present: i64,
        formula: Formula,
        polynomial: Option<Polynomial>,
        source: Source,
    ) -> Extent {
        if self.is_full() {
            return Extent::number(present);
        }
        let extent = Extent { present, term: id_at(self.terms.len()) };
        let polynomial = polynomial.unwrap_or_else(|| Polynomial::variable(extent.term));
        self.by_polynomial.insert(polynomial.clone(), extent);
        self.terms.push(Term { present, formula, polynomial, source: Some(source) });
        extent
    }

    fn is_full(&self) -> bool {
        self.terms.len().max(self.conditions.len()) >= MAX_RECORDS
    }

    /// An extent's term. A plain number has none, and nor has an extent that was kept from another trace.
    fn term(&self, extent: Extent) -> Option<&Term> {
        let index = usize::from(extent.term.0).checked_sub(1)?;
        self.terms.get(index).filter(|term| term.present == extent.present)
    }

    fn extent_at(&self, index: usize) -> Extent {
        Extent { present: self.terms[index].present, term: id_at(index) }
    }

    fn settled(&self, extent: Extent) -> Extent {
        if self.source(extent).is_some() { extent } else { Extent::number(extent.present) }
    }

    fn polynomial(&self, extent: Extent) -> Polynomial {
        self.term(extent).map_or_else(|| Polynomial::number(extent.present), |term| term.polynomial.clone())
    }
}

fn index_of(id: TermId) -> usize {
    usize::from(id.0) - 1
}

fn id_at(index: usize) -> TermId {
    TermId(index as u16 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::symbolic::Evaluated;

    /// The values of `extents` for these symbols, if those belong to the family.
    fn at(formulas: &Formulas, symbols: &[i64], extents: &[Extent]) -> Option<Vec<i64>> {
        let mut evaluated = Evaluated::default();
        let belongs = formulas.evaluate(symbols, &mut evaluated);
        belongs.then(|| extents.iter().map(|&extent| evaluated.of(extent)).collect())
    }

    #[test]
    fn equal_expressions_are_identical() {
        let trace = Trace::start();
        let [a, b] = [7, 3].map(|present| trace.symbol(present, Source::Shapes));
        assert!((a + 1 - a).is_identical(Extent::ONE));
        assert!((a * 384 / 32).is_identical(a * 12));
        assert!(((a + 1) * (b - 2) * 5 / (b - 2)).is_identical(a * 5 + 5));
        assert!(((a * 4 + 3) / 2).is_identical(a * 2 + 1));
        assert!((a * b % a).is_identical(Extent::ZERO));
        assert!((a / 2).is_identical((a + b - b) / 2) && !(a / 2 * 2).is_identical(a));
    }

    #[test]
    fn comparisons_bound_the_family() {
        let trace = Trace::start();
        let length = trace.symbol(7, Source::Shapes);
        let extents = [length.min(512), (length - 10) / 2, length.div_ceil(4), length % 3];
        let formulas = trace.formulas().unwrap();
        assert_eq!(at(&formulas, &[7], &extents), Some(vec![7, -2, 2, 1]));
        assert_eq!(at(&formulas, &[512], &extents), Some(vec![512, 251, 128, 2]));
        assert_eq!(at(&formulas, &[513], &extents), None);
    }

    #[test]
    fn reading_a_number_pins_what_it_determines() {
        let trace = Trace::start();
        let [a, b] = [7, 9].map(|present| trace.symbol(present, Source::Shapes));
        let extents = [a * a, a + b];
        assert_eq!([(a * 2 + 1).get(), (b % 2).get()], [15, 1]);
        assert_eq!([a, a * a, b].map(Extent::is_fixed), [true, true, false]);
        let formulas = trace.formulas().unwrap();
        assert_eq!(at(&formulas, &[7, 11], &extents), Some(vec![49, 18]));
        assert_eq!(at(&formulas, &[8, 9], &extents), None);
        assert_eq!(at(&formulas, &[7, 10], &extents), None);
    }

    #[test]
    fn overflow_and_division_by_zero_leave_the_family() {
        let trace = Trace::start();
        let [a, b] = [7, 3].map(|present| trace.symbol(present, Source::Contents));
        let extents = [a * b / b];
        let formulas = trace.formulas().unwrap();
        assert_eq!(at(&formulas, &[5, -2], &extents), Some(vec![5]));
        assert_eq!(at(&formulas, &[5, 0], &extents), None);
        assert_eq!(at(&formulas, &[i64::MAX, 2], &extents), None);

        let trace = Trace::start();
        let a = trace.symbol(7, Source::Shapes);
        assert!((a + i64::MAX).is_identical(i64::MAX.into()) && a.is_fixed());
    }

    #[test]
    fn a_trace_that_grows_too_large_gives_no_family() {
        let trace = Trace::start();
        let a = trace.symbol(7, Source::Shapes);
        assert!((0..MAX_RECORDS).all(|offset| a + offset > 0));
        assert!(trace.formulas().is_err());
    }
}
