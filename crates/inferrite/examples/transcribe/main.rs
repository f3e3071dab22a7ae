//! Prints what is said in a WAV file, with Whisper as Hugging Face's Optimum exports it to ONNX.
//!
//! ```sh
//! hf download Xenova/whisper-tiny onnx/encoder_model.onnx onnx/decoder_model_merged.onnx \
//!     generation_config.json preprocessor_config.json vocab.json --local-dir whisper-tiny
//! cargo run --release --example transcribe whisper-tiny speech.wav
//! ```
//!
//! ```text
//! WAV ──audio.rs──> log-mel features ──encoder──> what was heard ──decoder──> tokens ──vocabulary.rs──> text
//! ```
//!
//! The decoder gives one token in each run. Its cache of keys and values is tied, and so stays in the runner.

mod audio;
mod vocabulary;
mod whisper;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

pub use audio::Recording;
pub use whisper::Whisper;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let Err(error) = transcribe() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn transcribe() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [folder, wav] = &*arguments else { return Err("usage: MODEL_FOLDER WAV_FILE".into()) };
    let recording = Recording::open(Path::new(wav))?;
    let mut whisper = Whisper::open(Path::new(folder))?;
    for window in recording.windows() {
        let text = whisper.transcribe(&window)?;
        if !text.is_empty() {
            println!("{text}");
        }
    }
    Ok(())
}
