//! What a reduction computes from its elements, and the macros that select it in `statistics.cl`.

use inferrite_core::ElementType;
use inferrite_core::layer::{Extreme, ReduceOp};

use crate::codegen::{Kernel, computes_in_float, files, integer_range, number_type};

/// The size of the largest `Partial` in `statistics.cl`. Scratch memory is reserved for that one.
pub(super) const MAX_PARTIAL_BYTES: usize = 16;

/// Something that can be computed from parts of the elements, and then merged.
#[derive(Clone, Copy)]
pub(super) enum Statistic {
    /// One number: a sum, a product or an extreme. For a mean it is the sum.
    Combined(ReduceOp),
    /// An extreme and its index. Of equal ones, that is the first or the `last`.
    Position { extreme: Extreme, last: bool },
    /// For a softmax, two floats: the greatest element, and the sum of exponentials relative to it.
    Exponentials { beta: f32 },
    /// For layer normalization, four floats: the mean, the sum of squared distances from it, the count and
    /// padding.
    Moments,
    /// For dynamic quantization, two floats: the least and the greatest of the elements and zero.
    Range,
}

impl Statistic {
    /// Includes `statistics.cl` in a kernel, set up to compute this from elements of this type.
    pub fn include_in(self, kernel: &mut Kernel, element: &ElementType) {
        kernel.include(files::STATISTICS).define("Number", number_type(element));
        match self {
            Self::Combined(op) => define_combination(kernel, op, element),
            Self::Position { extreme, last } => {
                kernel.define_flag("FLOAT_NUMBERS", computes_in_float(element)).define_flag("POSITION", true);
                kernel.define("TIE", if last { ">" } else { "<" });
                kernel.define("BEATS", if extreme == Extreme::Max { ">" } else { "<" });
            }
            Self::Exponentials { beta } => pass_beta(kernel.define_flag("EXPONENTIALS", true), beta),
            Self::Moments => {
                kernel.define_flag("MOMENTS", true);
            }
            Self::Range => {
                kernel.define_flag("RANGE", true);
            }
        }
    }
}

/// Defines `TERM`, `IDENTITY` and `MERGE`.
fn define_combination(kernel: &mut Kernel, op: ReduceOp, element: &ElementType) {
    // Only unsigned arithmetic wraps in C.
    let wrapping = if computes_in_float(element) { "" } else { "(ulong)" };
    let square = if op == ReduceOp::SumSquares { " * x" } else { "" };
    kernel.define("TERM(x)", format!("({wrapping}x{square})"));
    define_identity(kernel, op, element);
    match op {
        ReduceOp::Min => kernel.define("MERGE", "LEAST"),
        ReduceOp::Max => kernel.define("MERGE", "GREATEST"),
        ReduceOp::Product => kernel.define("MERGE(a, b)", format!("({wrapping}a * b)")),
        ReduceOp::Sum | ReduceOp::Mean | ReduceOp::SumSquares => {
            kernel.define("MERGE(a, b)", format!("({wrapping}a + b)"))
        }
    };
}

/// Gives a kernel `IDENTITY`, the result for no elements. For the extremes of integers it is an argument.
pub(super) fn define_identity(kernel: &mut Kernel, op: ReduceOp, element: &ElementType) {
    let range = integer_range(element.dtype);
    match op {
        ReduceOp::Min if computes_in_float(element) => kernel.define("IDENTITY", "INFINITY"),
        ReduceOp::Max if computes_in_float(element) => kernel.define("IDENTITY", "-INFINITY"),
        ReduceOp::Min => kernel.pass_long("IDENTITY", *range.end() as i64),
        ReduceOp::Max => kernel.pass_long("IDENTITY", *range.start() as i64),
        ReduceOp::Product => kernel.define("IDENTITY", 1),
        ReduceOp::Sum | ReduceOp::Mean | ReduceOp::SumSquares => kernel.define("IDENTITY", 0),
    };
}

/// Gives a kernel a softmax's factor as its magnitude, `beta`, and `SIGNED(x)`, which applies its sign.
///
/// The greatest signed element then has the greatest exponential, so subtracting it prevents overflow.
pub(super) fn pass_beta(kernel: &mut Kernel, beta: f32) {
    kernel.pass_float("beta", beta.abs()).define("SIGNED(x)", if beta < 0.0 { "(-(x))" } else { "(x)" });
}
