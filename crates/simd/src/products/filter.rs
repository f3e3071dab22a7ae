//! A filter as it is stored, and laying out one panel of it.

use inferrite_core::{AlignedBytes, Constant, DataType, Quantization, Result};
use inferrite_kernels::convert;
use inferrite_kernels::product::{Format, Operand, Remainder, pack_columns, pack_rows, take_remainders};

/// Constant weights, seen as one column of numbers for each output channel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filter<'a> {
    pub constant: &'a Constant,
    /// Whether the file stores `[depth, channels]`, and not each column in one piece.
    pub transposed: bool,
    /// Into how many columns each channel's weights are cut. A group's columns then go part by part.
    pub spread: usize,
}

impl Filter<'_> {
    pub fn quantization(&self) -> Option<&Quantization> {
        self.constant.info().quantization()
    }

    /// How far an 8-bit weight can be from its zero point.
    pub fn bound(&self) -> usize {
        let centered = |channel| self.centering(channel)(0) == 0 && self.centering(channel)(0x80) == -128;
        if (0..self.constant.info().shape()[0]).all(centered) { 128 } else { 255 }
    }

    /// Reads stored bytes as distances from a channel's zero point.
    pub fn centering(&self, channel: usize) -> impl Fn(u8) -> i32 + use<> {
        let signed = self.constant.info().dtype() == DataType::I8;
        let zero_point = self.quantization().map_or(0, |quantization| quantization.zero_point(channel));
        let (mask, offset) = if signed { (0x80, zero_point + 128) } else { (0, zero_point) };
        move |byte| i32::from(byte ^ mask) - offset
    }
}

/// How a filter's columns are arranged for one multiplying instruction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub format: Format,
    pub groups: usize,
    /// The columns of one group.
    pub columns: usize,
    /// The segments of a column, and the elements in each.
    pub segments: usize,
    pub segment_len: usize,
}

impl Layout {
    /// The steps in a segment.
    pub fn steps(&self) -> usize {
        (self.segment_len * self.format.operand().size()).div_ceil(self.format.step())
    }

    pub fn width(&self) -> usize {
        self.format.panel_width(self.columns)
    }

    /// The panels of one group.
    pub fn panels(&self) -> usize {
        self.columns.div_ceil(self.width())
    }

    /// The columns in a panel.
    pub fn columns_of(&self, panel: usize) -> usize {
        self.width().min(self.columns - panel % self.panels() * self.width())
    }

    pub fn panel_bytes(&self) -> usize {
        self.format.packed_bytes(self.width(), self.segments * self.steps())
    }

    pub fn bytes(&self) -> usize {
        self.groups * self.panels() * self.panel_bytes()
    }

    fn column_len(&self) -> usize {
        self.segments * self.segment_len
    }

    pub fn column_bytes(&self) -> usize {
        self.segments * self.steps() * self.format.step()
    }

    /// The parts of a padded column that hold its elements.
    pub fn segments_of<'a>(&self, column: &'a mut [u8]) -> impl Iterator<Item = &'a mut [u8]> + use<'a> {
        let used = self.segment_len * self.format.operand().size();
        column.chunks_exact_mut(self.steps() * self.format.step()).map(move |segment| &mut segment[..used])
    }
}

/// A filter's contents, while it is being packed.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub filter: Filter<'a>,
    pub layout: Layout,
    pub bytes: &'a [u8],
    /// What is added to the weights of each column, to make them fit bytes.
    pub added: Option<&'a [i32]>,
}

impl Source<'_> {
    /// The column sums of integer weights, and what must be added to each column if one does not fit bytes.
    pub fn survey(&self) -> (Vec<i32>, Option<Vec<i32>>) {
        let Self { filter, layout, bytes, .. } = *self;
        let count = layout.groups * layout.columns;
        let signed = filter.constant.info().dtype() == DataType::I8;
        let mask = if signed { 0x80 } else { 0 };
        // The total, least and greatest of each column's bytes, as unsigned.
        let mut totals = vec![0u32; count];
        let mut ranges = vec![[u8::MAX, u8::MIN]; count];
        if filter.transposed {
            for row in bytes.chunks_exact(count) {
                totals
                    .iter_mut()
                    .zip(row)
                    .for_each(|(total, byte)| *total = total.wrapping_add((byte ^ mask).into()));
            }
            ranges.fill([u8::MIN, u8::MAX]);
        } else {
            for (column, (total, range)) in totals.iter_mut().zip(&mut ranges).enumerate() {
                let stored =
                    &bytes[self.stored_column(column) * layout.column_len()..][..layout.column_len()];
                let unsigned = || stored.iter().map(|byte| byte ^ mask);
                *total = unsigned().fold(0u32, |total, byte| total.wrapping_add(byte.into()));
                *range = [unsigned().fold(u8::MAX, u8::min), unsigned().fold(u8::MIN, u8::max)];
            }
        }
        // The distance of the least unsigned byte from each zero point.
        let floor = |column: usize| filter.centering(self.channel(column))(mask);
        let sum = |column: usize| {
            floor(column).wrapping_mul(layout.column_len() as i32).wrapping_add_unsigned(totals[column])
        };
        let fits = |column: usize| {
            ranges[column].iter().all(|&byte| i8::try_from(floor(column) + i32::from(byte)).is_ok())
        };
        let added = (!(0..count).all(fits)).then(|| (0..count).map(|column| -128 - floor(column)).collect());
        ((0..count).map(sum).collect(), added)
    }

    /// Whether a saturating format beats widening, judging by the remainders of a few panels.
    pub fn saturating_pays(&self) -> Result<bool> {
        let (layout, lanes) = (self.layout, self.layout.format.isa().lanes());
        let mut panel = AlignedBytes::zeroed(layout.panel_bytes())?;
        let mut scratch = AlignedBytes::zeroed(self.scratch_bytes())?;
        let sample = (0..layout.groups * layout.panels()).step_by(16);
        let vectors = sample.len() * layout.panel_bytes() / (4 * lanes);
        let remainders: usize =
            sample.map(|index| self.pack_panel(index, &mut panel, &mut scratch).len()).sum();
        let row_sums = if self.added.is_some() { vectors / layout.columns.div_ceil(lanes) } else { 0 };
        Ok(4 * (remainders + row_sums) < vectors)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.layout.width() * (self.layout.column_bytes() + 4 * self.layout.column_len()) + 128
    }

    fn channel(&self, column: usize) -> usize {
        let channels = self.layout.columns / self.filter.spread;
        column / self.layout.columns * channels + column % channels
    }

    fn stored_column(&self, column: usize) -> usize {
        let channels = self.layout.columns / self.filter.spread;
        self.channel(column) * self.filter.spread + column % self.layout.columns / channels
    }

    pub fn pack_panel(&self, index: usize, panel: &mut [u8], scratch: &mut [u8]) -> Vec<Remainder> {
        let (layout, format) = (self.layout, self.layout.format);
        let (within, count) = (index % layout.panels() * layout.width(), layout.columns_of(index));
        let panel = &mut panel[..format.packed_bytes(count, layout.segments * layout.steps())];
        self.pack_columns(index / layout.panels() * layout.columns + within, count, panel, scratch);
        if !format.saturates() {
            return Vec::new();
        }
        take_remainders(format, panel, count, layout.steps())
    }

    fn pack_columns(&self, first: usize, count: usize, panel: &mut [u8], mut scratch: &mut [u8]) {
        let (Self { filter, layout, bytes, added }, format) = (*self, self.layout.format);
        let (len, steps, size) =
            (layout.column_len(), layout.segments * layout.steps(), filter.constant.info().dtype().size());
        if format.operand() == Operand::F32 && filter.transposed {
            return pack_rows(
                format,
                &bytemuck::cast_slice(bytes)[first..],
                layout.columns,
                count,
                len,
                panel,
            );
        }
        if format.operand() == Operand::F32 && filter.spread == 1 {
            return pack_columns(format, &bytes[first * len * 4..], len * 4, count, steps, panel);
        }

        // Always the same part of the zeroed scratch, so that the ends of segments stay zero.
        let padded: &mut [u8] = super::take(&mut scratch, layout.width() * layout.column_bytes());
        let padded = &mut padded[..count * layout.column_bytes()];
        let gathered: &mut [u8] =
            super::take(&mut scratch, if filter.transposed { count * len * size } else { 0 });
        match (filter.transposed, size) {
            (false, _) => {}
            (true, 1) => gather::<u8>(&bytes[first..], layout.columns, len, gathered),
            (true, _) => gather::<f32>(&bytes[first * 4..], layout.columns, len, gathered),
        }
        for (offset, target) in padded.chunks_exact_mut(layout.column_bytes()).enumerate() {
            let column = first + offset;
            let stored = match filter.transposed {
                true => &gathered[offset * len * size..],
                false => &bytes[self.stored_column(column) * len * size..],
            };
            let (center, added) =
                (filter.centering(self.channel(column)), added.map_or(0, |added| added[column]));
            for (target, stored) in
                layout.segments_of(target).zip(stored.chunks_exact(layout.segment_len * size))
            {
                match format.operand() {
                    Operand::F32 => target.copy_from_slice(stored),
                    Operand::BF16 => convert::f32_to_bf16(
                        format.isa(),
                        bytemuck::cast_slice(stored),
                        bytemuck::cast_slice_mut(target),
                    ),
                    Operand::F16 => convert::f32_to_f16(
                        format.isa(),
                        bytemuck::cast_slice(stored),
                        bytemuck::cast_slice_mut(target),
                    ),
                    Operand::U8 | Operand::I8 => {
                        target
                            .iter_mut()
                            .zip(stored)
                            .for_each(|(to, &from)| *to = (center(from) + added) as u8);
                    }
                    Operand::I16 => {
                        let target: &mut [i16] = bytemuck::cast_slice_mut(target);
                        target.iter_mut().zip(stored).for_each(|(to, &from)| *to = center(from) as i16);
                    }
                }
            }
        }
        pack_columns(format, padded, layout.column_bytes(), count, steps, panel);
    }
}

/// Copies the first columns of a matrix of `len` rows, which lie `pitch` apart, to the rows of `target`.
fn gather<T: bytemuck::Pod>(source: &[u8], pitch: usize, len: usize, target: &mut [u8]) {
    const BAND: usize = 32;
    let (source, target): (&[T], &mut [T]) = (bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target));
    for first in (0..len).step_by(BAND) {
        for (column, run) in target.chunks_exact_mut(len).enumerate() {
            let values = source[first * pitch + column..].iter().step_by(pitch);
            run[first..len.min(first + BAND)].iter_mut().zip(values).for_each(|(to, from)| *to = *from);
        }
    }
}
