//! Operators that need to know which pixel lies under each tap of a window: the indices of `MaxPool`, and
//! `MaxUnpool` and `Col2Im`, which write windows back into an image.
//!
//! A plane is one channel of one image, flattened. A position is an index into it.

use inferrite_core::layer::{
    Axes, BinaryOp, CompareOp, Gather, Padding, Pool, PoolKind, ReduceOp, Scatter, ScatterOp, Window,
    WindowAxis,
};
use inferrite_core::{DataType, Shape, StaticGraph, ValueId, ensure};

use super::{last_window_overhang, read_pool, window_axes};
use crate::node::{Lowered, OnnxNode, Outputs};
use crate::ops::common::{reverse_axes, shape_from, spatial_dims};
use crate::ops::window::WindowAttributes;

/// `[taps, windows]`: the position under each tap. A tap in the padding gets the plane's area, which is one more
/// than any other.
fn tap_positions(graph: &mut StaticGraph, axes: &[WindowAxis]) -> Lowered {
    // These two cover the axes so far.
    let mut positions = graph.zeros(DataType::I64, &[1, 1])?;
    let mut area = 1.0;
    for axis in axes {
        area *= axis.input as f64;
        let coordinates = tap_coordinates(graph, axis, area)?;

        // `[taps, this axis's taps, windows, this axis's windows]`. A tap that is in the padding along any axis
        // comes to at least `area`.
        let [taps, windows] = graph.dims(positions)?;
        let rows = graph.reshape(positions, &[taps, 1, windows, 1])?;
        let row_starts = graph.mul(rows, axis.input as f64)?;
        let extended = graph.add(row_starts, coordinates)?;
        let extended = graph.binary(BinaryOp::Min, extended, area)?;
        positions = graph.reshape(extended, &[taps * axis.kernel, windows * axis.output])?;
    }
    Ok(positions)
}

/// `[taps, 1, windows]`: the coordinate under each tap along one axis, or `if_outside` for a tap in the padding.
fn tap_coordinates(graph: &mut StaticGraph, axis: &WindowAxis, if_outside: f64) -> Lowered {
    let windows = graph.iota(axis.output, 0)?;
    let taps = graph.iota(axis.kernel, 2)?;
    let starts = graph.mul(windows, axis.stride as f64)?;
    let offsets = graph.mul(taps, axis.dilation as f64)?;
    let starts = graph.sub(starts, axis.pad_before as f64)?;
    let coordinates = graph.add(starts, offsets)?;
    // Only a coordinate within `0..input` is its own remainder.
    let wrapped = graph.binary(BinaryOp::Mod, coordinates, axis.input.max(1) as f64)?;
    let is_inside = graph.compare(CompareOp::Equal, coordinates, wrapped)?;
    graph.select(is_inside, coordinates, if_outside)
}

/// For each window, the index in the flattened `x` of the first tap that lies inside the image and holds its
/// maximum. Within a plane, indices may count in `column_major` order.
pub fn indices_of_maxima(
    graph: &mut StaticGraph,
    pool: &Pool,
    x: ValueId,
    maxima: ValueId,
    column_major: bool,
) -> Lowered {
    let shape = graph.shape(x);
    let image = Shape::new(spatial_dims(&shape)?)?;
    let planes = shape[0] * shape[1];
    let area = image.elements();
    let positions = tap_positions(graph, &window_axes(pool, &image)?)?;
    let [_, windows] = graph.dims(positions)?;
    if area == 0 {
        return graph.zeros(DataType::I64, &graph.shape(maxima));
    }

    // A tap in the padding may read any element, since its position never wins.
    let x = graph.reshape(x, &[planes, area])?;
    let readable = graph.binary(BinaryOp::Min, positions, (area - 1) as f64)?;
    let under_taps = graph.gather(x, 1, readable)?;
    let window_maxima = graph.reshape(maxima, &[planes, 1, windows])?;

    // Taps below the maximum get the same position as those in the padding, so the least position is the one
    // sought. Backends are fastest on `f32`, which holds the positions of all but huge images exactly.
    let position_type = if area <= 1 << f32::MANTISSA_DIGITS { DataType::F32 } else { DataType::I64 };
    let positions = graph.cast(positions, position_type)?;
    let is_lower = graph.compare(CompareOp::Less, under_taps, window_maxima)?;
    let padding_position = graph.scalar(position_type, area as f64)?;
    let candidates = graph.select(is_lower, padding_position, positions)?;
    let found = graph.reduce(ReduceOp::Min, candidates, Axes::new([1])?)?;
    let mut found = graph.cast(found, DataType::I64)?;
    if column_major {
        let renumbering = column_major_positions(graph, &image)?;
        found = graph.gather(renumbering, 0, found)?;
    }

    let plane_indices = graph.iota(planes, 2)?;
    let plane_starts = graph.mul(plane_indices, area as f64)?;
    let indices = graph.add(found, plane_starts)?;
    graph.reshape(indices, &graph.shape(maxima))
}

/// For each row-major position in an image, its column-major one.
fn column_major_positions(graph: &mut StaticGraph, image: &Shape) -> Lowered {
    let reversed_dims: Vec<_> = image.iter().rev().copied().collect();
    let positions = graph.iota(image.elements(), 0)?;
    let positions = graph.reshape(positions, &reversed_dims)?;
    let positions = reverse_axes(graph, positions)?;
    graph.flatten(positions)
}

/// Writes each element of `x` to its index, which `MaxPool` gave, in an image of zeros.
pub fn max_unpool(node: &mut OnnxNode) -> Outputs {
    let pool = read_pool(node, PoolKind::Max)?;
    node.lower(move |graph, [x, indices], [stated_shape]| {
        let shape = graph.shape(x);
        let kernel = &pool.kernel;
        ensure!(spatial_dims(&shape)?.len() == kernel.len(), "kernel {kernel:?} does not fit shape {shape}");
        let output_shape = match stated_shape {
            Some(stated) => shape_from(graph, stated)?,
            None => unpooled_shape(&pool, &shape)?,
        };
        let zeros = graph.zeros(graph.dtype(x), &[output_shape.elements()])?;
        let indices = graph.reshape(indices, &[shape.elements()])?;
        let updates = graph.flatten(x)?;
        let scatter = Scatter { places: Gather::Elements { axis: 0 }, op: ScatterOp::Replace };
        let y = graph.layer(scatter, [zeros, indices, updates])?;
        graph.reshape(y, &output_shape)
    })
}

/// Each spatial size becomes `(size - 1) * stride + kernel - pads`.
fn unpooled_shape(pool: &Pool, pooled: &Shape) -> Lowered<Shape> {
    let mut dims = pooled.to_vec();
    for (axis, size) in dims[2..].iter_mut().enumerate() {
        let [before, after] = match &pool.window.padding {
            Padding::Explicit(pads) => pads[axis],
            _ => [0, 0],
        };
        let last_start = size.saturating_sub(1).saturating_mul(pool.window.strides[axis]);
        *size = last_start.saturating_add(pool.kernel[axis]).saturating_sub(before + after);
    }
    Shape::new(&dims)
}

/// Adds each element of `[batch, channels * taps, windows]` to the pixel under its tap.
pub fn col2im(node: &mut OnnxNode) -> Outputs {
    let attributes = WindowAttributes::read(node)?;
    node.lower(move |graph, [x, image, block], []| {
        let image = shape_from(graph, image)?;
        let block = shape_from(graph, block)?;
        let [batch, rows, windows] = graph.dims(x)?;
        let area = image.elements();
        let taps = block.elements();
        ensure!(taps > 0, "block {block} is empty");
        let channels = rows / taps;
        let window = attributes.window(image.rank())?;
        ensure!(block.rank() == image.rank(), "block {block} does not fit image {image}");

        let axes = (0..image.rank()).map(|axis| one_window_axis(&window, axis, block[axis], image[axis]));
        let axes = axes.collect::<Lowered<Vec<_>>>()?;
        let updates = graph.reshape(x, &[batch, channels, taps, windows])?;
        let output_dims = [&[batch, channels], &*image].concat();
        if axes.iter().all(covers_each_pixel_once) && 2 * axes.len() < Shape::MAX_RANK {
            return join_patches(graph, updates, &axes, &output_dims);
        }

        let positions = tap_positions(graph, &axes)?;
        // A spare element after each plane collects what falls into the padding.
        let is_padded = axes.iter().any(|axis| axis.pad_before > 0 || last_window_overhang(axis) > 0);
        let zeros = graph.zeros(graph.dtype(x), &[batch, channels, area + usize::from(is_padded)])?;
        let scatter = Scatter { places: Gather::Slices { axis: 2, batch_dims: 0 }, op: ScatterOp::Add };
        let sums = graph.layer(scatter, [zeros, positions, updates])?;
        let sums = if is_padded { graph.slice(sums, 2, 0..area)? } else { sums };
        graph.reshape(sums, &output_dims)
    })
}

fn covers_each_pixel_once(axis: &WindowAxis) -> bool {
    let adjoin = axis.dilation == 1 && axis.stride == axis.kernel;
    adjoin && axis.pad_before == 0 && axis.output.checked_mul(axis.kernel) == Some(axis.input)
}

/// `Col2Im` for windows that tile the image: `[planes, taps..., windows...]` is transposed to put each axis's taps
/// after its windows.
fn join_patches(graph: &mut StaticGraph, x: ValueId, axes: &[WindowAxis], output_dims: &[usize]) -> Lowered {
    let (taps, windows) = (axes.iter().map(|axis| axis.kernel), axes.iter().map(|axis| axis.output));
    let split: Vec<_> = [output_dims[0] * output_dims[1]].into_iter().chain(taps).chain(windows).collect();
    let pairs = (1..=axes.len()).flat_map(|axis| [axes.len() + axis, axis]);
    let sources: Vec<_> = [0].into_iter().chain(pairs).collect();
    graph.rearrange(x, &split, &sources, output_dims)
}

/// Resolves one axis of a window by itself, since `Col2Im` may have more axes than a pool takes.
fn one_window_axis(window: &Window, axis: usize, kernel: usize, input: usize) -> Lowered<WindowAxis> {
    let padding = match &window.padding {
        Padding::Explicit(pads) => Padding::Explicit(vec![pads[axis]]),
        automatic => automatic.clone(),
    };
    let window =
        Window { strides: vec![window.strides[axis]], dilations: vec![window.dilations[axis]], padding };
    Ok(window_axes(&Pool::new(PoolKind::Max, &[kernel], window), &[input])?[0])
}
