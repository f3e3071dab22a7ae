//! Packing one panel of weights during a run.
//!
//! The panels are those of [constant weights](crate::products::weights), but there is no time to look at the values
//! first. So bytes only change their sign or their width, and always keep their zero points.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::DataType;
use inferrite_kernels::MatMut;
use inferrite_kernels::copy::{self, Strided};
use inferrite_kernels::product::{
    OperandType, Word, flip, interleave_pairs, pack_byte_rows, pack_channels_first, pack_columns, pack_rows,
    widen,
};
use inferrite_kernels::transpose::transpose;

use crate::products::product::Product;
use crate::products::scratch::{take, total_bytes};
use crate::products::weights::PanelLayout;

/// The columns in the widest panel of any tier.
const MAX_PANEL_WIDTH: usize = 64;

/// Columns of up to this many floats are transposed by shuffles, since they would leave most of a square idle.
const MAX_SHORT_DEPTH: usize = 4;

pub(super) struct Packer {
    pub layout: PanelLayout,
    is_row_major: bool,
    columns_per_channel: usize,
    /// The taps of a filter that is stored channels-first.
    channels_first_taps: Option<usize>,
    /// The bytes of a stored weight.
    stored_size: usize,
    /// XORed with each stored byte, to make it signed, or unsigned if it is then widened to 16 bits.
    sign_flip: u8,
    /// What that adds to its value.
    shift: i32,
}

impl Packer {
    pub fn new(product: &Product<'_>, layout: PanelLayout) -> Self {
        let dtype = product.weights.info.dtype();
        let shift = match (dtype, layout.format.operand()) {
            (DataType::I8, OperandType::I16) => 128,
            (DataType::U8, OperandType::U8 | OperandType::I8) => -128,
            _ => 0,
        };
        Self {
            layout,
            // A matrix of one row lies the same either way.
            is_row_major: product.is_row_major() || (product.matmul.is_some() && layout.column_len() == 1),
            columns_per_channel: product.columns_per_channel,
            channels_first_taps: product.has_channels_first_filter.then(|| product.geometry.taps()),
            stored_size: dtype.size(),
            sign_flip: shift as u8,
            shift,
        }
    }

    /// For each column, the packed weight that stands for zero. There are none for floats.
    pub fn zero_points(&self, product: &Product<'_>) -> Vec<i32> {
        let Some(quantization) = product.weights.info.quantization() else { return Vec::new() };
        let columns = 0..self.layout.groups * self.layout.group_columns;
        let channels = columns.map(|column| self.stored_index_of(column) / self.columns_per_channel);
        channels.map(|channel| quantization.zero_point(channel) + self.shift).collect()
    }

    /// Whether the stored weights are floats in the panel's order of columns, and so need no scratch.
    fn is_direct(&self) -> bool {
        self.layout.format.operand() == OperandType::F32 && self.columns_per_channel == 1
    }

    fn converted_bytes(&self) -> usize {
        if self.is_direct() { 0 } else { self.layout.panel_width * self.layout.column_bytes() }
    }

    fn gathered_bytes(&self) -> usize {
        let is_gathered = self.is_row_major && !self.is_direct();
        if is_gathered { self.layout.panel_width * self.layout.column_len() } else { 0 }
    }

    fn unpadded_bytes(&self) -> usize {
        if self.layout.has_whole_steps() { 0 } else { self.converted_bytes() }
    }

    /// The scratch for [`Self::pack`]: a panel's columns as operands with and without padding, and as they are stored.
    pub fn scratch_bytes(&self) -> usize {
        total_bytes([self.converted_bytes(), self.unpadded_bytes(), self.gathered_bytes()])
    }

    /// Writes the panel that holds these columns.
    pub fn pack(&self, stored: &[u8], columns: Range<usize>, panel: &mut [u8], mut scratch: &mut [u8]) {
        let layout @ PanelLayout { format, group_columns, .. } = &self.layout;
        let (count, depth, steps) = (columns.len(), layout.column_len(), layout.column_steps());
        let column_bytes = depth * self.stored_size;
        if let Some(taps) = self.channels_first_taps {
            let first = cast_slice(&stored[columns.start * column_bytes..]);
            return pack_channels_first(*format, first, count, depth / taps, taps, panel);
        }
        if self.is_direct() && self.is_row_major {
            return pack_rows(
                *format,
                &cast_slice(stored)[columns.start..],
                *group_columns,
                count,
                depth,
                panel,
            );
        }
        if self.is_direct() && depth <= MAX_SHORT_DEPTH && count.is_multiple_of(format.lanes()) {
            let rows = MatMut::new(&mut panel[..count * column_bytes], depth, count * self.stored_size);
            return transpose(
                format.isa(),
                self.stored_size,
                &stored[columns.start * column_bytes..],
                column_bytes,
                rows,
            );
        }
        if self.is_direct() {
            return pack_columns(
                *format,
                &stored[columns.start * column_bytes..],
                column_bytes,
                count,
                steps,
                panel,
            );
        }
        let group_channels = group_columns / self.columns_per_channel;
        if format.operand() == OperandType::F32 && columns.start % group_channels + count <= group_channels {
            // The channels of one tap of a transposed convolution lie evenly apart.
            let first = &stored[self.stored_index_of(columns.start) * column_bytes..];
            return pack_columns(
                *format,
                first,
                self.columns_per_channel * column_bytes,
                count,
                steps,
                panel,
            );
        }
        if self.is_row_major && self.can_interleave(count) {
            return self.interleave_rows(stored, columns, panel);
        }

        let converted = take::<u8>(&mut scratch, self.converted_bytes());
        let unpadded = take::<u8>(&mut scratch, self.unpadded_bytes());
        let gathered = take::<u8>(&mut scratch, self.gathered_bytes());
        if self.is_row_major {
            transpose(
                format.isa(),
                1,
                &stored[columns.start..],
                *group_columns,
                MatMut::new(gathered, count, depth),
            );
        }
        let operand_bytes = depth * format.operand().size();
        let operands = if layout.has_whole_steps() { &mut *converted } else { &mut *unpadded };
        let operands = &mut operands[..count * operand_bytes];
        if self.columns_per_channel == 1 {
            let source = if self.is_row_major { gathered } else { &stored[columns.start * column_bytes..] };
            self.convert(&source[..count * column_bytes], operands);
        } else {
            for (column, target) in columns.zip(operands.chunks_exact_mut(operand_bytes)) {
                self.convert(&stored[self.stored_index_of(column) * column_bytes..][..column_bytes], target);
            }
        }
        if !layout.has_whole_steps() {
            let (spans, span_bytes) = (count * layout.spans, operand_bytes / layout.spans);
            let padded = &mut converted[..count * layout.column_bytes()];
            padded.fill(0);
            let mut padded = MatMut::new(padded, spans, layout.column_bytes() / layout.spans);
            let from = Strided { bytes: unpadded, start: 0, stride: span_bytes.cast_signed() };
            copy::rows(format.isa(), from, padded.block(0..spans, 0..span_bytes));
        }
        pack_columns(*format, converted, layout.column_bytes(), count, steps, panel);
    }

    fn convert(&self, stored: &[u8], target: &mut [u8]) {
        let format = self.layout.format;
        match format.operand() {
            OperandType::U8 | OperandType::I8 => flip(format.isa(), stored, self.sign_flip, target),
            OperandType::I16 => widen(format.isa(), stored, self.sign_flip, target),
            _ => target.copy_from_slice(stored),
        }
    }

    /// Whether a panel of this many columns is nothing but steps of one word, and its rows are worth interleaving.
    fn can_interleave(&self, columns: usize) -> bool {
        let format = self.layout.format;
        let has_plain_words = format.packed_bytes(1, 1) == format.lanes() * size_of::<Word>();
        // Bytes are interleaved a whole vector at a time, however few there are. Pairs must fill one.
        let min_columns = match format.operand().size() {
            1 => (self.layout.span_steps / 4).min(format.lanes() / 4),
            _ => 2 * format.lanes(),
        };
        has_plain_words && (min_columns..=MAX_PANEL_WIDTH).contains(&columns)
    }

    /// Packs the bytes of a matrix that is stored row by row. Each step is two or four rows, interleaved.
    fn interleave_rows(&self, stored: &[u8], columns: Range<usize>, panel: &mut [u8]) {
        let PanelLayout { format, group_columns, span_len: depth, span_steps, .. } = self.layout;
        let first = &stored[columns.start..];
        if format.operand().size() == 1 {
            return pack_byte_rows(format, first, group_columns, columns.len(), depth, self.sign_flip, panel);
        }
        let zeros = [self.sign_flip; MAX_PANEL_WIDTH];
        let row = |row: usize| if row < depth { &first[row * group_columns..] } else { &zeros[..] };
        let steps = cast_slice_mut(panel).chunks_exact_mut(columns.len().next_multiple_of(format.lanes()));
        for (step, words) in steps.take(span_steps).enumerate() {
            let words = &mut words[..columns.len()];
            interleave_pairs(format.isa(), row(2 * step), row(2 * step + 1), self.sign_flip, words);
        }
    }

    /// A column's place in the filter, which goes channel by channel, and in a transposed convolution then tap by tap.
    fn stored_index_of(&self, column: usize) -> usize {
        if self.columns_per_channel == 1 {
            return column;
        }
        let group_columns = self.layout.group_columns;
        let group_channels = group_columns / self.columns_per_channel;
        let (group, in_group) = (column / group_columns, column % group_columns);
        let channel = group * group_channels + in_group % group_channels;
        channel * self.columns_per_channel + in_group / group_channels
    }
}
