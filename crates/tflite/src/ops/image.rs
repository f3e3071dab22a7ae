//! Pooling and resizing.

use inferrite_core::layer::{self, Coordinates, Interpolation, Pool, PoolKind, Resize, Rounding, Window};
use inferrite_core::{ensure, invalid};

use super::{Entry, count, counts, zeros};
use crate::Result;
use crate::op::{Op, Outputs, options};
use crate::schema::Padding;

pub const OPERATORS: &[Entry] = &[
    ("AVERAGE_POOL_2D", 1..=1, |op| pool(op, PoolKind::Average)),
    ("L2_POOL_2D", 1..=1, |op| pool(op, PoolKind::L2)),
    ("MAX_POOL_2D", 1..=1, |op| pool(op, PoolKind::Max)),
    ("RESIZE_BILINEAR", 2..=2, resize_bilinear),
    ("RESIZE_NEAREST_NEIGHBOR", 2..=2, resize_nearest),
];

pub fn window(padding: Padding, strides: &[i32], dilations: &[i32]) -> Result<Window> {
    let positive = strides.iter().chain(dilations).all(|&step| step > 0);
    ensure!(positive, "strides {strides:?} and dilations {dilations:?} must be positive");
    let [strides, dilations] =
        [strides, dilations].map(|steps| steps.iter().map(|&step| step as usize).collect());
    let padding = match padding {
        Padding::Same => layer::Padding::SameUpper,
        Padding::Valid => layer::Padding::Valid,
    };
    Ok(Window { strides, dilations, padding })
}

/// The output's shape, if a window without padding is larger than the image and so the output is empty.
///
/// LiteRT's count of outputs is zero until the window overhangs by two strides. Beyond that it refuses the image,
/// as the layer will.
pub fn empty_output(
    window: &Window,
    image: &[usize],
    kernel: &[usize],
    channels: usize,
) -> Option<Vec<usize>> {
    let [batch, ref extents @ .., _] = *image else { return None };
    if window.padding != layer::Padding::Valid || [extents.len(), kernel.len()] != [window.strides.len(); 2] {
        return None;
    }
    let (mut dims, mut overhangs) = (vec![batch], false);
    for (axis, &extent) in extents.iter().enumerate() {
        let stride = window.strides[axis];
        let span = kernel[axis].checked_sub(1)?.checked_mul(window.dilations[axis])?.checked_add(1)?;
        if span.saturating_sub(extent) / stride >= 2 {
            return None;
        }
        overhangs |= span > extent;
        dims.push(extent.checked_sub(span).map_or(0, |room| room / stride + 1));
    }
    dims.push(channels);
    overhangs.then_some(dims)
}

fn pool(op: &mut Op, kind: PoolKind) -> Outputs {
    let (o, element) = (options!(op, Pool2d), op.output_type()?);
    let kernel = [count(o.height()?, "the height")?, count(o.width()?, "the width")?];
    let pool = Pool::new(kind, &kernel, window(o.padding()?, &[o.stride_h()?, o.stride_w()?], &[1, 1])?);
    let y = op.lower(move |graph, [x]| {
        let image = graph.info(x).shape();
        match empty_output(&pool.window, image, &kernel, image.last().copied().unwrap_or(0)) {
            Some(dims) => zeros(graph, &element, &dims),
            None => graph.layer_as(pool.clone(), [x], &element),
        }
    })?;
    op.activate(y, o.activation()?)
}

fn resize_bilinear(op: &mut Op) -> Outputs {
    let o = options!(op, ResizeBilinear);
    let (align_corners, half_pixel) = (o.align_corners()?, o.half_pixel_centers()?);
    ensure!(!(align_corners && half_pixel), "align_corners and half_pixel_centers exclude each other");
    resize(op, Interpolation::Linear, Coordinates::Stepped { align_corners, half_pixel })
}

/// Unlike the bilinear resize, this takes both flags at once.
fn resize_nearest(op: &mut Op) -> Outputs {
    let o = options!(op, ResizeNearestNeighbor);
    let (align_corners, half_pixel) = (o.align_corners()?, o.half_pixel_centers()?);
    let rounding = if align_corners { Rounding::HalfUp } else { Rounding::Floor };
    resize(op, Interpolation::Nearest(rounding), Coordinates::Stepped { align_corners, half_pixel })
}

fn resize(op: &mut Op, interpolation: Interpolation, coordinates: Coordinates) -> Outputs {
    op.lower(move |graph, [x, size]| {
        ensure!(graph.info(x).rank() == 4, "{} is not a batch of images", graph.info(x));
        let size = counts(graph, size, "the size")?;
        let size =
            size.try_into().map_err(|size| invalid!("the size {size:?} must be a height and a width"))?;
        graph.layer(Resize::image(size, interpolation, coordinates), [x])
    })
}
