//! Winograd's transforms for bytes, without any rounding.
//!
//! Inputs are signed, and the filter's transform is scaled to whole numbers, so that both operands fit 16 bits.
//! The sums then come out too large, by 4 for F(2x2, 3x3) and by 576 = 9 x 64 for F(4x4, 3x3), and may wrap around.
//! Multiplying by the inverse of 9 and shifting undoes that, as long as the true sum fits the bits that are left.

use std::array::from_fn;
use std::ops::{Add, Mul, Sub};

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Corner, FILTER_TAPS, Image, Variant, with_side};
use crate::Isa;
use crate::product::StridedRows;
use crate::vector::{Floats, Ints, SimdToken, dispatch};

/// The channels that are transformed together. Transformed inputs are padded to a multiple of this.
pub const CHANNEL_GROUP: usize = 16;

/// The inverse of 9 modulo 2³². Multiplying a multiple of 9 by this divides it by 9, even if it has wrapped around.
const INVERSE_OF_9: i32 = 0x38e3_8e39;

/// The largest magnitude of a signed byte.
const MAX_INPUT: usize = 128;

/// An image of bytes, and how to read them as `i8`.
#[derive(Clone, Copy, Debug)]
pub struct ByteImage<'a> {
    /// The stored bytes.
    pub image: Image<'a, u8>,
    /// XORed with each of them: `0x80` for `u8`, and 0 for `i8`.
    pub sign_flip: u8,
    /// The value of pixels outside the image, which is the zero point as an `i8`.
    pub padding: i8,
}

/// The most input channels for which results are exact, if no weight is further than `max_weight` from zero.
pub fn max_exact_channels(variant: Variant, max_weight: usize) -> usize {
    let max_sum = i32::MAX as usize >> scale_bits(variant.square_side());
    max_sum / (FILTER_TAPS * MAX_INPUT * max_weight)
}

/// The factors of two by which sums come out too large.
const fn scale_bits(square_side: usize) -> u32 {
    if square_side == 4 { 2 } else { 6 }
}

/// Transforms nine equally long runs of weights, one for each tap, into one for each position.
pub fn transform_filter(variant: Variant, isa: Isa, taps: &[i16], positions: &mut [i16]) {
    /// The weights of each run that are transformed at once, with their intermediate results on the stack.
    const CHUNK: usize = 256;

    #[inline(always)]
    fn weighted_sum([p, q, r]: [i16; 3], [a, b, c]: [&[i16]; 3], to: &mut [i16]) {
        for (to, ((a, b), c)) in to.iter_mut().zip(a.iter().zip(b).zip(c)) {
            *to = p * a + q * b + r * c;
        }
    }
    // The matrix `G`, times 2 or 24. To fit 16 bits, the second, third and last of the six rows lack a factor of 4,
    // which `output_1d` supplies.
    let matrix: &[[i16; 3]] = match variant {
        Variant::F2 => &[[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]],
        Variant::F4 => &[[6, 0, 0], [-1, -1, -1], [-1, 1, -1], [1, 2, 4], [1, -2, 4], [0, 0, 6]],
    };
    let run = taps.len() / FILTER_TAPS;
    let mut rows = [[0; CHUNK]; 3];
    dispatch!(isa, _s => for at in (0..run).step_by(CHUNK) {
        let len = CHUNK.min(run - at);
        for (x, &across) in matrix.iter().enumerate() {
            for (y, row) in rows.iter_mut().enumerate() {
                weighted_sum(across, from_fn(|tap| &taps[(3 * y + tap) * run + at..]), &mut row[..len]);
            }
            for (y, &down) in matrix.iter().enumerate() {
                let to = &mut positions[(y * matrix.len() + x) * run + at..][..len];
                weighted_sum(down, [&rows[0], &rows[1], &rows[2]], to);
            }
        }
    });
}

/// Transforms the square at `corner`. The channels of position `p` go to `target[p * stride..]`.
pub fn transform_input(
    variant: Variant,
    isa: Isa,
    image: ByteImage<'_>,
    corner: Corner,
    target: &mut [i16],
    stride: usize,
) {
    with_side!(variant, isa, input_2d(image, corner, target, stride));
}

/// Turns the sums of some tiles into those of their pixels, plus each channel's `bias`.
///
/// `sums` is `[position][tile][channel]`, with a row for each position, and `target` is
/// `[line in the tile][tile][column in the tile][channel]`, so that the lines of neighbouring tiles join up. In
/// both, channels are padded to whole vectors.
pub fn transform_output(
    variant: Variant,
    isa: Isa,
    sums: StridedRows<'_, i32>,
    bias: &[i32],
    target: &mut [i32],
) {
    with_side!(variant, isa, output_2d(sums, bias, target));
}

/// One value for each channel of a group. [`SimdToken`] has no 16-bit lanes, but the compiler vectorises these.
#[derive(Clone, Copy)]
struct ChannelGroup([i16; CHANNEL_GROUP]);

macro_rules! lanewise {
    ($($operator:ident $method:ident $wrapping:ident),*) => {$(
        impl $operator for ChannelGroup {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for lane in 0..CHANNEL_GROUP {
                    self.0[lane] = self.0[lane].$wrapping(other.0[lane]);
                }
                self
            }
        }
    )*};
}
lanewise!(Add add wrapping_add, Sub sub wrapping_sub, Mul mul wrapping_mul);

/// `Bᵀ d`, for one row or column of a square, as in [`floats`](super::floats).
#[inline(always)]
fn input_1d<const SIDE: usize>([a, b, c, d, e, f]: [ChannelGroup; 6]) -> [ChannelGroup; 6] {
    if SIDE == 4 {
        return [a - c, b + c, c - b, b - d, e, f];
    }
    let four = ChannelGroup([4; CHANNEL_GROUP]);
    let even_one = e - c * four;
    let odd_one = d - b * four;
    let even_two = e - c;
    let half_odd_two = d - b;
    let odd_two = half_odd_two + half_odd_two;
    [
        (a - c) * four + even_two,
        even_one + odd_one,
        even_one - odd_one,
        even_two + odd_two,
        even_two - odd_two,
        f - d - half_odd_two * four,
    ]
}

/// `Aᵀ m`, for one row or column of sums. For a side of 6, it also makes up the factors of 4 that the filter's
/// transform left out.
#[inline(always)]
fn output_1d<S: SimdToken, const SIDE: usize>([a, b, c, d, e, f]: [S::I32; 6]) -> [S::I32; 4] {
    if SIDE == 4 {
        return [a + b + c, b - c - d, e, f];
    }
    let even_one = b + c;
    let odd_one = b - c;
    let even_two = d + e;
    let odd_two = d - e;
    let twice = odd_two + odd_two;
    [
        a + even_one.shift_left(2) + even_two,
        odd_one.shift_left(2) + twice,
        (even_one + even_two).shift_left(2),
        (odd_one + twice + f).shift_left(2),
    ]
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices select registers")]
fn input_2d<S: SimdToken, const SIDE: usize>(
    _: S,
    ByteImage { image, sign_flip, padding }: ByteImage<'_>,
    corner: Corner,
    target: &mut [i16],
    stride: usize,
) {
    let Image { data, height, width, channels } = image;
    // Positions in the padding above or to the left wrap around, so one comparison finds the padding on both sides.
    let top = corner.top.cast_unsigned();
    let left = corner.left.cast_unsigned();
    // Padding is widened like any pixel. With two ways to fill a group, the compiler leaves some lanes scalar on Arm.
    let stored_padding = [padding.cast_unsigned() ^ sign_flip; CHANNEL_GROUP];
    for channel in (0..channels).step_by(CHANNEL_GROUP) {
        let mut rows = [[ChannelGroup([0; CHANNEL_GROUP]); 6]; 6];
        for y in 0..SIDE {
            let mut row = [ChannelGroup([0; CHANNEL_GROUP]); 6];
            for x in 0..SIDE {
                let line = top.wrapping_add(y);
                let column = left.wrapping_add(x);
                let bytes = if line < height && column < width {
                    // Lanes beyond the last channel are never used, so they may hold the next pixel's.
                    let rest = &data[(line * width + column) * channels + channel..];
                    if let Some(&bytes) = rest.first_chunk() { bytes } else { pad_group(rest) }
                } else {
                    stored_padding
                };
                for lane in 0..CHANNEL_GROUP {
                    row[x].0[lane] = (bytes[lane] ^ sign_flip).cast_signed().into();
                }
            }
            rows[y] = input_1d::<SIDE>(row);
        }
        for x in 0..SIDE {
            let column =
                input_1d::<SIDE>([rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]]);
            for y in 0..SIDE {
                target[(y * SIDE + x) * stride + channel..][..CHANNEL_GROUP].copy_from_slice(&column[y].0);
            }
        }
    }
}

/// The last bytes of an image, which are fewer than a group, followed by zeros.
#[cold]
fn pad_group(bytes: &[u8]) -> [u8; CHANNEL_GROUP] {
    from_fn(|lane| bytes.get(lane).copied().unwrap_or(0))
}

#[inline(always)]
fn output_2d<S: SimdToken, const SIDE: usize>(
    s: S,
    StridedRows { data: sums, stride }: StridedRows<'_, i32>,
    bias: &[i32],
    target: &mut [i32],
) {
    let pitch = bias.len().next_multiple_of(S::LANES);
    let tile_side = SIDE - 2;
    let tiles = target.len() / (tile_side * tile_side * pitch);
    for channel in (0..pitch).step_by(S::LANES) {
        let bias = s.load_up_to(cast_slice(&bias[channel..])).to_bits();
        for tile in 0..tiles {
            let sums = &sums[tile * pitch + channel..];
            let mut columns_done = [[s.splat_i32(0); 6]; 4];
            for x in 0..SIDE {
                let mut column = [s.splat_i32(0); 6];
                for y in 0..SIDE {
                    column[y] = s.load_i32(&sums[(y * SIDE + x) * stride..]);
                }
                for (row, value) in columns_done.iter_mut().zip(output_1d::<S, SIDE>(column)) {
                    row[x] = value;
                }
            }
            for y in 0..tile_side {
                let row = output_1d::<S, SIDE>(columns_done[y]);
                let target = &mut target[tile_side * (y * tiles + tile) * pitch + channel..];
                for x in 0..tile_side {
                    let sum = if SIDE == 4 { row[x] } else { row[x] * s.splat_i32(INVERSE_OF_9) };
                    let exact = sum.shift_right(scale_bits(SIDE)) + bias;
                    exact.as_f32().store(cast_slice_mut(&mut target[x * pitch..]));
                }
            }
        }
    }
}
