//! Reads the FlexBuffers maps that hold the options of custom operators.
//!
//! FlexBuffers is a format without a schema, like JSON. It is read from the end, and its offsets point backwards.
//! Each value has a slot of 1, 2, 4 or 8 bytes, which holds a number or else the offset of something larger, and a
//! type byte, which says which:
//!
//! ```text
//! buffer    ... │ the root's slot │ its type byte │ the slot's width
//! string    length │▸bytes ...                                               ▸ is where its offset points
//! vector    length │▸slots ... │ type bytes ...                              a typed vector has no type bytes
//! map       offset of the keys │ their width │ length │▸slots ... │ type bytes ...
//! keys      ▸the offset of each key, which ends with a zero ...
//! ```

use inferrite_core::{Attribute, Attributes};

// The types of values.
const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const STRING: u8 = 5;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const VECTOR_INT: u8 = 11;
const VECTOR_UINT: u8 = 12;
const VECTOR_FLOAT: u8 = 13;
const BLOB: u8 = 25;
const BOOL: u8 = 26;

/// How many entries of lists and strings may be read for each byte. Many entries can point to one long list.
const WORK_PER_BYTE: usize = 16;

/// The numbers, strings, blobs and lists of numbers in a map, or `None` if the bytes are not one.
///
/// An entry that is of another type, or damaged, is left out.
pub fn attributes(bytes: &[u8]) -> Option<Attributes> {
    let [ref rest @ .., type_byte, width] = *bytes else { return None };
    let root = FlexSlot::new(rest.len().checked_sub(width.into())?, width.into(), type_byte);
    if root.value_type != MAP {
        return None;
    }
    let mut reader = FlexReader { bytes, work_left: bytes.len().saturating_mul(WORK_PER_BYTE) };
    let width = root.target_width;
    let first_slot = reader.follow(root.at, root.width)?;
    let keys = reader.follow(first_slot.checked_sub(3 * width)?, width)?;
    let key_width = reader.unsigned(first_slot - 2 * width, width)?;
    if key_width > 8 {
        return None;
    }
    let key_width = key_width as usize;

    let mut attributes = Attributes::new();
    for (index, slot) in reader.elements(root)?.into_iter().enumerate() {
        let key_start = reader.follow(keys + index * key_width, key_width)?;
        let key = bytes[key_start..].split(|&byte| byte == 0).next()?;
        reader.charge_work(key.len())?;
        if let Some(value) = reader.attribute(slot) {
            attributes.insert(String::from_utf8_lossy(key).into(), value);
        }
    }
    Some(attributes)
}

/// Where a value's slot lies, and what its type byte says.
#[derive(Clone, Copy)]
struct FlexSlot {
    at: usize,
    width: usize,
    value_type: u8,
    /// If the slot holds an offset: the width of the length and the slots that it points to.
    target_width: usize,
}

impl FlexSlot {
    /// A type byte has the type, and in its two lowest bits the logarithm of the target's width.
    fn new(at: usize, width: usize, type_byte: u8) -> Self {
        Self { at, width, value_type: type_byte >> 2, target_width: 1 << (type_byte & 3) }
    }
}

/// The elements of a string, a blob, a vector or a map.
struct FlexList {
    start: usize,
    len: usize,
}

/// Every method gives `None` if what it reads is damaged.
struct FlexReader<'a> {
    bytes: &'a [u8],
    work_left: usize,
}

impl<'a> FlexReader<'a> {
    fn charge_work(&mut self, entries: usize) -> Option<()> {
        self.work_left = self.work_left.checked_sub(entries)?;
        Some(())
    }

    /// The little-endian number of `width` bytes at a position.
    fn unsigned(&self, at: usize, width: usize) -> Option<u64> {
        if !matches!(width, 1 | 2 | 4 | 8) {
            return None;
        }
        let bytes = self.bytes.get(at..)?.get(..width)?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Where the offset at a position points to.
    fn follow(&self, at: usize, width: usize) -> Option<usize> {
        at.checked_sub(self.unsigned(at, width)?.try_into().ok()?)
    }

    /// The list that a slot points to.
    fn list(&mut self, slot: FlexSlot) -> Option<FlexList> {
        let start = self.follow(slot.at, slot.width)?;
        let len = self.unsigned(start.checked_sub(slot.target_width)?, slot.target_width)?.try_into().ok()?;
        self.charge_work(len)?;
        (len <= self.bytes.len()).then_some(FlexList { start, len })
    }

    /// The bytes of a string or a blob.
    fn contents(&mut self, slot: FlexSlot) -> Option<&'a [u8]> {
        let FlexList { start, len } = self.list(slot)?;
        self.bytes[start..].get(..len)
    }

    /// The slots of a vector, or of a map's values.
    fn elements(&mut self, vector: FlexSlot) -> Option<Vec<FlexSlot>> {
        let FlexList { start, len } = self.list(vector)?;
        let width = vector.target_width;
        let type_bytes = start + len * width;
        let element = |index: usize| {
            let type_byte = match vector.value_type {
                VECTOR_INT => INT << 2,
                VECTOR_UINT => UINT << 2,
                VECTOR_FLOAT => FLOAT << 2,
                _ => *self.bytes.get(type_bytes + index)?,
            };
            Some(FlexSlot::new(start + index * width, width, type_byte))
        };
        (0..len).map(element).collect()
    }

    fn int(&self, slot: FlexSlot) -> Option<i64> {
        let bits = self.unsigned(slot.at, slot.width)? as i64;
        let unused_bits = 64 - 8 * slot.width;
        match slot.value_type {
            // The two shifts extend the sign.
            INT => Some(bits << unused_bits >> unused_bits),
            UINT | BOOL => Some(bits),
            _ => None,
        }
    }

    /// A float, or an integer as one.
    fn float(&self, slot: FlexSlot) -> Option<f32> {
        let bits = self.unsigned(slot.at, slot.width)?;
        match (slot.value_type, slot.width) {
            (FLOAT, 4) => Some(f32::from_bits(bits as u32)),
            (FLOAT, 8) => Some(f64::from_bits(bits) as f32),
            _ => self.int(slot).map(|int| int as f32),
        }
    }

    fn attribute(&mut self, slot: FlexSlot) -> Option<Attribute> {
        match slot.value_type {
            INT | UINT | BOOL => self.int(slot).map(Attribute::Int),
            FLOAT => self.float(slot).map(Attribute::Float),
            STRING => Some(Attribute::Text(String::from_utf8_lossy(self.contents(slot)?).into())),
            BLOB => Some(Attribute::Bytes(self.contents(slot)?.into())),
            VECTOR | VECTOR_INT | VECTOR_UINT | VECTOR_FLOAT => {
                // A list is of integers if all its elements are, and otherwise of floats.
                let slots = self.elements(slot)?;
                if let Some(ints) = slots.iter().map(|&slot| self.int(slot)).collect() {
                    return Some(Attribute::Ints(ints));
                }
                slots.iter().map(|&slot| self.float(slot)).collect::<Option<_>>().map(Attribute::Floats)
            }
            _ => None,
        }
    }
}
