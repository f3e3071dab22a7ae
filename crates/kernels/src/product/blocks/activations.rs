//! Rounding rows of activations to bytes, a group at a time, as `inferrite_core::quantized::round_group` defines it.
//!
//! The rows of a tile are interleaved, so that its loop reads them from one place:
//!
//! ```text
//! units      │ unit 0 of row 0 │ unit 0 of row 1 │ ... │ unit 1 of row 0 │ ...
//! factors    │ group 0 of row 0 │ group 0 of row 1 │ ... │ group 1 of row 0 │ ...
//! ```

use bytemuck::{Pod, Zeroable};

use super::dot::{ByteDot, Operands};
use super::{BlockLayout, UNIT};

/// The most activations in a group.
const MAX_GROUP_SIZE: usize = 256;

/// What turns the integer sums of one group of one row into floats. It allows for the instruction's [`Operands`].
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct GroupFactors {
    /// What the sums start from.
    pub start: i32,
    /// What a sum gains for each step of its column's offset.
    pub per_offset: f32,
    /// What a sum is then multiplied by, apart from its column's scale.
    pub scale: f32,
}

/// The rounded activations of one or more tiles of `ROWS` rows.
pub(super) struct RoundedRows<'a, const ROWS: usize> {
    pub units: &'a mut [[[i8; UNIT]; ROWS]],
    pub factors: &'a mut [[GroupFactors; ROWS]],
}

impl<'a, const ROWS: usize> RoundedRows<'a, ROWS> {
    /// The memory for this many rows, in whole tiles and whole cache lines.
    pub fn bytes(layout: &BlockLayout, rows: usize) -> usize {
        let row_bytes = layout.padded_depth() + layout.groups() * size_of::<GroupFactors>();
        (rows.next_multiple_of(ROWS) * row_bytes).next_multiple_of(64)
    }

    /// Rounds `rows` into the start of `scratch`. The last tile is filled up with rows of zeros.
    #[inline(always)]
    pub fn new<D: ByteDot>(layout: &BlockLayout, rows: &[f32], scratch: &'a mut [u8]) -> Self {
        let (groups, units_per_group) = (layout.groups(), layout.group_size / UNIT);
        let count = rows.len() / layout.depth;
        let padded_rows = count.next_multiple_of(ROWS);
        let (units, rest) = scratch.split_at_mut(padded_rows * layout.padded_depth());
        let factors = &mut rest[..padded_rows * groups * size_of::<GroupFactors>()];
        let rounded = Self {
            units: bytemuck::cast_slice_mut(units).as_chunks_mut().0,
            factors: bytemuck::cast_slice_mut(factors).as_chunks_mut().0,
        };
        if count < padded_rows {
            rounded.units[count / ROWS * groups * units_per_group..].as_flattened_mut().fill([0; UNIT]);
            rounded.factors[count / ROWS * groups..].as_flattened_mut().fill(GroupFactors::default());
        }

        let operands = D::operands(layout.bits);
        for (r, row) in rows.chunks_exact(layout.depth).enumerate() {
            let first_group = r / ROWS * groups;
            let units = rounded.units[first_group * units_per_group..].chunks_exact_mut(units_per_group);
            let factors = &mut rounded.factors[first_group..];
            for ((group, units), factors) in row.chunks(layout.group_size).zip(units).zip(factors) {
                factors[r % ROWS] = if group.len() == layout.group_size {
                    round_group::<D, ROWS>(group, operands, units, r % ROWS)
                } else {
                    let mut padded = [0.0; MAX_GROUP_SIZE];
                    padded[..group.len()].copy_from_slice(group);
                    round_group::<D, ROWS>(&padded[..layout.group_size], operands, units, r % ROWS)
                };
            }
        }
        rounded
    }
}

/// Rounds one group into one row of a tile's `units`.
#[inline(always)]
fn round_group<D: ByteDot, const ROWS: usize>(
    group: &[f32],
    Operands { gain, shift }: Operands,
    units: &mut [[[i8; UNIT]; ROWS]],
    row: usize,
) -> GroupFactors {
    /// Adding this rounds a small float to a whole number, which is then the lowest bits of the sum.
    const ROUNDER: f32 = (3 << 22) as f32;

    // The loops have a variable for each place in a unit, so that the compiler vectorises them across those.
    // Magnitudes are compared as integers, among which the infinities and NaN are the greatest.
    let group = group.as_chunks::<UNIT>().0;
    let mut magnitudes = [0; UNIT];
    for unit in group {
        for (greatest, x) in magnitudes.iter_mut().zip(unit) {
            *greatest = (x.to_bits() as i32 & i32::MAX).max(*greatest);
        }
    }
    let greatest = f32::from_bits(magnitudes.into_iter().fold(0, i32::max) as u32);
    let step = (greatest * (1.0 / 127.0)).max(f32::MIN_POSITIVE);
    let steps_per_unit = 1.0 / step;

    let mut sums = [0i32; UNIT];
    for (unit, tile_unit) in group.iter().zip(units) {
        let mut bytes = [0; UNIT];
        for ((byte, sum), x) in bytes.iter_mut().zip(&mut sums).zip(unit) {
            let steps = (x * steps_per_unit + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
            *byte = steps as i8;
            *sum = sum.wrapping_add(steps);
        }
        D::place(tile_unit, row, bytes);
    }
    let sum = sums.into_iter().fold(0, i32::wrapping_add);

    let step = match greatest {
        // The least step would make subnormal products, which some cores take a hundred cycles for.
        0.0 => 0.0,
        _ if greatest.is_finite() => step,
        _ => f32::NAN,
    };
    GroupFactors {
        start: sum.wrapping_mul(-shift),
        per_offset: sum.wrapping_mul(-gain) as f32,
        scale: step * (1.0 / gain as f32),
    }
}
