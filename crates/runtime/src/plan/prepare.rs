//! Has the backends make their workloads, and records each.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use inferrite_core::backend::trace::{PREPARE, TARGET, field};
use inferrite_core::backend::{Context, Executor, Operand, Prepared, WorkloadId};
use inferrite_core::{Layer, Result, StaticGraph, ValueId, ensure};
use tracing::{Dispatch, Span, dispatcher};

use super::Planner;
use super::assign::Placed;
use super::fuse::Group;
use crate::error::node_label;
use crate::stop::Stop;
use crate::value_map::ValueMap;
use crate::{ValueInfo, WorkloadInfo, lock, trace};

/// The least bytes of weights for which a workload is made on another thread.
const WORTH_A_TASK: usize = 8 << 10;
/// The most bytes of weights that all threads together pack at one time, which bounds their temporary copies.
const PACKED_AT_ONCE: usize = 32 << 20;

/// Reserves `count` numbers that nothing else in the process has, so that one subscriber can tell the
/// workloads of several engines apart.
pub(super) fn unique(count: usize) -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(count, Ordering::Relaxed)
}

/// What the values of a graph have to do with each other.
pub(super) struct Ids {
    /// How many values the graph had before any was added for a backend's sake.
    rewritten: usize,
    originals: HashMap<ValueId, ValueId>,
    roots: Vec<ValueId>,
    first_key: usize,
}

impl Ids {
    pub fn new(graph: &StaticGraph) -> Self {
        Self { rewritten: graph.value_count(), originals: HashMap::new(), roots: Vec::new(), first_key: 0 }
    }

    /// Notes that `twin` is `original` in another type.
    pub fn twin(&mut self, twin: ValueId, original: ValueId) {
        self.originals.insert(twin, original);
    }

    /// Finds the roots, once the graph has all its values.
    pub fn follow_views(&mut self, graph: &StaticGraph, placed: &[Placed]) {
        static KEYS: AtomicUsize = AtomicUsize::new(0);

        self.first_key = KEYS.fetch_add(graph.value_count(), Ordering::Relaxed);
        self.roots = (0..graph.value_count()).map(ValueId).collect();
        for Placed { node, .. } in placed.iter().filter(|placed| placed.node.layer.is_view()) {
            if let ([Some(input)], [output]) = (&node.inputs[..], &node.outputs[..]) {
                self.roots[output.0] = self.roots[input.0];
            }
        }
    }

    /// The value whose memory this one shares: itself, unless it is a view.
    pub fn root(&self, value: ValueId) -> ValueId {
        self.roots[value.0]
    }

    fn describe(&self, graph: &StaticGraph, operand: &Operand<'_>) -> ValueInfo {
        let original = *self.originals.get(&operand.id).unwrap_or(&operand.id);
        ValueInfo {
            key: self.first_key.wrapping_add(self.root(operand.id).0),
            id: (original.0 < self.rewritten).then_some(original),
            name: graph.name(operand.id).cloned(),
            info: operand.info.clone(),
            constant: operand.constant.is_some(),
        }
    }
}

/// A workload whose memory is still to be found.
pub(super) struct Unscheduled {
    pub prepared: Prepared,
    pub backend: usize,
    pub outputs: Vec<ValueId>,
    pub info: WorkloadInfo,
}

pub(super) fn prepare(
    planner: &Planner,
    context: &Context<'_>,
    graph: &StaticGraph,
    groups: &[Group<'_>],
    ids: &Ids,
    stop: Stop<'_>,
) -> crate::Result<Vec<Unscheduled>> {
    let first = unique(groups.len());
    let id = |position: usize| WorkloadId((first + position) as u64);
    let (parent, dispatch) = (Span::current(), dispatcher::get_default(Dispatch::clone));
    let create = |position: usize| {
        let Group { operations, choice, .. } = &groups[position];
        tracing::debug_span!(target: TARGET, parent: &parent, PREPARE, { field::ID } = id(position).0)
            .in_scope(|| planner.registry.create_workload(choice, operations, context))
    };

    // The heaviest come first, while little memory is taken. Each of those has the whole pool; the lighter ones
    // are packed side by side, which spreads their reading and folding over the threads too.
    let mut weights: Vec<_> = groups.iter().map(weight_bytes).zip(0..).collect();
    weights.retain(|&(bytes, _)| bytes >= WORTH_A_TASK);
    weights.sort_unstable_by_key(|&(bytes, position)| (Reverse(bytes), position));
    let share = PACKED_AT_ONCE / planner.pool.threads();
    let (heavy, light) = weights.split_at(weights.partition_point(|&(bytes, _)| bytes > share));
    let (created, failed) = (Mutex::new(HashMap::new()), AtomicBool::new(false));
    let create_ahead = |position: usize| {
        if !failed.load(Ordering::Relaxed) && !stop.is_requested() {
            let prepared = create(position);
            failed.fetch_or(prepared.is_err(), Ordering::Relaxed);
            lock(&created).insert(position, prepared);
        }
    };
    let held = planner.weights.bytes();
    heavy.iter().chain(light.first()).for_each(|&(_, position)| create_ahead(position));
    // If that packed nothing, an earlier plan has done the work, and the rest is not worth waking a thread for.
    if planner.weights.bytes() != held {
        let rest = light.get(1..).unwrap_or_default();
        planner
            .pool
            .run(rest.len(), &|task, _| dispatcher::with_default(&dispatch, || create_ahead(rest[task].1)));
    }

    let finish = |(position, group): (usize, &Group<'_>)| {
        stop.check()?;
        let ahead = lock(&created).remove(&position);
        (ahead.unwrap_or_else(|| create(position)))
            .and_then(|prepared| record(planner, graph, group, ids, id(position), prepared))
            .map_err(|error| error.in_layer(node_label(graph, group.nodes[0])).into())
    };
    groups.iter().enumerate().map(finish).collect()
}

fn weight_bytes(group: &Group<'_>) -> usize {
    let inputs = group.operations.iter().flat_map(|operation| operation.inputs.iter().flatten());
    inputs.filter(|input| input.constant.is_some()).fold(0, |sum, x| sum.saturating_add(x.info.byte_len()))
}

fn record(
    planner: &Planner,
    graph: &StaticGraph,
    Group { nodes, operations, choice }: &Group<'_>,
    ids: &Ids,
    id: WorkloadId,
    prepared: Prepared,
) -> Result<Unscheduled> {
    let backend = planner.backend(choice.backend);
    let (last, inner) = (&operations[operations.len() - 1], &operations[..operations.len() - 1]);
    let (mut operands, mut inputs, mut bytes) = (ValueMap::default(), Vec::new(), 0u64);
    for operation in operations {
        for (position, input) in operation.inputs.iter().enumerate() {
            let Some(input) = input else { continue };
            if inner.iter().all(|earlier| earlier.output().id != input.id)
                && operands.insert(input.id, ()).is_none()
            {
                inputs.push(ids.describe(graph, input));
                // These read no more of their source than they write.
                let partial = position == 0 && matches!(operation.layer, Layer::Gather(_) | Layer::Slice(_));
                let most = if partial { operation.output().info.byte_len() } else { usize::MAX };
                bytes = bytes.saturating_add(input.info.byte_len().min(most) as u64);
            }
        }
    }
    for read in &prepared.reads {
        ensure!(operands.contains_key(read), "the {} workload reads {read}, a stranger", backend.name());
    }

    let mut origins = nodes[0].origins.clone();
    for origin in nodes[1..].iter().flat_map(|node| &node.origins) {
        if !origins.iter().any(|known| Arc::ptr_eq(known, origin)) {
            origins.push(origin.clone());
        }
    }
    let info = WorkloadInfo {
        id,
        layers: nodes.iter().map(|node| node.layer.clone()).collect(),
        origins,
        backend: backend.name().to_owned(),
        declined: choice.declined.clone(),
        record: prepared.record.clone(),
        inputs,
        outputs: last.outputs.iter().map(|output| ids.describe(graph, output)).collect(),
        flops: operations.iter().fold(0, |sum, operation| sum.saturating_add(operation.flops())),
        bytes: last.outputs.iter().fold(bytes, |sum, out| sum.saturating_add(out.info.byte_len() as u64)),
    };
    trace::created(&info);
    let outputs = last.outputs.iter().map(|output| output.id).collect();
    Ok(Unscheduled { prepared, backend: choice.backend, outputs, info })
}
