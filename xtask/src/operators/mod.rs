//! Writes `docs/operators.md` from the backends' own answers, or with `--check` fails if it is out of date.

#![forbid(unsafe_code)]

mod samples;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use inferrite::backend::{Backend, Operand, Operation, Unsupported};
use inferrite::reference::Reference;
use inferrite::simd::{Isa, Simd};
use inferrite::{Constant, DataType, ElementType, Quantization, Tensor, ValueId};
use samples::{Input, Sample};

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

type Check<'a> = &'a dyn Fn(&Operation<'_>) -> Result<(), Unsupported>;

fn main() -> Result<()> {
    let simd = Simd::with_isa(Isa::BASELINE);
    let backends: [Check<'_>; 3] =
        [&|op| Reference.is_supported(op), &|op| simd.is_supported(op), &inferrite_opencl::is_supported];

    let mut layers = Vec::<(String, [Vec<String>; 3])>::new();
    for (label, element) in types()? {
        for (index, sample) in samples::all(&element)?.iter().enumerate() {
            if index == layers.len() {
                layers.push((sample.layer.name().into(), Default::default()));
            }
            for (accepted, check) in layers[index].1.iter_mut().zip(backends) {
                accepted.extend(accepts(sample, check).then(|| label.clone()));
            }
        }
    }

    // Layers with the same answers share a row.
    let mut rows = Vec::<(Vec<String>, [String; 3])>::new();
    for (name, accepted) in layers {
        ensure!(!accepted[0].is_empty(), "the sample of {name} is valid for no type");
        let cell = |backend: usize| match &accepted[backend] {
            types if backend > 0 && *types == accepted[0] => "all".into(),
            types => list(types),
        };
        let cells = [0, 1, 2].map(cell);
        match rows.iter_mut().find(|(_, known)| *known == cells) {
            Some((names, _)) => names.push(name),
            None => rows.push((vec![name], cells)),
        }
    }

    let mut page = INTRODUCTION.to_owned();
    page.extend(
        rows.iter().map(|(names, cells)| format!("| {} | {} |\n", names.join(", "), cells.join(" | "))),
    );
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

fn types() -> Result<Vec<(String, ElementType)>> {
    let grid = Quantization::per_tensor(0.5, 0)?;
    let quantized = [DataType::I8, DataType::U8, DataType::I16]
        .map(|dtype| (format!("q{dtype}"), ElementType::quantized(dtype, grid.clone())));
    let (floats, others): (Vec<_>, Vec<_>) = DataType::ALL.into_iter().partition(|dtype| dtype.is_float());
    let plain = |dtype: DataType| (dtype.to_string(), dtype.into());
    Ok(floats.into_iter().map(plain).chain(quantized).chain(others.into_iter().map(plain)).collect())
}

/// Whether a sample is valid, and a backend takes it.
fn accepts(Sample { layer, inputs }: &Sample, check: Check<'_>) -> bool {
    let Ok(outputs) = layer.infer(&inputs.iter().map(|input| Some(&input.info)).collect::<Vec<_>>()) else {
        return false;
    };
    let contents = |Input { info, constant }: &Input| Tensor::zeros(info.clone()).ok().filter(|_| *constant);
    let constants: Vec<_> = inputs.iter().map(|input| contents(input).map(Constant::from)).collect();
    let input = |id: usize| {
        Some(Operand { id: ValueId(id), info: &inputs[id].info, constant: constants[id].as_ref() })
    };
    let output = |(id, info)| Operand { id: ValueId(id), info, constant: None };
    let outputs = (inputs.len()..).zip(&outputs).map(output).collect();
    check(&Operation { layer, inputs: (0..inputs.len()).map(input).collect(), outputs }).is_ok()
}

fn list(types: &[String]) -> String {
    let integers = "i8 u8 i16 u16 i32 u32 i64";
    let text = types.join(" ").replace(&format!("{integers} u64"), "int").replace(integers, "int (not u64)");
    if text.is_empty() { "–".into() } else { text }
}

fn section(title: &str, names: BTreeSet<&str>) -> String {
    let lines: Vec<_> =
        Vec::from_iter(names).chunks(6).map(|names| format!("`{}`", names.join("`, `"))).collect();
    format!("\n## {title}\n\n{}\n", lines.join(",\n"))
}
