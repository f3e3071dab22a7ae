//! A recurrence's matrices of weights, one for each direction, and the products with them.
//!
//! Constant weights are packed once for all plans. Others are packed into the scratch at the start of each run.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Context, Executor, Operand};
use inferrite_core::{AlignedBytes, Result, ValueId};
use inferrite_kernels::product::{
    FloatEpilogue, Lhs, OperandType, Panels, ProductFormat, flip, multiply_floats, multiply_integers,
    pack_columns, widen,
};
use inferrite_kernels::recurrent::{ROW_PRODUCT_VECTORS, multiply_row};
use inferrite_kernels::{MatMut, RegionSize};

use super::read_position;
use super::schedule::FORK_CYCLES;
use crate::cpu::CpuModel;
use crate::parallel::{Split, padded};
use crate::products::scratch::take;
use crate::ranges::cut_into;

/// Turns an `i8` into a `u8` by adding 128.
const SIGN_FLIP: u8 = 0x80;

/// The sizes of one packed matrix. A *column* of a product is a row of the weights as the layer has them.
///
/// Its panels come first. Integer weights then have an `i32` for each column, which its sums start from, and which
/// takes the activations' zero point out of them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    format: ProductFormat,
    columns: usize,
    /// The terms of each sum.
    depth: usize,
    /// Those terms, as steps of the multiplying instruction.
    steps: usize,
    panel_width: usize,
    panel_bytes: usize,
}

impl Layout {
    pub fn new(format: ProductFormat, columns: usize, depth: usize) -> Self {
        let steps = format.steps(depth);
        // That of whole groups, which `multiply_row` needs.
        let group_panel_width = format.panel_width(ROW_PRODUCT_VECTORS * format.lanes());
        let panel_width = group_panel_width.min(columns.next_multiple_of(format.lanes())).max(1);
        Self {
            format,
            columns,
            depth,
            steps,
            panel_width,
            panel_bytes: format.packed_bytes(panel_width, steps),
        }
    }

    /// The size of a row of activations, as the instruction reads it.
    pub fn row_bytes(&self) -> usize {
        self.steps * self.format.step_bytes()
    }

    fn is_integer(&self) -> bool {
        self.format.operand().is_integer()
    }

    fn all_panels_bytes(&self) -> usize {
        padded(self.columns.div_ceil(self.panel_width) * self.panel_bytes)
    }

    fn bytes(&self) -> usize {
        self.all_panels_bytes() + if self.is_integer() { padded(self.columns * size_of::<i32>()) } else { 0 }
    }

    /// The memory in which integer weights are brought into the instruction's type, a panel at a time.
    fn staging_bytes(&self) -> usize {
        if self.is_integer() { self.panel_width * self.row_bytes() } else { 0 }
    }

    /// How a product of this many rows is divided between at most so many threads.
    pub fn split(&self, cpu: &CpuModel, rows: usize, max_threads: usize) -> Split {
        let threads = (self.cycles_alone(cpu, rows) / self.sharing_cycles(cpu, rows)).clamp(1, max_threads);
        let columns =
            self.columns.div_ceil(threads).next_multiple_of(ROW_PRODUCT_VECTORS * self.format.lanes());
        let threads = self.columns.div_ceil(columns.max(1)).max(1);
        Split { region: RegionSize { rows: usize::MAX, columns }, threads, scratch: 0 }
    }

    /// About how long such a product takes.
    pub fn cycles(&self, cpu: &CpuModel, rows: usize, max_threads: usize) -> usize {
        match self.split(cpu, rows, max_threads).threads {
            1 => self.cycles_alone(cpu, rows),
            threads => self.cycles_alone(cpu, rows) / threads + self.sharing_cycles(cpu, rows),
        }
    }

    fn cycles_alone(&self, cpu: &CpuModel, rows: usize) -> usize {
        let arithmetic = (self.columns * self.depth).saturating_mul(rows) / self.format.rate();
        arithmetic.max(self.bytes() / cpu.l2_bytes_per_cycle)
    }

    /// What it costs to fork, and to fetch the other threads' sums, which are at least half.
    fn sharing_cycles(&self, cpu: &CpuModel, rows: usize) -> usize {
        FORK_CYCLES + rows * self.columns * size_of::<f32>() / 2 / cpu.peer_bytes_per_cycle
    }
}

/// Which rows of an operand are a product's weights.
pub(super) struct WeightRows<'a> {
    /// `[directions, rows, depth]`, in any shape.
    pub operand: Operand<'a>,
    pub directions: usize,
    /// The first of each direction's rows that the product takes.
    pub first: usize,
    /// For integers, the zero point of the `i8` activations.
    pub zero_point: i8,
}

/// One product's weights, for all directions.
pub(super) struct Weights {
    packing: Packing,
    split: Split,
    source: Source,
}

enum Source {
    Packed(Arc<PackedMatrices>),
    /// The position among the values that the workload reads.
    Input(usize),
}

/// A type of its own, for the weight cache.
struct PackedMatrices(AlignedBytes);

/// All that packing depends on, besides the weights.
#[derive(Clone, Copy)]
struct Packing {
    layout: Layout,
    directions: usize,
    first_row: usize,
    zero_point: i8,
}

impl Weights {
    /// Packs the weights if they are constant, and otherwise adds them to the workload's `reads`.
    pub fn new(
        layout: Layout,
        split: Split,
        rows: WeightRows<'_>,
        reads: &mut Vec<ValueId>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let WeightRows { operand, directions, first, zero_point } = rows;
        let packing = Packing { layout, directions, first_row: first, zero_point };
        let Some(constant) = operand.constant else {
            return Ok(Self { packing, split, source: Source::Input(read_position(reads, operand)) });
        };
        let Layout { format, columns, depth, panel_width, panel_bytes, .. } = layout;
        let key = [
            format.operand() as usize,
            format.lanes(),
            format.step_bytes(),
            panel_width,
            panel_bytes,
            columns,
            depth,
            directions,
            first,
            usize::from(zero_point as u8),
        ];
        let packed =
            context.weights.get_or_pack([constant.id()], &key.map(|number| number as u64), || {
                let mut packed = AlignedBytes::zeroed(packing.bytes())?;
                packing.pack(
                    constant.read()?.bytes(),
                    &mut AlignedBytes::zeroed(layout.staging_bytes())?,
                    &mut packed,
                );
                Ok((PackedMatrices(packed), packing.bytes()))
            })?;
        Ok(Self { packing, split, source: Source::Packed(packed) })
    }

    /// What [`Self::for_run`] takes of the scratch.
    pub fn scratch_bytes(&self) -> usize {
        match self.source {
            Source::Packed(_) => 0,
            Source::Input(_) => self.packing.bytes() + padded(self.packing.layout.staging_bytes()),
        }
    }

    /// The packed weights of one run.
    pub fn for_run<'a>(&'a self, inputs: &[&[u8]], scratch: &mut &'a mut [u8]) -> Matrices<'a> {
        let packed: &[u8] = match &self.source {
            Source::Packed(packed) => &packed.0,
            &Source::Input(position) => {
                let packed = take(scratch, self.packing.bytes());
                self.packing.pack(
                    inputs[position],
                    take(scratch, self.packing.layout.staging_bytes()),
                    packed,
                );
                packed
            }
        };
        Matrices { weights: self, packed }
    }
}

impl Packing {
    fn bytes(&self) -> usize {
        self.directions * self.layout.bytes()
    }

    fn pack(&self, source: &[u8], staging: &mut [u8], packed: &mut [u8]) {
        let layout = &self.layout;
        let source_row_bytes = if layout.is_integer() { layout.depth } else { layout.row_bytes() };
        let matrices = source.chunks_exact(source.len() / self.directions);
        for (matrix, packed) in matrices.zip(packed.chunks_exact_mut(layout.bytes())) {
            let rows = |columns: Range<usize>| {
                &matrix[(self.first_row + columns.start) * source_row_bytes..]
                    [..columns.len() * source_row_bytes]
            };
            let (panels, initial_sums) = packed.split_at_mut(layout.all_panels_bytes());
            for (columns, panel) in
                cut_into(layout.columns, layout.panel_width).zip(panels.chunks_mut(layout.panel_bytes))
            {
                let count = columns.len();
                let rows =
                    if layout.is_integer() { self.stage(rows(columns), staging) } else { rows(columns) };
                pack_columns(layout.format, rows, layout.row_bytes(), count, layout.steps, panel);
            }
            if layout.is_integer() {
                self.write_initial_sums(cast_slice(rows(0..layout.columns)), cast_slice_mut(initial_sums));
            }
        }
    }

    /// Rows of `i8` weights in the instruction's type, each padded with zeros to whole steps.
    fn stage<'a>(&self, rows: &[u8], staging: &'a mut [u8]) -> &'a [u8] {
        let layout = &self.layout;
        staging.fill(0);
        for (row, staged) in rows.chunks_exact(layout.depth).zip(staging.chunks_exact_mut(layout.row_bytes()))
        {
            if layout.format.operand() == OperandType::I16 {
                let widened = row.iter().map(|&weight| i16::from(weight as i8));
                cast_slice_mut::<_, i16>(staged).iter_mut().zip(widened).for_each(|(to, from)| *to = from);
            } else {
                staged[..row.len()].copy_from_slice(row);
            }
        }
        staging
    }

    /// `-zero_point * Σ weights` for each column, with the zero point moved as [`Matrix::encode`] moves activations.
    fn write_initial_sums(&self, rows: &[i8], initial_sums: &mut [i32]) {
        let is_signed = self.layout.format.operand() == OperandType::I8;
        let zero_point = i32::from(self.zero_point) + if is_signed { 0 } else { SIGN_FLIP.into() };
        for (row, initial) in rows.chunks_exact(self.layout.depth).zip(initial_sums) {
            let sum = row.iter().fold(0i32, |sum, &weight| sum.wrapping_add(weight.into()));
            *initial = sum.wrapping_mul(-zero_point);
        }
    }
}

/// Packed [`Weights`].
#[derive(Clone, Copy)]
pub(super) struct Matrices<'a> {
    weights: &'a Weights,
    packed: &'a [u8],
}

impl<'a> Matrices<'a> {
    pub fn of_direction(self, direction: usize) -> Matrix<'a> {
        let Weights { packing: Packing { layout, .. }, split, .. } = self.weights;
        let packed = &self.packed[direction * layout.bytes()..][..layout.bytes()];
        let (packed, initial_sums) = packed.split_at(layout.all_panels_bytes());
        let panels = Panels { packed, width: layout.panel_width, pitch: layout.panel_bytes, deferred: &[] };
        Matrix { layout, split, panels, initial_sums }
    }
}

/// The packed weights of one direction.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    layout: &'a Layout,
    split: &'a Split,
    panels: Panels<'a>,
    initial_sums: &'a [u8],
}

impl Matrix<'_> {
    /// Writes `rows * weights + bias`, for rows that lie one after the other.
    ///
    /// `step` tells the products of successive steps apart, so that they can take the weights back and forth.
    #[inline]
    pub fn multiply(
        &self,
        executor: &dyn Executor,
        step: usize,
        rows: &[f32],
        bias: Option<&[f32]>,
        output: MatMut<'_, f32>,
    ) {
        if output.rows() > 1 {
            let lhs = Lhs::matrix(cast_slice(rows), self.layout.row_bytes(), self.layout.steps);
            return self.multiply_strided(executor, &lhs, bias, output);
        }
        self.split.run(executor, output, &mut [], &|origin, mut output, _| {
            let bias = bias.map(|bias| &bias[origin.column..]);
            let panels = self.panels_from(origin.column);
            multiply_row(self.layout.format.isa(), rows, panels, bias, step % 2 == 1, output.row(0));
        });
    }

    /// Like [`Self::multiply`], for rows that lie anywhere.
    pub fn multiply_strided(
        &self,
        executor: &dyn Executor,
        lhs: &Lhs<'_>,
        bias: Option<&[f32]>,
        output: MatMut<'_, f32>,
    ) {
        self.split.run(executor, output, &mut [], &|origin, output, _| {
            let epilogue =
                FloatEpilogue { bias: bias.map(|bias| &bias[origin.column..]), ..Default::default() };
            multiply_floats(self.layout.format, lhs, self.panels_from(origin.column), &epilogue, output);
        });
    }

    /// Writes the exact products of rows of `i8`, less their zero point, and integer weights. `encoded` is scratch, of
    /// [`Layout::row_bytes`] for each row.
    pub fn multiply_integers<'r>(
        &self,
        executor: &dyn Executor,
        rows: impl Iterator<Item = &'r [i8]>,
        encoded: &mut [u8],
        output: MatMut<'_, i32>,
    ) {
        let layout = self.layout;
        for (row, encoded) in rows.zip(encoded.chunks_exact_mut(layout.row_bytes())) {
            self.encode(cast_slice(row), encoded);
        }
        let lhs = Lhs::matrix(encoded, layout.row_bytes(), layout.steps);
        self.split.run(executor, output, &mut [], &|origin, output, _| {
            let initial_sums = &cast_slice(self.initial_sums)[origin.column..];
            multiply_integers(
                layout.format,
                &lhs,
                self.panels_from(origin.column),
                Some(initial_sums),
                output,
            );
        });
    }

    /// Brings a row of `i8` into the instruction's type. Its padding meets weights of zero, so it may hold anything.
    fn encode(&self, row: &[u8], encoded: &mut [u8]) {
        let isa = self.layout.format.isa();
        match self.layout.format.operand() {
            OperandType::I8 => encoded[..row.len()].copy_from_slice(row),
            OperandType::U8 => flip(isa, row, SIGN_FLIP, &mut encoded[..row.len()]),
            _ => widen(isa, row, SIGN_FLIP, encoded),
        }
    }

    #[inline]
    fn panels_from(&self, column: usize) -> Panels<'_> {
        if column == 0 { self.panels } else { self.panels.skip(column / self.layout.panel_width) }
    }
}
