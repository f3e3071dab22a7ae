//! Choosing among overlapping boxes.

use inferrite_core::layer::{DetectionPostProcess, NonMaxSuppression};
use inferrite_core::{Result, with_element};

use crate::number::Number;
use crate::operand::{Input, Output};

/// A box, by its least and its greatest corner.
#[derive(Clone, Copy)]
struct Corners([f32; 2], [f32; 2]);

impl Corners {
    fn between([a, b, c, d]: [f32; 4]) -> Self {
        Self([a.min(c), b.min(d)], [a.max(c), b.max(d)])
    }

    fn around([y, x, height, width]: [f32; 4]) -> Self {
        Self([y - height / 2.0, x - width / 2.0], [y + height / 2.0, x + width / 2.0])
    }

    /// Intersection over union, which is zero for a box without area.
    fn overlap(self, other: Self) -> f32 {
        let area = |Self(low, high)| (high[0] - low[0]).max(0.0) * (high[1] - low[1]).max(0.0);
        let shared =
            area(Self([0, 1].map(|i| self.0[i].max(other.0[i])), [0, 1].map(|i| self.1[i].min(other.1[i]))));
        if shared > 0.0 { shared / (area(self) + area(other) - shared) } else { 0.0 }
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    index: usize,
    score: f32,
    corners: Corners,
}

/// Applies a descriptor's limit and thresholds to the boxes of one class, and gives the picked ones in order.
fn suppress(
    rule: &NonMaxSuppression,
    scores: impl Iterator<Item = f32>,
    corners: impl Fn(usize) -> Corners,
) -> Vec<Candidate> {
    let worthy = scores.enumerate().filter(|&(_, score)| score > rule.score_threshold);
    let mut left: Vec<_> =
        worthy.map(|(index, score)| Candidate { index, score, corners: corners(index) }).collect();
    let mut picked = Vec::new();
    while picked.len() < rule.max_per_class
        && let Some(&best) =
            left.iter().reduce(|best, next| if next.score > best.score { next } else { best })
    {
        picked.push(best);
        left.retain_mut(|other| {
            let overlap = best.corners.overlap(other.corners);
            if rule.soft_sigma > 0.0 {
                other.score *= (-0.5 * overlap * overlap / rule.soft_sigma).exp();
            }
            let dropped = other.index == best.index || overlap > rule.iou_threshold;
            !dropped && other.score > rule.score_threshold
        });
    }
    picked
}

/// `N` neighbouring elements.
fn read<const N: usize>(x: &Input, start: usize) -> [f32; N] {
    let mut reals = [0.0; N];
    f64::load(x, start.into(), &mut reals);
    reals.map(|real| real as f32)
}

pub fn non_max_suppression(
    rule: &NonMaxSuppression,
    boxes: Input,
    scores: Input,
    outputs: &mut [Output],
) -> Result<()> {
    outputs.iter_mut().for_each(|output| output.bytes.fill(0));
    let (classes, count, mut found) = (scores.shape()[1], scores.shape()[2], 0);
    let corners = if rule.centered { Corners::around } else { Corners::between };
    for (row, scores) in scores.numbers::<f64>()?.chunks_exact(count.max(1)).enumerate() {
        let (image, class) = (row / classes, row % classes);
        let scores = scores.iter().map(|&score| score as f32);
        for picked in suppress(rule, scores, |index| corners(read(&boxes, (image * count + index) * 4))) {
            outputs[0].write(found * 3, &[image, class, picked.index].map(|index| index as i128));
            outputs[1].write(found, &[f64::from(picked.score)]);
            found += 1;
        }
    }
    (found..outputs[1].info.elements()).for_each(|row| outputs[1].write(row, &[0f64]));
    outputs[2].write(0, &[found as i128]);
    Ok(())
}

/// One image of a [`DetectionPostProcess`].
struct Image<'a> {
    settings: &'a DetectionPostProcess,
    inputs: [Input<'a>; 3],
    /// The rows of the encodings and the scores that belong to it.
    rows: std::ops::Range<usize>,
}

/// A class, and a box with its score for that.
type Detection = (usize, Candidate);

impl Image<'_> {
    fn corners(&self, anchor: usize) -> Corners {
        let [encodings, _, anchors] = &self.inputs;
        let encoding = read::<4>(encodings, (self.rows.start + anchor) * encodings.shape()[2]);
        let [dy, dx, dh, dw] =
            [0, 1, 2, 3].map(|i| f64::from(encoding[i]) / f64::from(self.settings.scales[i]));
        let [y, x, height, width] = read(anchors, anchor * 4).map(f64::from);
        Corners::around(
            [y + dy * height, x + dx * width, dh.exp() * height, dw.exp() * width].map(|x| x as f32),
        )
    }

    /// Where an anchor's scores start, after that of any background.
    fn first_score(&self, anchor: usize) -> usize {
        (self.rows.start + anchor + 1) * self.inputs[1].shape()[2] - self.settings.classes
    }

    fn score(&self, anchor: usize, class: usize) -> f32 {
        read::<1>(&self.inputs[1], self.first_score(anchor) + class)[0]
    }

    /// Searches the stored values, as widening all scores would take longer than the rest of the layer.
    fn best_score(&self, anchor: usize) -> f32 {
        let scores = self.inputs[1];
        with_element!(scores.info.dtype(), T => {
            let row = &scores.stored::<T>()[self.first_score(anchor)..][..self.settings.classes];
            let best = row.iter().fold(row[0], |best, &next| if next > best { next } else { best });
            read::<1>(&Input { bytes: bytemuck::bytes_of(&best), ..scores }, 0)[0]
        })
    }

    fn suppress(&self, limit: usize, score: impl Fn(usize) -> f32) -> Vec<Candidate> {
        let rule = NonMaxSuppression {
            max_per_class: limit,
            iou_threshold: self.settings.iou_threshold,
            score_threshold: self.settings.score_threshold.next_down(),
            soft_sigma: 0.0,
            centered: false,
        };
        suppress(&rule, (0..self.rows.len()).map(score), |anchor| self.corners(anchor))
    }

    fn best_of(mut detections: Vec<Detection>, count: usize) -> Vec<Detection> {
        detections.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
        detections.truncate(count);
        detections
    }

    fn by_class(&self) -> Vec<Detection> {
        let limit = self.settings.detections_per_class.min(self.settings.max_detections);
        let of_class = |class| {
            self.suppress(limit, |anchor| self.score(anchor, class))
                .into_iter()
                .map(move |picked| (class, picked))
        };
        Self::best_of((0..self.settings.classes).flat_map(of_class).collect(), self.settings.max_detections)
    }

    /// The best classes of each picked box.
    fn by_box(&self) -> Vec<Vec<Detection>> {
        let classes_of = |picked: Candidate| {
            let scored = |class| (class, Candidate { score: self.score(picked.index, class), ..picked });
            Self::best_of(
                (0..self.settings.classes).map(scored).collect(),
                self.settings.classes_per_detection,
            )
        };
        let picked = self.suppress(self.settings.max_detections, |anchor| self.best_score(anchor));
        picked.into_iter().map(classes_of).collect()
    }
}

pub fn post_process(settings: &DetectionPostProcess, inputs: [Input; 3], outputs: &mut [Output]) {
    outputs.iter_mut().for_each(|output| output.bytes.fill(0));
    let (anchors, rows) = (inputs[0].shape()[1], outputs[0].shape()[1]);
    for index in (0..inputs[0].shape()[0]).filter(|_| anchors > 0) {
        let image = Image { settings, inputs, rows: index * anchors..(index + 1) * anchors };
        let (groups, spacing) = if settings.regular {
            (image.by_class().into_iter().map(|detection| vec![detection]).collect(), 1)
        } else {
            (image.by_box(), settings.classes_per_detection)
        };
        for (position, group) in groups.iter().enumerate() {
            for (row, (class, Candidate { score, corners, .. })) in
                (index * rows + position * spacing..).zip(group)
            {
                outputs[0].stored()[row] = [corners.0, corners.1];
                outputs[1].stored()[row] = *class as f32;
                outputs[2].stored()[row] = *score;
            }
        }
        outputs[3].stored()[index] = groups.len() as f32;
    }
}
