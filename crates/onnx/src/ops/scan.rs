//! `Scan`, as a [`Loop`] whose body picks the current step of each scanned input.
//!
//! ```text
//! scanned inputs ── steps first, forwards ─┐
//! states ──────────────────────────────────┼─ Loop ─┬─ last states
//! captures ────────────────────────────────┘        └─ stacked outputs ── steps to their axis and direction
//! ```

use std::sync::Arc;

use inferrite_core::layer::{Gather, Loop};
use inferrite_core::lowering::Reverse;
use inferrite_core::{
    DataType, Graph, GraphBuilder, Layer, Port, StaticGraph, ValueId, ensure, ensure_supported,
};

use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub fn import_scan(node: &mut OnnxNode) -> Outputs {
    let ([body], captures) = node.subgraphs(["body"])?;
    // In opset 8, every tensor has a batch axis first, and the first input is the length of each sequence.
    let has_batch_axis = node.opset < 9;
    if has_batch_axis && !node.inputs.is_empty() {
        let sequence_lens = node.inputs.remove(0);
        ensure_supported!(sequence_lens.is_none(), "sequence_lens is not supported");
    }

    let inputs = node.variadic_inputs()?;
    let scanned: usize = node.required_attr("num_scan_inputs")?;
    ensure!((1..=inputs.len()).contains(&scanned), "cannot scan {scanned} of {} inputs", inputs.len());
    let states = inputs.len() - scanned;
    let body_inputs = body.inputs().len() - captures.len();
    ensure!(body_inputs == inputs.len(), "the body must take {} inputs", inputs.len());
    ensure!(body.outputs().len() >= states, "the body must give {states} states");
    let stacked = body.outputs().len() - states;

    let input_directions = if has_batch_axis { "directions" } else { "scan_input_directions" };
    let scan = Scan {
        body: &body,
        states,
        input_axes: ScanAxis::read(node, "scan_input_axes", input_directions, scanned)?,
        output_axes: ScanAxis::read(node, "scan_output_axes", "scan_output_directions", stacked)?,
    };
    if !has_batch_axis {
        return scan.add_to(node.builder, &inputs, &captures);
    }
    // Each sequence of the batch is scanned alone. That is one more scan, without states, around this one.
    let one_sequence = scan.as_graph(inputs.len())?;
    Scan::along_first_axes(&one_sequence, 0, inputs.len()).add_to(node.builder, &inputs, &captures)
}

/// Where the steps of a scanned or stacked tensor lie, and in which direction they run.
#[derive(Clone, Copy)]
struct ScanAxis {
    axis: i64,
    backwards: bool,
}

impl ScanAxis {
    /// Reads the two attributes with these names, which have an entry for each of `count` tensors.
    fn read(node: &mut OnnxNode, axes_name: &str, directions_name: &str, count: usize) -> Result<Vec<Self>> {
        let axes: Vec<i64> = node.attr_or(axes_name, vec![0; count])?;
        let directions: Vec<i64> = node.attr_or(directions_name, vec![0; count])?;
        ensure!(
            axes.len() == count && directions.len() == count,
            "expected {count} scan axes and directions"
        );
        ensure!(directions.iter().all(|direction| matches!(direction, 0 | 1)), "directions must be 0 or 1");
        Ok(axes
            .into_iter()
            .zip(directions)
            .map(|(axis, direction)| Self { axis, backwards: direction == 1 })
            .collect())
    }

    /// Puts the steps on the first axis, in the order in which the loop takes them.
    fn into_loop_order(self, graph: &mut StaticGraph, x: ValueId) -> Lowered {
        let x = graph.move_axis(x, graph.shape(x).axis(self.axis)?, 0)?;
        self.reverse_if_backwards(graph, x)
    }

    /// The inverse of [`Self::into_loop_order`].
    fn out_of_loop_order(self, graph: &mut StaticGraph, x: ValueId) -> Lowered {
        let x = self.reverse_if_backwards(graph, x)?;
        graph.move_axis(x, 0, graph.shape(x).axis(self.axis)?)
    }

    fn reverse_if_backwards(self, graph: &mut StaticGraph, x: ValueId) -> Lowered {
        if self.backwards { graph.layer(Reverse { axes: vec![0] }, [x]) } else { Ok(x) }
    }
}

pub struct Scan<'a> {
    /// Takes the states, a step of each scanned input and the captures. Gives the next states, and a step of each
    /// stacked output.
    body: &'a Graph,
    states: usize,
    input_axes: Vec<ScanAxis>,
    output_axes: Vec<ScanAxis>,
}

impl<'a> Scan<'a> {
    /// A scan that runs forwards along the first axis of all its scanned inputs and stacked outputs.
    pub fn along_first_axes(body: &'a Graph, states: usize, scanned: usize) -> Self {
        let first_axis = ScanAxis { axis: 0, backwards: false };
        let stacked = body.outputs().len() - states;
        Self { body, states, input_axes: vec![first_axis; scanned], output_axes: vec![first_axis; stacked] }
    }

    /// Adds the scan. `inputs` are the states, and then the scanned tensors.
    pub fn add_to(&self, builder: &mut GraphBuilder, inputs: &[ValueId], captures: &[ValueId]) -> Outputs {
        let (states, scanned) = inputs.split_at(self.states);
        let prepared = builder.node(self.preparation(), scanned.iter().copied());
        let trip_count = prepared[0];
        let sequences = &prepared[1..];

        // The loop has no condition. To it, the whole sequences are captures like the others.
        let mut loop_inputs = vec![Some(trip_count), None];
        loop_inputs.extend(states.iter().chain(sequences).chain(captures).copied().map(Some));
        let layer = Loop { body: Arc::new(self.loop_body()?), carried: self.states };
        let mut outputs = builder.node(layer, loop_inputs);

        for (stacked, &axis) in outputs[self.states..].iter_mut().zip(&self.output_axes) {
            if axis.axis == 0 && !axis.backwards {
                continue;
            }
            let restore_order = Layer::lowering("Scan", 1, move |graph, inputs| {
                let [x] = graph.required(inputs)?;
                Ok(vec![axis.out_of_loop_order(graph, x)?])
            });
            *stacked = builder.layer(restore_order, [*stacked]);
        }
        Ok(outputs)
    }

    /// A layer from the scanned inputs to their number of steps, and then each of them in the loop's order.
    fn preparation(&self) -> Layer {
        let axes = self.input_axes.clone();
        Layer::lowering("Scan", 1 + axes.len(), move |graph, inputs| {
            let mut sequences = Vec::new();
            for (&x, axis) in inputs.iter().flatten().zip(&axes) {
                sequences.push(axis.into_loop_order(graph, x)?);
            }
            let steps = graph.shape(sequences[0]).extent(0);
            ensure!(
                sequences.iter().all(|&x| graph.shape(x).extent(0) == steps),
                "the scanned inputs differ in length"
            );
            let trip_count = graph.extent_list(DataType::I64, &[], &[steps])?;
            Ok([trip_count].into_iter().chain(sequences).collect())
        })
    }

    /// The scan's body, wrapped in the form that a [`Loop`] takes.
    fn loop_body(&self) -> Result<Graph> {
        let mut builder = GraphBuilder::new();
        let mut declare = |position: usize| builder.declare_input(position.to_string(), None, None);
        let iteration = declare(0);
        let condition = declare(1);
        let mut body_inputs: Vec<_> = (2..2 + self.body.inputs().len()).map(declare).collect();
        for sequence in &mut body_inputs[self.states..][..self.input_axes.len()] {
            *sequence = builder.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [*sequence, iteration]);
        }
        builder.output("condition", condition);
        for (value, port) in builder.inline(self.body, &body_inputs)?.into_iter().zip(self.body.outputs()) {
            builder.declare_output(Port::new(&port.name, value, port.element.clone(), port.dims.clone()));
        }
        Ok(builder.finish()?)
    }

    /// The scan as a graph of its own, which takes its `input_count` inputs and then the captures.
    fn as_graph(&self, input_count: usize) -> Result<Graph> {
        let mut builder = GraphBuilder::new();
        let values: Vec<_> =
            self.body.inputs().iter().map(|port| builder.declare_input(&port.name, None, None)).collect();
        let (inputs, captures) = values.split_at(input_count);
        for output in self.add_to(&mut builder, inputs, captures)? {
            builder.output("", output);
        }
        Ok(builder.finish()?)
    }
}
