//! `cargo xtask kernels`: checks the machine code of the products' innermost loops.
//!
//! A kernel loses much of its speed, and no test fails, if the compiler stops inlining an intrinsic or runs out of
//! registers. So this builds `inferrite-kernels` for release, finds the loops in its disassembly ([`listing`]),
//! and fails if one calls a function or spills. It also models their speed on Arm cores ([`model`]).

mod listing;
mod model;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use listing::HotLoop;
use xtask::{cargo, read};

use crate::needs::arm_cargo;

pub fn check() -> Result<()> {
    // Names in the v0 scheme hold their generic arguments, which tells the kernels apart.
    let build = "--release -p inferrite-kernels --message-format=json-render-diagnostics \
        -- -Csymbol-mangling-version=v0";
    let arm_loops = build_and_find_loops(arm_cargo("rustc", build)?)?;
    model::check_speed(&arm_loops)?;
    check_no_calls_or_spills("aarch64", &arm_loops)?;
    if cfg!(target_arch = "x86_64") {
        check_no_calls_or_spills("x86-64", &build_and_find_loops(cargo(&format!("rustc {build}")))?)?;
    }
    Ok(())
}

fn build_and_find_loops(mut build: Command) -> Result<Vec<HotLoop>> {
    let library =
        read(&mut build)?.lines().find_map(kernels_library).context("Cargo did not build the kernels")?;
    listing::hot_loops(&library)
}

/// The path of the kernels' library, if this is Cargo's message that it has been built.
fn kernels_library(message: &str) -> Option<String> {
    let message: serde_json::Value = serde_json::from_str(message).ok()?;
    if message["target"]["name"] != "inferrite_kernels" {
        return None;
    }
    message["filenames"][0].as_str().map(str::to_owned)
}

fn check_no_calls_or_spills(architecture: &str, loops: &[HotLoop]) -> Result<()> {
    let gemm = loops.iter().filter(|hot| hot.is_gemm()).count();
    let depthwise = loops.len() - gemm;
    ensure!(gemm > 0 && depthwise > 0, "the products' loops were not found for {architecture}");
    let describe = |hot: &HotLoop| Some(format!("{}\n    {}", hot.function, hot.call_or_spill()?));
    let faults: Vec<_> = loops.iter().filter_map(describe).collect();
    ensure!(
        faults.is_empty(),
        "{} hot loops for {architecture} call or spill:\n{}",
        faults.len(),
        faults.join("\n")
    );
    println!("{architecture}: no call or spill in {gemm} matrix and {depthwise} straight depthwise loops");
    Ok(())
}
