//! Emits the events that [`inferrite_core::backend::trace`] describes. Spans are opened where their work is done.

use inferrite_core::Layer;
use inferrite_core::backend::KernelTiming;
use inferrite_core::backend::trace::{CREATED, KERNEL, LAYER, ORIGIN, PARAMETER, TARGET, field};
use tracing::{Level, event};

use crate::description::{ValueInfo, WorkloadInfo};
use crate::error::join;

/// Whether a subscriber listens for [`workload_created`].
pub(crate) fn wants_workloads() -> bool {
    tracing::event_enabled!(target: TARGET, Level::DEBUG)
}

/// Reports a new workload, then its layers with their parameters, then the layers of the file that it computes.
pub(crate) fn workload_created(workload: &WorkloadInfo) {
    let infos = |values: &[ValueInfo]| join(values.iter().map(|value| &value.info), "; ");
    event!(name: CREATED, target: TARGET, Level::DEBUG, {
        { field::ID } = workload.id.0,
        { field::OP } = workload.op().as_str(),
        { field::DESCRIPTOR } = join(workload.layers.iter().map(descriptor), "; ").as_str(),
        { field::INPUTS } = infos(&workload.inputs).as_str(),
        { field::OUTPUTS } = infos(&workload.outputs).as_str(),
        { field::BACKEND } = workload.backend.as_str(),
        { field::ALGORITHM } = &*workload.record.algorithm,
        { field::INSTRUCTION_SET } = &*workload.record.instruction_set,
        { field::ARITHMETIC } = workload.record.arithmetic.to_string().as_str(),
        { field::FLOPS } = workload.flops,
        { field::BYTES } = workload.bytes,
    });
    for layer in &workload.layers {
        event!(name: LAYER, target: TARGET, Level::DEBUG, {
            { field::ID } = workload.id.0,
            { field::OP } = layer.name(),
        });
        for parameter in layer.parameters() {
            event!(name: PARAMETER, target: TARGET, Level::DEBUG, {
                { field::ID } = workload.id.0,
                { field::NAME } = parameter.name(),
                { field::VALUE } = parameter.value().to_string().as_str(),
            });
        }
    }
    for origin in &workload.origins {
        event!(name: ORIGIN, target: TARGET, Level::DEBUG, {
            { field::ID } = workload.id.0,
            { field::INDEX } = origin.index as u64,
            { field::NAME } = origin.name.as_str(),
            { field::OP } = origin.op.as_str(),
        });
    }
}

/// A layer with its parameters, such as `Softmax(axis: 1, beta: 1.0)`, or just `Add` if it has none.
fn descriptor(layer: &Layer) -> String {
    let parameters = layer.parameters();
    if parameters.is_empty() {
        return layer.name().to_owned();
    }
    format!("{}({})", layer.name(), join(parameters, ", "))
}

/// Whether a subscriber listens for [`kernel_timing`]s. Devices record them only then.
pub(crate) fn wants_kernel_timings() -> bool {
    tracing::event_enabled!(target: TARGET, Level::TRACE)
}

/// Reports one kernel's run on a device.
pub(crate) fn kernel_timing(backend: &str, timing: &KernelTiming) {
    event!(name: KERNEL, target: TARGET, Level::TRACE, {
        { field::ID } = timing.workload.0,
        { field::BACKEND } = backend,
        { field::NAME } = timing.kernel.as_str(),
        { field::QUEUED_NS } = timing.queued_ns,
        { field::START_NS } = timing.start_ns,
        { field::END_NS } = timing.end_ns,
        { field::GLOBAL_SIZE } = join(timing.global_size, "x").as_str(),
        { field::LOCAL_SIZE } = join(timing.local_size, "x").as_str(),
    });
}
