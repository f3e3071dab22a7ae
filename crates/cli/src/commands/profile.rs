//! `inferrite profile`: the time of each layer, beside the most that the machine could do.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::ceilings;
use crate::inputs::Inputs;
use crate::options::{ModelOptions, parse_seconds};
use crate::output::{print, print_json};
use crate::staged_files::{StagedFiles, path_ending_in};
use crate::timing::{install_profiler, record_profile};

/// The runs in a trace: the first, cold one, and enough warm ones to see what repeats.
const TRACED_RUNS: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// What a row of the table stands for
    #[arg(long, value_enum, default_value = "layer")]
    by: Grouping,
    /// List the slowest layers first, and not in the order in which they run
    #[arg(long)]
    sort: bool,
    /// How long to keep running
    #[arg(long, value_name = "S", default_value = "1", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
    /// Write a Chrome trace, which ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write a web page with the timeline, a roofline plot and a sortable table
    #[arg(long, value_name = "FILE", value_parser = path_ending_in(&["html", "htm"]))]
    html: Option<PathBuf>,
    #[command(flatten)]
    options: ModelOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Grouping {
    Layer,
    #[value(alias = "op")]
    Operator,
}

pub fn main(Arguments { by, sort, seconds, json, trace, html, options }: &Arguments) -> Result<()> {
    let profiler = install_profiler()?;
    let (model, engine) = options.open()?;
    let (_, profile) = Inputs::try_generated(options, &model, |inputs| {
        record_profile(&profiler, &engine, inputs, *seconds)
    })?;
    let ceilings = ceilings::measure(options, engine.threads(), &profile.report(&[]))?;

    let mut files = StagedFiles::new(options.files_read(&model));
    if let Some(path) = trace {
        files.add(path, &serde_json::to_vec(&profile.chrome_trace(TRACED_RUNS))?)?;
    }
    if let Some(path) = html {
        let title = options.model.file_name().unwrap_or_default().to_string_lossy();
        files.add(path, profile.html(&title, &ceilings).as_bytes())?;
    }
    let mut report = profile.report(&ceilings);
    if *sort {
        report.layers.sort_by(|a, b| b.cost.time_ms.total_cmp(&a.cost.time_ms));
    }
    if *json {
        print_json(&report)?;
    } else {
        let table = match by {
            Grouping::Layer => report.layer_table(),
            Grouping::Operator => report.operator_table(),
        };
        print(&format!("{table}\n{}", report.summary()))?;
    }
    files.commit()
}
