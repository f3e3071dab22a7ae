//! Reads and changes a tree of [`Field`]s, in which earlier mutations may have left any field absent.

use super::writer::Field;

impl Field {
    /// A field of a table, or a table of a list. One that does not exist is absent.
    pub(super) fn get(&self, index: usize) -> &Self {
        let (Self::Table(parts) | Self::Tables(parts)) = self else { return &Self::Absent };
        parts.get(index).unwrap_or(&Self::Absent)
    }

    /// The list of tables in a field of this table, which is made if it is absent.
    pub(super) fn tables(&mut self, field: usize) -> &mut Vec<Self> {
        let field = self.at(&[field]);
        if let Self::Absent = field {
            *field = Self::Tables(Vec::new());
        }
        let Self::Tables(tables) = field else { panic!("{field:?} is not a list of tables") };
        tables
    }

    /// Adds a table to the list in a field, and gives its index.
    pub(super) fn add(&mut self, field: usize, table: Self) -> i64 {
        self.tables(field).push(table);
        self.tables(field).len() as i64 - 1
    }

    /// A scalar as an index or a code. An absent one has the default, which is zero.
    pub(super) fn index(&self) -> usize {
        if let Self::Scalar(bits) = self { *bits as u32 as usize } else { 0 }
    }

    /// The bytes of a list.
    pub(super) fn contents(&self) -> &[u8] {
        if let Self::List { bytes, .. } = self { bytes } else { &[] }
    }

    /// The entries of a list of `int`.
    pub(super) fn numbers(&self) -> Vec<i64> {
        self.contents().as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into()).collect()
    }

    /// Makes a field of this table a list of `int`.
    pub(super) fn set_numbers(&mut self, field: usize, numbers: &[i64]) {
        *self.at(&[field]) = Self::list(numbers, |number| (number as i32).to_le_bytes());
    }
}
