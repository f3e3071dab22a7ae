//! The depthwise stage for weights that a run computes, as in a tracker's correlation of two feature maps.

use bytemuck::{cast_slice, cast_slice_mut};
use inferrite_core::TensorInfo;
use inferrite_core::backend::{Executor, Record};
use inferrite_kernels::product::{
    DepthwiseOutput, DequantizeColumns, FloatEpilogue, StridedRows, Word, dequantize_sums,
};
use inferrite_kernels::{Isa, MatMut};

use super::lines::Lines;
use super::weights::{FilterLayout, extreme_weights};
use crate::cpu::CpuModel;
use crate::products::arithmetic::{Arithmetic, InputEncoding};
use crate::products::conversion::{Conversion, centering};
use crate::products::partition::WorkEstimate;
use crate::products::product::Product;
use crate::products::stage::{OutputIndex, Stage, StageInputs};

pub(in crate::products) struct ComputedDepthwise {
    lines: Lines,
    arithmetic: Arithmetic,
    filter: TensorInfo,
    conversion: Conversion,
}

/// The parts of what [`Stage::prepare`] writes, as words or as their number.
struct Parts<T> {
    packed: T,
    /// What each channel's sums start from: an `f32`, or an `i32` less the share of the input's zero point.
    bias: T,
    /// For integers, the sum of each channel's weights.
    weight_sums: T,
    /// For integers, the weights less their zero points. For floats, one word that is 1 if all are finite.
    examined: T,
}

impl ComputedDepthwise {
    pub fn new(isa: Isa, product: &Product<'_>) -> Self {
        let Product { geometry, arithmetic, weights, .. } = *product;
        let mut layout = FilterLayout::new(isa, &geometry, &arithmetic);
        if weights.info.is_quantized() {
            layout = layout.holding(extreme_weights(weights.info));
        }
        Self {
            lines: Lines::new(geometry, &arithmetic, layout, true),
            arithmetic,
            filter: weights.info.clone(),
            conversion: Conversion::new(isa, product),
        }
    }

    fn part_lens(&self) -> Parts<usize> {
        let channels = self.lines.geometry.output_channels;
        let examined = if self.filter.is_quantized() { self.filter.elements() } else { 1 };
        Parts {
            packed: self.lines.layout.kernel.packed_len(),
            bias: channels,
            weight_sums: channels,
            examined,
        }
    }

    /// Cuts the prepared words into their parts.
    fn parts<T>(&self, words: T, split_at: impl Fn(T, usize) -> (T, T)) -> Parts<T> {
        let lens = self.part_lens();
        let (packed, rest) = split_at(words, lens.packed);
        let (bias, rest) = split_at(rest, lens.bias);
        let (weight_sums, examined) = split_at(rest, lens.weight_sums);
        Parts { packed, bias, weight_sums, examined }
    }
}

impl Stage for ComputedDepthwise {
    fn prepared_bytes(&self) -> usize {
        let Parts { packed, bias, weight_sums, examined } = self.part_lens();
        (packed + bias + weight_sums + examined) * size_of::<Word>()
    }

    fn prepare(&self, inputs: &StageInputs<'_>, prepared: &mut [u8], _: &dyn Executor) {
        let Lines { geometry, layout, .. } = &self.lines;
        let Parts { packed, bias, weight_sums, examined } =
            self.parts(cast_slice_mut(prepared), <[Word]>::split_at_mut);
        let (stored, bias): (_, &mut [i32]) = (inputs.computed.weights, cast_slice_mut(bias));
        packed.fill(0);
        // The bits of floats pass through unchanged. A dynamic product adds its bias to the dequantized sums.
        self.conversion.copy_integer_bias(inputs.computed.bias.filter(|_| inputs.dynamic.is_none()), 0, bias);
        if !self.filter.is_quantized() {
            examined[0] = layout.pack_floats(geometry, stored, packed).into();
            return;
        }
        let centered: &mut [i32] = cast_slice_mut(examined);
        let zero_point = InputEncoding::new(&self.arithmetic, layout.kernel.format.operand()).zero_point;
        let channels = stored.chunks_exact(geometry.taps()).zip(centered.chunks_exact_mut(geometry.taps()));
        for (channel, (stored, centered)) in channels.enumerate() {
            let center = centering(&self.filter, channel);
            centered.iter_mut().zip(stored).for_each(|(to, &byte)| *to = center(byte));
            let sum = centered.iter().fold(0, |sum: i32, &weight| sum.wrapping_add(weight));
            weight_sums[channel] = sum.cast_unsigned();
            bias[channel] = bias[channel].wrapping_sub(sum.wrapping_mul(zero_point));
        }
        layout.pack_integers(geometry, centered, packed);
    }

    fn run(&self, inputs: &StageInputs<'_>, at: OutputIndex, output: MatMut<'_, u8>, scratch: &mut [u8]) {
        let Lines { geometry, layout, .. } = &self.lines;
        let channels = geometry.output_channels;
        let parts = self.parts(cast_slice(inputs.computed.prepared), <[Word]>::split_at);
        let reads_in_place = Lines::can_read_in_place(geometry, layout) && parts.examined[0] == 1;
        self.lines.for_each_run((inputs, reads_in_place), at, output, scratch, |run, input, target, sums| {
            let run_kernel = |output: DepthwiseOutput<'_>| layout.kernel.run(input, parts.packed, output);
            let bias = cast_slice(parts.bias);
            if self.arithmetic == Arithmetic::Float {
                let bias = cast_slice(parts.bias);
                run_kernel(DepthwiseOutput::Floats { pixels: cast_slice_mut(target), bias, clamp: None });
            } else if let Some(requantize) = self.conversion.requantize(0) {
                run_kernel(DepthwiseOutput::Bytes { pixels: target, bias, requantize });
            } else if inputs.dynamic.is_none() {
                run_kernel(DepthwiseOutput::Integers { pixels: cast_slice_mut(target), bias });
            } else {
                run_kernel(DepthwiseOutput::Integers { pixels: &mut sums[..run.len * channels], bias });
                dequantize_sums(
                    layout.kernel.format.isa(),
                    StridedRows { data: sums, stride: channels },
                    inputs.dynamic_params(run.first_pixel),
                    DequantizeColumns {
                        weight_sums: cast_slice(parts.weight_sums),
                        scales: &self.conversion.multipliers,
                    },
                    &FloatEpilogue { bias: inputs.computed.bias.map(cast_slice), ..FloatEpilogue::default() },
                    MatMut::new(cast_slice_mut(target), run.len, channels),
                );
            }
        });
    }

    fn scratch_bytes(&self) -> usize {
        self.lines.scratch_bytes()
    }

    fn estimate(&self, _: &CpuModel) -> WorkEstimate {
        self.lines.estimate()
    }

    fn record(&self) -> Record {
        Record { algorithm: "depthwise, packing the filter".into(), ..self.lines.record() }
    }
}
