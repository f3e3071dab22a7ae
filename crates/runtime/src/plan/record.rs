//! Writes the [`WorkloadInfo`] of a new workload: what it computes, what it reads, and what that costs.

use std::sync::Arc;

use inferrite_core::backend::{Operation, Prepared, WorkloadId};
use inferrite_core::{Error, ErrorKind, Node, Origin, Result, StaticGraph};

use super::aliases::Aliases;
use super::fuse::FusedChain;
use crate::description::WorkloadInfo;
use crate::value_map::ValueSet;

/// Records the workload that a backend has made for a chain. It fails if that wants to read anything but the
/// chain's inputs.
pub(super) fn record(
    graph: &StaticGraph,
    aliases: &Aliases,
    chain: &FusedChain<'_>,
    backend_name: &str,
    id: WorkloadId,
    prepared: &Prepared,
) -> Result<WorkloadInfo> {
    let FusedChain { nodes, operations, choice, .. } = chain;
    let (last, inner) = operations.split_last().expect("a chain has at least one operation");

    // The chain's inputs are those of its operations, once each, apart from what passes between them.
    let mut input_ids = ValueSet::default();
    let mut inputs = Vec::new();
    let mut bytes_read = 0u64;
    for operation in operations {
        for (position, input) in operation.inputs.iter().enumerate() {
            let Some(input) = input else { continue };
            let is_internal = inner.iter().any(|earlier| earlier.output().id == input.id);
            if !is_internal && input_ids.insert(input.id) {
                inputs.push(aliases.value_info(graph, input));
                bytes_read = bytes_read.saturating_add(bytes_read_of_input(operation, position) as u64);
            }
        }
    }
    if let Some(read) = prepared.reads.iter().find(|read| !input_ids.contains(read)) {
        let message = format!("the {backend_name} workload reads {read}, which is not one of its inputs");
        return Err(Error::new(ErrorKind::Internal, message));
    }

    let bytes_written = last.outputs.iter().map(|output| output.info.byte_len() as u64);
    Ok(WorkloadInfo {
        id,
        layers: nodes.iter().map(|node| node.layer.clone()).collect(),
        origins: merged_origins(nodes),
        backend: backend_name.to_owned(),
        declined: choice.declined.clone(),
        record: prepared.record.clone(),
        inputs,
        outputs: last.outputs.iter().map(|output| aliases.value_info(graph, output)).collect(),
        flops: operations.iter().map(Operation::flops).fold(0, u64::saturating_add),
        bytes: bytes_written.fold(bytes_read, u64::saturating_add),
    })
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
fn merged_origins(nodes: &[&Node]) -> Vec<Arc<Origin>> {
    let mut origins = nodes[0].origins.clone();
    for origin in nodes[1..].iter().flat_map(|node| &node.origins) {
        if !origins.iter().any(|known| Arc::ptr_eq(known, origin)) {
            origins.push(origin.clone());
        }
    }
    origins
}
