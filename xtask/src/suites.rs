//! The test suites.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use xtask::{cargo, command, read, root, run, target_dir};

use crate::bindings;
use crate::needs::{self, EVERYTHING, Need, arm_cargo, built};

/// Armv8.0, then with dot products and half precision, then with matrix instructions; and the cases of each
/// property test. The last runs every tier, so the others only show that no tier uses more than it detects.
const ARM_CPUS: [(&str, &str); 3] = [("cortex-a53", "4"), ("cortex-a76", "4"), ("max", "16")];

/// The name that Cargo gives to the property tests' program.
const PROPERTIES: &str = "inferrite_tests";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Suite {
    /// Every test that needs only Rust
    Native,
    /// The OpenCL backend, on whatever device there is
    Opencl,
    /// The OpenCL backend on Mesa's driver, which is downloaded on first use
    Rusticl,
    /// A few OpenCL cases under Oclgrind, with a phone's limits and checks for races and bad accesses
    Oclgrind,
    /// The kernels and the SIMD backend on three Arm CPUs, emulated by QEMU
    Arm,
    /// ONNX's own operator tests
    Conformance,
    /// Pretrained models, which are downloaded, against other engines' answers
    Pretrained,
    /// The wheel, installed, and the manual's Python examples
    Python,
    /// The C library, from C and C++
    C,
}

/// Runs some suites, or all if none is named. Unless `strict`, those that cannot run are only named.
pub fn test(named: &[Suite], strict: bool) -> Result<()> {
    needs::build()?;
    let tests = test_programs(cargo(&format!("test {EVERYTHING}")))?;
    let (suites, required) =
        (if named.is_empty() { Suite::value_variants() } else { named }, strict || !named.is_empty());
    let try_each = |opencl: bool| {
        let chosen = suites.iter().filter(|&&suite| (suite == Suite::Opencl) == opencl);
        chosen.map(|suite| suite.attempt(&tests, required)).collect::<Result<Vec<_>>>()
    };
    // PoCL compiles one kernel at a time, for minutes, so the other suites run meanwhile.
    let (others, opencl) = std::thread::scope(|scope| {
        let opencl = scope.spawn(|| try_each(true));
        (try_each(false), opencl.join().expect("a suite returns its errors"))
    });
    let (passed, lines): (Vec<_>, Vec<_>) = others?.into_iter().chain(opencl?).unzip();
    eprintln!("\n{}", lines.join("\n"));
    ensure!(!passed.contains(&false), "not every suite passed");
    Ok(())
}

impl Suite {
    /// Whether all is well, and a line for the summary.
    fn attempt(self, tests: &[TestProgram], required: bool) -> Result<(bool, String)> {
        let missing: Vec<_> =
            self.needs().iter().filter_map(|need| need.missing().transpose()).collect::<Result<_>>()?;
        let start = Instant::now();
        let (passed, verdict) = match missing.is_empty().then(|| self.run(tests)) {
            Some(Ok(())) => (true, format!("passed in {:.0?}", start.elapsed())),
            Some(Err(error)) => (false, format!("FAILED: {error:#}")),
            None => (!required, format!("not run; it needs: {}", missing.join(" && "))),
        };
        Ok((passed, format!("{:12} {verdict}", format!("{self:?}").to_lowercase())))
    }

    fn needs(self) -> &'static [Need] {
        match self {
            Self::Native => &[],
            Self::Opencl => &[Need::OpenClDriver],
            Self::Rusticl => &[Need::DebianKeys, Need::MountNamespace],
            Self::Oclgrind => &[Need::Oclgrind],
            Self::Arm => &[Need::Qemu, Need::ArmLinker, Need::ArmRust],
            Self::Conformance | Self::Pretrained => &[Need::Python],
            Self::Python => &[Need::Python, Need::OpenClDriver],
            Self::C => &[Need::Cxx],
        }
    }

    /// A test needs an OpenCL driver if it belongs to that backend's crate or has `opencl` in its name.
    fn run(self, tests: &[TestProgram]) -> Result<()> {
        let of_opencl = |test: &&TestProgram| test.folder.ends_with("crates/opencl");
        match self {
            Self::Native => {
                tests
                    .iter()
                    .filter(|test| !of_opencl(test))
                    .try_for_each(|test| run(&mut test.call("", "--skip opencl")))?;
                // Every call compiles all the examples, so those for OpenCL run here too if they can.
                let skipped = if Need::OpenClDriver.missing()?.is_some() { "--skip opencl" } else { "" };
                run(&mut cargo(&format!("test {EVERYTHING} --doc -- {skipped}")))
            }
            Self::Opencl => {
                tests.iter().try_for_each(|test| {
                    // PoCL otherwise spends much of the suite's time on vectorising kernels that run once.
                    let mut call = test.call("", if of_opencl(&test) { "" } else { "opencl" });
                    run(call.env("POCL_WORK_GROUP_METHOD", "loops"))
                })
            }
            Self::Rusticl => tests.iter().try_for_each(|test| rusticl(test, of_opencl(&test))),
            Self::Oclgrind => tests.iter().filter(of_opencl).try_for_each(oclgrind),
            Self::Arm => arm(),
            Self::Conformance => run(&mut built("conformance", "")),
            Self::Pretrained => {
                let test = tests.iter().find(|test| test.name == "pretrained");
                run(&mut test
                    .context("Cargo did not build the pretrained models' tests")?
                    .call("", "--ignored"))
            }
            Self::Python => bindings::python(),
            Self::C => bindings::c(),
        }
    }
}

/// Runs a program's OpenCL tests on Mesa's driver. In the backend's own crate, that is all of them.
fn rusticl(test: &TestProgram, of_backend: bool) -> Result<()> {
    let mut call = command(root().join(".ci/rusticl"), "");
    call.args([&test.path, "--quiet"]).current_dir(&test.folder);
    if of_backend {
        // Kernels are unrolled only for GPUs, so the CPU poses as one for some tests, to cover both forms.
        call.env("RUSTICL_DEVICE_TYPE", "gpu");
    } else {
        // Nearly every case compiles a kernel, so there are fewer than usual unless the caller asks for more.
        call.arg("opencl").env("PROPTEST_CASES", std::env::var_os("PROPTEST_CASES").unwrap_or("6".into()));
    }
    run(&mut call)
}

fn oclgrind(test: &TestProgram) -> Result<()> {
    let log = target_dir().join("oclgrind.log");
    std::fs::write(&log, "")?;
    let runner = "oclgrind --data-races --max-wgsize 256 --local-mem-size 32768";
    // Oclgrind only preloads its library, is not thread-safe, and cannot interpret all optimised code.
    run(test.call(runner, "tests::small:: --test-threads 1").env("OCLGRIND_LOG", &log).envs([
        ("OPENCL_DYLIB_PATH", "liboclgrind-rt.so"),
        ("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable -DINLINE=static"),
    ]))?;
    // What Oclgrind finds does not change the exit status.
    let findings = std::fs::read_to_string(&log)?;
    ensure!(findings.trim().is_empty(), "Oclgrind found faults:\n{findings}");
    Ok(())
}

fn arm() -> Result<()> {
    let packages = "-p inferrite-kernels -p inferrite-simd -p inferrite-tests";
    let tests =
        test_programs(arm_cargo("test", &format!("{packages} --no-default-features --features simd"))?)?;
    for (cpu, cases) in ARM_CPUS {
        for test in &tests {
            let runner = format!("qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {cpu}");
            run(test
                .call(&runner, if test.name == PROPERTIES { "simd::" } else { "" })
                .env("PROPTEST_CASES", cases))?;
        }
    }
    Ok(())
}

/// A compiled test, which can be run many ways without asking Cargo again.
struct TestProgram {
    name: String,
    path: String,
    /// Its crate's folder.
    folder: PathBuf,
}

impl TestProgram {
    /// A call through `runner`, which may be empty.
    fn call(&self, runner: &str, filters: &str) -> std::process::Command {
        let mut words =
            runner.split_whitespace().chain([&*self.path, "--quiet"]).chain(filters.split_whitespace());
        let mut call = command(words.next().unwrap_or_default(), "");
        call.args(words).current_dir(&self.folder);
        call
    }
}

fn test_programs(mut cargo_test: std::process::Command) -> Result<Vec<TestProgram>> {
    let messages = read(cargo_test.args(["--no-run", "--message-format=json-render-diagnostics"]))?;
    let program = |line: &str| {
        let message =
            serde_json::from_str::<Value>(line).ok().filter(|message| message["profile"]["test"] == true)?;
        Some(TestProgram {
            name: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            folder: std::path::Path::new(message["manifest_path"].as_str()?).parent()?.into(),
        })
    };
    let programs: Vec<_> = messages.lines().filter_map(program).collect();
    ensure!(programs.iter().any(|test| test.name == PROPERTIES), "Cargo did not build {PROPERTIES}");
    Ok(programs)
}
