//! The post-processing of a single-shot detector: decodes boxes against their anchors, and picks the best.
//!
//! [`DetectionPostProcess`] documents the tensors, and `suppression.rs` does the picking.

use inferrite_core::Result;
use inferrite_core::layer::{BoundingBox, DetectionPostProcess};

use crate::memory::{try_collect, try_zeros};
use crate::number::WideNumber;
use crate::suppression::{PickedBox, read_box, suppress};
use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::StridedRun;

/// The inputs of a [`DetectionPostProcess`].
#[derive(Clone, Copy)]
pub struct DetectorInputs<'a> {
    pub encodings: InputTensor<'a>,
    pub scores: InputTensor<'a>,
    pub anchors: InputTensor<'a>,
}

/// One row of the outputs.
#[derive(Clone, Copy)]
struct Detection {
    bounds: BoundingBox,
    class: usize,
    score: f32,
}

pub fn post_process(
    settings: &DetectionPostProcess,
    inputs: DetectorInputs,
    outputs: &mut [OutputTensor; 4],
) -> Result<()> {
    outputs.iter_mut().for_each(|output| output.bytes.fill(0));
    let [boxes, classes, scores, counts] = outputs;
    let [batch, anchors] = std::array::from_fn(|axis| inputs.encodings.shape()[axis]);
    if anchors == 0 {
        return Ok(());
    }
    let rows_per_image = boxes.shape()[1];
    // The layer's format has `f32` classes and counts.
    let mut write_row = |row: usize, Detection { bounds, class, score }: Detection| {
        boxes.stored()[row] = bounds.sides();
        classes.stored()[row] = class as f32;
        scores.stored()[row] = score;
    };
    for index in 0..batch {
        let image = ImagePredictions { settings, inputs, first_row: index * anchors, anchors };
        let first_row = index * rows_per_image;
        let count = if settings.regular {
            let detections = image.suppress_each_class()?;
            (first_row..).zip(&detections).for_each(|(row, &detection)| write_row(row, detection));
            detections.len()
        } else {
            let picked = image.suppress(&image.best_score_of_each_anchor()?)?;
            for (position, &picked) in picked.iter().enumerate() {
                let rows = first_row + position * settings.classes_per_detection..;
                rows.zip(image.best_classes(picked)?).for_each(|(row, detection)| write_row(row, detection));
            }
            picked.len()
        };
        counts.stored()[index] = count as f32;
    }
    Ok(())
}

/// What the network predicts for one image: for each anchor, a row of the encodings and a row of the scores.
struct ImagePredictions<'a> {
    settings: &'a DetectionPostProcess,
    inputs: DetectorInputs<'a>,
    /// The row of the image's first anchor.
    first_row: usize,
    anchors: usize,
}

impl ImagePredictions<'_> {
    /// "Regular" NMS: suppresses within each class, and keeps the best detections of all classes.
    fn suppress_each_class(&self) -> Result<Vec<Detection>> {
        let mut best = Vec::new();
        for class in 0..self.settings.classes {
            let column =
                StridedRun { start: self.score_offset(0, class), step: self.score_row_len() as isize };
            let mut scores = try_zeros(self.anchors)?;
            f64::load(&self.inputs.scores, column, &mut scores);
            for PickedBox { score, bounds, .. } in self.suppress(&scores)? {
                best.push(Detection { bounds, class, score });
            }
            keep_best(&mut best, self.settings.max_detections);
        }
        Ok(best)
    }

    /// Picks boxes, given one score for each anchor.
    fn suppress(&self, scores: &[f64]) -> Result<Vec<PickedBox>> {
        let DetectorInputs { encodings, anchors, .. } = &self.inputs;
        suppress(&self.settings.suppression(), scores, |anchor| {
            let encoding = read_box(encodings, (self.first_row + anchor) * encodings.shape()[2]);
            self.settings.decode(encoding, read_box(anchors, anchor * 4))
        })
    }

    /// The scores with which boxes compete in "fast" NMS, which suppresses once for all classes.
    fn best_score_of_each_anchor(&self) -> Result<Vec<f64>> {
        let mut scores = try_zeros::<f64>(self.settings.classes)?;
        try_collect((0..self.anchors).map(|anchor| {
            self.inputs.scores.read(self.score_offset(anchor, 0), &mut scores);
            scores.iter().copied().fold(f64::NEG_INFINITY, f64::max)
        }))
    }

    /// A picked box's detections: one for each of its best classes.
    fn best_classes(&self, picked: PickedBox) -> Result<Vec<Detection>> {
        let mut scores = try_zeros::<f64>(self.settings.classes)?;
        self.inputs.scores.read(self.score_offset(picked.index, 0), &mut scores);
        let detection =
            |(class, score): (usize, f64)| Detection { bounds: picked.bounds, class, score: score as f32 };
        let mut detections = try_collect(scores.into_iter().enumerate().map(detection))?;
        keep_best(&mut detections, self.settings.classes_per_detection);
        Ok(detections)
    }

    /// The number of classes, plus one if each row of scores starts with the background's.
    fn score_row_len(&self) -> usize {
        self.inputs.scores.shape()[2]
    }

    fn score_offset(&self, anchor: usize, class: usize) -> usize {
        let first_class = self.score_row_len() - self.settings.classes;
        (self.first_row + anchor) * self.score_row_len() + first_class + class
    }
}

/// Keeps the `count` detections with the highest scores, best first. Equal ones keep their order.
fn keep_best(detections: &mut Vec<Detection>, count: usize) {
    detections.sort_by(|a, b| b.score.total_cmp(&a.score));
    detections.truncate(count);
}
