//! The workload that a plan holds: kernels that run one after another.
//!
//! It passes through three forms, so that a warm run does nothing but launch.
//!
//! | Form | Made | It has |
//! |---|---|---|
//! | [`KernelSequence`] | by [`layers`](crate::layers) | The parts of each kernel's source, and its arguments |
//! | [`OpenClWorkload`] | once for each plan | A registered program for each kernel. Its tables are on the device |
//! | [`BoundWorkload`] | once for each runner and plan | The driver's kernels, with every argument set |

use std::any::Any;
use std::sync::Arc;

use inferrite_core::backend::{
    self, Built, Context, DeviceWorkload, Implementation, Launch, Prepared, Record, Region, WorkloadId,
};
use inferrite_core::{Result, ValueId};

use crate::codegen::{ALIGNMENT, BufferRef, KernelArgument, KernelSequence, WORDS_PER_VECTOR};
use crate::driver::{BoundKernel, Buffer, BuiltProgram, Queue, WorkSize};
use crate::error::broken_contract;
use crate::fitting::check_fit;
use crate::programs::{LazyProgram, MeasuredProgram};
use crate::{CompileContext, DeviceInfo, Error};

/// The kernels of a chain of layers, independent of any runner's memory.
pub(crate) struct OpenClWorkload {
    context: CompileContext,
    kernels: Vec<UnboundKernel>,
    /// The tensors that the runtime supplies, in the order of `bind`'s inputs. Weights that were packed are not
    /// among them.
    reads: Vec<ValueId>,
    sizes: RegionSizes,
    /// See [`KernelSequence::updated_bytes`].
    updated_bytes: Option<usize>,
    record: Record,
    /// The programs of the variants that have failed before this one.
    passed_over: Vec<Arc<LazyProgram>>,
}

/// The least size, in bytes, of each region that a workload is bound to.
#[derive(Clone, Debug)]
pub(crate) struct RegionSizes {
    pub inputs: Vec<usize>,
    pub output: usize,
    pub later_outputs: Vec<usize>,
    pub scratch: usize,
}

/// A kernel whose arguments still name tensors, and not addresses.
struct UnboundKernel {
    program: Arc<LazyProgram>,
    arguments: Vec<KernelArgument>,
    work: WorkSize,
}

/// The memory that one runner gives to a workload.
struct Regions<'a> {
    inputs: &'a [Region],
    output: &'a Region,
    later_outputs: &'a [Region],
    scratch: &'a Region,
}

/// A workload that is ready to be queued.
struct BoundWorkload(Vec<BoundKernel>);

impl OpenClWorkload {
    /// Registers each kernel's program, uploads its tables, and notes which tensors it reads. The kernels were
    /// generated for `device`, which is the context's or a [lesser one](crate::fitting).
    pub fn new(context: &CompileContext, device: &DeviceInfo, sequence: KernelSequence) -> Result<Self> {
        let scratch_bytes = sequence.scratch_bytes();
        let mut workload = Self {
            context: context.clone(),
            kernels: Vec::new(),
            reads: Vec::new(),
            sizes: RegionSizes {
                inputs: Vec::new(),
                output: 0,
                later_outputs: Vec::new(),
                scratch: scratch_bytes,
            },
            updated_bytes: sequence.updated_bytes,
            record: sequence.record,
            passed_over: Vec::new(),
        };
        for kernel in sequence.kernels {
            let program = context.programs().register(kernel.name, kernel.source_text(device))?;
            let work = kernel.work;
            let mut arguments = kernel.into_arguments();
            for argument in &mut arguments {
                if let KernelArgument::Buffer(buffer) = argument {
                    workload.adopt(buffer)?;
                }
            }
            workload.kernels.push(UnboundKernel { program, arguments, work });
        }
        Ok(workload)
    }

    /// Notes what the runtime must supply for a kernel's buffer, or uploads it if it is a table.
    fn adopt(&mut self, buffer: &mut BufferRef) -> Result<()> {
        match buffer {
            BufferRef::Input { id, bytes } => {
                if !self.reads.contains(id) {
                    self.reads.push(*id);
                    self.sizes.inputs.push(*bytes);
                }
            }
            BufferRef::Output { bytes } => self.sizes.output = *bytes,
            BufferRef::LaterOutput { index, bytes } => {
                let sizes = &mut self.sizes.later_outputs;
                sizes.resize(sizes.len().max(*index + 1), 0);
                sizes[*index] = *bytes;
            }
            BufferRef::Table(contents) => {
                *buffer = BufferRef::Uploaded(Arc::new(self.context.driver().upload_constant(contents)?));
            }
            BufferRef::Scratch { .. } | BufferRef::Uploaded(_) => {}
        }
        Ok(())
    }

    pub fn reads(&self) -> &[ValueId] {
        &self.reads
    }

    pub fn sizes(&self) -> &RegionSizes {
        &self.sizes
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// Notes that it stands in for a variant that has failed.
    pub fn in_place_of(mut self, failed: Self) -> Self {
        self.passed_over = failed.passed_over;
        self.passed_over.extend(failed.kernels.into_iter().map(|kernel| kernel.program));
        self
    }

    /// Why its first kernel that cannot run cannot, if that is known without compiling.
    pub fn known_failure(&self) -> Option<Error> {
        for kernel in &self.kernels {
            let checked = match kernel.program.outcome()? {
                Ok(built) => self.check_fit(kernel, built),
                Err(error) => Err(error.clone()),
            };
            if checked.is_err() {
                return checked.err();
            }
        }
        None
    }

    /// Builds the programs that are still to be built, on up to so many threads, and says whether all kernels can run.
    pub fn build_on(&self, threads: usize) -> Built {
        if self.kernels.iter().any(|kernel| self.runnable_program(kernel, threads).is_err()) {
            return Built::MakeAgain;
        }
        self.passed_over.iter().for_each(|program| self.context.programs().save_failure(program));
        Built::Ready
    }

    /// A kernel's program, if it builds and fits.
    fn runnable_program<'a>(
        &self,
        kernel: &'a UnboundKernel,
        threads: usize,
    ) -> Result<&'a BuiltProgram, Error> {
        let built = self.context.programs().built(&kernel.program, threads)?;
        self.check_fit(kernel, built)?;
        Ok(&built.program)
    }

    fn check_fit(&self, kernel: &UnboundKernel, built: &MeasuredProgram) -> Result<(), Error> {
        check_fit(&self.context, kernel.program.kernel_name, built.limits, kernel.work.group_size)
    }

    /// Builds a kernel's program if that is still to do, and sets its arguments: the buffers first, and then all
    /// numbers, packed into vectors. `codegen/arguments.rs` describes that convention.
    fn bind_kernel(&self, kernel: &UnboundKernel, regions: &Regions<'_>) -> Result<BoundKernel> {
        let program = self.runnable_program(kernel, 1)?;
        let mut bound = program.kernel(kernel.program.kernel_name, kernel.work)?;
        let mut words = Vec::new();
        for argument in &kernel.arguments {
            match argument {
                KernelArgument::Word(word) => words.push(*word),
                KernelArgument::Long(long) => words.extend(bytemuck::cast::<i64, [u32; 2]>(*long)),
                KernelArgument::Divisor(divisor) => words.extend(divisor.words()),
                KernelArgument::Buffer(buffer) => {
                    let (allocation, offset) = self.resolve(buffer, regions)?;
                    bound.push_buffer(allocation)?;
                    words.push((offset / ALIGNMENT) as u32);
                }
                KernelArgument::FaultRecord => bound.reserve_fault_arguments(),
            }
        }
        words.resize(words.len().next_multiple_of(WORDS_PER_VECTOR), 0);
        let (vectors, _) = words.as_chunks::<WORDS_PER_VECTOR>();
        for &vector in vectors {
            bound.push(vector)?;
        }
        Ok(bound)
    }

    /// The allocation that holds a buffer, and the buffer's offset into it in bytes.
    fn resolve(&self, buffer: &BufferRef, regions: &Regions<'_>) -> Result<(Arc<Buffer>, usize)> {
        let within = |region: &Region, offset: usize| Ok((Buffer::of(region)?, region.offset + offset));
        match buffer {
            BufferRef::Input { id, .. } => match self.reads.iter().position(|read| read == id) {
                Some(position) => within(&regions.inputs[position], 0),
                None => Err(broken_contract(format!("{id} is not among the workload's inputs"))),
            },
            BufferRef::Output { .. } => within(regions.output, 0),
            BufferRef::LaterOutput { index, .. } => within(&regions.later_outputs[*index], 0),
            BufferRef::Scratch { offset } => within(regions.scratch, *offset),
            BufferRef::Uploaded(allocation) => Ok((allocation.clone(), 0)),
            BufferRef::Table(_) => Err(broken_contract("a table was not uploaded")),
        }
    }
}

impl RegionSizes {
    /// Whether the regions are aligned and large enough. Kernels check no bounds, so this keeps them in theirs.
    fn fit_in(&self, regions: &Regions<'_>) -> bool {
        let holds =
            |region: &Region, bytes: usize| region.len >= bytes && region.offset.is_multiple_of(ALIGNMENT);
        regions.inputs.len() == self.inputs.len()
            && regions.inputs.iter().zip(&self.inputs).all(|(region, &bytes)| holds(region, bytes))
            && holds(regions.output, self.output)
            && regions.later_outputs.len() >= self.later_outputs.len()
            && regions
                .later_outputs
                .iter()
                .zip(&self.later_outputs)
                .all(|(region, &bytes)| holds(region, bytes))
            && holds(regions.scratch, self.scratch)
    }
}

impl DeviceWorkload for OpenClWorkload {
    fn build(&self, context: &Context<'_>) -> Result<Built> {
        Ok(self.build_on(context.executor.threads()))
    }

    fn bind(&self, inputs: &[Region], outputs: &[Region], scratch: &Region) -> Result<Box<dyn Launch>> {
        let mut sizes = self.sizes.clone();
        let mut kernels = &self.kernels[..];
        // An update in place gets no tensor to copy, and may keep the old rows in a second output.
        if self.can_update_in_place() && inputs.first().is_some_and(|x| x.len == 0) {
            sizes.inputs[0] = 0;
            kernels = &kernels[1..];
        }
        let regions = match (outputs, self.updated_bytes) {
            ([output, saved], Some(bytes)) => {
                sizes.scratch = bytes;
                Regions { inputs, output, later_outputs: &[], scratch: saved }
            }
            ([output, later_outputs @ ..], _) => Regions { inputs, output, later_outputs, scratch },
            ([], _) => return Err(broken_contract("the workload was given no output")),
        };
        if !sizes.fit_in(&regions) {
            let RegionSizes { inputs, output, later_outputs, scratch } = &sizes;
            return Err(broken_contract(format!(
                "the workload needs aligned regions of {inputs:?} bytes for its inputs, {output} and \
                 {later_outputs:?} for its outputs, and {scratch} for its scratch"
            )));
        }
        let kernels = kernels.iter().map(|kernel| self.bind_kernel(kernel, &regions));
        Ok(Box::new(BoundWorkload(kernels.collect::<Result<_>>()?)))
    }

    fn can_update_in_place(&self) -> bool {
        // A tensor that is also its own rows is read only once.
        self.updated_bytes.is_some() && self.reads.len() == 3
    }
}

impl Launch for BoundWorkload {
    fn enqueue(&mut self, queue: &mut dyn backend::Queue, id: WorkloadId) -> Result<()> {
        let Some(queue) = (queue as &mut dyn Any).downcast_mut::<Queue>() else {
            return Err(broken_contract("the queue is not OpenCL's"));
        };
        Ok(queue.launch(&self.0, id)?)
    }
}

impl From<OpenClWorkload> for Prepared {
    fn from(workload: OpenClWorkload) -> Self {
        Self {
            reads: workload.reads().to_vec(),
            scratch_bytes: workload.sizes().scratch,
            record: workload.record().clone(),
            implementation: Implementation::Device(Box::new(workload)),
        }
    }
}
