//! Runs a static graph on one backend, without the runtime, so that a failure is the backend's own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::backend::{Backend, Executor, PlanResources, Precision, evaluate_chain};
use inferrite_core::{Node, Result, StaticGraph, Tensor, ValueId, ensure};

use super::case::needs_backend;

/// The graph's outputs. Each chain of layers is offered to the backend, which fuses as many as it
/// [claims](Backend::claim).
pub fn interpret(
    graph: &StaticGraph,
    feeds: &[Tensor],
    backend: &dyn Backend,
    precision: Precision,
    threads: usize,
) -> Result<Vec<Tensor>> {
    let resources = PlanResources::default();
    let executor = LastTaskFirst { threads };
    let context = resources.context(precision, &executor);
    let mut values: HashMap<ValueId, Tensor> = graph.inputs.iter().copied().zip(feeds.to_vec()).collect();
    let mut remaining = &graph.nodes[..];
    while !remaining.is_empty() {
        let followers = remaining.windows(2).take_while(|pair| can_fuse(graph, &pair[0], &pair[1])).count();
        let chain: Vec<_> = remaining[..=followers].iter().map(|node| graph.operation(node)).collect();
        let claimed = if followers == 0 { 1 } else { backend.claim(&chain, &context) };
        ensure!((1..=chain.len()).contains(&claimed), "it claimed {claimed} of {} layers", chain.len());
        let views: Vec<_> = values.iter().map(|(&id, tensor)| (id, tensor.view())).collect();
        let results = evaluate_chain(backend, &chain[..claimed], &views, &context)?;
        values.extend(remaining[claimed - 1].outputs.iter().copied().zip(results));
        remaining = &remaining[claimed..];
    }
    let result = |output: &ValueId| match values.get(output) {
        Some(tensor) => Ok(tensor.clone()),
        None => Ok(graph.contents(*output)?.view().to_tensor()),
    };
    graph.outputs.iter().map(result).collect()
}

/// Whether the runtime would offer two nodes as a chain: `next` alone reads the one result of `node`.
fn can_fuse(graph: &StaticGraph, node: &Node, next: &Node) -> bool {
    let reads = |reader: &Node| reader.inputs.contains(&Some(node.outputs[0]));
    node.outputs.len() == 1
        && needs_backend(graph, node)
        && needs_backend(graph, next)
        && reads(next)
        && graph.nodes.iter().filter(|reader| reads(reader)).count() == 1
        && !graph.outputs.contains(&node.outputs[0])
}

/// An executor that starts with the last task. A task that writes past its own part of an output then spoils a
/// finished part, where in the usual order the next task would overwrite the evidence.
struct LastTaskFirst {
    threads: usize,
}

impl Executor for LastTaskFirst {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let started = AtomicUsize::new(0);
        let work = |worker| {
            while let Some(index) = count.checked_sub(started.fetch_add(1, Ordering::Relaxed) + 1) {
                task(index, worker);
            }
        };
        // The calling thread is the last worker.
        let helpers = (self.threads - 1).min(count.saturating_sub(1));
        std::thread::scope(|scope| {
            for worker in 0..helpers {
                scope.spawn(move || work(worker));
            }
            work(self.threads - 1);
        });
    }
}
