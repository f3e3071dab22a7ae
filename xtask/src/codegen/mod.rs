//! Writes the generated files, or with `--check` fails if one is out of date.
//!
//! They are checked in, so that building Inferrite needs no schema compiler. docs/operators.md is written by
//! another program (`../operators`), since that one needs the engine, which needs these files.

#![forbid(unsafe_code)]

mod header;
mod onnx;
mod tflite;

use anyhow::Result;

/// A file that is checked in, but made from another.
struct GeneratedFile {
    /// Relative to the repository's top folder.
    path: &'static str,
    contents: String,
}

fn main() -> Result<()> {
    for generate in [header::generate, onnx::generate, tflite::generate, tflite::generate_for_metadata] {
        let GeneratedFile { path, contents } = generate()?;
        xtask::write_generated(path.as_ref(), &contents)?;
    }
    Ok(())
}
