//! Copies between the host and the device, through memory that the device can read directly.
//!
//! A GPU on a bus cannot reach ordinary memory, so one copy on the host is unavoidable. Making it here lets an
//! upload return before the transfer, and lets the engine's threads share a large one.
//!
//! Each copy takes the next free bytes of one pinned buffer. When they run out, the host waits for the queue,
//! which frees all of them, and the buffer grows unless it is at its greatest size.
//!
//! ```text
//! | earlier uploads, which the device may still be reading | this copy |    free    |
//! 0                                                    in_flight               capacity
//! ```

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use inferrite_core::backend::Executor;
use opencl3::command_queue::{CommandQueue, enqueue_read_buffer, enqueue_write_buffer};
use opencl3::event::Event;
use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use super::mapping::{map, unmap};
use super::pieces::copy_in_pieces;
use super::{Buffer, OpenDevice};
use crate::Error;
use crate::error::DriverResult;

/// The size of the pinned buffer is a power of two from this to [`MAX_CAPACITY`].
const MIN_CAPACITY: usize = 64 << 10;
/// A larger copy goes through the buffer in several rounds.
const MAX_CAPACITY: usize = 32 << 20;
/// Each copy starts on a cache line of its own.
const CACHE_LINE: usize = 64;

/// One queue's pinned memory.
pub(super) struct Staging {
    device: Arc<OpenDevice>,
    commands: Arc<CommandQueue>,
    /// Allocated by the first copy.
    pinned: Option<Pinned>,
    /// How many leading bytes of `pinned` the queued transfers may still be reading.
    in_flight: usize,
}

/// A buffer in host memory that the device can reach, mapped for as long as it lives.
struct Pinned {
    buffer: Buffer,
    start: NonNull<u8>,
    commands: Arc<CommandQueue>,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Pinned {}

impl Staging {
    pub fn new(device: Arc<OpenDevice>, commands: Arc<CommandQueue>) -> Self {
        Self { device, commands, pinned: None, in_flight: 0 }
    }

    /// Waits for all commands.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.commands.finish().or_could_not("finish its work")?;
        self.in_flight = 0;
        Ok(())
    }

    /// Notes that the host has waited for all uploads so far in some other way.
    pub fn note_waited(&mut self) {
        self.in_flight = 0;
    }

    /// Queues a copy to `offset` in a buffer. `from` is not needed once this returns.
    pub fn upload(
        &mut self,
        from: &[u8],
        to: &Buffer,
        offset: usize,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        for (round, from) in from.chunks(MAX_CAPACITY).enumerate() {
            self.upload_round(from, to, offset + round * MAX_CAPACITY, executor)?;
        }
        Ok(())
    }

    /// Uploads at most [`MAX_CAPACITY`] bytes. Each thread takes a piece, stages it and queues its transfer.
    fn upload_round(
        &mut self,
        from: &[u8],
        to: &Buffer,
        offset: usize,
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        let commands = self.commands.clone();
        copy_in_pieces(from, self.reserve(from.len())?, executor, |piece_offset, staged| {
            // SAFETY: reserved bytes are neither written again nor unmapped until the queue is idle.
            let event = unsafe {
                enqueue_write_buffer(
                    commands.get(),
                    to.memory.get(),
                    CL_NON_BLOCKING,
                    offset + piece_offset,
                    staged.len(),
                    staged.as_ptr().cast(),
                    0,
                    ptr::null(),
                )
            };
            // Wrapping the event releases it.
            event.map(Event::new).or_could_not("copy to the device")?;
            commands.flush().or_could_not("copy to the device")
        })
    }

    /// Waits for all commands, and then fills `to` from `offset` on in a buffer.
    pub fn download(
        &mut self,
        from: &Buffer,
        offset: usize,
        to: &mut [u8],
        executor: &dyn Executor,
    ) -> Result<(), Error> {
        for (to, at) in to.chunks_mut(MAX_CAPACITY).zip((offset..).step_by(MAX_CAPACITY)) {
            let queue = self.commands.get();
            let staged = self.reserve(to.len())?;
            let target = staged.as_mut_ptr().cast();
            // SAFETY: the call blocks, and `staged` has room for what it writes.
            let event = unsafe {
                enqueue_read_buffer(
                    queue,
                    from.memory.get(),
                    CL_BLOCKING,
                    at,
                    to.len(),
                    target,
                    0,
                    ptr::null(),
                )
            };
            event.map(Event::new).or_could_not("finish its work and copy from the device")?;
            copy_in_pieces(staged, to, executor, |_, _| Ok(()))?;
            // Commands take effect in order, so all earlier ones are done.
            self.in_flight = 0;
        }
        Ok(())
    }

    /// The size of the pinned buffer, or zero if nothing has been staged.
    pub fn capacity(&self) -> usize {
        self.pinned.as_ref().map_or(0, |pinned| pinned.buffer.len)
    }

    /// Bytes that no queued transfer uses. `len` is at most [`MAX_CAPACITY`].
    fn reserve(&mut self, len: usize) -> Result<&mut [u8], Error> {
        let capacity = self.capacity();
        let needed = self.in_flight + len;
        if needed > capacity {
            self.wait()?;
            if capacity < MAX_CAPACITY {
                // A larger buffer takes its place below.
                self.pinned = None;
            }
        }
        let pinned = match &mut self.pinned {
            Some(pinned) => pinned,
            empty => {
                let capacity = needed.next_power_of_two().clamp(MIN_CAPACITY, MAX_CAPACITY);
                empty.insert(Pinned::new(&self.device, &self.commands, capacity)?)
            }
        };
        let first = self.in_flight;
        self.in_flight = (first + len).next_multiple_of(CACHE_LINE);
        // SAFETY: the range lies in the mapping, beyond what is in flight, and borrows `self`.
        Ok(unsafe { slice::from_raw_parts_mut(pinned.start.as_ptr().add(first), len) })
    }
}

impl Pinned {
    fn new(device: &OpenDevice, commands: &Arc<CommandQueue>, len: usize) -> Result<Self, Error> {
        // SAFETY: there is no host pointer.
        let buffer =
            unsafe { device.create(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, len, ptr::null_mut()) }?;
        let start = map(commands, &buffer, CL_MAP_READ | CL_MAP_WRITE, 0, len)?;
        Ok(Self { buffer, start, commands: commands.clone() })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this is the buffer's mapping, and the queue unmaps it after the transfers that read it.
        if unsafe { unmap(&self.commands, &self.buffer, self.start) }.is_ok() {
            self.commands.finish().ok();
        }
    }
}
