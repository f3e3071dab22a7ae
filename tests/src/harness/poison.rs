//! Fills outputs and scratch with rubbish before every run, as a reused arena would. On the host, it also moves
//! each buffer next to a guard page.

use inferrite_core::Result;
use inferrite_core::backend::{
    Backend, Buffers, Context, DeviceWorkload, Domain, Executor, Implementation, Launch, Operation, Prepared,
    Queue, Region, Unsupported, Workload, WorkloadId,
};

use super::guard;

pub struct Poisoned<T> {
    pub inner: T,
    pub byte: u8,
    /// Whether buffers end at a guard page, and do not start at one.
    pub at_end: bool,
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
        let (create, &Self { byte, at_end, .. }) = (|| self.inner.create_workload(chain, context), self);
        let prepared = if self.domain().is_none() { guard::allocating(create) } else { create() }?;
        let implementation = match prepared.implementation {
            Implementation::Host(inner) => Implementation::Host(Box::new(Poisoned { inner, byte, at_end })),
            Implementation::Device(inner) => {
                Implementation::Device(Box::new(Poisoned { inner, byte, at_end }))
            }
        };
        Ok(Prepared { implementation, ..prepared })
    }

    fn domain(&self) -> Option<&dyn Domain> {
        self.inner.domain()
    }
}

impl Workload for Poisoned<Box<dyn Workload>> {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        buffers.outputs.iter_mut().for_each(|output| output.fill(self.byte));
        buffers.scratch.fill(self.byte);
        guard::run(&*self.inner, buffers, executor, self.at_end)
    }
}

impl DeviceWorkload for Poisoned<Box<dyn DeviceWorkload>> {
    fn bind(&self, inputs: &[Region], outputs: &[Region], scratch: &Region) -> Result<Box<dyn Launch>> {
        let launch = self.inner.bind(inputs, outputs, scratch)?;
        let written = outputs.iter().chain([scratch]).filter(|region| region.len > 0).cloned().collect();
        Ok(Box::new(PoisonedLaunch { launch, written, byte: self.byte }))
    }
}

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
