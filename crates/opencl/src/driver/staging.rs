//! Copies between the host and the device, through memory that the device can read directly.
//!
//! A GPU on a bus cannot reach ordinary memory, so one copy on the host is unavoidable. Making it here lets an
//! upload return before the transfer, and lets several threads share a large one.
//!
//! Each copy takes the next free bytes of one pinned buffer. When they run out, the host waits for the queue,
//! which frees all of them, and the buffer grows unless it is at its greatest size.
//!
//! ```text
//! | earlier uploads, which the device may still be reading | this copy |    free    |
//! 0                                                    in_flight               capacity
//! ```

use std::num::NonZero;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};
use std::{slice, thread};

use opencl3::command_queue::{CommandQueue, enqueue_read_buffer, enqueue_write_buffer};
use opencl3::event::Event;
use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use super::{Buffer, OpenDevice};
use crate::Error;
use crate::error::DriverResult;
use crate::mutex::lock;

/// The size of the pinned buffer is a power of two from this to [`MAX_CAPACITY`].
const MIN_CAPACITY: usize = 64 << 10;
/// A larger copy goes through the buffer in several rounds.
const MAX_CAPACITY: usize = 32 << 20;
/// An upload is cut into pieces of this size, so that one is on its way to the device while the next is copied.
const PIECE_BYTES: usize = 1 << 20;
/// An upload gets a thread for every so many pieces, up to [`MAX_THREADS`].
const PIECES_PER_THREAD: usize = 2;
const MAX_THREADS: usize = 6;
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
    max_threads: usize,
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
        let max_threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        Self { device, commands, pinned: None, in_flight: 0, max_threads }
    }

    /// Waits for all commands.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.commands.finish().or_could_not("finish its work")?;
        self.in_flight = 0;
        Ok(())
    }

    /// Queues a copy to `offset` in a buffer. `from` is not needed once this returns.
    pub fn upload(&mut self, from: &[u8], to: &Buffer, offset: usize) -> Result<(), Error> {
        for (round, from) in from.chunks(MAX_CAPACITY).enumerate() {
            self.upload_round(from, to, offset + round * MAX_CAPACITY)?;
        }
        Ok(())
    }

    /// Uploads at most [`MAX_CAPACITY`] bytes. Each thread takes a piece, stages it and queues its transfer.
    fn upload_round(&mut self, from: &[u8], to: &Buffer, offset: usize) -> Result<(), Error> {
        let threads = self.max_threads.min(from.len() / (PIECE_BYTES * PIECES_PER_THREAD));
        let commands = self.commands.clone();
        let reserved = self.reserve(from.len())?;
        let pieces = Mutex::new(from.chunks(PIECE_BYTES).zip(reserved.chunks_mut(PIECE_BYTES)).enumerate());
        let next_piece = || lock(&pieces).next();
        run_on_threads(threads, || {
            while let Some((index, (piece, staged))) = next_piece() {
                staged.copy_from_slice(piece);
                let at = offset + index * PIECE_BYTES;
                // SAFETY: reserved bytes are neither written again nor unmapped until the queue is idle.
                let event = unsafe {
                    enqueue_write_buffer(
                        commands.get(),
                        to.memory.get(),
                        CL_NON_BLOCKING,
                        at,
                        staged.len(),
                        staged.as_ptr().cast(),
                        0,
                        ptr::null(),
                    )
                };
                // Wrapping the event releases it.
                event.map(Event::new).or_could_not("copy to the device")?;
                commands.flush().or_could_not("copy to the device")?;
            }
            Ok(())
        })
    }

    /// Waits for all commands, and then fills `to` from `offset` on in a buffer.
    pub fn download(&mut self, from: &Buffer, offset: usize, to: &mut [u8]) -> Result<(), Error> {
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
            to.copy_from_slice(staged);
            // Commands take effect in order, so all earlier ones are done.
            self.in_flight = 0;
        }
        Ok(())
    }

    /// Bytes that no queued transfer uses. `len` is at most [`MAX_CAPACITY`].
    fn reserve(&mut self, len: usize) -> Result<&mut [u8], Error> {
        let capacity = self.pinned.as_ref().map_or(0, |pinned| pinned.buffer.len);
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

/// Runs `work` on this thread and on `threads - 1` others, or on as many as can be started.
fn run_on_threads(threads: usize, work: impl Fn() -> Result<(), Error> + Copy + Send) -> Result<(), Error> {
    if threads < 2 {
        return work();
    }
    thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..threads).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let mut outcome = work();
        for helper in helpers {
            outcome = outcome.and(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        outcome
    })
}

impl Pinned {
    fn new(device: &OpenDevice, commands: &Arc<CommandQueue>, len: usize) -> Result<Self, Error> {
        let access = CL_MAP_READ | CL_MAP_WRITE;
        let mut start = ptr::null_mut();
        // SAFETY: there is no host pointer, and the range that is mapped is the buffer's.
        let buffer = unsafe {
            let buffer = device.create(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, len, ptr::null_mut())?;
            let mapped =
                commands.enqueue_map_buffer(&buffer.memory, CL_BLOCKING, access, 0, len, &mut start, &[]);
            mapped.or_could_not("map memory")?;
            buffer
        };
        let start = NonNull::new(start.cast())
            .ok_or(opencl3::error_codes::CL_MAP_FAILURE)
            .or_could_not("map memory")?;
        Ok(Self { buffer, start, commands: commands.clone() })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this is the buffer's mapping, and the queue unmaps it after the transfers that read it.
        unsafe {
            self.commands.enqueue_unmap_mem_object(self.buffer.memory.get(), self.start.as_ptr().cast(), &[])
        }
        .and_then(|_| self.commands.finish())
        .ok();
    }
}
