//! What a model's file says of itself.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr::null;

use inferrite::{ErrorKind, Model, Port};
use inferrite_media::labels::Labels;
use inferrite_media::metadata::{Content, Metadata, Normalization, TensorMetadata};

use super::failure;
use crate::engine::Origin;
use crate::pointers::{create_handle, free_handle, item_at, required, text};
use crate::status::{Result, c_string, guard};
use crate::{InferriteEngine, InferriteStatus};

/// What a model's file says of itself. Any number of threads may use it at once.
///
/// It numbers inputs and outputs as its engine does. The strings and arrays that it gives are valid as long as it is.
pub struct InferriteMetadata {
    json: CString,
    properties: BTreeMap<String, CString>,
    inputs: Vec<Input>,
    /// The labels of each output that has its own.
    output_labels: Vec<Option<Names>>,
    /// Those for the other outputs.
    model_labels: Option<Names>,
}

/// Names of classes, by their numbers.
type Names = BTreeMap<usize, CString>;

struct Input {
    content: Option<Content>,
    /// Its two lists are equally long, and empty if the file has none.
    normalization: Normalization,
}

/// How a pixel, from 0 to 255, becomes the real number that a model takes: `(pixel - mean) / std`.
#[repr(C)]
pub struct InferriteNormalization {
    /// The length of both arrays: 0 if the file does not say, and otherwise 1 or the number of channels.
    pub count: usize,
    /// What is subtracted.
    pub mean: *const f64,
    /// The standard deviation, which the difference is divided by.
    pub std: *const f64,
}

/// The waveform that an input takes. Both numbers are 0 if the file does not say that it takes one.
#[repr(C)]
pub struct InferriteAudio {
    /// Samples a second, in each channel.
    pub sample_rate: u32,
    /// The channels, which are interleaved.
    pub channels: u32,
}

/// Reads the metadata of an engine's model. A file that has none gives no error.
///
/// Damaged metadata fails here with INFERRITE_STATUS_MODEL, and does not keep the engine from running.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_metadata_read(
    engine: Option<&InferriteEngine>,
    metadata: Option<&mut MaybeUninit<Option<Box<InferriteMetadata>>>>,
) -> InferriteStatus {
    create_handle(metadata, || {
        let engine = required(engine, "engine")?;
        let model = engine.origin.signature_model()?;
        let mut metadata = read(&model)?;
        metadata.inputs = untied(metadata.inputs, model.inputs(), engine.engine.inputs());
        metadata.outputs = untied(metadata.outputs, model.outputs(), engine.engine.graph().outputs());
        InferriteMetadata::new(metadata)
    })
}

/// Frees metadata, unless it is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_metadata_free(metadata: Option<Box<InferriteMetadata>>) {
    free_handle(metadata);
}

/// All of the metadata, as a JSON object.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_metadata_json(metadata: Option<&InferriteMetadata>) -> *const c_char {
    metadata.map_or(null(), |metadata| metadata.json.as_ptr())
}

/// The value that ONNX's `metadata_props`, or Ultralytics' file in a TFLite model, has for a key. NULL if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn inferrite_metadata_property(
    metadata: Option<&InferriteMetadata>,
    key: *const c_char,
) -> *const c_char {
    // SAFETY: the caller keeps the crate's pointer rules.
    let key = unsafe { text(key, "key") }.ok().flatten();
    or_null(metadata.zip(key).and_then(|(metadata, key)| metadata.properties.get(key)))
}

/// Says how an input's pixels are scaled.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_metadata_normalization(
    metadata: Option<&InferriteMetadata>,
    input: usize,
    normalization: Option<&mut MaybeUninit<InferriteNormalization>>,
) -> InferriteStatus {
    guard(|| {
        let Normalization { mean, std } =
            &item_at(&required(metadata, "metadata")?.inputs, input, "input")?.normalization;
        let start = |values: &[f64]| values.first().map_or(null(), |_| values.as_ptr());
        let found = InferriteNormalization { count: mean.len(), mean: start(mean), std: start(std) };
        required(normalization, "normalization")?.write(found);
        Ok(())
    })
}

/// Says which waveform an input takes.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_metadata_audio(
    metadata: Option<&InferriteMetadata>,
    input: usize,
    audio: Option<&mut MaybeUninit<InferriteAudio>>,
) -> InferriteStatus {
    guard(|| {
        let found = match item_at(&required(metadata, "metadata")?.inputs, input, "input")?.content {
            Some(Content::Audio { sample_rate, channels }) => InferriteAudio { sample_rate, channels },
            _ => InferriteAudio { sample_rate: 0, channels: 0 },
        };
        required(audio, "audio")?.write(found);
        Ok(())
    })
}

/// One more than the highest class of an output that has a name, or 0 if none has.
///
/// An output without labels of its own has the model's, such as Ultralytics' `names`.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_metadata_label_count(
    metadata: Option<&InferriteMetadata>,
    output: usize,
) -> usize {
    let highest = metadata.and_then(|metadata| metadata.labels(output)?.last_key_value());
    highest.map_or(0, |(class, _)| class + 1)
}

/// The name of a class of an output, or NULL if it has none.
#[unsafe(no_mangle)]
pub extern "C" fn inferrite_metadata_label(
    metadata: Option<&InferriteMetadata>,
    output: usize,
    class_number: usize,
) -> *const c_char {
    or_null(metadata.and_then(|metadata| metadata.labels(output)?.get(&class_number)))
}

impl InferriteMetadata {
    fn new(metadata: Metadata) -> Result<Self> {
        let json = serde_json::to_string(&metadata).map_err(|error| failure(ErrorKind::Internal, error))?;
        let names = |labels: Labels| labels.iter().map(|(class, name)| (class, c_string(name))).collect();
        Ok(Self {
            json: c_string(&json),
            properties: metadata.properties.into_iter().map(|(key, value)| (key, c_string(&value))).collect(),
            inputs: metadata.inputs.into_iter().map(Input::new).collect(),
            output_labels: metadata.outputs.into_iter().map(|output| output.labels.map(names)).collect(),
            model_labels: metadata.labels.map(names),
        })
    }

    fn labels(&self, output: usize) -> Option<&Names> {
        self.output_labels.get(output)?.as_ref().or(self.model_labels.as_ref())
    }
}

impl Input {
    fn new(input: TensorMetadata) -> Self {
        let (mean, std) = input.normalization.map(|it| (it.mean, it.std)).unwrap_or_default();
        // Either may have one number for all channels, where the other has one for each.
        let count = mean.len().max(std.len());
        let (mean, std) = mean.iter().cycle().zip(std.iter().cycle()).take(count).unzip();
        Self { content: input.content, normalization: Normalization { mean, std } }
    }
}

impl Origin {
    /// The model, with the inputs and outputs of the handle's signature.
    pub(super) fn signature_model(&self) -> Result<Model> {
        Ok(self.model.signature(self.other_signature.as_deref())?)
    }
}

pub(super) fn read(model: &Model) -> Result<Metadata> {
    Metadata::of(model).map_err(|error| failure(error.kind(), error))
}

/// The entries for the ports that an engine has. Those that it ties have become states.
fn untied(entries: Vec<TensorMetadata>, of_model: &[Port], of_engine: &[Port]) -> Vec<TensorMetadata> {
    let mut remaining = of_engine.iter().peekable();
    let mut is_kept = |port: &Port| remaining.next_if(|kept| kept.name == port.name).is_some();
    entries.into_iter().zip(of_model).filter_map(|(entry, port)| is_kept(port).then_some(entry)).collect()
}

fn or_null(text: Option<&CString>) -> *const c_char {
    text.map_or(null(), |text| text.as_ptr())
}
