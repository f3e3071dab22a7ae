//! The same transforms for bytes, without any rounding.
//!
//! Inputs are signed, and the filter's transform is scaled to whole numbers, so that both operands fit 16 bits.
//! The sums then come out 4 or 576 times too large, and may wrap around. Multiplying by the inverse of 9 and
//! shifting undoes that, as long as the true sum fits the bits that are left.

use std::array::from_fn;
use std::ops::{Add, Mul, Sub};

use super::{Image, Variant};
use crate::Isa;
use crate::vector::{Floats, Ints, Simd, dispatch};

/// The channels that are transformed together. Transformed inputs are padded to a multiple.
pub const GROUP: usize = 16;

/// The most input channels for which results are exact, if no weight is further than `bound` from zero.
pub fn most_channels(variant: Variant, bound: usize) -> usize {
    (i32::MAX as usize >> shift(variant.tile() + 2)) / (9 * 128 * bound)
}

const fn shift(side: usize) -> u32 {
    if side == 4 { 2 } else { 6 }
}

/// Transforms nine equally long runs of weights, one for each tap, into one for each position.
pub fn transform_filter(variant: Variant, isa: Isa, taps: &[i16], positions: &mut [i16]) {
    const PIECE: usize = 256;

    #[inline(always)]
    fn mix([p, q, r]: [i16; 3], [a, b, c]: [&[i16]; 3], to: &mut [i16]) {
        for (to, ((a, b), c)) in to.iter_mut().zip(a.iter().zip(b).zip(c)) {
            *to = p * a + q * b + r * c;
        }
    }
    // The output's transform multiplies the second, third and last of six by a further 4.
    let factors: &[[i16; 3]] = match variant {
        Variant::F2 => &[[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]],
        Variant::F4 => &[[6, 0, 0], [-1, -1, -1], [-1, 1, -1], [1, 2, 4], [1, -2, 4], [0, 0, 6]],
    };
    let (run, mut rows) = (taps.len() / 9, [[0; PIECE]; 3]);
    dispatch!(isa, _s => for at in (0..run).step_by(PIECE) {
        let len = PIECE.min(run - at);
        for (x, &across) in factors.iter().enumerate() {
            for (y, row) in rows.iter_mut().enumerate() {
                mix(across, from_fn(|tap| &taps[(3 * y + tap) * run + at..]), &mut row[..len]);
            }
            for (y, &down) in factors.iter().enumerate() {
                let to = &mut positions[(y * factors.len() + x) * run + at..][..len];
                mix(down, [&rows[0], &rows[1], &rows[2]], to);
            }
        }
    });
}

/// Transforms the square whose corner lies at `[y, x]`. Bytes have the bits of `mask` flipped and are then read
/// as signed, and `outside` stands for those beyond the image. Position `p` goes to `target[p * stride..]`.
pub fn transform_input(
    variant: Variant,
    isa: Isa,
    image: Image<'_, u8>,
    (mask, outside): (u8, i8),
    corner: [isize; 2],
    (target, stride): (&mut [i16], usize),
) {
    with_side!(variant, isa, transform_square(image, (mask, outside), corner, target, stride));
}

/// Turns the sums of some tiles into those of their pixels, plus each channel's `start`.
///
/// All are the bits of integers, and channels are padded to whole vectors. Position `p` has its tiles at
/// `sums[p * stride..]`, and `target` gets the first lines of all tiles, then the second ones, and so on.
pub fn transform_output(
    variant: Variant,
    isa: Isa,
    (sums, stride): (&[f32], usize),
    start: &[f32],
    target: &mut [f32],
) {
    with_side!(variant, isa, transform_tiles(sums, stride, start, target));
}

/// The compiler keeps these in vectors.
#[derive(Clone, Copy)]
struct Group([i16; GROUP]);

macro_rules! lanewise {
    ($($operator:ident $method:ident $wrapping:ident),*) => {$(
        impl $operator for Group {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for lane in 0..GROUP {
                    self.0[lane] = self.0[lane].$wrapping(other.0[lane]);
                }
                self
            }
        }
    )*};
}
lanewise!(Add add wrapping_add, Sub sub wrapping_sub, Mul mul wrapping_mul);

#[inline(always)]
fn input_step<const SIDE: usize>([a, b, c, d, e, f]: [Group; 6]) -> [Group; 6] {
    if SIDE == 4 {
        return [a - c, b + c, c - b, b - d, e, f];
    }
    let four = Group([4; GROUP]);
    let (even_one, odd_one, even_two, odd) = (e - c * four, d - b * four, e - c, d - b);
    let odd_two = odd + odd;
    [
        (a - c) * four + even_two,
        even_one + odd_one,
        even_one - odd_one,
        even_two + odd_two,
        even_two - odd_two,
        f - d - odd * four,
    ]
}

#[inline(always)]
fn output_step<S: Simd, const SIDE: usize>([a, b, c, d, e, f]: [S::I32; 6]) -> [S::I32; 4] {
    if SIDE == 4 {
        return [a + b + c, b - c - d, e, f];
    }
    let (even_one, odd, even_two, odd_two) = (b + c, b - c, d + e, d - e);
    let twice = odd_two + odd_two;
    [
        a + even_one.shift_left(2) + even_two,
        odd.shift_left(2) + twice,
        (even_one + even_two).shift_left(2),
        (odd + twice + f).shift_left(2),
    ]
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices select registers")]
fn transform_square<S: Simd, const SIDE: usize>(
    _: S,
    Image { data, shape: [height, width, channels] }: Image<'_, u8>,
    (mask, outside): (u8, i8),
    corner: [isize; 2],
    target: &mut [i16],
    stride: usize,
) {
    let [top, left] = corner.map(isize::cast_unsigned);
    for channel in (0..channels).step_by(GROUP) {
        let mut rows = [[Group([0; GROUP]); 6]; 6];
        for y in 0..SIDE {
            let mut row = [Group([outside.into(); GROUP]); 6];
            for x in 0..SIDE {
                let (line, column) = (top.wrapping_add(y), left.wrapping_add(x));
                if line < height && column < width {
                    // Lanes beyond the last channel are never used, so they may hold the next pixel's.
                    let rest = &data[(line * width + column) * channels + channel..];
                    let bytes = if let Some(&bytes) = rest.first_chunk() { bytes } else { fill_up(rest) };
                    for lane in 0..GROUP {
                        row[x].0[lane] = (bytes[lane] ^ mask).cast_signed().into();
                    }
                }
            }
            rows[y] = input_step::<SIDE>(row);
        }
        for x in 0..SIDE {
            let column =
                input_step::<SIDE>([rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]]);
            for y in 0..SIDE {
                target[(y * SIDE + x) * stride + channel..][..GROUP].copy_from_slice(&column[y].0);
            }
        }
    }
}

#[cold]
fn fill_up(bytes: &[u8]) -> [u8; GROUP] {
    from_fn(|lane| bytes.get(lane).copied().unwrap_or(0))
}

#[inline(always)]
fn transform_tiles<S: Simd, const SIDE: usize>(
    s: S,
    sums: &[f32],
    stride: usize,
    start: &[f32],
    target: &mut [f32],
) {
    const NINTH: i32 = 0x38e3_8e39;

    let (pitch, side) = (start.len().next_multiple_of(S::LANES), SIDE - 2);
    let tiles = target.len() / (side * side * pitch);
    for channel in (0..pitch).step_by(S::LANES) {
        let start = s.load_up_to(&start[channel..]).to_bits();
        for tile in 0..tiles {
            let (sums, mut halfway) = (&sums[tile * pitch + channel..], [[start; 6]; 4]);
            for x in 0..SIDE {
                let mut column = [start; 6];
                for y in 0..SIDE {
                    column[y] = s.load(&sums[(y * SIDE + x) * stride..]).to_bits();
                }
                for (row, value) in halfway.iter_mut().zip(output_step::<S, SIDE>(column)) {
                    row[x] = value;
                }
            }
            for y in 0..side {
                let row = output_step::<S, SIDE>(halfway[y]);
                let target = &mut target[side * (y * tiles + tile) * pitch + channel..];
                for x in 0..side {
                    let sum = if SIDE == 4 { row[x] } else { row[x] * s.splat_i32(NINTH) };
                    (sum.shift_right(shift(SIDE)) + start).as_f32().store(&mut target[x * pitch..]);
                }
            }
        }
    }
}
