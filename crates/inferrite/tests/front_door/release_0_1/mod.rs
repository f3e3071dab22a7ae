//! The Rust in release 0.1's manual, which must go on compiling and running as it was written.
//!
//! When a test here fails, mend the API and not the test. An example that is to show a newer API first leaves a
//! copy of itself here, as `custom_backend` has. The other examples are still those of 0.1.

mod custom_backend;

use std::sync::Arc;

use inferrite::backend::{self, Backend};
use inferrite::layer::UnaryOp;
use inferrite::reference::Reference;
use inferrite::{
    BackendChoice, DataType, ElementType, Engine, GraphBuilder, Layer, Limits, Model, Port, Quantization,
    Result, StaticGraph, Tensor, TensorView, ValueId,
};

/// Stands in for the manual's MobileNet: it has the same input, and gives its ReLU.
fn stand_in() -> Result<Model> {
    let mut builder = GraphBuilder::new();
    let input = builder.input("input", DataType::F32, [1, 224, 224, 3]);
    let output = builder.layer(UnaryOp::RELU, [input]);
    builder.output("output", output);
    Ok(builder.finish()?.into())
}

#[test]
fn the_readme_runs_a_model() -> Result<()> {
    let pixels = vec![0.5f32; 224 * 224 * 3];

    let engine = Engine::builder().threads(4).build(stand_in()?)?;
    let mut runner = engine.runner();
    let outputs = runner.run([("input", TensorView::new(&[1, 224, 224, 3], &pixels)?)])?;
    let scores: &[f32] = outputs[0].values()?;

    assert_eq!(scores, pixels);
    Ok(())
}

#[test]
fn the_example_of_a_backend_gives_the_result_that_it_asserts() -> Result<()> {
    custom_backend::main()
}

#[test]
fn a_backend_is_listed_beside_a_name() -> Result<()> {
    fn engine(mine: std::sync::Arc<dyn Backend>, model: Model) -> Result<Engine> {
        let backends: [BackendChoice; 2] = [mine.into(), "reference".into()];
        Engine::builder().backends(backends).build(model)
    }

    let engine = engine(Arc::new(custom_backend::Pointwise), stand_in()?)?;
    assert_eq!(
        Vec::from_iter(engine.backends().iter().map(|backend| backend.name())),
        ["pointwise", "reference"]
    );
    Ok(())
}

#[cfg(feature = "opencl")]
#[test]
fn two_engines_share_an_opencl_backend() -> crate::TestResult {
    use inferrite::opencl::{CompileContext, OpenCl, Options};

    fn two_engines(detector: Model, classifier: Model) -> Result<[Engine; 2], Box<dyn std::error::Error>> {
        let backend = std::sync::Arc::new(OpenCl::new(CompileContext::new(&Options::default())?));
        let builder = Engine::builder().backends([backend]);
        Ok([builder.build(detector)?, builder.build(classifier)?])
    }

    let [detector, classifier] = two_engines(stand_in()?, stand_in()?)?;
    assert!(Arc::ptr_eq(&detector.backends()[0], &classifier.backends()[0]));
    Ok(())
}

#[cfg(feature = "tflite")]
#[test]
fn the_tflite_reader_takes_a_literal_of_its_options() {
    use inferrite::SharedBytes;
    use inferrite::tflite::Options;

    let file = include_bytes!("../../wake_word/hey_jarvis.tflite").to_vec();
    let options = Options { signature: Some("encode".into()), ..Options::default() };
    let error = inferrite_tflite::parse(SharedBytes::new(file), &options).unwrap_err();
    assert!(error.to_string().contains("no signature \"encode\""), "{error}");
}

#[test]
fn a_layer_runs_without_the_runtime() -> Result<()> {
    let x = TensorView::new(&[2], &[-1.0f32, 2.0])?;
    let expected = backend::run_layer(&Reference, UnaryOp::Abs, std::slice::from_ref(&x))?;
    assert_eq!(expected[0].values::<f32>()?, [1.0, 2.0]);

    #[cfg(feature = "simd")]
    for isa in inferrite::simd::Isa::available() {
        let simd = inferrite::simd::Simd::with_isa(isa);
        assert_eq!(backend::run_layer(&simd, UnaryOp::Abs, std::slice::from_ref(&x))?, expected);
    }
    Ok(())
}

/// What the manual names in its prose, without showing a program.
#[test]
fn the_names_in_the_prose_keep_their_paths() -> Result<()> {
    fn negate(graph: &mut StaticGraph, inputs: &[Option<ValueId>]) -> inferrite::core::Result<Vec<ValueId>> {
        let [x] = graph.required(inputs)?;
        Ok(vec![graph.layer(UnaryOp::Neg, [x])?])
    }

    let bytes = ElementType::quantized(DataType::U8, Quantization::per_tensor(0.5, 1)?);
    let mut builder = GraphBuilder::new();
    let x = builder.input("x", bytes, [1]);
    let real = builder.layer(Layer::Dequantize(DataType::F32), [x]);
    let y = builder.layer(Layer::lowering("Negate", 1, negate), [real]);
    builder.output("y", y);

    let limits = Limits { plans: 1, ..Limits::default() };
    let options = inferrite::LoadOptions { limits, ..Default::default() };
    let engine = Engine::builder().limits(options.limits).build(builder.finish()?)?;
    let Port { name, .. } = &engine.inputs()[0];
    let stored = Tensor::from_slice(&[1], &[5u8])?;

    let mut runner: inferrite::Runner = engine.runner();
    runner.reset_state();
    runner.canceller().cancel();
    assert!(runner.run([(name, &stored)]).is_err());

    let mut last_observed = Vec::new();
    runner.observe([(name, &stored)], |observed| last_observed = observed.tensor.to_f64s())?;
    assert_eq!(last_observed, [-2.0]);
    Ok(())
}
