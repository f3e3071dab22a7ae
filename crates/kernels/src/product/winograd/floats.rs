//! Winograd's transforms for `f32`, with a channel in each lane.

#![allow(unsafe_code, reason = "a square's loads and stores go through pointers, which are checked once")]

use super::{Corner, FILTER_TAPS, Image, Variant, with_side};
use crate::product::words::read_words;
use crate::product::{Clamp, StridedRows};
use crate::vector::{Floats, SimdToken, dispatch};
use crate::{Isa, MatMut};

/// The part of a tile to write, since a tile may reach beyond the image, or beyond one thread's lines.
#[derive(Clone, Copy, Debug)]
pub struct TilePart {
    /// The tile's first line to write.
    pub top: usize,
    /// One past its last. This and `columns` may exceed the tile's side.
    pub bottom: usize,
    /// How many of its columns to write, from the first.
    pub columns: usize,
    /// The pixels in a line of the output.
    pub line_width: usize,
}

/// What happens to a tile on its way to the output, in the order of the fields.
#[derive(Clone, Copy, Debug)]
pub struct OutputEpilogue<'a> {
    /// What is added to each channel.
    pub bias: &'a [f32],
    /// What is added to each pixel. Its rows are the output's pixels.
    pub residual: Option<StridedRows<'a, f32>>,
    /// The bounds of the result.
    pub clamp: Clamp,
}

/// Transforms nine equally long runs of weights, one for each tap, into one for each position. Runs are whole
/// vectors.
pub fn transform_filter(variant: Variant, isa: Isa, taps: &[f32], positions: &mut [f32]) {
    with_side!(variant, isa, filter_2d(taps, positions));
}

/// Transforms the square at `corner`, with zeros outside the image. The channels of position `p` go to
/// `target[p * stride..]`, padded to whole vectors.
pub fn transform_input(
    variant: Variant,
    isa: Isa,
    image: Image<'_, f32>,
    corner: Corner,
    target: &mut [f32],
    stride: usize,
) {
    with_side!(variant, isa, input_2d(image, corner, target, stride));
}

/// Turns one tile's `sums`, with a row for each position that is padded to whole vectors, into its pixels.
/// `output` has a row for each pixel of the image from the first one of `part` on.
pub fn transform_output(
    variant: Variant,
    isa: Isa,
    sums: StridedRows<'_, f32>,
    part: TilePart,
    epilogue: &OutputEpilogue<'_>,
    output: MatMut<'_, f32>,
) {
    with_side!(variant, isa, output_2d(sums, part, epilogue, output));
}

/// The elements that a transformed square reaches over, if its positions lie `stride` apart.
#[inline(always)]
fn transformed_len<S: SimdToken, const SIDE: usize>(channels: usize, stride: usize) -> usize {
    stride.saturating_mul(SIDE * SIDE - 1).saturating_add(channels.next_multiple_of(S::LANES))
}

/// `G g`, for one row or column of a filter. Here and below, arrays fit a `SIDE` of 6, and a side of 4 uses their
/// first entries.
///
/// The interpolation points come in pairs, which share their even and odd parts: the results for 1 and -1 are
/// `even_one ± odd_one`, and those for 2 and -2 are `even_two ± odd_two`.
#[inline(always)]
fn filter_1d<S: SimdToken, const SIDE: usize>(s: S, [a, b, c]: [S::F32; 3]) -> [S::F32; 6] {
    if SIDE == 4 {
        let half = s.splat(0.5);
        return [a, (a + c + b) * half, (a + c - b) * half, c, c, c];
    }
    let even_two = a.mul_add(s.splat(1.0 / 24.0), c * s.splat(1.0 / 6.0));
    let odd_two = b * s.splat(1.0 / 12.0);
    let minus_sixth = s.splat(-1.0 / 6.0);
    [
        a * s.splat(0.25),
        (a + c + b) * minus_sixth,
        (a + c - b) * minus_sixth,
        even_two + odd_two,
        even_two - odd_two,
        c,
    ]
}

/// `Bᵀ d`, for one row or column of a square.
#[inline(always)]
fn input_1d<S: SimdToken, const SIDE: usize>(s: S, [a, b, c, d, e, f]: [S::F32; 6]) -> [S::F32; 6] {
    if SIDE == 4 {
        return [a - c, b + c, c - b, b - d, e, f];
    }
    let four = s.splat(4.0);
    let minus_four = s.splat(-4.0);
    let even_one = c.mul_add(minus_four, e);
    let odd_one = b.mul_add(minus_four, d);
    let even_two = e - c;
    let odd_two = d - b;
    [
        (a - c).mul_add(four, even_two),
        even_one + odd_one,
        even_one - odd_one,
        odd_two.mul_add(s.splat(2.0), even_two),
        odd_two.mul_add(s.splat(-2.0), even_two),
        odd_two.mul_add(minus_four, f - d),
    ]
}

/// `Aᵀ m`, for one row or column of sums.
#[inline(always)]
fn output_1d<S: SimdToken, const SIDE: usize>(s: S, [a, b, c, d, e, f]: [S::F32; 6]) -> [S::F32; 4] {
    let even_one = b + c;
    let odd_one = b - c;
    if SIDE == 4 {
        return [a + even_one, odd_one - d, e, f];
    }
    let even_two = d + e;
    let odd_two = d - e;
    [
        a + even_one + even_two,
        odd_two.mul_add(s.splat(2.0), odd_one),
        even_two.mul_add(s.splat(4.0), even_one),
        odd_two.mul_add(s.splat(8.0), odd_one) + f,
    ]
}

#[inline(always)]
fn filter_2d<S: SimdToken, const SIDE: usize>(s: S, taps: &[f32], positions: &mut [f32]) {
    let run = taps.len() / FILTER_TAPS;
    for at in (0..run).step_by(S::LANES) {
        let mut rows = [[s.splat(0.0); 6]; 3];
        for (y, row) in rows.iter_mut().enumerate() {
            let taps = &taps[3 * y * run + at..];
            *row = filter_1d::<S, SIDE>(s, [s.load(taps), s.load(&taps[run..]), s.load(&taps[2 * run..])]);
        }
        for x in 0..SIDE {
            let column = filter_1d::<S, SIDE>(s, [rows[0][x], rows[1][x], rows[2][x]]);
            for y in 0..SIDE {
                column[y].store(&mut positions[(y * SIDE + x) * run + at..]);
            }
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices select registers")]
fn input_2d<S: SimdToken, const SIDE: usize>(
    s: S,
    Image { data, height, width, channels }: Image<'_, f32>,
    corner: Corner,
    target: &mut [f32],
    stride: usize,
) {
    assert!(height.saturating_mul(width).saturating_mul(channels) <= data.len());
    assert!(transformed_len::<S, SIDE>(channels, stride) <= target.len());
    // Positions in the padding above or to the left wrap around, so one comparison finds the padding on both sides.
    let top = corner.top.cast_unsigned();
    let left = corner.left.cast_unsigned();
    for channel in (0..channels).step_by(S::LANES) {
        let lanes = S::LANES.min(channels - channel);
        let mut rows = [[s.splat(0.0); 6]; 6];
        for y in 0..SIDE {
            if top.wrapping_add(y) >= height {
                continue;
            }
            let line = data.as_ptr().wrapping_add(top.wrapping_add(y) * width * channels + channel);
            let mut row = [s.splat(0.0); 6];
            for x in 0..SIDE {
                if left.wrapping_add(x) < width {
                    // SAFETY: the pixel lies in the image, and has `lanes` more channels.
                    row[x] =
                        unsafe { read_words(s, line.add(left.wrapping_add(x) * channels).cast(), lanes) };
                }
            }
            rows[y] = input_1d::<S, SIDE>(s, row);
        }
        for x in 0..SIDE {
            let column = input_1d::<S, SIDE>(
                s,
                [rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]],
            );
            for y in 0..SIDE {
                // SAFETY: the target was checked for every position's padded channels.
                unsafe { column[y].write(target.as_mut_ptr().add((y * SIDE + x) * stride + channel)) };
            }
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices select registers")]
fn output_2d<S: SimdToken, const SIDE: usize>(
    s: S,
    StridedRows { data: sums, stride }: StridedRows<'_, f32>,
    TilePart { top, bottom, columns, line_width }: TilePart,
    epilogue: &OutputEpilogue<'_>,
    mut output: MatMut<'_, f32>,
) {
    let channels = output.columns();
    assert!(transformed_len::<S, SIDE>(channels, stride) <= sums.len());
    let min = s.splat(epilogue.clamp.min);
    let max = s.splat(epilogue.clamp.max);
    for channel in (0..channels).step_by(S::LANES) {
        let vector_channels = channel..channels.min(channel + S::LANES);
        let mut columns_done = [[s.splat(0.0); 6]; 4];
        for x in 0..SIDE {
            let mut column = [s.splat(0.0); 6];
            for y in 0..SIDE {
                // SAFETY: the sums were checked for every position's padded channels.
                column[y] = unsafe { s.read(sums.as_ptr().add((y * SIDE + x) * stride + channel)) };
            }
            for (row, value) in columns_done.iter_mut().zip(output_1d::<S, SIDE>(s, column)) {
                row[x] = value;
            }
        }
        let bias = s.load_partial(&epilogue.bias[vector_channels.clone()]);
        for y in top..bottom.min(SIDE - 2) {
            let row = output_1d::<S, SIDE>(s, columns_done[y]);
            for x in 0..SIDE - 2 {
                if x < columns {
                    let pixel = (y - top) * line_width + x;
                    let mut value = row[x] + bias;
                    if let Some(residual) = epilogue.residual {
                        let residual =
                            &residual.data[pixel * residual.stride + channel..][..vector_channels.len()];
                        value = value + s.load_partial(residual);
                    }
                    let value = value.at_least(min).at_most(max);
                    let target = &mut output.row(pixel)[vector_channels.clone()];
                    if target.len() == S::LANES { value.store(target) } else { value.store_partial(target) }
                }
            }
        }
    }
}
