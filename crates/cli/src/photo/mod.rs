//! Photos as inputs. `inferrite-media` does the work on pixels, as `options` says. `many` runs a folder of them.

mod many;
mod options;
mod preprocessing;

use std::path::Path;

use anyhow::Result;
use inferrite::Port;
use inferrite_media::frame::takes_picture;
pub use many::PhotoSet;
pub use options::PhotoOptions;
pub use preprocessing::{GivenPhoto, Preprocessing};

/// Whether a file is a photo, by its name or else by its first bytes.
pub fn is_photo(path: &Path) -> bool {
    !crate::tensor_files::is_named_as_tensor(path) && inferrite_media::photo::is_photo(path)
}

/// The position of the input that a photo is for: the one named, or else the only one that is shaped like an image.
pub fn find_image_input(ports: &[Port], name: Option<&str>) -> Result<usize> {
    let is_image = |&position: &usize| takes_picture(&ports[position]);
    let images: Vec<_> = (0..ports.len()).filter(is_image).collect();
    match images[..] {
        [only] if name.is_none() => Ok(only),
        _ => crate::inputs::find_input(ports, name),
    }
}
