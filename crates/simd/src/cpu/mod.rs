//! The model of the CPU that the backend makes its choices for: what work costs, and what fits in the caches.
//!
//! The model decides how many threads a layer gets, the size of its regions, and which layers are fused. It has
//! two kinds of figures:
//!
//! - **Costs**, in cycles and bytes per cycle, are the same on every machine. They are estimates that were chosen
//!   during development on x86-64 virtual machines (AMD's Zen 3 and Zen 5). None has a recorded measurement of its
//!   own, and none has been checked on Arm. They must not vary between machines, because they choose between
//!   Winograd's algorithm and direct sums, which round differently.
//! - **Block sizes** are fractions of this machine's [`CacheSizes`]. The fractions are estimates too: they give
//!   the sizes with which the backend was benchmarked on a Zen 3 and a Zen 5. Block sizes change the order in which
//!   outputs are computed, never the order of a sum's terms, so no result depends on them in any bit.
//!
//! | Block size | Rule | Zen 5 (48 KiB, 1 MiB, 32 MiB) | Cortex-A55 (32 KiB, 128 KiB, 2 MiB) |
//! |---|---|--:|--:|
//! | `l1_block_bytes` | Half of L1, down to a power of two | 16 KiB | 16 KiB |
//! | `l2_block_bytes` | Half of L2, and at most 256 KiB | 256 KiB | 64 KiB |
//! | `l2_tensor_bytes` | Three eighths of L2, and at most 192 KiB | 192 KiB | 48 KiB |
//! | `uncached_bytes` | Twice the last level, from 8 to 64 MiB | 64 MiB | 8 MiB |
//!
//! Two kinds of size stay outside the model. Sizes that decide the order of a sum, such as the chunks of a
//! reduction, are constants beside their loops. Sizes within one kernel call belong to `inferrite-kernels`, where
//! they depend on the instruction tier alone.

mod caches;
#[cfg(test)]
mod invariance;
#[cfg(test)]
mod tests;

use inferrite_core::backend::Executor;
use inferrite_kernels::Isa;

pub(crate) use self::caches::CacheSizes;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Everything that the backend assumes about the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CpuModel {
    /// The tier of vector instructions.
    pub isa: Isa,

    /// The least work that repays handing it to another thread. It is of the order of a fork and join, which takes
    /// up to a microsecond (`cargo bench -p inferrite --bench runtime`).
    pub min_cycles_per_thread: usize,
    /// The least work in a task, when a thread's share is cut up so that a faster core can take a part over.
    pub min_cycles_per_task: usize,

    /// What a core reads and writes in a cycle, in its second-level cache.
    pub l2_bytes_per_cycle: usize,
    /// What a core fetches from the shared cache in a cycle, while it computes.
    pub shared_cache_bytes_per_cycle: usize,
    /// What a core fetches in a cycle of data that another core has just written, perhaps on another die.
    pub peer_bytes_per_cycle: usize,
    /// What a core fetches from main memory in a cycle, while other cores want it too.
    pub memory_bytes_per_cycle: usize,

    /// A block that can be worked on several times without leaving the first-level cache.
    pub l1_block_bytes: usize,
    /// A block that stays in the second-level cache while other data streams past it: a fused layer's weights, a
    /// strip of a softmax's columns, or a region of a very large transpose.
    pub l2_block_bytes: usize,
    /// The largest tensor that passes from one layer to the next through the second-level cache.
    pub l2_tensor_bytes: usize,
    /// The size from which a tensor is taken to lie in main memory.
    pub uncached_bytes: usize,
}

impl CpuModel {
    /// The model of a CPU with these caches. The sizes are clamped, since virtual machines can report anything.
    ///
    /// A virtual machine also reports the whole of a server's last level, which it shares with others. On a Xeon
    /// that reported 300 MiB, trusting 128 MiB of it made additions and transposes of 144 MiB tensors 1.4 to 1.9
    /// times as slow. Blocks sized for all of its 2 MiB of L2 showed no consistent gain.
    pub fn new(isa: Isa, caches: CacheSizes) -> Self {
        let l1 = caches.l1_data.clamp(16 * KIB, 128 * KIB);
        let l2 = caches.l2.clamp(64 * KIB, 512 * KIB);
        let last_level = caches.last_level.clamp(4 * MIB, 32 * MIB);
        Self {
            isa,
            min_cycles_per_thread: 2_000,
            min_cycles_per_task: 150_000,
            l2_bytes_per_cycle: 32,
            shared_cache_bytes_per_cycle: 24,
            peer_bytes_per_cycle: 3,
            memory_bytes_per_cycle: 5,
            l1_block_bytes: 1 << (l1 / 2).ilog2(),
            l2_block_bytes: l2 / 2,
            l2_tensor_bytes: l2 / 8 * 3,
            uncached_bytes: 2 * last_level,
        }
    }

    /// How many of the executor's threads are worth using for about this many cycles of work.
    pub fn threads_for(&self, cycles: usize, executor: &dyn Executor) -> usize {
        (cycles / self.min_cycles_per_thread).clamp(1, executor.threads().max(1))
    }

    /// Whether an output of this size is written faster past the caches, with non-temporal stores. Arm cores
    /// notice long runs of writes by themselves.
    pub fn bypasses_cache(&self, output_bytes: usize) -> bool {
        cfg!(target_arch = "x86_64") && output_bytes >= self.uncached_bytes
    }
}
