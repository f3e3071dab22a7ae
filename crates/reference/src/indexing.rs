//! Layers that deal in indices: `Gather`, `Scatter` and `Update`, which take them, and `NonZero`, which gives them.
//!
//! Every kind of gather or scatter is first resolved to a list of [`Blocks`] in the indexed tensor. A gather then
//! copies those out one after another, and a scatter writes or combines its updates into them.

use inferrite_core::layer::{BinaryOp, Gather, Scatter, ScatterOp};
use inferrite_core::{AxisSplit, DataType, Error, Result, Shape};

use crate::memory::try_zeros;
use crate::number::WideNumber;
use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::StridedLayout;

pub fn gather(gather: &Gather, x: InputTensor, indices: InputTensor, y: &mut OutputTensor) -> Result<()> {
    let Blocks { starts, len } = Blocks::resolve(gather, x.shape(), indices)?;
    for (block, start) in y.bytes.chunks_exact_mut(len * x.info.dtype().size()).zip(starts) {
        block.copy_from_slice(x.bytes_at(start, len));
    }
    Ok(())
}

pub fn scatter<N: WideNumber>(
    scatter: &Scatter,
    x: InputTensor,
    indices: InputTensor,
    updates: InputTensor,
    y: &mut OutputTensor,
) -> Result<()> {
    y.bytes.copy_from_slice(x.bytes);
    if updates.bytes.is_empty() {
        return Ok(());
    }
    let Blocks { starts, len } = Blocks::resolve(&scatter.places, x.shape(), indices)?;
    let op = match scatter.op {
        ScatterOp::Add => BinaryOp::Add,
        ScatterOp::Mul => BinaryOp::Mul,
        ScatterOp::Min => BinaryOp::Min,
        ScatterOp::Max => BinaryOp::Max,
        ScatterOp::Replace => {
            for (index, start) in starts.into_iter().enumerate() {
                y.bytes_at(start, len).copy_from_slice(updates.bytes_at(index * len, len));
            }
            return Ok(());
        }
    };
    let updates = updates.read_all::<N>()?;
    let combine = |totals: &mut [N], block: &[N]| {
        totals.iter_mut().zip(block).for_each(|(total, &update)| *total = total.binary(op, update));
    };
    if matches!(x.info.dtype(), DataType::F16 | DataType::BF16) {
        // 16-bit floats are rounded once, however many updates an element gets.
        let mut totals = x.read_all::<N>()?;
        for (block, start) in updates.chunks_exact(len).zip(starts) {
            combine(&mut totals[start..], block);
        }
        y.write(0, &totals);
    } else {
        // Other types are narrowed after each update, and elements that get none keep their bits.
        let mut totals = try_zeros::<N>(len)?;
        for (block, start) in updates.chunks_exact(len).zip(starts) {
            y.as_input().read(start, &mut totals);
            combine(&mut totals, block);
            y.write(start, &totals);
        }
    }
    Ok(())
}

pub fn update(
    axis: usize,
    x: InputTensor,
    rows: InputTensor,
    offsets: InputTensor,
    y: &mut OutputTensor,
) -> Result<()> {
    y.bytes.copy_from_slice(x.bytes);
    if rows.bytes.is_empty() {
        return Ok(());
    }
    let AxisSplit { outer, len, inner } = x.shape().around(axis);
    let count = rows.shape()[axis];
    let offsets = offsets.read_all::<i128>()?;
    for line in 0..outer {
        let first = offsets[line / (outer / offsets.len())];
        let last = first + count as i128 - 1;
        if first < 0 || last >= len as i128 {
            let index = if first < 0 { first } else { last.min(i64::MAX.into()) };
            return Err(Error::IndexOutOfRange { index: index as i64, len });
        }
        let written = y.bytes_at((line * len + first as usize) * inner, count * inner);
        written.copy_from_slice(rows.bytes_at(line * count * inner, count * inner));
    }
    Ok(())
}

pub fn non_zero(x: InputTensor, [coordinates, count]: &mut [OutputTensor; 2]) -> Result<()> {
    let shape = x.shape();
    let rows = coordinates.stored::<i64>();
    rows.fill(0);
    let mut found = 0;
    for (offset, number) in x.read_all::<f64>()?.into_iter().enumerate() {
        if number == 0.0 {
            continue;
        }
        // The coordinates are the digits of the offset, with each dimension as their base.
        let mut rest = offset;
        for (coordinate, size) in rows[found * shape.rank()..].iter_mut().zip(shape.iter()).rev() {
            *coordinate = (rest % size) as i64;
            rest /= size;
        }
        found += 1;
    }
    count.write(0, &[found as i128]);
    Ok(())
}

/// The blocks of consecutive elements that some indices name in a tensor, in the order of a gather's result.
struct Blocks {
    /// The offset of each block.
    starts: Vec<usize>,
    /// How many elements each has.
    len: usize,
}

impl Blocks {
    /// The blocks that `indices` name in a tensor of the shape `x`.
    fn resolve(gather: &Gather, x: &Shape, indices: InputTensor) -> Result<Self> {
        let index_shape = indices.shape();
        let indices = indices.read_all::<i128>()?;
        match *gather {
            Gather::Slices { axis, batch_dims } => {
                Self::of_slices(x, index_shape, &indices, axis, batch_dims)
            }
            Gather::Elements { axis } => Self::of_elements(x, index_shape, &indices, axis),
            Gather::Nd { batch_dims } => Self::of_coordinates(x, index_shape, &indices, batch_dims),
        }
    }

    /// `x` is seen as `[outer, len, inner]`. Each outer row gives a block for each index of its batch item.
    fn of_slices(
        x: &Shape,
        index_shape: &Shape,
        indices: &[i128],
        axis: usize,
        batch_dims: usize,
    ) -> Result<Self> {
        let AxisSplit { outer, len, inner } = x.around(axis);
        let indices_per_item = element_count(&index_shape[batch_dims..]);
        let rows_per_item = element_count(&x[batch_dims..axis]);
        let mut starts = try_zeros(outer * indices_per_item)?;
        for (row, starts) in starts.chunks_exact_mut(indices_per_item).enumerate() {
            let item = row / rows_per_item;
            for (start, &index) in starts.iter_mut().zip(&indices[item * indices_per_item..]) {
                *start = row * len * inner + offset_along(x, axis, index)?;
            }
        }
        Ok(Self { starts, len: inner })
    }

    /// Each index names one element: that at the index's own position, but with the index as its
    /// coordinate on `axis`.
    fn of_elements(x: &Shape, index_shape: &Shape, indices: &[i128], axis: usize) -> Result<Self> {
        let mut along_other_axes = StridedLayout::row_major(x);
        along_other_axes.strides[axis] = 0;
        let mut starts = along_other_axes.offsets(index_shape)?;
        for (start, &index) in starts.iter_mut().zip(indices) {
            *start += offset_along(x, axis, index)?;
        }
        Ok(Self { starts, len: 1 })
    }

    /// Each row of the indices holds the leading coordinates of a block, within that row's batch item.
    fn of_coordinates(x: &Shape, index_shape: &Shape, indices: &[i128], batch_dims: usize) -> Result<Self> {
        let rows = &index_shape[..index_shape.rank() - 1];
        let row_len = index_shape[index_shape.rank() - 1];
        let mut starts = try_zeros(element_count(rows))?;
        for (row, start) in starts.iter_mut().enumerate() {
            let item = row / element_count(&rows[batch_dims..]);
            *start = item * element_count(&x[batch_dims..]);
            for (axis, &index) in (batch_dims..).zip(&indices[row * row_len..][..row_len]) {
                *start += offset_along(x, axis, index)?;
            }
        }
        Ok(Self { starts, len: element_count(&x[batch_dims + row_len..]) })
    }
}

/// What an index along `axis` adds to an offset. A negative index counts from the end.
fn offset_along(shape: &Shape, axis: usize, index: i128) -> Result<usize> {
    let AxisSplit { len, inner: stride, .. } = shape.around(axis);
    match usize::try_from(if index < 0 { index + len as i128 } else { index }) {
        Ok(resolved) if resolved < len => Ok(resolved * stride),
        _ => Err(Error::IndexOutOfRange { index: index as i64, len }),
    }
}

fn element_count(dims: &[usize]) -> usize {
    dims.iter().product()
}
