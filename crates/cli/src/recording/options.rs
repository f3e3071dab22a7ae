//! The options that say how a recording is converted and cut.

use anyhow::{Context, Result, ensure};
use inferrite::Limits;
use inferrite_media::audio::{self, Length};

use crate::inputs::GivenInputs;

// The doc comments of the fields are the text of `--help`.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Recordings")]
pub struct RecordingOptions {
    /// The sample rate that the model takes, to which a recording is resampled [default: what the model says]
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
    /// How much of a recording a run takes, if the model takes any length: samples, or a time such as 1.5s or 30ms
    #[arg(long, value_name = "LENGTH", value_parser = parse_length)]
    window: Option<Length>,
    /// From the start of one window to that of the next [default: the window]
    #[arg(long, value_name = "LENGTH", value_parser = parse_length)]
    hop: Option<Length>,
}

impl RecordingOptions {
    /// These options as the library takes them. A value for the model's sample-rate input counts as `--sample-rate`.
    pub(super) fn settings(
        &self,
        input: Option<usize>,
        given: &GivenInputs<'_>,
        limits: Limits,
    ) -> Result<audio::Options> {
        let mut sample_rate = self.sample_rate;
        for (port, tensor) in given.iter().filter(|(port, _)| audio::is_sample_rate(port)) {
            for value in tensor.view().to_f64s() {
                let rate = *sample_rate.get_or_insert(value as u32);
                ensure!(
                    f64::from(rate) == value,
                    "input {:?} is {value}, but the sample rate is {rate}",
                    port.name
                );
            }
        }
        let given =
            (0..given.required.len()).filter(|&input| given.required[input].tensor.is_some()).collect();
        Ok(audio::Options { input, sample_rate, window: self.window, hop: self.hop, given, limits })
    }
}

/// Reads `512`, `1.5s` or `30ms`.
fn parse_length(text: &str) -> Result<Length> {
    let positive =
        |number: &str| number.parse().ok().filter(|&number: &f64| number > 0.0 && number.is_finite());
    let length = match (text.strip_suffix("ms"), text.strip_suffix('s')) {
        (Some(milliseconds), _) => {
            positive(milliseconds).map(|milliseconds| Length::Seconds(milliseconds / 1000.0))
        }
        (None, Some(seconds)) => positive(seconds).map(Length::Seconds),
        (None, None) => text.parse().ok().filter(|&samples| samples > 0).map(Length::Samples),
    };
    length.context("expected a number of samples such as 512, or a time such as 1.5s or 30ms")
}
