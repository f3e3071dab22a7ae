//! Generators of the layers that pick boxes, or other elements, at the end of an object detector.

use inferrite_core::layer::{DetectionPostProcess, Dft, GridSample, NonMaxSuppression, Outside, Sampling};
use inferrite_core::{Layer, Result};

use crate::harness::{Case, Kind, Tolerance, Values};

pub fn non_max_suppression(case: &mut Case, kind: Kind) -> Result<()> {
    let batch = case.range(1..=2);
    let (classes, count) = if case.one_in(3) {
        (case.range(1..=12), case.range(60..=200))
    } else {
        (case.range(1..=3), case.extent(40))
    };
    let element = case.element(kind, 2.0)?;
    // Coarse numbers make scores tie, and overlaps meet the threshold exactly.
    let boxes = case.input(&element, &[batch, count, 4], Values::HostileCoarse(2.0, Values::NOT_FINITE))?;
    let scores =
        case.input(&element, &[batch, classes, count], Values::HostileCoarse(1.0, Values::NOT_FINITE))?;
    let layer = NonMaxSuppression {
        max_per_class: if case.one_in(3) { usize::MAX } else { case.extent(50) },
        iou_threshold: case.pick(&[0.5, 0.5, 0.0, 1.0, 0f32.next_down()]),
        score_threshold: case.pick(&[0.0, 0.5, f32::NEG_INFINITY]),
        soft_sigma: case.pick(&[0.0, 0.0, 0.5]),
        centered: case.flag(),
    };
    case.graph.node(layer.into(), vec![Some(boxes), Some(scores)], &[])?;
    case.finish(Tolerance::FUNCTION)
}

pub fn detection(case: &mut Case, kind: Kind) -> Result<()> {
    let batch = case.range(1..=2);
    let anchor_count = if case.one_in(4) { case.range(200..=400) } else { case.extent(40) };
    let classes = case.extent(40);
    let background_classes = case.below(2);
    let element = case.element(kind, 2.0)?;
    let encoding_len = case.pick(&[4, 4, 6]);
    let encodings = case.input(&element, &[batch, anchor_count, encoding_len], Values::UNIT)?;
    let score_dims = [batch, anchor_count, background_classes + classes];
    let scores = case.input(&element, &score_dims, Values::HostileCoarse(1.0, &[f64::NAN]))?;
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

/// A `NonZero` of enough elements for several threads, of which few or many are zero.
pub fn large_non_zero(case: &mut Case, kind: Kind) -> Result<()> {
    let rank = case.range(1..=5);
    let mut dims = case.dims_within(rank, 30);
    dims[case.below(rank)] *= case.range(100..=700);
    let element = case.element(kind, 2.0)?;
    let magnitude = case.pick(&[0.13, 0.25, 1.2]);
    let x = case.input(&element, &dims, Values::Coarse(magnitude))?;
    case.graph.node(Layer::NonZero, vec![Some(x)], &[])?;
    case.finish(Tolerance::EXACT)
}

/// A layer that has nothing to search, sample or transform, and still has results.
pub fn empty_input(case: &mut Case, kind: Kind) -> Result<()> {
    let detection = DetectionPostProcess {
        max_detections: 2,
        classes_per_detection: 1,
        detections_per_class: 2,
        classes: 3,
        score_threshold: 0.0,
        iou_threshold: 0.5,
        scales: [1.0; 4],
        regular: case.flag(),
    };
    let sample =
        GridSample { interpolation: Sampling::Linear, outside: Outside::Border, align_corners: false };
    let dft = Dft { axis: 0, len: 4, inverse: case.flag(), onesided: case.flag() };
    let layers: [(Layer, &[&[usize]]); 6] = [
        (detection.into(), &[&[1, 0, 4], &[1, 0, 3], &[0, 4]]),
        (detection.suppression().into(), &[&[1, 0, 4], &[1, 3, 0]]),
        (Layer::NonZero, &[&[2, 0]]),
        (sample.into(), &[&[1, 0, 2, 3], &[1, 2, 2, 2]]),
        (dft.into(), &[&[0, 1]]),
        (dft.into(), &[&[0, 3, 2]]),
    ];
    let (layer, shapes) = case.pick(&layers);
    let element = case.element(kind, 2.0)?;
    let inputs = shapes.iter().map(|dims| case.input(&element, dims, Values::UNIT).map(Some));
    let inputs = inputs.collect::<Result<_>>()?;
    case.graph.node(layer, inputs, &[])?;
    case.finish(Tolerance::EXACT)
}
