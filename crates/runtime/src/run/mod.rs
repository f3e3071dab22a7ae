//! Running programs, segment by segment.

mod device;
mod frame;
mod machine;
#[allow(unsafe_code)]
mod memory;
mod repeat;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub(crate) use frame::Frame;
use inferrite_core::{Tensor, TensorMut};
pub(crate) use machine::Machine;
pub(crate) use memory::{Access, Span};

use crate::engine::Shared;
use crate::program::Segment;
use crate::{Canceller, Observed, Result};

/// What every frame of one run shares.
pub(crate) struct Run<'a, 'b> {
    pub shared: &'a Shared,
    pub machine: &'a mut Machine,
    pub watch: Watch<'b>,
    pub cancelled: &'a AtomicU64,
    /// Which of its runner's runs this is.
    pub number: u64,
    /// Of all loops so far.
    pub iterations: usize,
}

impl Run<'_, '_> {
    fn check_cancelled(&self) -> Result<()> {
        Canceller::check(self.cancelled, self.number)
    }
}

/// What a run shows its caller on the way.
pub(crate) enum Watch<'a> {
    Nothing,
    Tensors(&'a mut dyn FnMut(Observed<'_>)),
    Segments(&'a mut dyn FnMut(&Arc<Segment>)),
}

/// Where a plan's outputs go: first into tensors that are resized to fit, then into the model's caller's.
pub(crate) struct Targets<'a, 'b> {
    pub owned: &'a mut [Tensor],
    pub given: &'a mut [TensorMut<'b>],
}

impl<'a> Targets<'a, '_> {
    fn owned(owned: &'a mut [Tensor]) -> Self {
        Self { owned, given: &mut [] }
    }
}
