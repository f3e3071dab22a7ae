//! A runner's queue, arena and bound launches on each device.

use std::sync::{Arc, Weak};

use inferrite_core::backend::trace::{BIND, TARGET};
use inferrite_core::backend::{DeviceBuffer, Domain, Launch, Queue, Region, WorkloadId};
use inferrite_core::{Result, invalid};

use super::Span;
use crate::plan::{DevicePlan, Plan, Planner};
use crate::trace;

/// By the position of their backends in the registry.
#[derive(Default)]
pub(super) struct Devices(Vec<Option<Device>>);

pub(super) struct Device {
    queue: Box<dyn Queue>,
    timed: bool,
    /// The blocks that all plans share, and their sizes.
    arena: Vec<(DeviceBuffer, usize)>,
    /// The last is the current plan.
    bound: Vec<Bound>,
}

/// A plan's launches, which hold on to its constants.
struct Bound {
    /// Its id, which is gone once the engine has dropped the plan.
    plan: Weak<u64>,
    launches: Vec<Box<dyn Launch>>,
}

impl Devices {
    /// Makes a plan the current one on each of its devices.
    #[inline]
    pub fn bind(&mut self, planner: &Planner, plan: &Plan) -> Result<()> {
        plan.devices.iter().try_for_each(|part| self.bind_part(planner, plan, part))
    }

    fn bind_part(&mut self, planner: &Planner, plan: &Plan, part: &DevicePlan) -> Result<()> {
        let backends = planner.registry.backends();
        let domain = backends[part.backend].domain().ok_or_else(|| invalid!("a backend lost its device"))?;
        self.0.resize_with(backends.len(), || None);
        let timed = trace::wants_kernels();
        let device = match &mut self.0[part.backend] {
            Some(device) => device,
            vacant => vacant.insert(Device {
                queue: domain.queue(timed)?,
                timed,
                arena: Vec::new(),
                bound: Vec::new(),
            }),
        };
        if device.timed != timed {
            device.queue.finish()?;
            (device.queue, device.timed) = (domain.queue(timed)?, timed);
        }
        match device.bound.iter().rposition(|bound| bound.plan.as_ptr() == Arc::as_ptr(&plan.id)) {
            Some(known) => device.bound[known..].rotate_left(1),
            None => {
                device.bound.retain(|bound| bound.plan.strong_count() > 0);
                let launches = device.bind(domain, plan, part)?;
                device.bound.push(Bound { plan: Arc::downgrade(&plan.id), launches });
            }
        }
        Ok(())
    }

    /// The device of a part of the current plan.
    pub fn get(&mut self, part: &DevicePlan) -> &mut Device {
        self.0[part.backend].as_mut().expect("a plan is bound before it runs")
    }

    pub fn finish(&mut self, planner: &Planner, failed: bool) -> Result<()> {
        for (device, backend) in self.0.iter_mut().zip(planner.registry.backends()) {
            if let Some(device) = device.as_mut().filter(|device| device.timed || failed) {
                device.queue.finish()?.iter().for_each(|timing| trace::kernel(backend.name(), timing));
            }
        }
        Ok(())
    }
}

impl Device {
    fn bind(&mut self, domain: &dyn Domain, plan: &Plan, part: &DevicePlan) -> Result<Vec<Box<dyn Launch>>> {
        let _span = tracing::debug_span!(target: TARGET, BIND).entered();
        for (block, &size) in part.arena.iter().enumerate() {
            match self.arena.get_mut(block) {
                Some((_, held)) if *held >= size => {}
                Some(small) => {
                    self.bound.clear();
                    *small = (domain.allocate(size)?, size);
                }
                None => self.arena.push((domain.allocate(size)?, size)),
            }
        }
        let regions = |spans: &[Span]| spans.iter().map(|span| self.region(part, span)).collect::<Vec<_>>();
        (part.launches.iter())
            .map(|step| {
                let scratch = self.region(part, &step.scratch);
                let launch =
                    step.implementation.bind(&regions(&step.reads), &regions(&step.writes), &scratch);
                launch.map_err(|error| plan.workloads[step.workload].blame(error))
            })
            .collect()
    }

    fn region(&self, part: &DevicePlan, span: &Span) -> Region {
        let buffer = match span.block.checked_sub(part.constants.len()) {
            None => &part.constants[span.block].0,
            Some(block) => &self.arena[block].0,
        };
        Region { buffer: buffer.clone(), offset: span.offset, len: span.len }
    }

    pub fn launch(&mut self, launch: usize, id: WorkloadId) -> Result<()> {
        let current = self.bound.len() - 1;
        self.bound[current].launches[launch].enqueue(&mut *self.queue, id)
    }

    pub fn upload(&mut self, part: &DevicePlan, from: &[u8], to: &Span) -> Result<()> {
        self.queue.upload(from, &self.region(part, to))
    }

    pub fn download(&mut self, part: &DevicePlan, from: &Span, to: &mut [u8]) -> Result<()> {
        self.queue.download(&self.region(part, from), to)
    }
}
