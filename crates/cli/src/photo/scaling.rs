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

/// A pixel becomes `(pixel - mean) / deviation`. Each is out of 255, and has one number or one for each channel.
struct Normalization {
    mean: Vec<f64>,
    deviation: Vec<f64>,
}

impl Preset {
    /// With the channels in the order red, green, blue.
    fn normalization(self) -> Normalization {
        let with = |mean: &[f64], deviation: &[f64]| Normalization {
            mean: mean.into(),
            deviation: deviation.into(),
        };
        match self {
            Self::Imagenet => with(&[123.675, 116.28, 103.53], &[58.395, 57.12, 57.375]),
            Self::Signed => with(&[127.5], &[127.5]),
            Self::Unit => with(&[0.0], &[255.0]),
            Self::Pixels => with(&[0.0], &[1.0]),
            Self::Clip => with(&[122.7709, 116.746, 104.0937], &[68.5005, 66.6322, 70.3232]),
        }
    }
}

impl Normalization {
    /// What `--normalize`, or `--mean` and `--std`, ask for. `None` if neither is given.
    fn asked_for(options: &PhotoOptions) -> Option<Self> {
        if let Some(preset) = options.normalize {
            let mut normalization = preset.normalization();
            if options.bgr {
                normalization.mean.reverse();
                normalization.deviation.reverse();
            }
            return Some(normalization);
        }
        if options.mean.is_empty() {
            return None;
        }
        let is_out_of_255 = options.mean.iter().chain(&options.std).any(|&value| value > 1.0);
        let factor = if is_out_of_255 { 1.0 } else { 255.0 };
        let out_of_255 = |values: &[f64]| values.iter().map(|value| value * factor).collect();
        Some(Self { mean: out_of_255(&options.mean), deviation: out_of_255(&options.std) })
    }

    fn check(&self, channels: usize) -> Result<()> {
        for values in [&self.mean, &self.deviation] {
            let count = values.len();
            ensure!(
                count == 1 || count == channels,
                "it has {channels} channels, but the scaling is for {count}"
            );
            ensure!(values.iter().all(|value| value.is_finite()), "--mean and --std must be finite");
        }
        ensure!(self.deviation.iter().all(|&value| value > 0.0), "--std must be above 0");
        Ok(())
    }

    fn changes_nothing(&self) -> bool {
        self.mean == [0.0] && self.deviation == [1.0]
    }

    fn apply(&self, pixel: u8, channel: usize) -> f64 {
        let of_channel = |values: &[f64]| values[channel % values.len()];
        (f64::from(pixel) - of_channel(&self.mean)) / of_channel(&self.deviation)
    }
}

/// Normalizes a pixel, and then quantizes it if the input is quantized.
pub struct PixelScaling {
    normalization: Normalization,
    quantization: Option<QuantParams>,
}

impl PixelScaling {
    pub fn new(options: &PhotoOptions, element: &ElementType, channels: usize) -> Result<Self> {
        let Some(normalization) = Normalization::asked_for(options) else {
            return Self::stored_as_is(element);
        };
        normalization.check(channels)?;
        let quantization = QuantParams::at(element, 0);
        if quantization.is_none() && !element.dtype.is_float() {
            ensure!(
                normalization.changes_nothing(),
                "it takes plain {element} pixels, which cannot be scaled"
            );
            return Self::stored_as_is(element);
        }
        Ok(Self { normalization, quantization })
    }

    /// Stores pixels unscaled, which is right for integers: an image input of bytes is quantized so that its 256
    /// values are those of a pixel. For other types there is no safe default.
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
        let normalization = Normalization { mean: vec![offset], deviation: vec![1.0] };
        Ok(Self { normalization, quantization: None })
    }

    /// What the input holds for one channel of a pixel.
    pub fn stored_value(&self, pixel: u8, channel: usize) -> f64 {
        let real = self.normalization.apply(pixel, channel);
        self.quantization.as_ref().map_or(real, |quantization| quantization.quantize(real as f32) as f64)
    }
}

impl fmt::Display for PixelScaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &[f64]| match values {
            [only] => (*only as f32).to_string(),
            _ => format!("{:?}", values.iter().map(|&value| value as f32).collect::<Vec<_>>()),
        };
        match (&*list(&self.normalization.mean), &*list(&self.normalization.deviation)) {
            ("0", "1") => write!(f, "each pixel as it is"),
            (mean, "1") => write!(f, "pixel - {mean}"),
            ("0", deviation) => write!(f, "pixel / {deviation}"),
            (mean, deviation) => write!(f, "(pixel - {mean}) / {deviation}"),
        }?;
        f.write_str(if self.quantization.is_some() { ", quantized" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use inferrite::Quantization;

    use super::*;

    #[derive(Parser)]
    struct CommandLine {
        #[command(flatten)]
        options: PhotoOptions,
    }

    /// What the first channel stores for black and for white.
    fn black_and_white(line: &str, element: impl Into<ElementType>) -> Result<[f32; 2]> {
        let CommandLine { options } =
            CommandLine::try_parse_from(["test"].into_iter().chain(line.split_whitespace()))?;
        let scaling = PixelScaling::new(&options, &element.into(), 3)?;
        Ok([0, 255].map(|pixel| scaling.stored_value(pixel, 0) as f32))
    }

    #[test]
    fn statistics_may_be_out_of_1_or_out_of_255() -> Result<()> {
        for line in ["--normalize signed", "--mean 0.5 --std 0.5", "--mean 127.5,0,0 --std 127.5"] {
            assert_eq!(black_and_white(line, DataType::F32)?, [-1.0, 1.0], "{line}");
        }
        assert_eq!(black_and_white("--mean -1,0,0 --std 2", DataType::F32)?, [0.5, 128.0]);
        assert_eq!(black_and_white("--normalize imagenet", DataType::F32)?, [-2.117904, 2.2489083]);
        assert_eq!(black_and_white("--normalize imagenet --bgr", DataType::F32)?, [-1.8044444, 2.64]);
        for line in ["", "--mean 0,0 --std 1", "--mean 0 --std 0", "--mean nan --std 1"] {
            assert!(black_and_white(line, DataType::F32).is_err(), "{line}");
        }
        Ok(())
    }

    #[test]
    fn bytes_are_stored_as_they_are_unless_a_scaling_is_given() -> Result<()> {
        let quantized =
            |dtype| Quantization::per_tensor(0.02, 3).map(|params| ElementType::quantized(dtype, params));
        assert_eq!(black_and_white("", quantized(DataType::U8)?)?, [0.0, 255.0]);
        assert_eq!(black_and_white("", quantized(DataType::I8)?)?, [-128.0, 127.0]);
        assert_eq!(black_and_white("", DataType::I32)?, [0.0, 255.0]);
        assert_eq!(black_and_white("--normalize signed", quantized(DataType::I8)?)?, [-47.0, 53.0]);
        assert!(black_and_white("", quantized(DataType::I16)?).is_err());
        assert!(black_and_white("--normalize unit", DataType::U8).is_err());
        Ok(())
    }
}
