//! Inferrite's NEON and AVX backend. It picks algorithms, packs weights and splits work over threads;
//! the arithmetic is in `inferrite-kernels`.
//!
//! ```
//! use inferrite_core::backend::run_layer;
//! use inferrite_core::layer::MatMul;
//! use inferrite_core::TensorView;
//! use inferrite_simd::Simd;
//!
//! let (a, b) = (TensorView::new(&[1, 2], &[1.0f32, 2.0])?, TensorView::new(&[2, 1], &[3.0f32, 4.0])?);
//! let product = run_layer(&Simd::new()?, MatMul::default(), &[a, b])?;
//! assert_eq!(product[0].values::<f32>()?, [11.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod layers;
mod parallel;
mod products;

use inferrite_core::Result;
use inferrite_core::backend::{Backend, Context, Operation, Prepared, Unsupported};
pub use inferrite_kernels::{Isa, UnknownIsa};

/// The CPU backend, fixed to one tier of vector instructions.
#[derive(Clone, Copy, Debug)]
pub struct Simd {
    isa: Isa,
}

impl Simd {
    /// Uses the best tier that the CPU has, up to the one that the variable `INFERRITE_ISA` names.
    pub fn new() -> Result<Self, UnknownIsa> {
        let cap = std::env::var_os("INFERRITE_ISA").filter(|name| !name.is_empty());
        cap.map_or(Ok(Isa::best()), |name| Isa::capped(&name.to_string_lossy())).map(Self::with_isa)
    }

    /// Uses this tier.
    pub fn with_isa(isa: Isa) -> Self {
        Self { isa }
    }

    /// The tier in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }
}

impl Backend for Simd {
    fn name(&self) -> &str {
        "simd"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        if products::covers(operation.layer) { products::check(operation) } else { layers::check(operation) }
    }

    fn claim(&self, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
        match chain.first() {
            Some(first) if products::covers(first.layer) => products::claim(self.isa, chain, context),
            _ => layers::claim(chain),
        }
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        match chain.first() {
            Some(first) if products::covers(first.layer) => products::create(self.isa, chain, context),
            Some(_) => layers::create(self.isa, chain, context),
            None => Err(inferrite_core::invalid!("the chain is empty")),
        }
    }
}
