//! Checks the machine code of the products' innermost loops, and models their speed on Arm cores.

mod listing;
mod model;

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use listing::Loop;
use serde_json::Value;
use xtask::{cargo, read};

use crate::needs::arm_cargo;

/// Each core, and the multiplying instructions that it lacks.
const CORES: [(&str, &[&str]); 4] = [
    ("cortex-a55", &["smmla", "bfmmla"]),
    ("cortex-a76", &["smmla", "bfmmla"]),
    ("neoverse-n1", &["smmla", "bfmmla"]),
    ("neoverse-v1", &[]),
];

/// The share of the peak that the `f32` and 8-bit loops must reach on these cores.
const FLOOR: (f64, [&str; 2], [&str; 2]) = (0.85, ["fmla.4s", "sdot"], ["cortex-a76", "neoverse-n1"]);

pub fn check() -> Result<()> {
    // Names in the v0 scheme hold their generic arguments, which tells the kernels apart.
    let build = "--release -p inferrite-kernels --message-format=json-render-diagnostics -- -Csymbol-mangling-version=v0";
    let arm = hot_loops(arm_cargo("rustc", build)?)?;
    model(&arm)?;
    check_code("aarch64", &arm)?;
    if cfg!(target_arch = "x86_64") {
        check_code("x86-64", &hot_loops(cargo(&format!("rustc {build}")))?)?;
    }
    Ok(())
}

fn model(arm: &[Loop]) -> Result<()> {
    // Nearly all of a large product runs in the largest tile.
    let mut largest: BTreeMap<&str, &Loop> = BTreeMap::new();
    for hot in arm.iter().filter(|hot| hot.is_gemm()) {
        let known = largest.entry(&hot.multiply).or_insert(hot);
        if (hot.multiplies().count(), known.code.len()) > (known.multiplies().count(), hot.code.len()) {
            *known = hot;
        }
    }
    println!("\nShare of the peak multiply-add rate, as llvm-mca models it:\n");
    println!(
        "| Instruction | {} |\n|---|{}",
        CORES.map(|(core, _)| core).join(" | "),
        "---|".repeat(CORES.len())
    );
    let mut slow = Vec::new();
    for (multiply, hot) in largest {
        let mut cells = Vec::new();
        for (core, lacks) in CORES {
            let share = (!lacks.contains(&multiply)).then(|| model::share_of_peak(hot, core)).transpose()?;
            if share < Some(FLOOR.0) && FLOOR.1.contains(&multiply) && FLOOR.2.contains(&core) {
                slow.push(format!("{multiply} on {core}:\n{}", hot.code.join("\n")));
            }
            cells.push(share.map_or(String::new(), |share| format!("{:.0}%", 100.0 * share)));
        }
        println!("| `{multiply}` | {} |", cells.join(" | "));
    }
    ensure!(slow.is_empty(), "below {:.0}% of the peak: {}", 100.0 * FLOOR.0, slow.join("\n"));
    Ok(())
}

fn hot_loops(mut build: Command) -> Result<Vec<Loop>> {
    let library = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        (message["target"]["name"] == "inferrite_kernels").then_some(())?;
        Some(message["filenames"][0].as_str()?.to_owned())
    };
    let library = read(&mut build)?.lines().find_map(library).context("Cargo did not build the kernels")?;
    listing::hot_loops(&library)
}

fn check_code(architecture: &str, loops: &[Loop]) -> Result<()> {
    let gemm = loops.iter().filter(|hot| hot.is_gemm()).count();
    ensure!(gemm > 0 && gemm < loops.len(), "the products' loops were not found for {architecture}");
    let faults: Vec<_> =
        loops.iter().filter_map(|hot| Some(format!("{}\n    {}", hot.function, hot.fault()?))).collect();
    ensure!(
        faults.is_empty(),
        "{} hot loops for {architecture} call or spill:\n{}",
        faults.len(),
        faults.join("\n")
    );
    println!(
        "{architecture}: no call or spill in {gemm} matrix and {} straight depthwise loops",
        loops.len() - gemm
    );
    Ok(())
}
