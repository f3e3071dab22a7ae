//! `cargo xtask kernels`: checks the machine code of the products' innermost loops.
//!
//! A kernel loses much of its speed, and no test fails, if the compiler stops inlining an intrinsic or runs out of
//! registers. So this builds `inferrite-kernels` for release, finds the loops in its disassembly ([`listing`]),
//! and fails if one calls a function or spills.

mod listing;

use anyhow::{Result, ensure};
use listing::HotLoop;
use xtask::cargo;

use crate::needs::{self, Need, arm_cargo};

pub fn check() -> Result<()> {
    needs::require("checking the kernels", &[Need::Llvm, Need::ArmRust])?;
    // Names in the v0 scheme hold their generic arguments, which tells the kernels apart.
    let arguments = "--release -p inferrite-kernels --message-format=json-render-diagnostics \
        -- -Csymbol-mangling-version=v0";
    let mut builds = vec![("aarch64", arm_cargo("rustc", arguments)?)];
    if cfg!(target_arch = "x86_64") {
        builds.push(("x86-64", cargo(&format!("rustc {arguments}"))));
    }
    for (architecture, build) in builds {
        let library = needs::build_library(build, "inferrite_kernels", ".rlib")?;
        check_no_calls_or_spills(architecture, &listing::hot_loops(&library)?)?;
    }
    Ok(())
}

fn check_no_calls_or_spills(architecture: &str, loops: &[HotLoop]) -> Result<()> {
    let gemm = loops.iter().filter(|hot| hot.is_gemm()).count();
    let others = loops.len() - gemm;
    ensure!(gemm > 0 && others > 0, "the products' loops were not found for {architecture}");
    let describe = |hot: &HotLoop| Some(format!("{}\n    {}", hot.function, hot.call_or_spill()?));
    let faults: Vec<_> = loops.iter().filter_map(describe).collect();
    ensure!(
        faults.is_empty(),
        "{} hot loops for {architecture} call or spill:\n{}",
        faults.len(),
        faults.join("\n")
    );
    println!("{architecture}: no call or spill in {gemm} matrix loops and {others} other straight ones");
    Ok(())
}
