//! What the attention operators share. Heads are `[batch, steps, heads, depth]`, as the layer takes them.

use inferrite_core::layer::{Attention, Axes, BinaryOp, CompareOp, MatMul, ReduceOp, Softmax, UnaryOp};
use inferrite_core::{AxisSplit, DataType, Shape, StaticGraph, ValueId, ensure, invalid};

use crate::node::Lowered;

/// Turns `[batch, heads, steps, depth]` into heads, and back.
pub fn swap(g: &mut StaticGraph, x: ValueId) -> Lowered {
    g.transpose(x, &[0, 2, 1, 3])
}

/// The heads of `[batch, steps, heads * depth]` or of `[batch, heads, steps, depth]`.
pub fn unpack(g: &mut StaticGraph, x: ValueId, heads: usize) -> Lowered {
    match *g.shape(x) {
        [_, _, _, _] => swap(g, x),
        [batch, steps, width] if heads > 0 && width.is_multiple_of(heads) => {
            g.reshape(x, &[batch, steps, heads, width / heads])
        }
        _ => Err(invalid!("{} does not hold {heads} heads", g.info(x))),
    }
}

/// Undoes [`unpack`] for a tensor of this rank.
pub fn pack(g: &mut StaticGraph, x: ValueId, rank: usize) -> Lowered {
    let [batch, steps, heads, depth] = g.dims(x)?;
    if rank == 4 { swap(g, x) } else { g.reshape(x, &[batch, steps, heads * depth]) }
}

/// Repeats each index along an axis in place, until there are `heads`.
pub fn repeat(g: &mut StaticGraph, x: ValueId, axis: usize, heads: usize) -> Lowered {
    let shape = g.shape(x);
    let AxisSplit { outer, len: own, inner } = shape.around(shape.axis(axis as i64)?);
    if own == heads {
        return Ok(x);
    }
    ensure!(own > 0 && heads.is_multiple_of(own), "{heads} heads cannot share {own}");
    let x = g.reshape(x, &[outer, own, 1, inner])?;
    let x = g.broadcast(x, &[outer, own, heads / own, inner])?;
    g.reshape(x, &shape.with(axis, heads)?)
}

/// Appends heads to a `[batch, heads, steps, depth]` cache. Gives all the heads, and the new cache.
pub fn extend(g: &mut StaticGraph, past: Option<ValueId>, new: ValueId) -> Lowered<[ValueId; 2]> {
    let latest = swap(g, new)?;
    let Some(past) = past else { return Ok([new, latest]) };
    // A key counts as the cache holds it, so that it is the same in this call and in later ones.
    let latest = g.as_stored(latest);
    let present = g.concat(&[past, latest], 2)?;
    Ok([swap(g, present)?, present])
}

/// What is added to the scores, `[batch, heads, queries, keys]` or anything that broadcasts to it.
pub struct Mask {
    dtype: DataType,
    keys: usize,
    bias: Option<ValueId>,
    /// Where a key takes no part at all, so that even a NaN in it does nothing.
    excluded: Option<ValueId>,
    /// Whether a query may be left without any key, and must then give zeros.
    may_be_empty: bool,
}

impl Mask {
    /// A mask that hides none of these keys.
    pub fn over(g: &StaticGraph, keys: ValueId) -> Lowered<Self> {
        Ok(Self {
            dtype: g.dtype(keys),
            keys: g.dims::<4>(keys)?[1],
            bias: None,
            excluded: None,
            may_be_empty: false,
        })
    }

    pub fn add(&mut self, g: &mut StaticGraph, bias: ValueId) -> Lowered<()> {
        let bias = g.cast(bias, self.dtype)?;
        self.bias = Some(g.add_bias(bias, self.bias)?);
        Ok(())
    }

    /// Adds `penalty` wherever `visible` does not hold.
    pub fn penalize(&mut self, g: &mut StaticGraph, visible: ValueId, penalty: f64) -> Lowered<()> {
        let (visible, zero) = (g.cast(visible, DataType::Bool)?, g.scalar(self.dtype, 0.0)?);
        let bias = g.select(visible, zero, penalty)?;
        self.add(g, bias)
    }

    /// Leaves out the keys for which `visible` does not hold, such as the unused rows of a cache.
    pub fn exclude(&mut self, g: &mut StaticGraph, visible: ValueId) -> Lowered<()> {
        let hidden = g.unary(UnaryOp::Not, visible)?;
        self.excluded =
            Some(self.excluded.map_or(Ok(hidden), |earlier| g.binary(BinaryOp::Or, earlier, hidden))?);
        self.penalize(g, visible, f64::NEG_INFINITY)
    }

    /// Whether each key's index compares so with `bound`.
    pub fn keys(&self, g: &mut StaticGraph, op: CompareOp, bound: ValueId) -> Lowered {
        let keys = g.iota(self.keys, 0)?;
        g.compare(op, keys, bound)
    }

    /// Hides the keys more than `before` positions before, or `after` positions after, each query's own.
    pub fn window(
        &mut self,
        g: &mut StaticGraph,
        positions: ValueId,
        [before, after]: [Option<usize>; 2],
    ) -> Lowered<()> {
        let bounds = [
            (before, BinaryOp::Sub, CompareOp::GreaterOrEqual),
            (after, BinaryOp::Add, CompareOp::LessOrEqual),
        ];
        for (reach, shift, side) in bounds {
            let Some(reach) = reach else { continue };
            let bound = g.binary(shift, positions, reach as f64)?;
            let visible = self.keys(g, side, bound)?;
            self.penalize(g, visible, f64::NEG_INFINITY)?;
        }
        Ok(())
    }

    pub fn may_hide_everything(&mut self) {
        self.may_be_empty = true;
    }

    /// `[batch, heads, queries, 1]`: whether a query sees a key. `None` if all do.
    fn sees_any(&self, g: &mut StaticGraph) -> Lowered<Option<ValueId>> {
        let Some(bias) = self.bias.filter(|_| self.may_be_empty) else { return Ok(None) };
        let bias = g.reshape(bias, &g.shape(bias).broadcast(&Shape::new(&[1; 4])?)?)?;
        let best = g.reduce(ReduceOp::Max, bias, Axes::new([3])?)?;
        g.compare(CompareOp::NotEqual, best, f64::NEG_INFINITY).map(Some)
    }
}

/// The position of each query among the keys, as a column, where `first` is one number or one for each sequence.
pub fn positions(g: &mut StaticGraph, queries: usize, first: ValueId) -> Lowered {
    let (steps, first) = (g.iota(queries, 1)?, g.cast(first, DataType::I64)?);
    let first = g.along_axis(first, 0, 4)?;
    g.add(steps, first)
}

/// How scores become weights.
#[derive(Clone, Copy, Default)]
pub struct Scoring {
    /// The factor on the products; `1 / sqrt(depth)` if zero.
    pub scale: f32,
    /// If positive, the bound that `tanh` brings the scores within.
    pub cap: f32,
    /// The least precise type that the softmax may use.
    pub precision: Option<DataType>,
}

impl Scoring {
    pub fn scale(&self, g: &StaticGraph, query: ValueId) -> Lowered<f32> {
        Ok(if self.scale == 0.0 { (g.dims::<4>(query)?[3] as f32).sqrt().recip() } else { self.scale })
    }

    /// The scaled products of each query and key, in at least `f32`.
    pub fn products(&self, g: &mut StaticGraph, query: ValueId, key: ValueId) -> Lowered {
        let double = [Some(g.dtype(query)), self.precision].contains(&Some(DataType::F64));
        let [_, _, heads, _] = g.dims(query)?;
        let mut operands = [query, repeat(g, key, 2, heads)?];
        for operand in &mut operands {
            let wide = g.cast(*operand, if double { DataType::F64 } else { DataType::F32 })?;
            *operand = swap(g, wide)?;
        }
        let products = g.layer(MatMul::FULLY_CONNECTED, operands)?;
        g.scale(products, self.scale(g, query)?)
    }

    /// The scores as products, capped, masked and as weights.
    pub fn stages(
        &self,
        g: &mut StaticGraph,
        query: ValueId,
        key: ValueId,
        mask: &Mask,
    ) -> Lowered<[ValueId; 4]> {
        let products = self.products(g, query, key)?;
        let mut capped = products;
        if self.cap > 0.0 {
            capped = g.div(capped, self.cap)?;
            capped = g.unary(UnaryOp::Tanh, capped)?;
            capped = g.mul(capped, self.cap)?;
        }
        let bias = mask.bias.map(|bias| g.cast(bias, g.dtype(capped))).transpose()?;
        let mut masked = g.add_bias(capped, bias)?;
        if let Some((excluded, bias)) = mask.excluded.zip(bias) {
            masked = g.select(excluded, bias, masked)?;
        }
        let mut weights = g.layer(Softmax::along(3), [masked])?;
        if let Some(sees) = mask.sees_any(g)? {
            weights = g.select(sees, weights, 0.0)?;
        }
        Ok([products, capped, masked, weights])
    }

    /// Attention itself. Keys and values may have fewer heads than the queries.
    pub fn attend(&self, g: &mut StaticGraph, [query, key, value]: [ValueId; 3], mask: &Mask) -> Lowered {
        if self.cap > 0.0 || self.precision == Some(DataType::F64) || g.dtype(query) != g.dtype(value) {
            let [.., weights] = self.stages(g, query, key, mask)?;
            return mix(g, weights, value, g.dtype(query));
        }
        let [_, _, heads, _] = g.dims(query)?;
        let (key, value) = (repeat(g, key, 2, heads)?, repeat(g, value, 2, heads)?);
        let inputs = [Some(query), Some(key), Some(value), mask.bias, mask.excluded];
        let y = g.layer(Attention { scale: self.scale(g, query)? }, inputs)?;
        let Some(sees) = mask.sees_any(g)? else { return Ok(y) };
        let sees = swap(g, sees)?;
        g.select(sees, y, 0.0)
    }
}

/// The sums of values that `[batch, heads, queries, keys]` weights give.
pub fn mix(g: &mut StaticGraph, weights: ValueId, value: ValueId, dtype: DataType) -> Lowered {
    let value = repeat(g, value, 2, g.dims::<4>(weights)?[1])?;
    let value = g.cast(value, g.dtype(weights))?;
    let value = swap(g, value)?;
    let y = g.layer(MatMul::default(), [weights, value])?;
    let y = g.cast(y, dtype)?;
    swap(g, y)
}
