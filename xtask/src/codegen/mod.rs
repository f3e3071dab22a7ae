//! Writes the generated files, or with `--check` fails if one is out of date.

#![forbid(unsafe_code)]

mod onnx;
mod tflite;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

/// Makes files: each one's path inside the repository, and its contents.
type Generator = fn() -> Result<Vec<(PathBuf, String)>>;

const GENERATORS: &[Generator] = &[onnx::generate, tflite::generate];

fn main() -> Result<()> {
    let check = std::env::args().any(|argument| argument == "--check");
    for generate in GENERATORS {
        for (path, contents) in generate()? {
            let file = xtask::root().join(&path);
            if fs::read_to_string(&file).is_ok_and(|old| old == contents) {
                continue;
            }
            ensure!(!check, "{} is out of date: run `cargo xtask codegen`", path.display());
            fs::write(&file, contents).with_context(|| format!("cannot write {}", path.display()))?;
            eprintln!("wrote {}", path.display());
        }
    }
    Ok(())
}
