//! Inferrite's reference backend: every layer and type, written to be obviously right.
//!
//! It is the oracle that other backends are tested against, the constant folder, and the last fallback. Real
//! numbers are computed in `f64` and integers exactly, and both are narrowed to the output's type once.
//!
//! ```
//! use inferrite_core::backend::run_layer;
//! use inferrite_core::{TensorView, layer::BinaryOp};
//! use inferrite_reference::Reference;
//!
//! let (a, b) = (TensorView::new(&[2], &[3, 5])?, TensorView::new(&[], &[1])?);
//! let difference = run_layer(&Reference, BinaryOp::Sub, &[a, b])?;
//! assert_eq!(difference[0].values::<i32>()?, [2, 4]);
//! # Ok::<(), inferrite_core::Error>(())
//! ```
//!
//! # Reading the source
//!
//! `workload.rs` has the one `match` that leads from each layer to the function that computes it. Those functions
//! are written once for all element types, with the help of four small modules:
//!
//! | File | What it provides |
//! |---|---|
//! | `tensor.rs` | A layer's inputs and outputs, which convert their elements as they are read and written |
//! | `number.rs` | The two types that elements are widened to, `f64` and `i128`, and the arithmetic of each |
//! | `walk.rs` | Strides, broadcasting, and loops over a shape or along some of its axes |
//! | `memory.rs` | Allocations that fail with an error, since a model chooses their size |
//!
//! Convolutions and matrix products also share `product.rs`, for their arithmetic, and convolutions and pools
//! `window.rs`, for their taps.
//!
//! Speed comes second to plainness. The exceptions, each marked where it is made, are the layers that fold a
//! model's weights as it loads.

#![forbid(unsafe_code)]

mod attention;
mod conv;
mod detection;
mod elementwise;
mod fourier;
mod indexing;
mod integer_lstm;
mod matmul;
mod memory;
mod movement;
mod normalize;
mod number;
mod pool;
mod product;
mod recurrence;
mod reduce;
mod resize;
mod rotary;
mod sample;
mod suppression;
mod tensor;
mod walk;
mod window;
mod workload;

use inferrite_core::backend::{Backend, Context, Implementation, Operation, Prepared, Record, Unsupported};
use inferrite_core::layer::Family;
use inferrite_core::{Error, ErrorKind, Layer, Result};

use workload::LayerWorkload;

/// The backend that runs every layer, on one thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Backend for Reference {
    fn name(&self) -> &str {
        "reference"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        // The runtime expands control flow and lowerings. `workload.rs` has an arm for every other layer.
        if operation.layer.family() == Family::Expanded {
            return Err(Unsupported::Operator(operation.layer.name().into()));
        }
        Ok(())
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        let [operation] = chain else {
            let message = format!("the reference backend runs one layer at a time, not {}", chain.len());
            return Err(Error::new(ErrorKind::Internal, message));
        };
        self.is_supported(operation)?;
        if let Layer::Custom(custom) = operation.layer {
            return Prepared::custom(custom, operation);
        }
        let arithmetic = operation.input(0).info.dtype();
        Ok(Prepared {
            implementation: Implementation::Host(Box::new(LayerWorkload::new(operation, context.precision))),
            reads: operation.inputs.iter().flatten().map(|input| input.id).collect(),
            scratch_bytes: 0,
            record: Record { algorithm: "direct".into(), instruction_set: "scalar".into(), arithmetic },
        })
    }
}
