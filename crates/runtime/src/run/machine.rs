//! Carries out the steps of a plan.

use inferrite_core::backend::trace::{DOWNLOAD, TARGET, UPLOAD, WORKLOAD, field};
use inferrite_core::backend::{Buffers, Executor, WorkloadId};
use inferrite_core::{AlignedBytes, Tensor, TensorView};
use tracing::trace_span;

use super::device::Devices;
use super::memory::{Blocks, Table};
use super::{Run, Targets, Watch};
use crate::plan::{Planner, Step};
use crate::program::{Feeds, Segment};
use crate::{Error, Observed, Result};

/// A runner's memory and queues. Segments run one at a time, so they all share these.
#[derive(Default)]
pub(crate) struct Machine {
    arena: AlignedBytes,
    table: Table,
    devices: Devices,
}

impl Machine {
    /// Ends a run: reports device timings if they are wanted, and waits for what a failed run left queued.
    pub fn finish(&mut self, planner: &Planner, failed: bool) -> Result<()> {
        Ok(self.devices.finish(planner, failed)?)
    }
}

impl Run<'_, '_> {
    pub(super) fn execute(
        &mut self,
        Segment { plan, imports, .. }: &Segment,
        values: &dyn Feeds,
        Targets { owned, given }: Targets<'_, '_>,
    ) -> Result<()> {
        let planner = &self.shared.planner;
        let Machine { arena, table, devices } = &mut *self.machine;
        arena.reuse(plan.host_bytes)?;
        devices.bind(planner, plan)?;

        let _caller = planner.pool.join();
        let mut blocks = Blocks::new(table);
        imports.iter().for_each(|value| blocks.push(values.feed(value.0).bytes()));
        let (resized, fixed) = plan.outputs.split_at(owned.len());
        for (tensor, info) in owned.iter_mut().zip(resized) {
            tensor.reuse(info)?;
            blocks.push_mut(tensor.bytes_mut());
        }
        for ((tensor, info), name) in given.iter_mut().zip(fixed).zip(&*self.shared.output_names) {
            if (tensor.info().dtype(), tensor.info().shape()) != (info.dtype(), info.shape()) {
                let (name, expected, found) = (name.clone(), info.to_string(), tensor.info().clone().into());
                return Err(Error::Mismatch { role: "output", name, expected, found });
            }
            blocks.push_mut(tensor.bytes_mut());
        }
        plan.constants.iter().for_each(|constant| blocks.push(constant.bytes()));
        blocks.push_mut(arena);

        for step in &plan.steps {
            self.stop.check()?;
            match step {
                Step::Host { workload, implementation, access } => {
                    let workload = &plan.workloads[*workload];
                    let span = workload_span(workload.id);
                    let traced = (!span.is_disabled()).then(|| planner.pool.traced(&span, workload.id));
                    let executor = traced.as_ref().map_or(&*planner.pool as &dyn Executor, |traced| traced);
                    let ran = span.in_scope(|| blocks.with(access, |all| implementation.run(all, executor)));
                    ran.map_err(|error| workload.blame(error))?;

                    if let Watch::Tensors(observer) = &mut self.watch {
                        blocks.with(access, |Buffers { outputs, .. }| {
                            workload.outputs.iter().zip(outputs).try_for_each(|(value, bytes)| {
                                let tensor = TensorView::from_bytes(value.info.clone(), bytes);
                                tensor.map(|tensor| observer(Observed { workload, value, tensor }))
                            })
                        })?;
                    }
                }
                Step::Launch { device, launch } => {
                    let part = &plan.devices[*device];
                    let (step, device) = (&part.launches[*launch], devices.get(part));
                    let workload = &plan.workloads[step.workload];
                    let queued = workload_span(workload.id).in_scope(|| device.launch(*launch, workload.id));
                    queued.map_err(|error| workload.blame(error))?;

                    if let Watch::Tensors(observer) = &mut self.watch {
                        for (value, span) in workload.outputs.iter().zip(&step.writes) {
                            let mut copy = Tensor::zeros(value.info.clone())?;
                            device.download(part, span, copy.bytes_mut()).map_err(|e| workload.blame(e))?;
                            observer(Observed { workload, value, tensor: copy.view() });
                        }
                    }
                }
                Step::Upload { device, from, to } => {
                    let _span =
                        trace_span!(target: TARGET, UPLOAD, { field::BYTES } = to.len as u64).entered();
                    let part = &plan.devices[*device];
                    blocks.with(from, |host| devices.get(part).upload(part, host.inputs[0], to))?;
                }
                Step::Download { device, from, to } => {
                    let bytes = from.len as u64;
                    let _span = trace_span!(target: TARGET, DOWNLOAD, { field::BYTES } = bytes).entered();
                    let part = &plan.devices[*device];
                    blocks
                        .with(to, |host| devices.get(part).download(part, from, host.outputs[0]))
                        .map_err(|error| blame_queued(&plan.workloads, error))?;
                }
                Step::Copy(access) => {
                    blocks.with(access, |all| all.outputs[0].copy_from_slice(all.inputs[0]))
                }
            }
        }
        Ok(())
    }
}

/// Names the layer that a device's queue holds responsible for an error.
fn blame_queued(workloads: &[crate::WorkloadInfo], error: inferrite_core::Error) -> inferrite_core::Error {
    let inferrite_core::Error::InWorkload { workload, .. } = error else { return error };
    match workloads.iter().find(|info| info.id == workload) {
        Some(info) => info.blame(error),
        None => error,
    }
}

#[inline]
fn workload_span(id: WorkloadId) -> tracing::Span {
    trace_span!(target: TARGET, WORKLOAD, { field::ID } = id.0)
}
