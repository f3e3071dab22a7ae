//! Writes the generated files, or with `--check` fails if one is out of date.

#![forbid(unsafe_code)]

mod header;
mod onnx;
mod tflite;

use std::path::PathBuf;

use anyhow::Result;

/// Makes files: each one's path inside the repository, and its contents.
type Generator = fn() -> Result<Vec<(PathBuf, String)>>;

const GENERATORS: &[Generator] = &[header::generate, onnx::generate, tflite::generate];

fn main() -> Result<()> {
    for generate in GENERATORS {
        for (path, contents) in generate()? {
            xtask::write_generated(&path, &contents)?;
        }
    }
    Ok(())
}
