use inferrite_core::Result;
use inferrite_core::backend::{Operation, Unsupported};
use inferrite_core::layer::{Axes, Pool, PoolKind, ReduceOp, WindowAxis};

use super::reduce::define_identity;
use super::window::Sweeps;
use super::{Job, arithmetic};
use crate::codegen::{Epilogue, Kernel, Recipe, Source, number_type};

pub(super) fn check(pool: &Pool, operation: &Operation<'_>) -> Result<Sweeps, Unsupported> {
    let x = operation.input(0).info;
    Sweeps::new(x, pool.window_axes(x.shape()))
}

impl Job<'_> {
    pub(super) fn pool(self, pool: &Pool) -> Result<Recipe> {
        let (sweeps, rank) = (check(pool, self.head)?, self.y().rank());
        let op = if pool.kind == PoolKind::Max { ReduceOp::Max } else { ReduceOp::Mean };
        let whole = |sweep: &WindowAxis| {
            (sweep.kernel, sweep.output, sweep.dilation, sweep.pad_before) == (sweep.input, 1, 1, 0)
        };
        if pool.kind != PoolKind::L2 && sweeps.0.iter().all(whole) {
            return self.reduce(op, Axes::new(1..rank - 1)?);
        }

        let (x, channels) = (Source::from(self.x()), self.y().shape()[rank - 1]);
        let (width, file) = (self.width(channels), include_str!("../../kernels/pool.cl"));
        let mut kernel = Kernel::over("pool", file, self.device(), self.y().elements() / width);
        kernel.flag("MAXIMUM", pool.kind == PoolKind::Max).flag("SQUARES", pool.kind == PoolKind::L2);
        kernel.numbers("x", &x, width).divisor("channels", channels / width);
        kernel.int("count_padding", pool.count_padding.into());
        define_identity(&mut kernel, op, &x);
        for (sweep, axis) in sweeps.named() {
            let name = |stem| format!("{stem}_{axis}");
            kernel.int(&name("inputs"), sweep.input).divisor(&name("outputs"), sweep.output);
            kernel.int(&name("taps"), sweep.kernel).int(&name("stride"), sweep.stride);
            kernel.divisor(&name("dilation"), sweep.dilation);
            kernel.int(&name("before"), sweep.pad_before).int(&name("after"), sweep.pad_after);
        }
        self.store_number(Epilogue::new(&mut kernel, width, number_type(&x.element)), "result")?;
        Ok(Recipe::new("direct", arithmetic(self.x().info)).with(kernel))
    }
}
