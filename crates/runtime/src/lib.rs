//! Inferrite's graph rewrites, planning, memory and execution.
//!
//! An [`Engine`] holds a graph, its backends and everything prepared from them. Each thread runs it through a
//! [`Runner`] of its own. The `inferrite` crate adds the file formats and the built-in backends.
//!
//! ```
//! use std::sync::Arc;
//!
//! use inferrite_core::layer::UnaryOp;
//! use inferrite_core::{DataType, Dim, GraphBuilder, TensorView};
//! use inferrite_reference::Reference;
//! use inferrite_runtime::{Engine, Settings};
//!
//! let mut builder = GraphBuilder::new();
//! let x = builder.input("x", DataType::F32, [Dim::symbol("length")]);
//! let y = builder.layer(UnaryOp::RELU, [x]);
//! builder.output("y", y);
//!
//! let engine = Engine::new(builder.finish()?, vec![Arc::new(Reference)], Settings::default())?;
//! let outputs = engine.runner().run([("x", TensorView::new(&[2], &[-1.0f32, 2.0])?)])?;
//! assert_eq!(outputs["y"].values::<f32>()?, [0.0, 2.0]);
//! # Ok::<(), inferrite_runtime::Error>(())
//! ```

#![deny(unsafe_code)]

mod description;
mod engine;
mod error;
mod inputs;
mod limits;
mod outputs;
// Public only for the tests of the rewrites, which are in another crate.
#[doc(hidden)]
pub mod passes;
mod plan;
mod pool;
mod program;
mod run;
mod runner;
mod settings;
mod stop;
mod trace;
mod value_map;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use description::{Description, Observed, ValueInfo, WorkloadInfo};
pub use engine::Engine;
pub use error::{Error, Result, UnsupportedLayer};
pub use inferrite_registry::{Declined, Refusal};
pub use limits::Limits;
pub use outputs::Outputs;
// Public only for its tests and benchmark.
#[doc(hidden)]
pub use pool::Pool;
pub use runner::Runner;
pub use settings::Settings;
pub use stop::{Canceller, Interrupt};

/// Nothing that this crate guards is left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
