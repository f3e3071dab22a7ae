//! Writes rows of levels into an input, in its type and layout.

use inferrite::{DataType, Tensor, TensorInfo};

use super::layout::PictureShape;
use super::scaling::PixelScaling;
use super::{Error, Layout};

const LEVELS: usize = 256;

/// What an input stores for each level of each channel. Looking that up is exact, and the same for every type.
#[derive(Clone)]
pub(super) struct Tables(Tensor);

impl Tables {
    pub fn new(scaling: &PixelScaling, dtype: DataType, channels: usize) -> Result<Self, Error> {
        let info = TensorInfo::new(dtype, &[channels, LEVELS])?;
        Ok(Self(Tensor::from_fn(info, |index| scaling.stored((index % LEVELS) as u8, index / LEVELS))?))
    }

    /// Writes row `y` of `input`, from the levels of each of its channels.
    pub fn store(&self, levels: [&[u8]; 4], y: usize, shape: &PictureShape, input: &mut [u8]) {
        match self.0.info().dtype().size() {
            1 => self.store_sized::<1>(levels, y, shape, input),
            2 => self.store_sized::<2>(levels, y, shape, input),
            4 => self.store_sized::<4>(levels, y, shape, input),
            _ => self.store_sized::<8>(levels, y, shape, input),
        }
    }

    fn store_sized<const BYTES: usize>(
        &self,
        levels: [&[u8]; 4],
        y: usize,
        shape: &PictureShape,
        input: &mut [u8],
    ) {
        let (tables, _) = self.0.bytes().as_chunks::<BYTES>().0.as_chunks::<LEVELS>();
        let (values, _) = input.as_chunks_mut::<BYTES>();
        let (width, height) = (shape.size.width, shape.size.height);
        match (shape.layout, shape.channels) {
            (Layout::Nhwc, 3) => {
                interleave::<_, 3>(tables, &levels, &mut values[y * width * 3..][..width * 3])
            }
            (Layout::Nhwc, 4) => {
                interleave::<_, 4>(tables, &levels, &mut values[y * width * 4..][..width * 4])
            }
            _ => {
                for channel in 0..shape.channels {
                    let row = &mut values[(channel * height + y) * width..][..width];
                    interleave::<_, 1>(&tables[channel..], &levels[channel..], row);
                }
            }
        }
    }
}

/// Fills a row that has `CHANNELS` values for each pixel, from the first of `tables` and `levels`.
fn interleave<T: Copy, const CHANNELS: usize>(tables: &[[T; LEVELS]], levels: &[&[u8]], row: &mut [T]) {
    let (pixels, _) = row.as_chunks_mut::<CHANNELS>();
    // Cutting the slices to their lengths here spares the loop its bounds checks.
    let tables = &tables[..CHANNELS];
    let levels: [_; CHANNELS] = std::array::from_fn(|channel| &levels[channel][..pixels.len()]);
    for (x, pixel) in pixels.iter_mut().enumerate() {
        for channel in 0..CHANNELS {
            pixel[channel] = tables[channel][usize::from(levels[channel][x])];
        }
    }
}
