//! The text in `cases/`, in which each paragraph is a small model with its inputs and its expected outputs.
//!
//! A line is an operator, its settings, its inputs, an arrow and its outputs. An indented line continues the
//! one before.
//!
//! ```text
//! # The mean of each row.
//! MEAN {keep_dims=true} @x f32 2x2: 1 2 3 4, const i32 1: 1 -> f32 2x1: 1.5 3.5
//! ```
//!
//! A tensor is `@NAME ROLE TYPE(QUANTIZATION) SHAPE {SETTINGS}: VALUES`, of which only the type is required:
//!
//! | Notation | Meaning |
//! |---|---|
//! | `@x` | A name. Once the tensor is declared, its name alone refers to it |
//! | `-` | An optional input that is left out |
//! | `const`, `var` | A constant with these values; a variable tensor |
//! | `i8(0.5 3)` | A scale and a zero point |
//! | `i8(0.1/0.2 0 3)` | A scale for each index of an axis, their zero point, and that axis |
//! | `2x3`, `?2x3` | A shape; one whose first dimension may have any size. A scalar has none |
//! | `{name=value ...}` | Options of an operator, or other fields of a tensor: see `settings.rs` |
//! | `: 1 2; 3 4` | The values in a first and a second run. They make it an input or an output of the model |
//! | `: ..` | The values 1, 2, 3 and so on |
//!
//! Other lines:
//!
//! | Line | Meaning |
//! |---|---|
//! | `---` | Starts the next subgraph. The first is number 0, and is the model |
//! | `in TENSORS`, `out TENSORS` | The inputs and outputs of such a subgraph |
//! | `! Unsupported: text` | The model must be refused, by an error of this `ErrorKind` that contains the text |

use std::iter::Peekable;
use std::str::SplitWhitespace;

use inferrite_core::{DataType, Tensor, TensorInfo};

use crate::fields::{buffer, model, operator, operator_code, quantization, subgraph, tensor};
use crate::settings;
use crate::writer::Field;

/// The types in the order of their codes. `-` holds the place of one that no case uses.
const TYPES: &str =
    "f32 f16 i32 u8 i64 string bool i16 complex i8 f64 - u64 resource - u32 u16 i4 bf16 i2 u4";

/// The builtin operators in the order of their codes.
const BUILTINS: &str = include_str!("../../src/builtins.txt");

/// Each of these is a word by itself, with or without spaces around it.
const PUNCTUATION: &str = "{}()[]=,:;";

/// The rest of a line.
pub type Words<'a> = Peekable<SplitWhitespace<'a>>;

/// One paragraph.
#[derive(Default)]
pub struct Case {
    pub text: String,
    pub inputs: Vec<CaseTensor>,
    pub outputs: Vec<CaseTensor>,
    pub refusal: Option<ExpectedError>,
    /// The name of every operator. Each gets an operator code of its own, at the same index.
    pub operators: Vec<String>,
    buffers: Vec<Field>,
    subgraphs: Vec<CaseSubgraph>,
}

/// An input or an output of the model.
pub struct CaseTensor {
    pub name: String,
    /// Its contents in each run.
    pub runs: Vec<Tensor>,
}

pub struct ExpectedError {
    /// The name of its `ErrorKind`.
    pub kind: String,
    /// A part of its message.
    pub text: String,
}

#[derive(Default)]
struct CaseSubgraph {
    /// The name of each of `tensors`.
    names: Vec<String>,
    tensors: Vec<Field>,
    inputs: Vec<i32>,
    outputs: Vec<i32>,
    operators: Vec<Field>,
}

/// Which side of an operator's arrow a tensor stands on.
#[derive(Clone, Copy)]
enum ArrowSide {
    Inputs,
    Outputs,
}

impl Case {
    pub fn new(text: &str) -> Self {
        let mut case = Self {
            text: text.into(),
            // Buffer 0 is the empty one, for tensors without contents.
            buffers: vec![Field::table([])],
            subgraphs: vec![CaseSubgraph::default()],
            ..Self::default()
        };
        for line in text.replace("\n  ", " ").lines().filter(|line| !line.starts_with('#')) {
            case.read_line(line);
        }
        case
    }

    /// The root table of its file.
    pub fn model(&self) -> Field {
        Field::table([
            (model::VERSION, Field::int(3)),
            (model::OPERATOR_CODES, Field::Tables(self.operators.iter().map(|name| code_of(name)).collect())),
            (model::SUBGRAPHS, Field::Tables(self.subgraphs.iter().map(CaseSubgraph::table).collect())),
            (model::BUFFERS, Field::Tables(self.buffers.clone())),
        ])
    }

    /// The subgraph that is being read.
    fn subgraph(&mut self) -> &mut CaseSubgraph {
        self.subgraphs.last_mut().expect("there is always one")
    }

    fn read_line(&mut self, line: &str) {
        if let Some(refusal) = line.strip_prefix("! ") {
            let (kind, text) = refusal.split_once(": ").expect("a kind and a text");
            self.refusal = Some(ExpectedError { kind: kind.into(), text: text.into() });
            return;
        }
        let spaced = |c: char| if PUNCTUATION.contains(c) { format!(" {c} ") } else { c.into() };
        let line: String = line.chars().map(spaced).collect();
        let words = &mut line.split_whitespace().peekable();
        match words.next() {
            None => {}
            Some("---") => self.subgraphs.push(CaseSubgraph::default()),
            Some("in") => self.subgraph().inputs = self.read_tensors(words, ArrowSide::Inputs),
            Some("out") => self.subgraph().outputs = self.read_tensors(words, ArrowSide::Outputs),
            Some(name) => self.read_operator(name, words),
        }
    }

    fn read_operator(&mut self, name: &str, words: &mut Words) {
        let mut table = Field::table([(operator::CODE_INDEX, Field::int(self.operators.len()))]);
        self.operators.push(name.into());
        settings::read_for_operator(name, &mut table, words);
        *table.at(&[operator::INPUTS]) = Field::ints(&self.read_tensors(words, ArrowSide::Inputs));
        *table.at(&[operator::OUTPUTS]) = Field::ints(&self.read_tensors(words, ArrowSide::Outputs));
        self.subgraph().operators.push(table);
    }

    /// Reads up to the arrow or the end of the line, and gives the tensors' indices.
    fn read_tensors(&mut self, words: &mut Words, side: ArrowSide) -> Vec<i32> {
        let mut indices = Vec::new();
        while !skip(words, "->") && words.peek().is_some() {
            indices.push(self.read_tensor(words, side));
            skip(words, ",");
        }
        indices
    }

    /// Reads a tensor's declaration or a reference to one, and gives its index.
    fn read_tensor(&mut self, words: &mut Words, side: ArrowSide) -> i32 {
        if skip(words, "-") {
            return -1;
        }
        let index = self.subgraph().tensors.len() as i32;
        let name =
            words.next_if(|word| word.starts_with('@')).map_or(format!("t{index}"), |name| name[1..].into());
        if let Some(known) = self.subgraph().names.iter().position(|known| *known == name) {
            return known as i32;
        }

        let is_constant = skip(words, "const");
        let is_variable = skip(words, "var");
        let element = words.next().expect("a type");
        let quantization = read_quantization(words);
        let shape = CaseShape::read(words);
        let mut table = Field::table([
            (tensor::SHAPE, Field::ints(&shape.dims)),
            (
                tensor::ELEMENT,
                Field::int(TYPES.split(' ').position(|known| known == element).expect(element)),
            ),
            (tensor::NAME, Field::bytes(&name)),
            (tensor::QUANTIZATION, quantization),
            (tensor::IS_VARIABLE, Field::int(is_variable)),
            (tensor::SHAPE_SIGNATURE, Field::ints(&shape.signature)),
        ]);
        settings::read_for_tensor(&mut table, words);

        let mut runs = Vec::new();
        while skip(words, ":") || skip(words, ";") {
            runs.push(read_values(element, &shape.dims, words));
        }
        let is_in_model = self.subgraphs.len() == 1;
        if is_constant {
            *table.at(&[tensor::BUFFER]) = Field::int(self.buffers.len());
            self.buffers.push(Field::table([(buffer::DATA, Field::bytes(runs[0].bytes()))]));
        } else if is_in_model && !is_variable && !runs.is_empty() {
            self.add_port(side, index, CaseTensor { name: name.clone(), runs });
        }
        self.subgraph().names.push(name);
        self.subgraph().tensors.push(table);
        index
    }

    /// Makes a tensor an input or an output of the model.
    fn add_port(&mut self, side: ArrowSide, index: i32, tensor: CaseTensor) {
        match side {
            ArrowSide::Inputs => {
                self.subgraph().inputs.push(index);
                self.inputs.push(tensor);
            }
            ArrowSide::Outputs => {
                self.subgraph().outputs.push(index);
                self.outputs.push(tensor);
            }
        }
    }

    /// The model's inputs in one of the runs, as a runner takes them.
    pub fn inputs_of_run(&self, run: usize) -> impl Iterator<Item = (&String, &Tensor)> {
        self.inputs.iter().map(move |input| (&input.name, &input.runs[run]))
    }
}

impl CaseSubgraph {
    fn table(&self) -> Field {
        Field::table([
            (subgraph::TENSORS, Field::Tables(self.tensors.clone())),
            (subgraph::INPUTS, Field::ints(&self.inputs)),
            (subgraph::OUTPUTS, Field::ints(&self.outputs)),
            (subgraph::OPERATORS, Field::Tables(self.operators.clone())),
        ])
    }
}

/// Takes the next word if it is this one, and says whether it was.
pub fn skip(words: &mut Words, word: &str) -> bool {
    words.next_if(|&next| next == word).is_some()
}

/// The operator code of a builtin, or of a custom operator for any other name.
fn code_of(name: &str) -> Field {
    let position = |name: &str| BUILTINS.split_whitespace().position(|builtin| builtin == name);
    let code = position(name).or(position("CUSTOM")).expect("CUSTOM is a builtin");
    Field::table([
        (operator_code::SHORT_CODE, Field::int(code.min(i8::MAX as usize))),
        (operator_code::CUSTOM_CODE, Field::bytes(name)),
        (operator_code::CODE, Field::int(code)),
    ])
}

/// A shape, as a file declares it.
struct CaseShape {
    dims: Vec<i32>,
    /// The same, with -1 for each dimension that may have any size.
    signature: Vec<i32>,
}

impl CaseShape {
    fn read(words: &mut Words) -> Self {
        let word = words.next_if(|word| word.starts_with(|c: char| c == '?' || c.is_ascii_digit()));
        let dims: Vec<_> = word.into_iter().flat_map(|word| word.split('x')).collect();
        Self {
            dims: dims.iter().map(|dim| dim.trim_start_matches('?').parse().expect(dim)).collect(),
            signature: dims.iter().map(|dim| dim.parse().unwrap_or(-1)).collect(),
        }
    }
}

/// Reads `(SCALES ZERO_POINT AXIS)`, if it is there. The last two are 0 if they are left out.
fn read_quantization(words: &mut Words) -> Field {
    if !skip(words, "(") {
        return Field::Absent;
    }
    let mut parts = words.take_while(|&word| word != ")").collect::<Vec<_>>().into_iter();
    let scales: Vec<f32> =
        parts.next().expect("scales").split('/').map(|scale| scale.parse().expect(scale)).collect();
    let mut next_number = || parts.next().map_or(0i64, |number| number.parse().expect(number));
    let zero_point = next_number();
    let axis = next_number();
    Field::table([
        (quantization::SCALES, Field::list(&scales, f32::to_le_bytes)),
        (quantization::ZERO_POINTS, Field::list(&vec![zero_point; scales.len()], i64::to_le_bytes)),
        (quantization::AXIS, Field::int(axis)),
    ])
}

/// Reads a tensor's values in one run.
///
/// Values that are too few or too many for the shape form a vector, as those of a sparse or bit-packed tensor do.
fn read_values(element: &str, dims: &[i32], words: &mut Words) -> Tensor {
    let is_complex = element == "complex";
    let mut dims: Vec<_> = dims.iter().map(|&dim| dim as usize).collect();
    if is_complex {
        dims.push(2);
    }
    let count = dims.iter().fold(1usize, |count, &dim| count.saturating_mul(dim));
    let mut values: Vec<f64> = Vec::new();
    if skip(words, "..") {
        values.extend((1..=count).map(|value| value as f64));
    }
    while let Some(value) = words.peek().and_then(|word| word.parse().ok()) {
        values.push(value);
        words.next();
    }
    if values.len() != count {
        dims = vec![values.len()];
    }
    // The values of any other type that Inferrite lacks are written as bytes.
    let fallback = if is_complex { DataType::F32 } else { DataType::U8 };
    let dtype = DataType::ALL.into_iter().find(|dtype| dtype.to_string() == element).unwrap_or(fallback);
    Tensor::from_fn(TensorInfo::new(dtype, &dims).unwrap(), |index| values[index]).unwrap()
}
