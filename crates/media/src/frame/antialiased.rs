//! Makes each new pixel of all those that it replaces, with the `resize` crate.

use resize::{PixelFormat, Resizer, Type};

use super::colour::{self, Block, Columns, LANES};
use super::{Error, Frame, Placement, Region, Size, resize_buffer};

/// Red, green, blue, and a byte that makes a pixel fill a vector of four floats.
type Pixel = [u8; 4];

/// The most for the frame's rows at the new width. A small file with a tall, narrow picture could ask for far more.
const MAX_WORKING_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Antialiased {
    /// That of the last frame.
    plan: Option<Plan>,
    columns: Vec<Columns>,
    row: Vec<Block>,
    /// The pixels of the region, with each row filled up to whole blocks.
    source: Vec<[Pixel; LANES]>,
    resized: Vec<Pixel>,
}

/// The filter's weights for a pair of sizes.
struct Plan {
    from: Size,
    to: Size,
    resizer: Resizer<Rgbx>,
}

impl Antialiased {
    /// Resizes the whole of a frame's source region.
    pub fn start(&mut self, frame: &Frame<'_>, placement: &Placement) -> Result<(), Error> {
        let source = placement.source();
        let (from, to) = (source.size(), placement.target().size());
        let working_bytes = from.height.saturating_mul(to.width).saturating_mul(size_of::<[f32; 4]>());
        // Memory is all that the resizer can fail for, once the sizes are right.
        let no_memory = || Error::Memory(working_bytes);
        if working_bytes > MAX_WORKING_BYTES {
            return Err(no_memory());
        }

        self.read(frame, source)?;
        resize_buffer(&mut self.resized, to.width * to.height)?;
        let plan = match &mut self.plan {
            Some(plan) if plan.from == from && plan.to == to => plan,
            stale => {
                let resizer =
                    Resizer::new(from.width, from.height, to.width, to.height, Rgbx, Type::Triangle);
                stale.insert(Plan { from, to, resizer: resizer.map_err(|_| no_memory())? })
            }
        };
        let stride = from.width.next_multiple_of(LANES);
        plan.resizer
            .resize_stride(self.source.as_flattened(), stride, &mut self.resized)
            .map_err(|_| no_memory())
    }

    fn read(&mut self, frame: &Frame<'_>, Region { left, top, width, height }: Region) -> Result<(), Error> {
        let blocks = width.div_ceil(LANES);
        resize_buffer(&mut self.source, blocks * height)?;
        resize_buffer(&mut self.row, blocks)?;
        resize_buffer(&mut self.columns, blocks)?;
        for (x, column) in self.columns.as_flattened_mut().iter_mut().enumerate() {
            *column = (left + x.min(width - 1)) as u32;
        }
        for (y, row) in self.source.chunks_exact_mut(blocks).enumerate() {
            colour::read(frame, top + y, &self.columns, &mut self.row);
            row.iter_mut().zip(&self.row).for_each(|(pixels, &block)| *pixels = colour::pixels(block));
        }
        Ok(())
    }

    /// Writes the red, green and blue of row `y` of the placement's target.
    pub fn row(&self, y: usize, rgb: [&mut [u8]; 3]) {
        for (channel, levels) in rgb.into_iter().enumerate() {
            let pixels = &self.resized[y * levels.len()..];
            levels.iter_mut().zip(pixels).for_each(|(level, pixel)| *level = pixel[channel]);
        }
    }
}

struct Rgbx;

impl PixelFormat for Rgbx {
    type InputPixel = Pixel;
    type OutputPixel = Pixel;
    type Accumulator = [f32; 4];

    fn new() -> [f32; 4] {
        [0.0; 4]
    }

    fn add(&self, sum: &mut [f32; 4], [r, g, b, x]: Pixel, weight: f32) {
        Self::add_acc(sum, [r.into(), g.into(), b.into(), x.into()], weight);
    }

    fn add_acc(sum: &mut [f32; 4], [r, g, b, x]: [f32; 4], weight: f32) {
        *sum = [sum[0] + r * weight, sum[1] + g * weight, sum[2] + b * weight, sum[3] + x * weight];
    }

    fn into_pixel(&self, sum: [f32; 4]) -> Pixel {
        sum.map(|value| (value + 0.5) as u8)
    }
}
