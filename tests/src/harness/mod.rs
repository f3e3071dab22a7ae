//! Makes random cases, runs them and judges the results.
//!
//! | File | What it holds |
//! |---|---|
//! | `choices.rs` | The random decisions that generators draw |
//! | `case.rs`, `values.rs`, `types.rs` | A [`Case`], and the methods with which generators fill it |
//! | `interpret.rs`, `engine.rs` | Two ways to run a case: on one backend alone, or through the runtime |
//! | `poison.rs`, `guard.rs` | Catch a workload that leaves an output unwritten, or strays from its buffers |
//! | `tolerance.rs` | How near a result must be |
//! | `coverage.rs` | How many of the cases a backend must accept |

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
mod values;

use std::cell::RefCell;
use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::Backend;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner, contextualize_config};

pub use case::{Case, Goal};
use choices::Choices;
use coverage::Tally;
pub use coverage::{Coverage, Outcome};
pub use engine::{Passes, check_engine, engine, to_model, to_model_with};
pub use interpret::interpret;
use poison::{GuardSide, Poison, Poisoned};
pub use tolerance::Tolerance;
pub use types::Kind;
pub use values::Values;

/// Tests `property` on `cases` cases that `generate` makes, and panics with the simplest failure that it finds.
pub fn for_all(
    cases: u32,
    generate: impl Fn(&mut Case) -> Result<()>,
    property: impl Fn(&Case) -> TestCaseResult,
) {
    for_all_covering(cases, Coverage::Percent(100), generate, |case| {
        property(case).map(|()| Outcome::Accepted)
    });
}

/// Like [`for_all`], for a property that says whether a backend accepted each case. The test also fails if the
/// accepted cases do not meet `coverage`.
pub fn for_all_covering(
    cases: u32,
    coverage: Coverage,
    generate: impl Fn(&mut Case) -> Result<()>,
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
        generate(&mut case).unwrap_or_else(|error| panic!("the case is invalid: {error}\n{case:?}"));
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
pub struct Subject {
    pub name: String,
    pub backend: Arc<dyn Backend>,
}

/// The property that each backend agrees with the reference. The outcome is `Declined` if any cannot run the case.
///
/// Each backend runs the case twice, with other rubbish in its buffers and on other numbers of threads, and must
/// give exactly the same both times. One that declines a layer gets a second chance through the runtime, which
/// may widen or decompose it.
pub fn agrees_with_reference(subjects: &[Subject], case: &Case) -> Result<Outcome, TestCaseError> {
    let expected = case.expected()?;
    let mut outcome = if case.has_work() { Outcome::Accepted } else { Outcome::NothingToRun };
    for subject @ Subject { name, backend } in subjects {
        if !case.is_supported(&**backend) {
            match engine(case, &[subject], Passes::Off) {
                Err(inferrite_runtime::Error::Unsupported { .. }) => outcome = Outcome::Declined,
                engine => check_engine(name, &engine?, case, &expected)?,
            }
            continue;
        }
        let run = |poison, threads| {
            let poisoned = Poisoned { inner: &**backend, poison };
            interpret(&case.graph, &case.feeds, &poisoned, case.precision, threads)
                .map_err(|error| TestCaseError::fail(format!("{name}: {error}")))
        };
        // Bytes of 0xff are NaN in every float type.
        let on_one_thread = run(Poison { byte: 0xff, guard: GuardSide::End }, 1)?;
        case.tolerance.check(name, &on_one_thread, &expected)?;
        let on_several = run(Poison { byte: 0x5a, guard: GuardSide::Start }, case.threads)?;
        let comparison = format!("{name} on {} threads, against itself on one", case.threads);
        Tolerance::EXACT.check(&comparison, &on_several, &on_one_thread)?;
    }
    Ok(outcome)
}
