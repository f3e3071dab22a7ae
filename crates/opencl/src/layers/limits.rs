//! The sizes that the kernels' 32-bit arithmetic can handle. Layers that exceed them are declined.

use inferrite_core::backend::Unsupported;

/// The most elements in a tensor, since kernels count them in an `int`.
pub(super) const MAX_ELEMENTS: usize = i32::MAX as usize;
/// The most elements that are sorted. Filling each line up to whole runs can double them.
pub(super) const MAX_SORTED_ELEMENTS: usize = MAX_ELEMENTS / 2;
/// The longest axis that is padded or has a window on it. A few positions along it can be added within an `int`.
pub(super) const MAX_PADDED_EXTENT: usize = 1 << 29;

/// Declines a `value` that is above its `limit`.
pub(super) fn at_most(what: &'static str, value: usize, limit: usize) -> Result<(), Unsupported> {
    if value <= limit { Ok(()) } else { Err(Unsupported::Limit { what, value, limit }) }
}
