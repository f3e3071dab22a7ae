//! Runs a static graph on one backend, without the runtime.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use inferrite_core::backend::{Backend, Executor, PlanResources, Precision, evaluate_chain};
use inferrite_core::{Node, Result, StaticGraph, Tensor, ValueId, ensure};

use super::case::needs_backend;

/// The graph's outputs, from as few workloads as the backend [claims](Backend::claim).
pub fn interpret(
    graph: &StaticGraph,
    feeds: &[Tensor],
    backend: &dyn Backend,
    precision: Precision,
    threads: usize,
) -> Result<Vec<Tensor>> {
    let resources = PlanResources::default();
    let executor = Backwards(threads);
    let context = resources.context(precision, &executor);
    let mut values: HashMap<ValueId, Tensor> = graph.inputs.iter().copied().zip(feeds.to_vec()).collect();
    let mut rest = &graph.nodes[..];
    while !rest.is_empty() {
        let links = rest.windows(2).take_while(|pair| is_linked(graph, &pair[0], &pair[1])).count();
        let chain: Vec<_> = rest[..=links].iter().map(|node| graph.operation(node)).collect();
        let taken = if links == 0 { 1 } else { backend.claim(&chain, &context) };
        ensure!((1..=chain.len()).contains(&taken), "it claimed {taken} of {} layers", chain.len());
        let views: Vec<_> = values.iter().map(|(&id, tensor)| (id, tensor.view())).collect();
        let results = evaluate_chain(backend, &chain[..taken], &views, &context)?;
        values.extend(rest[taken - 1].outputs.iter().copied().zip(results));
        rest = &rest[taken..];
    }
    let result = |output: &ValueId| match values.get(output) {
        Some(tensor) => Ok(tensor.clone()),
        None => Ok(graph.contents(*output)?.view().to_tensor()),
    };
    graph.outputs.iter().map(result).collect()
}

/// Whether `next` alone reads what `node` writes.
fn is_linked(graph: &StaticGraph, node: &Node, next: &Node) -> bool {
    let reads = |reader: &Node| reader.inputs.contains(&Some(node.outputs[0]));
    node.outputs.len() == 1
        && needs_backend(graph, node)
        && needs_backend(graph, next)
        && reads(next)
        && graph.nodes.iter().filter(|reader| reads(reader)).count() == 1
        && !graph.outputs.contains(&node.outputs[0])
}

/// This many threads, which take the last task first: a task that writes past its end then spoils a result.
struct Backwards(usize);

impl Executor for Backwards {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let taken = AtomicUsize::new(0);
        let work = |worker| {
            while let Some(index) = count.checked_sub(taken.fetch_add(1, Ordering::Relaxed) + 1) {
                task(index, worker);
            }
        };
        std::thread::scope(|scope| {
            for worker in (0..self.0 - 1).take(count.saturating_sub(1)) {
                scope.spawn(move || work(worker));
            }
            work(self.0 - 1);
        });
    }
}
