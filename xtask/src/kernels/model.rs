//! A loop's speed, by `llvm-mca`'s model of a core's pipelines. Caches are not modelled.

use anyhow::{Context, Result};
use xtask::{command, read, target_dir};

use super::listing::{Loop, llvm};

/// The time that the loop's multiplications would keep their pipelines busy, over the time that it takes.
pub fn share_of_peak(hot: &Loop, core: &str) -> Result<f64> {
    const PASSES: usize = 200;
    let figure = |code: Vec<&str>, label: &str| -> Result<f64> {
        let file = target_dir().join("hot-loop.s");
        std::fs::write(&file, code.join("\n") + "\n")?;
        let arguments =
            format!("--mtriple=aarch64 --mcpu={core} --iterations={PASSES} --all-views=false --summary-view");
        let report = read(command(llvm("mca"), &arguments).arg(file))?;
        let line =
            report.lines().find_map(|line| line.strip_prefix(label)).context("llvm-mca gave no summary")?;
        Ok(line.trim().parse()?)
    };
    let peak = figure(hot.multiplies().map(String::as_str).collect(), "Block RThroughput:")?;
    let cycles = figure(hot.code.iter().map(String::as_str).collect(), "Total Cycles:")?;
    Ok(peak * PASSES as f64 / cycles)
}
