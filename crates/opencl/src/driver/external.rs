//! Where a caller's OpenCL handles enter: a command queue, with its context and its device, and buffers.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use inferrite_core::backend::Region;
use opencl3::command_queue::{
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE, CommandQueue, retain_command_queue,
};
use opencl3::context::{Context, context::retain_context};
use opencl3::device::Device;
use opencl3::memory::{self, CL_MEM_OBJECT_BUFFER, ClMem, retain_mem_object};
use opencl3::platform::Platform;

use super::{Buffer, OpenDevice, discovery};
use crate::Error;
use crate::error::DriverResult;

/// A command queue of your own, on which engines then work, and the way in for the buffers of its context.
///
/// Give it to [`Options::with_queue`](crate::Options::with_queue). All runners of those engines put their commands on
/// it, so they see the results of what you have queued before, and what you queue after sees theirs.
#[derive(Clone)]
pub struct ExternalQueue {
    pub(super) commands: Arc<CommandQueue>,
    /// Whether it records the times of its commands.
    pub(super) is_timed: bool,
    /// The address of its context, which it keeps alive.
    context_id: usize,
}

impl ExternalQueue {
    /// Takes a reference to a `cl_command_queue`, which must be in order. You may then release yours.
    ///
    /// # Safety
    ///
    /// `queue` is null, or a live queue from the OpenCL library that Inferrite loads.
    pub unsafe fn new(queue: *mut c_void) -> Result<Self, Error> {
        const ACTION: &str = "take the command queue";

        if queue.is_null() {
            return Err(Error::UnusableQueue("it is null"));
        }
        #[cfg(target_os = "android")]
        discovery::android::load_library();
        // SAFETY: the caller vouches for the handle. `CommandQueue` releases this reference.
        unsafe { retain_command_queue(queue) }.or_could_not(ACTION)?;
        // Every launch has one dimension.
        let commands = CommandQueue::new(queue, 1);
        let properties = commands.properties().or_could_not(ACTION)?;
        if properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            return Err(Error::UnusableQueue(
                "it runs commands out of order: make it without CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE",
            ));
        }
        Ok(Self {
            context_id: commands.context().or_could_not(ACTION)?.addr(),
            is_timed: properties & CL_QUEUE_PROFILING_ENABLE != 0,
            commands: Arc::new(commands),
        })
    }

    /// The bytes of a `cl_mem` from `offset` on, which may be any number. It takes a reference to the buffer, so you
    /// may release yours.
    ///
    /// Only kernels touch the buffer, so it may be imported memory, or closed to the host.
    ///
    /// # Safety
    ///
    /// `buffer` is null, or a live memory object from the OpenCL library that Inferrite loads. Any memory of the
    /// host's that it stands for must last as long as the region, and as the runs that use it.
    pub unsafe fn region(&self, buffer: *mut c_void, offset: usize) -> Result<Region, Error> {
        const ACTION: &str = "take the buffer";

        if buffer.is_null() {
            return Err(Error::UnusableBuffer("it is null"));
        }
        // SAFETY: the caller vouches for the handle. `memory::Buffer` releases this reference.
        unsafe { retain_mem_object(buffer) }.or_could_not(ACTION)?;
        let memory = memory::Buffer::<u8>::new(buffer);
        if memory.mem_type().or_could_not(ACTION)? != CL_MEM_OBJECT_BUFFER {
            return Err(Error::UnusableBuffer("it is an image or a pipe"));
        }
        if memory.context().or_could_not(ACTION)?.addr() != self.context_id {
            return Err(Error::UnusableBuffer("it belongs to another context than the queue"));
        }
        let (size, flags) = (memory.size().or_could_not(ACTION)?, memory.flags().or_could_not(ACTION)?);
        let len = size.checked_sub(offset).ok_or(Error::UnusableBuffer("the offset is beyond its end"))?;
        let buffer = Buffer { memory, len: size, flags, context_id: self.context_id, is_external: true };
        Ok(Region { buffer: Arc::new(buffer), offset, len })
    }
}

impl OpenDevice {
    /// The device and the context of a caller's queue.
    pub fn of_queue(queue: &ExternalQueue) -> Result<Self, Error> {
        const ACTION: &str = "open the queue's device";

        let device = Device::new(queue.commands.device().or_could_not(ACTION)?);
        let platform = Platform::new(device.platform().or_could_not(ACTION)?);
        let info = discovery::describe(&platform, &device)?;
        let context = queue.commands.context().or_could_not(ACTION)?;
        // SAFETY: the queue keeps its context alive. `Context` releases this reference.
        unsafe { retain_context(context) }.or_could_not(ACTION)?;
        Ok(Self::new(info, Context::new(context, &[device.id()])))
    }
}

impl PartialEq for ExternalQueue {
    fn eq(&self, other: &Self) -> bool {
        self.commands.get() == other.commands.get()
    }
}

impl Eq for ExternalQueue {}

impl fmt::Debug for ExternalQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExternalQueue").field(&self.commands.get()).finish()
    }
}
