//! Measures how fast a device can go, for the profiler to compare layers with. The kernels are in `ceilings.cl`.

use inferrite_core::backend::Built;
use inferrite_core::{DataType, Result};

use crate::codegen::{BufferRef, Kernel, KernelSequence, files};
use crate::fitting::first_that_may_run;
use crate::timing::TestBench;
use crate::{CompileContext, DeviceInfo, DeviceKind};

/// Each work-item reads and writes one `float4`.
const VECTOR_BYTES: usize = 16;

/// The most that a device was measured to do.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ceilings {
    /// The bytes read plus the bytes written by a large copy.
    pub bytes_per_second: f64,
    /// `f32` arithmetic, counting a multiply-add as two.
    pub flops_per_second: f64,
}

impl CompileContext {
    /// Measures the device's memory bandwidth and arithmetic rate, which takes about a second.
    pub fn ceilings(&self) -> Result<Ceilings> {
        Ok(Ceilings { bytes_per_second: self.copy_rate()?, flops_per_second: self.arithmetic_rate()? })
    }

    fn copy_rate(&self) -> Result<f64> {
        let device = self.device();
        let wanted_bytes = if device.kind == DeviceKind::Cpu { 64 << 20 } else { 256 << 20 };
        let vectors = (device.max_allocation / 2).min(wanted_bytes) / VECTOR_BYTES;
        let kernel = |device: &DeviceInfo| {
            let mut kernel = Kernel::with_work_items("copy", files::CEILINGS, device, vectors);
            kernel.define("CHAINS", 0);
            kernel
        };
        let read_and_written = 2 * vectors * VECTOR_BYTES;
        Ok(read_and_written as f64 / self.seconds_for(kernel, vectors)?)
    }

    fn arithmetic_rate(&self) -> Result<f64> {
        /// Independent sums in each work-item, so that no multiply-add waits for the one before.
        const CHAINS: usize = 16;
        const WORK_ITEMS_PER_COMPUTE_UNIT: usize = 8192;
        /// A multiplication and an addition in each of four lanes.
        const FLOPS_PER_MULTIPLY_ADD: usize = 8;

        let device = self.device();
        let rounds = if device.kind == DeviceKind::Cpu { 16 } else { 1024 };
        let work_items = device.compute_units * WORK_ITEMS_PER_COMPUTE_UNIT;
        let kernel = |device: &DeviceInfo| {
            let mut kernel = Kernel::with_work_items("multiply", files::CEILINGS, device, work_items);
            kernel.define("CHAINS", CHAINS).pass_int("rounds", rounds);
            kernel
        };
        let flops = work_items * rounds * CHAINS * FLOPS_PER_MULTIPLY_ADD;
        Ok(flops as f64 / self.seconds_for(kernel, work_items)?)
    }

    /// Gives a kernel an input and an output of so many vectors, and times it.
    fn seconds_for(&self, kernel_for: impl Fn(&DeviceInfo) -> Kernel, vectors: usize) -> Result<f64> {
        let bytes = vectors * VECTOR_BYTES;
        let sequence_for = |device: &DeviceInfo| {
            let mut kernel = kernel_for(device);
            let mut sequence = KernelSequence::new("ceiling", DataType::F32);
            kernel.pass_input("x", "float4", sequence.allocate_scratch(bytes));
            kernel.pass_output("y", "float4", BufferRef::Output { bytes });
            Ok(sequence.then(kernel))
        };
        let workloads = loop {
            let workload = first_that_may_run(self, self.device(), sequence_for)?;
            if workload.build_on(1) == Built::Ready {
                break [workload];
            }
        };
        Ok(TestBench::new(self, &workloads)?.time(&workloads[0])?.as_secs_f64())
    }
}
