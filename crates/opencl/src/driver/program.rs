//! Programs that the driver has built, and their kernels with the arguments set.

use std::sync::Arc;

use opencl3::kernel::Kernel;
use opencl3::memory::ClMem;
use opencl3::program::Program;

use super::{Buffer, OpenDevice};
use crate::Error;
use crate::error::DriverResult;

/// `-w` turns warnings off, which some drivers print to the application's terminal.
const BUILD_OPTIONS: &str = "-cl-std=CL1.2 -w";

/// A source that defines this macro uses instructions that only Hopper has. Its value is how many work-groups one
/// compute unit must have registers for.
pub(crate) const HOPPER_GROUPS_MACRO: &str = "HOPPER_GROUPS";

/// How many work-items a kernel is launched with. Every launch has one dimension.
#[derive(Clone, Copy)]
pub(crate) struct WorkSize {
    /// The number of work-groups. With none, the launch is skipped.
    pub groups: usize,
    /// The work-items in each.
    pub group_size: usize,
}

/// A program that the driver has compiled.
pub(crate) struct BuiltProgram(Program);

/// What the driver says of a kernel that it has built.
#[derive(Clone, Copy)]
pub(crate) struct KernelLimits {
    /// The most work-items in one of its work-groups, which falls as the registers of each rise.
    pub max_group_size: usize,
    /// The local memory that one of its work-groups takes, in bytes.
    pub local_bytes: usize,
}

/// A kernel with its arguments set, and the memory that they point to.
pub(crate) struct BoundKernel {
    pub(super) name: &'static str,
    pub(super) kernel: Kernel,
    pub(super) work: WorkSize,
    /// The index of the next argument to be pushed.
    next_argument: u32,
    /// Setting an argument does not keep its buffer alive, so this does.
    buffers: Vec<Arc<Buffer>>,
    /// The index of the two arguments that [`Self::reserve_fault_arguments`] left for the queue to set.
    pub(super) fault_argument: Option<u32>,
}

impl OpenDevice {
    /// Compiles the text of a program. The `kernel`'s name is only for the error.
    pub fn compile(&self, kernel: &'static str, source: &str) -> Result<BuiltProgram, Error> {
        let mut program =
            Program::create_from_source(&self.context, source).or_could_not("create a program")?;
        let outcome = program.build(self.context.devices(), BUILD_OPTIONS);
        let program = BuiltProgram(program);
        let Err(code) = outcome else { return Ok(program) };
        self.rebuild_for_hopper(&program, source).ok_or_else(|| {
            let log = program.0.get_build_log(self.context.default_device()).unwrap_or_default();
            Error::Build { kernel, log: format!("{code}\n{log}").trim().to_owned() }
        })
    }

    /// Completes a program with Hopper's own instructions, which only the target `sm_90a` has.
    ///
    /// NVIDIA's compiler always names `sm_90`, so its assembler has refused them. But the program's binary is the
    /// assembly as text, which loads once it names the right target.
    fn rebuild_for_hopper(&self, refused: &BuiltProgram, source: &str) -> Option<BuiltProgram> {
        let groups = source.split_once(&format!("#define {HOPPER_GROUPS_MACRO} "))?.1.lines().next()?;
        let assembly = String::from_utf8(refused.binary()?).ok()?;
        let assembly = assembly.replacen(".target sm_90,", ".target sm_90a,", 1);
        self.load(assembly.replacen(".reqntid", &format!(".minnctapersm {groups}\n.reqntid"), 1).as_bytes())
    }

    /// The program that gave this [binary](BuiltProgram::binary), unless the driver refuses it.
    pub fn load(&self, binary: &[u8]) -> Option<BuiltProgram> {
        Program::create_and_build_from_binary(&self.context, &[binary], BUILD_OPTIONS).ok().map(BuiltProgram)
    }

    /// Asks the driver about a program's kernel.
    pub fn kernel_limits(&self, program: &BuiltProgram, name: &str) -> Result<KernelLimits, Error> {
        /// What NVIDIA's driver gives as the limit of kernels that run in larger groups too.
        const NVIDIA_NOMINAL_LIMIT: usize = 256;

        let device = self.context.default_device();
        let kernel = Kernel::create(&program.0, name).or_could_not("create a kernel")?;
        let mut max_group_size = kernel.get_work_group_size(device).or_could_not("ask a kernel's limits")?;
        let local_bytes = kernel.get_local_mem_size(device).or_could_not("ask a kernel's limits")?;
        let mut local_bytes = usize::try_from(local_bytes).unwrap_or(usize::MAX);
        if self.info.compute_capability > 0 {
            // NVIDIA's compiler fits the registers to the group, and refuses a kernel with too much local memory. The
            // driver adds a few bytes of its own to the size, so a kernel that just fits would seem not to.
            local_bytes = local_bytes.min(self.info.local_memory);
            if max_group_size == NVIDIA_NOMINAL_LIMIT {
                max_group_size = self.info.max_work_group_size;
            }
        }
        Ok(KernelLimits { max_group_size, local_bytes })
    }
}

impl BuiltProgram {
    /// The compiled form that [`OpenDevice::load`] takes, if the driver gives one out.
    pub fn binary(&self) -> Option<Vec<u8>> {
        // A caller's context may have other devices, for which the program was not built.
        self.0.get_binaries().ok()?.into_iter().find(|binary| !binary.is_empty())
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

    pub(super) fn set<T: bytemuck::Pod>(&self, index: u32, value: T) -> Result<(), Error> {
        // SAFETY: a kernel's parameters are generated from its arguments, so this one is a value like `T`.
        unsafe { self.kernel.set_arg(index, &value) }.or_could_not("set a kernel's argument")
    }

    pub(super) fn set_buffer(&self, index: u32, buffer: &Buffer) -> Result<(), Error> {
        // SAFETY: the parameter was generated as a global pointer, and the handle is a live buffer's.
        unsafe { self.kernel.set_arg(index, &buffer.memory.get()) }.or_could_not("set a kernel's argument")
    }
}
