//! Output files that appear whole or not at all.
//!
//! Each is written under a temporary name in its final folder, and all are renamed once the command has succeeded.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::temporary::{PendingRename, TemporaryFile, rename_all};

/// Files that get their names together, in [`Self::commit`]. If this is dropped first, nothing has changed.
pub struct StagedFiles {
    /// The real paths of what the command reads or has staged.
    in_use: HashSet<PathBuf>,
    staged: Vec<PendingRename>,
}

impl StagedFiles {
    /// `protected` are the files that the command reads, which no output may replace.
    pub fn new<'a>(protected: impl Iterator<Item = &'a Path>) -> Self {
        Self { in_use: protected.flat_map(fs::canonicalize).collect(), staged: Vec::new() }
    }

    pub fn add(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        self.stage(path, contents).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn commit(self) -> Result<()> {
        rename_all(&self.staged)
    }

    fn stage(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // A pipe or a device must be written to, not replaced.
            return Ok(fs::write(path, contents)?);
        }
        // Of a symbolic link, it is the target that is replaced.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        ensure!(self.in_use.insert(path.clone()), "this command also reads it, or writes it twice");
        let (temporary, mut file) = TemporaryFile::create_in(folder)?;
        if let Some(existing) = existing {
            ensure!(!existing.permissions().readonly(), "it is read-only");
            file.set_permissions(existing.permissions())?;
        }
        file.write_all(contents)?;
        self.staged.push(PendingRename { from: temporary, to: path });
        Ok(())
    }
}

/// Parses the path of a file to write, which must have one of these extensions or none. Another extension is
/// probably a slip, which could overwrite a model or a photo.
pub fn path_ending_in(extensions: &'static [&str]) -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(move |path| match path.extension() {
        Some(found) if !extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)) => {
            Err(format!("the name must end in .{}", extensions.join(" or .")))
        }
        _ => Ok(path),
    })
}
