//! The fields that edits know by their meaning, and access that tolerates any of them being absent.

use super::writer::Field;

// Of the model.
pub const CODES: usize = 1;
pub const SUBGRAPHS: usize = 2;
pub const BUFFERS: usize = 4;
// Of a subgraph. An operator's inputs and outputs have the same numbers.
pub const TENSORS: usize = 0;
pub const INPUTS: usize = 1;
pub const OUTPUTS: usize = 2;
pub const OPERATORS: usize = 3;
// Of an operator.
pub const CODE: usize = 0;
// Of a tensor.
pub const SHAPE: usize = 0;
pub const ELEMENT: usize = 1;
pub const BUFFER: usize = 2;
pub const NAME: usize = 3;
pub const QUANTIZATION: usize = 4;
// Of a buffer.
pub const DATA: usize = 0;

impl Field {
    pub(super) fn get(&self, index: usize) -> &Self {
        let (Self::Table(parts) | Self::Tables(parts)) = self else { return &Self::Absent };
        parts.get(index).unwrap_or(&Self::Absent)
    }

    /// The list of tables in a field of this table, which is made if it is absent.
    pub(super) fn tables(&mut self, index: usize) -> &mut Vec<Self> {
        let field = self.at(&[index]);
        if let Self::Absent = field {
            *field = Self::Tables(Vec::new());
        }
        let Self::Tables(tables) = field else { panic!("{field:?} is no list of tables") };
        tables
    }

    /// Adds a table to the list in a field, and gives its index.
    pub(super) fn add(&mut self, index: usize, table: Self) -> i64 {
        self.tables(index).push(table);
        self.tables(index).len() as i64 - 1
    }

    pub(super) fn index(&self) -> usize {
        if let Self::Scalar(bits) = self { *bits as u32 as usize } else { 0 }
    }

    pub(super) fn contents(&self) -> &[u8] {
        if let Self::List(_, bytes) = self { bytes } else { &[] }
    }

    /// The entries of a list of `int`.
    pub(super) fn numbers(&self) -> Vec<i64> {
        self.contents().as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into()).collect()
    }

    pub(super) fn set_numbers(&mut self, index: usize, numbers: &[i64]) {
        *self.at(&[index]) = Self::list(numbers, |number| (number as i32).to_le_bytes());
    }
}
