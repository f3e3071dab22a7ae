use std::ptr;
use std::sync::Arc;

use inferrite_core::backend::{self, KernelTiming, Region, WorkloadId};
use inferrite_core::{Result, ensure};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::error_codes::{CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE};
use opencl3::event::Event;

use super::staging::Staging;
use super::{Bound, Buffer, Device};
use crate::Error;
use crate::error::Attempt;

/// What `report_fault` in `gather.cl` writes: whether an index was out of range, the index, the axis's length,
/// and the launch's position in [`Queue::may_fault`].
type Fault = [i64; 4];

/// Some drivers start nothing until they are told to.
const LAUNCHES_PER_FLUSH: usize = 16;

/// One runner's commands.
pub(crate) struct Queue {
    commands: Arc<CommandQueue>,
    staging: Staging,
    launches: usize,
    /// The kernels that have been queued, if this queue times them.
    timings: Option<Vec<(Event, KernelTiming)>>,
    fault: Buffer,
    /// The layers whose kernels may have written to `fault` since it was last read.
    may_fault: Vec<WorkloadId>,
    /// The last layer that has not been waited for, and how many others came before it.
    pending: Option<(WorkloadId, usize)>,
}

impl Queue {
    pub fn new(device: &Arc<Device>, timed: bool) -> Result<Self, Error> {
        let properties = if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        let commands =
            Arc::new(CommandQueue::create_default(&device.context, properties).to("make a queue")?);
        let mut queue = Self {
            staging: Staging::new(device.clone(), commands.clone()),
            commands,
            launches: 0,
            timings: timed.then(Vec::new),
            fault: device.allocate(size_of::<Fault>())?,
            may_fault: Vec::new(),
            pending: None,
        };
        fill(&queue.commands, &mut queue.fault, 0)?;
        Ok(queue)
    }

    /// Queues the kernels of a layer.
    pub fn launch(&mut self, kernels: &[Bound], workload: WorkloadId) -> Result<(), Error> {
        self.pending = Some((workload, self.pending.take().map_or(0, |(_, before)| before + 1)));
        kernels.iter().try_for_each(|kernel| self.launch_kernel(kernel, workload))
    }

    fn launch_kernel(&mut self, bound: &Bound, workload: WorkloadId) -> Result<(), Error> {
        if bound.groups == 0 {
            return Ok(());
        }
        if let Some(index) = bound.fault_argument {
            bound.set_buffer(index, &self.fault)?;
            bound.set(index + 1, self.may_fault.len() as u32)?;
            self.may_fault.push(workload);
        }
        let (global, local) = (bound.groups * bound.group_size, bound.group_size);
        // `opencl3` makes an event for each launch, which costs more than the launch.
        let mut event = ptr::null_mut();
        let wanted = if self.timings.is_some() { &raw mut event } else { ptr::null_mut() };
        let (queue, kernel) = (self.commands.get(), bound.kernel.get());
        let status = cl3::load_library().as_ref().ok().and_then(|library| {
            library.clEnqueueNDRangeKernel(
                queue,
                kernel,
                1,
                ptr::null(),
                &global,
                &local,
                0,
                ptr::null(),
                wanted,
            )
        });
        match status.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
            CL_SUCCESS => {}
            code => return Err(Error::Driver { action: "start a kernel", code }),
        }
        if let Some(timings) = &mut self.timings {
            let (kernel, global_size, local_size) = (bound.name.to_owned(), [global, 1, 1], [local, 1, 1]);
            let timing = KernelTiming {
                workload,
                kernel,
                queued_ns: 0,
                start_ns: 0,
                end_ns: 0,
                global_size,
                local_size,
            };
            timings.push((Event::new(event), timing));
        }
        self.launches += 1;
        if self.launches.is_multiple_of(LAUNCHES_PER_FLUSH) {
            self.commands.flush().to("start a kernel")?;
        }
        Ok(())
    }

    pub fn fill(&self, buffer: &mut Buffer, byte: u8) -> Result<(), Error> {
        fill(&self.commands, buffer, byte)
    }

    /// Takes the outcome of a wait, and reports what went wrong in the layers that were waited for.
    pub fn waited(&mut self, outcome: Result<(), Error>) -> Result<()> {
        let (pending, mut fault) = (self.pending.take(), Fault::default());
        let may_fault = std::mem::take(&mut self.may_fault);
        // Only an event for each launch would tell which one lost the device.
        outcome.map_err(|error| match pending {
            None => error.into(),
            Some((last, 0)) => blame(last, error.into()),
            Some((last, before)) => blame(last, Error::Earlier { before, cause: error.into() }.into()),
        })?;
        if !may_fault.is_empty() {
            self.staging.download(&self.fault, 0, bytemuck::bytes_of_mut(&mut fault))?;
        }
        let [raised, index, len, launch] = fault;
        let Some(&workload) = may_fault.get(launch as usize).filter(|_| raised != 0) else { return Ok(()) };
        fill(&self.commands, &mut self.fault, 0)?;
        Err(blame(workload, inferrite_core::Error::IndexOutOfRange { index, len: len as usize }))
    }
}

fn blame(workload: WorkloadId, cause: inferrite_core::Error) -> inferrite_core::Error {
    inferrite_core::Error::InWorkload { workload, cause: cause.into() }
}

fn fill(commands: &CommandQueue, buffer: &mut Buffer, byte: u8) -> Result<(), Error> {
    // SAFETY: the range is the buffer's, and the driver copies the pattern during the call.
    let event =
        unsafe { commands.enqueue_fill_buffer(&mut buffer.memory, &[byte], 0, buffer.len.max(1), &[]) };
    event.map(drop).to("fill memory")
}

impl backend::Queue for Queue {
    fn upload(&mut self, from: &[u8], to: &Region) -> Result<()> {
        ensure!(from.len() <= to.len, "{} bytes do not fit in {to:?}", from.len());
        Ok(self.staging.upload(from, &*Buffer::of(to)?, to.offset)?)
    }

    fn download(&mut self, from: &Region, to: &mut [u8]) -> Result<()> {
        ensure!(to.len() <= from.len, "{from:?} does not hold {} bytes", to.len());
        let outcome = self.staging.download(&*Buffer::of(from)?, from.offset, to);
        self.waited(outcome)
    }

    fn finish(&mut self) -> Result<Vec<KernelTiming>> {
        let queued = self.timings.as_mut().map(std::mem::take).unwrap_or_default();
        let outcome = self.staging.wait();
        self.waited(outcome)?;
        let complete = |(event, timing): (Event, KernelTiming)| {
            Ok(KernelTiming {
                queued_ns: event.profiling_command_queued()?,
                start_ns: event.profiling_command_start()?,
                end_ns: event.profiling_command_end()?,
                ..timing
            })
        };
        Ok(queued.into_iter().map(complete).collect::<opencl3::Result<_>>().to("time a kernel")?)
    }
}
