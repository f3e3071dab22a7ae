//! Measures the most that this machine can do, for the profiler to compare layers with.
//!
//! These are the ceilings of a roofline plot: a processor's peak arithmetic rate for each type, and its memory
//! bandwidth for each amount of data.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use inferrite_profiling::{Bandwidth, Ceilings, Report};

use crate::options::ModelOptions;

/// The amounts of data that the CPU's bandwidth is measured with, from one that fits in the first cache to one that
/// fits in none.
const WORKING_SET_BYTES: [usize; 5] = [32 << 10, 256 << 10, 2 << 20, 16 << 20, 128 << 20];

/// The ceilings of each processor that the report's layers ran on.
#[cfg_attr(not(any(feature = "opencl", feature = "simd")), expect(unused_variables))]
pub fn measure(options: &ModelOptions, threads: usize, report: &Report) -> Result<Vec<Ceilings>> {
    let ran_on = |backend| report.layers.iter().any(|layer| layer.workload.backend == backend);
    let mut ceilings = Vec::new();
    #[cfg(feature = "opencl")]
    if ran_on("opencl") {
        use inferrite::opencl::{CacheDir, CompileContext, Options};

        let device =
            Options { device: options.engine.device.clone(), cache: CacheDir::Off, ..Options::default() };
        let context = CompileContext::new(&device)?;
        let measured = context.ceilings()?;
        let device = Ceilings::new(&context.device().name, ["opencl"])
            .with_gflops([("f32", measured.flops_per_second / 1e9)])
            // One figure stands for any amount of data.
            .with_bandwidths([Bandwidth::new(0, measured.bytes_per_second / 1e9)]);
        ceilings.push(device);
    }
    if ran_on("simd") || ran_on("reference") {
        let cpu = Ceilings::new("CPU", ["simd", "reference"]);
        #[cfg(feature = "simd")]
        let cpu = cpu.with_gflops(arithmetic::peak_gflops(options, threads, report)?);
        ceilings.push(cpu.with_bandwidths(WORKING_SET_BYTES.map(|bytes| copy_bandwidth(bytes, threads))));
    }
    Ok(ceilings)
}

/// How fast `threads` threads copy within `bytes` of memory in all, counting what is read and what is written.
fn copy_bandwidth(bytes: usize, threads: usize) -> Bandwidth {
    /// A small copy is repeated until it has moved this much, since reading the clock takes as long as one.
    const BYTES_PER_TIMING: usize = 1 << 20;

    let make_task = || {
        let from = vec![1u8; bytes / 2 / threads];
        let mut to = from.clone();
        move || {
            let repeats = BYTES_PER_TIMING.div_ceil(from.len().max(1));
            for _ in 0..repeats {
                black_box(&mut to).copy_from_slice(&from);
            }
            2 * from.len() * repeats
        }
    };
    Bandwidth::new(bytes as u64, billions_per_second(threads, make_task))
}

/// The rate of `threads` threads together. Each makes a task, and repeats it; the task says how much it has done.
///
/// Taking each thread's median leaves out the repeats that another process interrupted.
fn billions_per_second<Task: FnMut() -> usize>(threads: usize, make_task: impl Fn() -> Task + Sync) -> f64 {
    const MIN_REPEATS: usize = 3;
    const MIN_TIME: Duration = Duration::from_millis(25);

    let all_ready = Barrier::new(threads);
    let median_rate = || {
        let mut task = make_task();
        let mut rates = Vec::new();
        all_ready.wait();
        let begun = Instant::now();
        while rates.len() < MIN_REPEATS || begun.elapsed() < MIN_TIME {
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
    //! The CPU's peak arithmetic rates.

    use std::collections::BTreeMap;

    use inferrite::layer::MatMul;
    use inferrite::simd::Simd;
    use inferrite::{DataType, ElementType, GraphBuilder, Quantization, Tensor, TensorInfo};
    use inferrite_kernels::peak::multiply_adds;

    use super::*;
    use crate::timing::{RunBudget, time_runs};

    /// The rate for `f32`, and for each narrower type that the report's layers compute in, by the type's name.
    ///
    /// That of `f32` comes from multiply-adds in registers, and the others from a matrix product.
    pub fn peak_gflops(
        options: &ModelOptions,
        threads: usize,
        report: &Report,
    ) -> Result<BTreeMap<String, f64>> {
        let isa = Simd::new()?.isa();
        let f32_peak = billions_per_second(threads, || || multiply_adds(isa, 10_000));
        let mut peaks = BTreeMap::from([(DataType::F32.to_string(), f32_peak)]);
        for dtype in [DataType::F16, DataType::BF16, DataType::I8, DataType::U8] {
            let name = dtype.to_string();
            let mut workloads = report.layers.iter().map(|layer| &layer.workload);
            if workloads.any(|workload| workload.backend == "simd" && workload.arithmetic == name) {
                peaks.insert(name, matrix_product_gflops(options, threads, dtype)?);
            }
        }
        Ok(peaks)
    }

    /// The best rate of a matrix product in `dtype` that is small enough to stay in the cache.
    fn matrix_product_gflops(options: &ModelOptions, threads: usize, dtype: DataType) -> Result<f64> {
        const ROWS_PER_THREAD: usize = 336;
        const DEPTH: usize = 512;
        const COLUMNS: usize = 384;
        const BUDGET: RunBudget = RunBudget { time: Duration::from_millis(40), max_runs: 100 };

        let rows = ROWS_PER_THREAD * threads;
        // A 16-bit float type is asked for by `--precision`, which the engine below gets too.
        let element = if dtype.is_float() {
            DataType::F32.into()
        } else {
            ElementType::quantized(dtype, Quantization::per_tensor(1.0, 0)?)
        };
        let ones = |dims: &[usize]| Tensor::from_fn(TensorInfo::new(element.clone(), dims)?, |_| 1.0);
        let mut graph = GraphBuilder::new();
        let input = graph.input("x", element.clone(), [rows, DEPTH]);
        let weights = graph.constant(ones(&[COLUMNS, DEPTH])?);
        let product = graph.layer(MatMul::FULLY_CONNECTED, [input, weights]);
        graph.output("y", product);

        let mut options = options.clone();
        options.engine.backends = vec!["simd".into(), "reference".into()];
        let mut runner = options.engine.builder().build(graph.finish()?)?.runner();
        let x = ones(&[rows, DEPTH])?;
        let mut y = ones(&[rows, COLUMNS])?;
        let inputs = [x.view()];
        let mut outputs = [y.view_mut()];
        let times = time_runs(|| runner.run_into(&inputs, &mut outputs), BUDGET)?;

        let operations = 2 * rows * DEPTH * COLUMNS;
        let best_ms = times.into_iter().fold(f64::INFINITY, f64::min);
        Ok(operations as f64 / best_ms / 1e6)
    }
}
