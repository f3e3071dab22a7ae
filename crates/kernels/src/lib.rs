//! Inferrite's vector micro-kernels for NEON, AVX2 and AVX-512.
//!
//! Kernels work on slices and know nothing of graphs or threads; `inferrite-simd` makes layers of them. None reads
//! or writes outside the buffers that it is given. Buffers that are too short for a call's sizes make it panic.
//!
//! ```
//! use inferrite_kernels::Isa;
//! use inferrite_kernels::softmax::{self, SoftmaxParams};
//!
//! let params = SoftmaxParams { scale: 1.0, log: false };
//! let mut probabilities = [0.0; 4];
//! softmax::rows(Isa::best(), params, &[3.0, 3.0, 0.0, f32::NEG_INFINITY], 2, &mut probabilities);
//! assert_eq!(probabilities, [0.5, 0.5, 1.0, 0.0]);
//! ```
//!
//! A *tier* is a set of CPU features that has kernels of its own, such as AVX2, or NEON with dot products. Its
//! type is [`Isa`], for "instruction set architecture". Every kernel takes one, and picks its instructions by it
//! at run time. A kernel is written once, against the traits of the private module `vector`, whose documentation
//! shows how it is then compiled for each vector width.
//!
//! | Modules | Kernels |
//! |---|---|
//! | [`product`] | Matrix products and convolutions |
//! | [`attention`] | The products of a few queries with keys and values that are not packed |
//! | [`recurrent`] | The steps of LSTMs, GRUs and RNNs |
//! | [`indexing`] | The places that gathers and scatters name |
//! | [`unary`], [`binary`], [`table`] | Functions of single elements |
//! | [`halves`] | The same on `f16`, where the tier has arithmetic for it |
//! | [`convert`], [`quantize`] | Conversions between stored types |
//! | [`reduce`], [`softmax`], [`normalize`], [`rotary`] | Work along rows or columns |
//! | [`subnormals`] | Flushing the smallest floats to zero, where they are slow |
//! | [`copy`], [`transpose`], [`resample`], [`grid`] | Moving and interpolating |
//! | [`boxes`] | The searches of non-maximum suppression |
//! | [`peak`] | A measure of a core's arithmetic peak |
//!
//! Three types for writing outputs are here because they need `unsafe` code: [`MatMut`] is a strided matrix,
//! [`Regions`] divides one among the caller's threads, and [`NonTemporal`] writes past the cache. So is
//! `HugePageBytes`, which holds packed weights on Linux.

#![deny(unsafe_code)]

pub mod attention;
pub mod binary;
pub mod boxes;
pub mod convert;
pub mod copy;
pub mod grid;
pub mod halves;
#[cfg(target_os = "linux")]
mod huge_pages;
pub mod indexing;
mod isa;
mod matrix;
mod non_temporal;
pub mod normalize;
pub mod peak;
pub mod product;
pub mod quantize;
pub mod recurrent;
pub mod reduce;
mod regions;
pub mod resample;
pub mod rotary;
pub mod softmax;
pub mod subnormals;
pub mod table;
pub mod transpose;
pub mod unary;
mod vector;

#[cfg(target_os = "linux")]
pub use huge_pages::HugePageBytes;
pub use isa::Isa;
pub use matrix::MatMut;
pub use non_temporal::NonTemporal;
pub use regions::{RegionOrigin, RegionSize, Regions};

/// The bytes in a cache line, on x86-64 and on most Arm cores.
const CACHE_LINE: usize = 64;

/// What a kernel does with the numbers that its output already holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// Ignores them.
    Overwrite,
    /// Combines them with its own results.
    Accumulate,
}

impl WriteMode {
    /// The mode for one part of a result that is made in several: part 0 has this mode, and the others accumulate.
    #[inline(always)]
    pub fn for_part(self, part: usize) -> Self {
        if part == 0 { self } else { Self::Accumulate }
    }
}
