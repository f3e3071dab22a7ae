//! Copies between the host and the device, through memory that the device can read directly.
//!
//! A GPU on a bus cannot reach ordinary memory, so one copy on the host is unavoidable. Making it here lets an
//! upload return before the transfer, and lets several threads share a large one.

use std::num::NonZero;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, PoisonError};
use std::{slice, thread};

use opencl3::command_queue::{CommandQueue, enqueue_read_buffer, enqueue_write_buffer};
use opencl3::event::Event;
use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};

use super::{Buffer, Device};
use crate::Error;
use crate::error::Attempt;

const LEAST_CAPACITY: usize = 64 << 10;
const GREATEST_CAPACITY: usize = 32 << 20;
/// A piece is on its way to the device while the next is being copied.
const PIECE: usize = 1 << 20;
const PIECES_PER_THREAD: usize = 2;
const MOST_THREADS: usize = 6;

pub(super) struct Staging {
    device: Arc<Device>,
    commands: Arc<CommandQueue>,
    pinned: Option<Pinned>,
    /// How many of its leading bytes queued transfers may still be reading.
    in_flight: usize,
    threads: usize,
}

/// A buffer that stays mapped.
struct Pinned {
    buffer: Buffer,
    start: NonNull<u8>,
    commands: Arc<CommandQueue>,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Pinned {}

impl Staging {
    pub fn new(device: Arc<Device>, commands: Arc<CommandQueue>) -> Self {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
        Self { device, commands, pinned: None, in_flight: 0, threads }
    }

    /// Waits for all commands.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.commands.finish().to("finish its work")?;
        self.in_flight = 0;
        Ok(())
    }

    pub fn upload(&mut self, from: &[u8], to: &Buffer, offset: usize) -> Result<(), Error> {
        for (from, offset) in from.chunks(GREATEST_CAPACITY).zip((offset..).step_by(GREATEST_CAPACITY)) {
            let threads = self.threads.min(from.len() / (PIECE * PIECES_PER_THREAD));
            let commands = self.commands.clone();
            let staged = self.reserve(from.len())?.chunks_mut(PIECE);
            let pieces = Mutex::new(from.chunks(PIECE).zip(staged).zip((offset..).step_by(PIECE)));
            let next = || pieces.lock().unwrap_or_else(PoisonError::into_inner).next();
            let work = || {
                std::iter::from_fn(next).try_for_each(|((from, staged), at)| {
                    staged.copy_from_slice(from);
                    let (queue, to, source) = (commands.get(), to.memory.get(), staged.as_ptr().cast());
                    // SAFETY: reserved bytes are neither written again nor unmapped until the queue is idle.
                    let event = unsafe {
                        enqueue_write_buffer(
                            queue,
                            to,
                            CL_NON_BLOCKING,
                            at,
                            from.len(),
                            source,
                            0,
                            ptr::null(),
                        )
                    };
                    event.map(Event::new).to("copy to the device")?;
                    commands.flush().to("copy to the device")
                })
            };
            if threads < 2 {
                work()?;
                continue;
            }
            thread::scope(|scope| {
                let helpers: Vec<_> = (1..threads)
                    .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
                    .collect();
                let join = |helper: thread::ScopedJoinHandle<_>| {
                    helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                };
                work().and(helpers.into_iter().try_for_each(join))
            })?;
        }
        Ok(())
    }

    pub fn download(&mut self, from: &Buffer, offset: usize, to: &mut [u8]) -> Result<(), Error> {
        for (to, at) in to.chunks_mut(GREATEST_CAPACITY).zip((offset..).step_by(GREATEST_CAPACITY)) {
            let (queue, from) = (self.commands.get(), from.memory.get());
            let staged = self.reserve(to.len())?;
            let target = staged.as_mut_ptr().cast();
            // SAFETY: the call blocks, and `staged` has room for what it writes.
            let event = unsafe {
                enqueue_read_buffer(queue, from, CL_BLOCKING, at, to.len(), target, 0, ptr::null())
            };
            event.map(Event::new).to("finish its work and copy from the device")?;
            to.copy_from_slice(staged);
            // Commands take effect in order, so all earlier ones are done.
            self.in_flight = 0;
        }
        Ok(())
    }

    /// Bytes that no queued transfer uses. `len` is at most [`GREATEST_CAPACITY`].
    fn reserve(&mut self, len: usize) -> Result<&mut [u8], Error> {
        let capacity = self.pinned.as_ref().map_or(0, |pinned| pinned.buffer.len);
        let needed = self.in_flight + len;
        if needed > capacity {
            self.wait()?;
            self.pinned.take_if(|_| capacity < GREATEST_CAPACITY);
        }
        let pinned = match &mut self.pinned {
            Some(pinned) => pinned,
            none => {
                let capacity = needed.next_power_of_two().clamp(LEAST_CAPACITY, GREATEST_CAPACITY);
                none.insert(Pinned::new(&self.device, &self.commands, capacity)?)
            }
        };
        let first = self.in_flight;
        self.in_flight = (first + len).next_multiple_of(64);
        // SAFETY: the range lies in the mapping, beyond what is in flight, and borrows `self`.
        Ok(unsafe { slice::from_raw_parts_mut(pinned.start.as_ptr().add(first), len) })
    }
}

impl Pinned {
    fn new(device: &Device, commands: &Arc<CommandQueue>, len: usize) -> Result<Self, Error> {
        let (access, mut start) = (CL_MAP_READ | CL_MAP_WRITE, ptr::null_mut());
        // SAFETY: there is no host pointer, and the range that is mapped is the buffer's.
        let buffer = unsafe {
            let buffer = device.create(CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, len, ptr::null_mut())?;
            let mapped =
                commands.enqueue_map_buffer(&buffer.memory, CL_BLOCKING, access, 0, len, &mut start, &[]);
            mapped.to("map memory")?;
            buffer
        };
        let start =
            NonNull::new(start.cast()).ok_or(opencl3::error_codes::CL_MAP_FAILURE).to("map memory")?;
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
