//! The metadata of TFLite and ONNX files.

use inferrite::{LoadOptions, Model};
use inferrite_media::metadata::{ColorSpace, Content, Error, Metadata, Normalization};
use serde_json::json;

use crate::model_files::*;

fn read(file: Vec<u8>) -> Result<Metadata, Error> {
    Metadata::of(&Model::from_bytes(file).unwrap())
}

/// A model in which only the first output is described.
fn with_output(output: Field, files: Files) -> Vec<u8> {
    tflite(Some(&describing(vec![], vec![output, Field::table([])])), files)
}

#[test]
fn everything_in_a_tflite_file_is_read_from_a_path_as_from_bytes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, fully_described()).unwrap();
    let model = Model::open(&file).unwrap();
    let metadata = Metadata::of(&model).unwrap();
    assert_eq!(metadata, read(fully_described()).unwrap());

    let json = json!(metadata);
    let expected = [
        ("/name", json!("Pets")),
        ("/description", json!("Finds pets")),
        ("/version", json!("v1")),
        ("/author", json!("A lab")),
        ("/license", json!("MIT")),
        ("/files", json!(["labels.txt", "curves.csv"])),
        ("/custom_entries", json!(["DETECTOR_METADATA"])),
        ("/inputs/0/name", json!("image")),
        ("/inputs/0/description", json!("A photo")),
        ("/inputs/0/content", json!({"type": "image"})),
        ("/inputs/0/color_space", json!("rgb")),
        ("/inputs/0/normalization", json!({"mean": [123.675, 116.28, 103.53], "std": [58.0]})),
        ("/inputs/0/stats", json!({"min": [0.0], "max": [255.0]})),
        ("/inputs/1/content", json!({"type": "audio", "sample_rate": 16000, "channels": 2})),
        ("/outputs/0/box_format", json!({"kind": "boundaries", "index": [1, 0, 3, 2], "in_pixels": false})),
        ("/outputs/1/labels", json!(["1 cent", "", "2 cents"])),
        ("/outputs/1/score_threshold", json!(0.25)),
    ];
    for (place, value) in expected {
        assert_eq!(json.pointer(place), Some(&value), "{place}");
    }
    assert_eq!(Metadata::read_file(&model, "labels.txt").unwrap(), b"1 cent\r\n\r\n2 cents\r\n");
    assert!(matches!(Metadata::read_file(&model, "../labels.txt"), Err(Error::MissingFile(_))));

    std::fs::write(&file, tflite(None, &[])).unwrap();
    assert!(Metadata::of(&model).unwrap_err().to_string().contains("has changed"));
}

#[test]
fn scores_are_calibrated_by_their_class() {
    let calibration = read(fully_described()).unwrap().outputs.remove(1).score_calibration.unwrap();
    // The inverse logistic function undoes a curve of slope 1, and a slope of 2 squares the odds.
    let cases = [
        (0, 0.8, 0.4),
        (0, 0.0, 0.0),
        (0, 1.0, 0.5),
        (1, 0.8, 0.125),
        (2, 0.75, 0.9),
        (2, 0.5, 0.125),
        (3, 0.8, 0.125),
    ];
    for (class, score, expected) in cases {
        assert!((calibration.apply(class, score) - expected).abs() < 1e-6, "{class} {score}");
    }
}

#[test]
fn a_file_that_says_nothing_gives_a_blank_for_each_tensor() {
    for file in [tflite(None, &[]), tflite(Some(&Field::table([])), &[]), onnx(&[1, 3, 2, 2], &[], &[])] {
        let model = Model::from_bytes(file).unwrap();
        assert_eq!(Metadata::of(&model).unwrap(), Metadata::empty_for(&model));
    }
}

#[test]
fn descriptions_follow_their_tensors_into_a_signature() {
    let named =
        |names: [&str; 2]| Field::Tables(names.map(|name| Field::table([(0, Field::bytes(name))])).into());
    let subgraph = |inputs, outputs| Field::table([(2, named(inputs)), (3, named(outputs))]);
    let subgraphs = vec![subgraph(["a0", "b0"], ["A0", "B0"]), subgraph(["a1", "b1"], ["A1", "B1"])];
    let file = tflite(Some(&Field::table([(3, Field::Tables(subgraphs))])), &[]);
    let names = |options: LoadOptions| {
        let metadata = Metadata::of(&Model::from_bytes_with(file.clone(), &options).unwrap()).unwrap();
        Vec::from_iter(metadata.inputs.into_iter().chain(metadata.outputs).flat_map(|tensor| tensor.name))
    };
    assert_eq!(names(LoadOptions::default()), ["a0", "b0", "A0", "B0"]);
    assert_eq!(names(LoadOptions::default().with_signature("swapped")), ["b1", "a1", "B1", "A1"]);
}

#[test]
fn descriptions_of_another_number_of_tensors_are_left_out() {
    let named = Field::table([(0, Field::bytes("x"))]);
    let metadata = read(tflite(Some(&describing(vec![named.clone(); 2], vec![named])), &[])).unwrap();
    assert!(metadata.inputs[1].name.is_some() && metadata.outputs[0].name.is_none());
    assert!(metadata.notes[0].contains("it describes 1, and the model has 2"));
}

#[test]
fn plain_names_come_before_translations_and_ids() {
    let files: Files =
        &[("ids", b"/m/01\n/m/02"), ("fr", b"chat\nchien"), ("en", b"cat\ndog"), ("plain", b"Cat\nDog")];
    let first_label = |names: &[(&str, &str)]| {
        let listed: Vec<_> = names.iter().map(|&(name, locale)| (name, VALUE_LABELS, locale)).collect();
        let metadata = read(with_output(with_files(&listed), files)).unwrap();
        metadata.outputs[0].labels.as_ref().unwrap().get(0).unwrap().to_owned()
    };
    assert_eq!(first_label(&[("en", "en"), ("plain", "")]), "Cat");
    assert_eq!(first_label(&[("ids", ""), ("fr", "fr"), ("en", "en-US")]), "cat");
    assert_eq!(first_label(&[("ids", ""), ("fr", "fr")]), "chat");
    assert_eq!(first_label(&[("ids", "")]), "/m/01");
}

#[test]
fn every_release_of_ultralytics_gives_the_same() {
    let python =
        "{'author': 'Ultralytics', 'imgsz': (2, 2), 'names': {0: 'no', 1: \"it's\"}, 'args': {'nms': False}}";
    let json = r#"{"author": "Ultralytics", "imgsz": [2, 2], "names": {"0": "no", "1": "it's"}, "args": {"nms": false}}"#;
    let yaml = "author: Ultralytics\nimgsz:\n- 2\n- 2\nnames:\n  0: no\n  1: it's\nargs:\n  nms: false\n";
    let declared_as_labels = with_files(&[("temp_meta.txt", AXIS_LABELS, "")]);
    let files = [
        tflite(None, &[("metadata.json", json.as_bytes())]),
        tflite(None, &[("metadata.yaml", yaml.as_bytes())]),
        with_output(declared_as_labels, &[("temp_meta.txt", python.as_bytes())]),
    ];
    for file in files {
        let metadata = read(file).unwrap();
        assert!(metadata.is_ultralytics() && metadata.outputs[0].labels.is_none());
        assert_eq!(json!(metadata.labels), json!(["no", "it's"]));
        assert_eq!(metadata.properties["imgsz"], "[2,2]");
        assert_eq!(metadata.properties["args"], r#"{"nms":false}"#);
        assert_eq!(
            metadata.inputs[0].normalization,
            Some(Normalization { mean: vec![0.0], std: vec![255.0] })
        );
    }
    let yolov5 = [("stride", "32"), ("names", "['no', \"it's\"]")];
    assert!(read(onnx(&[1, 3, 2, 2], &[], &yolov5)).unwrap().is_ultralytics());
    assert!(!read(onnx(&[1, 2], &[], &yolov5)).unwrap().is_ultralytics());
}

#[test]
fn onnx_properties_are_read_beside_external_data() {
    let location = proto(13, [proto(1, "location"), proto(2, "weights")].concat());
    let weight = proto(5, [vec![1 << 3, 1, 2 << 3, 1, 14 << 3, 1], proto(8, "w"), location].concat());
    let graph = [weight, proto(12, proto(1, "w"))].concat();
    let properties = [
        ("model_author", "A lab"),
        ("image.bitmappixelformat", "Bgr8"),
        ("Image.NominalPixelRange", "Normalized_1_1"),
        ("names", "{0: 'cat', 1: 'dog'}"),
    ];
    let file = [
        onnx(&[1, 3, 2, 2], &graph, &properties),
        proto(2, "torch"),
        proto(3, "2.9"),
        proto(6, "Finds pets"),
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model.onnx"), file.concat()).unwrap();
    std::fs::write(folder.path().join("weights"), [0; 4]).unwrap();
    let model = Model::open(folder.path().join("model.onnx")).unwrap();
    assert_eq!(model.to_bytes().unwrap(), None);

    let metadata = Metadata::of(&model).unwrap();
    assert_eq!(
        json!([metadata.author, metadata.producer, metadata.description]),
        json!(["A lab", "torch 2.9", "Finds pets"])
    );
    assert_eq!(json!(metadata.labels), json!(["cat", "dog"]));
    assert_eq!(metadata.properties.len(), 4);
    assert_eq!(metadata.inputs[0].color_space, Some(ColorSpace::Bgr));
    assert_eq!(metadata.inputs[0].normalization, Some(Normalization { mean: vec![127.5], std: vec![127.5] }));
}

#[test]
fn a_sample_rate_applies_to_a_waveform_only() {
    let content =
        |shape| read(onnx(shape, &[], &[("sample_rate", "8000")])).unwrap().inputs.remove(0).content;
    assert_eq!(content(&[1, 100]), Some(Content::Audio { sample_rate: 8000, channels: 1 }));
    assert_eq!(content(&[1, 1, 100]), content(&[100]));
    assert_eq!(content(&[1, 100, 80]), None);
}

#[test]
fn names_that_are_no_labels_are_only_noted() {
    let metadata = read(onnx(&[1], &[], &[("names", "Ann and Bob")])).unwrap();
    assert!(metadata.labels.is_none() && metadata.notes[0].contains("not taken for labels"));
}

#[test]
fn damaged_and_oversized_metadata_is_named() {
    let whole = fully_described();
    let labelled = with_files(&[("labels.txt", AXIS_LABELS, "")]);
    let bomb = zip(&[("labels.txt", &vec![b'a'; 9 << 20])], zip::CompressionMethod::Deflated);
    let divides_by_zero = Field::Tables(vec![variant(1, [floats(&[0.0]), floats(&[0.0])])]);
    let cases = [
        (whole[..whole.len() - 30].to_vec(), "\"labels.txt\" is not packed at the model's end"),
        ([with_output(labelled.clone(), &[]), bomb].concat(), "it unpacks to 9437184 bytes"),
        (with_output(labelled, &[("labels.txt", b"\xff")]), "UTF-8"),
        (with_output(Field::table([(4, divides_by_zero)]), &[]), "a deviation other than 0"),
        (
            with_output(Field::table([(3, variant(3, [Field::ints(&[0, 1, 2, 9]), Field::int(1)]))]), &[]),
            "no order",
        ),
        (with_output(Field::table([(0, Field::int(1 << 30))]), &[]), "TFLITE_METADATA is damaged"),
        (
            with_output(with_files(&[("blank", AXIS_LABELS, ""); 20]), &[("blank", &[b'\n'; 100_000])]),
            "more than 64 MiB",
        ),
        (onnx(&[1], &[], &[("key", ""); 5000]), "more than 4096 metadata_props"),
    ];
    for (file, expected) in cases {
        let message = read(file).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
