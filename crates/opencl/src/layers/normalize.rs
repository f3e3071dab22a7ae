//! Softmax and layer normalisation: one pass where registers hold the axis, and otherwise a reduction and then an
//! elementwise pass.

use inferrite_core::layer::{Axes, LayerNorm, ReduceOp, Softmax};
use inferrite_core::{DataType, Result, Shape};

use super::Job;
use super::reduce::{Statistic, define_beta};
use crate::DeviceKind;
use crate::codegen::{Epilogue, Kernel, Layout, Recipe, Source, group_size};

impl Job<'_> {
    pub(super) fn softmax(self, softmax: &Softmax) -> Result<Recipe> {
        let (axes, beta) = (Axes::new([softmax.axis])?, softmax.beta);
        if let Some((mut kernel, width)) = self.in_registers("softmax", axes) {
            define_beta(&mut kernel, beta).flag("SOFTMAX", true).flag("LOG", softmax.log);
            self.store_number(Epilogue::new(&mut kernel, width, "float"), "result")?;
            return Ok(Recipe::new("one pass in registers", DataType::F32).with(kernel));
        }
        if let Some(recipe) = self.softmax_in_parts(softmax)? {
            return Ok(recipe);
        }
        self.in_two_passes(
            "softmax",
            Statistic::Exponentials { beta },
            axes,
            |epilogue, x, [greatest, sum]| {
                let sign = if beta < 0.0 { "-" } else { "" };
                let logit = format!("{} * ({sign}{x} - {greatest})", epilogue.float(beta.abs()));
                if softmax.log { format!("{logit} - log({sum})") } else { format!("exp({logit}) / {sum}") }
            },
        )
    }

    pub(super) fn layer_norm(self, norm: &LayerNorm) -> Result<Recipe> {
        let scaled = |epilogue: &mut Epilogue<'_>, mut number: String| {
            for (input, operator) in [(1, '*'), (2, '+')] {
                if let Some(operand) = self.head.optional(input) {
                    number =
                        format!("{number} {operator} {}", epilogue.read_number(operand, self.y().shape()));
                }
            }
            number
        };
        if let Some((mut kernel, width)) = self.in_registers("layer_norm", norm.axes) {
            kernel.flag("SOFTMAX", false).flag("CENTER", norm.center).float("epsilon", norm.epsilon);
            let mut epilogue = Epilogue::new(&mut kernel, width, "float");
            let number = scaled(&mut epilogue, "result".into());
            self.store_number(epilogue, &number)?;
            return Ok(Recipe::new("one pass in registers", DataType::F32).with(kernel));
        }
        let factor = |epilogue: &mut Epilogue<'_>, squares: &str| {
            let count = epilogue.float(norm.axes.elements(self.y().shape()) as f32);
            format!("rsqrt({squares} / {count} + {})", epilogue.float(norm.epsilon))
        };
        if norm.center {
            self.in_two_passes(
                "layer_norm",
                Statistic::Moments,
                norm.axes,
                |epilogue, x, [mean, squares, _, _]| {
                    let number = format!("({x} - {mean}) * {}", factor(epilogue, &squares));
                    scaled(epilogue, number)
                },
            )
        } else {
            let statistic = Statistic::Combined(ReduceOp::SumSquares);
            self.in_two_passes("layer_norm", statistic, norm.axes, |epilogue, x, [squares]| {
                let number = format!("{x} * {}", factor(epilogue, &squares));
                scaled(epilogue, number)
            })
        }
    }

    /// The kernel of `normalize.cl` and its width, if the axes are neighbours and not too long.
    fn in_registers(self, name: &'static str, axes: Axes) -> Option<(Kernel, usize)> {
        const MOST_VECTORS_EACH: usize = 16;
        const MOST_ELEMENTS_EACH: usize = 64;

        let shape = self.y().shape();
        let [length, inner] = length_and_inner(shape, axes);
        let (group, width) = (group_size(self.device()), if inner == 1 { self.width(length) } else { 1 });
        let beside = inner.next_power_of_two().min(16).min(group);
        let least_each = if inner == 1 { 4 } else { MOST_VECTORS_EACH };
        let team = (length / width).div_ceil(least_each).next_power_of_two().min(group / beside);
        let items = (length / width).div_ceil(team).next_power_of_two().max(4);
        if length != axes.elements(shape) || items > MOST_VECTORS_EACH || items * width > MOST_ELEMENTS_EACH {
            return None;
        }
        let (lines, file) = (shape.elements() / length, include_str!("../../kernels/normalize.cl"));
        let mut kernel = Kernel::new(name, file, lines.div_ceil(group / team), group);
        kernel.define("ITEMS", items).numbers("x", &self.x().into(), width);
        kernel.int("team_bits", team.ilog2() as usize).int("beside_bits", beside.ilog2() as usize);
        kernel.int("lines", lines).int("length", length / width).divisor("inner", inner);
        Some((kernel, width))
    }

    /// The kernel of `softmax_parts.cl`, if the device can run all parts of the axis at once or a test insists.
    fn softmax_in_parts(self, softmax: &Softmax) -> Result<Option<Recipe>> {
        const MOST_COLUMNS: usize = 32;

        let (shape, device) = (self.y().shape(), self.device());
        let [length, inner] = length_and_inner(shape, Axes::new([softmax.axis])?);
        let (group, width) = (group_size(device), self.width(inner).min(4));
        let beside = (inner / width).next_power_of_two().min(MOST_COLUMNS / width).min(group);
        // Measured on a Hopper GPU. Columns exchange statistics for each one, which takes larger parts to repay.
        let items = if inner == 1 { 16 } else { 32 / width };
        let parts = length.div_ceil(group / beside * items);
        if self.variant.is_none() && (device.kind != DeviceKind::Gpu || parts > device.compute_units) {
            return Ok(None);
        }
        let lines = shape.elements() / length / width;
        let groups = lines.div_ceil(beside) * parts;

        let mut recipe = Recipe::new("one pass in the registers of several groups", DataType::F32);
        let vectors = groups * beside * 2;
        let board = recipe.scratch(vectors * width * size_of::<u32>());
        let mut clear = Kernel::over("clear", include_str!("../../kernels/elementwise.cl"), device, vectors);
        Epilogue::new(&mut clear, width, "int").store_as("UINT_MAX", DataType::U32, board.clone());

        let mut kernel =
            Kernel::new("softmax", include_str!("../../kernels/softmax_parts.cl"), groups, group);
        kernel.include(include_str!("../../kernels/statistics.cl")).flag("EXPONENTIALS", true);
        define_beta(&mut kernel, softmax.beta).flag("LOG", softmax.log);
        kernel.define("ITEMS", items).define("BESIDE", beside);
        kernel.numbers("x", &self.x().into(), width).writes("board", "uint", board);
        kernel
            .int("lines", lines)
            .int("length", length)
            .divisor("inner", inner / width)
            .divisor("parts", parts);
        self.store_number(Epilogue::new(&mut kernel, width, "float"), "result")?;
        Ok(Some(recipe.with(clear).with(kernel)))
    }

    /// `normalize` makes the result from an element and the `N` floats of its statistic.
    fn in_two_passes<const N: usize>(
        self,
        name: &'static str,
        statistic: Statistic,
        axes: Axes,
        normalize: impl Fn(&mut Epilogue<'_>, String, [String; N]) -> String,
    ) -> Result<Recipe> {
        let (shape, mut recipe) =
            (self.y().shape(), Recipe::new("reduction, then elementwise", DataType::F32));
        let partials = self.reduction(statistic, axes).add_to(&mut recipe).into_scratch(&mut recipe);
        let (partials, layout) =
            (Source::new(partials, DataType::F32), Layout::broadcast(&axes.reduce(shape, true)?, shape));

        let (mut kernel, width) = self.over_output(name);
        let mut epilogue = Epilogue::new(&mut kernel, width, "int");
        let x = epilogue.read_number(self.x(), shape);
        let fields = std::array::from_fn(|field| epilogue.read(&partials, &layout.field(field, N)));
        let number = normalize(&mut epilogue, x, fields);
        self.store_number(epilogue, &number)?;
        Ok(recipe.with(kernel))
    }
}

/// The elements from the first to the last of some axes, and those in the axes after them.
fn length_and_inner(shape: &Shape, axes: Axes) -> [usize; 2] {
    let mut long = axes.iter().filter(|&axis| shape[axis] > 1);
    let first = long.clone().next().unwrap_or(shape.rank());
    let end = long.next_back().map_or(first, |last| last + 1);
    [first..end, end..shape.rank()].map(|axes| shape[axes].iter().product())
}
