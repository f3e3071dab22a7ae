//! Turns the files in `kernels/` into programs, each ending in a generated epilogue.
//!
//! A `.cl` file is a template. It uses its tensors and sizes by name without declaring them, and it leaves the
//! storing of its results to two functions that it does not define. Rust supplies both:
//!
//! - A [`Kernel`] gives each name a value. What shapes the code (a tile's size, a type) is a macro, from the
//!   `define` methods. What does not (a size, a scale, a buffer) is an argument, from the `pass` methods. The
//!   parameter list is generated from the arguments, so that the two cannot disagree.
//! - An [`Epilogue`] writes the two functions. They apply the bias, the requantization and the fused elementwise
//!   layers to results that are still in registers, and store them.
//!
//! Since sizes are arguments, layers of any shape share a program. No text from a model ever reaches the source.
//!
//! | File | Its job |
//! |---|---|
//! | [`kernel`] | Collects one kernel's files, macros and arguments |
//! | [`epilogue`] | Generates the epilogue, from the expressions in [`formulas`] and the conversions in [`types`] |
//! | [`terms`] | Defines a macro for a recurrence's activation, from the same expressions |
//! | [`access`] | Says which element of an operand belongs to an element of the output |
//! | [`arguments`], [`buffers`] | What is passed to a kernel, and how |
//! | [`source_text`] | Joins it all into the text of a program |
//! | [`sequence`] | The kernels of one workload, and their scratch memory |
//! | [`files`] | The text of each `.cl` file |
//!
//! # A worked example
//!
//! Take `Relu(Add(Conv(x, weights, bias), residual))` in `f32`, with an output of `[1, 6, 6, 8]`. A ReLU is the
//! layer `Clamp { min: 0, max: ∞ }`.
//!
//! 1. `claim` (`layers/fusion.rs`) takes all three layers, since the last two are elementwise and keep the number
//!    of elements. `Conv` is the head, and `[Add, Clamp]` the tail.
//! 2. `layers/product/gemm.rs` makes a [`Kernel`] from `gemm.cl`, and passes it the input, the packed weights and
//!    the sizes. It chooses a width of 4: the epilogue handles four neighbouring output channels at a time.
//! 3. `layers/product/epilogue.rs` starts an [`Epilogue`] with what remains of the head: the bias is added to
//!    `result`, the kernel's sum. Then [`Epilogue::finish_chain`] calls [`Epilogue::apply`] for each layer of the
//!    tail.
//! 4. Each operand that is read from memory, and each coefficient, becomes one more argument of the kernel. Its
//!    name ends in its position among the arguments, which makes it unique.
//!
//! The convolution has 25 arguments of its own. So the epilogue's are `bias_25`, the residual `operand_27`, ReLU's
//! `min_28` and `max_29`, and the output `y`. `jump_26` takes the bias back to its start at each pixel: see
//! [`AccessPattern`]. These definitions are generated for them (`src/tests/worked_example.rs` checks that they
//! still are):
//!
//! ```c
//! DECLARE_VECTOR(bias_25, float, 4, uint4)
//! #define bias_25_at(index) ((uint)(0 + (index) + axis_jumps(index, jump_26)))
//! DECLARE_VECTOR(operand_27, float, 4, uint4)
//! #define operand_27_at(index) ((uint)(0 + (index)))
//! #define WIDTH 4
//! #define Result float
//! DECLARE_VECTOR(y, float, 4, uint4)
//! ```
//!
//! `DECLARE_VECTOR` makes a union such as `y_vector`, which is loaded or stored whole as its `bits`, and used
//! element by element as its `lanes`. Like `LOAD`, `STORE` and the loop `EACH_LANE`, it is from `prelude.cl`.
//! `PARAMETERS` declares all of the kernel's arguments. This is the epilogue itself:
//!
//! ```c
//! typedef struct { bias_25_vector bias_25; operand_27_vector operand_27; int unused; } Fetched;
//! INLINE void epilogue_fetch(PARAMETERS, uint index, Fetched* fetched) {
//!     fetched->bias_25.bits = LOAD(bias_25, bias_25_at(index));
//!     fetched->operand_27.bits = LOAD(operand_27, operand_27_at(index));
//! }
//! INLINE void epilogue_finish(PARAMETERS, uint index, const Fetched* fetched, const Result* results) {
//!     y_vector finished;
//!     EACH_LANE {
//!         const Result result = results[lane];
//!         const float v1 = fetched->bias_25.lanes[lane];
//!         const float v2 = (float)((float)result + v1);
//!         const float v3 = v2;
//!         const float v4 = fetched->operand_27.lanes[lane];
//!         const float v5 = (float)(v3 + v4);
//!         const float v6 = v5;
//!         const float v7 = (float)(clamp_keeping_nan(v6, min_28, max_29));
//!         finished.lanes[lane] = v7;
//!     }
//!     STORE(y, index, finished);
//! }
//! ```
//!
//! `v1` and `v2` are the bias and the convolution's output, `v3` to `v5` the operands and output of `Add`, and
//! `v6` and `v7` the operand and output of `Clamp`. Each layer decodes its operands and encodes its output, which
//! for `f32` is a copy that the compiler removes. For `f16` or a quantized type it rounds, so fusing changes no
//! result. After a quantized convolution, `v1` and `v2` would give way to its requantization.
//!
//! 5. [`Kernel::source_text`] puts this between `prelude.cl` and `gemm.cl`, and writes the kernel's signature, in
//!    which each buffer is a parameter and all numbers share a few vectors (see [`arguments`]).
//! 6. At its end, `gemm.cl` calls both functions for each run of four sums. It fetches for several rows before it
//!    finishes them, so that their loads overlap. `ARGUMENTS` hands both all of the kernel's arguments. Kernels
//!    that have no loads to overlap call both at once, as `RUN_EPILOGUE(index, results)`. (Where a product is
//!    split along its depth, the epilogue goes to `combine.cl` instead, which adds the parts up.)
//!
//! ```c
//! epilogue_fetch(ARGUMENTS, origin + row * y_pitch + column, &fetched[run - batch]);
//! epilogue_finish(ARGUMENTS, origin + row * y_pitch + column, &fetched[run - batch], &sums.at[i][j]);
//! ```
//!
//! 7. The whole text is the program's key, in memory (`programs.rs`) and on disk (`disk_cache.rs`). The program is
//!    compiled when a runner first needs it. The text holds no size, bound or address, so the same chain with
//!    ReLU6, or on a larger image, uses the same program if it gets the same tile. `workload.rs` sets the
//!    arguments' values when a runner binds the workload.

mod access;
mod arguments;
mod buffers;
mod epilogue;
pub(crate) mod files;
mod formulas;
mod kernel;
mod sequence;
mod source_text;
mod terms;
mod types;

pub(crate) use access::{AccessPattern, StridedAxis};
pub(crate) use arguments::{KernelArgument, WORDS_PER_VECTOR};
pub(crate) use buffers::{ALIGNMENT, BufferRef, TypedBuffer};
pub(crate) use epilogue::{Destination, Epilogue};
pub(crate) use kernel::Kernel;
pub(crate) use sequence::KernelSequence;
pub(crate) use types::{
    QuantExpressions, computes_in_float, integer_range, number_type, stored_type, unsigned_of_same_size,
};
