//! A workload: kernels that run one after another.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use inferrite_core::backend::{self, DeviceWorkload, KernelTiming, Launch, Region, WorkloadId};
use inferrite_core::{Result, ValueId, ensure, invalid};

use crate::CompileContext;
use crate::codegen::{ALIGNMENT, Argument, Place, Recipe, WORDS_AT_ONCE};
use crate::context::Program;
use crate::driver::{Bound, Buffer, Queue};

pub(crate) struct Pipeline {
    context: CompileContext,
    steps: Vec<Step>,
    reads: Vec<ValueId>,
    /// The least lengths of the regions that it reads, of its output and of its scratch.
    lengths: Vec<usize>,
}

struct Step {
    program: Arc<Program>,
    arguments: Vec<Argument>,
    groups: usize,
    group_size: usize,
}

impl Pipeline {
    pub fn new(context: &CompileContext, recipe: Recipe) -> Result<Self> {
        let (mut steps, mut reads, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        let (mut output_bytes, scratch_bytes) = (0, recipe.scratch_bytes());
        for mut kernel in recipe.kernels {
            for argument in &mut kernel.arguments {
                let Argument::Tensor(place) = argument else { continue };
                match place {
                    Place::Input { id, bytes } if !reads.contains(id) => {
                        reads.push(*id);
                        lengths.push(*bytes);
                    }
                    Place::Output { bytes } => output_bytes = *bytes,
                    Place::Table(bytes) => {
                        *place = Place::Device(Arc::new(context.driver().constant(bytes)?))
                    }
                    _ => {}
                }
            }
            let program = context.program(kernel.name, kernel.source(context.device()));
            let (groups, group_size) = (kernel.groups, kernel.group_size);
            steps.push(Step { program, arguments: kernel.arguments, groups, group_size });
        }
        lengths.extend([output_bytes, scratch_bytes]);
        Ok(Self { context: context.clone(), steps, reads, lengths })
    }

    pub fn reads(&self) -> &[ValueId] {
        &self.reads
    }

    /// How long each of some ways of doing one thing takes on made-up data: the least of several runs, by the
    /// device's clock. They must read the same operands.
    pub fn time(pipelines: &[Self]) -> Result<Vec<Result<Duration>>> {
        const RUNS: u64 = 5;
        /// As a part of any type, this makes an ordinary number.
        const FILLER: u8 = 0x2c;
        const GAP_BETWEEN_KERNELS_NS: u64 = 1500;

        let Some(Self { context, lengths, .. }) = pipelines.first() else { return Ok(Vec::new()) };
        let mut queue = Queue::new(context.driver(), true)?;
        let mut regions = Vec::new();
        for index in 0..lengths.len() {
            let len = pipelines.iter().map(|pipeline| pipeline.lengths[index]).fold(0, usize::max);
            let mut buffer = context.driver().allocate(len)?;
            queue.fill(&mut buffer, FILLER)?;
            regions.push(Region { buffer: Arc::new(buffer), offset: 0, len });
        }
        let (inputs, written) = regions.split_at(regions.len() - 2);
        let time = |pipeline: &Self| {
            let mut launch = pipeline.bind(inputs, &written[..1], &written[1])?;
            let queued = (0..RUNS).try_for_each(|run| launch.enqueue(&mut queue, WorkloadId(run)));
            let timings = queued.and(backend::Queue::finish(&mut queue))?;
            let total = |run: &[KernelTiming]| {
                let busy: u64 = run.iter().map(|kernel| kernel.end_ns.saturating_sub(kernel.start_ns)).sum();
                busy.max(1) + (run.len() as u64 - 1) * GAP_BETWEEN_KERNELS_NS
            };
            Ok(Duration::from_nanos(
                timings.chunk_by(|a, b| a.workload == b.workload).map(total).min().unwrap_or(1),
            ))
        };
        Ok(pipelines.iter().map(time).collect())
    }

    fn bind_step(&self, step: &Step, inputs: &[Region], output: &Region, scratch: &Region) -> Result<Bound> {
        let compiled = self.context.compiled(&step.program)?;
        let mut bound = compiled.kernel(step.program.kernel, step.groups, step.group_size)?;
        let within =
            |region: &Region, offset| Buffer::of(region).map(|buffer| (buffer, region.offset + offset));
        let mut words = Vec::new();
        for argument in &step.arguments {
            match argument {
                Argument::Word(word) => words.push(*word),
                Argument::Long(long) => words.extend(bytemuck::cast::<_, [u32; 2]>(*long)),
                Argument::Words(four) => words.extend(four),
                Argument::Fault => bound.push_fault(),
                Argument::Tensor(place) => {
                    let (buffer, offset) = match place {
                        Place::Input { id, .. } => {
                            within(&inputs[self.reads.iter().take_while(|read| *read != id).count()], 0)?
                        }
                        Place::Output { .. } => within(output, 0)?,
                        Place::Scratch(offset) => within(scratch, *offset)?,
                        Place::Device(buffer) => (buffer.clone(), 0),
                        Place::Table(_) => return Err(invalid!("a table was not uploaded")),
                    };
                    bound.push_buffer(buffer)?;
                    words.push((offset / ALIGNMENT) as u32);
                }
            }
        }
        words.resize(words.len().next_multiple_of(WORDS_AT_ONCE), 0);
        words.as_chunks::<WORDS_AT_ONCE>().0.iter().try_for_each(|&vector| bound.push(vector))?;
        Ok(bound)
    }
}

impl DeviceWorkload for Pipeline {
    fn bind(&self, inputs: &[Region], outputs: &[Region], scratch: &Region) -> Result<Box<dyn Launch>> {
        let holds =
            |(region, &len): (&Region, &usize)| region.len >= len && region.offset.is_multiple_of(ALIGNMENT);
        ensure!(
            inputs.len() == self.reads.len()
                && outputs.len() == 1
                && inputs.iter().chain(outputs).chain([scratch]).zip(&self.lengths).all(holds),
            "the workload needs aligned regions of {:?} bytes",
            self.lengths
        );
        let kernels = self.steps.iter().map(|step| self.bind_step(step, inputs, &outputs[0], scratch));
        Ok(Box::new(Kernels(kernels.collect::<Result<_>>()?)))
    }
}

struct Kernels(Vec<Bound>);

impl Launch for Kernels {
    fn enqueue(&mut self, queue: &mut dyn backend::Queue, id: WorkloadId) -> Result<()> {
        let queue: &mut Queue =
            (queue as &mut dyn Any).downcast_mut().ok_or_else(|| invalid!("the queue is not OpenCL's"))?;
        Ok(queue.launch(&self.0, id)?)
    }
}
