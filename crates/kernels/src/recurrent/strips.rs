//! Handing threads the same vertical strip of several matrices, without a lock.
//!
//! [`Regions`](crate::Regions) divides one output. A recurrence has up to three, and the thread that takes some
//! sequences through all their steps writes its part of each:
//!
//! ```text
//!                  run 0             run 1             A lane is one sequence in one direction. Here a run has
//! lanes          0   1 │ 2       │ 3   4 │ 5           three lanes, and a strip at most two.
//!              ┌───────┬───┐     ┌───────┬───┐
//! every step   │       │   │     │       │   │
//!              └───────┴───┘     └───────┴───┘
//! last state   [       │   ]     [       │   ]
//! ```

#![allow(unsafe_code, reason = "threads write to disjoint parts of the same matrices")]

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::MatMut;

/// Gives out each strip of `N` matrices once, to threads that each have a piece of scratch.
///
/// The columns of every matrix are divided equally between the same *lanes*, which form equally long *runs*. A strip
/// is some neighbouring lanes of one run.
#[derive(Debug)]
pub struct Strips<'a, const N: usize> {
    matrices: [MatMut<'a, u8>; N],
    /// A row for each thread.
    scratch: MatMut<'a, u8>,
    runs: usize,
    run_lanes: usize,
    strip_lanes: usize,
    next_thread: AtomicUsize,
    next_strip: AtomicUsize,
}

impl<'a, const N: usize> Strips<'a, N> {
    /// Cuts each of `runs` runs of `run_lanes` into strips of at most `strip_lanes`, for as many threads as `scratch`
    /// has rows.
    #[inline]
    pub fn new(
        matrices: [MatMut<'a, u8>; N],
        runs: usize,
        run_lanes: usize,
        strip_lanes: usize,
        scratch: MatMut<'a, u8>,
    ) -> Self {
        assert!(strip_lanes > 0 && runs.checked_mul(run_lanes).is_some(), "the lanes cannot be divided");
        Self { matrices, scratch, runs, run_lanes, strip_lanes, next_thread: 0.into(), next_strip: 0.into() }
    }

    /// Calls `task(run, lanes, strips, scratch)` for strips until none is left. `lanes` count within the run.
    ///
    /// Calls beyond the number of threads do nothing.
    pub fn work(&self, mut task: impl FnMut(usize, Range<usize>, [MatMut<'_, u8>; N], &mut [u8])) {
        let Some(thread) = claim(&self.next_thread, self.scratch.rows()) else { return };
        // SAFETY: each row's number is claimed once.
        let mut scratch =
            unsafe { self.scratch.aliased_block(thread..thread + 1, 0..self.scratch.columns()) };

        let strips_per_run = self.run_lanes.div_ceil(self.strip_lanes);
        while let Some(strip) = claim(&self.next_strip, self.runs * strips_per_run) {
            let run = strip / strips_per_run;
            let first = strip % strips_per_run * self.strip_lanes;
            let count = self.strip_lanes.min(self.run_lanes - first);
            let strips = self.matrices.each_ref().map(|matrix| {
                let lane_columns = matrix.columns() / (self.runs * self.run_lanes);
                let start = (run * self.run_lanes + first) * lane_columns;
                // SAFETY: strips do not overlap, and each one's number is claimed once.
                unsafe { matrix.aliased_block(0..matrix.rows(), start..start + count * lane_columns) }
            });
            task(run, first..first + count, strips, scratch.row(0));
        }
    }
}

/// The next number below `count` that nobody has had from this counter.
fn claim(counter: &AtomicUsize, count: usize) -> Option<usize> {
    counter.fetch_update(Relaxed, Relaxed, |next| (next < count).then(|| next + 1)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_get_each_lane_of_each_matrix_once() {
        let (mut tall, mut flat, mut strips_done) = ([0u8; 2 * 12], [0u8; 6], [0u8; 2]);
        let matrices = [MatMut::new(&mut tall, 2, 12), MatMut::new(&mut flat, 1, 6)];
        let strips = Strips::new(matrices, 2, 3, 2, MatMut::new(&mut strips_done, 2, 1));
        let work = || {
            strips.work(|run, lanes, parts, scratch| {
                scratch[0] += 1;
                let label = (1 + 10 * run + lanes.start) as u8;
                for mut part in parts {
                    part.for_each_run(|bytes| bytes.iter_mut().for_each(|byte| *byte += label));
                }
            });
        };
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(work))));
        assert_eq!(flat, [1, 1, 3, 11, 11, 13]);
        assert_eq!(tall[..], [1, 1, 1, 1, 3, 3, 11, 11, 11, 11, 13, 13].repeat(2));
        assert_eq!(strips_done[0] + strips_done[1], 4);
    }
}
