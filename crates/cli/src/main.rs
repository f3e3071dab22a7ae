//! The `inferrite` command.

#![forbid(unsafe_code)]

mod ceilings;
mod commands;
mod inputs;
mod npy;
mod options;
mod output;
mod source;
mod timing;

use std::process::ExitCode;

use clap::Parser;
use commands::{bench, compare, devices, inspect, profile, run};

/// Runs, times and explains TFLite and ONNX models
#[derive(Parser)]
#[command(name = "inferrite", version)]
enum Command {
    /// Run a model once, and write or summarise its outputs
    Run(run::Arguments),
    /// Time whole runs of a model
    Bench(bench::Arguments),
    /// Time each layer of a model
    Profile(profile::Arguments),
    /// Find the layer where two backends or precisions part
    Compare(compare::Arguments),
    /// Show a model's inputs, outputs, memory and the backend of each layer
    Inspect(inspect::Arguments),
    /// List the processors that models can run on
    Devices,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Profile(arguments) => profile::main(&arguments),
        Command::Compare(arguments) => compare::main(&arguments),
        Command::Inspect(arguments) => inspect::main(&arguments),
        Command::Devices => devices::main(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    output::note(&format!("error: {error:#}"));
    ExitCode::FAILURE
}
