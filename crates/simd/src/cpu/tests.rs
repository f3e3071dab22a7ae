//! Cache sizes are read correctly on described machines, and give sane block sizes.

use std::collections::HashMap;
use std::ops::Range;

use super::{CacheSizes, CpuModel, Isa, KIB, MIB};

/// The files under `/sys/devices/system/cpu`.
#[derive(Default)]
struct Sysfs(HashMap<String, String>);

impl Sysfs {
    fn file(mut self, cores: Range<usize>, name: &str, contents: &str) -> Self {
        self.0.extend(cores.map(|core| (format!("cpu{core}/{name}"), format!("{contents}\n"))));
        self
    }

    /// Gives some cores these caches, each written as `LEVEL TYPE SIZE SHARED_CPU_LIST`.
    fn caches(mut self, cores: Range<usize>, caches: &[&str]) -> Self {
        for (index, cache) in caches.iter().enumerate() {
            for (name, contents) in ["level", "type", "size", "shared_cpu_list"].iter().zip(cache.split(' '))
            {
                self = self.file(cores.clone(), &format!("cache/index{index}/{name}"), contents);
            }
        }
        self
    }

    fn sizes(&self) -> CacheSizes {
        CacheSizes::from_sysfs(&|path| self.0.get(path).cloned())
    }
}

const ZEN_5: CacheSizes = CacheSizes { l1_data: 48 * KIB, l2: MIB, last_level: 32 * MIB };

#[test]
fn hardware_threads_of_one_core_do_not_divide_its_cache() {
    let caches = ["1 Data 48K 0,8", "1 Instruction 32K 0,8", "2 Unified 1024K 0,8", "3 Unified 32768K 0-15"];
    let machine = Sysfs::default().caches(0..1, &caches).file(0..1, "topology/thread_siblings_list", "0,8");
    assert_eq!(machine.sizes(), ZEN_5);
}

#[test]
fn a_cluster_divides_its_second_level_cache() {
    let machine =
        Sysfs::default().caches(0..4, &["1 Data 32K 0", "1 Instruction 48K 0", "2 Unified 1024K 0-3"]);
    assert_eq!(machine.sizes(), CacheSizes { l1_data: 32 * KIB, l2: 256 * KIB, last_level: MIB });
}

#[test]
fn little_cores_do_not_count_and_middle_ones_do() {
    let machine = Sysfs::default()
        .file(0..4, "cpu_capacity", "325")
        .caches(0..4, &["1 Data 32K 0", "2 Unified 128K 0", "3 Unified 4096K 0-7"])
        .file(4..7, "cpu_capacity", "828")
        .caches(4..7, &["1 Data 64K 4", "2 Unified 512K 4", "3 Unified 4096K 0-7"])
        .file(7..8, "cpu_capacity", "1024")
        .caches(7..8, &["1 Data 64K 7", "2 Unified 1024K 7", "3 Unified 4096K 0-7"]);
    assert_eq!(machine.sizes(), CacheSizes { l1_data: 64 * KIB, l2: 512 * KIB, last_level: 4 * MIB });
}

#[test]
fn sizes_that_are_missing_or_malformed_get_defaults() {
    assert_eq!(Sysfs::default().sizes(), CacheSizes::DEFAULT);
    assert_eq!(Sysfs::default().caches(0..4, &["1 Data", "2 Unified"]).sizes(), CacheSizes::DEFAULT);
    let odd = Sysfs::default().caches(0..1, &["1 Data 0K 0", "2 Unified 128K 3-1", "3 Unified much 0"]);
    assert_eq!(odd.sizes(), CacheSizes { l2: 128 * KIB, last_level: 128 * KIB, ..CacheSizes::DEFAULT });
}

#[test]
fn a_mac_is_known_by_its_performance_cores() {
    let values = HashMap::from([
        ("hw.l1dcachesize", 64 * KIB),
        ("hw.l2cachesize", 4 * MIB),
        ("hw.perflevel0.l1dcachesize", 128 * KIB),
        ("hw.perflevel0.l2cachesize", 12 * MIB),
        ("hw.perflevel0.cpusperl2", 4),
    ]);
    let sizes = CacheSizes::from_sysctl(&|name| values.get(name).copied());
    assert_eq!(sizes, CacheSizes { l1_data: 128 * KIB, l2: 3 * MIB, last_level: 12 * MIB });
    assert_eq!(CacheSizes::from_sysctl(&|_| None), CacheSizes::DEFAULT);
}

#[test]
fn block_sizes_follow_the_caches_within_bounds() {
    let block_sizes = |caches| {
        let cpu = CpuModel::new(Isa::BASELINE, caches);
        [cpu.l1_block_bytes, cpu.l2_block_bytes, cpu.l2_tensor_bytes, cpu.uncached_bytes]
    };
    let all = |bytes| CacheSizes { l1_data: bytes, l2: bytes, last_level: bytes };
    let cortex_a55 = CacheSizes { l1_data: 32 * KIB, l2: 128 * KIB, last_level: 2 * MIB };
    assert_eq!(block_sizes(ZEN_5), [16 * KIB, 256 * KIB, 192 * KIB, 64 * MIB]);
    let zen_3 = CacheSizes { l1_data: 32 * KIB, l2: 512 * KIB, last_level: 32 * MIB };
    let virtual_xeon = CacheSizes { l1_data: 48 * KIB, l2: 2 * MIB, last_level: 300 * MIB };
    assert_eq!([zen_3, virtual_xeon].map(block_sizes), [block_sizes(ZEN_5); 2]);
    assert_eq!(block_sizes(cortex_a55), [16 * KIB, 64 * KIB, 48 * KIB, 8 * MIB]);
    assert_eq!(block_sizes(all(0)), [8 * KIB, 32 * KIB, 24 * KIB, 8 * MIB]);
    assert_eq!(block_sizes(all(usize::MAX)), [64 * KIB, 256 * KIB, 192 * KIB, 64 * MIB]);
}
