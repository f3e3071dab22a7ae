//! Writes FlatBuffers by field number, so that the tests check the schema and do not depend on it.

#[derive(Clone, Debug)]
pub enum Field {
    Absent,
    /// Eight little-endian bytes, which read as any narrower number too.
    Scalar(u64),
    /// A count of numbers, and their bytes.
    List(usize, Vec<u8>),
    Table(Vec<Field>),
    Tables(Vec<Field>),
}

impl Field {
    pub fn int(number: impl TryInto<i64>) -> Self {
        Self::Scalar(number.try_into().ok().expect("the number fits") as u64)
    }

    pub fn bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self::List(bytes.as_ref().len(), bytes.as_ref().into())
    }

    pub fn list<T: Copy, const N: usize>(numbers: &[T], bytes: fn(T) -> [u8; N]) -> Self {
        Self::List(numbers.len(), numbers.iter().copied().flat_map(bytes).collect())
    }

    pub fn ints(numbers: &[i32]) -> Self {
        Self::list(numbers, i32::to_le_bytes)
    }

    /// The field of a table, or the table of a list, at a path of indices. Absent fields are made on the way.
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
        self.append(&mut file, 0);
        file
    }

    /// Appends a list or a table, and points the offset at `slot` to it.
    fn append(&self, file: &mut Vec<u8>, slot: usize) {
        let start_object = |file: &mut Vec<u8>, first_word: fn(usize, usize) -> usize, number: usize| {
            let start = (file.len() + 4).next_multiple_of(8) - 4;
            file.resize(start, 0);
            file[slot..slot + 4].copy_from_slice(&((start - slot) as u32).to_le_bytes());
            file.extend((first_word(start, number) as u32).to_le_bytes());
            file.len()
        };
        match self {
            Self::Absent => {}
            Self::Scalar(bits) => file[slot..slot + 8].copy_from_slice(&bits.to_le_bytes()),
            Self::List(count, bytes) => {
                start_object(file, |_, count| count, *count);
                file.extend(bytes.iter().chain(&[0]));
            }
            Self::Tables(tables) => {
                let slots = start_object(file, |_, count| count, tables.len());
                file.resize(slots + 4 * tables.len(), 0);
                tables.iter().enumerate().for_each(|(index, table)| table.append(file, slots + 4 * index));
            }
            Self::Table(fields) => {
                let vtable = file.len().next_multiple_of(2);
                file.resize(vtable, 0);
                let place = |(index, field)| if matches!(field, &Self::Absent) { 0 } else { 4 + 8 * index };
                let sizes = [4 + 2 * fields.len(), 4 + 8 * fields.len()].into_iter();
                file.extend(
                    sizes.chain(fields.iter().enumerate().map(place)).flat_map(|n| (n as u16).to_le_bytes()),
                );
                let slots = start_object(file, |start, vtable| start - vtable, vtable);
                file.resize(slots + 8 * fields.len(), 0);
                fields.iter().enumerate().for_each(|(index, field)| field.append(file, slots + 8 * index));
            }
        }
    }
}
