//! Sums of products: matrix multiplication, depthwise convolution and Winograd's transforms.
//!
//! A [`Format`] names the operand types and the instruction that multiplies them. The right-hand matrix is
//! packed once into panels of a few vectors' width; the left-hand one is read where it lies, so that a
//! convolution needs no im2col copy.

mod bytes;
mod depthwise;
mod dots;
mod finish;
mod format;
mod gemm;
mod instruction;
#[cfg(target_arch = "aarch64")]
mod neon;
mod operands;
mod pack;
mod remainder;
mod requantize;
#[cfg(test)]
mod tests;
pub mod winograd;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use bytes::ByteRange;
pub use depthwise::{Depthwise, Line, Sink};
pub use dots::dot_products;
pub use finish::{Grid, add_rows, clamp, scale_sums, subtract_outer};
pub use format::{Format, Operand};
pub use gemm::{Epilogue, Lhs, multiply, multiply_to_bytes, prefetch};
pub use operands::{flip, interleave_pairs, interleave_quads, widen};
pub use pack::{pack_columns, pack_rows};
pub use remainder::{Remainder, take_remainders};
pub use requantize::{Addend, ByteEpilogue, Requantize, requantize};
