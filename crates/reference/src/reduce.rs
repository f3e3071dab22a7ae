//! Layers that combine or rank the elements along some axes: reductions, running sums, `ArgMax` and `TopK`.

use std::cmp::Ordering;

use inferrite_core::layer::{ArgReduce, BinaryOp, Cumulative, Extreme, Reduce, ReduceOp, TopK};
use inferrite_core::{DataType, Result};

use crate::memory::try_collect;
use crate::number::WideNumber;
use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::AxisGroups;

pub fn reduce<N: WideNumber>(reduce: &Reduce, x: InputTensor, y: &mut OutputTensor) -> Result<()> {
    let dtype = x.info.dtype();
    let numbers = x.read_all::<N>()?;
    let groups = AxisGroups::new(x.shape(), reduce.axes)?;
    for (index, offsets) in groups.iter().enumerate() {
        let mut result = fold_elements(reduce.op, dtype, offsets.map(|offset| numbers[offset]));
        if reduce.op == ReduceOp::Mean {
            result = N::mean(result, groups.group_len(), dtype);
        }
        y.write(index, &[result]);
    }
    Ok(())
}

/// Reduces numbers that are stored as `dtype`, in their order. For a mean, it returns their sum.
pub fn fold_elements<N: WideNumber>(op: ReduceOp, dtype: DataType, numbers: impl Iterator<Item = N>) -> N {
    let (combine, identity) = match op {
        ReduceOp::Sum | ReduceOp::Mean | ReduceOp::SumSquares => (BinaryOp::Add, N::ZERO),
        ReduceOp::Product => (BinaryOp::Mul, N::ONE),
        ReduceOp::Min => (BinaryOp::Min, N::greatest(dtype)),
        ReduceOp::Max => (BinaryOp::Max, N::least(dtype)),
    };
    let term = |x: N| if op == ReduceOp::SumSquares { x.binary(BinaryOp::Mul, x) } else { x };
    numbers.fold(identity, |so_far, x| so_far.binary(combine, term(x)))
}

pub fn cumulative<N: WideNumber>(
    cumulative: &Cumulative,
    x: InputTensor,
    y: &mut OutputTensor,
) -> Result<()> {
    let (combine, identity) =
        if cumulative.product { (BinaryOp::Mul, N::ONE) } else { (BinaryOp::Add, N::ZERO) };
    let mut numbers = x.read_all::<N>()?;
    AxisGroups::along(x.shape(), cumulative.axis)?.update(&mut numbers, |group| {
        let mut so_far = identity;
        for step in 0..group.len() {
            let index = if cumulative.reverse { group.len() - 1 - step } else { step };
            let inclusive = so_far.binary(combine, group[index]);
            group[index] = if cumulative.exclusive { so_far } else { inclusive };
            so_far = inclusive;
        }
    })?;
    y.write(0, &numbers);
    Ok(())
}

pub fn arg_reduce<N: WideNumber>(reduce: &ArgReduce, x: InputTensor, y: &mut OutputTensor) -> Result<()> {
    let keys = sort_keys::<N>(x)?;
    for (index, offsets) in AxisGroups::new(x.shape(), reduce.axes)?.iter().enumerate() {
        let winner = offsets.map(|offset| keys[offset]).enumerate().min_by(|&(i, a), &(j, b)| {
            // A NaN wins for `ArgMin` too.
            let nan_first = b.is_nan().cmp(&a.is_nan());
            let tie_break = if reduce.last { j.cmp(&i) } else { i.cmp(&j) };
            nan_first.then(extreme_first(reduce.extreme, a, b)).then(tie_break)
        });
        y.write(index, &[winner.map_or(0, |(position, _)| position as i128)]);
    }
    Ok(())
}

pub fn top_k<N: WideNumber>(
    top: &TopK,
    x: InputTensor,
    [values, indices]: &mut [OutputTensor; 2],
) -> Result<()> {
    let keys = sort_keys::<N>(x)?;
    let input_groups = AxisGroups::along(x.shape(), top.axis)?;
    let output_groups = AxisGroups::along(values.shape(), top.axis)?;
    for (input_offsets, output_offsets) in input_groups.iter().zip(output_groups.iter()) {
        let mut ranked = try_collect(input_offsets.enumerate())?;
        // Equal elements keep their order.
        ranked.sort_unstable_by(|&(i, a), &(j, b)| {
            extreme_first(top.extreme, keys[a], keys[b]).then(i.cmp(&j))
        });
        for ((position, from), to) in ranked.into_iter().zip(output_offsets) {
            values.bytes_at(to, 1).copy_from_slice(x.bytes_at(from, 1));
            indices.stored::<i64>()[to] = position as i64;
        }
    }
    Ok(())
}

/// Orders the more extreme of two numbers first. NaN is greater than any other.
fn extreme_first<N: WideNumber>(extreme: Extreme, a: N, b: N) -> Ordering {
    let ascending = a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
    match extreme {
        Extreme::Min => ascending,
        Extreme::Max => ascending.reverse(),
    }
}

/// Numbers that are ordered as the elements are.
///
/// For a quantized tensor those are its stored values: dequantizing keeps their order, but could round two to one.
fn sort_keys<N: WideNumber>(x: InputTensor) -> Result<Vec<N>> {
    InputTensor { quant_params: None, ..x }.read_all()
}
