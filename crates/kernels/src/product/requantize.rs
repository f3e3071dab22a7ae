//! The epilogue from a tile's `i32` sums to bytes, in registers.
//!
//! ```text
//! sum                             the bias is in it already, and the activations' zero point is in the bias
//!   - row sum x weights' zero point                        only if the packed weights have a zero point
//!   to f32, x multiplier                                   input scale x weight scale / output scale
//!   clamp, round, rescale, + rescaled residual             only with a residual
//!   clamp, round half to even, + zero point, saturate      `bytes::Narrowing`
//! byte
//! ```

#![allow(unsafe_code, reason = "tiles read and write through pointers, which `ByteWriter::new` checks once")]

use std::slice;

use bytemuck::cast_slice;

use super::bytes::{ByteOps, ByteRange, ByteRows, Narrowing, VECTORS_PER_BYTE_VECTOR};
use super::words::Register;
use super::{Clamp, StridedRows, ZeroPointCorrection};
use crate::vector::{Floats, Ints, dispatch};
use crate::{Isa, MatMut};

/// Adding this and subtracting it again rounds a small `f32` half to even, since floats of this size are integers.
const ROUNDING_MAGIC: f32 = 1.5 * (1 << 23) as f32;

/// Turns `i32` sums into bytes: multiplies in `f32`, rounds half to even, adds the zero point and saturates.
#[derive(Clone, Copy, Debug)]
pub struct Requantize<'a> {
    /// The finite factor for each column.
    pub multipliers: &'a [f32],
    /// The results' zero point and bounds.
    pub range: ByteRange,
}

/// A quantized matrix that is added to the requantized product. The product, the residual and the result of that
/// addition (the *sum* in these fields) each have a scale and zero point of their own.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedResidual<'a> {
    /// Its stored values.
    pub rows: StridedRows<'a, u8>,
    /// Whether they are `i8`.
    pub signed: bool,
    /// The stored value that stands for zero.
    pub zero_point: i32,
    /// The product's scale over the sum's.
    pub product_factor: f32,
    /// The residual's scale over the sum's.
    pub residual_factor: f32,
    /// The sum's zero point and bounds.
    pub sum_range: ByteRange,
}

/// What turns a product's integer sums into bytes, in the order of the fields.
#[derive(Clone, Copy, Debug)]
pub struct ByteEpilogue<'a> {
    /// For packed weights whose zero point is not zero.
    pub correction: Option<ZeroPointCorrection<'a>>,
    /// How sums are scaled.
    pub requantize: Requantize<'a>,
    /// What is added afterwards.
    pub residual: Option<QuantizedResidual<'a>>,
}

/// Applies an epilogue to sums in memory, whose rows are padded to whole vectors. `output` may be up to four
/// vectors wide.
pub fn requantize(isa: Isa, sums: StridedRows<'_, i32>, epilogue: &ByteEpilogue<'_>, output: MatMut<'_, u8>) {
    dispatch!(isa, s => match output.columns().div_ceil(isa.lanes()) {
        0 => {}
        1 => requantize_with::<_, 1>(s, sums, epilogue, output),
        2 => requantize_with::<_, 2>(s, sums, epilogue, output),
        3 => requantize_with::<_, 3>(s, sums, epilogue, output),
        _ => requantize_with::<_, 4>(s, sums, epilogue, output),
    });
}

#[inline(always)]
fn requantize_with<S: ByteOps, const VECTORS: usize>(
    s: S,
    sums: StridedRows<'_, i32>,
    epilogue: &ByteEpilogue<'_>,
    mut output: MatMut<'_, u8>,
) {
    assert!(output.columns().div_ceil(S::LANES) == VECTORS, "the output is wider than a panel");
    if output.rows() == 0 {
        return;
    }
    let mut writer = ByteWriter::new(epilogue, &mut output);
    for row in 0..output.rows() {
        let sums = &sums.data[row * sums.stride..][..VECTORS * S::LANES];
        let mut vectors = [s.splat(0.0); VECTORS];
        for (v, vector) in vectors.iter_mut().enumerate() {
            *vector = s.load_i32(&sums[v * S::LANES..]).as_f32();
        }
        // SAFETY: the writer was made for these rows and columns.
        unsafe { writer.write_tile(s, [vectors]) };
    }
}

/// A [`ByteEpilogue`] and its output, checked and ready for tiles. Each tile moves it on to the rows of the next.
pub(super) struct ByteWriter<'a> {
    output: ByteRows,
    /// Exactly one for each column.
    multipliers: &'a [f32],
    correction: Option<CorrectionCursor<'a>>,
    residual: Option<ResidualCursor>,
    narrowing: Narrowing,
}

impl<'a> ByteWriter<'a> {
    /// Panics unless everything covers the output, which must not be empty.
    pub fn new(epilogue: &ByteEpilogue<'a>, output: &mut MatMut<'_, u8>) -> Self {
        let rows = output.rows();
        let columns = output.columns();
        let Requantize { multipliers, range } = epilogue.requantize;
        let (first, stride) = output.raw_parts();
        Self {
            output: ByteRows { first, stride },
            multipliers: &multipliers[..columns],
            correction: epilogue.correction.map(|correction| CorrectionCursor {
                row_sums: correction.row_sums[..rows].as_ptr(),
                weight_zero_points: &correction.weight_zero_points[..columns],
            }),
            residual: epilogue.residual.map(|residual| ResidualCursor::new(&residual, range, rows, columns)),
            narrowing: Narrowing::new(epilogue.residual.map_or(range, |residual| residual.sum_range)),
        }
    }

    /// Requantizes and stores a tile of `i32` sums.
    ///
    /// # Safety
    /// The output must have `ROWS` more rows, and columns that take `VECTORS` vectors.
    #[inline(always)]
    pub unsafe fn write_tile<S: ByteOps, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        s: S,
        mut tile: [[Register<S>; VECTORS]; ROWS],
    ) {
        let columns = self.multipliers.len();
        // This lets the compiler drop the bounds checks, and load all vectors but the last whole.
        // SAFETY: the caller vouches for the number of vectors.
        unsafe {
            std::hint::assert_unchecked(columns > (VECTORS - 1) * S::LANES && columns <= VECTORS * S::LANES)
        };
        if let Some(correction) = &mut self.correction {
            // SAFETY: the caller vouches for the rows.
            unsafe { correction.apply(s, &mut tile) };
        }
        // From here on the tile holds floats, in units of the output's scale.
        for v in 0..VECTORS {
            let multipliers = s.load_partial(&self.multipliers[v * S::LANES..]);
            for sums in &mut tile {
                sums[v] = sums[v].to_bits().to_f32() * multipliers;
            }
        }
        if let Some(residual) = &mut self.residual {
            // SAFETY: the caller vouches for the rows.
            unsafe { residual.add_to(s, &mut tile, columns) };
        }

        // As many whole rows as fit share a vector of bytes.
        self.narrowing.narrow(s, tile.as_flattened_mut(), VECTORS_PER_BYTE_VECTOR / VECTORS * VECTORS);
        let output = self.output;
        self.output.first = output.first.wrapping_add(ROWS * output.stride);
        // SAFETY: the caller vouches for the rows.
        unsafe { output.store(s, &tile, ROWS, columns) };
    }
}

/// A [`ZeroPointCorrection`], from the next tile's rows on.
struct CorrectionCursor<'a> {
    row_sums: *const i32,
    weight_zero_points: &'a [i32],
}

impl CorrectionCursor<'_> {
    /// # Safety
    /// There must be `ROWS` more row sums.
    #[inline(always)]
    unsafe fn apply<S: ByteOps, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        s: S,
        tile: &mut [[Register<S>; VECTORS]; ROWS],
    ) {
        for v in 0..VECTORS {
            let zero_points = s.load_partial(cast_slice(&self.weight_zero_points[v * S::LANES..])).to_bits();
            for (r, sums) in tile.iter_mut().enumerate() {
                // SAFETY: the caller vouches for the rows.
                let row_sum = s.splat_i32(unsafe { *self.row_sums.add(r) });
                sums[v] = (sums[v].to_bits() - row_sum * zero_points).as_f32();
            }
        }
        self.row_sums = self.row_sums.wrapping_add(ROWS);
    }
}

/// A [`QuantizedResidual`], from the next tile's rows on.
#[derive(Clone, Copy)]
struct ResidualCursor {
    next_row: *const u8,
    stride: usize,
    /// XORed with a stored byte to make it unsigned: `0x80` for `i8`, which adds 128.
    sign_flip: i32,
    /// The bounds of the product before the addition, relative to its zero point.
    product_bounds: Clamp,
    product_factor: f32,
    residual_factor: f32,
    /// What takes the zero point out of an unsigned byte that has been multiplied by `residual_factor`.
    residual_offset: f32,
}

impl ResidualCursor {
    fn new(residual: &QuantizedResidual<'_>, product_range: ByteRange, rows: usize, columns: usize) -> Self {
        let sign_flip = if residual.signed { 0x80 } else { 0 };
        Self {
            next_row: residual.rows.checked_ptr(rows, columns),
            stride: residual.rows.stride,
            sign_flip,
            product_bounds: product_range.centered(),
            product_factor: residual.product_factor,
            residual_factor: residual.residual_factor,
            residual_offset: -((residual.zero_point + sign_flip) as f32) * residual.residual_factor,
        }
    }

    /// Turns a tile in units of the product's scale into its sum with the residual, in units of the sum's scale.
    /// The product is clamped and rounded first, as it would be if it were stored between two layers.
    ///
    /// # Safety
    /// There must be `ROWS` more rows of this many columns.
    #[inline(always)]
    unsafe fn add_to<S: ByteOps, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        s: S,
        tile: &mut [[S::F32; VECTORS]; ROWS],
        columns: usize,
    ) {
        let Self { sign_flip, product_bounds, product_factor, residual_factor, residual_offset, .. } = *self;
        let magic = s.splat(ROUNDING_MAGIC);
        for values in tile {
            // SAFETY: the caller vouches for the rows.
            let row = unsafe { slice::from_raw_parts(self.next_row, columns) };
            for (v, value) in values.iter_mut().enumerate() {
                let clamped =
                    value.at_least(s.splat(product_bounds.min)).at_most(s.splat(product_bounds.max));
                let product = clamped + magic - magic;
                let unsigned = (s.load_bytes(&row[v * S::LANES..]) ^ s.splat_i32(sign_flip)).to_f32();
                let residual = unsigned.mul_add(s.splat(residual_factor), s.splat(residual_offset));
                *value = product.mul_add(s.splat(product_factor), residual);
            }
            self.next_row = self.next_row.wrapping_add(self.stride);
        }
    }
}
