//! Measuring how fast a device can go.

use inferrite_core::{DataType, Result};

use crate::codegen::{Kernel, Place, Recipe};
use crate::pipeline::Pipeline;
use crate::{CompileContext, DeviceKind};

/// The most that a device was measured to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ceilings {
    /// The bytes read plus the bytes written by a large copy.
    pub bytes_per_second: f64,
    /// `f32` arithmetic, counting a multiply-add as two.
    pub flops_per_second: f64,
}

impl CompileContext {
    /// Measures the device's memory bandwidth and arithmetic rate, which takes about a second.
    pub fn ceilings(&self) -> Result<Ceilings> {
        const SOURCE: &str = include_str!("../kernels/ceilings.cl");
        const CHAINS: usize = 16;
        let device = self.device();
        let (bytes, rounds) = if device.kind == DeviceKind::Cpu { (64 << 20, 16) } else { (256 << 20, 1024) };
        let bytes = (device.max_allocation / 2).min(bytes) / 16 * 16;
        let rate = |work: usize, mut kernel: Kernel, output_bytes| -> Result<f64> {
            let mut recipe = Recipe::new("ceiling", DataType::F32);
            kernel.reads("x", "float4", recipe.scratch(output_bytes));
            kernel.writes("y", "float4", Place::Output { bytes: output_bytes });
            recipe.kernels.push(kernel);
            Ok(work as f64 / Pipeline::time(&[Pipeline::new(self, recipe)?])?.swap_remove(0)?.as_secs_f64())
        };

        let mut copy = Kernel::over("copy", SOURCE, device, bytes / 16);
        copy.define("CHAINS", 0);
        let items = device.compute_units * 8192;
        let mut multiply = Kernel::over("multiply", SOURCE, device, items);
        multiply.define("CHAINS", CHAINS).int("rounds", rounds);
        Ok(Ceilings {
            bytes_per_second: rate(2 * bytes, copy, bytes)?,
            flops_per_second: rate(items * rounds * CHAINS * 8, multiply, items * 16)?,
        })
    }
}
