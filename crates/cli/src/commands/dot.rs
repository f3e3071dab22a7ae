//! `inspect --dot`: the workloads as a Graphviz graph.
//!
//! Each workload is a box, each input or output of the model an ellipse, and each tensor between them an edge.

use std::collections::{HashMap, HashSet};

use inferrite::{Description, ValueInfo, WorkloadInfo};
use inferrite_profiling::{printable, short_name};

/// The colour of a box, by its backend's place in the order of preference.
const COLOURS: [&str; 3] = ["#cfe2ff", "#ffdcb3", "#f8c4cd"];

/// A line of a label is cut to this length, since Graphviz refuses a string of more than 16 KiB.
const MAX_LINE_CHARS: usize = 120;

pub fn draw(description: &Description, backends: &[String]) -> String {
    let all_inputs = description.workloads.iter().flat_map(|workload| &workload.inputs);
    let read_tensors: HashSet<_> = all_inputs.map(|input| input.key).collect();

    let mut statements = vec![
        r#"node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11]"#.to_owned(),
        "edge [fontname=Helvetica, fontsize=9]".to_owned(),
    ];
    // The node that each tensor comes from, by the tensor's key.
    let mut producers = HashMap::new();
    for (index, workload) in description.workloads.iter().enumerate() {
        let node = format!("layer{index}");
        statements.push(workload_node(&node, workload, backends));
        for input in workload.inputs.iter().filter(|input| !input.constant) {
            // What no workload has written is an input of the model.
            let producer = producers.entry(input.key).or_insert_with(|| {
                let port = format!("input{}", input.key);
                statements.push(port_node(&port, input, "input"));
                port
            });
            statements.push(edge(producer, &node, input));
        }
        for output in &workload.outputs {
            producers.insert(output.key, node.clone());
            // What no workload reads is an output of the model.
            if !read_tensors.contains(&output.key) {
                let port = format!("output{}", output.key);
                statements.push(port_node(&port, output, "output"));
                statements.push(edge(&node, &port, output));
            }
        }
    }
    format!("digraph model {{\n  {};\n}}\n", statements.join(";\n  "))
}

fn workload_node(node: &str, workload: &WorkloadInfo, backends: &[String]) -> String {
    let preference = backends.iter().position(|backend| *backend == workload.backend).unwrap_or(0);
    let text = label(&[&workload.op(), &short_name(workload.name()), &workload.backend]);
    format!("{node} [label={text}, fillcolor=\"{}\"]", COLOURS[preference % COLOURS.len()])
}

fn port_node(node: &str, tensor: &ValueInfo, default_name: &str) -> String {
    let text = label(&[tensor.name.as_deref().unwrap_or(default_name)]);
    format!("{node} [label={text}, shape=ellipse, fillcolor=white]")
}

fn edge(from: &str, to: &str, tensor: &ValueInfo) -> String {
    format!("{from} -> {to} [label={}]", label(&[&format!(" {}", tensor.info)]))
}

/// A quoted label, in which no character of the lines means anything to Graphviz.
fn label(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        let shortened: String = line.chars().take(MAX_LINE_CHARS).collect();
        printable(&shortened).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join(r"\n"))
}
