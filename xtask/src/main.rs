//! The project's tasks: `cargo xtask --help` lists them.

#![forbid(unsafe_code)]

use anyhow::Result;
use clap::Parser;
use xtask::{cargo, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Tasks for working on Inferrite")]
enum Task {
    /// Write the generated files
    Codegen {
        /// Write nothing, and fail if a file is out of date
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Codegen { check } => {
            run(cargo("run --package xtask --bin codegen --features codegen --")
                .args(check.then_some("--check")))
        }
    }
}
