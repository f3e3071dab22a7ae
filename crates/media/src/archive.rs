//! Reads the files of a zip archive, without trusting the sizes that it declares.

use std::io::{self, ErrorKind, Read, Seek};

use zip::ZipArchive;

/// The most files in one archive. Models and bundles have a handful.
const MAX_FILES: usize = 4096;

/// The names of the files, in the order of their indices.
pub fn file_names(archive: &ZipArchive<impl Read + Seek>) -> io::Result<Vec<String>> {
    if archive.len() > MAX_FILES {
        return Err(io::Error::other(format!("it has more than {MAX_FILES} files")));
    }
    archive.file_names().map(|name| Ok(name?.into())).collect()
}

/// Unpacks the file at `index`, unless it has more than `limit` bytes.
pub fn unpack(archive: &mut ZipArchive<impl Read + Seek>, index: usize, limit: u64) -> io::Result<Vec<u8>> {
    let file = archive.by_index(index)?;
    let size = file.size();
    if size > limit {
        let message = format!("it unpacks to {size} bytes, and the limit is {limit}");
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    let mut bytes = Vec::new();
    // The checksum is compared only by a read at the end, so one more byte is asked for.
    file.take(size + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 != size {
        return Err(io::Error::new(ErrorKind::InvalidData, "its size is not the one that the archive lists"));
    }
    Ok(bytes)
}
