//! The end of a single-shot detector. It decodes only the boxes that suppression asks for.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Executor, Operation};
use inferrite_core::layer::{BoundingBox, DetectionPostProcess};
use inferrite_kernels::MatMut;
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::quantize::ByteQuantization;

use super::Reals;
use super::picker::{Pick, Picker};
use super::queue::{Queue, entry};
use crate::layers::workload::{LayerContext, LayerWorkload, as_rows, for_each_region};
use crate::parallel::{Split, padded};

pub(in crate::layers) fn create(
    context: LayerContext,
    layer: DetectionPostProcess,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    let [batch, anchor_count, scored_classes] =
        std::array::from_fn(|axis| operation.input(1).info.shape()[axis]);
    if anchor_count == 0 {
        return Ok(LayerWorkload::zeros(operation));
    }
    let picker = Picker::new(context.cpu.isa, layer.suppression(), anchor_count);
    let split = if layer.regular {
        picker.split(context, layer.classes)
    } else {
        let cycles = anchor_count.saturating_mul(10 + scored_classes / 8);
        Split { scratch: scored_classes * size_of::<f32>(), ..context.split_rows(anchor_count, cycles) }
    };
    let detector = Detector {
        layer,
        encodings: Reals::of(context, operation.input(0))?,
        scores: Reals::of(context, operation.input(1))?,
        anchors: Reals::of(context, operation.input(2))?,
        anchor_count,
        encoding_len: operation.input(0).info.shape()[2],
        scored_classes,
        picker,
        split,
    };
    Ok(LayerWorkload::new("suppression", operation, detector.scratch_bytes(), move |buffers, executor| {
        let Buffers { inputs, outputs, scratch } = buffers;
        outputs.iter_mut().for_each(|output| output.fill(0));
        for image in 0..batch {
            let mut image = Image { detector: &detector, inputs, index: image, outputs };
            let count = match layer.regular {
                true => image.suppress_each_class(scratch, executor),
                false => image.suppress_once(scratch, executor),
            };
            cast_slice_mut(image.outputs[3])[image.index] = count as f32;
        }
        Ok(())
    }))
}

struct Detector {
    layer: DetectionPostProcess,
    encodings: Reals,
    scores: Reals,
    anchors: Reals,
    anchor_count: usize,
    /// The numbers in an anchor's encoding.
    encoding_len: usize,
    /// The number of classes, plus one if each anchor's scores start with the background's.
    scored_classes: usize,
    picker: Picker,
    /// Divides the classes if the layer is `regular`, and otherwise the anchors.
    split: Split,
}

impl Detector {
    /// The bytes of the picks of an image.
    fn pick_bytes(&self) -> usize {
        let rows = if self.layer.regular { self.layer.classes } else { 1 };
        rows * self.picker.row_len() * size_of::<Pick>()
    }

    fn scratch_bytes(&self) -> usize {
        let rest = match self.layer.regular {
            true => self.split.scratch_bytes().max(self.layer.classes * size_of::<u64>()),
            false => {
                let class_queue = self.layer.classes * (size_of::<u64>() + size_of::<f32>());
                padded(self.picker.scratch_bytes()) + self.split.scratch_bytes().max(class_queue)
            }
        };
        padded(self.pick_bytes()) + rest
    }
}

/// One image of a run.
struct Image<'a, 'b> {
    detector: &'a Detector,
    inputs: &'a [&'b [u8]],
    index: usize,
    outputs: &'a mut [&'b mut [u8]],
}

impl Image<'_, '_> {
    /// Where the score of an anchor's first class lies.
    fn first_score(&self, anchor: usize) -> usize {
        let Detector { anchor_count, scored_classes, layer, .. } = self.detector;
        (self.index * anchor_count + anchor + 1) * scored_classes - layer.classes
    }

    fn bounds(&self, anchor: usize) -> BoundingBox {
        let Detector { layer, encodings, anchors, anchor_count, encoding_len, .. } = self.detector;
        let encoding =
            encodings.read_box(self.inputs[0], (self.index * anchor_count + anchor) * encoding_len);
        layer.decode(encoding, anchors.read_box(self.inputs[2], 4 * anchor))
    }

    fn write_row(&mut self, row: usize, bounds: BoundingBox, class: usize, score: f32) {
        let layer = &self.detector.layer;
        let row = self.index * layer.max_detections * layer.classes_per_detection + row;
        cast_slice_mut(self.outputs[0])[row] = bounds.sides();
        cast_slice_mut(self.outputs[1])[row] = class as f32;
        cast_slice_mut(self.outputs[2])[row] = score;
    }

    /// Suppresses within each class, writes the best detections of all classes, and gives their number.
    fn suppress_each_class(&mut self, scratch: &mut [u8], executor: &dyn Executor) -> usize {
        let Detector { layer, picker, split, .. } = self.detector;
        let (picks, scratch) = scratch.split_at_mut(padded(self.detector.pick_bytes()));
        let picks = &mut picks[..self.detector.pick_bytes()];
        for_each_region(split, executor, as_rows(picks, layer.classes), scratch, |mut region| {
            let (scores, scratch) = picker.split_scratch(region.scratch);
            for row in 0..region.bytes.rows() {
                self.read_class(region.first_row + row, scratch, scores);
                picker.pick(
                    scores,
                    |anchor| self.bounds(anchor),
                    scratch,
                    cast_slice_mut(region.bytes.row(row)),
                );
            }
        });

        // Each class's picks are in order, so the queue needs only the best that each has left.
        let picks: &[Pick] = cast_slice(picks);
        let entry_at = |at: usize| Pick::listed_in(&picks[at..]).next().map(|pick| entry(pick.score, at));
        let entries = &mut cast_slice_mut(&mut scratch[..layer.classes * size_of::<u64>()]);
        let firsts = (0..layer.classes).filter_map(|class| entry_at(class * picker.row_len()));
        let len = entries.iter_mut().zip(firsts).map(|(slot, first)| *slot = first).count();
        let mut queue = Queue::new(&mut entries[..len]);
        let mut count = 0;
        while count < layer.max_detections
            && let Some((score, at)) = queue.best()
        {
            self.write_row(count, self.bounds(picks[at].index as usize), at / picker.row_len(), score);
            count += 1;
            match entry_at(at + 1) {
                Some(next) => queue.replace_best(next),
                None => queue.remove_best(),
            }
        }
        count
    }

    /// Every anchor's score for one class.
    fn read_class(&self, class: usize, scratch: &mut [u8], to: &mut [f32]) {
        let Reals { isa, encoding } = self.detector.scores;
        let size = encoding.size();
        let stride = (self.detector.scored_classes * size) as isize;
        let column = Strided { bytes: self.inputs[1], start: (self.first_score(0) + class) * size, stride };
        let stored = &mut scratch[..to.len() * size];
        copy::rows(isa, column, MatMut::new(stored, to.len(), size));
        convert(isa, encoding, stored, Encoding::F32, cast_slice_mut(to));
    }

    /// Suppresses by each anchor's best score, writes the best classes of each pick, and gives the number of picks.
    fn suppress_once(&mut self, scratch: &mut [u8], executor: &dyn Executor) -> usize {
        let Detector { layer, picker, split, scores, anchor_count, .. } = self.detector;
        let (picks, rest) = scratch.split_at_mut(padded(self.detector.pick_bytes()));
        let (picker_scratch, scratch) = rest.split_at_mut(padded(picker.scratch_bytes()));
        let (best_scores, picker_scratch) = picker.split_scratch(picker_scratch);
        let rows = as_rows(cast_slice_mut(best_scores), *anchor_count);
        for_each_region(split, executor, rows, scratch, |mut region| {
            let buffer = &mut cast_slice_mut(region.scratch)[..layer.classes];
            region
                .bytes
                .for_each_run(|to| self.find_best_scores(region.first_row, buffer, cast_slice_mut(to)));
        });
        let picks = cast_slice_mut(picks);
        picker.pick(best_scores, |anchor| self.bounds(anchor), picker_scratch, picks);

        let (entries, rest) = scratch.split_at_mut(layer.classes * size_of::<u64>());
        let entries: &mut [u64] = cast_slice_mut(entries);
        let buffer = cast_slice_mut(&mut rest[..layer.classes * size_of::<f32>()]);
        let mut count = 0;
        for anchor in Pick::listed_in(picks).map(|pick| pick.index as usize) {
            for (class, &score) in
                scores.read(self.inputs[1], self.first_score(anchor), buffer).iter().enumerate()
            {
                entries[class] = entry(score, class);
            }
            let bounds = self.bounds(anchor);
            for (rank, (score, class)) in Queue::new(entries).take(layer.classes_per_detection).enumerate() {
                self.write_row(count * layer.classes_per_detection + rank, bounds, class, score);
            }
            count += 1;
        }
        count
    }

    /// The best score of each anchor from `first_anchor` on. `buffer` has room for one anchor's.
    fn find_best_scores(&self, first_anchor: usize, buffer: &mut [f32], to: &mut [f32]) {
        let scores = self.detector.scores;
        for (anchor, best) in (first_anchor..).zip(to) {
            let start = self.first_score(anchor);
            *best = match scores.encoding {
                // Bytes are in the order of what they stand for, and four times as many fit a vector.
                Encoding::Quantized8(ByteQuantization { scale, zero_point, signed }) => {
                    let flip = if signed { 0x80 } else { 0 };
                    let greatest = greatest(&self.inputs[1][start..][..buffer.len()], 0, |byte| byte ^ flip);
                    (i32::from(greatest) - i32::from(flip) - zero_point) as f32 * scale
                }
                _ => greatest(scores.read(self.inputs[1], start, buffer), f32::NEG_INFINITY, |score| score),
            };
        }
    }
}

/// The greatest `key` of a row's elements that is not NaN, or else `least`, in a form that the compiler vectorises.
fn greatest<T: Copy + PartialOrd>(row: &[T], least: T, key: impl Fn(T) -> T) -> T {
    const LANES: usize = 16;

    let greater = |a: T, b: T| if b > a { b } else { a };
    let Some(last_start) = row.len().checked_sub(LANES) else {
        return row.iter().copied().map(key).fold(least, greater);
    };
    let mut lanes = [least; LANES];
    for chunk in 0..row.len().div_ceil(LANES) {
        // The last chunk overlaps the one before. Seeing an element twice is harmless.
        let chunk = &row[(chunk * LANES).min(last_start)..][..LANES];
        for at in 0..LANES {
            lanes[at] = greater(lanes[at], key(chunk[at]));
        }
    }
    lanes.into_iter().fold(least, greater)
}
