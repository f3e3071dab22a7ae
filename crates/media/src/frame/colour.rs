//! Reads chosen pixels of a frame's row as red, green and blue.
//!
//! Only the pixels that a filter asks for are converted: a sixth of them, from 1080p to 300x300. The arithmetic is in
//! 16 bits, on vectors that every x86-64 and 64-bit Arm processor has.

use wide::{i16x8, i32x8, u8x16};

use super::{Frame, PixelFormat, YuvMatrix, YuvRange};

/// The pixels in a vector.
pub(super) const LANES: usize = 8;
/// The bits of a sample that are a fraction of a level. They leave room for colours beyond the range, and for a sign.
const FRACTION_BITS: u32 = 5;

/// The red, green and blue samples of [`LANES`] pixels.
pub(super) type Block = [i16x8; 3];
/// Where a block's pixels are in a frame's row.
pub(super) type Columns = [u32; LANES];

/// Reads a block for each of `columns`. They and `row` lie within the frame.
pub(super) fn read(frame: &Frame<'_>, row: usize, columns: &[Columns], blocks: &mut [Block]) {
    let row_of = |plane: usize| {
        let row = if plane == 0 { row } else { row / 2 };
        let row_bytes = frame.format.plane_shape(plane, frame.size).row_bytes;
        &frame.planes[plane].bytes[row * frame.planes[plane].stride..][..row_bytes]
    };
    let first = row_of(0);
    let rgb = |levels: Block| levels.map(|levels| levels << FRACTION_BITS);
    let bgr = |[blue, green, red]: Block| rgb([red, green, blue]);
    let yuv = YuvWeights::new(frame.matrix, frame.range);
    let of_three = |x: usize| {
        let [first, second, third] = first.as_chunks().0[x];
        (first, [second, third])
    };
    let of_four = |x: usize| {
        let [first, second, third, _] = first.as_chunks().0[x];
        (first, [second, third])
    };
    match frame.format {
        PixelFormat::Rgb => gather(columns, blocks, of_three, rgb),
        PixelFormat::Bgr => gather(columns, blocks, of_three, bgr),
        PixelFormat::Rgba => gather(columns, blocks, of_four, rgb),
        PixelFormat::Bgra => gather(columns, blocks, of_four, bgr),
        PixelFormat::Grey => gather(columns, blocks, |x| (first[x], [0; 2]), |[grey, ..]| rgb([grey; 3])),
        PixelFormat::Nv12 => {
            let (chroma, _) = row_of(1).as_chunks();
            gather(columns, blocks, |x| (first[x], chroma[x / 2]), |[y, u, v]| yuv.to_rgb(y, u, v));
        }
        PixelFormat::Nv21 => {
            let (chroma, _) = row_of(1).as_chunks();
            gather(columns, blocks, |x| (first[x], chroma[x / 2]), |[y, v, u]| yuv.to_rgb(y, u, v));
        }
        PixelFormat::I420 => {
            let (u, v) = (row_of(1), row_of(2));
            gather(columns, blocks, |x| (first[x], [u[x / 2], v[x / 2]]), |[y, u, v]| yuv.to_rgb(y, u, v));
        }
        PixelFormat::Yuyv => {
            let (pairs, _) = first.as_chunks::<4>();
            let pixel_at = |x: usize| (pairs[x / 2][x % 2 * 2], [pairs[x / 2][1], pairs[x / 2][3]]);
            gather(columns, blocks, pixel_at, |[y, u, v]| yuv.to_rgb(y, u, v));
        }
    }
}

/// `pixel_at` gives a column's three bytes. The last two travel together, since they are mostly neighbours in memory.
#[inline(never)]
fn gather(
    columns: &[Columns],
    blocks: &mut [Block],
    pixel_at: impl Fn(usize) -> (u8, [u8; 2]),
    to_rgb: impl Fn(Block) -> Block,
) {
    let low_byte = i16x8::splat(0xff);
    for (block, columns) in blocks.iter_mut().zip(columns) {
        let (mut firsts, mut pairs) = ([0; LANES], [0; LANES]);
        for lane in 0..LANES {
            let (first, pair) = pixel_at(columns[lane] as usize);
            (firsts[lane], pairs[lane]) = (first.into(), i16::from_le_bytes(pair));
        }
        let pairs = i16x8::from_array(pairs);
        *block = to_rgb([i16x8::from_array(firsts), pairs & low_byte, (pairs >> 8) & low_byte]);
    }
}

/// The nearest level to each sample.
#[inline]
pub(super) fn levels(samples: i16x8) -> [u8; LANES] {
    let rounded = rounded(samples);
    u8x16::narrow_i16x8(rounded, rounded).to_array().as_chunks().0[0]
}

/// The red, green and blue levels of each pixel, and a zero.
#[inline]
pub(super) fn pixels(block: Block) -> [[u8; 4]; LANES] {
    let [red, green, blue] = block.map(|samples| i32x8::from(rounded(samples)));
    let packed: i32x8 = red | green << 8 | blue << 16;
    packed.to_array().map(i32::to_le_bytes)
}

#[inline]
fn rounded(samples: i16x8) -> i16x8 {
    (samples + i16x8::splat(1 << (FRACTION_BITS - 1))) >> FRACTION_BITS
}

/// What Y, U and V add to each colour, scaled so that the upper half of a product is a sample.
struct YuvWeights {
    /// The Y of black.
    black: i16x8,
    /// For Y shifted left by 7 bits.
    luma: i16x8,
    // For U and V shifted left by 8 bits.
    red_v: i16x8,
    green_u: i16x8,
    green_v: i16x8,
    blue_u: i16x8,
}

impl YuvWeights {
    fn new(matrix: YuvMatrix, range: YuvRange) -> Self {
        // The shares of the colours in Y.
        let (red, blue) = match matrix {
            YuvMatrix::Bt601 => (0.299, 0.114),
            YuvMatrix::Bt709 => (0.2126, 0.0722),
        };
        let green = 1.0 - red - blue;
        let (black, luma_gain, chroma_gain) = match range {
            YuvRange::Limited => (16, 255.0 / 219.0, 255.0 / 224.0),
            YuvRange::Full => (0, 1.0, 1.0),
        };
        let red_v = 2.0 * (1.0 - red) * chroma_gain;
        let blue_u = 2.0 * (1.0 - blue) * chroma_gain;
        let fixed = |weight: f32, shift: u32| {
            i16x8::splat((weight * (1 << (16 + FRACTION_BITS - shift)) as f32 + 0.5) as i16)
        };
        Self {
            black: i16x8::splat(black),
            luma: fixed(luma_gain, 7),
            red_v: fixed(red_v, 8),
            green_u: fixed(blue_u * blue / green, 8),
            green_v: fixed(red_v * red / green, 8),
            blue_u: fixed(blue_u, 8),
        }
    }

    /// As in OpenCV, Y below black is black, and each pixel is clipped before any filter sees it.
    #[inline]
    fn to_rgb(&self, y: i16x8, u: i16x8, v: i16x8) -> Block {
        let [zero, neutral, white] = [0, 128, 255 << FRACTION_BITS].map(i16x8::splat);
        let luma = i16x8::mul_keep_high((y - self.black).max(zero) << 7, self.luma);
        let (u, v): (i16x8, i16x8) = ((u - neutral) << 8, (v - neutral) << 8);
        let red = luma + v.mul_keep_high(self.red_v);
        let green = luma - u.mul_keep_high(self.green_u) - v.mul_keep_high(self.green_v);
        let blue = luma + u.mul_keep_high(self.blue_u);
        [red, green, blue].map(|samples| samples.max(zero).min(white))
    }
}
