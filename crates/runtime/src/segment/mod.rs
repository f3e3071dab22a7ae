//! Segments: the stretches of a program that are planned for concrete shapes, and the caches that keep them.
//!
//! A plan needs every shape in advance. In most models all follow from the shapes of the inputs, and the whole
//! program is one segment. But a shape may depend on the *contents* of a tensor, and so may the branch of an `If`.
//! Then the program is cut, and the part before the cut runs before the rest is planned:
//!
//! ```text
//! 0  rows, count = NonZero x     ] a segment that starts at 0. Its guard: x is f32[n]
//!    ─ ─ ─ cut: the shape of `kept` depends on the contents of `count` ─ ─ ─
//! 1  kept = first `count` rows   ┐ a segment that starts at 1. Its guards:
//! 2  y = Gather x, kept          │ x is f32[n], rows is i64[n, 1], count is an i64 that holds m, and m <= n
//! 3  Return y                    ┘
//! ```
//!
//! The [guards](guard) are all that was assumed of earlier values, and `n` and `m` are
//! [symbols](inferrite_core::symbolic). The runs in which the guards hold are a [family], which is lowered and
//! rewritten once. A segment is a family's plan for one set of sizes, so several may start at one instruction.
//! A `Loop` always cuts the program, and its body has segments of its own.
//!
//! To get the segment that starts at an instruction, a run tries these in turn:
//!
//! 1. [`RecentSegments`]: those that this runner has used. That takes no lock, and allocates nothing.
//! 2. [`SegmentCache`]: those that any runner of the engine has used, and that have not been evicted.
//! 3. A new [`Segment`] of a cached family. Only the workloads whose shapes differ are made again.
//! 4. A new family: [`replay`] turns instructions into a graph for the values at hand, and the planner rewrites that.
//!    Weights that another plan holds are not packed again.
//!
//! [`earlier`] gives a replay the values from before its start, and [`outputs`] describes those that it leaves for
//! later. [`shapes`] looks past the cuts without planning, to tell the shapes of a model's outputs before it has run.
//! [`left_on_device`] tells what happens if an input's contents are needed, and lie in the caller's device memory.

mod cache;
mod earlier;
mod family;
mod guard;
mod left_on_device;
mod outputs;
mod planned;
mod replay;
mod shapes;

pub(crate) use cache::{RecentSegments, SegmentCache};
pub(crate) use left_on_device::input_wanted_on_host;
pub(crate) use planned::{Segment, SegmentRequest};
pub(crate) use shapes::possible_results;
