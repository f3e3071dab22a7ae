//! A [`Report`] as tables and a summary for a terminal.

use crate::{Ceilings, Cost, Report, Startup, Table, Workload, short_name};

/// The headings of the columns that [`cost_cells`] fills, with which both tables start. `>` aligns right.
const COST_HEADINGS: [&str; 5] = [">ms", ">share", ">GFLOP/s", ">GB/s", ">ceiling"];

impl Report {
    /// A row for each workload, and below it one for each of its kernels.
    pub fn layer_table(&self) -> Table {
        let mut table =
            Table::new(&[&COST_HEADINGS[..], &["op", "shapes", "backend", "algorithm", "layer"]].concat());
        for layer in &self.layers {
            let Workload { op, backend, algorithm, instruction_set, name, .. } = &layer.workload;
            let method = format!("{algorithm} ({instruction_set})");
            let details = [op.clone(), shapes(&layer.workload), backend.clone(), method, short_name(name)];
            table.row(cost_cells(&layer.cost).into_iter().chain(details));
            for kernel in &layer.kernels {
                let sizes = format!("{} in groups of {}", kernel.global_size, kernel.local_size);
                let time = format!("  {:.3} ms", kernel.time_ms);
                // A kernel's time stands under `op`, its sizes under `shapes`, and its name under `algorithm`.
                let no_cost = [""; COST_HEADINGS.len()];
                table.row(no_cost.into_iter().chain([&time, &sizes, "", &kernel.name]));
            }
        }
        table
    }

    /// A row for each operator and backend.
    pub fn operator_table(&self) -> Table {
        let mut table = Table::new(&[&COST_HEADINGS[..], &[">layers", "op", "backend"]].concat());
        for operator in &self.operators {
            let details = [operator.layers.to_string(), operator.op.clone(), operator.backend.clone()];
            table.row(cost_cells(&operator.cost).into_iter().chain(details));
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
            text += &format!("ceiling   {}: {}\n", ceilings.processor, rates(ceilings).join(", "));
        }
        text
    }
}

/// A processor's arithmetic rates, and its fastest and slowest bandwidth.
fn rates(ceilings: &Ceilings) -> Vec<String> {
    let mut rates: Vec<_> = ceilings
        .gflops
        .iter()
        .map(|(arithmetic, peak)| format!("{peak:.0} GFLOP/s in {arithmetic}"))
        .collect();
    match ceilings.bandwidths[..] {
        [] => {}
        [only] => rates.push(format!("{:.0} GB/s", only.gbps)),
        [cache, .., memory] => {
            rates.push(format!("{:.0} GB/s in cache, {:.0} in memory", cache.gbps, memory.gbps))
        }
    }
    rates
}

fn cost_cells(cost: &Cost) -> [String; 5] {
    [
        format!("{:.3}", cost.time_ms),
        format!("{:.1}%", 100.0 * cost.share),
        format!("{:.1}", cost.gflops),
        format!("{:.1}", cost.gbps),
        cost.ceiling_fraction.map_or("-".into(), |fraction| format!("{:.0}%", 100.0 * fraction)),
    ]
}

/// The shapes of the first two inputs and outputs, such as `1x7x7x32, 64x1x1x32 -> 1x7x7x64`.
fn shapes(workload: &Workload) -> String {
    let first_two = |tensors: &[String]| {
        tensors.iter().take(2).map(|tensor| short_shape(tensor)).collect::<Vec<_>>().join(", ")
    };
    format!("{} -> {}", first_two(&workload.inputs), first_two(&workload.outputs))
}

/// `1x7x7x32`, from a tensor's description such as `f32[1, 7, 7, 32]`.
fn short_shape(tensor: &str) -> String {
    let sizes = tensor.rsplit('[').next().unwrap_or_default().trim_end_matches(']');
    if sizes.is_empty() { "scalar".into() } else { sizes.replace(", ", "x") }
}
