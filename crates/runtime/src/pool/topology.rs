//! How many threads suit a machine, and on which cores.
//!
//! A fork lasts as long as its slowest task, so a much slower core costs more than it adds. A second hardware thread
//! of one core shares its vector units. So the default is one thread for each fast physical core.

use std::collections::HashSet;

use super::affinity;

/// Linux rates each core's speed, with this for the fastest. A core without a rating counts as fast.
const FULL_CAPACITY: u64 = 1024;
/// Intel's efficiency cores are listed rather than rated. This ranks them below any rated core.
const EFFICIENCY_CORE_CAPACITY: u64 = 1;

/// What a pool needs to know of the machine.
#[derive(Debug, PartialEq)]
pub(super) struct Topology {
    /// One for each fast physical core, within the process's quota.
    pub threads: usize,
    /// The fast cores, on a machine that has slow ones too.
    pub fast_cores: Option<Vec<usize>>,
}

impl Topology {
    pub fn of_this_machine() -> Self {
        // This takes account of the affinity mask and of a container's quota.
        let quota = std::thread::available_parallelism().map_or(1, usize::from);
        match affinity::allowed_cores() {
            Some(cores) if quota > 1 => {
                Self::new(&cores, quota, |path| std::fs::read_to_string(format!("/sys/devices/{path}")).ok())
            }
            _ => Self { threads: quota, fast_cores: None },
        }
    }

    /// The topology of the `allowed` cores. `read` gives the files under Linux's `/sys/devices`.
    fn new(allowed: &[usize], quota: usize, read: impl Fn(&str) -> Option<String>) -> Self {
        let property = |core: usize, name: &str| read(&format!("system/cpu/cpu{core}/{name}"));
        let efficiency_cores = read("cpu_atom/cpus").unwrap_or_default();
        let capacity = |&core: &usize| {
            if is_listed(&efficiency_cores, core) {
                return EFFICIENCY_CORE_CAPACITY;
            }
            property(core, "cpu_capacity").and_then(|text| text.trim().parse().ok()).unwrap_or(FULL_CAPACITY)
        };
        let capacities: Vec<_> = allowed.iter().map(capacity).collect();
        let fast_cores = without_slow_cluster(allowed, &capacities);

        // The hardware threads of one physical core all list the same siblings.
        let siblings = |&core: &usize| {
            property(core, "topology/thread_siblings_list").unwrap_or_else(|| core.to_string())
        };
        let physical_cores = fast_cores.iter().map(siblings).collect::<HashSet<_>>().len();
        let has_slow_cores = fast_cores.len() < allowed.len();
        Self { threads: physical_cores.min(quota).max(1), fast_cores: has_slow_cores.then_some(fast_cores) }
    }
}

/// The cores apart from the slowest cluster, if that is much slower than the fastest. Middle cores are worth having.
fn without_slow_cluster(cores: &[usize], capacities: &[u64]) -> Vec<usize> {
    let slowest = capacities.iter().copied().min().unwrap_or(0);
    let fastest = capacities.iter().copied().max().unwrap_or(0);
    let is_slow = |capacity: u64| {
        let is_within_a_quarter_of_slowest = capacity * 4 <= slowest * 5;
        let is_under_two_thirds_of_fastest = capacity * 3 < fastest * 2;
        is_within_a_quarter_of_slowest && is_under_two_thirds_of_fastest
    };
    cores.iter().zip(capacities).filter(|&(_, &capacity)| !is_slow(capacity)).map(|(&core, _)| core).collect()
}

/// Whether a list such as `0-3,8` holds a core.
fn is_listed(list: &str, core: usize) -> bool {
    list.trim().split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&core))
    })
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// A machine with clusters of `(cores, capacity, hardware threads each)`, and this list of efficiency cores.
    fn machine(
        clusters: &[(usize, u32, usize)],
        efficiency_cores: &str,
        allowed: Range<usize>,
        quota: usize,
    ) -> Topology {
        let mut files =
            std::collections::HashMap::from([("cpu_atom/cpus".to_owned(), efficiency_cores.to_owned())]);
        let mut first = 0;
        for &(cores, capacity, threads) in clusters {
            for _ in 0..cores {
                for core in first..first + threads {
                    let path = |name| format!("system/cpu/cpu{core}/{name}");
                    files.insert(path("cpu_capacity"), format!("{capacity}\n"));
                    files.insert(
                        path("topology/thread_siblings_list"),
                        format!("{first}-{}", first + threads - 1),
                    );
                }
                first += threads;
            }
        }
        Topology::new(&allowed.collect::<Vec<_>>(), quota, |path| files.get(path).cloned())
    }

    fn expect(threads: usize, fast: impl Into<Option<Range<usize>>>) -> Topology {
        Topology { threads, fast_cores: fast.into().map(Iterator::collect) }
    }

    #[test]
    fn the_slowest_cluster_is_left_out() {
        let four_and_four = [(4, 414, 1), (4, 1024, 1)];
        assert_eq!(machine(&four_and_four, "", 0..8, 8), expect(4, 4..8));
        assert_eq!(machine(&[(4, 325, 1), (3, 828, 1), (1, 1024, 1)], "", 0..8, 8), expect(4, 4..8));
        assert_eq!(machine(&[(4, 160, 1), (2, 498, 1), (2, 1024, 1)], "", 0..8, 8), expect(4, 4..8));
        assert_eq!(machine(&[(8, 1024, 2), (8, 1024, 1)], "16-23\n", 0..24, 24), expect(8, 0..16));
    }

    #[test]
    fn similar_cores_all_count_once_each() {
        assert_eq!(machine(&[(4, 1024, 1)], "", 0..4, 4), expect(4, None));
        assert_eq!(machine(&[(6, 765, 1), (2, 1024, 1)], "", 0..8, 8), expect(8, None));
        assert_eq!(machine(&[(8, 1024, 2)], "", 0..16, 16), expect(8, None));
        assert_eq!(Topology::new(&[0, 1, 2], 3, |_| None), expect(3, None));
    }

    #[test]
    fn affinity_and_quotas_are_respected() {
        let four_and_four = [(4, 414, 1), (4, 1024, 1)];
        assert_eq!(machine(&four_and_four, "", 0..4, 4), expect(4, None));
        assert_eq!(machine(&four_and_four, "", 2..6, 4), expect(2, 4..6));
        assert_eq!(machine(&[(64, 1024, 1)], "", 0..64, 3), expect(3, None));
    }
}
