//! Non-maximum suppression: picks boxes in order of score, and drops those that overlap a picked one.
//!
//! Boxes and scores are compared in `f32`, as other engines do, so that a tie or a threshold falls the same way.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use inferrite_core::Result;
use inferrite_core::layer::{BoundingBox, NonMaxSuppression};

use crate::memory::try_collect;
use crate::tensor::{InputTensor, OutputTensor};

pub fn non_max_suppression(
    settings: &NonMaxSuppression,
    boxes: InputTensor,
    scores: InputTensor,
    [picked_indices, picked_scores, picked_count]: &mut [OutputTensor; 3],
) -> Result<()> {
    let [_, classes, boxes_per_image] = std::array::from_fn(|axis| scores.shape()[axis]);
    let mut count = 0;
    for (row, scores) in scores.read_all::<f64>()?.chunks_exact(boxes_per_image.max(1)).enumerate() {
        let image = row / classes;
        let class = row % classes;
        let bounds = |index: usize| settings.bounds(read_box(&boxes, (image * boxes_per_image + index) * 4));
        for picked in suppress(settings, scores, bounds)? {
            picked_indices.write(count * 3, &[image, class, picked.index].map(|index| index as i128));
            picked_scores.write(count, &[f64::from(picked.score)]);
            count += 1;
        }
    }
    picked_indices.stored::<i64>()[count * 3..].fill(0);
    // Scores may be quantized, and then zero is not stored as 0.
    (count..picked_scores.info.elements()).for_each(|row| picked_scores.write(row, &[0f64]));
    picked_count.write(0, &[count as i128]);
    Ok(())
}

/// The four consecutive elements from `start` on.
pub fn read_box(tensor: &InputTensor, start: usize) -> [f32; 4] {
    let mut reals = [0f64; 4];
    tensor.read(start, &mut reals);
    reals.map(|real| real as f32)
}

/// A box that has survived suppression.
#[derive(Clone, Copy)]
pub struct PickedBox {
    /// Its position among the scores.
    pub index: usize,
    /// Its score, which Soft-NMS may have lowered.
    pub score: f32,
    pub bounds: BoundingBox,
}

/// Picks among the boxes of one class, best first. `bounds` gives the box at an index of `scores`.
///
/// Scores only fall, so a box need not be compared with the picked ones until it is the best that is left. Most
/// never are, and their bounds are never decoded. A box whose score Soft-NMS lowers goes back into the queue.
pub fn suppress(
    settings: &NonMaxSuppression,
    scores: &[f64],
    bounds: impl Fn(usize) -> BoundingBox,
) -> Result<Vec<PickedBox>> {
    let candidates = scores.iter().enumerate().map(|(index, &score)| Candidate {
        score: score as f32,
        index,
        compared: 0,
    });
    let mut queue = BinaryHeap::from(try_collect(
        candidates.filter(|candidate| candidate.score > settings.score_threshold),
    )?);
    let mut picked: Vec<PickedBox> = Vec::new();
    while picked.len() < settings.max_per_class
        && let Some(Candidate { score, index, compared }) = queue.pop()
    {
        let candidate = PickedBox { index, score, bounds: bounds(index) };
        let Some(lowered) = score_after_overlaps(settings, candidate, &picked[compared..]) else { continue };
        if lowered == score {
            picked.push(candidate);
        } else if lowered > settings.score_threshold {
            queue.push(Candidate { score: lowered, index, compared: picked.len() });
        }
    }
    Ok(picked)
}

/// A box's score after it is compared with `better` ones, or `None` if it overlaps one of them too much.
fn score_after_overlaps(
    settings: &NonMaxSuppression,
    candidate: PickedBox,
    better: &[PickedBox],
) -> Option<f32> {
    let mut score = candidate.score;
    for other in better {
        score = settings.score_after(score, other.bounds.intersection_over_union(candidate.bounds))?;
    }
    Some(score)
}

/// A box in the queue. The greatest has the highest score, and of equal scores the lowest index.
struct Candidate {
    score: f32,
    index: usize,
    /// How many of the picked boxes its score already takes into account.
    compared: usize,
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score).then(Reverse(self.index).cmp(&Reverse(other.index)))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}
