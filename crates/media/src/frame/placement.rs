//! Which of a frame's pixels an input shows, and where.

use std::fmt;

use super::Resize;

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// The number of columns.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
}

/// A rectangle of whole pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Its first column.
    pub left: usize,
    /// Its first row.
    pub top: usize,
    /// The number of its columns.
    pub width: usize,
    /// The number of its rows.
    pub height: usize,
}

/// Where a frame's pixels lie in an input.
///
/// Points are `[x, y]` in pixels, from the top left corner of the top left pixel, so `[width, height]` is the opposite
/// corner of a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    frame: Size,
    input: Size,
    source: Region,
    target: Region,
}

impl Size {
    /// The largest size with these proportions that fits in `bounds`. Halves round to even, as in Python, so that a
    /// letterbox is the one that Ultralytics' models were trained with.
    fn scaled_to_fit(self, bounds: Self) -> Self {
        let across = bounds.width as f64 / self.width as f64;
        let down = bounds.height as f64 / self.height as f64;
        let scale = |side: usize| (side as f64 * across.min(down)).round_ties_even().max(1.0) as usize;
        Self { width: scale(self.width), height: scale(self.height) }
    }
}

impl Region {
    pub(super) fn whole(Size { width, height }: Size) -> Self {
        Self { left: 0, top: 0, width, height }
    }

    /// Its width and height.
    pub fn size(self) -> Size {
        Size { width: self.width, height: self.height }
    }

    /// The largest region with the proportions of `size` in the middle of this one. An odd margin's extra pixel is
    /// at the right or the bottom.
    fn centred(self, size: Size) -> Self {
        let Size { width, height } = size.scaled_to_fit(self.size());
        let left = self.left + (self.width - width) / 2;
        let top = self.top + (self.height - height) / 2;
        Self { left, top, width, height }
    }

    /// The point that lies in `other` as `[x, y]` lies in this.
    fn map(self, [x, y]: [f32; 2], other: Self) -> [f32; 2] {
        [
            (x - self.left as f32) * other.width as f32 / self.width as f32 + other.left as f32,
            (y - self.top as f32) * other.height as f32 / self.height as f32 + other.top as f32,
        ]
    }
}

impl Placement {
    /// Where a whole frame lies in an input. A side of 0 counts as 1.
    pub fn new(frame: Size, input: Size, resize: Resize) -> Self {
        let [frame, input] =
            [frame, input].map(|size| Size { width: size.width.max(1), height: size.height.max(1) });
        Self::of_region(frame, Region::whole(frame), input, resize)
    }

    pub(super) fn of_region(frame: Size, region: Region, input: Size, resize: Resize) -> Self {
        let whole_input = Region::whole(input);
        let (source, target) = match resize {
            Resize::Stretch => (region, whole_input),
            Resize::Crop => (region.centred(input), whole_input),
            Resize::Letterbox => (region, whole_input.centred(region.size())),
        };
        Self { frame, input, source, target }
    }

    /// The size of the whole frame.
    pub fn frame_size(&self) -> Size {
        self.frame
    }

    /// The size of the whole input, with any bars.
    pub fn input_size(&self) -> Size {
        self.input
    }

    /// The part of the frame that the input shows.
    pub fn source(&self) -> Region {
        self.source
    }

    /// The part of the input that shows it. The rest is bars.
    pub fn target(&self) -> Region {
        self.target
    }

    /// From a point in the input's pixels to the frame's. One in a bar falls outside [`source`](Self::source).
    pub fn to_frame(&self, point: [f32; 2]) -> [f32; 2] {
        self.target.map(point, self.source)
    }

    /// From a point in the frame's pixels to the input's.
    pub fn to_input(&self, point: [f32; 2]) -> [f32; 2] {
        self.source.map(point, self.target)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at ({}, {})", self.size(), self.left, self.top)
    }
}
