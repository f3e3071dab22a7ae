//! What can go wrong with a recording.

use super::SAMPLE_RATES;

/// Why a recording cannot be read, or given to a model.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be opened or read.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It holds sound in the named format, which is not decoded.
    #[error(
        "this is {0}, and only WAV files of PCM up to 32 bits, floats of 32 or 64, A-law or mu-law are read"
    )]
    UnsupportedFormat(String),
    /// A tagging program has put an ID3 tag where the WAV header belongs.
    #[error("the WAV file has an ID3 tag in front of its header, which is not supported")]
    TagInFront,
    /// It is no sound file at all.
    #[error("this is not a WAV file")]
    NotWav,
    /// Its header makes no sense, for this reason.
    #[error("the WAV file is damaged or cut short: {0}")]
    Damaged(String),
    /// It ends before its samples do.
    #[error("the WAV file is cut short: it has {found} of its {declared} bytes of samples")]
    CutShort {
        /// The bytes of samples that are there.
        found: u64,
        /// Those that the header promises.
        declared: u64,
    },
    /// It has no samples.
    #[error("the recording is empty")]
    Empty,
    /// A sample is NaN or infinite.
    #[error("the sample at {seconds:.3} s is not a finite number")]
    NotFinite {
        /// The time of the first such sample.
        seconds: f64,
    },
    /// A float sample is far beyond full scale.
    #[error(
        "the sample at {seconds:.3} s is {sample}, and floats in a WAV file run from -1 to 1: \
         integers were probably saved as floats without scaling, such as dividing 16-bit ones by 32768"
    )]
    NotScaled {
        /// The time of the first such sample.
        seconds: f64,
        /// Its value.
        sample: f32,
    },
    /// The recording or the model has an implausible sample rate.
    #[error("a sample rate of {0} Hz is not between {least} and {greatest}", least = SAMPLE_RATES.start(), greatest = SAMPLE_RATES.end())]
    SampleRate(u32),
    /// Nothing says which rate the model takes. Its input may then just as well be a spectrogram.
    #[error("the model does not say that input {0} takes a waveform, or at which sample rate")]
    UnknownSampleRate(String),
    /// The model's interface is known, and does not work at this rate.
    #[error("Silero's models take 8000 or 16000 Hz, not {0}; a recording of any rate is resampled to that")]
    UnsupportedSampleRate(u32),
    /// An input's type or shape is not that of a waveform.
    #[error("input {input} does not take a waveform: {reason}")]
    NotAWaveform {
        /// Its name, type and shape.
        input: String,
        /// What speaks against it.
        reason: &'static str,
    },
    /// None of the model's inputs is the obvious one, or none has the name that was asked for.
    #[error("it is not clear which input takes the recording: the model has {0}")]
    WhichInput(String),
    /// A window was asked for that the input cannot hold.
    #[error("the model takes windows of {fixed} samples, not {asked}")]
    FixedWindow {
        /// The length that the model takes.
        fixed: usize,
        /// The length that was asked for.
        asked: usize,
    },
    /// A window or a hop has no length.
    #[error("a window or a hop must be at least one sample long")]
    ZeroLength,
    /// A hop was asked for, but the model takes a recording whole.
    #[error("the model takes a recording of any length, so a hop needs a window too")]
    HopWithoutWindow,
    /// A window, a whole recording or a state would take too much memory.
    #[error("a tensor of {0} values is above the memory limit")]
    TooLarge(u64),
    /// The resampler failed, with this message.
    #[error("cannot resample: {0}")]
    Resample(String),
    /// A tensor cannot be made.
    #[error(transparent)]
    Tensor(#[from] inferrite::core::Error),
    /// The model cannot run on a window.
    #[error(transparent)]
    Run(#[from] inferrite::runtime::Error),
}
