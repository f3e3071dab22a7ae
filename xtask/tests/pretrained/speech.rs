//! Piper says a sentence, and the example `transcribe` has Whisper write it down.
//!
//! The voice is `en_US-ljspeech-medium` from Rhasspy's Piper voices, trained on Keith Ito's public-domain LJ Speech.

#[path = "../../../crates/inferrite/examples/transcribe/main.rs"]
#[expect(dead_code, reason = "its `main` reads the command line")]
mod example;

use std::error::Error;
use std::path::{Path, PathBuf};

use example::{Recording, Whisper};
use hound::{SampleFormat, WavSpec, WavWriter};
use inferrite::{Engine, Model, TensorView};
use inferrite_hub::Hub;
use serde_json::Value;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const VOICE: &str = "rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx";
const VOICE_RATE: usize = 22_050;
const WHISPER: &str = "Xenova/whisper-tiny";

const SENTENCE: &str = "The weather is very nice this morning.";
const PHONEMES: &str = "ðə wˈɛðɚɹ ɪz vˈɛɹi nˈaɪs ðɪs mˈɔːɹnɪŋ.";

#[test]
#[ignore = "downloads 215 MB"]
fn whisper_writes_down_what_piper_says() -> Result {
    let hub = Hub::from_env()?;
    let speech = speak(&hub)?;
    // The second sentence lies across the 30th second, at which a window would end if there were no pause before.
    let mut samples = Vec::new();
    for second in [1, 29] {
        samples.resize(second * VOICE_RATE, 0.0);
        samples.extend(&speech);
    }
    let wav = Path::new(env!("CARGO_TARGET_TMPDIR")).join("speech.wav");
    write_as_right_channel(&wav, &samples)?;

    let mut whisper = Whisper::open(&fetch_whisper(&hub)?)?;
    let recording = Recording::open(&wav)?;
    let texts: Vec<_> =
        recording.windows().map(|window| whisper.transcribe(&window)).collect::<Result<_>>()?;
    assert_eq!(texts, [SENTENCE; 2]);
    Ok(())
}

fn speak(hub: &Hub) -> Result<Vec<f32>> {
    let config: Value = serde_json::from_slice(&std::fs::read(hub.fetch(&format!("{VOICE}.json"))?)?)?;
    // The voice was trained with marks for the start and the end, and with a blank between any two symbols.
    let symbols =
        format!("^{PHONEMES}").chars().flat_map(|symbol| [symbol, '_']).chain(['$']).collect::<Vec<_>>();
    let id =
        |symbol: &char| config["phoneme_id_map"][symbol.to_string()][0].as_i64().ok_or("no such phoneme");
    let ids = symbols.iter().map(id).collect::<std::result::Result<Vec<_>, _>>()?;
    let no_noise_and_usual_pace = [0f32, 1.0, 0.0];
    let outputs = Engine::new(Model::open(hub.fetch(VOICE)?)?)?.runner().run([
        ("input", TensorView::new(&[1, ids.len()], &ids)?),
        ("input_lengths", TensorView::new(&[1], &[ids.len() as i64])?),
        ("scales", TensorView::new(&[3], &no_noise_and_usual_pace)?),
    ])?;
    Ok(outputs[0].values()?.to_vec())
}

fn write_as_right_channel(path: &Path, samples: &[f32]) -> Result {
    let sample_rate = VOICE_RATE as u32;
    let spec = WavSpec { channels: 2, sample_rate, bits_per_sample: 16, sample_format: SampleFormat::Int };
    let mut writer = WavWriter::create(path, spec)?;
    for sample in samples.iter().flat_map(|&right| [0.0, right]) {
        writer.write_sample((sample * f32::from(i16::MAX)) as i16)?;
    }
    Ok(writer.finalize()?)
}

/// Downloads the files that the example reads, and gives their folder.
fn fetch_whisper(hub: &Hub) -> Result<PathBuf> {
    let models = ["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"];
    for file in models.into_iter().chain(["generation_config.json", "preprocessor_config.json"]) {
        hub.fetch(&format!("{WHISPER}/{file}"))?;
    }
    Ok(hub.fetch(&format!("{WHISPER}/vocab.json"))?.with_file_name(""))
}
