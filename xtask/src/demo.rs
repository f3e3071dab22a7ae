//! Embeds sentences with all-MiniLM-L6-v2, and prints how alike they are.
//!
//! This is `cargo xtask demo`. The model and its vocabulary are downloaded on first use. Tokenizing is not an
//! inference engine's job, so a small WordPiece tokenizer is at the end of this file.

#![forbid(unsafe_code)]

use std::collections::{BTreeSet, HashMap};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use inferrite::{Engine, Model, Runner, TensorView};
use inferrite_hub::Hub;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const REPOSITORY: &str = "Xenova/all-MiniLM-L6-v2";

/// Longer sentences are cut to this many tokens, `[CLS]` and `[SEP]` included.
const MAX_TOKENS: usize = 256;

/// Used if the command line has none: two pairs that mean the same.
const SENTENCES: [&str; 4] = [
    "The cat is asleep on the sofa.",
    "A kitten naps on the couch.",
    "Shares fell sharply on Monday.",
    "The stock market started the week with losses.",
];

fn main() -> ExitCode {
    let Err(error) = compare_sentences() else { return ExitCode::SUCCESS };
    // Inferrite's messages include their causes. Returning the error from `main` would list those again.
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn compare_sentences() -> Result<()> {
    let mut sentences: Vec<_> = std::env::args().skip(1).collect();
    if sentences.is_empty() {
        sentences = SENTENCES.map(Into::into).into();
    }
    let hub = Hub::from_env()?;
    let vocabulary = std::fs::read_to_string(hub.fetch(&format!("{REPOSITORY}/vocab.txt"))?)?;
    let vocabulary: Vocabulary = vocabulary.lines().zip(0..).collect();
    let path = hub.fetch(&format!("{REPOSITORY}/onnx/model.onnx"))?;

    let start = Instant::now();
    let engine = Engine::builder().build(Model::open(path)?)?;
    let mut runner = engine.runner();
    let tokens: Vec<_> =
        sentences.iter().map(|sentence| tokenize(sentence, &vocabulary)).collect::<Result<_>>()?;
    let mut embed_all = || tokens.iter().map(|tokens| embed(&mut runner, tokens)).collect::<Result<Vec<_>>>();
    // The first pass makes a plan for each sentence length, so it is the second that is timed.
    embed_all()?;
    let first = start.elapsed();
    let embeddings = embed_all()?;
    let each = (start.elapsed() - first) / sentences.len() as u32;

    println!("Cosine similarity, by {REPOSITORY}:\n");
    println!("  {}", (1..=sentences.len()).map(|number| format!("{number:6}")).collect::<String>());
    for (index, (sentence, a)) in sentences.iter().zip(&embeddings).enumerate() {
        let row: String = embeddings.iter().map(|b| format!("{:6.2}", dot(a, b))).collect();
        println!("{:2}{row}   {sentence}", index + 1);
    }

    let workloads = runner.describe(SentenceInputs::new(&tokens[0]).named()?)?.workloads;
    let backends: BTreeSet<_> = workloads.iter().map(|workload| &*workload.backend).collect();
    let busiest =
        workloads.iter().max_by_key(|workload| workload.flops).context("the model has no layers")?;
    println!(
        "\nBackend: {} ({}); threads: {}\nTime: {each:.2?} a sentence, after {first:.0?} to load the model and run it first",
        Vec::from_iter(backends).join(" and "),
        busiest.record.instruction_set,
        engine.threads(),
    );
    Ok(())
}

/// The model's inputs for one sentence.
struct SentenceInputs {
    input_ids: Vec<i64>,
    attention_mask: Vec<i64>,
    token_type_ids: Vec<i64>,
}

impl SentenceInputs {
    fn new(tokens: &[i64]) -> Self {
        Self {
            input_ids: tokens.to_vec(),
            attention_mask: vec![1; tokens.len()],
            token_type_ids: vec![0; tokens.len()],
        }
    }

    /// The inputs as a batch of one, by their names in the model.
    fn named(&self) -> Result<Vec<(&str, TensorView<'_>)>> {
        let shape = [1, self.input_ids.len()];
        Ok(vec![
            ("input_ids", TensorView::new(&shape, &self.input_ids)?),
            ("attention_mask", TensorView::new(&shape, &self.attention_mask)?),
            ("token_type_ids", TensorView::new(&shape, &self.token_type_ids)?),
        ])
    }
}

/// The mean of the tokens' vectors, scaled to length one.
fn embed(runner: &mut Runner, tokens: &[i64]) -> Result<Vec<f32>> {
    let outputs = runner.run(SentenceInputs::new(tokens).named()?)?;
    let vectors = outputs[0].values::<f32>()?;
    let width = vectors.len() / tokens.len();
    let sum: Vec<f32> = (0..width).map(|column| vectors[column..].iter().step_by(width).sum()).collect();
    let length = dot(&sum, &sum).sqrt();
    Ok(sum.iter().map(|value| value / length).collect())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Each token's number. A piece that continues a word starts with `##`.
type Vocabulary<'a> = HashMap<&'a str, i64>;

/// BERT's uncased WordPiece, for scripts that put spaces between words.
fn tokenize(sentence: &str, vocabulary: &Vocabulary<'_>) -> Result<Vec<i64>> {
    let special =
        |token| vocabulary.get(token).copied().with_context(|| format!("the vocabulary lacks {token}"));
    let unknown = special("[UNK]")?;
    let mut tokens = vec![special("[CLS]")?];
    // Accents are dropped, and each punctuation mark becomes a word of its own.
    let spaced = |c: char| if c.is_alphanumeric() { c.to_string() } else { format!(" {c} ") };
    let text: String = sentence.to_lowercase().nfd().filter(|&c| !is_combining_mark(c)).map(spaced).collect();
    tokens.extend(text.split_whitespace().flat_map(|word| pieces(word, vocabulary).unwrap_or(vec![unknown])));
    tokens.truncate(MAX_TOKENS - 1);
    tokens.push(special("[SEP]")?);
    Ok(tokens)
}

/// Takes the longest known piece off the front of a word until none of it is left.
fn pieces(mut word: &str, vocabulary: &Vocabulary<'_>) -> Option<Vec<i64>> {
    let mut found = Vec::new();
    while !word.is_empty() {
        let mark = if found.is_empty() { "" } else { "##" };
        let known = |end: usize| Some((*vocabulary.get(&*format!("{mark}{}", word.get(..end)?))?, end));
        let (token, end) = (1..=word.len()).rev().find_map(known)?;
        found.push(token);
        word = &word[end..];
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_split_into_their_longest_pieces() -> Result<()> {
        let vocabulary =
            ["[UNK]", "[CLS]", "[SEP]", "na", "nap", "##s", "cafe", "."].into_iter().zip(0..).collect();
        assert_eq!(tokenize("Naps  CAFÉ. napx", &vocabulary)?, [1, 4, 5, 6, 7, 0, 2]);
        Ok(())
    }
}
