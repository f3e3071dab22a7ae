//! Permutations of axes, as transpositions of matrices that fit the cache.

use inferrite_core::backend::Operation;
use inferrite_core::layer::Transpose;
use inferrite_kernels::product::prefetch;
use inferrite_kernels::transpose::transpose;
use inferrite_kernels::{Bypass, MatMut};

use super::layout::{Axis, Layout, pieces};
use super::movement::strided;
use super::plan::{Plan, Planner};
use crate::parallel::Split;

/// Runs of this many bytes use whole cache lines in whatever order they are copied.
const LONG_RUN: usize = 128;

pub(super) fn plan(planner: Planner, layer: &Transpose, operation: &Operation<'_>) -> Plan {
    let (isa, x) = (planner.isa, operation.input(0).info);
    let (size, strides) = (x.dtype().size(), x.shape().strides());
    let layout = Layout::new(0, layer.sources.iter().map(|&axis| (x.shape()[axis], strides[axis] as isize)));
    // Elements that stay together move as one.
    let (together, axes) = match layout.axes() {
        [Axis { extent, stride: 1 }, others @ ..] => (*extent, others),
        all => (1, all),
    };
    // The output's innermost axis runs across the matrices, and the input's runs down them.
    let unit = together * size;
    let Some(down) = axes.iter().position(|axis| axis.stride == together as isize) else {
        return strided(planner, layout, operation);
    };
    let (across, height) = (axes[0], axes[down].extent);
    if unit >= LONG_RUN || across.extent * height < 32 {
        return strided(planner, layout, operation);
    }
    let columns: usize = axes[..down].iter().map(|axis| axis.extent).product();
    let rows = x.elements() / together / columns;

    let uncached = x.byte_len() >= planner.cpu.uncached_bytes;
    let area = if uncached { planner.cpu.l2_block_bytes } else { planner.cpu.l1_block_bytes } / unit;
    let fit = |wanted: usize, extent: usize| {
        if extent <= wanted { wanted / extent * extent } else { wanted / 16 * 16 }
    };
    let side = (if uncached { 512 } else { 256 } / unit).max(16);
    let tile_rows = fit(side.max(area / columns), height).min(rows);
    let tile_columns = fit(side.max(area / tile_rows), across.extent);
    let split =
        planner.tiles([tile_rows, tile_columns * unit], 4 * x.byte_len() / planner.cpu.l2_bytes_per_cycle);
    let staged =
        planner.cpu.bypasses_cache(x.byte_len()) && (tile_columns >= columns || tile_columns * unit >= 1024);
    let split =
        Split { scratch: if staged { tile_rows * tile_columns.min(columns) * unit } else { 0 }, ..split };
    let fill = move |input: &[u8], [first_row, first_byte]: [usize; 2], mut tile: MatMut<'_, u8>| {
        for (row, rows) in pieces(first_row, tile.rows(), height) {
            for (column, len) in pieces(first_byte / unit, tile.columns() / unit, across.extent) {
                let from = &input[layout.offset((row * columns + column) * together) * size..];
                let (top, left) = (row - first_row, column * unit - first_byte);
                let to = tile.block(top..top + rows, left..left + len * unit);
                if uncached {
                    (0..len).for_each(|line| {
                        prefetch(&from[line * across.stride as usize * size..][..rows * unit])
                    });
                }
                transpose(isa, unit, from, across.stride as usize * size, to);
            }
        }
    };
    Plan::tiled("tiled transpose", operation, rows, split, move |inputs, mut tile| {
        let (at, rows, bytes) = ([tile.row, tile.column], tile.bytes.rows(), tile.bytes.columns());
        if staged {
            fill(inputs[0], at, MatMut::new(tile.scratch, rows, bytes));
            let mut made = &*tile.scratch;
            Bypass::scope(|bypass| {
                tile.bytes.for_each_run(|to| {
                    bypass.copy(isa, made, to);
                    made = &made[to.len()..];
                });
            });
        } else {
            fill(inputs[0], at, tile.bytes);
        }
    })
}
