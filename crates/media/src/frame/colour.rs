//! Reads chosen pixels of a frame's row as red, green and blue.
//!
//! Only the pixels that a filter asks for are converted: a sixth of them, from 1080p to 300x300. The arithmetic is in
//! 16 bits and on one array for each channel, which the compiler vectorizes for any processor.

use super::{Error, Frame, PixelFormat, YuvMatrix, YuvRange, resize_buffer};

/// The bits of a sample that are a fraction of a level. They leave room for colours beyond the range, and for a sign.
const FRACTION_BITS: u32 = 5;
const WHITE: i16 = 255 << FRACTION_BITS;

/// Some pixels, with an array of samples for each channel.
#[derive(Default)]
pub(super) struct Samples(pub [Vec<i16>; 3]);

impl Samples {
    pub fn resize(&mut self, pixels: usize) -> Result<(), Error> {
        self.0.iter_mut().try_for_each(|channel| resize_buffer(channel, pixels))
    }

    /// Reads one pixel for each of `columns`. They and `row` lie within the frame.
    pub fn read(&mut self, frame: &Frame<'_>, row: usize, columns: &[u32]) {
        let row_of = |plane: usize| {
            let row = if plane == 0 { row } else { row / 2 };
            let row_bytes = frame.format.plane_shape(plane, frame.size).row_bytes;
            &frame.planes[plane].bytes[row * frame.planes[plane].stride..][..row_bytes]
        };
        let first = row_of(0);
        match frame.format {
            PixelFormat::Rgb | PixelFormat::Bgr => {
                let (pixels, _) = first.as_chunks();
                self.gather(columns, |x| pixels[x]);
            }
            PixelFormat::Rgba | PixelFormat::Bgra => {
                let (pixels, _) = first.as_chunks::<4>();
                self.gather(columns, |x| [pixels[x][0], pixels[x][1], pixels[x][2]]);
            }
            PixelFormat::Grey => self.gather(columns, |x| [first[x]; 3]),
            PixelFormat::Nv12 | PixelFormat::Nv21 => {
                let (chroma, _) = row_of(1).as_chunks::<2>();
                self.gather(columns, |x| [first[x], chroma[x / 2][0], chroma[x / 2][1]]);
            }
            PixelFormat::I420 => {
                let (u, v) = (row_of(1), row_of(2));
                self.gather(columns, |x| [first[x], u[x / 2], v[x / 2]]);
            }
            PixelFormat::Yuyv => {
                let (pairs, _) = first.as_chunks::<4>();
                self.gather(columns, |x| [pairs[x / 2][x % 2 * 2], pairs[x / 2][1], pairs[x / 2][3]]);
            }
        }
        match frame.format {
            PixelFormat::Bgr | PixelFormat::Bgra => self.0.swap(0, 2),
            PixelFormat::Nv21 => self.0.swap(1, 2),
            _ => {}
        }
        match frame.format {
            PixelFormat::Nv12 | PixelFormat::Nv21 | PixelFormat::I420 | PixelFormat::Yuyv => {
                self.yuv_to_rgb(YuvWeights::new(frame.matrix, frame.range));
            }
            _ => self.0.iter_mut().flatten().for_each(|sample| *sample <<= FRACTION_BITS),
        }
    }

    fn gather(&mut self, columns: &[u32], pixel_at: impl Fn(usize) -> [u8; 3]) {
        let [first, second, third] = &mut self.0;
        for (((first, second), third), &x) in first.iter_mut().zip(second).zip(third).zip(columns) {
            [*first, *second, *third] = pixel_at(x as usize).map(i16::from);
        }
    }

    /// As in OpenCV, Y below black is black, and each pixel is clipped before any filter sees it.
    fn yuv_to_rgb(&mut self, weights: YuvWeights) {
        let [first, second, third] = &mut self.0;
        for ((first, second), third) in first.iter_mut().zip(second).zip(third) {
            let luma = high_product((*first - weights.black).max(0) << 7, weights.luma);
            let (u, v) = ((*second - 128) << 8, (*third - 128) << 8);
            let red = luma + high_product(v, weights.red_v);
            let green = luma - high_product(u, weights.green_u) - high_product(v, weights.green_v);
            let blue = luma + high_product(u, weights.blue_u);
            [*first, *second, *third] = [red, green, blue].map(|sample| sample.clamp(0, WHITE));
        }
    }
}

/// The nearest level to a sample.
pub(super) fn level(sample: i16) -> u8 {
    ((sample + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS).clamp(0, 255) as u8
}

/// The upper 16 bits of a product, which is one vector instruction.
pub(super) fn high_product(a: i16, b: i16) -> i16 {
    ((i32::from(a) * i32::from(b)) >> 16) as i16
}

/// What Y, U and V add to each colour, scaled so that [`high_product`] gives a sample.
#[derive(Clone, Copy)]
struct YuvWeights {
    /// The Y of black.
    black: i16,
    /// For Y shifted left by 7 bits.
    luma: i16,
    // For U and V shifted left by 8 bits.
    red_v: i16,
    green_u: i16,
    green_v: i16,
    blue_u: i16,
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
        let fixed =
            |weight: f32, shift: u32| (weight * (1 << (16 + FRACTION_BITS - shift)) as f32 + 0.5) as i16;
        Self {
            black,
            luma: fixed(luma_gain, 7),
            red_v: fixed(red_v, 8),
            green_u: fixed(blue_u * blue / green, 8),
            green_v: fixed(red_v * red / green, 8),
            blue_u: fixed(blue_u, 8),
        }
    }
}
