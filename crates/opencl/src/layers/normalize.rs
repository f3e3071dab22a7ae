//! Softmax and layer normalization. A *line* is the elements that are normalized together, such as one row. Both
//! layers need a statistic of the whole line before they can write any of it.
//!
//! The first of these methods that applies is taken:
//!
//! | Method | When | Reads of the input |
//! |---|---|---|
//! | `normalize.cl` | The registers of one work-group hold a line | One |
//! | `softmax_parts.cl` | A softmax on a GPU, whose compute units together hold a line | One |
//! | A reduction tree, and then an elementwise kernel | Always | Two |

use inferrite_core::layer::{Axes, LayerNorm, ReduceOp, Softmax};
use inferrite_core::{AxisSplit, DataType, Result, Shape};

use super::ClaimedChain;
use super::reduction_tree::pass_teams;
use super::statistic::{Statistic, pass_beta};
use crate::DeviceKind;
use crate::codegen::{AccessPattern, Epilogue, Kernel, KernelSequence, TypedBuffer, files};
use crate::driver::WorkSize;

/// The algorithm's name for `normalize.cl`.
const IN_REGISTERS: &str = "one pass in registers";

impl ClaimedChain<'_> {
    pub(super) fn softmax(self, softmax: &Softmax) -> Result<KernelSequence> {
        let axes = Axes::new([softmax.axis])?;
        let beta = softmax.beta;
        if let Some((mut kernel, width)) = self.in_registers("softmax", axes) {
            pass_beta(&mut kernel, beta);
            kernel.define_flag("SOFTMAX", true).define_flag("LOG", softmax.log);
            self.finish_with_number(Epilogue::new(&mut kernel, width, "float"), "result")?;
            return Ok(KernelSequence::new(IN_REGISTERS, DataType::F32).then(kernel));
        }
        if let Some(sequence) = self.softmax_in_parts(softmax)? {
            return Ok(sequence);
        }
        self.in_two_passes(
            "softmax",
            Statistic::Exponentials { beta },
            axes,
            |epilogue, x, [greatest, sum]| {
                let sign = if beta < 0.0 { "-" } else { "" };
                let logit = format!("{} * ({sign}{x} - {greatest})", epilogue.pass_float("beta", beta.abs()));
                if softmax.log { format!("{logit} - log({sum})") } else { format!("exp({logit}) / {sum}") }
            },
        )
    }

    pub(super) fn layer_norm(self, norm: &LayerNorm) -> Result<KernelSequence> {
        if let Some((mut kernel, width)) = self.in_registers("layer_norm", norm.axes) {
            kernel.define_flag("SOFTMAX", false).define_flag("CENTER", norm.center);
            kernel.pass_float("epsilon", norm.epsilon);
            let mut epilogue = Epilogue::new(&mut kernel, width, "float");
            let number = self.scale_and_shift(&mut epilogue, "result".into());
            self.finish_with_number(epilogue, &number)?;
            return Ok(KernelSequence::new(IN_REGISTERS, DataType::F32).then(kernel));
        }
        let normalized = |epilogue: &mut Epilogue<'_>, deviation: &str, sum_of_squares: &str| {
            let count = epilogue.pass_float("count", norm.axes.elements(self.output().shape()) as f32);
            let epsilon = epilogue.pass_float("epsilon", norm.epsilon);
            self.scale_and_shift(
                epilogue,
                format!("{deviation} * rsqrt({sum_of_squares} / {count} + {epsilon})"),
            )
        };
        if norm.center {
            self.in_two_passes(
                "layer_norm",
                Statistic::Moments,
                norm.axes,
                |epilogue, x, [mean, squares, _, _]| {
                    normalized(epilogue, &format!("({x} - {mean})"), &squares)
                },
            )
        } else {
            let statistic = Statistic::Combined(ReduceOp::SumSquares);
            self.in_two_passes("layer_norm", statistic, norm.axes, |epilogue, x, [squares]| {
                normalized(epilogue, &x, &squares)
            })
        }
    }

    /// Applies a layer normalization's optional scale and bias to a normalized number.
    fn scale_and_shift(self, epilogue: &mut Epilogue<'_>, mut number: String) -> String {
        if let Some(scale) = self.head.optional(1) {
            number = format!("{number} * {}", epilogue.read_number("gamma", scale, self.output().shape()));
        }
        if let Some(bias) = self.head.optional(2) {
            number = format!("{number} + {}", epilogue.read_number("bias", bias, self.output().shape()));
        }
        number
    }

    /// The kernel of `normalize.cl` and its width, if the axes are neighbours and a team's registers hold a line.
    fn in_registers(self, name: &'static str, axes: Axes) -> Option<(Kernel, usize)> {
        // What one work-item can hold.
        const MIN_VECTORS: usize = 4;
        const MAX_VECTORS: usize = 16;
        const MAX_ELEMENTS: usize = 64;
        /// The most neighbouring lines that neighbouring work-items take.
        const MAX_TEAM_SPACING: usize = 16;

        let shape = self.output().shape();
        let AxisSplit { outer, len, inner } = split_around(shape, axes);
        let axes_are_neighbours = len == axes.elements(shape);
        let line_is_contiguous = inner == 1;
        let width = if line_is_contiguous { self.vector_width(len) } else { 1 };
        let line_vectors = len / width;

        let group_size = self.device().default_group_size();
        let team_spacing = inner.next_power_of_two().min(MAX_TEAM_SPACING).min(group_size);
        // A large team reads a contiguous line well. Otherwise small teams leave room for neighbouring lines.
        let wanted_vectors = if line_is_contiguous { MIN_VECTORS } else { MAX_VECTORS };
        let team_size =
            line_vectors.div_ceil(wanted_vectors).next_power_of_two().min(group_size / team_spacing);
        // Rounded up, so that lines of many lengths share a program.
        let vectors = line_vectors.div_ceil(team_size).next_power_of_two().max(MIN_VECTORS);
        if !axes_are_neighbours || vectors > MAX_VECTORS || vectors * width > MAX_ELEMENTS {
            return None;
        }

        let lines = outer * inner;
        let work = WorkSize { groups: lines.div_ceil(group_size / team_size), group_size };
        let mut kernel = Kernel::new(name, files::NORMALIZE, work);
        kernel.define("VECTORS", vectors).pass_numbers("x", &TypedBuffer::input(self.input()), width);
        pass_teams(&mut kernel, team_size, team_spacing);
        kernel.pass_int("lines", lines).pass_int("length", line_vectors).pass_divisor("inner", inner);
        Some((kernel, width))
    }

    /// The kernels for `softmax_parts.cl`, if the device can run all parts of a line at once or a test insists.
    fn softmax_in_parts(self, softmax: &Softmax) -> Result<Option<KernelSequence>> {
        /// The most elements across a strip of neighbouring lines. `softmax_parts.cl` has a diagram.
        const MAX_STRIP_ELEMENTS: usize = 32;
        // What a work-item holds, as measured on a Hopper GPU. Lines that lie side by side each exchange
        // statistics, which takes larger parts to repay.
        const ELEMENTS_OF_CONTIGUOUS_LINE: usize = 16;
        const ELEMENTS_OF_STRIDED_LINES: usize = 32;
        /// A part's statistics are its greatest element and its sum.
        const STATISTICS: usize = 2;

        let device = self.device();
        let AxisSplit { outer, len, inner } = split_around(self.output().shape(), Axes::new([softmax.axis])?);
        let group_size = device.default_group_size();
        let width = self.vector_width(inner).min(4);
        let inner_vectors = inner / width;
        let strip_lines = inner_vectors.next_power_of_two().min(MAX_STRIP_ELEMENTS / width).min(group_size);
        let vectors =
            if inner == 1 { ELEMENTS_OF_CONTIGUOUS_LINE } else { ELEMENTS_OF_STRIDED_LINES / width };
        let parts = len.div_ceil(group_size / strip_lines * vectors);
        let parts_run_together = device.kind == DeviceKind::Gpu && parts <= device.compute_units;
        if !parts_run_together && self.forced_variant.is_none() {
            return Ok(None);
        }
        let lines = outer * inner_vectors;
        let groups = lines.div_ceil(strip_lines) * parts;

        let mut sequence = KernelSequence::new("one pass in the registers of several groups", DataType::F32);
        let mailbox_vectors = groups * strip_lines * STATISTICS;
        let mailbox = sequence.allocate_scratch(mailbox_vectors * width * size_of::<u32>());
        // A first kernel sets every word of the mailbox to `UINT_MAX`, which `softmax_parts.cl` calls `BLANK`.
        let mut clear = Kernel::with_work_items("clear", files::ELEMENTWISE, device, mailbox_vectors);
        Epilogue::without_result(&mut clear, width).finish_into("UINT_MAX", DataType::U32, mailbox.clone());

        let mut kernel = Kernel::new("softmax", files::SOFTMAX_PARTS, WorkSize { groups, group_size });
        kernel.include(files::STATISTICS).define_flag("EXPONENTIALS", true);
        pass_beta(&mut kernel, softmax.beta);
        kernel.define_flag("LOG", softmax.log).define("VECTORS", vectors).define("STRIP_LINES", strip_lines);
        kernel
            .pass_numbers("x", &TypedBuffer::input(self.input()), width)
            .pass_output("mailbox", "uint", mailbox);
        kernel.pass_int("lines", lines).pass_int("length", len);
        kernel.pass_divisor("inner", inner_vectors).pass_divisor("parts", parts);
        self.finish_with_number(Epilogue::new(&mut kernel, width, "float"), "result")?;
        Ok(Some(sequence.then(clear).then(kernel)))
    }

    /// Computes a statistic of each line into scratch memory, and then normalizes each element in an epilogue.
    ///
    /// `normalize` gives the output's number from the input's, and from the `N` floats of the line's statistic.
    fn in_two_passes<const N: usize>(
        self,
        name: &'static str,
        statistic: Statistic,
        axes: Axes,
        normalize: impl Fn(&mut Epilogue<'_>, String, [String; N]) -> String,
    ) -> Result<KernelSequence> {
        let shape = self.output().shape();
        let mut sequence = KernelSequence::new("reduction, then elementwise", DataType::F32);
        let last_stage = self.statistic_of_input(statistic, axes).append_to(&mut sequence);
        let statistics = TypedBuffer::new(last_stage.into_scratch(&mut sequence), DataType::F32);
        let of_line = AccessPattern::broadcast(&axes.reduce(shape, true)?, shape).of_records(N);

        let (mut kernel, width) = self.epilogue_only_kernel(name);
        let mut epilogue = Epilogue::without_result(&mut kernel, width);
        let x = epilogue.read_number("x", self.input(), shape);
        let fields = std::array::from_fn(|field| {
            epilogue.read("statistic", &statistics, &of_line.clone().offset_by(field))
        });
        let number = normalize(&mut epilogue, x, fields);
        self.finish_with_number(epilogue, &number)?;
        Ok(sequence.then(kernel))
    }
}

/// A shape as `[outer, len, inner]`, where `len` spans from the first to the last of `axes` that is longer than 1.
fn split_around(shape: &Shape, axes: Axes) -> AxisSplit {
    let long_axes = || axes.iter().filter(|&axis| shape[axis] > 1);
    let start = long_axes().next().unwrap_or(shape.rank());
    let end = long_axes().next_back().map_or(start, |last| last + 1);
    let elements = |extents: &[usize]| extents.iter().product();
    AxisSplit {
        outer: elements(&shape[..start]),
        len: elements(&shape[start..end]),
        inner: elements(&shape[end..]),
    }
}
