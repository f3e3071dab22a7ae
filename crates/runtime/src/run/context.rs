//! What all segments and loops of one run share.

use std::sync::Arc;

use inferrite_core::{AlignedBytes, Tensor, TensorMut};

use super::device::Devices;
use super::loop_outputs::Stacks;
use super::shortcuts::OnDevice;
use super::states::RunStates;
use crate::description::Observed;
use crate::memory::PointerLists;
use crate::plan::Planner;
use crate::segment::{Segment, SegmentCache};
use crate::stop::StopCheck;

/// One run of a model.
pub(crate) struct RunContext<'a, 'b> {
    pub planner: &'a Planner,
    pub segments: &'a SegmentCache,
    /// The names of the model's outputs, for errors about the caller's buffers.
    pub output_names: &'a [String],
    pub workspace: &'a mut Workspace,
    pub states: RunStates<'a>,
    pub observer: Observer<'b>,
    pub stop: StopCheck<'a>,
    /// The iterations of all loops so far, which have a limit.
    pub loop_iterations: usize,
    /// The inputs that the caller keeps on a device, by position. It is empty within a loop's body.
    pub device_inputs: &'a [Option<OnDevice>],
    /// Whether the caller has only [started](crate::Runner::start) the run, which may return while devices work on it.
    pub is_started: bool,
}

/// The memory and device queues that a runner keeps from run to run.
///
/// It runs one plan at a time, and nothing in an arena outlives its plan's run. So all plans share these.
#[derive(Default)]
pub(crate) struct Workspace {
    /// The host's arena. It grows to what the largest plan so far needs, and never shrinks.
    pub(super) arena: AlignedBytes,
    pub(super) pointer_lists: PointerLists,
    /// The running plan's [padded inputs](crate::plan::PaddedInput).
    pub(super) padded_inputs: Vec<Tensor>,
    pub devices: Devices,
}

/// What a run shows its caller on the way.
pub(crate) enum Observer<'a> {
    None,
    /// Each output of each workload, as soon as it is written.
    Tensors(&'a mut dyn FnMut(Observed<'_>)),
    /// Each segment, before it runs.
    Segments(&'a mut dyn FnMut(&Arc<Segment>)),
}

/// Where a plan writes its outputs: the first ones to `owned`, and the rest to `callers` or `stacks`.
pub(crate) struct OutputTargets<'a, 'b> {
    /// Tensors of the runner's, which are given the right types and shapes.
    pub owned: &'a mut [Tensor],
    /// The buffers that were passed to `run_into`, which must have the right types and shapes already.
    pub callers: &'a mut [TensorMut<'b>],
    /// For a loop's body, the stacks of its scanned values.
    pub stacks: Option<Stacks<'a, 'b>>,
    /// Where the caller wants some of `owned` on a device. Those tensors are then only a stop on the way, if that.
    pub on_device: &'a [Option<OnDevice>],
}

impl<'a> OutputTargets<'a, '_> {
    pub(super) fn all_owned(owned: &'a mut [Tensor]) -> Self {
        Self { owned, callers: &mut [], stacks: None, on_device: &[] }
    }
}
