//! Reading files, and choosing backends.

use inferrite::{Engine, GraphBuilder, Model, Result};

use crate::TestResult;

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() -> TestResult {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    let refusal = || {
        let message = Model::open(&path).unwrap_err().to_string();
        message.strip_prefix(&format!("{}: ", path.display())).unwrap().to_owned()
    };
    assert!(refusal().contains("os error 2"));
    let cases: [(&[u8], &str); 6] = [
        (b"", "found an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "found HTML or XML"),
        (b"PK\x03\x04", "found a zip archive"),
        (b"\0\0PK\x03\x04", "MediaPipe .task bundle"),
        (b"\xff\xd8\xff", "expected a TFLite or ONNX model"),
    ];
    for (contents, expected) in cases {
        std::fs::write(&path, contents)?;
        assert!(refusal().contains(expected), "{}", refusal());
    }
    assert!(Model::open(folder.path()).unwrap_err().to_string().ends_with("not a regular file"));
    Ok(())
}

#[cfg(feature = "tflite")]
#[test]
fn the_signatures_of_a_file_are_listed() -> Result<()> {
    let signatures = Model::signatures("tests/wake_word/hey_jarvis.tflite")?;
    let keys: Vec<_> = signatures.iter().map(|signature| &*signature.key).collect();
    assert_eq!(keys, ["serving_default"]);
    assert!(Model::signatures("Cargo.toml").unwrap_err().to_string().starts_with("Cargo.toml: expected a"));
    Ok(())
}

#[test]
fn fixed_inputs_can_be_made_resizable() -> Result<()> {
    use inferrite::{DataType, Tensor, layer::UnaryOp};

    let mut builder = GraphBuilder::new();
    let x = builder.input("x", DataType::F32, [1]);
    let y = builder.layer(UnaryOp::Neg, [x]);
    builder.output("y", y);
    let model = Model::from(builder.finish()?);
    let x = Tensor::from_slice(&[1, 2], &[1f32, 2.0])?;

    let outputs = Engine::new(model.clone().with_resizable_inputs())?.runner().run([("x", &x)])?;
    assert_eq!(outputs["y"].values::<f32>()?, [-1.0, -2.0]);
    assert!(Engine::new(model)?.runner().run([("x", &x)]).is_err());
    Ok(())
}

#[test]
fn an_unknown_backend_or_a_device_without_its_backend_is_refused() -> Result<()> {
    let model = Model::from(GraphBuilder::new().finish()?);
    let unknown = Engine::builder().backends(["cuda"]).build(&model).unwrap_err().to_string();
    assert!(unknown.starts_with(r#"there is no backend "cuda"; this build has "#), "{unknown}");
    let without_backend = Engine::builder().device("0").build(&model).unwrap_err().to_string();
    assert_eq!(without_backend, "a device was chosen, but `opencl` is not among the backends");
    Ok(())
}

#[cfg(feature = "opencl")]
#[test]
fn a_bad_index_on_opencl_names_its_layer() -> Result<()> {
    use inferrite::{DataType, Origin, Tensor, layer::Gather};

    let mut builder = GraphBuilder::new();
    let mut rows = builder.input("x", DataType::F32, [2, 4]);
    for name in ["first", "second", "third"] {
        let indices = builder.input(name, DataType::I32, [2]);
        builder.origin(Origin { index: 0, name: name.into(), op: "Gather".into() });
        rows = builder.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [rows, indices]);
    }
    builder.output("y", rows);
    let engine = Engine::builder().backends(["opencl"]).build(builder.finish()?)?;
    let x = Tensor::from_slice(&[2, 4], &[0f32; 8])?;
    let good = Tensor::from_slice(&[2], &[1, 0])?;
    let bad = Tensor::from_slice(&[2], &[1, 7])?;
    let inputs = [("x", &x), ("first", &good), ("second", &bad), ("third", &good)];
    let error = engine.runner().run(inputs).unwrap_err().to_string();
    assert!(error.starts_with(r#"layer "second" (Gather)"#) && error.contains("index 7"), "{error}");
    Ok(())
}

#[cfg(feature = "onnx")]
#[test]
fn external_data_is_read_from_the_folder_and_not_again_by_runs() -> TestResult {
    use inferrite::{Format, Tensor};

    use crate::onnx_file::{Contents, OneNode};

    let add_weights_from = |location| {
        OneNode { op: "Add", len: 2, contents: Contents::External(location), is_fixed: true }.to_bytes()
    };
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("misnamed.tflite");
    let data = folder.path().join("w.bin");
    std::fs::write(&path, add_weights_from("w.bin"))?;
    std::fs::write(&data, [10f32.to_le_bytes(), 20f32.to_le_bytes()].concat())?;
    let model = Model::open(&path)?;
    assert_eq!(model.format(), Some(Format::Onnx));

    let engine = Engine::new(model)?;
    std::fs::write(&data, [0; 8])?;
    let outputs = engine.runner().run([("x", &Tensor::from_slice(&[2], &[1f32, 2.0])?)])?;
    assert_eq!(outputs["y"].values::<f32>()?, [11.0, 22.0]);

    let other = folder.path().join("other.onnx");
    std::fs::write(&other, add_weights_from("../w.bin"))?;
    assert!(Model::open(&other).unwrap_err().to_string().contains("outside the model's folder"));
    assert!(Model::from_bytes(add_weights_from("w.bin")).is_err());
    Ok(())
}
