//! Takes a file apart into [`Field`]s, by the schema that the parser is generated from.
//!
//! A FlatBuffer does not say what types its fields have. They are read here from the text of `schema.fbs`, so the
//! fuzzer knows every field that the parser does.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use super::writer::Field;
use crate::MIN_WEIGHT_BYTES;

const SCHEMA_TEXT: &str = include_str!("../../../../crates/tflite/schema.fbs");

/// The type of a file's root table.
pub const ROOT: FieldType = FieldType::Table("Model");

/// What a field of a table holds. Sizes are in bytes, and names are those of the schema.
#[derive(Clone, Copy)]
pub enum FieldType {
    Integer {
        size: usize,
    },
    Float,
    Integers {
        size: usize,
    },
    Floats,
    Table(&'static str),
    Tables(&'static str),
    /// A table whose type the field before it selects.
    Union(&'static str),
    /// A field that the parser skips.
    Unread,
}

/// The types that the declarations of one keyword list, by the declarations' names.
type Declarations = HashMap<&'static str, Vec<&'static str>>;

struct Schema {
    /// The type of each field, by its number.
    tables: HashMap<&'static str, Vec<FieldType>>,
    unions: Declarations,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let enums = declarations("\nenum ", ',');
    let unions = declarations("\nunion ", ',');
    let mut tables = HashMap::new();
    for (name, fields) in declarations("\ntable ", ';') {
        tables
            .insert(name, fields.into_iter().flat_map(|field| field_types(field, &enums, &unions)).collect());
    }
    Schema { tables, unions }
});

/// Finds each `KEYWORD Name { member: type SEPARATOR ... }`, and keeps what follows the colon of each member.
fn declarations(keyword: &'static str, separator: char) -> Declarations {
    let declaration = |text: &'static str| {
        let (head, body) = text.split_once('}')?.0.split_once('{')?;
        let name = head.split([' ', ':']).next()?;
        let types = body.split(separator).filter_map(|member| member.rsplit(':').next()).map(str::trim);
        Some((name, types.filter(|text| !text.is_empty()).collect()))
    };
    SCHEMA_TEXT.split(keyword).skip(1).filter_map(declaration).collect()
}

/// The fields that a table's member of this type takes up: two for a union, which has a tag, and one otherwise.
fn field_types(text: &'static str, enums: &Declarations, unions: &Declarations) -> Vec<FieldType> {
    let Some(name) = text.split([' ', '[', ']']).find(|word| !word.is_empty()) else { return vec![] };
    if text.ends_with("(deprecated)") {
        return vec![FieldType::Unread];
    }
    if unions.contains_key(name) {
        return vec![FieldType::Integer { size: 1 }, FieldType::Union(name)];
    }
    let integer_size = match name {
        "bool" | "byte" | "ubyte" => Some(1),
        "ushort" => Some(2),
        "int" | "uint" => Some(4),
        "long" | "ulong" => Some(8),
        _ => enums.contains_key(name).then_some(1),
    };
    let is_list = text.starts_with('[');
    vec![match integer_size {
        Some(size) if is_list => FieldType::Integers { size },
        Some(size) => FieldType::Integer { size },
        None if name == "float" && is_list => FieldType::Floats,
        None if name == "float" => FieldType::Float,
        None if is_list => FieldType::Tables(name),
        None => FieldType::Table(name),
    }]
}

/// The type of the table that a union's tag selects. Tags count from 1.
pub fn union_member(union: &str, tag: &Field) -> FieldType {
    let member =
        (tag.index() as u8).checked_sub(1).and_then(|index| SCHEMA.unions[union].get(usize::from(index)));
    member.map_or(FieldType::Unread, |name| FieldType::Table(name))
}

/// A field's type, in which a union is replaced by the table that the last of `earlier_fields` selects.
fn resolve(field_type: FieldType, earlier_fields: &[Field]) -> FieldType {
    match (field_type, earlier_fields.last()) {
        (FieldType::Union(name), Some(tag)) => union_member(name, tag),
        _ => field_type,
    }
}

/// A number, a list of numbers, or a table that is absent.
pub struct LeafField<'a> {
    pub field: &'a mut Field,
    pub field_type: FieldType,
}

/// Every leaf in a field at any depth, whether the file has it or not.
pub fn leaves(field: &mut Field, field_type: FieldType) -> Vec<LeafField<'_>> {
    let mut found = Vec::new();
    collect_leaves(field, field_type, &mut found);
    found
}

fn collect_leaves<'a>(field: &'a mut Field, field_type: FieldType, found: &mut Vec<LeafField<'a>>) {
    match (field, field_type) {
        (_, FieldType::Unread | FieldType::Union(_)) => {}
        (Field::Tables(tables), FieldType::Tables(name)) => {
            for table in tables {
                collect_leaves(table, FieldType::Table(name), found);
            }
        }
        (Field::Table(fields), FieldType::Table(name)) => {
            let declared = &SCHEMA.tables[name];
            fields.resize(declared.len(), Field::Absent);
            let types: Vec<_> = (0..declared.len()).map(|at| resolve(declared[at], &fields[..at])).collect();
            for (field, field_type) in fields.iter_mut().zip(types) {
                collect_leaves(field, field_type, found);
            }
        }
        (field, field_type) => found.push(LeafField { field, field_type }),
    }
}

pub struct DecodedFile {
    /// The root table.
    pub model: Field,
    /// Where the file's long lists of bytes lie.
    pub weights: Vec<Range<usize>>,
}

/// Takes a file apart, unless it is damaged.
pub fn decode(file: &[u8]) -> Option<DecodedFile> {
    let mut decoder = FileDecoder { file, work_left: 2 * file.len(), weights: Vec::new() };
    let model = decoder.field(0, ROOT)?;
    Some(DecodedFile { model, weights: decoder.weights })
}

struct FileDecoder<'a> {
    file: &'a [u8],
    /// How many more fields and bytes may be read. Many tables can share a list, which is then copied for each.
    work_left: usize,
    weights: Vec<Range<usize>>,
}

impl FileDecoder<'_> {
    /// The little-endian number of `size` bytes at a position.
    fn number(&self, at: usize, size: usize) -> Option<usize> {
        Some(self.file.get(at..at + size)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Where the offset at a position points to.
    fn follow(&self, at: usize) -> Option<usize> {
        Some(at + self.number(at, 4)?)
    }

    /// The bytes that the elements take in the list which the offset at a position points to.
    fn list(&self, at: usize, element_size: usize) -> Option<Range<usize>> {
        let head = self.follow(at)?;
        let count = self.number(head, 4)?;
        Some(head + 4..head + 4 + count * element_size)
    }

    fn field(&mut self, at: usize, field_type: FieldType) -> Option<Field> {
        self.work_left = self.work_left.checked_sub(1)?;
        Some(match field_type {
            FieldType::Unread | FieldType::Union(_) => Field::Absent,
            FieldType::Integer { size } => Field::Scalar(self.number(at, size)? as u64),
            FieldType::Float => self.field(at, FieldType::Integer { size: 4 })?,
            FieldType::Floats => self.field(at, FieldType::Integers { size: 4 })?,
            FieldType::Integers { size } => {
                let place = self.list(at, size)?;
                self.work_left = self.work_left.checked_sub(place.len())?;
                if size == 1 && place.len() >= MIN_WEIGHT_BYTES {
                    self.weights.push(place.clone());
                }
                Field::List { count: place.len() / size, bytes: self.file.get(place)?.to_vec() }
            }
            FieldType::Tables(name) => {
                let offsets = self.list(at, 4)?.step_by(4);
                Field::Tables(
                    offsets.map(|at| self.field(at, FieldType::Table(name))).collect::<Option<_>>()?,
                )
            }
            FieldType::Table(name) => self.table(self.follow(at)?, name)?,
        })
    }

    /// A table starts with the distance back to its vtable. That has two sizes, and then each field's offset.
    fn table(&mut self, start: usize, name: &str) -> Option<Field> {
        let vtable = start.checked_add_signed(-(self.number(start, 4)? as i32 as isize))?;
        let vtable_end = vtable + self.number(vtable, 2)?;
        let mut fields = Vec::new();
        for (entry, &field_type) in (vtable + 4..).step_by(2).zip(&SCHEMA.tables[name]) {
            let offset = if entry < vtable_end { self.number(entry, 2)? } else { 0 };
            fields.push(match offset {
                0 => Field::Absent,
                _ => self.field(start + offset, resolve(field_type, &fields))?,
            });
        }
        Some(Field::Table(fields))
    }
}
