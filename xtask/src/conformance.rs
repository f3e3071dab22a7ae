//! Runs ONNX's own node tests, and fails if an answer is wrong or fewer are right than before.
//!
//! The tests come from the `onnx` wheel, which `pip` downloads once. Arguments select the cases whose names
//! contain one of them. With arguments, the reason for each refusal is printed too.

#![forbid(unsafe_code)]

#[allow(dead_code, reason = "only the messages around a tensor are used")]
#[path = "../../crates/onnx/src/proto_generated.rs"]
mod proto;

use std::fs::File;
use std::io::Read;

use anyhow::{Result, bail, ensure};
use inferrite::{DataType, Engine, Model, Port, SharedBytes, Tensor, onnx};
use prost::Message;
use zip::ZipArchive;

/// The last release that ships the tests' data.
const VERSION: &str = "1.22.0";

/// What the path of each case in the wheel starts with.
const CASE_PREFIX: &str = "onnx/backend/test/data/node/test_";

/// How many cases must be right. Raise it, here and in `docs/onnx.md`, when more are.
const MIN_RIGHT: usize = 1422;

/// Cases whose expected values ONNX's own evaluator does not reproduce.
const DISPUTED: &[&str] = &[
    "maxunpool_export_with_output_shape",
    "resize_downsample_scales_cubic_align_corners",
    "resize_downsample_scales_linear_align_corners",
];

type Wheel = ZipArchive<File>;

/// How many cases ended in each way.
#[derive(Default)]
struct CaseCounts {
    right: usize,
    refused: usize,
    wrong: usize,
}

fn main() -> Result<()> {
    let selection: Vec<_> = std::env::args().skip(1).collect();
    let runs_all = selection.is_empty();
    let mut wheel = ZipArchive::new(File::open(xtask::data_wheel("onnx", VERSION)?)?)?;
    let mut cases = case_names(&wheel)?;
    cases.retain(|case| runs_all || selection.iter().any(|part| case.contains(part)));

    let mut passed = true;
    for backends in [&["reference"][..], &["simd", "reference"]] {
        let mut counts = CaseCounts::default();
        for case in &cases {
            match run_case(&mut wheel, case, backends) {
                Ok(None) => counts.right += 1,
                Ok(Some(fault)) => {
                    counts.wrong += 1;
                    println!("{case}: WRONG: {fault}");
                }
                Err(refusal) => {
                    counts.refused += 1;
                    if !runs_all {
                        println!("{case}: refused: {refusal}");
                    }
                }
            }
        }
        let CaseCounts { right, refused, wrong } = counts;
        println!(
            "{}: {right} of {} right, {refused} refused, {wrong} wrong",
            backends.join(","),
            cases.len()
        );
        let too_few_are_right = runs_all && right < MIN_RIGHT;
        passed &= wrong == 0 && !too_few_are_right;
    }
    ensure!(passed, "at least {MIN_RIGHT} cases must be right, and none wrong");
    Ok(())
}

/// The wheel's cases, but for those whose expected values no correct engine need give.
fn case_names(wheel: &Wheel) -> Result<Vec<String>> {
    let mut cases = Vec::new();
    for path in wheel.file_names() {
        let path = path?;
        let case = path.strip_prefix(CASE_PREFIX).and_then(|path| path.strip_suffix("/model.onnx"));
        cases.extend(case.map(str::to_owned));
    }
    // The Bernoulli cases expect the draws of NumPy's generator.
    cases.retain(|case| !DISPUTED.contains(&case.as_str()) && !case.starts_with("bernoulli"));
    Ok(cases)
}

/// Runs a case, and says what is wrong with its outputs, if anything. An error means that Inferrite refused it.
fn run_case(wheel: &mut Wheel, case: &str, backends: &[&str]) -> Result<Option<String>> {
    let model = Model::from_bytes(read(wheel, &format!("{case}/model.onnx"))?)?;
    let mut tensors = |ports: &[Port], kind: &str| -> Result<Vec<(String, Tensor)>> {
        let load = |(index, port): (usize, &Port)| {
            let bytes = read(wheel, &format!("{case}/test_data_set_0/{kind}_{index}.pb"))?;
            Ok((port.name.clone(), tensor(&bytes)?))
        };
        ports.iter().enumerate().map(load).collect()
    };
    let inputs = tensors(model.inputs(), "input")?;
    let expected = tensors(model.outputs(), "output")?;
    let engine = Engine::builder().backends(backends.iter().copied()).threads(1).build(model)?;
    let outputs = engine.runner().run(inputs.iter().map(|(name, tensor)| (name, tensor)))?;
    let fault = |(name, expected): &(String, Tensor)| {
        Some(format!("output {name}: {}", mismatch(&outputs[name.as_str()], expected)?))
    };
    Ok(expected.iter().find_map(fault))
}

/// A file of the wheel, by its path after [`CASE_PREFIX`].
fn read(wheel: &mut Wheel, path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    wheel.by_name(&format!("{CASE_PREFIX}{path}"))?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Decodes a `TensorProto`. The ONNX reader takes only models, so the tensor is made the one output of a model.
fn tensor(bytes: &[u8]) -> Result<Tensor> {
    let graph = proto::Graph {
        initializer: vec![proto::Tensor { name: "x".into(), ..proto::Tensor::decode(bytes)? }],
        output: vec![proto::ValueInfo { name: "x".into(), r#type: None }],
        ..Default::default()
    };
    let model = proto::Model { ir_version: 1, graph: Some(graph), ..Default::default() };
    let graph = onnx::parse(SharedBytes::new(model.encode_to_vec()), &onnx::Options::default())?;
    let Some(constant) = graph.constant(graph.outputs()[0].value) else { bail!("the tensor is not stored") };
    Ok(constant.read()?.view().to_tensor())
}

/// How `found` differs from `expected`, if it does.
///
/// Integers must be equal. Floats get ONNX's relative tolerance, and a few roundings of the largest value.
fn mismatch(found: &Tensor, expected: &Tensor) -> Option<String> {
    if found.info() != expected.info() {
        return Some(format!("{}, expected {}", found.info(), expected.info()));
    }
    let values = expected.view().to_f64s();
    let largest =
        values.iter().filter(|value| value.is_finite()).fold(1.0, |most, value| value.abs().max(most));
    let (absolute, relative) = match expected.info().dtype() {
        DataType::F32 | DataType::F64 => (1e-5 + 2e-6 * largest, 1e-3),
        DataType::F16 => (2e-3, 1e-3),
        // ONNX's own tolerance for this type.
        DataType::BF16 => (0.0, 1.0 / 64.0),
        _ if found == expected => return None,
        _ => return Some(format!("{:?}, expected {values:?}", found.view().to_f64s())),
    };
    let close = |found: f64, expected: f64| {
        if expected.is_finite() {
            (found - expected).abs() <= absolute + relative * expected.abs()
        } else {
            found == expected || (found.is_nan() && expected.is_nan())
        }
    };
    let mut pairs = found.view().to_f64s().into_iter().zip(values).enumerate();
    let (index, (found, expected)) = pairs.find(|&(_, (found, expected))| !close(found, expected))?;
    Some(format!("element {index} is {found}, expected {expected}"))
}
