//! The last steps of object detectors, which pick the best of many overlapping boxes.

use inferrite_core::layer::{DetectionPostProcess, NonMaxSuppression};
use inferrite_core::lowering::non_negative;
use inferrite_core::{Attribute, Attributes, StaticGraph, ValueId, invalid};

use super::{OperatorDef, def};
use crate::operator::FileOperator;
use crate::{CoreResult, Result, flexbuffer};

pub(super) const OPERATORS: &[OperatorDef] = &[
    def("NON_MAX_SUPPRESSION_V4", 5..=5, |op| op.lower_many(2, non_max_suppression)),
    def("NON_MAX_SUPPRESSION_V5", 6..=6, |op| op.lower_many(3, non_max_suppression)),
];

/// Version 4 gives the picked boxes' indices and their count. Version 5 has the input `soft_sigma`, and between
/// those two also gives the boxes' scores.
fn non_max_suppression(graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> CoreResult<Vec<ValueId>> {
    let ([boxes, scores, max_count, iou_threshold, score_threshold], [soft_sigma]) =
        graph.unpack_inputs(inputs)?;
    let max_count = graph.size(max_count, "max_output_size")?;
    let suppression = NonMaxSuppression {
        max_per_class: max_count,
        // LiteRT also drops a box whose overlap equals the threshold, and the layer only one that is above it.
        iou_threshold: (graph.float(iou_threshold)? as f32).next_down(),
        score_threshold: graph.float(score_threshold)? as f32,
        soft_sigma: soft_sigma.map_or(Ok(0.0), |sigma| graph.float(sigma))? as f32,
        centered: false,
    };

    // The layer takes a batch of images and several classes. Here there is one of each.
    let box_count = graph.info(scores).elements();
    let boxes = graph.dequantize(boxes)?;
    let scores = graph.dequantize(scores)?;
    let boxes = graph.reshape(boxes, &[1, box_count, 4])?;
    let scores = graph.reshape(scores, &[1, 1, box_count])?;
    let picked = graph.node(suppression.into(), vec![Some(boxes), Some(scores)], &[])?;
    let picked_rows = picked[0];
    let picked_scores = picked[1];
    let count = picked[2];

    // A row is `(image, class, box)`.
    let indices = graph.slice(picked_rows, 1, 2..3)?;
    let mut outputs = vec![padded_vector(graph, indices, max_count)?];
    if soft_sigma.is_some() {
        outputs.push(padded_vector(graph, picked_scores, max_count)?);
    }
    outputs.push(count);
    Ok(outputs)
}

/// The elements of `x`, followed by zeros up to `len`.
fn padded_vector(graph: &mut StaticGraph, x: ValueId, len: usize) -> CoreResult<ValueId> {
    let vector = graph.flatten(x)?;
    graph.pad_end_to(vector, 0, len, None)
}

/// The custom operator `TFLite_Detection_PostProcess`, with which SSD models end.
pub fn post_process(op: &mut FileOperator) -> Result<Vec<ValueId>> {
    let options = flexbuffer::attributes(op.file().custom_options(op.raw)?);
    let options = options.ok_or_else(|| invalid!("its options are not a FlexBuffers map"))?;
    let float = |name| float_option(&options, name);
    let count = |name, default| count_option(&options, name, default);
    op.layer(DetectionPostProcess {
        max_detections: count("max_detections", None)?,
        classes_per_detection: count("max_classes_per_detection", None)?,
        detections_per_class: count("detections_per_class", Some(100))?,
        classes: count("num_classes", None)?,
        score_threshold: float("nms_score_threshold")?,
        iou_threshold: float("nms_iou_threshold")?,
        scales: [float("y_scale")?, float("x_scale")?, float("h_scale")?, float("w_scale")?],
        regular: count("use_regular_nms", Some(0))? != 0,
    })
}

/// A required option, which a writer may have stored as an integer.
fn float_option(options: &Attributes, name: &str) -> CoreResult<f32> {
    match options.get(name) {
        Some(&Attribute::Int(number)) => Ok(number as f32),
        Some(&Attribute::Float(number)) => Ok(number),
        _ => Err(invalid!("the option {name} must be a number")),
    }
}

/// An option that is a count, which a writer may have stored as a float. Without a default, it is required.
fn count_option(options: &Attributes, name: &str, default: Option<usize>) -> CoreResult<usize> {
    match (options.get(name), default) {
        (None, Some(default)) => Ok(default),
        (Some(&Attribute::Int(number)), _) => non_negative(number, name),
        _ => non_negative(float_option(options, name)? as i64, name),
    }
}
