//! A backend that borrows the reference's arithmetic, and can pretend to have a device.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use inferrite_core::backend::*;
use inferrite_core::{AlignedBytes, DataType, Result, ValueId};
use inferrite_reference::Reference;

pub const ALIGNMENT: usize = 256;
const POISON: u8 = 0xfb;

#[derive(Clone)]
pub struct Fake {
    pub name: &'static str,
    pub accepts: fn(&Operation<'_>) -> bool,
    /// The longest chain that it claims.
    pub chain: usize,
    /// The largest allocation of its device, if it has one.
    pub device: Option<usize>,
    pub log: Log,
}

/// How often each thing has happened.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<HashMap<&'static str, usize>>>);

impl Log {
    fn note(&self, event: &'static str) {
        *self.0.lock().unwrap().entry(event).or_default() += 1;
    }

    pub fn count(&self, event: &str) -> usize {
        self.0.lock().unwrap().get(event).copied().unwrap_or(0)
    }
}

impl Fake {
    pub fn host(accepts: fn(&Operation<'_>) -> bool) -> Self {
        Self { name: "fake", accepts, chain: 1, device: None, log: Log::default() }
    }

    pub fn device(accepts: fn(&Operation<'_>) -> bool) -> Self {
        Self { name: "device", device: Some(1 << 30), ..Self::host(accepts) }
    }

    pub fn shared(&self) -> Arc<dyn Backend> {
        Arc::new(self.clone())
    }
}

impl Backend for Fake {
    fn name(&self) -> &str {
        self.name
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        assert!(!operation.layer.is_view() && operation.outputs.iter().any(|out| out.info.elements() > 0));
        (self.accepts)(operation).then_some(()).ok_or(Unsupported::Operator(operation.layer.name().into()))
    }

    fn claim(&self, chain: &[Operation<'_>], _: &Context<'_>) -> usize {
        chain.len().min(self.chain)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        self.log.note("create");
        let (mut stages, mut reads) = (Vec::<Stage>::new(), Vec::new());
        for operation in chain {
            assert!((self.accepts)(operation));
            let prepared = Reference.create_workload(std::slice::from_ref(operation), context)?;
            let inner = |id: &ValueId| stages.last().is_some_and(|stage| stage.outputs[0].0 == *id);
            reads.extend(prepared.reads.iter().filter(|id| !inner(id)));
            let outputs =
                operation.outputs.iter().map(|output| (output.id, output.info.byte_len())).collect();
            stages.push(Stage { prepared, outputs });
        }
        let work = Work(Arc::new((stages, reads.clone(), self.log.clone())));
        let arithmetic = chain[0].output().info.dtype();
        Ok(Prepared {
            implementation: match self.device {
                Some(_) => Implementation::Device(Box::new(work)),
                None => Implementation::Host(Box::new(work)),
            },
            reads,
            scratch_bytes: 100,
            record: Record { algorithm: "borrowed".into(), instruction_set: "none".into(), arithmetic },
        })
    }

    fn domain(&self) -> Option<&dyn Domain> {
        self.device.map(|_| self as _)
    }

    fn float_storage(&self, precision: Precision) -> DataType {
        if precision == Precision::F16 { DataType::F16 } else { DataType::F32 }
    }
}

struct Stage {
    prepared: Prepared,
    outputs: Vec<(ValueId, usize)>,
}

#[derive(Clone)]
struct Work(Arc<(Vec<Stage>, Vec<ValueId>, Log)>);

impl Work {
    fn compute(&self, inputs: impl Iterator<Item = AlignedBytes>) -> Result<Vec<AlignedBytes>> {
        let (stages, reads, _) = &*self.0;
        let mut values: HashMap<_, _> = reads.iter().copied().zip(inputs).collect();
        let mut results = Vec::new();
        for Stage { prepared, outputs } in stages {
            let Implementation::Host(workload) = &prepared.implementation else { unreachable!() };
            results = outputs.iter().map(|(_, len)| AlignedBytes::zeroed(*len)).collect::<Result<_>>()?;
            let buffers = Buffers {
                inputs: &prepared.reads.iter().map(|id| &*values[id]).collect::<Vec<_>>(),
                outputs: &mut results.iter_mut().map(|bytes| &mut **bytes).collect::<Vec<_>>(),
                scratch: &mut AlignedBytes::zeroed(prepared.scratch_bytes)?,
            };
            workload.run(buffers, &Sequential)?;
            values.insert(outputs[0].0, results[0].clone());
        }
        Ok(results)
    }
}

impl Workload for Work {
    fn run(&self, Buffers { inputs, outputs, scratch }: Buffers<'_, '_>, _: &dyn Executor) -> Result<()> {
        assert!(scratch.len() >= 100 && scratch.as_ptr().addr().is_multiple_of(64));
        scratch.fill(POISON);
        outputs.iter_mut().for_each(|output| output.fill(POISON));
        let results = self.compute(inputs.iter().map(|bytes| AlignedBytes::copy_of(bytes)))?;
        outputs.iter_mut().zip(results).for_each(|(output, result)| output.copy_from_slice(&result));
        Ok(())
    }
}

fn access<T>(region: &Region, with: impl FnOnce(&mut [u8]) -> T) -> T {
    assert!(region.offset.is_multiple_of(ALIGNMENT));
    let mut memory = region.buffer.downcast_ref::<Mutex<Vec<u8>>>().unwrap().lock().unwrap();
    with(&mut memory[region.offset..][..region.len])
}

impl Domain for Fake {
    fn alignment(&self) -> usize {
        ALIGNMENT
    }

    fn max_allocation(&self) -> usize {
        self.device.unwrap()
    }

    fn allocate(&self, bytes: usize) -> Result<DeviceBuffer> {
        assert!(bytes <= self.max_allocation());
        self.log.note("allocate");
        Ok(Arc::new(Mutex::new(vec![POISON; bytes])))
    }

    fn allocate_constant(&self, contents: &[u8]) -> Result<DeviceBuffer> {
        self.log.note("constant");
        Ok(Arc::new(Mutex::new(contents.to_vec())))
    }

    fn queue(&self, timed: bool) -> Result<Box<dyn Queue>> {
        Ok(Box::new(FakeQueue { log: self.log.clone(), timings: timed.then(Vec::new) }))
    }
}

struct FakeQueue {
    log: Log,
    timings: Option<Vec<KernelTiming>>,
}

impl Queue for FakeQueue {
    fn upload(&mut self, from: &[u8], to: &Region) -> Result<()> {
        self.log.note("upload");
        access(to, |bytes| bytes.copy_from_slice(from));
        Ok(())
    }

    fn download(&mut self, from: &Region, to: &mut [u8]) -> Result<()> {
        self.log.note("download");
        access(from, |bytes| to.copy_from_slice(bytes));
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<KernelTiming>> {
        self.log.note("finish");
        Ok(self.timings.as_mut().map(std::mem::take).unwrap_or_default())
    }
}

struct Bound {
    work: Work,
    inputs: Vec<Region>,
    outputs: Vec<Region>,
    scratch: Region,
}

impl DeviceWorkload for Work {
    fn bind(&self, inputs: &[Region], outputs: &[Region], scratch: &Region) -> Result<Box<dyn Launch>> {
        self.0.2.note("bind");
        let (inputs, outputs, scratch) = (inputs.to_vec(), outputs.to_vec(), scratch.clone());
        Ok(Box::new(Bound { work: self.clone(), inputs, outputs, scratch }))
    }
}

impl Launch for Bound {
    fn enqueue(&mut self, queue: &mut dyn Queue, workload: WorkloadId) -> Result<()> {
        // Poisoning first shows up any input that shares memory with what is written.
        self.outputs.iter().chain([&self.scratch]).for_each(|region| access(region, |all| all.fill(POISON)));
        let inputs = self.inputs.iter().map(|region| access(region, |bytes| AlignedBytes::copy_of(bytes)));
        for (region, result) in self.outputs.iter().zip(self.work.compute(inputs)?) {
            access(region, |bytes| bytes.copy_from_slice(&result));
        }
        if let Some(timings) = &mut (queue as &mut dyn Any).downcast_mut::<FakeQueue>().unwrap().timings {
            let (kernel, global_size, local_size) = ("fake".into(), [8, 2, 1], [4, 1, 1]);
            let (queued_ns, start_ns, end_ns) = (1, 2, 3);
            timings.push(KernelTiming {
                workload,
                kernel,
                queued_ns,
                start_ns,
                end_ns,
                global_size,
                local_size,
            });
        }
        Ok(())
    }
}
