//! Wraps a backend so that its memory mistakes show.
//!
//! Outputs and scratch are filled with rubbish before every run, as a reused arena would be, which exposes an
//! element that is left unwritten or read too early. On the host, each buffer is also moved next to a guard page.

use inferrite_core::Result;
use inferrite_core::backend::{
    Backend, Buffers, Context, DeviceWorkload, Domain, Executor, Implementation, Launch, Operation, Prepared,
    Queue, Region, Unsupported, Workload, WorkloadId,
};

use super::guard;

/// Which end of each buffer touches a guard page.
#[derive(Clone, Copy)]
pub enum GuardSide {
    Start,
    End,
}

/// How a run's buffers are prepared.
#[derive(Clone, Copy)]
pub struct Poison {
    /// What outputs and scratch are filled with.
    pub byte: u8,
    pub guard: GuardSide,
}

/// A backend whose workloads are poisoned, or one of those workloads.
pub struct Poisoned<T> {
    pub inner: T,
    pub poison: Poison,
}

impl Backend for Poisoned<&dyn Backend> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        self.inner.is_supported(operation)
    }

    fn claim(&self, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
        self.inner.claim(chain, context)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        let poison = self.poison;
        let create = || self.inner.create_workload(chain, context);
        let is_on_host = self.domain().is_none();
        let prepared = if is_on_host { guard::with_guarded_allocations(create) } else { create() }?;
        let implementation = match prepared.implementation {
            Implementation::Host(inner) => Implementation::Host(Box::new(Poisoned { inner, poison })),
            Implementation::Device(inner) => Implementation::Device(Box::new(Poisoned { inner, poison })),
        };
        Ok(Prepared { implementation, ..prepared })
    }

    fn domain(&self) -> Option<&dyn Domain> {
        self.inner.domain()
    }
}

impl Workload for Poisoned<Box<dyn Workload>> {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        buffers.outputs.iter_mut().for_each(|output| output.fill(self.poison.byte));
        buffers.scratch.fill(self.poison.byte);
        guard::run(&*self.inner, buffers, executor, self.poison.guard)
    }
}

impl DeviceWorkload for Poisoned<Box<dyn DeviceWorkload>> {
    fn bind(&self, inputs: &[Region], outputs: &[Region], scratch: &Region) -> Result<Box<dyn Launch>> {
        let launch = self.inner.bind(inputs, outputs, scratch)?;
        let written = outputs.iter().chain([scratch]).filter(|region| region.len > 0).cloned().collect();
        Ok(Box::new(PoisonedLaunch { launch, written, byte: self.poison.byte }))
    }
}

/// A device's launch, which first uploads rubbish to the regions that it will write.
struct PoisonedLaunch {
    launch: Box<dyn Launch>,
    written: Vec<Region>,
    byte: u8,
}

impl Launch for PoisonedLaunch {
    fn enqueue(&mut self, queue: &mut dyn Queue, id: WorkloadId) -> Result<()> {
        self.written.iter().try_for_each(|region| queue.upload(&vec![self.byte; region.len], region))?;
        self.launch.enqueue(queue, id)
    }
}
