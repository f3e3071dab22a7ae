//! A model's files change while it is in use: the answers are the old model's, or an error.

#![cfg(feature = "onnx")]

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use inferrite::{Engine, Error, ErrorKind, LoadOptions, Model, Tensor};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Enough weights to be left in the file.
const LEN: usize = 10_000;

fn varint(value: usize) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

/// A protobuf field that holds a number.
fn integer(number: u8, value: usize) -> Vec<u8> {
    [vec![number << 3], varint(value)].concat()
}

/// A protobuf field that holds bytes or a message.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [vec![number << 3 | 2], varint(body.len()), body].concat()
}

/// `y = x + w` for an `x` of any shape, where `w` is all ones but for its middle element.
struct Files {
    folder: tempfile::TempDir,
    is_external: bool,
}

impl Files {
    fn new(is_external: bool) -> Result<Self> {
        let files = Self { folder: tempfile::tempdir()?, is_external };
        fs::write(files.model(), files.graph(&[]))?;
        files.write_weights(&files.weights(), 5.0)?;
        Ok(files)
    }

    fn model(&self) -> PathBuf {
        self.folder.path().join("model.onnx")
    }

    /// The file that holds the weights.
    fn weights(&self) -> PathBuf {
        if self.is_external { self.folder.path().join("weights") } else { self.model() }
    }

    fn write_weights(&self, path: &Path, middle: f32) -> Result {
        let mut weights = vec![1f32; LEN];
        weights[LEN / 2] = middle;
        let bytes: &[u8] = bytemuck::cast_slice(&weights);
        Ok(fs::write(path, if self.is_external { bytes.to_vec() } else { self.graph(bytes) })?)
    }

    fn graph(&self, weights: &[u8]) -> Vec<u8> {
        let text = |number, text: &str| field(number, &[text.as_bytes()]);
        let contents = if self.is_external {
            [field(13, &[&text(1, "location"), &text(2, "weights")]), integer(14, 1)].concat()
        } else {
            field(9, &[weights])
        };
        let graph = [
            field(1, &[&text(1, "x"), &text(1, "w"), &text(2, "y"), &text(4, "Add")]),
            field(5, &[&integer(1, LEN), &integer(2, 1), &text(8, "w"), &contents]),
            field(11, &[&text(1, "x")]),
            field(12, &[&text(1, "y")]),
        ];
        [integer(1, 8), field(7, &[&graph.concat()]), field(8, &[&integer(2, 17)])].concat()
    }
}

fn middle(engine: &Engine) -> std::result::Result<f32, Error> {
    Ok(engine.runner().run([("x", &Tensor::scalar(0f32))])?["y"].values::<f32>()?[LEN / 2])
}

#[test]
fn overwriting_or_truncating_is_an_error_only_where_weights_are_still_needed() -> Result {
    let overwrite: fn(&Files) -> Result = |files| {
        // As `cp -p` does it, for a file of the same size and time.
        let modified = fs::metadata(files.weights())?.modified()?;
        files.write_weights(&files.weights(), 7.0)?;
        Ok(File::options().write(true).open(files.weights())?.set_modified(modified)?)
    };
    let truncate: fn(&Files) -> Result = |files| Ok(fs::write(files.weights(), [])?);

    for is_external in [false, true] {
        for change in [overwrite, truncate] {
            let files = Files::new(is_external)?;
            let model = Model::open(files.model())?;
            let (used, unused) = (Engine::new(&model)?, Engine::new(&model)?);
            assert_eq!(middle(&used)?, 5.0);
            change(&files)?;

            assert_eq!(middle(&used)?, 5.0);
            let error = middle(&unused).unwrap_err();
            let name = files.weights().file_name().unwrap().display().to_string();
            assert!(error.to_string().contains(&format!("{name}: the file has changed")), "{error}");
            assert_eq!(error.kind(), ErrorKind::Io);
        }
    }
    Ok(())
}

#[test]
fn replacing_deleting_or_writing_the_same_bytes_changes_nothing() -> Result {
    let replace: fn(&Files) -> Result = |files| {
        let new = files.folder.path().join("new");
        files.write_weights(&new, 7.0)?;
        Ok(fs::rename(new, files.weights())?)
    };
    let delete: fn(&Files) -> Result = |files| Ok(fs::remove_file(files.weights())?);
    let rewrite: fn(&Files) -> Result = |files| files.write_weights(&files.weights(), 5.0);

    for is_external in [false, true] {
        for change in [replace, delete, rewrite] {
            let files = Files::new(is_external)?;
            let engine = Engine::new(Model::open(files.model())?)?;
            change(&files)?;
            assert_eq!(middle(&engine)?, 5.0);
        }
    }
    Ok(())
}

#[test]
fn a_mapped_model_gives_the_same_answer() -> Result {
    for is_external in [false, true] {
        let files = Files::new(is_external)?;
        // SAFETY: nothing else knows the files, and this test leaves them alone.
        let model = unsafe { Model::open_mapped(files.model(), &LoadOptions::default()) }?;
        assert_eq!(middle(&Engine::new(model)?)?, 5.0);
    }
    Ok(())
}
