//! The coordinates of the elements that are not zero.
//!
//! A first pass makes a bit for each element. A second divides the output's rows between the threads, each of which
//! counts bits to find the element that its first row is for.

use std::ops::BitAnd;

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned};
use inferrite_core::backend::{Buffers, Operation};
use inferrite_core::{Shape, TensorInfo};

use super::workload::{LayerContext, LayerWorkload, as_rows, for_each_region};
use crate::parallel::padded;
use crate::ranges::divide;

/// The elements that one word has bits for.
const WORD_BITS: usize = u64::BITS as usize;

pub(super) fn create(context: LayerContext, operation: &Operation<'_>) -> LayerWorkload {
    let x = operation.input(0).info;
    let (dims, elements) = (x.shape().to_vec(), x.elements());
    if elements == 0 {
        return LayerWorkload::zeros(operation);
    }
    let zero = Zero::of(x);
    let words = elements.div_ceil(WORD_BITS);
    let marking = context.split_rows(words, elements / 4 + context.cycles_to_move(x.byte_len()));
    let listing =
        context.split_rows(elements, context.cycles_to_move(4 * operation.output().info.byte_len()));

    let word_bytes = words * size_of::<u64>();
    LayerWorkload::new("bit scan", operation, padded(word_bytes), move |buffers, executor| {
        let Buffers { inputs, outputs, scratch } = buffers;
        let marks = &mut scratch[..word_bytes];
        for_each_region(&marking, executor, as_rows(marks, words), &mut [], |mut region| {
            let from = &inputs[0][region.first_row * WORD_BITS * zero.size..];
            region.bytes.for_each_run(|to| zero.mark_others(from, cast_slice_mut(to)));
        });
        let marks: &[u64] = cast_slice(marks);
        let count: usize = marks.iter().map(|word| word.count_ones() as usize).sum();
        outputs[1].copy_from_slice(&(count as i64).to_ne_bytes());

        for_each_region(&listing, executor, as_rows(outputs[0], elements), &mut [], |mut region| {
            let found = count.saturating_sub(region.first_row).min(region.bytes.rows());
            region.bytes.for_each_run(|to| {
                let (rows, unused) = cast_slice_mut(to).split_at_mut(found * dims.len());
                list(marks, region.first_row, &dims, rows);
                unused.fill(0);
            });
        });
        Ok(())
    })
}

/// How a type stores zero.
#[derive(Clone, Copy)]
struct Zero {
    /// The bytes in an element.
    size: usize,
    /// The bits that matter: all but a float's sign.
    mask: u64,
    /// What those are.
    bits: u64,
}

impl Zero {
    fn of(x: &TensorInfo) -> Self {
        let size = x.dtype().size();
        let mask = if x.dtype().is_float() { !(1 << (8 * size - 1)) } else { u64::MAX };
        let zero_point = x.quantization().map_or(0, |quantization| quantization.zero_point(0));
        Self { size, mask, bits: i64::from(zero_point) as u64 }
    }

    /// Sets a bit for each element that is not zero, as far as `to` has room.
    fn mark_others(self, from: &[u8], to: &mut [u64]) {
        match self.size {
            1 => mark(from, self.mask as u8, self.bits as u8, to),
            2 => mark(cast_slice(from), self.mask as u16, self.bits as u16, to),
            4 => mark(cast_slice(from), self.mask as u32, self.bits as u32, to),
            _ => mark(cast_slice(from), self.mask, self.bits, to),
        }
    }
}

fn mark<T: Pod + PartialEq + BitAnd<Output = T>>(from: &[T], mask: T, zero: T, to: &mut [u64]) {
    /// Multiplying by this moves the lowest bit of each of eight bytes into the highest byte.
    const GATHER_BITS: u64 = 0x0102_0408_1020_4080;

    for (word, elements) in to.iter_mut().zip(from.chunks(WORD_BITS)) {
        // The compiler vectorises comparisons that give bytes, and not those that give bits.
        let mut flags = [0u8; WORD_BITS];
        flags.iter_mut().zip(elements).for_each(|(flag, &element)| *flag = u8::from(element & mask != zero));
        let bits = |eight: &[u8]| u64::from_le(pod_read_unaligned(eight)).wrapping_mul(GATHER_BITS) >> 56;
        *word = flags.chunks_exact(8).rfold(0, |word, eight| word << 8 | bits(eight));
    }
}

/// Fills `to` with the coordinates of the marked elements, after skipping the first `skipped` of them.
fn list(marks: &[u64], skipped: usize, dims: &[usize], to: &mut [i64]) {
    match dims.len() {
        _ if to.is_empty() => {}
        1 => list_for_rank::<1>(marks, skipped, dims, to),
        2 => list_for_rank::<2>(marks, skipped, dims, to),
        3 => list_for_rank::<3>(marks, skipped, dims, to),
        4 => list_for_rank::<4>(marks, skipped, dims, to),
        _ => list_for_rank::<{ Shape::MAX_RANK }>(marks, skipped, dims, to),
    }
}

/// [`list`] for a rank of `RANK`, or for any rank if that is the greatest.
fn list_for_rank<const RANK: usize>(marks: &[u64], mut skipped: usize, dims: &[usize], to: &mut [i64]) {
    let rank = if RANK == Shape::MAX_RANK { dims.len() } else { RANK };
    let dims = &dims[..rank];
    let mut rows = to.chunks_exact_mut(rank);
    let (mut coordinates, mut offset) = ([0; RANK], 0);
    for (index, mut word) in marks.iter().copied().enumerate() {
        if skipped > 0 && skipped >= word.count_ones() as usize {
            skipped -= word.count_ones() as usize;
            continue;
        }
        (0..std::mem::take(&mut skipped)).for_each(|_| word &= word - 1);
        while word != 0 {
            let Some(row) = rows.next() else { return };
            let next = index * WORD_BITS + word.trailing_zeros() as usize;
            word &= word - 1;
            // The coordinates are the digits of the offset, and move on from the last element's with a carry.
            let mut carry = next - std::mem::replace(&mut offset, next);
            for axis in (0..rank).rev() {
                (carry, coordinates[axis]) = divide(coordinates[axis] + carry, dims[axis]);
                row[axis] = coordinates[axis] as i64;
            }
        }
    }
}
