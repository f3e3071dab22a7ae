//! The layers that pick boxes: `NonMaxSuppression` here, and `DetectionPostProcess` in [`post_process`].
//!
//! A [`Picker`] suppresses among the boxes of one class, and threads divide the classes. Each class writes its
//! picks to a row of the scratch, from which one thread then makes the outputs.

mod picker;
pub(super) mod post_process;
mod queue;

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use inferrite_core::Result;
use inferrite_core::backend::{Buffers, Operand, Operation, Unsupported};
use inferrite_core::layer::NonMaxSuppression;
use inferrite_kernels::Isa;
use inferrite_kernels::convert::{Encoding, convert};

use self::picker::{Pick, Picker};
use super::encoding::{self, EncodedElement};
use super::workload::{LayerContext, LayerWorkload, as_rows, fill_with, for_each_region};
use crate::parallel::padded;

pub(crate) fn check(operation: &Operation<'_>) -> Result<(), Unsupported> {
    /// Keeps the positions of scores and of picks within `u32`.
    const LIMIT: usize = i32::MAX as usize;

    let value = operation.input(1).info.elements();
    if value > LIMIT {
        return Err(Unsupported::Limit { what: "the number of scores", value, limit: LIMIT });
    }
    operation.inputs.iter().flatten().try_for_each(|input| encoding::of(input.info).map(drop))
}

/// Reads the numbers of a tensor as `f32`, in which boxes and scores of every type are compared.
#[derive(Clone, Copy)]
struct Reals {
    isa: Isa,
    encoding: Encoding,
}

impl Reals {
    fn of(context: LayerContext, operand: Operand<'_>) -> Result<Self> {
        Ok(Self { isa: context.cpu.isa, encoding: encoding::of(operand.info)? })
    }

    /// As many numbers as `buffer` holds, from `start` on. They are put there only if they need converting.
    fn read<'a>(self, tensor: &'a [u8], start: usize, buffer: &'a mut [f32]) -> &'a [f32] {
        let size = self.encoding.size();
        let stored = &tensor[start * size..][..buffer.len() * size];
        encoding::as_floats(self.isa, self.encoding, stored, buffer)
    }

    fn read_box(self, tensor: &[u8], start: usize) -> [f32; 4] {
        let mut buffer = [0.0; 4];
        let numbers = self.read(tensor, start, &mut buffer);
        std::array::from_fn(|index| numbers[index])
    }
}

pub(super) fn suppression(
    context: LayerContext,
    layer: NonMaxSuppression,
    operation: &Operation<'_>,
) -> Result<LayerWorkload> {
    let (boxes, scores) = (Reals::of(context, operation.input(0))?, Reals::of(context, operation.input(1))?);
    let [batch, classes, count] = std::array::from_fn(|axis| operation.input(1).info.shape()[axis]);
    let picker = Picker::new(context.cpu.isa, layer, count);
    let score_encoding = encoding::of(operation.outputs[1].info)?;
    let (isa, zero_score) = (context.cpu.isa, EncodedElement::new(0.0, score_encoding));

    if operation.output().info.elements() == 0 {
        return Ok(LayerWorkload::zeros(operation));
    }
    // A row of scores, and of picks, for each class of each image.
    let rows = batch * classes;
    let split = picker.split(context, rows);
    let pick_bytes = rows * picker.row_len() * size_of::<Pick>();
    let scratch_bytes = padded(pick_bytes) + split.scratch_bytes();
    Ok(LayerWorkload::new("suppression", operation, scratch_bytes, move |buffers, executor| {
        let Buffers { inputs, outputs, scratch } = buffers;
        let (picks, scratch) = scratch.split_at_mut(padded(pick_bytes));
        let picks = &mut picks[..pick_bytes];
        for_each_region(&split, executor, as_rows(picks, rows), scratch, |mut region| {
            let (buffer, scratch) = picker.split_scratch(region.scratch);
            for index in 0..region.bytes.rows() {
                let row = region.first_row + index;
                let first_box = row / classes * count;
                let bounds = |index| layer.bounds(boxes.read_box(inputs[0], 4 * (first_box + index)));
                let scores = scores.read(inputs[1], row * count, buffer);
                picker.pick(scores, bounds, scratch, cast_slice_mut(region.bytes.row(index)));
            }
        });

        let mut picked = 0;
        for (row, picks) in cast_slice(picks).chunks_exact(picker.row_len()).enumerate() {
            for pick in Pick::listed_in(picks) {
                let indices = [row / classes, row % classes, pick.index as usize];
                cast_slice_mut(outputs[0])[picked] = indices.map(|index| index as i64);
                let score = &mut outputs[1][picked * score_encoding.size()..][..score_encoding.size()];
                convert(isa, Encoding::F32, bytes_of(&pick.score), score_encoding, score);
                picked += 1;
            }
        }
        outputs[0][picked * size_of::<[i64; 3]>()..].fill(0);
        fill_with(isa, zero_score, &mut outputs[1][picked * score_encoding.size()..]);
        outputs[2].copy_from_slice(bytes_of(&(picked as i64)));
        Ok(())
    }))
}
