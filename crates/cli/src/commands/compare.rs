//! `inferrite compare`: runs a model on two engines, and finds the first layer where their tensors differ.

use anyhow::{Result, bail, ensure};
use inferrite::Precision;
use inferrite_profiling::{Comparison, Difference, Table, compare, short_name};
use serde_json::json;

use crate::inputs::Inputs;
use crate::options::{ModelOptions, backend_parser, note_absent_backends, precision_parser};
use crate::output::{print, print_json};

#[derive(clap::Args)]
pub struct Arguments {
    /// The backends that are trusted
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(default_value = "reference", value_parser = backend_parser())]
    against: Vec<String>,
    /// The precision that they run at
    #[arg(long, value_name = "PRECISION", default_value = "f32", value_parser = precision_parser())]
    against_precision: Precision,
    /// The relative error allowed [default: 0.001, or 0.1 after 16-bit or quantized arithmetic]
    #[arg(long, value_name = "ERROR", value_parser = parse_tolerance)]
    tolerance: Option<f64>,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: ModelOptions,
}

pub fn main(Arguments { against, against_precision, tolerance, json, options }: &Arguments) -> Result<()> {
    let model = options.find_model(against)?.load()?;
    let mut trusted_options = options.clone();
    trusted_options.engine.backends.clone_from(against);
    trusted_options.engine.precision = *against_precision;
    // Without fusion, the trusted engine has every tensor that the tested one can have.
    let trusted =
        trusted_options.engine.builder().fusion(false).build(&model).inspect(note_absent_backends)?;
    let tested = options.engine.builder().build(&model).inspect(note_absent_backends)?;
    let (_, comparison) = Inputs::try_generated(options, &model, |inputs| {
        Ok(compare(&tested, &trusted, &inputs.named(), *tolerance)?)
    })?;

    let first = comparison.first_beyond_tolerance();
    let worst = comparison.worst().filter(|worst| worst.error > 0.0);
    if *json {
        print_json(&json!({ "version": 1, "first": first, "worst": worst, "tensors": comparison.tensors }))?;
    } else {
        let first_line = match first {
            Some(first) => format!("first  {first}\n"),
            None => format!("all {} tensors agree within the tolerance\n", comparison.tensors.len()),
        };
        let worst_line = worst.map(|worst| format!("worst  {worst}\n")).unwrap_or_default();
        print(&format!("{}\n{first_line}{worst_line}", table(&comparison)))?;
    }
    match first {
        Some(first) => bail!("the results differ, first at {first}"),
        None => Ok(()),
    }
}

/// A row for each tensor, marked with `!` if it is beyond the tolerance.
fn table(comparison: &Comparison) -> Table {
    let mut table = Table::new(&["", ">error", ">largest", "op", "output", "backend", "layer"]);
    for difference @ Difference { error, largest, op, output, backend, layer, .. } in &comparison.tensors {
        let mark = if difference.is_beyond_tolerance() { "!" } else { "" };
        table.row([
            mark,
            &format!("{error:.2e}"),
            &format!("{largest:.2e}"),
            op,
            output,
            backend,
            &short_name(layer),
        ]);
    }
    table
}

fn parse_tolerance(text: &str) -> Result<f64> {
    let tolerance: f64 = text.parse()?;
    ensure!(tolerance >= 0.0, "it must be zero or more");
    Ok(tolerance)
}
