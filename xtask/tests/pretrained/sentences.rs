//! all-MiniLM-L6-v2, an ONNX transformer, in `f32` and quantized.

use anyhow::Result;
use inferrite::{Engine, Model, Runner, TensorView};
use inferrite_hub::Hub;
use serde::Deserialize;

use crate::{BACKENDS, distance};

const FOLDER: &str = "Xenova/all-MiniLM-L6-v2/onnx";

/// Four sentences, of which the first two mean the same, and so do the last two.
const SENTENCES: &str = include_str!("sentences.json");

#[derive(Deserialize)]
struct Sentence {
    text: String,
    tokens: Vec<i64>,
    /// From ONNX Runtime, with the `f32` model.
    embedding: Vec<f32>,
}

#[test]
#[ignore = "downloads 90 MB"]
fn minilm_gives_onnx_runtimes_embeddings() -> Result<()> {
    check("model.onnx", |found, expected| distance(found, expected) < 1e-5)
}

/// Engines differ widely on this model's last digits, so it is held to the `f32` model's direction.
#[test]
#[ignore = "downloads 23 MB"]
fn quantized_minilm_keeps_the_meaning() -> Result<()> {
    check("model_quantized.onnx", |found, expected| dot(found, expected) > 0.98)
}

/// Embeds the sentences with a model of [`FOLDER`]. `is_close` compares an embedding with the recorded one.
fn check(file: &str, is_close: fn(&[f32], &[f32]) -> bool) -> Result<()> {
    let sentences: Vec<Sentence> = serde_json::from_str(SENTENCES)?;
    let path = Hub::from_env()?.fetch(&format!("{FOLDER}/{file}"))?;
    for backend in BACKENDS {
        let mut runner = Engine::builder().backends([backend]).build(Model::open(&path)?)?.runner();
        let mut embeddings = Vec::new();
        for Sentence { text, tokens, embedding: expected } in &sentences {
            let found = embed(&mut runner, tokens)?;
            let distance = distance(&found, expected);
            let cosine = dot(&found, expected);
            println!("{backend}: {text:?} is off by {distance:.1e}, at a cosine of {cosine}");
            assert!(is_close(&found, expected));
            embeddings.push(found);
        }
        for (first, second) in [(0, 1), (2, 3)] {
            assert!(dot(&embeddings[first], &embeddings[second]) > 0.5, "{backend} misses a paraphrase");
        }
        for (first, second) in [(0, 2), (0, 3), (1, 2), (1, 3)] {
            assert!(dot(&embeddings[first], &embeddings[second]) < 0.2, "{backend} mixes up cats and shares");
        }
    }
    Ok(())
}

/// The mean of the tokens' vectors, scaled to length one.
fn embed(runner: &mut Runner, tokens: &[i64]) -> Result<Vec<f32>> {
    let shape = [1, tokens.len()];
    let ones = vec![1i64; tokens.len()];
    let zeros = vec![0i64; tokens.len()];
    let outputs = runner.run([
        ("input_ids", TensorView::new(&shape, tokens)?),
        ("attention_mask", TensorView::new(&shape, &ones)?),
        ("token_type_ids", TensorView::new(&shape, &zeros)?),
    ])?;
    let vectors = outputs[0].values::<f32>()?;
    let width = vectors.len() / tokens.len();
    let sum: Vec<f32> = (0..width).map(|column| vectors[column..].iter().step_by(width).sum()).collect();
    let length = dot(&sum, &sum).sqrt();
    Ok(sum.iter().map(|value| value / length).collect())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
