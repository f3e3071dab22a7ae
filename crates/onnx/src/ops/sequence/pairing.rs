//! Rewrites a decoded model so that each sequence is two tensors.
//!
//! Wherever a node or a subgraph names a sequence `s`, the name `s (shapes)` is inserted after it. `If`, `Loop` and
//! `Identity` then pass on both tensors without knowing of sequences:
//!
//! ```text
//! t = SequenceInsert(s, x)      becomes      t, t (shapes) = SequenceInsert(s, s (shapes), x)
//! ```
//!
//! Files need not declare the types of their values. So a name is known to be a sequence only by where it comes
//! from.

use std::collections::HashSet;

use crate::ops::{STANDARD, canonical_domain};
use crate::proto;

/// Inserts the name of its shapes after the name of each sequence, in a graph and all its subgraphs.
pub fn pair_with_shapes(graph: &mut proto::Graph) {
    Pairing::default().pair_nodes(&mut graph.node);
}

#[derive(Default)]
struct Pairing {
    /// The names that are sequences in the graph that is being rewritten, or in those around it.
    sequences: HashSet<String>,
}

impl Pairing {
    fn pair_nodes(&mut self, nodes: &mut [proto::Node]) {
        for node in nodes.iter_mut().filter(|node| canonical_domain(&node.domain) == STANDARD) {
            // Whether each output is a sequence. Those beyond the end of this list are not.
            let mut gives_sequence = match node.op_type.as_str() {
                "SequenceConstruct" | "SequenceEmpty" | "SequenceErase" | "SequenceInsert"
                | "SplitToSequence" => vec![true],
                "Identity" => self.are_sequences(&node.input),
                _ => Vec::new(),
            };
            for body in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_mut()) {
                gives_sequence = self.pair_subgraph(body, &node.input);
                // A loop's body first gives its condition, which is no output of the node.
                if node.op_type == "Loop" && !gives_sequence.is_empty() {
                    gives_sequence.remove(0);
                }
            }
            // Most models have no sequences at all.
            if self.sequences.is_empty() && !gives_sequence.contains(&true) {
                continue;
            }

            let takes_sequence = self.are_sequences(&node.input);
            insert_shapes(&mut node.input, &takes_sequence, |name| shapes_name(name));
            for (name, &is_sequence) in node.output.iter().zip(&gives_sequence) {
                if is_sequence && !name.is_empty() {
                    self.sequences.insert(name.clone());
                }
            }
            insert_shapes(&mut node.output, &gives_sequence, |name| shapes_name(name));
        }
    }

    /// Rewrites a subgraph whose inputs get the values of `node_inputs`, and says which of its outputs are
    /// sequences.
    fn pair_subgraph(&mut self, body: &mut proto::Graph, node_inputs: &[String]) -> Vec<bool> {
        for (input, is_sequence) in body.input.iter().zip(self.are_sequences(node_inputs)) {
            if is_sequence {
                self.sequences.insert(input.name.clone());
            }
        }
        self.pair_nodes(&mut body.node);
        self.pair_ports(&mut body.input);
        let gives_sequence = self.pair_ports(&mut body.output);

        // Another subgraph may use the same names for tensors.
        let inputs = body.input.iter().map(|input| &input.name);
        for name in body.node.iter().flat_map(|node| &node.output).chain(inputs) {
            self.sequences.remove(name);
        }
        gives_sequence
    }

    /// Rewrites a subgraph's inputs or outputs, and says which of them were sequences.
    fn pair_ports(&self, ports: &mut Vec<proto::ValueInfo>) -> Vec<bool> {
        let is_sequence = self.are_sequences(ports.iter().map(|port| &port.name));
        for (port, &is_sequence) in ports.iter_mut().zip(&is_sequence) {
            if is_sequence {
                // The declared type would be that of the sequence, which the importer refuses.
                port.r#type = None;
            }
        }
        insert_shapes(ports, &is_sequence, |port| proto::ValueInfo {
            name: shapes_name(&port.name),
            r#type: None,
        });
        is_sequence
    }

    fn are_sequences<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<bool> {
        names.into_iter().map(|name| self.sequences.contains(name)).collect()
    }
}

/// Inserts an entry for the shapes after each entry that is a sequence.
fn insert_shapes<T>(entries: &mut Vec<T>, is_sequence: &[bool], shapes_entry: fn(&T) -> T) {
    for (index, entry) in std::mem::take(entries).into_iter().enumerate() {
        let shapes = (is_sequence.get(index) == Some(&true)).then(|| shapes_entry(&entry));
        entries.push(entry);
        entries.extend(shapes);
    }
}

/// An output that is left out has the empty name, and so have its shapes.
fn shapes_name(sequence: &str) -> String {
    if sequence.is_empty() { String::new() } else { format!("{sequence} (shapes)") }
}
