//! Writes the [`WorkloadInfo`] of a new workload: what it computes, what it reads, and what that costs.
//!
//! Only errors and tools read one, and writing it takes as long as making the workload. So a plan that is one of
//! many in its family waits until it is asked.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use inferrite_core::backend::{Backend, Operation, Record, WorkloadId};
use inferrite_core::{Node, Origin};
use inferrite_registry::Refusal;

use super::assign::Assigned;
use crate::description::WorkloadInfo;
use crate::trace;
use crate::value_map::ValueMap;

/// What a workload computes and how, apart from its shapes.
pub(super) struct Subject {
    pub nodes: Vec<Arc<Node>>,
    /// The position of the node that it is named after: the first, but for those that have joined it.
    pub head: usize,
    pub backend: Arc<dyn Backend>,
    /// Why each backend before that one declined the head.
    pub declined: Vec<Refusal>,
    pub record: Record,
}

/// A [`WorkloadInfo`] that is written when it is first read.
#[derive(Clone)]
pub(crate) struct LazyInfo {
    pub id: WorkloadId,
    source: Option<Source>,
    written: OnceLock<Arc<WorkloadInfo>>,
}

/// What a record is written from.
#[derive(Clone)]
struct Source {
    subject: Arc<Subject>,
    /// It has the shapes.
    assigned: Arc<Assigned>,
}

impl LazyInfo {
    /// That of a new workload, which is reported to `tracing`.
    pub(super) fn new(id: WorkloadId, subject: Arc<Subject>, assigned: Arc<Assigned>) -> Self {
        let info = Self { id, source: Some(Source { subject, assigned }), written: OnceLock::new() };
        if trace::wants_workloads() {
            trace::workload_created(&info);
        }
        info
    }

    /// That of the same `Update` when it works in place, and so moves only so many bytes.
    pub(super) fn in_place(&self, bytes: u64) -> Self {
        let mut info = WorkloadInfo { bytes, ..WorkloadInfo::clone(self) };
        info.record.algorithm += " in place";
        Self { id: self.id, source: None, written: Arc::new(info).into() }
    }

    /// Writes it now, and lets go of the graph that it is written from.
    pub(super) fn write(&mut self) {
        let _: &WorkloadInfo = self;
        self.source = None;
    }
}

impl Deref for LazyInfo {
    type Target = WorkloadInfo;

    fn deref(&self) -> &WorkloadInfo {
        self.written.get_or_init(|| {
            let Source { subject, assigned } =
                self.source.as_ref().expect("it is kept until this is written");
            Arc::new(record(self.id, subject, assigned))
        })
    }
}

fn record(id: WorkloadId, subject: &Subject, Assigned { graph, aliases, .. }: &Assigned) -> WorkloadInfo {
    let Subject { nodes, head, backend, declined, record } = subject;
    let operations: Vec<_> = nodes.iter().map(|node| graph.operation(node)).collect();
    let (last, inner) = operations.split_last().expect("a chain has at least one operation");

    // The chain's inputs are those of its operations, once each, apart from what passes between them.
    let mut bytes_by_input = ValueMap::<usize>::default();
    let mut inputs = Vec::new();
    for operation in &operations {
        for (position, input) in operation.inputs.iter().enumerate() {
            let Some(input) = input else { continue };
            if inner.iter().any(|earlier| earlier.output().id == input.id) {
                continue;
            }
            let bytes = bytes_by_input.entry(input.id).or_insert_with(|| {
                inputs.push(aliases.value_info(graph, input));
                0
            });
            *bytes = bytes_read_of_input(operation, position, *bytes);
        }
    }
    let bytes_read = bytes_by_input.values().map(|&bytes| bytes as u64).fold(0, u64::saturating_add);

    let bytes_written = last.outputs.iter().map(|output| output.info.byte_len() as u64);
    WorkloadInfo {
        id,
        layers: nodes.iter().map(|node| &node.layer).filter(|layer| !layer.is_view()).cloned().collect(),
        origins: merged_origins(nodes, *head),
        backend: backend.name().to_owned(),
        declined: declined.clone(),
        record: record.clone(),
        inputs,
        outputs: last.outputs.iter().map(|output| aliases.value_info(graph, output)).collect(),
        flops: operations.iter().map(Operation::flops).fold(0, u64::saturating_add),
        bytes: bytes_written.fold(bytes_read, u64::saturating_add),
    }
}

/// How much of an operation's input at `position` must be read, if earlier operations have read some `already`.
fn bytes_read_of_input(operation: &Operation<'_>, position: usize, already: usize) -> usize {
    let input = operation.input(position);
    let whole =
        input.constant.and_then(|constant| constant.bytes_in_blocks()).unwrap_or(input.info.byte_len());
    if position == 0 && operation.layer.reads_part_of_input() {
        whole.min(already.saturating_add(operation.output().info.byte_len()))
    } else {
        whole
    }
}

/// The layers of the model's file that some nodes came from, once each, with the head's first.
fn merged_origins(nodes: &[Arc<Node>], head: usize) -> Vec<Arc<Origin>> {
    let mut origins = nodes[head].origins.clone();
    for origin in nodes.iter().flat_map(|node| &node.origins) {
        if !origins.iter().any(|known| Arc::ptr_eq(known, origin)) {
            origins.push(origin.clone());
        }
    }
    origins
}
