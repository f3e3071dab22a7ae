//! `cargo xtask mali`: compiles OpenCL programs with Mesa's compiler for Mali GPUs, and fails if one spills.
//!
//! Debian builds that compiler only for Arm, so Mesa's driver runs under QEMU. A library that comes with it stands
//! in for the kernel's driver, and so programs are compiled, but cannot run.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use xtask::{cargo, command, empty_folder, root, run, target_dir};

use crate::needs::{self, ARM_LINKER, Need};

struct Gpu {
    name: &'static str,
    /// The product number that the stand-in reports, in hexadecimal.
    id: &'static str,
}

/// One of each architecture: Bifrost and Valhall.
const GPUS: [Gpu; 2] = [Gpu { name: "G52", id: "7212" }, Gpu { name: "G610", id: "a867" }];

/// Where Debian keeps libraries for aarch64.
const LIBRARIES: &str = "usr/lib/aarch64-linux-gnu";

/// What the compiler says of a program.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Figures {
    instructions: u32,
    /// Whether it needs at most 32 registers, so that a core runs as many work-items as it can.
    has_full_occupancy: bool,
    spills: u32,
}

/// Checks these files, or else the product kernels.
pub fn check(files: Vec<PathBuf>) -> Result<()> {
    needs::require("compiling for Mali", &[Need::DebianKeys, Need::Qemu, Need::ArmLinker])?;
    let files = if files.is_empty() { write_product_programs()? } else { files };
    let files: Vec<_> = files.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
    let mesa = install_mesa()?;
    eprintln!("compiling {} programs for each GPU, at some seconds each", files.len());
    let [bifrost, valhall] = thread::scope(|scope| {
        let jobs = GPUS.each_ref().map(|gpu| scope.spawn(|| compile(&mesa, gpu, &files)));
        jobs.map(|job| job.join().expect("compiling returns its errors"))
    });

    println!("| Program | GPU | Instructions | Occupancy | Spills |\n|---|---|--:|---|--:|");
    let mut spilling = Vec::new();
    for ((file, bifrost), valhall) in files.iter().zip(bifrost?).zip(valhall?) {
        let name = file.file_stem().unwrap_or_default().display();
        for (gpu, Figures { instructions, has_full_occupancy, spills }) in GPUS.iter().zip([bifrost, valhall])
        {
            let occupancy = if has_full_occupancy { "full" } else { "half" };
            println!("| {name} | {} | {instructions} | {occupancy} | {spills} |", gpu.name);
            if spills > 0 {
                spilling.push(format!("{name} on the {}", gpu.name));
            }
        }
    }
    ensure!(spilling.is_empty(), "these spill registers: {}", spilling.join(", "));
    Ok(())
}

/// Has the backend generate its product kernels for a Mali, and lists the files. That needs some OpenCL device.
fn write_product_programs() -> Result<Vec<PathBuf>> {
    let folder = empty_folder("mali-programs")?;
    let mut writer = cargo("test --quiet -p inferrite-opencl --lib -- --ignored write_programs_for_mali");
    run(writer.env("INFERRITE_MALI_PROGRAMS", &folder))?;
    let mut files = fs::read_dir(&folder)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    ensure!(!files.is_empty(), "no programs were written to {}", folder.display());
    files.sort();
    Ok(files)
}

/// The folder with Mesa for aarch64, which is downloaded on first use, and with `compile.c` built against it.
fn install_mesa() -> Result<PathBuf> {
    let mesa = target_dir().join("mali");
    let mut unpack = command(root().join(".ci/unpack-debian"), "arm64");
    run(unpack.arg(&mesa).args(["mesa-opencl-icd", "mesa-drm-shim", "ocl-icd-libopencl1"]))?;
    // Programs look for their loader in /lib, which Debian's packages expect to be a link.
    run(command("ln", "--symbolic --force --no-target-directory usr/lib").arg(mesa.join("lib")))?;
    // The library needs a newer C library than the linker may have, and gets it when it runs.
    let mut build =
        command(ARM_LINKER, "xtask/src/mali/compile.c -Wl,--unresolved-symbols=ignore-in-shared-libs");
    run(build.arg(mesa.join(LIBRARIES).join("libOpenCL.so.1")).arg("-o").arg(mesa.join("compile")))?;
    Ok(mesa)
}

/// The figures of each file.
fn compile(mesa: &Path, gpu: &Gpu, files: &[PathBuf]) -> Result<Vec<Figures>> {
    let stand_in = mesa.join(LIBRARIES).join("libpanfrost_noop_drm_shim.so");
    let mut qemu = command("qemu-aarch64", "-L");
    qemu.arg(mesa).arg("-E").arg(format!("LD_PRELOAD={}", stand_in.display()));
    qemu.arg(mesa.join("compile")).args(files);
    qemu.env("OCL_ICD_VENDORS", mesa.join("etc/OpenCL/vendors/rusticl.icd")).envs([
        ("RUSTICL_ENABLE", "panfrost"),
        ("RUSTICL_FEATURES", "fp16"),
        ("PAN_GPU_ID", gpu.id),
        ("BIFROST_MESA_DEBUG", "shaderdb"),
        // A program from the cache would have no figures.
        ("MESA_SHADER_CACHE_DISABLE", "true"),
    ]);
    let output = qemu.output().context("cannot start QEMU")?;
    let log = String::from_utf8_lossy(&output.stderr);
    let reports: Vec<_> = log.split("program /").skip(1).collect();
    let is_complete = output.status.success() && reports.len() == files.len();
    ensure!(is_complete, "compiling for the {} failed: {}", gpu.name, reports.last().unwrap_or(&&*log));
    let parse = |report| Figures::worst_in(report).with_context(|| format!("no figures in: {report}"));
    reports.into_iter().map(parse).collect()
}

impl Figures {
    /// The driver compiles each kernel in more than one form, and prints a line for each.
    fn worst_in(report: &str) -> Option<Self> {
        let lines = report.lines().filter_map(|line| Some(line.split_once(" shader: ")?.1));
        let all: Vec<_> = lines.map(Self::parse).collect::<Option<_>>()?;
        all.into_iter()
            .max_by_key(|figures| (figures.spills, !figures.has_full_occupancy, figures.instructions))
    }

    fn parse(line: &str) -> Option<Self> {
        let field = |unit: &str| line.split(", ").find_map(|field| field.strip_suffix(unit));
        Some(Self {
            instructions: field(" inst")?.parse().ok()?,
            has_full_occupancy: field(" threads")? == "2",
            spills: field(" spills:fills")?.split_once(':')?.0.parse().ok()?,
        })
    }
}

#[test]
fn the_worst_form_of_a_kernel_counts() {
    let report = "a.cl
SHADER-DB: MESA_SHADER_KERNEL shader: 741 inst, 189.000000 ls, 2 threads, 1 loops, 0:0 spills:fills
SHADER-DB: MESA_SHADER_KERNEL shader: 724 inst, 189.000000 ls, 1 threads, 1 loops, 3:15 spills:fills";
    let worst = Figures { instructions: 724, has_full_occupancy: false, spills: 3 };
    assert_eq!(Figures::worst_in(report), Some(worst));
    assert_eq!(Figures::worst_in("a.cl\n"), None);
}
