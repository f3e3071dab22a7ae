//! Constants of integers that are narrower than a byte.
//!
//! Such a constant has the type `u8` or `i8`, and [reads](Constant::read) as one byte for each element. Until then
//! it stays packed, as its file has it.

use std::sync::Arc;

use super::constant::Encoding;
use crate::{Constant, ConstantData, DataType, Result, Tensor, TensorInfo, ensure};

/// How narrow integers lie in bytes. Signed ones are in two's complement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BitPacking {
    /// The width of each: 2, 4 or 8.
    pub bits: usize,
    /// How many unused places follow each row, which is the last axis. Rows need not start on a byte.
    pub row_padding: usize,
    /// Whether a byte's first integer is in its highest bits. Most formats put it in the lowest.
    pub high_first: bool,
}

impl BitPacking {
    /// Integers that follow each other without gaps, from the lowest bits of each byte.
    pub const fn dense(bits: usize) -> Self {
        Self { bits, row_padding: 0, high_first: false }
    }

    /// The number and the length of the rows of `info`, which must fill exactly the `found` bytes.
    pub(crate) fn rows(self, info: &TensorInfo, found: usize) -> Result<[usize; 2]> {
        let Self { bits, row_padding, .. } = self;
        ensure!(matches!(info.dtype(), DataType::U8 | DataType::I8), "{info} cannot be packed into bits");
        ensure!(matches!(bits, 2 | 4 | 8), "integers are packed in 2, 4 or 8 bits, not in {bits}");
        let row_len = info.shape().last().copied().unwrap_or(1).max(1);
        let rows = info.elements() / row_len;
        let needed = rows.saturating_mul(row_len.saturating_add(row_padding)).div_ceil(8 / bits);
        ensure!(needed == found, "{info} in {bits} bits takes {needed} bytes, but there are {found}");
        Ok([rows, row_len])
    }
}

/// What a packed constant is made from.
pub(super) struct Packed {
    bytes: Constant,
    packing: BitPacking,
    row_len: usize,
    dtype: DataType,
}

impl Constant {
    /// Integers of the type and shape `info` that are packed in `bytes`, whose own type and shape do not matter.
    ///
    /// The type is `u8` or `i8`, and may be quantized.
    pub fn packed(info: TensorInfo, bytes: &Self, packing: BitPacking) -> Result<Self> {
        let [_, row_len] = packing.rows(&info, bytes.info().byte_len())?;
        let packed = Arc::new(Packed { bytes: bytes.clone(), packing, row_len, dtype: info.dtype() });
        let encoding = Encoding::Packed(packed.clone());
        Self::encoded(info.clone(), ("packed", packing), std::slice::from_ref(bytes), encoding, move || {
            let mut tensor = Tensor::zeros(info.clone())?;
            let codes = packed.read()?;
            codes.copy_to(0, tensor.bytes_mut());
            let offset = codes.offset();
            tensor.bytes_mut().iter_mut().for_each(|code| *code = code.wrapping_sub(offset));
            Ok(tensor)
        })
    }

    fn as_packed(&self) -> Option<&Packed> {
        match self.encoding() {
            Some(Encoding::Packed(packed)) if self.info().dtype() == packed.dtype => Some(packed),
            _ => None,
        }
    }

    /// The width in which a constant of `u8` or `i8` is stored.
    pub(super) fn stored_bits(&self) -> usize {
        self.as_packed().map_or(8, |packed| packed.packing.bits)
    }

    /// Reads a constant of `u8` or `i8` without unpacking it.
    pub(super) fn read_codes(&self) -> Result<Codes> {
        let dtype = self.info().dtype();
        match self.as_packed() {
            Some(packed) => packed.read(),
            None => Packed { bytes: self.clone(), packing: BitPacking::dense(8), row_len: 1, dtype }.read(),
        }
    }
}

impl Packed {
    fn read(&self) -> Result<Codes> {
        let Self { packing, row_len, dtype, .. } = *self;
        // Without padding, all integers make one row.
        let row_len = if packing.row_padding == 0 { usize::MAX } else { row_len };
        Ok(Codes { data: self.bytes.read()?, packing, row_len, is_signed: dtype == DataType::I8 })
    }
}

/// Integers that have been read, and are unpacked on demand into *codes*: each one's distance from the least that
/// its type can hold. So codes are unsigned, whatever the type.
pub(super) struct Codes {
    data: ConstantData,
    packing: BitPacking,
    row_len: usize,
    is_signed: bool,
}

impl Codes {
    /// The code of the integer zero.
    pub fn offset(&self) -> u8 {
        u8::from(self.is_signed) << (self.packing.bits - 1)
    }

    /// Fills `codes` from this row-major position on.
    pub fn copy_to(&self, mut position: usize, mut codes: &mut [u8]) {
        while !codes.is_empty() {
            let len = codes.len().min(self.row_len - position % self.row_len);
            let (in_row, rest) = codes.split_at_mut(len);
            let place = position + position / self.row_len * self.packing.row_padding;
            match (self.packing.bits, self.packing.high_first) {
                (2, false) => self.unpack::<4, false>(place, in_row),
                (2, true) => self.unpack::<4, true>(place, in_row),
                (4, false) => self.unpack::<2, false>(place, in_row),
                (4, true) => self.unpack::<2, true>(place, in_row),
                _ => self.unpack::<1, false>(place, in_row),
            }
            (position, codes) = (position + len, rest);
        }
    }

    /// Unpacks consecutive places. The constant parameters let the compiler vectorise the loop over whole bytes.
    fn unpack<const PER_BYTE: usize, const HIGH_FIRST: bool>(&self, place: usize, codes: &mut [u8]) {
        let (bits, offset) = (8 / PER_BYTE, self.offset());
        let split = |byte: u8| -> [u8; PER_BYTE] {
            std::array::from_fn(|index| {
                let from_lowest = if HIGH_FIRST { PER_BYTE - 1 - index } else { index };
                // Flipping the sign bit of a two's complement number gives its distance from the least.
                ((byte >> (from_lowest * bits)) & (u8::MAX >> (8 - bits))) ^ offset
            })
        };
        let mut bytes = &self.data.bytes()[place / PER_BYTE..];
        let skipped = place % PER_BYTE;
        let (head, codes) = codes.split_at_mut(codes.len().min((PER_BYTE - skipped) % PER_BYTE));
        if !head.is_empty() {
            head.copy_from_slice(&split(bytes[0])[skipped..][..head.len()]);
            bytes = &bytes[1..];
        }
        let (whole, tail) = codes.as_chunks_mut::<PER_BYTE>();
        whole.iter_mut().zip(bytes).for_each(|(codes, &byte)| *codes = split(byte));
        if !tail.is_empty() {
            tail.copy_from_slice(&split(bytes[whole.len()])[..tail.len()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(dtype: DataType, dims: &[usize], bytes: &[u8], packing: BitPacking) -> Result<Vec<i64>> {
        let bytes = Constant::from(Tensor::from_slice(&[bytes.len()], bytes)?);
        Constant::packed(TensorInfo::new(dtype, dims)?, &bytes, packing)?.read()?.view().to_i64s()
    }

    #[test]
    fn signs_orders_and_padding() -> Result<()> {
        let nibbles = BitPacking::dense(4);
        assert_eq!(unpacked(DataType::U8, &[3], &[0xF1, 0x08], nibbles)?, [1, 15, 8]);
        assert_eq!(unpacked(DataType::I8, &[3], &[0xF1, 0x08], nibbles)?, [1, -1, -8]);
        assert_eq!(
            unpacked(DataType::U8, &[2], &[0xF1], BitPacking { high_first: true, ..nibbles })?,
            [15, 1]
        );
        assert_eq!(unpacked(DataType::I8, &[4], &[0b1110_0100], BitPacking::dense(2))?, [0, 1, -2, -1]);
        // The second row starts in the middle of a byte.
        let padded = BitPacking { row_padding: 1, ..nibbles };
        assert_eq!(unpacked(DataType::U8, &[2, 2], &[0x21, 0x3F, 0xF4], padded)?, [1, 2, 3, 4]);
        Ok(())
    }

    #[test]
    fn the_bytes_must_fit() {
        let error = unpacked(DataType::U8, &[5], &[0, 0], BitPacking::dense(4)).unwrap_err();
        assert!(error.to_string().contains("takes 3 bytes, but there are 2"), "{error}");
    }
}
