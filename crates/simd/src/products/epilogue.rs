//! The constants that turn a product's sums into its results: bias, zero points, scales, residual and activation.
//!
//! # Zero points
//!
//! With activations `a` and weights `w`, whose zero points are `za` and `zw`, a quantized product needs
//!
//! ```text
//! bias + Σ (a - za)(w - zw)  =  [bias - za Σ (w - zw)]  +  Σ a (w - zw)
//!                               known when the plan is made    what the kernels sum
//! ```
//!
//! So `za` costs nothing in a run: it is folded into the bias, in `terms.rs`, and padding is filled with it, so that padded
//! taps cancel too. `zw` is subtracted from the weights as they are packed. Where the difference does not fit a byte,
//! a correction remains: see [`WeightZeroPoints`](super::weights::WeightZeroPoints). Sums wrap around in `i32`, which
//! does no harm to a total that fits.

use std::sync::Arc;

use inferrite_core::backend::Context;
use inferrite_core::quantized::QuantParams;
use inferrite_core::{Error, ErrorKind, Result};
use inferrite_kernels::halves::{HalfFunction, HalfKernels};
use inferrite_kernels::product::{
    self, ByteRange, Clamp, DequantizeColumns, FloatEpilogue, OperandType, QuantizedResidual, Requantize,
    StridedRows,
};
use inferrite_kernels::unary::{Function, map_in_place};
use inferrite_kernels::{Isa, MatMut, convert, table};

use super::arithmetic::Arithmetic;
use super::fused::{Activation, FusedProduct, QuantizedAdd};
use super::stage::{OutputIndex, StageInputs};
use super::steps::Steps;
use super::terms::ChannelTerms;
use super::weights::WeightSums;

/// A [`FusedProduct`]'s epilogue, in the form that the kernels take.
pub(super) struct Epilogue {
    pub isa: Isa,
    channels: usize,
    /// The bytes of a result.
    result_size: usize,
    pub terms: Arc<ChannelTerms>,
    pub results: Results,
    /// The bounds of float results. Those of bytes are in their [`ByteRange`].
    pub clamp: Option<Clamp>,
    last_pass: LastPass,
}

/// An [`Activation`] that is ready to run.
enum LastPass {
    None,
    Table(Box<[u8; 256]>),
    Steps(Steps),
}

/// What the sums become.
pub(super) enum Results {
    /// Float sums are the results.
    Floats,
    /// `f16` sums are the results.
    Halves,
    /// `i32` sums are the results.
    Integers,
    /// `i32` sums are requantized.
    Bytes {
        range: ByteRange,
        /// The residual's scale and zero point. Its `rows` are empty, and are filled in for each block of a run.
        residual: Option<QuantizedResidual<'static>>,
    },
    /// `i32` sums become floats.
    Dequantized,
}

impl Epilogue {
    /// `operand` is the type in which the input is multiplied.
    pub fn new(
        isa: Isa,
        product: &FusedProduct<'_>,
        operand: OperandType,
        weight_sums: &WeightSums,
        context: &Context<'_>,
    ) -> Result<Self> {
        let channels = product.geometry.output_channels;
        let (results, clamp) = match product.arithmetic {
            Arithmetic::Float => (Results::Floats, product.clamp),
            Arithmetic::Half => (Results::Halves, product.clamp),
            Arithmetic::Dynamic { .. } => (Results::Dequantized, product.clamp),
            Arithmetic::IntegerSums { .. } => (Results::Integers, None),
            Arithmetic::Requantize { output, .. } => {
                let residual = product.quantized_add.map(|add| residual_without_rows(&add, channels));
                (Results::Bytes { range: byte_range(&output, product.clamp), residual }, None)
            }
            Arithmetic::Int16 => {
                return Err(Error::new(
                    ErrorKind::Internal,
                    "a 16-bit product was not split into 8-bit ones",
                ));
            }
        };
        Ok(Self {
            isa,
            channels,
            result_size: product.arithmetic.output_size(),
            terms: ChannelTerms::shared(product, operand, weight_sums, context)?,
            results,
            clamp,
            last_pass: match &product.activation {
                None => LastPass::None,
                Some(Activation::Table(table)) => LastPass::Table(table.clone()),
                Some(Activation::Float(steps)) => LastPass::Steps(Steps::new(isa, steps, channels)?),
            },
        })
    }

    /// The bias, residual and clamp of `f32` results from `at` on.
    #[inline]
    pub fn for_floats<'a>(&'a self, inputs: &StageInputs<'a>, at: OutputIndex) -> FloatEpilogue<'a> {
        let bias = Some(&self.terms.float_bias[at.channel..]);
        FloatEpilogue { bias, residual: self.residual_rows(inputs, at), clamp: self.clamp }
    }

    /// The requantization of the channels from `first_channel` on, if results are bytes.
    pub fn requantize(&self, first_channel: usize) -> Option<Requantize<'_>> {
        let Results::Bytes { range, .. } = self.results else { return None };
        let ChannelTerms { ref multipliers, scaled_sums_are_small, .. } = *self.terms;
        Some(Requantize { multipliers: &multipliers[first_channel..], range, scaled_sums_are_small })
    }

    /// The residual from `at` on, if there is one and results are bytes.
    pub fn quantized_residual<'a>(
        &self,
        inputs: &StageInputs<'a>,
        at: OutputIndex,
    ) -> Option<QuantizedResidual<'a>> {
        let Results::Bytes { residual: Some(residual), .. } = self.results else { return None };
        Some(QuantizedResidual { rows: self.residual_rows(inputs, at)?, ..residual })
    }

    /// The residual from `at` on, if there is one. `T` is the results' type, or a word of two `f16`.
    pub fn residual_rows<'a, T: bytemuck::Pod>(
        &self,
        inputs: &StageInputs<'a>,
        at: OutputIndex,
    ) -> Option<StridedRows<'a, T>> {
        let start = (at.pixel * self.channels + at.channel) * self.result_size;
        let stride = self.channels * self.result_size / size_of::<T>();
        Some(StridedRows { data: bytemuck::cast_slice(&inputs.residual?[start..]), stride })
    }

    /// Turns integer sums in memory into the 32-bit results from `at` on.
    pub fn finish_sums(
        &self,
        inputs: &StageInputs<'_>,
        at: OutputIndex,
        sums: StridedRows<'_, i32>,
        output: MatMut<'_, u8>,
    ) {
        if let Results::Dequantized = self.results {
            let columns = DequantizeColumns {
                weight_sums: &self.terms.weight_sums[at.channel..],
                scales: &self.terms.multipliers[at.channel..],
            };
            let rows = inputs.dynamic_params(at.pixel);
            product::dequantize_sums(
                self.isa,
                sums,
                rows,
                columns,
                &self.for_floats(inputs, at),
                output.cast(),
            );
        } else {
            let mut output = output.cast::<i32>();
            for r in 0..output.rows() {
                let row = output.row(r);
                row.copy_from_slice(&sums.data[r * sums.stride..][..row.len()]);
            }
        }
    }

    /// Adds the residual to float results in memory and clamps them, for kernels that do not do so in registers.
    pub fn add_residual_and_clamp(
        &self,
        inputs: &StageInputs<'_>,
        at: OutputIndex,
        mut output: MatMut<'_, f32>,
    ) {
        if let Some(residual) = self.residual_rows(inputs, at) {
            product::add_rows(self.isa, residual, output.reborrow());
        }
        if let Some(clamp) = self.clamp {
            product::clamp(self.isa, clamp, output);
        }
    }

    /// Applies what comes last, to results from `first_channel` on that are still in the cache.
    #[inline]
    pub fn activate(&self, first_channel: usize, mut output: MatMut<'_, u8>) {
        match &self.last_pass {
            LastPass::Table(table) => output.for_each_run(|run| table::lookup_in_place(self.isa, table, run)),
            // Only functions are absorbed after results of `f16`.
            LastPass::Steps(steps) if matches!(self.results, Results::Halves) => {
                output.cast().for_each_run(|run| {
                    steps.functions().for_each(|function| map_halves(self.isa, function, run))
                })
            }
            LastPass::Steps(steps) => steps.apply(first_channel, output.cast()),
            LastPass::None => {}
        }
    }
}

/// Applies a function to `f16` results, in `f32` unless it has a kernel for `f16`.
fn map_halves(isa: Isa, function: Function, halves: &mut [u16]) {
    if let (Function::HardSwish, Some(kernels)) = (function, HalfKernels::new(isa)) {
        return kernels.map_in_place(HalfFunction::HardSwish, halves);
    }
    let mut widened = [0.0; 256];
    for part in halves.chunks_mut(widened.len()) {
        let widened = &mut widened[..part.len()];
        convert::f16_to_f32(isa, part, widened);
        map_in_place(isa, function, widened);
        convert::f32_to_f16(isa, widened, part);
    }
}

fn residual_without_rows(add: &QuantizedAdd, channels: usize) -> QuantizedResidual<'static> {
    QuantizedResidual {
        rows: StridedRows { data: &[], stride: channels },
        signed: add.residual.signed,
        zero_point: add.residual.zero_point,
        product_factor: add.product_scale / add.output.scale,
        residual_factor: add.residual.scale / add.output.scale,
        sum_range: byte_range(&add.output, add.clamp),
    }
}

/// The stored values of an 8-bit tensor whose real values lie within some bounds.
pub(super) fn byte_range(params: &QuantParams, clamp: Option<Clamp>) -> ByteRange {
    let Clamp { min, max } = clamp.unwrap_or(Clamp::UNBOUNDED);
    ByteRange {
        zero_point: params.zero_point,
        min: params.quantize(min) as i32,
        max: params.quantize(max) as i32,
    }
}
