//! Measures the most that this machine can do, for the profiler to compare layers with.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use inferrite_profiling::{Bandwidth, Ceilings, Report};

use crate::options::Options;

/// The ceilings of each processor that the report's layers ran on.
pub fn measure(options: &Options, threads: usize, report: &Report) -> Result<Vec<Ceilings>> {
    let ran_on = |backend| report.layers.iter().any(|layer| layer.workload.backend == backend);
    let mut ceilings = Vec::new();
    #[cfg(feature = "opencl")]
    if ran_on("opencl") {
        let context = options.compile_context()?;
        let measured = context.ceilings()?;
        ceilings.push(Ceilings {
            processor: context.device().name.clone(),
            backends: vec!["opencl".into()],
            gflops: [("f32".into(), measured.flops_per_second / 1e9)].into(),
            bandwidths: vec![Bandwidth { bytes: 0, gbps: measured.bytes_per_second / 1e9 }],
        });
    }
    if ran_on("simd") || ran_on("reference") {
        ceilings.push(Ceilings {
            processor: "CPU".into(),
            backends: vec!["simd".into(), "reference".into()],
            gflops: arithmetic::peaks(options, threads, report)?,
            bandwidths: [32 << 10, 256 << 10, 2 << 20, 16 << 20, 128 << 20]
                .map(|bytes| copy(bytes, threads))
                .into(),
        });
    }
    Ok(ceilings)
}

fn copy(bytes: usize, threads: usize) -> Bandwidth {
    let gbps = billions_a_second(threads, || {
        let from = vec![1u8; bytes / 2 / threads];
        let mut to = from.clone();
        move || {
            // Reading the clock after each small copy would take as long as the copy.
            let repeats = (1usize << 20).div_ceil(from.len().max(1));
            (0..repeats).for_each(|_| black_box(&mut to).copy_from_slice(&from));
            2 * from.len() * repeats
        }
    });
    Bandwidth { bytes: bytes as u64, gbps }
}

/// The rate of `threads` threads together, each repeating a task that says how much it has done. Taking each
/// thread's median leaves out the repeats that another process interrupted.
fn billions_a_second<Task: FnMut() -> usize>(threads: usize, prepare: impl Fn() -> Task + Sync) -> f64 {
    let barrier = Barrier::new(threads);
    let median_rate = || {
        let (mut task, mut rates) = (prepare(), Vec::new());
        barrier.wait();
        let begun = Instant::now();
        while rates.len() < 3 || begun.elapsed() < Duration::from_millis(25) {
            let start = Instant::now();
            rates.push(task() as f64 / start.elapsed().as_nanos() as f64);
        }
        rates.sort_by(f64::total_cmp);
        rates[rates.len() / 2]
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(median_rate)).collect();
        workers.into_iter().flat_map(|worker| worker.join()).sum()
    })
}

#[cfg(feature = "simd")]
mod arithmetic {
    use inferrite::layer::MatMul;
    use inferrite::simd::Simd;
    use inferrite::{DataType, ElementType, GraphBuilder, Quantization, Tensor, TensorInfo};

    use super::*;

    /// `f32` multiply-adds in registers; for each narrower type in use, a matrix product that fits in cache.
    pub fn peaks(options: &Options, threads: usize, report: &Report) -> Result<BTreeMap<String, f64>> {
        let isa = Simd::new()?.isa();
        let fused = billions_a_second(threads, || || inferrite_kernels::peak::multiply_adds(isa, 10_000));
        let mut peaks = BTreeMap::from([(DataType::F32.to_string(), fused)]);
        for dtype in [DataType::F16, DataType::BF16, DataType::I8, DataType::U8] {
            let name = dtype.to_string();
            if report
                .layers
                .iter()
                .any(|layer| layer.workload.backend == "simd" && layer.workload.arithmetic == name)
            {
                peaks.insert(name, product(options, threads, dtype)?);
            }
        }
        Ok(peaks)
    }

    fn product(options: &Options, threads: usize, dtype: DataType) -> Result<f64> {
        let (rows, depth, columns) = (336 * threads, 512, 384);
        let element = match dtype.is_float() {
            true => DataType::F32.into(),
            false => ElementType::quantized(dtype, Quantization::per_tensor(1.0, 0)?),
        };
        let ones = |dims: [usize; 2]| Tensor::from_fn(TensorInfo::new(element.clone(), &dims)?, |_| 1.0);
        let mut graph = GraphBuilder::new();
        let operands =
            [graph.input("x", element.clone(), [rows, depth]), graph.constant(ones([columns, depth])?)];
        let product = graph.layer(MatMul::FULLY_CONNECTED, operands);
        graph.output("y", product);

        let mut options = options.clone();
        options.backends = vec!["simd".into(), "reference".into()];
        let mut runner = options.builder()?.build(graph.finish()?)?.runner();
        let (x, mut y) = (ones([rows, depth])?, ones([rows, columns])?);
        let (inputs, mut outputs) = ([x.view()], [y.view_mut()]);
        let run = || runner.run_into(&inputs, &mut outputs);
        let times = crate::timing::time_runs(run, Duration::from_millis(40), 100)?;
        Ok((2 * rows * depth * columns) as f64 / times.into_iter().fold(f64::INFINITY, f64::min) / 1e6)
    }
}

#[cfg(not(feature = "simd"))]
mod arithmetic {
    use super::*;

    pub fn peaks(_: &Options, _: usize, _: &Report) -> Result<BTreeMap<String, f64>> {
        Ok(BTreeMap::new())
    }
}
