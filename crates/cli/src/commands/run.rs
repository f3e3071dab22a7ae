//! `inferrite run`: runs a model on real inputs, and writes, summarises or ranks its outputs.

use std::path::PathBuf;

use anyhow::Result;
use inferrite::{Outputs, Tensor};
use inferrite_profiling::{Table, real_values};

use super::dump;
use crate::inputs::Inputs;
use crate::options::{ModelOptions, usage_error};
use crate::output::print;
use crate::photo::{PhotoSet, Ranking, RankingOptions};
use crate::staged_files::StagedFiles;
use crate::tensor_files::OutputFiles;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    output: OutputFiles,
    /// Write every intermediate tensor into a folder; implies --no-optimize
    #[arg(long, value_name = "FOLDER")]
    dump: Option<PathBuf>,
    /// Print a line of JSON for one photo too, as for several
    #[arg(long, conflicts_with_all = ["output", "dump"])]
    json: bool,
    #[command(flatten)]
    ranking: RankingOptions,
    #[command(flatten)]
    options: ModelOptions,
    /// More photos or folders of them, as after --input
    #[arg(value_name = "PHOTO", help_heading = None, value_hint = clap::ValueHint::AnyPath)]
    more_inputs: Vec<String>,
}

pub fn main(Arguments { output, dump, json, ranking, options, more_inputs }: &Arguments) -> Result<()> {
    let mut options = options.clone();
    options.engine.no_optimize |= dump.is_some();
    options.inputs.extend_from_slice(more_inputs);
    let ranking = Ranking::new(ranking)?;
    let (model, engine) = options.open()?;
    if let Some(photos) = PhotoSet::find(&options, engine.inputs(), *json)? {
        if !output.is_empty() || dump.is_some() {
            return Err(usage_error(
                "--output and --dump are for one photo; several get JSON lines on standard output",
            ));
        }
        return photos.run(&model, &engine, ranking.as_ref());
    }

    output.check(engine.outputs())?;
    let inputs = Inputs::read(&options, &model)?;
    let mut runner = engine.runner();
    let mut files = StagedFiles::new(options.files_read(engine.inputs()));
    let outputs = match dump {
        Some(folder) => dump::run(&mut runner, &inputs, folder, &mut files)?,
        None => runner.run(inputs.named())?,
    };
    output.stage(outputs.iter(), &mut files)?;
    if let Some(ranking) = ranking {
        print(&ranking.tables(&outputs)?)?;
    } else if output.is_empty() {
        print(&summary(&outputs).to_string())?;
    }
    files.commit()
}

fn summary(outputs: &Outputs) -> Table {
    let mut table = Table::new(&["output", "type", ">min", ">max", ">argmax", "values"]);
    for (name, tensor) in outputs.iter() {
        table.row(summary_row(name, tensor));
    }
    table
}

/// The cells under the headings of [`summary`]. Quantized values are shown as the real numbers that they stand for.
fn summary_row(name: &str, tensor: &Tensor) -> impl IntoIterator<Item = String> {
    const SHOWN_VALUES: usize = 6;

    let show = |value: f64| match value.abs() {
        _ if !tensor.info().is_real() => value.to_string(),
        0.0 | 1e-3..1e6 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    };
    let values = real_values(&tensor.view());
    let least = values.clone().min_by(f64::total_cmp);
    // Of equal values an argmax is the first, which `min_by` gives and `max_by` does not.
    let greatest = values.clone().enumerate().min_by(|(_, a), (_, b)| b.total_cmp(a));
    let mut first_values: Vec<_> = values.take(SHOWN_VALUES).map(show).collect();
    if tensor.info().elements() > SHOWN_VALUES {
        first_values.push("...".into());
    }
    [
        name.into(),
        tensor.info().to_string(),
        least.map(show).unwrap_or_default(),
        greatest.map(|(_, value)| show(value)).unwrap_or_default(),
        greatest.map(|(index, _)| index.to_string()).unwrap_or_default(),
        first_values.join(" "),
    ]
}
