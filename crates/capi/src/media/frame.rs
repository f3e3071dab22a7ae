//! A camera's frame as C describes it, and where its pixels lie in an input.

use std::ffi::c_void;

use inferrite_media::frame::{Frame, PixelFormat, Placement, Plane, Region, Size, YuvMatrix, YuvRange};

use crate::pointers::slice;
use crate::status::{Failure, Result};

/// The most planes that a frame can have.
pub const INFERRITE_MAX_PLANES: usize = 3;

/// How a frame's pixels are laid out. Every sample is a byte, and the names give their order in memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum InferritePixelFormat {
    /// Red, green, blue.
    Rgb = 1,
    /// Blue, green, red, as in OpenCV.
    Bgr = 2,
    /// Red, green, blue, and a byte that is ignored.
    Rgba = 3,
    /// Blue, green, red, and a byte that is ignored.
    Bgra = 4,
    /// One byte, from 0 for black to 255 for white.
    Grey = 5,
    /// A plane of Y, and a plane with U and V in turn for each two by two pixels.
    Nv12 = 6,
    /// As NV12, with V first.
    Nv21 = 7,
    /// A plane of Y, then a plane of U and one of V for each two by two pixels.
    I420 = 8,
    /// Y, U, Y and V for each two pixels of a row.
    Yuyv = 9,
}

/// How YUV stands for colours. In the limited range Y goes from 16 to 235, and in the full range from 0 to 255.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum InferriteYuv {
    /// Most webcams, and what OpenCV assumes.
    Bt601Limited = 0,
    /// JPEG, and Android's cameras.
    Bt601Full = 1,
    /// Most HD video.
    Bt709Limited = 2,
    /// The weights of HD video, in the full range.
    Bt709Full = 3,
}

/// Rows of a frame, from the top.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct InferritePlane {
    /// The first row. It needs no alignment.
    pub data: *const c_void,
    /// The number of bytes at `data`. The last row needs no padding.
    pub size: usize,
    /// The bytes from the start of one row to the start of the next.
    pub stride: usize,
}

/// A rectangle of whole pixels.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct InferriteRegion {
    /// Its first column.
    pub left: usize,
    /// Its first row.
    pub top: usize,
    /// The number of its columns.
    pub width: usize,
    /// The number of its rows.
    pub height: usize,
}

/// A picture in the caller's memory.
///
/// Releases may add fields at the end, so start from a zeroed struct.
#[repr(C)]
#[derive(Default)]
pub struct InferriteFrame {
    /// An InferritePixelFormat.
    pub format: i32,
    /// An InferriteYuv. Formats without Y, U and V ignore it.
    pub yuv: i32,
    /// In pixels.
    pub width: usize,
    /// In pixels.
    pub height: usize,
    /// Each of the format's planes, or else only the first, as one buffer that holds them all.
    ///
    /// In one buffer, a stride of 0 means rows without padding. Each plane follows the last row of the one before, as
    /// in V4L2: the chroma of NV12 and NV21 has the same stride, and that of I420 has half of it.
    /// With a stride of 0, a buffer that is much longer than the frame is refused.
    pub planes: [InferritePlane; INFERRITE_MAX_PLANES],
    /// The part of the frame to use. If all of this is 0, that is the whole frame.
    pub region: InferriteRegion,
}

/// Where a frame's pixels lie in an input.
#[repr(C)]
pub struct InferritePlacement {
    /// The part of the frame that the input shows.
    pub source: InferriteRegion,
    /// The part of the input that shows it. The rest is a letterbox's bars.
    pub target: InferriteRegion,
    /// The width of the whole input, which turns a fraction of it into pixels.
    pub input_width: usize,
    /// The height of the whole input.
    pub input_height: usize,
}

/// In pixels, from the top left corner of a picture's top left pixel.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct InferritePoint {
    /// To the right.
    pub x: f32,
    /// Downwards.
    pub y: f32,
}

/// From a point in the input's pixels, such as the corner of a box, to the whole frame's. One in a bar falls outside
/// the `source`. If `placement` is NULL, both coordinates are NaN.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_placement_to_frame(
    placement: Option<&InferritePlacement>,
    x: f32,
    y: f32,
) -> InferritePoint {
    let Some(InferritePlacement { source, target, .. }) = placement else {
        return InferritePoint { x: f32::NAN, y: f32::NAN };
    };
    InferritePoint {
        x: (x - target.left as f32) * source.width as f32 / target.width as f32 + source.left as f32,
        y: (y - target.top as f32) * source.height as f32 / target.height as f32 + source.top as f32,
    }
}

impl InferriteFrame {
    /// Checks what the caller has filled in.
    ///
    /// # Safety
    /// The `data` of each plane is null, or has `size` bytes that do not change while the frame lives.
    pub(super) unsafe fn to_rust(&self) -> Result<Frame<'_>> {
        let &Self { width, height, region, .. } = self;
        let (format, (matrix, range)) = (pixel_format(self.format)?, yuv(self.yuv)?);
        let count = self.planes.iter().rposition(|plane| !plane.data.is_null()).map_or(1, |last| last + 1);
        let mut planes = [Plane::default(); INFERRITE_MAX_PLANES];
        for (plane, &InferritePlane { data, size, stride }) in planes.iter_mut().zip(&self.planes[..count]) {
            // SAFETY: the caller vouches for it.
            *plane = Plane { bytes: unsafe { slice(data.cast(), size, "a plane's data") }?, stride };
        }
        let frame = match planes[..count] {
            [Plane { bytes, stride: 0 }] => Frame::new(format, width, height, bytes),
            [Plane { bytes, stride }] => Frame::with_stride(format, width, height, stride, bytes),
            ref planes => Frame::from_planes(format, width, height, planes),
        };
        let part = |frame| match region {
            InferriteRegion { left: 0, top: 0, width: 0, height: 0 } => Ok(frame),
            InferriteRegion { left, top, width, height } => {
                Frame::with_region(frame, Region { left, top, width, height })
            }
        };
        Ok(frame.and_then(part).map_err(|error| Failure::tensor(error.to_string()))?.with_yuv(matrix, range))
    }
}

impl InferritePlacement {
    pub(super) fn of(placement: &Placement) -> Self {
        let region = |Region { left, top, width, height }| InferriteRegion { left, top, width, height };
        let Size { width: input_width, height: input_height } = placement.input_size();
        Self {
            source: region(placement.source()),
            target: region(placement.target()),
            input_width,
            input_height,
        }
    }
}

fn pixel_format(number: i32) -> Result<PixelFormat> {
    let formats = [
        (InferritePixelFormat::Rgb, PixelFormat::Rgb),
        (InferritePixelFormat::Bgr, PixelFormat::Bgr),
        (InferritePixelFormat::Rgba, PixelFormat::Rgba),
        (InferritePixelFormat::Bgra, PixelFormat::Bgra),
        (InferritePixelFormat::Grey, PixelFormat::Grey),
        (InferritePixelFormat::Nv12, PixelFormat::Nv12),
        (InferritePixelFormat::Nv21, PixelFormat::Nv21),
        (InferritePixelFormat::I420, PixelFormat::I420),
        (InferritePixelFormat::Yuyv, PixelFormat::Yuyv),
    ];
    let found = formats.into_iter().find_map(|(in_c, format)| (in_c as i32 == number).then_some(format));
    found.ok_or_else(|| Failure::tensor(format!("{number} is no InferritePixelFormat")))
}

fn yuv(number: i32) -> Result<(YuvMatrix, YuvRange)> {
    let meanings = [
        (InferriteYuv::Bt601Limited, (YuvMatrix::Bt601, YuvRange::Limited)),
        (InferriteYuv::Bt601Full, (YuvMatrix::Bt601, YuvRange::Full)),
        (InferriteYuv::Bt709Limited, (YuvMatrix::Bt709, YuvRange::Limited)),
        (InferriteYuv::Bt709Full, (YuvMatrix::Bt709, YuvRange::Full)),
    ];
    let found = meanings.into_iter().find_map(|(in_c, meaning)| (in_c as i32 == number).then_some(meaning));
    found.ok_or_else(|| Failure::tensor(format!("{number} is no InferriteYuv")))
}
