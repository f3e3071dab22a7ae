//! A model's files change while it is in use: the answers are the old model's, or an error.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use inferrite::{Engine, Error, ErrorKind, LoadOptions, Model, Tensor};

use crate::TestResult;
use crate::onnx_file::{Contents, OneNode};

/// Enough weights to be left in the file.
const LEN: usize = 10_000;

/// Which file holds the weights.
#[derive(Clone, Copy)]
enum Storage {
    Inline,
    External,
}

/// `y = x + w` for an `x` of any shape, where `w` is all ones but for its middle element.
struct Files {
    folder: tempfile::TempDir,
    storage: Storage,
}

impl Files {
    fn new(storage: Storage) -> TestResult<Self> {
        let files = Self { folder: tempfile::tempdir()?, storage };
        if let Storage::External = storage {
            fs::write(files.model(), model_with(Contents::External("weights")))?;
        }
        files.write_weights(&files.weights(), 5.0)?;
        Ok(files)
    }

    fn model(&self) -> PathBuf {
        self.folder.path().join("model.onnx")
    }

    /// The file that holds the weights.
    fn weights(&self) -> PathBuf {
        match self.storage {
            Storage::Inline => self.model(),
            Storage::External => self.folder.path().join("weights"),
        }
    }

    fn write_weights(&self, path: &Path, middle: f32) -> TestResult {
        let mut weights = vec![1f32; LEN];
        weights[LEN / 2] = middle;
        let bytes: &[u8] = bytemuck::cast_slice(&weights);
        match self.storage {
            Storage::Inline => Ok(fs::write(path, model_with(Contents::Inline(bytes)))?),
            Storage::External => Ok(fs::write(path, bytes)?),
        }
    }
}

fn model_with(contents: Contents<'_>) -> Vec<u8> {
    OneNode { op: "Add", len: LEN, contents, is_fixed: false }.to_bytes()
}

/// The middle weight, as a run sees it.
fn middle(engine: &Engine) -> Result<f32, Error> {
    Ok(engine.runner().run([("x", &Tensor::scalar(0f32))])?["y"].values::<f32>()?[LEN / 2])
}

#[test]
fn overwriting_or_truncating_is_an_error_only_where_weights_are_still_needed() -> TestResult {
    let overwrite: fn(&Files) -> TestResult = |files| {
        // As `cp -p` does it, for a file of the same size and time.
        let modified = fs::metadata(files.weights())?.modified()?;
        files.write_weights(&files.weights(), 7.0)?;
        Ok(File::options().write(true).open(files.weights())?.set_modified(modified)?)
    };
    let truncate: fn(&Files) -> TestResult = |files| Ok(fs::write(files.weights(), [])?);

    for storage in [Storage::Inline, Storage::External] {
        for change in [overwrite, truncate] {
            let files = Files::new(storage)?;
            let model = Model::open(files.model())?;
            let used = Engine::new(&model)?;
            let unused = Engine::new(&model)?;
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
fn replacing_deleting_or_writing_the_same_bytes_changes_nothing() -> TestResult {
    let replace: fn(&Files) -> TestResult = |files| {
        let new = files.folder.path().join("new");
        files.write_weights(&new, 7.0)?;
        Ok(fs::rename(new, files.weights())?)
    };
    let delete: fn(&Files) -> TestResult = |files| Ok(fs::remove_file(files.weights())?);
    let rewrite: fn(&Files) -> TestResult = |files| files.write_weights(&files.weights(), 5.0);

    for storage in [Storage::Inline, Storage::External] {
        for change in [replace, delete, rewrite] {
            let files = Files::new(storage)?;
            let engine = Engine::new(Model::open(files.model())?)?;
            change(&files)?;
            assert_eq!(middle(&engine)?, 5.0);
        }
    }
    Ok(())
}

#[test]
fn a_mapped_model_gives_the_same_answer() -> TestResult {
    for storage in [Storage::Inline, Storage::External] {
        let files = Files::new(storage)?;
        // SAFETY: nothing else knows the files, and this test leaves them alone.
        let model = unsafe { Model::open_mapped(files.model(), &LoadOptions::default()) }?;
        assert_eq!(middle(&Engine::new(model)?)?, 5.0);
    }
    Ok(())
}
