//! Chains that join their reader's workload on OpenCL: the parts of a concatenation, and the slices that an attention
//! reads.

use inferrite_core::layer::{Attention, BinaryOp, MatMul, SliceAxis, UnaryOp};
use inferrite_core::{Layer, Result, ValueId};
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use crate::harness::{Case, Passes, Tolerance, check_engine, engine, for_all};
use crate::subjects;

const TOLERANCE: Tolerance = Tolerance { relative: 1e-5, absolute: 1e-5, steps: 0.0 };

/// The property that a case runs as so many workloads, and gives the reference's outputs.
fn runs_as(workloads: usize, case: &Case) -> TestCaseResult {
    let opencl = &subjects::opencl()[0];
    let engine = engine(case, &[opencl], Passes::On)?;
    check_engine(&opencl.name, &engine, case, &case.expected()?)?;
    let inputs: Vec<_> = case.feeds.iter().map(|feed| feed.info().clone()).collect();
    prop_assert_eq!(engine.describe(&inputs)?.workloads.len(), workloads);
    Ok(())
}

/// A tensor of `[2, 5, columns]`: an input, or the result of a chain that only the caller will read.
fn part(case: &mut Case, columns: usize) -> Result<ValueId> {
    match case.below(4) {
        0 => case.floats(&[2, 5, columns]),
        1 => case.floats(&[2, columns, 5]).and_then(|x| case.graph.transpose(x, &[0, 2, 1])),
        2 => case.floats(&[2, 5, columns]).and_then(|x| case.apply(UnaryOp::Tanh, x)),
        _ => {
            let operands = [case.floats(&[10, 6])?, case.weights(&[6, columns])?];
            let product = case.graph.layer(MatMul::default(), operands)?;
            let activated = case.apply(UnaryOp::Abs, product)?;
            case.graph.reshape(activated, &[2, 5, columns])
        }
    }
}

#[test]
fn parts_of_a_concatenation_are_written_in_place_on_opencl() {
    let generate = |case: &mut Case| {
        let axis = case.range(0..=2);
        let mut parts = Vec::new();
        for _ in 0..3 {
            // A band of 3 columns leaves the later ones unaligned.
            let columns = if axis == 2 { case.pick(&[8, 3]) } else { 8 };
            parts.push(part(case, columns)?);
        }
        case.graph.layer(Layer::Concat(axis), parts)?;
        case.finish(TOLERANCE)
    };
    for_all(8, generate, |case| runs_as(1, case));
}

#[test]
fn many_parts_are_copied_through_the_layers_after_them_on_opencl() {
    let generate = |case: &mut Case| {
        let count = case.pick(&[3, 19]);
        let parts: Result<Vec<_>> = (0..count).map(|index| case.floats(&[2101, 4 + index % 3 * 4])).collect();
        let joined = case.graph.layer(Layer::Concat(1), parts?)?;
        let factors = case.weights(&case.dims_of(joined)[1..])?;
        case.op(BinaryOp::Mul, joined, factors)?;
        case.finish(TOLERANCE)
    };
    for_all(4, generate, |case| runs_as(1, case));
}

#[test]
fn attention_reads_a_joint_projection_where_it_lies_on_opencl() {
    let generate = |case: &mut Case| {
        let (queries, heads) = (case.pick(&[3, 11]), 2);
        let joint = case.floats(&[2, queries, 3 * heads * 8])?;
        let mut inputs = Vec::new();
        for third in 0..3 {
            let mut axes = SliceAxis::all_of(&case.graph.shape(joint));
            axes[2] = SliceAxis { start: (third * heads * 8).into(), len: (heads * 8).into(), step: 1 };
            let slice = case.graph.layer(Layer::Slice(axes), [joint])?;
            inputs.push(case.graph.reshape(slice, &[2, queries, heads, 8])?);
        }
        case.graph.layer(Attention::new(0.3), inputs)?;
        case.finish(TOLERANCE)
    };
    for_all(4, generate, |case| runs_as(1, case));
}
