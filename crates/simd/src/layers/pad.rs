//! Padding, row by row.
//!
//! A row runs along the innermost axis that is padded. The axes inside that one move as one *cell*. The axes
//! outside it decide which input row an output row shows, or that it holds only the padding value.
//!
//! ```text
//!   input row          a b c d
//!   constant       0 0 a b c d 0 0
//!   reflect        c b a b c d c b      two border runs: from c, and from c again, with a step of -1
//!   edge           a a a b c d d d      two border runs: from a, and from d, with a step of 0
//! ```
//!
//! One call of a kernel goes down many rows. Those are neighbours, or, in a stack of small planes, the same row of
//! each plane.

use std::ops::Range;

use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Pad, PadMode, SliceAxis};
use inferrite_core::{Layer, Result, Shape};
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::{Isa, MatMut};

use super::workload::{LayerContext, LayerWorkload, OutputRegion};

pub(crate) fn check(pad: &Pad) -> Result<(), Unsupported> {
    /// Border runs are worked out ahead, one cell at a time, so their length has a limit.
    const LIMIT: usize = 1 << 20;

    match pad.amounts.iter().flatten().max() {
        Some(&value) if value > LIMIT && pad.mode != PadMode::Constant => {
            Err(Unsupported::Limit { what: "the padding", value, limit: LIMIT })
        }
        _ => Ok(()),
    }
}

/// Whether a chain starts with a crop and the padding of its result, as for padding by negative amounts.
pub(super) fn fuses_crop(chain: &[Operation<'_>]) -> bool {
    let [crop, padding, ..] = chain else { return false };
    let (Layer::Slice(axes), Layer::Pad(pad)) = (crop.layer, padding.layer) else { return false };
    let cropped = crop.output();
    let mut readers = padding.inputs.iter().flatten().map(|input| input.id == cropped.id);
    // Rows run along the innermost axis that changes. Cropping further in would only make them shorter.
    let row_axis = pad.amounts.iter().rposition(|&amounts| amounts != [0, 0]).unwrap_or(0);
    axes.iter().all(|axis| axis.step == 1)
        && cropped
            .info
            .shape()
            .iter()
            .zip(crop.input(0).info.shape().iter())
            .skip(row_axis + 1)
            .all(|(a, b)| a == b)
        && !cropped.info.is_empty()
        && readers.next() == Some(true)
        && !readers.any(|is_cropped| is_cropped)
        && check(pad).is_ok()
}

/// The workload of a padding, which may follow a [fused](fuses_crop) crop.
pub(super) fn create(context: LayerContext, pad: &Pad, chain: &[Operation<'_>]) -> Result<LayerWorkload> {
    const CYCLES_PER_ROW: usize = 4;

    let (operation, source) = (&chain[chain.len() - 1], chain[0].input(0));
    let crop: &[SliceAxis] = if let Layer::Slice(axes) = chain[0].layer { axes } else { &[] };
    let (x, y) = (operation.input(0).info, operation.output().info);
    let element_size = x.dtype().size();
    let mut axes = merged_axes(pad, source.info.shape(), x.shape(), y.shape()).into_iter();
    let cell_bytes = axes.next().unwrap_or(PaddedAxis::UNIT).input * element_size;
    let row_axis = axes.next().unwrap_or(PaddedAxis::UNIT);
    let outer_axes: Vec<_> = axes.collect();

    // A region's middle and its borders are written in turn, so it should stay in the cache.
    let rows = outer_axes.iter().map(|axis| axis.output).product();
    let max_region_rows = context.cpu.l1_block_bytes / (row_axis.output * cell_bytes).max(1);
    let cycles = context.cycles_to_move(2 * y.byte_len()) + CYCLES_PER_ROW * rows;
    let mut split = context.split_rows_up_to(max_region_rows, rows, cycles);
    // Plane by plane, each takes about three sets of calls. Across them, each of their rows takes one.
    let height = outer_axes.first().map_or(1, |axis| axis.output).max(1);
    let planes = split.region.rows / height;
    let across_planes = outer_axes.len() > 1 && 2 * planes > height;
    if across_planes {
        split.region.rows = planes * height;
    }

    let mut border_runs = Vec::new();
    if pad.mode != PadMode::Constant {
        context.tables.reserve::<BorderRun>(row_axis.output - row_axis.input)?;
        border_runs = row_axis.border_runs(pad.mode);
    }
    let zero_point = x.quantization().map_or(0, |quantization| quantization.zero_point(0));
    let starts =
        crop.iter().zip(source.info.shape().strides()).map(|(axis, stride)| axis.start.get() * stride);
    let padder = Padder {
        isa: context.cpu.isa,
        first_byte: starts.sum::<usize>() * element_size,
        mode: pad.mode,
        outer_axes,
        across_planes,
        row_axis,
        border_runs,
        cell_bytes,
        element_size,
        default_value: i64::from(zero_point).to_le_bytes(),
    };
    let mut workload =
        LayerWorkload::by_regions("copy and fill", operation, rows, split, move |inputs, region| {
            padder.fill_region(inputs, region)
        });
    workload.reads[0] = source.id;
    Ok(workload)
}

/// One axis, or several neighbouring ones without padding.
#[derive(Clone, Copy)]
struct PaddedAxis {
    /// The padding before the first input element.
    before: usize,
    /// The input's extent before any crop.
    stored: usize,
    /// The input's extent.
    input: usize,
    /// The output's extent.
    output: usize,
}

/// Neighbouring cells of a row's padding that repeat evenly spaced cells of the input row.
struct BorderRun {
    /// Where they lie in the output row.
    cells: Range<usize>,
    /// The input cell that the first repeats.
    source: usize,
    /// From each one's source to the next one's.
    step: isize,
}

/// The axes, innermost first, where neighbours that do not change are merged. The first never does, and its
/// extent is the elements in a cell.
fn merged_axes(pad: &Pad, stored: &Shape, input: &Shape, output: &Shape) -> Vec<PaddedAxis> {
    let mut axes = vec![PaddedAxis::UNIT];
    for (index, &[before, _]) in pad.amounts.iter().enumerate().rev() {
        let axis = PaddedAxis { before, stored: stored[index], input: input[index], output: output[index] };
        match axes.last_mut() {
            Some(inner) if !inner.changes() && !axis.changes() => {
                inner.stored *= axis.stored;
                inner.input *= axis.input;
                inner.output *= axis.output;
            }
            _ => axes.push(axis),
        }
    }
    axes
}

impl PaddedAxis {
    const UNIT: Self = Self { before: 0, stored: 1, input: 1, output: 1 };

    fn changes(&self) -> bool {
        self.stored != self.input || self.input != self.output
    }

    /// The input index that an output index shows, unless it shows the padding value.
    fn source(&self, mode: PadMode, index: usize) -> Option<usize> {
        mode.source(index as isize - self.before as isize, self.input)
    }

    /// How many output indices, from this one on, are known to show consecutive input indices: at least one.
    fn consecutive_from(&self, index: usize) -> usize {
        match index.checked_sub(self.before) {
            Some(index) if index < self.input => self.input - index,
            _ => 1,
        }
    }

    /// The padding at both ends, in as few runs as a greedy search finds.
    fn border_runs(&self, mode: PadMode) -> Vec<BorderRun> {
        let mut runs: Vec<BorderRun> = Vec::new();
        for cell in (0..self.before).chain(self.before + self.input..self.output) {
            let Some(source) = self.source(mode, cell) else { continue };
            if !runs.last_mut().is_some_and(|run| run.try_extend(cell, source)) {
                runs.push(BorderRun { cells: cell..cell + 1, source, step: 0 });
            }
        }
        runs
    }
}

impl BorderRun {
    /// Takes in a cell if it comes next and its source keeps to the step, and says whether it did.
    fn try_extend(&mut self, cell: usize, source: usize) -> bool {
        let len = self.cells.len() as isize;
        let distance = source as isize - self.source as isize;
        // The second cell sets the step.
        let extends = cell == self.cells.end && (len == 1 || distance == self.step * len);
        if extends {
            self.step = distance / len;
            self.cells.end += 1;
        }
        extends
    }
}

/// Everything that padding one region needs.
struct Padder {
    isa: Isa,
    /// Where a crop starts in the input.
    first_byte: usize,
    mode: PadMode,
    /// The axes outside the rows, innermost first.
    outer_axes: Vec<PaddedAxis>,
    /// Whether regions are whole planes, along the second of those axes, and are filled across them.
    across_planes: bool,
    row_axis: PaddedAxis,
    /// Empty in the constant mode.
    border_runs: Vec<BorderRun>,
    cell_bytes: usize,
    element_size: usize,
    /// The padding value, unless the layer's second input gives one: zero as it is stored, in the leading bytes.
    default_value: [u8; 8],
}

impl Padder {
    fn fill_region(&self, inputs: &[&[u8]], region: OutputRegion<'_>) {
        if !self.across_planes {
            return self.fill_along(0, inputs, region.first_row, region.bytes);
        }
        let (height, row_bytes) = (self.outer_axes[0].output, region.bytes.columns());
        let count = region.bytes.rows() / height;
        let bytes = region.bytes.into_dense().expect("regions are whole rows");
        let mut planes = MatMut::new(bytes, count, height * row_bytes);
        for row in 0..height {
            let to = planes.block(0..count, row * row_bytes..(row + 1) * row_bytes);
            self.fill_along(1, inputs, region.first_row + row, to);
        }
    }

    /// Fills the output rows that follow each other along one of the outer axes, from `first_row` on.
    fn fill_along(&self, axis: usize, inputs: &[&[u8]], first_row: usize, mut to: MatMut<'_, u8>) {
        let value = Strided::same(inputs.get(1).copied().unwrap_or(&self.default_value));
        let input_row_bytes = self.row_axis.stored * self.cell_bytes;
        let inside = if axis == 0 { PaddedAxis::UNIT } else { self.outer_axes[0] };
        let along = self.outer_axes.get(axis).unwrap_or(&PaddedAxis::UNIT);
        let mut done = 0;
        while done < to.rows() {
            let row = first_row + done * inside.output;
            let end = to.rows().min(done + along.consecutive_from(row / inside.output % along.output));
            let block = to.block(done..end, 0..to.columns());
            match self.source_row(row) {
                Some(source) => {
                    let stride = inside.stored * input_row_bytes;
                    self.pad_rows(
                        &inputs[0][self.first_byte + source * input_row_bytes..],
                        stride,
                        value,
                        block,
                    );
                }
                None => copy::repeat(self.isa, self.element_size, value, block),
            }
            done = end;
        }
    }

    /// The input row that an output row shows, unless it holds only the padding value.
    fn source_row(&self, mut row: usize) -> Option<usize> {
        let mut source = 0;
        let mut stride = 1;
        for axis in &self.outer_axes {
            source += axis.source(self.mode, row % axis.output)? * stride;
            row /= axis.output;
            stride *= axis.stored;
        }
        Some(source)
    }

    /// Fills `to` from the input rows that start `stride` apart in `from`.
    fn pad_rows(&self, from: &[u8], stride: usize, value: Strided<'_>, mut to: MatMut<'_, u8>) {
        let Self { isa, cell_bytes, .. } = *self;
        let rows = to.rows();
        let left = self.row_axis.before * cell_bytes;
        let width = self.row_axis.input * cell_bytes;
        let input_rows = Strided { bytes: from, start: 0, stride: stride as isize };
        copy::rows(isa, input_rows, to.block(0..rows, left..left + width));

        if self.mode == PadMode::Constant {
            for border in [0..left, left + width..to.columns()] {
                copy::repeat(isa, self.element_size, value, to.block(0..rows, border));
            }
        }
        for BorderRun { cells, source, step } in &self.border_runs {
            let step = step * cell_bytes as isize;
            // A call of the kernel runs along the border or down it, whichever is longer.
            if cells.len() < rows {
                for (index, cell) in (0..).zip(cells.clone()) {
                    let sources = Strided {
                        start: (source * cell_bytes).wrapping_add_signed(index * step),
                        ..input_rows
                    };
                    copy::rows(isa, sources, to.block(0..rows, cell * cell_bytes..(cell + 1) * cell_bytes));
                }
            } else {
                for row in 0..rows {
                    let sources =
                        Strided { bytes: from, start: row * stride + source * cell_bytes, stride: step };
                    let border = &mut to.row(row)[cells.start * cell_bytes..];
                    copy::rows(isa, sources, MatMut::new(border, cells.len(), cell_bytes));
                }
            }
        }
    }
}
