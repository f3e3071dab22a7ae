//! Gives a recording the model's channels and sample rate, a block at a time.

use std::io::Read;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler, WindowFunction};

use super::{Error, Recording, Result};

/// A recording's interleaved samples as a model takes them. Silence follows them for ever.
pub struct Converted<R> {
    recording: Recording<R>,
    channels: usize,
    resampler: Option<Fft<f32>>,
    /// The resampler's output lags behind its input. This many samples are still to be dropped to make up for that.
    lag: usize,
    /// With the recording's channels and rate.
    decoded: Vec<f32>,
    /// With the model's channels, and waiting for the resampler.
    mixed: Vec<f32>,
}

impl<R: Read> Converted<R> {
    pub fn new(recording: Recording<R>, sample_rate: u32, channels: usize) -> Result<Self> {
        let from = recording.sample_rate();
        let resampler = (from != sample_rate)
            .then(|| resampler(from as usize, sample_rate as usize, channels))
            .transpose()?;
        let lag = resampler.as_ref().map_or(0, |resampler| resampler.output_delay() * channels);
        Ok(Self { recording, channels, resampler, lag, decoded: Vec::new(), mixed: Vec::new() })
    }

    /// Appends some more frames.
    pub fn read_more(&mut self, samples: &mut Vec<f32>) -> Result<()> {
        let channels = self.channels;
        let frames_in = self.resampler.as_ref().map_or(1, Resampler::input_frames_next);
        self.mix_at_least(frames_in * channels)?;
        let Some(resampler) = &mut self.resampler else {
            samples.append(&mut self.mixed);
            return Ok(());
        };
        let (start, frames_out) = (samples.len(), resampler.output_frames_next());
        samples.resize(start + frames_out * channels, 0.0);
        let input = InterleavedSlice::new(&self.mixed, channels, frames_in).map_err(resample_error)?;
        let mut output =
            InterleavedSlice::new_mut(&mut samples[start..], channels, frames_out).map_err(resample_error)?;
        resampler.process_into_buffer(&input, &mut output, None).map_err(resample_error)?;
        self.mixed.drain(..frames_in * channels);
        // The lag is half a block.
        samples.drain(start..start + std::mem::take(&mut self.lag));
        Ok(())
    }

    /// If the numbers of channels differ, each of the model's gets the mean of the recording's.
    fn mix_at_least(&mut self, samples: usize) -> Result<()> {
        let recorded_channels = self.recording.channels();
        while self.mixed.len() < samples {
            self.recording.read_block(&mut self.decoded)?;
            if self.decoded.is_empty() {
                self.mixed.resize(samples, 0.0);
            } else if recorded_channels == self.channels {
                self.mixed.extend_from_slice(&self.decoded);
            } else {
                for frame in self.decoded.chunks_exact(recorded_channels) {
                    let mean = frame.iter().sum::<f32>() / recorded_channels as f32;
                    self.mixed.extend(std::iter::repeat_n(mean, self.channels));
                }
            }
        }
        Ok(())
    }
}

fn resampler(from: usize, to: usize, channels: usize) -> Result<Fft<f32>> {
    /// The filter is as long as a block. With this many frames at the lower rate, it keeps 97% of the bandwidth.
    const MIN_BLOCK_FRAMES: usize = 1024;

    // A block is a number of periods, each of which is a whole number of frames at both rates. If that number is even,
    // the lag is a whole number of frames too, and can be taken out exactly.
    let periods_per_second = greatest_common_divisor(from, to);
    let periods = MIN_BLOCK_FRAMES.div_ceil(from.min(to) / periods_per_second).next_multiple_of(2);
    let block_frames = periods * (from / periods_per_second);
    Fft::new_custom(from, to, block_frames, 1, channels, WindowFunction::BlackmanHarris2, FixedSync::Both)
        .map_err(resample_error)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

fn resample_error(error: impl ToString) -> Error {
    Error::Resample(error.to_string())
}
