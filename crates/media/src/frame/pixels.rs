//! A borrowed frame, whose planes are known to hold all its rows.

use std::fmt;

use super::format::PlaneShape;
use super::{Error, Filter, PixelFormat, Region, Size, YuvMatrix, YuvRange};

/// What may follow a frame without padding, unless a row is longer. Drivers round their buffers up to a page.
const MAX_SPARE_BYTES: usize = 4096;

/// One plane of a frame.
#[derive(Clone, Copy, Default)]
pub struct Plane<'a> {
    /// Its rows, from the top. The last needs no padding.
    pub bytes: &'a [u8],
    /// The bytes from the start of one row to the start of the next.
    pub stride: usize,
}

/// A picture in someone else's memory. Making one neither copies nor allocates.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub(super) format: PixelFormat,
    pub(super) size: Size,
    /// Those beyond the format's are empty.
    pub(super) planes: [Plane<'a>; 3],
    pub(super) matrix: YuvMatrix,
    pub(super) range: YuvRange,
    pub(super) region: Region,
    /// The filter if neither the options nor the model choose one.
    pub(crate) usual_filter: Filter,
}

impl<'a> Frame<'a> {
    /// A frame whose rows and planes follow each other without padding.
    ///
    /// At most 4096 bytes or one row may follow it, whichever is more. A longer buffer most likely has another format
    /// or padded rows, so it needs [`with_stride`](Self::with_stride).
    pub fn new(format: PixelFormat, width: usize, height: usize, bytes: &'a [u8]) -> Result<Self, Error> {
        let size = Size { width, height };
        let stride = format.plane_shape(0, size).row_bytes;
        let frame = Self::with_stride(format, width, height, stride, bytes)?;
        let shapes = (0..format.planes()).map(|plane| format.plane_shape(plane, size));
        let needed: usize = shapes.map(|shape| shape.rows * shape.row_bytes).sum();
        if bytes.len() - needed > stride.max(MAX_SPARE_BYTES) {
            return Err(Error::LongBuffer { format, size, needed, found: bytes.len() });
        }
        Ok(frame)
    }

    /// A frame in one buffer, with `stride` bytes from the start of one row to the start of the next.
    ///
    /// Each plane follows the padding of the last row of the one before. As in V4L2, the chroma of NV12 and NV21 has
    /// the same stride, and that of I420 has half of it.
    pub fn with_stride(
        format: PixelFormat,
        width: usize,
        height: usize,
        stride: usize,
        bytes: &'a [u8],
    ) -> Result<Self, Error> {
        let size = checked_size(width, height)?;
        let mut planes = [Plane::default(); 3];
        let (mut start, mut needed) = (0_usize, 0);
        for (index, plane) in planes[..format.planes()].iter_mut().enumerate() {
            let shape = format.plane_shape(index, size);
            let stride = match format {
                _ if index == 0 => stride,
                PixelFormat::I420 => stride.div_ceil(2),
                // Chroma comes in pairs, so its row is a byte longer than an odd row of Y.
                _ => stride.max(shape.row_bytes),
            };
            *plane = Plane { bytes: bytes.get(start..).unwrap_or_default(), stride };
            needed = start.saturating_add(bytes_needed(index, shape, stride)?);
            start = start.saturating_add(stride.saturating_mul(shape.rows));
        }
        if bytes.len() < needed {
            return Err(Error::ShortBuffer { format, size, needed, found: bytes.len() });
        }
        Self::from_planes(format, width, height, &planes[..format.planes()])
    }

    /// A frame whose planes lie apart: Y and UV for NV12, Y and VU for NV21, and Y, U and V for I420.
    pub fn from_planes(
        format: PixelFormat,
        width: usize,
        height: usize,
        planes: &[Plane<'a>],
    ) -> Result<Self, Error> {
        let size = checked_size(width, height)?;
        if planes.len() != format.planes() {
            return Err(Error::PlaneCount { format, found: planes.len() });
        }
        for (index, plane) in planes.iter().enumerate() {
            let needed = bytes_needed(index, format.plane_shape(index, size), plane.stride)?;
            if plane.bytes.len() < needed {
                return Err(Error::ShortPlane { plane: index, needed, found: plane.bytes.len() });
            }
        }
        Ok(Self {
            format,
            size,
            planes: std::array::from_fn(|index| planes.get(index).copied().unwrap_or_default()),
            matrix: YuvMatrix::default(),
            range: YuvRange::default(),
            region: Region::whole(size),
            usual_filter: Filter::Bilinear,
        })
    }

    /// Says how YUV stands for colours. The default is BT.601 in the limited range. Other formats ignore this.
    pub fn with_yuv(self, matrix: YuvMatrix, range: YuvRange) -> Self {
        Self { matrix, range, ..self }
    }

    /// Uses only a part of the frame. A [`Placement`](super::Placement) still counts in the whole frame's pixels.
    pub fn with_region(self, region: Region) -> Result<Self, Error> {
        let fits =
            |start: usize, length: usize, side: usize| length > 0 && start < side && length <= side - start;
        if fits(region.left, region.width, self.size.width)
            && fits(region.top, region.height, self.size.height)
        {
            Ok(Self { region, ..self })
        } else {
            Err(Error::Region { region, frame: self.size })
        }
    }

    /// How its pixels are laid out.
    pub fn format(&self) -> PixelFormat {
        self.format
    }

    /// The size of the whole frame.
    pub fn size(&self) -> Size {
        self.size
    }
}

/// A picture has pixels, and its rows of up to four bytes a pixel can be counted in 32 bits.
pub(super) fn checked_size(width: usize, height: usize) -> Result<Size, Error> {
    const MAX_SIDE: usize = 1 << 24;
    let size = Size { width, height };
    let is_valid = [width, height].iter().all(|side| (1..=MAX_SIDE).contains(side));
    if is_valid { Ok(size) } else { Err(Error::Size(size)) }
}

/// The bytes up to the end of a plane's last row.
fn bytes_needed(
    plane: usize,
    PlaneShape { rows, row_bytes }: PlaneShape,
    stride: usize,
) -> Result<usize, Error> {
    if stride < row_bytes {
        return Err(Error::Stride { plane, stride, row_bytes });
    }
    Ok(stride.saturating_mul(rows - 1).saturating_add(row_bytes))
}

/// Leaves out the pixels, which are millions.
impl fmt::Debug for Plane<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plane").field("len", &self.bytes.len()).field("stride", &self.stride).finish()
    }
}
