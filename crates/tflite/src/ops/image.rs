//! Pooling and resizing, of images that are `[batch, height, width, channels]`.

use inferrite_core::layer::{Coordinates, Interpolation, Pool, PoolKind, Resize, Rounding};
use inferrite_core::lowering::non_negative;
use inferrite_core::{ValueId, ensure, invalid};

use super::window::{empty_output_dims, window};
use super::{OperatorDef, def};
use crate::Result;
use crate::operator::{FileOperator, builtin_options};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("AVERAGE_POOL_2D", 1..=1, |op| pool(op, PoolKind::Average)),
    def("L2_POOL_2D", 1..=1, |op| pool(op, PoolKind::L2)),
    def("MAX_POOL_2D", 1..=1, |op| pool(op, PoolKind::Max)),
    def("RESIZE_BILINEAR", 2..=2, resize_bilinear),
    def("RESIZE_NEAREST_NEIGHBOR", 2..=2, resize_nearest),
];

fn pool(op: &mut FileOperator, kind: PoolKind) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, Pool2d);
    let output_type = op.output_type()?;
    let kernel =
        [non_negative(options.height()?, "the height")?, non_negative(options.width()?, "the width")?];
    let window = window(options.padding()?, &[options.stride_h()?, options.stride_w()?], &[1, 1])?;
    let pool = Pool::new(kind, &kernel, window);
    let y = op.lower(move |graph, [x]| {
        let image = graph.shape(x);
        let channels = image.last().copied().unwrap_or(0);
        match empty_output_dims(&pool.window, &image, &pool.kernel, channels) {
            Some(dims) => graph.zeros(output_type.clone(), &dims),
            None => graph.layer_as(pool.clone(), [x], &output_type),
        }
    })?;
    op.activate(y, options.activation()?)
}

fn resize_bilinear(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, ResizeBilinear);
    let align_corners = options.align_corners()?;
    let half_pixel = options.half_pixel_centers()?;
    ensure!(!(align_corners && half_pixel), "align_corners and half_pixel_centers exclude each other");
    resize(op, Interpolation::Linear, Coordinates::Stepped { align_corners, half_pixel })
}

/// Unlike the bilinear resize, this may have both `align_corners` and `half_pixel_centers`.
fn resize_nearest(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = builtin_options!(op, ResizeNearestNeighbor);
    let align_corners = options.align_corners()?;
    let half_pixel = options.half_pixel_centers()?;
    let rounding = if align_corners { Rounding::HalfUp } else { Rounding::Floor };
    resize(op, Interpolation::Nearest(rounding), Coordinates::Stepped { align_corners, half_pixel })
}

fn resize(
    op: &mut FileOperator,
    interpolation: Interpolation,
    coordinates: Coordinates,
) -> Result<Vec<ValueId>> {
    op.lower(move |graph, [x, size]| {
        ensure!(graph.rank(x) == 4, "{} is not a batch of images", graph.info(x));
        let size = graph.sizes(size, "the size")?;
        let size =
            size.try_into().map_err(|size| invalid!("the size {size:?} must be a height and a width"))?;
        graph.layer(Resize::image(size, interpolation, coordinates), [x])
    })
}
