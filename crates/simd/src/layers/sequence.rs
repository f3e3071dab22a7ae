//! Workloads made of other layers, for the types and axes that have no loop of their own.

use std::ops::Range;
use std::sync::Arc;

use inferrite_core::backend::{Buffers, Operation};
use inferrite_core::{DataType, Node, Result, StaticGraph, ValueId};

use super::format::lane;
use super::plan::{Plan, Planner};
use crate::Simd;
use crate::parallel::padded;

/// The most inputs that a part reads.
const MOST_READS: usize = 8;

/// Adds layers to a graph, given its inputs, and gives their result.
type Build<'a> = &'a dyn Fn(&mut StaticGraph, &[Option<ValueId>]) -> Result<ValueId>;

/// Where a value lies while the workload runs.
#[derive(Clone)]
enum Place {
    Input(usize),
    Scratch(Range<usize>),
    Output,
}

struct Part {
    plan: Plan,
    reads: Vec<Place>,
    writes: Place,
}

/// Computes `operation` with the layers that `build` adds. The last one's result is converted to the output's type.
pub(super) fn compose(
    planner: Planner,
    algorithm: &'static str,
    operation: &Operation<'_>,
    build: Build<'_>,
) -> Result<Plan> {
    let mut graph = StaticGraph::new(Arc::new(Simd::with_isa(planner.isa)));
    let inputs: Vec<_> =
        operation.inputs.iter().map(|input| input.map(|input| graph.input(input.info.clone()))).collect();
    let result = build(&mut graph, &inputs)?;
    graph.convert(result, operation.output().info.element())?;

    let mut places = vec![Place::Output; graph.value_count()];
    graph.inputs.iter().enumerate().for_each(|(index, input)| places[input.0] = Place::Input(index));
    let (mut parts, mut kept, mut nodes) = (Vec::new(), 0, &graph.nodes[..]);
    while let [first, ..] = nodes {
        if let (true, Some(input)) = (first.layer.is_view(), first.inputs[0]) {
            (places[first.outputs[0].0], nodes) = (places[input.0].clone(), &nodes[1..]);
            continue;
        }
        let chain: Vec<_> = nodes[..=links(nodes)].iter().map(|node| graph.operation(node)).collect();
        let chain = &chain[..super::claim(&chain)];
        let (plan, output) = (super::plan(planner, chain)?, chain[chain.len() - 1].output());
        nodes = &nodes[chain.len()..];
        if nodes.iter().any(|node| !node.layer.is_view()) {
            places[output.id.0] = Place::Scratch(kept..kept + output.info.byte_len());
            kept += padded(output.info.byte_len());
        }
        let reads = plan.reads.iter().map(|read| places[read.0].clone()).collect();
        parts.push(Part { plan, reads, writes: places[output.id.0].clone() });
    }

    let scratch = kept + parts.iter().map(|part| part.plan.scratch).max().unwrap_or(0);
    let plan =
        Plan::new(algorithm, operation, scratch, move |Buffers { inputs, outputs, scratch }, executor| {
            let (values, scratch) = scratch.split_at_mut(kept);
            for Part { plan, reads, writes } in &parts {
                // Each value lies after those that it is made from.
                let (earlier, output) = match writes {
                    Place::Scratch(range) => values[..range.end].split_at_mut(range.start),
                    _ => (&mut *values, &mut *outputs[0]),
                };
                let mut operands = [&[][..]; MOST_READS];
                for (operand, place) in operands.iter_mut().zip(reads) {
                    *operand = match place {
                        Place::Input(index) => inputs[*index],
                        Place::Scratch(range) => &earlier[range.clone()],
                        Place::Output => unreachable!("only the last part writes the output"),
                    };
                }
                let buffers = Buffers { inputs: &operands[..reads.len()], outputs: &mut [output], scratch };
                plan.workload.run(buffers, executor)?;
            }
            Ok(())
        });
    Ok(Plan { arithmetic: lane(operation.input(0).info), ..plan })
}

/// How many leading nodes are read by the next one, and by no other.
fn links(nodes: &[Node]) -> usize {
    let linked = |index: &usize| {
        let mut readers =
            (0..nodes.len()).filter(|&reader| nodes[reader].inputs.contains(&Some(nodes[*index].outputs[0])));
        readers.next() == Some(index + 1) && readers.next().is_none()
    };
    (0..nodes.len()).take_while(linked).count()
}

/// Whether every operand has this type.
pub(super) fn all_of(dtype: DataType, operation: &Operation<'_>) -> bool {
    operation
        .inputs
        .iter()
        .flatten()
        .chain(&operation.outputs)
        .all(|operand| *operand.info.element() == dtype.into())
}

/// Computes a layer on its inputs' [`lane`] type.
pub(super) fn widened(planner: Planner, operation: &Operation<'_>) -> Result<Plan> {
    let wide = lane(operation.input(0).info).into();
    compose(planner, "widened", operation, &|graph, inputs| {
        let inputs = inputs.iter().map(|input| input.map(|input| graph.convert(input, &wide)).transpose());
        let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
        graph.layer(operation.layer.clone(), inputs)
    })
}
