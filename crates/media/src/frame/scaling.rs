//! From a pixel's levels to the values that an input stores.

use std::fmt;

use inferrite::quantized::QuantParams;
use inferrite::{DataType, ElementType};

use super::Error;
use crate::metadata::Normalization;

/// The steps by which two ways of writing the same scaling differ, such as a mean of 127.5 and a zero point of 128.
const SAME_WITHIN_STEPS: f64 = 2.0;
/// How far beyond a quantized range black or white may lie, since calibration need not have met them.
const MAX_CLIPPED_STEPS: f64 = 32.0;
/// The fewest steps from black to white in an input that was quantized for a scaling.
const MIN_STEPS: f64 = 64.0;
/// How far beyond a quantized range a chosen scaling may put black or white, in widths of that range. ImageNet's
/// scaling on an input of -1 to 1 stays within it.
const MAX_CLIPPED_WIDTHS: f64 = 1.0;

/// Normalizes a level, and then quantizes it if the input is quantized.
#[derive(Clone, Debug)]
pub(super) struct PixelScaling {
    normalization: Normalization,
    /// One for each channel, or none.
    quantization: Vec<QuantParams>,
    origin: Origin,
}

/// What the model's file has to do with a scaling.
#[derive(Clone, Copy, Debug)]
enum Origin {
    NotTheFile,
    File,
    /// The file's scaling, once quantized, gives the levels back.
    SameAsFile,
    /// The file's scaling does not suit the input's type.
    DespiteFile,
}

impl PixelScaling {
    /// A scaling that the caller asks for, which is followed unless most pixels would be clipped.
    pub fn chosen(
        normalization: Normalization,
        element: &ElementType,
        channels: usize,
    ) -> Result<Self, Error> {
        check(&normalization, channels)?;
        let quantization: Vec<_> =
            (0..channels).filter_map(|channel| QuantParams::at(element, channel)).collect();
        if quantization.is_empty() && !element.dtype.is_float() {
            let changes_nothing = normalization.mean == [0.0] && normalization.std == [1.0];
            return if changes_nothing {
                Self::unscaled(element)
            } else {
                Err(Error::PlainIntegers(element.dtype))
            };
        }
        let scaling = Self { normalization, quantization, origin: Origin::NotTheFile };
        scaling.check_range()?;
        Ok(scaling)
    }

    /// A scaling that was meant for another input saturates this one, and the answer is then confident and wrong.
    fn check_range(&self) -> Result<(), Error> {
        for (channel, quantization) in self.quantization.iter().enumerate() {
            let scaled @ [black, white] = [0, 255].map(|level| self.real(level, channel));
            let held @ [least, greatest] =
                [quantization.min, quantization.max].map(|stored| f64::from(quantization.dequantize(stored)));
            if (least - black).max(white - greatest) > MAX_CLIPPED_WIDTHS * (greatest - least) {
                return Err(Error::ScalingRange { scaled, held });
            }
        }
        Ok(())
    }

    /// The scaling in a model's metadata.
    ///
    /// TFLite's Task library gives an input of bytes the pixels themselves whatever the metadata says, so files exist
    /// whose scaling has nothing to do with their quantization. It is followed only where the two fit together.
    pub fn stated(
        normalization: Normalization,
        element: &ElementType,
        channels: usize,
    ) -> Result<Self, Error> {
        let Ok(unscaled) = Self::unscaled(element) else {
            return Ok(Self { origin: Origin::File, ..Self::chosen(normalization, element, channels)? });
        };
        let Ok(scaled) = Self::chosen(normalization, element, channels) else {
            return Ok(Self { origin: Origin::DespiteFile, ..unscaled });
        };
        // Both are straight lines, so black and white tell all.
        let (mut is_same, mut fits) = (true, true);
        for (channel, quantization) in scaled.quantization.iter().enumerate() {
            let [black, white] = [0, 255].map(|level| {
                let steps = scaled.real(level, channel) / f64::from(quantization.scale);
                let unclipped = steps + f64::from(quantization.zero_point);
                is_same &= (unclipped - unscaled.stored(level, channel)).abs() <= SAME_WITHIN_STEPS;
                unclipped
            });
            let clipped = (quantization.min as f64 - black).max(white - quantization.max as f64);
            fits &= clipped <= MAX_CLIPPED_STEPS && white - black >= MIN_STEPS;
        }
        Ok(match (is_same, fits) {
            (true, _) => Self { origin: Origin::SameAsFile, ..unscaled },
            (false, true) => Self { origin: Origin::File, ..scaled },
            (false, false) => Self { origin: Origin::DespiteFile, ..unscaled },
        })
    }

    /// Stores levels as they are, which is right for integers: an image input of bytes is quantized so that its 256
    /// values are those of a pixel. For other types there is no safe default.
    pub fn unscaled(element: &ElementType) -> Result<Self, Error> {
        let is_plain_integer = element.dtype.is_integer() && element.quantization.is_none();
        let offset = match element.dtype {
            DataType::I8 => 128.0,
            dtype if dtype == DataType::U8 || is_plain_integer => 0.0,
            _ => return Err(Error::NoScaling(element.clone())),
        };
        let normalization = Normalization { mean: vec![offset], std: vec![1.0] };
        Ok(Self { normalization, quantization: Vec::new(), origin: Origin::NotTheFile })
    }

    /// What the input holds for one channel of a pixel.
    pub fn stored(&self, level: u8, channel: usize) -> f64 {
        let real = self.real(level, channel);
        self.quantization.get(channel).map_or(real, |quantization| quantization.quantize(real as f32) as f64)
    }

    fn real(&self, level: u8, channel: usize) -> f64 {
        let of_channel = |values: &[f64]| values[channel % values.len()];
        (f64::from(level) - of_channel(&self.normalization.mean)) / of_channel(&self.normalization.std)
    }
}

fn check(Normalization { mean, std }: &Normalization, channels: usize) -> Result<(), Error> {
    if let Some(found) = [mean.len(), std.len()].into_iter().find(|&count| count != 1 && count != channels) {
        return Err(Error::ScalingChannels { channels, found });
    }
    let is_valid =
        mean.iter().chain(std).all(|value| value.is_finite()) && std.iter().all(|&value| value > 0.0);
    if is_valid { Ok(()) } else { Err(Error::ScalingValues) }
}

impl fmt::Display for PixelScaling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &[f64]| match values {
            [only] => (*only as f32).to_string(),
            _ => format!("{:?}", values.iter().map(|&value| value as f32).collect::<Vec<_>>()),
        };
        match (&*list(&self.normalization.mean), &*list(&self.normalization.std)) {
            ("0", "1") => write!(f, "each pixel as it is"),
            (mean, "1") => write!(f, "pixel - {mean}"),
            ("0", deviation) => write!(f, "pixel / {deviation}"),
            (mean, deviation) => write!(f, "(pixel - {mean}) / {deviation}"),
        }?;
        f.write_str(match self.origin {
            Origin::NotTheFile => "",
            Origin::File => " (the file's scaling)",
            Origin::SameAsFile => " (the file's scaling, once quantized)",
            Origin::DespiteFile => " (the file's scaling does not fit its type)",
        })?;
        f.write_str(if self.quantization.is_empty() { "" } else { ", quantized" })
    }
}
