//! Takes a file apart into [`Field`]s, by the schema that the parser is generated from.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use super::writer::Field;
use crate::WEIGHTS;

/// What a field of a table holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A number of this many bytes.
    Integer(usize),
    Float,
    /// Numbers of this many bytes each.
    Integers(usize),
    Floats,
    Table(&'static str),
    Tables(&'static str),
    /// A table, which the field before it selects.
    Union(&'static str),
    Unread,
}

struct Schema {
    tables: HashMap<&'static str, Vec<Kind>>,
    unions: HashMap<&'static str, Vec<&'static str>>,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let text = include_str!("../../../../crates/tflite/schema.fbs");
    let declared = |keyword: &'static str, separator: char| {
        text.split(keyword).skip(1).filter_map(move |rest| {
            let (name, body) = rest.split_once('}')?.0.split_once('{')?;
            let members = body.split(separator).filter_map(|member| member.rsplit(':').next()).map(str::trim);
            Some((
                name.split([' ', ':']).next()?,
                members.filter(|member| !member.is_empty()).collect::<Vec<_>>(),
            ))
        })
    };
    let (enums, unions): (HashMap<_, _>, HashMap<_, _>) =
        (declared("\nenum ", ',').collect(), declared("\nunion ", ',').collect());
    let size = |name| match name {
        "bool" | "byte" | "ubyte" => Some(1),
        "ushort" => Some(2),
        "int" | "uint" => Some(4),
        "long" | "ulong" => Some(8),
        _ => enums.contains_key(name).then_some(1),
    };
    let kinds = |field: &'static str| match field.split([' ', '[', ']']).find(|word| !word.is_empty()) {
        None => vec![],
        Some(_) if field.ends_with("(deprecated)") => vec![Kind::Unread],
        Some("float") => vec![if field.starts_with('[') { Kind::Floats } else { Kind::Float }],
        Some(name) if field.starts_with('[') => vec![size(name).map_or(Kind::Tables(name), Kind::Integers)],
        Some(name) if unions.contains_key(name) => vec![Kind::Integer(1), Kind::Union(name)],
        Some(name) => vec![size(name).map_or(Kind::Table(name), Kind::Integer)],
    };
    let tables =
        declared("\ntable ", ';').map(|(name, fields)| (name, fields.into_iter().flat_map(kinds).collect()));
    Schema { tables: tables.collect(), unions }
});

/// The kind of a table's field, given the fields before it. A union gives the table that is selected.
fn resolve(kind: Kind, before: &[Field]) -> Kind {
    let (Kind::Union(name), Some(Field::Scalar(tag))) = (kind, before.last()) else { return kind };
    SCHEMA.unions[name]
        .get((*tag as u8 as usize).wrapping_sub(1))
        .map_or(Kind::Unread, |name| Kind::Table(name))
}

/// Every number and list in a field, whether present or not. Absent tables are among them, and not entered.
pub fn leaves<'a>(field: &'a mut Field, kind: Kind, found: &mut Vec<(&'a mut Field, Kind)>) {
    match (field, kind) {
        (_, Kind::Unread | Kind::Union(_)) => {}
        (Field::Tables(tables), Kind::Tables(name)) => {
            tables.iter_mut().for_each(|table| leaves(table, Kind::Table(name), found));
        }
        (Field::Table(fields), Kind::Table(name)) => {
            let kinds = &SCHEMA.tables[name];
            fields.resize(kinds.len(), Field::Absent);
            let kinds: Vec<_> =
                kinds.iter().enumerate().map(|(at, &kind)| resolve(kind, &fields[..at])).collect();
            fields.iter_mut().zip(kinds).for_each(|(field, kind)| leaves(field, kind, found));
        }
        leaf => found.push(leaf),
    }
}

/// A file's root table, and where its long lists of bytes lie.
pub fn read(file: &[u8]) -> Option<(Field, Vec<Range<usize>>)> {
    let mut reader = Reader { file, allowance: 2 * file.len(), weights: Vec::new() };
    Some((reader.field(0, Kind::Table("Model"))?, reader.weights))
}

struct Reader<'a> {
    file: &'a [u8],
    /// Many tables can share a list, which is then copied for each.
    allowance: usize,
    weights: Vec<Range<usize>>,
}

impl Reader<'_> {
    fn number(&self, at: usize, size: usize) -> Option<usize> {
        Some(self.file.get(at..at + size)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn field(&mut self, at: usize, kind: Kind) -> Option<Field> {
        self.allowance = self.allowance.checked_sub(1)?;
        let target = || Some(at + self.number(at, 4)?);
        Some(match kind {
            Kind::Unread | Kind::Union(_) => Field::Absent,
            Kind::Integer(size) => Field::Scalar(self.number(at, size)? as u64),
            Kind::Float => self.field(at, Kind::Integer(4))?,
            Kind::Floats => self.field(at, Kind::Integers(4))?,
            Kind::Integers(size) => {
                let (start, count) = (target()? + 4, self.number(target()?, 4)?);
                let place = start..start + count * size;
                self.allowance = self.allowance.checked_sub(place.len())?;
                self.weights.extend((size == 1 && count >= WEIGHTS).then(|| place.clone()));
                Field::List(count, self.file.get(place)?.to_vec())
            }
            Kind::Tables(name) => {
                let (start, count) = (target()? + 4, self.number(target()?, 4)?);
                let tables = (0..count).map(|index| self.field(start + 4 * index, Kind::Table(name)));
                Field::Tables(tables.collect::<Option<_>>()?)
            }
            Kind::Table(name) => self.table(target()?, name)?,
        })
    }

    fn table(&mut self, start: usize, name: &str) -> Option<Field> {
        let vtable = start.checked_add_signed(-(self.number(start, 4)? as i32 as isize))?;
        let (end, mut fields) = (vtable + self.number(vtable, 2)?, Vec::new());
        for (slot, &kind) in (vtable + 4..).step_by(2).zip(&SCHEMA.tables[name]) {
            fields.push(match if slot < end { self.number(slot, 2)? } else { 0 } {
                0 => Field::Absent,
                offset => self.field(start + offset, resolve(kind, &fields))?,
            });
        }
        Some(Field::Table(fields))
    }
}
