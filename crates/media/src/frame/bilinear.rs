//! Makes each new pixel of the nearest two by two, a row at a time.
//!
//! The libraries that have this filter either allocate on every call, or need the whole frame in RGB first.

use super::colour::{Samples, high_product, level};
use super::{Error, Frame, Placement, Region, resize_buffer};

/// The weight that stands for 1.
const WHOLE: u64 = 1 << 14;

/// Its buffers only grow, so a region that moves or shrinks from frame to frame allocates nothing.
#[derive(Default)]
pub(super) struct Bilinear {
    /// The frame's column on the left of each new pixel, and then the one on the right of each. If the width does not
    /// change, the second half is left out.
    columns: Vec<u32>,
    /// The weight of each new pixel's right column.
    weights: Vec<i16>,
    /// The pixels at `columns`.
    read: Samples,
    /// The frame's rows above and below the new one, at the new width.
    lines: [Line; 2],
}

#[derive(Default)]
struct Line {
    /// Which of the frame's rows this is. In an enlargement, several new rows use it.
    row: Option<usize>,
    samples: Samples,
}

/// The two old pixels that a new one lies between, along one axis.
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
        // The most that any frame needs is taken at once.
        let widest = placement.input_size().width;
        for (width, taps) in [(widest, 2), (width, if source.width == width { 1 } else { 2 })] {
            resize_buffer(&mut self.columns, taps * width)?;
            resize_buffer(&mut self.weights, width)?;
            self.read.resize(taps * width)?;
            for line in &mut self.lines {
                line.row = None;
                line.samples.resize(width)?;
            }
        }
        for x in 0..width {
            let Neighbours { before, after, weight } = Neighbours::of(x, source.width, width);
            self.weights[x] = weight;
            self.columns[x] = (source.left + before) as u32;
            if let Some(right) = self.columns.get_mut(width + x) {
                *right = (source.left + after) as u32;
            }
        }
        Ok(())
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
        let [above, below] = self.lines.each_ref().map(|line| &line.samples.0);
        for ((levels, above), below) in rgb.into_iter().zip(above).zip(below) {
            for ((new, &above), &below) in levels.iter_mut().zip(above).zip(below) {
                *new = level(blend(above, below, weight));
            }
        }
    }

    fn load(&mut self, line: usize, frame: &Frame<'_>, row: usize) {
        let line = &mut self.lines[line];
        if line.row.replace(row) == Some(row) {
            return;
        }
        if self.columns.len() == self.weights.len() {
            return line.samples.read(frame, row, &self.columns);
        }
        self.read.read(frame, row, &self.columns);
        for (samples, read) in line.samples.0.iter_mut().zip(&self.read.0) {
            let (left, right) = read.split_at(self.weights.len());
            for (((new, &left), &right), &weight) in
                samples.iter_mut().zip(left).zip(right).zip(&self.weights)
            {
                *new = blend(left, right, weight);
            }
        }
    }
}

/// The sample that lies `weight / WHOLE` of the way from one to another.
fn blend(from: i16, to: i16, weight: i16) -> i16 {
    from + high_product((to - from) << 2, weight)
}
