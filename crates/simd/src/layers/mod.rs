//! Every layer but the products and attention.
//!
//! Each layer's module has a `create` function, which works out all that it can ahead of the run and gives a
//! [`LayerWorkload`]: usually a closure that fills one [region](crate::parallel) of the output. Elementwise
//! layers and chains of them have a guide of their own, in [`elementwise`]. All layers share these modules:
//!
//! | Module | Holds |
//! |---|---|
//! | [`workload`] | The workload, and the ways of dividing its output between threads |
//! | [`encoding`] | How tensors are stored, and the type that each is computed in |
//! | [`view`] | Strided views, for broadcasting, slicing and transposing |
//! | [`combiner`] | The arithmetic of reductions and pooling |
//! | [`sequence`] | Several workloads in a row, for a rare type or axis that has no loop of its own |

pub(crate) mod arg_reduce;
mod combiner;
mod cumulative;
pub(crate) mod detection;
mod elementwise;
pub(crate) mod encoding;
mod fourier;
mod function;
pub(crate) mod indexing;
mod layer_norm;
mod movement;
mod non_zero;
pub(crate) mod pad;
pub(crate) mod pool;
mod reduce;
pub(crate) mod resize;
pub(crate) mod rotary;
pub(crate) mod sample;
mod sequence;
mod softmax;
mod top_k;
mod transpose;
mod update;
mod view;
mod workload;

use inferrite_core::backend::{Context, Operation, Prepared, RowWise, Unsupported};
use inferrite_core::{Layer, Result};

pub(crate) use self::function::function;
use self::indexing::SliceChain;
use self::sample::SamplingChain;
use self::workload::{LayerContext, LayerWorkload};
use crate::cpu::CpuModel;

/// How many layers at the start of a chain run as one workload: an addition and the normalisation after it, a
/// concatenation and its update, a conversion and its resize, the gathers of a slice, a crop and its
/// padding, a sampling layer and its transposes, several elementwise layers, or else the first layer alone.
pub(crate) fn claim(chain: &[Operation<'_>]) -> usize {
    if layer_norm::fuses_addition(chain)
        || update::fuses_concat(chain)
        || resize::fuses_conversion(chain)
        || pad::fuses_crop(chain)
    {
        2
    } else if let Some(sampling) = SamplingChain::leading(chain) {
        sampling.layer_count()
    } else if let Some(slice) = SliceChain::leading(chain) {
        slice.layer_count()
    } else {
        elementwise::claim(chain)
    }
}

/// Makes the workload for one supported layer, or for a chain that was [claimed](claim).
pub(crate) fn create(cpu: &CpuModel, chain: &[Operation<'_>], context: &Context<'_>) -> Result<Prepared> {
    if let Layer::Custom(custom) = chain[0].layer {
        return Prepared::custom(custom, &chain[0]);
    }
    let layer_context = LayerContext {
        cpu,
        executor: context.executor,
        precision: context.precision,
        tables: &context.tables(),
    };
    let packed_lookup = match chain[0].layer {
        Layer::Gather(layer) => {
            indexing::gather_packed(layer_context, layer, &chain[0], |blocks| blocks.shared(cpu, context))?
        }
        _ => None,
    };
    Ok(packed_lookup.map_or_else(|| workload_for(layer_context, chain), Ok)?.into_prepared(cpu.isa))
}

/// The row-wise form of a claimed chain, if it has one.
pub(crate) fn create_row_wise(cpu: &CpuModel, chain: &[Operation<'_>]) -> Option<Box<dyn RowWise>> {
    let Layer::LayerNorm(norm) = chain.last()?.layer else { return None };
    layer_norm::create_row_wise(cpu, norm, chain)
}

/// But for sampling and slices, a chain's last layer tells its kind: a fused addition comes before its normalisation.
fn workload_for(context: LayerContext, chain: &[Operation<'_>]) -> Result<LayerWorkload> {
    if let Some(sampling) = SamplingChain::leading(chain) {
        return sampling.create(context);
    }
    if let Some(slice) = SliceChain::leading(chain) {
        return Ok(slice.create(context));
    }
    let last = &chain[chain.len() - 1];
    match last.layer {
        Layer::Reduce(layer) => reduce::create(context, layer.op, layer.axes, last),
        Layer::ArgReduce(layer) => arg_reduce::create(context, layer, last),
        Layer::TopK(layer) => Ok(top_k::create(context, layer, last)),
        Layer::Cumulative(layer) => cumulative::create(context, layer, last),
        Layer::Softmax(layer) => softmax::create(context, layer, last),
        Layer::LayerNorm(layer) => layer_norm::create(context, layer, chain),
        Layer::Rotary(layer) => rotary::create(context, layer, last),
        Layer::Pool(layer) => pool::create(context, layer, last),
        Layer::Resize(layer) => resize::create(context, layer, chain),
        Layer::Dft(layer) => fourier::create(context, layer, last),
        Layer::NonZero => Ok(non_zero::create(context, last)),
        Layer::NonMaxSuppression(layer) => detection::suppression(context, *layer, last),
        Layer::DetectionPostProcess(layer) => detection::post_process::create(context, *layer, last),
        Layer::Transpose(layer) => Ok(transpose::create(context, layer, last)),
        Layer::Broadcast(_) => Ok(movement::broadcast(context, last)),
        Layer::Slice(axes) => Ok(movement::slice(context, axes, last)),
        Layer::Concat(axis) => Ok(movement::concat(context, *axis, last)),
        Layer::Pad(layer) => pad::create(context, layer, chain),
        Layer::Gather(layer) => Ok(indexing::gather(context, layer, last)),
        Layer::Scatter(layer) => indexing::scatter(context, layer, last),
        Layer::Update(layer) => Ok(match *chain[0].layer {
            Layer::Concat(axis) => update::after(movement::concat(context, axis, &chain[0]), layer, last),
            _ => update::create(layer, last),
        }),
        layer if layer.is_elementwise() => elementwise::create(context, chain),
        other => Err(Unsupported::Operator(other.name().into()).into()),
    }
}
