//! The terminal, and files that appear whole or not at all.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use inferrite_profiling::printable;
use tempfile::NamedTempFile;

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

pub fn megabytes(bytes: usize) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}

/// Files that get their names together, once all are written. If this is dropped first, nothing has changed.
#[derive(Default)]
pub struct Files {
    staged: Vec<(tempfile::TempPath, PathBuf)>,
}

impl Files {
    pub fn add(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        self.stage(path, contents).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn commit(self) -> Result<()> {
        self.staged.into_iter().try_for_each(|(file, path)| {
            file.persist(&path)
                .map_err(|failure| failure.error)
                .with_context(|| format!("cannot write {}", path.display()))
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
        // `File::create_new` gives the usual permissions, where a temporary file would be private.
        let mut file: NamedTempFile =
            tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.write_all(contents)?;
        self.staged.push((file.into_temp_path(), path));
        Ok(())
    }
}
