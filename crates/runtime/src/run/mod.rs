//! Running programs, segment by segment.

mod device;
mod frame;
mod machine;
#[allow(unsafe_code)]
mod memory;
mod repeat;

use std::sync::Arc;

pub(crate) use frame::Frame;
use inferrite_core::{Tensor, TensorMut};
pub(crate) use machine::Machine;
pub(crate) use memory::{Access, Span};

use crate::Observed;
use crate::engine::Shared;
use crate::program::Segment;
use crate::stop::Stop;

/// What every frame of one run shares.
pub(crate) struct Run<'a, 'b> {
    pub shared: &'a Shared,
    pub machine: &'a mut Machine,
    pub watch: Watch<'b>,
    pub stop: Stop<'a>,
    /// Of all loops so far.
    pub iterations: usize,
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
