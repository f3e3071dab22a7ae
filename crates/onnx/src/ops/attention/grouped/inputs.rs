//! The seventeen inputs of `GroupQueryAttention`, by name.

use inferrite_core::{ValueId, invalid};

use crate::node::Lowered;

/// The fields are in the order of the node's inputs.
pub struct GroupQueryInputs {
    /// It also holds the keys and values, if those are absent.
    pub query: ValueId,
    pub key: Option<ValueId>,
    pub value: Option<ValueId>,
    pub past_key: Option<ValueId>,
    pub past_value: Option<ValueId>,
    /// `seqlens_k`: each sequence's length after this call, less one.
    pub last_positions: ValueId,
    /// The greatest of those lengths, or a bound on it.
    pub total_length: ValueId,
    /// With `sin`, the tables of the rotary embedding.
    pub cos: Option<ValueId>,
    pub sin: Option<ValueId>,
    /// The rows of those tables to use, if they are not the positions in the cache.
    pub position_ids: Option<ValueId>,
    pub score_bias: Option<ValueId>,
    /// For each head, the score of a key that has no value: an attention sink.
    pub sinks: Option<ValueId>,
    /// With `value_scale`, the scales of a quantized cache.
    pub key_scale: Option<ValueId>,
    pub value_scale: Option<ValueId>,
    /// With `key_gain`, the factors of an RMS normalisation of each head.
    pub query_gain: Option<ValueId>,
    pub key_gain: Option<ValueId>,
    /// How many of each sequence's queries are not padding.
    pub query_counts: Option<ValueId>,
}

impl GroupQueryInputs {
    pub const COUNT: usize = 17;

    pub fn parse(inputs: &[Option<ValueId>]) -> Lowered<Self> {
        let optional = |index: usize| inputs.get(index).copied().flatten();
        let required = |index| optional(index).ok_or_else(|| invalid!("input {index} is missing"));
        Ok(Self {
            query: required(0)?,
            key: optional(1),
            value: optional(2),
            past_key: optional(3),
            past_value: optional(4),
            last_positions: required(5)?,
            total_length: required(6)?,
            cos: optional(7),
            sin: optional(8),
            position_ids: optional(9),
            score_bias: optional(10),
            sinks: optional(11),
            key_scale: optional(12),
            value_scale: optional(13),
            query_gain: optional(14),
            key_gain: optional(15),
            query_counts: optional(16),
        })
    }
}
