//! [`FileReader`]: a model's file as a stream.

use std::fmt;
use std::io::{self, Cursor, Read, Seek, SeekFrom};

use super::outline::Outline;
use super::{Kept, Reopenable};

/// Reads any part of a model's file. A read fails if that part has changed since the model was opened.
pub struct FileReader(Box<dyn Stream>);

trait Stream: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> Stream for T {}

impl Reopenable {
    pub fn reader(&self) -> io::Result<FileReader> {
        Ok(FileReader(match &self.0 {
            Kept::Bytes(bytes) => Box::new(Cursor::new(bytes.clone())),
            // An outline keeps the blocks that it has checked, so small reads are cheap.
            Kept::File(file, _) => Box::new(Outline::blank(file.clone())?),
        }))
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

impl fmt::Debug for FileReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FileReader")
    }
}
