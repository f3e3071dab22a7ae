//! The sizes of this machine's caches, as the operating system reports them.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::{KIB, MIB};

/// The bytes of cache that a core can count on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CacheSizes {
    /// The first-level data cache.
    pub l1_data: usize,
    /// One core's share of the second-level cache, which a cluster of cores may have in common.
    pub l2: usize,
    /// The whole of the outermost cache. It is not divided, since all threads work on the same tensors.
    pub last_level: usize,
}

impl CacheSizes {
    /// What is assumed of a cache that the system does not report: that of a small board on Arm, where device
    /// trees often leave the sizes out, and a Zen 3's elsewhere.
    pub const DEFAULT: Self = if cfg!(target_arch = "aarch64") {
        Self { l1_data: 32 * KIB, l2: 256 * KIB, last_level: 4 * MIB }
    } else {
        Self { l1_data: 32 * KIB, l2: 512 * KIB, last_level: 32 * MIB }
    };

    /// Asks the system on the first call, and remembers the answer.
    pub fn of_this_machine() -> Self {
        static SIZES: OnceLock<CacheSizes> = OnceLock::new();
        *SIZES.get_or_init(|| {
            if cfg!(any(target_os = "linux", target_os = "android")) {
                Self::from_sysfs(&|path| {
                    std::fs::read_to_string(format!("/sys/devices/system/cpu/{path}")).ok()
                })
            } else {
                Self::from_sysctl(&sysctl)
            }
        })
    }

    /// The sizes on Linux and Android, where `read` gives the files under `/sys/devices/system/cpu`.
    ///
    /// On a machine with several kinds of core, those under half as fast as the fastest do not count, since an
    /// engine's threads keep off the slowest cluster. Of the other kinds the smallest caches count: a block that
    /// is too small for a cache costs less than one that is too large.
    pub(super) fn from_sysfs(read: &dyn Fn(&str) -> Option<String>) -> Self {
        // Linux rates each core's speed up to 1024. Where it does not, the first core stands for all; on
        // Intel's hybrid CPUs that is a performance core.
        let mut first_core_by_capacity = BTreeMap::new();
        for core in 0.. {
            let Some(capacity) =
                read(&format!("cpu{core}/cpu_capacity")).and_then(|text| parse_number(&text))
            else {
                break;
            };
            first_core_by_capacity.entry(capacity).or_insert(core);
        }
        let Some(&fastest) = first_core_by_capacity.keys().last() else {
            return Self::of_sysfs_core(read, 0);
        };
        let fast_cores = first_core_by_capacity.range(fastest / 2..).map(|(_, &core)| core);
        fast_cores.map(|core| Self::of_sysfs_core(read, core)).reduce(Self::smallest).unwrap_or(Self::DEFAULT)
    }

    /// The sizes that one core reports.
    fn of_sysfs_core(read: &dyn Fn(&str) -> Option<String>, core: usize) -> Self {
        let count = |path: &str| read(path).and_then(|list| count_listed(&list)).unwrap_or(1);
        let threads_per_core = count(&format!("cpu{core}/topology/thread_siblings_list"));
        let mut sizes = Self::DEFAULT;
        // A core's caches are listed from the innermost outwards.
        for index in 0.. {
            let path = |name: &str| format!("cpu{core}/cache/index{index}/{name}");
            let Some(level) = read(&path("level")).and_then(|text| parse_number(&text)) else { break };
            let Some(bytes) = read(&path("size")).and_then(|text| parse_size(&text)) else { continue };
            if read(&path("type")).is_some_and(|kind| kind.trim() == "Instruction") {
                continue;
            }
            if level == 1 {
                sizes.l1_data = bytes;
                continue;
            }
            if level == 2 {
                let sharing_cores = count(&path("shared_cpu_list")).div_ceil(threads_per_core);
                sizes.l2 = bytes / sharing_cores;
            }
            sizes.last_level = bytes;
        }
        sizes
    }

    /// The sizes on macOS, where `read` gives the value of a `sysctl` name.
    ///
    /// Apple's own CPUs describe their performance cores under `hw.perflevel0`.
    pub(super) fn from_sysctl(read: &dyn Fn(&str) -> Option<usize>) -> Self {
        let positive = |name: &str| read(name).filter(|&value| value > 0);
        let size = |name: &str| {
            positive(&format!("hw.perflevel0.{name}")).or_else(|| positive(&format!("hw.{name}")))
        };
        let whole_l2 = size("l2cachesize");
        let sharing_cores = positive("hw.perflevel0.cpusperl2").unwrap_or(1);
        Self {
            l1_data: size("l1dcachesize").unwrap_or(Self::DEFAULT.l1_data),
            l2: whole_l2.map_or(Self::DEFAULT.l2, |bytes| bytes / sharing_cores),
            last_level: size("l3cachesize").or(whole_l2).unwrap_or(Self::DEFAULT.last_level),
        }
    }

    fn smallest(self, other: Self) -> Self {
        Self {
            l1_data: self.l1_data.min(other.l1_data),
            l2: self.l2.min(other.l2),
            last_level: self.last_level.min(other.last_level),
        }
    }
}

fn parse_number(text: &str) -> Option<usize> {
    text.trim().parse().ok()
}

/// The bytes in a size such as `48K`, which is how Linux writes all of them. It writes zero if it does not know.
fn parse_size(text: &str) -> Option<usize> {
    let kibibytes = parse_number(text.trim().strip_suffix('K')?)?;
    kibibytes.checked_mul(KIB).filter(|&bytes| bytes > 0)
}

/// How many CPUs a list such as `0-3,8` holds. It is never zero.
fn count_listed(list: &str) -> Option<usize> {
    list.split(',').try_fold(0usize, |count, range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let others = parse_number(last)?.checked_sub(parse_number(first)?)?;
        count.checked_add(others)?.checked_add(1)
    })
}

/// The value of an integer `sysctl`.
#[cfg(target_vendor = "apple")]
#[allow(unsafe_code, reason = "only the C library can read these")]
fn sysctl(name: &str) -> Option<usize> {
    let name = std::ffi::CString::new(name).ok()?;
    // Some values have 32 bits. Apple's CPUs are little-endian, so those fill the low half.
    let mut value = 0u64;
    let mut len = size_of_val(&value);
    // SAFETY: the name ends in a zero, `len` is the size of `value`, and no new value is set.
    let status = unsafe {
        libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &raw mut len, std::ptr::null_mut(), 0)
    };
    if status == 0 { usize::try_from(value).ok() } else { None }
}

/// Other systems are not asked, and get the [default](CacheSizes::DEFAULT) sizes.
#[cfg(not(target_vendor = "apple"))]
fn sysctl(_name: &str) -> Option<usize> {
    None
}
