//! Runs the encoder once for a window, and then the decoder once for each token.

use std::collections::HashMap;
use std::path::Path;

use inferrite::{Engine, Model, Runner, Tensor, TensorView};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Result;
use super::audio::{FRAMES, log_mel};
use super::vocabulary::Vocabulary;

/// The most tokens for one window, which is half of the decoder's positions.
const MAX_TOKENS: usize = 224;
/// A window that never gets louder than this, which is -70 dB, is not listened to.
const SILENCE: f32 = 3e-4;

/// The special tokens, from `generation_config.json`. Models that know only English have no languages or tasks.
#[derive(Deserialize)]
struct Generation {
    decoder_start_token_id: usize,
    /// All tokens before this one are text.
    eos_token_id: usize,
    no_timestamps_token_id: usize,
    #[serde(default)]
    lang_to_id: HashMap<String, usize>,
    #[serde(default)]
    task_to_id: HashMap<String, usize>,
    /// Brackets and the like, which stand for sounds that are not speech.
    suppress_tokens: Vec<usize>,
    begin_suppress_tokens: Vec<usize>,
}

/// From `preprocessor_config.json`.
#[derive(Deserialize)]
struct Preprocessor {
    feature_size: usize,
}

/// The two models, and what their files say about features and tokens.
pub struct Whisper {
    encoder: Runner,
    decoder: Runner,
    mel_bands: usize,
    generation: Generation,
    vocabulary: Vocabulary,
}

impl Whisper {
    /// Reads the folder of an export.
    pub fn open(folder: &Path) -> Result<Self> {
        // Optimum writes the models beside the other files. Repositories on the hub have a folder for them.
        let models = Some(folder.join("onnx")).filter(|inner| inner.is_dir()).unwrap_or(folder.into());
        let encoder = Engine::new(Model::open(models.join("encoder_model.onnx"))?)?;
        let decoder =
            Engine::builder().tie_caches().build(Model::open(models.join("decoder_model_merged.onnx"))?)?;
        Ok(Self {
            encoder: encoder.runner(),
            decoder: decoder.runner(),
            mel_bands: read_json::<Preprocessor>(folder, "preprocessor_config.json")?.feature_size,
            generation: read_json(folder, "generation_config.json")?,
            vocabulary: Vocabulary::new(read_json(folder, "vocab.json")?),
        })
    }

    /// What is said in one of a recording's windows. It takes the likeliest token at each step.
    pub fn transcribe(&mut self, window: &[f32]) -> Result<String> {
        if window.iter().all(|sample| sample.abs() < SILENCE) {
            return Ok(String::new());
        }
        let features = Tensor::from_slice(&[1, self.mel_bands, FRAMES], &log_mel(window, self.mel_bands))?;
        let heard = self.encoder.run([("input_features", &features)])?;
        let config = &self.generation;
        self.decoder.reset_state();
        let mut step = |token| predict(&mut self.decoder, &heard[0], token);

        // The prompt says which language is spoken, and the model's first prediction is just that.
        let mut scores = step(config.decoder_start_token_id)?;
        // The token for "no speech" comes just before this one.
        let seems_silent = scores[config.no_timestamps_token_id - 1].exp() > 0.6;
        let language = likeliest(&scores, config.lang_to_id.values().copied());
        let task = config.task_to_id.get("transcribe").copied();
        for token in [language, task, Some(config.no_timestamps_token_id)].into_iter().flatten() {
            scores = step(token)?;
        }

        let (mut tokens, mut total_score) = (Vec::new(), 0.0);
        while tokens.len() < MAX_TOKENS {
            let not_first = config.begin_suppress_tokens.iter().filter(|_| tokens.is_empty());
            for &token in config.suppress_tokens.iter().chain(not_first) {
                scores[token] = f32::NEG_INFINITY;
            }
            let token = likeliest(&scores, 0..=config.eos_token_id).unwrap_or(config.eos_token_id);
            total_score += scores[token];
            if token == config.eos_token_id {
                break;
            }
            tokens.push(token);
            scores = step(token)?;
        }
        // Whisper makes words up for noise, but is usually unsure of them.
        let is_unsure = total_score / ((tokens.len() + 1) as f32) < -1.0;
        Ok(if seems_silent && is_unsure { String::new() } else { self.vocabulary.text(&tokens) })
    }
}

/// Gives the decoder one more token, and returns the logarithm of each token's probability of coming next.
fn predict(decoder: &mut Runner, heard: &Tensor, token: usize) -> Result<Vec<f32>> {
    // The earlier tokens are in the cache, so only their number is needed.
    let (token, position) = ([token as i64], [decoder.state_length() as i64]);
    let has_cache = Tensor::from_bools(&[1], &[position != [0]])?;
    let mut inputs = vec![
        ("input_ids", TensorView::new(&[1, 1], &token)?),
        ("encoder_hidden_states", heard.view()),
        ("use_cache_branch", has_cache.view()),
    ];
    // Only some releases of Optimum export this input.
    if decoder.engine().inputs().iter().any(|input| input.name == "cache_position") {
        inputs.push(("cache_position", TensorView::new(&[1], &position)?));
    }
    let outputs = decoder.run(inputs)?;

    let logits = outputs["logits"].values::<f32>()?;
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    let log_sum = highest + logits.iter().map(|logit| (logit - highest).exp()).sum::<f32>().ln();
    Ok(logits.iter().map(|logit| logit - log_sum).collect())
}

fn likeliest(scores: &[f32], tokens: impl Iterator<Item = usize>) -> Option<usize> {
    tokens.max_by(|&a, &b| scores[a].total_cmp(&scores[b]))
}

fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<T> {
    let path = folder.join(name);
    let read = || -> Result<T> { Ok(serde_json::from_slice(&std::fs::read(&path)?)?) };
    read().map_err(|error| format!("{}: {error}", path.display()).into())
}
