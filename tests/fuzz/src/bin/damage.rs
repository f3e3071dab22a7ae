//! Runs damaged copies of real models: `damage INFERRITE FINDINGS COPIES MODEL...`.
//!
//! Each copy goes through `inferrite bench`, which makes up inputs and runs it at least nine times. The limits are
//! the default ones, and the process may have 4 GB of address space and 10 s of CPU time. A copy that gives
//! neither a result nor an error is kept in the folder `FINDINGS`.

use std::error::Error;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};

use inferrite_core::DataType;
use inferrite_fuzz::onnx::OnnxMutator;
use inferrite_fuzz::tflite::TfliteMutator;
use inferrite_fuzz::{FuzzRng, Mutator};

/// The shell script that runs a copy, with `$0` the command and `$1` the file. It allows no core dump.
const RUN_WITH_LIMITS: &str =
    r#"ulimit -c 0 && ulimit -v 3906250 && ulimit -t 10 && exec "$0" bench "$1" --seconds 0 --threads 1"#;

/// How running a copy ended.
#[derive(Clone, Copy, PartialEq)]
enum CopyOutcome {
    Result,
    /// A proper error message, with exit status 1.
    Error,
    /// Anything else: a panic, a signal, or being stopped at a limit.
    Fault,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [inferrite, findings, copies, models @ ..] = &arguments[..] else {
        return Err("usage: damage INFERRITE FINDINGS COPIES MODEL...".into());
    };
    let copies: usize = copies.parse()?;
    let mut all_outcomes = Vec::new();
    for (position, model) in models.iter().enumerate() {
        let file = fs::read(model)?;
        let name = Path::new(model).file_name().ok_or("no file name")?.display();
        let mut mutator: Box<dyn Mutator> = if inferrite_tflite::is_tflite(&file) {
            Box::new(TfliteMutator::default())
        } else {
            Box::new(OnnxMutator::default())
        };
        let structure = positions_outside(mutator.weights(&file), file.len());
        let mut outcomes = Vec::new();
        // The models take turns at the copies' numbers, each of which is also its copy's seed.
        for copy in (position..copies).step_by(models.len()) {
            let rng = &mut FuzzRng::new(copy as u64);
            let mutated = if rng.one_in(2) { mutator.mutate(&file, rng) } else { None };
            let path = Path::new(findings).join(format!("{copy}-{name}"));
            fs::write(&path, mutated.unwrap_or_else(|| corrupt(file.clone(), &structure, rng)))?;
            let outcome = run(inferrite, &path)?;
            if outcome != CopyOutcome::Fault {
                fs::remove_file(path)?;
            }
            outcomes.push(outcome);
        }
        println!("{name}: {}", summary(&outcomes));
        all_outcomes.extend(outcomes);
    }
    println!("In all: {}", summary(&all_outcomes));
    if all_outcomes.contains(&CopyOutcome::Fault) {
        return Err("some copies gave neither a result nor an error".into());
    }
    Ok(())
}

/// Runs a model with the command `inferrite`, and prints what a fault left on standard error.
fn run(inferrite: &str, model: &Path) -> std::io::Result<CopyOutcome> {
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", RUN_WITH_LIMITS, inferrite]).arg(model).stdout(Stdio::null()).output()?;
    let message = String::from_utf8_lossy(&output.stderr);
    Ok(match output.status.code() {
        Some(0) => CopyOutcome::Result,
        Some(1) if message.contains("error: ") => CopyOutcome::Error,
        _ => {
            println!("{}: {}\n{message}", model.display(), output.status);
            CopyOutcome::Fault
        }
    })
}

fn summary(outcomes: &[CopyOutcome]) -> String {
    let count = |wanted| outcomes.iter().filter(|&&outcome| outcome == wanted).count();
    let results = count(CopyOutcome::Result);
    let errors = count(CopyOutcome::Error);
    let faults = count(CopyOutcome::Fault);
    format!("{results} results, {errors} errors, {faults} faults")
}

/// The positions below `len` that lie in none of the ranges.
fn positions_outside(ranges: Vec<Range<usize>>, len: usize) -> Vec<usize> {
    let mut outside = vec![true; len];
    ranges.into_iter().for_each(|range| outside[range].fill(false));
    (0..len).filter(|&at| outside[at]).collect()
}

/// Damages raw bytes in one to four places, and now and then cuts the file short.
///
/// Most of a model is weights, where damage tests little. So nine places in ten are taken from `structure`, the
/// positions of all other bytes.
fn corrupt(mut file: Vec<u8>, structure: &[usize], rng: &mut FuzzRng) -> Vec<u8> {
    let len = file.len();
    let new_len = if rng.one_in(16) { rng.below(len) } else { len };
    for _ in 0..=rng.below(4) {
        let at = match rng.pick(structure) {
            Some(&at) if !rng.one_in(10) => at,
            _ => rng.below(len),
        };
        let word = at - at % 4;
        match rng.below(8) {
            0..=2 => file[at] ^= 1 << rng.below(8),
            3 | 4 => file[at] = rng.below(256) as u8,
            5 | 6 => _ = rng.mutate_element(DataType::I32, &mut file[word..len.min(word + 4)]),
            _ => file[at..len.min(at + rng.below(32))].fill(0),
        }
    }
    file.truncate(new_len);
    file
}
