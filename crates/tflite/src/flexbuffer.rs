//! The FlexBuffers maps that hold the options of custom operators.

use inferrite_core::{Attribute, Attributes};

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const STRING: u8 = 5;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const VECTOR_INT: u8 = 11;
const VECTOR_FLOAT: u8 = 13;
const BLOB: u8 = 25;
const BOOL: u8 = 26;

/// The numbers, strings, blobs and lists of numbers in a map, or `None` if the bytes are not one.
pub fn attributes(bytes: &[u8]) -> Option<Attributes> {
    let [.., packed, width] = *bytes else { return None };
    let root = Slot { at: bytes.len().checked_sub(2 + usize::from(width))?, width: width.into(), packed };
    let mut reader = Reader { bytes, allowance: bytes.len().saturating_mul(16) };
    if root.kind() != MAP {
        return None;
    }
    // Before a map's values stand the offset of its keys, their width, and their count.
    let (start, width) = (reader.follow(root.at, root.width)?, root.target_width());
    let keys = reader.follow(start.checked_sub(3 * width)?, width)?;
    let key_width = reader.unsigned(start - 2 * width, width).filter(|&width| width <= 8)? as usize;
    let mut attributes = Attributes::new();
    for (index, slot) in reader.elements(root)?.into_iter().enumerate() {
        let key =
            bytes[reader.follow(keys + index * key_width, key_width)?..].split(|&byte| byte == 0).next()?;
        reader.spend(key.len())?;
        if let Some(value) = reader.attribute(slot) {
            attributes.insert(String::from_utf8_lossy(key).into(), value);
        }
    }
    Some(attributes)
}

/// A number, or the offset of anything larger.
#[derive(Clone, Copy)]
struct Slot {
    at: usize,
    width: usize,
    /// The kind, and in the two lowest bits the width of what an offset points to.
    packed: u8,
}

impl Slot {
    fn kind(self) -> u8 {
        self.packed >> 2
    }

    fn target_width(self) -> usize {
        1 << (self.packed & 3)
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    /// Bounds the work on entries that all point to one long list.
    allowance: usize,
}

impl Reader<'_> {
    fn spend(&mut self, amount: usize) -> Option<()> {
        self.allowance = self.allowance.checked_sub(amount)?;
        Some(())
    }

    fn unsigned(&self, at: usize, width: usize) -> Option<u64> {
        let bytes = self.bytes.get(at..)?.get(..width).filter(|_| matches!(width, 1 | 2 | 4 | 8))?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn follow(&self, at: usize, width: usize) -> Option<usize> {
        at.checked_sub(self.unsigned(at, width)?.try_into().ok()?)
    }

    /// Where a list or string starts, and its length.
    fn sized(&mut self, slot: Slot) -> Option<(usize, usize)> {
        let (start, width) = (self.follow(slot.at, slot.width)?, slot.target_width());
        let len = self.unsigned(start.checked_sub(width)?, width)?.try_into().ok()?;
        self.spend(len).filter(|()| len <= self.bytes.len()).map(|()| (start, len))
    }

    fn elements(&mut self, list: Slot) -> Option<Vec<Slot>> {
        let ((start, len), width) = (self.sized(list)?, list.target_width());
        let packed = |index: usize| match list.kind() {
            MAP | VECTOR => self.bytes.get(start + len * width + index).copied(),
            typed => Some((typed - VECTOR_INT + INT) << 2),
        };
        (0..len)
            .map(|index| Some(Slot { at: start + index * width, width, packed: packed(index)? }))
            .collect()
    }

    fn int(&self, slot: Slot) -> Option<i64> {
        let (bits, unused) = (self.unsigned(slot.at, slot.width)? as i64, 64 - 8 * slot.width);
        match slot.kind() {
            INT => Some(bits << unused >> unused),
            UINT | BOOL => Some(bits),
            _ => None,
        }
    }

    fn float(&self, slot: Slot) -> Option<f32> {
        let bits = self.unsigned(slot.at, slot.width)?;
        match (slot.kind(), slot.width) {
            (FLOAT, 4) => Some(f32::from_bits(bits as u32)),
            (FLOAT, 8) => Some(f64::from_bits(bits) as f32),
            _ => self.int(slot).map(|int| int as f32),
        }
    }

    fn attribute(&mut self, slot: Slot) -> Option<Attribute> {
        match slot.kind() {
            INT | UINT | BOOL => self.int(slot).map(Attribute::Int),
            FLOAT => self.float(slot).map(Attribute::Float),
            STRING | BLOB => {
                let (start, len) = self.sized(slot)?;
                let bytes = self.bytes[start..].get(..len)?;
                Some(match slot.kind() {
                    STRING => Attribute::Text(String::from_utf8_lossy(bytes).into()),
                    _ => Attribute::Bytes(bytes.into()),
                })
            }
            VECTOR..=VECTOR_FLOAT => {
                let slots = self.elements(slot)?;
                let ints = slots.iter().map(|&slot| self.int(slot)).collect::<Option<_>>();
                let floats = || slots.iter().map(|&slot| self.float(slot)).collect::<Option<_>>();
                ints.map(Attribute::Ints).or_else(|| floats().map(Attribute::Floats))
            }
            _ => None,
        }
    }
}
