//! The KV cache of `GroupQueryAttention`: one for the keys and one for the values, each
//! `[batch, heads, steps, depth]`.
//!
//! It is a buffer, of which each sequence fills the start. So new steps are not appended, but written to their
//! positions. It may hold floats, or integers of 8 or 4 bits.

use inferrite_core::layer::{BinaryOp, CompareOp, Gather, Scatter, ScatterOp, UnaryOp};
use inferrite_core::lowering::Stack;
use inferrite_core::{DataType, StaticGraph, ValueId, ensure};

use super::positions::SequenceLengths;
use crate::node::Lowered;
use crate::ops::attention::heads::{UpdatedCache, swap_heads_and_steps};

const STEP_AXIS: usize = 2;

/// Writes new heads to their `[batch, steps]` positions in a cache, which grows if it is shorter than the longest
/// sequence. Attention then reads its first `lengths.total` steps, as floats.
pub fn write_to_cache(
    graph: &mut StaticGraph,
    past: Option<ValueId>,
    new: ValueId,
    positions: ValueId,
    lengths: &SequenceLengths,
    encoding: Option<CacheEncoding>,
) -> Lowered<UpdatedCache> {
    let float_type = graph.dtype(new);
    let [batch, new_steps, _, depth] = graph.dims(new)?;
    let mut new = swap_heads_and_steps(graph, new)?;
    if let Some(encoding) = encoding {
        new = encoding.encode(graph, new)?;
    }
    let mut cache = match past {
        Some(past) => past,
        None => graph.slice(new, STEP_AXIS, 0..0)?,
    };

    // Past a sequence's end, a buffer may hold a NaN, which even an attention weight of zero would pass on. So
    // those rows are zeroed.
    let [_, _, past_steps, _] = graph.dims(cache)?;
    let is_known_to_be_full = batch <= 1 && past_steps + new_steps == lengths.total;
    if past_steps > 0 && !is_known_to_be_full {
        let steps = graph.iota(past_steps, 1)?;
        let last = graph.along_axis(lengths.last_positions, 0, graph.rank(cache))?;
        let is_filled = graph.compare(CompareOp::LessOrEqual, steps, last)?;
        cache = graph.select(is_filled, cache, 0.0)?;
    }

    cache = graph.pad_end_to(cache, STEP_AXIS, lengths.total, None)?;
    if new_steps > 0 {
        // As in `append_to_cache`, attention sees a new key rounded to the cache's type.
        let new = graph.as_stored(new);
        let write =
            Scatter { places: Gather::Slices { axis: STEP_AXIS, batch_dims: 1 }, op: ScatterOp::Replace };
        cache = graph.layer(write, [cache, positions, new])?;
    }

    let mut in_use = graph.slice(cache, STEP_AXIS, 0..lengths.total)?;
    if let Some(encoding) = encoding {
        in_use = encoding.decode(graph, in_use, depth)?;
        in_use = graph.cast(in_use, float_type)?;
    }
    Ok(UpdatedCache { heads: swap_heads_and_steps(graph, in_use)?, present: cache })
}

/// How a quantized cache stores each signed integer.
#[derive(Clone, Copy, PartialEq)]
pub enum CacheBits {
    /// As an `i8`.
    Eight,
    /// Plus [`FOUR_BIT_OFFSET`], as half of a `u8`. The first of two neighbouring features is the low half.
    Four,
}

/// Makes a signed integer of 4 bits unsigned.
const FOUR_BIT_OFFSET: f32 = 8.0;

/// How a quantized cache holds floats: as `round(x / scale)`.
#[derive(Clone, Copy)]
pub struct CacheEncoding {
    /// One for the whole cache, or one for each head and feature.
    pub scale: ValueId,
    pub bits: CacheBits,
}

impl CacheEncoding {
    /// The scale as `f32`, in a shape that broadcasts to `x`.
    fn scale_for(self, graph: &mut StaticGraph, x: ValueId) -> Lowered {
        let [_, heads, _, depth] = graph.dims(x)?;
        let dims: &[usize] = if graph.info(self.scale).elements() == 1 { &[] } else { &[heads, 1, depth] };
        let scale = graph.reshape(self.scale, dims)?;
        graph.cast(scale, DataType::F32)
    }

    fn encode(self, graph: &mut StaticGraph, x: ValueId) -> Lowered {
        let scale = self.scale_for(graph, x)?;
        let x = graph.cast(x, DataType::F32)?;
        let scaled = graph.div(x, scale)?;
        let integers = graph.unary(UnaryOp::Round, scaled)?;
        if self.bits == CacheBits::Eight {
            return graph.cast(integers, DataType::I8);
        }

        let [batch, heads, steps, depth] = graph.dims(x)?;
        ensure!(depth.is_multiple_of(2), "a cache of 4 bits needs an even head size, not {depth}");
        let integers = graph.clamp(integers, -FOUR_BIT_OFFSET, FOUR_BIT_OFFSET - 1.0)?;
        let nibbles = graph.add(integers, FOUR_BIT_OFFSET)?;
        let pairs = graph.reshape(nibbles, &[batch, heads, steps, depth / 2, 2])?;
        let low = graph.slice(pairs, 4, 0..1)?;
        let high = graph.slice(pairs, 4, 1..2)?;
        let high = graph.mul(high, 1 << 4)?;
        let bytes = graph.add(low, high)?;
        let bytes = graph.reshape(bytes, &[batch, heads, steps, depth / 2])?;
        graph.cast(bytes, DataType::U8)
    }

    /// The `f32` numbers of a cache whose heads have `depth` features.
    fn decode(self, graph: &mut StaticGraph, stored: ValueId, depth: usize) -> Lowered {
        let integers = match self.bits {
            CacheBits::Eight => graph.cast(stored, DataType::F32)?,
            CacheBits::Four => {
                let low = graph.binary(BinaryOp::And, stored, 0b1111)?;
                let high = graph.binary(BinaryOp::ShiftRight, stored, 4)?;
                let pairs = graph.layer(Stack { axis: -1 }, [low, high])?;
                let nibbles = graph.reshape(pairs, &graph.shape(stored).with(3, depth)?)?;
                let nibbles = graph.cast(nibbles, DataType::F32)?;
                graph.sub(nibbles, FOUR_BIT_OFFSET)?
            }
        };
        let scale = self.scale_for(graph, integers)?;
        graph.mul(integers, scale)
    }
}
