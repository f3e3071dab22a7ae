//! From a file to upright, opaque pixels of the right size.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Pixel, Rgb, RgbImage, Rgba};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Resize {
    /// Keep all of it, and change its proportions
    Stretch,
    /// Keep its proportions, and only its centre
    Crop,
    /// Keep all of it and its proportions, between black bars
    Pad,
}

/// Whether a file is a picture of any kind, by its name or else by its first bytes.
pub fn is_photo(path: &Path) -> bool {
    let has_mark = || {
        let mut start = [0; 16];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && image::guess_format(&start).is_ok()
    };
    // What is read from a pipe would be lost to its real reader.
    ImageFormat::from_path(path).is_ok()
        || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("heic"))
        || (path.is_file() && has_mark())
}

/// Decodes a photo, turns it as its EXIF data says, and lays what is transparent over white.
pub fn open(path: &Path) -> Result<RgbImage> {
    let bytes = std::fs::read(path)?;
    let reader = ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?;
    reader.format().filter(ImageFormat::reading_enabled).context("this is not a PNG or JPEG file")?;
    ensure!(reader.format() != Some(ImageFormat::Jpeg) || has_its_end(&bytes), "the JPEG file is cut short");
    let mut decoder = reader.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    if !photo.color().has_alpha() {
        return Ok(photo.into_rgb8());
    }
    let photo = photo.into_rgba8();
    Ok(RgbImage::from_fn(photo.width(), photo.height(), |x, y| {
        let pixel @ Rgba([.., alpha]) = *photo.get_pixel(x, y);
        pixel.to_rgb().map(|value| 255 - ((u16::from(255 - value) * u16::from(alpha) + 127) / 255) as u8)
    }))
}

/// Whether a JPEG file's picture ends. The decoder would silently make up the rest of one that does not.
fn has_its_end(jpeg: &[u8]) -> bool {
    let mut rest = jpeg.get(2..).unwrap_or_default();
    // The segments before the first scan may hold a thumbnail, with an end of its own.
    while let [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}

/// Resizes bilinearly, averaging over all the pixels that one replaces.
pub fn resize(photo: RgbImage, [width, height]: [u32; 2], how: Resize) -> RgbImage {
    let scale = |photo: &RgbImage, [w, h]: [u32; 2]| imageops::resize(photo, w, h, FilterType::Triangle);
    let own = [photo.width(), photo.height()];
    match how {
        Resize::Stretch => scale(&photo, [width, height]),
        Resize::Crop => {
            let [w, h] = largest_within([width, height], own);
            let centre = imageops::crop_imm(&photo, (own[0] - w) / 2, (own[1] - h) / 2, w, h);
            scale(&centre.to_image(), [width, height])
        }
        Resize::Pad => {
            let [w, h] = largest_within(own, [width, height]);
            let mut padded = RgbImage::from_pixel(width, height, Rgb([0; 3]));
            let (left, top) = ((width - w) / 2, (height - h) / 2);
            imageops::replace(&mut padded, &scale(&photo, [w, h]), left.into(), top.into());
            padded
        }
    }
}

/// The largest size with these proportions that fits in `bounds`.
fn largest_within(proportions: [u32; 2], bounds: [u32; 2]) -> [u32; 2] {
    let [across, down] = [0, 1].map(|axis| f64::from(bounds[axis]) / f64::from(proportions[axis]));
    proportions.map(|extent| (f64::from(extent) * across.min(down)).round().max(1.0) as u32)
}
