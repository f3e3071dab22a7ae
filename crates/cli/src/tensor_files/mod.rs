//! Tensors in files: NumPy's, which `npy` handles, and text and raw bytes, which take their type and shape from the model.

mod raw;
mod rows;
mod shape;
mod text;
mod write;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use inferrite::{Port, Tensor};
pub use shape::Target;
pub use write::OutputFiles;

use crate::npy::{self, NamedArray};

/// What a file's extension says that it holds.
#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npz,
    Npy,
    Text,
    Csv,
    Raw,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        Some(match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "npz" => Self::Npz,
            "npy" => Self::Npy,
            "txt" => Self::Text,
            "csv" => Self::Csv,
            "bin" | "raw" => Self::Raw,
            _ => return None,
        })
    }
}

/// Whether a file's name says that it is text or raw bytes. By chance, those can start like a photo or a recording.
#[cfg(feature = "media")]
pub fn is_named_as_tensor(path: &Path) -> bool {
    matches!(Format::of(path), Some(Format::Text | Format::Csv | Format::Raw))
}

/// The arrays in a file, or the one that its name spells out if there is no such file.
///
/// NumPy's files are told by their contents. For any other, `target` is asked which input it is for.
pub fn read<'a>(
    path: &Path,
    max_bytes: usize,
    target: impl FnOnce() -> Result<Target<'a>>,
) -> Result<Vec<NamedArray>> {
    /// Enough to tell text from other data.
    const START_BYTES: u64 = 64;

    let named = |port: &Port, tensor: Tensor| vec![NamedArray { name: Some(port.name.clone()), tensor }];
    if let Some(literal) = path.to_str().filter(|text| text::is_literal(text) && !path.is_file()) {
        let target = target()?;
        return Ok(named(target.port, text::parse(literal, false, &target)?));
    }
    let has_extension =
        path.extension().is_some_and(|it| it.to_string_lossy().starts_with(char::is_alphabetic));
    let may_be_literal = !has_extension && path.components().count() == 1;
    ensure!(!may_be_literal || path.exists(), "there is no such file, and it is no list of numbers either");
    // The file may be a pipe, so its start is kept and not read again.
    let mut file = File::open(path)?;
    let mut contents = Vec::new();
    Read::by_ref(&mut file).take(START_BYTES).read_to_end(&mut contents)?;
    let format = Format::of(path);
    if npy::is_numpy(&contents) || matches!(format, Some(Format::Npy | Format::Npz)) {
        return npy::read((&*contents).chain(file), max_bytes);
    }
    let is_raw = format == Some(Format::Raw);
    if contents.get(8..12) == Some(b"WAVE") && !is_raw {
        ensure!(cfg!(feature = "media"), "this build reads no recordings: it lacks the feature `media`");
        bail!("a recording cannot be read from a pipe, so save it first");
    }
    ensure!(
        is_raw || text::is_text(&contents),
        "it is not a NumPy file, text, a photo or a recording; raw values need a name that ends in .bin or .raw"
    );

    let target = target()?;
    let (most, file_bytes) = (target.max_file_bytes(), file.metadata()?.len());
    if file_bytes <= most {
        file.take(most).read_to_end(&mut contents)?;
    } else if is_raw {
        raw::info_for(file_bytes, &target)?;
    }
    ensure!(
        file_bytes.max(contents.len() as u64) <= most,
        "it has more than {most} bytes, which is too large for {target} or for the memory limit"
    );
    let as_text =
        |contents: &[u8]| text::parse(&text::decode(contents), format == Some(Format::Csv), &target);
    // `ExecuteNetwork` read and wrote text under any name, and an open size fits many a text's bytes.
    let is_raw = is_raw && (target.fixed_values().is_some() || !text::holds_numbers(&contents));
    let tensor = match is_raw.then(|| raw::info_for(contents.len() as u64, &target)) {
        Some(Ok(info)) => raw::parse(contents, info)?,
        Some(Err(error)) => {
            text::is_text(&contents).then(|| as_text(&contents).ok()).flatten().ok_or(error)?
        }
        None => as_text(&contents)?,
    };
    target.note_shape(tensor.info());
    Ok(named(target.port, tensor))
}
