//! Text for standard output and standard error.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use inferrite_profiling::printable;

/// Whether anyone still reads standard output. A reader may leave early, as `head` does, which is no error.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Present,
    Gone,
}

/// Writes to standard output.
pub fn print(text: &str) -> Result<()> {
    print_to_reader(text).map(drop)
}

/// Like [`print()`], for a caller that can stop working once nobody reads.
pub fn print_to_reader(text: &str) -> Result<Reader> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(Reader::Present),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Reader::Gone),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Writes lines to standard error, without the control characters that a model's names may hold. If that fails,
/// there is nowhere to report it.
pub fn note(text: &str) {
    for line in text.lines() {
        _ = writeln!(io::stderr(), "{}", printable(line));
    }
}

/// An error and its causes, on one line.
///
/// The command's own errors name only their place, and leave the rest to their causes. Those of Inferrite's
/// libraries include their causes' messages already, which must not be printed twice.
pub fn error_message(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

pub fn megabytes(bytes: usize) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}
