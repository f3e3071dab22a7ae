use inferrite_core::layer::WindowAxis;

/// The sizes of a convolution, always in three dimensions. A matrix product is one with a single tap.
///
/// Pixels are counted through the whole batch. A *line* is a row of pixels, and a *plane* a 2-D image.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub batch: usize,
    pub z: WindowAxis,
    pub y: WindowAxis,
    pub x: WindowAxis,
    pub channels: usize,
    pub outputs: usize,
    pub groups: usize,
}

impl Geometry {
    pub fn conv(batch: usize, sweeps: &[WindowAxis], channels: usize, outputs: usize, groups: usize) -> Self {
        let axis = |from_end: usize| sweeps.iter().rev().nth(from_end).copied().unwrap_or(WindowAxis::UNIT);
        Self { batch, z: axis(2), y: axis(1), x: axis(0), channels, outputs, groups }
    }

    pub fn matrix(rows: usize, depth: usize, columns: usize) -> Self {
        Self::conv(1, &[WindowAxis { input: rows, output: rows, ..WindowAxis::UNIT }], depth, columns, 1)
    }

    pub fn sweeps(&self) -> [WindowAxis; 3] {
        [self.z, self.y, self.x]
    }

    pub fn taps(&self) -> usize {
        self.z.kernel * self.y.kernel * self.x.kernel
    }

    /// The input channels of one group.
    pub fn depth(&self) -> usize {
        self.channels / self.groups
    }

    pub fn input_pixels(&self) -> usize {
        self.batch * self.z.input * self.y.input * self.x.input
    }

    pub fn pixels(&self) -> usize {
        self.batch * self.z.output * self.plane()
    }

    /// The pixels in a plane of the output.
    pub fn plane(&self) -> usize {
        self.y.output * self.x.output
    }

    pub fn multiply_adds(&self) -> usize {
        (self.pixels() * self.outputs).saturating_mul(self.taps() * self.depth())
    }

    /// Whether each output pixel is made from the input pixel in the same place.
    #[inline]
    pub fn is_pointwise(&self) -> bool {
        self.sweeps().iter().all(|sweep| sweep.kernel == 1 && sweep.stride == 1 && !pads(sweep))
    }

    /// Whether each output channel is made from one input channel.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.channels
    }

    #[inline]
    pub fn is_planar(&self) -> bool {
        self.z.input == 1 && self.z.output == 1 && self.z.kernel == 1 && self.z.pad_before == 0
    }

    /// The plane, line and column of an output pixel.
    #[inline]
    pub fn locate(&self, pixel: usize) -> [usize; 3] {
        let line = pixel / self.x.output;
        [line / self.y.output, line % self.y.output, pixel % self.x.output]
    }

    /// The place of the pixel that is `count` further on, where that is in the same line or starts the next.
    #[inline]
    pub fn advance(&self, [plane, line, column]: [usize; 3], count: usize) -> [usize; 3] {
        match (column + count < self.x.output, line + 1 < self.y.output) {
            (true, _) => [plane, line, column + count],
            (false, true) => [plane, line + 1, 0],
            (false, false) => [plane + 1, 0, 0],
        }
    }

    /// The first pixel of the input line that lies `row` below the top of the padded plane which tap `kz` of
    /// output plane `plane` reads; none if that is padding.
    #[inline]
    pub fn input_line(&self, plane: usize, kz: usize, row: usize) -> Option<usize> {
        let plane = match self.is_planar() {
            true => plane,
            false => plane / self.z.output * self.z.input + self.z.source(plane % self.z.output, kz)?,
        };
        let y = row.checked_sub(self.y.pad_before).filter(|&y| y < self.y.input)?;
        Some((plane * self.y.input + y) * self.x.input)
    }
}

/// The padded input positions that `outputs` neighbouring outputs reach over.
pub(super) fn reach(sweep: &WindowAxis, outputs: usize) -> usize {
    (outputs.saturating_sub(1) * sweep.stride) + (sweep.kernel - 1) * sweep.dilation + 1
}

/// Whether any tap falls outside the input.
pub(super) fn pads(sweep: &WindowAxis) -> bool {
    sweep.pad_before > 0 || reach(sweep, sweep.output) > sweep.input || sweep.pad_after > 0
}

/// Splits the padded positions `first..first + len` into padding, a range of the input, and padding again.
pub(super) fn clip(sweep: &WindowAxis, first: usize, len: usize) -> (usize, std::ops::Range<usize>) {
    let inside = |padded: usize| padded.saturating_sub(sweep.pad_before).min(sweep.input);
    (sweep.pad_before.saturating_sub(first).min(len), inside(first)..inside(first + len))
}
