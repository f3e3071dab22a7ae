//! Layers that move elements without looking at them.

use bytemuck::Pod;
use inferrite_core::AxisSplit;
use inferrite_core::layer::{Pad, SliceAxis};

use crate::operand::{Input, Output};
use crate::walk::{Layout, walk};

/// Fills each position of `y` from where `layout` puts it in `x`.
pub fn copy(x: Input, layout: Layout, y: &mut Output) {
    fn copy_as<T: Pod>(x: Input, layout: Layout, y: &mut Output) {
        let (shape, from, to) = (y.shape(), x.stored::<T>(), y.stored::<T>());
        let jumps = layout.strides[shape.rank().saturating_sub(1)] > 1;
        walk(shape, [layout], if jumps { 64 } else { usize::MAX }, &mut |first, len, [run]| {
            let to = &mut to[first..][..len];
            match run.step {
                1 => to.copy_from_slice(&from[run.start..][..len]),
                _ => to.iter_mut().enumerate().for_each(|(index, slot)| *slot = from[run.at(index)]),
            }
        });
    }
    match x.info.dtype().size() {
        1 => copy_as::<u8>(x, layout, y),
        2 => copy_as::<u16>(x, layout, y),
        4 => copy_as::<u32>(x, layout, y),
        _ => copy_as::<u64>(x, layout, y),
    }
}

pub fn transpose(sources: &[usize], x: Input, y: &mut Output) {
    let (dense, mut layout) = (Layout::dense(x.shape()), Layout::default());
    layout.strides.iter_mut().zip(sources).for_each(|(stride, &source)| *stride = dense.strides[source]);
    copy(x, layout, y);
}

pub fn broadcast(x: Input, y: &mut Output) {
    copy(x, Layout::broadcast(x.shape(), y.shape()), y);
}

pub fn slice(axes: &[SliceAxis], x: Input, y: &mut Output) {
    let mut layout = Layout::dense(x.shape());
    for (stride, axis) in layout.strides.iter_mut().zip(axes) {
        layout.start += axis.start * stride.unsigned_abs();
        *stride *= axis.step;
    }
    copy(x, layout, y);
}

pub fn concat(axis: usize, parts: &[Option<Input>], y: &mut Output) {
    let AxisSplit { outer: rows, .. } = y.shape().around(axis);
    let (row_bytes, mut column) = (y.bytes.len() / rows, 0);
    for part in parts.iter().flatten().filter(|part| !part.bytes.is_empty()) {
        let width = part.bytes.len() / rows;
        for (to, from) in y.bytes.chunks_exact_mut(row_bytes).zip(part.bytes.chunks_exact(width)) {
            to[column..][..width].copy_from_slice(from);
        }
        column += width;
    }
}

pub fn pad(pad: &Pad, x: Input, value: Option<Input>, y: &mut Output) {
    match value {
        Some(value) => y.bytes[..value.bytes.len()].copy_from_slice(value.bytes),
        None => y.write(0, &[0f64]),
    }
    let changed = pad.amounts.iter().rposition(|amounts| *amounts != [0, 0]).map_or(0, |axis| axis + 1);
    remap(x, changed, y, &|axis, index| {
        pad.mode.source(index as isize - pad.amounts[axis][0] as isize, x.shape()[axis])
    });
}

/// The input index that fills an output index along an axis, if any does.
type Source<'a> = &'a dyn Fn(usize, usize) -> Option<usize>;

/// Picks indices along each of the first `axes` axes. Positions without a source repeat what the output's first
/// element holds on entry.
pub fn remap(x: Input, axes: usize, y: &mut Output, source: Source) {
    struct Remap<'a> {
        from: &'a [usize],
        to: &'a [usize],
        fill: Vec<u8>,
        source: Source<'a>,
    }

    impl Remap<'_> {
        fn part(&self, axis: usize, from: &[u8], to: &mut [u8]) {
            let Some(extent) = self.to.get(axis) else { return to.copy_from_slice(from) };
            let width = from.len() / self.from[axis].max(1);
            for (index, to) in to.chunks_exact_mut(to.len() / extent).enumerate() {
                match (self.source)(axis, index) {
                    Some(source) => self.part(axis + 1, &from[source * width..][..width], to),
                    None => to.iter_mut().zip(self.fill.iter().cycle()).for_each(|(to, from)| *to = *from),
                }
            }
        }
    }

    let fill = y.bytes[..y.info.dtype().size()].to_vec();
    Remap { from: x.shape(), to: &y.shape()[..axes], fill, source }.part(0, x.bytes, y.bytes);
}
