//! One workload, with the memory that the runtime would otherwise provide.

use std::fmt;

use super::LayerBuilder;
use crate::backend::{
    Backend, Buffers, Context, DeviceWorkload, Domain, Executor, Implementation, Launch, Operand, Operation,
    Queue, Region, Workload, WorkloadId,
};
use crate::{
    AlignedBytes, ConstantData, Error, ErrorKind, Layer, Result, Tensor, TensorInfo, TensorMut, TensorView,
    ValueId,
};

/// A layer that is prepared once, with its weights packed, and then runs any number of times.
///
/// ```
/// use inferrite_core::backend::{Backend, PreparedLayer};
/// use inferrite_core::layer::MatMul;
/// use inferrite_core::{DataType, Result, Tensor, TensorInfo, TensorView};
///
/// fn sum_pairs(backend: &dyn Backend, pairs: &[[f32; 2]]) -> Result<()> {
///     let mut layer = PreparedLayer::builder(MatMul::FULLY_CONNECTED)
///         .input(TensorInfo::new(DataType::F32, &[1, 2])?)
///         .constant(Tensor::from_slice(&[1, 2], &[1.0f32, 1.0])?)
///         .prepare(backend)?;
///     for pair in pairs {
///         let outputs = layer.run(&[TensorView::new(&[1, 2], pair)?])?;
///         println!("{:?}", outputs[0].values::<f32>()?);
///     }
///     Ok(())
/// }
/// ```
pub struct PreparedLayer<'a> {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    work: Work,
    executor: &'a dyn Executor,
}

/// What a run does.
enum Work {
    /// Every output is empty.
    Nothing,
    /// The layer is a view, whose output has the bytes of its input.
    Copy(Read),
    Host {
        workload: Box<dyn Workload>,
        reads: Vec<Read>,
        scratch: AlignedBytes,
    },
    Device(OnDevice),
}

/// Where one of a workload's operands comes from.
enum Read {
    /// The tensor at this position among a run's inputs.
    Input(usize),
    Constant(ConstantData),
}

/// A device's workload, bound to memory of its own.
struct OnDevice {
    launch: Box<dyn Launch>,
    queue: Box<dyn Queue>,
    uploads: Vec<Upload>,
    outputs: Vec<Region>,
    /// The launch may refer to this workload and to these regions, so they are dropped after it.
    _workload: Box<dyn DeviceWorkload>,
    _inputs_and_scratch: Vec<Region>,
}

/// A copy to the device that each run starts with.
struct Upload {
    /// A position among a run's inputs.
    input: usize,
    to: Region,
}

impl<'a> PreparedLayer<'a> {
    /// Starts describing a layer's operands.
    pub fn builder(layer: impl Into<Layer>) -> LayerBuilder<'a> {
        LayerBuilder::new(layer.into())
    }

    /// Makes the workload of a chain that is not empty. A run gives the `variables`, in that order.
    pub(super) fn new(
        backend: &dyn Backend,
        chain: &[Operation<'_>],
        variables: &[Operand<'_>],
        context: &Context<'_>,
        executor: &'a dyn Executor,
    ) -> Result<Self> {
        let last = &chain[chain.len() - 1];
        let outputs: Vec<_> = last.outputs.iter().map(|output| output.info.clone()).collect();
        let inputs: Vec<_> = variables.iter().map(|variable| variable.info.clone()).collect();
        let locate = |id: ValueId| Read::locate(id, chain, variables);

        let work = if last.needs_workload() {
            let prepared = backend.create_built_workload(chain, context)?;
            let reads = prepared.reads.into_iter().map(locate).collect::<Result<Vec<_>>>()?;
            match prepared.implementation {
                Implementation::Host(workload) => {
                    Work::Host { workload, reads, scratch: AlignedBytes::zeroed(prepared.scratch_bytes)? }
                }
                Implementation::Device(workload) => {
                    let domain = backend.domain().ok_or_else(|| {
                        let message = format!("{} made a device workload, but has no device", backend.name());
                        Error::new(ErrorKind::Internal, message)
                    })?;
                    let scratch_bytes = prepared.scratch_bytes;
                    Work::Device(OnDevice::bind(domain, workload, &reads, &inputs, &outputs, scratch_bytes)?)
                }
            }
        } else if last.has_empty_outputs() {
            Work::Nothing
        } else {
            Work::Copy(locate(last.input(0).id)?)
        };
        Ok(Self { inputs, outputs, work, executor })
    }

    /// The type and shape of each tensor that a run takes: the layer's inputs other than constants.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// The type and shape of each tensor that a run gives.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// Runs the layer on one tensor for each of [`Self::inputs`], and gives its outputs.
    ///
    /// Stored types and shapes must match. Integers are read with the scale and zero point that the layer was
    /// prepared for, whatever the tensor says.
    pub fn run(&mut self, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        let mut outputs = self.outputs.iter().cloned().map(Tensor::zeros).collect::<Result<Vec<_>>>()?;
        self.run_into(inputs, &mut outputs.iter_mut().map(Tensor::view_mut).collect::<Vec<_>>())?;
        Ok(outputs)
    }

    /// Like [`Self::run`], but writes to the caller's memory: one tensor for each of [`Self::outputs`].
    pub fn run_into(&mut self, inputs: &[TensorView<'_>], outputs: &mut [TensorMut<'_>]) -> Result<()> {
        check_tensors("input", &self.inputs, inputs.iter().map(TensorView::info))?;
        check_tensors("output", &self.outputs, outputs.iter().map(TensorMut::info))?;
        match &mut self.work {
            Work::Nothing => Ok(()),
            Work::Copy(read) => {
                outputs[0].bytes_mut().copy_from_slice(read.bytes(inputs));
                Ok(())
            }
            Work::Host { workload, reads, scratch } => {
                let inputs: Vec<_> = reads.iter().map(|read| read.bytes(inputs)).collect();
                let mut outputs: Vec<_> = outputs.iter_mut().map(aligned_bytes_mut).collect();
                workload.run(Buffers { inputs: &inputs, outputs: &mut outputs, scratch }, self.executor)
            }
            Work::Device(device) => device.run(inputs, outputs, self.executor),
        }
    }
}

impl fmt::Debug for PreparedLayer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { inputs, outputs, .. } = self;
        f.debug_struct("PreparedLayer")
            .field("inputs", inputs)
            .field("outputs", outputs)
            .finish_non_exhaustive()
    }
}

/// The input of a chain that has this id.
pub(super) fn find_input<'a>(chain: &[Operation<'a>], id: ValueId) -> Option<Operand<'a>> {
    chain.iter().flat_map(|operation| operation.inputs.iter().flatten()).find(|input| input.id == id).copied()
}

impl Read {
    fn locate(id: ValueId, chain: &[Operation<'_>], variables: &[Operand<'_>]) -> Result<Self> {
        let operand = find_input(chain, id).ok_or_else(|| {
            Error::new(
                ErrorKind::Internal,
                format!("the workload reads {id}, which is no input of its layers"),
            )
        })?;
        if let Some(constant) = operand.constant {
            return Ok(Self::Constant(constant.read()?));
        }
        let position = variables.iter().position(|variable| variable.id == id);
        position.map(Self::Input).ok_or_else(|| Error::new(ErrorKind::Input, format!("{id} was not given")))
    }

    fn bytes<'a>(&'a self, inputs: &[TensorView<'a>]) -> &'a [u8] {
        let bytes = match self {
            Self::Input(position) => inputs[*position].bytes(),
            Self::Constant(data) => data.bytes(),
        };
        // Workloads are promised that even an empty buffer is aligned.
        if bytes.is_empty() { bytemuck::cast_slice::<u64, u8>(&[]) } else { bytes }
    }
}

/// The contents of an output, aligned even if there are none.
fn aligned_bytes_mut<'a>(output: &'a mut TensorMut<'_>) -> &'a mut [u8] {
    let bytes = output.bytes_mut();
    if bytes.is_empty() { bytemuck::cast_slice_mut::<u64, u8>(&mut []) } else { bytes }
}

impl OnDevice {
    fn bind(
        domain: &dyn Domain,
        workload: Box<dyn DeviceWorkload>,
        reads: &[Read],
        inputs: &[TensorInfo],
        outputs: &[TensorInfo],
        scratch_bytes: usize,
    ) -> Result<Self> {
        let allocate = |len: usize| Ok(Region { buffer: domain.allocate(len)?, offset: 0, len });
        let mut regions = Vec::new();
        let mut uploads = Vec::new();
        for read in reads {
            regions.push(match *read {
                Read::Constant(ref data) => {
                    let len = data.bytes().len();
                    Region { buffer: domain.allocate_constant(data.bytes())?, offset: 0, len }
                }
                Read::Input(input) => {
                    let region: Region = allocate(inputs[input].byte_len())?;
                    uploads.push(Upload { input, to: region.clone() });
                    region
                }
            });
        }
        let outputs = outputs.iter().map(|output| allocate(output.byte_len())).collect::<Result<Vec<_>>>()?;
        let scratch = allocate(scratch_bytes)?;
        let timed = false;
        let queue = domain.queue(timed)?;
        let launch = workload.bind(&regions, &outputs, &scratch)?;
        regions.push(scratch);
        Ok(Self { launch, queue, uploads, outputs, _workload: workload, _inputs_and_scratch: regions })
    }

    fn run(
        &mut self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorMut<'_>],
        executor: &dyn Executor,
    ) -> Result<()> {
        for Upload { input, to } in &self.uploads {
            self.queue.upload_on(inputs[*input].bytes(), to, executor)?;
        }
        self.launch.enqueue(&mut *self.queue, WorkloadId(0))?;
        self.outputs.iter().zip(outputs).try_for_each(|(from, to)| self.queue.download(from, to.bytes_mut()))
    }
}

/// Checks stored types and shapes. Quantized tensors are passed as plain integers, so scales are not compared.
fn check_tensors<'a>(
    role: &str,
    expected: &[TensorInfo],
    given: impl ExactSizeIterator<Item = &'a TensorInfo>,
) -> Result<()> {
    let mistake = |message: String| Err(Error::new(ErrorKind::Input, message));
    if given.len() != expected.len() {
        return mistake(format!("the number of {role}s must be {}, not {}", expected.len(), given.len()));
    }
    for (position, (expected, given)) in expected.iter().zip(given).enumerate() {
        if given.dtype() != expected.dtype() || given.shape() != expected.shape() {
            return mistake(format!("{role} {position} is {given}, but must be {expected}"));
        }
    }
    Ok(())
}
