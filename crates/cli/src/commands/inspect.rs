//! `inferrite inspect`: a model's inputs, outputs and metadata, and the workloads that it becomes for one set of
//! shapes.

use std::collections::BTreeMap;

use anyhow::Result;
use inferrite::{Description, Engine, Model, Port};
use inferrite_profiling::{Table, short_name};
use serde_json::Value;

use super::{dot, json};
use crate::inputs::Inputs;
use crate::options::{ModelOptions, running_backends};
use crate::output::{megabytes, print, print_json};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print the rewritten graph for Graphviz, coloured by backend
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    #[command(flatten)]
    options: ModelOptions,
}

pub fn main(Arguments { json, dot, options }: &Arguments) -> Result<()> {
    let file = options.find_model(&[])?;
    if !dot && let Some(models) = file.models_to_choose_from()? {
        return list_models(&models, *json);
    }
    let (model, engine) = options.open_file(&file)?;
    let metadata = ShownMetadata::of(&model, options);
    let description = match Inputs::try_generated(options, &model, |inputs| describe(&engine, inputs)) {
        Ok((_, description)) => description,
        Err(error) => {
            // Someone whose shapes do not fit needs the declared ones most of all.
            if !json && !dot {
                print(&format!("{}\n{}", port_table(&engine), metadata.text))?;
            }
            return Err(error);
        }
    };
    if *json {
        print_json(&json::model(&engine, &description, metadata.json))
    } else if *dot {
        print(&dot::draw(&description, &running_backends(&engine)))
    } else {
        let ports = port_table(&engine);
        print(&format!("{ports}\n{}{}\n{}", metadata.text, layer_table(&description), totals(&description)))
    }
}

fn list_models(models: &[String], as_json: bool) -> Result<()> {
    if as_json {
        return print_json(&serde_json::json!({ "version": 1, "models": models }));
    }
    let mut table = Table::new(&["models in the bundle, of which --model NAME chooses one"]);
    models.iter().for_each(|model| table.row([model]));
    print(&table.to_string())
}

/// A model's metadata in both forms, which are empty and null if it cannot be read.
#[derive(Default)]
struct ShownMetadata {
    text: String,
    json: Value,
}

impl ShownMetadata {
    #[cfg(feature = "media")]
    fn of(model: &Model, options: &ModelOptions) -> Self {
        use crate::output::{error_message, note};

        match options.metadata(model) {
            Ok(metadata) => {
                metadata.notes.iter().for_each(|text| note(&format!("note: the model's metadata: {text}")));
                Self {
                    text: super::metadata_table::text(&metadata, model),
                    json: serde_json::json!(metadata),
                }
            }
            // The rest of the model is worth seeing all the same.
            Err(error) => {
                note(&format!("note: {}", error_message(&error)));
                Self::default()
            }
        }
    }

    #[cfg(not(feature = "media"))]
    fn of(_: &Model, _: &ModelOptions) -> Self {
        Self::default()
    }
}

fn describe(engine: &Engine, inputs: &Inputs) -> Result<Description> {
    // Only a run takes optional inputs.
    if inputs.has_optional {
        return Ok(engine.runner().describe(inputs.named())?);
    }
    let infos: Vec<_> = inputs.views().iter().map(|view| view.info().clone()).collect();
    let description = engine.describe(&infos)?;
    // Where shapes or branches depend on values, only a run shows the rest.
    Ok(if description.complete { description } else { engine.runner().describe(inputs.named())? })
}

fn port_table(engine: &Engine) -> Table {
    let mut table = Table::new(&["", "name", "type"]);
    let mut row = |role: &str, port: &Port| table.row([role, &port.name, &port.to_string()]);
    engine.inputs().iter().for_each(|port| row("input", port));
    engine.graph().optional_inputs().iter().for_each(|input| row("optional", &input.port));
    engine.outputs().iter().for_each(|port| row("output", port));
    table
}

fn layer_table(description: &Description) -> Table {
    let mut headings = vec![">#", "op", "output", "backend", "algorithm", "layer"];
    if description.workloads.iter().any(|workload| !workload.declined.is_empty()) {
        headings.push("declined by");
    }
    let mut table = Table::new(&headings);
    for (index, workload) in description.workloads.iter().enumerate() {
        let outputs: Vec<_> = workload.outputs.iter().map(|output| output.info.to_string()).collect();
        let refusals =
            workload.declined.iter().map(|refusal| format!("{}: {}", refusal.backend, refusal.reason));
        table.row([
            index.to_string(),
            workload.op(),
            outputs.join(", "),
            workload.backend.clone(),
            workload.record.algorithm.to_string(),
            short_name(workload.name()),
            refusals.collect::<Vec<_>>().join("; "),
        ]);
    }
    table
}

fn totals(description: &Description) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    let mut gflop = 0.0;
    for workload in &description.workloads {
        *counts.entry(&workload.backend).or_default() += 1;
        gflop += workload.flops as f64 / 1e9;
    }
    let counts: Vec<_> = counts.iter().map(|(backend, count)| format!("{count} on {backend}")).collect();
    format!(
        "layers   {}\nwork     {gflop:.3} GFLOP\nweights  {}\narena    {} for each runner\n",
        if counts.is_empty() { "none".into() } else { counts.join(", ") },
        megabytes(description.weight_bytes),
        megabytes(description.arena_bytes),
    )
}
