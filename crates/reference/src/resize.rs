//! Resampling, one axis after another.

use inferrite_core::AxisSplit;
use inferrite_core::Result;
use inferrite_core::layer::{Interpolation, Resize, ResizeAxis};

use crate::movement::remap;
use crate::operand::{Input, Output, zeros};

pub fn resize(resize: &Resize, x: Input, y: &mut Output) -> Result<()> {
    if matches!(resize.interpolation, Interpolation::Nearest(_)) && x.info.element() == y.info.element() {
        return pick_nearest(resize, x, y);
    }
    // With the axes that shrink first, no step is larger than both the input and the output.
    let mut axes: Vec<&ResizeAxis> = resize.axes.iter().collect();
    axes.sort_by_key(|axis| axis.len > x.shape()[axis.axis]);

    let (mut reals, mut shape) = (x.numbers::<f64>()?, *x.shape());
    for axis in axes {
        let AxisSplit { outer, len: extent, inner } = shape.around(axis.axis);
        shape = shape.with(axis.axis, axis.len)?;
        let mut resized = zeros::<f64>(shape.elements())?;
        for index in 0..axis.len {
            let taps = resize.taps(axis, extent, index);
            for block in 0..outer {
                let row = &mut resized[(block * axis.len + index) * inner..][..inner];
                if taps.is_empty() {
                    row.fill(resize.fill.into());
                }
                for tap in &taps {
                    let source = &reals[(block * extent + tap.index) * inner..];
                    row.iter_mut().zip(source).for_each(|(sum, x)| *sum += tap.weight * x);
                }
            }
        }
        reals = resized;
    }
    y.write(0, &reals);
    Ok(())
}

/// Copies elements, which keeps those of any type exact.
fn pick_nearest(resize: &Resize, x: Input, y: &mut Output) -> Result<()> {
    const OUTSIDE: usize = usize::MAX;

    let mut sources = vec![None; resize.axes.iter().map(|axis| axis.axis + 1).max().unwrap_or(0)];
    for axis in &resize.axes {
        for (index, source) in sources[axis.axis].insert(zeros(axis.len)?).iter_mut().enumerate() {
            *source = resize.taps(axis, x.shape()[axis.axis], index).first().map_or(OUTSIDE, |tap| tap.index);
        }
    }
    y.write(0, &[f64::from(resize.fill)]);
    remap(x, sources.len(), y, &|axis, index| {
        Some(sources[axis].as_ref().map_or(index, |sources| sources[index])).filter(|&at| at != OUTSIDE)
    });
    Ok(())
}
