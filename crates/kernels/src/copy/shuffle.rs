//! Copies several short rows with one load, one shuffle of bytes and one store.
//!
//! ```text
//!   from    r g b r g b r g b r g b r g b r        Reversing the channels of five pixels.
//!   table   2 1 0 5 4 3 8 7 6 …
//!   to      b g r b g r b g r b g r b g r ?        The next store starts at the `?`.
//! ```

use super::Strided;
use crate::{Isa, MatMut};

/// The bytes that every tier's shuffle can choose among.
const VECTOR: usize = 16;
/// Fewer runs in all do not repay making the table.
const MIN_RUNS: usize = 128;

/// Does the leading rows of [`pattern`](super::pattern), and says how many: none unless they are short, adjoin, and
/// come from close together. It may write anything to the rows after those.
#[inline]
pub(super) fn leading_rows(
    isa: Isa,
    from: Strided<'_>,
    offsets: &[usize],
    width: usize,
    to: MatMut<'_, u8>,
) -> usize {
    // SSE2 has no shuffle of bytes.
    let has_shuffle = cfg!(target_arch = "aarch64") || isa != Isa::BASELINE;
    let may_fit = to.columns() <= VECTOR && (offsets.len() > 1 || from.stride.unsigned_abs() < VECTOR);
    if !(has_shuffle && may_fit && to.rows() * offsets.len() >= MIN_RUNS) {
        return 0;
    }
    let Some(to) = to.into_dense() else { return 0 };
    let Some(steps) = Steps::new(from, offsets, width, to.len()) else { return 0 };
    // SAFETY: the tier has the instruction, and the steps were made for these two slices.
    unsafe { shuffle(&steps, from.bytes, to) };
    steps.count * steps.rows
}

/// A series of shuffles, whose vectors all lie within their slices.
struct Steps {
    count: usize,
    /// The rows that one step copies.
    rows: usize,
    /// For each byte that is stored, its place among those that were loaded.
    table: [u8; VECTOR],
    first_load: usize,
    load_stride: isize,
    store_stride: usize,
}

impl Steps {
    /// `None` unless a vector holds several runs.
    fn new(from: Strided<'_>, offsets: &[usize], width: usize, output_bytes: usize) -> Option<Self> {
        let row_bytes = offsets.len() * width;
        let spare = VECTOR.checked_sub(offsets.iter().max()? + width)?;
        let distance = from.stride.unsigned_abs();
        let rows = (VECTOR / row_bytes).min(1 + spare.checked_div(distance).unwrap_or(VECTOR));
        if rows * offsets.len() < 2 {
            return None;
        }

        // A step's first row lies at the start of its vector, or at the end if the rows go backwards.
        let lead = if from.stride < 0 { spare } else { 0 };
        let mut table = [0; VECTOR];
        for (row, entries) in table.chunks_exact_mut(row_bytes).take(rows).enumerate() {
            let start = lead.wrapping_add_signed(row as isize * from.stride);
            for (run, offset) in entries.chunks_exact_mut(width).zip(offsets) {
                for (byte, entry) in run.iter_mut().enumerate() {
                    *entry = (start + offset + byte) as u8;
                }
            }
        }

        let first_load = from.start.checked_sub(lead)?;
        let room_after = from.bytes.len().checked_sub(first_load + VECTOR)?;
        let room = if from.stride < 0 { first_load } else { room_after };
        let further_loads = room.checked_div(rows * distance).unwrap_or(usize::MAX);
        let store_stride = rows * row_bytes;
        let further_stores = output_bytes.checked_sub(VECTOR)? / store_stride;
        let load_stride = rows as isize * from.stride;
        Some(Self {
            count: 1 + further_loads.min(further_stores),
            rows,
            table,
            first_load,
            load_stride,
            store_stride,
        })
    }

    /// # Safety
    /// The steps must have been made for these slices.
    #[inline(always)]
    unsafe fn run(&self, from: &[u8], to: &mut [u8], shuffle: impl Fn([u8; VECTOR]) -> [u8; VECTOR]) {
        let Self { count, first_load, load_stride, store_stride, .. } = *self;
        for step in 0..count {
            // SAFETY: `count` ends the series before a vector leaves either slice.
            unsafe {
                let loaded = from.as_ptr().add(first_load).offset(step as isize * load_stride);
                let stored = to.as_mut_ptr().add(step * store_stride);
                stored.cast::<[u8; VECTOR]>().write(shuffle(loaded.cast::<[u8; VECTOR]>().read()));
            }
        }
    }
}

/// # Safety
/// As for [`Steps::run`]. On x86-64, the CPU must have SSSE3.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "ssse3"))]
unsafe fn shuffle(steps: &Steps, from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "aarch64")]
    use std::arch::aarch64::vqtbl1q_u8 as look_up;
    #[cfg(target_arch = "x86_64")]
    use std::arch::x86_64::_mm_shuffle_epi8 as look_up;

    use bytemuck::cast;

    /// Other architectures have only the baseline tier, and so never get here.
    #[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
    fn look_up(bytes: [u8; VECTOR], table: [u8; VECTOR]) -> [u8; VECTOR] {
        table.map(|place| bytes[usize::from(place)])
    }

    let table = cast(steps.table);
    // SAFETY: the caller vouches for the slices and the instruction.
    unsafe { steps.run(from, to, |bytes| cast(look_up(cast(bytes), table))) }
}
