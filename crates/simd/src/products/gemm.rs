//! The implicit GEMM: a convolution as the product of a matrix of patches, which is never built, and packed weights.
//!
//! It is the general algorithm. For a pointwise convolution or a matrix product, the patches are simply the rows.
//!
//! ```text
//! for each block of up to 128 output pixels      Patches::block_at
//!     for each group
//!         for each panel of the group's weights
//!             one kernel call, with the epilogue
//!     the last activation, if there is one
//! ```

use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::{Context, Record};
use inferrite_kernels::MatMut;
use inferrite_kernels::product::{
    ByteEpilogue, FloatEpilogue, Lhs, Panel, ProductFormat, StridedRows, ZeroPointCorrection,
    correct_zero_points, multiply_floats, multiply_integers, multiply_to_bytes,
};

use super::arithmetic::InputEncoding;
use super::epilogue::{Epilogue, Results};
use super::fused::FusedProduct;
use super::geometry::Geometry;
use super::partition::{BlockSize, WorkEstimate};
use super::patches::Patches;
use super::scratch::{take, total_bytes};
use super::stage::{self, OutputIndex, Stage, StageInputs};
use super::weights::PackedWeights;
use crate::cpu::CpuModel;

/// The estimated cost of the epilogue, for each vector of results.
const EPILOGUE_CYCLES: usize = 4;

/// The stage that suits every product.
pub(super) struct ImplicitGemm {
    geometry: Geometry,
    /// The bytes of an output element.
    output_size: usize,
    patches: Patches,
    weights: Arc<PackedWeights>,
    epilogue: Epilogue,
}

/// A thread's buffers for the sums of one block of patches and one panel. They are empty where sums go straight to
/// the output.
struct SumBuffers<'a> {
    sums: &'a mut [i32],
    /// The sum of each patch, if the packed weights have zero points.
    row_sums: &'a mut [i32],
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
        let operand = weights.layout.format.operand();
        Ok(Self {
            geometry,
            output_size: product.arithmetic.output_size(),
            patches: Patches::new(
                geometry,
                &weights.layout,
                InputEncoding::new(&product.arithmetic, operand),
            ),
            epilogue: Epilogue::new(cpu.isa, product, operand, &weights.column_sums)?,
            weights,
        })
    }

    pub fn weights(&self) -> &PackedWeights {
        &self.weights
    }

    /// The rows of the [`SumBuffers`]: none if the kernel's sums are the results, with no correction.
    fn buffered_rows(&self) -> usize {
        let sums_are_results = matches!(self.epilogue.results, Results::Floats | Results::Integers)
            && self.weights.zero_points.is_none();
        if sums_are_results { 0 } else { self.patches.block_pixels }
    }

    fn row_sums_bytes(&self) -> usize {
        self.buffered_rows() * size_of::<i32>()
    }

    fn sums_bytes(&self) -> usize {
        self.buffered_rows() * self.weights.layout.panel_width * size_of::<i32>()
    }

    /// Multiplies one group's part of a block of patches by that group's panels, for the channels of `output`.
    fn run_group(
        &self,
        inputs: &StageInputs<'_>,
        patches: &Lhs<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, u8>,
        buffers: &mut SumBuffers<'_>,
    ) {
        let layout = &self.weights.layout;
        let rows = output.rows();
        if let Some(zero_points) = &self.weights.zero_points {
            let row_sums = MatMut::new(buffers.row_sums, rows, 1);
            multiply_integers(layout.format, patches, zero_points.column_of_ones(), None, row_sums);
        }
        let channels = output.columns() / self.output_size;
        let first_panel = layout.panel_of(at.channel);
        for (index, offset) in (first_panel..).zip((0..channels).step_by(layout.panel_width)) {
            let end = channels.min(offset + layout.panel_width);
            let target = output.block(0..rows, offset * self.output_size..end * self.output_size);
            self.run_panel(
                inputs,
                patches,
                self.weights.panel(index),
                at.plus_channels(offset),
                target,
                buffers,
            );
        }
    }

    /// Makes the one kernel call for a block of patches and a panel.
    fn run_panel(
        &self,
        inputs: &StageInputs<'_>,
        patches: &Lhs<'_>,
        panel: Panel<'_>,
        at: OutputIndex,
        output: MatMut<'_, u8>,
        buffers: &mut SumBuffers<'_>,
    ) {
        let format = self.weights.layout.format;
        let epilogue = &self.epilogue;
        if matches!(epilogue.results, Results::Floats) {
            let in_registers = FloatEpilogue {
                bias: Some(&epilogue.float_bias[at.channel..]),
                residual: epilogue.residual_rows(inputs, at),
                clamp: epilogue.clamp,
            };
            return multiply_floats(format, patches, panel, &in_registers, output.cast());
        }

        let bias = Some(&epilogue.integer_bias[at.channel..]);
        let rows = output.rows();
        let channels = output.columns() / self.output_size;
        let correction = self.weights.zero_points.as_ref().map(|zero_points| ZeroPointCorrection {
            row_sums: buffers.row_sums,
            weight_zero_points: &zero_points.values[at.channel..][..channels],
        });
        if let Some(requantize) = epilogue.requantize(at.channel) {
            let in_registers =
                ByteEpilogue { correction, requantize, residual: epilogue.quantized_residual(inputs, at) };
            multiply_to_bytes(format, patches, panel, bias, &in_registers, buffers.sums, output);
        } else if self.buffered_rows() == 0 {
            multiply_integers(format, patches, panel, bias, output.cast());
        } else {
            // Sums that are dequantized, or corrected without becoming bytes, are finished from memory.
            let stride = channels.next_multiple_of(format.isa().lanes());
            let sums = &mut buffers.sums[..rows * stride];
            multiply_integers(
                format,
                patches,
                panel,
                bias,
                MatMut::new(sums, rows, stride).block(0..rows, 0..channels),
            );
            if let Some(correction) = correction {
                correct_zero_points(format.isa(), correction, sums);
            }
            epilogue.finish_sums(inputs, at, StridedRows { data: sums, stride }, output);
        }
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
        let mut buffers = SumBuffers {
            sums: take(&mut scratch, self.sums_bytes()),
            row_sums: take(&mut scratch, self.row_sums_bytes()),
        };
        let group_channels = self.weights.layout.group_columns;
        let group_bytes = group_channels * self.output_size;
        let row_bytes = output.columns();

        let mut done = 0;
        while done < output.rows() {
            let block = self.patches.block_at(inputs, at.pixel + done, output.rows() - done, patch_scratch);
            let rows = done..done + block.pixels;
            // `output` is whole groups, or a part of the only one.
            for offset in (0..row_bytes).step_by(group_bytes) {
                let at = at.plus_pixels(done).plus_channels(offset / self.output_size);
                let group_start = at.channel / group_channels * self.patches.group_pitch();
                let patches = Lhs { data: &block.lhs.data[group_start..], ..block.lhs };
                let target = output.block(rows.clone(), offset..row_bytes.min(offset + group_bytes));
                self.run_group(inputs, &patches, at, target, &mut buffers);
            }
            self.epilogue.activate(output.block(rows, 0..row_bytes));
            done += block.pixels;
        }
    }

    fn scratch_bytes(&self) -> usize {
        total_bytes([self.patches.scratch_bytes(), self.sums_bytes(), self.row_sums_bytes()])
    }

    fn estimate(&self, cpu: &CpuModel) -> WorkEstimate {
        let geometry = &self.geometry;
        let layout = &self.weights.layout;
        let operand_size = layout.format.operand().size();
        // The padding in the panels is multiplied too.
        let multiply_adds = geometry.output_pixels() * layout.total_bytes() / operand_size;
        let result_vectors = geometry.output_pixels() * geometry.output_channels.div_ceil(cpu.isa.lanes());
        let input_bytes = geometry.input_pixels() * geometry.input_channels * operand_size;
        let copied_bytes = if self.patches.scratch_bytes() > 0 { input_bytes } else { 0 };
        WorkEstimate {
            granule: BlockSize {
                pixels: self.patches.granule_pixels(),
                channels: if geometry.groups == 1 { layout.panel_width } else { layout.group_columns },
            },
            cycles: multiply_adds / layout.format.rate() + EPILOGUE_CYCLES * result_vectors,
            weight_cycles: layout.total_bytes() / cpu.shared_cache_bytes_per_cycle,
            input_cycles: input_bytes / cpu.peer_bytes_per_cycle,
            recopy_cycles: copied_bytes / cpu.shared_cache_bytes_per_cycle,
        }
    }

    fn record(&self) -> Record {
        let layout = &self.weights.layout;
        let name = if self.geometry.is_pointwise() { "gemm" } else { "implicit gemm" };
        stage::record(format!("{name}, panels of {}", layout.panel_width), layout.format)
    }
}
