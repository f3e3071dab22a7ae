//! Writes models with metadata, and archives. The numbers of fields are those of the formats' own schemas.

#[path = "../../../tflite/tests/models/writer.rs"]
mod writer;

use std::io::{Cursor, Write};

pub use writer::Field;
use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

pub type Files<'a> = &'a [(&'a str, &'a [u8])];

// The kinds of associated files.
pub const AXIS_LABELS: u8 = 2;
pub const VALUE_LABELS: u8 = 3;
pub const CALIBRATION: u8 = 4;

pub fn zip(files: Files, method: CompressionMethod) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in files {
        archive.start_file(*name, SimpleFileOptions::default().compression_method(method)).unwrap();
        archive.write_all(contents).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn stored(files: Files) -> Vec<u8> {
    zip(files, CompressionMethod::Stored)
}

/// A model of two subgraphs, whose inputs `a` and `b` are also their outputs. The signature `swapped` is for the
/// second, and lists `b` first.
pub fn tflite(metadata: Option<&Field>, files: Files) -> Vec<u8> {
    let tensor = |name| Field::table([(0, Field::ints(&[1, 2, 2, 3])), (3, Field::bytes(name))]);
    let tensors = Field::Tables(vec![tensor("a"), tensor("b")]);
    let subgraph = Field::table([(0, tensors), (1, Field::ints(&[0, 1])), (2, Field::ints(&[0, 1]))]);
    let named = |name, index: u8| Field::table([(0, Field::bytes(name)), (1, Field::int(index))]);
    let swapped = Field::Tables(vec![named("b", 1), named("a", 0)]);
    let signature =
        Field::table([(0, swapped.clone()), (1, swapped), (2, Field::bytes("swapped")), (4, Field::int(1))]);

    let mut entry = metadata.map(Field::file).unwrap_or_default();
    if let Some(identifier) = entry.get_mut(4..8) {
        identifier.copy_from_slice(b"M001");
    }
    let model = Field::table([
        (0, Field::int(3)),
        (2, Field::Tables(vec![subgraph.clone(), subgraph])),
        (4, Field::Tables(vec![Field::table([]), Field::table([(0, Field::bytes(entry))])])),
        (6, Field::Tables(vec![named("min_runtime_version", 0), named("TFLITE_METADATA", 1)])),
        (7, Field::Tables(vec![signature])),
    ]);
    [model.file(), if files.is_empty() { Vec::new() } else { stored(files) }].concat()
}

/// Metadata that describes the first subgraph's inputs and outputs.
pub fn describing(inputs: Vec<Field>, outputs: Vec<Field>) -> Field {
    let subgraph = Field::table([(2, Field::Tables(inputs)), (3, Field::Tables(outputs))]);
    Field::table([(3, Field::Tables(vec![subgraph]))])
}

/// The description of a tensor that has only associated files, each with its name, kind and locale.
pub fn with_files(files: &[(&str, u8, &str)]) -> Field {
    let file = |&(name, kind, locale): &(&str, u8, &str)| {
        Field::table([(0, Field::bytes(name)), (2, Field::int(kind)), (3, Field::bytes(locale))])
    };
    Field::table([(6, Field::Tables(files.iter().map(file).collect()))])
}

/// A table whose first field is a union: a `Content` or a `ProcessUnit`.
pub fn variant<const N: usize>(tag: u8, fields: [Field; N]) -> Field {
    Field::table([(0, Field::int(tag)), (1, Field::Table(fields.into()))])
}

pub fn floats(numbers: &[f32]) -> Field {
    Field::list(numbers, f32::to_le_bytes)
}

/// A model with every kind of metadata that is read.
pub fn fully_described() -> Vec<u8> {
    let float = |number: f32| Field::Scalar(number.to_bits().into());
    let image = Field::table([
        (0, Field::bytes("image")),
        (1, Field::bytes("A photo")),
        (3, variant(2, [Field::int(1)])),
        (4, Field::Tables(vec![variant(1, [floats(&[123.675, 116.28, 103.53]), floats(&[58.0])])])),
        (5, Field::Table(vec![floats(&[255.0]), floats(&[0.0])])),
    ]);
    let audio = Field::table([(3, variant(4, [Field::int(16000), Field::int(2)]))]);
    let boxes = Field::table([(3, variant(3, [Field::ints(&[1, 0, 3, 2]), Field::int(1)]))]);
    let mut scores = with_files(&[("labels.txt", AXIS_LABELS, ""), ("curves.csv", CALIBRATION, "")]);
    let from_a_newer_schema = variant(99, []);
    let steps =
        vec![from_a_newer_schema, variant(2, [Field::int(2), float(0.125)]), variant(3, [float(0.25)])];
    *scores.at(&[4]) = Field::Tables(steps);

    let mut metadata = describing(vec![image, audio], vec![boxes, scores]);
    for (field, text) in [(0, "Pets"), (1, "Finds pets"), (2, "v1"), (4, "A lab"), (5, "MIT")] {
        *metadata.at(&[field]) = Field::bytes(text);
    }
    *metadata.at(&[3, 0, 9]) = Field::Tables(vec![Field::table([(0, Field::bytes("DETECTOR_METADATA"))])]);
    tflite(
        Some(&metadata),
        &[("labels.txt", b"1 cent\r\n\r\n2 cents\r\n"), ("curves.csv", b"0.5,1,0\n\n1,2,0,0.6\n")],
    )
}

/// A protobuf field that holds text or a message. Its length always takes three bytes.
pub fn proto(number: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let length = contents.as_ref().len();
    let head = [number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8 | 0x80, (length >> 14) as u8];
    [&head, contents.as_ref()].concat()
}

/// A model whose input of floats is also its output. `more` is any further field of the graph.
pub fn onnx(shape: &[u8], more: &[u8], properties: &[(&str, &str)]) -> Vec<u8> {
    let dims: Vec<_> = shape.iter().flat_map(|&size| proto(1, [1 << 3, size])).collect();
    let port = [proto(1, "x"), proto(2, proto(1, [vec![1 << 3, 1], proto(2, dims)].concat()))].concat();
    let graph = [proto(11, &port), proto(12, &port), more.into()].concat();
    let mut file = [vec![1 << 3, 8], proto(7, graph), proto(8, [2 << 3, 17])].concat();
    file.extend(
        properties.iter().flat_map(|(key, value)| proto(14, [proto(1, key), proto(2, value)].concat())),
    );
    file
}
