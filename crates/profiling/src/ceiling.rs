use std::collections::BTreeMap;

use serde::Serialize;

use crate::Workload;

/// The most that a processor was measured to do.
#[derive(Clone, Debug, Serialize)]
pub struct Ceilings {
    /// Its name, for people.
    pub processor: String,
    /// The backends that run on it.
    pub backends: Vec<String>,
    /// Billions of operations a second, by the type that they are done in, such as `f32` or `i8`.
    pub gflops: BTreeMap<String, f64>,
    /// The speed of memory, for ever larger working sets.
    pub bandwidths: Vec<Bandwidth>,
}

/// How fast a working set of some size can be read and written.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bandwidth {
    /// The working set's size.
    pub bytes: u64,
    /// Gigabytes a second.
    pub gbps: f64,
}

impl Ceilings {
    /// The time that one call of a workload takes at best, by the roofline model. A type without a figure is
    /// held to that of `f32`.
    pub(crate) fn floor_ms(&self, workload: &Workload) -> Option<f64> {
        let gflops = self.gflops.get(&workload.arithmetic).or(self.gflops.get("f32"))?;
        // The largest working set that is no larger than the workload's is at least as fast.
        let fitting = self.bandwidths.iter().rfind(|bandwidth| bandwidth.bytes <= workload.bytes);
        let gbps = fitting.or(self.bandwidths.first())?.gbps;
        Some((workload.flops as f64 / gflops).max(workload.bytes as f64 / gbps) / 1e6)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slower_of_arithmetic_and_memory_sets_the_floor() {
        let ceilings = Ceilings {
            processor: "CPU".into(),
            backends: Vec::new(),
            gflops: [("f32".into(), 100.0), ("i8".into(), 400.0)].into(),
            bandwidths: vec![
                Bandwidth { bytes: 10_000, gbps: 50.0 },
                Bandwidth { bytes: 5_000_000, gbps: 10.0 },
            ],
        };
        let floor = |arithmetic: &str, flops, bytes| {
            ceilings.floor_ms(&Workload {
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
