//! From the recorded spans to a report.

use std::collections::{BTreeMap, HashMap};

use inferrite_core::backend::trace;

use crate::profile::{Kernel, Run};
use crate::{Ceilings, Cost, KernelCost, LayerCost, OperatorCost, Profile, Report, Startup, Workload};

impl Profile {
    /// Sums up the runs. Workloads of a backend that has `ceilings` are measured against those.
    pub fn report(&self, ceilings: &[Ceilings]) -> Report {
        let runs = self.steady_runs();
        let mut samples = Samples::default();
        let layer_sums: Vec<_> = runs.iter().map(|run| samples.add(run)).collect();
        let total_ms: f64 = samples.workloads.iter().map(|sample| median(sample.times.clone())).sum();

        let mut prepare_ms = HashMap::<u64, f64>::new();
        for interval in self.others.iter().filter(|interval| interval.name == trace::PREPARE) {
            *prepare_ms.entry(interval.workload).or_default() += interval.ms();
        }

        let mut groups = BTreeMap::<(String, String), Vec<Work>>::new();
        let mut layers = Vec::new();
        for sample in samples.workloads {
            let workload = self.workload(sample.id);
            let calls = sample.calls as f64 / sample.times.len() as f64;
            let limits = ceilings.iter().find(|ceilings| ceilings.backends.contains(&workload.backend));
            let work = Work {
                ms: median(sample.times),
                flops: calls * workload.flops as f64,
                bytes: calls * workload.bytes as f64,
                floor_ms: limits.and_then(|limits| Some(calls * limits.floor_ms(&workload)?)),
            };
            let first_op = workload.op.split('+').next().unwrap_or_default();
            groups.entry((first_op.into(), workload.backend.clone())).or_default().push(work);
            layers.push(LayerCost {
                workload,
                cost: cost(&[work], total_ms),
                calls,
                prepare_ms: prepare_ms.get(&sample.id).copied().unwrap_or_default(),
                kernels: sample.kernels.iter().map(|launches| kernel_cost(launches)).collect(),
            });
        }
        let mut operators: Vec<_> = (groups.into_iter())
            .map(|((op, backend), work)| OperatorCost {
                op,
                backend,
                layers: work.len(),
                cost: cost(&work, total_ms),
            })
            .collect();
        operators.sort_by(|a, b| b.cost.time_ms.total_cmp(&a.cost.time_ms));

        Report {
            version: Report::VERSION,
            runs: runs.len(),
            run_ms: median(runs.iter().map(|run| run.span.ms()).collect()),
            layers_ms: median(layer_sums),
            startup: self.startup(),
            ceilings: ceilings.to_vec(),
            layers,
            operators,
        }
    }

    /// A workload's record. One made before the profiler was installed has only its id.
    pub(crate) fn workload(&self, id: u64) -> Workload {
        let unknown = || Workload { id, name: format!("workload {id}"), ..Workload::default() };
        self.workloads.get(&id).cloned().unwrap_or_else(unknown)
    }

    fn startup(&self) -> Startup {
        let total = |name| {
            self.others.iter().filter(|other| other.name == name).fold(0.0, |ms, other| ms + other.ms())
        };
        Startup {
            load_ms: total(trace::LOAD),
            replay_ms: total(trace::REPLAY),
            rewrite_ms: total(trace::REWRITE),
            prepare_ms: total(trace::PREPARE),
            plan_ms: total(trace::PLAN),
            bind_ms: total(trace::BIND),
        }
    }
}

/// The measurements of every workload, in the order of their first calls.
#[derive(Default)]
struct Samples<'a> {
    workloads: Vec<Sample<'a>>,
    positions: HashMap<u64, usize>,
}

#[derive(Default)]
struct Sample<'a> {
    id: u64,
    /// One for each run that called it.
    times: Vec<f64>,
    calls: usize,
    /// The launches of each distinct kernel and work size.
    kernels: Vec<Vec<&'a Kernel>>,
}

impl<'a> Samples<'a> {
    /// Returns the time of all the run's workloads.
    fn add(&mut self, run: &'a Run) -> f64 {
        let (mut times, mut device_times) = (BTreeMap::<u64, f64>::new(), BTreeMap::<u64, f64>::new());
        for step in run.workloads() {
            self.of(step.workload).calls += 1;
            *times.entry(step.workload).or_default() += step.ms();
        }
        for kernel in &run.kernels {
            *device_times.entry(kernel.workload).or_default() += kernel.ms();
            let kernels = &mut self.of(kernel.workload).kernels;
            let alike = |other: &Kernel| other.name == kernel.name && other.global_size == kernel.global_size;
            match kernels.iter_mut().find(|launches| alike(launches[0])) {
                Some(launches) => launches.push(kernel),
                None => kernels.push(vec![kernel]),
            }
        }
        // The host's span around a device's workload covers only the queueing.
        times.append(&mut device_times);
        times.iter().for_each(|(&id, &ms)| self.of(id).times.push(ms));
        times.values().fold(0.0, |sum, ms| sum + ms)
    }

    fn of(&mut self, id: u64) -> &mut Sample<'a> {
        let position = *self.positions.entry(id).or_insert_with(|| {
            self.workloads.push(Sample { id, ..Sample::default() });
            self.workloads.len() - 1
        });
        &mut self.workloads[position]
    }
}

/// What a workload does in one run.
#[derive(Clone, Copy)]
struct Work {
    ms: f64,
    flops: f64,
    bytes: f64,
    floor_ms: Option<f64>,
}

fn cost(work: &[Work], total_ms: f64) -> Cost {
    let ratio = |a: f64, b: f64| if b > 0.0 { a / b } else { 0.0 };
    let sum = |part: fn(&Work) -> f64| work.iter().map(part).sum::<f64>();
    let time_ms = sum(|work| work.ms);
    let floor_ms: Option<f64> = work.iter().map(|work| work.floor_ms).sum();
    Cost {
        time_ms,
        share: ratio(time_ms, total_ms),
        gflops: ratio(sum(|work| work.flops), time_ms * 1e6),
        gbps: ratio(sum(|work| work.bytes), time_ms * 1e6),
        ceiling_fraction: floor_ms.map(|floor_ms| ratio(floor_ms, time_ms)),
    }
}

fn kernel_cost(launches: &[&Kernel]) -> KernelCost {
    let Kernel { name, global_size, local_size, .. } = launches[0].clone();
    KernelCost {
        name,
        time_ms: median(launches.iter().map(|launch| launch.ms()).collect()),
        global_size,
        local_size,
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Interval;

    fn span(name: &'static str, workload: u64, ms: u64) -> Interval {
        Interval { name, workload, bytes: 0, thread: 0, start: 0, end: ms * 1_000_000 }
    }

    fn run(cold: bool, ms: u64, steps: &[(u64, u64)]) -> Run {
        let steps = steps.iter().map(|&(id, ms)| span(trace::WORKLOAD, id, ms)).collect();
        Run { span: span(trace::RUN, 0, ms), cold, steps, kernels: Vec::new() }
    }

    #[test]
    fn times_are_medians_of_warm_runs_and_loops_add_up() {
        let record =
            |id, op: &str| (id, Workload { id, op: op.into(), flops: 3_000_000, ..Workload::default() });
        let profile = Profile {
            workloads: [record(7, "Conv+Clamp"), record(3, "Conv")].into(),
            runs: vec![
                run(true, 900, &[(7, 400), (3, 200), (3, 200)]),
                run(false, 9, &[(7, 6), (3, 1), (3, 1)]),
                run(false, 50, &[(7, 47), (3, 1), (3, 1)]),
                run(false, 8, &[(7, 5), (3, 1), (3, 1)]),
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
        let kernel = |name: &str, ms: u64| Kernel {
            workload: 1,
            backend: "gpu".into(),
            name: name.into(),
            queued: 0,
            start: 5,
            end: 5 + ms * 1_000_000,
            global_size: "64x1x1".into(),
            local_size: "8x1x1".into(),
        };
        let run = Run { kernels: vec![kernel("partial", 4), kernel("final", 2)], ..run(false, 9, &[(1, 1)]) };
        let layer = Profile { runs: vec![run], ..Profile::default() }.report(&[]).layers.remove(0);
        assert_eq!(layer.cost.time_ms, 6.0);
        assert_eq!(layer.kernels.iter().map(|kernel| kernel.time_ms).collect::<Vec<_>>(), [4.0, 2.0]);
    }
}
