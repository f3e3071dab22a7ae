//! Interrupts and cancellations that come while a plan is made.

use std::sync::atomic::{AtomicBool, Ordering};

use inferrite_core::layer::UnaryOp;
use inferrite_runtime::{Error, Interrupt};

use crate::fake::Fake;
use crate::*;

fn ten_negations(dims: &[usize]) -> Graph {
    function(dims, |b, x| (0..10).fold(x, |x, _| b.layer(UnaryOp::Neg, [x])))
}

#[test]
fn an_interrupt_stops_the_building_of_an_engine() {
    let fake = Fake::host(|_| true);
    let log = fake.log.clone();
    let interrupt = Interrupt::new(move || log.count("create") == 3);
    let built = Engine::new(ten_negations(&[2]), vec![fake.shared()], settings().with_interrupt(interrupt));
    assert!(matches!(built, Err(Error::Cancelled)));
    assert_eq!(fake.log.count("create"), 3);
}

#[test]
fn an_interrupted_engine_stays_usable() -> Result<()> {
    static STOP: AtomicBool = AtomicBool::new(false);

    let interrupt = Interrupt::new(|| STOP.load(Ordering::Relaxed));
    let engine =
        Engine::new(ten_negations(&[0]), vec![Arc::new(Reference)], settings().with_interrupt(interrupt))?;
    let (mut runner, x) = (engine.runner(), floats(&[1.0]));
    let stopped = runner.observe([("x", &x)], |_| STOP.store(true, Ordering::Relaxed));
    assert!(matches!(stopped, Err(Error::Cancelled)));
    STOP.store(false, Ordering::Relaxed);
    assert_eq!(runner.run([("x", &x)])?["y"], x);
    Ok(())
}

#[test]
fn a_cancelled_run_stops_planning() -> Result<()> {
    static CANCELLER: std::sync::OnceLock<inferrite_runtime::Canceller> = std::sync::OnceLock::new();

    let fake = Fake::host(|_| CANCELLER.get().inspect(|canceller| canceller.cancel()).is_some());
    let (mut runner, x) = (on(&ten_negations(&[0]), &[fake.shared()])?.runner(), floats(&[1.0]));
    CANCELLER.get_or_init(|| runner.canceller());
    assert!(matches!(runner.run([("x", &x)]), Err(Error::Cancelled)));
    assert_eq!(fake.log.count("create"), 0);
    assert_eq!(runner.run([("x", &x)])?["y"], x);
    Ok(())
}
