//! The KV cache of `GroupQueryAttention`: one for the keys and one for the values, each
//! `[batch, heads, steps, depth]`.
//!
//! It is a buffer, of which each sequence fills the start. So new steps are not appended, but written to their
//! positions. It may hold floats, or integers of 8 or 4 bits.

use inferrite_core::layer::{BinaryOp, UnaryOp, Update};
use inferrite_core::lowering::Stack;
use inferrite_core::{DataType, Extent, StaticGraph, ValueId, ensure};

use super::windowed::Eviction;
use crate::node::Lowered;
use crate::ops::attention::heads::{STEP_AXIS, swap_heads_and_steps};

/// Where a call's new steps go.
pub enum Placement {
    /// In a cache of whole sequences, from the `offsets` on. It grows if it has room for fewer than `total` steps.
    Whole {
        offsets: ValueId,
        total: Extent,
    },
    Windowed(Eviction),
}

/// A cache after a call has added to it.
pub struct UpdatedCache {
    /// What attention reads: floats, heads first.
    pub heads: ValueId,
    /// The cache as the operator gives it back. What it holds after a sequence's end is unspecified.
    pub present: ValueId,
}

/// Writes new heads to a cache.
pub fn write_to_cache(
    graph: &mut StaticGraph,
    past: Option<ValueId>,
    new: ValueId,
    placement: &Placement,
    encoding: Option<CacheEncoding>,
) -> Lowered<UpdatedCache> {
    let float_type = graph.dtype(new);
    let [_, _, _, depth] = graph.dim_extents(new)?;
    let mut new = swap_heads_and_steps(graph, new)?;
    if let Some(encoding) = encoding {
        new = encoding.encode(graph, new)?;
    }
    // Attention must see a new key rounded to the cache's 16 bits, if it has those, as later calls will.
    let new = graph.as_stored(new);
    // An empty cache may come with any sizes, since a model need not declare them.
    let past = match past.filter(|&past| !graph.info(past).is_empty()) {
        Some(past) => past,
        None => graph.slice(new, STEP_AXIS, 0..0)?,
    };

    let [mut heads, present] = match *placement {
        Placement::Windowed(ref eviction) => eviction.write(graph, past, new)?,
        Placement::Whole { offsets, total } => [write_at(graph, past, new, offsets, total)?; 2],
    };
    if let Some(encoding) = encoding {
        if let Placement::Whole { total, .. } = *placement {
            heads = graph.slice(heads, STEP_AXIS, Extent::ZERO..total)?;
        }
        heads = encoding.decode(graph, heads, depth)?;
        heads = graph.cast(heads, float_type)?;
    }
    Ok(UpdatedCache { heads, present })
}

/// A cache of at least `total` steps, with the new ones at their offsets.
fn write_at(
    graph: &mut StaticGraph,
    past: ValueId,
    new: ValueId,
    offsets: ValueId,
    total: Extent,
) -> Lowered {
    let [_, _, past_steps, _] = graph.dim_extents(past)?;
    let [_, _, new_steps, _] = graph.dim_extents(new)?;
    if past_steps == 0 && new_steps == total {
        return Ok(new);
    }
    // Only the run knows whether a sequence reaches the old end. So the new steps cannot simply be joined on.
    let mut cache = past;
    if total > past_steps {
        let room =
            graph.zeros(graph.element_type(past), &graph.shape(past).with(STEP_AXIS, total - past_steps)?)?;
        cache = graph.concat(&[past, room], STEP_AXIS)?;
    }
    if new_steps == 0 { Ok(cache) } else { graph.layer(Update { axis: STEP_AXIS }, [cache, new, offsets]) }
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
        let [_, heads, _, depth] = graph.dim_extents(x)?;
        let dims: &[Extent] =
            if graph.info(self.scale).is_single() { &[] } else { &[heads, Extent::ONE, depth] };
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

        let [batch, heads, steps, depth] = graph.dim_extents(x)?;
        ensure!(depth.is_multiple_of(2), "a cache of 4 bits needs an even head size, not {depth}");
        let integers = graph.clamp(integers, -FOUR_BIT_OFFSET, FOUR_BIT_OFFSET - 1.0)?;
        let nibbles = graph.add(integers, FOUR_BIT_OFFSET)?;
        let pairs = graph.reshape(nibbles, &[batch, heads, steps, depth / 2, 2.into()])?;
        let low = graph.slice(pairs, 4, 0..1)?;
        let high = graph.slice(pairs, 4, 1..2)?;
        let high = graph.mul(high, 1 << 4)?;
        let bytes = graph.add(low, high)?;
        let bytes = graph.reshape(bytes, &[batch, heads, steps, depth / 2])?;
        graph.cast(bytes, DataType::U8)
    }

    /// The `f32` numbers of a cache whose heads have `depth` features.
    fn decode(self, graph: &mut StaticGraph, stored: ValueId, depth: Extent) -> Lowered {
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
