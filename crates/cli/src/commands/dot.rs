//! `inspect --dot`: the workloads as a Graphviz graph.

use std::collections::{HashMap, HashSet};

use inferrite::{Description, ValueInfo};
use inferrite_profiling::{printable, short_name};

/// By a backend's place in the order of preference.
const COLOURS: [&str; 3] = ["#cfe2ff", "#ffdcb3", "#f8c4cd"];

pub fn draw(description: &Description, backends: &[String]) -> String {
    let mut lines =
        vec![r#"node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=11]"#.to_owned()];
    lines.push("edge [fontname=Helvetica, fontsize=9]".into());
    let edge = |from: &str, to: &str, value: &ValueInfo| {
        format!("{from} -> {to} [label={}]", label(&[&format!(" {}", value.info)]))
    };
    let port = |node: &str, value: &ValueInfo, side| {
        format!(
            "{node} [label={}, shape=ellipse, fillcolor=white]",
            label(&[value.name.as_deref().unwrap_or(side)])
        )
    };

    let inputs = description.workloads.iter().flat_map(|workload| &workload.inputs);
    let read: HashSet<_> = inputs.map(|input| input.key).collect();
    let mut sources = HashMap::new();
    for (index, workload) in description.workloads.iter().enumerate() {
        let node = format!("layer{index}");
        let place = backends.iter().position(|backend| *backend == workload.backend).unwrap_or(0);
        let text = label(&[&workload.op(), &short_name(workload.name()), &workload.backend]);
        lines.push(format!("{node} [label={text}, fillcolor=\"{}\"]", COLOURS[place % COLOURS.len()]));
        for input in workload.inputs.iter().filter(|input| !input.constant) {
            let source = sources.entry(input.key).or_insert_with(|| {
                let source = format!("input{}", input.key);
                lines.push(port(&source, input, "input"));
                source
            });
            lines.push(edge(source, &node, input));
        }
        for output in &workload.outputs {
            sources.insert(output.key, node.clone());
            if !read.contains(&output.key) {
                let target = format!("output{}", output.key);
                lines.extend([port(&target, output, "output"), edge(&node, &target, output)]);
            }
        }
    }
    format!("digraph model {{\n  {};\n}}\n", lines.join(";\n  "))
}

/// A quoted label, in which no character of the lines means anything to Graphviz.
fn label(lines: &[&str]) -> String {
    // Graphviz refuses a string of more than 16 KiB.
    let shortened = |line: &str| line.chars().take(120).collect::<String>();
    let escape = |line: &&str| {
        printable(&shortened(line)).replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join(r"\n"))
}
