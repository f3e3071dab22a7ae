//! T5's attention bias, which depends on how far a key lies from a query.
//!
//! Distances are sorted into buckets, and the model has learnt a number for each head and bucket.

use inferrite_core::{DataType, ensure};

use crate::node::{OnnxNode, Outputs};
use crate::ops::common::table;

/// Gives `[1, heads, queries, keys]`.
pub fn relative_position_bias(node: &mut OnnxNode) -> Outputs {
    let max_distance = node.required_attr("max_distance")?;
    let is_bidirectional = node.attr_or("is_bidirectional", false)?;
    node.lower(move |graph, [biases, queries, keys], []| {
        let [bucket_count, heads] = graph.dims(biases)?;
        let queries = graph.size(queries, "query_length")?;
        let keys = graph.size(keys, "key_length")?;
        let per_side = if is_bidirectional { bucket_count / 2 } else { bucket_count };
        let buckets = Buckets { per_side, max_distance };
        let fits = (1..max_distance).contains(&buckets.exact());
        ensure!(fits, "{bucket_count} buckets do not fit max_distance {max_distance}");

        // A key's offset from a query is `key - query + queries`, which is never negative.
        let bucket_by_offset = table(graph, DataType::I64, &[queries.saturating_add(keys)], |offset| {
            let key_is_later = offset > queries;
            let bucket = match (key_is_later, is_bidirectional) {
                (false, _) => buckets.of(queries - offset),
                (true, true) => per_side + buckets.of(offset - queries),
                (true, false) => 0,
            };
            bucket as f64
        })?;
        let query_positions = graph.iota(queries, 1)?;
        let key_positions = graph.iota(keys, 0)?;
        let shifted_keys = graph.add(key_positions, queries as f64)?;
        let offsets = graph.sub(shifted_keys, query_positions)?;

        // Despite its stated shape, the input stores one head after another.
        let bias_by_bucket = graph.reshape(biases, &[1, heads, bucket_count])?;
        let bias_by_offset = graph.gather(bias_by_bucket, 2, bucket_by_offset)?;
        graph.gather(bias_by_offset, 2, offsets)
    })
}

struct Buckets {
    /// How many there are for the keys on one side of a query.
    per_side: usize,
    max_distance: usize,
}

impl Buckets {
    /// This many buckets hold one distance each. The others widen geometrically, up to the greatest distance.
    fn exact(&self) -> usize {
        self.per_side / 2
    }

    fn of(&self, distance: usize) -> usize {
        let exact = self.exact();
        if distance < exact {
            return distance;
        }
        // In `f32`, so that a distance on a boundary falls where it did in training.
        let log_ratio = |distance: usize| (distance as f32 / exact as f32).ln();
        let beyond_exact =
            log_ratio(distance) / log_ratio(self.max_distance) * (self.per_side - exact) as f32;
        exact.saturating_add(beyond_exact as usize).min(self.per_side - 1)
    }
}
