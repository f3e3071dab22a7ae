//! Writes the [`WorkloadInfo`] of a new workload: what it computes, what it reads, and what that costs.
//!
//! Only errors and tools read one, and writing it takes as long as making the workload. So a plan that is one of
//! many in its family waits until it is asked.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use inferrite_core::backend::{Backend, Operation, Record, WorkloadId};
use inferrite_core::{Node, Origin};
use inferrite_registry::Refusal;

use super::assign::Assigned;
use crate::description::WorkloadInfo;
use crate::trace;
use crate::value_map::ValueSet;

/// What a workload computes and how, apart from its shapes.
pub(super) struct Subject {
    pub nodes: Vec<Arc<Node>>,
    pub backend: Arc<dyn Backend>,
    /// Why each backend before that one declined the first node.
    pub declined: Vec<Refusal>,
    pub record: Record,
}

/// A [`WorkloadInfo`] that is written when it is first read.
pub(crate) struct LazyInfo {
    pub id: WorkloadId,
    info: LazyLock<Box<WorkloadInfo>, Box<dyn FnOnce() -> Box<WorkloadInfo> + Send>>,
}

impl LazyInfo {
    pub(super) fn new(id: WorkloadId, write: impl FnOnce() -> WorkloadInfo + Send + 'static) -> Arc<Self> {
        Arc::new(Self { id, info: LazyLock::new(Box::new(|| Box::new(write()))) })
    }

    /// That of a new workload with the shapes of this graph. The workload is reported to `tracing`.
    pub(super) fn of(id: WorkloadId, subject: Arc<Subject>, assigned: Arc<Assigned>) -> Arc<Self> {
        let info = Self::new(id, move || record(id, &subject, &assigned));
        if trace::wants_workloads() {
            trace::workload_created(&info);
        }
        info
    }

    /// Writes it now, which lets go of the graph that it is written from.
    pub(super) fn write(&self) {
        LazyLock::force(&self.info);
    }
}

impl Deref for LazyInfo {
    type Target = WorkloadInfo;

    fn deref(&self) -> &WorkloadInfo {
        &self.info
    }
}

fn record(id: WorkloadId, subject: &Subject, Assigned { graph, aliases, .. }: &Assigned) -> WorkloadInfo {
    let Subject { nodes, backend, declined, record } = subject;
    let operations: Vec<_> = nodes.iter().map(|node| graph.operation(node)).collect();
    let (last, inner) = operations.split_last().expect("a chain has at least one operation");

    // The chain's inputs are those of its operations, once each, apart from what passes between them.
    let mut input_ids = ValueSet::default();
    let mut inputs = Vec::new();
    let mut bytes_read = 0u64;
    for operation in &operations {
        for (position, input) in operation.inputs.iter().enumerate() {
            let Some(input) = input else { continue };
            let is_internal = inner.iter().any(|earlier| earlier.output().id == input.id);
            if !is_internal && input_ids.insert(input.id) {
                inputs.push(aliases.value_info(graph, input));
                bytes_read = bytes_read.saturating_add(bytes_read_of_input(operation, position) as u64);
            }
        }
    }

    let bytes_written = last.outputs.iter().map(|output| output.info.byte_len() as u64);
    WorkloadInfo {
        id,
        layers: nodes.iter().map(|node| node.layer.clone()).collect(),
        origins: merged_origins(nodes),
        backend: backend.name().to_owned(),
        declined: declined.clone(),
        record: record.clone(),
        inputs,
        outputs: last.outputs.iter().map(|output| aliases.value_info(graph, output)).collect(),
        flops: operations.iter().map(Operation::flops).fold(0, u64::saturating_add),
        bytes: bytes_written.fold(bytes_read, u64::saturating_add),
    }
}

/// How much of its input at `position` an operation must read.
fn bytes_read_of_input(operation: &Operation<'_>, position: usize) -> usize {
    let whole = operation.input(position).info.byte_len();
    if position == 0 && operation.layer.reads_part_of_input() {
        whole.min(operation.output().info.byte_len())
    } else {
        whole
    }
}

/// The layers of the model's file that some nodes came from, in order and once each.
fn merged_origins(nodes: &[Arc<Node>]) -> Vec<Arc<Origin>> {
    let mut origins = nodes[0].origins.clone();
    for origin in nodes[1..].iter().flat_map(|node| &node.origins) {
        if !origins.iter().any(|known| Arc::ptr_eq(known, origin)) {
            origins.push(origin.clone());
        }
    }
    origins
}
