//! The implicit GEMM: a convolution as the product of a matrix of patches, which is never built, and packed weights.
//!
//! It is the general algorithm. For a pointwise convolution or a matrix product, the patches are simply the rows.
//!
//! ```text
//! for each block of up to 128 output pixels      Patches::block_at
//!     for each group
//!         one kernel call for all its panels, with the epilogue; or one for each, if that runs from memory
//!     the last activation, if there is one
//! ```

use std::ops::Range;
use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::{Context, Record};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::{
    ByteEpilogue, FloatEpilogue, HalfType, Lhs, OperandType, Panels, ProductFormat, StridedRows, Word,
    ZeroPointCorrection, correct_zero_points, multiply_compact, multiply_floats, multiply_halves,
    multiply_integers, multiply_to_bytes, widening_buffer_len,
};

use super::epilogue::{Epilogue, Results};
use super::fused::FusedProduct;
use super::geometry::Geometry;
use super::partition::{BlockSize, WorkEstimate};
use super::patches::Patches;
use super::scratch::{take, total_bytes};
use super::stage::{self, OutputIndex, Stage, StageInputs};
use super::weights::{PackedWeights, PanelLayout};
use crate::cpu::CpuModel;

/// The estimated cost of the epilogue, for each vector of results.
const EPILOGUE_CYCLES: usize = 4;

/// The stage that suits every product.
pub(super) struct ImplicitGemm {
    format: ProductFormat,
    /// The bytes of an output element.
    output_size: usize,
    patches: Patches,
    weights: Arc<PackedWeights>,
    epilogue: Epilogue,
}

/// A thread's buffers for one block of patches and one panel. Those that a product does not need are empty.
struct BlockBuffers<'a> {
    /// The sums, unless they go straight to the output.
    sums: &'a mut [i32],
    /// The sum of each patch, if the packed weights have zero points.
    row_sums: &'a mut [i32],
    /// Some of the weights as `f32`, if the panels are compact.
    widened: &'a mut [f32],
}

impl ImplicitGemm {
    pub fn new(
        cpu: &CpuModel,
        format: ProductFormat,
        product: &FusedProduct<'_>,
        context: &Context<'_>,
    ) -> Result<Self> {
        let geometry = product.geometry;
        let weights =
            PackedWeights::shared(cpu, product.filter, Patches::weight_layout(&geometry, format), context)?;
        // Packing may have chosen another format.
        let layout = &weights.layout;
        let operand = layout.format.operand();
        // A matrix must give the same bits whether or not it is compact, and compact ones have only the general loops.
        let sums_in_order = product.filter.is_f32_matrix(layout) || is_signal_filter(&geometry, format);
        let format = if sums_in_order { layout.format } else { layout.specialised_format() };
        Ok(Self {
            format,
            output_size: product.arithmetic.output_size(),
            patches: Patches::new(geometry, layout, &product.arithmetic),
            epilogue: Epilogue::new(cpu.isa, product, operand, &weights.column_sums, context)?,
            weights,
        })
    }

    pub fn weights(&self) -> &PackedWeights {
        &self.weights
    }

    /// The rows of sums in the [`BlockBuffers`]: none if the kernel's sums are the results.
    fn buffered_rows(&self) -> usize {
        if self.sums_are_results() { 0 } else { self.patches.block_pixels }
    }

    fn sums_are_results(&self) -> bool {
        match self.epilogue.results {
            Results::Floats | Results::Halves => true,
            Results::Integers => self.weights.zero_points.is_none(),
            Results::Bytes { .. } | Results::Dequantized => false,
        }
    }

    fn row_sums_bytes(&self) -> usize {
        self.buffered_rows() * size_of::<i32>()
    }

    fn sums_bytes(&self) -> usize {
        self.buffered_rows() * self.weights.layout.panel_width * size_of::<i32>()
    }

    fn widened_bytes(&self) -> usize {
        self.weights
            .half_type
            .map_or(0, |_| widening_buffer_len(self.weights.layout.format.isa()) * size_of::<f32>())
    }

    /// Multiplies one group's part of a block of patches by that group's panels, for the channels of `output`.
    #[inline(never)] // Inlined, every epilogue would be set up ahead of the loop, which small layers cannot repay.
    fn run_group(
        &self,
        inputs: &StageInputs<'_>,
        patches: &Lhs<'_>,
        at: OutputIndex,
        output: MatMut<'_, u8>,
        buffers: &mut BlockBuffers<'_>,
    ) {
        let layout = &self.weights.layout;
        let format = self.format;
        let epilogue = &self.epilogue;
        let panels = self.weights.panels_from(layout.panel_of(at.channel));
        if let Some(zero_points) = &self.weights.zero_points {
            let row_sums = MatMut::new(buffers.row_sums, output.rows(), 1);
            multiply_integers(format, patches, zero_points.column_of_ones(), None, row_sums);
        }
        if let Some(requantize) = epilogue.requantize(at.channel) {
            let in_registers = ByteEpilogue {
                correction: self.correction(buffers.row_sums, at.channel..at.channel + output.columns()),
                requantize,
                residual: epilogue.quantized_residual(inputs, at),
            };
            let bias = Some(&epilogue.terms.integer_bias[at.channel..]);
            return multiply_to_bytes(format, patches, panels, bias, &in_registers, buffers.sums, output);
        }
        if !self.sums_are_results() {
            return self.run_through_memory(inputs, patches, panels, at, output, buffers);
        }
        match &epilogue.results {
            Results::Floats => {
                let (in_registers, output) = (epilogue.for_floats(inputs, at), output.cast());
                match self.weights.half_type {
                    Some(half_type) => multiply_compact(
                        format.isa(),
                        half_type,
                        patches,
                        panels,
                        &in_registers,
                        buffers.widened,
                        output,
                    ),
                    None => multiply_floats(format, patches, panels, &in_registers, output),
                }
            }
            Results::Halves => {
                let in_registers = FloatEpilogue {
                    bias: Some(&epilogue.terms.half_bias[at.channel / 2..]),
                    residual: epilogue.residual_rows(inputs, at),
                    clamp: epilogue.clamp,
                };
                multiply_halves(format, patches, panels, &in_registers, output.cast());
            }
            _ => multiply_integers(
                format,
                patches,
                panels,
                Some(&epilogue.terms.integer_bias[at.channel..]),
                output.cast(),
            ),
        }
    }

    /// What takes the zero points of some channels' packed weights out of their sums, if they have any.
    fn correction<'a>(
        &'a self,
        row_sums: &'a [i32],
        channels: Range<usize>,
    ) -> Option<ZeroPointCorrection<'a>> {
        let zero_points = self.weights.zero_points.as_ref()?;
        Some(ZeroPointCorrection { row_sums, weight_zero_points: &zero_points.values[channels] })
    }

    /// Computes each panel's integer sums into the buffer, and dequantizes or corrects them from there.
    #[inline(never)]
    fn run_through_memory(
        &self,
        inputs: &StageInputs<'_>,
        patches: &Lhs<'_>,
        panels: Panels<'_>,
        at: OutputIndex,
        output: MatMut<'_, u8>,
        buffers: &mut BlockBuffers<'_>,
    ) {
        let format = self.format;
        let mut output = output.cast::<Word>();
        let (rows, channels) = (output.rows(), output.columns());
        for (index, offset) in (0..channels).step_by(panels.width).enumerate() {
            let (panel, at) = (panels.skip(index), at.plus_channels(offset));
            let width = panels.width.min(channels - offset);
            let target = output.block(0..rows, offset..offset + width);
            let stride = width.next_multiple_of(format.lanes());
            let sums = &mut buffers.sums[..rows * stride];
            let bias = Some(&self.epilogue.terms.integer_bias[at.channel..]);
            multiply_integers(
                format,
                patches,
                panel,
                bias,
                MatMut::new(sums, rows, stride).block(0..rows, 0..width),
            );
            if let Some(correction) = self.correction(buffers.row_sums, at.channel..at.channel + width) {
                correct_zero_points(format.isa(), correction, sums);
            }
            self.epilogue.finish_sums(inputs, at, StridedRows { data: sums, stride }, target.cast());
        }
    }
}

/// Whether a product of `f32` has one input channel. Such a filter nearly cancels outside its band, and audio models take the
/// logarithm of what is left. That magnifies rounding, so it must add its terms in order, as other engines do.
pub(super) fn is_signal_filter(geometry: &Geometry, format: ProductFormat) -> bool {
    format.operand() == OperandType::F32 && geometry.input_channels == 1
}

/// The cost of multiplying patches by panels, apart from fetching those.
pub(super) fn estimate(
    cpu: &CpuModel,
    patches: &Patches,
    layout: &PanelLayout,
    format: ProductFormat,
) -> WorkEstimate {
    let geometry = &patches.geometry;
    let operand_size = format.operand().size();
    // The padding in the panels is multiplied too.
    let multiply_adds = geometry.output_pixels().saturating_mul(layout.total_bytes() / operand_size);
    let result_vectors = geometry.output_pixels() * geometry.output_channels.div_ceil(cpu.isa.lanes());
    let input_bytes = geometry.input_pixels() * geometry.input_channels * operand_size;
    let copied_bytes = if patches.scratch_bytes() > 0 { input_bytes } else { 0 };
    WorkEstimate {
        granule: BlockSize {
            pixels: patches.granule_pixels(),
            channels: if geometry.groups == 1 { layout.panel_width } else { layout.group_columns },
        },
        cycles: (multiply_adds / format.rate()).saturating_add(EPILOGUE_CYCLES * result_vectors),
        weight_cycles: 0,
        input_cycles: input_bytes / cpu.peer_bytes_per_cycle,
        recopy_cycles: copied_bytes / cpu.shared_cache_bytes_per_cycle,
    }
}

impl Stage for ImplicitGemm {
    fn run(
        &self,
        inputs: &StageInputs<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, u8>,
        mut scratch: &mut [u8],
    ) {
        let patch_scratch = take(&mut scratch, self.patches.scratch_bytes());
        let mut buffers = BlockBuffers {
            sums: take(&mut scratch, self.sums_bytes()),
            row_sums: take(&mut scratch, self.row_sums_bytes()),
            widened: take(&mut scratch, self.widened_bytes()),
        };
        let group_channels = self.weights.layout.group_columns;
        let group_bytes = group_channels * self.output_size;
        let row_bytes = output.columns();
        let first_group = if at.channel < group_channels { 0 } else { at.channel / group_channels };

        let mut done = 0;
        while done < output.rows() {
            let block = self.patches.block_at(inputs, at.pixel + done, output.rows() - done, patch_scratch);
            let rows = done..done + block.pixels;
            let mut group_at = at.plus_pixels(done);
            let mut patches =
                Lhs { data: &block.lhs.data[first_group * self.patches.group_pitch..], ..block.lhs };
            // `output` is whole groups, or a part of the only one.
            let mut offset = 0;
            loop {
                let end = row_bytes.min(offset + group_bytes);
                self.run_group(
                    inputs,
                    &patches,
                    group_at,
                    output.block(rows.clone(), offset..end),
                    &mut buffers,
                );
                if end == row_bytes {
                    break;
                }
                offset = end;
                group_at = group_at.plus_channels(group_channels);
                patches.data = &patches.data[self.patches.group_pitch..];
            }
            self.epilogue.activate(at.channel, output.block(rows, 0..row_bytes));
            done += block.pixels;
        }
    }

    fn scratch_bytes(&self) -> usize {
        total_bytes([
            self.patches.scratch_bytes(),
            self.sums_bytes(),
            self.row_sums_bytes(),
            self.widened_bytes(),
        ])
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let weight_cycles = self.weights.stored_bytes() / cpu.shared_cache_bytes_per_cycle;
        WorkEstimate { weight_cycles, ..estimate(cpu, &self.patches, &self.weights.layout, self.format) }
    }

    fn record(&self) -> Record {
        let layout = &self.weights.layout;
        let name = if self.patches.geometry.is_pointwise() { "gemm" } else { "implicit gemm" };
        let kept_as = match self.weights.half_type {
            Some(HalfType::BF16) => ", weights exact in bf16",
            Some(HalfType::F16) => ", weights exact in f16",
            None => "",
        };
        stage::record(format!("{name}, panels of {}{kept_as}", layout.panel_width), self.format)
    }
}
