//! From a pixel's bytes to the values that an input stores.

use std::fmt;

use anyhow::{Result, bail, ensure};
use inferrite::quantized::QuantParams;
use inferrite::{DataType, ElementType};

use super::PhotoOptions;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Preset {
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

impl Preset {
    /// The mean and the deviation, out of 255.
    fn statistics(self) -> [&'static [f64]; 2] {
        match self {
            Self::Imagenet => [&[123.675, 116.28, 103.53], &[58.395, 57.12, 57.375]],
            Self::Signed => [&[127.5], &[127.5]],
            Self::Unit => [&[0.0], &[255.0]],
            Self::Pixels => [&[0.0], &[1.0]],
            Self::Clip => [&[122.7709, 116.746, 104.0937], &[68.5005, 66.6322, 70.3232]],
        }
    }
}

/// `(pixel - mean) / deviation`, each with one number or one for each channel, and then the grid.
pub struct Scaling {
    mean: Vec<f64>,
    deviation: Vec<f64>,
    grid: Option<QuantParams>,
}

impl Scaling {
    pub fn new(options: &PhotoOptions, element: &ElementType, channels: usize) -> Result<Self> {
        let [mean, deviation] = match options.normalize {
            Some(preset) => preset.statistics().map(|values| {
                let mut values = values.to_vec();
                if options.bgr {
                    values.reverse();
                }
                values
            }),
            None if options.mean.is_empty() => return Self::stored_as_is(element),
            None => {
                let given = [&options.mean, &options.std];
                let unit = if given.into_iter().flatten().any(|&value| value > 1.0) { 1.0 } else { 255.0 };
                given.map(|values| values.iter().map(|value| value * unit).collect())
            }
        };
        for values in [&mean, &deviation] {
            let count = values.len();
            ensure!(
                count == 1 || count == channels,
                "it has {channels} channels, but the scaling is for {count}"
            );
            ensure!(values.iter().all(|value| value.is_finite()), "--mean and --std must be finite");
        }
        ensure!(deviation.iter().all(|&value| value > 0.0), "--std must be above 0");
        let grid = QuantParams::at(element, 0);
        if grid.is_none() && !element.dtype.is_float() {
            ensure!(
                mean == [0.0] && deviation == [1.0],
                "it takes plain {element} pixels, which cannot be scaled"
            );
            return Self::stored_as_is(element);
        }
        Ok(Self { mean, deviation, grid })
    }

    /// An image input of bytes is quantized so that its 256 values are those of a pixel.
    fn stored_as_is(element: &ElementType) -> Result<Self> {
        let is_plain_integer = element.dtype.is_integer() && element.quantization.is_none();
        let offset = match element.dtype {
            DataType::I8 => 128.0,
            dtype if dtype == DataType::U8 || is_plain_integer => 0.0,
            _ => bail!(
                "it takes {element}, and the file does not say how pixels are scaled. Add one of\n  \
                 --normalize imagenet  for torchvision, timm and most ONNX classifiers\n  \
                 --normalize signed    for -1 to 1, as Keras's MobileNets take\n  \
                 --normalize unit      for 0 to 1\n  \
                 --normalize pixels    for 0 to 255\n  \
                 --mean LIST --std LIST"
            ),
        };
        Ok(Self { mean: vec![offset], deviation: vec![1.0], grid: None })
    }

    pub fn stored(&self, pixel: u8, channel: usize) -> f64 {
        let of_channel = |values: &[f64]| values[channel % values.len()];
        let real = (f64::from(pixel) - of_channel(&self.mean)) / of_channel(&self.deviation);
        self.grid.as_ref().map_or(real, |grid| grid.quantize(real as f32) as f64)
    }
}

impl fmt::Display for Scaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &[f64]| match values {
            [only] => (*only as f32).to_string(),
            _ => format!("{:?}", values.iter().map(|&value| value as f32).collect::<Vec<_>>()),
        };
        match (&*list(&self.mean), &*list(&self.deviation)) {
            ("0", "1") => write!(f, "each pixel as it is"),
            (mean, "1") => write!(f, "pixel - {mean}"),
            ("0", deviation) => write!(f, "pixel / {deviation}"),
            (mean, deviation) => write!(f, "(pixel - {mean}) / {deviation}"),
        }?;
        f.write_str(if self.grid.is_some() { ", quantized" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use inferrite::Quantization;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: PhotoOptions,
    }

    /// What the first channel stores for black and for white.
    fn ends(line: &str, element: impl Into<ElementType>) -> Result<[f32; 2]> {
        let Line { options } = Line::try_parse_from(["test"].into_iter().chain(line.split_whitespace()))?;
        let scaling = Scaling::new(&options, &element.into(), 3)?;
        Ok([0, 255].map(|pixel| scaling.stored(pixel, 0) as f32))
    }

    #[test]
    fn statistics_may_be_out_of_1_or_out_of_255() -> Result<()> {
        for line in ["--normalize signed", "--mean 0.5 --std 0.5", "--mean 127.5,0,0 --std 127.5"] {
            assert_eq!(ends(line, DataType::F32)?, [-1.0, 1.0], "{line}");
        }
        assert_eq!(ends("--mean -1,0,0 --std 2", DataType::F32)?, [0.5, 128.0]);
        assert_eq!(ends("--normalize imagenet", DataType::F32)?, [-2.117904, 2.2489083]);
        assert_eq!(ends("--normalize imagenet --bgr", DataType::F32)?, [-1.8044444, 2.64]);
        for line in ["", "--mean 0,0 --std 1", "--mean 0 --std 0", "--mean nan --std 1"] {
            assert!(ends(line, DataType::F32).is_err(), "{line}");
        }
        Ok(())
    }

    #[test]
    fn bytes_are_stored_as_they_are_unless_a_scaling_is_given() -> Result<()> {
        let quantized =
            |dtype| Quantization::per_tensor(0.02, 3).map(|grid| ElementType::quantized(dtype, grid));
        assert_eq!(ends("", quantized(DataType::U8)?)?, [0.0, 255.0]);
        assert_eq!(ends("", quantized(DataType::I8)?)?, [-128.0, 127.0]);
        assert_eq!(ends("", DataType::I32)?, [0.0, 255.0]);
        assert_eq!(ends("--normalize signed", quantized(DataType::I8)?)?, [-47.0, 53.0]);
        assert!(ends("", quantized(DataType::I16)?).is_err());
        assert!(ends("--normalize unit", DataType::U8).is_err());
        Ok(())
    }
}
