//! How an input holds a waveform: along which axes, and as which numbers.

use inferrite::quantized::QuantParams;
use inferrite::{DataType, Dim, ElementType, Port, Tensor, TensorInfo};

use super::roles::describe;
use super::{Error, Result};
use crate::spectrogram::{has_frames_and_bands, may_be_time};

/// A longer axis is not one of channels, unless the metadata says so.
const MAX_CHANNELS: usize = 8;

/// The most that the metadata is believed for. Each takes memory in the resampler.
const MAX_STATED_CHANNELS: usize = 64;

/// What a full-scale sample is in 16-bit PCM.
const PCM_FULL_SCALE: f32 = 32_768.0;

/// An input that takes a waveform.
#[derive(Clone, Debug)]
pub struct Waveform {
    element: ElementType,
    /// How samples become integers, unless they stay floats.
    quantization: Option<QuantParams>,
    /// The input's shape, in which the size of the time axis is yet to be set.
    dims: Vec<usize>,
    time_axis: usize,
    /// Without one, the channels take turns along the time axis.
    channel_axis: Option<usize>,
    pub channels: usize,
    /// The frames that it takes, unless it takes any number.
    pub fixed_length: Option<usize>,
    /// The frames that the file suggests for a dynamic length.
    pub suggested_length: Option<usize>,
}

impl Waveform {
    /// `stated_channels` are those in the model's metadata.
    pub fn of(port: &Port, stated_channels: Option<usize>) -> Result<Self> {
        let refuse = |reason| Error::NotAWaveform { input: describe(port), reason };
        let (Some(element), Some(declared)) = (&port.element, &port.dims) else {
            return Err(refuse("its type or its shape is not declared"));
        };
        let quantization = sample_quantization(element).map_err(refuse)?;
        let max_channels = stated_channels.unwrap_or(0).max(MAX_CHANNELS);
        if max_channels > MAX_STATED_CHANNELS {
            return Err(refuse("its metadata states an implausible number of channels"));
        }
        let time_axis = time_axis(declared, max_channels).ok_or_else(|| refuse("it holds too few values"))?;
        if has_frames_and_bands(declared, max_channels) {
            return Err(refuse("it is shaped like the frames and the bands of a spectrogram"));
        }

        let mut dims = vec![1; declared.len()];
        let mut channel_axis = None;
        for (axis, dim) in declared.iter().enumerate().filter(|&(axis, _)| axis != time_axis) {
            match *dim {
                Dim::Fixed(1) => {}
                Dim::Fixed(size) if (2..=max_channels).contains(&size) && channel_axis.is_none() => {
                    (dims[axis], channel_axis) = (size, Some(axis));
                }
                // A dynamic length beside a fixed one is the frames of a spectrogram beside its bands.
                Dim::Symbolic { .. }
                    if axis == 0 || !may_be_time(dim) || may_be_time(&declared[time_axis]) => {}
                _ => {
                    return Err(refuse(
                        "it is shaped like a spectrogram or a picture, not like samples and channels",
                    ));
                }
            }
        }
        let channels = channel_axis.map_or(stated_channels.unwrap_or(1).max(1), |axis| dims[axis]);
        let per_frame = if channel_axis.is_some() { 1 } else { channels };
        let (fixed_length, suggested_length) = match declared[time_axis] {
            Dim::Fixed(size) if !size.is_multiple_of(per_frame) => {
                return Err(refuse("its length is no multiple of the channels in the metadata"));
            }
            Dim::Fixed(size) => (Some(size / per_frame), None),
            Dim::Symbolic { default, .. } => {
                (None, default.map(|size| size / per_frame).filter(|&frames| frames > 1))
            }
        };
        let element = element.clone();
        Ok(Self {
            element,
            quantization,
            dims,
            time_axis,
            channel_axis,
            channels,
            fixed_length,
            suggested_length,
        })
    }

    /// The input for some interleaved samples. What is too loud for an integer type is clipped.
    pub fn tensor(&self, samples: &[f32]) -> Result<Tensor> {
        let frames = samples.len() / self.channels;
        let mut dims = self.dims.clone();
        dims[self.time_axis] = if self.channel_axis.is_some() { frames } else { samples.len() };
        let is_planar = self.channel_axis.is_some_and(|axis| axis < self.time_axis);
        Ok(Tensor::from_fn(TensorInfo::new(self.element.clone(), &dims)?, |index| {
            let sample =
                samples[if is_planar { index % frames * self.channels + index / frames } else { index }];
            self.quantization.map_or(sample.into(), |params| params.quantize(sample) as f64)
        })?)
    }
}

/// How a type holds samples between -1 and 1, or why it cannot.
fn sample_quantization(element: &ElementType) -> std::result::Result<Option<QuantParams>, &'static str> {
    /// With steps this large, a waveform would be all but lost.
    const TOO_COARSE: f32 = 0.25;

    let pcm = QuantParams {
        scale: 1.0 / PCM_FULL_SCALE,
        zero_point: 0,
        min: i16::MIN.into(),
        max: i16::MAX.into(),
    };
    match QuantParams::at(element, 0) {
        None if element.dtype.is_float() => Ok(None),
        None if element.dtype == DataType::I16 => Ok(Some(pcm)),
        None => Err("samples are floats, quantized numbers or 16-bit integers"),
        Some(_) if element.quantization.as_ref().is_some_and(|it| it.axis().is_some()) => {
            Err("it has several scales")
        }
        Some(params) if params.dequantize(params.min) >= 0.0 => {
            Err("it holds no negative numbers, so it is probably a spectrogram")
        }
        Some(params) if params.scale < TOO_COARSE => Ok(Some(params)),
        // Its real numbers are those of 16-bit PCM.
        Some(params) if element.dtype == DataType::I16 => {
            Ok(Some(QuantParams { scale: params.scale / PCM_FULL_SCALE, ..params }))
        }
        Some(_) => Err("its steps are too coarse for samples between -1 and 1"),
    }
}

/// The longest axis, unless that could be one of channels and another is dynamic.
fn time_axis(dims: &[Dim], max_channels: usize) -> Option<usize> {
    let size = |axis: usize| if let Dim::Fixed(size) = dims[axis] { size } else { 0 };
    let longest = (0..dims.len()).max_by_key(|&axis| size(axis))?;
    let dynamic = dims.iter().rposition(may_be_time).filter(|_| size(longest) <= max_channels);
    dynamic.or((size(longest) > 1).then_some(longest))
}
