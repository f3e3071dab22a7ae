//! The last steps of object detectors.

use inferrite_core::layer::{DetectionPostProcess, NonMaxSuppression, Pad, PadMode};
use inferrite_core::{Attribute, Layer, StaticGraph, ValueId, ensure, invalid};

use super::elementwise::real;
use super::{Entry, count};
use crate::flexbuffer;
use crate::op::{Lowered, Op, Outputs};

pub const OPERATORS: &[Entry] = &[
    ("NON_MAX_SUPPRESSION_V4", 5..=5, |op| non_max_suppression(op, false)),
    ("NON_MAX_SUPPRESSION_V5", 6..=6, |op| non_max_suppression(op, true)),
];

/// Gives the chosen indices, their scores if `soft`, and their count. Zeros fill the lists to their limit.
fn non_max_suppression(op: &mut Op, soft: bool) -> Outputs {
    op.lower_all(if soft { 3 } else { 2 }, move |graph, inputs| {
        let [boxes, scores, limit, iou_threshold, score_threshold] = graph.required(inputs)?;
        let limit = count(graph.int(limit)?, "max_output_size")?;
        let suppression = NonMaxSuppression {
            max_per_class: limit,
            // An overlap that equals the threshold suppresses.
            iou_threshold: number(graph, iou_threshold)?.next_down(),
            score_threshold: number(graph, score_threshold)?,
            soft_sigma: inputs.get(5).copied().flatten().map_or(Ok(0.0), |sigma| number(graph, sigma))?,
            centered: false,
        };
        let (boxes, scores, candidates) =
            (real(graph, boxes)?, real(graph, scores)?, graph.info(scores).elements());
        let inputs =
            [graph.reshape(boxes, &[1, candidates, 4])?, graph.reshape(scores, &[1, 1, candidates])?];
        let chosen = graph.node(suppression.into(), inputs.map(Some).into(), &[])?;
        let indices = graph.slice(chosen[0], 1, 2..3)?;
        let mut outputs = Vec::new();
        for list in [indices].into_iter().chain(soft.then_some(chosen[1])) {
            let list = graph.layer(Layer::Reshape(vec![-1]), [list])?;
            let amounts = vec![[0, limit - graph.info(list).elements()]];
            outputs.push(graph.layer(Pad { amounts, mode: PadMode::Constant }, [list])?);
        }
        outputs.push(chosen[2]);
        Ok(outputs)
    })
}

fn number(graph: &StaticGraph, value: ValueId) -> Lowered<f32> {
    ensure!(graph.info(value).elements() == 1, "expected a single value, found {}", graph.info(value));
    Ok(graph.floats(value)?[0] as f32)
}

pub fn post_process(op: &mut Op) -> Outputs {
    let options = flexbuffer::attributes(op.scope.file.custom_options(op.raw)?);
    let options = options.ok_or_else(|| invalid!("its options are not a FlexBuffers map"))?;
    let option = |name: &str, default: Option<f32>| match options.get(name) {
        Some(&Attribute::Int(number)) => Ok(number as f32),
        Some(&Attribute::Float(number)) => Ok(number),
        other => {
            default.filter(|_| other.is_none()).ok_or_else(|| invalid!("the option {name} must be a number"))
        }
    };
    let (real, whole) =
        (|name| option(name, None), |name, default| count(option(name, default)? as i64, name));
    op.layer(DetectionPostProcess {
        max_detections: whole("max_detections", None)?,
        classes_per_detection: whole("max_classes_per_detection", None)?,
        detections_per_class: whole("detections_per_class", Some(100.0))?,
        classes: whole("num_classes", None)?,
        score_threshold: real("nms_score_threshold")?,
        iou_threshold: real("nms_iou_threshold")?,
        scales: [real("y_scale")?, real("x_scale")?, real("h_scale")?, real("w_scale")?],
        regular: whole("use_regular_nms", Some(0.0))? != 0,
    })
}
