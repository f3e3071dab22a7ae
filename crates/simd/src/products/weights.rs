//! Packing a filter into the panels that matrix products read.

use std::sync::Arc;

use inferrite_core::backend::Context;
use inferrite_core::{AlignedBytes, Constant, DataType, Quantization, Result};
use inferrite_kernels::product::{Format, Operand, pack_columns, pack_rows};
use inferrite_kernels::{MatMut, convert};

use super::pages::Pages;
use crate::parallel::{Split, threads_for};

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

    pub fn panel_bytes(&self) -> usize {
        self.format.packed_bytes(self.width(), self.segments * self.steps())
    }

    pub fn bytes(&self) -> usize {
        self.groups * self.panels() * self.panel_bytes()
    }

    fn column_len(&self) -> usize {
        self.segments * self.segment_len
    }

    fn column_bytes(&self) -> usize {
        self.segments * self.steps() * self.format.step()
    }

    /// The parts of a padded column that hold its elements.
    fn segments_of<'a>(&self, column: &'a mut [u8]) -> impl Iterator<Item = &'a mut [u8]> + use<'a> {
        let used = self.segment_len * self.format.operand().size();
        column.chunks_exact_mut(self.steps() * self.format.step()).map(move |segment| &mut segment[..used])
    }
}

/// A packed filter.
pub(super) struct Panels {
    /// Every group's panels, [`Layout::panel_bytes`] apart.
    pub bytes: Pages,
    /// For integers, the sum of each column's distances from its zero point.
    pub column_sums: Vec<i32>,
    pub excess: Option<Excess>,
}

/// Weights whose distances from their zero point overflow a byte are stored with a constant added. Its share
/// of each sum is that constant times the sum of the row, which a product with a column of ones gives.
pub(super) struct Excess {
    pub added: Vec<i32>,
    pub ones: AlignedBytes,
}

impl Panels {
    pub fn shared(filter: Filter<'_>, layout: &Layout, context: &Context<'_>) -> Result<Arc<Self>> {
        let Layout { format, groups, segments, .. } = *layout;
        let key = [
            format.operand() as usize,
            format.step(),
            layout.width(),
            format.isa().lanes(),
            groups,
            segments,
        ];
        let key: Vec<_> =
            key.into_iter().chain([filter.transposed.into(), filter.spread]).map(|n| n as u64).collect();
        context.weights.get_or_pack([filter.constant.id()], &key, || {
            Ok((Self::pack(filter, layout, context)?, layout.bytes()))
        })
    }

    fn pack(filter: Filter<'_>, layout: &Layout, context: &Context<'_>) -> Result<Self> {
        let data = filter.constant.read()?;
        let source = Source { filter, layout, bytes: data.bytes() };
        let mut panels =
            Self { bytes: Pages::zeroed(layout.bytes())?, column_sums: Vec::new(), excess: None };
        if filter.quantization().is_some() {
            panels.survey(&source)?;
        }
        let added = panels.excess.as_ref().map(|excess| &excess.added[..]);

        let threads = threads_for(layout.bytes(), context.executor);
        let scratch = layout.width() * (layout.column_bytes() + 4 * layout.column_len()) + 128;
        let split = Split { tile: [1, usize::MAX], threads, scratch };
        let target = MatMut::new(&mut panels.bytes, layout.groups * layout.panels(), layout.panel_bytes());
        split.run(
            context.executor,
            target,
            &mut AlignedBytes::zeroed(split.scratch_bytes())?,
            &|[index, _], mut panel, scratch| {
                source.pack_panel(index, added, panel.row(0), scratch);
            },
        );
        Ok(panels)
    }

    /// Finds the column sums of integer weights, and whether they have an [`Excess`].
    fn survey(&mut self, source: &Source<'_>) -> Result<()> {
        let Source { filter, layout, bytes } = *source;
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
                    &bytes[source.stored_column(column) * layout.column_len()..][..layout.column_len()];
                let unsigned = || stored.iter().map(|byte| byte ^ mask);
                *total = unsigned().fold(0u32, |total, byte| total.wrapping_add(byte.into()));
                *range = [unsigned().fold(u8::MAX, u8::min), unsigned().fold(u8::MIN, u8::max)];
            }
        }
        // The distance of the least unsigned byte from each zero point.
        let floor = |column: usize| filter.centering(source.channel(column))(mask);
        let sum = |column: usize| {
            floor(column).wrapping_mul(layout.column_len() as i32).wrapping_add_unsigned(totals[column])
        };
        self.column_sums = (0..count).map(sum).collect();

        let fits = |column: usize| {
            ranges[column].iter().all(|&byte| i8::try_from(floor(column) + i32::from(byte)).is_ok())
        };
        if layout.format.operand().size() == 1 && !(0..count).all(fits) {
            let (mut column, steps) =
                (AlignedBytes::zeroed(layout.column_bytes())?, layout.segments * layout.steps());
            layout.segments_of(&mut column).for_each(|segment| segment.fill(1));
            let mut ones = AlignedBytes::zeroed(layout.format.packed_bytes(1, steps))?;
            pack_columns(layout.format, &column, 0, 1, steps, &mut ones);
            self.excess =
                Some(Excess { added: (0..count).map(|column| -128 - floor(column)).collect(), ones });
        }
        Ok(())
    }
}

/// A filter's contents, while it is being packed.
#[derive(Clone, Copy)]
struct Source<'a> {
    filter: Filter<'a>,
    layout: &'a Layout,
    bytes: &'a [u8],
}

impl Source<'_> {
    fn channel(&self, column: usize) -> usize {
        let channels = self.layout.columns / self.filter.spread;
        column / self.layout.columns * channels + column % channels
    }

    fn stored_column(&self, column: usize) -> usize {
        let channels = self.layout.columns / self.filter.spread;
        self.channel(column) * self.filter.spread + column % self.layout.columns / channels
    }

    fn pack_panel(&self, index: usize, added: Option<&[i32]>, panel: &mut [u8], mut scratch: &mut [u8]) {
        let (Self { filter, layout, bytes }, format) = (*self, self.layout.format);
        let within = index % layout.panels() * layout.width();
        let (first, count) =
            (index / layout.panels() * layout.columns + within, layout.width().min(layout.columns - within));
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
