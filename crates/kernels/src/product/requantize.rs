//! From a tile's integer sums to bytes, in registers.

#![allow(
    unsafe_code,
    reason = "tiles read and write through pointers, whose extent `Cursor::new` checks once"
)]

use std::slice;

use super::Remainder;
use super::bytes::{ByteRange, Bytes, Packing, store_rows};
use crate::vector::{Floats, Ints, dispatch};
use crate::{Isa, MatMut};

/// Brings integer sums onto an 8-bit grid: multiplies in `f32`, rounds half to even, offsets and saturates.
#[derive(Clone, Copy, Debug)]
pub struct Requantize<'a> {
    /// The finite factor for each column.
    pub multipliers: &'a [f32],
    /// The results' stored values.
    pub range: ByteRange,
}

/// A quantized matrix that is added to requantized results, giving values on a third grid.
#[derive(Clone, Copy, Debug)]
pub struct Addend<'a> {
    /// Its stored values.
    pub bytes: &'a [u8],
    /// The distance between its rows.
    pub stride: usize,
    /// Whether they are `i8`.
    pub signed: bool,
    /// The one that stands for zero.
    pub zero_point: i32,
    /// A step of the results and one of the addend, in steps of the sum.
    pub factors: [f32; 2],
    /// The sum's stored values.
    pub range: ByteRange,
}

/// What turns a product's integer sums into bytes.
#[derive(Clone, Copy, Debug)]
pub struct ByteEpilogue<'a> {
    /// What the sums of each column start from, as the bits of floats.
    pub start: Option<&'a [f32]>,
    /// What was taken out of the panel.
    pub remainders: &'a [Remainder],
    /// A factor for each row and one for each column, whose product is subtracted from each sum.
    pub excess: Option<[&'a [i32]; 2]>,
    /// How sums are scaled.
    pub requantize: Requantize<'a>,
    /// What is added afterwards.
    pub addend: Option<Addend<'a>>,
}

/// Turns finished sums, whose rows lie `stride` apart and are padded to whole vectors, into bytes. `output` may
/// be up to four vectors wide. The epilogue's start and remainders are not used.
pub fn requantize(
    isa: Isa,
    (sums, stride): (&[f32], usize),
    epilogue: &ByteEpilogue<'_>,
    output: MatMut<'_, u8>,
) {
    dispatch!(isa, s => match output.columns().div_ceil(isa.lanes()) {
        0 => {}
        1 => requantize_with::<_, 1>(s, sums, stride, epilogue, output),
        2 => requantize_with::<_, 2>(s, sums, stride, epilogue, output),
        3 => requantize_with::<_, 3>(s, sums, stride, epilogue, output),
        _ => requantize_with::<_, 4>(s, sums, stride, epilogue, output),
    });
}

#[inline(always)]
fn requantize_with<S: Bytes, const VECTORS: usize>(
    s: S,
    sums: &[f32],
    stride: usize,
    epilogue: &ByteEpilogue<'_>,
    mut output: MatMut<'_, u8>,
) {
    assert!(output.columns().div_ceil(S::LANES) == VECTORS, "the output is wider than a panel");
    if output.rows() == 0 {
        return;
    }
    let mut cursor = Cursor::new(epilogue, &mut output);
    for row in 0..output.rows() {
        let (sums, mut vectors) = (&sums[row * stride..][..VECTORS * S::LANES], [s.splat(0.0); VECTORS]);
        for (v, vector) in vectors.iter_mut().enumerate() {
            *vector = s.load(&sums[v * S::LANES..]);
        }
        // SAFETY: the cursor was made for these rows and columns.
        unsafe { cursor.store(s, [vectors]) };
    }
}

/// A [`ByteEpilogue`] and its output, from the next tile on.
pub(super) struct Cursor<'a> {
    output: *mut u8,
    stride: usize,
    multipliers: &'a [f32],
    excess: Option<(*const i32, &'a [f32])>,
    addend: Option<Sum>,
    packing: Packing,
}

#[derive(Clone, Copy)]
struct Sum {
    bytes: *const u8,
    stride: usize,
    flip: i32,
    /// The bounds of the results before the sum, as distances from their zero point.
    bounds: [f32; 2],
    factors: [f32; 2],
    offset: f32,
}

impl<'a> Cursor<'a> {
    /// Panics unless everything covers the output, which must not be empty.
    pub fn new(epilogue: &ByteEpilogue<'a>, output: &mut MatMut<'_, u8>) -> Self {
        let (rows, columns, Requantize { multipliers, range }) =
            (output.rows(), output.columns(), epilogue.requantize);
        let sum = |Addend { bytes, stride, signed, zero_point, factors, .. }| {
            let (bytes, flip) = (
                &bytes[..(rows - 1).saturating_mul(stride).saturating_add(columns)],
                128 * i32::from(signed),
            );
            let bounds = range.bounds.map(|bound| (bound - range.zero_point) as f32);
            Sum {
                bytes: bytes.as_ptr(),
                stride,
                flip,
                bounds,
                factors,
                offset: -((zero_point + flip) as f32) * factors[1],
            }
        };
        let (output, stride) = output.raw_parts();
        Self {
            output,
            stride,
            multipliers: &multipliers[..columns],
            excess: epilogue.excess.map(|[each_row, each_column]| {
                (each_row[..rows].as_ptr(), bytemuck::cast_slice(&each_column[..columns]))
            }),
            addend: epilogue.addend.map(sum),
            packing: epilogue.addend.map_or(range, |addend| addend.range).into(),
        }
    }

    /// # Safety
    /// The output must have `ROWS` more rows, and columns that take `VECTORS` vectors.
    #[inline(always)]
    pub unsafe fn store<S: Bytes, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        s: S,
        mut tile: [[S::F32; VECTORS]; ROWS],
    ) {
        let columns = self.multipliers.len();
        // SAFETY: the caller vouches for the number of vectors.
        unsafe {
            std::hint::assert_unchecked(columns > (VECTORS - 1) * S::LANES && columns <= VECTORS * S::LANES)
        };
        if let Some((rows, each_column)) = &mut self.excess {
            for v in 0..VECTORS {
                let column = s.load_partial(&each_column[v * S::LANES..]).to_bits();
                for (r, sums) in tile.iter_mut().enumerate() {
                    // SAFETY: the caller vouches for the rows.
                    sums[v] = (sums[v].to_bits() - s.splat_i32(unsafe { *rows.add(r) }) * column).as_f32();
                }
            }
            *rows = rows.wrapping_add(ROWS);
        }
        for v in 0..VECTORS {
            let multipliers = s.load_partial(&self.multipliers[v * S::LANES..]);
            for sums in &mut tile {
                sums[v] = sums[v].to_bits().to_f32() * multipliers;
            }
        }
        if let Some(sum) = &mut self.addend {
            // Adding and subtracting this rounds small numbers half to even.
            let magic = s.splat(1.5 * (1 << 23) as f32);
            let Sum { flip, bounds: [min, max], factors: [own, other], offset, .. } = *sum;
            for steps in &mut tile {
                // SAFETY: the caller vouches for the rows.
                let row = unsafe { slice::from_raw_parts(sum.bytes, columns) };
                for (v, steps) in steps.iter_mut().enumerate() {
                    let rounded = steps.at_least(s.splat(min)).at_most(s.splat(max)) + magic - magic;
                    let addend = (s.load_bytes(&row[v * S::LANES..]) ^ s.splat_i32(flip)).to_f32();
                    *steps = rounded.mul_add(s.splat(own), addend.mul_add(s.splat(other), s.splat(offset)));
                }
                sum.bytes = sum.bytes.wrapping_add(sum.stride);
            }
        }

        // Narrow rows share a vector of bytes.
        self.packing.pack(s, tile.as_flattened_mut(), 4 / VECTORS * VECTORS);
        let to = (self.output, self.stride);
        self.output = self.output.wrapping_add(ROWS * self.stride);
        // SAFETY: the caller vouches for the rows.
        unsafe { store_rows(s, &tile, to, [ROWS, columns]) };
    }
}
