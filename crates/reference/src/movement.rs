//! Layers that move elements without looking at them, and so copy their bits whatever the type.
//!
//! Transposes, broadcasts and slices are each a [`StridedLayout`] of their input. Padding, like a
//! nearest-neighbour resize, is an [`IndexMap`].

use bytemuck::Pod;
use inferrite_core::layer::{Pad, SliceAxis};

use crate::tensor::{InputTensor, OutputTensor};
use crate::walk::{Row, StridedLayout, walk, walk_in_bands};

/// How many columns of a transposed output are filled at a time. Each reads cache lines of its own in the input.
const TRANSPOSE_BAND_WIDTH: usize = 64;

pub fn transpose(sources: &[usize], x: InputTensor, y: &mut OutputTensor) {
    let input = StridedLayout::row_major(x.shape());
    let mut layout = StridedLayout::default();
    for (stride, &source) in layout.strides.iter_mut().zip(sources) {
        *stride = input.strides[source];
    }
    copy_strided(x, layout, y);
}

pub fn broadcast(x: InputTensor, y: &mut OutputTensor) {
    copy_strided(x, StridedLayout::broadcast(x.shape(), y.shape()), y);
}

pub fn slice(axes: &[SliceAxis], x: InputTensor, y: &mut OutputTensor) {
    let mut layout = StridedLayout::row_major(x.shape());
    for (stride, axis) in layout.strides.iter_mut().zip(axes) {
        layout.start += axis.start.get() * stride.unsigned_abs();
        *stride *= axis.step;
    }
    copy_strided(x, layout, y);
}

/// Fills each position of `y` with the element of `x` at which `layout` puts it.
pub fn copy_strided(x: InputTensor, layout: StridedLayout, y: &mut OutputTensor) {
    match x.info.dtype().size() {
        1 => copy_strided_as::<u8>(x, layout, y),
        2 => copy_strided_as::<u16>(x, layout, y),
        4 => copy_strided_as::<u32>(x, layout, y),
        _ => copy_strided_as::<u64>(x, layout, y),
    }
}

/// [`copy_strided`] for elements of the size of `T`.
fn copy_strided_as<T: Pod>(x: InputTensor, layout: StridedLayout, y: &mut OutputTensor) {
    let shape = y.shape();
    let from = x.stored::<T>();
    let to = y.stored::<T>();
    let mut copy_row = |Row { first, len, runs: [run] }| {
        let to = &mut to[first..][..len];
        match run.step {
            1 => to.copy_from_slice(&from[run.start..][..len]),
            _ => to.iter_mut().enumerate().for_each(|(index, slot)| *slot = from[run.offset(index)]),
        }
    };
    // Large weights are transposed here as a model loads, so the order of the copies matters.
    let last_axis_skips = layout.strides[shape.rank().saturating_sub(1)] > 1;
    if last_axis_skips {
        walk_in_bands(shape, [layout], TRANSPOSE_BAND_WIDTH, &mut copy_row);
    } else {
        walk(shape, [layout], &mut copy_row);
    }
}

/// Sees each tensor as a matrix with one row for each index of the axes before `axis`, and puts those
/// side by side.
pub fn concat(axis: usize, parts: &[Option<InputTensor>], y: &mut OutputTensor) {
    let rows = y.shape().around(axis).outer;
    let row_bytes = y.bytes.len() / rows;
    let mut column = 0;
    for part in parts.iter().flatten().filter(|part| !part.bytes.is_empty()) {
        let part_row_bytes = part.bytes.len() / rows;
        for (to, from) in y.bytes.chunks_exact_mut(row_bytes).zip(part.bytes.chunks_exact(part_row_bytes)) {
            to[column..][..part_row_bytes].copy_from_slice(from);
        }
        column += part_row_bytes;
    }
}

pub fn pad(pad: &Pad, x: InputTensor, value: Option<InputTensor>, y: &mut OutputTensor) {
    let fill = match value {
        Some(value) => value.bytes.to_vec(),
        None => encode_element(0.0, y),
    };
    let input_index = |axis: usize, index: usize| {
        let [before, _] = pad.amounts[axis];
        pad.mode.source(index as isize - before as isize, x.shape()[axis])
    };
    let last_padded_axis = pad.amounts.iter().rposition(|amounts| *amounts != [0, 0]);
    let mapped_axes = last_padded_axis.map_or(0, |axis| axis + 1);
    IndexMap { mapped_axes, input_index: &input_index, fill }.copy(x, y);
}

/// The bytes with which `y` stores a real number. It works them out in the first element of `y`.
pub fn encode_element(real: f64, y: &mut OutputTensor) -> Vec<u8> {
    y.write(0, &[real]);
    y.bytes_at(0, 1).to_vec()
}

/// A copy in which each output index along an axis takes one input index along that axis, whatever the others are.
pub struct IndexMap<'a> {
    /// How many leading axes are mapped. Those after them are copied as they are, in one block.
    pub mapped_axes: usize,
    /// Given an axis and an output index along it, the input index, or `None` for the fill.
    pub input_index: &'a dyn Fn(usize, usize) -> Option<usize>,
    /// The bytes of the element that fills positions which have no input.
    pub fill: Vec<u8>,
}

impl IndexMap<'_> {
    pub fn copy(&self, x: InputTensor, y: &mut OutputTensor) {
        self.copy_block(0, x.shape(), x.bytes, y.shape(), y.bytes);
    }

    /// Copies a block of the input to one of the output. Each has the dimensions of its shape from `axis` on.
    fn copy_block(&self, axis: usize, from_shape: &[usize], from: &[u8], to_shape: &[usize], to: &mut [u8]) {
        if axis == self.mapped_axes {
            to.copy_from_slice(from);
            return;
        }
        let from_slice_bytes = from.len() / from_shape[axis].max(1);
        let to_slice_bytes = to.len() / to_shape[axis];
        for (index, to_slice) in to.chunks_exact_mut(to_slice_bytes).enumerate() {
            match (self.input_index)(axis, index) {
                Some(input_index) => {
                    let from_slice = &from[input_index * from_slice_bytes..][..from_slice_bytes];
                    self.copy_block(axis + 1, from_shape, from_slice, to_shape, to_slice);
                }
                None => to_slice.iter_mut().zip(self.fill.iter().cycle()).for_each(|(to, fill)| *to = *fill),
            }
        }
    }
}
