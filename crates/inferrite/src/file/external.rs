//! Finds the files that an ONNX model keeps its weights in, without letting it name any other file.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use super::checked::CheckedFile;
use super::outline::Outline;
use super::{Access, ModelFile, first_bytes, open_regular_file};
use crate::format::is_lfs_pointer;
use crate::onnx::ExternalData;
use crate::{LoadError, SharedBytes};

impl ModelFile<'_> {
    /// The function that the ONNX reader calls with the location of each file of external data. It sends each file's
    /// real path to `opened`.
    pub fn external_data_reader(self, opened: Sender<PathBuf>) -> Arc<ExternalData> {
        let model = self.path.to_owned();
        let access = self.access;
        Arc::new(move |location| {
            let path = resolve(&model, Path::new(location))?;
            _ = opened.send(path.clone());
            read(&path, access)
        })
    }
}

fn read(path: &Path, access: Access) -> io::Result<SharedBytes> {
    let file = open_regular_file(path)?;
    if is_lfs_pointer(&first_bytes(&file)?) {
        return Err(io::Error::new(ErrorKind::InvalidData, LoadError::LfsPointer));
    }
    match access {
        // The file holds nothing but weights, so none of it is loaded.
        Access::Checked => Ok(SharedBytes::new(Outline::blank(CheckedFile::new(file, path)?)?)),
        Access::Mapped(permission) => permission.map(&file),
    }
}

/// The real path of `location`, after symbolic links, if that is in the model's folder or below it.
///
/// The Hugging Face cache is the one exception: there a model and its data are both links into one folder named
/// `blobs`, so a model that really lies in such a folder may use the other files in it.
fn resolve(model: &Path, location: &Path) -> io::Result<PathBuf> {
    let outside = || io::Error::new(ErrorKind::PermissionDenied, "it lies outside the model's folder");
    let only_descends =
        location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if !only_descends {
        return Err(outside());
    }
    let folder = std::path::absolute(model)?.parent().ok_or_else(outside)?.canonicalize()?;
    let real_data = folder.join(location).canonicalize()?;
    let real_model = model.canonicalize()?;

    let is_in_folder = real_data.starts_with(&folder);
    let is_in_same_blobs = real_model
        .parent()
        .is_some_and(|blobs| blobs.ends_with("blobs") && real_data.parent() == Some(blobs));
    if is_in_folder || is_in_same_blobs { Ok(real_data) } else { Err(outside()) }
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn data_stays_in_the_folder_or_beside_the_blob() -> io::Result<()> {
        let root = tempfile::tempdir()?;
        let at = |path: &str| root.path().join(path);
        for folder in ["plain/sub", "blobs", "snapshot"] {
            fs::create_dir_all(at(folder))?;
        }
        for file in ["plain/model", "plain/sub/data", "other", "blobs/a", "blobs/b"] {
            fs::write(at(file), file)?;
        }
        let links = [
            ("../other", "plain/escape"),
            ("../blobs/b", "plain/blob"),
            ("../blobs/a", "snapshot/model"),
            ("../blobs/b", "snapshot/data"),
            ("../other", "snapshot/escape"),
        ];
        links.into_iter().try_for_each(|(target, link)| symlink(target, at(link)))?;

        let absolute = at("other").display().to_string();
        let found = |model, location| fs::read(resolve(&at(model), Path::new(location))?);
        assert_eq!(found("plain/model", "./sub/data")?, b"plain/sub/data");
        assert_eq!(found("snapshot/model", "data")?, b"blobs/b");
        let read =
            |model: &Path, location: &str| read(&resolve(model, Path::new(location))?, Access::Checked);
        for location in ["../other", "sub/../../other", &absolute, "escape", "blob"] {
            let refused = read(&at("plain/model"), location).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::PermissionDenied, "{location}");
        }
        assert_eq!(read(&at("snapshot/model"), "escape").unwrap_err().kind(), ErrorKind::PermissionDenied);
        assert_eq!(read(&at("plain/model"), "sub").unwrap_err().kind(), ErrorKind::InvalidInput);
        Ok(())
    }
}
