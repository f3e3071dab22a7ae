//! Inputs that the caller gave in a device's memory, and that the host has no copy of.
//!
//! Mostly it needs none. But a shape may follow from an input's contents, or a layer on the host may read them, and
//! only planning tells. So a run starts without copies. Whatever finds that it needs one ends the run before that
//! has changed anything, with an error that names the input. The runner fetches it and tries again, and from then on
//! fetches it first. So the segments are the very ones that an input on the host would get.

use inferrite_core::{Error as CoreError, TensorInfo, ValueId};

use crate::error::Error;
use crate::program::RunValue;

impl<'a> RunValue<'a> {
    /// Such an input: a tensor like any other, but without its bytes.
    pub fn left_on_device(info: &'a TensorInfo) -> Self {
        Self::Tensor { info, bytes: &[] }
    }

    #[inline]
    pub fn is_left_on_device(self) -> bool {
        matches!(self, Self::Tensor { info, bytes: [] } if info.elements() > 0)
    }

    /// Ends the run if this, the program's value `id`, is such an input.
    pub fn require_on_host(self, id: ValueId) -> Result<(), CoreError> {
        if self.is_left_on_device() { Err(CoreError::NotKnown(id)) } else { Ok(()) }
    }
}

/// The position of the input for which [`RunValue::require_on_host`] gave this error, if it did.
pub(crate) fn input_wanted_on_host(error: &Error) -> Option<usize> {
    if let Error::Core(CoreError::NotKnown(ValueId(position))) = error { Some(*position) } else { None }
}
