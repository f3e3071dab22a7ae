//! The test suites of `cargo xtask test`.
//!
//! The workspace's tests are compiled once. A suite then runs some of those programs, with its own filters,
//! environment and emulator, or starts a check of its own. docs/development.md says what each covers.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use xtask::{cargo, command, python_environment, read, root, run, target_dir};

use crate::needs::{self, EVERYTHING, Need, arm_cargo, built};
use crate::{bindings, python};

/// A CPU that QEMU emulates for the `arm` suite.
struct EmulatedCpu {
    name: &'static str,
    /// How many cases each property test gets.
    cases: u32,
}

/// `max` has every instruction tier, and so tests them all. The others only need to show that no tier uses an
/// instruction that it has not detected.
const ARM_CPUS: [EmulatedCpu; 3] = [
    // Armv8.0.
    EmulatedCpu { name: "cortex-a53", cases: 4 },
    // Adds dot products and half precision.
    EmulatedCpu { name: "cortex-a76", cases: 4 },
    // Adds matrix instructions.
    EmulatedCpu { name: "max", cases: 16 },
];

/// The name that Cargo gives to the property tests' program.
const PROPERTY_TESTS: &str = "inferrite_tests";

/// A group of tests that need the same things installed. The variants' comments are the command's help.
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
    /// The wheel, installed, the manual's Python examples, and the benchmarks' scripts
    Python,
    /// The LiteRT delegate, in two releases of LiteRT, which are downloaded
    Delegate,
    /// The C library, installed, from C and C++ through pkg-config and CMake
    C,
}

/// What to do about a suite that needs something which is not installed. Either way, the summary names it.
#[derive(Clone, Copy, PartialEq)]
pub enum IfUnavailable {
    Skip,
    Fail,
}

/// How a suite went.
struct SuiteReport {
    suite: Suite,
    failed: bool,
    /// Its line of the summary, after its name.
    verdict: String,
}

/// Runs the named suites, or all if there are none, and prints a summary.
pub fn test(named: &[Suite], if_unavailable: IfUnavailable) -> Result<()> {
    needs::build()?;
    let tests = test_programs(cargo(&format!("test {EVERYTHING}")))?;
    let suites = if named.is_empty() { Suite::value_variants() } else { named };
    let attempt_all = |suites: Vec<Suite>| -> Result<Vec<SuiteReport>> {
        suites.into_iter().map(|suite| suite.attempt(&tests, if_unavailable)).collect()
    };
    // PoCL compiles one kernel at a time, for minutes, so the other suites run meanwhile.
    let (opencl, others) = suites.iter().partition(|&&suite| suite == Suite::Opencl);
    let reports = std::thread::scope(|scope| -> Result<_> {
        let opencl = scope.spawn(|| attempt_all(opencl));
        let mut reports = attempt_all(others)?;
        reports.extend(opencl.join().expect("a suite returns its errors")?);
        Ok(reports)
    })?;

    eprintln!();
    for SuiteReport { suite, verdict, .. } in &reports {
        eprintln!("{:12} {verdict}", format!("{suite:?}").to_lowercase());
    }
    ensure!(!reports.iter().any(|report| report.failed), "not every suite passed");
    Ok(())
}

impl Suite {
    /// Runs the suite if it has what it needs. An error means that even that could not be found out.
    fn attempt(self, tests: &[TestProgram], if_unavailable: IfUnavailable) -> Result<SuiteReport> {
        let mut install_commands = Vec::new();
        for need in self.needs() {
            install_commands.extend(need.missing()?);
        }
        if !install_commands.is_empty() {
            let verdict = format!("not run; it needs: {}", install_commands.join(" && "));
            return Ok(SuiteReport { suite: self, failed: if_unavailable == IfUnavailable::Fail, verdict });
        }
        let start = Instant::now();
        let outcome = self.run(tests);
        let verdict = match &outcome {
            Ok(()) => format!("passed in {:.0?}", start.elapsed()),
            Err(error) => format!("FAILED: {error:#}"),
        };
        Ok(SuiteReport { suite: self, failed: outcome.is_err(), verdict })
    }

    fn needs(self) -> &'static [Need] {
        match self {
            Self::Native => &[],
            Self::Opencl => &[Need::OpenClDriver],
            Self::Rusticl => &[Need::DebianKeys, Need::MountNamespace],
            Self::Oclgrind => &[Need::Oclgrind],
            Self::Arm => &[Need::Qemu, Need::ArmLinker, Need::ArmRust],
            Self::Conformance | Self::Pretrained => &[Need::Python],
            Self::Python | Self::Delegate => &[Need::Python, Need::OpenClDriver],
            Self::C => &[Need::Cxx, Need::CMake, Need::PkgConfig, Need::OpenClDriver],
        }
    }

    fn run(self, tests: &[TestProgram]) -> Result<()> {
        match self {
            Self::Native => native(tests),
            Self::Opencl => tests.iter().try_for_each(opencl),
            Self::Rusticl => tests.iter().try_for_each(rusticl),
            Self::Oclgrind => tests.iter().filter(|test| test.is_of_opencl_crate()).try_for_each(oclgrind),
            Self::Arm => arm(),
            Self::Conformance => run(&mut built("conformance", "")),
            Self::Pretrained => pretrained(tests),
            Self::Python => python::test(),
            Self::Delegate => delegate(tests),
            Self::C => bindings::c(),
        }
    }
}

/// Runs every test that needs no OpenCL driver, and then the doctests.
fn native(tests: &[TestProgram]) -> Result<()> {
    for test in tests.iter().filter(|test| !test.is_of_opencl_crate()) {
        run(&mut test.command("--skip opencl"))?;
    }
    // Each run of the doctests compiles them all. So those for OpenCL run here if they can, and not in its suite.
    let skipped = if Need::OpenClDriver.missing()?.is_some() { "--skip opencl" } else { "" };
    run(&mut cargo(&format!("test {EVERYTHING} --doc -- {skipped}")))
}

/// Runs a program's OpenCL tests on the preferred device.
fn opencl(test: &TestProgram) -> Result<()> {
    let filter = if test.is_of_opencl_crate() { "" } else { "opencl" };
    // PoCL otherwise spends much of the suite's time on vectorising kernels that run once.
    run(test.command(filter).env("POCL_WORK_GROUP_METHOD", "loops"))
}

/// Runs a program's OpenCL tests on Mesa's driver.
fn rusticl(test: &TestProgram) -> Result<()> {
    /// The property tests of the layers that the two families of kernels run differently.
    const PRODUCTS: &str = "opencl::conv opencl::depthwise opencl::transpose_conv opencl::matmul";

    let call = |filters: &str| {
        let mut call = command(root().join(".ci/rusticl"), "");
        call.args([&test.path, "--quiet"]).args(filters.split_whitespace()).current_dir(&test.folder);
        // No other driver of the suites has half arithmetic, and this one offers it only on request.
        call.env("RUSTICL_FEATURES", "fp16");
        // Nearly every case compiles a kernel, so there are fewer than usual unless the caller asks for more.
        call.env("PROPTEST_CASES", std::env::var_os("PROPTEST_CASES").unwrap_or("6".into()));
        call
    };
    if test.is_of_opencl_crate() {
        // Kernels are unrolled only for GPUs, so the CPU poses as one for some tests, to cover both forms.
        return run(call("").env("RUSTICL_DEVICE_TYPE", "gpu"));
    }
    // Left to itself, a CPU gets neither the tiles in local memory nor all of a phone's.
    run(call("opencl").env("INFERRITE_OPENCL_KERNELS", "desktop"))?;
    if test.name == PROPERTY_TESTS {
        run(call(PRODUCTS).env("INFERRITE_OPENCL_KERNELS", "phone"))?;
    }
    Ok(())
}

/// Runs the OpenCL crate's small cases in Oclgrind's simulator, with the limits of a phone's GPU.
fn oclgrind(test: &TestProgram) -> Result<()> {
    let log = target_dir().join("oclgrind.log");
    std::fs::write(&log, "")?;
    let simulator = "oclgrind --data-races --max-wgsize 256 --local-mem-size 32768";
    // Oclgrind is not thread-safe.
    let mut call = test.command_under(simulator, "small:: --test-threads 1");
    call.env("OCLGRIND_LOG", &log);
    // It only preloads its library, which has no effect on a backend that opens the driver by name.
    call.env("OPENCL_DYLIB_PATH", "liboclgrind-rt.so");
    // It cannot interpret all optimised code.
    call.env("OCLGRIND_BUILD_OPTIONS", "-cl-opt-disable -DINLINE=static");
    run(&mut call)?;
    // What Oclgrind finds does not change the exit status.
    let findings = std::fs::read_to_string(&log)?;
    ensure!(findings.trim().is_empty(), "Oclgrind found faults:\n{findings}");
    Ok(())
}

/// Builds the CPU backend's tests for aarch64, and runs them on each of [`ARM_CPUS`].
fn arm() -> Result<()> {
    let packages = "-p inferrite-kernels -p inferrite-simd -p inferrite-tests";
    let tests =
        test_programs(arm_cargo("test", &format!("{packages} --no-default-features --features simd"))?)?;
    for cpu in ARM_CPUS {
        let emulator = format!("qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu {}", cpu.name);
        for test in &tests {
            let filter = if test.name == PROPERTY_TESTS { "simd::" } else { "" };
            run(test.command_under(&emulator, filter).env("PROPTEST_CASES", cpu.cases.to_string()))?;
        }
    }
    Ok(())
}

/// Runs `xtask/tests/pretrained`, whose tests are marked as ignored because they download models.
fn pretrained(tests: &[TestProgram]) -> Result<()> {
    let test = tests.iter().find(|test| test.name == "pretrained");
    let test = test.context("Cargo did not build the pretrained models' tests")?;
    run(&mut test.command("--ignored"))
}

/// Runs the delegate's tests in each LiteRT. Among them are the TFLite front end's cases, which that crate exports.
fn delegate(tests: &[TestProgram]) -> Result<()> {
    let front_end = tests.iter().find(|test| test.name == "models" && test.folder.ends_with("crates/tflite"));
    let cases = target_dir().join("tflite-cases.json");
    let mut export = front_end.context("Cargo did not build the TFLite tests")?.command("export --ignored");
    run(export.env("INFERRITE_CASES", &cases))?;

    let programs = python_environment("litert", "crates/delegate/tests/requirements.txt")?;
    let library = target_dir().join("debug").join(format!("{DLL_PREFIX}inferrite_delegate{DLL_SUFFIX}"));
    // The two define the same native types, so each needs a process of its own.
    for package in ["ai_edge_litert", "tflite_runtime"] {
        let mut pytest = command(programs.join("python"), "-B -m pytest --quiet -p no:cacheprovider");
        pytest.arg("crates/delegate/tests").env("LITERT_PACKAGE", package);
        run(pytest.env("INFERRITE_DELEGATE", &library).env("INFERRITE_CASES", &cases))?;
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
    /// The program that a line of Cargo's JSON output announces, if that is a test.
    fn from_cargo_message(line: &str) -> Option<Self> {
        let message: Value = serde_json::from_str(line).ok()?;
        if message["profile"]["test"] != true {
            return None;
        }
        Some(Self {
            name: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            folder: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
        })
    }

    /// All tests of that crate need an OpenCL driver. In other crates, those with `opencl` in their names do.
    fn is_of_opencl_crate(&self) -> bool {
        self.folder.ends_with("crates/opencl")
    }

    /// A command that runs it in its crate's folder, with these arguments for the test harness.
    fn command(&self, arguments: &str) -> Command {
        self.command_under("", arguments)
    }

    /// [`Self::command`], started by `wrapper`: an emulator and its options.
    fn command_under(&self, wrapper: &str, arguments: &str) -> Command {
        let mut words =
            wrapper.split_whitespace().chain([&*self.path, "--quiet"]).chain(arguments.split_whitespace());
        let mut call = command(words.next().unwrap_or_default(), "");
        call.args(words).current_dir(&self.folder);
        call
    }
}

/// Builds the tests that a `cargo test` command would run, and lists them.
fn test_programs(mut cargo_test: Command) -> Result<Vec<TestProgram>> {
    let messages = read(cargo_test.args(["--no-run", "--message-format=json-render-diagnostics"]))?;
    let programs: Vec<_> = messages.lines().filter_map(TestProgram::from_cargo_message).collect();
    ensure!(programs.iter().any(|test| test.name == PROPERTY_TESTS), "Cargo did not build {PROPERTY_TESTS}");
    Ok(programs)
}
