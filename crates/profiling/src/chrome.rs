//! The Chrome trace format, which Perfetto and `chrome://tracing` read.

use std::collections::HashMap;

use inferrite_core::backend::trace;
use serde_json::{Value, json};

use crate::Profile;
use crate::profile::{Interval, Kernel, Run};

impl Profile {
    /// Start-up and the first `runs` runs as a Chrome trace, with a track for each thread and device queue.
    pub fn chrome_trace(&self, runs: usize) -> Value {
        let runs: Vec<_> = self.runs.iter().take(runs).collect();
        let end = runs.iter().map(|run| run.span.end).max().unwrap_or(0);
        let others = self.others.iter().filter(|other| other.name != trace::TASK || other.start <= end);
        json!({ "traceEvents": self.events(&runs, others), "displayTimeUnit": "ms" })
    }

    /// The events of some runs and other intervals, after those that name their tracks.
    pub(crate) fn events<'a>(
        &self,
        runs: &[&'a Run],
        others: impl Iterator<Item = &'a Interval>,
    ) -> Vec<Value> {
        let on_callers = runs.iter().flat_map(|&run| std::iter::once(&run.span).chain(&run.steps));
        let mut events: Vec<_> = others.chain(on_callers).map(|interval| self.host_event(interval)).collect();

        let mut tracks = self.threads.clone();
        let mut queues = HashMap::new();
        for run in runs {
            let offsets = clock_offsets(run);
            for kernel in &run.kernels {
                let track = *queues.entry((&kernel.backend, run.span.thread)).or_insert_with(|| {
                    tracks.push(format!("{} queue of {}", kernel.backend, self.threads[run.span.thread]));
                    tracks.len() - 1
                });
                let offset = offsets.get(&*kernel.backend).copied().unwrap_or_default();
                events.push(self.kernel_event(kernel, track, offset));
            }
        }

        let name_track = |(track, name)| json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": { "name": name } });
        tracks.iter().enumerate().map(name_track).chain(events).collect()
    }

    fn host_event(&self, interval: &Interval) -> Value {
        let id = interval.workload;
        let (name, args) = match interval.name {
            trace::WORKLOAD => {
                let workload = self.workload(id);
                (workload.name.clone(), json!(workload))
            }
            trace::TASK => (self.workload(id).name, json!({ "id": id })),
            trace::PREPARE => (trace::PREPARE.into(), json!({ "id": id, "layer": self.workload(id).name })),
            trace::UPLOAD | trace::DOWNLOAD => (interval.name.into(), json!({ "bytes": interval.bytes })),
            phase => (phase.into(), json!({})),
        };
        complete_event(&name, interval.name, interval.thread, interval.start.into(), interval.ms(), args)
    }

    fn kernel_event(&self, kernel: &Kernel, track: usize, offset: i128) -> Value {
        let Kernel { workload: id, global_size, local_size, .. } = kernel;
        let layer = self.workload(*id).name;
        let args = json!({ "id": id, "layer": layer, "global_size": global_size, "local_size": local_size });
        complete_event(
            &kernel.name,
            trace::KERNEL,
            track,
            i128::from(kernel.start) + offset,
            kernel.ms(),
            args,
        )
    }
}

fn complete_event(name: &str, category: &str, track: usize, start_ns: i128, ms: f64, args: Value) -> Value {
    let (ts, dur) = (start_ns as f64 / 1e3, ms * 1e3);
    json!({ "ph": "X", "name": name, "cat": category, "pid": 1, "tid": track, "ts": ts, "dur": dur, "args": args })
}

/// What turns each backend's device times into the host's: the least shift that has no kernel queued before
/// its workload began.
fn clock_offsets(run: &Run) -> HashMap<&str, i128> {
    let mut starts = HashMap::new();
    for step in run.workloads() {
        starts.entry(step.workload).or_insert(step.start);
    }
    let mut offsets = HashMap::new();
    for kernel in &run.kernels {
        let start = starts.get(&kernel.workload).copied().unwrap_or(run.span.start);
        let offset = offsets.entry(&*kernel.backend).or_insert(i128::MIN);
        *offset = (i128::from(start) - i128::from(kernel.queued)).max(*offset);
    }
    offsets
}
