//! Depthwise transposed convolutions, such as learned or bilinear upsampling. Each partial sum would be a single
//! product, so each output pixel multiplies its own inputs instead.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::backend::{Buffers, Executor, Prepared, Workload};
use inferrite_core::{Result, TensorInfo};
use inferrite_kernels::Isa;
use inferrite_kernels::product::{PixelTaps, ProductFormat, TapInput, TapSteps, Word};

use super::axis::Contributions;
use super::parts::conversion;
use super::{Axes, LinePart, OutputParts, TransposedProduct};
use crate::products::arithmetic::Arithmetic;
use crate::products::conversion::Conversion;
use crate::products::depthwise::{tap_input, weights_by_tap};
use crate::products::scratch::{take, total_bytes};
use crate::products::stage;

struct TransposedDepthwise {
    isa: Isa,
    axes: Axes,
    arithmetic: Arithmetic,
    filter: TensorInfo,
    conversion: Conversion,
    parts: OutputParts,
}

pub(super) fn applies(layer: &TransposedProduct<'_>) -> bool {
    let product = &layer.product;
    let suits_arithmetic = match product.arithmetic {
        Arithmetic::Float => true,
        Arithmetic::IntegerSums { .. } | Arithmetic::Requantize { .. } => {
            product.columns_per_channel <= PixelTaps::MAX_BYTE_TAPS
        }
        _ => false,
    };
    let keeps_channels = product.geometry.is_depthwise() && layer.channels() == product.geometry.groups;
    keeps_channels && suits_arithmetic && product.input.info.elements() > 0
}

pub(super) fn create(isa: Isa, layer: &TransposedProduct<'_>, parts: OutputParts) -> Prepared {
    let product = &layer.product;
    let reads = [product.input, product.weights].into_iter().chain(product.bias).map(|operand| operand.id);
    let workload = TransposedDepthwise {
        isa,
        axes: layer.axes(),
        arithmetic: product.arithmetic,
        filter: product.weights.info.clone(),
        conversion: conversion(isa, layer),
        parts,
    };
    let scratch_bytes = total_bytes(workload.buffer_bytes()) + workload.parts.split.scratch_bytes();
    let record = stage::record("depthwise, pixel by pixel".into(), ProductFormat::f32(isa));
    stage::prepared(workload, reads.collect(), scratch_bytes, record)
}

impl TransposedDepthwise {
    /// The sizes of the weights and the bias, as the kernel takes them.
    fn buffer_bytes(&self) -> [usize; 2] {
        [self.filter.elements(), self.parts.channels].map(|words| words * size_of::<Word>())
    }

    /// Writes the sums of a part of a line.
    fn sum(&self, input: TapInput<'_>, weights: &[f32], bias: &[Word], part: &LinePart, sums: &mut [Word]) {
        let Axes { z, y, x } = &self.axes;
        let channels = self.parts.channels;
        let plane = part.line / y.output;
        let (along_z, along_y) = (z.contributions(plane % z.output), y.contributions(part.line % y.output));
        let input_line = (plane / z.output * z.input + along_z.first.input) * y.input + along_y.first.input;
        let filter_row = along_z.first.tap * y.kernel + along_y.first.tap;
        let steps = |along: Contributions, inputs_apart: usize, taps_apart: usize| TapSteps {
            count: along.count,
            input: along.step.input * inputs_apart * channels,
            weights: -(along.step.tap * taps_apart * channels).cast_signed(),
        };
        let outer =
            [steps(along_z, y.input * x.input, y.kernel * x.kernel), steps(along_y, x.input, x.kernel)];

        let interior = x.interior();
        for mut column in part.columns.clone().take(x.stride) {
            while column < part.columns.end {
                let end =
                    if interior.contains(&column) { interior.end.min(part.columns.end) } else { column + 1 };
                let along_x = x.contributions(column);
                let taps = PixelTaps {
                    pixels: (end - column).div_ceil(x.stride),
                    channels,
                    first_input: (input_line * x.input + along_x.first.input) * channels,
                    first_weight: (filter_row * x.kernel + along_x.first.tap) * channels,
                    axes: [outer[0], outer[1], steps(along_x, 1, 1)],
                    input_step: channels,
                    output_step: x.stride.saturating_mul(channels),
                };
                taps.sum(
                    self.isa,
                    input,
                    weights,
                    bias,
                    &mut sums[(column - part.columns.start) * channels..],
                );
                column += taps.pixels * x.stride;
            }
        }
    }
}

impl Workload for TransposedDepthwise {
    fn run(&self, buffers: Buffers<'_, '_>, executor: &dyn Executor) -> Result<()> {
        let Buffers { inputs, outputs, mut scratch } = buffers;
        let [weight_bytes, bias_bytes] = self.buffer_bytes();
        let weights = take(&mut scratch, weight_bytes);
        weights_by_tap(self.isa, &self.filter, inputs[1], weights);
        // The bits of floats pass through unchanged, and those of 0.0 are 0.
        let bias = take(&mut scratch, bias_bytes);
        self.conversion.copy_integer_bias(inputs.get(2).copied(), 0, bias);

        let (input, bias) = (tap_input(&self.arithmetic, inputs[0]), cast_slice(bias));
        self.parts.for_each(outputs[0], scratch, executor, |part, pixels, mut scratch, _| {
            if !matches!(self.arithmetic, Arithmetic::Requantize { .. }) {
                return self.sum(input, weights, bias, part, cast_slice_mut(pixels));
            }
            let sums = take(&mut scratch, self.parts.sums_bytes);
            self.sum(input, weights, bias, part, sums);
            self.parts.store(&self.conversion, cast_slice(sums), part, pixels);
        });
        Ok(())
    }
}
