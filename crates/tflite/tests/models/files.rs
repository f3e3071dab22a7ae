//! What concerns a file as a whole: its ports, buffers, options and limits.

use std::sync::{Arc, Mutex};

use inferrite_core::layer::UnaryOp;
use inferrite_core::{AlignedBytes, Dim, Graph, Port, SharedBytes, Tensor};
use inferrite_runtime::Limits;
use inferrite_tflite::Options;

use crate::notation::{Case, hex};
use crate::writer::Field;
use crate::{Result, check, parse, runner};

const ADD: &str = "ADD @x f32 2: 1 2, @w const f32 2: 10 20 -> @y f32 2: 11 22";

fn read(model: &Field) -> Result<Graph> {
    parse(model.file(), &Options::default())
}

#[track_caller]
fn assert_refused(outcome: Result<Graph>, expected: &str) {
    let error = outcome.expect_err(expected).to_string();
    assert!(error.contains(expected), "{error}");
}

fn names(ports: &[Port]) -> Vec<&str> {
    ports.iter().map(|port| &*port.name).collect()
}

#[test]
fn foreign_files_and_other_versions_are_named() {
    for foreign in ["", "TFL3", "<!DOCTYPE html>"] {
        assert_refused(parse(foreign.into(), &Options::default()), "not a TFLite model");
    }
    let mut model = Case::new(ADD).model();
    *model.at(&[0]) = Field::int(2);
    assert_refused(read(&model), "schema version 2");
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let file = Case::new(ADD).model().file();
    // The last byte is padding.
    for len in 8..file.len() - 1 {
        assert_refused(parse(file[..len].into(), &Options::default()), "truncated or damaged");
    }
}

#[test]
fn tensor_indices_are_checked() {
    let lists: [&[usize]; 4] = [&[2, 0, 1], &[2, 0, 2], &[2, 0, 3, 0, 1], &[2, 0, 3, 0, 2]];
    for (path, index) in lists.into_iter().flat_map(|path| [(path, 3), (path, -2)]) {
        let mut model = Case::new(ADD).model();
        *model.at(path) = Field::ints(&[index]);
        assert_refused(read(&model), &format!("tensor {index} does not exist"));
    }
}

#[test]
fn layers_and_values_keep_their_names() -> Result {
    let graph = read(&Case::new(ADD).model())?;
    let [node] = graph.nodes() else { panic!("{graph:?}") };
    assert_eq!(node.origins[0].to_string(), "\"y\" (ADD)");
    let values = node.inputs.iter().flatten().chain(&node.outputs);
    assert!(values.filter_map(|&value| graph.name(value)).map(|name| &**name).eq(["x", "w", "y"]));
    Ok(())
}

#[test]
fn ports_without_distinct_names_get_them() -> Result {
    let mut model = Case::new("ADD_N f32: 1, f32: 1, f32: 1 -> f32: 3").model();
    for (tensor, name) in [&b""[..], b"\xff", b"\xff"].into_iter().enumerate() {
        *model.at(&[2, 0, 0, tensor, 3]) = Field::bytes(name);
    }
    assert_eq!(names(read(&model)?.inputs()), ["tensor_0", "\u{fffd}", "\u{fffd}_2"]);
    Ok(())
}

#[test]
fn the_shape_signature_opens_dimensions() -> Result {
    let graph =
        read(&Case::new("FULLY_CONNECTED @x f32 ?1x2: 1 2, const f32 1x2: 1 10 -> f32 ?1x1: 21").model())?;
    let batch = Dim::Symbolic { name: String::new(), default: Some(1) };
    assert_eq!(graph.inputs()[0].dims, Some(vec![batch, Dim::Fixed(2)]));
    let x = Tensor::from_slice(&[2, 2], &[1f32, 2.0, 3.0, 4.0])?;
    assert_eq!(runner(graph, Limits::default())?.run([("x", &x)])?[0].values::<f32>()?, [21.0, 43.0]);
    Ok(())
}

#[test]
fn without_a_shape_signature_the_batch_may_change() -> Result {
    let run = |text: &str, dims: &[usize]| -> Result<Tensor> {
        let graph = read(&Case::new(text).model())?;
        assert_eq!(graph.inputs()[0].to_string(), "f32[1, 2]");
        let x = Tensor::from_slice(dims, &[1f32, 2.0, 3.0, 4.0])?;
        Ok(runner(graph, Limits::default())?.run([("x", &x)])?.into_tensors().remove(0))
    };
    let refusal = |text, dims| run(text, dims).unwrap_err().to_string();
    let product = "FULLY_CONNECTED @x f32 1x2 {#7 _}: 1 2, const f32 1x2: 1 10 -> f32 1x1: 21";
    assert_eq!(run(product, &[2, 2])?.values::<f32>()?, [21.0, 43.0]);
    assert!(refusal(product, &[1, 4]).contains("is f32[1, 4], but must be f32[1, 2]"));
    assert!(refusal("ABS @x f32 1x2: 1 2 -> f32 1x2: 1 2", &[2, 2]).contains("must be f32[1, 2]"));
    let error = refusal("RESHAPE @x f32 1x2 {#7 _}: 1 2, const i32 1: 2 -> f32 2: 1 2", &[2, 2]);
    assert!(error.contains("input \"x\" is f32[2, 2], but the model is made for f32[1, 2]"), "{error}");
    assert!(error.contains("RESHAPE"), "{error}");
    Ok(())
}

#[test]
fn an_input_of_unknown_rank_takes_any_shape() -> Result {
    let x = Tensor::from_slice(&[1, 2], &[3f32, 3.0])?;
    // Field 8 is `has_rank`. In a file that never sets it, an empty shape may also be a scalar's.
    for (output, declared) in [("f32 {#8 1}", "f32[...]"), ("f32", "f32[]")] {
        let graph = read(&Case::new(&format!("SOFTMAX {{9 (1.)}} @x f32: 1 -> {output}: 1")).model())?;
        assert_eq!(graph.inputs()[0].to_string(), declared);
        assert_eq!(runner(graph, Limits::default())?.run([("x", &x)])?[0].values::<f32>()?, [0.5, 0.5]);
    }
    let scalar = read(&Case::new("ABS @x f32 {#8 1}: 1 -> f32: 1").model())?;
    assert!(!scalar.inputs()[0].accepts(x.info()));
    Ok(())
}

#[test]
fn a_signature_picks_a_subgraph_and_names_its_ports() -> Result {
    let mut model = Case::new("SKIP_GRAM f32: 1 -> f32: 1\n---\nSUB f32, f32 -> f32").model();
    let port = |name, tensor| Field::Table(vec![Field::bytes(name), Field::int(tensor)]);
    let (inputs, outputs) = (vec![port("less", 1), port("total", 0)], vec![port("rest", 2)]);
    let fields = vec![
        Field::Tables(inputs),
        Field::Tables(outputs),
        Field::bytes("take"),
        Field::Absent,
        Field::int(1),
    ];
    *model.at(&[7]) = Field::Tables(vec![Field::Table(fields)]);
    let with =
        |key: &str| parse(model.file(), &Options { signature: Some(key.into()), ..Options::default() });

    check(&Case::new("SUB @total f32: 5, @less f32: 2 -> @rest f32: 3"), with("take")?)?;
    assert_refused(with("give"), "there is no signature \"give\": the model has [\"take\"]");
    Ok(())
}

#[test]
fn buffers_may_follow_the_flatbuffer() -> Result {
    let case = Case::new(ADD);
    let file = |size: u64| {
        let mut model = case.model();
        *model.at(&[4, 1]) = Field::Table(vec![Field::Absent, Field::int(4001), Field::Scalar(size)]);
        let mut file = model.file();
        file.resize(4001, 0);
        file.extend([10f32, 20.0].into_iter().flat_map(f32::to_le_bytes));
        parse(file, &Options::default())
    };
    check(&case, file(8)?)?;
    assert_refused(file(9), "9 bytes at offset 4001 lie beyond its end");
    assert_refused(file(u64::MAX), "beyond its end");
    Ok(())
}

#[test]
fn weights_are_not_copied_and_share_their_buffer() -> Result {
    let model = Case::new("ADD const f32 1000: .., f32 1000 {#2 1} -> f32 1000: ..").model();
    let file = SharedBytes::new(AlignedBytes::copy_of(&model.file()));
    let graph = inferrite_tflite::parse(file.clone(), &Options::default())?;
    let weights: Vec<_> =
        graph.nodes()[0].inputs.iter().filter_map(|&input| graph.constant(input?)).collect();
    assert_eq!(weights[0].id(), weights[1].id());
    assert!(file.as_ptr_range().contains(&weights[0].read()?.bytes().as_ptr()));
    Ok(())
}

#[test]
fn a_custom_operator_gets_its_options() -> Result {
    const MAP: &str = "690066006200730002686900626c6f6200020102696e7473000201fe6d69786564000000020000000100000000\
        002040060e6e0008312a3538251e09360000000b0000000100000008000000010000003e0000000000003fd4feffff4200000038\
        000000000000005f0000006a640e062c2a0214282601";
    let (mut options, seen) = (Options::default(), Arc::new(Mutex::new(String::new())));
    let record = seen.clone();
    options.custom_operators.register("Negate", move |attributes| {
        *record.lock().unwrap() = format!("{attributes:?}");
        Ok(UnaryOp::Neg.into())
    });
    let case = Case::new(&format!("Negate {{#5 0x{MAP}}} f32 1: 2 -> f32 1: -2"));
    check(&case, parse(case.model().file(), &options)?)?;
    let expected = format!(
        "{{\"b\": Int(1), \"blob\": Bytes([1, 2]), \"custom_options\": Bytes({:?}), \"f\": Float(0.5), \
         \"i\": Int(-300), \"ints\": Ints([1, -2]), \"mixed\": Floats([1.0, 2.5]), \"s\": Text(\"hi\")}}",
        hex(MAP)
    );
    assert_eq!(*seen.lock().unwrap(), expected);
    Ok(())
}

#[test]
fn subgraphs_that_multiply_meet_a_limit() {
    let level = |next| format!("IF {{92 ({next} {next})}} const bool: 1 ->\n---\n");
    let model = Case::new(&(1..=30).map(level).collect::<String>()).model();
    let with = |options| parse(model.file(), &options);
    assert_refused(with(Options { max_nodes: 1000, ..Options::default() }), "the `nodes` limit is 1000");
    assert_refused(with(Options { max_depth: 29, ..Options::default() }), "the `subgraph_depth` limit is 29");
}

#[test]
fn a_long_chain_is_read_without_recursion() -> Result {
    const LAYERS: i32 = 20_000;
    let mut model = Case::new("Step f32: 1 -> f32: 1").model();
    let link = |from| Field::Table(vec![Field::Absent, Field::ints(&[from]), Field::ints(&[from + 1])]);
    *model.at(&[2, 0, 0]) = Field::Tables(vec![Field::Table(vec![]); LAYERS as usize + 1]);
    *model.at(&[2, 0, 2]) = Field::ints(&[LAYERS]);
    *model.at(&[2, 0, 3]) = Field::Tables((0..LAYERS).map(link).collect());
    let mut options = Options::default();
    options.custom_operators.register("Step", |_| Ok(UnaryOp::Neg.into()));
    assert_eq!(parse(model.file(), &options)?.nodes().len(), LAYERS as usize);
    Ok(())
}

#[test]
fn each_of_many_results_counts() {
    let mut model = Case::new("UNPACK {64 (_ 0)} f32 1: 1 -> f32: 1").model();
    *model.at(&[2, 0, 3, 0, 2]) = Field::ints(&[1; 5000]);
    let options = Options { max_nodes: 1000, ..Options::default() };
    assert_refused(parse(model.file(), &options), "the `nodes` limit is 1000");
}

#[test]
fn variables_may_be_many() -> Result {
    const VARIABLES: i32 = 20_000;
    let mut model = Case::new("ADD_N var f32 -> f32: 0").model();
    let variable = model.at(&[2, 0, 0, 0]).clone();
    (2..=VARIABLES).for_each(|index| *model.at(&[2, 0, 0, index as usize]) = variable.clone());
    *model.at(&[2, 0, 3, 0, 1]) = Field::ints(&(2..=VARIABLES).chain([0]).collect::<Vec<_>>());
    assert_eq!(read(&model)?.states().len(), VARIABLES as usize);
    Ok(())
}
