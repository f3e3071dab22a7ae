//! Reads and runs small models: those in `cases/`, and damaged copies of them.

mod files;
mod mutation;
mod notation;
mod outline;
mod writer;

use std::error::Error;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::Arc;

use inferrite_core::{Graph, SharedBytes, Tensor};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Limits, Runner, Settings};
use inferrite_tflite::Options;
use notation::Case;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

macro_rules! topics {
    ($($topic:ident),*) => {
        const TOPICS: &[&str] = &[$(include_str!(concat!("cases/", stringify!($topic), ".txt"))),*];
        $(
            #[test]
            fn $topic() {
                check_all(include_str!(concat!("cases/", stringify!($topic), ".txt")));
            }
        )*
    };
}

topics!(elementwise, products, images, reductions, movement, indexing, weights, grids, state, refusals);

fn cases(topic: &str) -> impl Iterator<Item = Case> {
    topic.split("\n\n").map(Case::new)
}

fn parse(file: Vec<u8>, options: &Options) -> Result<Graph> {
    // The fuzzer starts from these tests' models.
    if let Some(folder) = std::env::var_os("INFERRITE_SEEDS") {
        let name = BuildHasherDefault::<DefaultHasher>::new().hash_one(&file).to_string();
        std::fs::write(Path::new(&folder).join(name), &file)?;
    }
    Ok(inferrite_tflite::parse(SharedBytes::new(file), options)?)
}

fn runner(graph: Graph, limits: Limits) -> Result<Runner> {
    let settings = Settings::default().with_threads(1).with_limits(limits);
    Ok(Engine::new(graph, vec![Arc::new(Reference)], settings)?.runner())
}

fn check_all(topic: &str) {
    let fault = |case: Case| {
        let outcome = parse(case.model().file(), &Options::default()).and_then(|graph| check(&case, graph));
        match (outcome.map_err(|error| error.to_string()), &case.refusal) {
            (Ok(()), None) => None,
            (Err(error), Some(expected)) if error.contains(expected) => None,
            (outcome, _) => Some(format!("{}\n=> {outcome:?}", case.text)),
        }
    };
    let faults: Vec<_> = cases(topic).filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

/// Compares every run of a case, and then all of them again after a reset.
fn check(case: &Case, graph: Graph) -> Result {
    let mut runner = runner(graph, Limits::default())?;
    let runs = case.outputs.first().ok_or("the case expects nothing")?.1.len();
    for run in (0..runs).chain(0..runs) {
        if run == 0 {
            runner.reset_state();
        }
        let outputs = runner.run(case.inputs.iter().map(|(name, values)| (name, &values[run])))?;
        for (name, expected) in &case.outputs {
            let (got, expected) = (&outputs[name.as_str()], &expected[run]);
            if !agree(got, expected) {
                return Err(
                    format!("run {run} gave {name} = {} {:?}", got.info(), got.view().to_f64s()).into()
                );
            }
        }
    }
    Ok(())
}

/// Floats agree to the six decimals that cases are written with, and integers exactly.
fn agree(got: &Tensor, expected: &Tensor) -> bool {
    let describe = |tensor: &Tensor| (tensor.info().dtype(), *tensor.info().shape());
    let relative = if got.info().dtype().is_float() { 1e-6 } else { 0.0 };
    let near = |(got, expected): (f64, f64)| (got - expected).abs() <= relative * (1.0 + expected.abs());
    describe(got) == describe(expected)
        && got.view().to_f64s().into_iter().zip(expected.view().to_f64s()).all(near)
}

#[test]
fn every_operator_has_a_known_answer() {
    let answered = TOPICS.iter().flat_map(|topic| cases(topic)).filter(|case| case.refusal.is_none());
    let tested: Vec<_> = answered.flat_map(|case| case.operators).collect();
    let untested: Vec<_> =
        inferrite_tflite::operators().filter(|name| !tested.iter().any(|t| t == name)).collect();
    assert!(untested.is_empty(), "{untested:?}");
}

#[test]
fn the_manual_lists_exactly_the_operators() -> Result {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tflite.md"))?;
    let section =
        manual.split("\n## ").find(|section| section.starts_with("Operators")).ok_or("no section")?;
    let rows = section.lines().filter(|line| line.starts_with('|'));
    let mut listed: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    let mut known: Vec<_> = inferrite_tflite::operators().collect();
    listed.sort_unstable();
    known.sort_unstable();
    assert_eq!(listed, known);
    Ok(())
}
