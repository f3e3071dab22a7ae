//! Non-maximum suppression among the boxes of one class.
//!
//! The boxes whose scores pass the threshold wait in a queue. Scores only fall, so a box is read, and compared with
//! the picked ones, only when it is the best that is left. A vector test finds the few picked boxes that it meets.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use inferrite_core::layer::{BoundingBox, NonMaxSuppression};
use inferrite_kernels::Isa;
use inferrite_kernels::boxes::{self, BoxGroup, GROUP_LEN};

use super::queue::{Queue, entry};
use crate::layers::workload::LayerContext;
use crate::parallel::{Split, padded};
use crate::ranges::cut_at_multiples;

/// A box that has survived suppression.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pick {
    /// Its position among the scores.
    pub index: u32,
    /// Its score, which Soft-NMS may have lowered.
    pub score: f32,
}

impl Pick {
    /// Follows the last pick of a row.
    const END: Self = Self { index: u32::MAX, score: 0.0 };

    /// The picks in a row that [`Picker::pick`] has written.
    pub fn listed_in(row: &[Self]) -> impl Iterator<Item = &Self> {
        row.iter().take_while(|pick| pick.index != Self::END.index)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Picker {
    isa: Isa,
    rule: NonMaxSuppression,
    /// How many boxes there are.
    boxes: usize,
    /// The most that are picked.
    limit: usize,
}

impl Picker {
    pub fn new(isa: Isa, rule: NonMaxSuppression, boxes: usize) -> Self {
        Self { isa, rule, boxes, limit: rule.max_per_class.min(boxes) }
    }

    /// The length of a row of picks.
    pub fn row_len(&self) -> usize {
        self.limit + 1
    }

    /// The bytes of a 32-bit number for each box.
    fn list_bytes(&self) -> usize {
        padded(self.boxes * size_of::<u32>())
    }

    /// A thread's scratch holds the scores, the queue, a count for each box, and the picked boxes.
    pub fn scratch_bytes(&self) -> usize {
        4 * self.list_bytes() + self.limit.div_ceil(GROUP_LEN) * size_of::<BoxGroup>()
    }

    /// Divides this many rows of scores between threads.
    pub fn split(&self, context: LayerContext, rows: usize) -> Split {
        // Most scores are only scanned.
        let cycles = rows.saturating_mul(self.boxes / 2 + 100);
        Split { scratch: self.scratch_bytes(), ..context.split_rows(rows, cycles) }
    }

    /// Divides a thread's scratch into room for a row of scores, and the scratch of [`Self::pick`].
    pub fn split_scratch<'a>(&self, scratch: &'a mut [u8]) -> (&'a mut [f32], &'a mut [u8]) {
        let (scores, rest) = scratch[..self.scratch_bytes()].split_at_mut(self.list_bytes());
        (&mut cast_slice_mut(scores)[..self.boxes], rest)
    }

    /// Fills a row of picks, from the best. `bounds` gives the box at a position of `scores`.
    pub fn pick(
        &self,
        scores: &[f32],
        bounds: impl Fn(usize) -> BoundingBox,
        scratch: &mut [u8],
        picks: &mut [Pick],
    ) {
        let (entries, rest) = scratch.split_at_mut(2 * self.list_bytes());
        let (list, picked) = rest.split_at_mut(self.list_bytes());
        let (list, picked): (&mut [u32], &mut [BoxGroup]) = (cast_slice_mut(list), cast_slice_mut(picked));

        let candidates = boxes::above(self.isa, scores, self.rule.score_threshold, list);
        let entries = &mut cast_slice_mut(entries)[..candidates];
        for (slot, &index) in entries.iter_mut().zip(&*list) {
            *slot = entry(scores[index as usize], index as usize);
        }
        let mut queue = Queue::new(entries);
        // How many picked boxes each score takes into account. Only Soft-NMS looks at a box more than once.
        let compared = list;
        let is_soft = self.rule.soft_sigma != 0.0;
        if is_soft {
            compared.fill(0);
        }

        let mut count = 0;
        while count < self.limit
            && let Some((score, index)) = queue.best()
        {
            let sides = bounds(index).sides();
            let first_unseen = if is_soft { compared[index] as usize } else { 0 };
            match self.score_after(score, sides, picked, first_unseen..count) {
                Some(left) if left == score => {
                    for (list, side) in picked[count / GROUP_LEN].iter_mut().zip(sides) {
                        list[count % GROUP_LEN] = side;
                    }
                    picks[count] = Pick { index: index as u32, score };
                    count += 1;
                    queue.remove_best();
                }
                Some(left) if left > self.rule.score_threshold => {
                    compared[index] = count as u32;
                    queue.replace_best(entry(left, index));
                }
                _ => queue.remove_best(),
            }
        }
        picks[count] = Pick::END;
    }

    /// A box's score after it is compared with some of the picked ones, or `None` if one of them suppresses it.
    fn score_after(
        &self,
        mut score: f32,
        sides: [f32; 4],
        picked: &[BoxGroup],
        others: Range<usize>,
    ) -> Option<f32> {
        let bounding_box = |[top, left, bottom, right]: [f32; 4]| BoundingBox { top, left, bottom, right };
        // Under a negative threshold, even boxes that are apart suppress each other.
        let regardless = if self.rule.iou_threshold < 0.0 { u32::MAX } else { 0 };
        for part in cut_at_multiples(others, GROUP_LEN) {
            let group = &picked[part.start / GROUP_LEN];
            let wanted = u32::MAX >> (GROUP_LEN - part.len()) << (part.start % GROUP_LEN);
            let mut met = (boxes::meeting(self.isa, group, &sides) | regardless) & wanted;
            while met != 0 {
                let other = bounding_box(group.each_ref().map(|list| list[met.trailing_zeros() as usize]));
                score = self.rule.score_after(score, other.intersection_over_union(bounding_box(sides)))?;
                met &= met - 1;
            }
        }
        Some(score)
    }
}
