//! Finds the weights in a file without reading them, so that a loader can leave them there.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

// The positions of fields in their tables in `schema.fbs`.
const MODEL_BUFFERS: u64 = 4;
const BUFFER_DATA: u64 = 0;
const BUFFER_OFFSET: u64 = 1;
const BUFFER_SIZE: u64 = 2;

/// The places of the buffers that take at least `min_len` bytes, in no particular order.
///
/// [`parse`](crate::parse) never looks at those bytes, so it can be given an
/// [outline](inferrite_core::Backing::outlined_file) without them.
pub fn weight_ranges(file: &mut (impl Read + Seek), min_len: u64) -> io::Result<Vec<Range<u64>>> {
    let mut file = FlatBuffer(file);
    let model = file.follow(0)?;
    let Some(field) = file.field(model, MODEL_BUFFERS)? else { return Ok(Vec::new()) };
    let buffers = file.vector(field, 4)?;

    let mut weights = Vec::new();
    for entry in buffers.step_by(4) {
        let buffer = file.follow(entry)?;
        let (offset, size) = (file.u64_field(buffer, BUFFER_OFFSET)?, file.u64_field(buffer, BUFFER_SIZE)?);
        let range = match file.field(buffer, BUFFER_DATA)? {
            // Large models keep their data after the FlatBuffer. Writers put 1 as a placeholder.
            _ if offset > 1 => offset..offset.saturating_add(size),
            Some(data) => file.vector(data, 1)?,
            None => continue,
        };
        if range.end - range.start >= min_len {
            weights.push(range);
        }
    }
    Ok(weights)
}

/// Reads single values. The generated bindings need the whole file in memory.
struct FlatBuffer<'a, R>(&'a mut R);

impl<R: Read + Seek> FlatBuffer<'_, R> {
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

    /// The elements of the vector that `field` points to.
    fn vector(&mut self, field: u64, element_size: u64) -> io::Result<Range<u64>> {
        let head = self.follow(field)?;
        let count = u64::from(u32::from_le_bytes(self.bytes(head)?));
        Ok(head + 4..head + 4 + count * element_size)
    }

    /// Where a table's field lies, if it is present. The table's vtable says so, after its own two sizes.
    fn field(&mut self, table: u64, index: u64) -> io::Result<Option<u64>> {
        let distance = i64::from(i32::from_le_bytes(self.bytes(table)?));
        let vtable = table.checked_add_signed(-distance).ok_or(ErrorKind::InvalidData)?;
        let slot = 4 + 2 * index;
        if slot >= u16::from_le_bytes(self.bytes(vtable)?).into() {
            return Ok(None);
        }
        let offset = u16::from_le_bytes(self.bytes(vtable + slot)?);
        Ok((offset > 0).then(|| table + u64::from(offset)))
    }

    fn u64_field(&mut self, table: u64, index: u64) -> io::Result<u64> {
        self.field(table, index)?.map_or(Ok(0), |field| self.bytes(field).map(u64::from_le_bytes))
    }
}
