//! Reductions, as a tree of stages. Each run of neighbouring reduced axes takes one stage, or several if it must be
//! cut into parts to fill the device. Nothing is atomic, so results are repeatable.

use inferrite_core::layer::{ArgReduce, Axes, Extreme, ReduceOp};
use inferrite_core::{DataType, Result, Shape};

use super::{Job, arithmetic};
use crate::codegen::{Epilogue, Kernel, Place, Recipe, Source, group_size, integer_range, number_type};
use crate::{DeviceInfo, DeviceKind};

/// What is computed from the elements: see `statistics.cl`.
#[derive(Clone, Copy)]
pub(super) enum Statistic {
    Combined(ReduceOp),
    Position { extreme: Extreme, last: bool },
    Exponentials { beta: f32 },
    Moments,
    Range,
}

/// The size of the largest partial result.
const PARTIAL_BYTES: usize = 16;

/// A reduction of a tensor.
pub(super) struct Reduction<'a> {
    pub device: &'a DeviceInfo,
    pub statistic: Statistic,
    pub x: Source,
    pub shape: Shape,
    pub axes: Axes,
}

/// Takes `[outer, length, inner]` to `[outer, parts, inner]`.
#[derive(Clone, Copy)]
struct Stage {
    outer: usize,
    length: usize,
    inner: usize,
    /// What a step along `length` adds to the index that ArgMin and ArgMax give.
    weight: usize,
}

/// The last stage of a reduction, which has nowhere to put its results yet.
pub(super) struct Unfinished {
    pub kernel: Kernel,
    pub width: usize,
    results: usize,
}

impl Unfinished {
    /// Has the stage write its partial results to scratch memory.
    pub fn into_scratch(mut self, recipe: &mut Recipe) -> Place {
        let place = recipe.scratch(self.results * PARTIAL_BYTES);
        self.kernel.flag("LAST", false).writes("y", "uint4", place.clone());
        recipe.kernels.push(self.kernel);
        place
    }
}

impl Reduction<'_> {
    /// Adds all stages but the last, and gives that.
    pub fn add_to(&self, recipe: &mut Recipe) -> Unfinished {
        // Each run of axes as its extent and, if it is yet to be reduced, its weight.
        let (mut runs, mut weight) = (Vec::<(usize, Option<usize>)>::new(), 1);
        for (axis, &extent) in self.shape.iter().enumerate().rev().filter(|&(_, &extent)| extent != 1) {
            let reduced = self.axes.contains(axis);
            match runs.first_mut() {
                Some((inner, kind)) if kind.is_some() == reduced => *inner *= extent,
                _ => runs.insert(0, (extent, reduced.then_some(weight))),
            }
            weight *= if reduced { extent } else { 1 };
        }
        if weight <= 1 {
            let kept = runs.iter().filter(|(_, kind)| kind.is_none()).map(|(extent, _)| extent).product();
            runs = vec![(kept, None), (weight, Some(1))];
        }

        let mut partials = None;
        loop {
            // The longest run goes first, to leave the least for the others.
            let longest =
                (0..runs.len()).max_by_key(|&run| (runs[run].1.is_some(), runs[run].0)).unwrap_or(0);
            let extent = |runs: &[(usize, _)]| runs.iter().map(|(extent, _)| extent).product();
            let (outer, inner) = (extent(&runs[..longest]), extent(&runs[longest + 1..]));
            let stage = Stage { outer, length: runs[longest].0, inner, weight: runs[longest].1.unwrap_or(0) };
            let (unfinished, parts) = self.stage(stage, partials);
            runs[longest] = (parts, (parts > 1).then_some(0));
            if runs.iter().all(|(_, kind)| kind.is_none()) {
                return unfinished;
            }
            partials = Some(unfinished.into_scratch(recipe));
        }
    }

    fn stage(
        &self,
        Stage { outer, length, inner, weight }: Stage,
        partials: Option<Place>,
    ) -> (Unfinished, usize) {
        /// A work-item takes at least this many vectors if it can, which keeps its loads in flight together.
        const LEAST_EACH: usize = 4;
        /// It takes at most this many, which bounds the rounding error of a sum.
        const MOST_EACH: usize = 256;

        let fold = inner == 1;
        let contiguous = if fold { length } else { inner };
        let lanes = if partials.is_none() && contiguous.is_multiple_of(4) { 4 } else { 1 };
        let (length, inner) = if fold { (length / lanes, 1) } else { (length, inner / lanes) };
        let (group, lines) = (group_size(self.device), outer * inner);
        let busy = self.device.compute_units * if self.device.kind == DeviceKind::Cpu { group } else { 4096 };

        // Work-items that run together read neighbouring memory: side by side if they can, in a team if not.
        let beside = inner.next_power_of_two().min(32).min(group);
        let wanted = busy.div_ceil(lines).max(32 / beside).max(length.div_ceil(MOST_EACH));
        let team = wanted.min(length.div_ceil(LEAST_EACH)).next_power_of_two().min(group / beside);
        let worthwhile = length / (team * LEAST_EACH * 4);
        let parts = (wanted / team).min(worthwhile).max(length.div_ceil(team * MOST_EACH));
        let span = length.div_ceil(parts.max(1)).next_multiple_of(team).max(1);
        let (parts, blocks) = (length.div_ceil(span).max(1), lines.div_ceil(group / team));

        let mut kernel =
            Kernel::new("reduce", include_str!("../../kernels/reduce.cl"), blocks * parts, group);
        kernel.define("LANES", lanes).flag("FOLD", fold && lanes > 1).flag("FIRST", partials.is_none());
        kernel.int("lines", lines).int("length", length).divisor("inner", inner).int("weight", weight);
        kernel.divisor("blocks", blocks).int("parts", parts).int("span", span);
        kernel.int("team_bits", team.ilog2() as usize).int("beside_bits", beside.ilog2() as usize);
        match partials {
            Some(place) => kernel.reads("x", "uint4", place),
            None => kernel.numbers("x", &self.x, lanes),
        };
        self.describe(kernel.include(include_str!("../../kernels/statistics.cl")));
        let width = if fold { 1 } else { lanes };
        (Unfinished { kernel, width, results: lines * parts * width }, parts)
    }

    fn describe(&self, kernel: &mut Kernel) {
        let number = number_type(&self.x.element);
        kernel.define("Number", number);
        match self.statistic {
            Statistic::Combined(op) => {
                // Unsigned arithmetic is what wraps in C.
                let wrapping = if number == "float" { "" } else { "(ulong)" };
                let square = if op == ReduceOp::SumSquares { " * x" } else { "" };
                kernel.define("TERM(x)", format!("({wrapping}x{square})"));
                define_identity(kernel, op, &self.x);
                match op {
                    ReduceOp::Min => kernel.define("MERGE", "LEAST"),
                    ReduceOp::Max => kernel.define("MERGE", "GREATEST"),
                    ReduceOp::Product => kernel.define("MERGE(a, b)", format!("({wrapping}a * b)")),
                    _ => kernel.define("MERGE(a, b)", format!("({wrapping}a + b)")),
                }
            }
            Statistic::Position { extreme, last } => {
                kernel.flag("FLOAT_NUMBERS", number == "float");
                kernel.flag("POSITION", true).define("TIE", if last { ">" } else { "<" });
                kernel.define("BEATS", if extreme == Extreme::Max { ">" } else { "<" })
            }
            Statistic::Exponentials { beta } => define_beta(kernel.flag("EXPONENTIALS", true), beta),
            Statistic::Moments => kernel.flag("MOMENTS", true),
            Statistic::Range => kernel.flag("RANGE", true),
        };
    }
}

/// Defines `IDENTITY` as the result for no elements.
pub(super) fn define_identity(kernel: &mut Kernel, op: ReduceOp, x: &Source) {
    let (least, greatest) = integer_range(x.element.dtype);
    match (op, number_type(&x.element)) {
        (ReduceOp::Min, "float") => kernel.define("IDENTITY", "INFINITY"),
        (ReduceOp::Max, "float") => kernel.define("IDENTITY", "-INFINITY"),
        (ReduceOp::Min, _) => kernel.long("IDENTITY", greatest as i64),
        (ReduceOp::Max, _) => kernel.long("IDENTITY", least as i64),
        _ => kernel.flag("IDENTITY", op == ReduceOp::Product),
    };
}

/// Splits a softmax's factor into `beta`, which is not negative, and `SIGNED(x)`.
pub(super) fn define_beta(kernel: &mut Kernel, beta: f32) -> &mut Kernel {
    kernel.float("beta", beta.abs()).define("SIGNED(x)", if beta < 0.0 { "(-(x))" } else { "(x)" })
}

impl<'a> Job<'a> {
    pub(super) fn reduction(self, statistic: Statistic, axes: Axes) -> Reduction<'a> {
        Reduction {
            device: self.device(),
            statistic,
            x: self.x().into(),
            shape: *self.x().info.shape(),
            axes,
        }
    }

    pub(super) fn reduce(self, op: ReduceOp, axes: Axes) -> Result<Recipe> {
        let count = axes.elements(self.x().info.shape());
        self.concluding(self.reduction(Statistic::Combined(op), axes), |epilogue| match op {
            ReduceOp::Mean if self.x().info.is_real() => {
                format!("divide(result, {})", epilogue.float(count as f32))
            }
            ReduceOp::Mean => format!("result / {}", epilogue.int(count.max(1) as i32)),
            _ => "result".into(),
        })
    }

    pub(super) fn arg_reduce(self, reduce: &ArgReduce) -> Result<Recipe> {
        let statistic = Statistic::Position { extreme: reduce.extreme, last: reduce.last };
        let mut reduction = self.reduction(statistic, reduce.axes);
        // Stored values are in the order of what they stand for.
        reduction.x.element.quantization = None;
        self.concluding(reduction, |_| "INDEX_OF(result)".into())
    }

    fn concluding(
        self,
        reduction: Reduction<'_>,
        conclude: impl Fn(&mut Epilogue<'_>) -> String,
    ) -> Result<Recipe> {
        let mut recipe = Recipe::new("", DataType::F32);
        let Unfinished { mut kernel, width, .. } = reduction.add_to(&mut recipe);
        let mut epilogue = Epilogue::new(kernel.flag("LAST", true), width, "Partial");
        let number = conclude(&mut epilogue);
        self.store_number(epilogue, &number)?;
        recipe.record.algorithm = format!("{}-stage tree", recipe.kernels.len() + 1).into();
        recipe.record.arithmetic = arithmetic(self.x().info);
        Ok(recipe.with(kernel))
    }
}
