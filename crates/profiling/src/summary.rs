//! Sums a [`Profile`] up as a [`Report`].
//!
//! A workload's time in one run is the sum over its calls, of which a loop makes several. Its time in the report
//! is the median of that over the runs, so the workloads' times need not add up to that of any one run.

use std::collections::{BTreeMap, HashMap};

use inferrite_core::backend::trace;

use crate::profile::{Interval, KernelLaunch, RecordedRun};
use crate::{Ceilings, Cost, KernelCost, LayerCost, OperatorCost, Profile, Report, Startup, Workload};

impl Profile {
    /// Sums up the runs. Workloads of a backend that has `ceilings` are measured against those.
    pub fn report(&self, ceilings: &[Ceilings]) -> Report {
        let runs = self.measured_runs();
        let mut samples = Samples::default();
        let layers_ms_by_run: Vec<_> = runs.iter().map(|run| samples.add_run(run)).collect();
        let total_ms: f64 = samples.workloads.iter().map(WorkloadSamples::median_ms).sum();
        let prepare_ms = self.prepare_ms_by_workload();

        let mut layers = Vec::new();
        let mut by_operator = BTreeMap::<OperatorKey, Vec<WorkPerRun>>::new();
        for sample in &samples.workloads {
            let workload = self.workload(sample.id);
            let work = WorkPerRun::new(sample, &workload, ceilings);
            by_operator.entry(OperatorKey::of(&workload)).or_default().push(work);
            layers.push(LayerCost {
                workload,
                cost: cost(&[work], total_ms),
                calls: sample.calls_per_run(),
                prepare_ms: prepare_ms.get(&sample.id).copied().unwrap_or_default(),
                kernels: sample.kernels.iter().map(|launches| kernel_cost(launches)).collect(),
            });
        }

        Report {
            version: Report::VERSION,
            runs: runs.len(),
            run_ms: median(runs.iter().map(|run| run.span.ms()).collect()),
            layers_ms: median(layers_ms_by_run),
            startup: self.startup(),
            ceilings: ceilings.to_vec(),
            layers,
            operators: operator_costs(by_operator, total_ms),
        }
    }

    fn prepare_ms_by_workload(&self) -> HashMap<u64, f64> {
        let mut prepare_ms = HashMap::new();
        for span in self.spans_named(trace::PREPARE) {
            *prepare_ms.entry(span.workload).or_default() += span.ms();
        }
        prepare_ms
    }

    fn startup(&self) -> Startup {
        let phase_ms = |name| total(self.spans_named(name).map(Interval::ms));
        Startup {
            load_ms: phase_ms(trace::LOAD),
            replay_ms: phase_ms(trace::REPLAY),
            rewrite_ms: phase_ms(trace::REWRITE),
            prepare_ms: phase_ms(trace::PREPARE),
            plan_ms: phase_ms(trace::PLAN) - phase_ms(trace::BUILD),
            bind_ms: phase_ms(trace::BUILD) + phase_ms(trace::BIND),
        }
    }
}

/// The measurements of every workload, in the order of their first calls.
#[derive(Default)]
struct Samples<'a> {
    workloads: Vec<WorkloadSamples<'a>>,
    /// Where each id is in `workloads`.
    positions: HashMap<u64, usize>,
}

/// The measurements of one workload.
#[derive(Default)]
struct WorkloadSamples<'a> {
    id: u64,
    /// Its time in each run that called it.
    ms_by_run: Vec<f64>,
    /// Its calls in all runs together.
    calls: usize,
    /// The launches of each distinct kernel and work size.
    kernels: Vec<Vec<&'a KernelLaunch>>,
}

impl<'a> Samples<'a> {
    /// Adds a run's measurements, and gives the time of all its workloads.
    fn add_run(&mut self, run: &'a RecordedRun) -> f64 {
        let mut ms_by_workload = BTreeMap::<u64, f64>::new();
        for call in run.workloads() {
            self.of_workload(call.workload).calls += 1;
            *ms_by_workload.entry(call.workload).or_default() += call.ms();
        }
        let mut device_ms = BTreeMap::<u64, f64>::new();
        for launch in &run.kernels {
            self.of_workload(launch.workload).add_launch(launch);
            *device_ms.entry(launch.workload).or_default() += launch.ms();
        }
        // The host's span around a device's workload covers only the queueing, so its kernels' time replaces that.
        ms_by_workload.append(&mut device_ms);
        for (&id, &ms) in &ms_by_workload {
            self.of_workload(id).ms_by_run.push(ms);
        }
        total(ms_by_workload.into_values())
    }

    fn of_workload(&mut self, id: u64) -> &mut WorkloadSamples<'a> {
        let position = *self.positions.entry(id).or_insert_with(|| {
            self.workloads.push(WorkloadSamples { id, ..WorkloadSamples::default() });
            self.workloads.len() - 1
        });
        &mut self.workloads[position]
    }
}

impl<'a> WorkloadSamples<'a> {
    fn add_launch(&mut self, launch: &'a KernelLaunch) {
        let is_alike =
            |other: &KernelLaunch| other.name == launch.name && other.global_size == launch.global_size;
        match self.kernels.iter_mut().find(|launches| is_alike(launches[0])) {
            Some(launches) => launches.push(launch),
            None => self.kernels.push(vec![launch]),
        }
    }

    fn median_ms(&self) -> f64 {
        median(self.ms_by_run.clone())
    }

    fn calls_per_run(&self) -> f64 {
        self.calls as f64 / self.ms_by_run.len() as f64
    }
}

/// What a workload does in all its calls of one run.
#[derive(Clone, Copy)]
struct WorkPerRun {
    ms: f64,
    flops: f64,
    bytes: f64,
    /// The least time that its backend's ceilings allow, if they are known.
    least_ms: Option<f64>,
}

impl WorkPerRun {
    fn new(samples: &WorkloadSamples<'_>, workload: &Workload, ceilings: &[Ceilings]) -> Self {
        let calls = samples.calls_per_run();
        let of_backend = ceilings.iter().find(|ceilings| ceilings.backends.contains(&workload.backend));
        let least_ms_per_call = of_backend.and_then(|ceilings| ceilings.least_ms(workload));
        Self {
            ms: samples.median_ms(),
            flops: calls * workload.flops as f64,
            bytes: calls * workload.bytes as f64,
            least_ms: least_ms_per_call.map(|ms| calls * ms),
        }
    }
}

/// What workloads are grouped by.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OperatorKey {
    /// Of fused layers, the first one's.
    op: String,
    backend: String,
}

impl OperatorKey {
    fn of(workload: &Workload) -> Self {
        let op = workload.op.split('+').next().unwrap_or_default();
        Self { op: op.into(), backend: workload.backend.clone() }
    }
}

/// The cost of each group, slowest first.
fn operator_costs(groups: BTreeMap<OperatorKey, Vec<WorkPerRun>>, total_ms: f64) -> Vec<OperatorCost> {
    let mut costs = Vec::new();
    for (OperatorKey { op, backend }, work) in groups {
        costs.push(OperatorCost { op, backend, layers: work.len(), cost: cost(&work, total_ms) });
    }
    costs.sort_by(|a, b| b.cost.time_ms.total_cmp(&a.cost.time_ms));
    costs
}

/// The cost of some workloads together, where all of them take `total_ms`.
fn cost(work: &[WorkPerRun], total_ms: f64) -> Cost {
    let ratio = |a: f64, b: f64| if b > 0.0 { a / b } else { 0.0 };
    let time_ms = total(work.iter().map(|work| work.ms));
    // An amount for each nanosecond is billions a second.
    let time_ns = time_ms * 1e6;
    let least_ms: Option<f64> = work.iter().map(|work| work.least_ms).sum();
    Cost {
        time_ms,
        share: ratio(time_ms, total_ms),
        gflops: ratio(total(work.iter().map(|work| work.flops)), time_ns),
        gbps: ratio(total(work.iter().map(|work| work.bytes)), time_ns),
        ceiling_fraction: least_ms.map(|least_ms| ratio(least_ms, time_ms)),
    }
}

/// The cost of one kernel, from at least one launch of it.
fn kernel_cost(launches: &[&KernelLaunch]) -> KernelCost {
    let KernelLaunch { name, global_size, local_size, .. } = launches[0].clone();
    let time_ms = median(launches.iter().map(|launch| launch.ms()).collect());
    KernelCost { name, time_ms, global_size, local_size }
}

/// A sum that is 0.0 for no values. `Iterator::sum` gives -0.0, which would be printed with its sign.
fn total(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, |sum, value| sum + value)
}

/// The middle value, or the upper of the two. It is zero for no values.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(name: &'static str, workload: u64, ms: u64) -> Interval {
        Interval { name, workload, end_ns: ms * 1_000_000, ..Interval::default() }
    }

    /// A warm run with these calls, each a workload's id and its milliseconds.
    fn run(ms: u64, calls: &[(u64, u64)]) -> RecordedRun {
        let children = calls.iter().map(|&(id, ms)| span(trace::WORKLOAD, id, ms)).collect();
        RecordedRun { span: span(trace::RUN, 0, ms), is_cold: false, children, kernels: Vec::new() }
    }

    #[test]
    fn times_are_medians_of_warm_runs_and_loops_add_up() {
        let record =
            |id, op: &str| (id, Workload { id, op: op.into(), flops: 3_000_000, ..Workload::default() });
        let profile = Profile {
            workloads: [record(7, "Conv+Clamp"), record(3, "Conv")].into(),
            runs: vec![
                RecordedRun { is_cold: true, ..run(900, &[(7, 400), (3, 200), (3, 200)]) },
                run(9, &[(7, 6), (3, 1), (3, 1)]),
                run(50, &[(7, 47), (3, 1), (3, 1)]),
                run(8, &[(7, 5), (3, 1), (3, 1)]),
            ],
            ..Profile::default()
        };
        let report = profile.report(&[]);
        assert_eq!((report.runs, report.run_ms, report.layers_ms), (3, 9.0, 8.0));
        let figures =
            |layer: &LayerCost| (layer.workload.id, layer.cost.time_ms, layer.cost.share, layer.cost.gflops);
        assert_eq!(
            report.layers.iter().map(figures).collect::<Vec<_>>(),
            [(7, 6.0, 0.75, 0.5), (3, 2.0, 0.25, 3.0)]
        );
        let [conv] = &report.operators[..] else { panic!("{:?}", report.operators) };
        assert_eq!((&*conv.op, conv.layers, conv.cost.time_ms), ("Conv", 2, 8.0));
    }

    #[test]
    fn a_device_workload_takes_the_time_of_its_kernels() {
        let kernel = |name: &str, ms: u64| KernelLaunch {
            workload: 1,
            backend: "gpu".into(),
            name: name.into(),
            queued_ns: 0,
            start_ns: 5,
            end_ns: 5 + ms * 1_000_000,
            global_size: "64x1x1".into(),
            local_size: "8x1x1".into(),
        };
        let run =
            RecordedRun { kernels: vec![kernel("partial", 4), kernel("final", 2)], ..run(9, &[(1, 1)]) };
        let layer = Profile { runs: vec![run], ..Profile::default() }.report(&[]).layers.remove(0);
        assert_eq!(layer.cost.time_ms, 6.0);
        assert_eq!(layer.kernels.iter().map(|kernel| kernel.time_ms).collect::<Vec<_>>(), [4.0, 2.0]);
    }
}
