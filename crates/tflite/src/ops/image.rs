//! Pooling and resizing.

use inferrite_core::layer::{self, Coordinates, Interpolation, Pool, PoolKind, Resize, Rounding, Window};
use inferrite_core::{ensure, invalid};

use super::{Entry, count, counts};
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

fn pool(op: &mut Op, kind: PoolKind) -> Outputs {
    let o = options!(op, Pool2d);
    let kernel = [count(o.height()?, "the height")?, count(o.width()?, "the width")?];
    let y =
        op.layer(Pool::new(kind, &kernel, window(o.padding()?, &[o.stride_h()?, o.stride_w()?], &[1, 1])?))?;
    op.activate(y, o.activation()?)
}

fn resize_bilinear(op: &mut Op) -> Outputs {
    let o = options!(op, ResizeBilinear);
    let coordinates = coordinates(o.align_corners()?, o.half_pixel_centers()?, Coordinates::HalfPixel)?;
    resize(op, Interpolation::Linear, coordinates)
}

fn resize_nearest(op: &mut Op) -> Outputs {
    let o = options!(op, ResizeNearestNeighbor);
    let coordinates = coordinates(o.align_corners()?, o.half_pixel_centers()?, Coordinates::PixelCenter)?;
    let rounding = if o.align_corners()? { Rounding::HalfUp } else { Rounding::Floor };
    resize(op, Interpolation::Nearest(rounding), coordinates)
}

fn coordinates(align_corners: bool, half_pixel_centers: bool, centered: Coordinates) -> Result<Coordinates> {
    Ok(match (align_corners, half_pixel_centers) {
        (false, false) => Coordinates::Asymmetric,
        (true, false) => Coordinates::AlignCorners,
        (false, true) => centered,
        (true, true) => Err(invalid!("align_corners and half_pixel_centers exclude each other"))?,
    })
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
