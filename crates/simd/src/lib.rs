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
//!
//! [`PreparedLayer`](inferrite_core::backend::PreparedLayer) packs a layer's weights once and runs it many times.
//!
//! The backend uses one *tier*: a set of CPU features that has kernels of its own, such as AVX2, or NEON with dot
//! products. In the code a tier is an [`Isa`], for "instruction set architecture".
//!
//! Inside the crate, `support` says which layers the backend takes. `products` makes the workloads of
//! convolutions, matrix products and attention, and `layers` all others. Both size their work by the model of the
//! CPU in `cpu`, and hand it to threads through `parallel`. `subnormals` keeps the smallest floats from slowing products.

// The one exception is a call to `sysctl` on Apple's systems.
#![cfg_attr(not(target_vendor = "apple"), forbid(unsafe_code))]
#![deny(unsafe_code)]

mod cpu;
mod layers;
mod parallel;
mod products;
mod ranges;
mod subnormals;
mod support;
mod window;

use inferrite_core::backend::{
    Backend, Context, Narrowing, Operation, Precision, Prepared, RowWise, Unsupported,
};
use inferrite_core::{DataType, Error, ErrorKind, Layer, Result};
pub use inferrite_kernels::Isa;
use inferrite_kernels::product::ProductFormat;

use self::cpu::{CacheSizes, CpuModel};
use self::products::{Planar, Prologue};

/// The CPU backend, fixed to one tier of vector instructions and to this machine's cache sizes.
#[derive(Clone, Copy, Debug)]
pub struct Simd {
    cpu: CpuModel,
}

impl Simd {
    /// Uses the best tier that the CPU has, up to the one that the environment variable `INFERRITE_ISA` names.
    ///
    /// # Errors
    /// Of the kind [`Settings`](ErrorKind::Settings), if the variable names no tier of this architecture.
    pub fn new() -> Result<Self> {
        match std::env::var_os("INFERRITE_ISA") {
            Some(cap) if !cap.is_empty() => Self::capped(&cap.to_string_lossy()),
            _ => Ok(Self::with_isa(Isa::best())),
        }
    }

    /// Uses the best tier that the CPU has, up to the one with this name.
    fn capped(name: &str) -> Result<Self> {
        Isa::capped(name).map(Self::with_isa).ok_or_else(|| {
            let tiers = Isa::names().join(", ");
            let message =
                format!("INFERRITE_ISA: {name:?} is not an instruction tier; the tiers are {tiers}");
            Error::new(ErrorKind::Settings, message)
        })
    }

    /// Uses this tier.
    pub fn with_isa(isa: Isa) -> Self {
        Self { cpu: CpuModel::new(isa, CacheSizes::of_this_machine()) }
    }

    /// The tier in use.
    pub fn isa(&self) -> Isa {
        self.cpu.isa
    }

    /// How many layers at the start of a chain run as one workload, if that holds a product or a recurrence.
    fn claim_product(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Option<usize> {
        let cpu = &self.cpu;
        let chain = &chain[..chain.iter().position(subnormals::are_needed).unwrap_or(chain.len())];
        if let Some(planar) = Planar::find(cpu, chain) {
            return Some(planar.layer_count());
        }
        if products::recurrent::fuses_input_product(chain) || products::channels_first::fuses(cpu, chain) {
            return Some(2);
        }
        // Whether convolutions are fused depends on the threads. So one that would run by planes, which rounds
        // differently, is left to do that.
        let convolutions = (1..chain.len()).filter(|&at| matches!(chain[at].layer, Layer::Conv(_)));
        let by_planes = convolutions.take(2).find(|&at| Planar::find(cpu, &chain[at..]).is_some());
        let chain = &chain[..by_planes.unwrap_or(chain.len())];
        if chain.first()?.layer.multiplies_matrices() {
            return Some(products::claim(cpu, chain, context));
        }
        Prologue::find(cpu, chain, context).map(|prologue| prologue.layer_count())
    }

    /// The workload of a chain, if that holds a product or a recurrence.
    fn create_product(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Option<Result<Prepared>> {
        let cpu = &self.cpu;
        if products::concat::is_joined(chain) {
            return Some(products::concat::create(cpu, chain, context));
        }
        if let Some(planar) = Planar::find(cpu, chain).filter(|planar| planar.layer_count() == chain.len()) {
            return Some(Ok(planar.create(cpu, context)));
        }
        products::recurrent::create(cpu, chain, context)
            .or_else(|| products::channels_first::create(cpu, chain, context))
            .or_else(|| Some(Prologue::find(cpu, chain, context)?.create(cpu, context)))
            .or_else(|| chain[0].layer.multiplies_matrices().then(|| products::create(cpu, chain, context)))
    }
}

impl Backend for Simd {
    fn name(&self) -> &str {
        "simd"
    }

    fn is_supported(&self, operation: &Operation<'_>) -> Result<(), Unsupported> {
        support::check(operation)
    }

    fn float_storage(&self, precision: Precision) -> DataType {
        let multiplies_halves = ProductFormat::f16(self.cpu.isa).is_some();
        if precision == Precision::F16 && multiplies_halves { DataType::F16 } else { DataType::F32 }
    }

    /// Only products gain from `f16`. Other layers may have to convert it, so they just pass it on.
    fn narrowing(&self, operation: &Operation<'_>) -> Narrowing {
        use Layer::{DetectionPostProcess, Dft, GridSample, NonMaxSuppression, RoiAlign};

        let is_product = operation.layer.multiplies_matrices();
        // Coordinates need more bits than `f16` has, and a spectrum more range.
        if matches!(
            operation.layer,
            GridSample(_) | RoiAlign(_) | NonMaxSuppression(_) | DetectionPostProcess(_) | Dft(_)
        ) {
            Narrowing::Declined
        } else if is_product && products::is_faster_in_half(&self.cpu, operation) {
            Narrowing::Gains
        } else if !is_product && support::check(operation).is_ok() {
            Narrowing::FollowsInputs
        } else {
            Narrowing::Declined
        }
    }

    fn claim(&self, chain: &[Operation<'_>], context: &Context<'_>) -> usize {
        self.claim_product(chain, context).unwrap_or_else(|| layers::claim(chain))
    }

    fn joins(&self, producer: &[Operation<'_>], reader: &[Operation<'_>]) -> bool {
        products::concat::joins(producer, reader)
    }

    fn create_workload(&self, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
        let first = chain.first().ok_or_else(|| Error::new(ErrorKind::Internal, "the chain is empty"))?;
        if let Some(prepared) = self.create_product(chain, context) {
            return Ok(subnormals::flush(chain, prepared?));
        }
        if let Some(prepared) = products::tied::create(&self.cpu, first, context)? {
            return Ok(prepared);
        }
        chain.iter().try_for_each(support::check)?;
        layers::create(&self.cpu, chain, context)
    }

    fn create_row_wise(
        &self,
        chain: &[Operation<'_>],
        context: &Context<'_>,
    ) -> Result<Option<Box<dyn RowWise>>> {
        match chain.first() {
            Some(first) if matches!(first.layer, Layer::MatMul(_)) => {
                let product = products::create_row_wise(&self.cpu, chain, context)?;
                Ok(product.map(|product| subnormals::flush_row_wise(chain, product)))
            }
            _ => Ok(layers::create_row_wise(&self.cpu, chain)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_tier_is_a_mistake_in_the_settings() {
        let error = Simd::capped("mmx").expect_err("there is no such tier");
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert!(error.to_string().contains("baseline"), "{error}");
        assert_eq!(Simd::capped("baseline").map(|simd| simd.isa()).ok(), Some(Isa::BASELINE));
    }
}
