//! Loading, choosing backends, and the examples.

#[path = "../examples/build_graph.rs"]
mod build_graph;
#[path = "../examples/custom_backend.rs"]
mod custom_backend;
#[path = "../examples/custom_operator.rs"]
mod custom_operator;
#[path = "../examples/share_engine.rs"]
mod share_engine;

use inferrite::{Engine, GraphBuilder, Model, Result};

#[test]
fn the_examples_give_the_results_that_they_assert() -> Result<()> {
    [build_graph::main, custom_backend::main, custom_operator::main, share_engine::main]
        .into_iter()
        .try_for_each(|example| example())
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() -> std::io::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    let refusal = || {
        let message = Model::open(&path).unwrap_err().to_string();
        message.strip_prefix(&format!("{}: ", path.display())).unwrap().to_owned()
    };
    assert!(refusal().contains("os error 2"));
    let cases: [(&[u8], &str); 5] = [
        (b"", "found an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "found HTML or XML"),
        (b"PK\x03\x04", "found a zip archive"),
        (b"\xff\xd8\xff", "expected a TFLite or ONNX model"),
    ];
    for (contents, expected) in cases {
        std::fs::write(&path, contents)?;
        assert!(refusal().contains(expected), "{}", refusal());
    }
    assert!(Model::open(folder.path()).unwrap_err().to_string().ends_with("not a regular file"));
    Ok(())
}

#[test]
fn an_unknown_backend_or_a_stray_device_is_refused() -> Result<()> {
    let model = Model::from(GraphBuilder::new().finish()?);
    let unknown = Engine::builder().backends(["cuda"]).build(&model).unwrap_err().to_string();
    assert!(unknown.starts_with(r#"there is no backend "cuda"; this build has "#), "{unknown}");
    let stray = Engine::builder().device("0").build(&model).unwrap_err().to_string();
    assert_eq!(stray, "a device was chosen, but `opencl` is not among the backends");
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
    let (x, good) = (Tensor::from_slice(&[2, 4], &[0f32; 8])?, Tensor::from_slice(&[2], &[1, 0])?);
    let bad = Tensor::from_slice(&[2], &[1, 7])?;
    let inputs = [("x", &x), ("first", &good), ("second", &bad), ("third", &good)];
    let error = engine.runner().run(inputs).unwrap_err().to_string();
    assert!(error.starts_with(r#"layer "second" (Gather)"#) && error.contains("index 7"), "{error}");
    Ok(())
}

#[cfg(feature = "onnx")]
mod onnx {
    use inferrite::{Format, Tensor};

    use super::*;

    /// A protobuf field with a number below 16 and under 128 bytes.
    fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        [&[number << 3 | 2, body.len() as u8], &body[..]].concat()
    }

    /// `y = x + w`, where `w` is `f32[2]` in the file `location`.
    fn add_external(location: &str) -> Vec<u8> {
        let text = |number, text: &str| field(number, &[text.as_bytes()]);
        let pair = field(2, &[&field(1, &[&[8, 1], &field(2, &[&field(1, &[&[8, 2]])])])]);
        let place = field(13, &[&text(1, "location"), &text(2, location)]);
        let graph = [
            field(1, &[&text(1, "x"), &text(1, "w"), &text(2, "y"), &text(4, "Add")]),
            field(5, &[&[8, 2, 16, 1], &text(8, "w"), &place, &[14 << 3, 1]]),
            field(11, &[&text(1, "x"), &pair]),
            field(12, &[&text(1, "y"), &pair]),
        ];
        [vec![8, 8], field(7, &[&graph.concat()]), field(8, &[&[16, 17]])].concat()
    }

    #[test]
    fn external_data_is_read_from_the_folder_and_not_again_by_runs() -> Result<(), Box<dyn std::error::Error>>
    {
        let folder = tempfile::tempdir()?;
        let (path, data) = (folder.path().join("misnamed.tflite"), folder.path().join("w.bin"));
        std::fs::write(&path, add_external("w.bin"))?;
        std::fs::write(&data, [10f32.to_le_bytes(), 20f32.to_le_bytes()].concat())?;
        let model = Model::open(&path)?;
        assert_eq!(model.format(), Some(Format::Onnx));

        let engine = Engine::new(model)?;
        std::fs::write(&data, [0; 8])?;
        let outputs = engine.runner().run([("x", &Tensor::from_slice(&[2], &[1f32, 2.0])?)])?;
        assert_eq!(outputs["y"].values::<f32>()?, [11.0, 22.0]);

        let other = folder.path().join("other.onnx");
        std::fs::write(&other, add_external("../w.bin"))?;
        assert!(Model::open(&other).unwrap_err().to_string().contains("outside the model's folder"));
        assert!(Model::from_bytes(add_external("w.bin")).is_err());
        Ok(())
    }
}
