//! `run --dump`: an `.npy` file for each tensor, and an index of them.

use std::path::Path;

use anyhow::{Context, Result};
use inferrite::{Observed, Outputs, Runner};
use serde_json::json;

use super::inspect::tensor_json;
use crate::inputs::Inputs;
use crate::npy;
use crate::output::Files;

pub fn run(runner: &mut Runner, inputs: &Inputs, folder: &Path, files: &mut Files) -> Result<Outputs> {
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let mut index = Vec::new();
    let mut write = |Observed { workload, value, tensor, .. }: Observed<'_>| {
        let file = file_name(index.len(), value.name.as_deref().unwrap_or(workload.name()));
        files.add(&folder.join(&file), &npy::to_npy(&tensor)?)?;
        let mut entry =
            tensor_json(value.name.as_deref(), Some(tensor.info().element()), json!(**tensor.info().shape()));
        entry["file"] = file.into();
        entry["layer"] = workload.name().into();
        entry["op"] = workload.op().into();
        index.push(entry);
        anyhow::Ok(())
    };
    let mut written = Ok(());
    let outputs = runner.observe(inputs.named(), |observed| {
        if written.is_ok() {
            written = write(observed);
        }
    })?;
    written?;
    files.add(&folder.join("index.json"), &serde_json::to_vec_pretty(&index)?)?;
    Ok(outputs)
}

/// The number keeps files apart and in order. Of the name, only what cannot steer a path remains.
fn file_name(number: usize, name: &str) -> String {
    let harmless = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let name: String = name.chars().map(harmless).collect();
    format!("{number:04}_{}.npy", &name[name.len().saturating_sub(100)..])
}
