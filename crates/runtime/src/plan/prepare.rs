//! Has the backends make a workload for each fused chain.
//!
//! In a model's first plan this is the slowest stage, since it reads, folds and packs every weight. So workloads
//! with weights are made ahead, in an order that uses all threads and bounds the temporary copies:
//!
//! 1. The heavy ones, one at a time and the heaviest first, while little memory is taken. Each has the whole pool.
//! 2. The light ones, side by side, which spreads their reading and folding over the threads too.
//!
//! Then all workloads are collected in the model's order, and the rest are made on the way. In later plans the
//! backends find their packed weights in the engine's cache, so step 2 is skipped.
//!
//! Only then are the devices' workloads built, so that their programs are compiled side by side. They are recorded
//! once all have built.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use inferrite_core::backend::trace::{BUILD, PREPARE, TARGET, field};
use inferrite_core::backend::{
    Built, Context, DeviceWorkload, Implementation, Prepared, Unsupported, WeightCache, Workload, WorkloadId,
};
use inferrite_core::{Error, ErrorKind, Layer, ValueId};
use inferrite_registry::Registry;
use tracing::{Dispatch, Span, dispatcher};

use super::assign::Assigned;
use super::fuse::FusedChain;
use super::record::{LazyInfo, Subject};
use super::setbacks::Setbacks;
use crate::error::{Result, node_label};
use crate::memory::Few;
use crate::mutex::lock;
use crate::stop::StopCheck;

/// A workload with fewer bytes of weights than this is not worth making ahead, or on another thread.
const MIN_BYTES_AHEAD: usize = 8 << 10;
/// The most bytes of weights that all threads together pack side by side.
const MAX_BYTES_AT_ONCE: usize = 32 << 20;

/// A workload whose operands have no memory yet. Several plans may share it.
pub(super) struct PreparedWorkload {
    pub implementation: SharedImplementation,
    /// See [`Prepared::reads`].
    pub reads: Few<ValueId>,
    pub scratch_bytes: usize,
    /// The position of its backend in the registry.
    pub backend: usize,
    pub outputs: Few<ValueId>,
    /// See [`FusedChain::place`].
    pub place: ValueId,
    /// Whether it is an `Update` alone, which may be able to work in place.
    pub is_update: bool,
    pub subject: Arc<Subject>,
    pub info: LazyInfo,
}

/// An [`Implementation`] that commands can share.
pub(super) enum SharedImplementation {
    Host(Arc<dyn Workload>),
    Device(Arc<dyn DeviceWorkload>),
}

/// Everything that is needed to make one plan's workloads.
pub(super) struct Preparation<'a> {
    pub assigned: &'a Arc<Assigned>,
    pub registry: &'a Registry,
    pub context: &'a Context<'a>,
    /// The engine's cache, whose growth shows whether there are weights left to pack.
    pub weights: &'a WeightCache,
    /// False if another plan of the family holds the packed weights.
    pub packs: bool,
    pub stop: StopCheck<'a>,
}

/// What came of making the workloads.
pub(super) enum Attempt {
    /// The workload of each chain, in order.
    Complete(Vec<PreparedWorkload>),
    /// A device cannot build some of them. These were made, and hold packed weights for the next attempt.
    Incomplete(Vec<Prepared>),
}

/// What a backend gave for a chain.
type Created = inferrite_core::Result<Prepared>;

/// A chain that has weights to pack.
struct WeightedChain {
    /// Its position among all chains.
    position: usize,
    weight_bytes: usize,
}

impl Preparation<'_> {
    /// Makes and builds the workload of each chain. If several fail, the error is that of the first.
    ///
    /// The chains that a backend has no way to build are added to `setbacks`.
    pub fn prepare(&self, chains: &[FusedChain<'_>], setbacks: &mut Setbacks) -> Result<Attempt> {
        let first_id = reserve_workload_ids(chains.len());
        let id = |position: usize| WorkloadId(first_id + position as u64);
        let plan_span = Span::current();
        let create = |position: usize| {
            let FusedChain { operations, choice, .. } = &chains[position];
            tracing::debug_span!(target: TARGET, parent: &plan_span, PREPARE, { field::ID } = id(position).0)
                .in_scope(|| self.registry.create_workload(choice, operations, self.context))
        };

        let mut made_ahead = if self.packs { self.create_ahead(chains, &create) } else { HashMap::new() };
        let mut made = Vec::with_capacity(chains.len());
        for (position, chain) in chains.iter().enumerate() {
            self.stop.check()?;
            match made_ahead.remove(&position).unwrap_or_else(|| create(position)) {
                Ok(prepared) => made.push(prepared),
                Err(Error::Unsupported(reason @ Unsupported::Build(_))) => {
                    setbacks.add(&*self.registry.backends()[chain.choice.backend], &chain.operations, reason);
                }
                Err(error) => return Err(self.in_layer(error, chain).into()),
            }
        }
        if made.len() < chains.len() || !self.build(chains, &made)? {
            return Ok(Attempt::Incomplete(made));
        }

        let mut workloads = Vec::with_capacity(chains.len());
        for (position, (chain, prepared)) in chains.iter().zip(made).enumerate() {
            let workload = self.with_record(chain, id(position), prepared);
            workloads.push(workload.map_err(|error| self.in_layer(error, chain))?);
        }
        Ok(Attempt::Complete(workloads))
    }

    /// Builds the devices' workloads, and says whether all are ready.
    fn build(&self, chains: &[FusedChain<'_>], made: &[Prepared]) -> Result<bool> {
        let mut span = None;
        let mut are_ready = true;
        for (chain, prepared) in chains.iter().zip(made) {
            if let Implementation::Device(workload) = &prepared.implementation {
                span.get_or_insert_with(|| tracing::debug_span!(target: TARGET, BUILD).entered());
                self.stop.check()?;
                let built = workload.build(self.context).map_err(|error| self.in_layer(error, chain))?;
                are_ready &= built == Built::Ready;
            }
        }
        Ok(are_ready)
    }

    /// Names a chain's first layer in an error.
    fn in_layer(&self, error: Error, chain: &FusedChain<'_>) -> Error {
        let Assigned { graph, nodes, .. } = &**self.assigned;
        error.in_layer(node_label(graph, &nodes[chain.nodes[chain.joined]].node))
    }

    /// Makes workloads that have weights, and gives them by position. It makes no more after a failure or a stop.
    fn create_ahead(
        &self,
        chains: &[FusedChain<'_>],
        create: &(dyn Fn(usize) -> Created + Sync),
    ) -> HashMap<usize, Created> {
        let made = Mutex::new(HashMap::new());
        let has_failed = AtomicBool::new(false);
        let make = |chain: &WeightedChain| {
            if !has_failed.load(Ordering::Relaxed) && !self.stop.is_requested() {
                let created = create(chain.position);
                has_failed.fetch_or(created.is_err(), Ordering::Relaxed);
                lock(&made).insert(chain.position, created);
            }
        };

        let pool = self.context.executor;
        let weighted = heaviest_first(chains);
        let max_light_bytes = MAX_BYTES_AT_ONCE / pool.threads();
        let heavy_count = weighted.partition_point(|chain| chain.weight_bytes > max_light_bytes);
        // The first light one goes with the heavy ones, so that the check below has at least one to go by.
        let (one_at_a_time, side_by_side) = weighted.split_at(weighted.len().min(heavy_count + 1));

        let packed_before = self.weights.bytes();
        one_at_a_time.iter().for_each(make);
        // If that packed nothing, an earlier plan has done the work, and the rest is not worth waking a thread for.
        if self.weights.bytes() != packed_before {
            let subscriber = dispatcher::get_default(Dispatch::clone);
            pool.run(side_by_side.len(), &|task, _| {
                dispatcher::with_default(&subscriber, || make(&side_by_side[task]));
            });
        }
        std::mem::take(&mut *lock(&made))
    }

    /// Joins what a backend has made with its record, and reports that to `tracing`.
    fn with_record(
        &self,
        chain: &FusedChain<'_>,
        id: WorkloadId,
        prepared: Prepared,
    ) -> inferrite_core::Result<PreparedWorkload> {
        let FusedChain { nodes, operations, joined, choice, place } = chain;
        let backend = self.registry.backends()[choice.backend].clone();
        let Prepared { implementation, reads, scratch_bytes, record } = prepared;
        let (last, inner) = operations.split_last().expect("a chain has at least one operation");
        let is_input = |read: ValueId| {
            operations
                .iter()
                .flat_map(|operation| operation.inputs.iter().flatten())
                .any(|input| input.id == read)
                && inner.iter().all(|operation| operation.output().id != read)
        };
        // Most workloads read their operands in order, which keeps this linear for a concatenation of thousands.
        let mut operands = operations.iter().flat_map(|operation| operation.inputs.iter().flatten());
        let mut is_next = |read: ValueId| inner.is_empty() && operands.any(|input| input.id == read);
        if let Some(read) = reads.iter().find(|&&read| !is_next(read) && !is_input(read)) {
            let message =
                format!("the {} workload reads {read}, which is not one of its inputs", backend.name());
            return Err(Error::new(ErrorKind::Internal, message));
        }

        let subject = Arc::new(Subject {
            nodes: nodes.iter().map(|&position| self.assigned.nodes[position].node.clone()).collect(),
            head: *joined,
            backend,
            declined: choice.declined.clone(),
            record,
        });
        let implementation = match implementation {
            Implementation::Host(workload) => SharedImplementation::Host(workload.into()),
            Implementation::Device(workload) => SharedImplementation::Device(workload.into()),
        };
        Ok(PreparedWorkload {
            implementation,
            reads: reads.into(),
            scratch_bytes,
            backend: choice.backend,
            outputs: last.outputs.iter().map(|output| output.id).collect(),
            place: *place,
            is_update: inner.is_empty() && matches!(last.layer, Layer::Update(_)),
            info: LazyInfo::new(id, subject.clone(), self.assigned.clone()),
            subject,
        })
    }
}

/// Reserves consecutive ids, and gives the first. They are unique in the process, so that one `tracing` subscriber
/// can tell the workloads of several engines apart.
pub(super) fn reserve_workload_ids(count: usize) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(count as u64, Ordering::Relaxed)
}

/// The chains that are worth making ahead, by the size of their constants.
fn heaviest_first(chains: &[FusedChain<'_>]) -> Vec<WeightedChain> {
    let mut weighted = Vec::new();
    for (position, chain) in chains.iter().enumerate() {
        let inputs = chain.operations.iter().flat_map(|operation| operation.inputs.iter().flatten());
        let constants = inputs.filter(|input| input.constant.is_some());
        let weight_bytes = constants.map(|constant| constant.info.byte_len()).fold(0, usize::saturating_add);
        if weight_bytes >= MIN_BYTES_AHEAD {
            weighted.push(WeightedChain { position, weight_bytes });
        }
    }
    weighted.sort_unstable_by_key(|chain| (Reverse(chain.weight_bytes), chain.position));
    weighted
}
