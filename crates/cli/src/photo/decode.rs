//! From a photo's file to upright, opaque RGB pixels.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Pixel, Rgb, RgbImage, Rgba};

/// Whether a file is a picture of any kind, by its name or else by its first bytes.
///
/// That includes formats which cannot be decoded, so that the error is about a photo and not about an array.
pub fn is_photo(path: &Path) -> bool {
    let is_heic = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("heic"));
    if is_heic || ImageFormat::from_path(path).is_ok() {
        return true;
    }
    // What is read from a pipe would be lost to its real reader.
    if !path.is_file() {
        return false;
    }
    let mut start = [0; 16];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && image::guess_format(&start).is_ok()
}

/// Decodes a photo, turns it as its EXIF data says, and lays what is transparent over white.
pub fn open(path: &Path) -> Result<RgbImage> {
    let bytes = std::fs::read(path)?;
    let reader = ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?;
    let format =
        reader.format().filter(ImageFormat::reading_enabled).context("this is not a PNG or JPEG file")?;
    ensure!(format != ImageFormat::Jpeg || is_complete_jpeg(&bytes), "the JPEG file is cut short");
    let mut decoder = reader.into_decoder()?;
    // A small file can declare a huge picture.
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    if !photo.color().has_alpha() {
        return Ok(photo.into_rgb8());
    }
    let photo = photo.into_rgba8();
    Ok(RgbImage::from_fn(photo.width(), photo.height(), |x, y| over_white(*photo.get_pixel(x, y))))
}

/// Scales each channel's distance from white by the pixel's opacity, and rounds.
fn over_white(pixel: Rgba<u8>) -> Rgb<u8> {
    let Rgba([.., alpha]) = pixel;
    pixel.to_rgb().map(|value| {
        let darkness = (u16::from(255 - value) * u16::from(alpha) + 127) / 255;
        255 - darkness as u8
    })
}

/// Whether a JPEG file's picture has its end marker. The decoder would silently make up the rest of one without.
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
