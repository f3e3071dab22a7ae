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
use inferrite_fuzz::onnx::Onnx;
use inferrite_fuzz::tflite::Tflite;
use inferrite_fuzz::{Dice, Editor};

const CAPPED: &str =
    r#"ulimit -c 0 && ulimit -v 3906250 && ulimit -t 10 && exec "$0" bench "$1" --seconds 0 --threads 1"#;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [inferrite, findings, copies, models @ ..] = &arguments[..] else {
        return Err("usage: damage INFERRITE FINDINGS COPIES MODEL...".into());
    };
    let copies: usize = copies.parse()?;
    let mut totals = [0; 3];
    for (position, model) in models.iter().enumerate() {
        let (file, name) = (fs::read(model)?, Path::new(model).file_name().ok_or("no file name")?.display());
        let mut editor: Box<dyn Editor> = if inferrite_tflite::is_tflite(&file) {
            Box::new(Tflite::default())
        } else {
            Box::new(Onnx::default())
        };
        let (structure, mut counts) = (between(editor.weights(&file), file.len()), [0; 3]);
        for copy in (position..copies).step_by(models.len()) {
            let dice = &mut Dice::new(copy as u64);
            let edited = dice.one_in(2).then(|| editor.edit(&file, dice)).flatten();
            let path = Path::new(findings).join(format!("{copy}-{name}"));
            fs::write(&path, edited.unwrap_or_else(|| corrupt(file.clone(), &structure, dice)))?;
            let run = Command::new("sh")
                .args(["-c", CAPPED, inferrite])
                .arg(&path)
                .stdout(Stdio::null())
                .output()?;
            let message = String::from_utf8_lossy(&run.stderr);
            match run.status.code() {
                Some(0) => counts[0] += 1,
                Some(1) if message.contains("error: ") => counts[1] += 1,
                _ => {
                    counts[2] += 1;
                    println!("{}: {}\n{message}", path.display(), run.status);
                    continue;
                }
            }
            fs::remove_file(path)?;
        }
        println!("{name}: {}", summary(counts));
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    println!("In all: {}", summary(totals));
    if totals[2] == 0 { Ok(()) } else { Err("some copies gave neither a result nor an error".into()) }
}

fn summary([results, errors, faults]: [usize; 3]) -> String {
    format!("{results} results, {errors} errors, {faults} faults")
}

/// The positions that lie in none of the ranges.
fn between(ranges: Vec<Range<usize>>, len: usize) -> Vec<usize> {
    let mut outside = vec![true; len];
    ranges.into_iter().for_each(|range| outside[range].fill(false));
    (0..len).filter(|&at| outside[at]).collect()
}

/// Damages raw bytes: one place in ten is anywhere, and the others are in the structure.
fn corrupt(mut file: Vec<u8>, structure: &[usize], dice: &mut Dice) -> Vec<u8> {
    let cut = dice.one_in(16).then(|| dice.below(file.len()));
    for _ in 0..=dice.below(4) {
        let at = dice.pick(structure).filter(|_| !dice.one_in(10)).map_or(dice.below(file.len()), |&at| at);
        let (word, end) = (at & !3, file.len());
        match dice.below(8) {
            0..=2 => file[at] ^= 1 << dice.below(8),
            3 | 4 => file[at] = dice.below(256) as u8,
            5 | 6 => _ = dice.edit_element(DataType::I32, &mut file[word..end.min(word + 4)]),
            _ => file[at..end.min(at + dice.below(32))].fill(0),
        }
    }
    file.truncate(cut.unwrap_or(usize::MAX));
    file
}
