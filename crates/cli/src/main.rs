//! The `inferrite` command.
//!
//! Each subcommand is a module of `commands`. They share the same steps:
//!
//! ```text
//! options ── local_model ──> Engine ─┐                      ┌─> answers, summary ──> output: the standard streams
//!    └────── inputs ───────> Inputs ─┴─> run, or timing ────┴─> tensor_files ──────> staged_files: whole or not at all
//!               ├─ tensor_files
//!               ├─ photo
//!               └─ recording
//! ```

#![deny(unsafe_code)]

#[cfg(feature = "media")]
mod answers;
mod ceilings;
mod commands;
mod help;
mod inputs;
#[cfg(feature = "generate")]
mod interruption;
mod local_model;
mod npy;
mod options;
mod output;
#[cfg(feature = "media")]
mod photo;
#[cfg(feature = "media")]
mod recording;
mod staged_files;
mod summary;
mod temporary;
mod tensor_files;
mod timing;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use commands::{bench, compare, devices, inspect, profile, run};

/// Runs, times and explains TFLite and ONNX models
#[derive(Parser)]
#[command(name = "inferrite", version, after_help = help::OVERVIEW)]
enum Command {
    /// Run a model on photos, a recording or tensors, and show its answer or write its outputs
    #[command(after_help = help::RUN)]
    Run(run::Arguments),
    /// Generate text with a language model, or hold a conversation with one
    #[cfg(feature = "generate")]
    #[command(after_help = help::GENERATE)]
    Generate(commands::generate::Arguments),
    /// Time whole runs of a model
    #[command(after_help = help::BENCH)]
    Bench(bench::Arguments),
    /// Time each layer of a model
    #[command(after_help = help::PROFILE)]
    Profile(profile::Arguments),
    /// Find the layer where two backends or precisions first differ
    #[command(after_help = help::COMPARE)]
    Compare(compare::Arguments),
    /// Show a model's inputs, outputs, memory and the backend of each layer
    #[command(after_help = help::INSPECT)]
    Inspect(inspect::Arguments),
    /// List the processors that models can run on
    Devices,
    /// Print the script that lets a shell complete these commands
    #[command(after_help = help::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::main(arguments),
        #[cfg(feature = "generate")]
        Command::Generate(arguments) => commands::generate::main(&arguments),
        Command::Bench(arguments) => bench::main(&arguments),
        Command::Profile(arguments) => profile::main(&arguments),
        Command::Compare(arguments) => compare::main(&arguments),
        Command::Inspect(arguments) => inspect::main(&arguments),
        Command::Devices => devices::main(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "inferrite", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Wrong usage that showed only after parsing gets clap's exit status too, which is 2.
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    output::note(&format!("error: {}", output::error_message(&error)));
    ExitCode::FAILURE
}
