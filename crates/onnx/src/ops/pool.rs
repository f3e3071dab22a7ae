//! Pooling, and the operators that undo a window's sweep.

use inferrite_core::layer::{
    Axes, BinaryOp, CompareOp, Conv, Gather, Padding, Pool, PoolKind, ReduceOp, Scatter, ScatterOp, UnaryOp,
    Window, WindowAxis,
};
use inferrite_core::{DataType, Shape, StaticGraph, ValueId, ensure, invalid};

use super::Operator;
use super::conv::{Sliding, on_image, spatial};
use crate::Result;
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("AveragePool", average_pool),
    ("Col2Im", col2im),
    ("GlobalAveragePool", |n| n.lower(|g, [x], []| global(g, x, ReduceOp::Mean))),
    ("GlobalLpPool", global_lp_pool),
    ("GlobalMaxPool", |n| n.lower(|g, [x], []| global(g, x, ReduceOp::Max))),
    ("LpPool", lp_pool),
    ("MaxPool", max_pool),
    ("MaxUnpool", max_unpool),
];

fn global(g: &mut StaticGraph, x: ValueId, op: ReduceOp) -> Lowered {
    g.reduce(op, x, Axes::new(2..g.rank(x))?)
}

pub fn descriptor(n: &mut Node, kind: PoolKind) -> Result<Pool> {
    let kernel: Vec<usize> = n.required("kernel_shape")?;
    let window = Sliding::read(n)?.window(kernel.len())?;
    // Automatic padding already gives every input a window.
    let round_up =
        n.or("ceil_mode", false)? && !matches!(window.padding, Padding::SameUpper | Padding::SameLower);
    let count_padding = kind == PoolKind::Average && n.or("count_include_pad", false)?;
    Ok(Pool { kind, kernel, window, round_up, count_padding })
}

/// The path of a window over an image of these spatial extents.
fn sweeps(pool: &Pool, image: &[usize]) -> Lowered<Vec<WindowAxis>> {
    pool.window_axes(&Shape::new(&[&[1], image, &[1]].concat())?)
}

/// `[windows, taps]`: the row-major position under each tap, or the image's area for one in the padding.
fn window_positions(g: &mut StaticGraph, sweeps: &[WindowAxis]) -> Lowered {
    let (mut positions, mut area) = (g.full(DataType::I64, &[1, 1], 0.0)?, 1.0);
    for sweep in sweeps {
        let (outputs, taps) = (g.iota(sweep.output, 2)?, g.iota(sweep.kernel, 0)?);
        let (starts, offsets) = (g.mul(outputs, sweep.stride as f64)?, g.mul(taps, sweep.dilation as f64)?);
        let starts = g.sub(starts, sweep.pad_before as f64)?;
        let along = g.add(starts, offsets)?;
        let wrapped = g.binary(BinaryOp::Mod, along, sweep.input.max(1) as f64)?;
        let inside = g.compare(CompareOp::Equal, along, wrapped)?;
        area *= sweep.input as f64;
        let along = g.select(inside, along, area)?;

        let [windows, taps] = g.dims(positions)?;
        let rows = g.reshape(positions, &[windows, 1, taps, 1])?;
        let rows = g.mul(rows, sweep.input as f64)?;
        let all = g.add(rows, along)?;
        let all = g.binary(BinaryOp::Min, all, area)?;
        positions = g.reshape(all, &[windows * sweep.output, taps * sweep.kernel])?;
    }
    Ok(positions)
}

fn average_pool(n: &mut Node) -> Outputs {
    let pool = descriptor(n, PoolKind::Average)?;
    n.lower(move |g, [x], []| on_image(g, pool.clone(), x, &[]))
}

fn max_pool(n: &mut Node) -> Outputs {
    let (pool, column_major) = (descriptor(n, PoolKind::Max)?, n.or("storage_order", false)?);
    if !n.wants(1) {
        return n.lower(move |g, [x], []| on_image(g, pool.clone(), x, &[]));
    }
    n.lower(move |g, [x], []| {
        let (y, shape) = (on_image(g, pool.clone(), x, &[])?, g.shape(x));
        let image = Shape::new(spatial(&shape)?)?;
        let (planes, area) = (shape[0] * shape[1], image.elements());
        let positions = window_positions(g, &sweeps(&pool, &image)?)?;
        let [windows, _] = g.dims(positions)?;

        // The first tap of each window that lies inside the image and holds its maximum.
        let (flat, filler) = (g.reshape(x, &[planes, area])?, g.full(g.dtype(x), &[planes, 1], 0.0)?);
        let flat = g.concat(&[flat, filler], 1)?;
        let (under, peaks) = (g.gather(flat, 1, positions)?, g.reshape(y, &[planes, windows, 1])?);
        let lower = g.compare(CompareOp::Less, under, peaks)?;
        let beyond = g.scalar(DataType::I64, area as f64)?;
        let candidates = g.select(lower, beyond, positions)?;
        let mut found = g.reduce(ReduceOp::Min, candidates, Axes::new([2])?)?;
        if column_major {
            let reversed: Vec<_> = image.iter().rev().copied().collect();
            let numbers = g.iota(area, 0)?;
            let numbers = g.reshape(numbers, &reversed)?;
            let numbers = g.transpose(numbers, &Vec::from_iter((0..image.rank()).rev()))?;
            let numbers = g.reshape(numbers, &[area])?;
            found = g.gather(numbers, 0, found)?;
        }
        let plane = g.iota(planes, 2)?;
        let offsets = g.mul(plane, area as f64)?;
        let indices = g.add(found, offsets)?;
        Ok([y, g.reshape(indices, &g.shape(y))?])
    })
}

/// The `p`-norm, where `sum` adds up the elements that belong together.
fn norm(
    g: &mut StaticGraph,
    x: ValueId,
    p: usize,
    sum: impl FnOnce(&mut StaticGraph, ValueId) -> Lowered,
) -> Lowered {
    ensure!(p > 0, "p must be positive");
    g.widened(x, |g, x| {
        let magnitudes = g.unary(UnaryOp::Abs, x)?;
        let powers = g.binary(BinaryOp::Pow, magnitudes, p as f64)?;
        let total = sum(g, powers)?;
        g.binary(BinaryOp::Pow, total, 1.0 / p as f64)
    })
}

fn global_lp_pool(n: &mut Node) -> Outputs {
    let p = n.or("p", 2)?;
    n.lower(move |g, [x], []| norm(g, x, p, |g, powers| global(g, powers, ReduceOp::Sum)))
}

fn lp_pool(n: &mut Node) -> Outputs {
    let (p, pool) = (n.or("p", 2)?, descriptor(n, PoolKind::L2)?);
    n.lower(move |g, [x], []| {
        let shape = g.shape(x);
        let pads = |sweep: &WindowAxis| {
            let reach =
                sweep.output.saturating_sub(1) * sweep.stride + (sweep.kernel - 1) * sweep.dilation + 1;
            [sweep.pad_before, reach.saturating_sub(sweep.pad_before + sweep.input)]
        };
        let padding = Padding::Explicit(sweeps(&pool, spatial(&shape)?)?.iter().map(pads).collect());
        let conv = Conv { window: Window { padding, ..pool.window.clone() }, groups: shape[1] };
        norm(g, x, p, |g, powers| {
            let ones = g.full(g.dtype(powers), &[&[shape[1]], &pool.kernel[..], &[1]].concat(), 1.0)?;
            on_image(g, conv, powers, &[ones])
        })
    })
}

fn max_unpool(n: &mut Node) -> Outputs {
    let Pool { kernel, window, .. } = descriptor(n, PoolKind::Max)?;
    n.lower(move |g, [x, indices], [stated]| {
        let (shape, count) = (g.shape(x), g.info(x).elements());
        ensure!(spatial(&shape)?.len() == kernel.len(), "kernel {kernel:?} does not fit shape {shape}");
        let extent = |axis: usize| {
            let Some(axis) = axis.checked_sub(2) else { return shape[axis] };
            let pads = if let Padding::Explicit(pads) = &window.padding { pads[axis] } else { [0; 2] };
            let reach = shape[axis + 2].saturating_sub(1).saturating_mul(window.strides[axis]);
            reach.saturating_add(kernel[axis]).saturating_sub(pads[0] + pads[1])
        };
        let output = match stated {
            Some(stated) => Shape::new(&g.sizes(stated, "size")?)?,
            None => Shape::collect((0..shape.rank()).map(extent))?,
        };
        let zeros = g.full(g.dtype(x), &[output.elements()], 0.0)?;
        let inputs = [zeros, g.reshape(indices, &[count])?, g.reshape(x, &[count])?];
        let y = g.layer(Scatter { places: Gather::Elements { axis: 0 }, op: ScatterOp::Replace }, inputs)?;
        g.reshape(y, &output)
    })
}

fn col2im(n: &mut Node) -> Outputs {
    let sliding = Sliding::read(n)?;
    n.lower(move |g, [x, image, block], []| {
        let (image, block) = (Shape::new(&g.sizes(image, "size")?)?, Shape::new(&g.sizes(block, "size")?)?);
        let ([batch, rows, windows], area, taps) = (g.dims(x)?, image.elements(), block.elements());
        let channels = rows.checked_div(taps).ok_or_else(|| invalid!("block {block} is empty"))?;
        // Windows slide along each axis alone, so there may be more axes than pooling takes.
        let window = sliding.window(image.rank())?;
        ensure!(block.rank() == image.rank(), "block {block} does not fit image {image}");
        let sweep = |axis: usize| {
            let padding = match &window.padding {
                Padding::Explicit(pads) => Padding::Explicit(vec![pads[axis]]),
                other => other.clone(),
            };
            let line = Window {
                strides: vec![window.strides[axis]],
                dilations: vec![window.dilations[axis]],
                padding,
            };
            Ok(sweeps(&Pool::new(PoolKind::Max, &[block[axis]], line), &[image[axis]])?[0])
        };
        let sweeps: Vec<_> = (0..image.rank()).map(sweep).collect::<Lowered<_>>()?;

        let positions = window_positions(g, &sweeps)?;
        let positions = g.transpose(positions, &[1, 0])?;
        let updates = g.reshape(x, &[batch, channels, taps, windows])?;
        let zeros = g.full(g.dtype(x), &[batch, channels, area + 1], 0.0)?;
        let scatter = Scatter { places: Gather::Slices { axis: 2, batch_dims: 0 }, op: ScatterOp::Add };
        let sums = g.layer(scatter, [zeros, positions, updates])?;
        let sums = g.slice(sums, 2, 0..area)?;
        g.reshape(sums, &[&[batch, channels], &*image].concat())
    })
}
