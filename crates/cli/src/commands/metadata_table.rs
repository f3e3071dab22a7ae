//! What `inspect` shows of a model's metadata. Its JSON has all of it, and this only what fits a screen.

use inferrite::{Model, Port};
use inferrite_media::labels::Labels;
use inferrite_media::metadata::{Content, Metadata, TensorMetadata};
use inferrite_profiling::Table;

/// The most characters of a value that are shown.
const MAX_VALUE_CHARS: usize = 120;
/// The most rows of one kind that are shown.
const MAX_ROWS: usize = 24;
/// How many labels are shown as a sample.
const SAMPLE_LABELS: usize = 3;

/// A table and an empty line, or nothing if the file says nothing.
pub fn text(metadata: &Metadata, model: &Model) -> String {
    let general = [
        ("name", metadata.name.clone()),
        ("description", metadata.description.clone()),
        ("version", metadata.version.clone()),
        ("author", metadata.author.clone()),
        ("license", metadata.license.clone()),
        ("producer", metadata.producer.clone()),
        ("labels", metadata.labels.as_ref().map(sample)),
        ("files", Some(metadata.files.join(", "))),
        ("not read", Some(metadata.custom_entries.join(", "))),
    ];
    let is_shown = |key: &str, value: &str| {
        (key == "names" && metadata.labels.is_some())
            || general
                .iter()
                .any(|(name, shown)| key.ends_with(name) && shown.as_deref() == Some(value.trim()))
    };
    let properties = metadata.properties.iter().filter(|(key, value)| !is_shown(key, value));
    let groups: [Vec<(String, String)>; 4] = [
        general.iter().filter_map(|(name, value)| Some((name.to_string(), value.clone()?))).collect(),
        tensor_rows("input", model.inputs(), &metadata.inputs),
        tensor_rows("output", model.outputs(), &metadata.outputs),
        properties.map(|(key, value)| (key.clone(), value.clone())).collect(),
    ];

    let mut table = Table::new(&["metadata", ""]);
    let mut is_empty = true;
    for mut rows in groups {
        rows.retain(|(_, value)| !value.is_empty());
        is_empty &= rows.is_empty();
        rows.iter().take(MAX_ROWS).for_each(|(key, value)| table.row([shortened(key), shortened(value)]));
        if rows.len() > MAX_ROWS {
            table.row(["…", &format!("and {} more, which --json shows", rows.len() - MAX_ROWS)]);
        }
    }
    if is_empty { String::new() } else { format!("{table}\n") }
}

fn tensor_rows(role: &str, ports: &[Port], tensors: &[TensorMetadata]) -> Vec<(String, String)> {
    ports
        .iter()
        .zip(tensors)
        .map(|(port, tensor)| (format!("{role} {}", port.name), summary(tensor)))
        .collect()
}

/// Such as `image: RGB picture, (pixel - 127.5) / 127.5`.
fn summary(tensor: &TensorMetadata) -> String {
    let content = tensor.content.as_ref().and_then(|content| match (content, tensor.color_space) {
        (Content::Image, Some(colors)) => Some(format!("{} picture", format!("{colors:?}").to_uppercase())),
        (Content::Image, None) => Some("picture".into()),
        (Content::Audio { sample_rate, channels: 1 }, _) => Some(format!("{sample_rate} Hz, mono")),
        (Content::Audio { sample_rate, channels }, _) => {
            Some(format!("{sample_rate} Hz, {channels} channels"))
        }
        (Content::Boxes, _) => Some("boxes".into()),
        _ => None,
    });
    let facts = [
        content,
        tensor
            .normalization
            .as_ref()
            .map(|by| format!("(pixel - {}) / {}", numbers(&by.mean), numbers(&by.std))),
        tensor.score_calibration.as_ref().map(|_| "with a calibration".into()),
        tensor.score_threshold.map(|threshold| format!("threshold {threshold}")),
        tensor.labels.as_ref().map(sample),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    match &tensor.name {
        Some(name) if facts.is_empty() => name.clone(),
        Some(name) => format!("{name}: {}", facts.join(", ")),
        None => facts.join(", "),
    }
}

fn numbers(numbers: &[f64]) -> String {
    if let [only] = numbers { only.to_string() } else { format!("{numbers:?}") }
}

/// Such as `90 labels: "person", "bicycle", "car", …`.
fn sample(labels: &Labels) -> String {
    let names: Vec<_> = labels.iter().take(SAMPLE_LABELS).map(|(_, name)| format!("\"{name}\"")).collect();
    let plural = if labels.len() == 1 { "" } else { "s" };
    let more = if labels.len() > SAMPLE_LABELS { ", …" } else { "" };
    format!("{} label{plural}: {}{more}", labels.len(), names.join(", "))
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
