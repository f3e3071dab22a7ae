//! Times the layers that only stream memory, on 256 MiB tensors, against the device's copy bandwidth.
//!
//! `cargo run --release -p inferrite-opencl --example bandwidth [DEVICE]`

use std::sync::Arc;

use inferrite_core::backend::{
    Backend, Context, Domain, Implementation, Precision, Region, Sequential, WeightStore, WorkloadId,
};
use inferrite_core::layer::{Axes, BinaryOp, Reduce, ReduceOp, Softmax, Transpose};
use inferrite_core::{DataType, Error, ErrorKind, Layer, Result, StaticGraph, TensorInfo};
use inferrite_opencl::{CompileContext, OpenCl, Options};

const RUNS: u64 = 21;

fn main() -> Result<()> {
    let context = CompileContext::new(&Options { device: std::env::args().nth(1), ..Options::default() })?;
    let ceilings = context.ceilings()?;
    println!("{}", context.device());
    println!(
        "copy {:.0} GB/s, f32 {:.0} GFLOP/s\n",
        ceilings.bytes_per_second / 1e9,
        ceilings.flops_per_second / 1e9
    );

    let sum = |axes: &[usize]| -> Result<Layer> {
        Ok(Reduce { op: ReduceOp::Sum, axes: Axes::new(axes.iter().copied())?, keep_dims: false }.into())
    };
    let square: &[usize] = &[8192, 8192];
    let images: &[usize] = &[64, 64, 128, 128];
    let cases: [(&str, Layer, &[&[usize]]); 13] = [
        ("Add", BinaryOp::Add.into(), &[square, square]),
        ("Add, broadcasting a row", BinaryOp::Add.into(), &[square, &[8192]]),
        ("Sum, inner axis", sum(&[1])?, &[square]),
        ("Sum, outer axis", sum(&[0])?, &[square]),
        ("Sum, all axes", sum(&[0, 1])?, &[square]),
        ("Softmax", Softmax::along(1).into(), &[&[65536, 1024]]),
        ("Softmax", Softmax::along(1).into(), &[square]),
        ("Softmax", Softmax::along(1).into(), &[&[256, 262_144]]),
        ("Softmax, channels", Softmax::along(1).into(), &[images]),
        ("Softmax, outer axis", Softmax::along(0).into(), &[square]),
        ("Permute, matrix", Transpose::from_sources(&[1, 0]).into(), &[square]),
        ("Permute, to channels last", Transpose::to_channels_last(4).into(), &[images]),
        ("Permute, middle axes", Transpose::from_sources(&[0, 2, 1, 3]).into(), &[images]),
    ];
    println!("| Layer | Input | GB/s | Of copy |\n|---|---|--:|--:|");
    for (name, layer, shapes) in cases {
        let rate = bytes_per_second(&OpenCl::new(context.clone()), layer, shapes)?;
        let share = 100.0 * rate / ceilings.bytes_per_second;
        println!("| {name} | {:?} | {:.0} | {share:.0}% |", shapes[0], rate / 1e9);
    }
    Ok(())
}

/// The size of a layer's inputs and output over its median time, from its first kernel's start to its last's end.
fn bytes_per_second(backend: &OpenCl, layer: Layer, shapes: &[&[usize]]) -> Result<f64> {
    let device = backend.context();
    let mut graph = StaticGraph::new(Arc::new(backend.clone()));
    let region = |len| device.allocate(len).map(|buffer| Region { buffer, offset: 0, len });
    let mut queue = device.queue(true)?;
    let mut inputs = Vec::new();
    for dims in shapes {
        let info = TensorInfo::new(DataType::F32, dims)?;
        let noise: Vec<f32> = (0..1009).map(|i| (i * 7919 % 1009) as f32 / 101.0).collect();
        let values = noise.repeat(info.elements().div_ceil(noise.len()));
        let on_device = region(info.byte_len())?;
        queue.upload(bytemuck::cast_slice(&values[..info.elements()]), &on_device)?;
        inputs.push(on_device);
        graph.input(info);
    }
    let result = graph.layer(layer, graph.inputs.clone())?;
    let output = [region(graph.info(result).byte_len())?];

    let context =
        Context { precision: Precision::F32, executor: &Sequential, weights: &WeightStore::default() };
    let prepared = backend.create_workload(&[graph.operation(&graph.nodes[0])], &context)?;
    let Implementation::Device(workload) = prepared.implementation else {
        return Err(Error::new(ErrorKind::Internal, "the workload is not on the device"));
    };
    let mut launch = workload.bind(&inputs, &output, &region(prepared.scratch_bytes)?)?;
    (0..RUNS).try_for_each(|run| launch.enqueue(&mut *queue, WorkloadId(run)))?;
    let timings = queue.finish()?;
    let runs = timings.chunk_by(|a, b| a.workload == b.workload);
    let mut times: Vec<_> = runs.map(|run| run[run.len() - 1].end_ns - run[0].start_ns).collect();
    times.sort_unstable();
    let bytes: usize = inputs.iter().chain(&output).map(|region| region.len).sum();
    Ok(bytes as f64 * 1e9 / times[times.len() / 2] as f64)
}
