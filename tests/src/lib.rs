//! Property tests: random layers and networks on every backend against the reference backend, and graphs after the
//! runtime's rewrites against the same graphs before.
//!
//! Test names hold the backend and the family, so `cargo test -p inferrite-tests simd::conv` picks some. Tests are
//! seeded, and read no files. `PROPTEST_CASES` sets the number of cases in each family, and `PROPTEST_RNG_SEED`
//! picks other ones.
//!
//! # How a test works
//!
//! ```text
//! random bytes ──► generator ──► Case ──► property ──► on failure, proptest shrinks the bytes,
//! (Choices)        a plain fn    graph, inputs,        and the simplest failing graph is printed
//!                                tolerance
//! ```
//!
//! A *generator* is a function that draws sizes, types and settings from its `harness::Case`, and adds
//! layers to the case's graph. A *family* is a generator with one kind of element type, such as `conv_q8`.
//!
//! | Module | What it holds |
//! |---|---|
//! | `harness` | Cases, the loop that tries them, and the comparison of results |
//! | `layers` | A generator for each layer, and for chains that backends fuse |
//! | `backends` | The table of families, each of which is tested on every backend, without the runtime |
//! | `networks`, `engines` | Generators of whole graphs, and their tests through the runtime |
//! | `rewrites` | A generator for each of the runtime's rewrites |
//! | `outliers` | NaNs and huge values in a convolution's input reach only the outputs whose windows hold them |
//! | `edge_values` | Elementwise layers at the ends of every type's range, and the special forms that random ones seldom take |
//! | `hostile` | Extreme sizes and settings give a result or a clear error, at once |
//! | `families` | A graph that was rewritten for one shape is right at every other |
//! | `fusions`, `joins` | Layers that share a workload, on `simd` and on OpenCL |
//! | `history` | Results do not depend on the shapes that an engine has run before |
//! | `compact_weights` | Keeping weights in 16 bits changes no bit of a result |
//! | `block_weights` | Weights in blocks stay packed, and activations are rounded only where that is permitted |
//! | `recurrences` | A long recurrence has a small plan, and can be stopped |
//! | `shared_device` | Threads that share an OpenCL device get the results that one does |
//! | `subjects` | The backends under test |
//!
//! # Adding a case
//!
//! - **A new layer.** Write a generator in `layers/`; `layers::transpose` is a short example. Name it in
//!   `layers/catalog.rs`, which does not compile until you do, and add a row to the table in `backends.rs`.
//! - **A new setting or fast path.** Make the layer's generator draw it, or draw sizes that reach it.
//! - **A new rewrite.** Write a generator in `rewrites/`, and add a row to the table in `rewrites/mod.rs`.

#![cfg(test)]
#![deny(unsafe_code)]

mod backends;
#[cfg(feature = "simd")]
mod block_weights;
#[cfg(feature = "simd")]
mod compact_weights;
#[cfg(feature = "simd")]
mod edge_values;
mod engines;
mod families;
#[cfg(feature = "simd")]
mod fusions;
mod harness;
#[cfg(feature = "simd")]
mod history;
#[cfg(feature = "simd")]
mod hostile;
#[cfg(feature = "opencl")]
mod joins;
#[cfg(feature = "simd")]
mod layer_fusions;
mod layers;
mod networks;
#[cfg(feature = "simd")]
mod outliers;
#[cfg(feature = "simd")]
mod recurrences;
mod rewrites;
#[cfg(feature = "opencl")]
mod shared_device;
mod subjects;
#[cfg(feature = "simd")]
mod unusual_products;
