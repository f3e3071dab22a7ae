//! Cuts a stream of samples into windows.

use std::io::Read;

use super::convert::Converted;
use super::{Recording, Result};

/// The part of a recording that a result is about, in seconds from its start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeSpan {
    /// Where the window starts, not counting its context.
    pub start: f64,
    /// Where it ends, or the recording if that is sooner.
    pub end: f64,
}

/// How a recording is converted and cut. Lengths are in samples of one channel, at the model's rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Framing {
    /// The model's sample rate.
    pub sample_rate: u32,
    /// The model's channels.
    pub channels: usize,
    /// The length of a window. The last is filled up with silence.
    pub window: usize,
    /// From the start of one window to that of the next.
    pub hop: usize,
    /// The samples from before a window that the model gets in front of it. Before the first, they are silence.
    pub context: usize,
    /// The number of windows.
    pub count: u64,
}

/// The number of windows in a recording of `length`, if the last must hold at least `least` of it.
pub fn count_windows(length: u64, window: usize, hop: usize, least: usize) -> u64 {
    let hops_to_reach_the_end = length.saturating_sub(window as u64).div_ceil(hop as u64);
    let hops_that_leave_enough = length.saturating_sub(least as u64) / hop as u64;
    1 + hops_to_reach_the_end.min(hops_that_leave_enough)
}

/// The windows of one recording.
pub struct Windows<R> {
    source: Converted<R>,
    framing: Framing,
    seconds: f64,
    /// The recording's length at the model's rate.
    length: u64,
    /// Interleaved frames. They count from the start of the first window's context.
    samples: Vec<f32>,
    first_frame: u64,
}

impl<R: Read> Windows<R> {
    pub fn new(recording: Recording<R>, framing: Framing) -> Result<Self> {
        Ok(Self {
            framing,
            seconds: recording.seconds(),
            length: recording.frames_at(framing.sample_rate),
            source: Converted::new(recording, framing.sample_rate, framing.channels)?,
            samples: vec![0.0; framing.context * framing.channels],
            first_frame: 0,
        })
    }

    /// The time and the interleaved samples of a window, with its context. They must be asked for in order.
    pub fn read(&mut self, index: u64) -> Result<(TimeSpan, &[f32])> {
        let Framing { sample_rate, channels, window, hop, context, .. } = self.framing;
        let start = index * hop as u64;
        let end = self.length.min(start + window as u64);
        while self.end_frame() < context as u64 + end {
            self.forget_before(start);
            self.source.read_more(&mut self.samples)?;
        }
        self.forget_before(start);
        if end == self.length {
            // The resampler rings on after the end.
            self.samples.truncate((context + (end - start) as usize) * channels);
            self.samples.resize((context + window) * channels, 0.0);
        }
        let seconds = |frame: u64| self.seconds.min(frame as f64 / f64::from(sample_rate));
        let span = TimeSpan { start: seconds(start), end: seconds(end) };
        Ok((span, &self.samples[..(context + window) * channels]))
    }

    fn end_frame(&self) -> u64 {
        self.first_frame + (self.samples.len() / self.framing.channels) as u64
    }

    fn forget_before(&mut self, frame: u64) {
        let frames = frame.min(self.end_frame()) - self.first_frame;
        self.samples.drain(..frames as usize * self.framing.channels);
        self.first_frame += frames;
    }
}
