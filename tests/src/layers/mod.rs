//! Generators of random layers. Each fills a [`Case`](crate::harness::Case) with one, in types of a given kind.
//!
//! Real values stay near 1 throughout, so that grids are used well and one tolerance fits every size.

mod chains;
mod elementwise;
mod images;
mod indexing;
mod movement;
mod products;
mod reductions;

pub use chains::*;
pub use elementwise::*;
pub use images::*;
pub use indexing::*;
pub use movement::*;
pub use products::*;
pub use reductions::*;
