//! Results are the same, bit for bit, with the smallest and the largest caches that the model allows.

use std::sync::Arc;

use inferrite_core::backend::{Backend, PlanResources, Precision, Sequential, evaluate_chain};
use inferrite_core::layer::{
    Axes, BinaryOp, Conv, LayerNorm, Pad, PadMode, Padding, Pool, PoolKind, Reduce, ReduceOp, Softmax,
    UnaryOp, Window,
};
use inferrite_core::{DataType, Layer, Result, Shape, StaticGraph, Tensor, TensorInfo, ValueId};

use super::{CacheSizes, CpuModel, Isa};
use crate::Simd;

/// Floats whose sums round differently in different orders.
fn numbers(dims: &[usize]) -> Result<Tensor> {
    let pattern: Vec<_> = (0..1009).map(|index| (index * 7919 % 1009) as f32 / 333.0 - 1.5).collect();
    let count = dims.iter().product::<usize>();
    Tensor::from_slice(dims, &pattern.repeat(count.div_ceil(pattern.len()))[..count])
}

fn constant(graph: &mut StaticGraph, dims: &[usize]) -> Result<ValueId> {
    Ok(graph.constant(numbers(dims)?))
}

struct Outcome {
    output: Tensor,
    /// How many workloads the layers became.
    workloads: usize,
}

/// Runs a graph in which each layer feeds the next, fusing what the backend claims. Every cache has `cache_bytes`,
/// which the model clamps.
fn run(graph: &StaticGraph, input: &Tensor, cache_bytes: usize) -> Result<Outcome> {
    let caches = CacheSizes { l1_data: cache_bytes, l2: cache_bytes, last_level: cache_bytes };
    let simd = Simd { cpu: CpuModel::new(Isa::best(), caches) };
    let resources = PlanResources::default();
    let context = resources.context(Precision::F32, &Sequential);
    let operations: Vec<_> = graph.nodes.iter().map(|node| graph.operation(node)).collect();
    let mut outcome = Outcome { output: input.clone(), workloads: 0 };
    let mut rest = &operations[..];
    while !rest.is_empty() {
        let (chain, later) = rest.split_at(simd.claim(rest, &context));
        let feeds = [(chain[0].input(0).id, outcome.output.view())];
        outcome.output = evaluate_chain(&simd, chain, &feeds, &context)?.remove(0);
        outcome.workloads += 1;
        rest = later;
    }
    Ok(outcome)
}

/// Checks the layers that `build` adds to an input of this shape. Says whether the caches changed what was fused.
#[track_caller]
fn check(dims: &[usize], build: impl Fn(&mut StaticGraph, ValueId) -> Result<ValueId>) -> Result<bool> {
    let mut graph = StaticGraph::new(Arc::new(Simd::with_isa(Isa::best())));
    let x = graph.input(TensorInfo::new(DataType::F32, dims)?);
    build(&mut graph, x)?;
    let input = numbers(dims)?;
    let (tiny, huge) = (run(&graph, &input, 0)?, run(&graph, &input, usize::MAX)?);
    assert!(tiny.output.bytes() == huge.output.bytes(), "the results differ");
    Ok(tiny.workloads != huge.workloads)
}

#[test]
fn layers_that_move_elements() -> Result<()> {
    check(&[3, 170, 95], |graph, x| graph.transpose(x, &[2, 0, 1]))?;
    check(&[700, 19], |graph, x| graph.layer(Layer::Concat(1), [x, x]))?;
    check(&[700, 19], |graph, x| graph.layer(Pad { amounts: vec![[2, 3]; 2], mode: PadMode::Reflect }, [x]))?;
    Ok(())
}

/// With the smallest caches, these outputs are large enough to be written with non-temporal stores.
#[test]
fn outputs_that_bypass_the_caches() -> Result<()> {
    const DIMS: [usize; 2] = [1201, 1789];

    check(&DIMS, |graph, x| graph.transpose(x, &[1, 0]))?;
    check(&DIMS, |graph, x| graph.layer(BinaryOp::Add, [x, x]))?;
    check(&DIMS[1..], |graph, x| graph.layer(Layer::Broadcast(Shape::new(&DIMS)?), [x]))?;
    Ok(())
}

#[test]
fn elementwise_chains() -> Result<()> {
    for channels in [3, 1021] {
        check(&[40_000 / channels, channels], |graph, x| {
            let bias = constant(graph, &[channels])?;
            let sum = graph.layer(BinaryOp::Add, [x, bias])?;
            let activated = graph.layer(UnaryOp::Gelu, [sum])?;
            graph.layer(Layer::Cast(DataType::F16), [activated])
        })?;
    }
    Ok(())
}

#[test]
fn layers_that_sum() -> Result<()> {
    check(&[70, 1500], |graph, x| graph.layer(Softmax::along(0), [x]))?;
    check(&[90, 100], |graph, x| {
        let sum = graph.layer(BinaryOp::Add, [x, x])?;
        graph.layer(LayerNorm { axes: Axes::new([1])?, epsilon: 1e-5, center: true }, [sum])
    })?;
    check(&[1, 12, 900, 5], |graph, x| {
        graph.layer(Pool::new(PoolKind::Average, &[11, 11], Window::new(&[1, 1], Padding::Valid)), [x])
    })?;
    check(&[2, 30_000], |graph, x| {
        let halves = graph.layer(Layer::Cast(DataType::F16), [x])?;
        graph.layer(Reduce { op: ReduceOp::Mean, axes: Axes::new([1])?, keep_dims: false }, [halves])
    })?;
    Ok(())
}

#[test]
fn convolutions_that_only_small_caches_fuse() -> Result<()> {
    let conv = |groups| Conv { window: Window::new(&[1, 1], Padding::Valid), groups };
    let fused_differently = check(&[1, 20, 20, 16], |graph, x| {
        let expand = constant(graph, &[64, 1, 1, 16])?;
        let depthwise = constant(graph, &[64, 3, 3, 1])?;
        let project = constant(graph, &[16, 1, 1, 64])?;
        let x = graph.layer(conv(1), [x, expand])?;
        let x = graph.layer(conv(64), [x, depthwise])?;
        graph.layer(conv(1), [x, project])
    })?;
    assert!(fused_differently);
    Ok(())
}
