//! Times workloads on made-up data, by the device's clock. The tuner and the measurement of ceilings use it.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use inferrite_core::Result;
use inferrite_core::backend::{DeviceWorkload, KernelTiming, Queue as _, Region, WorkloadId};

use crate::CompileContext;
use crate::driver::Queue;
use crate::workload::OpenClWorkload;

/// A workload's time is the least of this many runs.
const RUNS: u64 = 5;
/// Every byte of the data. Repeated, it is an ordinary number in any type: not NaN, infinite or subnormal.
const FILLER: u8 = 0x2c;
/// What each kernel after the first is charged for starting, which the kernels' own times leave out.
const GAP_BETWEEN_KERNELS_NS: u64 = 1500;

/// A queue that times kernels, and memory to run them on.
pub(crate) struct TestBench {
    queue: Queue,
    inputs: Vec<Region>,
    output: Region,
    scratch: Region,
}

impl TestBench {
    /// A bench with room for any one of these workloads, which must all read the same tensors.
    pub fn new(context: &CompileContext, workloads: &[OpenClWorkload]) -> Result<Self> {
        let queue = Queue::new(context.driver(), true)?;
        let region = |bytes_for: &dyn Fn(&OpenClWorkload) -> usize| -> Result<Region> {
            let len = workloads.iter().map(bytes_for).max().unwrap_or(0);
            let mut buffer = context.driver().allocate(len)?;
            queue.fill(&mut buffer, FILLER)?;
            Ok(Region { buffer: Arc::new(buffer), offset: 0, len })
        };
        let input_count = workloads.first().map_or(0, |workload| workload.reads().len());
        let inputs = (0..input_count)
            .map(|input| region(&|workload| workload.sizes().inputs[input]))
            .collect::<Result<_>>()?;
        let output = region(&|workload| workload.sizes().output)?;
        let scratch = region(&|workload| workload.sizes().scratch)?;
        Ok(Self { queue, inputs, output, scratch })
    }

    /// How long one of the bench's workloads takes. It is never zero.
    pub fn time(&mut self, workload: &OpenClWorkload) -> Result<Duration> {
        let mut launch = workload.bind(&self.inputs, slice::from_ref(&self.output), &self.scratch)?;
        // Each run poses as a workload of its own, so that its kernels can be told from the others'.
        let queued = (0..RUNS).try_for_each(|run| launch.enqueue(&mut self.queue, WorkloadId(run)));
        // The queue is drained even after a failure, or the next workload would get these kernels' times.
        let timings = self.queue.finish();
        queued?;
        let fastest = timings?.chunk_by(|a, b| a.workload == b.workload).map(run_time_ns).min();
        Ok(Duration::from_nanos(fastest.unwrap_or(1)))
    }
}

fn run_time_ns(kernels: &[KernelTiming]) -> u64 {
    let busy: u64 = kernels.iter().map(|kernel| kernel.end_ns.saturating_sub(kernel.start_ns)).sum();
    let gaps = kernels.len() as u64 - 1;
    busy.max(1) + gaps * GAP_BETWEEN_KERNELS_NS
}
