//! Depthwise convolution, with `depthwise.cl`. Its sums are too short for the tiles of a matrix product.

use inferrite_core::{Constant, DataType, Layer, Result};

use super::arithmetic::record_float_arithmetic;
use super::problem::{OperandRows, ProductKind};
use super::{ProductChain, QuantBuffers};
use crate::DeviceKind;
use crate::codegen::{Kernel, KernelSequence, TypedBuffer, files, stored_type};
use crate::layers::width_dividing;
use crate::layers::window::ImageWindow;

/// Beyond this many taps, unrolled code outgrows the registers.
const MAX_UNROLLED_TAPS: usize = 49;

/// The most products that are added up in `f16`, where that is permitted. Larger windows are summed in `f32`.
const MAX_HALF_TAPS: usize = 9;

/// The block of output pixels that one work-item makes. Neighbours in a block share most of their loads.
#[derive(Clone, Copy, Debug)]
struct DepthwiseVariant {
    rows: usize,
    columns: usize,
    /// Whether the window is fixed at compile time. Otherwise the kernel loops over it, for a single pixel.
    is_unrolled: bool,
}

impl DepthwiseVariant {
    const LOOPED: Self = Self { rows: 1, columns: 1, is_unrolled: false };

    const fn unrolled(rows: usize, columns: usize) -> Self {
        Self { rows, columns, is_unrolled: true }
    }
}

/// What every variant of a depthwise convolution works on.
struct DepthwiseOperands {
    window: ImageWindow,
    input: TypedBuffer,
    /// As `[tap][channel]`.
    weights: TypedBuffer,
    quant_buffers: QuantBuffers,
    /// The output channels that one work-item makes.
    width: usize,
}

impl<'a> ProductChain<'a> {
    /// The window and the filter, if this is a convolution of each channel alone with a constant filter.
    pub(super) fn as_depthwise(self) -> Option<(ImageWindow, &'a Constant)> {
        let Layer::Conv(conv) = self.chain.head.layer else { return None };
        let channels_per_group = self.problem.input.len;
        if conv.groups <= 1 || channels_per_group != 1 {
            return None;
        }
        let input = self.chain.input().info;
        let window =
            ImageWindow::new(input, conv.window_axes(input.shape(), self.weights().info.shape())).ok()?;
        Some((window, self.weights().constant?))
    }

    pub(super) fn depthwise(self, window: ImageWindow, filter: &Constant) -> Result<KernelSequence> {
        let problem = self.problem;
        let input_channels = problem.groups;
        let mut packing = KernelSequence::unnamed(problem.term_type());
        if problem.kind == ProductKind::Float {
            record_float_arithmetic(&mut packing.record, self.sums_window_in_halves());
        }
        let mut quant_buffers = QuantBuffers::default();
        // A row is a whole pixel here. The width divides it, so the input is copied only if it has to be
        // quantized.
        let pixels =
            OperandRows { rows: problem.input.rows / input_channels, len: input_channels, ..problem.input };
        let input =
            self.packed_input(&mut packing, pixels, width_dividing(input_channels, 4), &mut quant_buffers)?;
        let weight_type =
            if problem.kind == ProductKind::Float { problem.term_type() } else { DataType::I16 };
        let operands = DepthwiseOperands {
            window,
            input: TypedBuffer::new(input, problem.term_type()),
            weights: TypedBuffer::new(self.weights_by_tap(filter)?, weight_type),
            quant_buffers,
            width: width_dividing(problem.groups * problem.columns, 4),
        };
        self.fastest_of(&self.depthwise_variants(&operands), |variant| {
            let mut sequence = packing.clone().then(self.depthwise_kernel(variant, &operands)?);
            sequence.record.algorithm = format!("depthwise {}x{}", variant.rows, variant.columns).into();
            Ok(sequence)
        })
    }

    fn sums_window_in_halves(self) -> bool {
        self.multiplies_halves() && self.problem.taps <= MAX_HALF_TAPS
    }

    fn depthwise_kernel(self, variant: DepthwiseVariant, operands: &DepthwiseOperands) -> Result<Kernel> {
        let &DepthwiseOperands { window, width, .. } = operands;
        // Each input channel is a group, whose columns are the output channels that read it.
        let depth_multiplier = self.problem.columns;
        let channel_vectors = self.problem.groups * depth_multiplier / width;
        let blocks_down = window.vertical.output.div_ceil(variant.rows);
        let blocks_across = window.horizontal.output.div_ceil(variant.columns);
        let images = self.chain.output().shape()[0];
        let work_items = images * blocks_down * blocks_across * channel_vectors;

        let mut kernel =
            Kernel::with_work_items("depthwise", files::DEPTHWISE, self.chain.device(), work_items);
        kernel.define_flag("UNROLLED", variant.is_unrolled);
        kernel.define("BLOCK_Y", variant.rows).define("BLOCK_X", variant.columns);
        kernel
            .define_flag("HAS_MULTIPLIER", depth_multiplier > 1)
            .pass_divisor("multiplier", depth_multiplier);
        kernel.pass_numbers("x", &operands.input, width).pass_numbers("w", &operands.weights, width);
        for (name, tensor) in [("X_LANES", &operands.input), ("W_LANES", &operands.weights)] {
            let stored = stored_type(tensor.element.dtype);
            kernel.define(name, if width == 1 { stored.to_owned() } else { format!("{stored}{width}") });
        }
        kernel.define_flag("HALF_ARITHMETIC", self.sums_window_in_halves());
        kernel.pass_divisor("channels", channel_vectors).pass_int("x_pitch", self.problem.groups);
        for ((letter, axis), blocks) in window.lettered().into_iter().zip([blocks_down, blocks_across]) {
            kernel.pass_int(&format!("inputs_{letter}"), axis.input);
            kernel.pass_int(&format!("outputs_{letter}"), axis.output);
            kernel.pass_int(&format!("before_{letter}"), axis.pad_before);
            kernel.pass_divisor(&format!("blocks_{letter}"), blocks);
            for (stem, value) in [("taps", axis.kernel), ("stride", axis.stride), ("dilation", axis.dilation)]
            {
                let name = format!("{stem}_{letter}");
                if variant.is_unrolled {
                    kernel.define(&name, value);
                } else {
                    kernel.pass_int(&name, value);
                }
            }
        }
        if self.problem.kind != ProductKind::Float {
            self.define_zero_point(&mut kernel, &operands.quant_buffers);
        }
        self.add_epilogue(&mut kernel, width, &operands.quant_buffers)?;
        Ok(kernel)
    }

    /// The variants that can run. The largest block that suits the device comes first.
    fn depthwise_variants(self, operands: &DepthwiseOperands) -> Vec<DepthwiseVariant> {
        // The unrolled kernel loads every pixel under a block's windows, so they must leave no gaps.
        let is_dense =
            operands.window.both_axes(|axis| axis.dilation == 1 && axis.stride <= axis.kernel.min(2));
        if !is_dense || self.problem.taps > MAX_UNROLLED_TAPS {
            return vec![DepthwiseVariant::LOOPED];
        }
        let mut variants = vec![
            DepthwiseVariant::unrolled(4, 2),
            DepthwiseVariant::unrolled(2, 2),
            DepthwiseVariant::unrolled(1, 1),
            DepthwiseVariant::LOOPED,
        ];
        // Those that suit the device move to the front. The sort is stable, so they stay in order of size.
        variants.sort_by_key(|&variant| !self.suits_device(variant, operands));
        variants
    }

    fn suits_device(self, variant: DepthwiseVariant, operands: &DepthwiseOperands) -> bool {
        /// The work-items that keep one compute unit busy.
        const ITEMS_PER_UNIT: usize = 512;
        // The most pixels times taps that fit in a work-item's registers.
        const MAX_PRODUCTS_ON_NVIDIA: usize = 100;
        const MAX_PRODUCTS_ELSEWHERE: usize = 36;

        let device = self.chain.device();
        if !variant.is_unrolled {
            return true;
        }
        // On a CPU, unrolling costs more time to compile than it saves.
        if device.kind == DeviceKind::Cpu {
            return false;
        }
        let pixels = variant.rows * variant.columns;
        let work_items = self.chain.output().elements() / operands.width / pixels;
        let fills_device = pixels == 1 || work_items >= device.compute_units * ITEMS_PER_UNIT;
        let fits_image = variant.rows <= operands.window.vertical.output;
        let max_products =
            if device.compute_capability > 0 { MAX_PRODUCTS_ON_NVIDIA } else { MAX_PRODUCTS_ELSEWHERE };
        fills_device && fits_image && pixels * self.problem.taps <= max_products
    }
}
