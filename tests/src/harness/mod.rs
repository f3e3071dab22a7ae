//! Makes random cases, runs them and judges the results.

mod case;
mod choices;
mod coverage;
mod engine;
#[cfg(unix)]
mod guard;
#[cfg(not(unix))]
#[path = "unguarded.rs"]
mod guard;
mod interpret;
mod poison;
mod tolerance;
mod types;

use std::cell::RefCell;
use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::Backend;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};

pub use case::{Case, Goal, Values};
use choices::Choices;
use coverage::Tally;
pub use coverage::{Coverage, Outcome};
pub use engine::{check_engine, engine};
pub use interpret::interpret;
use poison::Poisoned;
pub use tolerance::Tolerance;
pub use types::Kind;

/// Tests `property` on cases that `build` makes, and panics with the simplest failure that it finds.
///
/// The property says whether a case was of any use, and `percent` of them must be.
pub fn for_all(
    cases: u32,
    percent: u32,
    build: impl Fn(&mut Case) -> Result<()>,
    property: impl Fn(&Case) -> Result<bool, TestCaseError>,
) {
    let outcome = |useful| if useful { Outcome::Accepted } else { Outcome::Declined };
    for_all_covering(cases, Coverage::Percent(percent), build, |case| property(case).map(outcome));
}

/// Like [`for_all`], for a property that says what a backend did with each case.
pub fn for_all_covering(
    cases: u32,
    coverage: Coverage,
    build: impl Fn(&mut Case) -> Result<()>,
    property: impl Fn(&Case) -> Result<Outcome, TestCaseError>,
) {
    let config = contextualize_config(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0x1f3a),
        failure_persistence: None,
        max_shrink_iters: 4000,
        max_shrink_time: 10_000,
        ..ProptestConfig::default()
    });
    let outcomes = RefCell::new(Vec::new());
    let strategy = Choices::strategy().prop_map(|choices| {
        let mut case = Case::new(choices);
        build(&mut case).unwrap_or_else(|error| panic!("the case is invalid: {error}\n{case:?}"));
        case
    });
    let test = |case| property(&case).map(|outcome| outcomes.borrow_mut().push(outcome));
    if let Err(failure) = TestRunner::new(config).run(&strategy, test) {
        panic!("{failure}");
    }
    let tally = Tally::of(&outcomes.into_inner());
    println!("{tally}");
    assert!(coverage.is_met_by(tally), "{tally}, but the test states {coverage:?}");
}

/// A backend under test, and what to call it in a failure.
pub type Subject = (String, Arc<dyn Backend>);

/// Holds when each backend agrees with the reference. Says whether all of them could run the case.
///
/// One that declines a layer gets a second chance through the runtime, which may widen or decompose it.
pub fn agrees_with_reference(subjects: &[Subject], case: &Case) -> Result<Outcome, TestCaseError> {
    let expected = case.expected()?;
    let mut outcome = if case.has_work() { Outcome::Accepted } else { Outcome::NothingToRun };
    for subject @ (name, backend) in subjects {
        if !case.is_supported(&**backend) {
            match engine(case, &[subject], false) {
                Err(inferrite_runtime::Error::Unsupported { .. }) => outcome = Outcome::Declined,
                engine => check_engine(name, &engine?, case, &expected)?,
            }
            continue;
        }
        let run = |byte, at_end, threads| {
            let poisoned = Poisoned { inner: &**backend, byte, at_end };
            interpret(&case.graph, &case.feeds, &poisoned, case.precision, threads)
                .map_err(|error| TestCaseError::fail(format!("{name}: {error}")))
        };
        let found = run(0xff, true, 1)?;
        case.tolerance.check(name, &found, &expected)?;
        let threaded = format!("{name} on {} threads, against itself on one", case.threads);
        Tolerance::EXACT.check(&threaded, &run(0x5a, false, case.threads)?, &found)?;
    }
    Ok(outcome)
}
