//! TopK along the middle axis of `[outer, len, inner]`.
//!
//! | Step | When |
//! |---|---|
//! | A strip of columns is transposed, so that each becomes a row | If `inner` is more than 1 |
//! | Vectors narrow a row down to a [`Shortlist`] | If `k` is a small part of `len` |
//! | [`select`] orders what is left, and gives the positions | Always |
//! | The values are copied from those positions | Always |
//!
//! The shortlist is made from `f32`, whatever the type. Rounding to that may make different elements equal, but never
//! swaps two, so it can only lengthen the list.

mod select;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Operation};
use inferrite_core::layer::{Extreme, TopK};
use inferrite_core::{AxisSplit, DataType};
use inferrite_kernels::convert::{Encoding, convert};
use inferrite_kernels::reduce::Shortlist;
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Isa, MatMut, RegionSize};

use self::select::{Candidate, KeyOrder};
use super::encoding;
use super::workload::{LayerContext, LayerWorkload, OutputRegion, as_rows, for_each_region};
use crate::parallel::{Split, padded};
use crate::ranges::cut_into;

/// The most columns that are transposed at a time.
const STRIP: usize = 16;
/// The best of up to this many elements are selected where they lie, with no transpose and no shortlist.
const MAX_SCANNED_LEN: usize = 24;

pub(super) fn create(context: LayerContext, layer: &TopK, operation: &Operation<'_>) -> LayerWorkload {
    const CYCLES_PER_RESULT: usize = 50;

    let x = operation.input(0).info;
    let dims @ AxisSplit { outer, len, inner } = x.shape().around(layer.axis);
    let k = layer.k;
    let has_short_positions = u32::try_from(len).is_ok();
    let exact_up_to = match x.dtype() {
        DataType::F64 => f32::NEG_INFINITY,
        DataType::I32 | DataType::U32 | DataType::I64 | DataType::U64 => {
            ((1 << f32::MANTISSA_DIGITS) - 1) as f32
        }
        _ => f32::INFINITY,
    };
    let shortlist = Shortlist { k, greatest: layer.extreme == Extreme::Max, exact_up_to };
    let selector = Selector {
        isa: context.cpu.isa,
        k,
        dims,
        // Booleans are ordered as the bytes that they are.
        stored: encoding::plain(if x.dtype() == DataType::Bool { DataType::I8 } else { x.dtype() }),
        order: KeyOrder::new(x.dtype(), layer.extreme),
        shortlist: (has_short_positions && len / 2 >= shortlist.columns()).then_some(shortlist),
        has_narrow_candidates: has_short_positions && x.dtype().size() <= size_of::<u32>(),
    };

    // The outputs have `k` rows of `inner` results for each outer index.
    let rows = outer * k;
    let cycles = (rows * inner).saturating_mul(CYCLES_PER_RESULT).saturating_add(x.elements() / 2);
    let columns = context.items_per_task(outer * inner, cycles).next_multiple_of(STRIP).min(inner);
    let region =
        RegionSize { rows: context.items_per_task(outer, cycles) * k, columns: columns * size_of::<u64>() };
    let split =
        Split { scratch: selector.scratch_parts().iter().sum(), ..context.split_regions(region, cycles) }
            .within(rows, inner * size_of::<u64>());
    LayerWorkload::new("selection", operation, split.scratch_bytes(), move |buffers, executor| {
        let Buffers { inputs, outputs, scratch } = buffers;
        let [values, positions] = outputs else { unreachable!("TopK has two outputs") };
        for_each_region(&split, executor, as_rows(positions, rows), scratch, |region| {
            match (selector.stored.size(), selector.has_narrow_candidates) {
                (1, true) => selector.find_positions::<u8, u64>(inputs[0], region),
                (2, true) => selector.find_positions::<u16, u64>(inputs[0], region),
                (_, true) => selector.find_positions::<u32, u64>(inputs[0], region),
                (1, false) => selector.find_positions::<u8, u128>(inputs[0], region),
                (2, false) => selector.find_positions::<u16, u128>(inputs[0], region),
                (4, false) => selector.find_positions::<u32, u128>(inputs[0], region),
                (_, false) => selector.find_positions::<u64, u128>(inputs[0], region),
            }
        });
        let copy_values = match selector.stored.size() {
            1 => Selector::copy_values::<u8>,
            2 => Selector::copy_values::<u16>,
            4 => Selector::copy_values::<u32>,
            _ => Selector::copy_values::<u64>,
        };
        copy_values(&selector, inputs[0], cast_slice(positions), values);
        Ok(())
    })
}

/// Reduces `[outer, len, inner]` to `[outer, k, inner]`.
struct Selector {
    isa: Isa,
    k: usize,
    dims: AxisSplit,
    stored: Encoding,
    order: KeyOrder,
    shortlist: Option<Shortlist>,
    /// Whether keys and positions have at most 32 bits each.
    has_narrow_candidates: bool,
}

/// A thread's scratch for one row.
struct RowScratch<'a, C> {
    candidates: &'a mut [C],
    /// The row as `f32`, unless it is stored so.
    floats: &'a mut [u8],
    /// For the shortlist's own use, and for its result.
    maxima: &'a mut [f32],
    listed: &'a mut [u32],
}

impl Selector {
    /// The bytes of the transposed strip, and then of each field of a [`RowScratch`].
    fn scratch_parts(&self) -> [usize; 5] {
        let AxisSplit { len, inner, .. } = self.dims;
        let strip = if inner > 1 { STRIP.min(inner) * len * self.stored.size() } else { 0 };
        let candidates = select::buffer_len(self.k, len) * self.candidate_size();
        let listed = self.shortlist.map_or(0, |_| len * size_of::<u32>());
        let floats = if self.stored == Encoding::F32 { 0 } else { listed };
        let maxima = self.shortlist.map_or(0, |shortlist| shortlist.columns() * size_of::<f32>());
        [strip, candidates, floats, maxima, listed].map(padded)
    }

    fn candidate_size(&self) -> usize {
        if self.has_narrow_candidates { size_of::<u64>() } else { size_of::<u128>() }
    }

    /// Fills a region of the positions. It has `k` rows for each of some outer indices.
    fn find_positions<Bits: Pod + Into<u64>, C: Candidate>(&self, input: &[u8], region: OutputRegion<'_>) {
        let Self { isa, k, dims: AxisSplit { len, inner, .. }, .. } = *self;
        let size = size_of::<Bits>();
        let mut rest = region.scratch;
        let [strip, candidates, floats, maxima, listed] = self
            .scratch_parts()
            .map(|bytes| rest.split_off_mut(..bytes).expect("the scratch holds its parts"));
        let mut scratch = RowScratch::<C> {
            candidates: cast_slice_mut(candidates),
            floats,
            maxima: cast_slice_mut(maxima),
            listed: cast_slice_mut(listed),
        };

        let first = region.first_row / k * len * inner + region.first_byte / size_of::<u64>();
        let mut to = region.bytes.cast::<u64>();
        if len <= MAX_SCANNED_LEN {
            let input = cast_slice::<_, Bits>(input);
            for matrix in 0..to.rows() / k {
                for (column, top) in (first + matrix * len * inner..).take(to.columns()).enumerate() {
                    let candidate = |at: usize| C::new(self.order.key(input[top + at * inner].into()), at);
                    if k == 1 {
                        to.row(matrix)[column] = (0..len).map(candidate).fold(C::WORST, C::min).position();
                        continue;
                    }
                    let best = select::best((0..len).map(candidate), k, scratch.candidates);
                    for (rank, candidate) in best.iter().enumerate() {
                        to.row(matrix * k + rank)[column] = candidate.position();
                    }
                }
            }
            return;
        }
        for matrix in 0..to.rows() / k {
            for columns in cut_into(to.columns(), STRIP) {
                let mut rows = &input[(first + matrix * len * inner + columns.start) * size..];
                if inner > 1 {
                    transpose(isa, size, rows, inner * size, MatMut::new(strip, columns.len(), len * size));
                    rows = strip;
                }
                for (index, column) in columns.enumerate() {
                    let row = cast_slice::<_, Bits>(&rows[index * len * size..][..len * size]);
                    for (rank, candidate) in self.select(row, &mut scratch).iter().enumerate() {
                        to.row(matrix * k + rank)[column] = candidate.position();
                    }
                }
            }
        }
    }

    /// The best `k` of a row, in order.
    fn select<'a, Bits: Pod + Into<u64>, C: Candidate>(
        &self,
        row: &[Bits],
        scratch: &'a mut RowScratch<'_, C>,
    ) -> &'a [C] {
        let Self { isa, k, stored, order, .. } = *self;
        let candidate = |position: usize| C::new(order.key(row[position].into()), position);
        let Some(shortlist) = self.shortlist else {
            return select::best((0..row.len()).map(candidate), k, scratch.candidates);
        };
        let mut floats = cast_slice(row);
        if stored != Encoding::F32 {
            let converted = &mut scratch.floats[..row.len() * size_of::<f32>()];
            convert(isa, stored, floats, Encoding::F32, converted);
            floats = converted;
        }
        let count = shortlist.positions(isa, cast_slice(floats), scratch.maxima, scratch.listed);
        let listed = scratch.listed[..count].iter().map(|&position| candidate(position as usize));
        select::best(listed, k, scratch.candidates)
    }

    fn copy_values<Bits: Pod>(&self, input: &[u8], positions: &[u64], values: &mut [u8]) {
        let AxisSplit { len, inner, .. } = self.dims;
        if values.is_empty() {
            return;
        }
        let values = cast_slice_mut::<_, Bits>(values).chunks_exact_mut(self.k * inner);
        let matrices = cast_slice::<_, Bits>(input).chunks_exact(len * inner);
        for ((values, positions), matrix) in values.zip(positions.chunks_exact(self.k * inner)).zip(matrices)
        {
            let mut column = 0;
            for (value, &position) in values.iter_mut().zip(positions) {
                *value = matrix[position as usize * inner + column];
                column = if column + 1 == inner { 0 } else { column + 1 };
            }
        }
    }
}
