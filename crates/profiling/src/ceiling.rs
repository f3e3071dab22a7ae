//! The roofline model: the least time that a processor's arithmetic and memory allow for a workload.
//!
//! This crate measures nothing itself. The application supplies the figures, as `inferrite profile` does.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Workload;

/// The most that a processor was measured to do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ceilings {
    /// Its name, for people.
    pub processor: String,
    /// The backends that run on it.
    pub backends: Vec<String>,
    /// Billions of operations a second, by the type that they are done in, such as `f32` or `i8`.
    pub gflops: BTreeMap<String, f64>,
    /// The speed of memory for working sets of several sizes, from the smallest to the largest.
    pub bandwidths: Vec<Bandwidth>,
}

/// How fast a working set of some size can be read and written.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Bandwidth {
    /// The working set's size.
    pub bytes: u64,
    /// Gigabytes a second.
    pub gbps: f64,
}

impl Bandwidth {
    /// A working set of so many `bytes` moves at `gbps` gigabytes a second.
    pub fn new(bytes: u64, gbps: f64) -> Self {
        Self { bytes, gbps }
    }
}

impl Ceilings {
    /// A processor on which these backends run, with no figures yet. Its workloads are rated once it has both
    /// [`gflops`](Self::gflops) and [`bandwidths`](Self::bandwidths).
    pub fn new(processor: impl Into<String>, backends: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            processor: processor.into(),
            backends: backends.into_iter().map(Into::into).collect(),
            gflops: BTreeMap::new(),
            bandwidths: Vec::new(),
        }
    }

    /// Adds to [`gflops`](Self::gflops): pairs of a type's name and its billions of operations a second.
    #[must_use]
    pub fn with_gflops(mut self, rates: impl IntoIterator<Item = (impl Into<String>, f64)>) -> Self {
        self.gflops.extend(rates.into_iter().map(|(arithmetic, gflops)| (arithmetic.into(), gflops)));
        self
    }

    /// Adds to [`bandwidths`](Self::bandwidths), in any order.
    #[must_use]
    pub fn with_bandwidths(mut self, bandwidths: impl IntoIterator<Item = Bandwidth>) -> Self {
        self.bandwidths.extend(bandwidths);
        self.bandwidths.sort_by_key(|bandwidth| bandwidth.bytes);
        self
    }

    /// The time that one call of a workload takes at best, by the roofline model. A type without a figure is
    /// held to that of `f32`.
    pub(crate) fn least_ms(&self, workload: &Workload) -> Option<f64> {
        let gflops = self.gflops.get(&workload.arithmetic).or(self.gflops.get("f32"))?;
        // Smaller working sets are faster. So the nearest one below the workload's size bounds its speed from above.
        let fitting = self.bandwidths.iter().rfind(|bandwidth| bandwidth.bytes <= workload.bytes);
        let gbps = fitting.or(self.bandwidths.first())?.gbps;
        let arithmetic_ns = workload.flops as f64 / gflops;
        let memory_ns = workload.bytes as f64 / gbps;
        Some(arithmetic_ns.max(memory_ns) / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slower_of_arithmetic_and_memory_sets_the_floor() {
        let ceilings = Ceilings::new("CPU", ["simd"])
            .with_gflops([("f32", 100.0), ("i8", 400.0)])
            .with_bandwidths([Bandwidth::new(5_000_000, 10.0), Bandwidth::new(10_000, 50.0)]);
        let floor = |arithmetic: &str, flops, bytes| {
            ceilings.least_ms(&Workload {
                arithmetic: arithmetic.into(),
                flops,
                bytes,
                ..Workload::default()
            })
        };
        assert_eq!(floor("f32", 200_000_000, 1000), Some(2.0));
        assert_eq!(floor("i8", 200_000_000, 1000), Some(0.5));
        assert_eq!(floor("f32", 1000, 1_000_000), Some(0.02));
        assert_eq!(floor("i64", 1000, 10_000_000), Some(1.0));
    }
}
