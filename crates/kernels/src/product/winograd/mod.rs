//! Winograd's minimal filtering for 3x3 convolutions.
//!
//! A square of input and a filter are each transformed, multiplied position by position (which over channels
//! is one matrix product for each position), and transformed back into a tile of output.

#![allow(
    unsafe_code,
    reason = "a square's loads and stores go through pointers, whose extent is checked once"
)]

mod energy;

pub use self::energy::pixel_energies;
use crate::vector::{Floats, Simd, dispatch};
use crate::{Isa, MatMut};

/// The size of an output tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    /// F(2x2, 3x3): 16 products for 36, at the points 0, 1, -1 and infinity.
    F2,
    /// F(4x4, 3x3): 36 products for 144, at the points 0, 1, -1, 2, -2 and infinity.
    F4,
}

/// A channels-last image.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a, T = f32> {
    /// The elements.
    pub data: &'a [T],
    /// Its height, width and channels.
    pub shape: [usize; 3],
}

/// What happens to a tile on its way to the output.
#[derive(Clone, Copy, Debug)]
pub struct Finish<'a> {
    /// What is added to each channel.
    pub bias: &'a [f32],
    /// What is added to each pixel, laid out as the output but with this distance between pixels.
    pub residual: Option<(&'a [f32], usize)>,
    /// The bounds of the result.
    pub clamp: [f32; 2],
}

macro_rules! with_side {
    ($variant:expr, $isa:expr, $kernel:ident($($argument:expr),*)) => {
        match $variant {
            Variant::F2 => dispatch!($isa, s => $kernel::<_, 4>(s, $($argument),*)),
            Variant::F4 => dispatch!($isa, s => $kernel::<_, 6>(s, $($argument),*)),
        }
    };
}

// After the macro, which it uses.
pub mod integers;

impl Variant {
    /// The side of an output tile.
    pub fn tile(self) -> usize {
        match self {
            Self::F2 => 2,
            Self::F4 => 4,
        }
    }

    /// The positions in a transformed square.
    pub fn positions(self) -> usize {
        (self.tile() + 2).pow(2)
    }

    /// Transforms nine equally long runs, one for each tap, into one for each position. Runs are whole vectors.
    pub fn transform_filter(self, isa: Isa, taps: &[f32], positions: &mut [f32]) {
        with_side!(self, isa, transform_filter(taps, positions));
    }

    /// Transforms the square whose corner lies at `[y, x]`, with zeros outside the image. Position `p` goes to
    /// `target[p * stride..]`, padded to whole vectors.
    pub fn transform_input(
        self,
        isa: Isa,
        image: Image<'_>,
        corner: [isize; 2],
        target: &mut [f32],
        stride: usize,
    ) {
        with_side!(self, isa, transform_input(image, corner, target, stride));
    }

    /// Turns the sums at `sums[p * stride..]`, padded to whole vectors, into a part of a tile: the
    /// lines `top..bottom` and the first `columns`. `output` has a row for each pixel from that part's first on,
    /// in lines of `width`.
    pub fn transform_output(
        self,
        isa: Isa,
        (sums, stride): (&[f32], usize),
        [top, bottom, columns, width]: [usize; 4],
        finish: &Finish<'_>,
        output: MatMut<'_, f32>,
    ) {
        with_side!(self, isa, transform_output(sums, stride, [top, bottom, columns, width], finish, output));
    }
}

/// Each transform is separable. These are its three one-dimensional steps; a side of 4 uses the first entries.
#[inline(always)]
fn filter_step<S: Simd, const SIDE: usize>(s: S, [a, b, c]: [S::F32; 3]) -> [S::F32; 6] {
    if SIDE == 4 {
        let half = s.splat(0.5);
        return [a, (a + c + b) * half, (a + c - b) * half, c, c, c];
    }
    let (even, odd) = (a.mul_add(s.splat(1.0 / 24.0), c * s.splat(1.0 / 6.0)), b * s.splat(1.0 / 12.0));
    let sixth = s.splat(-1.0 / 6.0);
    [a * s.splat(0.25), (a + c + b) * sixth, (a + c - b) * sixth, even + odd, even - odd, c]
}

#[inline(always)]
fn input_step<S: Simd, const SIDE: usize>(s: S, [a, b, c, d, e, f]: [S::F32; 6]) -> [S::F32; 6] {
    if SIDE == 4 {
        return [a - c, b + c, c - b, b - d, e, f];
    }
    let (four, minus_four) = (s.splat(4.0), s.splat(-4.0));
    let (even_one, odd_one) = (c.mul_add(minus_four, e), b.mul_add(minus_four, d));
    let (even_two, odd_two) = (e - c, d - b);
    [
        (a - c).mul_add(four, even_two),
        even_one + odd_one,
        even_one - odd_one,
        odd_two.mul_add(s.splat(2.0), even_two),
        odd_two.mul_add(s.splat(-2.0), even_two),
        odd_two.mul_add(minus_four, f - d),
    ]
}

#[inline(always)]
fn output_step<S: Simd, const SIDE: usize>(s: S, [a, b, c, d, e, f]: [S::F32; 6]) -> [S::F32; 4] {
    let (even_one, odd_one) = (b + c, b - c);
    if SIDE == 4 {
        return [a + even_one, odd_one - d, e, f];
    }
    let (even_two, odd_two) = (d + e, d - e);
    [
        a + even_one + even_two,
        odd_two.mul_add(s.splat(2.0), odd_one),
        even_two.mul_add(s.splat(4.0), even_one),
        odd_two.mul_add(s.splat(8.0), odd_one) + f,
    ]
}

#[inline(always)]
fn transform_filter<S: Simd, const SIDE: usize>(s: S, taps: &[f32], positions: &mut [f32]) {
    let run = taps.len() / 9;
    for at in (0..run).step_by(S::LANES) {
        let mut rows = [[s.splat(0.0); 6]; 3];
        for (y, row) in rows.iter_mut().enumerate() {
            let taps = &taps[3 * y * run + at..];
            *row = filter_step::<S, SIDE>(s, [s.load(taps), s.load(&taps[run..]), s.load(&taps[2 * run..])]);
        }
        for x in 0..SIDE {
            let column = filter_step::<S, SIDE>(s, [rows[0][x], rows[1][x], rows[2][x]]);
            for y in 0..SIDE {
                column[y].store(&mut positions[(y * SIDE + x) * run + at..]);
            }
        }
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices select registers")]
fn transform_input<S: Simd, const SIDE: usize>(
    s: S,
    Image { data, shape: [height, width, channels] }: Image<'_>,
    corner: [isize; 2],
    target: &mut [f32],
    stride: usize,
) {
    assert!(height.saturating_mul(width).saturating_mul(channels) <= data.len());
    assert!(
        stride.saturating_mul(SIDE * SIDE - 1).saturating_add(channels.next_multiple_of(S::LANES))
            <= target.len()
    );
    let [top, left] = corner.map(isize::cast_unsigned);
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
                    row[x] = unsafe {
                        let from = line.add(left.wrapping_add(x) * channels);
                        if lanes == S::LANES {
                            s.read(from)
                        } else {
                            s.load_partial(std::slice::from_raw_parts(from, lanes))
                        }
                    };
                }
            }
            rows[y] = input_step::<S, SIDE>(s, row);
        }
        for x in 0..SIDE {
            let column = input_step::<S, SIDE>(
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
fn transform_output<S: Simd, const SIDE: usize>(
    s: S,
    sums: &[f32],
    stride: usize,
    [top, bottom, columns, width]: [usize; 4],
    finish: &Finish<'_>,
    mut output: MatMut<'_, f32>,
) {
    let channels = output.columns();
    assert!(
        stride.saturating_mul(SIDE * SIDE - 1).saturating_add(channels.next_multiple_of(S::LANES))
            <= sums.len()
    );
    let (min, max) = (s.splat(finish.clamp[0]), s.splat(finish.clamp[1]));
    for channel in (0..channels).step_by(S::LANES) {
        let part = channel..channels.min(channel + S::LANES);
        let mut halfway = [[s.splat(0.0); 6]; 4];
        for x in 0..SIDE {
            let mut column = [s.splat(0.0); 6];
            for y in 0..SIDE {
                // SAFETY: the sums were checked for every position's padded channels.
                column[y] = unsafe { s.read(sums.as_ptr().add((y * SIDE + x) * stride + channel)) };
            }
            for (row, value) in halfway.iter_mut().zip(output_step::<S, SIDE>(s, column)) {
                row[x] = value;
            }
        }
        let bias = s.load_partial(&finish.bias[part.clone()]);
        for y in top..bottom.min(SIDE - 2) {
            let row = output_step::<S, SIDE>(s, halfway[y]);
            for x in 0..SIDE - 2 {
                if x < columns {
                    let (pixel, mut value) = ((y - top) * width + x, row[x] + bias);
                    if let Some((residual, pitch)) = finish.residual {
                        value = value + s.load_partial(&residual[pixel * pitch + channel..][..part.len()]);
                    }
                    let (value, target) =
                        (value.at_least(min).at_most(max), &mut output.row(pixel)[part.clone()]);
                    if target.len() == S::LANES { value.store(target) } else { value.store_partial(target) }
                }
            }
        }
    }
}
