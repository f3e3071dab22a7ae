//! Sampling images at computed positions, rearranging their pixels, and picking detections.

use inferrite_core::layer::{
    Axes, CompareOp, GridSample, NonMaxSuppression, Outside, ReduceOp, RoiAlign, Sampling, UnaryOp,
};
use inferrite_core::lowering::{DepthOrder, DepthToSpace, SpaceToDepth, non_negative};
use inferrite_core::{DataType, Layer, StaticGraph, ValueId, ensure};

use super::Operator;
use super::common::{apply_to_image, in_wide_floats, shape_from, spatial_dims, table, unless_empty};
use crate::Result;
use crate::node::{Lowered, OnnxNode, Outputs};

pub const OPERATORS: &[Operator] = &[
    ("AffineGrid", affine_grid),
    ("DepthToSpace", depth_to_space),
    ("GridSample", grid_sample),
    ("NonMaxSuppression", non_max_suppression),
    ("RoiAlign", roi_align),
    ("SpaceToDepth", space_to_depth),
];

pub const MICROSOFT_OPERATORS: &[Operator] = &[("GridSample", grid_sample)];

fn read_depth_order(node: &mut OnnxNode) -> Result<DepthOrder> {
    node.attr_choice("mode", &[("DCR", DepthOrder::BlocksFirst), ("CRD", DepthOrder::ChannelsFirst)])
}

fn depth_to_space(node: &mut OnnxNode) -> Outputs {
    let layer = DepthToSpace { order: read_depth_order(node)?, block: node.required_attr("blocksize")? };
    node.lower(move |graph, [x], []| apply_to_image(graph, layer, x, &[]))
}

fn space_to_depth(node: &mut OnnxNode) -> Outputs {
    let layer = SpaceToDepth { order: read_depth_order(node)?, block: node.required_attr("blocksize")? };
    node.lower(move |graph, [x], []| apply_to_image(graph, layer, x, &[]))
}

fn grid_sample(node: &mut OnnxNode) -> Outputs {
    // Opset 20 dropped the "bi" from these names.
    let modes = [
        ("linear", Sampling::Linear),
        ("bilinear", Sampling::Linear),
        ("nearest", Sampling::Nearest),
        ("cubic", Sampling::Cubic),
        ("bicubic", Sampling::Cubic),
    ];
    let padding_modes =
        [("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)];
    let layer = GridSample {
        interpolation: node.attr_choice("mode", &modes)?,
        outside: node.attr_choice("padding_mode", &padding_modes)?,
        align_corners: node.attr_or("align_corners", false)?,
    };
    node.lower(move |graph, [x, grid], []| {
        in_wide_floats(graph, x, |graph, x| {
            let grid = graph.cast(grid, graph.dtype(x))?;
            apply_to_image(graph, layer, x, &[grid])
        })
    })
}

/// The positions for a `GridSample`: each pixel's homogeneous coordinates, times each image's matrix `theta`.
///
/// That is the matrix's last column plus a term for each axis, so only the last addition has the size of the result.
fn affine_grid(node: &mut OnnxNode) -> Outputs {
    let align_corners = node.attr_or("align_corners", false)?;
    node.lower(move |graph, [theta, size], []| {
        let shape = shape_from(graph, size)?;
        let image = spatial_dims(&shape)?;
        let rank = image.len();
        let expected = [shape[0], rank, rank + 1];
        ensure!(*graph.shape(theta) == expected, "{} must have shape {expected:?}", graph.info(theta));
        in_wide_floats(graph, theta, |graph, theta| {
            let column_dims = [&shape[..1], &vec![1; rank], &[rank]].concat();
            let column = |graph: &mut StaticGraph, index: usize| {
                let column = graph.slice(theta, 2, index..index + 1)?;
                graph.reshape(column, &column_dims)
            };
            let mut grid = column(graph, rank)?;
            for (axis, &len) in image.iter().enumerate() {
                let dims = [vec![len], vec![1; rank - axis]].concat();
                let coordinates = table(graph, graph.dtype(theta), &dims, |position| {
                    let (position, len) = (position as f64, len as f64);
                    // -1 and 1 are the centres of the outermost pixels, or else their outer edges.
                    if align_corners {
                        2.0 * position / (len - 1.0).max(1.0) - 1.0
                    } else {
                        (2.0 * position + 1.0) / len - 1.0
                    }
                })?;
                // The columns are for `x, y, 1` or `x, y, z, 1`, so they start with the last axis.
                let factors = column(graph, rank - 1 - axis)?;
                let term = graph.mul(factors, coordinates)?;
                grid = graph.add(grid, term)?;
            }
            Ok(grid)
        })
    })
}

fn roi_align(node: &mut OnnxNode) -> Outputs {
    // Before opset 16 there was no choice, and no shift by half a pixel.
    let coordinate_modes = [("half_pixel", true), ("output_half_pixel", false)];
    let layer = RoiAlign {
        output: [node.attr_or("output_height", 1)?, node.attr_or("output_width", 1)?],
        sampling_ratio: node.attr_or("sampling_ratio", 0)?,
        spatial_scale: node.attr_or("spatial_scale", 1.0)?,
        half_pixel: node.opset >= 16
            && node.attr_choice("coordinate_transformation_mode", &coordinate_modes)?,
        max: node.attr_choice("mode", &[("avg", false), ("max", true)])?,
    };
    node.lower(move |graph, [x, regions, image_indices], []| {
        apply_to_image(graph, layer, x, &[regions, image_indices])
    })
}

/// A row of `(image, class, box)` for each box that is picked.
fn non_max_suppression(node: &mut OnnxNode) -> Outputs {
    let centered = node.attr_or("center_point_box", false)?;
    node.expect_inputs(2, 3)?;
    node.inputs.resize(5, None);
    let limit = Layer::lowering("NonMaxSuppression", 1, |graph, inputs| {
        let ([scores], [stated, threshold]) = graph.unpack_inputs(inputs)?;
        Ok(vec![limit_per_class(graph, scores, stated, threshold)?])
    });
    node.inputs[2] = Some(node.builder.layer(limit, [node.inputs[1], node.inputs[2], node.inputs[4]]));
    let rows_and_count =
        node.lower(move |graph, [boxes, scores, max_per_class], [iou_threshold, score_threshold]| {
            let max_per_class = graph.int(max_per_class)?;
            let float_or =
                |input, default| unless_empty(graph, input).map_or(Ok(default), |input| graph.float(input));
            let layer = NonMaxSuppression {
                max_per_class: non_negative(max_per_class.max(0), "the number of boxes")?,
                iou_threshold: float_or(iou_threshold, 0.0)? as f32,
                score_threshold: float_or(score_threshold, f64::NEG_INFINITY)? as f32,
                soft_sigma: 0.0,
                centered,
            };
            // The layer gives as many rows as there could be, their scores, and how many of them count.
            let outputs = graph.node(layer.into(), vec![Some(boxes), Some(scores)], &[])?;
            Ok([outputs[0], outputs[2]])
        })?;
    Ok(vec![node.builder.leading_rows(rows_and_count[0], rows_and_count[1])])
}

/// The most boxes that a class may get: the `stated` number, or a lower one that the scores cannot exceed.
///
/// Exporters state a huge number to mean no limit. The layer would then fill millions of rows to use a few, so the
/// run first counts the boxes whose score passes the threshold in any class.
fn limit_per_class(
    graph: &mut StaticGraph,
    scores: ValueId,
    stated: Option<ValueId>,
    threshold: Option<ValueId>,
) -> Lowered {
    /// Fewer rows than this are filled sooner than the boxes are counted.
    const MANY_ROWS: usize = 1 << 16;
    /// The count is rounded up to one of these, since each limit takes a plan of its own.
    const LIMITS: [i64; 3] = [4096, 1024, 256];

    let Some(stated) = unless_empty(graph, stated) else { return graph.scalar(DataType::I64, 0.0) };
    let Some(threshold) = unless_empty(graph, threshold).filter(|_| graph.rank(scores) == 3) else {
        return Ok(stated);
    };
    let shape = graph.shape(scores);
    let most = graph.int(stated)?.clamp(0, i32::MAX.into());
    let [batch, classes, boxes] = [0, 1, 2].map(|axis| shape.extent(axis));
    if most <= LIMITS[2] || batch * classes * boxes.min(most) < MANY_ROWS {
        return Ok(stated);
    }

    let best = graph.reduce(ReduceOp::Max, scores, Axes::new([0, 1])?)?;
    let best = graph.cast(best, DataType::F32)?;
    let threshold = graph.cast(threshold, DataType::F32)?;
    let threshold = graph.reshape(threshold, &[])?;
    // A NaN hides the box's other scores, so it must count as passing.
    let fails = graph.compare(CompareOp::LessOrEqual, best, threshold)?;
    let passes = graph.unary(UnaryOp::Not, fails)?;
    let passes = graph.cast(passes, DataType::I64)?;
    let count = graph.sum_over(passes, Axes::all(&shape))?;

    let mut limit = graph.scalar(DataType::I64, most as f64)?;
    for lower in LIMITS.into_iter().filter(|&lower| lower < most) {
        let is_too_low = graph.compare(CompareOp::Greater, count, lower as f64)?;
        limit = graph.select(is_too_low, limit, lower as f64)?;
    }
    Ok(limit)
}
