//! The chains without a product that `simd` runs in loops of their own.

use inferrite_core::layer::{BinaryOp, Gather, Pad, PadMode, SliceAxis, UnaryOp};
use inferrite_core::{DataType, Tensor};
use proptest::prelude::*;

use crate::fusions::is_one_workload;
use crate::harness::{Case, Passes, Tolerance, Values, engine, for_all};
use crate::subjects;

const MOVED: [DataType; 3] = [DataType::U8, DataType::F32, DataType::I64];

#[test]
fn a_crop_is_padded_where_it_lies() {
    let generate = |case: &mut Case| {
        let dims: Vec<_> = (0..case.range(1..=4)).map(|_| case.range(1..=9)).collect();
        let dtype = case.pick(&MOVED);
        let x = case.input(&dtype.into(), &dims, Values::Between(1.0, 100.0))?;
        let row_axis = case.below(dims.len());
        let mut kept = SliceAxis::all_of(&case.graph.shape(x));
        let mut amounts = vec![[0, 0]; dims.len()];
        for axis in 0..=row_axis {
            let start = case.below(dims[axis].min(3));
            kept[axis] = SliceAxis::range(start..dims[axis] - case.below((dims[axis] - start).min(2)));
            amounts[axis] = [case.below(2) + usize::from(axis == row_axis), case.below(2)];
        }
        let cropped = case.graph.slice_axes(x, kept)?;
        let mode = case.pick(&[PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap]);
        case.graph.layer(Pad { amounts, mode }, [cropped])?;
        case.finish(Tolerance::EXACT)
    };
    for_all(64, generate, is_one_workload);
}

#[test]
fn shifted_positions_are_gathered_whether_or_not_they_are_a_slice() {
    let generate = |case: &mut Case| {
        let (count, step) = (case.pick(&[32, 100, 530]), case.pick(&[1, 1, 2, 0, -1, -3]));
        let mut positions: Vec<i64> = (0..count as i64).map(|index| index * step).collect();
        if case.one_in(3) {
            positions.swap(case.below(count), case.below(count));
        }
        let len = 3 * count + 9;
        // Some of these take the indices across zero, below which they count from the end.
        let shift = case.pick(&[0, 5, -5]) + if step < 0 { 3 * count as i64 - 3 } else { 0 };
        let (dtype, dims) = (case.pick(&MOVED), [case.range(1..=2), len, case.range(1..=2)]);
        let later_len = case.pick(&[1, 40]);
        let dims = [&dims[..], &[later_len, case.range(1..=2)]].concat();
        let x = case.input(&dtype.into(), &dims, Values::Between(0.0, 200.0))?;
        let positions = case.feed(Tensor::from_slice(&[count], &positions)?);
        let shift = case.feed(Tensor::scalar(shift));
        let indices = case.graph.add(positions, shift)?;
        let y = case.graph.gather(x, 1, indices)?;
        if later_len > 1 {
            let mut later: Vec<i64> = (3..36).collect();
            later.rotate_left(case.pick(&[0, 0, 1]));
            let later = case.feed(Tensor::from_slice(&[later.len()], &later)?);
            case.graph.gather(y, 3, later)?;
        }
        case.finish(Tolerance::EXACT)
    };
    for_all(48, generate, is_one_workload);
}

#[test]
fn quantizing_by_arithmetic_rounds_and_saturates_as_its_layers_do() {
    let generate = |case: &mut Case| {
        let (floats, dims) = (DataType::F32.into(), [case.range(1..=3), case.range(2..=150)]);
        let x = case.input(&floats, &dims, Values::HostileCoarse(200.0, Values::NOT_FINITE))?;
        let parameter_dims = case.broadcastable(&dims);
        let scale = case.any_operand(&floats, &parameter_dims, Values::Coarse(2.0))?;
        let zero_point = case.any_operand(&floats, &parameter_dims, Values::Coarse(200.0))?;
        let steps = case.graph.div(x, scale)?;
        let rounded = case.graph.unary(UnaryOp::Round, steps)?;
        let shifted = case.graph.add(rounded, zero_point)?;
        case.graph.cast(shifted, DataType::U8)?;
        case.finish(Tolerance::EXACT)
    };
    for_all(48, generate, is_one_workload);
}

#[test]
fn constants_for_each_channel_apply_to_long_runs() {
    let generate = |case: &mut Case| {
        let floats = DataType::F32.into();
        let dims = [case.range(1..=3), case.range(2..=5), case.pick(&[192, 333, 2500])];
        let mut x = case.input(&floats, &dims, Values::Coarse(4.0))?;
        for _ in 0..case.range(1..=3) {
            let constant_dims = case.pick(&[[1, dims[1], 1], [1, dims[1], 1], [dims[0], 1, 1]]);
            let constant = case.constant(&floats, &constant_dims, Values::Coarse(4.0))?;
            let op = case.pick(&[BinaryOp::Mul, BinaryOp::Add, BinaryOp::Sub]);
            x = case.graph.binary(op, x, constant)?;
        }
        case.finish(Tolerance::EXACT)
    };
    for_all(32, generate, is_one_workload);
}

#[test]
fn an_index_that_is_shifted_out_of_range_is_blamed_on_its_gather() {
    let generate = |case: &mut Case| {
        let x = case.floats(&[40])?;
        let positions = case.feed(Tensor::from_slice(&[40], &Vec::from_iter(0..40i64))?);
        let shift = case.feed(Tensor::scalar(1i64));
        let indices = case.graph.add(positions, shift)?;
        case.graph.layer(Gather::Slices { axis: 0, batch_dims: 0 }, [x, indices])?;
        case.finish(Tolerance::EXACT)
    };
    for_all(1, generate, |case| {
        let engine = engine(case, &[&subjects::simd()[0]], Passes::Off)?;
        let feeds = case.feeds.iter().enumerate().map(|(position, feed)| (position.to_string(), feed));
        let message = engine.runner().run(feeds).err().map(|error| error.to_string()).unwrap_or_default();
        prop_assert!(message.contains("(Gather)") && message.contains("index 40"), "{message}");
        Ok(())
    });
}
