//! A profile in the Chrome trace format, which Perfetto and `chrome://tracing` read. The web page draws its
//! timeline from the same events.
//!
//! A trace is a list of events on numbered tracks, which the format calls threads. The host's threads come first,
//! and then a track for each device queue. Times are in microseconds.

use std::collections::HashMap;

use inferrite_core::backend::trace;
use serde_json::{Value, json};

use crate::Profile;
use crate::profile::{Interval, KernelLaunch, RecordedRun};

/// The format groups tracks by process, and all of these are in one.
const PROCESS_ID: u32 = 1;

/// A bar on a track: what the format calls a complete event.
struct TraceBar {
    name: String,
    /// The name of the span or event that it comes from.
    category: &'static str,
    track: usize,
    start_ns: i128,
    ms: f64,
    /// What a viewer shows when the bar is selected.
    args: Value,
}

impl Profile {
    /// Start-up and the first `runs` runs as a Chrome trace, with a track for each thread and device queue.
    pub fn chrome_trace(&self, runs: usize) -> Value {
        let runs: Vec<_> = self.runs.iter().take(runs).collect();
        let end_ns = runs.iter().map(|run| run.span.end_ns).max().unwrap_or(0);
        let is_of_later_run = |span: &Interval| span.name == trace::TASK && span.start_ns > end_ns;
        let phases_and_tasks = self.phases_and_tasks.iter().filter(|span| !is_of_later_run(span));
        json!({ "traceEvents": self.trace_events(&runs, phases_and_tasks), "displayTimeUnit": "ms" })
    }

    /// The events of some runs and of some spans outside them, after the events that name the tracks.
    pub(crate) fn trace_events<'a>(
        &self,
        runs: &[&'a RecordedRun],
        phases_and_tasks: impl Iterator<Item = &'a Interval>,
    ) -> Vec<Value> {
        let in_runs = runs.iter().flat_map(|&run| std::iter::once(&run.span).chain(&run.children));
        let mut bars: Vec<_> = phases_and_tasks.chain(in_runs).map(|span| self.host_bar(span)).collect();

        let mut track_names = self.thread_names.clone();
        // Each runner has a queue on each device. The thread that calls it stands for the runner.
        let mut queue_tracks = HashMap::new();
        for run in runs {
            let offsets = clock_offsets(run);
            for launch in &run.kernels {
                let track = *queue_tracks.entry((&launch.backend, run.span.thread)).or_insert_with(|| {
                    track_names
                        .push(format!("{} queue of {}", launch.backend, self.thread_names[run.span.thread]));
                    track_names.len() - 1
                });
                let offset_ns = offsets.get(&*launch.backend).copied().unwrap_or_default();
                bars.push(self.kernel_bar(launch, track, offset_ns));
            }
        }

        let naming = track_names.iter().enumerate().map(|(track, name)| track_name_event(track, name));
        naming.chain(bars.into_iter().map(TraceBar::into_event)).collect()
    }

    fn host_bar(&self, span: &Interval) -> TraceBar {
        let id = span.workload;
        let (name, args) = match span.name {
            trace::WORKLOAD => {
                let workload = self.workload(id);
                (workload.name.clone(), json!(workload))
            }
            trace::TASK => (self.workload(id).name, json!({ "id": id })),
            trace::PREPARE => (trace::PREPARE.into(), json!({ "id": id, "layer": self.workload(id).name })),
            trace::UPLOAD | trace::DOWNLOAD => (span.name.into(), json!({ "bytes": span.bytes })),
            other => (other.into(), json!({})),
        };
        TraceBar {
            name,
            category: span.name,
            track: span.thread,
            start_ns: span.start_ns.into(),
            ms: span.ms(),
            args,
        }
    }

    fn kernel_bar(&self, launch: &KernelLaunch, track: usize, clock_offset_ns: i128) -> TraceBar {
        let KernelLaunch { workload: id, global_size, local_size, .. } = launch;
        let layer = self.workload(*id).name;
        TraceBar {
            name: launch.name.clone(),
            category: trace::KERNEL,
            track,
            start_ns: i128::from(launch.start_ns) + clock_offset_ns,
            ms: launch.ms(),
            args: json!({ "id": id, "layer": layer, "global_size": global_size, "local_size": local_size }),
        }
    }
}

impl TraceBar {
    fn into_event(self) -> Value {
        json!({
            "ph": "X",
            "name": self.name,
            "cat": self.category,
            "pid": PROCESS_ID,
            "tid": self.track,
            "ts": self.start_ns as f64 / 1e3,
            "dur": self.ms * 1e3,
            "args": self.args,
        })
    }
}

/// The metadata event that names a track.
fn track_name_event(track: usize, name: &str) -> Value {
    json!({ "ph": "M", "name": "thread_name", "pid": PROCESS_ID, "tid": track, "args": { "name": name } })
}

/// For each backend, the nanoseconds to add to its device's times to get the host's.
///
/// The clocks are unrelated, but no kernel is queued before its workload begins. This is the least shift that
/// keeps to that.
fn clock_offsets(run: &RecordedRun) -> HashMap<&str, i128> {
    let mut first_starts = HashMap::new();
    for call in run.workloads() {
        first_starts.entry(call.workload).or_insert(call.start_ns);
    }
    let mut offsets = HashMap::new();
    for launch in &run.kernels {
        let start_ns = first_starts.get(&launch.workload).copied().unwrap_or(run.span.start_ns);
        let least_offset = i128::from(start_ns) - i128::from(launch.queued_ns);
        let offset = offsets.entry(&*launch.backend).or_insert(least_offset);
        *offset = least_offset.max(*offset);
    }
    offsets
}
