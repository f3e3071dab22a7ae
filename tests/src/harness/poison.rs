//! Fills outputs and scratch with rubbish before every run, as a reused arena would.

use inferrite_core::Result;
use inferrite_core::backend::{
    Backend, Buffers, Context, DeviceWorkload, Domain, Executor, Implementation, Launch, Operation, Prepared,
    Queue, Region, Unsupported, Workload, WorkloadId,
};

pub struct Poisoned<T> {
    pub inner: T,
    pub byte: u8,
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
        let (prepared, byte) = (self.inner.create_workload(chain, context)?, self.byte);
        let implementation = match prepared.implementation {
            Implementation::Host(inner) => Implementation::Host(Box::new(Poisoned { inner, byte })),
            Implementation::Device(inner) => Implementation::Device(Box::new(Poisoned { inner, byte })),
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
        self.inner.run(buffers, executor)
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
