//! The project's tasks: `cargo xtask --help` lists them.
//!
//! This program parses the command line and starts other programs. It depends on little, so that it builds fast.
//!
//! | Task | Where it lives |
//! |---|---|
//! | `test`, `ci` | `suites.rs`, with `needs.rs` for what a suite needs installed, `python.rs`, and `bindings.rs` for C |
//! | `install`, `pack` | `dist` |
//! | `lint`, `fuzz`, `kernels`, `mali` | The module of that name |
//! | `demo`, `codegen`, and the `conformance` suite | Programs of their own in this package, behind features |
//! | `bench`, `bench-layers`, `bench-steps`, `bench-delegate`, `bench-frames`, `bench-arm` | The Python scripts in `xtask/bench`, which `bench.rs` starts |

#![forbid(unsafe_code)]

mod bench;
mod bindings;
mod dist;
mod fuzz;
mod kernels;
mod lint;
mod mali;
mod needs;
mod python;
mod suites;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use suites::{IfUnavailable, Suite};
use xtask::{cargo, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Tasks for working on Inferrite")]
enum Task {
    /// Embed sentences with all-MiniLM-L6-v2, and print how alike they are
    Demo {
        /// Sentences of your own
        sentences: Vec<String>,
    },
    /// Build the C library, the command and the delegate for any system, and install them
    Install {
        /// The folder that gets bin, include, lib and share
        #[arg(long, value_name = "FOLDER")]
        prefix: PathBuf,
        #[command(flatten)]
        options: dist::BuildOptions,
    },
    /// Build the same files as `install`, and make an archive of them in target/dist
    Pack(dist::BuildOptions),
    /// Run the tests, and name those that need something installed. If CI is set, that is a failure
    Test {
        /// Run only these
        suites: Vec<Suite>,
    },
    /// Check formatting, lints, types and the generated files
    Lint,
    /// Lint, then run every test suite without skipping any
    Ci,
    /// Write the generated files: the format bindings, the C header and docs/operators.md
    Codegen {
        /// Write nothing, and fail if a file is out of date
        #[arg(long)]
        check: bool,
    },
    /// Search for files that make Inferrite crash, hang or allocate without bound
    #[command(subcommand)]
    Fuzz(fuzz::Fuzz),
    /// Check the hot loops' machine code for calls and spills
    Kernels,
    /// Compile the OpenCL product kernels for two Mali GPUs, and check that none spills registers
    Mali {
        /// OpenCL programs to check instead
        files: Vec<PathBuf>,
    },
    /// Time Inferrite beside LiteRT, ONNX Runtime, OpenVINO, tract and rten, and `generate` beside
    /// onnxruntime-genai and llama.cpp
    #[command(disable_help_flag = true)]
    Bench {
        /// Models and options: see `cargo xtask bench --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Time every operator of both formats beside the format's own engine
    #[command(disable_help_flag = true)]
    BenchLayers {
        /// Cases and options: see `cargo xtask bench-layers --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Time decoders, speech and recurrences, whose shapes change at every step, beside ONNX Runtime
    #[command(disable_help_flag = true)]
    BenchSteps {
        /// Jobs and options: see `cargo xtask bench-steps --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Time LiteRT with the delegate, beside `inferrite bench` and LiteRT alone
    #[command(disable_help_flag = true)]
    BenchDelegate {
        /// Models and options: see `cargo xtask bench-delegate --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Time camera frames on their way to an input, beside OpenCV
    #[command(disable_help_flag = true)]
    BenchFrames {
        /// Options: see `cargo xtask bench-frames --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Model the cycles of whole runs on Arm cores, beside LiteRT and ONNX Runtime
    #[command(disable_help_flag = true)]
    BenchArm {
        /// Models and options: see `cargo xtask bench-arm --help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { sentences } => {
            run(cargo("run --release --package xtask --bin demo --features demo --").args(sentences))
        }
        Task::Install { prefix, options } => dist::install(&options, &prefix),
        Task::Pack(options) => dist::pack(&options),
        Task::Test { suites } => {
            let in_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty());
            let are_required = in_ci || !suites.is_empty();
            suites::test(&suites, if are_required { IfUnavailable::Fail } else { IfUnavailable::Skip })
        }
        Task::Fuzz(fuzz) => fuzz.run(),
        Task::Kernels => kernels::check(),
        Task::Mali { files } => mali::check(files),
        Task::Lint => lint::lint(),
        Task::Ci => lint::lint().and_then(|()| suites::test(&[], IfUnavailable::Fail)),
        Task::Codegen { check } => {
            // The operator table needs the engine, which needs the bindings.
            for program in ["codegen --features codegen", "operators --features engine"] {
                run(cargo(&format!("run --package xtask --bin {program} --"))
                    .args(check.then_some("--check")))?;
            }
            Ok(())
        }
        Task::Bench { arguments } => bench::race(&arguments),
        Task::BenchLayers { arguments } => bench::script("layers", &arguments),
        Task::BenchSteps { arguments } => bench::script("steps", &arguments),
        Task::BenchDelegate { arguments } => bench::script("delegate", &arguments),
        Task::BenchFrames { arguments } => bench::frames(&arguments),
        Task::BenchArm { arguments } => bench::arm(arguments),
    }
}
