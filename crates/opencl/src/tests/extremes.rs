//! Subnormal, huge and non-finite operands, on which drivers differ most.

use inferrite_core::layer::{BinaryOp, UnaryOp};
use inferrite_core::{Layer, Result, Tensor};
use inferrite_reference::Reference;

use super::{BACKEND, Case};

const MAGNITUDES: [f32; 14] =
    [0.0, 1e-44, 3e-40, 1e-38, 2e-38, 7e-33, 1e-20, 0.3, 1.0, 7.0, 1e20, 3e38, f32::INFINITY, f32::NAN];

/// OpenCL permits its least exact functions 16 units in the last place.
const TOLERANCE: f32 = 2e-6;

fn values() -> Vec<f32> {
    MAGNITUDES.iter().flat_map(|&magnitude| [magnitude, -magnitude]).collect()
}

fn flushed(x: f32) -> f32 {
    if x.is_subnormal() { 0f32.copysign(x) } else { x }
}

/// Checks a layer on every combination of [`values`], which each operand holds in one of `shapes`.
///
/// OpenCL lets a device take subnormal numbers for zero, so the result for such operands is right too.
fn check(layer: impl Into<Layer>, shapes: &[&[usize]]) -> Result<()> {
    let layer = layer.into();
    let values = values();
    let case = |values: &[f32]| -> Result<Case> {
        let mut case = Case::new();
        let operands = shapes.iter().map(|shape| Ok(case.feed(Tensor::from_slice(shape, values)?)));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        case.graph.layer(layer.clone(), operands)?;
        Ok(case)
    };
    let found = case(&values)?.run(&*BACKEND)?;
    let exact = case(&values)?.run(&Reference)?;
    let of_flushed = case(&values.iter().copied().map(flushed).collect::<Vec<_>>())?.run(&Reference)?;

    let close = |found: f32, expected: f32| {
        if expected.is_finite() {
            (found - expected).abs() <= TOLERANCE * expected.abs() || flushed(found) == flushed(expected)
        } else {
            found == expected || found.is_nan() && expected.is_nan()
        }
    };
    let exact = exact.values::<f32>()?;
    let of_flushed = of_flushed.values::<f32>()?;
    let mut wrong = Vec::new();
    for (at, &found) in found.values::<f32>()?.iter().enumerate() {
        if !close(found, exact[at]) && !close(found, of_flushed[at]) {
            let operands = &[values[at / values.len()], values[at % values.len()]][2 - shapes.len()..];
            wrong.push(format!("{operands:?} gives {found:e}, not {:e}", exact[at]));
        }
    }
    assert!(wrong.is_empty(), "{layer:?}: {wrong:#?}");
    Ok(())
}

#[test]
fn quotients_and_remainders_of_extreme_values() -> Result<()> {
    use BinaryOp::{Div, FloorDiv, Mod, Rem};
    let count = values().len();
    [Div, FloorDiv, Mod, Rem].into_iter().try_for_each(|op| check(op, &[&[count, 1], &[count]]))
}

#[test]
fn roots_and_reciprocals_of_extreme_values() -> Result<()> {
    use UnaryOp::{Reciprocal, Rsqrt, Sqrt};
    [Reciprocal, Rsqrt, Sqrt].into_iter().try_for_each(|op| check(op, &[&[values().len()]]))
}

/// GELU is our own approximation, which must keep its digits far into the tail.
#[test]
fn gelu_is_accurate_throughout() -> Result<()> {
    let xs: Vec<f32> = (-8000..8000).map(|step| step as f32 / 1000.0).collect();
    let mut case = Case::new();
    let x = case.feed(Tensor::from_slice(&[xs.len()], &xs)?);
    case.graph.layer(UnaryOp::Gelu, [x])?;
    let (found, expected) = (case.run(&*BACKEND)?, case.run(&Reference)?);
    for ((x, found), expected) in xs.iter().zip(found.values::<f32>()?).zip(expected.values::<f32>()?) {
        // The rounding of x² alone moves the tail by this much.
        let tolerance = 1e-6 + x.min(0.0).powi(2) * f32::EPSILON;
        assert!((found - expected).abs() <= tolerance * expected.abs(), "{x} gives {found}, not {expected}");
    }
    Ok(())
}
