//! Permutations of axes, as transpositions of matrices that fit the cache.
//!
//! Inner axes that the permutation leaves alone move as one *cell*. Of the other axes two matter: the output's
//! innermost, along which writes adjoin, and the input's innermost, along which reads do. Together they form small
//! matrices, which the kernel transposes. The output is seen as one large matrix of them:
//!
//! ```text
//!   output axes:   … outer … │ input's innermost │ … between … │ output's innermost │ cell
//!                  └────────── rows ─────────────┴──────────── columns ─────────────┘
//!
//!        ├ matrix_columns ┤
//!        ┌────────────────┬────────────────┐ ┬
//!        │                │                │ matrix_rows      A region may hold several matrices,
//!        ├────────────────┼────────────────┤ ┴                or a part of one.
//!        │                │                │
//!        └────────────────┴────────────────┘
//! ```

use inferrite_core::backend::Operation;
use inferrite_core::layer::Transpose;
use inferrite_kernels::product::prefetch;
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Isa, MatMut, NonTemporal, RegionOrigin, RegionSize};

use super::movement::{MIN_NON_TEMPORAL_BYTES, copy_view};
use super::view::{StridedView, ViewAxis};
use super::workload::{LayerContext, LayerWorkload, OutputRegion};
use crate::cpu::CpuModel;
use crate::parallel::Split;
use crate::ranges::cut_at_multiples;

/// Cells of this many bytes use whole cache lines in whatever order they are copied.
const LARGE_CELL_BYTES: usize = 128;
/// A matrix with fewer cells does not repay a call of the kernel.
const MIN_MATRIX_CELLS: usize = 32;
/// The same for many matrices that follow each other whole in the output, of which a strided copy takes several at a
/// time. The kernel gains sooner on cells of four bytes, for which it has partial vectors.
const fn min_batched_matrix_cells(cell_bytes: usize) -> usize {
    if cell_bytes == 4 { 100 } else { 256 }
}
/// The side of the largest square that the kernel transposes in registers.
const SQUARE_SIDE: usize = 16;

pub(super) fn create(context: LayerContext, layer: &Transpose, operation: &Operation<'_>) -> LayerWorkload {
    let x = operation.input(0).info;
    let strides = x.shape().strides();
    let axes = layer
        .sources
        .iter()
        .map(|&axis| ViewAxis { extent: x.shape()[axis], stride: strides[axis] as isize });
    let view = StridedView::new(0, axes);
    let Some(transposer) = Transposer::new(context.cpu, view, x.elements(), x.dtype().size()) else {
        return copy_view(context, view, operation);
    };

    let Transposer { rows, columns, cell_bytes, .. } = transposer;
    let cells = transposer.region_cells(context.cpu);
    let region_size = RegionSize { rows: cells.rows, columns: cells.columns * cell_bytes };
    // A very large output is made a region at a time in scratch, and streamed from there past the cache.
    let writes_long_runs = cells.columns >= columns || region_size.columns >= MIN_NON_TEMPORAL_BYTES;
    let staged = context.cpu.bypasses_cache(x.byte_len()) && writes_long_runs;
    let scratch = if staged { cells.rows * cells.columns.min(columns) * cell_bytes } else { 0 };
    // A transpose takes about twice as long as a copy, which moves each byte twice.
    let cycles = context.cycles_to_move(4 * x.byte_len());
    let split = Split { scratch, ..context.split_regions(region_size, cycles) };

    LayerWorkload::by_regions("tiled transpose", operation, rows, split, move |inputs, region| {
        let origin = RegionOrigin { row: region.first_row, column: region.first_byte / cell_bytes };
        if staged {
            transposer.fill_through_scratch(inputs[0], origin, region);
        } else {
            transposer.fill(inputs[0], origin, region.bytes);
        }
    })
}

/// A permutation, as the module's diagram shows it. Rows and columns count cells.
#[derive(Clone, Copy)]
struct Transposer {
    isa: Isa,
    view: StridedView,
    element_size: usize,
    cell_elements: usize,
    cell_bytes: usize,
    rows: usize,
    columns: usize,
    /// The extent of the input's innermost axis.
    matrix_rows: usize,
    /// The extent of the output's innermost axis.
    matrix_columns: usize,
    /// The bytes in the input between neighbouring columns of a matrix.
    column_stride: usize,
    /// Whether the input is so large that it must come from main memory.
    uncached: bool,
}

impl Transposer {
    /// `None` where a plain strided copy is as fast.
    fn new(cpu: &CpuModel, view: StridedView, elements: usize, element_size: usize) -> Option<Self> {
        const MIN_BATCH: usize = 16;

        let (cell_elements, axes) = match view.axes() {
            [ViewAxis { extent, stride: 1 }, others @ ..] => (*extent, others),
            all => (1, all),
        };
        let cell_bytes = cell_elements * element_size;
        let input_innermost = axes.iter().position(|axis| axis.stride == cell_elements as isize)?;
        let (matrix_rows, matrix_columns) = (axes[input_innermost].extent, axes[0].extent);
        let is_batched =
            input_innermost == 1 && elements / MIN_BATCH >= matrix_rows * matrix_columns * cell_elements;
        let min_cells = if is_batched { min_batched_matrix_cells(cell_bytes) } else { MIN_MATRIX_CELLS };
        if cell_bytes >= LARGE_CELL_BYTES || matrix_rows * matrix_columns < min_cells {
            return None;
        }
        let columns = axes[..input_innermost].iter().map(|axis| axis.extent).product();
        Some(Self {
            isa: cpu.isa,
            view,
            element_size,
            cell_elements,
            cell_bytes,
            rows: elements / cell_elements / columns,
            columns,
            matrix_rows,
            matrix_columns,
            column_stride: axes[0].stride as usize * element_size,
            uncached: elements * element_size >= cpu.uncached_bytes,
        })
    }

    /// The size in cells of a region that fits the cache, with sides long enough for reads and writes to use
    /// several whole cache lines.
    fn region_cells(&self, cpu: &CpuModel) -> RegionSize {
        let region_bytes = if self.uncached { cpu.l2_block_bytes } else { cpu.l1_block_bytes };
        let min_side_bytes = if self.uncached { 512 } else { 256 };
        let area = region_bytes / self.cell_bytes;
        let min_side = (min_side_bytes / self.cell_bytes).max(SQUARE_SIDE);
        // A side is cut to whole matrices if it holds one, and otherwise to whole squares.
        let round_down = |side: usize, matrix_side: usize| {
            let multiple = if matrix_side <= side { matrix_side } else { SQUARE_SIDE };
            side / multiple * multiple
        };
        let rows = round_down(min_side.max(area / self.columns), self.matrix_rows).min(self.rows);
        RegionSize { rows, columns: round_down(min_side.max(area / rows), self.matrix_columns) }
    }

    /// Fills the region that starts at this cell, one matrix or part of a matrix at a time.
    fn fill(&self, input: &[u8], origin: RegionOrigin, mut region: MatMut<'_, u8>) {
        let Self { cell_bytes, column_stride, .. } = *self;
        let region_columns = origin.column..origin.column + region.columns() / cell_bytes;
        for rows in cut_at_multiples(origin.row..origin.row + region.rows(), self.matrix_rows) {
            for columns in cut_at_multiples(region_columns.clone(), self.matrix_columns) {
                let position = (rows.start * self.columns + columns.start) * self.cell_elements;
                let from = &input[self.view.offset(position) * self.element_size..];
                if self.uncached {
                    for column in 0..columns.len() {
                        prefetch(&from[column * column_stride..][..rows.len() * cell_bytes]);
                    }
                }
                let (top, left) = (rows.start - origin.row, (columns.start - origin.column) * cell_bytes);
                let to = region.block(top..top + rows.len(), left..left + columns.len() * cell_bytes);
                transpose(self.isa, cell_bytes, from, column_stride, to);
            }
        }
    }

    /// [`Self::fill`] into the scratch, and from there to the output with non-temporal stores.
    fn fill_through_scratch(&self, input: &[u8], origin: RegionOrigin, mut region: OutputRegion<'_>) {
        self.fill(input, origin, MatMut::new(region.scratch, region.bytes.rows(), region.bytes.columns()));
        let mut staged = &*region.scratch;
        NonTemporal::scope(|stores| {
            region.bytes.for_each_run(|to| {
                stores.copy(self.isa, staged, to);
                staged = &staged[to.len()..];
            });
        });
    }
}
