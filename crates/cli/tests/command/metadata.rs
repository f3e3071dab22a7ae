//! What `inspect` shows of a model's metadata, and models in bundles.

use std::io::{Cursor, Write};

use serde_json::json;
use zip::write::SimpleFileOptions;

use crate::fixture::{EXPECTED, Folder, floats_in};
use crate::onnx_file::{dense_model, with_properties};

/// A `.task` file, with MediaPipe's zeros in front.
pub fn bundle(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in files {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(contents).unwrap();
    }
    [vec![0, 0], archive.finish().unwrap().into_inner()].concat()
}

#[test]
fn inspect_shows_metadata_as_harmless_text_and_as_json() {
    let folder = Folder::new();
    assert!(!folder.succeed("inspect model.onnx").contains("metadata"));

    let long = "x".repeat(500);
    let properties = [
        ("author", "Ultralytics"),
        ("names", "{0: 'cat', 1: 'dog\\x1b[2J'}"),
        ("task", "classify"),
        ("\x1b", &long),
    ];
    folder.write("model.onnx", &with_properties(&dense_model("Relu"), &properties));
    let text = folder.succeed("inspect model.onnx");
    let has_row = |row: &str| text.lines().any(|line| line.split_whitespace().eq(row.split(' ')));
    assert!(has_row("author Ultralytics") && has_row("task classify"), "{text}");
    assert!(has_row(r#"labels 2 labels: "cat", "dog\u{1b}[2J""#), "{text}");
    assert!(
        !text.contains('\x1b') && !text.contains(&long) && text.matches("Ultralytics").count() == 1,
        "{text}"
    );

    let metadata = &folder.json("inspect model.onnx")["metadata"];
    assert_eq!(metadata["labels"], json!(["cat", "dog\x1b[2J"]));
    assert_eq!(metadata["properties"]["\x1b"], long);
    assert_eq!(folder.json("inspect model.onnx --no-metadata")["metadata"]["labels"], json!(null));
}

#[test]
fn damaged_metadata_is_only_a_note_in_inspect() {
    let folder = Folder::new();
    let properties = [("author", "Ultralytics"), ("names", "{0: 'cat', 1: 'do")];
    folder.write("model.onnx", &with_properties(&dense_model("Relu"), &properties));
    let outcome = folder.call("inspect model.onnx");
    assert_eq!(outcome.status, 0);
    assert!(outcome.stdout.contains("layers") && outcome.stderr.contains("cut short"), "{}", outcome.stderr);
    assert_eq!(folder.json("inspect model.onnx")["metadata"], json!(null));
}

#[test]
fn a_bundle_lists_its_models_and_runs_the_chosen_one() {
    let folder = Folder::new();
    let inner = bundle(&[("relu.onnx", &dense_model("Relu"))]);
    folder.write("one.task", &inner);
    let both = bundle(&[("../tanh\x1b.onnx", &dense_model("Tanh")), ("inner.task", &inner)]);
    folder.write("both.task", &both);

    assert!(folder.succeed("inspect both.task").ends_with("\n../tanh\\u{1b}.onnx\ninner.task/relu.onnx\n"));
    assert_eq!(
        folder.json("inspect both.task")["models"],
        json!(["../tanh\x1b.onnx", "inner.task/relu.onnx"])
    );
    let refusal = folder.fail("run both.task --input x.npy");
    assert!(refusal.contains("inner.task/relu.onnx") && refusal.contains("--model NAME"), "{refusal}");

    for model in ["both.task --model relu", "one.task"] {
        folder.succeed(&format!("run {model} --input x.npy --output y.npz"));
        assert_eq!(floats_in(&folder.read("y.npz"), "out:0"), EXPECTED);
        assert_eq!(folder.json(&format!("inspect {model}"))["outputs"][0]["name"], "out:0");
    }
    assert!(folder.fail("inspect both.task --model other").contains("no model \"other\""));
    assert!(folder.fail("inspect model.onnx --model relu").contains("is a single model"));
    folder.write("cut.task", &both[..both.len() / 3]);
    assert!(folder.fail("inspect cut.task").contains("cut short"));
}
