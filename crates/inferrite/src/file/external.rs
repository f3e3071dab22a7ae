//! Finds the files that an ONNX model keeps its weights in, without letting it name any other.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use inferrite_core::SharedBytes;

use super::Access;

pub(crate) fn read(model: &Path, location: &str, access: Access) -> io::Result<SharedBytes> {
    access.weights(&resolve(model, Path::new(location))?)
}

/// The real path of `location`, if that is in the model's folder.
///
/// In the Hugging Face cache, a model and its data are both links into one folder named `blobs`.
fn resolve(model: &Path, location: &Path) -> io::Result<PathBuf> {
    let outside = || io::Error::new(ErrorKind::PermissionDenied, "it lies outside the model's folder");
    if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let folder = std::path::absolute(model)?.parent().ok_or_else(outside)?.canonicalize()?;
    let (data, model) = (folder.join(location).canonicalize()?, model.canonicalize()?);
    let blobs = model.parent().filter(|real| real.ends_with("blobs"));
    if data.starts_with(&folder) || (blobs.is_some() && data.parent() == blobs) {
        Ok(data)
    } else {
        Err(outside())
    }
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
        let read = |model: &Path, location| read(model, location, Access::Checked);
        for location in ["../other", "sub/../../other", &absolute, "escape", "blob"] {
            let refused = read(&at("plain/model"), location).unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::PermissionDenied, "{location}");
        }
        assert_eq!(read(&at("snapshot/model"), "escape").unwrap_err().kind(), ErrorKind::PermissionDenied);
        assert_eq!(read(&at("plain/model"), "sub").unwrap_err().kind(), ErrorKind::InvalidInput);
        Ok(())
    }
}
