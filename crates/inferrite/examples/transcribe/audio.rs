//! From a WAV file to what Whisper's encoder takes: the log-mel features of 30 seconds at 16 kHz.

use std::f32::consts::TAU;
use std::path::Path;

use hound::{SampleFormat, WavReader};
use rustfft::FftPlanner;
use rustfft::num_complex::Complex32;

use super::Result;

const RATE: usize = 16_000;
const WINDOW_SECONDS: usize = 30;
/// The samples in one frame, and from the start of one frame to that of the next.
const FRAME: usize = 400;
const HOP: usize = 160;
/// The frames in one window.
pub const FRAMES: usize = WINDOW_SECONDS * RATE / HOP;

/// One channel of samples between -1 and 1.
pub struct Recording {
    samples: Vec<f32>,
    rate: usize,
}

impl Recording {
    /// Reads integer or float samples, and averages the channels.
    pub fn open(path: &Path) -> Result<Self> {
        let named = |error| format!("{}: {error}", path.display());
        let mut reader = WavReader::open(path).map_err(named)?;
        let spec = reader.spec();
        let rate = spec.sample_rate as usize;
        if !(1_000..=768_000).contains(&rate) {
            return Err(format!("{}: no recording has {rate} samples a second", path.display()).into());
        }
        let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
        let interleaved: hound::Result<Vec<f32>> = match spec.sample_format {
            SampleFormat::Float => reader.samples().collect(),
            SampleFormat::Int => reader.samples::<i32>().map(|it| Ok(it? as f32 / full_scale)).collect(),
        };
        let mean = |channels: &[f32]| channels.iter().sum::<f32>() / channels.len() as f32;
        Ok(Self {
            samples: interleaved.map_err(named)?.chunks(spec.channels.into()).map(mean).collect(),
            rate,
        })
    }

    /// The recording in parts that end in a pause, each filled up with silence to 30 seconds at 16 kHz.
    pub fn windows(&self) -> impl Iterator<Item = Vec<f32>> {
        let full = WINDOW_SECONDS * self.rate;
        let mut rest = &self.samples[..];
        std::iter::from_fn(move || {
            let len = if rest.len() <= full { rest.len() } else { last_pause(&rest[..full], self.rate) };
            let mut window = rest.split_off(..len).filter(|part| !part.is_empty())?.to_vec();
            window.resize(full, 0.0);
            Some(resample(window, WINDOW_SECONDS * RATE))
        })
    }
}

/// The middle of the quietest fifth of a second in the last third of the samples.
fn last_pause(samples: &[f32], rate: usize) -> usize {
    let (len, energy) = (rate / 5, |part: &[f32]| part.iter().map(|sample| sample * sample).sum::<f32>());
    let starts = (samples.len() / 3 * 2..samples.len() - len).step_by(len / 4);
    let parts = starts.map(|start| (energy(&samples[start..start + len]), start + len / 2));
    parts.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(samples.len(), |(_, middle)| middle)
}

/// The same sound in `len` samples, without the frequencies that those cannot hold.
fn resample(samples: Vec<f32>, len: usize) -> Vec<f32> {
    let old_len = samples.len();
    if old_len == len {
        return samples;
    }
    let mut planner = FftPlanner::new();
    let mut spectrum: Vec<_> = samples.iter().map(Complex32::from).collect();
    planner.plan_fft_forward(old_len).process(&mut spectrum);
    // The negative frequencies of a real signal mirror the positive ones, which therefore count twice.
    spectrum.truncate(len.min(old_len) / 2);
    spectrum.resize(len, Complex32::ZERO);
    spectrum[0] /= 2.0;
    planner.plan_fft_inverse(len).process(&mut spectrum);
    spectrum.iter().map(|value| 2.0 * value.re / old_len as f32).collect()
}

/// The features of one of a recording's windows, as `[bands, FRAMES]`.
pub fn log_mel(window: &[f32], bands: usize) -> Vec<f32> {
    let fft = FftPlanner::new().plan_fft_forward(FRAME);
    let hann: Vec<_> = (0..FRAME).map(|at| 0.5 - 0.5 * (TAU * at as f32 / FRAME as f32).cos()).collect();
    let filters: Vec<_> = (0..bands).map(|band| mel_filter(band, bands)).collect();
    // Frames are centred on their times, and the window is mirrored at both its ends.
    let last = window.len() - 1;
    let sample = |padded: usize| window[last - last.abs_diff(padded.abs_diff(FRAME / 2))];

    let mut features = vec![0.0; bands * FRAMES];
    for frame in 0..FRAMES {
        let weighted = (0..FRAME).map(|at| hann[at] * sample(frame * HOP + at));
        let mut spectrum: Vec<_> = weighted.map(Complex32::from).collect();
        fft.process(&mut spectrum);
        for (band, filter) in filters.iter().enumerate() {
            let power: f32 = filter.iter().map(|&(bin, weight)| weight * spectrum[bin].norm_sqr()).sum();
            features[band * FRAMES + frame] = power.max(1e-10).log10();
        }
    }
    // Whisper was trained on the loudest 80 dB, scaled to lie roughly between -1 and 1.
    let floor = features.iter().copied().fold(f32::MIN, f32::max) - 8.0;
    features.iter().map(|value| (value.max(floor) + 4.0) / 4.0).collect()
}

/// The bins of a frame's spectrum that a band takes, with their weights: a triangle of area 1.
fn mel_filter(band: usize, bands: usize) -> Vec<(usize, f32)> {
    // Slaney's mel scale is linear up to 1 kHz, which is 15 mel. From there, 27 mel are a factor of 6.4.
    let hertz = |mel: f32| if mel < 15.0 { mel / 0.015 } else { 1000.0 * 6.4f32.powf((mel - 15.0) / 27.0) };
    let highest_mel = 15.0 + 27.0 * (RATE as f32 / 2.0 / 1000.0).log(6.4);
    let [low, peak, high] =
        [0, 1, 2].map(|edge| hertz(highest_mel * (band + edge) as f32 / (bands + 1) as f32));
    let weight = |bin: usize| {
        let frequency = (bin * RATE / FRAME) as f32;
        f32::min((frequency - low) / (peak - low), (high - frequency) / (high - peak)) * 2.0 / (high - low)
    };
    (0..=FRAME / 2).map(|bin| (bin, weight(bin))).filter(|&(_, weight)| weight > 0.0).collect()
}
