//! The layers that `simd` runs in a convolution's workload: activations after it, scales before it, and a concatenation.

use inferrite_core::backend::run_layer;
use inferrite_core::layer::{BinaryOp, Conv, MatMul, Padding, UnaryOp, Window};
use inferrite_core::{DataType, Layer, Result, Tensor, ValueId};
use inferrite_runtime::{Engine, Settings};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use crate::harness::{Case, Kind, Passes, Tolerance, Values, check_engine, engine, for_all, to_model};
use crate::layers::{Operands, WINOGRAD_ERROR_FACTOR, combine, convolve_with, images};
use crate::subjects;

/// The property that a case runs as one workload on every tier, and gives the reference's outputs.
pub(crate) fn is_one_workload(case: &Case) -> TestCaseResult {
    let expected = case.expected()?;
    let inputs: Vec<_> = case.feeds.iter().map(|feed| feed.info().clone()).collect();
    for subject in subjects::simd() {
        let engine = engine(case, &[subject], Passes::Off)?;
        check_engine(&subject.name, &engine, case, &expected)?;
        prop_assert_eq!(engine.describe(&inputs)?.workloads.len(), 1);
    }
    Ok(())
}

/// Adds a convolution with constant weights that keeps the images' size.
fn convolve(case: &mut Case, x: ValueId, taps: usize, groups: usize, outputs: usize) -> Result<ValueId> {
    let conv = Conv { window: Window::new(&[1, 1], Padding::SameUpper), groups };
    let kind = if case.element_of(x).quantization.is_some() { Kind::Q8 } else { Kind::F32 };
    convolve_with(case, (kind, Operands::Constant), x, conv, &[taps; 2], outputs)
}

/// Adds arithmetic with a constant for each channel, or one for them all.
fn per_channel(case: &mut Case, x: ValueId) -> Result<ValueId> {
    let channels = case.dims_of(x)[3];
    let dims = case.pick(&[vec![channels], vec![1, 1, 1, channels], vec![]]);
    let numbers = case.weights(&dims)?;
    match case.pick(&[BinaryOp::Prelu, BinaryOp::Mul, BinaryOp::Add]) {
        BinaryOp::Prelu => case.op(BinaryOp::Prelu, x, numbers),
        op => combine(case, op, x, numbers),
    }
}

fn finish(case: &mut Case) -> Result<()> {
    let dtype = case.element_of(case.graph.inputs[0]).dtype;
    case.finish(Tolerance::products(WINOGRAD_ERROR_FACTOR, dtype, case.precision))
}

#[test]
fn activations_and_arithmetic_for_each_channel_follow_in_the_cache() {
    let generate = |case: &mut Case| {
        let (side, channels) = (case.range(1..=14), case.pick(&[3, 16, 24, 70]));
        let x = images(case, Kind::F32, &[side, side + 3], channels)?;
        let outputs = case.pick(&[1, 5, 16, 24, 130, 260]);
        let mut y = match case.below(3) {
            0 => convolve(case, x, 3, channels, channels)?,
            1 => convolve(case, x, 3, 1, outputs.min(70))?,
            _ => convolve(case, x, 1, 1, outputs)?,
        };
        for _ in 0..case.range(1..=3) {
            let function =
                case.pick(&[UnaryOp::HardSwish, UnaryOp::RELU, UnaryOp::Linear { scale: 0.5, offset: 1.0 }]);
            y = if case.flag() { per_channel(case, y)? } else { case.apply(function, y)? };
        }
        finish(case)
    };
    for_all(24, generate, is_one_workload);
}

#[test]
fn channels_are_scaled_on_their_way_into_a_pointwise_convolution() {
    let generate = |case: &mut Case| {
        let (side, channels) = (case.range(1..=14), case.pick(&[3, 16, 24, 270]));
        let mut x = images(case, Kind::F32, &[side, side + 3], channels)?;
        let batch = case.dims_of(x)[0];
        x = if case.flag() {
            let dims = case.pick(&[vec![batch, 1, 1, channels], vec![1, 1, 1, channels], vec![channels]]);
            let gate = case.input(&DataType::F32.into(), &dims, Values::Between(0.0, 1.0))?;
            combine(case, BinaryOp::Mul, x, gate)?
        } else {
            per_channel(case, x)?
        };
        if case.flag() {
            x = per_channel(case, x)?;
            x = case.apply(UnaryOp::RELU, x)?;
        }
        let outputs = case.pick(&[2, 16, 140]);
        let y = convolve(case, x, 1, 1, outputs)?;
        if case.flag() {
            let residual = case.floats(&case.dims_of(y))?;
            case.op(BinaryOp::Add, y, residual)?;
        }
        finish(case)
    };
    for_all(24, generate, is_one_workload);
}

/// The property that a case gives the reference's outputs on every tier, after the runtime's rewrites.
fn is_right(case: &Case) -> TestCaseResult {
    let expected = case.expected()?;
    subjects::simd().iter().try_for_each(|subject| {
        check_engine(&subject.name, &engine(case, &[subject], Passes::On)?, case, &expected)
    })
}

/// A depthwise layer reads whole lines, which a block of scaled pixels is not.
#[test]
fn a_gate_may_come_before_a_depthwise_layer_of_one_tap() {
    let generate = |case: &mut Case| {
        let x = images(case, Kind::F32, &[2, 130], 32)?;
        let gate = case.floats(&[32])?;
        let gated = case.op(BinaryOp::Mul, x, gate)?;
        convolve(case, gated, 1, 32, 32)?;
        finish(case)
    };
    for_all(2, generate, is_right);
}

#[test]
fn a_subnormal_number_still_guards_a_logarithm_after_a_product() {
    const GUARD: f32 = 1e-38;

    for guard in 0..4 {
        let generate = |case: &mut Case| {
            let silence = case.feed(Tensor::from_slice(&[1, 2, 2, 3], &[0f32; 12])?);
            let filter = case.weights(&[4, 1, 1, 3])?;
            let conv = Conv { window: Window::new(&[1, 1], Padding::Valid), groups: 1 };
            let y = case.graph.layer(conv, [silence, filter])?;
            let guarded = match guard {
                0 => case.graph.add(y, GUARD)?,
                1 => case.graph.clamp(y, GUARD, f32::INFINITY)?,
                2 => case.apply(UnaryOp::Linear { scale: 2.0, offset: GUARD }, y)?,
                _ => case.graph.add(y, GUARD.ln()).and_then(|y| case.apply(UnaryOp::Exp, y))?,
            };
            case.apply(UnaryOp::Log, guarded)?;
            finish(case)
        };
        for_all(1, generate, is_right);
    }
}

/// On several threads, the last two layers are worth running in bands. On one, a narrow group runs by planes.
#[test]
fn fusing_for_more_threads_changes_no_bit() {
    let generate = |case: &mut Case| {
        let x = case.floats(&[1, 32, 32, 24])?;
        let filtered = convolve(case, x, 3, 24, 24)?;
        let y = convolve(case, filtered, 1, 3, 24)?;
        case.apply(UnaryOp::Exp, y)?;
        finish(case)
    };
    for_all(1, generate, |case| {
        for subject in subjects::simd() {
            let run = |threads| -> inferrite_runtime::Result<Vec<u8>> {
                let settings = Settings::default().with_threads(threads);
                let engine = Engine::new(to_model(&case.graph)?, vec![subject.backend.clone()], settings)?;
                Ok(engine.runner().run([("0", &case.feeds[0])])?[0].bytes().to_vec())
            };
            prop_assert!(run(1)? == run(2)?, "{}", subject.name);
        }
        Ok(())
    });
}

#[test]
fn convolutions_write_their_parts_of_a_concatenation_in_place() {
    let generate = |case: &mut Case| {
        case.exact_scales = true;
        let kind = case.pick(&[Kind::F32, Kind::F32, Kind::Q8]);
        let (side, channels) = (case.range(1..=16), case.pick(&[4, 32]));
        let x = images(case, kind, &[side, side + 3], channels)?;
        let mut parts = Vec::new();
        for _ in 0..case.range(1..=3) {
            let (taps, outputs) = (case.pick(&[1, 3]), case.pick(&[1, 3, 18, 32]));
            let y = convolve(case, x, taps, 1, outputs)?;
            // The parts must have one scale, which a table gives them.
            let like = case.element_of(x);
            parts.push(case.graph.layer_as(UnaryOp::Abs, [y], &like)?);
        }
        parts.insert(case.below(parts.len() + 1), x);
        case.graph.layer(Layer::Concat(3), parts)?;
        finish(case)
    };
    for_all(24, generate, is_one_workload);
}

#[test]
fn only_products_on_x86_take_subnormal_numbers_as_zero() -> Result<()> {
    const SUBNORMAL: f32 = f32::MIN_POSITIVE / 4.0;
    let (small, large) =
        (Tensor::from_slice(&[1, 1], &[SUBNORMAL])?, Tensor::from_slice(&[1, 1], &[8.0f32])?);
    for subject in subjects::simd() {
        let run = |layer: Layer| -> Result<f32> {
            Ok(run_layer(&*subject.backend, layer, &[small.view(), large.view()])?[0].values::<f32>()?[0])
        };
        let exact = 2.0 * f32::MIN_POSITIVE;
        assert_eq!(run(MatMul::default().into())?, if cfg!(target_arch = "x86_64") { 0.0 } else { exact });
        assert_eq!(run(BinaryOp::Mul.into())?, exact);
        let double = Tensor::from_slice(&[1, 1], &[1e-155f64])?;
        let square = run_layer(&*subject.backend, MatMul::default(), &[double.view(), double.view()])?;
        assert_eq!(square[0].values::<f64>()?, [1e-155 * 1e-155]);
    }
    Ok(())
}
