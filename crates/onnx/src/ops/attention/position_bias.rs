//! T5's attention bias, which depends on how far a key lies from a query.

use inferrite_core::{DataType, ensure};

use crate::math::Math;
use crate::node::{Node, Outputs};

/// `[1, heads, queries, keys]`, from a table with a number for each head and each bucket of distances.
pub fn relative_position_bias(n: &mut Node) -> Outputs {
    let (max_distance, bidirectional) = (n.required("max_distance")?, n.or("is_bidirectional", false)?);
    n.lower(move |g, [table, queries, keys], []| {
        let ([count, heads], queries, keys) =
            (g.dims(table)?, g.size(queries, "size")?, g.size(keys, "size")?);
        let buckets = Buckets { per_side: if bidirectional { count / 2 } else { count }, max_distance };
        let exact = buckets.per_side / 2;
        ensure!((1..max_distance).contains(&exact), "{count} buckets do not fit max_distance {max_distance}");

        // The bucket of each key's position less each query's, from `-queries` on.
        let by_offset = g.table(DataType::I64, &[queries.saturating_add(keys)], |at| {
            let bucket = if at <= queries {
                buckets.of(queries - at)
            } else if bidirectional {
                buckets.per_side + buckets.of(at - queries)
            } else {
                0
            };
            bucket as f64
        })?;
        let (rows, columns) = (g.iota(queries, 1)?, g.iota(keys, 0)?);
        let columns = g.add(columns, queries as f64)?;
        let offsets = g.sub(columns, rows)?;
        // Despite its stated shape, the table stores one head after another.
        let table = g.reshape(table, &[1, heads, count])?;
        let by_offset = g.gather(table, 2, by_offset)?;
        g.gather(by_offset, 2, offsets)
    })
}

struct Buckets {
    /// How many there are for the keys on one side of a query.
    per_side: usize,
    max_distance: usize,
}

impl Buckets {
    /// Half of the buckets hold one distance each. The others widen geometrically, up to the greatest distance.
    fn of(&self, distance: usize) -> usize {
        let exact = self.per_side / 2;
        if distance < exact {
            return distance;
        }
        // In `f32`, so that a distance on a boundary falls where it did in training.
        let log_ratio = |distance: usize| (distance as f32 / exact as f32).ln();
        let beyond = log_ratio(distance) / log_ratio(self.max_distance) * (self.per_side - exact) as f32;
        exact.saturating_add(beyond as usize).min(self.per_side - 1)
    }
}
