//! Resizing, one axis after another. [`Resize::taps`] says which inputs make each output, and with what weights.

use inferrite_core::layer::{Interpolation, Resize, ResizeAxis};
use inferrite_core::{AxisSplit, Result, Shape};

use crate::memory::try_zeros;
use crate::movement::{IndexMap, encode_element};
use crate::tensor::{InputTensor, OutputTensor};

pub fn resize(resize: &Resize, x: InputTensor, y: &mut OutputTensor) -> Result<()> {
    if matches!(resize.interpolation, Interpolation::Nearest(_)) && x.info.element() == y.info.element() {
        return copy_nearest(resize, x, y);
    }
    // With the axes that shrink first, no intermediate result is larger than both the input and the output.
    let mut axes: Vec<&ResizeAxis> = resize.axes.iter().collect();
    axes.sort_by_key(|axis| axis.len > x.shape()[axis.axis]);

    let mut reals = x.read_all::<f64>()?;
    let mut shape = *x.shape();
    for axis in axes {
        reals = resize_axis(resize, axis, &reals, &shape)?;
        shape = shape.with(axis.axis, axis.len)?;
    }
    // An output that lies outside the input along any axis is the fill value, which later axes must not blend.
    for axis in &resize.axes {
        let AxisSplit { len, inner, .. } = shape.around(axis.axis);
        for index in (0..len).filter(|&index| resize.taps(axis, x.shape()[axis.axis], index).is_empty()) {
            for row in reals.chunks_exact_mut(inner.max(1)).skip(index).step_by(len) {
                row.fill(resize.fill.into());
            }
        }
    }
    y.write(0, &reals);
    Ok(())
}

/// Resizes a tensor of this `shape` along one axis: from `[outer, input_len, inner]` to
/// `[outer, axis.len, inner]`.
fn resize_axis(resize: &Resize, axis: &ResizeAxis, reals: &[f64], shape: &Shape) -> Result<Vec<f64>> {
    let AxisSplit { outer, len: input_len, inner } = shape.around(axis.axis);
    let mut resized = try_zeros::<f64>(shape.with(axis.axis, axis.len)?.elements())?;
    for index in 0..axis.len.get() {
        let taps = resize.taps(axis, input_len, index);
        for block in 0..outer {
            let row = &mut resized[(block * axis.len.get() + index) * inner..][..inner];
            for tap in &taps {
                let input_row = &reals[(block * input_len + tap.index) * inner..];
                row.iter_mut().zip(input_row).for_each(|(sum, x)| *sum += tap.weight * x);
            }
        }
    }
    Ok(resized)
}

/// Nearest-neighbour resizing as a copy of elements, which keeps those of any type exact.
fn copy_nearest(resize: &Resize, x: InputTensor, y: &mut OutputTensor) -> Result<()> {
    /// In a table of input indices, an output that lies outside the input.
    const OUTSIDE: usize = usize::MAX;

    let mapped_axes = resize.axes.iter().map(|axis| axis.axis + 1).max().unwrap_or(0);
    // For each axis that is resized, the input index of each output index.
    let mut tables: Vec<Option<Vec<usize>>> = vec![None; mapped_axes];
    for axis in &resize.axes {
        let mut table = try_zeros(axis.len.get())?;
        for (index, nearest) in table.iter_mut().enumerate() {
            *nearest =
                resize.taps(axis, x.shape()[axis.axis], index).first().map_or(OUTSIDE, |tap| tap.index);
        }
        tables[axis.axis] = Some(table);
    }
    let input_index = |axis: usize, index: usize| match &tables[axis] {
        None => Some(index),
        Some(table) if table[index] == OUTSIDE => None,
        Some(table) => Some(table[index]),
    };
    let fill = encode_element(resize.fill.into(), y);
    IndexMap { mapped_axes, input_index: &input_index, fill }.copy(x, y);
    Ok(())
}
