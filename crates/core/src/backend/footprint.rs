use std::collections::HashMap;

/// What the workloads of one plan hold of a [`WeightStore`](super::WeightStore), and their tables.
#[derive(Debug, Default)]
pub struct Footprint {
    /// The size of each packed constant, by its address. Other plans may hold the same ones.
    pub packed: HashMap<usize, usize>,
    /// The size of the [tables](super::WeightStore::reserve_table), which no other plan shares.
    pub table_bytes: usize,
}
