//! Starts the benchmarks, which are the Python scripts in `xtask/bench`.

use std::path::Path;

use anyhow::Result;
use xtask::{command, python_environment, run, target_dir};

use crate::needs::{self, Need, arm_cargo};

/// Runs a script in a Python environment that has the other engines.
pub fn script(name: &str, arguments: &[String]) -> Result<()> {
    script_in(&python_environment("bench", "xtask/bench/requirements.txt")?, name, arguments)
}

/// `cargo xtask bench-frames`, which needs OpenCV and none of the engines.
pub fn frames(arguments: &[String]) -> Result<()> {
    script_in(&python_environment("frames", "xtask/bench/frames-requirements.txt")?, "frames", arguments)
}

fn script_in(environment: &Path, name: &str, arguments: &[String]) -> Result<()> {
    let mut call = command(environment.join("python"), &format!("-B xtask/bench/{name}.py"));
    run(call.args(arguments).env("CARGO_TARGET_DIR", target_dir()))
}

/// `cargo xtask bench`: the race of models, or the benchmark of text generation that the first argument names.
/// Without arguments, both races.
pub fn race(arguments: &[String]) -> Result<()> {
    match arguments {
        [] => script("race", &[]).and_then(|()| script("generate", &[])),
        [first, options @ ..] if first == "generate" => script("generate", options),
        [first, options @ ..] if first == "generate-3b" => script("generate_3b", options),
        _ => script("race", arguments),
    }
}

/// `cargo xtask bench-arm`: builds the C library for aarch64, unless the arguments name one, and models its runs.
pub fn arm(mut arguments: Vec<String>) -> Result<()> {
    let has_option = |name: &str| arguments.iter().any(|argument| argument.split('=').next() == Some(name));
    if has_option("--help") || has_option("-h") {
        return script("arm_cost", &arguments);
    }
    let builds = !has_option("--library");
    // The guest loads the linker's C and C++ libraries, and QEMU's plugin is compiled for this machine.
    let mut needed = vec![Need::Qemu, Need::ArmLinker, Need::Cxx, Need::Llvm, Need::Python, Need::Micromamba];
    needed.extend(builds.then_some(Need::ArmRust));
    needs::require("modelling Arm cores", &needed)?;
    if builds {
        arguments.insert(0, format!("--library={}", build_arm_library()?));
    }
    script("arm_cost", &arguments)
}

fn build_arm_library() -> Result<String> {
    let mut build =
        arm_cargo("build", "--release -p inferrite-capi --message-format=json-render-diagnostics")?;
    // Names in the v0 scheme hold their generic arguments, which tells the kernels apart.
    build.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-Csymbol-mangling-version=v0");
    needs::build_library(build, "inferrite_c", ".so")
}
