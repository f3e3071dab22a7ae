//! Safe wrappers around the OpenCL driver. All of the crate's `unsafe` code is in this module.
//!
//! This file has the device and its buffers. [`discovery`] lists the devices, [`program`] builds kernels,
//! [`queue`] launches them and reports their failures, and [`transfers`] moves tensors, with the help of [`mapping`],
//! [`staging`] and [`pieces`]. A caller's own queue and buffers enter through [`external`].

mod discovery;
mod external;
mod mapping;
mod pieces;
mod program;
mod queue;
mod staging;
mod transfers;

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, OnceLock};

pub use discovery::{DeviceInfo, DeviceKind, devices};
pub use external::ExternalQueue;
use inferrite_core::backend::Region;
use opencl3::context::Context;
use opencl3::memory;
pub(crate) use program::{BoundKernel, BuiltProgram, HOPPER_GROUPS_MACRO, KernelLimits, WorkSize};
pub(crate) use queue::Queue;

use crate::Error;
use crate::error::{DriverResult, broken_contract};

/// A device and its OpenCL context.
pub(crate) struct OpenDevice {
    pub info: DeviceInfo,
    context: Context,
    /// `external_copy.cl`, which is compiled when a caller's buffer is first used.
    copy_program: OnceLock<Result<BuiltProgram, Error>>,
}

/// An allocation on the device.
pub(crate) struct Buffer {
    memory: memory::Buffer<u8>,
    len: usize,
    /// The `cl_mem_flags` that it was made with.
    flags: u64,
    /// The address of its context, which it keeps alive.
    context_id: usize,
    /// Whether a caller made it.
    is_external: bool,
}

impl OpenDevice {
    /// Opens the device that [`Options::device`](crate::Options::device) names.
    pub fn open(wanted: Option<&str>) -> Result<Self, Error> {
        let (device, info) = discovery::choose(wanted)?;
        Ok(Self::new(info, Context::from_device(&device).or_could_not("open the device")?))
    }

    fn new(info: DeviceInfo, context: Context) -> Self {
        Self { info, context, copy_program: OnceLock::new() }
    }

    /// Checks that a run may take a tensor from a region that its caller gives, or write an output to it.
    pub fn check_callers_region(&self, region: &Region, is_output: bool) -> Result<(), Error> {
        let reason = match region.buffer.downcast_ref::<Buffer>() {
            None => "it is not OpenCL's",
            Some(buffer) if buffer.context_id != self.context.get().addr() => {
                "it belongs to another context than the engine: build that with a queue of the buffer's context"
            }
            Some(buffer) if !buffer.holds(region) => "the tensor reaches beyond its end",
            Some(buffer) if is_output && buffer.flags & memory::CL_MEM_READ_ONLY != 0 => {
                "it is CL_MEM_READ_ONLY"
            }
            Some(buffer) if !is_output && buffer.flags & memory::CL_MEM_WRITE_ONLY != 0 => {
                "it is CL_MEM_WRITE_ONLY"
            }
            Some(_) => return Ok(()),
        };
        Err(Error::UnusableBuffer(reason))
    }

    /// A buffer of `len` bytes, whose contents are undefined.
    pub fn allocate(&self, len: usize) -> Result<Buffer, Error> {
        // In unified memory, this lets the driver map the buffer without a copy.
        let mappable = if self.info.has_unified_memory { memory::CL_MEM_ALLOC_HOST_PTR } else { 0 };
        // SAFETY: there is no host pointer.
        unsafe { self.create(memory::CL_MEM_READ_WRITE | mappable, len, ptr::null_mut()) }
    }

    /// A read-only buffer with these contents.
    pub fn upload_constant(&self, contents: &[u8]) -> Result<Buffer, Error> {
        if contents.is_empty() {
            return self.allocate(0);
        }
        let flags = memory::CL_MEM_READ_ONLY | memory::CL_MEM_COPY_HOST_PTR;
        // SAFETY: with these flags, the driver only reads the bytes, and only during the call.
        unsafe { self.create(flags, contents.len(), contents.as_ptr().cast_mut().cast()) }
    }

    /// # Safety
    ///
    /// `host` must be what `clCreateBuffer` needs for these flags and this length.
    unsafe fn create(&self, flags: u64, len: usize, host: *mut c_void) -> Result<Buffer, Error> {
        if len > self.info.max_allocation {
            return Err(Error::TooLarge { bytes: len, limit: self.info.max_allocation });
        }
        // OpenCL has no empty buffers.
        let allocated = len.max(1);
        // SAFETY: the caller vouches for the pointer.
        let memory = unsafe { memory::Buffer::create(&self.context, flags, allocated, host) };
        let memory = memory.or_could_not("allocate memory")?;
        Ok(Buffer { memory, len, flags, context_id: self.context.get().addr(), is_external: false })
    }
}

impl Buffer {
    /// The buffer that a region lies in. It is an error if that is another backend's, or too short.
    pub fn of(region: &Region) -> inferrite_core::Result<Arc<Self>> {
        let buffer = region.buffer.clone().downcast::<Self>().ok().filter(|buffer| buffer.holds(region));
        buffer.ok_or_else(|| broken_contract(format!("{region:?} does not lie in an OpenCL buffer")))
    }

    fn holds(&self, region: &Region) -> bool {
        region.offset.saturating_add(region.len) <= self.len
    }
}
