//! Attention, and the other operators of transformers.
//!
//! The attention operators differ in how they take their operands, masks and KV caches. All then go the same way:
//!
//! | Stage | In |
//! |---|---|
//! | Queries, keys and values are split into heads, and the new keys and values join their caches | `heads.rs` |
//! | Lengths, causality, windows and biases are collected | `mask.rs` |
//! | `softmax(scale * query x key + mask) x value`, as one `Attention` layer | `scoring.rs` |
//!
//! `standard.rs` has ONNX's own operators, and `multi_head.rs` and `grouped/` have ONNX Runtime's. Positions
//! are in `rotary.rs` and `position_bias.rs`. `linear.rs` and `causal_conv.rs` have the alternatives to attention
//! that keep a state of fixed size. A *step* is one token of a sequence.

mod causal_conv;
mod grouped;
mod heads;
mod linear;
mod mask;
mod multi_head;
mod position_bias;
mod rotary;
mod scoring;
mod standard;

use super::Operator;

pub const OPERATORS: &[Operator] = &[
    ("Attention", standard::attention),
    ("CausalConvWithState", causal_conv::causal_conv),
    ("LinearAttention", linear::linear_attention),
    ("RotaryEmbedding", rotary::rotary_embedding),
];

pub const PREVIEW_OPERATORS: &[Operator] = &[("FlexAttention", standard::flex_attention)];

pub const MICROSOFT_OPERATORS: &[Operator] = &[
    ("Attention", multi_head::self_attention),
    ("CausalConvWithState", causal_conv::microsoft_causal_conv),
    ("GroupQueryAttention", grouped::group_query_attention),
    ("MultiHeadAttention", multi_head::multi_head_attention),
    ("QAttention", multi_head::quantized_self_attention),
    ("RelativePositionBias", position_bias::relative_position_bias),
    ("RotaryEmbedding", rotary::microsoft_rotary_embedding),
];
