//! A pretrained model from file to answer, with no download: a quantized detector that keeps state between runs.

#![cfg(feature = "tflite")]

use inferrite::{Engine, Model, Result, TensorView};

const MODEL: &[u8] = include_bytes!("hey_jarvis.tflite");
/// "Hey, Travis is here. Good morning. Hey Jarvis."
const SPEECH: &[u8] = include_bytes!("speech.bin");
const LITERT_SCORES: &[u8] = include_bytes!("litert.bin");

/// One run takes 30 ms of speech: three frames of 40 features.
const STEP_SHAPE: [usize; 3] = [1, 3, 40];
/// The step at which the last phrase begins.
const WAKE_WORD_START: usize = 101;
/// The least score that the model's makers count as a detection: 97% of 256.
const DETECTED: u8 = 249;

fn hears_its_wake_word_and_nothing_else(backend: &str) -> Result<()> {
    let engine = Engine::builder().backends([backend]).build(Model::from_bytes(MODEL.to_vec())?)?;
    let (mut runner, mut scores) = (engine.runner(), Vec::new());
    for step in bytemuck::cast_slice::<_, i8>(SPEECH).chunks(STEP_SHAPE.iter().product()) {
        let outputs = runner.run([(&engine.inputs()[0].name, TensorView::new(&STEP_SHAPE, step)?)])?;
        scores.push(outputs[0].bytes()[0]);
    }

    let (other_phrases, wake_word) = scores.split_at(WAKE_WORD_START);
    assert!(other_phrases.iter().all(|&score| score < 16), "{other_phrases:?}");
    assert!(wake_word.iter().filter(|&&score| score >= DETECTED).count() >= 5, "{wake_word:?}");

    // Engines round requantized ties differently. LiteRT's own two sets of kernels are a step apart here.
    assert_eq!(scores.len(), LITERT_SCORES.len());
    let distance = scores.iter().zip(LITERT_SCORES).map(|(found, expected)| found.abs_diff(*expected)).max();
    assert!(distance <= Some(2), "{scores:?}, where LiteRT gives {LITERT_SCORES:?}");
    Ok(())
}

#[test]
fn on_the_reference_backend() -> Result<()> {
    hears_its_wake_word_and_nothing_else("reference")
}

#[cfg(feature = "simd")]
#[test]
fn on_the_simd_backend() -> Result<()> {
    hears_its_wake_word_and_nothing_else("simd")
}
