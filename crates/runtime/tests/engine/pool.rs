//! The thread pool. The `loom` test explores its interleavings.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use inferrite_core::backend::Executor;
use inferrite_runtime::Pool;

use crate::*;

fn pools(threads: usize) -> [Pool; 2] {
    [Duration::ZERO, Duration::from_micros(100)]
        .map(|spin| Pool::new(&settings().with_threads(threads).with_spin(spin)).unwrap())
}

#[test]
fn each_task_runs_once_and_no_worker_runs_two_at_a_time() {
    for pool in pools(3) {
        let fork = |count: usize| {
            let (runs, workers) = ([0; 9].map(AtomicUsize::new), [(); 3].map(Mutex::new));
            pool.run(count, &|index, worker| {
                let _alone = workers[worker].try_lock().unwrap();
                pool.run(2, &|_, _| _ = runs[index].fetch_add(1, Ordering::Relaxed));
            });
            assert_eq!(
                runs.map(AtomicUsize::into_inner),
                std::array::from_fn(|i| 2 * usize::from(i < count))
            );
        };
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..1000).for_each(|round| fork(round % 10)));
            }
        });
    }
}

#[test]
fn every_thread_takes_part_under_its_own_number() {
    for pool in pools(3) {
        let (all, seen) = (Barrier::new(3), Mutex::new(std::collections::HashSet::new()));
        for _ in 0..5 {
            pool.run(3, &|_, worker| {
                all.wait();
                seen.lock().unwrap().insert((worker, std::thread::current().id()));
            });
        }
        let seen = seen.into_inner().unwrap();
        assert!(seen.len() == 3 && seen.contains(&(0, std::thread::current().id())));
    }
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
    for pool in pools(2) {
        for culprit in [0, 1, 0] {
            let both = Barrier::new(2);
            let task = |_, worker| {
                both.wait();
                if worker == culprit {
                    std::panic::resume_unwind(Box::new(worker));
                }
            };
            let panic = catch_unwind(AssertUnwindSafe(|| pool.run(2, &task))).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&culprit));
        }
    }
}

#[test]
fn impossible_settings_are_refused() {
    let refusal = |settings| message(Pool::new(&settings));
    assert_eq!(refusal(settings().with_threads(0)), "threads must be from 1 to 4096, not 0");
    assert!(refusal(settings().with_affinity(vec![1 << 20])).contains("affinity"));
    assert_eq!(message(on(&function(&[1], |_, x| x), &[])), "the list of backends is empty");
}

#[cfg(target_os = "linux")]
#[test]
fn workers_are_pinned_and_sleep_when_idle() {
    let field = |thread: &str, name: &str| {
        let status = std::fs::read_to_string(format!("/proc/{thread}/status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
    };
    let core = field("thread-self", "Cpus_allowed_list:").split([',', '-']).next().unwrap().to_owned();
    let affinity = vec![core.parse().unwrap(); 2];
    let pool = Pool::new(&Settings::default().with_affinity(affinity)).unwrap();
    let (both, thread) = (Barrier::new(2), Mutex::new(String::new()));
    pool.run(2, &|_, worker| {
        both.wait();
        if worker == 1 {
            *thread.lock().unwrap() = std::fs::read_link("/proc/thread-self").unwrap().display().to_string();
        }
    });
    let thread = thread.into_inner().unwrap();
    assert_eq!(field(&thread, "Cpus_allowed_list:"), core);
    let asleep = (0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        field(&thread, "State:").starts_with('S')
    });
    assert!(asleep);
}
