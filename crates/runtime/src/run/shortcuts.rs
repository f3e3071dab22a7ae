//! Lets the tensors that a caller keeps on a device pass the host by.
//!
//! Every plan takes its inputs from the host and leaves its outputs there, so one plan serves all callers. Where a
//! tensor is in a device's memory instead, a copy within that device stands in for its upload or download:
//!
//! ```text
//! planned   Upload x,                   Launch Conv,  Download y
//! done      Copy from the caller's x,   Launch Conv,  Copy to the caller's y
//! ```
//!
//! No kernel is bound to the caller's memory, so each run can have other buffers at no cost.

use inferrite_core::backend::Region;
use inferrite_core::{AlignedBytes, TensorInfo, ValueId};

use crate::error::Result;
use crate::plan::Plan;
use crate::program::ValueLookup;
use crate::segment::Segment;

/// A tensor of the caller's, on the device of a backend that has accepted it.
pub(crate) struct OnDevice {
    /// That backend's position in the registry.
    pub backend: usize,
    pub info: TensorInfo,
    pub region: Region,
}

/// The caller's device tensors, as one plan sees them.
#[derive(Clone, Copy)]
pub(super) struct Shortcuts<'a> {
    plan: &'a Plan,
    /// The program's value for each of the plan's first inputs.
    input_ids: &'a [ValueId],
    /// By the program's value. It may end early, as `outputs` may.
    inputs: &'a [Option<OnDevice>],
    outputs: &'a [Option<OnDevice>],
    /// The host's blocks for the plan's first input and first output.
    first_input: usize,
    first_output: usize,
}

impl<'a> Shortcuts<'a> {
    #[inline]
    pub fn new(
        segment: &'a Segment,
        supplied: &[AlignedBytes],
        inputs: &'a [Option<OnDevice>],
        outputs: &'a [Option<OnDevice>],
    ) -> Self {
        let (plan, input_ids) = (&segment.plan, &segment.family.inputs[..]);
        let first_input = 2 * plan.states.len();
        let first_output = first_input + input_ids.len() + supplied.len();
        Self { plan, input_ids, inputs, outputs, first_input, first_output }
    }

    /// Ends the run if the plan needs an input on the host that has been left on its device.
    pub fn require_inputs(self, values: &dyn ValueLookup) -> Result<()> {
        for (block, &id) in (self.first_input..).zip(self.input_ids) {
            let is_needed = self.plan.host_uses.get(block).map_or(self.plan.devices.is_empty(), |uses| {
                uses.is_used_on_host || uses.uploaded_to.iter().any(|&to| self.source(block, to).is_none())
            });
            if is_needed || self.is_padded(block) {
                values.value(id).require_on_host(id)?;
            }
        }
        Ok(())
    }

    /// What stands in for a block that is uploaded to the plan's device at this position.
    pub fn source(self, block: usize, device: usize) -> Option<&'a Region> {
        let id = self.input_ids.get(block.checked_sub(self.first_input)?)?;
        self.region_on(device, self.inputs.get(id.0)?).filter(|_| !self.is_padded(block))
    }

    /// What stands in for a block that is downloaded from the plan's device at this position.
    pub fn target(self, block: usize, device: usize) -> Option<&'a Region> {
        self.region_on(device, self.outputs.get(block.checked_sub(self.first_output)?)?)
    }

    /// Each output that the caller wants on a device, after its block.
    pub fn outputs(self) -> impl Iterator<Item = (usize, &'a OnDevice)> {
        (self.first_output..).zip(self.outputs).filter_map(|(block, output)| Some((block, output.as_ref()?)))
    }

    /// Whether a block is an output that reaches the caller's memory by a copy within the device.
    pub fn has_target(self, block: usize) -> bool {
        let device = self.plan.host_uses.get(block).and_then(|uses| uses.downloaded_from);
        device.is_some_and(|device| self.target(block, device).is_some())
    }

    /// Whether a block [has a target](Self::has_target), and no later command reads it on the host.
    pub fn bypasses_host(self, block: usize) -> bool {
        let uses = self.plan.host_uses.get(block);
        self.has_target(block)
            && uses.is_some_and(|uses| !uses.is_used_on_host && uses.uploaded_to.is_empty())
    }

    /// The block of the plan's output at this position.
    pub fn output_block(self, position: usize) -> usize {
        self.first_output + position
    }

    fn is_padded(self, block: usize) -> bool {
        self.plan.padded_inputs.iter().any(|padded| self.first_input + padded.position == block)
    }

    fn region_on(self, device: usize, tensor: &'a Option<OnDevice>) -> Option<&'a Region> {
        let tensor = tensor.as_ref()?;
        (tensor.backend == self.plan.devices[device].backend).then_some(&tensor.region)
    }
}
