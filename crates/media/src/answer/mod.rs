//! From a model's outputs to classes, objects or a mask.
//!
//! A [`Decoder`] goes by evidence: the layers that a model ends in, its metadata, and whether labels fit an output.
//! Where that does not tell what the outputs mean, it fails with [`Error::NotUnderstood`], and does not guess.

// `ssd` and `yolo` each recognise a family of detectors, and leave what they share to `objects`. Only what no detector
// claims goes on to `mask`, and then to `classes`. `endings` reads the graph for all of them.

mod classes;
mod endings;
mod mask;
mod objects;
mod ssd;
mod yolo;

use std::collections::BTreeMap;

pub use classes::Class;
use endings::Endings;
use inferrite::{Format, Model, Tensor};
use inferrite_profiling::real_values;
pub use mask::{Mask, Segment};
pub use objects::{Bounds, Object};
use serde::Serialize;

use crate::frame::{self, Placement, Resize, Size};
use crate::labels::{self, Labels};
use crate::metadata::Metadata;

/// What a model has found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub enum Answer {
    /// A classifier's best classes: for each list of scores in turn, the best first.
    #[serde(rename = "top")]
    Classes(Vec<Class>),
    /// A detector's objects, the best first.
    #[serde(rename = "objects")]
    Objects(Vec<Object>),
    /// A segmenter's class for each part of the picture.
    #[serde(rename = "segments")]
    Mask(Mask),
}

/// What an answer holds. Whatever is left open comes from the model.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The names of the classes, in place of the model's own.
    pub labels: Option<Labels>,
    /// The most classes, objects or segments. The default is five classes, and all of the others.
    pub top: Option<usize>,
    /// The lowest score of a class or an object, or of the foreground in a mask with one channel.
    pub threshold: Option<f32>,
}

/// Why outputs give no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing tells what the outputs mean. The text says what is missing.
    #[error("the outputs are not understood: {0}")]
    NotUnderstood(String),
    /// The labels are not for the classes of an output.
    #[error("the labels do not fit output {output:?}: {cause}")]
    Labels {
        /// The output's name.
        output: String,
        /// How they differ.
        cause: labels::Error,
    },
    /// The tensors are not one for each of the model's outputs.
    #[error("the model has {expected} outputs, but {found} are given")]
    #[expect(missing_docs, reason = "the message explains them")]
    OutputCount { expected: usize, found: usize },
}

/// Reads the outputs of one model's runs.
#[derive(Clone, Debug)]
pub struct Decoder {
    metadata: Metadata,
    options: Options,
    endings: Endings,
    /// Stands in for a frame's placement when the picture was given as a tensor.
    whole_input: Option<Placement>,
    /// Whether the model's format usually has channels last.
    has_channels_last: bool,
}

impl Decoder {
    /// A decoder for a model, whose file has said this of itself.
    pub fn new(model: &Model, metadata: &Metadata, options: Options) -> Self {
        let whole_input = model.inputs().iter().find_map(frame::fixed_picture_size);
        let whole_input = whole_input.map(|size| Placement::new(size, size, Resize::Stretch));
        Self {
            metadata: metadata.clone(),
            options,
            endings: Endings::of(model.graph()),
            whole_input,
            has_channels_last: model.format() == Some(Format::Tflite),
        }
    }

    /// The answer in a run's outputs, which are in the model's order, as `Outputs::iter` gives them.
    ///
    /// With the `placement` of the frame that was run, positions are in that frame's pixels. Without, they are in the
    /// input's, which must then have a fixed size.
    pub fn decode<'a>(
        &self,
        outputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
        placement: Option<Placement>,
    ) -> Result<Answer, Error> {
        let numbered = outputs.into_iter().enumerate();
        let outputs: Vec<_> =
            numbered.map(|(index, (name, tensor))| Output { index, name, tensor }).collect();
        let expected = self.endings.output_count();
        if outputs.len() != expected {
            return Err(Error::OutputCount { expected, found: outputs.len() });
        }
        if let Some(placement) = placement.or(self.whole_input) {
            if let Some(objects) = ssd::decode(self, &outputs, placement)? {
                return Ok(Answer::Objects(objects));
            }
            if let Some(objects) = yolo::decode(self, &outputs, placement)? {
                return Ok(Answer::Objects(objects));
            }
            if let Some(mask) = mask::decode(self, &outputs, placement)? {
                return Ok(Answer::Mask(mask));
            }
        }
        classes::decode(self, &outputs, placement.is_some()).map(Answer::Classes)
    }

    /// Whether there are names for any classes, from the options or from the model.
    pub fn has_labels(&self) -> bool {
        let mut of_outputs = self.metadata.outputs.iter().map(|output| &output.labels);
        self.options.labels.is_some() || self.metadata.labels.is_some() || of_outputs.any(Option::is_some)
    }

    fn property(&self, key: &str) -> Option<&str> {
        self.metadata.properties.get(key).map(String::as_str)
    }

    /// The labels that may be for an output.
    fn labels(&self, output: &Output<'_>) -> Option<&Labels> {
        let own = self.metadata.outputs.get(output.index).and_then(|about| about.labels.as_ref());
        self.options.labels.as_ref().or(own).or(self.metadata.labels.as_ref())
    }

    /// The names of an output's classes, if it has labels. It is an error if they are for another number of classes.
    fn names(&self, output: &Output<'_>, classes: usize) -> Result<Option<Names<'_>>, Error> {
        let names = self.labels(output).map(|labels| labels.for_classes(classes)).transpose();
        names.map_err(|cause| Error::Labels { output: output.name.into(), cause })
    }

    /// A class's score in an output, after any calibration that the model's file asks for.
    fn calibrated(&self, output: &Output<'_>, class: usize, score: f32) -> f32 {
        let calibration =
            self.metadata.outputs.get(output.index).and_then(|about| about.score_calibration.as_ref());
        calibration.map_or(score, |calibration| calibration.apply(class, score))
    }

    /// The lowest score that counts in an output, if the options or the model give one.
    fn threshold(&self, output: &Output<'_>) -> Option<f32> {
        self.options.threshold.or(self.metadata.outputs.get(output.index)?.score_threshold)
    }
}

/// The names of classes, by their numbers in an output.
type Names<'a> = BTreeMap<usize, &'a str>;

fn name_of(class: usize, names: Option<&Names<'_>>) -> Option<String> {
    Some((*names?.get(&class)?).into())
}

/// One output of a run.
#[derive(Clone, Copy)]
struct Output<'a> {
    /// Its position among the model's outputs.
    index: usize,
    name: &'a str,
    tensor: &'a Tensor,
}

impl Output<'_> {
    fn dims(&self) -> &[usize] {
        self.tensor.info().shape()
    }

    /// Its elements, with any quantization undone.
    fn reals(&self) -> Vec<f32> {
        match self.tensor.values::<f32>() {
            Ok(floats) => floats.to_vec(),
            Err(_) => real_values(&self.tensor.view()).map(|value| value as f32).collect(),
        }
    }
}

/// The width and the height.
fn sides(Size { width, height }: Size) -> [f32; 2] {
    [width as f32, height as f32]
}

/// The class that a number stands for. Detectors give theirs as floats.
fn as_class(number: f32) -> Option<usize> {
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}

/// Whether a number could be a probability. Quantization can take one a little beyond 0 or 1.
fn is_probability(number: f32) -> bool {
    (-0.02..=1.02).contains(&number)
}

/// The position of the highest score, and that score. Of equal ones it is the first, and it is NaN only if all are.
fn highest(scores: impl Iterator<Item = f32>) -> Option<(usize, f32)> {
    scores.enumerate().reduce(|best, next| if next.1 > best.1 || best.1.is_nan() { next } else { best })
}
