//! Choosing among overlapping boxes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use inferrite_core::layer::{DetectionPostProcess, NonMaxSuppression};
use inferrite_core::{Element, Result, with_element};

use crate::number::Number;
use crate::operand::{Input, Output, listed, zeros};
use crate::walk::Run;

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
///
/// Scores only fall, so a box need not meet the picked ones until it is the best that is left. Most never do.
fn suppress(
    rule: &NonMaxSuppression,
    scores: &[f64],
    corners: impl Fn(usize) -> Corners,
) -> Result<Vec<Candidate>> {
    // A float's bits, turned so that they order as it does. Doing it again turns them back.
    let ordered = |bits: i32| if bits < 0 { bits ^ i32::MAX } else { bits };
    let entry = |score: f32, index: usize, met: usize| {
        (score > rule.score_threshold).then(|| (ordered(score.to_bits() as i32), Reverse(index), met))
    };
    let entries = scores.iter().enumerate().filter_map(|(index, &score)| entry(score as f32, index, 0));
    let mut left = BinaryHeap::from(listed(entries)?);
    let mut picked: Vec<Candidate> = Vec::new();
    while picked.len() < rule.max_per_class
        && let Some((key, Reverse(index), met)) = left.pop()
    {
        let (score, corners) = (f32::from_bits(ordered(key) as u32), corners(index));
        let mut overlaps = picked[met..].iter().map(|better| better.corners.overlap(corners));
        let lowered = overlaps.try_fold(score, |score, overlap| match rule.soft_sigma {
            _ if overlap > rule.iou_threshold => None,
            0.0 => Some(score),
            sigma => Some(score * (-0.5 * overlap * overlap / sigma).exp()),
        });
        match lowered {
            Some(lowered) if lowered == score => picked.push(Candidate { index, score, corners }),
            _ => left.extend(lowered.and_then(|lowered| entry(lowered, index, picked.len()))),
        }
    }
    Ok(picked)
}

/// The greatest of each row's last `len` elements, of which there is at least one.
fn row_maxima<T: Element>(rows: &[T], width: usize, len: usize) -> Result<Vec<T>> {
    const LANES: usize = 16;

    let greater = |a: T, b: T| if b > a { b } else { a };
    let maximum = |row: &[T]| {
        // Meeting an element twice does no harm, so the last lanes also cover what the whole chunks leave.
        let Some(mut lanes) = row.last_chunk::<LANES>().copied() else {
            return row.iter().copied().fold(row[0], greater);
        };
        for chunk in row.as_chunks::<LANES>().0 {
            lanes.iter_mut().zip(chunk).for_each(|(lane, &next)| *lane = greater(*lane, next));
        }
        lanes.into_iter().fold(row[0], greater)
    };
    listed(rows.chunks_exact(width).map(|row| maximum(&row[width - len..])))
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
        for picked in suppress(rule, scores, |index| corners(read(&boxes, (image * count + index) * 4)))? {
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

    /// The first `count` of the scores that lie `step` apart, from that of an anchor and a class.
    fn scores(&self, [anchor, class]: [usize; 2], step: usize, count: usize) -> Result<Vec<f64>> {
        let (scores, mut reals) = (&self.inputs[1], zeros(count)?);
        let start = (self.rows.start + anchor + 1) * scores.shape()[2] - self.settings.classes + class;
        f64::load(scores, Run { start, step: step as isize }, &mut reals);
        Ok(reals)
    }

    /// Searches the stored values, as widening all scores would take longer than the rest of the layer.
    fn best_scores(&self) -> Result<Vec<f64>> {
        let (scores, mut reals) = (self.inputs[1], zeros(self.rows.len())?);
        let width = scores.shape()[2];
        with_element!(scores.info.dtype(), T => {
            let rows = &scores.stored::<T>()[self.rows.start * width..self.rows.end * width];
            let best = row_maxima(rows, width, self.settings.classes)?;
            f64::load(&Input { bytes: bytemuck::cast_slice(&best), ..scores }, 0.into(), &mut reals);
        });
        Ok(reals)
    }

    fn suppress(&self, limit: usize, scores: &[f64]) -> Result<Vec<Candidate>> {
        let rule = NonMaxSuppression {
            max_per_class: limit,
            iou_threshold: self.settings.iou_threshold,
            score_threshold: self.settings.score_threshold.next_down(),
            soft_sigma: 0.0,
            centered: false,
        };
        suppress(&rule, scores, |anchor| self.corners(anchor))
    }

    fn best_of(mut detections: Vec<Detection>, count: usize) -> Vec<Detection> {
        detections.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
        detections.truncate(count);
        detections
    }

    fn by_class(&self) -> Result<Vec<Detection>> {
        let (limit, most) = (self.settings.detections_per_class, self.settings.max_detections);
        (0..self.settings.classes).try_fold(Vec::new(), |mut best, class| {
            let scores = self.scores([0, class], self.inputs[1].shape()[2], self.rows.len())?;
            best.extend(self.suppress(limit.min(most), &scores)?.into_iter().map(|picked| (class, picked)));
            Ok(Self::best_of(best, most))
        })
    }

    /// The best classes of each picked box.
    fn by_box(&self) -> Result<Vec<Vec<Detection>>> {
        let classes_of = |picked: Candidate| {
            let scores = self.scores([picked.index, 0], 1, self.settings.classes)?.into_iter();
            let scored = scores.map(|score| Candidate { score: score as f32, ..picked });
            listed(
                Self::best_of(listed(scored.enumerate())?, self.settings.classes_per_detection)
                    .iter()
                    .copied(),
            )
        };
        self.suppress(self.settings.max_detections, &self.best_scores()?)?
            .into_iter()
            .map(classes_of)
            .collect()
    }
}

pub fn post_process(
    settings: &DetectionPostProcess,
    inputs: [Input; 3],
    outputs: &mut [Output],
) -> Result<()> {
    outputs.iter_mut().for_each(|output| output.bytes.fill(0));
    let (anchors, rows) = (inputs[0].shape()[1], outputs[0].shape()[1]);
    for index in (0..inputs[0].shape()[0]).filter(|_| anchors > 0) {
        let image = Image { settings, inputs, rows: index * anchors..(index + 1) * anchors };
        let (groups, spacing) = if settings.regular {
            (image.by_class()?.into_iter().map(|detection| vec![detection]).collect(), 1)
        } else {
            (image.by_box()?, settings.classes_per_detection)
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
    Ok(())
}
