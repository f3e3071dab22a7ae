//! A runner's command queue: it launches kernels in order, and times them if it is asked to.
//!
//! Launching does not wait, so a failure shows only when the host next does, in a download or in `finish`. Two
//! kinds are then traced to a workload:
//!
//! - The wait itself fails, as when the device is lost. The error names the last workload that was queued.
//! - A gather or an update met an index that is out of range. A kernel cannot fail, so it wrote a [`Fault`] for the
//!   host to read.

use std::ptr;
use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::{self, KernelTiming, Region, WorkloadId};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::error_codes::{CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE};
use opencl3::event::Event;
use opencl3::types::cl_event;

use super::staging::Staging;
use super::{BoundKernel, Buffer, OpenDevice};
use crate::Error;
use crate::error::{DriverResult, broken_contract};

/// Some drivers start no kernel until the queue is flushed, so it is flushed after this many.
const LAUNCHES_PER_FLUSH: usize = 16;

/// The `long`s in the fault record that `report_fault` in `fault.cl` writes: a flag, then a [`Fault`]'s fields.
const FAULT_RECORD_LEN: usize = 4;

/// An index that a kernel found to be out of range.
struct Fault {
    index: i64,
    /// The length of the indexed axis.
    len: usize,
    /// The launch's position in [`Queue::may_fault`].
    launch: usize,
}

/// The workloads that have been queued since the host last waited.
#[derive(Clone, Copy)]
struct Pending {
    last: WorkloadId,
    /// How many came before the last.
    before: usize,
}

/// A launch whose times are not known yet.
struct TimedLaunch {
    event: Event,
    /// Complete but for the times.
    timing: KernelTiming,
}

/// One runner's commands.
pub(crate) struct Queue {
    commands: Arc<CommandQueue>,
    staging: Staging,
    /// Counts towards the next flush.
    launches: usize,
    /// The launches since the last `finish`, if this queue times them.
    timed: Option<Vec<TimedLaunch>>,
    /// All zeros, until a kernel writes a [`Fault`] to it.
    fault_record: Buffer,
    /// The workload of each launch that may have written to `fault_record` since it was last read.
    may_fault: Vec<WorkloadId>,
    pending: Option<Pending>,
}

impl Queue {
    /// A queue on a device. If it is `timed`, `finish` gives the times of its kernels.
    pub fn new(device: &Arc<OpenDevice>, timed: bool) -> Result<Self, Error> {
        let properties = if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        let commands =
            CommandQueue::create_default(&device.context, properties).or_could_not("make a queue")?;
        let commands = Arc::new(commands);
        let mut fault_record = device.allocate(FAULT_RECORD_LEN * size_of::<i64>())?;
        fill(&commands, &mut fault_record, 0)?;
        Ok(Self {
            staging: Staging::new(device.clone(), commands.clone()),
            commands,
            launches: 0,
            timed: timed.then(Vec::new),
            fault_record,
            may_fault: Vec::new(),
            pending: None,
        })
    }

    /// Queues the kernels of a workload.
    pub fn launch(&mut self, kernels: &[BoundKernel], workload: WorkloadId) -> Result<(), Error> {
        let before = self.pending.map_or(0, |pending| pending.before + 1);
        self.pending = Some(Pending { last: workload, before });
        kernels.iter().try_for_each(|kernel| self.launch_kernel(kernel, workload))
    }

    fn launch_kernel(&mut self, kernel: &BoundKernel, workload: WorkloadId) -> Result<(), Error> {
        if kernel.work.groups == 0 {
            return Ok(());
        }
        if let Some(index) = kernel.fault_argument {
            kernel.set_buffer(index, &self.fault_record)?;
            kernel.set(index + 1, self.may_fault.len() as u32)?;
            self.may_fault.push(workload);
        }
        if let Some(timed) = &mut self.timed {
            let mut event = ptr::null_mut();
            enqueue(&self.commands, kernel, Some(&mut event))?;
            timed.push(TimedLaunch::new(Event::new(event), kernel, workload));
        } else {
            enqueue(&self.commands, kernel, None)?;
        }
        self.launches += 1;
        if self.launches.is_multiple_of(LAUNCHES_PER_FLUSH) {
            self.commands.flush().or_could_not("start a kernel")?;
        }
        Ok(())
    }

    /// Queues the setting of every byte of a buffer.
    pub fn fill(&self, buffer: &mut Buffer, byte: u8) -> Result<(), Error> {
        fill(&self.commands, buffer, byte)
    }

    /// Takes the outcome of a wait, and reports what went wrong in the workloads that were waited for.
    pub fn check_wait(&mut self, outcome: Result<(), Error>) -> Result<()> {
        let pending = self.pending.take();
        let may_fault = std::mem::take(&mut self.may_fault);
        if let Err(error) = outcome {
            // Only an event for each launch would tell which one lost the device.
            return Err(match pending {
                None => error.into(),
                Some(Pending { last, before: 0 }) => blame(last, error.into()),
                Some(Pending { last, before }) => {
                    blame(last, Error::Earlier { before, cause: Box::new(error) }.into())
                }
            });
        }
        if !may_fault.is_empty()
            && let Some(Fault { index, len, launch }) = self.read_fault()?
            && let Some(&workload) = may_fault.get(launch)
        {
            fill(&self.commands, &mut self.fault_record, 0)?;
            return Err(blame(workload, inferrite_core::Error::IndexOutOfRange { index, len }));
        }
        Ok(())
    }

    fn read_fault(&mut self) -> Result<Option<Fault>, Error> {
        let mut record = [0i64; FAULT_RECORD_LEN];
        self.staging.download(&self.fault_record, 0, bytemuck::bytes_of_mut(&mut record))?;
        let [raised, index, len, launch] = record;
        Ok((raised != 0).then_some(Fault { index, len: len as usize, launch: launch as usize }))
    }
}

impl TimedLaunch {
    fn new(event: Event, kernel: &BoundKernel, workload: WorkloadId) -> Self {
        let timing = KernelTiming {
            workload,
            kernel: kernel.name.to_owned(),
            queued_ns: 0,
            start_ns: 0,
            end_ns: 0,
            global_size: [kernel.work.groups * kernel.work.group_size, 1, 1],
            local_size: [kernel.work.group_size, 1, 1],
        };
        Self { event, timing }
    }

    /// Reads the times. The kernel must have ended.
    fn complete(self) -> opencl3::Result<KernelTiming> {
        Ok(KernelTiming {
            queued_ns: self.event.profiling_command_queued()?,
            start_ns: self.event.profiling_command_start()?,
            end_ns: self.event.profiling_command_end()?,
            ..self.timing
        })
    }
}

/// Queues one kernel, and gives its `event` if that is wanted.
///
/// This calls the library directly, because `opencl3` makes an event for each launch, which costs more than the
/// launch.
fn enqueue(commands: &CommandQueue, kernel: &BoundKernel, event: Option<&mut cl_event>) -> Result<(), Error> {
    const DIMENSIONS: u32 = 1;

    let global_size = kernel.work.groups * kernel.work.group_size;
    let status = cl3::load_library().as_ref().ok().and_then(|library| {
        library.clEnqueueNDRangeKernel(
            commands.get(),
            kernel.kernel.get(),
            DIMENSIONS,
            ptr::null(),
            &global_size,
            &kernel.work.group_size,
            0,
            ptr::null(),
            event.map_or(ptr::null_mut(), ptr::from_mut),
        )
    });
    match status.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
        CL_SUCCESS => Ok(()),
        code => Err(Error::Driver { action: "start a kernel", code }),
    }
}

/// Attaches an error to a workload, whose layer the runtime then names.
fn blame(workload: WorkloadId, cause: inferrite_core::Error) -> inferrite_core::Error {
    inferrite_core::Error::InWorkload { workload, cause: cause.into() }
}

fn fill(commands: &CommandQueue, buffer: &mut Buffer, byte: u8) -> Result<(), Error> {
    // SAFETY: the range is the buffer's, and the driver copies the pattern during the call.
    let event =
        unsafe { commands.enqueue_fill_buffer(&mut buffer.memory, &[byte], 0, buffer.len.max(1), &[]) };
    event.map(drop).or_could_not("fill memory")
}

impl backend::Queue for Queue {
    fn upload(&mut self, from: &[u8], to: &Region) -> Result<()> {
        if from.len() > to.len {
            return Err(broken_contract(format!("{} bytes do not fit in {to:?}", from.len())));
        }
        Ok(self.staging.upload(from, &*Buffer::of(to)?, to.offset)?)
    }

    fn download(&mut self, from: &Region, to: &mut [u8]) -> Result<()> {
        if to.len() > from.len {
            return Err(broken_contract(format!("{from:?} does not hold {} bytes", to.len())));
        }
        let outcome = self.staging.download(&*Buffer::of(from)?, from.offset, to);
        self.check_wait(outcome)
    }

    fn finish(&mut self) -> Result<Vec<KernelTiming>> {
        let launches = self.timed.as_mut().map(std::mem::take).unwrap_or_default();
        let outcome = self.staging.wait();
        self.check_wait(outcome)?;
        let timings: opencl3::Result<_> = launches.into_iter().map(TimedLaunch::complete).collect();
        Ok(timings.or_could_not("time a kernel")?)
    }
}
