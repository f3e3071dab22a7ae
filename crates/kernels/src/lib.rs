//! Inferrite's vector micro-kernels for NEON, AVX2 and AVX-512.
//!
//! Kernels work on slices and know nothing of graphs or threads. Each is written once, against a small
//! vector trait, and takes an [`Isa`] that picks the instructions at run time. None reads or writes outside
//! the buffers that it is given; buffers that are too short for a call's sizes make it panic.
//!
//! ```
//! use inferrite_kernels::{Isa, softmax};
//!
//! let mut shares = [0.0; 4];
//! softmax::rows(Isa::best(), &[3.0, 3.0, 0.0, f32::NEG_INFINITY], &mut shares, 2, 1.0, false);
//! assert_eq!(shares, [0.5, 0.5, 1.0, 0.0]);
//! ```

#![deny(unsafe_code)]

pub mod binary;
mod bypass;
pub mod convert;
pub mod copy;
mod isa;
mod matrix;
pub mod normalize;
pub mod peak;
pub mod product;
pub mod quantize;
pub mod reduce;
pub mod resample;
pub mod softmax;
pub mod table;
mod tiles;
pub mod transpose;
pub mod unary;
mod vector;

pub use bypass::Bypass;
pub use isa::Isa;
pub use matrix::MatMut;
pub use tiles::{TileOrigin, TileSize, Tiles};
