//! Padding, row by row. A row runs along the innermost axis that is padded.

use std::ops::Range;

use inferrite_core::Result;
use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Pad, PadMode};
use inferrite_kernels::MatMut;
use inferrite_kernels::copy::{self, Strided};

use super::plan::{Plan, Planner, Tile};
use crate::Isa;

pub(super) fn check(pad: &Pad) -> Result<(), Unsupported> {
    // Where repeated elements come from is worked out ahead.
    const LIMIT: usize = 1 << 20;
    match pad.amounts.iter().flatten().max() {
        Some(&value) if value > LIMIT && pad.mode != PadMode::Constant => {
            Err(Unsupported::Limit { what: "the padding", value, limit: LIMIT })
        }
        _ => Ok(()),
    }
}

#[derive(Clone, Copy)]
struct Axis {
    before: usize,
    extent: usize,
    padded: usize,
}

/// Positions of the padding that repeat evenly spaced elements of their row.
struct Echo {
    positions: Range<usize>,
    source: usize,
    step: isize,
}

struct Padding {
    isa: Isa,
    mode: PadMode,
    /// The axes outside the rows, innermost first.
    outer: Vec<Axis>,
    row: Axis,
    echoes: Vec<Echo>,
    /// The bytes at each position of a row.
    unit: usize,
    size: usize,
    zero: [u8; 8],
}

pub(super) fn plan(planner: Planner, pad: &Pad, operation: &Operation<'_>) -> Result<Plan> {
    let (x, y) = (operation.input(0).info, operation.output().info);
    let mut axes = vec![Axis { before: 0, extent: 1, padded: 1 }];
    for ((&extent, &padded), &[before, _]) in x.shape().iter().zip(y.shape().iter()).zip(&pad.amounts).rev() {
        match axes.last_mut() {
            Some(inner) if inner.extent == inner.padded && extent == padded => {
                *inner = Axis { before: 0, extent: inner.extent * extent, padded: inner.extent * extent };
            }
            _ => axes.push(Axis { before, extent, padded }),
        }
    }
    let size = x.dtype().size();
    let unit = axes.remove(0).extent * size;
    let row = if axes.is_empty() { Axis { before: 0, extent: 1, padded: 1 } } else { axes.remove(0) };
    let zero_point = x.quantization().map_or(0, |quantization| quantization.zero_point(0));
    let zero = i64::from(zero_point).to_le_bytes();
    let rows = axes.iter().map(|axis| axis.padded).product();
    let split = planner.rows(
        rows,
        planner.cpu.l1_block_bytes / (row.padded * unit).max(1),
        2 * y.byte_len() / planner.cpu.l2_bytes_per_cycle + 4 * rows,
    );
    if pad.mode != PadMode::Constant {
        planner.reserve::<Echo>(row.padded - row.extent)?;
    }
    let echoes = echoes(pad.mode, row);
    let padding = Padding { isa: planner.isa, mode: pad.mode, outer: axes, row, echoes, unit, size, zero };
    Ok(Plan::tiled("copy and fill", operation, rows, split, move |inputs, tile| padding.tile(inputs, tile)))
}

fn echoes(mode: PadMode, Axis { before, extent, padded }: Axis) -> Vec<Echo> {
    let mut echoes: Vec<Echo> = Vec::new();
    let borders = (0..before).chain(before + extent..padded).take_while(|_| mode != PadMode::Constant);
    for (position, source) in
        borders.filter_map(|at| Some((at, mode.source(at as isize - before as isize, extent)?)))
    {
        if let Some(echo) = echoes.last_mut().filter(|echo| echo.positions.end == position) {
            let (distance, len) = (source as isize - echo.source as isize, echo.positions.len() as isize);
            if len == 1 || distance == echo.step * len {
                (echo.step, echo.positions.end) = (distance / len, position + 1);
                continue;
            }
        }
        echoes.push(Echo { positions: position..position + 1, source, step: 0 });
    }
    echoes
}

impl Padding {
    fn tile(&self, inputs: &[&[u8]], mut tile: Tile<'_>) {
        let value = Strided::same(inputs.get(1).copied().unwrap_or(&self.zero));
        let (mut done, columns) = (0, tile.bytes.columns());
        while done < tile.bytes.rows() {
            let (source, count) = self.source(tile.row + done);
            let end = tile.bytes.rows().min(done + count);
            let to = tile.bytes.block(done..end, 0..columns);
            match source {
                Some(row) => self.rows(&inputs[0][row * self.row.extent * self.unit..], value, to),
                None => copy::repeat(self.isa, self.size, value, to),
            }
            done = end;
        }
    }

    /// The input row for an output row, and for how many output rows the input rows go on from there.
    fn source(&self, mut row: usize) -> (Option<usize>, usize) {
        let count = self.outer.first().map_or(1, |axis| match (row % axis.padded).checked_sub(axis.before) {
            Some(inside) if inside < axis.extent => axis.extent - inside,
            _ => 1,
        });
        let (mut source, mut stride) = (Some(0), 1);
        for axis in &self.outer {
            let index = self.mode.source((row % axis.padded) as isize - axis.before as isize, axis.extent);
            source = source.zip(index).map(|(source, index)| source + index * stride);
            (row, stride) = (row / axis.padded, stride * axis.extent);
        }
        (source, count)
    }

    fn rows(&self, from: &[u8], value: Strided<'_>, mut to: MatMut<'_, u8>) {
        let Self { isa, unit, .. } = *self;
        let (rows, left, width) = (to.rows(), self.row.before * unit, self.row.extent * unit);
        copy::rows(
            isa,
            Strided { bytes: from, start: 0, stride: width as isize },
            to.block(0..rows, left..left + width),
        );
        if self.mode == PadMode::Constant {
            for border in [0..left, left + width..to.columns()] {
                copy::repeat(isa, self.size, value, to.block(0..rows, border));
            }
        }
        for Echo { positions, source, step } in &self.echoes {
            for row in 0..rows {
                let from =
                    Strided { bytes: from, start: row * width + source * unit, stride: step * unit as isize };
                copy::rows(
                    isa,
                    from,
                    MatMut::new(&mut to.row(row)[positions.start * unit..], positions.len(), unit),
                );
            }
        }
    }
}
