use std::collections::BTreeMap;

use anyhow::Result;
use inferrite::{Description, Dim, Engine, Port, ValueInfo, WorkloadInfo};
use inferrite_profiling::{Table, short_name};
use serde_json::{Value, json};

use super::dot;
use crate::inputs::Inputs;
use crate::options::Options;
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
    options: Options,
}

pub fn main(Arguments { json, dot, options }: &Arguments) -> Result<()> {
    let engine = options.open()?;
    let description = match describe(&engine, options) {
        Ok(description) => description,
        // Someone whose shapes do not fit needs the declared ones most of all.
        Err(error) if !json && !dot => return print(&ports(&engine).to_string()).and(Err(error)),
        Err(error) => return Err(error),
    };
    if *json {
        print_json(&to_json(&engine, &description))
    } else if *dot {
        print(&dot::draw(&description, &options.backends))
    } else {
        print(&format!("{}\n{}\n{}", ports(&engine), layers(&description), totals(&description)))
    }
}

fn describe(engine: &Engine, options: &Options) -> Result<Description> {
    let inputs = Inputs::read_or_generate(options, engine.graph())?;
    if inputs.has_optional {
        return Ok(engine.runner().describe(inputs.named())?);
    }
    let infos: Vec<_> = inputs.views().iter().map(|view| view.info().clone()).collect();
    let description = engine.describe(&infos)?;
    // Where shapes or branches depend on values, only a run shows the rest.
    Ok(if description.complete { description } else { engine.runner().describe(inputs.named())? })
}

fn ports(engine: &Engine) -> Table {
    let mut table = Table::new(&["", "name", "type"]);
    let mut row = |role: &str, port: &Port| table.row([role, &port.name, &port.to_string()]);
    engine.inputs().iter().for_each(|port| row("input", port));
    optional_inputs(engine).for_each(|port| row("optional", port));
    engine.outputs().iter().for_each(|port| row("output", port));
    table
}

fn optional_inputs(engine: &Engine) -> impl Iterator<Item = &Port> {
    engine.graph().optional_inputs().iter().map(|input| &input.port)
}

fn layers(description: &Description) -> Table {
    let mut headings = vec![">#", "op", "output", "backend", "algorithm", "layer"];
    headings.extend(
        description.workloads.iter().any(|workload| !workload.declined.is_empty()).then_some("declined by"),
    );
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
    description.workloads.iter().for_each(|workload| *counts.entry(&workload.backend).or_default() += 1);
    let counts: Vec<_> = counts.iter().map(|(backend, count)| format!("{count} on {backend}")).collect();
    format!(
        "layers   {}\nwork     {:.3} GFLOP\nweights  {}\narena    {} for each runner\n",
        if counts.is_empty() { "none".into() } else { counts.join(", ") },
        description.workloads.iter().fold(0.0, |sum, workload| sum + workload.flops as f64 / 1e9),
        megabytes(description.weight_bytes),
        megabytes(description.arena_bytes),
    )
}

fn to_json(engine: &Engine, description: &Description) -> Value {
    json!({
        "version": 1,
        "inputs": engine.inputs().iter().map(port_json).collect::<Value>(),
        "optional_inputs": optional_inputs(engine).map(port_json).collect::<Value>(),
        "outputs": engine.outputs().iter().map(port_json).collect::<Value>(),
        "weight_bytes": description.weight_bytes,
        "arena_bytes": description.arena_bytes,
        "layers": description.workloads.iter().map(layer_json).collect::<Value>(),
    })
}

fn port_json(port: &Port) -> Value {
    let extent =
        |dim: &Dim| if let Dim::Fixed(extent) = dim { json!(extent) } else { json!(dim.to_string()) };
    let shape = port.dims.as_ref().map(|dims| dims.iter().map(extent).collect::<Value>());
    tensor_json(Some(&port.name), port.element.as_ref(), json!(shape))
}

fn value_json(value: &ValueInfo) -> Value {
    tensor_json(value.name.as_deref(), Some(value.info.element()), json!(**value.info.shape()))
}

pub fn tensor_json(name: Option<&str>, element: Option<&inferrite::ElementType>, shape: Value) -> Value {
    let quantization = element.and_then(|element| element.quantization.as_ref());
    json!({
        "name": name,
        "type": element.map(|element| element.dtype.to_string()),
        "shape": shape,
        "quantization": quantization.map(|q| json!({ "scales": q.scales(), "zero_points": q.zero_points(), "axis": q.axis() })),
    })
}

fn layer_json(workload: &WorkloadInfo) -> Value {
    let origins = workload.origins.iter();
    let declined = workload.declined.iter();
    json!({
        "name": workload.name(),
        "op": workload.op(),
        "backend": workload.backend,
        "declined": declined.map(|refusal| json!({ "backend": refusal.backend, "reason": refusal.reason.to_string() })).collect::<Value>(),
        "algorithm": workload.record.algorithm,
        "instruction_set": workload.record.instruction_set,
        "arithmetic": workload.record.arithmetic.to_string(),
        "origins": origins.map(|origin| json!({ "index": origin.index, "name": origin.name, "op": origin.op })).collect::<Value>(),
        "inputs": workload.inputs.iter().map(value_json).collect::<Value>(),
        "outputs": workload.outputs.iter().map(value_json).collect::<Value>(),
        "flops": workload.flops,
        "bytes": workload.bytes,
    })
}
