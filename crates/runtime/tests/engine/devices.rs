//! Backends with memory of their own.

mod callers_memory;

use std::num::NonZero;

use inferrite_core::backend::{Domain, KernelTiming, Queue, Region};
use inferrite_core::layer::{BinaryOp, UnaryOp};

use crate::fake::{ALIGNMENT, Fake};
use crate::*;

/// `x` goes through Neg, Sin, Cos and Tan, and each result is added to the sum so far.
fn ladder(len: usize) -> Graph {
    function(&[len], |b, x| {
        let one = b.constant(floats(&[1.0]));
        let rungs = [UnaryOp::Neg, UnaryOp::Sin, UnaryOp::Cos, UnaryOp::Tan].into_iter().scan(x, |x, op| {
            *x = b.layer(op, [*x]);
            Some(*x)
        });
        rungs.collect::<Vec<_>>().into_iter().fold(one, |sum, rung| b.layer(BinaryOp::Add, [sum, rung]))
    })
}

#[test]
fn a_warm_run_only_copies_its_input_and_output() -> Result<()> {
    let fake = Fake::device(|_| true);
    let (mut runner, reference) = (on(&ladder(0), &[fake.shared()])?.runner(), on_reference(ladder(0))?);
    for len in [300, 5, 300, 5] {
        let x = noise(&[len]);
        assert_eq!(runner.run([("x", &x)])?[0], apply(&reference, &x)?);
    }
    let counts = ["upload", "download", "constant", "allocate", "bind", "finish"].map(|e| fake.log.count(e));
    assert_eq!(counts, [4, 4, 1, 1, 2 * 8, 0]);

    // A larger arena takes the place of the one that the launches were bound to.
    for len in [900, 5] {
        assert_eq!(runner.run([("x", &noise(&[len]))])?[0], apply(&reference, &noise(&[len]))?);
    }
    assert_eq!(["allocate", "bind"].map(|event| fake.log.count(event)), [2, 4 * 8]);
    Ok(())
}

#[test]
fn a_graph_splits_over_two_devices_and_the_host() -> Result<()> {
    let first = Fake::device(|op| ["Neg", "Add"].contains(&op.layer.name()));
    let second = Fake::device(|op| op.layer.name() == "Sin");
    let (engine, x) = (on(&ladder(7), &[first.shared(), second.shared(), Arc::new(Reference)])?, noise(&[7]));
    assert_eq!(apply(&engine, &x)?, apply(&on_reference(ladder(7))?, &x)?);
    let copies = |fake: &Fake| ["upload", "download"].map(|event| fake.log.count(event));
    assert_eq!([copies(&first), copies(&second)], [[4, 2], [1, 1]]);
    Ok(())
}

#[test]
fn an_arena_spans_buffers_within_the_allocation_limit() -> Result<()> {
    let fake = Fake { device: Some(2 * ALIGNMENT + 4), ..Fake::device(|_| true) };
    for len in [ALIGNMENT / 4, ALIGNMENT / 2 + 1] {
        let x = noise(&[len]);
        assert_eq!(apply(&on(&ladder(len), &[fake.shared()])?, &x)?, apply(&on_reference(ladder(len))?, &x)?);
    }
    assert_eq!(
        message(on(&ladder(200), &[fake.shared()])),
        r#"layer "Neg_0" (Neg) with inputs f32[200]: an allocation on the device is 800, above the limit of 516"#
    );
    Ok(())
}

#[test]
fn an_upload_gets_the_engines_threads() -> Result<()> {
    for threads in [1, 3] {
        let fake = Fake::device(|_| true);
        apply(&Engine::new(ladder(7), vec![fake.shared()], settings().with_threads(threads))?, &noise(&[7]))?;
        assert_eq!(fake.log.count("upload threads"), threads);
    }
    Ok(())
}

#[test]
fn a_queue_without_a_copy_of_its_own_copies_through_the_host() -> inferrite_core::Result<()> {
    struct Minimal(Box<dyn Queue>);
    impl Queue for Minimal {
        fn upload(&mut self, from: &[u8], to: &Region) -> inferrite_core::Result<()> {
            self.0.upload(from, to)
        }

        fn download(&mut self, from: &Region, to: &mut [u8]) -> inferrite_core::Result<()> {
            self.0.download(from, to)
        }

        fn finish(&mut self) -> inferrite_core::Result<Vec<KernelTiming>> {
            self.0.finish()
        }
    }

    let fake = Fake::device(|_| true);
    let from = Region { buffer: fake.allocate_constant(&[1, 2, 3, 4, 5, 6])?, offset: 0, len: 6 };
    let to = Region { buffer: fake.allocate(4)?, offset: 0, len: 4 };
    let (mut queue, mut copied) = (Minimal(fake.queue(false)?), [0; 4]);
    queue.copy(&from, &to, NonZero::new(2).unwrap())?;
    queue.download(&to, &mut copied)?;
    assert_eq!(copied, [1, 2, 4, 5]);
    Ok(())
}
