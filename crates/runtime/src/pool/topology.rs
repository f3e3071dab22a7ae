//! How many threads suit a machine, and on which cores.

use std::collections::HashSet;

use super::affinity;

#[derive(Debug, PartialEq)]
pub(super) struct Topology {
    /// One for each fast physical core, within the quota.
    pub threads: usize,
    /// The fast cores, on a machine that has slow ones too.
    pub fast: Option<Vec<usize>>,
}

impl Topology {
    pub fn of_this_machine() -> Self {
        // This counts the affinity mask and a container's quota.
        let quota = std::thread::available_parallelism().map_or(1, usize::from);
        match affinity::allowed() {
            Some(cores) if quota > 1 => {
                Self::new(&cores, quota, |path| std::fs::read_to_string(format!("/sys/devices/{path}")).ok())
            }
            _ => Self { threads: quota, fast: None },
        }
    }

    /// `read` gives the files under Linux's `/sys/devices`.
    fn new(allowed: &[usize], quota: usize, read: impl Fn(&str) -> Option<String>) -> Self {
        let property = |core: usize, name: &str| read(&format!("system/cpu/cpu{core}/{name}"));
        // Intel lists its efficiency cores, and the kernel rates Arm's up to 1024.
        let atoms = read("cpu_atom/cpus").unwrap_or_default();
        let capacity = |&core: &usize| match property(core, "cpu_capacity") {
            _ if is_listed(&atoms, core) => 1,
            rating => rating.and_then(|rating| rating.trim().parse().ok()).unwrap_or(1024u64),
        };
        let capacities: Vec<_> = allowed.iter().map(capacity).collect();
        let [least, most] = [capacities.iter().min(), capacities.iter().max()].map(|c| *c.unwrap_or(&0));

        // The slowest cluster is left out if it is much slower. Middle cores are worth having.
        let is_slow = |capacity: u64| capacity * 3 < most * 2 && capacity * 4 <= least * 5;
        let rated = allowed.iter().zip(capacities);
        let fast: Vec<_> = rated.filter(|(_, capacity)| !is_slow(*capacity)).map(|(&core, _)| core).collect();
        let siblings = |&core: &usize| property(core, "topology/thread_siblings_list").ok_or(core);
        let physical = fast.iter().map(siblings).collect::<HashSet<_>>().len();
        Self { threads: physical.min(quota).max(1), fast: (fast.len() < allowed.len()).then_some(fast) }
    }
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

    /// Clusters of `(cores, capacity, hardware threads each)`.
    fn machine(
        clusters: &[(usize, u32, usize)],
        atoms: &str,
        allowed: Range<usize>,
        quota: usize,
    ) -> Topology {
        let mut files = std::collections::HashMap::from([("cpu_atom/cpus".to_owned(), atoms.to_owned())]);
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
        Topology { threads, fast: fast.into().map(Iterator::collect) }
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
