//! A report for the terminal.

use crate::{Cost, Report, Startup, Table, Workload, short_name};

const COST: [&str; 5] = [">ms", ">share", ">GFLOP/s", ">GB/s", ">ceiling"];

impl Report {
    /// A row for each workload, and below it one for each of its kernels.
    pub fn layer_table(&self) -> Table {
        let mut table = Table::new(&[&COST[..], &["op", "shapes", "backend", "algorithm", "layer"]].concat());
        for layer in &self.layers {
            let Workload { op, backend, algorithm, instruction_set, name, .. } = &layer.workload;
            let method = format!("{algorithm} ({instruction_set})");
            let details = [op.clone(), shapes(&layer.workload), backend.clone(), method, short_name(name)];
            table.row(cells(&layer.cost).into_iter().chain(details));
            for kernel in &layer.kernels {
                let sizes = format!("{} in groups of {}", kernel.global_size, kernel.local_size);
                table.row([
                    "",
                    "",
                    "",
                    "",
                    "",
                    &format!("  {:.3} ms", kernel.time_ms),
                    &sizes,
                    "",
                    &kernel.name,
                ]);
            }
        }
        table
    }

    /// A row for each operator and backend.
    pub fn operator_table(&self) -> Table {
        let mut table = Table::new(&[&COST[..], &[">layers", "op", "backend"]].concat());
        for operator in &self.operators {
            let details = [operator.layers.to_string(), operator.op.clone(), operator.backend.clone()];
            table.row(cells(&operator.cost).into_iter().chain(details));
        }
        table
    }

    /// A few lines on the whole run, start-up and the ceilings.
    pub fn summary(&self) -> String {
        let Self { runs, run_ms, layers_ms, .. } = self;
        let Startup { load_ms, replay_ms, rewrite_ms, prepare_ms, plan_ms, bind_ms } = self.startup;
        let mut text = format!(
            "run       {run_ms:.3} ms (median of {runs}), of which {} layers take {layers_ms:.3} ms\n\
             start-up  load {load_ms:.1} ms, plan {plan_ms:.1} ms (fold {replay_ms:.1}, rewrite {rewrite_ms:.1}, \
             pack {prepare_ms:.1}), compile and bind {bind_ms:.1} ms\n",
            self.layers.len()
        );
        for ceilings in &self.ceilings {
            let peaks =
                ceilings.gflops.iter().map(|(arithmetic, peak)| format!("{peak:.0} GFLOP/s in {arithmetic}"));
            let memory = match ceilings.bandwidths[..] {
                [] => None,
                [only] => Some(format!("{:.0} GB/s", only.gbps)),
                [cache, .., memory] => {
                    Some(format!("{:.0} GB/s in cache, {:.0} in memory", cache.gbps, memory.gbps))
                }
            };
            text += &format!(
                "ceiling   {}: {}\n",
                ceilings.processor,
                peaks.chain(memory).collect::<Vec<_>>().join(", ")
            );
        }
        text
    }
}

fn cells(cost: &Cost) -> [String; 5] {
    [
        format!("{:.3}", cost.time_ms),
        format!("{:.1}%", 100.0 * cost.share),
        format!("{:.1}", cost.gflops),
        format!("{:.1}", cost.gbps),
        cost.ceiling_fraction.map_or("-".into(), |fraction| format!("{:.0}%", 100.0 * fraction)),
    ]
}

/// The extents of the first two inputs and the outputs, such as `1x7x7x32, 64x1x1x32 -> 1x7x7x64`.
fn shapes(workload: &Workload) -> String {
    let extents = |tensor: &String| match tensor.rsplit('[').next().unwrap_or_default().trim_end_matches(']')
    {
        "" => "scalar".into(),
        list => list.replace(", ", "x"),
    };
    let some = |tensors: &[String]| tensors.iter().take(2).map(extents).collect::<Vec<_>>().join(", ");
    format!("{} -> {}", some(&workload.inputs), some(&workload.outputs))
}
