//! Damages files in every place, none of which may make a reader panic. The files also seed `cargo xtask fuzz`.

use std::path::Path;

use inferrite::Model;
use inferrite_media::bundle::Bundle;
use inferrite_media::labels::Labels;
use inferrite_media::metadata::Metadata;

use crate::model_files::{fully_described, onnx, tflite};

/// Gives `read` the files cut at each length, and with each byte changed. It must take some, and refuse some.
fn damage(fuzz_target: &str, files: &[Vec<u8>], replacements: &[u8], read: impl Fn(Vec<u8>) -> bool) {
    if let Some(corpus) =
        std::env::var_os("INFERRITE_SEEDS").filter(|path| Path::new(path).ends_with(fuzz_target))
    {
        for (number, file) in files.iter().enumerate() {
            std::fs::write(Path::new(&corpus).join(number.to_string()), file).unwrap();
        }
    }
    let mut outcomes = Vec::new();
    for file in files {
        for (position, &replacement) in (0..file.len()).zip(replacements.iter().cycle()) {
            let mut changed = file.clone();
            changed[position] = replacement;
            outcomes.extend([read(changed), read(file[..position].to_vec())]);
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn damaged_labels_never_panic() {
    let files: Vec<_> = crate::labels::FORMS.iter().map(|form| form.as_bytes().to_vec()).collect();
    damage("labels", &files, b"\"\n,0{\\:}'[ ", |file| Labels::parse(&file).is_ok());
}

#[test]
fn damaged_metadata_never_panics() {
    let properties = [("author", "Ultralytics"), ("names", "{0: 'cat', 1: 'dog'}"), ("sample_rate", "8000")];
    let files = [
        fully_described(),
        tflite(None, &[("metadata.json", br#"{"stride": 32, "names": {"0": "cat"}}"#)]),
        onnx(&[1, 3, 2, 2], &[], &properties),
    ];
    damage("metadata", &files, &[0xff, 1, 0], |file| {
        Model::from_bytes(file).is_ok_and(|model| Metadata::of(&model).is_ok())
    });
}

#[test]
fn damaged_bundles_never_panic() {
    damage("bundle", &[crate::bundle::nested()], &[0xff, 1, 0], |file| {
        Bundle::from_bytes(file)
            .is_ok_and(|bundle| bundle.models().iter().all(|name| bundle.read(name).is_ok()))
    });
}
