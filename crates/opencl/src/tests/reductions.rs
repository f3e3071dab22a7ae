//! Reductions, normalizations and transposes that are large enough for several stages, parts or tiles.

use inferrite_core::layer::{ArgReduce, Axes, Extreme, LayerNorm, Reduce, ReduceOp, Softmax, Transpose};
use inferrite_core::{DataType, Layer, Result, Tensor, TensorInfo};

use super::{BACKEND, Case, Forced};

fn check(layer: impl Into<Layer>, dims: &[usize], tolerance: f64) -> Result<()> {
    let mut case = Case::new();
    let x = case.input(DataType::F32, dims)?;
    case.graph.layer(layer, [x])?;
    case.check(&*BACKEND, tolerance)
}

#[test]
fn only_the_first_stage_squares_and_only_the_last_divides() -> Result<()> {
    for op in [ReduceOp::SumSquares, ReduceOp::Mean] {
        for (dims, axes) in [(&[70_001][..], &[0][..]), (&[9, 2, 5001, 3], &[0, 2])] {
            check(Reduce { op, axes: Axes::new(axes.iter().copied())?, keep_dims: false }, dims, 1e-7)?;
        }
    }
    Ok(())
}

#[test]
fn the_last_of_equal_extremes_wins_across_stages() -> Result<()> {
    let (axes, index_type) = (Axes::new([0, 2])?, DataType::I32);
    check(
        ArgReduce { extreme: Extreme::Max, axes, keep_dims: false, last: true, index_type },
        &[3, 2, 40_004],
        0.0,
    )
}

#[test]
fn rows_are_normalised_whether_or_not_registers_hold_them() -> Result<()> {
    for dims in [[3, 1000, 1], [3, 100, 21], [3, 20_000, 1]] {
        check(Softmax { axis: 1, beta: -2.0, log: true }, &dims, 1e-5)?;
        check(LayerNorm { axes: Axes::new([1])?, epsilon: 1e-5, center: true }, &dims, 1e-4)?;
    }
    Ok(())
}

#[test]
fn a_softmax_in_parts_survives_ragged_edges_and_special_values() -> Result<()> {
    for (dims, beta, log) in
        [([2, 777, 44], 1.0, false), ([2, 2300, 33], -2.0, true), ([5, 17_000, 1], 0.5, false)]
    {
        let [_, length, inner] = dims;
        let x = Tensor::from_fn(TensorInfo::new(DataType::F32, &dims)?, |index| {
            let position = index / inner % length;
            // The first four lines each get a kind of special value.
            match index / (length * inner) * inner + index % inner {
                0 if position < length - 9 => -beta * f64::INFINITY,
                1 if position == length / 2 => f64::NAN,
                2 if position == 1 => beta * f64::INFINITY,
                3 => -beta * f64::INFINITY,
                _ => (index * 7919 % 1009) as f64 / 32.0 + 1000.0,
            }
        })?;
        let mut case = Case::new();
        let x = case.feed(x);
        case.graph.layer(Softmax { axis: 1, beta: beta as f32, log }, [x])?;
        case.check(&Forced(0), 1e-5)?;
        assert!(case.run(&Forced(0))?.bytes() == case.run(&Forced(0))?.bytes(), "runs differ");
    }
    Ok(())
}

#[test]
fn ragged_tiles_are_transposed() -> Result<()> {
    check(Transpose::from_sources(&[2, 3, 0, 1]), &[5, 14, 2, 35], 0.0)?;
    check(Transpose::from_sources(&[1, 3, 0, 2]), &[2, 3, 13, 67], 0.0)
}
