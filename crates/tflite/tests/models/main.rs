//! Reads and runs small models on the reference backend.
//!
//! Most are written as text in `cases/`, a file for each topic, with their known answers. `notation.rs`
//! explains that text, and `writer.rs` makes a `.tflite` file of it. The other test modules reuse those models.

mod blocks;
mod export;
mod fields;
mod files;
mod mutation;
mod notation;
mod outline;
mod settings;
mod writer;

use std::error::Error;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::Arc;

use inferrite_core::{ErrorKind, Graph, SharedBytes, Tensor};
use inferrite_reference::Reference;
use inferrite_runtime::{Engine, Limits, Runner, Settings};
use inferrite_tflite::Options;
use notation::{Case, CaseTensor};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Makes a test of each file in `cases/`, and lists their texts in `TOPICS`.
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

topics!(
    elementwise,
    products,
    images,
    reductions,
    movement,
    indexing,
    weights,
    quantization,
    state,
    refusals
);

fn cases(topic: &str) -> impl Iterator<Item = Case> {
    topic.split("\n\n").map(Case::new)
}

/// The cases of every topic that are not to be refused.
fn valid_cases() -> impl Iterator<Item = Case> {
    TOPICS.iter().flat_map(|topic| cases(topic)).filter(|case| case.refusal.is_none())
}

fn parse(file: Vec<u8>, options: &Options) -> Result<Graph> {
    // `cargo xtask fuzz` sets this, to start from these tests' models.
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

/// The kind of an error from reading, planning or running. A test's own error has none.
fn kind_of(error: &(dyn Error + 'static)) -> Option<ErrorKind> {
    let from_reading = error.downcast_ref().map(inferrite_tflite::Error::kind);
    from_reading.or(error.downcast_ref().map(inferrite_runtime::Error::kind))
}

fn check_all(topic: &str) {
    let failures: Vec<_> = cases(topic).filter_map(|case| failure(&case)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// The case and what became of it, unless that is what it expects.
fn failure(case: &Case) -> Option<String> {
    let outcome = parse(case.model().file(), &Options::default()).and_then(|graph| check(case, graph));
    let Err(error) = outcome else {
        return case.refusal.is_some().then(|| format!("{}\n=> it was not refused", case.text));
    };
    let kind = kind_of(&*error).map_or("wrong result".into(), |kind| format!("{kind:?}"));
    match &case.refusal {
        Some(expected) if kind == expected.kind && error.to_string().contains(&expected.text) => None,
        _ => Some(format!("{}\n=> {kind}: {error}", case.text)),
    }
}

/// Compares the outputs of every run of a case, and then of all of them again after a reset of its state.
fn check(case: &Case, graph: Graph) -> Result {
    let mut runner = runner(graph, Limits::default())?;
    let run_count = case.outputs.first().ok_or("the case expects nothing")?.runs.len();
    for run in (0..run_count).chain(0..run_count) {
        if run == 0 {
            runner.reset_state();
        }
        let outputs = runner.run(case.inputs_of_run(run))?;
        for CaseTensor { name, runs } in &case.outputs {
            let found = &outputs[name.as_str()];
            if !agree(found, &runs[run]) {
                return Err(
                    format!("run {run} gave {name} = {} {:?}", found.info(), found.view().to_f64s()).into()
                );
            }
        }
    }
    Ok(())
}

/// Floats agree to the six decimals that cases are written with, and integers exactly.
fn agree(found: &Tensor, expected: &Tensor) -> bool {
    let dtype = found.info().dtype();
    let tolerance = if dtype.is_float() { 1e-6 } else { 0.0 };
    let is_near =
        |(found, expected): (f64, f64)| (found - expected).abs() <= tolerance * (1.0 + expected.abs());
    dtype == expected.info().dtype()
        && found.info().shape() == expected.info().shape()
        && found.view().to_f64s().into_iter().zip(expected.view().to_f64s()).all(is_near)
}

#[test]
fn every_operator_has_a_known_answer() {
    let tested: Vec<_> = valid_cases().flat_map(|case| case.operators).collect();
    let untested: Vec<_> =
        inferrite_tflite::operators().filter(|name| !tested.iter().any(|known| known == name)).collect();
    assert!(untested.is_empty(), "{untested:?}");
}

#[test]
fn the_manual_lists_exactly_the_operators() -> Result {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tflite.md"))?;
    let section =
        manual.split("\n## ").find(|section| section.starts_with("Operators")).ok_or("no section")?;
    let rows = section.lines().filter(|line| line.starts_with('|'));
    // Between backquotes lies every second piece.
    let mut listed: Vec<_> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
    let mut known: Vec<_> = inferrite_tflite::operators().collect();
    listed.sort_unstable();
    known.sort_unstable();
    assert_eq!(listed, known);
    Ok(())
}
