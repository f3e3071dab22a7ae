//! Dividing a recurrence between threads.
//!
//! A *task* takes some sequences of one direction through all their steps. Each step waits for the one before, so
//! threads can share the work in one of two ways, and the schedule takes whichever it expects to be faster:
//!
//! - *Apart*: each thread has tasks of its own. The run forks once, but needs a direction or a sequence for each
//!   thread, and each thread reads all the weights of its direction.
//! - *Together*: the caller does the tasks in turn, and forks for each product that is large enough. Each thread then
//!   keeps its share of the weights in its own cache.
//!
//! No sum is split either way, so results do not depend on the choice.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use inferrite_core::backend::{Executor, Sequential};
use inferrite_core::layer::RecurrenceDims;
use inferrite_core::{Error, ErrorKind, Result};
use inferrite_kernels::MatMut;
use inferrite_kernels::recurrent::Strips;

use crate::parallel::padded;
use crate::ranges::cut_into;

/// What a fork and join cost within a step, when the hidden state has to reach the other cores too.
pub(super) const FORK_CYCLES: usize = 5_000;

/// Enough rows that reading the weights takes little of a product's time. More would only leave the cache.
const EFFICIENT_ROWS: usize = 96;

/// How one workload is divided.
#[derive(Clone, Copy, Debug)]
pub(super) struct Schedule {
    pub dims: RecurrenceDims,
    /// The most sequences in a task.
    pub sequences: usize,
    /// The threads that have tasks.
    pub task_threads: usize,
    /// The most threads that share one product. One of these two numbers is 1.
    pub product_threads: usize,
}

/// Some sequences of one direction, and their parts of the outputs.
pub(super) struct Task<'a> {
    pub direction: usize,
    pub sequences: Range<usize>,
    /// A row for each step.
    pub all_steps: MatMut<'a, u8>,
    /// One row.
    pub last_hidden: MatMut<'a, u8>,
    /// One row, which is empty unless the cell is an LSTM.
    pub last_cell: MatMut<'a, u8>,
    pub scratch: &'a mut [u8],
    /// For the products.
    pub executor: &'a dyn Executor,
    /// Whether to give up, which is asked before each [block](Schedule::blocks).
    pub should_stop: &'a dyn Fn() -> bool,
}

impl Schedule {
    /// The faster way. `step_cycles` estimates one step of one task of a schedule.
    pub fn new(dims: RecurrenceDims, threads: usize, step_cycles: impl Fn(&Self) -> usize) -> Self {
        let sequences_for = |tasks: usize| {
            let tasks = tasks.max(dims.batch.div_ceil(EFFICIENT_ROWS));
            dims.batch.div_ceil(tasks).max(1)
        };
        let together =
            Self { dims, sequences: sequences_for(1), task_threads: 1, product_threads: threads.max(1) };
        let sequences = sequences_for(threads.div_ceil(dims.directions).max(1));
        let apart = Self { sequences, product_threads: 1, ..together };
        let apart = Self { task_threads: threads.min(apart.tasks()), ..apart };
        if apart.task_threads <= 1 {
            return together;
        }
        let cycles = |schedule: &Self| {
            let tasks_in_turn = schedule.tasks().div_ceil(schedule.task_threads);
            step_cycles(schedule).saturating_mul(dims.steps).saturating_mul(tasks_in_turn)
        };
        if cycles(&apart).saturating_add(FORK_CYCLES) < cycles(&together) { apart } else { together }
    }

    fn tasks(&self) -> usize {
        self.dims.directions * self.dims.batch.div_ceil(self.sequences)
    }

    /// The most steps in a block.
    pub fn block_steps(&self) -> usize {
        EFFICIENT_ROWS.div_ceil(self.sequences).min(self.dims.steps).max(1)
    }

    /// Cuts the steps into *blocks*, and gives those in the order in which a direction takes them.
    pub fn blocks(&self, is_backward: bool) -> impl Iterator<Item = Range<usize>> {
        let steps = self.dims.steps;
        cut_into(steps, self.block_steps())
            .map(move |block| if is_backward { steps - block.end..steps - block.start } else { block })
    }

    /// The scratch of all threads, if a task needs this much.
    pub fn scratch_bytes(&self, task_bytes: usize) -> usize {
        self.task_threads * padded(task_bytes)
    }

    /// How `inspect` and the profiler describe it.
    pub fn name(&self) -> &'static str {
        if self.task_threads > 1 { "recurrence, a thread for some sequences" } else { "recurrence" }
    }

    /// Calls `run_task` for each task, with `task_bytes` of scratch.
    pub fn run(
        &self,
        executor: &dyn Executor,
        outputs: &mut [&mut [u8]],
        scratch: &mut [u8],
        task_bytes: usize,
        run_task: &(dyn Fn(Task<'_>) + Sync),
    ) -> Result<()> {
        let RecurrenceDims { steps, batch, directions, .. } = self.dims;
        let step_bytes = outputs[1].len();
        let mut outputs = outputs.iter_mut();
        let matrices = [Some(step_bytes), None, None].map(|row_bytes| {
            let bytes = outputs.next().map_or(&mut [][..], |bytes| bytes);
            let (rows, columns) = row_bytes.map_or((1, bytes.len()), |row_bytes| (steps, row_bytes));
            MatMut::new(bytes, rows, columns)
        });
        let scratch = MatMut::new(scratch, self.task_threads, padded(task_bytes));
        let strips = Strips::new(matrices, directions, batch, self.sequences, scratch);

        // The runtime has just asked, so a short recurrence need not.
        let is_long = steps > self.block_steps();
        let stopped = AtomicBool::new(false);
        let should_stop = || {
            if is_long && executor.should_stop() {
                stopped.store(true, Ordering::Relaxed);
            }
            stopped.load(Ordering::Relaxed)
        };
        let work = |executor: &dyn Executor| {
            strips.work(|direction, sequences, [all_steps, last_hidden, last_cell], scratch| {
                let should_stop = &should_stop;
                run_task(Task {
                    direction,
                    sequences,
                    all_steps,
                    last_hidden,
                    last_cell,
                    scratch,
                    executor,
                    should_stop,
                });
            });
        };
        match self.task_threads.min(executor.threads()) {
            0 | 1 => work(executor),
            threads => executor.run(threads, &|_, _| work(&Sequential)),
        }
        if stopped.into_inner() {
            Err(Error::new(ErrorKind::Cancelled, "the run was cancelled"))
        } else {
            Ok(())
        }
    }
}
