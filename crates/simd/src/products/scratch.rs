//! Dividing a thread's scratch into buffers.
//!
//! A workload adds up the sizes of its buffers with [`total_bytes`] when it is made, and carves them out with
//! [`take`] in each run. So a run allocates nothing, and every buffer starts on a cache line.

use bytemuck::Pod;

use crate::parallel::padded;

/// The scratch that buffers of these sizes need.
pub(super) fn total_bytes<const N: usize>(sizes: [usize; N]) -> usize {
    sizes.into_iter().map(padded).sum()
}

/// Takes a buffer of `bytes` bytes from the front of the scratch.
pub(super) fn take<'a, T: Pod>(scratch: &mut &'a mut [u8], bytes: usize) -> &'a mut [T] {
    let (taken, rest) = std::mem::take(scratch).split_at_mut(padded(bytes));
    *scratch = rest;
    // An empty scratch need not be aligned for `T`.
    if bytes == 0 { &mut [] } else { bytemuck::cast_slice_mut(&mut taken[..bytes]) }
}
