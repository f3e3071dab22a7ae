//! A matrix product with constant weights, for any number of rows. Its workloads share one stage, and differ only in
//! how they divide the rows between threads.

use std::sync::Arc;

use inferrite_core::Result;
use inferrite_core::backend::{Context, Executor, RowWise, RowWorkload};

use super::arithmetic::Arithmetic;
use super::dynamic::DynamicProduct;
use super::fused::FusedProduct;
use super::geometry::Geometry;
use super::partition::WorkEstimate;
use super::patches::MAX_BLOCK_PIXELS;
use super::single::SingleStage;
use crate::cpu::CpuModel;

/// A stage that needs more scratch for a whole block of rows would waste it on a few.
const MAX_SCRATCH_BYTES: usize = 4 << 20;

struct RowWiseProduct {
    cpu: CpuModel,
    /// The product for one whole block of rows. Its stage computes any rows, a block at a time.
    block: SingleStage,
    estimate: WorkEstimate,
    arithmetic: Arithmetic,
    /// The elements in a row of the input.
    depth: usize,
}

/// `product` is of a `MatMul`, with more than one row.
pub(super) fn create(
    cpu: &CpuModel,
    mut product: FusedProduct<'_>,
    context: &Context<'_>,
) -> Result<Option<Box<dyn RowWise>>> {
    let FusedProduct {
        arithmetic, geometry: Geometry { input_channels: depth, output_channels, .. }, ..
    } = product;
    product.geometry = Geometry::matrix(MAX_BLOCK_PIXELS, depth, output_channels);
    let block = SingleStage::new(cpu, &product, context)?;
    if block.stage().scratch_bytes() > MAX_SCRATCH_BYTES {
        return Ok(None);
    }
    let estimate = block.stage().estimate(cpu);
    Ok(Some(Box::new(RowWiseProduct { cpu: *cpu, block, estimate, arithmetic, depth })))
}

impl RowWise for RowWiseProduct {
    fn with_rows(&self, rows: usize, executor: &dyn Executor) -> RowWorkload {
        let estimate = self.estimate.scaled(MAX_BLOCK_PIXELS, rows);
        let product = self.block.with_pixels(&self.cpu, rows, &estimate, executor);
        let Arithmetic::Dynamic { pixels_per_scale } = self.arithmetic else {
            return RowWorkload { scratch_bytes: product.scratch_bytes(), workload: Arc::new(product) };
        };
        let scales = if pixels_per_scale == 1 { rows } else { 1 };
        let dynamic = DynamicProduct::new(&self.cpu, product, rows * self.depth, scales, executor);
        RowWorkload { scratch_bytes: dynamic.scratch_bytes(), workload: Arc::new(dynamic) }
    }
}
