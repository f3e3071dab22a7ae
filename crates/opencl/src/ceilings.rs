//! Measuring how fast a device can go.

use std::time::Duration;

use inferrite_core::backend::{Queue as _, WorkloadId};
use inferrite_core::{DataType, Result};

use crate::codegen::{Kernel, Place, Recipe};
use crate::driver::Queue;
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
            Ok(work as f64 / self.time(&Pipeline::new(self, recipe)?)?.as_secs_f64())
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

    /// The least of several times that a pipeline takes on blank memory, by the device's clock.
    pub(crate) fn time(&self, pipeline: &Pipeline) -> Result<Duration> {
        const RUNS: u64 = 5;
        let mut queue = Queue::new(self.driver(), true)?;
        let mut launch = pipeline.bind_blank(&mut queue)?;
        (0..RUNS).try_for_each(|run| launch.enqueue(&mut queue, WorkloadId(run)))?;
        let timings = queue.finish()?;
        let runs = timings.chunk_by(|a, b| a.workload == b.workload);
        let least = runs.map(|run| run[run.len() - 1].end_ns.saturating_sub(run[0].start_ns)).min();
        Ok(Duration::from_nanos(least.unwrap_or(0).max(1)))
    }
}
