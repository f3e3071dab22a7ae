//! The layers at the end of an object detector, which pick the best of many overlapping boxes.

use super::operands::{self, Operands};
use crate::{DataType, Result, Shape, TensorInfo, ensure, invalid};

/// A box whose sides are parallel to the axes.
///
/// Its arithmetic is in `f32`, as in other engines, so that an overlap falls on the same side of a threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "each field is the coordinate of the side that it names")]
pub struct BoundingBox {
    pub top: f32,
    pub left: f32,
    pub bottom: f32,
    pub right: f32,
}

impl BoundingBox {
    /// From any two opposite corners.
    #[inline]
    fn from_corners([y1, x1, y2, x2]: [f32; 4]) -> Self {
        Self { top: y1.min(y2), left: x1.min(x2), bottom: y1.max(y2), right: x1.max(x2) }
    }

    #[inline]
    fn from_center([y, x, height, width]: [f32; 4]) -> Self {
        Self {
            top: y - height / 2.0,
            left: x - width / 2.0,
            bottom: y + height / 2.0,
            right: x + width / 2.0,
        }
    }

    /// `[top, left, bottom, right]`
    #[inline]
    pub fn sides(self) -> [f32; 4] {
        [self.top, self.left, self.bottom, self.right]
    }

    #[inline]
    fn area(self) -> f32 {
        (self.bottom - self.top).max(0.0) * (self.right - self.left).max(0.0)
    }

    /// The overlap of two boxes. It is zero if either has no area.
    #[inline]
    pub fn intersection_over_union(self, other: Self) -> f32 {
        let intersection = Self {
            top: self.top.max(other.top),
            left: self.left.max(other.left),
            bottom: self.bottom.min(other.bottom),
            right: self.right.min(other.right),
        };
        let shared = intersection.area();
        if shared > 0.0 { shared / (self.area() + other.area() - shared) } else { 0.0 }
    }
}

/// Picks boxes in order of score, dropping those that overlap a picked one of the same image and class.
///
/// The boxes are `[batch, boxes, 4]` and the scores `[batch, classes, boxes]`. The outputs are
/// `(image, class, box)` rows of `i64`, their scores, and how many there are, as an `i64` scalar. The first two
/// have `batch * classes * min(max_per_class, boxes)` rows, which are zero beyond that count.
///
/// Overlap is intersection over union, in `f32`. Of equal scores, the first box wins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NonMaxSuppression {
    /// The most boxes that are picked for one image and class.
    pub max_per_class: usize,
    /// A box is dropped if its overlap is above this.
    pub iou_threshold: f32,
    /// A box is dropped unless its score is above this.
    pub score_threshold: f32,
    /// If positive, a lesser overlap multiplies the score by `exp(-overlap² / (2 * soft_sigma))` (Soft-NMS).
    pub soft_sigma: f32,
    /// Whether a box is its centre and its extents, and not two opposite corners.
    pub centered: bool,
}

impl NonMaxSuppression {
    /// The box that four numbers of the first input stand for.
    #[inline]
    pub fn bounds(&self, numbers: [f32; 4]) -> BoundingBox {
        if self.centered { BoundingBox::from_center(numbers) } else { BoundingBox::from_corners(numbers) }
    }

    /// What is left of a box's score if it has this overlap with a picked box, or `None` if it is dropped.
    #[inline]
    pub fn score_after(&self, score: f32, overlap: f32) -> Option<f32> {
        if overlap > self.iou_threshold {
            None
        } else if self.soft_sigma == 0.0 {
            Some(score)
        } else {
            Some(score * (-0.5 * overlap * overlap / self.soft_sigma).exp())
        }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<Vec<TensorInfo>> {
        let [boxes, scores] = inputs.exactly()?;
        operands::real(boxes).and(operands::real(scores))?;
        ensure!(!self.iou_threshold.is_nan(), "the IoU threshold is NaN");
        ensure!(!self.score_threshold.is_nan(), "the score threshold is NaN");
        ensure!(self.soft_sigma >= 0.0, "the Soft-NMS sigma {} must be zero or more", self.soft_sigma);
        let rows = match **scores.shape() {
            [batch, classes, count] if **boxes.shape() == [batch, count, 4] => {
                batch * classes * count.min(self.max_per_class)
            }
            _ => return Err(invalid!("boxes {boxes} and scores {scores} do not fit together")),
        };
        let count = TensorInfo::plain(DataType::I64, Shape::SCALAR);
        Ok(vec![TensorInfo::new(DataType::I64, &[rows, 3])?, scores.with_shape(&[rows])?, count])
    }
}

/// The end of a single-shot detector: decodes boxes against their anchors, and suppresses overlapping ones.
///
/// The encodings are `[batch, anchors, 4 or more]` and the anchors `[anchors, 4]`, both as centre and extents
/// `(y, x, height, width)`. The scores are `[batch, anchors, classes]`, or have a background class before those.
///
/// With `rows = max_detections * classes_per_detection`, the outputs are `f32`: boxes `[batch, rows, 4]` as
/// `(top, left, bottom, right)`, classes and scores `[batch, rows]`, and the number of detections `[batch]`.
/// The best come first, and unused rows are zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DetectionPostProcess {
    /// The most detections in one image.
    pub max_detections: usize,
    /// How many rows each detection takes, for its best classes, unless `regular`.
    pub classes_per_detection: usize,
    /// The most detections of one class, if `regular`.
    pub detections_per_class: usize,
    /// The number of classes, without the background.
    pub classes: usize,
    /// A box is dropped if its score is below this.
    pub score_threshold: f32,
    /// A box is dropped if its overlap with a better one is above this.
    pub iou_threshold: f32,
    /// What an encoding's `(y, x, height, width)` are divided by.
    pub scales: [f32; 4],
    /// Whether each class is suppressed separately. If not, each box competes once, with its best score.
    pub regular: bool,
}

impl DetectionPostProcess {
    /// An encoding moves its anchor's centre by fractions of the anchor's size, and scales that size exponentially.
    #[inline]
    pub fn decode(&self, encoding: [f32; 4], anchor: [f32; 4]) -> BoundingBox {
        let [dy, dx, log_height, log_width] =
            std::array::from_fn(|i| f64::from(encoding[i]) / f64::from(self.scales[i]));
        let [y, x, height, width] = anchor.map(f64::from);
        let decoded = [y + dy * height, x + dx * width, log_height.exp() * height, log_width.exp() * width];
        BoundingBox::from_center(decoded.map(|real| real as f32))
    }

    /// How boxes are picked: within each class if `regular`, and otherwise once, by their best scores that are
    /// not NaN.
    pub fn suppression(&self) -> NonMaxSuppression {
        let per_class = if self.regular { self.detections_per_class } else { usize::MAX };
        NonMaxSuppression {
            max_per_class: per_class.min(self.max_detections),
            iou_threshold: self.iou_threshold,
            // This layer keeps a score that equals its threshold, and `NonMaxSuppression` does not.
            score_threshold: self.score_threshold.next_down(),
            soft_sigma: 0.0,
            centered: false,
        }
    }

    pub(super) fn infer(&self, inputs: Operands) -> Result<Vec<TensorInfo>> {
        let [encodings, scores, anchors] = inputs.exactly()?;
        [encodings, scores, anchors].into_iter().try_for_each(operands::real)?;
        self.check_settings()?;

        let classes = self.classes;
        let misfit = || {
            invalid!(
                "encodings {encodings}, scores {scores} and anchors {anchors} do not fit {classes} classes"
            )
        };
        let [batch, anchor_count, (4..)] = **encodings.shape() else { return Err(misfit()) };
        let [images, scored_anchors, scored_classes] = **scores.shape() else { return Err(misfit()) };
        let scores_every_box = images == batch && scored_anchors == anchor_count;
        // One more is the background.
        let scores_every_class = matches!(scored_classes.checked_sub(classes), Some(0 | 1));
        if !scores_every_box || !scores_every_class || **anchors.shape() != [anchor_count, 4] {
            return Err(misfit());
        }
        let rows = self.max_detections.saturating_mul(self.classes_per_detection);
        let shapes: [&[usize]; 4] = [&[batch, rows, 4], &[batch, rows], &[batch, rows], &[batch]];
        shapes.into_iter().map(|dims| TensorInfo::new(DataType::F32, dims)).collect()
    }

    fn check_settings(&self) -> Result<()> {
        let Self { classes, classes_per_detection, scales, score_threshold, iou_threshold, .. } = *self;
        ensure!(classes > 0, "the number of classes must not be zero");
        ensure!(classes_per_detection > 0, "the number of classes per detection must not be zero");
        let can_divide = scales.iter().all(|scale| scale.is_normal());
        ensure!(can_divide, "the box scales {scales:?} must be finite, and not zero or subnormal");
        ensure!(!score_threshold.is_nan(), "the score threshold is NaN");
        ensure!(
            (0.0..=1.0).contains(&iou_threshold),
            "the IoU threshold {iou_threshold} must be from 0 to 1"
        );
        Ok(())
    }
}
