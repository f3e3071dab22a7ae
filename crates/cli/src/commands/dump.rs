//! `run --dump`: an `.npy` file for each tensor, and an index of them.

use std::path::Path;

use anyhow::{Context, Result};
use inferrite::{Observed, Outputs, Runner};
use serde_json::Value;

use super::json;
use crate::inputs::Inputs;
use crate::npy;
use crate::staged_files::StagedFiles;

/// Runs the model, and stages each tensor that a workload writes as a file in `folder`.
pub fn run(runner: &mut Runner, inputs: &Inputs, folder: &Path, files: &mut StagedFiles) -> Result<Outputs> {
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let mut index = Vec::new();
    // An observer cannot fail the run, so the first error is kept until that is over.
    let mut staged = Ok(());
    let outputs = runner.observe(inputs.named(), |observed| {
        if staged.is_ok() {
            staged = stage_tensor(&observed, index.len(), folder, files).map(|entry| index.push(entry));
        }
    })?;
    staged?;
    files.add(&folder.join("index.json"), &serde_json::to_vec_pretty(&index)?)?;
    Ok(outputs)
}

/// Stages the file of the tensor with this number, and gives its entry for the index.
fn stage_tensor(
    observed: &Observed<'_>,
    number: usize,
    folder: &Path,
    files: &mut StagedFiles,
) -> Result<Value> {
    let Observed { workload, value, tensor, .. } = observed;
    let file = file_name(number, value.name.as_deref().unwrap_or(workload.name()));
    files.add(&folder.join(&file), &npy::to_npy(tensor)?)?;
    let mut entry = json::tensor(value.name.as_deref(), tensor.info());
    entry["file"] = file.into();
    entry["layer"] = workload.name().into();
    entry["op"] = workload.op().into();
    Ok(entry)
}

/// The number keeps files apart and in order. The name comes from the model, so it loses every character that could
/// lead out of the folder.
fn file_name(number: usize, name: &str) -> String {
    /// Of a longer name the end is kept, which is its most specific part.
    const MAX_NAME_LENGTH: usize = 100;

    let harmless = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let name: String = name.chars().map(harmless).collect();
    format!("{number:04}_{}.npy", &name[name.len().saturating_sub(MAX_NAME_LENGTH)..])
}
