//! Keeps a test from passing because its backend declined the cases.
//!
//! A declined case cannot fail. So each test states what share of its cases the backend accepts, and
//! fails below that.

use std::fmt;

/// What a backend did with a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    Declined,
    /// The case has no layer that needs a backend, and so says nothing about one.
    NothingToRun,
}

/// What a test states about the cases that its backend accepts.
#[derive(Clone, Copy, Debug)]
pub enum Coverage {
    /// It accepts at least this share of them, rounded down, and at least one.
    Percent(u32),
    /// It accepts none. A backend that learns to run them fails the test until it states a share.
    Declined,
}

/// How many cases a backend accepted and declined.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tally {
    accepted: usize,
    declined: usize,
    nothing_to_run: usize,
}

impl Tally {
    pub fn of(outcomes: &[Outcome]) -> Self {
        let count = |wanted| outcomes.iter().filter(|&&outcome| outcome == wanted).count();
        Self {
            accepted: count(Outcome::Accepted),
            declined: count(Outcome::Declined),
            nothing_to_run: count(Outcome::NothingToRun),
        }
    }
}

impl Coverage {
    pub(super) fn is_met_by(self, Tally { accepted, declined, nothing_to_run }: Tally) -> bool {
        /// With fewer cases than this, as `PROPTEST_CASES` may ask for, all can be declined by chance.
        const ENOUGH_FOR_ONE: usize = 6;
        /// With fewer cases than this, the share that is accepted is too noisy to check.
        const ENOUGH_FOR_A_SHARE: usize = 8;

        let Self::Percent(percent) = self else { return accepted == 0 };
        let share = (accepted + declined) * percent as usize / 100;
        match accepted + declined + nothing_to_run {
            ..ENOUGH_FOR_ONE => true,
            ENOUGH_FOR_ONE..ENOUGH_FOR_A_SHARE => accepted > 0,
            _ => accepted >= share.max(1),
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { accepted, declined, nothing_to_run } = self;
        write!(
            f,
            "{accepted} cases were accepted, {declined} declined, and {nothing_to_run} had nothing to run"
        )
    }
}

#[test]
fn declining_every_case_must_be_stated() {
    let none = Tally { accepted: 0, declined: 7, nothing_to_run: 1 };
    assert!(Coverage::Declined.is_met_by(none));
    assert!([0, 10, 100].iter().all(|&percent| !Coverage::Percent(percent).is_met_by(none)));

    let one = Tally { accepted: 1, declined: 7, nothing_to_run: 0 };
    assert!(Coverage::Percent(10).is_met_by(one));
    assert!(!Coverage::Percent(25).is_met_by(one) && !Coverage::Declined.is_met_by(one));
}
