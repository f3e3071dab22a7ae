//! How a frame's bytes stand for colours.

use super::{Size, named};

/// How pixels are laid out. Every sample is a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PixelFormat {
    /// Red, green, blue.
    Rgb,
    /// Blue, green, red, as in OpenCV.
    Bgr,
    /// Red, green, blue, and a byte that is ignored.
    Rgba,
    /// Blue, green, red, and a byte that is ignored.
    Bgra,
    /// One byte, from 0 for black to 255 for white.
    Grey,
    /// A plane of Y, and a plane with U and V in turn for each two by two pixels.
    Nv12,
    /// As NV12, with V first.
    Nv21,
    /// A plane of Y, then a plane of U and one of V for each two by two pixels.
    I420,
    /// Y, U, Y and V for each two pixels of a row.
    Yuyv,
}

named!(PixelFormat, "pixel format", {
    Rgb = "RGB",
    Bgr = "BGR",
    Rgba = "RGBA" | "RGBX",
    Bgra = "BGRA" | "BGRX",
    Grey = "grey" | "gray",
    Nv12 = "NV12",
    Nv21 = "NV21",
    I420 = "I420" | "YUV420",
    Yuyv = "YUYV" | "YUY2",
});

/// The extent of one plane, without padding.
#[derive(Clone, Copy)]
pub(super) struct PlaneShape {
    pub rows: usize,
    pub row_bytes: usize,
}

impl PixelFormat {
    /// The number of planes.
    pub fn planes(self) -> usize {
        match self {
            Self::Nv12 | Self::Nv21 => 2,
            Self::I420 => 3,
            _ => 1,
        }
    }

    /// Chroma is rounded up, so that the last row and column of an odd size have their own. A length that overflows
    /// saturates, and so fits no buffer.
    pub(super) fn plane_shape(self, plane: usize, Size { width, height }: Size) -> PlaneShape {
        let (columns, bytes_each) = match self {
            Self::Rgb | Self::Bgr => (width, 3),
            Self::Rgba | Self::Bgra => (width, 4),
            Self::Yuyv => (width.div_ceil(2), 4),
            Self::Nv12 | Self::Nv21 if plane > 0 => (width.div_ceil(2), 2),
            Self::I420 if plane > 0 => (width.div_ceil(2), 1),
            Self::Grey | Self::Nv12 | Self::Nv21 | Self::I420 => (width, 1),
        };
        let rows = if plane > 0 { height.div_ceil(2) } else { height };
        PlaneShape { rows, row_bytes: columns.saturating_mul(bytes_each) }
    }
}

/// The weights that YUV was made from RGB with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum YuvMatrix {
    /// ITU-R BT.601: most webcams, and what OpenCV assumes.
    #[default]
    Bt601,
    /// ITU-R BT.709: most HD video.
    Bt709,
}

named!(YuvMatrix, "YUV matrix", { Bt601 = "bt601", Bt709 = "bt709" });

/// The values that YUV's samples take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum YuvRange {
    /// Y is 16 for black and 235 for white: video, and what OpenCV assumes.
    #[default]
    Limited,
    /// Y is 0 for black and 255 for white: JPEG, and Android's cameras.
    Full,
}

named!(YuvRange, "YUV range", { Limited = "limited", Full = "full" });
