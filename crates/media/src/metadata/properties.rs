//! Metadata that is keys and values: ONNX's `metadata_props`, and the file that Ultralytics packs into a TFLite model.

use inferrite::{Dim, Model, Port, RawMetadata};
use serde_json::Value;

use super::source::{Budget, PackedFiles};
use super::{ColorSpace, Content, Error, Metadata, Normalization};
use crate::labels::{self, Labels, document};
use crate::spectrogram::{has_frames_and_bands, is_named_as_features};

/// What Ultralytics' releases have called their file, from the newest to YOLOv5's. They hold JSON, YAML or Python.
pub const ULTRALYTICS_FILES: [&str; 4] = ["metadata.json", "metadata.yaml", "temp_meta.txt", "meta.txt"];

impl Metadata {
    pub(super) fn read_onnx(&mut self, mut raw: RawMetadata, budget: &mut Budget) -> Result<(), Error> {
        let mut text = |range| {
            budget.read(&mut raw.file, range).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        self.description = filled(&text(&raw.doc_string)?);
        self.producer = filled(&format!("{} {}", text(&raw.producer_name)?, text(&raw.producer_version)?));
        for (key, value) in &raw.entries {
            self.properties.insert(key.clone(), text(value)?);
        }
        Ok(())
    }

    pub(super) fn read_ultralytics_file(
        &mut self,
        files: &mut PackedFiles,
        budget: &mut Budget,
    ) -> Result<(), Error> {
        let is_packed = |name: &&str| files.names.iter().any(|packed| packed == name);
        let Some(name) = ULTRALYTICS_FILES.into_iter().find(is_packed) else { return Ok(()) };
        let tree = labels::decode(&files.read_lines(name, budget)?)
            .map_err(|error| error.to_string())
            .and_then(|text| {
                if name.ends_with(".yaml") {
                    document::from_yaml(&text)
                } else {
                    document::from_literal(&text)
                }
            });
        // Others may use these names for files of their own, so this is no error.
        match tree {
            Ok(Value::Object(entries)) => {
                self.properties =
                    entries.iter().map(|(key, value)| (key.clone(), document::to_text(value))).collect();
            }
            Ok(_) => self.notes.push(format!("{name} is not read: it has no keys and values")),
            Err(reason) => self.notes.push(format!("{name} is not read: {reason}")),
        }
        Ok(())
    }

    /// Fills in what the properties say and nothing else has.
    pub(super) fn interpret_properties(&mut self, model: &Model, budget: &mut Budget) -> Result<(), Error> {
        // The keys that start with `model_` are ONNX's own.
        self.name = self.name.take().or_else(|| self.property(&["model_name", "name"]));
        self.description = self.property(&["description"]).or(self.description.take());
        self.version = self.version.take().or_else(|| self.property(&["model_version", "version"]));
        self.author = self.author.take().or_else(|| self.property(&["model_author", "author"]));
        self.license = self.license.take().or_else(|| self.property(&["model_license", "license"]));

        // YOLOv5 writes only these two. Its classifiers, whose output is a matrix, take other pixels than the rest.
        let is_matrix = |port: &Port| rank(port) == Some(2);
        self.is_yolov5 =
            self.properties.keys().eq(["names", "stride"]) && !model.outputs().iter().all(is_matrix);

        if let Some(names) = self.properties.get("names") {
            match read_names(names) {
                Ok(labels) => {
                    budget.charge_labels(&labels)?;
                    self.labels = Some(labels);
                }
                Err(cause) if self.is_ultralytics() => {
                    return Err(Error::Labels { name: "names".into(), cause });
                }
                Err(cause) => {
                    self.notes.push(format!("the property \"names\" is not taken for labels: {cause}"))
                }
            }
        }
        self.describe_pictures(model);
        self.describe_waveform(model);
        Ok(())
    }

    /// The value of the first of these keys that has one. ONNX wants keys to be compared without their case.
    fn property(&self, keys: &[&str]) -> Option<String> {
        let find = |wanted: &&str| self.properties.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted));
        keys.iter().filter_map(find).find_map(|(_, value)| filled(value))
    }

    /// Applies ONNX's image metadata, or Ultralytics' convention, to each input that has the rank of a picture.
    fn describe_pictures(&mut self, model: &Model) {
        let lowercase = |key| self.property(&[key]).unwrap_or_default().to_lowercase();
        let color_space = match &*lowercase("Image.BitmapPixelFormat") {
            "gray8" => Some(ColorSpace::Gray),
            "rgb8" => Some(ColorSpace::Rgb),
            "bgr8" => Some(ColorSpace::Bgr),
            "rgba8" => Some(ColorSpace::Rgba),
            "bgra8" => Some(ColorSpace::Bgra),
            _ => None,
        };
        let normalization = match &*lowercase("Image.NominalPixelRange") {
            "nominalrange_0_255" => Some(onto_range(0.0, 255.0)),
            "nominalrange_16_235" => Some(onto_range(16.0, 235.0)),
            "normalized_0_1" => Some(onto_range(0.0, 1.0)),
            "normalized_1_1" => Some(onto_range(-1.0, 1.0)),
            _ => self.is_ultralytics().then(|| onto_range(0.0, 1.0)),
        };
        if color_space.is_none() && normalization.is_none() {
            return;
        }
        for (input, port) in
            self.inputs.iter_mut().zip(model.inputs()).filter(|(_, port)| rank(port) == Some(4))
        {
            input.content.get_or_insert(Content::Image);
            input.color_space = input.color_space.or(color_space);
            if input.normalization.is_none() && holds_real_numbers(port) {
                input.normalization = normalization.clone();
            }
        }
    }

    /// Applies `sample_rate` to the first input, if that can be a waveform. Models that take a spectrogram or a
    /// text have this key too, for the sound that those come from or become.
    fn describe_waveform(&mut self, model: &Model) {
        let rate = self.property(&["sample_rate", "sampling_rate"]);
        let rate = rate.and_then(|rate| rate.strip_suffix(".0").unwrap_or(&rate).parse().ok());
        let (Some(sample_rate @ 1..), Some(port)) = (rate, model.inputs().first()) else { return };
        let is_waveform = match port.dims.as_deref() {
            Some([_, Dim::Fixed(1), _] | [_, _, Dim::Fixed(1)] | [_, _] | [_]) | None => {
                holds_real_numbers(port)
            }
            Some(_) => false,
        };
        let has_bands = port.dims.as_deref().is_some_and(|dims| has_frames_and_bands(dims, 2));
        if is_waveform && !has_bands && !is_named_as_features(port) {
            self.inputs[0].content.get_or_insert(Content::Audio { sample_rate, channels: 1 });
        }
    }
}

/// Reads Ultralytics' `names`: a Python dict or list in ONNX, and JSON if it came from a packed file.
fn read_names(text: &str) -> Result<Labels, labels::Error> {
    const FORM: &str = "JSON or a Python literal";
    if text.len() > labels::MAX_BYTES {
        return Err(labels::Error::TooLarge);
    }
    let names =
        document::from_literal(text).map_err(|reason| labels::Error::Malformed { form: FORM, reason })?;
    Labels::from_tree(&Value::from_iter([("names", names)]), FORM)
}

/// What takes pixels from 0 to 255 onto a range.
fn onto_range(lowest: f64, highest: f64) -> Normalization {
    let std = 255.0 / (highest - lowest);
    // Subtracting from zero, unlike negating, does not give -0.
    Normalization { mean: vec![0.0 - lowest * std], std: vec![std] }
}

fn rank(port: &Port) -> Option<usize> {
    port.dims.as_ref().map(Vec::len)
}

/// Whether a tensor has floats, or integers that stand for them.
fn holds_real_numbers(port: &Port) -> bool {
    port.element.as_ref().is_none_or(|element| element.dtype.is_float() || element.quantization.is_some())
}

/// A text without the space around it, unless that leaves nothing.
pub fn filled(text: &str) -> Option<String> {
    Some(text.trim()).filter(|text| !text.is_empty()).map(String::from)
}
