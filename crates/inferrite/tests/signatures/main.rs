//! A model from TensorFlow's converter, whose signatures share weights and variables. `convert.py` describes them.

#![cfg(all(feature = "tflite", feature = "simd"))]

use inferrite::{DataType, Engine, ErrorKind, LoadOptions, Model, Result, Runner, Tensor, TensorInfo};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/signatures/listener.tflite");
const WIDTH: usize = 48;

/// Signatures, and the first element that each gives in LiteRT 2.4.1 when they run in this order, on [`row`]s 0, 1, …
const LITERT: [(&str, f32); 10] = [
    ("read", -0.091_574_79),
    ("feed", 1.0),
    ("read", 0.062_530_28),
    ("feed", 2.0),
    ("feed", 3.0),
    ("read", -0.037_642_35),
    ("store", -0.960_170_27),
    ("read", -0.170_486_9),
    ("feed", 4.0),
    ("read", -0.006_762_489),
];

fn row(step: usize) -> Result<Tensor> {
    Ok(Tensor::from_fn(TensorInfo::new(DataType::F32, &[1, WIDTH])?, |column| {
        ((column + step) as f64).cos()
    })?)
}

fn first_element(runner: &mut Runner, key: &str, step: usize) -> Result<f32> {
    Ok(runner.select(key)?.run([("x", &row(step)?)])?[0].values()?[0])
}

fn assert_gives_literts_results(runner: &mut Runner) -> Result<()> {
    for (step, (key, expected)) in LITERT.into_iter().enumerate() {
        let found = first_element(runner, key, step)?;
        assert!((found - expected).abs() < 1e-5, "step {step}, {key}: {found} is not {expected}");
    }
    Ok(())
}

#[test]
fn variables_are_shared_as_in_litert() -> Result<()> {
    let from_read = Model::open_with(PATH, &LoadOptions::default().with_signature("read"))?;
    let from_bytes = Model::from_bytes(std::fs::read(PATH).unwrap())?;
    for (model, backend) in [(Model::open(PATH)?, "simd"), (from_read, "simd"), (from_bytes, "reference")] {
        let mut runner = Engine::builder().backends([backend]).build(model)?.runner();
        assert_gives_literts_results(&mut runner)?;
        runner.reset_state();
        assert_gives_literts_results(&mut runner)?;
    }
    Ok(())
}

#[test]
#[cfg(feature = "opencl")]
fn variables_are_shared_on_opencl() -> Result<()> {
    assert_gives_literts_results(
        &mut Engine::builder().backends(["opencl"]).build(Model::open(PATH)?)?.runner(),
    )
}

#[test]
fn weights_are_packed_once() -> Result<()> {
    let engine = Engine::new(Model::open_with(PATH, &LoadOptions::default().with_signature("read"))?)?;
    let weight_bytes =
        |key| -> Result<_> { Ok(engine.signature(key)?.describe(&[row(0)?.info().clone()])?.weight_bytes) };
    let matrix_bytes = WIDTH * WIDTH * size_of::<f32>();
    let alone = weight_bytes("read")?;
    assert!(alone >= matrix_bytes);
    assert!(weight_bytes("feed")? < alone + matrix_bytes / 8);
    Ok(())
}

#[test]
fn a_signature_has_only_the_variables_that_it_uses() -> Result<()> {
    let engine = Engine::new(Model::open(PATH)?)?;
    assert_eq!(engine.signatures(), ["decode", "feed", "noise", "prefill", "read", "store"]);
    let states = |key| -> Result<Vec<_>> {
        Ok(engine.signature(key)?.graph().states().iter().map(|state| state.name.clone()).collect())
    };
    assert_eq!(states("feed")?.len(), 2);
    assert_eq!([states("read")?, states("store")?], [["total"]; 2]);
    assert!(states("decode")?.is_empty());
    Ok(())
}

#[test]
fn only_the_signature_with_an_unsupported_operator_fails() -> Result<()> {
    let mut runner = Engine::new(Model::open(PATH)?)?.runner();
    let error = runner.select("noise").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert_eq!(error.to_string(), r#"signature "noise": unsupported operators: RANDOM_UNIFORM"#);
    assert_eq!(runner.select("absent").unwrap_err().kind(), ErrorKind::Settings);
    assert_gives_literts_results(&mut runner)
}

#[test]
fn a_signature_is_not_read_from_a_file_that_has_changed() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::copy(PATH, &file).unwrap();
    let engine = Engine::new(Model::open(&file)?)?;
    std::fs::write(&file, vec![0; std::fs::read(PATH).unwrap().len()]).unwrap();
    assert_eq!(engine.signature("feed").unwrap_err().kind(), ErrorKind::Io);
    Ok(())
}

#[test]
fn every_signature_of_a_resizable_model_is_resizable() -> Result<()> {
    let rows = [TensorInfo::new(DataType::F32, &[1, 2 * WIDTH])?];
    let outputs = |model| -> Result<_> { Ok(Engine::new(model)?.signature("store")?.outputs_for(&rows)?) };
    assert_eq!(outputs(Model::open(PATH)?).unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(outputs(Model::open(PATH)?.with_resizable_inputs())?, rows.clone().map(Some));
    Ok(())
}

#[test]
fn a_model_gives_another_signature_as_if_opened_with_it() -> Result<()> {
    let model = Model::open(PATH)?;
    for key in ["read", "decode"] {
        let (found, opened) =
            (model.signature(key)?, Model::open_with(PATH, &LoadOptions::default().with_signature(key))?);
        let ports = |model: &Model| Vec::from_iter(model.inputs().iter().map(ToString::to_string));
        let subgraph = |model: &Model| model.raw_metadata().unwrap().unwrap().subgraph;
        assert_eq!((ports(&found), subgraph(&found)), (ports(&opened), subgraph(&opened)));
    }
    assert_gives_literts_results(&mut Engine::new(model.signature("read")?)?.runner())?;
    for model in [Model::from(model.graph().clone()), model] {
        assert_eq!(model.signature("absent").unwrap_err().kind(), ErrorKind::Settings);
    }
    Ok(())
}
