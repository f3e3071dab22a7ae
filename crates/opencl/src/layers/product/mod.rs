//! Convolutions and matrix products.

mod depthwise;
mod gemm;
mod input;
mod problem;
mod tiles;
mod tuner;
mod weights;

use inferrite_core::quantized::{QuantParams, product_multiplier};
use inferrite_core::{DataType, Result};
pub(super) use problem::Problem;
use problem::Terms;

use super::Job;
use crate::codegen::{Epilogue, Kernel, Layout, Place, Recipe, Source};

/// A job whose first layer is a product.
#[derive(Clone, Copy)]
struct Product<'a> {
    job: Job<'a>,
    problem: &'a Problem,
}

/// What turns sums into results, besides the layer's own operands.
#[derive(Clone, Default)]
struct Corrections {
    /// The sum of each row of weights, where the kernel leaves the input's zero point in.
    weight_sums: Option<Place>,
    /// The scale and zero point of each part of a dynamically quantized input.
    grids: Option<Place>,
}

impl Job<'_> {
    pub(super) fn product(self) -> Result<Recipe> {
        let product = Product { job: self, problem: &Problem::new(self.head)? };
        if self.x().info.elements() == 0 || self.head.input(1).info.elements() == 0 {
            let (mut kernel, width) = self.over_output("bias_alone");
            product.conclude(&mut kernel, width, &Corrections::default())?;
            return Ok(Recipe::new("elementwise", product.problem.arithmetic()).with(kernel));
        }
        match product.depthwise_window() {
            Some((sweeps, filter)) => product.depthwise(sweeps, filter),
            None => product.gemm(),
        }
    }
}

impl Product<'_> {
    /// The type of the sums, in OpenCL C and in memory. Unsigned arithmetic is what wraps in C.
    fn sum_type(self) -> (&'static str, DataType) {
        if self.problem.terms == Terms::Floats { ("float", DataType::F32) } else { ("uint", DataType::U32) }
    }

    /// Defines `ZERO_POINT(image)` as the input's.
    fn define_zero_point(self, kernel: &mut Kernel, corrections: &Corrections) {
        match (&corrections.grids, QuantParams::of(self.job.x().info)) {
            (Some(grids), _) => kernel
                .reads("grids", "float2", grids.clone())
                .define("ZERO_POINT(image)", "(int)grids[image].y"),
            (_, Some(grid)) => kernel
                .signed("zero_point", grid.zero_point as isize)
                .define("ZERO_POINT(image)", "zero_point"),
            _ => kernel.define("ZERO_POINT(image)", 0),
        };
    }

    /// Gives a kernel the epilogue that takes its sums to the workload's output.
    fn conclude(self, kernel: &mut Kernel, width: usize, corrections: &Corrections) -> Result<()> {
        let Self { job, problem } = self;
        let (y, bias) = (job.y(), job.head.optional(2));
        let mut epilogue = Epilogue::new(kernel, width, self.sum_type().0);
        let per_channel = Layout::along(y.rank() - 1, y.shape());
        let biased = |epilogue: &mut Epilogue<'_>, number: String| match bias {
            Some(bias) => format!("{number} + {}", epilogue.read_number(bias, y.shape())),
            None => number,
        };
        let centered = |epilogue: &mut Epilogue<'_>, zero_point: &str| match &corrections.weight_sums {
            Some(sums) => {
                let layout = Layout::broadcast(&problem.weight_rows, y.shape());
                format!(
                    "result - (uint){zero_point} * {}",
                    epilogue.read(&Source::new(sums.clone(), DataType::U32), &layout)
                )
            }
            None => "result".to_owned(),
        };
        let scaled = |epilogue: &mut Epilogue<'_>, factor: &dyn Fn(f32) -> f32| {
            let scales = job.head.input(1).info.quantization().map_or(&[1.0][..], |weights| weights.scales());
            match scales.iter().map(|&scale| factor(scale)).collect::<Vec<_>>()[..] {
                [only] => epilogue.float(only),
                ref each => epilogue.read(&Source::table(each), &per_channel),
            }
        };

        if let Some(from) = QuantParams::of(job.x().info) {
            let zero_point = epilogue.int(from.zero_point);
            let mut sum = centered(&mut epilogue, &zero_point);
            if let Some(bias) = bias {
                sum = format!("{sum} + (uint){}", epilogue.read(&bias.into(), &per_channel));
            }
            let mut stored = epilogue.bind("int", &format!("as_int({sum})"));
            if let Some(to) = QuantParams::of(y) {
                let multiplier =
                    scaled(&mut epilogue, &|scale| product_multiplier(from.scale, scale, to.scale));
                stored =
                    epilogue.round_onto(&format!("(float){stored} * {multiplier}"), to.zero_point, y.dtype());
            }
            return epilogue.store(&stored, job.head.output(), job.tail);
        }
        let mut number = "(float)result".to_owned();
        if let Some(grids) = &corrections.grids {
            let parts = Layout::broadcast(&problem.grids, y.shape());
            let grids = Source::new(grids.clone(), DataType::F32);
            let [scale, zero_point] = [0, 1].map(|field| epilogue.read(&grids, &parts.field(field, 2)));
            let sum = centered(&mut epilogue, &zero_point);
            number = format!("(float)as_int({sum}) * ({scale} * {})", scaled(&mut epilogue, &|scale| scale));
        }
        let number = biased(&mut epilogue, number);
        job.store_number(epilogue, &number)
    }
}
