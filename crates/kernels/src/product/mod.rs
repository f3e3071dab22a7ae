//! Micro-kernels for products: matrix multiplication (GEMM), depthwise convolution and Winograd's transforms.
//!
//! The `products` module of `inferrite-simd` chooses among these, owns the packed weights and splits the work
//! over threads. What is here is the part that one core does.
//!
//! # One GEMM call
//!
//! ```text
//!       Lhs (activations)       Panels (weights)         output
//!     ┌───────────────────┐       ┌────────┐           ┌────────┐
//!     │ a row for each    │       │ a      │           │ tile   │  A tile's sums stay in registers
//!     │ output pixel,     │   x   │ column │     =     ├────────┤  from the bias to the epilogue.
//!     │ read where it     │       │ for    │           │ tile   │
//!     │ lies              │       │ each   │           ├────────┤
//!     └───────────────────┘       │ channel│           │ tile   │
//!      <───── steps ─────>        └────────┘           └────────┘
//!                                1-4 vectors
//! ```
//!
//! | Word | Meaning |
//! |---|---|
//! | lane, word | 32 bits of a vector register, and of memory. A lane holds one sum, or two in `f16` |
//! | step | The elements of a row and a column that one instruction multiplies into one sum: four bytes for `sdot`, one `f32` for `fmla`. XNNPACK calls their number `kr` |
//! | span | A part of a row that is contiguous in memory, such as one line of a convolution's patch |
//! | panel | One to four vectors' worth of columns (`nr`), packed in the order in which they are read |
//! | tile | The sums of a few rows (`mr`) and one panel, which stay in registers. `depthwise` and [`winograd`] define their own |
//! | epilogue | What happens to a finished tile before it is stored |
//!
//! # Reading order
//!
//! 1. `format`: a [`ProductFormat`] pairs an operand type with a CPU tier, which selects the instruction.
//! 2. `pack`: the layout of [`Panels`].
//! 3. `lhs`: how an [`Lhs`] describes a convolution's patches without an im2col copy.
//! 4. `gemm`: [`multiply_floats`], [`multiply_to_bytes`] and their kin. `gemm/schedule/` cuts a call into tiles,
//!    and `gemm/tile.rs` computes one.
//! 5. `instruction`: the innermost loops. That of `sdot` is `by_lane`, in `instruction/neon/loops.rs`.
//! 6. `requantize` and `bytes`: the epilogue that turns `i32` sums into bytes.
//!
//! The rest can be read alone:
//!
//! | Modules | Hold |
//! |---|---|
//! | `depthwise`, [`winograd`], `planes` | Other ways to convolve |
//! | `dots`, `byte_rows`, `plain` | Products of very few columns, of one row of bytes, and of wide integers or `f64` |
//! | [`blocks`], `compact` | Weights of 2, 4 or 8 bits, and `f32` weights in 16 bits |
//! | `activations`, `saturation` | Converting bytes for an instruction, and keeping them exact on AVX2 |
//! | `epilogue`, `dequantize`, `channels`, `runs` | Work on sums in memory, such as adding up a transposed convolution |

mod activations;
pub mod blocks;
mod byte_rows;
mod bytes;
mod channels;
mod compact;
mod depthwise;
mod dequantize;
mod dots;
mod epilogue;
mod format;
mod gemm;
mod instruction;
mod lhs;
mod pack;
mod plain;
mod planes;
mod prefetch;
mod requantize;
mod runs;
mod saturation;
#[cfg(test)]
mod tests;
pub mod winograd;
mod words;

pub use activations::{flip, interleave_pairs, interleave_quads, widen};
pub use byte_rows::add_byte_rows;
pub use bytes::ByteRange;
pub use channels::{ChannelOperator, combine_channels};
pub use compact::HalfType;
pub use depthwise::{
    DepthwiseInput, DepthwiseKernel, DepthwiseLine, DepthwiseOutput, PixelTaps, TapInput, TapSteps,
};
#[cfg(target_arch = "aarch64")]
pub use depthwise::{DirectDepthwise, DirectEpilogue, DirectInput, DirectWeights};
pub use dequantize::{DequantizeColumns, DynamicQuantParams, dequantize_sums};
pub use dots::{dot_products, sliding_products};
pub use epilogue::{Clamp, StridedRows, ZeroPointCorrection, add_rows, clamp, correct_zero_points};
pub use format::{OperandType, ProductFormat, WeightSizes};
pub use gemm::{
    FloatEpilogue, multiply_compact, multiply_floats, multiply_halves, multiply_integers, multiply_to_bytes,
    widening_buffer_len,
};
pub use lhs::Lhs;
pub use pack::{Panels, pack_byte_rows, pack_channels_first, pack_columns, pack_rows};
pub use plain::PlainFactors;
pub use planes::{PlaneSums, PlaneTerm, copy_spaced};
pub use prefetch::prefetch;
pub use requantize::{ByteEpilogue, QuantizedResidual, Requantize, requantize};
pub use runs::Runs;
pub use saturation::{DeferredWeights, defer_saturating_weights};
pub use words::Word;
