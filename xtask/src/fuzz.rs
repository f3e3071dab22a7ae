//! `cargo xtask fuzz`: builds the programs of `tests/fuzz` with AddressSanitizer, and runs them.
//!
//! Everything lies below `target/fuzz`. `corpus/FORMAT` has the inputs that searches have found worth keeping, and
//! `findings/FORMAT` those that made Inferrite crash, hang or allocate too much.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::{cargo, command, read, run, target_dir};

/// The fuzzers' crate, which is not a member of the workspace.
pub const MANIFEST: &str = "--manifest-path tests/fuzz/Cargo.toml";

/// The release of ONNX whose node tests are seeds.
const ONNX: &str = "onnx==1.22.0";

/// libFuzzer's options. An input that takes 10 s, or allocates 64 MB at once, is a finding.
const LIBFUZZER_OPTIONS: &str =
    "-entropic=0 -print_funcs=0 -max_len=12000 -len_control=0 -timeout=10 -malloc_limit_mb=64";

/// Recording where each allocation was made would halve the speed. Running a finding again shows it.
const ASAN_OPTIONS: &str = "malloc_context_size=0:quarantine_size_mb=16:detect_stack_use_after_return=0";

#[derive(clap::Subcommand)]
pub enum Fuzz {
    /// Fuzz TFLite files, through parsing, planning and a run
    Tflite(FuzzSearch),
    /// Fuzz ONNX files, through parsing, planning and a run
    Onnx(FuzzSearch),
    /// Fuzz the metadata of TFLite and ONNX files
    Metadata(FuzzSearch),
    /// Fuzz files of labels
    Labels(FuzzSearch),
    /// Fuzz MediaPipe's bundles
    Bundle(FuzzSearch),
    /// Run damaged copies of real models with the `inferrite` command, each within 4 GB and 10 s
    Damage {
        /// How many copies to make in all
        #[arg(long, default_value_t = 5000)]
        copies: usize,
        /// A build of the command to use, in place of a fresh one
        #[arg(long, value_name = "FILE")]
        command: Option<PathBuf>,
        #[arg(required = true)]
        models: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct FuzzSearch {
    /// How long to search
    #[arg(long, default_value_t = 20)]
    minutes: u64,
    /// Options for libFuzzer, such as -fork=4, or files to run in place of a search
    #[arg(last = true)]
    arguments: Vec<String>,
}

impl Fuzz {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Tflite(search) => search.run("tflite"),
            Self::Onnx(search) => search.run("onnx"),
            Self::Metadata(search) => search.run("metadata"),
            Self::Labels(search) => search.run("labels"),
            Self::Bundle(search) => search.run("bundle"),
            Self::Damage { copies, command, models } => damage(copies, command, &models),
        }
    }
}

fn damage(copies: usize, inferrite: Option<PathBuf>, models: &[PathBuf]) -> Result<()> {
    let inferrite = match inferrite {
        Some(given) => given,
        None => {
            run(&mut cargo("build --release --package inferrite-cli"))?;
            target_dir().join("release/inferrite")
        }
    };
    let findings = folder("findings/damage")?;
    run(program("damage")?.arg(inferrite).arg(findings).arg(copies.to_string()).args(models))
}

impl FuzzSearch {
    /// `target` is the format, which is also the name of its fuzzer.
    fn run(self, target: &str) -> Result<()> {
        let mut fuzzer = program(target)?;
        let names_files = self.arguments.iter().any(|argument| !argument.starts_with('-'));
        if names_files {
            return run(fuzzer.args(self.arguments));
        }
        let corpus = corpus(target)?;
        let findings = folder(&format!("findings/{target}"))?;
        fuzzer.env("ASAN_OPTIONS", ASAN_OPTIONS).args(LIBFUZZER_OPTIONS.split(' '));
        fuzzer.arg(format!("-max_total_time={}", 60 * self.minutes));
        fuzzer.arg(format!("-artifact_prefix={}/", findings.display()));
        let outcome = run(fuzzer.args(self.arguments).arg(corpus));
        // Findings say more than an exit status, so they are reported first.
        let count = fs::read_dir(&findings)?.count();
        ensure!(count == 0, "{count} findings lie in {}", findings.display());
        outcome
    }
}

/// A folder below `target/fuzz`, which is made if need be.
fn folder(name: &str) -> Result<PathBuf> {
    let folder = target_dir().join("fuzz").join(name);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// Builds one of the fuzzers' programs with instrumentation, and gives a command that runs it.
fn program(name: &str) -> Result<Command> {
    let mut build =
        cargo(&format!("build --release --features link {MANIFEST} --config tests/fuzz/instrument.toml"));
    run(build.args(["--bin", name, "--target-dir"]).arg(folder("")?).env("RUSTC_BOOTSTRAP", "1"))?;
    let host = read(&mut command("rustc", "--print host-tuple"))?;
    Ok(Command::new(folder(host.trim())?.join("release").join(name)))
}

/// The folder of inputs that earlier searches found. If it is empty, it is seeded with the files of the reader's
/// tests, and for ONNX with ONNX's own node tests too.
fn corpus(target: &str) -> Result<PathBuf> {
    let corpus = folder(&format!("corpus/{target}"))?;
    if fs::read_dir(&corpus)?.next().is_some() {
        return Ok(corpus);
    }
    if !["onnx", "tflite"].contains(&target) {
        // Each of these tests writes its files if the folder has the name of its fuzzer.
        run(cargo("test --quiet --package inferrite-media --test media mutation")
            .env("INFERRITE_SEEDS", &corpus))?;
        return Ok(corpus);
    }
    // The TFLite tests write whole files. The ONNX tests write test cases, which the `seeds` program converts.
    let seeds = if target == "onnx" { folder("onnx-cases")? } else { corpus.clone() };
    let mut tests = cargo(&format!("test --quiet --tests --package inferrite-{target} -- --skip mutation"));
    run(tests.env("INFERRITE_SEEDS", &seeds))?;
    if target == "onnx" {
        let package = folder("onnx-package")?;
        run(command("python3", "-m pip install --quiet --no-deps --no-compile --target")
            .arg(&package)
            .arg(ONNX))?;
        run(program("seeds")?.args([&corpus, &seeds, &package.join("onnx/backend/test/data/node")]))?;
    }
    Ok(corpus)
}
