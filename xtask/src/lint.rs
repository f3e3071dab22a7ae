//! The checks that run no tests.

use anyhow::{Result, bail};
use xtask::{cargo, command, python_environment, run, target_dir};

use crate::fuzz;
use crate::needs::{self, EVERYTHING, Need, arm_cargo, built};

/// The benchmark's program for other Rust engines, which is no member of the workspace. Clippy takes minutes on
/// those engines, so a job of its own in the GitHub workflow does that.
const RUST_ENGINES: &str = "--manifest-path xtask/bench/rust-engines/Cargo.toml";
const STRICTLY: &str = "--all-targets -- -D warnings";

pub fn lint() -> Result<()> {
    for need in [Need::Python, Need::ArmRust] {
        if let Some(line) = need.missing()? {
            bail!("linting needs: {line}");
        }
    }
    run(&mut cargo("fmt --all --check"))?;
    for outsider in [RUST_ENGINES, fuzz::MANIFEST] {
        run(&mut cargo(&format!("fmt {outsider} --check")))?;
    }

    let python = python_environment("lint", "xtask/lint-requirements.txt")?;
    run(&mut command(python.join("ruff"), "check --no-cache"))?;
    run(&mut command(python.join("ruff"), "format --no-cache --check"))?;
    run(command(python.join("mypy"), ".").env("MYPY_CACHE_DIR", target_dir().join("mypy")))?;

    run(&mut cargo(&format!("clippy {EVERYTHING} {STRICTLY}")))?;
    run(&mut arm_cargo("clippy", &format!("-p inferrite-kernels -p inferrite-simd {STRICTLY}"))?)?;
    run(cargo(&format!("clippy {} {STRICTLY}", fuzz::MANIFEST)).env("CARGO_TARGET_DIR", target_dir()))?;

    needs::build()?;
    ["codegen", "operators"].into_iter().try_for_each(|generator| run(&mut built(generator, "--check")))
}
