//! Mutations of single fields, which go by their types in the schema and not by what they mean.

use inferrite_core::DataType;

use super::fields::operator;
use super::schema::{self, FieldType, LeafField};
use super::writer::Field;
use crate::FuzzRng;

/// Changes a field of an operator's builtin options, or a byte of its custom ones.
pub fn mutate_options(operator: &mut Field, rng: &mut FuzzRng) -> Option<()> {
    if let Field::List { bytes, .. } = operator.at(&[operator::CUSTOM_OPTIONS]) {
        return rng.mutate_element(DataType::I8, bytes);
    }
    let options_type = schema::union_member("BuiltinOptions", operator.get(operator::OPTIONS_TAG));
    let leaves = schema::leaves(operator.at(&[operator::OPTIONS_TAG + 1]), options_type);
    mutate_leaf(rng.pick(leaves)?, rng)
}

/// Changes any number or list in a model.
pub fn mutate_any_field(model: &mut Field, rng: &mut FuzzRng) -> Option<()> {
    mutate_leaf(rng.pick(schema::leaves(model, schema::ROOT))?, rng)
}

fn mutate_leaf(LeafField { field, field_type }: LeafField, rng: &mut FuzzRng) -> Option<()> {
    *field = match field_type {
        _ if rng.one_in(12) => Field::Absent,
        // A byte is a flag or an enum, so small values mean the most.
        FieldType::Integer { size: 1 } => {
            Field::int(if rng.one_in(8) { rng.below(256) } else { rng.below(4) })
        }
        FieldType::Integer { size } => Field::int(rng.integer(field.index() as i32 as i64, 8 * size as u32)),
        FieldType::Float => Field::int(rng.float().to_bits()),
        FieldType::Integers { size: 4 } => {
            let mut numbers = field.numbers();
            rng.mutate_list(&mut numbers, |rng, old| rng.integer(old, 32))?;
            Field::list(&numbers, |number| (number as i32).to_le_bytes())
        }
        FieldType::Integers { size: 1 } => mutated_list(field, DataType::I8, rng),
        FieldType::Integers { size: 2 } => mutated_list(field, DataType::I16, rng),
        FieldType::Integers { .. } => mutated_list(field, DataType::I64, rng),
        FieldType::Floats => mutated_list(field, DataType::F32, rng),
        // A table is a leaf only while it is absent. Once it is there, its own fields are leaves.
        FieldType::Tables(_) => Field::Tables(vec![Field::Table(vec![])]),
        FieldType::Table(_) | FieldType::Union(_) | FieldType::Unread => Field::Table(vec![]),
    };
    Some(())
}

/// A copy of a list with one element changed, and sometimes its length too.
fn mutated_list(list: &Field, dtype: DataType, rng: &mut FuzzRng) -> Field {
    let mut bytes = list.contents().to_vec();
    if rng.one_in(3) {
        bytes.resize(rng.below(bytes.len() / dtype.size() + 3) * dtype.size(), 0);
    }
    rng.mutate_element(dtype, &mut bytes);
    Field::List { count: bytes.len() / dtype.size(), bytes }
}
