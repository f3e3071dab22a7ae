//! Tests of block_weights.
