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

#![forbid(unsafe_code)]

mod attention;
mod conv;
mod detection;
mod elementwise;
mod fourier;
mod indexing;
mod matmul;
mod movement;
mod normalize;
mod number;
mod operand;
mod product;
mod reduce;
mod resize;
mod sample;
mod walk;
mod workload;

use inferrite_core::backend::{Backend, Context, Implementation, Operation, Prepared, Record, Unsupported};
use inferrite_core::{Layer, Result, invalid};

use workload::Direct;

/// The backend that runs every layer, on one thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reference;

impl Backend for Reference {
    fn name(&self) -> &str {
        "reference"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        match operation.layer {
            Layer::If(_) | Layer::Loop(_) | Layer::Lowering(_) => {
                Err(Unsupported::Operator(operation.layer.name().into()))
            }
            _ => Ok(()),
        }
    }

    fn create_workload(&self, chain: &[Operation<'_>], _context: &Context<'_>) -> Result<Prepared> {
        let [operation] = chain else {
            return Err(invalid!("the reference backend runs one layer at a time, not {}", chain.len()));
        };
        self.is_supported(operation)?;
        let inputs = || operation.inputs.iter().flatten();
        let first = inputs().chain(&operation.outputs).next();
        let arithmetic = first.ok_or_else(|| invalid!("{operation} has no operands"))?.info.dtype();
        Ok(Prepared {
            implementation: Implementation::Host(Box::new(Direct::new(operation))),
            reads: inputs().map(|input| input.id).collect(),
            scratch_bytes: 0,
            record: Record { algorithm: "direct".into(), instruction_set: "scalar".into(), arithmetic },
        })
    }
}
