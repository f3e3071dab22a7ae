//! The layouts of queries, keys and values, and the way into and out of a KV cache.
//!
//! | Layout | Shape | Used by |
//! |---|---|---|
//! | Merged | `[batch, steps, heads * depth]` | The projections around attention |
//! | Heads | `[batch, steps, heads, depth]` | The `Attention` layer, and this module's functions |
//! | Heads first | `[batch, heads, steps, depth]` | KV caches, and operands of rank 4 |

use inferrite_core::{AxisSplit, StaticGraph, ValueId, ensure, invalid};

use crate::node::Lowered;

/// Queries, keys and values, or something that there is one of for each.
#[derive(Clone, Copy)]
pub struct Qkv<T = ValueId> {
    pub query: T,
    pub key: T,
    pub value: T,
}

impl Qkv {
    /// Cuts the last axis of one tensor into three parts of these widths.
    pub fn split(graph: &mut StaticGraph, x: ValueId, widths: Qkv<usize>) -> Lowered<Self> {
        let Qkv { query, key, value } = widths;
        let axis = graph.shape(x).axis(-1)?;
        let total = query + key + value;
        ensure!(graph.shape(x)[axis] == total, "{} is not {query} + {key} + {value} wide", graph.info(x));
        Ok(Self {
            query: graph.slice(x, axis, 0..query)?,
            key: graph.slice(x, axis, query..query + key)?,
            value: graph.slice(x, axis, query + key..total)?,
        })
    }

    /// [Splits](split_heads) all three. Keys and values have `kv_heads` heads.
    pub fn split_heads(self, graph: &mut StaticGraph, query_heads: usize, kv_heads: usize) -> Lowered<Self> {
        Ok(Self {
            query: split_heads(graph, self.query, query_heads)?,
            key: split_heads(graph, self.key, kv_heads)?,
            value: split_heads(graph, self.value, kv_heads)?,
        })
    }
}

/// Turns heads into heads first, and back.
pub fn swap_heads_and_steps(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    graph.transpose(x, &[0, 2, 1, 3])
}

/// The heads of an operand that is merged or heads first. Only a merged one needs to be told how many there are.
pub fn split_heads(graph: &mut StaticGraph, x: ValueId, heads: usize) -> Lowered {
    match *graph.shape(x) {
        [_, _, _, _] => swap_heads_and_steps(graph, x),
        [batch, steps, width] if heads > 0 && width.is_multiple_of(heads) => {
            graph.reshape(x, &[batch, steps, heads, width / heads])
        }
        _ => Err(invalid!("{} does not hold {heads} heads", graph.info(x))),
    }
}

pub fn merge_heads(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let [batch, steps, heads, depth] = graph.dims(x)?;
    graph.reshape(x, &[batch, steps, heads * depth])
}

/// Gives heads the layout that `original` had before it was [split](split_heads).
pub fn restore_layout(graph: &mut StaticGraph, x: ValueId, original: ValueId) -> Lowered {
    if graph.rank(original) == 4 { swap_heads_and_steps(graph, x) } else { merge_heads(graph, x) }
}

/// Repeats each head in place until there are `heads`, for keys and values that several query heads share.
pub fn repeat_heads(graph: &mut StaticGraph, x: ValueId, heads: usize) -> Lowered {
    let shape = graph.shape(x);
    let axis = shape.axis(2)?;
    let AxisSplit { outer, len: own_heads, inner } = shape.around(axis);
    if own_heads == heads {
        return Ok(x);
    }
    ensure!(own_heads > 0 && heads.is_multiple_of(own_heads), "{heads} heads cannot share {own_heads}");
    let x = graph.reshape(x, &[outer, own_heads, 1, inner])?;
    let x = graph.broadcast(x, &[outer, own_heads, heads / own_heads, inner])?;
    graph.reshape(x, &shape.with(axis, heads)?)
}

/// The number of steps in some heads.
pub fn step_count(graph: &StaticGraph, heads: ValueId) -> usize {
    graph.shape(heads)[1]
}

/// A cache of keys or of values, after a call has added to it.
pub struct UpdatedCache {
    /// The steps that attention reads, as heads.
    pub heads: ValueId,
    /// The cache as the operator gives it back, heads first.
    pub present: ValueId,
}

/// Appends new heads to a cache that holds exactly the earlier steps.
pub fn append_to_cache(
    graph: &mut StaticGraph,
    past: Option<ValueId>,
    new: ValueId,
) -> Lowered<UpdatedCache> {
    let new_heads_first = swap_heads_and_steps(graph, new)?;
    let Some(past) = past else { return Ok(UpdatedCache { heads: new, present: new_heads_first }) };
    // Attention must see a new key rounded to the cache's 16 bits, if it has those, as later calls will.
    let new_heads_first = graph.as_stored(new_heads_first);
    let present = graph.concat(&[past, new_heads_first], 2)?;
    Ok(UpdatedCache { heads: swap_heads_and_steps(graph, present)?, present })
}
