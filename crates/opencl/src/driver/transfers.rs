//! Moves a queue's tensors to, from and within the device, each by the way that suits it.
//!
//! | Between the host and | Goes |
//! |---|---|
//! | A GPU on a bus | Through pinned memory: see [`staging`](super::staging) |
//! | Unified memory | By [`mapping`] the buffer, with one copy. An upload that would have to wait for that is staged |
//! | A caller's buffer | Through a buffer of the queue's own, and a kernel |
//!
//! Only kernels touch a caller's buffer. Arm's `cl_arm_import_memory`, by which a camera's frames get in, bars its
//! buffers from OpenCL's calls that read, write, map and copy.

use std::ptr;
use std::sync::Arc;

use inferrite_core::backend::Executor;
use opencl3::command_queue::{CommandQueue, enqueue_copy_buffer_rect};
use opencl3::event::Event;
use opencl3::memory::ClMem;

use super::queue::enqueue;
use super::staging::Staging;
use super::{BoundKernel, Buffer, OpenDevice, WorkSize, mapping};
use crate::Error;
use crate::error::DriverResult;

/// A smaller upload is staged even in unified memory. Its second copy takes a few microseconds, whereas a mapping
/// waits for the driver's answer.
const MIN_MAPPED_UPLOAD: usize = 64 << 10;

const COPY_KERNEL: &str = "external_copy";
const COPY_SOURCE: &str = include_str!("../../kernels/external_copy.cl");
/// What each work-item of `external_copy.cl` moves.
const BYTES_PER_ITEM: usize = 16;
const MAX_COPY_GROUP_SIZE: usize = 64;

/// A byte of a buffer.
#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    pub buffer: &'a Buffer,
    pub offset: usize,
}

/// Rows to be copied, which lie at equal distances in each of two buffers.
pub(super) struct Rows {
    pub count: usize,
    /// The bytes from one row's start to the next one's, in the source and in the target.
    pub from_pitch: usize,
    pub to_pitch: usize,
}

/// One queue's means of copying.
pub(super) struct Transfers {
    device: Arc<OpenDevice>,
    commands: Arc<CommandQueue>,
    pub staging: Staging,
    /// Whether a kernel has been queued since the host last waited, so that mapping would wait for that.
    is_busy: bool,
    /// Whether others queue commands too, so that it may be busy at any time.
    pub is_shared: bool,
    /// Made by the first copy to or from a caller's buffer.
    copy_kernel: Option<BoundKernel>,
    /// Where tensors stop between the host and a caller's buffer. It grows to the largest.
    stopover: Option<Arc<Buffer>>,
}

impl Transfers {
    pub fn new(device: Arc<OpenDevice>, commands: Arc<CommandQueue>) -> Self {
        let staging = Staging::new(device.clone(), commands.clone());
        Self {
            device,
            commands,
            staging,
            is_busy: false,
            is_shared: false,
            copy_kernel: None,
            stopover: None,
        }
    }

    /// Notes that a kernel has been queued.
    pub fn note_launch(&mut self) {
        self.is_busy = true;
    }

    /// Waits for all commands.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.is_busy = false;
        self.staging.wait()
    }

    /// Copies to the device. `from` is not needed once this returns.
    pub fn upload(&mut self, from: &[u8], to: Address<'_>, executor: &dyn Executor) -> Result<(), Error> {
        if to.buffer.is_external {
            let stopover = self.stopover(from.len())?;
            let stop = Address { buffer: &stopover, offset: 0 };
            self.upload(from, stop, executor)?;
            self.copy_by_kernel(stop, to, from.len())
        } else if self.device.info.has_unified_memory
            && !self.is_busy
            && !self.is_shared
            && from.len() >= MIN_MAPPED_UPLOAD
        {
            mapping::write(&self.commands, from, to.buffer, to.offset, executor)?;
            self.staging.note_waited();
            Ok(())
        } else {
            self.staging.upload(from, to.buffer, to.offset, executor)
        }
    }

    /// Waits for all commands, and then fills `to`.
    pub fn download(
        &mut self,
        from: Address<'_>,
        to: &mut [u8],
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        if to.is_empty() {
            return self.wait();
        }
        if from.buffer.is_external {
            let stopover = self.stopover(to.len())?;
            let stop = Address { buffer: &stopover, offset: 0 };
            self.copy_by_kernel(from, stop, to.len())?;
            return self.download(stop, to, executor);
        }
        self.is_busy = false;
        if !self.device.info.has_unified_memory {
            return self.staging.download(from.buffer, from.offset, to, executor);
        }
        mapping::read(&self.commands, from.buffer, from.offset, to, executor)?;
        self.staging.note_waited();
        Ok(())
    }

    /// Queues a copy within the device, of as much of each row as both buffers have.
    pub fn copy(&mut self, from: Address<'_>, to: Address<'_>, rows: &Rows) -> Result<(), Error> {
        let row_len = rows.from_pitch.min(rows.to_pitch);
        if row_len == 0 {
            return Ok(());
        }
        if from.buffer.is_external || to.buffer.is_external {
            return (0..rows.count).try_for_each(|row| {
                let from = Address { offset: from.offset + row * rows.from_pitch, ..from };
                self.copy_by_kernel(from, Address { offset: to.offset + row * rows.to_pitch, ..to }, row_len)
            });
        }
        // The driver works these out from the rows.
        const SLICE_PITCH: usize = 0;
        // SAFETY: the three arrays have three elements, and the driver refuses rows that are not in their buffer.
        let event = unsafe {
            enqueue_copy_buffer_rect(
                self.commands.get(),
                from.buffer.memory.get(),
                to.buffer.memory.get(),
                [from.offset, 0, 0].as_ptr(),
                [to.offset, 0, 0].as_ptr(),
                [row_len, rows.count, 1].as_ptr(),
                rows.from_pitch,
                SLICE_PITCH,
                rows.to_pitch,
                SLICE_PITCH,
                0,
                ptr::null(),
            )
        };
        // Wrapping the event releases it.
        event.map(Event::new).map(drop).or_could_not("copy within the device")
    }

    /// Queues `external_copy.cl`. It checks no bounds, so both buffers must have `len` bytes from their address on.
    fn copy_by_kernel(&mut self, from: Address<'_>, to: Address<'_>, len: usize) -> Result<(), Error> {
        if len == 0 {
            return Ok(());
        }
        let group_size = self.device.info.default_group_size().min(MAX_COPY_GROUP_SIZE);
        let work = WorkSize { groups: len.div_ceil(BYTES_PER_ITEM * group_size), group_size };
        let kernel = match &mut self.copy_kernel {
            Some(kernel) => kernel,
            none => {
                let program = &self.device.copy_program;
                let built = program.get_or_init(|| self.device.compile(COPY_KERNEL, COPY_SOURCE));
                none.insert(built.as_ref().map_err(Error::clone)?.kernel(COPY_KERNEL, work)?)
            }
        };
        kernel.work = work;
        kernel.set_buffer(0, from.buffer)?;
        kernel.set(1, from.offset as u64)?;
        kernel.set_buffer(2, to.buffer)?;
        kernel.set(3, to.offset as u64)?;
        kernel.set(4, len as u64)?;
        self.is_busy = true;
        enqueue(&self.commands, kernel, None)
    }

    fn stopover(&mut self, len: usize) -> Result<Arc<Buffer>, Error> {
        match &self.stopover {
            Some(buffer) if buffer.len >= len => Ok(buffer.clone()),
            _ => Ok(self.stopover.insert(Arc::new(self.device.allocate(len)?)).clone()),
        }
    }
}

impl Drop for Transfers {
    /// No command may outlive its runner: the caller is free to end the process, or to reuse a buffer's memory.
    fn drop(&mut self) {
        self.wait().ok();
    }
}
