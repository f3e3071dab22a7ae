//! The speed of the matrix products' loops on Arm cores, by `llvm-mca`'s model of their pipelines. Caches are not
//! modelled.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use xtask::{command, read, target_dir};

use super::listing::{HotLoop, llvm};

struct Core {
    /// As LLVM spells it.
    name: &'static str,
    /// Whether it has [`MATRIX_INSTRUCTIONS`].
    has_matrix_instructions: bool,
    /// Whether [`ENFORCED_INSTRUCTIONS`] must reach [`MIN_SHARE`] on it.
    enforced: bool,
}

const CORES: [Core; 4] = [
    Core { name: "cortex-a55", has_matrix_instructions: false, enforced: false },
    Core { name: "cortex-a76", has_matrix_instructions: false, enforced: true },
    Core { name: "neoverse-n1", has_matrix_instructions: false, enforced: true },
    Core { name: "neoverse-v1", has_matrix_instructions: true, enforced: false },
];
/// The instructions of the `i8mm` tier, which only newer cores have.
const MATRIX_INSTRUCTIONS: [&str; 2] = ["smmla", "bfmmla"];
/// The multiplying instructions of the `f32` and the 8-bit loops.
const ENFORCED_INSTRUCTIONS: [&str; 2] = ["fmla.4s", "sdot"];
/// The least share of the peak multiply-add rate that an enforced loop may have.
const MIN_SHARE: f64 = 0.85;

/// Prints each instruction's share of the peak on each core, as a Markdown table, and fails if one is too low.
pub fn check_speed(arm_loops: &[HotLoop]) -> Result<()> {
    println!("\nShare of the peak multiply-add rate, as llvm-mca models it:\n");
    println!("| Instruction | {} |", CORES.map(|core| core.name).join(" | "));
    println!("|---|{}", "---|".repeat(CORES.len()));
    let mut too_slow = Vec::new();
    for (multiply, hot) in largest_tiles(arm_loops) {
        let mut cells = Vec::new();
        for core in &CORES {
            if MATRIX_INSTRUCTIONS.contains(&multiply) && !core.has_matrix_instructions {
                cells.push(String::new());
                continue;
            }
            let share = share_of_peak(hot, core.name)?;
            if core.enforced && ENFORCED_INSTRUCTIONS.contains(&multiply) && share < MIN_SHARE {
                too_slow.push(format!("{multiply} on {}:\n{}", core.name, hot.code.join("\n")));
            }
            cells.push(format!("{:.0}%", 100.0 * share));
        }
        println!("| `{multiply}` | {} |", cells.join(" | "));
    }
    ensure!(too_slow.is_empty(), "below {:.0}% of the peak: {}", 100.0 * MIN_SHARE, too_slow.join("\n"));
    Ok(())
}

/// For each multiplying instruction, the loop of its largest tile, in which nearly all of a large product runs.
fn largest_tiles(loops: &[HotLoop]) -> BTreeMap<&str, &HotLoop> {
    // Of loops with equally many multiplications, the shortest counts.
    let rank = |hot: &HotLoop| (hot.multiplies().count(), std::cmp::Reverse(hot.code.len()));
    let mut largest = BTreeMap::new();
    for hot in loops.iter().filter(|hot| hot.is_gemm()) {
        let best = largest.entry(hot.multiply).or_insert(hot);
        if rank(hot) > rank(best) {
            *best = hot;
        }
    }
    largest
}

/// How often `llvm-mca` runs a loop.
const ITERATIONS: usize = 200;

/// The time that the loop's multiplications would keep their pipelines busy, over the time that the loop takes.
fn share_of_peak(hot: &HotLoop, core: &str) -> Result<f64> {
    let multiplying_cycles = simulate(hot.multiplies(), core, "Block RThroughput:")? * ITERATIONS as f64;
    let all_cycles = simulate(hot.code.iter(), core, "Total Cycles:")?;
    Ok(multiplying_cycles / all_cycles)
}

/// Runs `llvm-mca` on some instructions, and gives the figure that follows `label` in its summary.
fn simulate<'a>(code: impl Iterator<Item = &'a String>, core: &str, label: &str) -> Result<f64> {
    let file = target_dir().join("hot-loop.s");
    std::fs::write(&file, code.map(String::as_str).collect::<Vec<_>>().join("\n") + "\n")?;
    let arguments =
        format!("--mtriple=aarch64 --mcpu={core} --iterations={ITERATIONS} --all-views=false --summary-view");
    let report = read(command(llvm("mca"), &arguments).arg(file))?;
    let figure =
        report.lines().find_map(|line| line.strip_prefix(label)).context("llvm-mca gave no summary")?;
    Ok(figure.trim().parse()?)
}
