//! Running a layer on a backend directly, without the runtime.

use super::{
    Backend, Buffers, Context, DeviceWorkload, Domain, Executor, Implementation, Operand, Operation,
    Precision, Region, Sequential, WeightStore, WorkloadId,
};
use crate::{AlignedBytes, Layer, Result, Tensor, TensorView, ValueId, ensure, invalid};

/// Runs one layer once, on the calling thread. To run anything twice, the runtime is much faster.
pub fn run_layer(
    backend: &dyn Backend,
    layer: impl Into<Layer>,
    inputs: &[TensorView<'_>],
) -> Result<Vec<Tensor>> {
    let layer = layer.into();
    let outputs = layer.infer(&inputs.iter().map(|input| Some(input.info())).collect::<Vec<_>>())?;
    let constants: Vec<_> = inputs.iter().map(|input| Some(input.to_tensor().into())).collect();
    evaluate(backend, &Operation::on_constants(&layer, &constants, &outputs), &[], &Sequential)
}

/// Prepares an operation and runs it once, with `feeds` for the inputs that are not constants.
pub fn evaluate(
    backend: &dyn Backend,
    operation: &Operation<'_>,
    feeds: &[(ValueId, TensorView<'_>)],
    executor: &dyn Executor,
) -> Result<Vec<Tensor>> {
    let context = Context { precision: Precision::F32, executor, weights: &WeightStore::default() };
    evaluate_chain(backend, std::slice::from_ref(operation), feeds, &context)
}

/// Like [`evaluate`], for operations that the backend has [claimed](Backend::claim) as one workload.
pub fn evaluate_chain(
    backend: &dyn Backend,
    chain: &[Operation<'_>],
    feeds: &[(ValueId, TensorView<'_>)],
    context: &Context<'_>,
) -> Result<Vec<Tensor>> {
    let last = chain.last().ok_or_else(|| invalid!("the chain is empty"))?;
    let blank = || last.outputs.iter().map(|output| Tensor::zeros(output.info.clone())).collect();
    if last.outputs.iter().all(|output| output.info.elements() == 0) {
        return blank();
    }
    let (prepared, reads) = if last.layer.is_view() {
        (None, vec![last.input(0).id])
    } else {
        let mut prepared = backend.create_workload(chain, context)?;
        let reads = std::mem::take(&mut prepared.reads);
        (Some(prepared), reads)
    };

    let operand = |id: &ValueId| {
        let mut operands = chain.iter().flat_map(|operation| operation.inputs.iter().flatten());
        operands
            .find(|operand| operand.id == *id)
            .ok_or_else(|| invalid!("the workload reads {id}, a stranger"))
    };
    let operands: Vec<&Operand> = reads.iter().map(operand).collect::<Result<_>>()?;
    let constants: Vec<_> = operands
        .iter()
        .map(|operand| operand.constant.map(|c| c.read()).transpose())
        .collect::<Result<_>>()?;
    let mut inputs = Vec::with_capacity(operands.len());
    for (operand, constant) in operands.iter().zip(&constants) {
        let fed = || feeds.iter().find(|(id, _)| *id == operand.id).map(|(_, view)| view.clone());
        let view = constant.as_ref().map(|data| data.view()).or_else(fed);
        let view = view.ok_or_else(|| invalid!("{} was not given", operand.id))?;
        let fits = view.info().dtype() == operand.info.dtype() && view.info().shape() == operand.info.shape();
        ensure!(fits, "{} is {}, expected {}", operand.id, view.info(), operand.info);
        inputs.push(if view.bytes().is_empty() {
            bytemuck::cast_slice::<u64, u8>(&[])
        } else {
            view.bytes()
        });
    }

    // Only now, since the backend that folds constants refuses what passes the limits.
    let mut outputs: Vec<_> = blank()?;
    let mut written: Vec<_> = outputs.iter_mut().map(Tensor::bytes_mut).collect();
    match prepared.map(|prepared| (prepared.implementation, prepared.scratch_bytes)) {
        None => written[0].copy_from_slice(inputs[0]),
        Some((Implementation::Host(workload), scratch)) => {
            let scratch = &mut AlignedBytes::zeroed(scratch)?;
            workload.run(Buffers { inputs: &inputs, outputs: &mut written, scratch }, context.executor)?;
        }
        Some((Implementation::Device(workload), scratch)) => {
            let domain = backend.domain().ok_or_else(|| invalid!("{} has no device", backend.name()))?;
            run_on_device(domain, &*workload, &inputs, &mut written, scratch)?;
        }
    }
    Ok(outputs)
}

fn run_on_device(
    domain: &dyn Domain,
    workload: &dyn DeviceWorkload,
    inputs: &[&[u8]],
    outputs: &mut [&mut [u8]],
    scratch: usize,
) -> Result<()> {
    let filled =
        |bytes: &&[u8]| Ok(Region { buffer: domain.allocate_constant(bytes)?, offset: 0, len: bytes.len() });
    let blank = |len: usize| Ok(Region { buffer: domain.allocate(len)?, offset: 0, len });
    let sources: Vec<_> = inputs.iter().map(filled).collect::<Result<_>>()?;
    let targets: Vec<_> = outputs.iter().map(|bytes| blank(bytes.len())).collect::<Result<_>>()?;
    let (scratch, mut queue) = (blank(scratch)?, domain.queue(false)?);
    let mut launch = workload.bind(&sources, &targets, &scratch)?;
    launch.enqueue(&mut *queue, WorkloadId(0))?;
    targets.iter().zip(outputs).try_for_each(|(from, to)| queue.download(from, to))
}
