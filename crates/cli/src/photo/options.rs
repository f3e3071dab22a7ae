//! The options that say how a photo becomes an input. Each overrides the model's metadata.

use anyhow::Result;
use clap::ValueEnum;
use inferrite_media::frame::{self, Scaling};

// The doc comments in this file are the text of `--help`.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Photos")]
pub struct PhotoOptions {
    /// How pixels are scaled; a float input needs this, or --mean and --std, unless the model's file says
    #[arg(long, value_enum, value_name = "PRESET", conflicts_with_all = ["mean", "std"])]
    normalize: Option<Preset>,
    /// What is subtracted from a pixel: one number, or one for each channel with commas between, out of 1 or 255
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_number, requires = "std")]
    #[arg(allow_hyphen_values = true)]
    mean: Vec<f64>,
    /// What a pixel is then divided by, in the same unit
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_number, requires = "mean")]
    std: Vec<f64>,
    /// How a photo gets the proportions of the input [default: as the model's file says, or else stretch]
    #[arg(long, value_enum, value_name = "HOW")]
    resize: Option<Resize>,
    /// How the input's pixels are made of the photo's [default: as the model's file says, or else antialiased]
    #[arg(long, value_enum)]
    filter: Option<Filter>,
    /// Give the colours as blue, green, red
    #[arg(long)]
    bgr: bool,
    /// Give the colours as red, green, blue, whatever the model's file says
    #[arg(long, conflicts_with = "bgr")]
    rgb: bool,
    /// Where the input has its channels [default: told by its shape]
    #[arg(long, value_enum)]
    layout: Option<Layout>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Preset {
    /// ImageNet's mean and deviation: torchvision, timm and most ONNX classifiers
    Imagenet,
    /// From -1 to 1: Keras's MobileNets and Inception, and Google's ViT
    Signed,
    /// From 0 to 1: YOLO, TensorFlow Hub and most of MediaPipe
    Unit,
    /// From 0 to 255: models that do their own scaling
    Pixels,
    /// CLIP's mean and deviation
    Clip,
}

#[derive(Clone, Copy, ValueEnum)]
enum Resize {
    /// Keep all of it, and change its proportions
    Stretch,
    /// Keep its proportions, and only its centre
    Crop,
    /// Keep all of it and its proportions, between bars; also called letterbox
    #[value(alias = "letterbox")]
    Pad,
}

#[derive(Clone, Copy, ValueEnum)]
enum Filter {
    /// Average all the pixels that a new one replaces, as Pillow and torchvision do
    Antialiased,
    /// Blend the nearest two by two, as OpenCV and TensorFlow do
    Bilinear,
}

#[derive(Clone, Copy, ValueEnum)]
enum Layout {
    /// Last, as in TensorFlow
    Nhwc,
    /// Before the rows, as in PyTorch
    Nchw,
}

impl PhotoOptions {
    /// The same choices for the library. `shape` is what `--shape` says of the input.
    pub fn for_frames(&self, shape: Option<&[usize]>) -> frame::Options {
        let preset = self.normalize.map(|preset| match preset {
            Preset::Imagenet => Scaling::Imagenet,
            Preset::Signed => Scaling::Signed,
            Preset::Unit => Scaling::Unit,
            Preset::Pixels => Scaling::Pixels,
            Preset::Clip => Scaling::Clip,
        });
        let statistics = (!self.mean.is_empty()).then(|| Scaling::from_statistics(&self.mean, &self.std));
        frame::Options {
            resize: self.resize.map(|resize| match resize {
                Resize::Stretch => frame::Resize::Stretch,
                Resize::Crop => frame::Resize::Crop,
                Resize::Pad => frame::Resize::Letterbox,
            }),
            filter: self.filter.map(|filter| match filter {
                Filter::Antialiased => frame::Filter::Antialiased,
                Filter::Bilinear => frame::Filter::Bilinear,
            }),
            layout: self.layout.map(|layout| match layout {
                Layout::Nhwc => frame::Layout::Nhwc,
                Layout::Nchw => frame::Layout::Nchw,
            }),
            bar_colour: None,
            scaling: preset.or(statistics),
            bgr: (self.bgr || self.rgb).then_some(self.bgr),
            shape: shape.map(Vec::from),
        }
    }
}

fn parse_number(text: &str) -> Result<f64> {
    Ok(text.trim().parse()?)
}
