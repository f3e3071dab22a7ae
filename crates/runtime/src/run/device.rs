//! What a runner keeps on each device: a queue, an arena, and the launches of the plans that it has run.
//!
//! A plan is shared by all runners, so its device workloads know no addresses. The first time that a runner runs a
//! plan, it *binds* them: each gets its regions of this runner's arena, and becomes a [`Launch`] that only needs
//! queueing. If a later plan needs a larger arena, the old one is freed and all plans are bound again when next run.

use std::sync::{Arc, Weak};

use inferrite_core::backend::trace::{BIND, TARGET};
use inferrite_core::backend::{DeviceBuffer, Domain, Launch, Queue, Region, WorkloadId};
use inferrite_core::{Error, ErrorKind, Result};
use inferrite_registry::Registry;

use crate::memory::BlockRange;
use crate::plan::{DevicePlan, Plan, PlanId};
use crate::trace;

/// A runner's state on each device that it has used, by the position of the device's backend in the registry.
#[derive(Default)]
pub(crate) struct Devices(Vec<Option<DeviceState>>);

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
    launches: Vec<Box<dyn Launch>>,
}

impl Devices {
    /// Gets each device that a plan uses ready to run it.
    #[inline]
    pub(super) fn activate(&mut self, registry: &Registry, plan: &Plan) -> Result<()> {
        plan.devices.iter().try_for_each(|part| self.activate_part(registry, plan, part))
    }

    fn activate_part(&mut self, registry: &Registry, plan: &Plan, part: &DevicePlan) -> Result<()> {
        let backends = registry.backends();
        let Some(domain) = backends[part.backend].domain() else {
            return Err(Error::new(ErrorKind::Internal, "a backend that had a device now says it has none"));
        };
        self.0.resize_with(backends.len(), || None);
        let is_timed = trace::wants_kernel_timings();
        let device = match &mut self.0[part.backend] {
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
        device.make_current(domain, plan, part)
    }

    /// The state of the device that a part of the [active](Self::activate) plan runs on.
    pub(super) fn get(&mut self, part: &DevicePlan) -> &mut DeviceState {
        self.0[part.backend].as_mut().expect("a plan is activated before it runs")
    }

    /// Ends a run that succeeded. It has waited for its outputs, so only timings can be left to collect.
    pub fn report_timings(&mut self, registry: &Registry) -> Result<()> {
        self.finish_queues(registry, |device| device.is_timed)
    }

    /// Ends a run that failed, by waiting for whatever it left queued.
    pub fn drain(&mut self, registry: &Registry) -> Result<()> {
        self.finish_queues(registry, |_| true)
    }

    /// Waits for the chosen devices, and traces any timings that they have recorded.
    fn finish_queues(&mut self, registry: &Registry, is_chosen: impl Fn(&DeviceState) -> bool) -> Result<()> {
        for (device, backend) in self.0.iter_mut().zip(registry.backends()) {
            if let Some(device) = device
                && is_chosen(device)
            {
                for timing in device.queue.finish()? {
                    trace::kernel_timing(backend.name(), &timing);
                }
            }
        }
        Ok(())
    }
}

impl DeviceState {
    /// Makes a plan the last of the bound ones, and binds it if it is not among them.
    fn make_current(&mut self, domain: &dyn Domain, plan: &Plan, part: &DevicePlan) -> Result<()> {
        let is_this_plan = |bound: &BoundPlan| bound.id.as_ptr() == Arc::as_ptr(&plan.id);
        if let Some(position) = self.bound_plans.iter().rposition(is_this_plan) {
            self.bound_plans[position..].rotate_left(1);
            return Ok(());
        }
        self.bound_plans.retain(|bound| bound.id.strong_count() > 0);

        let _span = tracing::debug_span!(target: TARGET, BIND).entered();
        self.grow_arena(domain, &part.arena_blocks)?;
        let launches = self.bind_launches(plan, part)?;
        self.bound_plans.push(BoundPlan { id: Arc::downgrade(&plan.id), launches });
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

    fn bind_launches(&self, plan: &Plan, part: &DevicePlan) -> Result<Vec<Box<dyn Launch>>> {
        let regions =
            |ranges: &[BlockRange]| ranges.iter().map(|range| self.region(part, range)).collect::<Vec<_>>();
        let mut launches = Vec::with_capacity(part.launches.len());
        for launch in &part.launches {
            let scratch = self.region(part, &launch.scratch);
            let bound =
                launch.implementation.bind(&regions(&launch.reads), &regions(&launch.writes), &scratch);
            launches.push(bound.map_err(|error| plan.workloads[launch.workload].name_in(error))?);
        }
        Ok(launches)
    }

    /// The memory that a range stands for. Blocks are numbered through the plan's constants, then the arena.
    fn region(&self, part: &DevicePlan, range: &BlockRange) -> Region {
        let buffer = match part.constants.get(range.block) {
            Some(constant) => &constant.buffer,
            None => &self.arena[range.block - part.constants.len()].buffer,
        };
        Region { buffer: buffer.clone(), offset: range.offset, len: range.len }
    }

    /// Queues the running plan's launch at this position in [`DevicePlan::launches`].
    pub fn enqueue(&mut self, launch: usize, id: WorkloadId) -> Result<()> {
        let running = self.bound_plans.len() - 1;
        self.bound_plans[running].launches[launch].enqueue(&mut *self.queue, id)
    }

    pub fn upload(&mut self, part: &DevicePlan, from: &[u8], to: &BlockRange) -> Result<()> {
        self.queue.upload(from, &self.region(part, to))
    }

    pub fn download(&mut self, part: &DevicePlan, from: &BlockRange, to: &mut [u8]) -> Result<()> {
        self.queue.download(&self.region(part, from), to)
    }
}
