//! Photos as inputs, and class labels as answers.

mod batch;
mod decode;
mod labels;
mod layout;
mod ranking;
mod recipe;
mod scaling;

use anyhow::Result;
pub use batch::Batch;
pub use decode::is_photo;
use inferrite::Port;
use layout::Layout;
pub use ranking::{Ranking, RankingOptions};
pub use recipe::Recipe;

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
    resize: decode::Resize,
    /// Give the colours as blue, green, red
    #[arg(long)]
    bgr: bool,
    /// Where the input has its channels [default: told by its shape]
    #[arg(long, value_enum)]
    layout: Option<layout::Order>,
}

fn parse_number(text: &str) -> Result<f64> {
    Ok(text.trim().parse()?)
}

/// The input that a photo is for: the one named, or else the only one that is shaped like an image.
pub fn position(ports: &[Port], name: Option<&str>) -> Result<usize> {
    let mut images = (0..ports.len()).filter(|&index| Layout::of(&ports[index], None, None).is_ok());
    match (name, images.next(), images.next()) {
        (None, Some(only), None) => Ok(only),
        _ => crate::inputs::position(ports, name),
    }
}
