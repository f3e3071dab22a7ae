//! From a photo's file to upright, opaque RGB pixels.

use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Pixel, Rgb, RgbImage, Rgba};

use crate::frame::{Filter, Frame, PixelFormat};

/// The most that a file, and the pixels in it, may each take. That is 178 million pixels of RGB.
const MAX_BYTES: u64 = 512 << 20;
/// Enough of a file's start to tell its format.
const SIGNATURE_BYTES: u64 = 16;

/// A decoded photo.
#[derive(Clone)]
pub struct Photo {
    /// Its size is one that a [`Frame`] can have.
    pub(crate) pixels: RgbImage,
}

/// Why a photo cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what the fields are")]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("this is not a JPEG, PNG, WebP, BMP, GIF, TIFF, PNM, QOI or TGA file")]
    NotAPhoto,
    #[error("{format} files cannot be read: convert it to JPEG or PNG")]
    Unsupported { format: String },
    #[error("this kind of {format} file cannot be read: convert it to JPEG or PNG")]
    UnsupportedKind { format: String },
    #[error("the file is larger than the {} MiB that a photo may be", MAX_BYTES >> 20)]
    LargeFile,
    #[error("a picture of {width}x{height} takes more than the {} MiB that a photo may", MAX_BYTES >> 20)]
    LargePicture { width: u32, height: u32 },
    #[error("the {format} file is cut short")]
    CutShort { format: String },
    #[error("the {format} file cannot be decoded: {reason}")]
    Undecodable { format: String, reason: String },
    #[error(transparent)]
    Size(#[from] crate::frame::Error),
}

/// Whether a file is a picture of any kind, by its name or else by its first bytes.
///
/// That includes formats which cannot be decoded, so that the error is about a photo and not about an array.
pub fn is_photo(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    let is_heic = ["heic", "heif"].iter().any(|name| extension.eq_ignore_ascii_case(name));
    if is_heic || ImageFormat::from_extension(extension).is_some() {
        return true;
    }
    // What is read from a pipe would be lost to its real reader.
    if !path.is_file() {
        return false;
    }
    let start = File::open(path).and_then(|mut file| read_signature(&mut file)).unwrap_or_default();
    match guess_format(&start) {
        Ok(ImageFormat::Jpeg | ImageFormat::Png | ImageFormat::WebP | ImageFormat::Gif) => true,
        // Text or a raw tensor may well start as these do, with "BM" or "P1", and cameras' raw files are TIFF.
        Ok(format) => format.reading_enabled() && extension.is_empty(),
        Err(_) => false,
    }
}

impl Photo {
    /// Reads a file, as [`from_bytes`](Self::from_bytes) does. Its name matters only for TGA, which has no signature.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let mut file = File::open(&path)?;
        let mut bytes = read_signature(&mut file)?;
        let is_tga = ImageFormat::from_path(path).is_ok_and(|format| format == ImageFormat::Tga);
        let format =
            format_of(&bytes).or_else(|error| if is_tga { Ok(ImageFormat::Tga) } else { Err(error) })?;
        if file.metadata()?.len() > MAX_BYTES {
            return Err(Error::LargeFile);
        }
        // A pipe has no length to check beforehand.
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        Self::decode(&bytes, format)
    }

    /// Decodes a file's contents, turns the picture as its EXIF data says, and lays what is transparent over white.
    /// Of an animation or of several pages, it takes the first.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode(bytes, format_of(bytes)?)
    }

    fn decode(bytes: &[u8], format: ImageFormat) -> Result<Self, Error> {
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::LargeFile);
        }
        let cut_short = || Error::CutShort { format: name_of(format) };
        if !has_its_end(bytes, format) {
            return Err(cut_short());
        }
        let explain = |error| match error {
            ImageError::IoError(error) if error.kind() == io::ErrorKind::UnexpectedEof => cut_short(),
            ImageError::Unsupported(_) => Error::UnsupportedKind { format: name_of(format) },
            other => Error::Undecodable { format: name_of(format), reason: other.to_string() },
        };
        let mut decoder =
            ImageReader::with_format(Cursor::new(bytes), format).into_decoder().map_err(explain)?;

        // A small file can declare a huge picture.
        let (width, height) = decoder.dimensions();
        let area = u64::from(width) * u64::from(height);
        if decoder.total_bytes().max(area.saturating_mul(3)) > MAX_BYTES {
            return Err(Error::LargePicture { width, height });
        }
        // JPEG spends at least a bit on each block of 8 by 8 pixels, and its decoder makes up what is missing.
        if format == ImageFormat::Jpeg && area / 64 / 8 > bytes.len() as u64 {
            return Err(cut_short());
        }

        let orientation = decoder.orientation().map_err(explain)?;
        let mut picture = DynamicImage::from_decoder(decoder).map_err(explain)?;
        picture.apply_orientation(orientation);
        let photo = Self { pixels: opaque(picture) };
        Frame::new(PixelFormat::Rgb, photo.width(), photo.height(), &photo.pixels)?;
        Ok(photo)
    }

    /// In pixels, once it is upright.
    pub fn width(&self) -> usize {
        self.pixels.width() as usize
    }

    /// In pixels, once it is upright.
    pub fn height(&self) -> usize {
        self.pixels.height() as usize
    }

    /// The contents of a PNG file of it.
    pub fn to_png(&self) -> io::Result<Vec<u8>> {
        let mut file = Cursor::new(Vec::new());
        self.pixels.write_to(&mut file, ImageFormat::Png).map_err(io::Error::other)?;
        Ok(file.into_inner())
    }

    /// Its pixels, for a [`Converter`](crate::frame::Converter). They are antialiased unless another filter is chosen.
    pub fn frame(&self) -> Frame<'_> {
        let frame = Frame::new(PixelFormat::Rgb, self.width(), self.height(), &self.pixels);
        let mut frame = frame.expect("`decode` has tried this");
        frame.usual_filter = Filter::Antialiased;
        frame
    }
}

impl fmt::Debug for Photo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Photo({}x{})", self.width(), self.height())
    }
}

fn read_signature(file: &mut File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

/// The format that a file's first bytes announce, if it can be decoded.
fn format_of(start: &[u8]) -> Result<ImageFormat, Error> {
    if let Some(b"ftypheic" | b"ftypheix" | b"ftypmif1") = start.get(4..12) {
        return Err(Error::Unsupported { format: "HEIC".into() });
    }
    match guess_format(start) {
        Ok(format) if format.reading_enabled() => Ok(format),
        Ok(format) => Err(Error::Unsupported { format: name_of(format) }),
        Err(_) => Err(Error::NotAPhoto),
    }
}

/// The library decodes BigTIFF, but does not know its signature.
fn guess_format(start: &[u8]) -> Result<ImageFormat, ImageError> {
    let is_big_tiff = matches!(start.get(..4), Some(b"II+\0" | b"MM\0+"));
    if is_big_tiff { Ok(ImageFormat::Tiff) } else { image::guess_format(start) }
}

fn name_of(format: ImageFormat) -> String {
    if format == ImageFormat::WebP { "WebP".into() } else { format!("{format:?}").to_uppercase() }
}

fn opaque(picture: DynamicImage) -> RgbImage {
    if !picture.color().has_alpha() {
        return picture.into_rgb8();
    }
    let picture = picture.into_rgba8();
    RgbImage::from_fn(picture.width(), picture.height(), |x, y| over_white(*picture.get_pixel(x, y)))
}

/// Scales each channel's distance from white by the pixel's opacity, and rounds.
fn over_white(pixel: Rgba<u8>) -> Rgb<u8> {
    let Rgba([.., alpha]) = pixel;
    pixel.to_rgb().map(|value| {
        let darkness = (u16::from(255 - value) * u16::from(alpha) + 127) / 255;
        255 - darkness as u8
    })
}

/// Whether a file reaches its end, in the formats whose decoders would silently make up the rest.
fn has_its_end(bytes: &[u8], format: ImageFormat) -> bool {
    match (format, bytes) {
        (ImageFormat::Jpeg, _) => is_complete_jpeg(bytes),
        // After "RIFF" comes the length of the rest.
        (ImageFormat::WebP, [_, _, _, _, a, b, c, d, rest @ ..]) => {
            rest.len() as u64 >= u32::from_le_bytes([*a, *b, *c, *d]).into()
        }
        _ => true,
    }
}

/// Whether a JPEG file's picture has its end marker.
fn is_complete_jpeg(jpeg: &[u8]) -> bool {
    const MARKER_BYTES: usize = 2;
    const END_OF_IMAGE: [u8; MARKER_BYTES] = [0xff, 0xd9];

    // The segments between the start marker and the first scan are skipped, since one may hold a thumbnail with an
    // end marker of its own. Each is a marker, and then a length that counts itself.
    let mut rest = jpeg.get(MARKER_BYTES..).unwrap_or_default();
    while let [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = *rest {
        let length = usize::from(u16::from_be_bytes([high, low]));
        rest = rest.get(MARKER_BYTES + length..).unwrap_or_default();
    }
    rest.windows(MARKER_BYTES).any(|bytes| bytes == END_OF_IMAGE)
}
