//! Safe wrappers around the OpenCL driver. All of the crate's `unsafe` code is in this module.
//!
//! This file has the device, its buffers, programs and kernels. [`discovery`] lists the devices, [`queue`]
//! launches kernels and reports their failures, and [`staging`] copies between the host and the device.

mod discovery;
mod queue;
mod staging;

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

pub use discovery::{DeviceInfo, DeviceKind, devices};
use inferrite_core::backend::Region;
use opencl3::context::Context;
use opencl3::kernel::Kernel;
use opencl3::memory::{self, ClMem};
use opencl3::program::Program;
pub(crate) use queue::Queue;

use crate::Error;
use crate::error::{DriverResult, broken_contract};

/// `-w` turns warnings off, which some drivers print to the application's terminal.
const BUILD_OPTIONS: &str = "-cl-std=CL1.2 -w";

/// How many work-items a kernel is launched with. Every launch has one dimension.
#[derive(Clone, Copy)]
pub(crate) struct WorkSize {
    /// The number of work-groups. With none, the launch is skipped.
    pub groups: usize,
    /// The work-items in each.
    pub group_size: usize,
}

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

/// A program that the driver has compiled.
pub(crate) struct BuiltProgram(Program);

/// A kernel with its arguments set, and the memory that they point to.
pub(crate) struct BoundKernel {
    name: &'static str,
    kernel: Kernel,
    work: WorkSize,
    /// The index of the next argument to be pushed.
    next_argument: u32,
    /// Setting an argument does not keep its buffer alive, so this does.
    buffers: Vec<Arc<Buffer>>,
    /// The index of the two arguments that [`Self::reserve_fault_arguments`] left for the queue to set.
    fault_argument: Option<u32>,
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

    /// Compiles the text of a program. The `kernel`'s name is only for the error.
    pub fn compile(&self, kernel: &'static str, source: &str) -> Result<BuiltProgram, Error> {
        let mut program =
            Program::create_from_source(&self.context, source).or_could_not("create a program")?;
        match program.build(self.context.devices(), BUILD_OPTIONS) {
            Ok(()) => Ok(BuiltProgram(program)),
            Err(code) => {
                let log = program.get_build_log(self.context.default_device()).unwrap_or_default();
                Err(Error::Build { kernel, log: format!("{code}\n{log}").trim().to_owned() })
            }
        }
    }

    /// The program that gave this [binary](BuiltProgram::binary), unless the driver refuses it.
    pub fn load(&self, binary: &[u8]) -> Option<BuiltProgram> {
        Program::create_and_build_from_binary(&self.context, &[binary], BUILD_OPTIONS).ok().map(BuiltProgram)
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

impl BuiltProgram {
    /// The compiled form that [`OpenDevice::load`] takes, if the driver gives one out.
    pub fn binary(&self) -> Option<Vec<u8>> {
        self.0.get_binaries().ok()?.pop().filter(|binary| !binary.is_empty())
    }

    /// A kernel whose arguments are yet to be pushed, in the order of its parameters.
    pub fn kernel(&self, name: &'static str, work: WorkSize) -> Result<BoundKernel, Error> {
        let kernel = Kernel::create(&self.0, name).or_could_not("create a kernel")?;
        Ok(BoundKernel { name, kernel, work, next_argument: 0, buffers: Vec::new(), fault_argument: None })
    }
}

impl BoundKernel {
    /// Sets the next argument to a number or a vector.
    pub fn push<T: bytemuck::Pod>(&mut self, value: T) -> Result<(), Error> {
        self.set(self.next_argument, value)?;
        self.next_argument += 1;
        Ok(())
    }

    /// Sets the next argument to the start of a buffer.
    pub fn push_buffer(&mut self, buffer: Arc<Buffer>) -> Result<(), Error> {
        self.set_buffer(self.next_argument, &buffer)?;
        self.next_argument += 1;
        self.buffers.push(buffer);
        Ok(())
    }

    /// Skips two arguments, which the queue sets at each launch: its fault record, and the launch's number.
    pub fn reserve_fault_arguments(&mut self) {
        self.fault_argument = Some(self.next_argument);
        self.next_argument += 2;
    }

    fn set<T: bytemuck::Pod>(&self, index: u32, value: T) -> Result<(), Error> {
        // SAFETY: a kernel's parameters are generated from its arguments, so this one is a value like `T`.
        unsafe { self.kernel.set_arg(index, &value) }.or_could_not("set a kernel's argument")
    }

    fn set_buffer(&self, index: u32, buffer: &Buffer) -> Result<(), Error> {
        // SAFETY: the parameter was generated as a global pointer, and the handle is a live buffer's.
        unsafe { self.kernel.set_arg(index, &buffer.memory.get()) }.or_could_not("set a kernel's argument")
    }
}
