//! Gives a photo the size of a model's input.

use image::imageops::{self, FilterType};
use image::{Rgb, RgbImage};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ResizeMode {
    /// Keep all of it, and change its proportions
    Stretch,
    /// Keep its proportions, and only its centre
    Crop,
    /// Keep all of it and its proportions, between black bars
    Pad,
}

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ImageSize {
    pub width: u32,
    pub height: u32,
}

impl ImageSize {
    /// The largest size with these proportions that fits in `bounds`.
    fn scaled_to_fit(self, bounds: Self) -> Self {
        let across = f64::from(bounds.width) / f64::from(self.width);
        let down = f64::from(bounds.height) / f64::from(self.height);
        let scale = |side: u32| (f64::from(side) * across.min(down)).round().max(1.0) as u32;
        Self { width: scale(self.width), height: scale(self.height) }
    }
}

pub fn resize(photo: &RgbImage, target: ImageSize, mode: ResizeMode) -> RgbImage {
    let original = ImageSize { width: photo.width(), height: photo.height() };
    match mode {
        ResizeMode::Stretch => stretch(photo, target),
        ResizeMode::Crop => {
            let kept = target.scaled_to_fit(original);
            let left = (original.width - kept.width) / 2;
            let top = (original.height - kept.height) / 2;
            stretch(&imageops::crop_imm(photo, left, top, kept.width, kept.height).to_image(), target)
        }
        ResizeMode::Pad => {
            let scaled = original.scaled_to_fit(target);
            let left = (target.width - scaled.width) / 2;
            let top = (target.height - scaled.height) / 2;
            let mut padded = RgbImage::from_pixel(target.width, target.height, Rgb([0; 3]));
            imageops::replace(&mut padded, &stretch(photo, scaled), left.into(), top.into());
            padded
        }
    }
}

/// Resizes bilinearly, with antialiasing: a new pixel is an average of all the pixels that it replaces.
fn stretch(photo: &RgbImage, size: ImageSize) -> RgbImage {
    imageops::resize(photo, size.width, size.height, FilterType::Triangle)
}
