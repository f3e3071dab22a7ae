//! Writes `docs/operators.md` from the backends' own answers, or with `--check` fails if it is out of date.
//!
//! Each backend is asked whether it supports a [sample](samples) of each layer in each element type. The page has
//! those answers as a table, and then the operators that the two file readers know.

#![forbid(unsafe_code)]

mod samples;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use inferrite::backend::{Backend, Operand, Operation, Unsupported};
use inferrite::reference::Reference;
use inferrite::simd::{Isa, Simd};
use inferrite::{Constant, DataType, ElementType, Quantization, Tensor, ValueId};
use samples::{Sample, SampleInput};

const INTRODUCTION: &str = "\
# Operators

<!-- Written by `cargo xtask codegen`. -->

Both file formats are translated into the layers below. Each cell lists the types for which a backend's
`is_supported` accepts a typical use of the layer, with constant weights. `qi8`, `qu8` and `qi16` (with 8-bit
weights) are quantized, and `int` is every plain integer type. \"All\" means all that `reference` takes.

A backend may decline other shapes or settings, and the runtime may split or widen a layer that it declines
into ones that it takes. `inferrite inspect MODEL` shows what happens to each layer of a model, and why.
Reshapes, `If` and `Loop` need no backend.

| Layers | `reference` | `simd` | `opencl` |
|---|---|---|---|
";

/// A backend's `is_supported`. OpenCL's is a free function, so that no device is needed.
type SupportCheck<'a> = &'a dyn Fn(&Operation<'_>) -> Result<(), Unsupported>;

/// An element type, and what the table calls it.
struct LabelledType {
    label: String,
    element: ElementType,
}

/// A row of the table: layers for which every backend accepts the same types.
struct TableRow {
    layers: Vec<String>,
    /// The text of the three backends' cells.
    cells: String,
}

fn main() -> Result<()> {
    let mut page = INTRODUCTION.to_owned();
    for TableRow { layers, cells } in table_rows()? {
        page += &format!("| {} | {cells} |\n", layers.join(", "));
    }
    page += &section("TFLite operators", inferrite::tflite::operators().collect());
    let mut domains = BTreeMap::<_, BTreeSet<_>>::new();
    for (domain, name) in inferrite::onnx::operators() {
        domains.entry(domain).or_default().insert(name);
    }
    for (domain, names) in domains {
        let suffix = if domain.is_empty() { String::new() } else { format!(" of `{domain}`") };
        page += &section(&format!("ONNX operators{suffix}"), names);
    }
    xtask::write_generated("docs/operators.md".as_ref(), &page)
}

fn table_rows() -> Result<Vec<TableRow>> {
    // The baseline tier exists on every machine, so the page does not depend on where it is written.
    let simd = Simd::with_isa(Isa::BASELINE);
    let types = element_types()?;
    let samples_by_type: Vec<_> =
        types.iter().map(|labelled| samples::all(&labelled.element)).collect::<Result<_, _>>()?;

    let mut rows = Vec::<TableRow>::new();
    for (position, sample) in samples_by_type[0].iter().enumerate() {
        let accepted_types = |check: SupportCheck<'_>| -> Vec<&str> {
            let tried = types.iter().zip(&samples_by_type);
            let accepted = tried.filter(|(_, samples)| accepts(&samples[position], check));
            accepted.map(|(labelled, _)| labelled.label.as_str()).collect()
        };
        let name = sample.layer.name().to_owned();
        let by_reference = accepted_types(&|operation| Reference.is_supported(operation));
        ensure!(!by_reference.is_empty(), "the sample of {name} is valid for no type");
        let cell = |types: Vec<&str>| if types == by_reference { "all".into() } else { type_list(&types) };
        let simd_cell = cell(accepted_types(&|operation| simd.is_supported(operation)));
        let opencl_cell = cell(accepted_types(&inferrite_opencl::is_supported));

        let cells = format!("{} | {simd_cell} | {opencl_cell}", type_list(&by_reference));
        match rows.iter_mut().find(|row| row.cells == cells) {
            Some(row) => row.layers.push(name),
            None => rows.push(TableRow { layers: vec![name], cells }),
        }
    }
    Ok(rows)
}

/// The types that are tried, in the order in which a cell lists them: floats, quantized types, then the rest.
fn element_types() -> Result<Vec<LabelledType>> {
    let quantization = Quantization::per_tensor(0.5, 0)?;
    let quantized = [DataType::I8, DataType::U8, DataType::I16].map(|dtype| LabelledType {
        label: format!("q{dtype}"),
        element: ElementType::quantized(dtype, quantization.clone()),
    });
    let (floats, others): (Vec<_>, Vec<_>) = DataType::ALL.into_iter().partition(|dtype| dtype.is_float());
    let plain = |dtype: DataType| LabelledType { label: dtype.to_string(), element: dtype.into() };
    Ok(floats.into_iter().map(plain).chain(quantized).chain(others.into_iter().map(plain)).collect())
}

/// Whether a sample is valid in its type, and a backend takes it.
fn accepts(Sample { layer, inputs }: &Sample, check: SupportCheck<'_>) -> bool {
    let Ok(outputs) = layer.infer(&inputs.iter().map(|input| Some(&input.info)).collect::<Vec<_>>()) else {
        return false;
    };
    let constants: Vec<_> = inputs.iter().map(contents).collect();
    // Values are numbered in order: the inputs, then the outputs.
    let input = |id: usize| {
        Some(Operand { id: ValueId(id), info: &inputs[id].info, constant: constants[id].as_ref() })
    };
    let output = |(id, info)| Operand { id: ValueId(id), info, constant: None };
    let outputs = (inputs.len()..).zip(&outputs).map(output).collect();
    check(&Operation { layer, inputs: (0..inputs.len()).map(input).collect(), outputs }).is_ok()
}

/// Zeros for an input that is a constant, and nothing for one that a run computes.
fn contents(input: &SampleInput) -> Option<Constant> {
    if input.is_constant { Tensor::zeros(input.info.clone()).ok().map(Constant::from) } else { None }
}

/// A cell's text, in which `int` stands for the run of all plain integer types.
fn type_list(types: &[&str]) -> String {
    let integers = "i8 u8 i16 u16 i32 u32 i64";
    let text = types.join(" ").replace(&format!("{integers} u64"), "int").replace(integers, "int (not u64)");
    if text.is_empty() { "–".into() } else { text }
}

/// A heading, and under it a list of operators.
fn section(title: &str, names: BTreeSet<&str>) -> String {
    const NAMES_PER_LINE: usize = 6;

    let names = Vec::from_iter(names);
    let lines: Vec<_> =
        names.chunks(NAMES_PER_LINE).map(|names| format!("`{}`", names.join("`, `"))).collect();
    format!("\n## {title}\n\n{}\n", lines.join(",\n"))
}
