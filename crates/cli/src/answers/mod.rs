//! What `run` makes of a model's outputs: classes, objects or a mask where they are understood, or else the numbers.

mod json;
mod tables;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Once;

use anyhow::{Context, Result, anyhow};
use inferrite::{Model, Tensor};
use inferrite_media::answer::{self, Answer, Decoder};
use inferrite_media::frame::Placement;
use inferrite_media::labels::Labels;
pub use json::JsonLine;
pub use tables::{Timeline, tables};

use crate::options::ModelOptions;
use crate::output::{error_message, note};
use crate::staged_files::path_ending_in;

/// A run's outputs with their names, in the model's order.
pub type NamedOutputs<'a> = [(&'a str, &'a Tensor)];

// The doc comments of the fields are the text of `--help`.
#[derive(clap::Args)]
#[command(next_help_heading = "Answers")]
pub struct AnswerOptions {
    /// A file with the names of the classes, in place of the model's own: lines, CSV, JSON, YAML or .pbtxt
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// The most classes, objects or segments to show [default: 5 classes, or 1 for each window of a recording]
    #[arg(long, value_name = "K")]
    top: Option<NonZeroUsize>,
    /// The lowest score to show, from 0 to 1 [default: the model's own, or 0.5 for objects, or 0.25 for YOLO's]
    #[arg(long, value_name = "SCORE", value_parser = parse_score)]
    threshold: Option<f32>,
    /// Write the photo as a PNG file, with the boxes, the mask or the classes drawn on it
    #[arg(long, value_name = "FILE", value_parser = path_ending_in(&["png"]))]
    pub draw: Option<PathBuf>,
    /// Show the outputs' own numbers, and no classes, objects or mask
    #[arg(long, conflicts_with_all = ["labels", "top", "threshold", "draw"])]
    raw: bool,
    /// Print a line of JSON, as several photos get
    #[arg(long)]
    pub json: bool,
}

fn parse_score(text: &str) -> Result<f32> {
    Some(text.parse()?).filter(|score| (0.0..=1.0).contains(score)).context("expected a number from 0 to 1")
}

impl AnswerOptions {
    /// Whether an option says that the user expects an answer, so that giving none is an error.
    pub fn expect_answer(&self) -> bool {
        self.labels.is_some() || self.top.is_some() || self.threshold.is_some() || self.draw.is_some()
    }
}

/// Finds the answer in each run of a model.
pub struct Answers {
    /// `None` with `--raw`.
    decoder: Option<Decoder>,
    is_expected: bool,
    /// A fault in the model's own labels gets one note, however many runs there are.
    noted: Once,
}

impl Answers {
    /// `default_top` is the number of results to show if `--top` does not say, and the library's default does not suit.
    pub fn new(
        asked: &AnswerOptions,
        options: &ModelOptions,
        model: &Model,
        default_top: Option<usize>,
    ) -> Result<Self> {
        let is_expected = asked.expect_answer();
        let metadata = match (!asked.raw).then(|| options.metadata(model)) {
            None => return Ok(Self { decoder: None, is_expected, noted: Once::new() }),
            // Damaged metadata must not keep a model from running on tensors.
            Some(Err(error)) if !is_expected => {
                note(&format!("note: {}", error_message(&error)));
                return Ok(Self { decoder: None, is_expected, noted: Once::new() });
            }
            Some(metadata) => metadata?,
        };
        let read = |path: &PathBuf| Labels::read(path).with_context(|| path.display().to_string());
        let settings = answer::Options {
            labels: asked.labels.as_ref().map(read).transpose()?,
            top: asked.top.map(NonZeroUsize::get).or(default_top),
            threshold: asked.threshold,
        };
        Ok(Self { decoder: Some(Decoder::new(model, &metadata, settings)), is_expected, noted: Once::new() })
    }

    /// `None` if the outputs are to be shown as they are.
    pub fn find(&self, outputs: &NamedOutputs<'_>, placement: Option<Placement>) -> Result<Option<Answer>> {
        let Some(decoder) = &self.decoder else { return Ok(None) };
        match decoder.decode(outputs.iter().copied(), placement) {
            // Without labels, only the user knows whether a list or a grid of numbers holds scores for classes.
            Ok(Answer::Classes(_) | Answer::Mask(_)) if !self.is_expected && !decoder.has_labels() => {
                Ok(None)
            }
            Ok(answer) => Ok(Some(answer)),
            Err(answer::Error::NotUnderstood(_)) if !self.is_expected => Ok(None),
            Err(error) if !self.is_expected => {
                self.noted.call_once(|| note(&format!("note: {error}")));
                Ok(None)
            }
            Err(error @ answer::Error::NotUnderstood(_)) => {
                let shapes: Vec<_> =
                    outputs.iter().map(|(name, tensor)| format!("{name:?} {}", tensor.info())).collect();
                Err(anyhow!(
                    "{error}. They are {}; --labels may tell what they hold, --raw shows them and --output saves them",
                    shapes.join(", ")
                ))
            }
            Err(error) => Err(error.into()),
        }
    }
}
