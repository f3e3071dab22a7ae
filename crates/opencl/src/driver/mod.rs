//! Safe wrappers around the OpenCL driver. All of the crate's `unsafe` code is in this module.
//!
//! This file has the device and its buffers. [`discovery`] lists the devices, [`program`] builds kernels,
//! [`queue`] launches them and reports their failures, and [`staging`] copies between the host and the device.

mod discovery;
mod program;
mod queue;
mod staging;

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

pub use discovery::{DeviceInfo, DeviceKind, devices};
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
}

/// An allocation on the device.
pub(crate) struct Buffer {
    memory: memory::Buffer<u8>,
    len: usize,
}

impl OpenDevice {
    /// Opens the device that [`Options::device`](crate::Options::device) names.
    pub fn open(wanted: Option<&str>) -> Result<Self, Error> {
        let (device, info) = discovery::choose(wanted)?;
        Ok(Self { context: Context::from_device(&device).or_could_not("open the device")?, info })
    }

    /// A buffer of `len` bytes, whose contents are undefined.
    pub fn allocate(&self, len: usize) -> Result<Buffer, Error> {
        // SAFETY: there is no host pointer.
        unsafe { self.create(memory::CL_MEM_READ_WRITE, len, ptr::null_mut()) }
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
        Ok(Buffer { memory: memory.or_could_not("allocate memory")?, len })
    }
}

impl Buffer {
    /// The buffer that a region lies in. It is an error if that is another backend's, or too short.
    pub fn of(region: &Region) -> inferrite_core::Result<Arc<Self>> {
        let holds = |buffer: &Arc<Self>| region.offset.saturating_add(region.len) <= buffer.len;
        let buffer = region.buffer.clone().downcast().ok().filter(holds);
        buffer.ok_or_else(|| broken_contract(format!("{region:?} does not lie in an OpenCL buffer")))
    }
}
