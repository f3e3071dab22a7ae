//! Each kind of fault comes out as its own `ErrorKind`, and causes chain through `source`.

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use inferrite::backend::{
    Backend, Buffers, Context, Executor, Implementation, Operation, Prepared, Record, Unsupported, Workload,
};
use inferrite::{
    DataType, Engine, Error, ErrorKind, Limits, LoadError, LoadOptions, Model, Result, Tensor, TensorView,
    core,
};

use crate::TestResult;
use crate::onnx_file::{Contents, OneNode};

/// A file with `y = op(x, w)` on `f32[2]`.
fn file_with(op: &str) -> Vec<u8> {
    OneNode { op, len: 2, contents: Contents::Inline(&[0; 8]), is_fixed: true }.to_bytes()
}

#[track_caller]
fn kind<T>(result: Result<T, impl Into<Error>>) -> ErrorKind {
    let Err(error) = result else { panic!("expected an error") };
    error.into().kind()
}

#[test]
fn an_unknown_operator_is_unsupported() {
    assert_eq!(kind(Model::from_bytes(file_with("Frobnicate"))), ErrorKind::Unsupported);
}

#[test]
fn a_corrupt_file_is_the_models_fault() {
    let sound = file_with("Add");
    assert_eq!(kind(Model::from_bytes(sound[..sound.len() / 2].to_vec())), ErrorKind::Model);
    assert_eq!(kind(Model::from_bytes(b"<html>".to_vec())), ErrorKind::Model);
    let short_weight = OneNode { op: "Add", len: 2, contents: Contents::Inline(&[0; 4]), is_fixed: true };
    assert_eq!(kind(Model::from_bytes(short_weight.to_bytes())), ErrorKind::Model);
}

#[test]
fn a_wrong_tensor_is_the_callers_mistake() -> Result<()> {
    let mut runner = Engine::new(Model::from_bytes(file_with("Add"))?)?.runner();
    let floats = Tensor::from_slice(&[2], &[0f32; 2])?;
    let integers = Tensor::from_slice(&[2], &[0i32; 2])?;
    let too_long = Tensor::from_slice(&[3], &[0f32; 3])?;
    for (name, tensor) in [("z", &floats), ("x", &integers), ("x", &too_long)] {
        assert_eq!(kind(runner.run([(name, tensor)])), ErrorKind::Input, "{name}: {}", tensor.info());
    }
    assert_eq!(kind(runner.run_into(&[], &mut [])), ErrorKind::Input);
    assert_eq!(kind(TensorView::new(&[3], &[0f32; 2])), ErrorKind::Input);
    Ok(())
}

#[test]
fn a_wrong_option_is_the_fault_of_the_settings() -> Result<()> {
    let with_signature = LoadOptions::default().with_signature("encode");
    assert_eq!(kind(Model::from_bytes_with(file_with("Add"), &with_signature)), ErrorKind::Settings);
    let model = Model::from_bytes(file_with("Add"))?;
    assert_eq!(kind(Engine::builder().backends(["cuda"]).build(model)), ErrorKind::Settings);
    Ok(())
}

#[cfg(feature = "opencl")]
#[test]
fn an_opencl_device_that_does_not_exist_is_the_fault_of_the_settings() -> Result<()> {
    let model = Model::from_bytes(file_with("Add"))?;
    assert_eq!(
        kind(Engine::builder().backends(["opencl"]).device("abacus").build(model)),
        ErrorKind::Settings
    );
    Ok(())
}

#[test]
fn a_limit_passed_while_parsing_is_a_limit() {
    let options = LoadOptions::default().with_limits(Limits { nodes: 0, ..Limits::default() });
    assert_eq!(kind(Model::from_bytes_with(file_with("Add"), &options)), ErrorKind::Limit);
}

#[cfg(feature = "tflite")]
#[test]
fn the_tflite_reader_gives_the_same_kinds() {
    let sound = include_bytes!("../wake_word/hey_jarvis.tflite").as_slice();
    assert_eq!(kind(Model::from_bytes(&sound[..sound.len() / 2])), ErrorKind::Model);
    let one_node = LoadOptions::default().with_limits(Limits { nodes: 1, ..Limits::default() });
    assert_eq!(kind(Model::from_bytes_with(sound, &one_node)), ErrorKind::Limit);
    let unknown_signature = LoadOptions::default().with_signature("absent");
    assert_eq!(kind(Model::from_bytes_with(sound, &unknown_signature)), ErrorKind::Settings);
}

#[test]
fn a_missing_file_is_io_and_its_causes_lead_to_the_systems_error() -> TestResult {
    let folder = tempfile::tempdir()?;
    let model = folder.path().join("model.onnx");
    let without_model = Model::open(&model).unwrap_err();

    let external = OneNode { op: "Add", len: 2, contents: Contents::External("absent.bin"), is_fixed: true };
    std::fs::write(&model, external.to_bytes())?;
    let without_data = Model::open(&model).unwrap_err();

    for error in [without_model, without_data] {
        assert_eq!(error.kind(), ErrorKind::Io, "{error}");
        let causes: Vec<_> = std::iter::successors(error.source(), |&cause| cause.source()).collect();
        assert!(causes[0].is::<LoadError>());
        let system_error = causes.last().and_then(|cause| cause.downcast_ref::<io::Error>());
        assert_eq!(system_error.map(io::Error::kind), Some(io::ErrorKind::NotFound), "{error}");
        assert!(causes.iter().all(|cause| error.to_string().contains(&cause.to_string())), "{error}");
    }
    Ok(())
}

/// Breaks a backend's contract: its workloads read an input that they did not ask for.
struct Forgetful;

impl Backend for Forgetful {
    fn name(&self) -> &str {
        "forgetful"
    }

    fn is_supported(&self, _: &Operation<'_>) -> Result<(), Unsupported> {
        Ok(())
    }

    fn create_workload(&self, _: &[Operation<'_>], _: &Context<'_>) -> core::Result<Prepared> {
        let record =
            Record { algorithm: "none".into(), instruction_set: "none".into(), arithmetic: DataType::F32 };
        let implementation = Implementation::Host(Box::new(Self));
        Ok(Prepared { implementation, reads: Vec::new(), scratch_bytes: 0, record })
    }
}

impl Workload for Forgetful {
    fn run(&self, buffers: Buffers<'_, '_>, _: &dyn Executor) -> core::Result<()> {
        buffers.input::<f32>(0).map(drop)
    }
}

#[test]
fn a_backend_that_breaks_its_contract_is_internal_and_the_cause_of_its_layers_error() -> Result<()> {
    let model = Model::from_bytes(file_with("Add"))?;
    let engine = Engine::builder().backends([Arc::new(Forgetful)]).build(model)?;
    let x = Tensor::from_slice(&[2], &[0f32; 2])?;
    let error = Error::from(engine.runner().run([("x", &x)]).unwrap_err());
    assert_eq!(error.kind(), ErrorKind::Internal);
    let cause = error.source().map(ToString::to_string).unwrap_or_default();
    assert_eq!(cause, "the workload has no input 0 of type f32");
    assert!(error.to_string().starts_with("layer ") && error.to_string().ends_with(&cause), "{error}");
    Ok(())
}
