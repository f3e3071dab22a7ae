//! The line of JSON that `run` prints for a photo, or for a window of a recording.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use inferrite::Tensor;
use inferrite_media::answer::Answer;
use inferrite_profiling::real_values;
use serde::Serialize;
use serde_json::{Value, json};

use super::NamedOutputs;
use crate::output::error_message;
use crate::recording::TimeSpan;

/// What was run, and then one of an answer, the outputs and an error.
#[derive(Default, Serialize)]
pub struct JsonLine<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    photo: Option<String>,
    #[serde(flatten)]
    window: Option<Window>,
    #[serde(flatten)]
    answer: Option<&'a Answer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<BTreeMap<&'a str, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize)]
struct Window {
    recording: String,
    /// In seconds, as is `end`.
    start: f64,
    end: f64,
}

impl<'a> JsonLine<'a> {
    pub fn about_photo(path: &Path) -> Self {
        Self { photo: Some(path.display().to_string()), ..Self::default() }
    }

    pub fn about_window(recording: &Path, TimeSpan { start, end }: TimeSpan) -> Self {
        Self {
            window: Some(Window { recording: recording.display().to_string(), start, end }),
            ..Self::default()
        }
    }

    /// The line with an answer, or with the outputs if there is none.
    pub fn with_result(self, answer: Option<&'a Answer>, outputs: &NamedOutputs<'a>) -> Result<String> {
        let values = || outputs.iter().map(|&(name, tensor)| (name, output_json(tensor))).collect();
        Self { answer, outputs: answer.is_none().then(values), ..self }.to_text()
    }

    pub fn with_error(self, error: &anyhow::Error) -> Result<String> {
        Self { error: Some(error_message(error)), ..self }.to_text()
    }

    fn to_text(&self) -> Result<String> {
        Ok(serde_json::to_string(self)? + "\n")
    }
}

/// A tensor's shape, and its values: integers as they are, and floats and quantized values as real numbers.
fn output_json(tensor: &Tensor) -> Value {
    let values = match tensor.view().to_i64s() {
        Ok(integers) if !tensor.info().is_real() => json!(integers),
        _ => real_values(&tensor.view()).collect(),
    };
    json!({ "shape": **tensor.info().shape(), "values": values })
}
