//! Safe wrappers around the OpenCL driver.

mod discovery;
mod queue;
mod staging;

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

pub use discovery::{DeviceInfo, DeviceKind, devices};
use inferrite_core::backend::Region;
use inferrite_core::invalid;
use opencl3::context::Context;
use opencl3::kernel::Kernel;
use opencl3::memory::{self, ClMem};
use opencl3::program::Program;
pub(crate) use queue::Queue;

use crate::Error;
use crate::error::Attempt;

const BUILD_OPTIONS: &str = "-cl-std=CL1.2 -w";

/// An open device.
pub(crate) struct Device {
    pub info: DeviceInfo,
    context: Context,
}

/// An allocation on the device.
pub(crate) struct Buffer {
    memory: memory::Buffer<u8>,
    len: usize,
}

/// A built program.
pub(crate) struct Compiled(Program);

/// A kernel with its arguments set, and the memory that they point to.
pub(crate) struct Bound {
    name: &'static str,
    kernel: Kernel,
    arguments: u32,
    buffers: Vec<Arc<Buffer>>,
    fault_argument: Option<u32>,
    groups: usize,
    group_size: usize,
}

impl Device {
    pub fn open(wanted: Option<&str>) -> Result<Self, Error> {
        let (device, info) = discovery::choose(wanted)?;
        Ok(Self { context: Context::from_device(&device).to("open the device")?, info })
    }

    pub fn allocate(&self, len: usize) -> Result<Buffer, Error> {
        // SAFETY: there is no host pointer.
        unsafe { self.create(memory::CL_MEM_READ_WRITE, len, ptr::null_mut()) }
    }

    pub fn constant(&self, contents: &[u8]) -> Result<Buffer, Error> {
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
        // SAFETY: the caller vouches for the pointer.
        let memory = unsafe { memory::Buffer::create(&self.context, flags, len.max(1), host) };
        Ok(Buffer { memory: memory.to("allocate memory")?, len })
    }

    pub fn compile(&self, kernel: &'static str, source: &str) -> Result<Compiled, Error> {
        let mut program = Program::create_from_source(&self.context, source).to("create a program")?;
        match program.build(self.context.devices(), BUILD_OPTIONS) {
            Ok(()) => Ok(Compiled(program)),
            Err(code) => {
                let log = program.get_build_log(self.context.default_device()).unwrap_or_default();
                Err(Error::Build { kernel, log: format!("{code}\n{log}").trim().to_owned() })
            }
        }
    }

    /// The program that gave this [binary](Compiled::binary), unless the driver refuses it.
    pub fn load(&self, binary: &[u8]) -> Option<Compiled> {
        Program::create_and_build_from_binary(&self.context, &[binary], BUILD_OPTIONS).ok().map(Compiled)
    }
}

impl Buffer {
    /// The buffer that a region lies in.
    pub fn of(region: &Region) -> inferrite_core::Result<Arc<Self>> {
        let holds = |buffer: &Arc<Self>| region.offset.saturating_add(region.len) <= buffer.len;
        let buffer = region.buffer.clone().downcast().ok().filter(holds);
        buffer.ok_or_else(|| invalid!("{region:?} does not lie in an OpenCL buffer"))
    }
}

impl Compiled {
    pub fn binary(&self) -> Option<Vec<u8>> {
        self.0.get_binaries().ok()?.pop().filter(|binary| !binary.is_empty())
    }

    /// A kernel whose arguments are yet to be pushed, in the order of its parameters.
    pub fn kernel(&self, name: &'static str, groups: usize, group_size: usize) -> Result<Bound, Error> {
        let kernel = Kernel::create(&self.0, name).to("create a kernel")?;
        Ok(Bound {
            name,
            kernel,
            arguments: 0,
            buffers: Vec::new(),
            fault_argument: None,
            groups,
            group_size,
        })
    }
}

impl Bound {
    pub fn push<T: bytemuck::Pod>(&mut self, value: T) -> Result<(), Error> {
        self.arguments += 1;
        self.set(self.arguments - 1, value)
    }

    pub fn push_buffer(&mut self, buffer: Arc<Buffer>) -> Result<(), Error> {
        self.set_buffer(self.arguments, &buffer)?;
        self.arguments += 1;
        self.buffers.push(buffer);
        Ok(())
    }

    /// Leaves room for the fault record of whichever queue runs the kernel, and for the launch's number.
    pub fn push_fault(&mut self) {
        self.fault_argument = Some(self.arguments);
        self.arguments += 2;
    }

    fn set<T: bytemuck::Pod>(&self, index: u32, value: T) -> Result<(), Error> {
        // SAFETY: a kernel's parameters are generated from its arguments, so this one is a value like `T`.
        unsafe { self.kernel.set_arg(index, &value) }.to("set a kernel's argument")
    }

    fn set_buffer(&self, index: u32, buffer: &Buffer) -> Result<(), Error> {
        // SAFETY: the parameter was generated as a global pointer, and the handle is a live buffer's.
        unsafe { self.kernel.set_arg(index, &buffer.memory.get()) }.to("set a kernel's argument")
    }
}
