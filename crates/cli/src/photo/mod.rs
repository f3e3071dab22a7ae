//! Photos as inputs, and class labels as answers.
//!
//! ```text
//! file ─ decode ─ resize ─ scaling ─> tensor ─ the model ─> scores ─ ranking ─ labels ─> names
//!        └───── preprocessing ─────┘
//! ```
//!
//! `layout` reads the size and the order of channels from the input's shape. `many` does all this for a folder.

mod decode;
mod labels;
mod layout;
mod many;
mod preprocessing;
mod ranking;
mod resize;
mod scaling;

use anyhow::Result;
pub use decode::is_photo;
use inferrite::Port;
use layout::ImageLayout;
pub use layout::{USUAL_CHANNELS, USUAL_SIDE};
pub use many::PhotoSet;
pub use preprocessing::Preprocessing;
pub use ranking::{Ranking, RankingOptions};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Photos")]
pub struct PhotoOptions {
    /// How pixels are scaled for the model; a float input needs this, or --mean and --std
    #[arg(long, value_enum, value_name = "PRESET", conflicts_with_all = ["mean", "std"])]
    normalize: Option<scaling::Preset>,
    /// What is subtracted from a pixel: one number, or one for each channel with commas between, out of 1 or 255
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_number, requires = "std")]
    #[arg(allow_hyphen_values = true)]
    mean: Vec<f64>,
    /// What a pixel is then divided by, in the same unit
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_number, requires = "mean")]
    std: Vec<f64>,
    /// How a photo gets the proportions of the input
    #[arg(long, value_enum, value_name = "HOW", default_value = "stretch")]
    resize: resize::ResizeMode,
    /// Give the colours as blue, green, red
    #[arg(long)]
    bgr: bool,
    /// Where the input has its channels [default: told by its shape]
    #[arg(long, value_enum)]
    layout: Option<layout::ChannelOrder>,
}

fn parse_number(text: &str) -> Result<f64> {
    Ok(text.trim().parse()?)
}

/// The position of the input that a photo is for: the one named, or else the only one that is shaped like an image.
pub fn find_image_input(ports: &[Port], name: Option<&str>) -> Result<usize> {
    let is_image = |&position: &usize| ImageLayout::of(&ports[position], None, None).is_ok();
    let images: Vec<_> = (0..ports.len()).filter(is_image).collect();
    match images[..] {
        [only] if name.is_none() => Ok(only),
        _ => crate::inputs::find_input(ports, name),
    }
}
