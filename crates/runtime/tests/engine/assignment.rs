//! Which backend runs what, and in which form.

use inferrite_core::backend::{Narrowing, Operation, Precision, Unsupported};
use inferrite_core::layer::{Attention, Axes, BinaryOp, Gather, LayerNorm, MatMul, Softmax, UnaryOp};
use inferrite_core::{ElementType, Layer, Quantization};

use crate::fake::Fake;
use crate::*;

/// Runs `x` on these backends, checks it against the reference, and gives the workloads.
fn check(graph: &Graph, backends: &[Arc<dyn Backend>], x: &Tensor, tolerance: f64) -> Result<Vec<String>> {
    let engine = on(graph, backends)?;
    assert_close(&apply(&engine, x)?, &apply(&on_reference(graph.clone())?, x)?, tolerance);
    Ok(workloads(&engine.runner().describe([("x", x)])?))
}

#[test]
fn a_declined_layer_falls_back_with_its_reason() -> Result<()> {
    let graph =
        function(&[2], |b, x| [UnaryOp::Neg, UnaryOp::Tan].into_iter().fold(x, |x, op| b.layer(op, [x])));
    let backends = [Fake::host(|op| op.layer.name() == "Neg").shared(), Arc::new(Reference)];
    assert_eq!(check(&graph, &backends, &noise(&[2]), 0.0)?, ["fake Neg", "reference Tan"]);
    let declined = &on(&graph, &backends)?.describe(&[noise(&[2]).info().clone()])?.workloads[1].declined;
    assert_eq!((&*declined[0].backend, &declined[0].reason), ("fake", &Unsupported::Operator("Tan".into())));
    Ok(())
}

#[test]
fn one_error_lists_every_layer_that_no_backend_takes() {
    let ops = [UnaryOp::Tan, UnaryOp::Neg, UnaryOp::Cos, UnaryOp::Tan];
    let graph = function(&[2], |b, x| ops.into_iter().fold(x, |x, op| b.layer(op, [x])));
    assert_eq!(
        message(on(&graph, &[Fake::host(|op| op.layer.name() == "Neg").shared()])),
        r#"no listed backend can run these layers:
  fake: Cos is not implemented
    "Cos_2" (Cos) with inputs f32[2]
  fake: Tan is not implemented
    "Tan_0" (Tan) with inputs f32[2]
    "Tan_3" (Tan) with inputs f32[2]"#
    );
}

fn is_primitive(op: &Operation<'_>) -> bool {
    let primitives =
        "Add Sub Mul Div Prelu Clamp Sigmoid Erf Sqrt Reciprocal ReduceMean Softmax MatMul Transpose";
    let wide = op.inputs.iter().flatten().all(|input| input.info.dtype() == DataType::F32);
    matches!(op.layer, Layer::Cast(_) | Layer::Quantize(_) | Layer::Dequantize(_))
        || (wide && primitives.split(' ').any(|name| name == op.layer.name()))
}

#[test]
fn composites_are_decomposed_before_the_next_backend_is_asked() -> Result<()> {
    use UnaryOp::*;

    const DIMS: [usize; 4] = [1, 3, 2, 4];
    let norm = |center| LayerNorm { axes: Axes::new([3]).unwrap(), epsilon: 0.1, center };
    let unary =
        [Silu, HardSwish, Gelu, GeluTanh, Square, LeakyRelu { alpha: 0.2 }].map(|op| (op.into(), vec![]));
    let others: [(Layer, Vec<&[usize]>); 5] = [
        (BinaryOp::SquaredDifference.into(), vec![&[4]]),
        (norm(true).into(), vec![&[4], &[2, 4]]),
        (norm(false).into(), vec![]),
        (Attention::new(0.5).into(), vec![&[1, 5, 2, 4], &[1, 5, 2, 3]]),
        (Attention::new(0.5).into(), vec![&[1, 5, 2, 4], &[1, 5, 2, 3], &[3, 5]]),
    ];
    for (layer, operands) in unary.into_iter().chain(others) {
        for (dtype, tolerance) in [(DataType::F32, 1e-5), (DataType::F16, 2e-3)] {
            let graph = function(&DIMS, |b, x| {
                let inputs: Vec<_> = operands.iter().map(|dims| b.constant(noise(dims))).collect();
                let cast: Vec<_> =
                    [x].into_iter().chain(inputs).map(|x| b.layer(Layer::Cast(dtype), [x])).collect();
                b.layer(layer.clone(), cast)
            });
            let backends = [Fake::host(is_primitive).shared(), Arc::new(Reference)];
            let workloads = check(&graph, &backends, &noise(&DIMS), tolerance)?;
            assert!(workloads.iter().all(|workload| workload.starts_with("fake")), "{workloads:?}");
        }
    }
    Ok(())
}

#[test]
fn quantized_layers_are_widened_unless_they_are_products() -> Result<()> {
    let int8 = |scale| ElementType::quantized(DataType::I8, Quantization::per_tensor(scale, -3).unwrap());
    let graph = function(&[2, 2], |b, x| {
        let constant = b.constant(noise(&[2, 2]));
        let [x, constant] = [x, constant].map(|x| b.layer(Layer::Quantize(int8(0.02)), [x]));
        let product = b.layer_as(MatMul::default(), [x, constant], int8(0.1));
        b.layer_as(BinaryOp::Add, [product, constant], int8(0.2))
    });
    assert_eq!(
        check(&graph, &[Fake::host(is_primitive).shared(), Arc::new(Reference)], &noise(&[2, 2]), 1.0)?,
        ["fake Quantize", "reference MatMul", "fake Dequantize", "fake Add", "fake Quantize"]
    );
    Ok(())
}

#[test]
fn dequantized_constants_and_dead_layers_get_no_workload() -> Result<()> {
    let int8 = ElementType::quantized(DataType::I8, Quantization::per_tensor(0.02, 0)?);
    let graph = function(&[2], |b, x| {
        b.layer(UnaryOp::Tan, [x]);
        let real = b.constant(noise(&[2]));
        let layers = [Layer::Quantize(int8), Layer::Dequantize(DataType::F32), UnaryOp::Neg.into()];
        let constant = layers.into_iter().fold(real, |x, layer| b.layer(layer, [x]));
        b.layer(BinaryOp::Add, [x, constant])
    });
    assert_eq!(check(&graph, &[Fake::host(|_| true).shared()], &noise(&[2]), 0.0)?, ["fake Add"]);
    Ok(())
}

#[test]
fn reshapes_to_one_shape_are_duplicates_however_they_spell_it() -> Result<()> {
    let graph = function(&[4], |b, x| {
        let exponentials = [vec![-1, 2], vec![2, 2]].map(|dims| {
            let reshaped = b.layer(Layer::Reshape(dims), [x]);
            b.layer(UnaryOp::Exp, [reshaped])
        });
        b.layer(BinaryOp::Add, exponentials)
    });
    let engine = Engine::new(graph, vec![Arc::new(Reference)], settings().with_passes(true))?;
    let description = engine.describe(&[noise(&[4]).info().clone()])?;
    assert_eq!(workloads(&description), ["reference Exp", "reference Add"]);
    Ok(())
}

#[test]
fn chains_are_fused_through_any_input_and_end_where_a_value_is_shared() -> Result<()> {
    let graph = function(&[3], |b, x| {
        let shared = b.layer(UnaryOp::Neg, [x]);
        let early = b.layer(UnaryOp::Sin, [shared]);
        let late = b.layer(UnaryOp::Cos, [shared]);
        let difference = b.layer(BinaryOp::Sub, [late, early]);
        let square = b.layer(BinaryOp::Mul, [difference, difference]);
        [UnaryOp::Exp, UnaryOp::Log, UnaryOp::Tan, UnaryOp::Abs]
            .into_iter()
            .fold(square, |x, op| b.layer(op, [x]))
    });
    let fake = Fake { chain: 3, ..Fake::host(|op| op.layer.name() != "Tan") };
    let backends = [fake.shared(), Arc::new(Reference)];
    assert_eq!(
        check(&graph, &backends, &noise(&[3]), 0.0)?,
        ["fake Neg", "fake Cos", "fake Sin+Sub+Mul", "fake Exp+Log", "reference Tan", "fake Abs"]
    );
    let unfused = Engine::new(graph, backends.to_vec(), settings().with_fusion(false))?;
    assert_eq!(unfused.describe(&[noise(&[3]).info().clone()])?.workloads.len(), 9);
    Ok(())
}

/// Each workload's operator and output type under `f16` precision.
fn narrowed(graph: &Graph, x: &Tensor, tolerance: f64) -> Result<Vec<String>> {
    narrowed_on(&Fake::device(|_| true), graph, x, tolerance)
}

fn narrowed_on(fake: &Fake, graph: &Graph, x: &Tensor, tolerance: f64) -> Result<Vec<String>> {
    let settings = settings().with_precision(Precision::F16);
    let engine = Engine::new(graph.clone(), vec![fake.shared()], settings)?;
    assert_close(&apply(&engine, x)?, &apply(&on_reference(graph.clone())?, x)?, tolerance);
    let workloads = engine.describe(&[x.info().clone()])?.workloads;
    Ok(workloads.iter().map(|workload| format!("{} {}", workload.op(), workload.record.arithmetic)).collect())
}

#[test]
fn half_storage_has_casts_only_at_its_borders() -> Result<()> {
    let graph = function(&[2, 4], |b, x| {
        let weights = b.constant(noise(&[4, 4]));
        let product = b.layer(MatMul::default(), [x, weights]);
        let sum = b.layer(BinaryOp::Add, [product, x]);
        let flat = b.layer(Layer::Reshape(vec![-1]), [sum]);
        b.layer(UnaryOp::RELU, [flat])
    });
    let expected = ["Cast f16", "MatMul f16", "Add f16", "Clamp f16", "Cast f32"];
    assert_eq!(narrowed(&graph, &noise(&[2, 4]), 0.02)?, expected);
    Ok(())
}

#[test]
fn layers_that_gain_nothing_from_half_storage_only_pass_it_on() -> Result<()> {
    let narrowing = |operation: &Operation<'_>| {
        if operation.layer.is_product() { Narrowing::Gains } else { Narrowing::FollowsInputs }
    };
    let fake = Fake { narrowing, ..Fake::host(|_| true) };
    let graph = function(&[2, 4], |b, x| {
        let weights = b.constant(noise(&[4, 4]));
        let before = b.layer(UnaryOp::Tanh, [x]);
        let product = b.layer(MatMul::default(), [before, weights]);
        let after = b.layer(UnaryOp::Abs, [product]);
        b.layer(BinaryOp::Add, [after, x])
    });
    let expected = ["Tanh f32", "Cast f16", "MatMul f16", "Abs f16", "Cast f32", "Add f32"];
    assert_eq!(narrowed_on(&fake, &graph, &noise(&[2, 4]), 0.02)?, expected);

    // A constant is no input that has 16 bits already.
    let lookup = function(&[1], |b, x| {
        let table = b.constant(floats(&[100_000.0, 2049.0]));
        let index = b.layer(Layer::Cast(DataType::I32), [x]);
        b.layer(Gather::Elements { axis: 0 }, [table, index])
    });
    narrowed_on(&fake, &lookup, &floats(&[0.0]), 0.0).map(drop)
}

#[test]
fn products_of_large_values_and_logarithms_of_small_ones_stay_finite() -> Result<()> {
    let ones = || Tensor::from_slice(&[2, 2], &[1f32; 4]).unwrap();
    let row = |values: [f32; 2]| Tensor::from_slice(&[1, 2], &values).unwrap();
    let power_spectrum = function(&[1, 2], |b, x| {
        let weights = b.constant(ones());
        let power = b.layer(UnaryOp::Square, [x]);
        let bands = b.layer(MatMul::default(), [power, weights]);
        b.layer(UnaryOp::Log, [bands])
    });
    narrowed(&power_spectrum, &row([200.0, 300.0]), 0.0)?;
    let normalized = function(&[1, 2], |b, x| {
        let weights = b.constant(ones());
        let power = b.layer(UnaryOp::Square, [x]);
        let magnitude = b.layer(UnaryOp::Sqrt, [power]);
        let signs = b.layer(BinaryOp::Div, [x, magnitude]);
        b.layer(MatMul::default(), [signs, weights])
    });
    assert!(narrowed(&normalized, &row([200.0, 300.0]), 0.0)?.contains(&"MatMul f16".into()));
    let regression = function(&[1, 2], |b, x| {
        let (weights, bias) = (b.constant(ones()), b.constant(floats(&[2e5, 1.0])));
        let prices = b.layer(MatMul::default(), [x, weights, bias]);
        b.layer(UnaryOp::Abs, [prices])
    });
    narrowed(&regression, &row([1.0, 2.0]), 0.0)?;
    let log_probabilities = function(&[1, 2], |b, x| {
        let probabilities = b.layer(Softmax::along(1), [x]);
        b.layer(UnaryOp::Log, [probabilities])
    });
    narrowed(&log_probabilities, &row([0.0, 25.0]), 1e-5).map(drop)
}

#[test]
fn masks_squares_and_indices_are_safe_from_half_storage() -> Result<()> {
    let masked = function(&[2], |b, x| {
        let mask = b.constant(floats(&[f32::MIN; 2]));
        let scores = b.layer(BinaryOp::Add, [x, mask]);
        let shares = b.layer(Softmax::along(0), [scores]);
        b.layer(UnaryOp::Neg, [shares])
    });
    assert_eq!(
        narrowed(&masked, &noise(&[2]), 0.0)?,
        ["Add f32", "Softmax f32", "Cast f16", "Neg f16", "Cast f32"]
    );

    let attention = function(&[1, 2, 1, 2], |b, x| {
        let mask = b.constant(Tensor::from_slice(&[2, 1], &[0.0, f32::MIN]).unwrap());
        let zeros = b.layer(BinaryOp::Sub, [x, x]);
        b.layer(Attention::new(1.0), [zeros, x, x, mask])
    });
    assert!(narrowed(&attention, &noise(&[1, 2, 1, 2]), 0.01)?.contains(&"Attention f16".into()));
    // Only a mask of -∞ leaves a query without weights, however large the other's is.
    let guarded = function(&[1, 2, 1, 2], |b, x| {
        let mask = b.constant(Tensor::from_slice(&[2, 1], &[f32::NEG_INFINITY, f32::MIN]).unwrap());
        let zeros = b.layer(BinaryOp::Sub, [x, x]);
        b.layer(Attention { zero_if_masked: true, ..Attention::new(1.0) }, [zeros, x, x, mask])
    });
    assert!(narrowed(&guarded, &noise(&[1, 2, 1, 2]), 0.01)?.contains(&"Attention f16".into()));

    let norm =
        function(&[1], |b, x| [UnaryOp::Square, UnaryOp::Sqrt].into_iter().fold(x, |x, op| b.layer(op, [x])));
    narrowed(&norm, &floats(&[1000.0]), 0.0)?;
    // cosh(16) is above four million, far beyond `f16`.
    let log_cosh =
        function(&[1], |b, x| [UnaryOp::Cosh, UnaryOp::Log].into_iter().fold(x, |x, op| b.layer(op, [x])));
    narrowed(&log_cosh, &floats(&[16.0]), 0.01)?;
    let index = function(&[1], |b, x| {
        let next = b.layer(UnaryOp::Linear { scale: 1.0, offset: 1.0 }, [x]);
        b.layer(Layer::Cast(DataType::I32), [next])
    });
    narrowed(&index, &floats(&[4096.0]), 0.0).map(drop)
}
