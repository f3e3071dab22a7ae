//! Everything that is done to a photo for one input.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use inferrite::{Port, Tensor, TensorInfo};

use super::decode::{self, Resize};
use super::layout::{Layout, Order};
use super::scaling::Scaling;
use crate::options::Options;
use crate::output::note;

pub struct Recipe {
    info: TensorInfo,
    layout: Layout,
    resize: Resize,
    bgr: bool,
    scaling: Scaling,
}

impl Recipe {
    /// Works the steps out, and tells the user what they are.
    pub fn announce(port: &Port, options: &Options) -> Result<Self> {
        let recipe = Self::new(port, options).with_context(|| format!("input {:?}", port.name))?;
        let Self { info, layout: Layout { size: [width, height], channels, order, is_guessed, .. }, .. } =
            &recipe;
        let resized = match recipe.resize {
            Resize::Stretch => "stretched",
            Resize::Crop => "cropped and scaled",
            Resize::Pad => "scaled and padded",
        };
        let choice = if *is_guessed { " (--shape changes that)" } else { "" };
        let colours = match channels {
            1 => "grey",
            _ => &(if recipe.bgr { "BGRA" } else { "RGBA" })[..*channels],
        };
        let order = if *order == Order::Nhwc { "NHWC" } else { "NCHW" };
        note(&format!(
            "input {:?}: {resized} to {width}x{height}{choice}, {colours} in {order}, {}, as {}",
            port.name,
            recipe.scaling,
            info.element()
        ));
        Ok(recipe)
    }

    fn new(port: &Port, options: &Options) -> Result<Self> {
        let photos = &options.photos;
        let element = port.element.clone().context("the model does not declare its type")?;
        let layout = Layout::of(port, options.shape_of(port), photos.layout)?;
        let scaling = Scaling::new(photos, &element, layout.channels)?;
        let info = TensorInfo::new(element, &layout.dims)?;
        ensure!(port.accepts(&info), "expected {port}, but --shape says {}", info.shape());
        ensure!(
            info.quantization().is_none_or(|quantization| quantization.axis().is_none()),
            "it is quantized along an axis, which needs an .npy file"
        );
        // Resizing holds up to four floats for each pixel.
        inferrite::core::Error::check_limit("memory", info.elements() * 16, options.limits().memory)?;
        Ok(Self { info, layout, resize: photos.resize, bgr: photos.bgr, scaling })
    }

    pub fn read(&self, path: &Path) -> Result<Tensor> {
        let photo = decode::resize(decode::open(path)?, self.layout.size, self.resize);
        let (pixels, _) = photo.as_raw().as_chunks();
        Ok(Tensor::from_fn(self.info.clone(), |index| {
            let (pixel, channel) = self.layout.locate(index);
            let [red, green, blue] = pixels[pixel];
            let value = match self.layout.channels {
                // The weights of ITU-R BT.601, as in Pillow, OpenCV and TensorFlow.
                1 => {
                    ((299 * u32::from(red) + 587 * u32::from(green) + 114 * u32::from(blue) + 500) / 1000)
                        as u8
                }
                _ if self.bgr => [blue, green, red, u8::MAX][channel],
                _ => [red, green, blue, u8::MAX][channel],
            };
            self.scaling.stored(value, channel)
        })?)
    }
}
