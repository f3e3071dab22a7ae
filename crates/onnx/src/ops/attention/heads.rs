//! The layouts of queries, keys and values, and the way into and out of a KV cache.
//!
//! | Layout | Shape | Used by |
//! |---|---|---|
//! | Merged | `[batch, steps, heads * depth]` | The projections around attention |
//! | Heads | `[batch, steps, heads, depth]` | Queries, and new keys and values |
//! | Heads first | `[batch, heads, steps, depth]` | KV caches, the keys and values that attention reads, and operands of rank 4 |

use inferrite_core::layer::Update;
use inferrite_core::{DataType, Extent, StaticGraph, ValueId, ensure, invalid};

use crate::node::Lowered;

/// The axis of the steps, with heads first.
pub const STEP_AXIS: usize = 2;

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

    /// Turns heads into what attention reads, with keys and values heads first. It [adds](add_to_cache) those to their
    /// caches, if there are any.
    pub fn with_past(
        self,
        graph: &mut StaticGraph,
        [past_key, past_value]: [Option<ValueId>; 2],
        offset: Option<ValueId>,
    ) -> Lowered<Self> {
        let mut add = |past, new| {
            let new = swap_heads_and_steps(graph, new)?;
            add_to_cache(graph, past, new, offset)
        };
        Ok(Self { query: self.query, key: add(past_key, self.key)?, value: add(past_value, self.value)? })
    }
}

/// Turns heads into heads first, and back.
pub fn swap_heads_and_steps(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    graph.transpose(x, &[0, 2, 1, 3])
}

/// The heads of an operand that is merged or heads first. Only a merged one needs to be told how many there are.
pub fn split_heads(graph: &mut StaticGraph, x: ValueId, heads: usize) -> Lowered {
    match Vec::from_iter(graph.shape(x).extents())[..] {
        [_, _, _, _] => swap_heads_and_steps(graph, x),
        [batch, steps, width] if heads > 0 && width.is_multiple_of(heads) => {
            graph.reshape(x, &[batch, steps, heads.into(), width / heads])
        }
        _ => Err(invalid!("{} does not hold {heads} heads", graph.info(x))),
    }
}

pub fn merge_heads(graph: &mut StaticGraph, x: ValueId) -> Lowered {
    let [batch, steps, heads, depth] = graph.dim_extents(x)?;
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
    let [outer, own_heads, inner] = shape.extents_around(axis);
    let heads = Extent::from(heads);
    if own_heads == heads {
        return Ok(x);
    }
    ensure!(own_heads > 0 && heads.is_multiple_of(own_heads), "{heads} heads cannot share {own_heads}");
    let x = graph.reshape(x, &[outer, own_heads, Extent::ONE, inner])?;
    let x = graph.broadcast(x, &[outer, own_heads, heads / own_heads, inner])?;
    graph.reshape(x, &shape.with(axis, heads)?)
}

/// The number of steps in some heads.
pub fn step_count(graph: &StaticGraph, heads: ValueId) -> Extent {
    graph.shape(heads).extent(1)
}

/// A length or a position as an `i64` scalar.
pub fn integer(graph: &mut StaticGraph, number: Extent) -> Lowered {
    graph.extent_list(DataType::I64, &[], &[number])
}

/// `[batch or 1, steps]`: consecutive positions from the `first`, which is one number, or one for each sequence.
pub fn positions_from(graph: &mut StaticGraph, first: ValueId, steps: Extent) -> Lowered {
    let offsets = graph.iota(steps, 0)?;
    let first = graph.cast(first, DataType::I64)?;
    let first = graph.along_axis(first, 0, 2)?;
    graph.add(offsets, first)
}

/// A cache with new steps, which are heads first like it. They go to its end, or to the `offset` in a shared buffer.
pub fn add_to_cache(
    graph: &mut StaticGraph,
    past: Option<ValueId>,
    new: ValueId,
    offset: Option<ValueId>,
) -> Lowered {
    let Some(past) = past else { return Ok(new) };
    // Attention must see a new key rounded to the cache's 16 bits, if it has those, as later calls will.
    let new = graph.as_stored(new);
    let axis = graph.shape(new).axis(-2)?;
    match offset {
        Some(offset) => graph.layer(Update { axis }, [past, new, offset]),
        None => graph.concat(&[past, new], axis),
    }
}
