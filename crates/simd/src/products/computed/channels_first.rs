//! A convolution together with the transpose of its computed filter, as ONNX's channels-first layout puts one there.
//!
//! Packing moves every weight anyway, so it reads the filter as it was before the transpose.

use inferrite_core::backend::{Context, Operation, Prepared};
use inferrite_core::layer::Transpose;
use inferrite_core::{Layer, Result};

use crate::cpu::CpuModel;
use crate::products::arithmetic::Arithmetic;
use crate::products::product::Product;

/// A product that reads a channels-first filter, if the chain starts with such a transpose and convolution.
fn product_of<'a>(cpu: &CpuModel, chain: &[Operation<'a>]) -> Option<Product<'a>> {
    let [first, second, ..] = chain else { return None };
    let (Layer::Transpose(transpose), Layer::Conv(conv)) = (first.layer, second.layer) else { return None };
    let product = Product::conv(conv, second).ok()?;
    let (filter, geometry) = (first.output(), &product.geometry);
    let suits = *transpose == Transpose::to_channels_last(filter.info.rank())
        && product.weights.id == filter.id
        && product.input.id != filter.id
        && product.arithmetic == Arithmetic::Float
        && product.input.info.elements() > 0
        // Only the stages that pack panels take such a filter.
        && !geometry.is_depthwise()
        && geometry.output_channels >= cpu.isa.lanes();
    suits.then_some(Product { weights: first.input(0), has_channels_first_filter: true, ..product })
}

/// Whether the chain's first two layers run as one workload.
pub(crate) fn fuses(cpu: &CpuModel, chain: &[Operation<'_>]) -> bool {
    product_of(cpu, chain).is_some_and(|product| product.weights.constant.is_none())
}

/// The workload for two layers that [`fuses`] has accepted.
pub(crate) fn create(
    cpu: &CpuModel,
    chain: &[Operation<'_>],
    context: &Context<'_>,
) -> Option<Result<Prepared>> {
    let product = product_of(cpu, chain)?;
    Some(product.stage(cpu, context).map(|(stage, reads)| stage.into_prepared(reads)))
}
