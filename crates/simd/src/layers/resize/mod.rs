//! Resizing: by copying the nearest elements, or by interpolating along one axis or two neighbouring ones.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Coordinates, Interpolation, Resize, ResizeAxis};
use inferrite_core::{DataType, Result};
use inferrite_kernels::convert::{Format, convert};
use inferrite_kernels::copy;
use inferrite_kernels::resample::{self, Tap, Taps};

use super::compose::compose;
use super::format;
use super::plan::{Plan, Planner, Tile};
use crate::Isa;
use crate::parallel::Split;

pub(super) fn check(resize: &Resize, operation: &Operation<'_>) -> Result<(), Unsupported> {
    // Taps are worked out ahead, for each position of an axis.
    const LIMIT: usize = 1 << 22;

    let x = operation.input(0).info;
    let value = resize.axes.iter().map(|axis| axis.len.max(x.shape()[axis.axis])).max().unwrap_or(0);
    if value > LIMIT {
        return Err(Unsupported::Limit { what: "a resized extent", value, limit: LIMIT });
    }
    match (copies(resize, operation), x.is_real()) {
        (true, _) => Ok(()),
        (false, true) => format::check_arithmetic(operation),
        (false, false) => Err(Unsupported::element("cropped input", x)),
    }
}

/// Whether each output element is one of the input's, bit for bit.
fn copies(resize: &Resize, operation: &Operation<'_>) -> bool {
    matches!(resize.interpolation, Interpolation::Nearest(_))
        && operation.input(0).info.element() == operation.output().info.element()
        && !resize.axes.iter().any(|axis| matches!(axis.coordinates, Coordinates::Crop(..)))
}

pub(super) fn plan(planner: Planner, resize: &Resize, operation: &Operation<'_>) -> Result<Plan> {
    let (x, y) = (operation.input(0).info, operation.output().info);
    let mut changed = Vec::new();
    for axis in &resize.axes {
        let extent = x.shape()[axis.axis];
        // Where an output's taps start takes as much room as one of them.
        planner.reserve::<Tap>(axis.len.saturating_mul(resize.max_taps(axis, extent) + 1))?;
        let narrowed =
            |tap: inferrite_core::layer::Tap| Tap { index: tap.index as u32, weight: tap.weight as f32 };
        let taps =
            Taps::new((0..axis.len).map(|index| resize.taps(axis, extent, index).into_iter().map(narrowed)));
        if axis.len != extent || (0..extent).any(|at| taps.of(at) != [Tap { index: at as u32, weight: 1.0 }])
        {
            changed.push((*axis, taps));
        }
    }
    changed.sort_by_key(|(axis, _)| axis.axis);
    if copies(resize, operation) {
        return Ok(nearest(planner, changed, operation));
    }
    let direct = match &changed[..] {
        [(outer, _), (inner, _)] => outer.axis + 1 == inner.axis,
        others => others.len() < 2,
    };
    if !direct {
        // With the axes that shrink first, no step is larger than both the input and the output.
        changed.sort_by_key(|(axis, _)| axis.len > x.shape()[axis.axis]);
        return compose(planner, "axis by axis", operation, &|graph, inputs| {
            let x = graph.convert(graph.required::<1>(inputs)?[0], &DataType::F32.into())?;
            changed
                .iter()
                .try_fold(x, |x, (axis, _)| graph.layer(Resize { axes: vec![*axis], ..resize.clone() }, [x]))
        });
    }

    let unchanged = || Taps::new([[Tap { index: 0, weight: 1.0 }]].into_iter());
    let ([input, output, channels], horizontal) = match changed.pop() {
        Some((axis, taps)) => ([x.shape()[axis.axis], axis.len, x.shape().around(axis.axis).inner], taps),
        None => ([1, 1, x.elements()], unchanged()),
    };
    let vertical =
        changed.pop().map(|(axis, taps)| Vertical { input: x.shape()[axis.axis], output: axis.len, taps });
    let (formats, lens) = ([format::stored(x)?, format::stored(y)?], [input * channels, output * channels]);
    let buffers = [
        if formats[0] == Format::F32 { 0 } else { lens[0] },
        if formats[1] == Format::F32 { 0 } else { lens[1] },
        if vertical.is_some() { LINES * lens[1] } else { 0 },
    ];
    let rows = y.elements() / lens[1].max(1);
    let split = planner.rows(rows, usize::MAX, 16 * y.elements() / planner.cpu.l2_bytes_per_cycle);
    let split = Split { scratch: 4 * buffers.iter().sum::<usize>().max(1), ..split };
    let fill = resize.fill;
    let resampler =
        Resampler { isa: planner.isa, formats, lens, buffers, channels, horizontal, vertical, fill };
    let plan =
        Plan::tiled("separable", operation, rows, split, move |inputs, tile| resampler.tile(inputs[0], tile));
    Ok(Plan { arithmetic: DataType::F32, ..plan })
}

/// `changed` is in the order of the axes. An output row runs along the last.
fn nearest(planner: Planner, mut changed: Vec<(ResizeAxis, Taps)>, operation: &Operation<'_>) -> Plan {
    let (isa, x, y) = (planner.isa, operation.input(0).info, operation.output().info);
    let (size, strides) = (x.dtype().size(), x.shape().strides());
    let sources = |(axis, taps): (ResizeAxis, Taps)| -> Vec<_> {
        (0..axis.len).map(|at| taps.of(at)[0].index as usize).collect()
    };
    let (outside, unit, picks) = match changed.pop() {
        Some(last) => (last.0.axis, strides[last.0.axis] * size, sources(last)),
        None => (0, x.byte_len(), vec![0]),
    };
    let mut outer: Vec<_> = (0..outside).map(|axis| (y.shape()[axis], strides[axis] * size, None)).collect();
    for axis in changed {
        let at = axis.0.axis;
        outer[at].2 = Some(sources(axis));
    }
    let (rows, row_bytes) = (y.shape()[..outside].iter().product(), picks.len() * unit);
    let split =
        planner.rows(rows, usize::MAX, y.byte_len() / planner.cpu.l2_bytes_per_cycle + rows * picks.len());
    Plan::tiled("indexed copy", operation, rows, split, move |inputs, mut tile| {
        tile.bytes.for_each_run(|to| {
            let mut previous = None;
            for (mut row, at) in (tile.row..).zip((0..to.len()).step_by(row_bytes)) {
                let mut start = 0;
                for (extent, stride, sources) in outer.iter().rev() {
                    start += sources.as_ref().map_or(row % extent, |sources| sources[row % extent]) * stride;
                    row /= extent;
                }
                if previous.replace(start) == Some(start) {
                    to.copy_within(at - row_bytes..at, at);
                } else {
                    copy::picks(isa, &inputs[0][start..], &picks, unit, unit, &mut to[at..][..row_bytes]);
                }
            }
        });
    })
}

/// How many input rows are kept once they are resized: the taps of a cubic kernel.
const LINES: usize = 4;

struct Vertical {
    input: usize,
    output: usize,
    taps: Taps,
}

/// Resizes input rows into lines, and blends those into output rows.
struct Resampler {
    isa: Isa,
    /// Of the input and the output.
    formats: [Format; 2],
    /// The elements in a row of each.
    lens: [usize; 2],
    /// The floats of scratch for an input row, an output row and the lines.
    buffers: [usize; 3],
    channels: usize,
    horizontal: Taps,
    vertical: Option<Vertical>,
    fill: f32,
}

impl Resampler {
    fn tile(&self, from: &[u8], mut tile: Tile<'_>) {
        let (widened, rest) = cast_slice_mut(tile.scratch).split_at_mut(self.buffers[0]);
        let (result, lines) = rest.split_at_mut(self.buffers[1]);
        let mut held = [usize::MAX; LINES];
        for index in 0..tile.bytes.rows() {
            let (row, to) = (tile.row + index, tile.bytes.row(index));
            let floats = if result.is_empty() { cast_slice_mut(to) } else { &mut *result };
            match &self.vertical {
                None => self.line(from, row, widened, floats),
                Some(vertical) => {
                    let (top, taps) =
                        (row / vertical.output * vertical.input, vertical.taps.of(row % vertical.output));
                    if taps.is_empty() {
                        floats.fill(self.fill);
                    }
                    for (pair, taps) in taps.chunks(2).enumerate() {
                        // A lone tap counts half, twice. The rows of a pair are close, so each has its own line.
                        let (taps, share) = ([taps[0], taps[taps.len() - 1]], taps.len() as f32 / 2.0);
                        let rows = taps.map(|tap| top + tap.index as usize);
                        let place = |row: usize| row % LINES * self.lens[1]..(row % LINES + 1) * self.lens[1];
                        for row in rows {
                            if std::mem::replace(&mut held[row % LINES], row) != row {
                                self.line(from, row, widened, &mut lines[place(row)]);
                            }
                        }
                        let weights = taps.map(|tap| tap.weight * share);
                        resample::rows(
                            self.isa,
                            rows.map(|row| &lines[place(row)]),
                            weights,
                            pair > 0,
                            floats,
                        );
                    }
                }
            }
            if !result.is_empty() {
                convert(self.isa, Format::F32, cast_slice(result), self.formats[1], to);
            }
        }
    }

    fn line(&self, from: &[u8], row: usize, widened: &mut [f32], to: &mut [f32]) {
        let bytes = self.lens[0] * self.formats[0].size();
        let mut from = &from[row * bytes..][..bytes];
        if !widened.is_empty() {
            convert(self.isa, self.formats[0], from, Format::F32, cast_slice_mut(widened));
            from = cast_slice(widened);
        }
        resample::pixels(self.isa, &self.horizontal, self.channels, self.fill, cast_slice(from), to);
    }
}
