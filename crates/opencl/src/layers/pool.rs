//! Pooling, with `pool.cl`. Global pooling is a reduction instead, which spreads one window over many work-items.

use inferrite_core::Result;
use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Axes, Pool, PoolKind, ReduceOp, WindowAxis};

use super::statistic::define_identity;
use super::window::ImageWindow;
use super::{ClaimedChain, arithmetic_type};
use crate::codegen::{Epilogue, KernelSequence, TypedBuffer, files, number_type};

/// A pooling layer's window, if it is supported.
pub(super) fn checked_window(pool: &Pool, operation: &Operation<'_>) -> Result<ImageWindow, Unsupported> {
    let input = operation.input(0).info;
    ImageWindow::new(input, pool.window_axes(input.shape()))
}

/// Whether the window has a single position, in which it covers exactly the input.
fn is_global(axis: &WindowAxis) -> bool {
    axis.kernel == axis.input && axis.output == 1 && axis.dilation == 1 && axis.pad_before == 0
}

impl ClaimedChain<'_> {
    pub(super) fn pool(self, pool: &Pool) -> Result<KernelSequence> {
        let window = checked_window(pool, self.head)?;
        let channel_axis = self.output().rank() - 1;
        let op = if pool.kind == PoolKind::Max { ReduceOp::Max } else { ReduceOp::Mean };
        if pool.kind != PoolKind::L2 && window.both_axes(is_global) {
            return self.reduce(op, Axes::new(1..channel_axis)?);
        }

        let x = TypedBuffer::input(self.input());
        let channels = self.output().shape()[channel_axis];
        let width = self.vector_width(channels);
        let mut kernel = self.kernel_over_output("pool", files::POOL, width);
        kernel.define_flag("MAXIMUM", pool.kind == PoolKind::Max);
        kernel.define_flag("SQUARES", pool.kind == PoolKind::L2);
        kernel.pass_numbers("x", &x, width);
        kernel.pass_divisor("channels", channels / width);
        kernel.pass_int("count_padding", pool.count_padding.into());
        define_identity(&mut kernel, op, &x.element);
        for (letter, axis) in window.lettered() {
            kernel.pass_int(&format!("inputs_{letter}"), axis.input);
            kernel.pass_divisor(&format!("outputs_{letter}"), axis.output);
            kernel.pass_int(&format!("taps_{letter}"), axis.kernel);
            kernel.pass_int(&format!("stride_{letter}"), axis.stride);
            kernel.pass_divisor(&format!("dilation_{letter}"), axis.dilation);
            kernel.pass_int(&format!("before_{letter}"), axis.pad_before);
            kernel.pass_int(&format!("after_{letter}"), axis.pad_after);
        }
        self.finish_with_number(Epilogue::new(&mut kernel, width, number_type(&x.element)), "result")?;
        Ok(KernelSequence::new("direct", arithmetic_type(self.input().info)).then(kernel))
    }
}
