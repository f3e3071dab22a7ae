//! Finds the layer that makes a model slow, or wrong.
//!
//! A [`Profiler`] listens to what engines report through `tracing`, beside any other layer of the
//! application's subscriber. Its [`Profile`] becomes a [`Report`] (a table or JSON), a Chrome trace or a web
//! page. [`compare()`] runs a model on two engines and measures how far apart their tensors are.
//!
//! ```
//! # use inferrite_core::{DataType, GraphBuilder, TensorView, layer::UnaryOp};
//! # use inferrite_runtime::{Engine, Settings};
//! # let mut builder = GraphBuilder::new();
//! # let x = builder.input("x", DataType::F32, [1]);
//! # let y = builder.layer(UnaryOp::Exp, [x]);
//! # builder.output("y", y);
//! # let (graph, x) = (builder.finish()?, TensorView::new(&[1], &[0f32])?);
//! # let backends = vec![std::sync::Arc::new(inferrite_reference::Reference) as _];
//! use inferrite_profiling::Profiler;
//! use tracing_subscriber::prelude::*;
//!
//! let profiler = Profiler::new();
//! tracing_subscriber::registry().with(profiler.layer()).init();
//! let engine = Engine::new(graph, backends, Settings::default())?;
//! engine.runner().run([("x", x)])?;
//!
//! let report = profiler.take().report(&[]);
//! println!("{}", report.layer_table());
//! assert_eq!(report.layers[0].workload.op, "Exp");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Reading the source
//!
//! ```text
//! an engine's spans and events      named in `inferrite_core::backend::trace`
//!   | profiler.rs
//!   v
//! Profile (profile.rs) ---- chrome.rs ----> a Chrome trace --+
//!   | summary.rs, ceiling.rs                                 +--> a web page (page/)
//!   v                                                        |
//! Report (report.rs), which is also the JSON ----------------+
//!   | text.rs, table.rs
//!   v
//! tables for a terminal
//! ```
//!
//! `compare.rs` stands apart: it needs no profiler.

#![forbid(unsafe_code)]

mod ceiling;
mod chrome;
mod compare;
mod fields;
mod page;
mod profile;
mod profiler;
mod report;
mod summary;
mod table;
mod text;

pub use ceiling::{Bandwidth, Ceilings};
pub use compare::{Comparison, Difference, compare, real_values};
pub use profile::{FusedLayer, Origin, Parameter, Profile, Workload};
pub use profiler::Profiler;
pub use report::{Cost, KernelCost, LayerCost, OperatorCost, Report, Startup};
pub use table::{Table, printable, short_name};
