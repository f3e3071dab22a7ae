//! Finds the weights in a file without reading them, so that a loader can leave them there.
//!
//! A Protocol Buffers message is a series of fields, each a key and then a number or a run of bytes with its
//! length. So it is enough to read the keys and lengths, and to enter only the messages that can lead to a tensor:
//!
//! ```text
//! Model ─┬─ Graph ────┬─ Tensor ── RawData
//!        │            └─ Node ── Attribute ─┬─ Tensor ...
//!        └─ Function ─── Node ...           └─ Graph ...
//! ```

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

/// A part of the file that is, or may hold, a tensor's bytes.
#[derive(Clone, Copy)]
enum Part {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    RawData,
}

impl Part {
    /// The part that this one holds in the field of this number, by `proto/onnx.proto`.
    fn field(self, number: u64) -> Option<Self> {
        use Part::*;
        Some(match (self, number) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) => Attribute,
            (Graph | Attribute, 5) => Tensor,
            (Tensor, 9) => RawData,
            _ => return None,
        })
    }
}

/// The places of the tensors that take at least `min_len` bytes, in no particular order.
///
/// [`parse`](crate::parse) never looks at those bytes, so it can be given an
/// [outline](inferrite_core::Backing::outlined_file) without them.
pub fn weight_ranges(file: &mut (impl Read + Seek), min_len: u64) -> io::Result<Vec<Range<u64>>> {
    let mut pending = vec![(Part::Model, 0..file.seek(SeekFrom::End(0))?)];
    let mut weights = Vec::new();
    while let Some((part, range)) = pending.pop() {
        if let Part::RawData = part {
            weights.push(range);
            continue;
        }
        let mut position = range.start;
        while position < range.end {
            let field = Field::read(file, position..range.end)?;
            position = field.contents.end;
            if field.contents.end - field.contents.start >= min_len {
                pending.extend(part.field(field.number).map(|inner| (inner, field.contents)));
            }
        }
    }
    Ok(weights)
}

/// One field of a message.
pub struct Field {
    pub number: u64,
    /// Empty for a number. The next field starts at its end.
    pub contents: Range<u64>,
}

impl Field {
    /// Reads the head of the field that `rest` of a message starts with.
    pub fn read(file: &mut (impl Read + Seek), rest: Range<u64>) -> io::Result<Self> {
        // Protocol Buffers' wire types.
        const VARINT: u64 = 0;
        const FIXED_64: u64 = 1;
        const DELIMITED: u64 = 2;
        const FIXED_32: u64 = 5;

        file.seek(SeekFrom::Start(rest.start))?;
        // A key holds the wire type in its lowest three bits, and the field's number above them.
        let key = varint(file)?;
        let mut fixed_bytes = 0;
        let mut len = 0;
        match key & 7 {
            VARINT => _ = varint(file)?,
            FIXED_64 => fixed_bytes = 8,
            FIXED_32 => fixed_bytes = 4,
            DELIMITED => len = varint(file)?,
            _ => return Err(ErrorKind::InvalidData.into()),
        }
        let start = file.stream_position()? + fixed_bytes;
        let end = start.checked_add(len).filter(|&end| end <= rest.end).ok_or(ErrorKind::InvalidData)?;
        Ok(Self { number: key >> 3, contents: start..end })
    }
}

/// Reads an integer of seven bits to a byte, the lowest first. A byte's top bit says that another follows.
fn varint(file: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let mut byte = [0];
        file.read_exact(&mut byte)?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(value);
        }
    }
    Err(ErrorKind::InvalidData.into())
}
