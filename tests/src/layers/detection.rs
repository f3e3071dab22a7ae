//! Generators of the layers that pick boxes at the end of an object detector.

use inferrite_core::Result;
use inferrite_core::layer::{DetectionPostProcess, NonMaxSuppression};

use crate::harness::{Case, Kind, Tolerance, Values};

pub fn non_max_suppression(case: &mut Case, kind: Kind) -> Result<()> {
    let batch = case.range(1..=2);
    let classes = case.range(1..=3);
    let count = case.extent(40);
    let element = case.element(kind, 2.0)?;
    // Coarse numbers make scores tie, and overlaps meet the threshold exactly.
    let boxes = case.input(&element, &[batch, count, 4], Values::Coarse(2.0))?;
    let scores = case.input(&element, &[batch, classes, count], Values::Coarse(1.0))?;
    let layer = NonMaxSuppression {
        max_per_class: case.extent(50),
        iou_threshold: case.pick(&[0.5, 0.0, 1.0]),
        score_threshold: case.pick(&[0.0, 0.5, f32::NEG_INFINITY]),
        soft_sigma: case.pick(&[0.0, 0.0, 0.5]),
        centered: case.flag(),
    };
    case.graph.node(layer.into(), vec![Some(boxes), Some(scores)], &[])?;
    case.finish(Tolerance::FUNCTION)
}

pub fn detection(case: &mut Case, kind: Kind) -> Result<()> {
    let batch = case.range(1..=2);
    let anchor_count = case.extent(40);
    let classes = case.extent(20);
    let background_classes = case.below(2);
    let element = case.element(kind, 2.0)?;
    let encodings = case.input(&element, &[batch, anchor_count, 4], Values::UNIT)?;
    let scores =
        case.input(&element, &[batch, anchor_count, background_classes + classes], Values::Coarse(1.0))?;
    let anchors = case.any_operand(&element, &[anchor_count, 4], Values::Between(0.1, 1.0))?;
    let layer = DetectionPostProcess {
        max_detections: case.extent(12),
        classes_per_detection: case.range(1..=3),
        detections_per_class: case.extent(12),
        classes,
        score_threshold: case.pick(&[0.0, 0.5]),
        iou_threshold: case.pick(&[0.5, 0.1]),
        scales: [10.0, 10.0, 5.0, 5.0],
        regular: case.flag(),
    };
    case.graph.node(layer.into(), vec![Some(encodings), Some(scores), Some(anchors)], &[])?;
    case.finish(Tolerance::FUNCTION.with_terms(1.0))
}
