//! Makes random cases, runs them and judges the results.

mod case;
mod choices;
mod interpret;
mod poison;
mod tolerance;
mod types;

use std::cell::Cell;
use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::Backend;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner, contextualize_config};

pub use case::{Case, Goal, Values};
use choices::Choices;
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
    let config = contextualize_config(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0x1f3a),
        failure_persistence: None,
        max_shrink_iters: 4000,
        max_shrink_time: 10_000,
        ..ProptestConfig::default()
    });
    let (cases, useful) = (config.cases, Cell::new(0));
    let strategy = Choices::strategy().prop_map(|choices| {
        let mut case = Case::new(choices);
        build(&mut case).unwrap_or_else(|error| panic!("the case is invalid: {error}\n{case:?}"));
        case
    });
    let test = |case| property(&case).map(|counts| useful.set(useful.get() + u32::from(counts)));
    if let Err(failure) = TestRunner::new(config).run(&strategy, test) {
        panic!("{failure}");
    }
    let useful = useful.get();
    println!("{useful} of {cases} cases were accepted");
    // The share of a handful says nothing.
    assert!(cases < 16 || useful >= cases * percent / 100, "only {useful} of {cases} cases were accepted");
}

/// A backend under test, and what to call it in a failure.
pub type Subject = (String, Arc<dyn Backend>);

/// Holds when each backend that accepts the case agrees with the reference. Says whether all accepted it.
pub fn agrees_with_reference(subjects: &[Subject], case: &Case) -> Result<bool, TestCaseError> {
    let accepting: Vec<_> = subjects.iter().filter(|(_, backend)| case.is_supported(&**backend)).collect();
    if accepting.is_empty() {
        return Ok(false);
    }
    let expected = case.expected()?;
    for (name, backend) in &accepting {
        let run = |byte, threads| {
            interpret(
                &case.graph,
                &case.feeds,
                &Poisoned { inner: &**backend, byte },
                case.precision,
                threads,
            )
            .map_err(|error| TestCaseError::fail(format!("{name}: {error}")))
        };
        let found = run(0xff, 1)?;
        case.tolerance.check(name, &found, &expected)?;
        let again = run(0x5a, case.threads)?;
        identical(&format!("{name} on {} threads, against itself on one", case.threads), &again, &found)?;
    }
    Ok(accepting.len() == subjects.len())
}

fn identical(name: &str, a: &[inferrite_core::Tensor], b: &[inferrite_core::Tensor]) -> TestCaseResult {
    if a == b { Ok(()) } else { Tolerance::EXACT.check(name, a, b) }
}
