//! Finds the weights in a file without reading them, so that a loader can leave them there.
//!
//! The generated accessors need the whole file in memory, so this follows the few offsets to the buffers by
//! itself:
//!
//! ```text
//! file      the offset of the root table │ "TFL3" │ ...
//! table     the distance back to its vtable │ fields ...
//! vtable    its own size │ the table's size │ each field's offset in the table, or 0 if it is absent ...
//! vector    length │ elements ...
//! ```

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::file::is_appended;

// The positions of fields in their tables in `schema.fbs`.
const MODEL_BUFFERS: u64 = 4;
const BUFFER_DATA: u64 = 0;
const BUFFER_OFFSET: u64 = 1;
const BUFFER_SIZE: u64 = 2;

/// The size of an offset, and of a vector's length.
const WORD: u64 = 4;

/// The byte ranges of the buffers that take at least `min_len` bytes, in no particular order.
///
/// [`parse`](crate::parse) never looks at those bytes, so it can be given an
/// [outline](inferrite_core::Backing::outlined_file): a copy of the file in which they were never filled in.
pub fn weight_ranges(file: &mut (impl Read + Seek), min_len: u64) -> io::Result<Vec<Range<u64>>> {
    let mut file = FlatBufferStream(file);
    let model = file.follow(0)?;
    let Some(field) = file.field(model, MODEL_BUFFERS)? else { return Ok(Vec::new()) };
    let buffers = file.vector(field, WORD)?;

    let mut weights = Vec::new();
    for entry in buffers.step_by(WORD as usize) {
        let buffer = file.follow(entry)?;
        let offset = file.u64_field(buffer, BUFFER_OFFSET)?;
        let size = file.u64_field(buffer, BUFFER_SIZE)?;
        let range = match file.field(buffer, BUFFER_DATA)? {
            _ if is_appended(offset) => offset..offset.saturating_add(size),
            Some(data) => file.vector(data, 1)?,
            None => continue,
        };
        if range.end - range.start >= min_len {
            weights.push(range);
        }
    }
    Ok(weights)
}

/// Reads single values of a FlatBuffer. Every position is from the start of the file.
struct FlatBufferStream<'a, R>(&'a mut R);

impl<R: Read + Seek> FlatBufferStream<'_, R> {
    fn bytes<const N: usize>(&mut self, position: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.seek(SeekFrom::Start(position))?;
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Where the offset that lies at `position` points to.
    fn follow(&mut self, position: u64) -> io::Result<u64> {
        Ok(position + u64::from(u32::from_le_bytes(self.bytes(position)?)))
    }

    /// Where the elements lie of the vector that `field` points to.
    fn vector(&mut self, field: u64, element_size: u64) -> io::Result<Range<u64>> {
        let head = self.follow(field)?;
        let count = u64::from(u32::from_le_bytes(self.bytes(head)?));
        let start = head + WORD;
        Ok(start..start + count * element_size)
    }

    /// Where a table's field lies, if it is present.
    fn field(&mut self, table: u64, index: u64) -> io::Result<Option<u64>> {
        let distance = i64::from(i32::from_le_bytes(self.bytes(table)?));
        let vtable = table.checked_add_signed(-distance).ok_or(ErrorKind::InvalidData)?;
        let vtable_size = u16::from_le_bytes(self.bytes(vtable)?);
        // The entries are `u16`, and the two sizes come first. A vtable leaves out absent fields at its end.
        let entry = 2 * (2 + index);
        if entry >= vtable_size.into() {
            return Ok(None);
        }
        let offset = u16::from_le_bytes(self.bytes(vtable + entry)?);
        Ok((offset > 0).then(|| table + u64::from(offset)))
    }

    /// A field that is a `u64`, with the default of 0.
    fn u64_field(&mut self, table: u64, index: u64) -> io::Result<u64> {
        self.field(table, index)?.map_or(Ok(0), |field| self.bytes(field).map(u64::from_le_bytes))
    }
}
