//! What a runner keeps on each device: a queue, an arena, and the launches of the plans that it has run.
//!
//! A plan is shared by all runners, so its device workloads know no addresses. The first time that a runner runs a
//! plan, it *binds* them: each gets its regions of this runner's arena, and becomes a [`Launch`] that only needs
//! queueing. If a later plan needs a larger arena, the old one is freed and all plans are bound again when next run.
//!
//! A plan is bound to the buffers of its states too. Those that change places in each run give it two bindings.

use std::num::NonZero;
use std::sync::{Arc, Weak};

use inferrite_core::backend::trace::{BIND, TARGET};
use inferrite_core::backend::{DeviceBuffer, Domain, Executor, Launch, Queue, Region, WorkloadId};
use inferrite_core::{Error, ErrorKind, Result};
use inferrite_registry::Registry;

use super::state_buffer::DeviceStore;
use super::states::RunStates;
use crate::memory::BlockRange;
use crate::plan::{DevicePlan, LazyInfo, Plan, PlanId};
use crate::segment::Segment;
use crate::trace;

/// The most bindings of one plan. States that change places at different times could otherwise need ever more.
const MAX_BINDINGS: usize = 4;

/// A runner's state on each device that it has used.
#[derive(Default)]
pub(crate) struct Devices {
    /// By the position of the device's backend in the registry.
    opened: Vec<Option<DeviceState>>,
    /// The segments of the runs that nobody has waited for, in which a failure's layer is looked up.
    unfinished: Vec<Weak<Segment>>,
}

/// A runner's state on one device.
pub(super) struct DeviceState {
    queue: Box<dyn Queue>,
    /// Whether the queue records how long each kernel takes.
    is_timed: bool,
    arena: Vec<ArenaBlock>,
    /// The plans that are bound to `arena`. The last is the one that is running.
    bound_plans: Vec<BoundPlan>,
}

/// One allocation of a device's arena.
struct ArenaBlock {
    buffer: DeviceBuffer,
    len: usize,
}

/// A plan's launches on one device. They keep its constants there alive.
struct BoundPlan {
    /// Dangles once the engine has evicted the plan.
    id: Weak<PlanId>,
    /// The memory of each of its state blocks that is on this device. One dangles once its state has moved.
    states: Vec<Option<Weak<DeviceStore>>>,
    launches: Vec<Box<dyn Launch>>,
}

impl Devices {
    /// Gets each device that a plan uses ready to run it.
    #[inline]
    pub(super) fn activate(
        &mut self,
        registry: &Registry,
        plan: &Plan,
        states: &RunStates<'_>,
    ) -> Result<()> {
        for (device, part) in plan.devices.iter().enumerate() {
            let domain = domain_of(registry, part.backend)?;
            self.open(registry, part.backend)?.make_current(
                domain,
                plan,
                part,
                states.on_device(plan, device),
            )?;
        }
        Ok(())
    }

    /// The queue on the device of the backend at this position in the registry.
    pub fn queue(&mut self, registry: &Registry, backend: usize) -> Result<&mut dyn Queue> {
        Ok(&mut *self.open(registry, backend)?.queue)
    }

    fn open(&mut self, registry: &Registry, backend: usize) -> Result<&mut DeviceState> {
        let domain = domain_of(registry, backend)?;
        self.opened.resize_with(registry.backends().len(), || None);
        let is_timed = trace::wants_kernel_timings();
        let device = match &mut self.opened[backend] {
            Some(device) => device,
            unused => unused.insert(DeviceState {
                queue: domain.queue(is_timed)?,
                is_timed,
                arena: Vec::new(),
                bound_plans: Vec::new(),
            }),
        };
        // A profiler has come or gone since the last run.
        if device.is_timed != is_timed {
            device.queue.finish()?;
            device.queue = domain.queue(is_timed)?;
            device.is_timed = is_timed;
        }
        Ok(device)
    }

    /// The state of the device that a part of the [active](Self::activate) plan runs on.
    pub(super) fn get(&mut self, part: &DevicePlan) -> &mut DeviceState {
        self.opened[part.backend].as_mut().expect("a plan is activated before it runs")
    }

    /// Ends a run that succeeded. It has waited for its outputs, so only timings can be left to collect.
    pub fn report_timings(&mut self, registry: &Registry) -> Result<()> {
        self.finish_queues(registry, |device| device.is_timed)
    }

    /// Ends a run that failed, by waiting for whatever it left queued.
    pub fn drain(&mut self, registry: &Registry) -> Result<()> {
        self.finish_queues(registry, |_| true)
    }

    /// Ends a run that nobody waits for yet.
    pub fn flush(&mut self) -> Result<()> {
        self.opened.iter_mut().flatten().try_for_each(|device| device.queue.flush())
    }

    /// Notes a segment of such a run.
    pub(super) fn note_unfinished(&mut self, segment: &Arc<Segment>) {
        if !self.unfinished.iter().any(|known| known.as_ptr() == Arc::as_ptr(segment)) {
            self.unfinished.retain(|known| known.strong_count() > 0);
            self.unfinished.push(Arc::downgrade(segment));
        }
    }

    /// Waits for all such runs.
    pub fn finish(&mut self, registry: &Registry) -> Result<()> {
        let finished = self.drain(registry).map_err(|error| self.name_unfinished(error));
        self.unfinished.clear();
        finished
    }

    /// Names the workload that a queue blames for an error, if it is one of such a run.
    pub fn name_unfinished(&self, error: Error) -> Error {
        let segments = self.unfinished.iter().filter_map(Weak::upgrade);
        segments.fold(error, |error, segment| name_queued_workload(&segment.plan.workloads, error))
    }

    /// Waits for the chosen devices, and traces any timings that they have recorded.
    fn finish_queues(&mut self, registry: &Registry, is_chosen: impl Fn(&DeviceState) -> bool) -> Result<()> {
        for (device, backend) in self.opened.iter_mut().zip(registry.backends()) {
            if let Some(device) = device
                && is_chosen(device)
            {
                device.finish(backend.name())?;
            }
        }
        Ok(())
    }
}

/// A kernel's failure shows only when the host waits for the device. This names the workload that its queue blames.
pub(super) fn name_queued_workload(workloads: &[LazyInfo], error: Error) -> Error {
    let Error::InWorkload { workload: id, .. } = error else { return error };
    match workloads.iter().find(|workload| workload.id == id) {
        Some(workload) => workload.name_in(error),
        None => error,
    }
}

/// The memory of a backend that has made workloads for a device.
pub(super) fn domain_of(registry: &Registry, backend: usize) -> Result<&dyn Domain> {
    let domain = registry.backends()[backend].domain();
    domain.ok_or_else(|| Error::new(ErrorKind::Internal, "a backend that had a device now says it has none"))
}

impl DeviceState {
    /// Makes a plan on these `states` the last of the bound ones, and binds it if it is not among them.
    fn make_current<'a>(
        &mut self,
        domain: &dyn Domain,
        plan: &Plan,
        part: &DevicePlan,
        states: impl Iterator<Item = Option<&'a Arc<DeviceStore>>> + Clone,
    ) -> Result<()> {
        let is_this_plan = |bound: &BoundPlan| bound.id.as_ptr() == Arc::as_ptr(&plan.id);
        let has_these_states = |bound: &BoundPlan| {
            let addresses = bound.states.iter().map(|store| store.as_ref().map(Weak::as_ptr));
            addresses.eq(states.clone().map(|store| store.map(Arc::as_ptr)))
        };
        if let Some(position) =
            self.bound_plans.iter().rposition(|bound| is_this_plan(bound) && has_these_states(bound))
        {
            self.bound_plans[position..].rotate_left(1);
            return Ok(());
        }
        let is_full = self.bound_plans.iter().filter(|bound| is_this_plan(bound)).count() >= MAX_BINDINGS;
        self.bound_plans.retain(|bound| {
            let is_alive = bound.id.strong_count() > 0
                && bound.states.iter().flatten().all(|store| store.strong_count() > 0);
            is_alive && !(is_full && is_this_plan(bound))
        });

        let _span = tracing::debug_span!(target: TARGET, BIND).entered();
        self.grow_arena(domain, &part.arena_blocks)?;
        let states: Vec<_> = states.map(|store| store.map(Arc::downgrade)).collect();
        let launches = self.bind_launches(plan, part, &states)?;
        self.bound_plans.push(BoundPlan { id: Arc::downgrade(&plan.id), states, launches });
        Ok(())
    }

    /// Makes the arena's blocks at least this large.
    fn grow_arena(&mut self, domain: &dyn Domain, block_lens: &[usize]) -> Result<()> {
        for (index, &len) in block_lens.iter().enumerate() {
            match self.arena.get_mut(index) {
                Some(block) if block.len >= len => {}
                Some(too_small) => {
                    // Launches that are bound to the old block would keep it alive.
                    self.bound_plans.clear();
                    *too_small = ArenaBlock { buffer: domain.allocate(len)?, len };
                }
                None => self.arena.push(ArenaBlock { buffer: domain.allocate(len)?, len }),
            }
        }
        Ok(())
    }

    fn bind_launches(
        &self,
        plan: &Plan,
        part: &DevicePlan,
        states: &[Option<Weak<DeviceStore>>],
    ) -> Result<Vec<Box<dyn Launch>>> {
        let regions = |ranges: &[BlockRange]| {
            ranges.iter().map(|range| self.region(part, states, range)).collect::<Vec<_>>()
        };
        let mut launches = Vec::with_capacity(part.launches.len());
        for launch in &part.launches {
            let scratch = self.region(part, states, &launch.scratch);
            let bound =
                launch.implementation.bind(&regions(&launch.reads), &regions(&launch.writes), &scratch);
            launches.push(bound.map_err(|error| plan.workloads[launch.workload].name_in(error))?);
        }
        Ok(launches)
    }

    /// The memory that a range stands for. Blocks are numbered through the plan's states and constants, then the arena.
    fn region(&self, part: &DevicePlan, states: &[Option<Weak<DeviceStore>>], range: &BlockRange) -> Region {
        let buffer = match range.block.checked_sub(states.len()) {
            None => {
                let store = states[range.block].as_ref().and_then(Weak::upgrade);
                store.expect("a plan's states are loaded before it runs").buffer.clone()
            }
            Some(block) => match part.constants.get(block) {
                Some(constant) => constant.buffer.clone(),
                None => self.arena[block - part.constants.len()].buffer.clone(),
            },
        };
        Region { buffer, offset: range.offset, len: range.len }
    }

    /// [`Self::region`], for the running plan.
    fn running_region(&self, part: &DevicePlan, range: &BlockRange) -> Region {
        self.region(part, &self.bound_plans[self.bound_plans.len() - 1].states, range)
    }

    /// Waits for all that is queued, and traces any timings under the backend's name.
    pub fn finish(&mut self, backend: &str) -> Result<()> {
        self.queue.finish()?.iter().for_each(|timing| trace::kernel_timing(backend, timing));
        Ok(())
    }

    /// Queues the running plan's launch at this position in [`DevicePlan::launches`].
    pub fn enqueue(&mut self, launch: usize, id: WorkloadId) -> Result<()> {
        let running = self.bound_plans.len() - 1;
        self.bound_plans[running].launches[launch].enqueue(&mut *self.queue, id)
    }

    pub fn upload(
        &mut self,
        part: &DevicePlan,
        from: &[u8],
        to: &BlockRange,
        executor: &dyn Executor,
    ) -> Result<()> {
        self.queue.upload_on(from, &self.running_region(part, to), executor)
    }

    /// Queues a copy from the caller's memory on this device.
    pub fn copy_in(&mut self, part: &DevicePlan, from: &Region, to: &BlockRange) -> Result<()> {
        self.queue.copy(from, &self.running_region(part, to), NonZero::<usize>::MIN)
    }

    /// Queues a copy to the caller's memory on this device.
    pub fn copy_out(&mut self, part: &DevicePlan, from: &BlockRange, to: &Region) -> Result<()> {
        self.queue.copy(&self.running_region(part, from), to, NonZero::<usize>::MIN)
    }

    pub fn download(
        &mut self,
        part: &DevicePlan,
        from: &BlockRange,
        to: &mut [u8],
        executor: &dyn Executor,
    ) -> Result<()> {
        self.queue.download_on(&self.running_region(part, from), to, executor)
    }
}
