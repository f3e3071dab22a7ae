//! Layers that read or write at places that a tensor names.

use inferrite_core::layer::{BinaryOp, Gather, Scatter, ScatterOp};
use inferrite_core::{AxisSplit, DataType, Error, Result, Shape};

use crate::number::Number;
use crate::operand::{Input, Output, zeros};
use crate::walk::Layout;

/// The blocks of neighbouring elements that some indices name, in the order of a gather's result.
struct Places {
    starts: Vec<usize>,
    len: usize,
}

impl Places {
    fn new(gather: &Gather, x: &Shape, indices: Input) -> Result<Self> {
        let (shape, indices) = (indices.shape(), indices.numbers::<i128>()?);
        let product = |dims: &[usize]| dims.iter().product::<usize>();
        let offset = |index: i128, axis: usize| {
            let AxisSplit { len, inner: stride, .. } = x.around(axis);
            match usize::try_from(if index < 0 { index + len as i128 } else { index }) {
                Ok(resolved) if resolved < len => Ok(resolved * stride),
                _ => Err(Error::IndexOutOfRange { index: index as i64, len }),
            }
        };
        match *gather {
            Gather::Slices { axis, batch_dims } => {
                let AxisSplit { outer, len: extent, inner: len } = x.around(axis);
                let (picks, per_batch) = (product(&shape[batch_dims..]), product(&x[batch_dims..axis]));
                let mut starts = zeros(outer * picks)?;
                for (row, starts) in starts.chunks_exact_mut(picks).enumerate() {
                    for (start, &index) in starts.iter_mut().zip(&indices[row / per_batch * picks..]) {
                        *start = row * extent * len + offset(index, axis)?;
                    }
                }
                Ok(Self { starts, len })
            }
            Gather::Elements { axis } => {
                let mut others = Layout::dense(x);
                others.strides[axis] = 0;
                let mut starts = others.offsets(shape)?;
                for (start, &index) in starts.iter_mut().zip(&indices) {
                    *start += offset(index, axis)?;
                }
                Ok(Self { starts, len: 1 })
            }
            Gather::Nd { batch_dims } => {
                let (rows, depth) = (&shape[..shape.rank() - 1], shape[shape.rank() - 1]);
                let mut starts = zeros(product(rows))?;
                for (row, start) in starts.iter_mut().enumerate() {
                    *start = row / product(&rows[batch_dims..]) * product(&x[batch_dims..]);
                    for (axis, &index) in (batch_dims..).zip(&indices[row * depth..][..depth]) {
                        *start += offset(index, axis)?;
                    }
                }
                Ok(Self { starts, len: product(&x[batch_dims + depth..]) })
            }
        }
    }
}

pub fn gather(gather: &Gather, x: Input, indices: Input, y: &mut Output) -> Result<()> {
    let (Places { starts, len }, size) = (Places::new(gather, x.shape(), indices)?, x.info.dtype().size());
    for (block, start) in y.bytes.chunks_exact_mut(len * size).zip(starts) {
        block.copy_from_slice(&x.bytes[start * size..][..len * size]);
    }
    Ok(())
}

pub fn scatter<N: Number>(
    scatter: &Scatter,
    x: Input,
    indices: Input,
    updates: Input,
    y: &mut Output,
) -> Result<()> {
    y.bytes.copy_from_slice(x.bytes);
    if updates.bytes.is_empty() {
        return Ok(());
    }
    let Places { starts, len } = Places::new(&scatter.places, x.shape(), indices)?;
    let op = match scatter.op {
        ScatterOp::Add => BinaryOp::Add,
        ScatterOp::Mul => BinaryOp::Mul,
        ScatterOp::Min => BinaryOp::Min,
        ScatterOp::Max => BinaryOp::Max,
        ScatterOp::Replace => {
            let size = x.info.dtype().size();
            for (block, start) in updates.bytes.chunks_exact(len * size).zip(starts) {
                y.bytes[start * size..][..len * size].copy_from_slice(block);
            }
            return Ok(());
        }
    };
    if matches!(x.info.dtype(), DataType::F16 | DataType::BF16) {
        // However many updates a place gets, it is rounded once.
        let mut totals = x.numbers::<N>()?;
        for (block, start) in updates.numbers::<N>()?.chunks_exact(len).zip(starts) {
            totals[start..]
                .iter_mut()
                .zip(block)
                .for_each(|(total, &update)| *total = total.binary(op, update));
        }
        y.write(0, &totals);
        return Ok(());
    }
    let mut present = zeros::<N>(len)?;
    for (block, start) in updates.numbers::<N>()?.chunks_exact(len).zip(starts) {
        N::load(&y.as_input(), start.into(), &mut present);
        present.iter_mut().zip(block).for_each(|(present, &update)| *present = present.binary(op, update));
        y.write(start, &present);
    }
    Ok(())
}

pub fn non_zero(x: Input, coordinates: &mut Output, count: &mut Output) -> Result<()> {
    let (shape, rows, mut found) = (x.shape(), coordinates.stored::<i64>(), 0);
    rows.fill(0);
    for (mut index, _) in x.numbers::<f64>()?.into_iter().enumerate().filter(|&(_, number)| number != 0.0) {
        for (coordinate, extent) in rows[found * shape.rank()..].iter_mut().zip(shape.iter()).rev() {
            *coordinate = (index % extent) as i64;
            index /= extent;
        }
        found += 1;
    }
    count.write(0, &[found as i128]);
    Ok(())
}
