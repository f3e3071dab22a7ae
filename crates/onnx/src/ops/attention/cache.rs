//! The cache of keys or of values that `GroupQueryAttention` keeps, as `[batch, heads, steps, depth]`.

use inferrite_core::layer::{BinaryOp, CompareOp, Gather, PadMode, Scatter, ScatterOp, UnaryOp};
use inferrite_core::lowering::Stack;
use inferrite_core::{DataType, StaticGraph, ValueId, ensure};

use super::heads::swap;
use crate::node::Lowered;
use crate::ops::shape::pad_or_crop;

/// Where a call writes to a cache, and how much of it is in use afterwards.
pub struct Occupancy {
    /// `[batch, new steps]`: the place of each new step.
    pub places: ValueId,
    /// `[batch]`: the last place that each sequence fills.
    pub last: ValueId,
    /// No sequence is longer than this.
    pub total: usize,
}

/// A cache after a call.
pub struct Updated {
    /// The operator's output.
    pub present: ValueId,
    /// The floats of its first `total` steps, as heads.
    pub heads: ValueId,
}

/// Writes new heads to a cache, which grows if it is shorter than the longest sequence.
pub fn update(
    g: &mut StaticGraph,
    past: Option<ValueId>,
    new: ValueId,
    occupancy: &Occupancy,
    encoding: Option<Encoding>,
) -> Lowered<Updated> {
    let (floats, [batch, new_steps, _, depth]) = (g.dtype(new), g.dims(new)?);
    let mut new = swap(g, new)?;
    if let Some(encoding) = encoding {
        new = encoding.encode(g, new)?;
    }
    let mut present = past.map_or_else(|| g.slice(new, 2, 0..0), Ok)?;
    let [_, _, past_steps, _] = g.dims(present)?;
    if past_steps > 0 && (batch > 1 || past_steps + new_steps != occupancy.total) {
        // Past a sequence's end, a buffer may hold anything, and a weight of zero does not hide a NaN.
        let (steps, last) = (g.iota(past_steps, 1)?, g.along_axis(occupancy.last, 0, 4)?);
        let filled = g.compare(CompareOp::LessOrEqual, steps, last)?;
        present = g.select(filled, present, 0.0)?;
    }
    let growth = occupancy.total.saturating_sub(past_steps) as i64;
    present = pad_or_crop(g, present, &[[0; 2], [0; 2], [0, growth], [0; 2]], PadMode::Constant, None)?;
    if new_steps > 0 {
        // A key counts as the cache holds it, so that it is the same in this call and in later ones.
        let new = g.as_stored(new);
        let write = Scatter { places: Gather::Slices { axis: 2, batch_dims: 1 }, op: ScatterOp::Replace };
        present = g.layer(write, [present, occupancy.places, new])?;
    }

    let mut filled = g.slice(present, 2, 0..occupancy.total)?;
    if let Some(encoding) = encoding {
        filled = encoding.decode(g, filled, depth)?;
        filled = g.cast(filled, floats)?;
    }
    Ok(Updated { present, heads: swap(g, filled)? })
}

/// How a quantized cache holds floats: as signed multiples of a scale.
#[derive(Clone, Copy)]
pub struct Encoding {
    /// One for the whole cache, or one for each head and feature.
    pub scale: ValueId,
    /// Whether a `u8` holds two steps of 4 bits, the first in its low half. If not, an `i8` holds one.
    pub packed: bool,
}

impl Encoding {
    /// What is added to a step of 4 bits, to make it unsigned.
    const OFFSET: f32 = 8.0;

    fn scale(self, g: &mut StaticGraph, x: ValueId) -> Lowered {
        let [_, heads, _, depth] = g.dims(x)?;
        let dims: &[usize] = if g.info(self.scale).elements() == 1 { &[] } else { &[heads, 1, depth] };
        let scale = g.reshape(self.scale, dims)?;
        g.cast(scale, DataType::F32)
    }

    fn encode(self, g: &mut StaticGraph, x: ValueId) -> Lowered {
        let (scale, x) = (self.scale(g, x)?, g.cast(x, DataType::F32)?);
        let steps = g.div(x, scale)?;
        let steps = g.unary(UnaryOp::Round, steps)?;
        if !self.packed {
            return g.cast(steps, DataType::I8);
        }
        let [batch, heads, len, depth] = g.dims(x)?;
        ensure!(depth.is_multiple_of(2), "a cache of 4 bits needs an even head size, not {depth}");
        let steps = g.unary(UnaryOp::Clamp { min: -Self::OFFSET, max: Self::OFFSET - 1.0 }, steps)?;
        let halves = g.add(steps, Self::OFFSET)?;
        let pairs = g.reshape(halves, &[batch, heads, len, depth / 2, 2])?;
        let (low, high) = (g.slice(pairs, 4, 0..1)?, g.slice(pairs, 4, 1..2)?);
        let high = g.mul(high, 16.0)?;
        let bytes = g.add(low, high)?;
        let bytes = g.reshape(bytes, &[batch, heads, len, depth / 2])?;
        g.cast(bytes, DataType::U8)
    }

    fn decode(self, g: &mut StaticGraph, stored: ValueId, depth: usize) -> Lowered {
        let steps = if self.packed {
            let low = g.binary(BinaryOp::And, stored, 15.0)?;
            let high = g.binary(BinaryOp::ShiftRight, stored, 4.0)?;
            let pairs = g.layer(Stack { axis: -1 }, [low, high])?;
            let halves = g.reshape(pairs, &g.shape(stored).with(3, depth)?)?;
            let halves = g.cast(halves, DataType::F32)?;
            g.sub(halves, Self::OFFSET)?
        } else {
            g.cast(stored, DataType::F32)?
        };
        let scale = self.scale(g, steps)?;
        g.mul(steps, scale)
    }
}
