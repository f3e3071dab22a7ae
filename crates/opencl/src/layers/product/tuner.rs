//! Chooses among the variants of one product, by timing them if the user has asked for that.
//!
//! The winner's name goes into the disk cache, under the crate's version, the product's sizes, the names of the
//! fused layers and the limits that the variants had to keep to. Later processes use it whether they tune or not.

use std::fmt::Debug;

use inferrite_core::Result;
use inferrite_core::backend::Unsupported;

use super::ProductChain;
use crate::codegen::KernelSequence;
use crate::timing::TestBench;
use crate::workload::OpenClWorkload;

/// Only so many variants are timed, since each may have to be compiled.
const MAX_TIMED_VARIANTS: usize = 16;

impl ProductChain<'_> {
    /// The kernels of the variant that was measured to be fastest, now or by an earlier process, or else of the
    /// first.
    ///
    /// The `variants` are in order of expected speed, and there is at least one. `kernels_of` makes the kernels of
    /// one.
    pub(super) fn fastest_of<V: Copy + Debug>(
        self,
        variants: &[V],
        kernels_of: impl Fn(V) -> Result<KernelSequence>,
    ) -> Result<KernelSequence> {
        if let Some(index) = self.chain.forced_variant {
            return kernels_of(*variants.get(index).ok_or_else(|| Unsupported::setting("variant", index))?);
        }
        let context = self.chain.context;
        let key = self.tuning_key();
        // The lock is taken before the cache is read, so that a layer finds what another just like it has
        // measured.
        let tuner_lock = context.lock_tuner();
        if let Some(cached) = context.disk_cache().read(&key)
            && let Some(&variant) = variants.iter().find(|variant| name_of(variant) == cached)
        {
            return kernels_of(variant);
        }
        let should_time = tuner_lock.is_some() && variants.len() > 1;
        if should_time && let Some(fastest) = self.time_variants(variants, &kernels_of)? {
            context.disk_cache().write(&key, &name_of(&fastest));
            return kernels_of(fastest);
        }
        kernels_of(variants[0])
    }

    fn tuning_key(self) -> String {
        let fused: Vec<_> = self.chain.tail.iter().map(|operation| operation.layer.name()).collect();
        let device = self.chain.device();
        let group_size = device.max_work_group_size.min(self.chain.context.programs().stand_in_limit());
        let limits = (group_size, device.local_memory, device.compute_capability, &device.extensions);
        format!("{} {:?} {fused:?} {limits:?}", env!("CARGO_PKG_VERSION"), self.problem)
    }

    /// The fastest variant. One that does not build, fit or run just loses.
    fn time_variants<V: Copy>(
        self,
        variants: &[V],
        kernels_of: impl Fn(V) -> Result<KernelSequence>,
    ) -> Result<Option<V>> {
        let context = self.chain.context;
        // All are made before any is timed, so that their programs are compiled side by side.
        let mut workloads = Vec::new();
        for &variant in variants.iter().take(MAX_TIMED_VARIANTS) {
            workloads.push(OpenClWorkload::new(context, self.chain.device(), kernels_of(variant)?)?);
        }
        context.programs().build_all_waiting(self.chain.threads);
        let mut bench = TestBench::new(context, &workloads)?;
        let times = workloads.iter().map(|workload| bench.time(workload));
        let timed = times.zip(variants).filter_map(|(time, &variant)| Some((time.ok()?, variant)));
        Ok(timed.min_by_key(|&(time, _)| time).map(|(_, variant)| variant))
    }
}

/// What stands for a variant in the disk cache.
fn name_of(variant: &impl Debug) -> Vec<u8> {
    format!("{variant:?}").into_bytes()
}
