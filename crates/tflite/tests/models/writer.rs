//! Writes FlatBuffers by field number, so that the tests check the schema and do not depend on it.
//!
//! An object is written after whatever points to it. Every field of a table gets an aligned slot of eight bytes,
//! whatever its type, so the writer need not know the types:
//!
//! ```text
//! file     root offset │ "TFL3" │ the root table ...
//! table    vtable: its size, the table's size, each field's offset (0: absent) │ distance to vtable │ slots ...
//! list     count │ elements ... │ 0
//! tables   count │ an offset to each table ...
//! ```

/// The size of a table's slot for a field.
const SLOT: usize = 8;

/// The size of an offset, and of the count or the distance to a vtable with which an object starts.
const WORD: usize = 4;

/// A FlatBuffer or any part of one, as a tree that is easy to change.
#[derive(Clone, Debug)]
pub enum Field {
    Absent,
    /// Eight little-endian bytes, which read as any narrower number too.
    Scalar(u64),
    /// A list of numbers, or a string.
    List {
        count: usize,
        bytes: Vec<u8>,
    },
    /// A table's fields, by number.
    Table(Vec<Field>),
    /// A list of tables.
    Tables(Vec<Field>),
}

impl Field {
    pub fn int(number: impl TryInto<i64>) -> Self {
        Self::Scalar(number.try_into().ok().expect("the number fits") as u64)
    }

    pub fn bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self::List { count: bytes.as_ref().len(), bytes: bytes.as_ref().into() }
    }

    pub fn list<T: Copy, const N: usize>(numbers: &[T], to_bytes: fn(T) -> [u8; N]) -> Self {
        Self::List { count: numbers.len(), bytes: numbers.iter().copied().flat_map(to_bytes).collect() }
    }

    pub fn ints(numbers: &[i32]) -> Self {
        Self::list(numbers, i32::to_le_bytes)
    }

    /// A table with these fields, each given with its number. The others are absent.
    pub fn table(fields: impl IntoIterator<Item = (usize, Self)>) -> Self {
        let mut table = Self::Table(Vec::new());
        for (number, field) in fields {
            *table.at(&[number]) = field;
        }
        table
    }

    /// Follows a path of field numbers and list indices. Fields that a table lacks are added, as absent ones.
    pub fn at(&mut self, path: &[usize]) -> &mut Self {
        path.iter().fold(self, |parent, &index| {
            let (Self::Table(fields) | Self::Tables(fields)) = parent else {
                panic!("{parent:?} has no parts")
            };
            fields.resize(fields.len().max(index + 1), Self::Absent);
            &mut fields[index]
        })
    }

    /// A file with this table as its root.
    pub fn file(&self) -> Vec<u8> {
        let mut file = b"\0\0\0\0TFL3".to_vec();
        self.write(&mut file, 0);
        file
    }

    /// Fills in the slot that lies at `slot`. A list or a table is appended to the file, and the slot points to
    /// it.
    fn write(&self, file: &mut Vec<u8>, slot: usize) {
        match self {
            Self::Absent => {}
            Self::Scalar(bits) => file[slot..slot + SLOT].copy_from_slice(&bits.to_le_bytes()),
            Self::List { count, bytes } => {
                start_object(file, slot);
                push_word(file, *count);
                file.extend(bytes);
                // Strings end with a zero, and it does other lists no harm.
                file.push(0);
            }
            Self::Tables(tables) => {
                start_object(file, slot);
                push_word(file, tables.len());
                write_in_slots(file, tables, WORD);
            }
            Self::Table(fields) => {
                let vtable = push_vtable(file, fields);
                let table = start_object(file, slot);
                push_word(file, table - vtable);
                write_in_slots(file, fields, SLOT);
            }
        }
    }
}

/// Pads the file so that what follows an object's first word is aligned, and points the offset at `slot` to the
/// object. Returns where it starts.
fn start_object(file: &mut Vec<u8>, slot: usize) -> usize {
    let start = (file.len() + WORD).next_multiple_of(SLOT) - WORD;
    file.resize(start, 0);
    file[slot..slot + WORD].copy_from_slice(&((start - slot) as u32).to_le_bytes());
    start
}

fn push_word(file: &mut Vec<u8>, number: usize) {
    file.extend((number as u32).to_le_bytes());
}

/// Appends the vtable of a table with these fields, and returns where it starts.
fn push_vtable(file: &mut Vec<u8>, fields: &[Field]) -> usize {
    let start = file.len().next_multiple_of(2);
    file.resize(start, 0);
    let vtable_size = 2 * (2 + fields.len());
    let table_size = WORD + SLOT * fields.len();
    let offset = |(index, field)| if matches!(field, &Field::Absent) { 0 } else { WORD + SLOT * index };
    for entry in [vtable_size, table_size].into_iter().chain(fields.iter().enumerate().map(offset)) {
        file.extend((entry as u16).to_le_bytes());
    }
    start
}

/// Appends a slot for each part, and then whatever those slots point to.
fn write_in_slots(file: &mut Vec<u8>, parts: &[Field], slot_size: usize) {
    let first_slot = file.len();
    file.resize(first_slot + slot_size * parts.len(), 0);
    for (index, part) in parts.iter().enumerate() {
        part.write(file, first_slot + slot_size * index);
    }
}
