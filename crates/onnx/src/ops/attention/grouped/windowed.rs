//! A KV cache that has room only for a sliding window, or a little more: `sliding_window_cache`.
//!
//! It holds the latest steps of each sequence in order, from its first row on. A step that finds it full first evicts
//! all that have left the window. With room for 5 and a window of 3:
//!
//! ```text
//! length   cache        evicted so far
//! 5        a b c d e    0
//! 6        d e f . .    3
//! 7        d e f g .    3
//! ```

use inferrite_core::layer::{BinaryOp, Gather, Update};
use inferrite_core::{Extent, StaticGraph, ValueId, ensure};

use super::positions::SequenceLengths;
use crate::node::Lowered;
use crate::ops::attention::heads::{STEP_AXIS, integer};

/// How one call moves the steps of such caches. Each number is `i64[batch]`.
pub struct Eviction {
    /// The position in its sequence of the first row that attention reads.
    pub first_read: ValueId,
    /// The row, among those, of the first new step.
    offsets: ValueId,
    /// How many steps the call evicts.
    evicted: ValueId,
    /// Whether queries may see steps that the call evicts. Otherwise attention reads the cache that it gives back.
    is_staged: bool,
}

impl Eviction {
    /// For a call that adds some heads, from the positions `first_new` on, to a cache like `past`.
    pub fn new(
        graph: &mut StaticGraph,
        past: ValueId,
        window: usize,
        lengths: &SequenceLengths,
        first_new: ValueId,
    ) -> Lowered<Self> {
        let [_, _, capacity, _] = graph.dim_extents(past)?;
        ensure!(capacity >= window, "a cache of {capacity} steps cannot hold a window of {window}");
        let room = integer(graph, capacity)?;
        let batch_size = integer(graph, capacity - window + 1)?;
        let mut evicted_at = |length: ValueId| {
            let excess = graph.sub(length, room)?;
            let excess = graph.binary(BinaryOp::Max, excess, 0)?;
            let rounded_up = graph.add(excess, batch_size)?;
            let rounded_up = graph.sub(rounded_up, 1)?;
            let batches = graph.div(rounded_up, batch_size)?;
            graph.mul(batches, batch_size)
        };
        let (before, after) = (evicted_at(first_new)?, evicted_at(lengths.lengths)?);
        let is_staged = !lengths.is_one_token();
        let first_read = if is_staged { before } else { after };
        Ok(Self {
            first_read,
            offsets: graph.sub(first_new, first_read)?,
            evicted: graph.sub(after, before)?,
            is_staged,
        })
    }

    /// Adds new steps to a cache. It gives the steps that attention reads, and the cache after the call.
    pub fn write(&self, graph: &mut StaticGraph, past: ValueId, new: ValueId) -> Lowered<[ValueId; 2]> {
        let write = Update { axis: STEP_AXIS };
        let capacity = graph.shape(past).extent(STEP_AXIS);
        if !self.is_staged {
            let kept = rows_from(graph, past, STEP_AXIS, self.evicted, capacity)?;
            return Ok([graph.layer(write, [kept, new, self.offsets])?; 2]);
        }
        let longer = graph.concat(&[past, new], STEP_AXIS)?;
        let staged = graph.layer(write, [longer, new, self.offsets])?;
        Ok([staged, rows_from(graph, staged, STEP_AXIS, self.evicted, capacity)?])
    }
}

/// For each sequence, `count` positions along an axis from its `first` on. The last stands in for those beyond the end.
pub fn rows_from(graph: &mut StaticGraph, x: ValueId, axis: usize, first: ValueId, count: Extent) -> Lowered {
    let offsets = graph.iota(count, 0)?;
    let first = graph.along_axis(first, 0, 2)?;
    let positions = graph.add(offsets, first)?;
    let last = integer(graph, graph.shape(x).extent(axis) - 1)?;
    let positions = graph.binary(BinaryOp::Min, positions, last)?;
    graph.layer(Gather::Slices { axis, batch_dims: 1 }, [x, positions])
}
