//! Pooling. What needs the position of each tap, such as a maximum's index, is in `indexed.rs`.

mod indexed;

use inferrite_core::layer::{
    Axes, BinaryOp, Conv, Padding, Pool, PoolKind, ReduceOp, UnaryOp, Window, WindowAxis,
};
use inferrite_core::{Shape, StaticGraph, ValueId, ensure};

use super::Operator;
use super::common::{apply_to_image, in_wide_floats, spatial_dims};
use super::window::WindowAttributes;
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("AveragePool", average_pool),
    ("Col2Im", indexed::col2im),
    ("GlobalAveragePool", |node| global_pool(node, ReduceOp::Mean)),
    ("GlobalLpPool", global_lp_pool),
    ("GlobalMaxPool", |node| global_pool(node, ReduceOp::Max)),
    ("LpPool", lp_pool),
    ("MaxPool", max_pool),
    ("MaxUnpool", indexed::max_unpool),
];

/// The layer that a pooling node's attributes describe.
pub fn read_pool(node: &mut OnnxNode, kind: PoolKind) -> Result<Pool> {
    let kernel: Vec<usize> = node.required_attr("kernel_shape")?;
    let window = WindowAttributes::read(node)?.window(kernel.len())?;
    // Automatic padding already gives every input a window.
    let pads_automatically = matches!(window.padding, Padding::SameUpper | Padding::SameLower);
    let round_up = node.attr_or("ceil_mode", false)? && !pads_automatically;
    let count_padding = kind == PoolKind::Average && node.attr_or("count_include_pad", false)?;
    Ok(Pool { kind, kernel, window, round_up, count_padding })
}

/// How a pool's window slides over an image of these spatial dimensions.
fn window_axes(pool: &Pool, image: &[usize]) -> Lowered<Vec<WindowAxis>> {
    pool.window_axes(&Shape::new(&[&[1], image, &[1]].concat())?)
}

fn average_pool(node: &mut OnnxNode) -> Outputs {
    let pool = read_pool(node, PoolKind::Average)?;
    node.lower(move |graph, [x], []| apply_to_image(graph, pool.clone(), x, &[]))
}

fn max_pool(node: &mut OnnxNode) -> Outputs {
    let pool = read_pool(node, PoolKind::Max)?;
    let column_major = node.attr_or("storage_order", false)?;
    if !node.wants_output(1) {
        return node.lower(move |graph, [x], []| apply_to_image(graph, pool.clone(), x, &[]));
    }
    node.lower(move |graph, [x], []| {
        let maxima = apply_to_image(graph, pool.clone(), x, &[])?;
        Ok([maxima, indexed::indices_of_maxima(graph, &pool, x, maxima, column_major)?])
    })
}

fn global_pool(node: &mut OnnxNode, op: ReduceOp) -> Outputs {
    node.lower(move |graph, [x], []| reduce_spatial_axes(graph, op, x))
}

fn reduce_spatial_axes(graph: &mut StaticGraph, op: ReduceOp, x: ValueId) -> Lowered {
    graph.reduce(op, x, Axes::new(2..graph.rank(x))?)
}

fn global_lp_pool(node: &mut OnnxNode) -> Outputs {
    let p = node.attr_or("p", 2)?;
    node.lower(move |graph, [x], []| {
        p_norm(graph, x, p, |graph, powers| reduce_spatial_axes(graph, ReduceOp::Sum, powers))
    })
}

/// The `p`-norm of each window. The sums are a depthwise convolution with a filter of ones.
fn lp_pool(node: &mut OnnxNode) -> Outputs {
    let p = node.attr_or("p", 2)?;
    let pool = read_pool(node, PoolKind::L2)?;
    node.lower(move |graph, [x], []| {
        let shape = graph.shape(x);
        let axes = window_axes(&pool, spatial_dims(&shape)?)?;
        let channels = shape[1];
        // A convolution cannot round its output's size up, so it gets as much padding as the last window needs.
        let pads = axes.iter().map(|axis| [axis.pad_before, last_window_overhang(axis)]).collect();
        let conv = Conv {
            window: Window { padding: Padding::Explicit(pads), ..pool.window.clone() },
            groups: channels,
        };
        p_norm(graph, x, p, |graph, powers| {
            let filter_dims = [&[channels], &pool.kernel[..], &[1]].concat();
            let ones = graph.full(graph.dtype(powers), &filter_dims, 1.0)?;
            apply_to_image(graph, conv, powers, &[ones])
        })
    })
}

/// How far the last window reaches beyond the end of the input.
fn last_window_overhang(axis: &WindowAxis) -> usize {
    let last_start = axis.output.saturating_sub(1) * axis.stride;
    let window_len = (axis.kernel - 1) * axis.dilation + 1;
    (last_start + window_len).saturating_sub(axis.pad_before + axis.input)
}

/// `sum(|x|^p)^(1 / p)`, where `sum` adds up the elements that belong together.
fn p_norm(
    graph: &mut StaticGraph,
    x: ValueId,
    p: usize,
    sum: impl FnOnce(&mut StaticGraph, ValueId) -> Lowered,
) -> Lowered {
    ensure!(p > 0, "p must be positive");
    in_wide_floats(graph, x, |graph, x| {
        let magnitudes = graph.unary(UnaryOp::Abs, x)?;
        let powers = graph.binary(BinaryOp::Pow, magnitudes, p as f64)?;
        let total = sum(graph, powers)?;
        graph.binary(BinaryOp::Pow, total, 1.0 / p as f64)
    })
}
