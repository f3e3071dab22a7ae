//! The terminal, and files that appear whole or not at all.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use inferrite_profiling::printable;

use crate::temporary::Temporary;

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Writes lines to standard error, if that is possible.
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

/// Parses the path of a file to write. A name that promises another kind of file is a slip, which could cost a
/// model or a photo.
pub fn path_ending_in(extensions: &'static [&str]) -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(move |path| match path.extension() {
        Some(found) if !extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)) => {
            Err(format!("the name must end in .{}", extensions.join(" or .")))
        }
        _ => Ok(path),
    })
}

pub fn megabytes(bytes: usize) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}

/// Files that get their names together, once all are written. If this is dropped first, nothing has changed.
pub struct Files {
    /// The real paths of what the command reads or has staged.
    in_use: HashSet<PathBuf>,
    staged: Vec<(Temporary, PathBuf)>,
}

impl Files {
    /// None of them may replace one of `sources`.
    pub fn sparing<'a>(sources: impl Iterator<Item = &'a Path>) -> Self {
        Self { in_use: sources.flat_map(fs::canonicalize).collect(), staged: Vec::new() }
    }

    pub fn add(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        self.stage(path, contents).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn commit(self) -> Result<()> {
        Temporary::rename_all(&self.staged).map_err(|(path, error)| {
            anyhow::Error::new(error).context(format!("cannot write {}", path.display()))
        })
    }

    fn stage(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // A pipe or a device must be written to, not replaced.
            return Ok(fs::write(path, contents)?);
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        ensure!(self.in_use.insert(path.clone()), "this command also reads it, or writes it twice");
        let (temporary, mut file) = Temporary::create_in(folder)?;
        if let Some(existing) = existing {
            ensure!(!existing.permissions().readonly(), "it is read-only");
            file.set_permissions(existing.permissions())?;
        }
        file.write_all(contents)?;
        self.staged.push((temporary, path));
        Ok(())
    }
}
