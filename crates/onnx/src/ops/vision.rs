//! Sampling images at computed positions, rearranging their pixels, and picking detections.

use inferrite_core::layer::{
    Conv, GridSample, MatMul, NonMaxSuppression, Outside, Padding, RoiAlign, Sampling, Window,
};
use inferrite_core::lowering::{DepthOrder, DepthToSpace, Reverse, SpaceToDepth};
use inferrite_core::{Layer, Shape, StaticGraph, ValueId, ensure};

use super::Operator;
use super::conv::{Convolution, channels_first, channels_last, on_image, spatial};
use crate::math::Math;
use crate::node::{Lowered, Node, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("AffineGrid", affine_grid),
    ("DeformConv", deform_conv),
    ("DepthToSpace", |n| blocks(n, |block, order| DepthToSpace { block, order }.into())),
    ("GridSample", grid_sample),
    ("NonMaxSuppression", non_max_suppression),
    ("RoiAlign", roi_align),
    ("SpaceToDepth", |n| blocks(n, |block, order| SpaceToDepth { block, order }.into())),
];

fn blocks(n: &mut Node, layer: fn(usize, DepthOrder) -> Layer) -> Outputs {
    let order = n.choice("mode", &[("DCR", DepthOrder::BlocksFirst), ("CRD", DepthOrder::ChannelsFirst)])?;
    let layer = layer(n.required("blocksize")?, order);
    n.lower(move |g, [x], []| on_image(g, layer.clone(), x, &[]))
}

pub fn grid_sample(n: &mut Node) -> Outputs {
    use {Outside::*, Sampling::*};
    let modes = [
        ("linear", Linear),
        ("bilinear", Linear),
        ("nearest", Nearest),
        ("cubic", Cubic),
        ("bicubic", Cubic),
    ];
    let sample = GridSample {
        interpolation: n.choice("mode", &modes)?,
        outside: n
            .choice("padding_mode", &[("zeros", Zeros), ("border", Border), ("reflection", Reflection)])?,
        align_corners: n.or("align_corners", false)?,
    };
    n.lower(move |g, [x, grid], []| {
        g.widened(x, |g, x| {
            let grid = g.cast(grid, g.dtype(x))?;
            on_image(g, sample, x, &[grid])
        })
    })
}

fn affine_grid(n: &mut Node) -> Outputs {
    let align_corners = n.or("align_corners", false)?;
    n.lower(move |g, [theta, size], []| {
        let size = Shape::new(&g.sizes(size, "size")?)?;
        let image = spatial(&size)?;
        let (points, columns) = (image.iter().product(), image.len() + 1);
        // Each point's coordinates from -1 to 1, the last axis first, and then a 1 for the translation.
        let base = g.table(g.dtype(theta), &[points, columns], |at| {
            let Some(axis) = image.len().checked_sub(at % columns + 1) else { return 1.0 };
            let index = (at / columns / image[axis + 1..].iter().product::<usize>() % image[axis]) as f64;
            let extent = image[axis] as f64;
            if align_corners {
                2.0 * index / (extent - 1.0).max(1.0) - 1.0
            } else {
                (2.0 * index + 1.0) / extent - 1.0
            }
        })?;
        let grid = g.layer(MatMul::FULLY_CONNECTED, [base, theta])?;
        g.reshape(grid, &[&size[..1], image, &[image.len()]].concat())
    })
}

fn roi_align(n: &mut Node) -> Outputs {
    let conventions = [("half_pixel", true), ("output_half_pixel", false)];
    let align = RoiAlign {
        output: [n.or("output_height", 1)?, n.or("output_width", 1)?],
        sampling_ratio: n.or("sampling_ratio", 0)?,
        spatial_scale: n.or("spatial_scale", 1.0)?,
        half_pixel: n.opset >= 16 && n.choice("coordinate_transformation_mode", &conventions)?,
        max: n.choice("mode", &[("avg", false), ("max", true)])?,
    };
    n.lower(move |g, [x, regions, images], []| on_image(g, align, x, &[regions, images]))
}

fn non_max_suppression(n: &mut Node) -> Outputs {
    let centered = n.or("center_point_box", false)?;
    let found = n.lower(move |g, [boxes, scores], [most, overlap, score]| {
        let given = |input: Option<ValueId>| input.filter(|&input| g.info(input).elements() > 0);
        let suppress = NonMaxSuppression {
            max_per_class: given(most).map_or(Ok(0), |most| g.int(most))?.try_into().unwrap_or(0),
            iou_threshold: given(overlap).map_or(Ok(0.0), |overlap| g.float(overlap))? as f32,
            score_threshold: given(score).map_or(Ok(f64::NEG_INFINITY), |score| g.float(score))? as f32,
            soft_sigma: 0.0,
            centered,
        };
        let found = g.node(suppress.into(), vec![Some(boxes), Some(scores)], &[])?;
        Ok([found[0], found[2]])
    })?;
    Ok(vec![n.builder.leading_rows(found[0], found[1])])
}

/// Samples the image under each shifted tap, and multiplies the samples by the filter.
fn deform_conv(n: &mut Node) -> Outputs {
    let (conv, sets): (_, usize) = (Convolution::read(n)?, n.or("offset_group", 1)?);
    ensure!(sets > 0, "there must be at least one offset group");
    n.lower(move |g, [x, filter, offsets], [bias, mask]| {
        let ([batch, channels, height, width], [outputs, depth, _, _]) = (g.dims(x)?, g.dims(filter)?);
        let descriptor = conv.descriptor(&g.shape(filter))?;
        let filter = channels_last(g, filter)?;
        let sweeps =
            descriptor.window_axes(&Shape::new(&[batch, height, width, channels])?, &g.shape(filter))?;
        let (output, kernel) =
            ([0, 1].map(|axis| sweeps[axis].output), [0, 1].map(|axis| sweeps[axis].kernel));
        let (points, taps) = (Shape::new(&output)?.elements(), kernel[0] * kernel[1]);
        let images = batch.saturating_mul(sets);

        let by_point = |g: &mut StaticGraph, field: ValueId, parts: usize| -> Lowered {
            let field = g.reshape(field, &[images, taps, parts, points])?;
            g.transpose(field, &[0, 3, 1, 2])
        };
        let grid = g.widened(offsets, |g, offsets| {
            let centres = g.table(g.dtype(offsets), &[points, taps, 2], |at| {
                let (axis, tap, point) = (at % 2, at / 2 % taps, at / 2 / taps);
                let pick =
                    |position: usize, [_, across]: [usize; 2]| [position / across, position % across][axis];
                let sweep = &sweeps[axis];
                (pick(point, output) * sweep.stride + pick(tap, kernel) * sweep.dilation) as f64 + 0.5
                    - sweep.pad_before as f64
            })?;
            let halves = g.table(g.dtype(offsets), &[2], |axis| sweeps[axis].input as f64 / 2.0)?;
            let offsets = by_point(g, offsets, 2)?;
            let positions = g.add(offsets, centres)?;
            let positions = g.div(positions, halves)?;
            let positions = g.sub(positions, 1.0)?;
            g.layer(Reverse { axes: vec![-1] }, [positions])
        })?;

        let planes = g.reshape(x, &[images, channels / sets, height, width])?;
        let planes = channels_last(g, planes)?;
        let sample =
            GridSample { interpolation: Sampling::Linear, outside: Outside::Zeros, align_corners: false };
        let mut samples = g.layer(sample, [planes, grid])?;
        if let Some(mask) = mask {
            let mask = by_point(g, mask, 1)?;
            samples = g.mul(samples, mask)?;
        }
        let samples = g.reshape(samples, &[batch, sets, points, taps, channels / sets])?;
        let samples = g.move_axis(samples, 1, 3)?;
        let samples = g.reshape(samples, &[batch, points, taps, channels])?;
        let filter = g.reshape(filter, &[outputs, 1, taps, depth])?;
        let product = Conv { window: Window::new(&[1, 1], Padding::Valid), groups: descriptor.groups };
        let y = g.layer(product, [Some(samples), Some(filter), bias])?;
        let y = g.reshape(y, &[batch, output[0], output[1], outputs])?;
        channels_first(g, y)
    })
}
