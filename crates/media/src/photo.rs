//! From a photo's file to upright, opaque RGB pixels.
#![allow(unused)]

use std::path::Path;

use image::RgbImage;

use crate::frame::Frame;

/// A decoded photo.
#[derive(Clone)]
pub struct Photo {
    pub(crate) pixels: RgbImage,
}

/// Why a photo cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {}

/// Whether a file is a picture of any kind, by its name or else by its first bytes.
pub fn is_photo(path: &Path) -> bool {
    todo!()
}

impl Photo {
    /// Reads a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        todo!()
    }

    /// Decodes a file's contents.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        todo!()
    }

    /// In pixels, once it is upright.
    pub fn width(&self) -> usize {
        self.pixels.width() as usize
    }

    /// In pixels, once it is upright.
    pub fn height(&self) -> usize {
        self.pixels.height() as usize
    }

    /// Its pixels, for a [`Converter`](crate::frame::Converter).
    pub fn frame(&self) -> Frame<'_> {
        todo!()
    }
}
