//! A runner's command queue: it launches kernels in order, and times them if it is asked to.
//!
//! Launching does not wait, so a failure shows only when the host next does, in a download or in `finish`. Two
//! kinds are then traced to a workload:
//!
//! - The wait itself fails, as when the device is lost. The error names the last workload that was queued.
//! - A gather or an update met an index that is out of range. A kernel cannot fail, so it wrote a [`Fault`] for the
//!   host to read.

use std::num::NonZero;
use std::ptr;
use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::{self, Executor, KernelTiming, Region, Sequential, WorkloadId};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::error_codes::{CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE};
use opencl3::event::Event;
use opencl3::types::cl_event;

use super::transfers::{Address, Rows, Transfers};
use super::{BoundKernel, Buffer, DeviceInfo, DeviceKind, ExternalQueue, OpenDevice};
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
    /// The position of the launch's workload in [`Queue::may_fault`].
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

/// The unit of a device's event times, as a fraction of nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Tick {
    numerator: u128,
    denominator: u128,
}

/// One runner's commands.
pub(crate) struct Queue {
    commands: Arc<CommandQueue>,
    transfers: Transfers,
    /// Counts towards the next flush.
    launches: usize,
    /// The launches since the last `finish`, if this queue times them.
    timed: Option<Vec<TimedLaunch>>,
    tick: Tick,
    /// All zeros, until a kernel writes a [`Fault`] to it.
    fault_record: Buffer,
    /// The workloads that may have written to `fault_record` since it was last read. Each is listed once, since a
    /// caller may start any number of runs without waiting.
    may_fault: Vec<WorkloadId>,
    pending: Option<Pending>,
}

impl Queue {
    /// A queue on a device. If it is `timed`, `finish` gives the times of its kernels.
    pub fn new(device: &Arc<OpenDevice>, timed: bool) -> Result<Self, Error> {
        let properties = if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        let commands =
            CommandQueue::create_default(&device.context, properties).or_could_not("make a queue")?;
        Self::with_commands(device, Arc::new(commands), timed)
    }

    /// Like [`Self::new`], on a caller's queue for this device. It gives times only if that records them.
    pub fn external(device: &Arc<OpenDevice>, queue: &ExternalQueue, timed: bool) -> Result<Self, Error> {
        let mut external = Self::with_commands(device, queue.commands.clone(), timed && queue.is_timed)?;
        external.transfers.is_shared = true;
        Ok(external)
    }

    fn with_commands(
        device: &Arc<OpenDevice>,
        commands: Arc<CommandQueue>,
        timed: bool,
    ) -> Result<Self, Error> {
        let mut fault_record = device.allocate(FAULT_RECORD_LEN * size_of::<i64>())?;
        fill(&commands, &mut fault_record, 0)?;
        Ok(Self {
            transfers: Transfers::new(device.clone(), commands.clone()),
            commands,
            launches: 0,
            timed: timed.then(Vec::new),
            tick: Tick::of(&device.info),
            fault_record,
            may_fault: Vec::new(),
            pending: None,
        })
    }

    /// Queues the kernels of a workload.
    pub fn launch(&mut self, kernels: &[BoundKernel], workload: WorkloadId) -> Result<(), Error> {
        let before = self.pending.map_or(0, |pending| pending.before + 1);
        self.pending = Some(Pending { last: workload, before });
        self.transfers.note_launch();
        kernels.iter().try_for_each(|kernel| self.launch_kernel(kernel, workload))
    }

    fn launch_kernel(&mut self, kernel: &BoundKernel, workload: WorkloadId) -> Result<(), Error> {
        if kernel.work.groups == 0 {
            return Ok(());
        }
        if let Some(index) = kernel.fault_argument {
            kernel.set_buffer(index, &self.fault_record)?;
            let position = self.may_fault.iter().position(|&known| known == workload).unwrap_or_else(|| {
                self.may_fault.push(workload);
                self.may_fault.len() - 1
            });
            kernel.set(index + 1, position as u32)?;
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
        let checked = self.find_failure(outcome);
        self.may_fault.clear();
        checked
    }

    fn find_failure(&mut self, outcome: Result<(), Error>) -> Result<()> {
        let pending = self.pending.take();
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
        if !self.may_fault.is_empty()
            && let Some(Fault { index, len, launch }) = self.read_fault()?
            && let Some(&workload) = self.may_fault.get(launch)
        {
            fill(&self.commands, &mut self.fault_record, 0)?;
            return Err(blame(workload, inferrite_core::Error::IndexOutOfRange { index, len }));
        }
        Ok(())
    }

    fn read_fault(&mut self) -> Result<Option<Fault>, Error> {
        let mut record = [0i64; FAULT_RECORD_LEN];
        let start = Address { buffer: &self.fault_record, offset: 0 };
        self.transfers.download(start, bytemuck::bytes_of_mut(&mut record), &Sequential)?;
        let [raised, index, len, launch] = record;
        Ok((raised != 0).then_some(Fault { index, len: len as usize, launch: launch as usize }))
    }

    /// The size of the memory through which it has staged copies.
    #[cfg(test)]
    pub fn staging_capacity(&self) -> usize {
        self.transfers.staging.capacity()
    }
}

impl Tick {
    /// What OpenCL specifies.
    const NANOSECOND: Self = Self { numerator: 1, denominator: 1 };
    /// One cycle of the 24 MHz clock of Apple silicon.
    const MACH: Self = Self { numerator: 125, denominator: 3 };

    /// Apple's driver gives the times of Apple's own GPUs in the ticks of `mach_absolute_time`. On Intel Macs those
    /// are nanoseconds. `mach_timebase_info` is no help, since under Rosetta it too says that they are.
    fn of(device: &DeviceInfo) -> Self {
        let is_apples = device.platform == "Apple" && device.vendor == "Apple";
        if is_apples && device.kind == DeviceKind::Gpu { Self::MACH } else { Self::NANOSECOND }
    }

    fn to_nanoseconds(self, ticks: u64) -> u64 {
        u64::try_from(u128::from(ticks) * self.numerator / self.denominator).unwrap_or(u64::MAX)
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
    fn complete(self, tick: Tick) -> opencl3::Result<KernelTiming> {
        Ok(KernelTiming {
            queued_ns: tick.to_nanoseconds(self.event.profiling_command_queued()?),
            start_ns: tick.to_nanoseconds(self.event.profiling_command_start()?),
            end_ns: tick.to_nanoseconds(self.event.profiling_command_end()?),
            ..self.timing
        })
    }
}

/// Queues one kernel, and gives its `event` if that is wanted.
///
/// This calls the library directly, because `opencl3` makes an event for each launch, which costs more than the
/// launch.
pub(super) fn enqueue(
    commands: &CommandQueue,
    kernel: &BoundKernel,
    event: Option<&mut cl_event>,
) -> Result<(), Error> {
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
        self.upload_on(from, to, &Sequential)
    }

    fn upload_on(&mut self, from: &[u8], to: &Region, executor: &dyn Executor) -> Result<()> {
        if from.len() > to.len {
            return Err(broken_contract(format!("{} bytes do not fit in {to:?}", from.len())));
        }
        Ok(self.transfers.upload(from, Address { buffer: &*Buffer::of(to)?, offset: to.offset }, executor)?)
    }

    fn download(&mut self, from: &Region, to: &mut [u8]) -> Result<()> {
        self.download_on(from, to, &Sequential)
    }

    fn download_on(&mut self, from: &Region, to: &mut [u8], executor: &dyn Executor) -> Result<()> {
        if to.len() > from.len {
            return Err(broken_contract(format!("{from:?} does not hold {} bytes", to.len())));
        }
        let outcome = self.transfers.download(
            Address { buffer: &*Buffer::of(from)?, offset: from.offset },
            to,
            executor,
        );
        self.check_wait(outcome)
    }

    fn copy(&mut self, from: &Region, to: &Region, rows: NonZero<usize>) -> Result<()> {
        let rows = Rows { count: rows.get(), from_pitch: from.len / rows, to_pitch: to.len / rows };
        let source = Address { buffer: &*Buffer::of(from)?, offset: from.offset };
        let target = Address { buffer: &*Buffer::of(to)?, offset: to.offset };
        Ok(self.transfers.copy(source, target, &rows)?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.commands.flush().or_could_not("start its work")?)
    }

    fn finish(&mut self) -> Result<Vec<KernelTiming>> {
        let launches = self.timed.as_mut().map(std::mem::take).unwrap_or_default();
        let outcome = self.transfers.wait();
        self.check_wait(outcome)?;
        let timings: opencl3::Result<_> =
            launches.into_iter().map(|launch| launch.complete(self.tick)).collect();
        Ok(timings.or_could_not("time a kernel")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_apples_own_gpus_count_in_mach_ticks() -> Result<(), Error> {
        let mut device = crate::devices()?.swap_remove(0);
        for (platform, vendor, kind, tick) in [
            ("Apple", "Apple", DeviceKind::Gpu, Tick::MACH),
            ("Apple", "AMD", DeviceKind::Gpu, Tick::NANOSECOND),
            ("Apple", "Intel", DeviceKind::Cpu, Tick::NANOSECOND),
            // Mesa's driver, on Asahi Linux.
            ("rusticl", "Apple", DeviceKind::Gpu, Tick::NANOSECOND),
        ] {
            (device.platform, device.vendor, device.kind) = (platform.into(), vendor.into(), kind);
            assert_eq!(Tick::of(&device), tick, "{platform}, {vendor}");
        }
        Ok(())
    }

    #[test]
    fn ticks_become_nanoseconds_without_overflow() {
        assert_eq!(Tick::MACH.to_nanoseconds(24_000_000), 1_000_000_000);
        assert_eq!(Tick::MACH.to_nanoseconds(3 << 56), 125 << 56);
        assert_eq!(Tick::NANOSECOND.to_nanoseconds(u64::MAX - 1), u64::MAX - 1);
    }
}
