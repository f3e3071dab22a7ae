//! Graphs that a careless rewrite gets wrong, with answers worked out from the layers' definitions.
//!
//! Each runs through an engine on the reference backend, and on the SIMD backend for each instruction set.

use inferrite_core::layer::BinaryOp::{Add, Div, Mul, Pow, Sub};
use inferrite_core::layer::{
    Axes, BinaryOp, CompareOp, LayerNorm, MatMul, Reduce, ReduceOp, Softmax, UnaryOp,
};
use inferrite_core::{DataType, ElementType, Layer, Quantization, Result, Tensor, TensorInfo, ValueId};
use inferrite_runtime::passes::optimize;

use super::layer_names;
use crate::harness::{Case, Passes, Tolerance, check_engine, engine, for_all};
use crate::subjects;

use DataType::{BF16, Bool, F16, F32, I8, I32};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
const LOWEST: f64 = f32::MIN as f64;

/// Checks the last layer's result, and that the rewrites leave a layer named `keeps`, if that is given.
fn check(expected: &[f64], keeps: Option<&str>, build: impl Fn(&mut Case) -> Result<ValueId>) {
    let tolerance = Tolerance { relative: 1e-6, absolute: 0.0, steps: 0.0 };
    let build = |case: &mut Case| build(case).and_then(|_| case.finish(tolerance));
    for_all(1, build, |case| {
        let info = case.graph.info(case.graph.outputs[0]).clone();
        assert_eq!(info.elements(), expected.len());
        let expected = [Tensor::from_fn(info, |at| expected[at])?];
        let reference = &subjects::reference()[0];
        check_engine(&reference.name, &engine(case, &[reference], Passes::On)?, case, &expected)?;
        #[cfg(feature = "simd")]
        for simd in subjects::simd() {
            check_engine(&simd.name, &engine(case, &[simd, reference], Passes::On)?, case, &expected)?;
        }
        let mut graph = case.graph.clone();
        optimize(&mut graph)?;
        let names = layer_names(&graph);
        assert!(keeps.is_none_or(|name| names.contains(&name)), "{keeps:?} is not among {names:?}");
        Ok(())
    });
}

impl Case {
    /// Adds an input with these contents.
    fn input_of(
        &mut self,
        element: impl Into<ElementType>,
        dims: &[usize],
        numbers: &[f64],
    ) -> Result<ValueId> {
        Ok(self.feed(Tensor::from_fn(TensorInfo::new(element.into(), dims)?, |at| numbers[at])?))
    }

    /// Adds a constant with these contents.
    fn constant_of(
        &mut self,
        element: impl Into<ElementType>,
        dims: &[usize],
        numbers: &[f64],
    ) -> Result<ValueId> {
        Ok(self.graph.constant(Tensor::from_fn(TensorInfo::new(element.into(), dims)?, |at| numbers[at])?))
    }

    /// Each operation in turn, with its number as the second operand.
    fn chain(&mut self, x: ValueId, steps: &[(BinaryOp, f64)]) -> Result<ValueId> {
        steps.iter().try_fold(x, |x, &(op, number)| {
            let number = self.graph.scalar(self.graph.info(x).dtype(), number)?;
            self.graph.layer(op, [x, number])
        })
    }
}

/// The scores of one query of 1 for these keys.
fn scores(case: &mut Case, keys: &[f64]) -> Result<ValueId> {
    let operands = [case.input_of(F32, &[1, 1], &[1.0])?, case.input_of(F32, &[1, keys.len()], keys)?];
    case.graph.layer(MatMul::default(), operands)
}

/// Puts `filler` in place of the scores that are not `visible`.
fn fill(case: &mut Case, scores: ValueId, visible: &[f64], filler: f64) -> Result<ValueId> {
    let visible = case.input_of(Bool, &[visible.len()], visible)?;
    let filler = case.graph.scalar(F32, filler)?;
    case.graph.layer(Layer::Select, [visible, scores, filler])
}

/// Weights the values by the softmax of the scores.
fn attend(case: &mut Case, scores: ValueId, values: &[f64]) -> Result<ValueId> {
    let weights = case.apply(Softmax::along(1), scores)?;
    weighted_sum(case, weights, values)
}

/// The same with PyTorch's guard, which replaces NaN weights by zero.
fn attend_guarded(case: &mut Case, scores: ValueId, values: &[f64]) -> Result<ValueId> {
    let weights = case.apply(Softmax::along(1), scores)?;
    let is_nan = case.graph.layer(CompareOp::NotEqual, [weights; 2])?;
    let zero = case.graph.scalar(F32, 0.0)?;
    let weights = case.graph.layer(Layer::Select, [is_nan, zero, weights])?;
    weighted_sum(case, weights, values)
}

fn weighted_sum(case: &mut Case, weights: ValueId, values: &[f64]) -> Result<ValueId> {
    let values = case.input_of(F32, &[values.len(), 1], values)?;
    case.graph.layer(MatMul::default(), [weights, values])
}

#[test]
fn a_score_that_two_masks_hide_is_no_lower_than_the_others() {
    check(&[2.0], Some("Attention"), |case| {
        let scores = scores(case, &[1.0, 5.0])?;
        let causal = fill(case, scores, &[1.0, 0.0], LOWEST)?;
        let padded = fill(case, causal, &[0.0, 0.0], LOWEST)?;
        attend(case, padded, &[1.0, 3.0])
    });
}

#[test]
fn a_hidden_key_reaches_no_result() {
    for filler in [-INF, LOWEST, -1e4] {
        check(&[7.0], Some("Attention"), |case| {
            let scores = scores(case, &[1.0, NAN, INF, 3e38])?;
            let masked = fill(case, scores, &[1.0, 0.0, 0.0, 0.0], filler)?;
            attend(case, masked, &[7.0, 1.0, 2.0, 3.0])
        });
    }
}

#[test]
fn a_large_added_mask_swallows_the_scores() {
    check(&[2.0], Some("Attention"), |case| {
        let masked = scores(case, &[1.0, 5.0]).and_then(|scores| case.chain(scores, &[(Add, -1e9)]))?;
        attend(case, masked, &[1.0, 3.0])
    });
}

#[test]
fn the_guard_replaces_weights_and_not_results() {
    for (visible, value, expected) in [(0.0, 3.0, 0.0), (1.0, NAN, NAN), (0.0, INF, NAN), (1.0, 3.0, 2.0)] {
        check(&[expected], Some("Attention"), |case| {
            let scores = scores(case, &[1.0, 1.0])?;
            let masked = fill(case, scores, &[visible; 2], -INF)?;
            attend_guarded(case, masked, &[1.0, value])
        });
    }
}

#[test]
fn a_ramp_far_from_zero_keeps_its_start() {
    check(&[0.0, 0.0, 128.0 / 3600.0, 1.0], None, |case| {
        let x = case.input_of(F32, &[4], &[0.0, 1.7e9, 1.7e9 + 128.0, 1.8e9])?;
        let ramp = case.chain(x, &[(Sub, 1.7e9), (Div, 3600.0)])?;
        case.apply(UnaryOp::Clamp { min: 0.0, max: 1.0 }, ramp)
    });
}

/// `[[2, -1]] x [[1, weight], [1, weight]] + bias`, which is `[1, weight + bias]`.
fn product(case: &mut Case, weight: f64, bias: Option<f64>) -> Result<ValueId> {
    let x = case.input_of(F32, &[1, 2], &[2.0, -1.0])?;
    let weights = case.constant_of(F32, &[2, 2], &[1.0, weight, 1.0, weight])?;
    let bias = bias.map(|bias| case.constant_of(F32, &[2], &[0.0, bias])).transpose()?;
    case.graph.layer(MatMul::default(), [Some(x), Some(weights), bias])
}

#[test]
fn a_channel_with_an_infinite_factor_is_infinite() {
    for (op, number) in [(Div, 0.0), (Div, 1e-42), (Mul, INF)] {
        check(&[1.0, INF], None, |case| {
            let operands = [product(case, 1.0, None)?, case.constant_of(F32, &[2], &[1.0, number])?];
            case.graph.layer(op, operands)
        });
    }
}

#[test]
fn a_channel_with_a_zero_factor_keeps_its_sign() {
    check(&[1.0, -INF], None, |case| {
        let operands = [product(case, -1.0, None)?, case.constant_of(F32, &[2], &[1.0, 0.0])?];
        case.graph.layer(Mul, operands).and_then(|scaled| case.apply(UnaryOp::Reciprocal, scaled))
    });
}

#[test]
fn a_batch_norm_with_a_dead_channel_still_goes_into_the_weights() {
    let build = |case: &mut Case| {
        let operands = [product(case, 1.0, None)?, case.constant_of(F32, &[2], &[2.0, 0.0])?];
        let operands = [case.graph.layer(Mul, operands)?, case.constant_of(F32, &[2], &[0.5, 0.25])?];
        case.graph.layer(Add, operands)
    };
    check(&[2.5, 0.25], None, build);
    for_all(1, |case| build(case).and_then(|_| super::becomes(case, &["MatMul"])), super::is_rewritten_well);
}

#[test]
fn weights_do_not_overflow_or_underflow_by_a_factor() {
    for (x, weight, factor) in [(1e-10, 1e36, 1e4), (1e30, 1e-37, 1e-7), (1e30, 1e-20, 1e-30)] {
        check(&[x * weight * factor], None, |case| {
            let operands = [case.input_of(F32, &[1, 1], &[x])?, case.constant_of(F32, &[1, 1], &[weight])?];
            case.graph.layer(MatMul::default(), operands).and_then(|y| case.chain(y, &[(Mul, factor)]))
        });
    }
}

#[test]
fn weights_that_are_too_many_to_read_do_not_overflow_either() {
    const DEPTH: usize = 1 << 15;

    let x = 2f64.powi(-110);
    let weight = 2f64.powi(110);
    let factor = 2f64.powi(20);
    check(&[DEPTH as f64 * factor], None, |case| {
        let operands = [
            case.input_of(F32, &[1, DEPTH], &vec![x; DEPTH])?,
            case.constant_of(F32, &[DEPTH, 1], &vec![weight; DEPTH])?,
        ];
        case.graph.layer(MatMul::default(), operands).and_then(|y| case.chain(y, &[(Mul, factor)]))
    });
}

#[test]
fn a_large_term_is_added_to_the_whole_sum() {
    // Adding this and taking it off again rounds to a whole number.
    const ROUNDER: f64 = 12_582_912.0;

    check(&[16.0; 8 * 32], None, |case| {
        let operands = [
            case.input_of(F32, &[8, 64], &[0.25; 8 * 64])?,
            case.constant_of(F32, &[64, 32], &[1.0; 64 * 32])?,
        ];
        case.graph
            .layer(MatMul::default(), operands)
            .and_then(|y| case.chain(y, &[(Add, ROUNDER), (Add, -ROUNDER)]))
    });
}

#[test]
fn a_scaled_log_softmax_does_not_overflow() {
    check(&[0.0, -1.5e38], None, |case| {
        let x = case.input_of(F32, &[2], &[3e38, -3e38])?;
        let scaled = case.chain(x, &[(Mul, 0.25)])?;
        case.graph.layer(Softmax { log: true, ..Softmax::along(0) }, [scaled])
    });
}

#[test]
fn a_bias_that_cancels_the_sum_keeps_what_follows() {
    check(&[1.5, 0.5], None, |case| {
        product(case, 1e9, Some(-1e9)).and_then(|y| case.chain(y, &[(Add, 0.5)]))
    });
    check(&[1.0 / 3.0, 64.0 / 3.0], None, |case| {
        product(case, 1e9, Some(64.0 - 1e9)).and_then(|y| case.chain(y, &[(Div, 3.0)]))
    });
}

#[test]
fn an_infinite_factor_stays_after_a_norm_with_a_bias() {
    check(&[-INF, INF], None, |case| {
        let x = case.input_of(F32, &[2], &[-1.0, 1.0])?;
        let bias = case.constant_of(F32, &[2], &[0.5, -0.5])?;
        let norm = LayerNorm { axes: Axes::new([0])?, epsilon: 0.0, center: true };
        case.graph.layer(norm, [Some(x), None, Some(bias)]).and_then(|y| case.chain(y, &[(Mul, INF)]))
    });
}

#[test]
fn a_steep_gate_does_not_overflow() {
    for (dtype, large) in [(F16, 700.0), (BF16, 1e37), (F32, 1e37)] {
        check(&[0.0, 1.0, large], None, |case| {
            let x = case.input_of(dtype, &[3], &[-large, 1.0, large])?;
            let gate =
                case.chain(x, &[(Mul, 100.0)]).and_then(|steep| case.apply(UnaryOp::Sigmoid, steep))?;
            case.graph.layer(Mul, [x, gate])
        });
    }
}

#[test]
fn a_flat_gate_is_no_hard_swish() {
    check(&[-1.0, 1.0], None, |case| {
        let x = case.input_of(F32, &[2], &[-4.0, 4.0])?;
        let gate = case.apply(UnaryOp::HardSigmoid { alpha: 0.0, beta: 0.25 }, x)?;
        case.graph.layer(Mul, [x, gate])
    });
}

#[test]
fn a_half_norm_without_epsilon_does_not_overflow() {
    for epsilon in [&[(Add, 1e-12)][..], &[]] {
        check(&[-1.0, 1.0], Some("LayerNorm"), |case| {
            let x = case.input_of(F16, &[2], &[-300.0, 500.0])?;
            let mean = Reduce { op: ReduceOp::Mean, axes: Axes::new([0])?, keep_dims: true };
            let centered = case.apply(mean, x).and_then(|mean| case.graph.layer(Sub, [x, mean]))?;
            let variance =
                case.chain(centered, &[(Pow, 2.0)]).and_then(|squares| case.apply(mean, squares))?;
            let deviation = case.chain(variance, epsilon).and_then(|sum| case.apply(UnaryOp::Sqrt, sum))?;
            case.graph.layer(Div, [centered, deviation])
        });
    }
}

#[test]
fn half_powers_are_not_roots() {
    for (exponent, expected) in [(0.5, [INF, 0.0, NAN, 2.0]), (-0.5, [0.0, INF, NAN, 0.5])] {
        check(&expected, None, |case| {
            case.input_of(F32, &[4], &[-INF, -0.0, -1.0, 4.0]).and_then(|x| case.chain(x, &[(Pow, exponent)]))
        });
    }
}

#[test]
fn adding_zero_clears_the_sign_of_zero() {
    check(&[INF], None, |case| {
        let sum = case.input_of(F32, &[1], &[-0.0]).and_then(|x| case.chain(x, &[(Add, 0.0)]))?;
        case.apply(UnaryOp::Reciprocal, sum)
    });
}

/// A quantized type with a zero point of 0.
fn symmetric(dtype: DataType, scale: f32) -> Result<ElementType> {
    Ok(ElementType::quantized(dtype, Quantization::per_tensor(scale, 0)?))
}

#[test]
fn a_bias_at_the_limit_of_its_type_keeps_its_sign() {
    // Either way the bias stands for ±21.47, and the product for a ten-thousandth.
    for (bias, weight, expected) in [(i32::MAX, 100.0, 86.0), (i32::MIN, -100.0, -86.0)] {
        check(&[expected], Some("MatMul"), |case| {
            let operands = [
                case.input_of(symmetric(I8, 1.0)?, &[1, 1], &[100.0])?,
                case.constant_of(symmetric(I8, 1e-8)?, &[1, 1], &[weight])?,
                case.constant_of(symmetric(I32, 1e-8)?, &[1], &[bias.into()])?,
            ];
            let reals = operands.into_iter().map(|stored| case.apply(Layer::Dequantize(F32), stored));
            let reals = reals.collect::<Result<Vec<_>>>()?;
            let y = case.graph.layer(MatMul::default(), reals)?;
            case.apply(Layer::Quantize(symmetric(I8, 0.25)?), y)
        });
    }
}

#[test]
fn a_clamp_keeps_nan_until_it_is_quantized() {
    check(&[-128.0, 2.0], None, |case| {
        let x = case.input_of(symmetric(I8, 1.0)?, &[2], &[-4.0, 4.0])?;
        let steps = [
            Layer::Dequantize(F32),
            UnaryOp::Sqrt.into(),
            UnaryOp::RELU.into(),
            Layer::Quantize(symmetric(I8, 1.0)?),
        ];
        steps.into_iter().try_fold(x, |x, layer| case.apply(layer, x))
    });
}
