//! The chains of a family that differ only in how many rows they have, as most of a transformer's do.
//!
//! A backend may make one [`RowWise`] for such a chain. A new plan then asks it for a workload, which skips choosing
//! the backend, fusing, and finding the packed weights.

use std::sync::Arc;

use inferrite_core::backend::{Context, Executor, RowWise, RowWorkload, WorkloadId};
use inferrite_core::{GraphFamily, Node, Shape, ValueId};
use smallvec::smallvec;

use super::assign::Assigned;
use super::prepare::{PreparedWorkload, SharedImplementation, reserve_workload_ids};
use super::record::{LazyInfo, Subject};
use crate::error::Result;
use crate::memory::Few;

/// A chain whose workload can be had for any member of its family.
pub(super) struct RowWiseChain {
    row_wise: Box<dyn RowWise>,
    // The rest are as in a `PreparedWorkload`.
    subject: Arc<Subject>,
    reads: Few<ValueId>,
    output: ValueId,
    backend: usize,
    place: ValueId,
}

impl RowWiseChain {
    /// The chain of a workload of the family's first plan, if only its rows vary and its backend can take any.
    ///
    /// Its nodes must be the family's own.
    pub fn new(
        family: &GraphFamily,
        assigned: &Assigned,
        workload: PreparedWorkload,
        context: &Context<'_>,
    ) -> Result<Option<Self>> {
        let PreparedWorkload { subject, reads, outputs, backend, place, .. } = workload;
        // An earlier backend that has declined these sizes may take others.
        if !subject.declined.is_empty() || !only_rows_vary(family, assigned, &subject.nodes) {
            return Ok(None);
        }
        let chain: Vec<_> = subject.nodes.iter().map(|node| assigned.graph.operation(node)).collect();
        let row_wise = subject.backend.create_row_wise(&chain, context)?;
        Ok(row_wise.map(|row_wise| Self { row_wise, subject, reads, output: outputs[0], backend, place }))
    }

    pub fn nodes(&self) -> &[Arc<Node>] {
        &self.subject.nodes
    }

    /// Its workload for the member whose graph this is, unless that has no rows.
    pub fn at(&self, assigned: &Arc<Assigned>, executor: &dyn Executor) -> Option<PreparedWorkload> {
        let output = assigned.graph.info(self.output).shape();
        let rows = output[..output.rank() - 1].iter().product();
        if rows == 0 {
            return None;
        }
        let RowWorkload { workload, scratch_bytes } = self.row_wise.with_rows(rows, executor);
        Some(PreparedWorkload {
            implementation: SharedImplementation::Host(workload),
            reads: self.reads.clone(),
            scratch_bytes,
            backend: self.backend,
            outputs: smallvec![self.output],
            place: self.place,
            is_update: false,
            subject: self.subject.clone(),
            info: LazyInfo::new(WorkloadId(reserve_workload_ids(1)), self.subject.clone(), assigned.clone()),
        })
    }
}

/// Whether every operand of some nodes is either a constant, or has the result's rows and a fixed last extent.
fn only_rows_vary(family: &GraphFamily, assigned: &Assigned, nodes: &[Arc<Node>]) -> bool {
    let Some(&[result]) = nodes.last().map(|last| &last.outputs[..]) else { return false };
    let result = family.info(result);
    let has_result_rows = |shape: &Shape| {
        let mut pairs = shape.extents().zip(result.shape().extents()).rev();
        shape.rank() == result.rank()
            && pairs.next().is_some_and(|(row_len, _)| !row_len.is_symbolic())
            && pairs.all(|(extent, other)| extent.is_identical(other))
    };
    let mut operands = nodes.iter().flat_map(|node| node.inputs.iter().flatten().chain(&node.outputs));
    operands
        .all(|&value| assigned.graph.known(value).is_some() || has_result_rows(family.info(value).shape()))
}
