//! Small models, their inputs and their expected outputs, as text.
//!
//! ```text
//! # A comment.
//! MEAN {27 (1)} @x f32 2x2: 1 2 3 4, const i32 1: 1 -> f32 2x1: 1.5 3.5
//! ```
//!
//! | Notation | Meaning |
//! |---|---|
//! | `{27 (1)}` | Fields of the operator from the options' tag on, or of a tensor. `#5` skips to a field. |
//! | `1`, `1.`, `_`, `[1 2]`, `'text`, `0x01`, `(1 2)`, `<(1) (2)>` | A field: absent, a list, bytes, a table, tables. |
//! | `@x`, `-` | A tensor's name, which alone refers to it; an absent input. |
//! | `const`, `var` | Stored values; a variable. Other operands that nothing writes are inputs. |
//! | `i8(0.5 3)`, `i8(0.1/0.2 0 3)` | A scale and zero point; scales, a zero point and an axis. |
//! | `?2x3` | Extents, of which the first is symbolic. A scalar has none. |
//! | `: 1 2; 3 4`, `: ..` | The values in each run; 1, 2, 3 and so on. Results that have values are outputs. |
//! | `in`, `out`, `---` | A subgraph's own inputs and outputs; the start of the next subgraph. |
//! | `! text` | The model must be refused with this text. |

use std::iter::Peekable;
use std::str::SplitWhitespace;

use inferrite_core::{DataType, Tensor, TensorInfo};

use crate::writer::Field;

/// In the order of their codes.
const TYPES: &str =
    "f32 f16 i32 u8 i64 string bool i16 complex i8 f64 - u64 resource - u32 u16 i4 bf16 i2 u4";

/// A tensor's name, and its contents in each run.
pub type Feed = (String, Vec<Tensor>);

#[derive(Default)]
pub struct Case {
    pub text: String,
    pub inputs: Vec<Feed>,
    pub outputs: Vec<Feed>,
    pub refusal: Option<String>,
    pub operators: Vec<String>,
    buffers: Vec<Field>,
    subgraphs: Vec<Subgraph>,
}

#[derive(Default)]
struct Subgraph {
    names: Vec<String>,
    tensors: Vec<Field>,
    inputs: Vec<i32>,
    outputs: Vec<i32>,
    operators: Vec<Field>,
}

type Words<'a> = Peekable<SplitWhitespace<'a>>;

impl Case {
    pub fn new(text: &str) -> Self {
        let (buffers, subgraphs) = (vec![Field::Table(vec![])], vec![Subgraph::default()]);
        let mut case = Self { text: text.into(), buffers, subgraphs, ..Self::default() };
        // An indented line goes on from the one before.
        for line in text.replace("\n  ", " ").lines().filter(|line| !line.starts_with('#')) {
            let spaced =
                "{}()[]<,:;".chars().fold(line.into(), |line: String, c| line.replace(c, &format!(" {c} ")));
            let words = &mut spaced.split_whitespace().peekable();
            match words.next() {
                None => {}
                Some("!") => case.refusal = Some(line[1..].trim().into()),
                Some("---") => case.subgraphs.push(Subgraph::default()),
                Some("in") => case.subgraph().inputs = case.operands(words, false),
                Some("out") => case.subgraph().outputs = case.operands(words, true),
                Some(name) => case.operator(name, words),
            }
        }
        case
    }

    pub fn model(&self) -> Field {
        let builtins: Vec<_> = include_str!("../../src/builtins.txt").split_whitespace().collect();
        let code = |name: &String| {
            let code = builtins.iter().position(|builtin| builtin == name).unwrap_or(32);
            Field::Table(vec![Field::int(code.min(127)), Field::bytes(name), Field::Absent, Field::int(code)])
        };
        let subgraph = |Subgraph { tensors, inputs, outputs, operators, .. }: &Subgraph| {
            let [tensors, operators] = [tensors, operators].map(|tables| Field::Tables(tables.clone()));
            Field::Table(vec![tensors, Field::ints(inputs), Field::ints(outputs), operators])
        };
        let codes = Field::Tables(self.operators.iter().map(code).collect());
        let subgraphs = Field::Tables(self.subgraphs.iter().map(subgraph).collect());
        Field::Table(vec![
            Field::int(3),
            codes,
            subgraphs,
            Field::Absent,
            Field::Tables(self.buffers.clone()),
        ])
    }

    fn subgraph(&mut self) -> &mut Subgraph {
        self.subgraphs.last_mut().expect("there is always one")
    }

    fn operator(&mut self, name: &str, words: &mut Words) {
        let mut operator = Field::Table(vec![Field::int(self.operators.len())]);
        self.operators.push(name.into());
        set_fields(&mut operator, 3, words);
        *operator.at(&[1]) = Field::ints(&self.operands(words, false));
        *operator.at(&[2]) = Field::ints(&self.operands(words, true));
        self.subgraph().operators.push(operator);
    }

    fn operands(&mut self, words: &mut Words, results: bool) -> Vec<i32> {
        let mut indices = Vec::new();
        while words.next_if_eq(&"->").is_none() && words.peek().is_some() {
            indices.push(self.operand(words, results));
            words.next_if_eq(&",");
        }
        indices
    }

    fn operand(&mut self, words: &mut Words, result: bool) -> i32 {
        if words.next_if_eq(&"-").is_some() {
            return -1;
        }
        let (main, index) = (self.subgraphs.len() == 1, self.subgraph().tensors.len() as i32);
        let name =
            words.next_if(|word| word.starts_with('@')).map_or(format!("t{index}"), |name| name[1..].into());
        if let Some(known) = self.subgraph().names.iter().position(|known| *known == name) {
            return known as i32;
        }
        let role = words.next_if(|&word| word == "const" || word == "var");
        let element = words.next().expect("a type");
        let mut tensor = Field::Table(vec![]);
        *tensor.at(&[1]) = Field::int(TYPES.split(' ').position(|known| known == element).expect(element));
        *tensor.at(&[3]) = Field::bytes(&name);
        *tensor.at(&[4]) = quantization(words);
        *tensor.at(&[5]) = Field::int(role == Some("var"));
        let dims = words.next_if(|word| word.starts_with(|c: char| c == '?' || c.is_ascii_digit()));
        let dims: Vec<_> = dims.into_iter().flat_map(|dims| dims.split('x')).collect();
        let extents: Vec<i32> = dims.iter().map(|dim| dim.trim_start_matches('?').parse().unwrap()).collect();
        *tensor.at(&[0]) = Field::ints(&extents);
        *tensor.at(&[7]) = Field::ints(&dims.iter().map(|dim| dim.parse().unwrap_or(-1)).collect::<Vec<_>>());
        set_fields(&mut tensor, 0, words);

        let mut runs = Vec::new();
        while words.next_if(|&word| word == ":" || word == ";").is_some() {
            runs.push(values(element, &extents, words));
        }
        match role {
            Some("const") => {
                *tensor.at(&[2]) = Field::int(self.buffers.len());
                self.buffers.push(Field::Table(vec![Field::bytes(runs[0].bytes())]));
            }
            None if main && !runs.is_empty() && result => {
                self.subgraph().outputs.push(index);
                self.outputs.push((name.clone(), runs));
            }
            None if main && !runs.is_empty() => {
                self.subgraph().inputs.push(index);
                self.inputs.push((name.clone(), runs));
            }
            _ => {}
        }
        self.subgraph().names.push(name);
        self.subgraph().tensors.push(tensor);
        index
    }
}

fn quantization(words: &mut Words) -> Field {
    if words.next_if_eq(&"(").is_none() {
        return Field::Absent;
    }
    let parts: Vec<_> = words.take_while(|&word| word != ")").collect();
    let scales: Vec<f32> = parts[0].split('/').map(|scale| scale.parse().unwrap()).collect();
    let number = |index: usize| parts.get(index).map_or(0i64, |number| number.parse().unwrap());
    let mut table = Field::Table(vec![]);
    *table.at(&[2]) = Field::list(&scales, f32::to_le_bytes);
    *table.at(&[3]) = Field::list(&vec![number(1); scales.len()], i64::to_le_bytes);
    *table.at(&[6]) = Field::int(number(2));
    table
}

/// Values that are too few or too many for their extents, as those of a sparse tensor are, form a vector.
fn values(element: &str, extents: &[i32], words: &mut Words) -> Tensor {
    let mut dims: Vec<_> =
        extents.iter().map(|&dim| dim as usize).chain((element == "complex").then_some(2)).collect();
    let count = dims.iter().fold(1usize, |count, &dim| count.saturating_mul(dim));
    let values: Vec<f64> = match words.next_if_eq(&"..") {
        Some(_) => (1..=count).map(|value| value as f64).collect(),
        None => {
            std::iter::from_fn(|| words.next_if(|word| word.parse::<f64>().is_ok())?.parse().ok()).collect()
        }
    };
    if values.len() != count {
        dims = vec![values.len()];
    }
    let other = if element == "complex" { DataType::F32 } else { DataType::U8 };
    let dtype = DataType::ALL.into_iter().find(|dtype| dtype.to_string() == element).unwrap_or(other);
    Tensor::from_fn(TensorInfo::new(dtype, &dims).unwrap(), |index| values[index]).unwrap()
}

fn set_fields(table: &mut Field, mut slot: usize, words: &mut Words) {
    if words.next_if_eq(&"{").is_none() {
        return;
    }
    while words.next_if_eq(&"}").is_none() {
        slot =
            words.next_if(|word| word.starts_with('#')).map_or(slot, |number| number[1..].parse().unwrap());
        *table.at(&[slot]) = field(words);
        slot += 1;
    }
}

pub fn hex(digits: &str) -> Vec<u8> {
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

fn field(words: &mut Words) -> Field {
    let until = |end, words: &mut Words| -> Vec<_> {
        std::iter::from_fn(|| words.next_if(|word| *word == end).is_none().then(|| field(words))).collect()
    };
    match words.next().expect("a field") {
        "_" => Field::Absent,
        "(" => Field::Table(until(")", words)),
        "<" => Field::Tables(until(">", words)),
        "[" => Field::list(&until("]", words).iter().collect::<Vec<_>>(), |number| match number {
            Field::Scalar(bits) => (*bits as u32).to_le_bytes(),
            other => panic!("{other:?} is not a number"),
        }),
        word if word.starts_with('\'') => Field::bytes(&word[1..]),
        word if word.starts_with("0x") => {
            let more = std::iter::from_fn(|| words.next_if(|word| word.starts_with("0x")));
            Field::bytes([word].into_iter().chain(more).flat_map(|word| hex(&word[2..])).collect::<Vec<_>>())
        }
        word if word.contains('.') => Field::Scalar(word.parse::<f32>().expect(word).to_bits().into()),
        word => Field::int(word.parse::<i64>().expect(word)),
    }
}
