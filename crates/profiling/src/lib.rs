//! Finds the layer that makes a model slow, or wrong.
//!
//! A [`Profiler`] listens to what engines report through `tracing`, beside any other layer of the
//! application's subscriber. Its [`Profile`] becomes a [`Report`] (a table or JSON), a Chrome trace or a web
//! page. [`compare`] runs a model on two engines and measures how far apart their tensors are.
//!
//! ```
//! use inferrite_profiling::Profiler;
//! use tracing_subscriber::prelude::*;
//!
//! let profiler = Profiler::new();
//! tracing_subscriber::registry().with(profiler.layer()).init();
//! // Build an engine and run it a few times, then:
//! println!("{}", profiler.take().report(&[]).layer_table());
//! ```

#![forbid(unsafe_code)]

mod ceiling;
mod chrome;
mod compare;
mod fields;
mod page;
mod profile;
mod profiler;
mod report;
mod table;
mod text;

pub use ceiling::{Bandwidth, Ceilings};
pub use compare::{Comparison, Difference, compare, real_values};
pub use profile::{Origin, Profile, Workload};
pub use profiler::Profiler;
pub use report::{Cost, KernelCost, LayerCost, OperatorCost, Report, Startup};
pub use table::{Table, printable, short_name};
