//! Layers that combine or rank the elements along some axes.

use std::cmp::Ordering;

use inferrite_core::layer::{ArgReduce, BinaryOp, Cumulative, Extreme, Reduce, ReduceOp, TopK};
use inferrite_core::{DataType, Result};

use crate::number::Number;
use crate::operand::{Input, Output, listed};
use crate::walk::Lanes;

/// Combines elements of a type. For a mean, this is their sum.
pub fn combine<N: Number>(op: ReduceOp, dtype: DataType, numbers: impl Iterator<Item = N>) -> N {
    let [least, greatest] = N::bounds(dtype);
    let (step, none) = match op {
        ReduceOp::Sum | ReduceOp::Mean | ReduceOp::SumSquares => (BinaryOp::Add, N::ZERO),
        ReduceOp::Product => (BinaryOp::Mul, N::ONE),
        ReduceOp::Min => (BinaryOp::Min, greatest),
        ReduceOp::Max => (BinaryOp::Max, least),
    };
    let term = |x: N| if op == ReduceOp::SumSquares { x.binary(BinaryOp::Mul, x) } else { x };
    numbers.fold(none, |so_far, x| so_far.binary(step, term(x)))
}

pub fn reduce<N: Number>(reduce: &Reduce, x: Input, y: &mut Output) -> Result<()> {
    let (numbers, lanes, dtype) = (x.numbers::<N>()?, Lanes::new(x.shape(), reduce.axes)?, x.info.dtype());
    for (index, lane) in lanes.iter().enumerate() {
        let all = combine(reduce.op, dtype, lane.map(|at| numbers[at]));
        y.write(
            index,
            &[if reduce.op == ReduceOp::Mean { all.mean(lanes.members.len(), dtype) } else { all }],
        );
    }
    Ok(())
}

pub fn cumulative<N: Number>(cumulative: &Cumulative, x: Input, y: &mut Output) -> Result<()> {
    let (step, none) = if cumulative.product { (BinaryOp::Mul, N::ONE) } else { (BinaryOp::Add, N::ZERO) };
    let mut numbers = x.numbers::<N>()?;
    Lanes::along(x.shape(), cumulative.axis)?.update(&mut numbers, |lane| {
        let mut before = none;
        for index in 0..lane.len() {
            let at = if cumulative.reverse { lane.len() - 1 - index } else { index };
            let after = before.binary(step, lane[at]);
            lane[at] = if cumulative.exclusive { before } else { after };
            before = after;
        }
    })?;
    y.write(0, &numbers);
    Ok(())
}

/// Orders the more extreme of two numbers first. NaN is greater than any other.
fn rank<N: Number>(extreme: Extreme, a: N, b: N) -> Ordering {
    let ascending = a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
    if extreme == Extreme::Min { ascending } else { ascending.reverse() }
}

/// Numbers in the same order as the elements. A grid could only merge neighbours, so it is left out.
fn sort_keys<N: Number>(x: Input) -> Result<Vec<N>> {
    Input { grid: None, ..x }.numbers()
}

pub fn arg_reduce<N: Number>(reduce: &ArgReduce, x: Input, y: &mut Output) -> Result<()> {
    let keys = sort_keys::<N>(x)?;
    for (index, lane) in Lanes::new(x.shape(), reduce.axes)?.iter().enumerate() {
        let winner = lane.map(|at| keys[at]).enumerate().min_by(|&(i, a), &(j, b)| {
            let tie = if reduce.last { j.cmp(&i) } else { i.cmp(&j) };
            b.is_nan().cmp(&a.is_nan()).then(rank(reduce.extreme, a, b)).then(tie)
        });
        y.write(index, &[winner.map_or(0, |(position, _)| position as i128)]);
    }
    Ok(())
}

pub fn top_k<N: Number>(top: &TopK, x: Input, values: &mut Output, indices: &mut Output) -> Result<()> {
    let (keys, size) = (sort_keys::<N>(x)?, x.info.dtype().size());
    let (sources, targets) = (Lanes::along(x.shape(), top.axis)?, Lanes::along(values.shape(), top.axis)?);
    for (source, target) in sources.iter().zip(targets.iter()) {
        let mut ranked = listed(source.enumerate())?;
        ranked.sort_unstable_by(|&(_, a), &(_, b)| rank(top.extreme, keys[a], keys[b]).then(a.cmp(&b)));
        for ((position, from), to) in ranked.into_iter().zip(target) {
            values.bytes[to * size..][..size].copy_from_slice(&x.bytes[from * size..][..size]);
            indices.stored()[to] = position as i64;
        }
    }
    Ok(())
}
