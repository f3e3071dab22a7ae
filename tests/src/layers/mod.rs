//! Generators of random layers. Each fills a [`Case`] with one layer and its operands, in types of a
//! given [`Kind`].
//!
//! Real values stay near 1 throughout, so that quantized types use their range well and one tolerance
//! fits every size. The public functions that return a value add a part of a case, and serve the
//! generators of larger graphs too.

mod attention;
mod blocks;
mod catalog;
mod chains;
mod detection;
mod elementwise;
mod images;
mod indexing;
mod movement;
mod products;
mod recurrent;
mod reductions;

pub use attention::*;
pub use blocks::*;
pub use chains::*;
pub use detection::*;
pub use elementwise::*;
pub use images::*;
pub use indexing::*;
pub use movement::*;
pub use products::*;
pub use recurrent::*;
pub use reductions::*;

use crate::harness::{Case, Kind};

/// Fills a case with one layer, or one chain of them.
pub type Generator = fn(&mut Case, Kind) -> inferrite_core::Result<()>;
