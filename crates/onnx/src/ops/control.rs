//! Branches, loops and optional values.

use std::sync::Arc;

use inferrite_core::layer::{Gather, If, Loop};
use inferrite_core::lowering::Reverse;
use inferrite_core::{DataType, Graph, GraphBuilder, Layer, Port, StaticGraph, Tensor, ValueId, ensure};

use super::Operator;
use super::elementwise::identity;

use crate::Result;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("If", branch),
    ("Loop", repeat),
    ("OptionalGetElement", identity),
    ("OptionalHasElement", has_element),
    ("Scan", scan),
];

/// The only optional values are tensors that are there, and inputs that are left out.
fn has_element(n: &mut Node) -> Outputs {
    n.expect_inputs(0, 1)?;
    Ok(vec![n.builder.constant(Tensor::from_bools(&[], &[n.input(0).is_some()])?)])
}

fn branch(n: &mut Node) -> Outputs {
    n.expect_inputs(1, 0)?;
    let ([then, otherwise], captures) = n.subgraphs(["then_branch", "else_branch"])?;
    for branch in [&then, &otherwise] {
        ensure!(branch.inputs().len() == captures.len(), "a branch must not have inputs");
        let (given, wanted) = (branch.outputs().len(), n.proto.output.len());
        ensure!(given == wanted, "a branch has {given} outputs, but the node has {wanted}");
    }
    n.inputs.extend(captures.into_iter().map(Some));
    n.add(If { then: Arc::new(then), otherwise: Arc::new(otherwise) }.into())
}

fn repeat(n: &mut Node) -> Outputs {
    let ([body], captures) = n.subgraphs(["body"])?;
    n.inputs.resize(n.inputs.len().max(2), None);
    let carried = n.inputs.len() - 2;
    ensure!(n.inputs[2..].iter().all(Option::is_some), "a carried value is missing");
    let taken = body.inputs().len() - captures.len();
    ensure!(taken == carried + 2, "the body takes {taken} inputs, but {carried} values are carried");
    ensure!(body.outputs().len() > carried, "the body must give a condition and {carried} carried values");
    n.inputs.extend(captures.into_iter().map(Some));
    n.add(Loop { body: Arc::new(body), carried }.into())
}

/// Where the steps of a scanned tensor lie, and in which direction they run.
#[derive(Clone, Copy)]
struct Steps {
    axis: i64,
    backwards: bool,
}

impl Steps {
    fn read(n: &mut Node, axes: &str, directions: &str, count: usize) -> Result<Vec<Self>> {
        let (axes, directions): (Vec<i64>, Vec<i64>) =
            (n.or(axes, vec![0; count])?, n.or(directions, vec![0; count])?);
        ensure!([axes.len(), directions.len()] == [count; 2], "expected {count} scan axes and directions");
        ensure!(directions.iter().all(|way| (0..=1).contains(way)), "directions must be 0 or 1");
        Ok(axes.into_iter().zip(directions).map(|(axis, way)| Self { axis, backwards: way == 1 }).collect())
    }

    /// Reverses the first axis if the steps run backwards.
    fn direct(self, g: &mut StaticGraph, x: ValueId) -> Lowered {
        if self.backwards { g.layer(Reverse { axes: vec![0] }, [x]) } else { Ok(x) }
    }
}

fn scan(n: &mut Node) -> Outputs {
    let ([body], captures) = n.subgraphs(["body"])?;
    let batched = n.opset < 9;
    if batched {
        ensure!(!n.inputs.is_empty() && n.inputs.remove(0).is_none(), "sequence_lens is not supported");
    }
    let (inputs, scanned): (_, usize) = (n.variadic()?, n.required("num_scan_inputs")?);
    ensure!((1..=inputs.len()).contains(&scanned), "cannot scan {scanned} of {} inputs", inputs.len());
    let carried = inputs.len() - scanned;
    ensure!(
        body.inputs().len() == inputs.len() + captures.len(),
        "the body must take {} inputs",
        inputs.len()
    );
    ensure!(body.outputs().len() >= carried, "the body must give {carried} states");

    let stacked = body.outputs().len() - carried;
    let directions = if batched { "directions" } else { "scan_input_directions" };
    let scan = Scan {
        body: &body,
        carried,
        inputs: Steps::read(n, "scan_input_axes", directions, scanned)?,
        outputs: Steps::read(n, "scan_output_axes", "scan_output_directions", stacked)?,
    };
    if !batched {
        return scan.add(n.builder, &inputs, &captures);
    }
    // Opset 8 scans each sequence of a batch alone, which is one more scan, along every input.
    let mut each = GraphBuilder::new();
    let own: Vec<_> = body.inputs().iter().map(|port| each.declare_input(&port.name, None, None)).collect();
    for output in scan.add(&mut each, &own[..inputs.len()], &own[inputs.len()..])? {
        each.output("", output);
    }
    scan_first_axes(n.builder, &each.finish()?, 0, &inputs, &captures)
}

/// Adds a scan that runs forwards along the first axis of all but the `carried` inputs and outputs.
pub fn scan_first_axes(
    builder: &mut GraphBuilder,
    body: &Graph,
    carried: usize,
    inputs: &[ValueId],
    captures: &[ValueId],
) -> Outputs {
    let plain = |count: usize| vec![Steps { axis: 0, backwards: false }; count - carried];
    Scan { body, carried, inputs: plain(inputs.len()), outputs: plain(body.outputs().len()) }
        .add(builder, inputs, captures)
}

struct Scan<'a> {
    body: &'a Graph,
    carried: usize,
    inputs: Vec<Steps>,
    outputs: Vec<Steps>,
}

impl Scan<'_> {
    /// Adds a loop whose body picks the step of each scanned input.
    fn add(&self, builder: &mut GraphBuilder, inputs: &[ValueId], captures: &[ValueId]) -> Outputs {
        let (states, scanned) = inputs.split_at(self.carried);
        let steps = self.inputs.clone();
        let steps_first = Layer::lowering("Scan", 1 + steps.len(), move |g, inputs| {
            let mut sequences = Vec::new();
            for (&x, steps) in inputs.iter().flatten().zip(&steps) {
                let x = g.move_axis(x, g.shape(x).axis(steps.axis)?, 0)?;
                sequences.push(steps.direct(g, x)?);
            }
            let len = g.shape(sequences[0])[0];
            ensure!(sequences.iter().all(|&x| g.shape(x)[0] == len), "the scanned inputs differ in length");
            Ok([g.scalar(DataType::I64, len as f64)?].into_iter().chain(sequences).collect())
        });
        let prepared = builder.node(steps_first, scanned.iter().copied());

        let rest = states.iter().chain(&prepared[1..]).chain(captures).copied().map(Some);
        let repeat = Loop { body: Arc::new(self.iteration()?), carried: self.carried };
        let mut outputs = builder.node(repeat, [Some(prepared[0]), None].into_iter().chain(rest));
        for (output, &steps) in outputs[self.carried..].iter_mut().zip(&self.outputs) {
            let place = Layer::lowering("Scan", 1, move |g, inputs| {
                let [x] = g.required(inputs)?;
                let x = steps.direct(g, x)?;
                Ok(vec![g.move_axis(x, 0, g.shape(x).axis(steps.axis)?)?])
            });
            *output = builder.layer(place, [*output]);
        }
        Ok(outputs)
    }

    fn iteration(&self) -> Result<Graph> {
        let mut builder = GraphBuilder::new();
        let mut own: Vec<_> = (0..2 + self.body.inputs().len())
            .map(|index| builder.declare_input(index.to_string(), None, None))
            .collect();
        let (iteration, condition) = (own.remove(0), own.remove(0));
        for sequence in &mut own[self.carried..][..self.inputs.len()] {
            let pick = Gather::Slices { axis: 0, batch_dims: 0 };
            *sequence = builder.layer(pick, [*sequence, iteration]);
        }
        builder.output("condition", condition);
        for (value, port) in builder.inline(self.body, &own)?.into_iter().zip(self.body.outputs()) {
            builder.declare_output(Port::new(&port.name, value, port.element.clone(), port.dims.clone()));
        }
        Ok(builder.finish()?)
    }
}
