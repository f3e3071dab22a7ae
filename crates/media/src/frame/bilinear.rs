//! Makes each new pixel of the nearest two by two, a row at a time.
//!
//! The libraries that have this filter either allocate on every call, or need the whole frame in RGB first.

use std::array;

use wide::i16x8;

use super::colour::{self, Block, Columns, LANES};
use super::{Error, Frame, Placement, Region, resize_buffer};

/// The weight that stands for 1.
const WHOLE: u64 = 1 << 14;

/// Its buffers only grow, so a region that moves or shrinks from frame to frame allocates nothing.
#[derive(Default)]
pub(super) struct Bilinear {
    /// The frame's column on the left of each new pixel, and then the one on the right of each. If the width does not
    /// change, the second half is left out.
    columns: Vec<Columns>,
    /// The weight of each new pixel's right column.
    weights: Vec<i16x8>,
    /// The pixels at `columns`.
    read: Vec<Block>,
    /// The frame's rows above and below the new one, at the new width.
    lines: [Line; 2],
}

#[derive(Default)]
struct Line {
    /// Which of the frame's rows this is. In an enlargement, several new rows use it.
    row: Option<usize>,
    blocks: Vec<Block>,
}

/// The two old pixels that a new one lies between, along one axis.
#[derive(Clone, Copy)]
struct Neighbours {
    before: usize,
    after: usize,
    /// That of `after`.
    weight: i16,
}

impl Neighbours {
    /// Pixels are points at their centres, and beyond the outermost ones the picture stays the same.
    fn of(index: usize, old_length: usize, new_length: usize) -> Self {
        let [index, old, new] = [index, old_length, new_length].map(|value| value as u64);
        // The position is `(index + 0.5) * old / new - 0.5`.
        let (numerator, denominator) = (((2 * index + 1) * old).saturating_sub(new), 2 * new);
        let before = (numerator / denominator) as usize;
        let weight = (numerator % denominator * WHOLE / denominator) as i16;
        let after = if weight == 0 { before } else { (before + 1).min(old_length - 1) };
        Self { before, after, weight }
    }
}

impl Bilinear {
    /// Gets ready for a new frame.
    pub fn start(&mut self, placement: &Placement) -> Result<(), Error> {
        let (source, width) = (placement.source(), placement.target().width);
        let blocks = width.div_ceil(LANES);
        // The most that any frame needs is taken at once.
        self.resize_buffers(placement.input_size().width.div_ceil(LANES), 2)?;
        self.resize_buffers(blocks, if source.width == width { 1 } else { 2 })?;
        let column = |x: usize| (source.left + x) as u32;
        for block in 0..blocks {
            // Lanes beyond the end repeat the last pixel.
            let lanes: [_; LANES] = array::from_fn(|lane| {
                Neighbours::of((block * LANES + lane).min(width - 1), source.width, width)
            });
            self.weights[block] = i16x8::from_array(lanes.map(|lane| lane.weight));
            self.columns[block] = lanes.map(|lane| column(lane.before));
            if let Some(right) = self.columns.get_mut(blocks + block) {
                *right = lanes.map(|lane| column(lane.after));
            }
        }
        Ok(())
    }

    /// `taps` is the number of columns that are read for each new pixel.
    fn resize_buffers(&mut self, blocks: usize, taps: usize) -> Result<(), Error> {
        for line in &mut self.lines {
            line.row = None;
            resize_buffer(&mut line.blocks, blocks)?;
        }
        resize_buffer(&mut self.weights, blocks)?;
        resize_buffer(&mut self.columns, taps * blocks)?;
        resize_buffer(&mut self.read, taps * blocks)
    }

    /// Writes the red, green and blue of row `y` of the placement's target.
    pub fn row(&mut self, frame: &Frame<'_>, placement: &Placement, y: usize, rgb: [&mut [u8]; 3]) {
        let Region { top, height, .. } = placement.source();
        let Neighbours { before, after, weight } = Neighbours::of(y, height, placement.target().height);
        if self.lines[1].row == Some(top + before) {
            self.lines.swap(0, 1);
        }
        self.load(0, frame, top + before);
        // A line without weight may hold anything.
        if weight > 0 {
            self.load(1, frame, top + after);
        }
        let weight = i16x8::splat(weight);
        let [above, below] = &self.lines;
        for (channel, row) in rgb.into_iter().enumerate() {
            let pairs = above.blocks.iter().zip(&below.blocks);
            let mut blended =
                pairs.map(|(above, below)| colour::levels(blend(above[channel], below[channel], weight)));
            let (whole, rest) = row.as_chunks_mut();
            whole.iter_mut().zip(&mut blended).for_each(|(chunk, levels)| *chunk = levels);
            if let Some(levels) = blended.next() {
                rest.copy_from_slice(&levels[..rest.len()]);
            }
        }
    }

    fn load(&mut self, line: usize, frame: &Frame<'_>, row: usize) {
        let line = &mut self.lines[line];
        if line.row.replace(row) == Some(row) {
            return;
        }
        if self.columns.len() == self.weights.len() {
            return colour::read(frame, row, &self.columns, &mut line.blocks);
        }
        colour::read(frame, row, &self.columns, &mut self.read);
        let (left, right) = self.read.split_at(self.weights.len());
        for (((block, left), right), &weights) in
            line.blocks.iter_mut().zip(left).zip(right).zip(&self.weights)
        {
            *block = array::from_fn(|channel| blend(left[channel], right[channel], weights));
        }
    }
}

/// The samples that lie `weight / WHOLE` of the way from some to others.
#[inline]
fn blend(from: i16x8, to: i16x8, weight: i16x8) -> i16x8 {
    from + weight.mul_keep_high((to - from) << 2)
}
