//! The [implicit GEMM](crate::products::gemm) for weights that are packed in each run.
//!
//! ```text
//! for each chunk: as many panels as stay in the second-level cache
//!     pack them into the thread's scratch
//!     for each block of up to 128 output pixels
//!         for each panel: one kernel call
//! ```
//!
//! The zero points of bytes are taken out as [for constants](crate::products::epilogue). The sums of the weights and
//! of the patches, which that needs, are products with ones.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::Record;
use inferrite_core::{AlignedBytes, Result};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::{
    ByteEpilogue, DequantizeColumns, FloatEpilogue, Lhs, Panels, ProductFormat, StridedRows,
    ZeroPointCorrection, correct_zero_points, dequantize_sums, multiply_floats, multiply_integers,
    multiply_to_bytes, pack_columns,
};

use super::packer::Packer;
use crate::cpu::CpuModel;
use crate::parallel::padded;
use crate::products::arithmetic::{Arithmetic, InputEncoding};
use crate::products::conversion::Conversion;
use crate::products::gemm::{self, is_signal_filter};
use crate::products::geometry::Geometry;
use crate::products::partition::WorkEstimate;
use crate::products::patches::Patches;
use crate::products::product::Product;
use crate::products::scratch::{take, total_bytes};
use crate::products::stage::{self, OutputIndex, Stage, StageInputs};
use crate::products::weights::PanelLayout;
use crate::ranges::divide;

/// Sums of up to this many terms, as in an outer product, take less time than storing them does. A block then has only
/// as many rows as the hardware prefetches side by side.
const MAX_SHORT_SUM_LEN: usize = 8;
const MAX_STORED_STREAMS: usize = 12;

/// The estimated bytes that are packed in a cycle.
const PACKED_BYTES_PER_CYCLE: usize = 8;

pub(in crate::products) struct ComputedGemm {
    geometry: Geometry,
    format: ProductFormat,
    /// The bytes of an output element.
    output_size: usize,
    packer: Packer,
    patches: Patches,
    /// The most pixels that meet a panel before the next panel.
    block_pixels: usize,
    /// The most panels that are packed at once.
    chunk_panels: usize,
    /// `None` for floats.
    integers: Option<IntegerTerms>,
    sizes: BufferSizes,
}

/// What a product of bytes knows before a run.
struct IntegerTerms {
    conversion: Conversion,
    /// The operand that stands for zero in the input, unless that is quantized dynamically.
    input_zero_point: i32,
    /// For each column, the packed weight that stands for zero.
    zero_points: Vec<i32>,
    has_zero_points: bool,
    /// A row with a one for each weight of a column, and the same as a panel of one column.
    ones: AlignedBytes,
    packed_ones: AlignedBytes,
}

/// The bytes of the buffers in a thread's scratch, or 0 for those that are not needed.
#[derive(Clone, Copy)]
struct BufferSizes {
    /// The distance between the panels of a chunk.
    panel_pitch: usize,
    /// Packing comes before any patches are copied, so the two share their scratch.
    copies: usize,
    /// An `i32` for each column of a chunk.
    column_terms: usize,
    row_sums: usize,
    sums: usize,
}

/// A thread's integers. The first two have a slot of [`PanelLayout::panel_width`] for each panel of the chunk.
struct IntegerBuffers<'a> {
    /// What sums start from: the bias, less the share of the input's zero point.
    biases: &'a mut [i32],
    /// The sums of the weights, each less its zero point.
    weight_sums: &'a mut [i32],
    /// The sum of each patch of a block, if the weights have zero points.
    row_sums: &'a mut [i32],
    /// The sums of a block and one panel.
    sums: &'a mut [i32],
}

/// Panels that lie side by side, and the output channels that they cover.
struct Chunk<'a> {
    packed: &'a [u8],
    pitch: usize,
    channels: Range<usize>,
}

/// One panel of a [`Chunk`].
struct PanelPlace {
    /// Its index in the chunk.
    slot: usize,
    group: usize,
    columns: Range<usize>,
}

impl IntegerTerms {
    fn new(product: &Product<'_>, packer: &Packer) -> Result<Self> {
        let layout @ PanelLayout { format, .. } = &packer.layout;
        // The padding of each span stays zero, so that overread bytes are not counted.
        let mut ones = AlignedBytes::zeroed(layout.column_bytes())?;
        for span in layout.spans_of(&mut ones) {
            if format.operand().size() == 1 { span.fill(1) } else { cast_slice_mut(span).fill(1i16) }
        }
        let mut packed_ones = AlignedBytes::zeroed(format.packed_bytes(1, layout.column_steps()))?;
        pack_columns(*format, &ones, 0, 1, layout.column_steps(), &mut packed_ones);
        let zero_points = packer.zero_points(product);
        Ok(Self {
            conversion: Conversion::new(format.isa(), product),
            input_zero_point: InputEncoding::new(&product.arithmetic, format.operand()).zero_point,
            has_zero_points: zero_points.iter().any(|&zero_point| zero_point != 0),
            zero_points,
            ones,
            packed_ones,
        })
    }
}

impl ComputedGemm {
    /// The stage whose panels are as wide as the kernels allow, while one still fits the second-level cache.
    pub fn new(cpu: &CpuModel, product: &Product<'_>) -> Result<Self> {
        Self::with_panels_within(cpu, product, 2 * cpu.l2_block_bytes)
    }

    /// The stage whose panels are those of constant weights.
    pub fn with_usual_panels(cpu: &CpuModel, product: &Product<'_>) -> Result<Self> {
        Self::with_panels_within(cpu, product, usize::MAX)
    }

    fn with_panels_within(cpu: &CpuModel, product: &Product<'_>, max_panel_bytes: usize) -> Result<Self> {
        let geometry = product.geometry;
        let is_float = product.arithmetic == Arithmetic::Float;
        let format = if is_float { ProductFormat::f32(cpu.isa) } else { ProductFormat::int8(cpu.isa) };
        let mut layout = Patches::weight_layout(&geometry, format);
        if layout.panel_bytes > max_panel_bytes {
            // A tile of one vector would load an input for each product. The width changes no result.
            layout.panel_width = layout.panel_width.min(2 * format.lanes());
            layout.panel_bytes = format.packed_bytes(layout.panel_width, layout.column_steps());
        }
        let packer = Packer::new(product, layout);
        let patches = Patches::new(geometry, &layout, &product.arithmetic);

        let panel_pitch = padded(layout.panel_bytes);
        // A single block meets each panel once, and best finds it still in the first-level cache.
        let is_one_block = geometry.output_pixels() <= patches.block_pixels && patches.scratch_bytes() == 0;
        let chunk_bytes = if is_one_block { cpu.l1_block_bytes } else { cpu.l2_block_bytes };
        let chunk_panels = (chunk_bytes / panel_pitch).clamp(1, layout.total_panels());
        let is_mostly_stores =
            geometry.is_pointwise() && geometry.sum_len() <= MAX_SHORT_SUM_LEN && chunk_panels > 2;
        let integer_bytes = |count: usize| if is_float { 0 } else { count * size_of::<i32>() };
        let sizes = BufferSizes {
            panel_pitch,
            copies: packer.scratch_bytes().max(patches.scratch_bytes()),
            column_terms: integer_bytes(chunk_panels * layout.panel_width),
            row_sums: integer_bytes(patches.block_pixels),
            sums: integer_bytes(patches.block_pixels * layout.panel_width),
        };
        Ok(Self {
            geometry,
            format: if is_signal_filter(&geometry, format) { format } else { layout.specialised_format() },
            output_size: product.arithmetic.output_size(),
            integers: (!is_float).then(|| IntegerTerms::new(product, &packer)).transpose()?,
            block_pixels: if is_mostly_stores { MAX_STORED_STREAMS } else { patches.block_pixels },
            packer,
            patches,
            chunk_panels,
            sizes,
        })
    }

    /// The scratch for [`Self::run_packed`].
    pub fn patch_scratch_bytes(&self) -> usize {
        self.patches.scratch_bytes()
    }

    fn layout(&self) -> &PanelLayout {
        &self.packer.layout
    }

    /// Packs one panel of a convolution's floats, for [`Self::run_packed`].
    pub fn pack_floats(&self, stored: &[u8], index: usize, panel: &mut [u8]) {
        self.packer.pack(stored, self.layout().columns_of(index), panel, &mut []);
    }

    /// Like [`Stage::run`], for floats whose panels have all been packed, `pitch` bytes apart.
    pub fn run_packed(
        &self,
        inputs: &StageInputs<'_>,
        (packed, pitch): (&[u8], usize),
        at: OutputIndex,
        output: MatMut<'_, u8>,
        scratch: &mut [u8],
    ) {
        let packed = &packed[self.layout().panel_of(at.channel) * pitch..];
        let channels = at.channel..at.channel + output.columns() / self.output_size;
        self.multiply(inputs, &Chunk { packed, pitch, channels }, at.pixel, output, scratch, None);
    }

    /// The panels that cover some channels, which start with one.
    #[inline]
    fn panels_of(&self, channels: Range<usize>) -> impl Iterator<Item = PanelPlace> + use<> {
        let PanelLayout { group_columns, panel_width, .. } = *self.layout();
        let mut group = divide(channels.start, group_columns).0;
        let mut start = channels.start;
        (0..).map_while(move |slot| {
            let group_end = (group + 1) * group_columns;
            let place = PanelPlace { slot, group, columns: start..group_end.min(start + panel_width) };
            start = place.columns.end;
            group += usize::from(start == group_end);
            (place.columns.start < channels.end).then_some(place)
        })
    }

    /// Works out the terms of the columns of a panel that has just been packed.
    fn fill_terms(
        &self,
        terms: &IntegerTerms,
        inputs: &StageInputs<'_>,
        (panel, place): (&[u8], &PanelPlace),
        buffers: &mut IntegerBuffers<'_>,
    ) {
        let layout = self.layout();
        let (first, count) = (place.slot * layout.panel_width, place.columns.len());
        let weight_sums = &mut buffers.weight_sums[first..][..count];
        let is_dynamic = inputs.dynamic.is_some();
        if is_dynamic || terms.input_zero_point != 0 {
            let ones = Lhs::matrix(&terms.ones, 0, layout.column_steps());
            multiply_integers(
                layout.format,
                &ones,
                Panels::single(panel),
                None,
                MatMut::new(weight_sums, 1, count),
            );
        }
        let bias = inputs.computed.bias.filter(|_| !is_dynamic);
        let biases = &mut buffers.biases[first..][..count];
        match bias {
            Some(_) => terms.conversion.copy_integer_bias(bias, place.columns.start, biases),
            None => biases.fill(0),
        }
        if terms.has_zero_points {
            for (sum, zero_point) in weight_sums.iter_mut().zip(&terms.zero_points[place.columns.clone()]) {
                *sum = sum.wrapping_sub(zero_point.wrapping_mul(layout.column_len() as i32));
            }
        }
        if terms.input_zero_point != 0 {
            for (start, sum) in biases.iter_mut().zip(weight_sums) {
                *start = start.wrapping_sub(sum.wrapping_mul(terms.input_zero_point));
            }
        }
    }

    /// Computes a chunk's channels of the pixels from `first_pixel` on.
    fn multiply(
        &self,
        inputs: &StageInputs<'_>,
        chunk: &Chunk<'_>,
        first_pixel: usize,
        mut output: MatMut<'_, u8>,
        scratch: &mut [u8],
        mut integers: Option<(&IntegerTerms, &mut IntegerBuffers<'_>)>,
    ) {
        let format = self.format;
        let offset = |channel: usize| (channel - chunk.channels.start) * self.output_size;
        let mut done = 0;
        while done < output.rows() {
            let pixel = first_pixel + done;
            let block =
                self.patches.block_at(inputs, pixel, (output.rows() - done).min(self.block_pixels), scratch);
            let mut summed_group = None;
            for place in self.panels_of(chunk.channels.clone()) {
                let patches =
                    Lhs { data: &block.lhs.data[place.group * self.patches.group_pitch..], ..block.lhs };
                let panel = Panels::single(&chunk.packed[place.slot * chunk.pitch..]);
                let target = output
                    .block(done..done + block.pixels, offset(place.columns.start)..offset(place.columns.end));
                let Some((terms, buffers)) = &mut integers else {
                    let epilogue = float_bias(inputs, place.columns.start);
                    multiply_floats(format, &patches, panel, &epilogue, target.cast());
                    continue;
                };
                if terms.has_zero_points && summed_group.replace(place.group) != Some(place.group) {
                    let row_sums = MatMut::new(buffers.row_sums, block.pixels, 1);
                    multiply_integers(format, &patches, Panels::single(&terms.packed_ones), None, row_sums);
                }
                self.multiply_bytes((terms, buffers), inputs, (&patches, pixel), (panel, &place), target);
            }
            done += block.pixels;
        }
    }

    /// Multiplies the patches from an output pixel on by one panel of bytes.
    fn multiply_bytes(
        &self,
        (terms, buffers): (&IntegerTerms, &mut IntegerBuffers<'_>),
        inputs: &StageInputs<'_>,
        (patches, pixel): (&Lhs<'_>, usize),
        (panel, place): (Panels<'_>, &PanelPlace),
        output: MatMut<'_, u8>,
    ) {
        let (format, panel_width) = (self.format, self.layout().panel_width);
        let (first, channel) = (place.slot * panel_width, place.columns.start);
        let bias = Some(&buffers.biases[first..]);
        let correction = terms.has_zero_points.then(|| ZeroPointCorrection {
            row_sums: buffers.row_sums,
            weight_zero_points: &terms.zero_points[place.columns.clone()],
        });
        if let Some(requantize) = terms.conversion.requantize(channel) {
            let epilogue = ByteEpilogue { correction, requantize, residual: None };
            return multiply_to_bytes(format, patches, panel, bias, &epilogue, buffers.sums, output);
        }
        if correction.is_none() && inputs.dynamic.is_none() {
            return multiply_integers(format, patches, panel, bias, output.cast());
        }

        let (rows, width) = (output.rows(), place.columns.len());
        let stride = width.next_multiple_of(format.lanes());
        let sums = &mut buffers.sums[..rows * stride];
        multiply_integers(
            format,
            patches,
            panel,
            bias,
            MatMut::new(sums, rows, stride).block(0..rows, 0..width),
        );
        if let Some(correction) = correction {
            correct_zero_points(format.isa(), correction, sums);
        }
        let sums = StridedRows { data: sums, stride };
        if inputs.dynamic.is_none() {
            return terms.conversion.store(sums, channel, output);
        }
        let scales = &terms.conversion.multipliers[channel..];
        let columns = DequantizeColumns { weight_sums: &buffers.weight_sums[first..], scales };
        let epilogue = float_bias(inputs, channel);
        dequantize_sums(format.isa(), sums, inputs.dynamic_params(pixel), columns, &epilogue, output.cast());
    }
}

/// The epilogue that adds the layer's bias, if it has one, to the channels from `first_channel` on.
fn float_bias<'a>(inputs: &StageInputs<'a>, first_channel: usize) -> FloatEpilogue<'a> {
    let bias = inputs.computed.bias.map(|bias| &cast_slice(bias)[first_channel..]);
    FloatEpilogue { bias, ..FloatEpilogue::default() }
}

impl Stage for ComputedGemm {
    fn run(
        &self,
        inputs: &StageInputs<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let sizes @ BufferSizes { panel_pitch: pitch, .. } = self.sizes;
        let packed = take::<u8>(&mut scratch, self.chunk_panels * pitch);
        let mut buffers = IntegerBuffers {
            biases: take(&mut scratch, sizes.column_terms),
            weight_sums: take(&mut scratch, sizes.column_terms),
            row_sums: take(&mut scratch, sizes.row_sums),
            sums: take(&mut scratch, sizes.sums),
        };
        let end = at.channel + output.columns() / self.output_size;
        let mut channels = at.channel..at.channel;
        while channels.end < end {
            channels.start = channels.end;
            for place in self.panels_of(channels.start..end).take(self.chunk_panels) {
                let panel = &mut packed[place.slot * pitch..][..pitch];
                self.packer.pack(inputs.computed.weights, place.columns.clone(), panel, scratch);
                if let Some(terms) = &self.integers {
                    self.fill_terms(terms, inputs, (panel, &place), &mut buffers);
                }
                channels.end = place.columns.end;
            }
            let offset = |channel: usize| (channel - at.channel) * self.output_size;
            let target = output.block(0..output.rows(), offset(channels.start)..offset(channels.end));
            let chunk = Chunk { packed, pitch, channels: channels.clone() };
            let integers = self.integers.as_ref().map(|terms| (terms, &mut buffers));
            self.multiply(inputs, &chunk, at.pixel, target, scratch, integers);
        }
    }

    fn scratch_bytes(&self) -> usize {
        let BufferSizes { panel_pitch, copies, column_terms, row_sums, sums } = self.sizes;
        total_bytes([self.chunk_panels * panel_pitch, column_terms, column_terms, row_sums, sums, copies])
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let estimate = gemm::estimate(cpu, &self.patches, self.layout(), self.format);
        WorkEstimate {
            weight_cycles: self.layout().total_bytes() / PACKED_BYTES_PER_CYCLE,
            // Dividing the pixels would repeat the packing, so the input counts as cheap to share.
            input_cycles: estimate.input_cycles * cpu.peer_bytes_per_cycle / cpu.shared_cache_bytes_per_cycle,
            ..estimate
        }
    }

    fn packs_in_each_task(&self) -> bool {
        true
    }

    fn record(&self) -> Record {
        let layout = self.layout();
        let name = if self.geometry.is_pointwise() { "gemm" } else { "implicit gemm" };
        stage::record(format!("{name}, packing panels of {}", layout.panel_width), self.format)
    }
}
