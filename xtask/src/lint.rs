//! `cargo xtask lint`: formatting, lints and types for Rust and Python, and whether generated files are current.

use anyhow::Result;
use xtask::{cargo, command, python_environment, run, target_dir};

use crate::fuzz;
use crate::needs::{self, EVERYTHING, Need, arm_32_clippy, arm_cargo, built};

/// The benchmark's program for other Rust engines, which is not a member of the workspace. Clippy takes minutes on
/// those engines, so a job of its own in the GitHub workflow does that.
const RUST_ENGINES: &str = "--manifest-path xtask/bench/rust-engines/Cargo.toml";

/// What `cargo xtask install` builds, without the downloader, whose TLS library needs a C compiler for the target.
const FOR_BOARDS: &str = "-p inferrite-capi -p inferrite-cli -p inferrite-delegate \
                          --no-default-features --features generate,media,onnx,opencl,simd,tflite";

/// Clippy's arguments, which make every warning an error.
const DENY_WARNINGS: &str = "--all-targets -- -D warnings";

/// Runs the checks, quickest first, and stops at the first that fails.
pub fn lint() -> Result<()> {
    needs::require("linting", &[Need::Python, Need::ArmRust, Need::Arm32Rust])?;
    run(&mut cargo("fmt --all --check"))?;
    for manifest in [RUST_ENGINES, fuzz::MANIFEST] {
        run(&mut cargo(&format!("fmt {manifest} --check")))?;
    }

    let python = python_environment("lint", "xtask/lint-requirements.txt")?;
    run(&mut command(python.join("ruff"), "check --no-cache"))?;
    run(&mut command(python.join("ruff"), "format --no-cache --check"))?;
    run(command(python.join("mypy"), ".").env("MYPY_CACHE_DIR", target_dir().join("mypy")))?;

    run(&mut cargo(&format!("clippy {EVERYTHING} {DENY_WARNINGS}")))?;
    run(&mut arm_cargo("clippy", &format!("-p inferrite-kernels -p inferrite-simd {DENY_WARNINGS}"))?)?;
    run(&mut arm_32_clippy(&format!("{FOR_BOARDS} -- -D warnings"))?)?;
    run(cargo(&format!("clippy {} {DENY_WARNINGS}", fuzz::MANIFEST)).env("CARGO_TARGET_DIR", target_dir()))?;

    needs::build()?;
    ["codegen", "operators"].into_iter().try_for_each(|generator| run(&mut built(generator, "--check")))
}
