//! Running layers on a backend directly, without a graph or the runtime.
//!
//! [`PreparedLayer`] makes a layer's workload once and runs it many times. The functions here do both in one
//! call, for tests and for constant folding.

mod builder;
mod prepared;

pub use builder::LayerBuilder;
pub use prepared::PreparedLayer;

use super::{Backend, Context, Executor, Operation, PlanResources, Precision};
use crate::{Error, ErrorKind, Layer, Result, Tensor, TensorView, ValueId};

/// Runs one layer once, on the calling thread. To run it again, use a [`PreparedLayer`].
pub fn run_layer(
    backend: &dyn Backend,
    layer: impl Into<Layer>,
    inputs: &[TensorView<'_>],
) -> Result<Vec<Tensor>> {
    let builder = PreparedLayer::builder(layer);
    let builder = inputs.iter().fold(builder, |builder, input| builder.constant(input.to_tensor()));
    builder.prepare(backend)?.run(&[])
}

/// Prepares an operation and runs it once, with `feeds` for the inputs that are not constants.
///
/// Unlike [`run_layer`], it checks nothing: the operation must be valid, and one that the backend supports.
pub fn evaluate(
    backend: &dyn Backend,
    operation: &Operation<'_>,
    feeds: &[(ValueId, TensorView<'_>)],
    executor: &dyn Executor,
) -> Result<Vec<Tensor>> {
    let resources = PlanResources::default();
    let context = resources.context(Precision::F32, executor);
    evaluate_chain(backend, std::slice::from_ref(operation), feeds, &context)
}

/// Like [`evaluate`], for operations that the backend has [claimed](Backend::claim) as one workload.
pub fn evaluate_chain(
    backend: &dyn Backend,
    chain: &[Operation<'_>],
    feeds: &[(ValueId, TensorView<'_>)],
    context: &Context<'_>,
) -> Result<Vec<Tensor>> {
    if chain.is_empty() {
        return Err(Error::new(ErrorKind::Input, "there is no operation to evaluate"));
    }
    // A feed that the chain does not read is ignored.
    let (variables, inputs): (Vec<_>, Vec<_>) =
        feeds.iter().filter_map(|(id, view)| Some((prepared::find_input(chain, *id)?, view.clone()))).unzip();
    PreparedLayer::new(backend, chain, &variables, context, context.executor)?.run(&inputs)
}
