//! F(2x2, 3x3) for bytes, without any rounding.
//!
//! The filter's transform is doubled along each axis, which keeps it whole, and both operands then fit 16 bits.
//! The sums come out four times too large.

use std::array::from_fn;
use std::num::Wrapping;
use std::ops::{Add, Sub};

use super::Image;
use crate::Isa;
use crate::vector::{Floats, Ints, Simd, dispatch};

/// With more input channels, four times a sum might not fit 32 bits.
pub const MOST_CHANNELS: usize = (1 << 29) / (9 * 255 * 255);

/// The channels that are transformed together. Transformed inputs are padded to a multiple.
pub const GROUP: usize = 16;

#[derive(Clone, Copy)]
struct Group([Wrapping<i16>; GROUP]);

impl Add for Group {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }
}

impl Sub for Group {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] - other.0[lane]))
    }
}

/// Transforms nine equally long runs of weights, one for each tap, into one for each of the 16 positions.
pub fn transform_filter(isa: Isa, taps: &[i16], positions: &mut [i16]) {
    const FACTORS: [[i16; 3]; 4] = [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]];
    const PIECE: usize = 256;

    #[inline(always)]
    fn mix([p, q, r]: [i16; 3], [a, b, c]: [&[i16]; 3], to: &mut [i16]) {
        for (to, ((a, b), c)) in to.iter_mut().zip(a.iter().zip(b).zip(c)) {
            *to = p * a + q * b + r * c;
        }
    }
    let (run, mut rows) = (taps.len() / 9, [[0; PIECE]; 3]);
    dispatch!(isa, _s => for at in (0..run).step_by(PIECE) {
        let len = PIECE.min(run - at);
        for (x, across) in FACTORS.into_iter().enumerate() {
            for (y, row) in rows.iter_mut().enumerate() {
                mix(across, from_fn(|tap| &taps[(3 * y + tap) * run + at..]), &mut row[..len]);
            }
            for (y, down) in FACTORS.into_iter().enumerate() {
                mix(down, from_fn(|y| &rows[y][..]), &mut positions[(4 * y + x) * run + at..][..len]);
            }
        }
    });
}

/// Transforms the square whose corner lies at `[y, x]`. Bytes have the bits of `mask` flipped and are extended
/// with zeros, and `outside` stands for those beyond the image. Position `p` goes to `target[p * stride..]`.
pub fn transform_input(
    isa: Isa,
    Image { data, shape: [height, width, channels] }: Image<'_, u8>,
    [mask, outside]: [u8; 2],
    corner: [isize; 2],
    target: &mut [i16],
    stride: usize,
) {
    #[inline(always)]
    fn step([a, b, c, d]: [Group; 4]) -> [Group; 4] {
        [a - c, b + c, c - b, b - d]
    }
    let [top, left] = corner.map(isize::cast_unsigned);
    let mut pixels = [&[][..]; 16];
    for (index, pixel) in pixels.iter_mut().enumerate() {
        let (y, x) = (top.wrapping_add(index / 4), left.wrapping_add(index % 4));
        if y < height && x < width {
            *pixel = &data[(y * width + x) * channels..][..channels];
        }
    }
    dispatch!(isa, move _s => for channel in (0..channels).step_by(GROUP) {
        let mut rows = [[Group([Wrapping(outside.into()); GROUP]); 4]; 4];
        for (row, pixels) in rows.iter_mut().zip(pixels.as_chunks::<4>().0) {
            for (group, pixel) in row.iter_mut().zip(pixels) {
                if let Some(rest) = pixel.get(channel..).filter(|rest| !rest.is_empty()) {
                    let bytes = rest.first_chunk().copied().unwrap_or_else(|| fill_up(rest));
                    *group = Group(from_fn(|lane| Wrapping((bytes[lane] ^ mask).into())));
                }
            }
            *row = step(*row);
        }
        for x in 0..4 {
            for (y, group) in step(from_fn(|y| rows[y][x])).into_iter().enumerate() {
                target[(4 * y + x) * stride + channel..][..GROUP].copy_from_slice(&group.0.map(|lane| lane.0));
            }
        }
    });
}

#[cold]
fn fill_up(bytes: &[u8]) -> [u8; GROUP] {
    from_fn(|lane| bytes.get(lane).copied().unwrap_or(0))
}

/// Turns the sums of some tiles into those of their pixels, plus each channel's `start`.
///
/// All are the bits of integers, and channels are padded to whole vectors. Position `p` has its tiles at
/// `sums[p * stride..]`, and `target` gets the upper lines of all tiles and then the lower ones.
pub fn transform_output(isa: Isa, (sums, stride): (&[f32], usize), start: &[f32], target: &mut [f32]) {
    dispatch!(isa, s => transform_output_with(s, sums, stride, start, target));
}

#[inline(always)]
fn transform_output_with<S: Simd>(s: S, sums: &[f32], stride: usize, start: &[f32], target: &mut [f32]) {
    #[inline(always)]
    fn step<S: Simd>([a, b, c, d]: [S::I32; 4]) -> [S::I32; 2] {
        [a + b + c, b - c - d]
    }
    let pitch = start.len().next_multiple_of(S::LANES);
    let tiles = target.len() / 4 / pitch;
    for channel in (0..pitch).step_by(S::LANES) {
        let start = s.load_up_to(&start[channel..]).to_bits();
        for tile in 0..tiles {
            let (sums, mut halfway) =
                (&sums[tile * pitch + channel..][..15 * stride + S::LANES], [[start; 4]; 2]);
            for x in 0..4 {
                let mut column = [start; 4];
                for (y, sum) in column.iter_mut().enumerate() {
                    *sum = s.load(&sums[(4 * y + x) * stride..]).to_bits();
                }
                [halfway[0][x], halfway[1][x]] = step::<S>(column);
            }
            for (y, row) in halfway.into_iter().enumerate() {
                for (x, sum) in step::<S>(row).into_iter().enumerate() {
                    let pixel = 2 * (y * tiles + tile) + x;
                    (sum.shift_right(2) + start).as_f32().store(&mut target[pixel * pitch + channel..]);
                }
            }
        }
    }
}
