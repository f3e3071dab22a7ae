//! Stages for weights that cannot be packed in advance: a run computes them, as in trackers, StyleGAN and attention
//! that is written out, or they are a batch of matrices.
//!
//! They use the same kernels as constant weights, and pack into scratch in each run.
//!
//! | Stage | Packs |
//! |---|---|
//! | `gemm.rs`, with `packer.rs` | A few panels at a time in each task, just before it multiplies them |
//! | `few_rows.rs`, `byte_row.rs`, [`dots`](super::dots) | Nothing |
//! | Those of [`depthwise`] and [`winograd`] | The whole filter, before the tasks start |
//!
//! `batched.rs` runs a stage for each matrix of a batch, and `channels_first.rs` spares a filter its transpose.

mod batched;
mod byte_row;
pub(crate) mod channels_first;
mod few_rows;
mod gemm;
mod packer;

use inferrite_core::Result;

use self::batched::Batched;
pub(super) use self::batched::Broadcast;
use self::byte_row::ByteRow;
use self::few_rows::FewRows;
pub(super) use self::gemm::ComputedGemm;
use super::depthwise::{self, ComputedDepthwise};
use super::dots::DotProducts;
use super::geometry::Geometry;
use super::product::Product;
use super::stage::Stage;
use super::winograd::ComputedWinograd;
use crate::cpu::CpuModel;

/// Makes the stage for a product whose input is not empty.
pub(super) fn create_stage(cpu: &CpuModel, product: &Product<'_>) -> Result<Box<dyn Stage>> {
    match product.matmul {
        Some((_, dims)) if product.has_batch_of_weights() => {
            let one = Product { geometry: Geometry::matrix(dims.m, dims.k, dims.n), ..*product };
            Ok(Box::new(Batched::new(product, dims, stage_for_one_filter(cpu, &one)?)?))
        }
        _ => stage_for_one_filter(cpu, product),
    }
}

fn stage_for_one_filter(cpu: &CpuModel, product: &Product<'_>) -> Result<Box<dyn Stage>> {
    if product.columns_per_channel == 1 && depthwise::suits(&product.geometry) {
        return Ok(Box::new(ComputedDepthwise::new(cpu.isa, product)));
    }
    if let Some(stage) = FewRows::new(cpu.isa, product) {
        return Ok(Box::new(stage));
    }
    if let Some(stage) = ByteRow::new(cpu.isa, product) {
        return Ok(Box::new(stage));
    }
    if let Some(stage) = DotProducts::of_computed_weights(cpu.isa, product) {
        return Ok(Box::new(stage));
    }
    Ok(match ComputedWinograd::variant_for(cpu, product) {
        Some(variant) => Box::new(ComputedWinograd::new(cpu, variant, product)?),
        None => Box::new(ComputedGemm::new(cpu, product)?),
    })
}
