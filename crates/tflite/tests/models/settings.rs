//! The `{name=value ...}` part of the [notation](crate::notation), which sets fields of an operator or a tensor.
//!
//! An operator takes the names of its options, which `option_tables.txt` lists, and a few of its own fields. A
//! tensor takes the names in [`read_for_tensor`]. A value is one of these:
//!
//! | Value | Meaning |
//! |---|---|
//! | `2`, `2.`, `0.5` | An integer; floats |
//! | `true`, `SAME`, `RELU` | One of the [named values](NAMED_VALUES) |
//! | `[1 2]` | A list of integers or floats |
//! | `'text` | A string |
//! | `0x01ff` | Bytes, which may go on in further such words |
//! | `absent` | No field at all, where the notation would otherwise write one |

use crate::fields::{operator, quantization, sparse_level, sparsity, tensor};
use crate::notation::{Words, skip};
use crate::writer::Field;

const OPTION_TABLES: &str = include_str!("option_tables.txt");

/// The values of the schema's enums. Each is numbered by its place in its row, and `-` holds a place.
const NAMED_VALUES: [&str; 5] = [
    "false true",
    "SAME VALID",
    "NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT",
    "REFLECT SYMMETRIC",
    "FLOAT32 - INT32 - INT64",
];

/// The fields of blockwise quantization, in order. The first two are the indices of tensors, or -1 for none.
const BLOCKWISE_FIELDS: [&str; 4] = ["scales_tensor", "zero_points_tensor", "block_size", "block_shape"];

/// Reads the braces after an operator's name, if there are any. Even empty ones give it a table of options.
pub fn read_for_operator(name: &str, table: &mut Field, words: &mut Words) {
    if !skip(words, "{") {
        return;
    }
    let tag_field =
        if name.starts_with("STABLEHLO") { operator::MORE_OPTIONS_TAG } else { operator::OPTIONS_TAG };
    let options_field = tag_field + 1;
    let mut option_names = Vec::new();
    if let Some(row) = OPTION_TABLES.lines().find(|row| row.split_whitespace().next() == Some(name)) {
        let mut row = row.split_whitespace().skip(1);
        *table.at(&[tag_field]) = number(row.next().expect("a tag"));
        *table.at(&[options_field]) = Field::table([]);
        option_names.extend(row);
    }
    while let Some(setting) = read_name(words) {
        let field = match setting {
            "code_index" => table.at(&[operator::CODE_INDEX]),
            "options_tag" => table.at(&[tag_field]),
            "custom_options" => table.at(&[operator::CUSTOM_OPTIONS]),
            "intermediates" => table.at(&[operator::INTERMEDIATES]),
            _ => table.at(&[options_field, position(&option_names, setting)]),
        };
        *field = read_value(words);
    }
}

/// Reads the braces after a tensor's shape, if there are any.
///
/// A sparse tensor's levels are given in order: `dense_size` adds a dense one, and `segments` adds a compressed
/// one, which then gets its `indices`.
pub fn read_for_tensor(table: &mut Field, words: &mut Words) {
    if !skip(words, "{") {
        return;
    }
    let mut levels = Vec::new();
    while let Some(setting) = read_name(words) {
        let is_bytes = words.peek().is_some_and(|word| word.starts_with("0x"));
        let value = read_value(words);
        match setting {
            "shape" => *table.at(&[tensor::SHAPE]) = value,
            "buffer" => *table.at(&[tensor::BUFFER]) = value,
            "shape_signature" => *table.at(&[tensor::SHAPE_SIGNATURE]) = value,
            "has_rank" => *table.at(&[tensor::HAS_RANK]) = value,
            "external_buffer" => *table.at(&[tensor::EXTERNAL_BUFFER]) = value,
            "traversal_order" => {
                *inner_table(table, tensor::SPARSITY).at(&[sparsity::TRAVERSAL_ORDER]) = value
            }
            "block_map" => *inner_table(table, tensor::SPARSITY).at(&[sparsity::BLOCK_MAP]) = value,
            "dense_size" => levels.push(Field::table([(sparse_level::DENSE_SIZE, value)])),
            "segments" | "indices" => {
                if setting == "segments" {
                    levels.push(Field::table([(sparse_level::FORMAT, Field::int(sparse_level::COMPRESSED))]));
                }
                let level = levels.last_mut().expect("segments come before indices");
                let tag_field = if setting == "segments" {
                    sparse_level::SEGMENTS_TAG
                } else {
                    sparse_level::INDICES_TAG
                };
                *level.at(&[tag_field]) =
                    Field::int(if is_bytes { sparse_level::BYTES } else { sparse_level::INTS });
                *level.at(&[tag_field + 1]) = Field::Table(vec![value]);
            }
            "custom_quantization" => _ = quantization_details(table, quantization::CUSTOM),
            _ => {
                let field = position(&BLOCKWISE_FIELDS, setting);
                *quantization_details(table, quantization::BLOCKWISE).at(&[field]) = value;
            }
        }
    }
    if !levels.is_empty() {
        *inner_table(table, tensor::SPARSITY).at(&[sparsity::LEVELS]) = Field::Tables(levels);
    }
}

/// The table in a field of another, which is made if it is absent.
fn inner_table(table: &mut Field, field: usize) -> &mut Field {
    let inner = table.at(&[field]);
    if let Field::Absent = inner {
        *inner = Field::table([]);
    }
    inner
}

/// The table of a tensor's quantization details, which is given this tag.
fn quantization_details(tensor: &mut Field, tag: usize) -> &mut Field {
    let table = inner_table(tensor, tensor::QUANTIZATION);
    *table.at(&[quantization::DETAILS_TAG]) = Field::int(tag);
    inner_table(table, quantization::DETAILS_TAG + 1)
}

fn position(names: &[&str], name: &str) -> usize {
    names.iter().position(|&known| known == name).unwrap_or_else(|| panic!("there is no setting {name}"))
}

/// Reads `NAME=`, or the closing brace.
fn read_name<'a>(words: &mut Words<'a>) -> Option<&'a str> {
    if skip(words, "}") {
        return None;
    }
    let name = words.next().expect("a closing brace");
    assert!(skip(words, "="), "{name} has no value");
    Some(name)
}

fn read_value(words: &mut Words) -> Field {
    match words.next().expect("a value") {
        "absent" => Field::Absent,
        "[" => {
            let entries: Vec<_> =
                words.take_while(|&word| word != "]").map(|word| bits(word) as u32).collect();
            Field::list(&entries, u32::to_le_bytes)
        }
        word if word.starts_with('\'') => Field::bytes(&word[1..]),
        word if word.starts_with("0x") => {
            let mut bytes = hex(&word[2..]);
            while let Some(more) = words.next_if(|word| word.starts_with("0x")) {
                bytes.extend(hex(&more[2..]));
            }
            Field::bytes(bytes)
        }
        word => number(word),
    }
}

fn number(word: &str) -> Field {
    Field::Scalar(bits(word))
}

/// The bits of an integer, an `f32` or a named value.
fn bits(word: &str) -> u64 {
    if let Some(code) = NAMED_VALUES.iter().find_map(|row| row.split(' ').position(|name| name == word)) {
        code as u64
    } else if word.contains('.') {
        word.parse::<f32>().expect(word).to_bits().into()
    } else {
        word.parse::<i64>().expect(word) as u64
    }
}

/// The bytes that pairs of hexadecimal digits stand for.
pub fn hex(digits: &str) -> Vec<u8> {
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).expect(digits))
        .collect()
}
