//! Several graphs in one engine and one runner.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::layer::{BinaryOp, Gather};
use inferrite_core::{DataType, ErrorKind, Graph, GraphBuilder, TensorView, unsupported};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Error, Result, Runner, SignatureSource};

use crate::{floats, message, settings};

/// The signatures `add` and `scale` update the state `total`, `count` has another, and `broken` cannot be read.
struct Calculator {
    keys: Vec<String>,
    reads: AtomicUsize,
}

impl SignatureSource for Calculator {
    fn keys(&self) -> &[String] {
        &self.keys
    }

    fn first_key(&self) -> Option<&str> {
        Some("add")
    }

    fn read(&self, key: &str) -> inferrite_core::Result<Graph> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        match key {
            "scale" => update("total", BinaryOp::Mul),
            "count" => update("count", BinaryOp::Add),
            _ => Err(unsupported!("{key} is beyond us")),
        }
    }

    fn weight_bytes(&self) -> usize {
        0
    }
}

/// Combines a state that starts as 1 with 3. It gives the result's element at an index, which fails for any but 0.
fn update(state: &str, op: BinaryOp) -> inferrite_core::Result<Graph> {
    let mut b = GraphBuilder::new();
    let (index, state) = (b.input("index", DataType::I32, [1]), b.state(state, floats(&[1.0])));
    let three = b.constant(floats(&[3.0]));
    let next = b.layer(op, [state, three]);
    b.update_state(state, next);
    let y = b.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [next, index]);
    b.output("y", y);
    b.finish()
}

fn calculator() -> Result<(Engine, Arc<Calculator>)> {
    let keys = ["add", "scale", "count", "broken"].map(String::from).into();
    let source = Arc::new(Calculator { keys, reads: AtomicUsize::new(0) });
    let first = update("total", BinaryOp::Add)?;
    Ok((Engine::with_signatures(first, Some(source.clone()), vec![Arc::new(Reference)], settings())?, source))
}

fn run_at(runner: &mut Runner, index: i32) -> Result<f32> {
    Ok(runner.run([("index", TensorView::new(&[1], &[index])?)])?[0].values()?[0])
}

fn run_each(runner: &mut Runner, keys: &[&str]) -> Result<Vec<f32>> {
    keys.iter().map(|&key| run_at(runner.select(key)?, 0)).collect()
}

#[test]
fn signatures_share_the_states_of_one_name_within_a_runner() -> Result<()> {
    let (engine, _) = calculator()?;
    let (mut runner, mut other) = (engine.runner(), engine.signature("scale")?.runner());
    let results = run_each(&mut runner, &["add", "count", "scale", "scale", "count", "add"])?;
    assert_eq!(results, [4.0, 4.0, 12.0, 36.0, 7.0, 39.0]);
    assert_eq!([run_at(&mut other, 0)?, run_at(other.select(None)?, 0)?], [3.0, 6.0]);

    runner.reset_state();
    assert_eq!(run_each(&mut runner, &["count", "scale", "add"])?, [4.0, 3.0, 6.0]);
    Ok(())
}

#[test]
fn a_signature_that_fails_or_is_cancelled_leaves_the_shared_state() -> Result<()> {
    let mut runner = calculator()?.0.runner();
    assert_eq!(run_at(&mut runner, 0)?, 4.0);
    assert!(run_at(runner.select("scale")?, 5).is_err());
    // A canceller is for the runner's next run, whichever signature that is.
    runner.canceller().cancel();
    assert!(matches!(run_at(runner.select("add")?, 0), Err(Error::Cancelled)));
    assert_eq!(run_each(&mut runner, &["add", "scale"])?, [7.0, 21.0]);
    Ok(())
}

#[test]
fn a_signature_is_read_once_and_only_if_it_is_used() -> Result<()> {
    let (engine, source) = calculator()?;
    let mut runner = engine.runner();
    run_each(&mut runner, &["add"])?;
    assert_eq!(source.reads.load(Ordering::Relaxed), 0);
    run_each(&mut runner, &["scale", "add", "scale"])?;
    run_each(&mut engine.runner(), &["scale"])?;
    assert_eq!(source.reads.load(Ordering::Relaxed), 1);

    assert_eq!(runner.select("broken").unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(
        message(runner.select("divide")),
        r#"the model has no signature "divide"; its signatures are ["add", "scale", "count", "broken"]"#
    );
    assert_eq!(run_at(&mut runner, 0)?, 135.0);
    Ok(())
}
