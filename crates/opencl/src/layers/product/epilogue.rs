//! The start of a product's epilogue: from a kernel's sum, `result`, to the layer's output.
//!
//! | [`ProductKind`] | The output |
//! |---|---|
//! | `Float` | `sum + bias` |
//! | `Quantized` | `round((sum + bias) * multiplier) + zero point`, or the `i32` itself for a plain output |
//! | `DynamicallyQuantized` | `sum * input scale * weight scale + bias` |
//!
//! A quantized sum is `Σ (x − x₀)(w − w₀)`, where `x₀` and `w₀` are the zero points. `depthwise.cl` computes just
//! that. `gemm.cl` multiplies the input's bytes as they are, and gives `Σ x (w − w₀)`. So its epilogue subtracts
//! `x₀ Σ (w − w₀)`, whose second factor the host has [added up](ProductChain::weight_sums) for each channel.

use inferrite_core::quantized::{QuantParams, product_multiplier};
use inferrite_core::{DataType, Result};

use super::problem::ProductKind;
use super::{ProductChain, QuantBuffers};
use crate::codegen::{
    AccessPattern, BufferRef, Epilogue, Kernel, QuantExpressions, TypedBuffer, stored_type,
};

impl ProductChain<'_> {
    /// The type of a kernel's sums. Integer ones are unsigned, because only unsigned arithmetic wraps in C.
    pub(super) fn sum_type(self) -> DataType {
        if self.problem.kind == ProductKind::Float { DataType::F32 } else { DataType::U32 }
    }

    /// Gives a kernel the epilogue that takes `width` of its sums at a time to the workload's output.
    pub(super) fn add_epilogue(
        self,
        kernel: &mut Kernel,
        width: usize,
        quant_buffers: &QuantBuffers,
    ) -> Result<()> {
        let mut epilogue = Epilogue::new(kernel, width, stored_type(self.sum_type()));
        if let Some(input) = QuantParams::of(self.chain.input().info) {
            let stored = self.requantize(&mut epilogue, &input, quant_buffers);
            return self.chain.finish_with_stored(epilogue, &stored);
        }
        let mut number = match &quant_buffers.dynamic_params {
            Some(params) => self.dequantize(&mut epilogue, params, quant_buffers),
            None => "(float)result".to_owned(),
        };
        if let Some(bias) = self.chain.head.optional(2) {
            number =
                format!("{number} + {}", epilogue.read_number("bias", bias, self.chain.output().shape()));
        }
        self.chain.finish_with_number(epilogue, &number)
    }

    /// The stored output of a product with a quantized input.
    fn requantize(
        self,
        epilogue: &mut Epilogue<'_>,
        input: &QuantParams,
        quant_buffers: &QuantBuffers,
    ) -> String {
        let zero_point = epilogue.pass_int("zero_point", input.zero_point);
        let mut sum = self.centered_sum(epilogue, &zero_point, quant_buffers);
        if let Some(bias) = self.chain.head.optional(2) {
            let bias = epilogue.read("bias", &TypedBuffer::input(bias), &self.per_channel());
            sum = format!("{sum} + (uint){bias}");
        }
        let sum = epilogue.assign("int", &format!("as_int({sum})"));

        let Some(output) = QuantParams::of(self.chain.output()) else { return sum };
        let multiplier = self.per_weight_scale(epilogue, "multiplier", |weight_scale| {
            product_multiplier(input.scale, weight_scale, output.scale)
        });
        let scaled = format!("(float){sum} * {multiplier}");
        epilogue.round_to_quantized(&scaled, output.zero_point, self.chain.output().dtype())
    }

    /// The number that a sum stands for, where the input was quantized at run time with these `params`.
    fn dequantize(
        self,
        epilogue: &mut Epilogue<'_>,
        params: &BufferRef,
        quant_buffers: &QuantBuffers,
    ) -> String {
        // The lanes are channels of one pixel or columns of one row, so they come from the same part of the input.
        let of_part = AccessPattern::broadcast(&self.problem.dynamic_ranges, self.chain.output().shape());
        let QuantExpressions { scale: input_scale, zero_point } =
            epilogue.read_quant_params(params, &of_part);
        let sum = self.centered_sum(epilogue, &zero_point, quant_buffers);
        let weight_scale = self.per_weight_scale(epilogue, "weight_scale", |scale| scale);
        format!("(float)as_int({sum}) * ({input_scale} * {weight_scale})")
    }

    /// `result`, less what the input's zero point added to it, unless the kernel has subtracted that itself.
    fn centered_sum(
        self,
        epilogue: &mut Epilogue<'_>,
        zero_point: &str,
        quant_buffers: &QuantBuffers,
    ) -> String {
        let Some(weight_sums) = &quant_buffers.weight_sums else { return "result".to_owned() };
        let of_channel = AccessPattern::broadcast(&self.problem.weight_channels, self.chain.output().shape());
        let weight_sum =
            epilogue.read("weight_sum", &TypedBuffer::new(weight_sums.clone(), DataType::U32), &of_channel);
        format!("result - (uint){zero_point} * {weight_sum}")
    }

    /// A function of the weights' scale: an argument if there is one scale, and a table if each channel has its
    /// own.
    fn per_weight_scale(
        self,
        epilogue: &mut Epilogue<'_>,
        stem: &str,
        function: impl Fn(f32) -> f32,
    ) -> String {
        let scales = self.weights().info.quantization().map_or(&[1.0][..], |weights| weights.scales());
        let values: Vec<f32> = scales.iter().copied().map(function).collect();
        match values[..] {
            [only] => epilogue.pass_float(stem, only),
            _ => epilogue.read(stem, &TypedBuffer::table(&values), &self.per_channel()),
        }
    }

    /// Reads a vector with an element for each output channel.
    fn per_channel(self) -> AccessPattern {
        let shape = self.chain.output().shape();
        AccessPattern::along(shape.rank() - 1, shape)
    }
}
