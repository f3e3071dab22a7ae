//! Photos as inputs, and class labels as answers.
//!
//! ```text
//! file ─ preprocessing ─> tensor ─ the model ─> scores ─ ranking ─ labels ─> names
//! ```
//!
//! `inferrite-media` does the work on pixels, as `options` says. `many` does all this for a folder.

mod labels;
mod many;
mod options;
mod preprocessing;
mod ranking;

use anyhow::Result;
use inferrite::Port;
use inferrite_media::frame::takes_picture;
pub use inferrite_media::photo::is_photo;
pub use options::PhotoOptions;
pub use many::PhotoSet;
pub use preprocessing::{Prepared, Preprocessing};
pub use ranking::{Ranking, RankingOptions};

/// The position of the input that a photo is for: the one named, or else the only one that is shaped like an image.
pub fn find_image_input(ports: &[Port], name: Option<&str>) -> Result<usize> {
    let is_image = |&position: &usize| takes_picture(&ports[position]);
    let images: Vec<_> = (0..ports.len()).filter(is_image).collect();
    match images[..] {
        [only] if name.is_none() => Ok(only),
        _ => crate::inputs::find_input(ports, name),
    }
}
