//! A part of a buffer, mapped into the host's address space.
//!
//! Where the host and the device share their memory, mapping copies nothing, so a tensor goes in or out with one
//! copy. It does wait for all earlier commands.

use std::ptr::{self, NonNull};
use std::slice;

use inferrite_core::backend::Executor;
use opencl3::command_queue::CommandQueue;
use opencl3::error_codes::CL_MAP_FAILURE;
use opencl3::memory::{CL_MAP_READ, CL_MAP_WRITE_INVALIDATE_REGION, ClMem};
use opencl3::types::{CL_BLOCKING, cl_map_flags};

use super::Buffer;
use super::pieces::copy_in_pieces;
use crate::Error;
use crate::error::DriverResult;

/// Waits for all commands, and then writes `from`, which is not empty, to `offset` in a buffer.
pub(super) fn write(
    commands: &CommandQueue,
    from: &[u8],
    to: &Buffer,
    offset: usize,
    executor: &dyn Executor,
) -> Result<(), Error> {
    let start = map(commands, to, CL_MAP_WRITE_INVALIDATE_REGION, offset, from.len())?;
    // SAFETY: these bytes are mapped for writing until the `unmap` below, and no command uses them meanwhile.
    let mapped = unsafe { slice::from_raw_parts_mut(start.as_ptr(), from.len()) };
    let copied = copy_in_pieces(from, mapped, executor, |_, _| Ok(()));
    // SAFETY: it is this buffer's mapping, and `mapped` is not used again.
    copied.and(unsafe { unmap(commands, to, start) })
}

/// Waits for all commands, and then fills `to`, which is not empty, from `offset` on in a buffer.
pub(super) fn read(
    commands: &CommandQueue,
    from: &Buffer,
    offset: usize,
    to: &mut [u8],
    executor: &dyn Executor,
) -> Result<(), Error> {
    let start = map(commands, from, CL_MAP_READ, offset, to.len())?;
    // SAFETY: these bytes are mapped for reading until the `unmap` below, and no command writes them meanwhile.
    let mapped = unsafe { slice::from_raw_parts(start.as_ptr(), to.len()) };
    let copied = copy_in_pieces(mapped, to, executor, |_, _| Ok(()));
    // SAFETY: it is this buffer's mapping, and `mapped` is not used again.
    copied.and(unsafe { unmap(commands, from, start) })
}

/// Waits for all commands, and maps `len` bytes.
pub(super) fn map(
    commands: &CommandQueue,
    buffer: &Buffer,
    access: cl_map_flags,
    offset: usize,
    len: usize,
) -> Result<NonNull<u8>, Error> {
    const ACTION: &str = "finish its work and map memory";

    let mut start = ptr::null_mut();
    // SAFETY: the call blocks, and the driver refuses a range that is not in the buffer.
    unsafe { commands.enqueue_map_buffer(&buffer.memory, CL_BLOCKING, access, offset, len, &mut start, &[]) }
        .or_could_not(ACTION)?;
    NonNull::new(start.cast()).ok_or(CL_MAP_FAILURE).or_could_not(ACTION)
}

/// Queues the end of a mapping.
///
/// # Safety
///
/// [`map`] gave `start` for this buffer, and the host does not use those bytes again.
pub(super) unsafe fn unmap(
    commands: &CommandQueue,
    buffer: &Buffer,
    start: NonNull<u8>,
) -> Result<(), Error> {
    // SAFETY: the caller vouches for the pointer.
    let event = unsafe { commands.enqueue_unmap_mem_object(buffer.memory.get(), start.as_ptr().cast(), &[]) };
    event.map(drop).or_could_not("unmap memory")
}
