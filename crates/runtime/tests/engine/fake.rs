//! A backend that borrows the reference's arithmetic, and can pretend to have a device.

use std::any::Any;
use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, Mutex};

use inferrite_core::backend::*;
use inferrite_core::{AlignedBytes, DataType, Error, ErrorKind, Layer, Result, Tensor, ValueId};
use inferrite_reference::Reference;
use inferrite_runtime::DeviceTensor;

/// What the fake device wants offsets to be a multiple of.
pub const ALIGNMENT: usize = 256;
/// Fills memory whose contents must not matter, so that a plan which relies on them gives wrong results.
const POISON: u8 = 0xfb;

#[derive(Clone)]
pub struct Fake {
    pub name: &'static str,
    /// Which operations it supports.
    pub accepts: fn(&Operation<'_>) -> bool,
    /// Its answer for the 16-bit form of a layer that it accepts.
    pub narrowing: fn(&Operation<'_>) -> Narrowing,
    /// The longest chain that it claims.
    pub chain: usize,
    /// The largest allocation of its device, if it has one.
    pub device: Option<usize>,
    /// Whether a launch that fails leaves it to the next wait to say so, as a real device's does.
    pub defers_faults: bool,
    pub log: Log,
}

/// How often each thing has happened.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<HashMap<&'static str, usize>>>);

impl Log {
    fn note(&self, event: &'static str) {
        self.add(event, 1);
    }

    fn add(&self, event: &'static str, count: usize) {
        *self.0.lock().unwrap().entry(event).or_default() += count;
    }

    pub fn count(&self, event: &str) -> usize {
        self.0.lock().unwrap().get(event).copied().unwrap_or(0)
    }
}

impl Fake {
    pub fn host(accepts: fn(&Operation<'_>) -> bool) -> Self {
        Self {
            name: "fake",
            accepts,
            narrowing: |_| Narrowing::Gains,
            chain: 1,
            device: None,
            defers_faults: false,
            log: Log::default(),
        }
    }

    pub fn device(accepts: fn(&Operation<'_>) -> bool) -> Self {
        Self { name: "device", device: Some(1 << 30), ..Self::host(accepts) }
    }

    pub fn shared(&self) -> Arc<dyn Backend> {
        Arc::new(self.clone())
    }

    /// A copy of a tensor in a caller's memory on this device.
    pub fn put(&self, tensor: &Tensor) -> DeviceTensor {
        let memory = CallersMemory { bytes: Mutex::new(tensor.bytes().to_vec()), device: self.log.clone() };
        let region = Region { buffer: Arc::new(memory), offset: 0, len: tensor.bytes().len() };
        DeviceTensor::new(tensor.info().clone(), region).unwrap()
    }
}

/// The contents of what [`Fake::put`] gave.
pub fn get(tensor: &DeviceTensor) -> Tensor {
    access(tensor.region(), |bytes| Tensor::from_bytes(tensor.info().clone(), bytes)).unwrap()
}

struct CallersMemory {
    bytes: Mutex<Vec<u8>>,
    /// A device is known by its log.
    device: Log,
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
        let mut stages = Vec::<Stage>::new();
        let mut reads = Vec::new();
        for operation in chain {
            assert!((self.accepts)(operation));
            let prepared = Reference.create_workload(std::slice::from_ref(operation), context)?;
            let inner = |id: &ValueId| stages.last().is_some_and(|stage| stage.outputs[0].id == *id);
            reads.extend(prepared.reads.iter().filter(|id| !inner(id)));
            let outputs = operation
                .outputs
                .iter()
                .map(|output| StageOutput { id: output.id, len: output.info.byte_len() })
                .collect();
            stages.push(Stage { prepared, outputs });
        }
        let update = match (chain, chain[0].layer) {
            ([operation], Layer::Update(update)) if operation.input(2).info.elements() == 1 => {
                let x = operation.input(0).info;
                let split = x.shape().around(update.axis);
                Some(UpdatedLines { count: split.outer, row_bytes: split.inner * x.dtype().size() })
            }
            _ => None,
        };
        let work = FakeWorkload {
            stages: stages.into(),
            reads: reads.clone(),
            update,
            defers_faults: self.defers_faults,
            log: self.log.clone(),
        };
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

    fn narrowing(&self, operation: &Operation<'_>) -> Narrowing {
        if (self.accepts)(operation) { (self.narrowing)(operation) } else { Narrowing::Declined }
    }
}

/// One operation of a fused chain, as the reference backend prepared it.
struct Stage {
    prepared: Prepared,
    outputs: Vec<StageOutput>,
}

struct StageOutput {
    id: ValueId,
    len: usize,
}

/// Serves as a host workload and as a device's.
#[derive(Clone)]
struct FakeWorkload {
    stages: Arc<[Stage]>,
    reads: Vec<ValueId>,
    /// Present for an `Update` with one `i64` offset, which it can do in place.
    update: Option<UpdatedLines>,
    defers_faults: bool,
    log: Log,
}

/// An updated tensor as a line for each position before the axis.
#[derive(Clone, Copy)]
struct UpdatedLines {
    count: usize,
    row_bytes: usize,
}

impl FakeWorkload {
    /// Whether a first input of this size asks for an update in place.
    fn is_in_place(&self, first_input_len: Option<usize>) -> bool {
        self.update.is_some() && first_input_len == Some(0)
    }

    /// Gives the updated tensor, and the rows of `x` that it no longer has.
    fn update(&self, x: &[u8], rows: &[u8], offset: &[u8]) -> Result<Vec<AlignedBytes>> {
        self.log.note("in place");
        let mut results = self.compute([x, rows, offset].map(AlignedBytes::copy_of).into_iter())?;
        let UpdatedLines { count, row_bytes } = self.update.unwrap();
        let start = i64::from_ne_bytes(offset.try_into().unwrap()) as usize * row_bytes;
        let saved = x.chunks_exact(x.len() / count).flat_map(|line| &line[start..][..rows.len() / count]);
        results.push(AlignedBytes::copy_of(&saved.copied().collect::<Vec<_>>()));
        Ok(results)
    }

    /// Runs the stages on copies of the inputs, and gives the outputs of the last.
    fn compute(&self, inputs: impl Iterator<Item = AlignedBytes>) -> Result<Vec<AlignedBytes>> {
        let Self { stages, reads, .. } = self;
        let mut values: HashMap<_, _> = reads.iter().copied().zip(inputs).collect();
        let mut results = Vec::new();
        for Stage { prepared, outputs } in stages.iter() {
            let Implementation::Host(workload) = &prepared.implementation else { unreachable!() };
            results = outputs.iter().map(|output| AlignedBytes::zeroed(output.len)).collect::<Result<_>>()?;
            let buffers = Buffers {
                inputs: &prepared.reads.iter().map(|id| &*values[id]).collect::<Vec<_>>(),
                outputs: &mut results.iter_mut().map(|bytes| &mut **bytes).collect::<Vec<_>>(),
                scratch: &mut AlignedBytes::zeroed(prepared.scratch_bytes)?,
            };
            workload.run(buffers, &Sequential)?;
            values.insert(outputs[0].id, results[0].clone());
        }
        Ok(results)
    }
}

impl Workload for FakeWorkload {
    fn run(&self, Buffers { inputs, outputs, scratch }: Buffers<'_, '_>, _: &dyn Executor) -> Result<()> {
        assert!(scratch.len() >= 100 && scratch.as_ptr().addr().is_multiple_of(64));
        scratch.fill(POISON);
        let results = if self.is_in_place(inputs.first().map(|x| x.len())) {
            self.update(outputs[0], inputs[1], inputs[2])?
        } else {
            outputs.iter_mut().for_each(|output| output.fill(POISON));
            self.compute(inputs.iter().map(|bytes| AlignedBytes::copy_of(bytes)))?
        };
        outputs.iter_mut().zip(results).for_each(|(output, result)| output.copy_from_slice(&result));
        Ok(())
    }

    fn can_update_in_place(&self) -> bool {
        self.update.is_some()
    }
}

/// Lends a region of the fake device's memory.
fn access<T>(region: &Region, with: impl FnOnce(&mut [u8]) -> T) -> T {
    assert!(region.offset.is_multiple_of(ALIGNMENT));
    let callers = region.buffer.downcast_ref::<CallersMemory>().map(|memory| &memory.bytes);
    let mut memory = callers.or(region.buffer.downcast_ref()).unwrap().lock().unwrap();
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
        Ok(Box::new(FakeQueue { log: self.log.clone(), timings: timed.then(Vec::new), fault: None }))
    }

    fn check_callers_region(&self, region: &Region, _: bool) -> Result<()> {
        match region.buffer.downcast_ref::<CallersMemory>() {
            Some(memory) if Arc::ptr_eq(&memory.device.0, &self.log.0) => Ok(()),
            _ => Err(Error::new(ErrorKind::Input, "it is on another device")),
        }
    }
}

struct FakeQueue {
    log: Log,
    timings: Option<Vec<KernelTiming>>,
    /// The first failure of a launch since the last wait.
    fault: Option<Error>,
}

impl Queue for FakeQueue {
    fn upload(&mut self, from: &[u8], to: &Region) -> Result<()> {
        self.log.note("upload");
        self.log.add("bytes copied", from.len());
        access(to, |bytes| bytes.copy_from_slice(from));
        Ok(())
    }

    fn upload_on(&mut self, from: &[u8], to: &Region, executor: &dyn Executor) -> Result<()> {
        self.log.add("upload threads", executor.threads());
        self.upload(from, to)
    }

    fn copy(&mut self, from: &Region, to: &Region, rows: NonZero<usize>) -> Result<()> {
        self.log.note("copy");
        let (source, from_pitch, to_pitch) =
            (access(from, |bytes| bytes.to_vec()), from.len / rows, to.len / rows);
        let len = from_pitch.min(to_pitch);
        access(to, |target| {
            target.fill(POISON);
            for row in 0..rows.get() {
                target[row * to_pitch..][..len].copy_from_slice(&source[row * from_pitch..][..len]);
            }
        });
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.log.note("flush");
        Ok(())
    }

    fn download(&mut self, from: &Region, to: &mut [u8]) -> Result<()> {
        self.log.note("download");
        self.log.add("bytes copied", to.len());
        access(from, |bytes| to.copy_from_slice(bytes));
        self.fault.take().map_or(Ok(()), Err)
    }

    fn finish(&mut self) -> Result<Vec<KernelTiming>> {
        self.log.note("finish");
        self.fault.take().map_or(Ok(()), Err)?;
        Ok(self.timings.as_mut().map(std::mem::take).unwrap_or_default())
    }
}

struct FakeLaunch {
    work: FakeWorkload,
    inputs: Vec<Region>,
    outputs: Vec<Region>,
    scratch: Region,
}

impl DeviceWorkload for FakeWorkload {
    fn bind(&self, inputs: &[Region], outputs: &[Region], scratch: &Region) -> Result<Box<dyn Launch>> {
        self.log.note("bind");
        Ok(Box::new(FakeLaunch {
            work: self.clone(),
            inputs: inputs.to_vec(),
            outputs: outputs.to_vec(),
            scratch: scratch.clone(),
        }))
    }

    fn can_update_in_place(&self) -> bool {
        self.update.is_some()
    }
}

impl Launch for FakeLaunch {
    fn enqueue(&mut self, queue: &mut dyn Queue, workload: WorkloadId) -> Result<()> {
        let queue = (queue as &mut dyn Any).downcast_mut::<FakeQueue>().unwrap();
        let read = |region| access(region, |bytes| AlignedBytes::copy_of(bytes));
        let results = if self.work.is_in_place(self.inputs.first().map(|x| x.len)) {
            self.work.update(&read(&self.outputs[0]), &read(&self.inputs[1]), &read(&self.inputs[2]))?
        } else {
            // Poisoning first shows up any input that shares memory with what is written.
            self.outputs
                .iter()
                .chain([&self.scratch])
                .for_each(|region| access(region, |all| all.fill(POISON)));
            match self.work.compute(self.inputs.iter().map(read)) {
                Err(cause) if self.work.defers_faults => {
                    queue.fault.get_or_insert(Error::InWorkload { workload, cause: cause.into() });
                    Vec::new()
                }
                computed => computed?,
            }
        };
        for (region, result) in self.outputs.iter().zip(results) {
            access(region, |bytes| bytes.copy_from_slice(&result));
        }
        if let Some(timings) = &mut queue.timings {
            timings.push(KernelTiming {
                workload,
                kernel: "fake".into(),
                queued_ns: 1,
                start_ns: 2,
                end_ns: 3,
                global_size: [8, 2, 1],
                local_size: [4, 1, 1],
            });
        }
        Ok(())
    }
}
