//! Everything that is done to a photo for one input: worked out once from the model and the options, and then
//! applied to any number of photos.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::Rgb;
use inferrite::{Port, Tensor, TensorInfo};

use super::decode;
use super::layout::{ChannelOrder, ImageLayout};
use super::resize::{ImageSize, ResizeMode, resize};
use super::scaling::PixelScaling;
use crate::options::ModelOptions;
use crate::output::note;

/// Resizing holds up to four floats for each element of the input.
const WORKING_BYTES_PER_ELEMENT: usize = 4 * size_of::<f32>();

pub struct Preprocessing {
    /// The tensor that a photo becomes.
    info: TensorInfo,
    layout: ImageLayout,
    resize: ResizeMode,
    /// Whether blue comes first.
    bgr: bool,
    scaling: PixelScaling,
}

impl Preprocessing {
    /// Works the steps out, and tells the user what they are.
    pub fn announce(port: &Port, options: &ModelOptions) -> Result<Self> {
        let preprocessing = Self::new(port, options).with_context(|| format!("input {:?}", port.name))?;
        note(&format!("input {:?}: {preprocessing}", port.name));
        Ok(preprocessing)
    }

    fn new(port: &Port, options: &ModelOptions) -> Result<Self> {
        let photos = &options.photos;
        let element = port.element.clone().context("the model does not declare its type")?;
        let layout = ImageLayout::of(port, options.shape_of(port), photos.layout)?;
        let scaling = PixelScaling::new(photos, &element, layout.channels)?;
        let info = TensorInfo::new(element, &layout.dims)?;
        ensure!(port.accepts(&info), "expected {port}, but --shape says {}", info.shape());
        ensure!(
            info.quantization().is_none_or(|quantization| quantization.axis().is_none()),
            "it is quantized along an axis, which needs an .npy file"
        );
        let working_bytes = info.elements().saturating_mul(WORKING_BYTES_PER_ELEMENT);
        inferrite::core::Error::check_limit("memory", working_bytes, options.engine.limits().memory)?;
        Ok(Self { info, layout, resize: photos.resize, bgr: photos.bgr, scaling })
    }

    /// The input's tensor for a photo's file.
    pub fn read(&self, path: &Path) -> Result<Tensor> {
        let photo = resize(&decode::open(path)?, self.layout.size, self.resize);
        let (pixels, _) = photo.as_raw().as_chunks();
        Ok(Tensor::from_fn(self.info.clone(), |index| {
            let sample = self.layout.locate(index);
            let value = self.channel_value(Rgb(pixels[sample.pixel]), sample.channel);
            self.scaling.stored_value(value, sample.channel)
        })?)
    }

    /// One of the input's channels, from 0 to 255. A fourth channel is alpha, and opaque.
    fn channel_value(&self, Rgb([red, green, blue]): Rgb<u8>, channel: usize) -> u8 {
        if self.layout.channels == 1 {
            // The weights of ITU-R BT.601 in thousandths, as in Pillow, OpenCV and TensorFlow.
            let thousandths = 299 * u32::from(red) + 587 * u32::from(green) + 114 * u32::from(blue);
            ((thousandths + 500) / 1000) as u8
        } else if self.bgr {
            [blue, green, red, u8::MAX][channel]
        } else {
            [red, green, blue, u8::MAX][channel]
        }
    }
}

/// As in "stretched to 224x224, RGB in NCHW, pixel / 255, as f32".
impl fmt::Display for Preprocessing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let resized = match self.resize {
            ResizeMode::Stretch => "stretched",
            ResizeMode::Crop => "cropped and scaled",
            ResizeMode::Pad => "scaled and padded",
        };
        let ImageSize { width, height } = self.layout.size;
        let hint = if self.layout.is_size_guessed { " (--shape changes that)" } else { "" };
        let colours = match self.layout.channels {
            1 => "grey",
            channels if self.bgr => &"BGRA"[..channels],
            channels => &"RGBA"[..channels],
        };
        let order = match self.layout.order {
            ChannelOrder::Nhwc => "NHWC",
            ChannelOrder::Nchw => "NCHW",
        };
        let element = self.info.element();
        write!(f, "{resized} to {width}x{height}{hint}, {colours} in {order}, {}, as {element}", self.scaling)
    }
}
