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
//!
//! # How the crate is laid out
//!
//! Each module imports only from the rows below its own. To follow a run, read from the top. What a run does when
//! an input has a new shape is told in `segment/mod.rs`.
//!
//! | Module | Its job |
//! |---|---|
//! | `runner` | One thread's handle: takes the caller's tensors, and keeps the state tensors |
//! | `engine`, `signatures` | Own what all runners share: the planner, and each graph's program and cache of segments |
//! | `run` | Walks through a program, and executes the plan of each segment |
//! | `segment` | Replays a stretch of a program for a family of shapes, and caches its plans |
//! | `ties` | Makes states of tied inputs. It tells how state lives in place |
//! | `program` | The model as a flat list of instructions |
//! | `plan` | From a static graph to workloads and their memory |
//! | `passes` | Graph rewrites |
//! | `pool` | The threads |
//! | `trace` | The events for `tracing` |
//! | `description` | What tools see of a plan |
//! | `settings` | What users choose |
//! | `inputs` | Checks a caller's tensors, and decides whose fault a wrong shape is |
//! | `ports` | Corrects what a model declares about its outputs |
//! | `limits`, `stop` | Bounds on a model, and cancellation |
//! | `memory` | Turns a plan's addresses into slices |
//! | `device_tensor`, `error`, `mutex`, `outputs`, `value_map` | Small types and helpers |

#![deny(unsafe_code)]

mod description;
mod device_tensor;
mod engine;
mod error;
mod inputs;
mod limits;
#[allow(unsafe_code)]
mod memory;
mod mutex;
mod outputs;
// Public only for the tests of the rewrites, which are in another crate.
#[doc(hidden)]
pub mod passes;
mod plan;
mod pool;
mod ports;
mod program;
mod run;
mod runner;
mod segment;
mod settings;
mod signatures;
mod stop;
mod ties;
mod trace;
mod value_map;

pub use description::{Description, Observed, ValueInfo, WorkloadInfo};
pub use device_tensor::{DeviceTensor, Input, Output};
pub use engine::Engine;
pub use error::{Error, Result, UnsupportedLayer};
pub use inferrite_registry::{Declined, Refusal};
pub use limits::Limits;
pub use outputs::Outputs;
pub use plan::check_supported;
// Public only for its tests and its benchmark.
#[doc(hidden)]
pub use pool::Pool;
pub use pool::ThreadGroup;
pub use runner::Runner;
pub use settings::{Settings, Tie};
pub use signatures::SignatureSource;
pub use stop::{Canceller, Interrupt};
pub use ties::StatePort;
