use inferrite_core::{Constant, DataType, Layer, Result};

use super::problem::{Rows, Terms};
use super::{Corrections, Product};
use crate::DeviceKind;
use crate::codegen::{Kernel, Recipe, Source};
use crate::layers::window::Sweeps;

/// The output pixels that a work-item makes, with the window fixed at compile time; `None` for one, with loops.
type Block = Option<[usize; 2]>;

/// Beyond this many taps, unrolled code outgrows the registers.
const MOST_UNROLLED_TAPS: usize = 49;

impl<'a> Product<'a> {
    /// The window and the filter, if this is a convolution of each channel alone with a constant filter.
    pub(super) fn depthwise_window(self) -> Option<(Sweeps, &'a Constant)> {
        let (x, filter) = (self.job.x().info, self.job.head.input(1));
        match self.job.head.layer {
            Layer::Conv(conv) if conv.groups > 1 && self.problem.x.len == 1 => Some((
                Sweeps::new(x, conv.window_axes(x.shape(), filter.info.shape())).ok()?,
                filter.constant?,
            )),
            _ => None,
        }
    }

    pub(super) fn depthwise(self, sweeps: Sweeps, filter: &Constant) -> Result<Recipe> {
        let (job, problem) = (self.job, self.problem);
        let channels = problem.groups * problem.columns;
        let width = if channels.is_multiple_of(4) { 4 } else { 1 };
        let (mut start, mut corrections) = (Recipe::new("", problem.arithmetic()), Corrections::default());
        let pixels = Rows { rows: problem.x.rows / problem.groups, len: problem.groups, ..problem.x };
        let lanes = if problem.groups.is_multiple_of(4) { 4 } else { 1 };
        let x = Source::new(self.input(&mut start, pixels, lanes, &mut corrections)?, problem.arithmetic());
        let floats = problem.terms == Terms::Floats;
        let w = Source::new(
            self.weights_by_tap(filter)?,
            if floats { problem.arithmetic() } else { DataType::I16 },
        );

        self.choose(&self.blocks(sweeps, job.y().elements() / width), |block| {
            let extents = block.unwrap_or([1, 1]);
            let blocks = [0, 1].map(|axis| sweeps.0[axis].output.div_ceil(extents[axis]));
            let count = job.y().shape()[0] * blocks[0] * blocks[1] * (channels / width);
            let mut kernel =
                Kernel::over("depthwise", include_str!("../../../kernels/depthwise.cl"), job.device(), count);
            kernel
                .flag("BLOCKED", block.is_some())
                .define("BLOCK_Y", extents[0])
                .define("BLOCK_X", extents[1]);
            kernel.flag("MULTIPLIED", problem.columns > 1).divisor("multiplier", problem.columns);
            kernel.numbers("x", &x, width).numbers("w", &w, width);
            kernel.divisor("channels", channels / width).int("x_pitch", problem.groups);
            for ((sweep, axis), blocks) in sweeps.named().zip(blocks) {
                let name = |stem| format!("{stem}_{axis}");
                kernel.int(&name("inputs"), sweep.input).int(&name("outputs"), sweep.output);
                kernel.int(&name("before"), sweep.pad_before).divisor(&name("blocks"), blocks);
                for (stem, value) in
                    [("taps", sweep.kernel), ("stride", sweep.stride), ("dilation", sweep.dilation)]
                {
                    if block.is_some() {
                        kernel.define(&name(stem), value)
                    } else {
                        kernel.int(&name(stem), value)
                    };
                }
            }
            if !floats {
                self.define_zero_point(&mut kernel, &corrections);
            }
            self.conclude(&mut kernel, width, &corrections)?;
            let mut recipe = start.clone().with(kernel);
            recipe.record.algorithm = format!("depthwise {}x{}", extents[0], extents[1]).into();
            Ok(recipe)
        })
    }

    /// The largest block that still fills the device comes first.
    fn blocks(self, sweeps: Sweeps, vectors: usize) -> Vec<Block> {
        let device = self.job.device();
        let compact = sweeps.0.iter().all(|sweep| sweep.dilation == 1 && sweep.stride <= sweep.kernel.min(2));
        if !compact || self.problem.taps > MOST_UNROLLED_TAPS {
            return vec![None];
        }
        let mut blocks = vec![Some([4, 2]), Some([2, 2]), Some([1, 1]), None];
        let suits = |block: &Block| {
            block.is_none_or(|[down, across]| {
                let fills = down * across == 1 || vectors / (down * across) >= device.compute_units * 512;
                let registers = if device.ptx > 0 { 100 } else { 36 };
                // On a CPU, unrolling costs more time to compile than it saves.
                device.kind != DeviceKind::Cpu
                    && fills
                    && down <= sweeps.0[0].output
                    && down * across * self.problem.taps <= registers
            })
        };
        blocks.sort_by_key(|block| !suits(block));
        blocks
    }
}
