use std::path::PathBuf;

use anyhow::{Result, ensure};
use inferrite::{Outputs, Tensor};
use inferrite_profiling::{Table, real_values};

use super::dump;
use crate::inputs::Inputs;
use crate::npy;
use crate::options::Options;
use crate::output::{Files, path_ending_in, print};
use crate::photo::{Batch, Ranking, RankingOptions};

#[derive(clap::Args)]
pub struct Arguments {
    /// Write the outputs to an .npz file, or a single one to an .npy file
    #[arg(long, short, value_name = "FILE", value_parser = path_ending_in(&["npz", "npy"]))]
    output: Option<PathBuf>,
    /// Write every intermediate tensor into a folder; implies --no-optimize
    #[arg(long, value_name = "FOLDER")]
    dump: Option<PathBuf>,
    /// Print a line of JSON for one photo too, as for several
    #[arg(long, conflicts_with_all = ["output", "dump"])]
    json: bool,
    #[command(flatten)]
    ranking: RankingOptions,
    #[command(flatten)]
    options: Options,
    /// More photos or folders of them, as after --input
    #[arg(value_name = "PHOTO", help_heading = None, value_hint = clap::ValueHint::AnyPath)]
    more_inputs: Vec<String>,
}

pub fn main(Arguments { output, dump, json, ranking, options, more_inputs }: &Arguments) -> Result<()> {
    let mut options = options.clone();
    options.no_optimize |= dump.is_some();
    options.inputs.extend_from_slice(more_inputs);
    let ranking = Ranking::new(ranking)?;
    let engine = options.open()?;
    if let Some(batch) = Batch::find(&options, engine.inputs(), *json)? {
        if output.is_some() || dump.is_some() {
            let message =
                "--output and --dump are for one photo; several get JSON lines on standard output\n";
            return Err(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, message).into());
        }
        return batch.run(&engine, ranking.as_ref());
    }
    let inputs = Inputs::read(&options, engine.graph())?;
    let (mut runner, mut files) = (engine.runner(), Files::sparing(options.paths(engine.inputs())));
    let outputs = match dump {
        Some(folder) => dump::run(&mut runner, &inputs, folder, &mut files)?,
        None => runner.run(inputs.named())?,
    };
    match output {
        Some(path) if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) => {
            ensure!(outputs.len() == 1, "the model has {} outputs, which need an .npz file", outputs.len());
            files.add(path, &npy::to_npy(&outputs[0].view())?)?;
        }
        Some(path) => files.add(path, &npy::to_npz(outputs.iter())?)?,
        None if ranking.is_none() => print(&summary(&outputs).to_string())?,
        None => {}
    }
    if let Some(ranking) = ranking {
        print(&ranking.tables(&outputs)?)?;
    }
    files.commit()
}

fn summary(outputs: &Outputs) -> Table {
    let mut table = Table::new(&["output", "type", ">min", ">max", ">argmax", "values"]);
    for (name, tensor) in outputs.iter() {
        table.row([name.into(), tensor.info().to_string()].into_iter().chain(statistics(tensor)));
    }
    table
}

fn statistics(tensor: &Tensor) -> [String; 4] {
    const SHOWN: usize = 6;

    let show = |value: f64| match value.abs() {
        _ if !tensor.info().is_real() => value.to_string(),
        0.0 | 1e-3..1e6 => format!("{value:.4}"),
        _ => format!("{value:.3e}"),
    };
    let values = real_values(&tensor.view());
    let least = values.clone().min_by(f64::total_cmp);
    // The first of equals.
    let greatest = values.clone().enumerate().min_by(|a, b| b.1.total_cmp(&a.1));
    let first = values.take(SHOWN).map(show).chain((tensor.info().elements() > SHOWN).then(|| "...".into()));
    [
        least.map(show).unwrap_or_default(),
        greatest.map(|(_, value)| show(value)).unwrap_or_default(),
        greatest.map(|(index, _)| index.to_string()).unwrap_or_default(),
        first.collect::<Vec<_>>().join(" "),
    ]
}
