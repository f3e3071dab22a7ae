//! Runs a model over a recording, window by window.
//!
//! ```text
//! WAV file ─ recording ─ convert ─ windows ─ waveform ─> tensor ─ the model ─> outputs
//!            decodes     mixes,    cuts      lays out,               ^── states ──┘
//!                        resamples           quantizes
//! ```
//!
//! A [`Listener`] works out all of that from the model. The recording is read as it is needed, so its length takes no memory.
//!
//! ```no_run
//! use inferrite::{Engine, Model};
//! use inferrite_media::audio::{Listener, Options, Recording};
//! use inferrite_media::metadata::Metadata;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let model = Model::open("silero_vad.onnx")?;
//! let listener = Listener::new(&model, &Metadata::of(&model)?, &Options::default())?;
//! for heard in listener.listen(&Engine::new(&model)?, Recording::open("speech.wav")?, [])? {
//!     let (span, outputs) = heard?;
//!     println!("{:.3} s: {}", span.start, outputs[0].values::<f32>()?[0]);
//! }
//! # Ok(())
//! # }
//! ```

mod convert;
mod error;
mod listener;
mod recording;
mod roles;
mod waveform;
mod windows;

pub use error::Error;
pub use listener::{Length, Listener, Options};
pub use recording::{Recording, is_recording};
pub use roles::{CarriedState, is_sample_rate};
pub use windows::{Framing, TimeSpan};

type Result<T> = std::result::Result<T, Error>;

/// The sample rates that are believed. The resampler's memory grows with them.
const SAMPLE_RATES: std::ops::RangeInclusive<u32> = 1_000..=768_000;
