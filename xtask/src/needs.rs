//! What some checks need besides Rust, and how to install it.
//!
//! The commands that build the workspace, for this machine and for aarch64, are here too, since suites and lints
//! share them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::{cargo, command, read, target_dir};

/// Rust's name for the aarch64 target.
pub const ARM: &str = "aarch64-unknown-linux-gnu";
pub const ARM_LINKER: &str = "aarch64-linux-gnu-gcc";
/// Rust's name for the 32-bit Arm target.
const ARM_32: &str = "armv7-unknown-linux-gnueabihf";

/// Every check passes these flags to Cargo, so that all of them share one build of the workspace.
pub const EVERYTHING: &str = "--workspace --all-features";

/// Something that must be installed, or permitted, before a check can run.
#[derive(Clone, Copy)]
pub enum Need {
    OpenClDriver,
    Oclgrind,
    /// The keys with which `.ci/unpack-debian` checks the packages that it downloads.
    DebianKeys,
    /// The right to make a mount namespace, as `.ci/rusticl` does. By default Ubuntu gives it only to root.
    MountNamespace,
    Qemu,
    ArmLinker,
    /// Rust's standard library for aarch64.
    ArmRust,
    /// Rust's standard library for 32-bit Arm, or its source in the second toolchain.
    Arm32Rust,
    /// Python 3, with its `venv` module.
    Python,
    /// A C++ compiler.
    Cxx,
    CMake,
    PkgConfig,
    /// LLVM's programs, under the names that [`llvm`] gives.
    Llvm,
    /// It installs Python for aarch64 from conda-forge.
    Micromamba,
}

impl Need {
    /// The shell command that installs it, or `None` if it is present. The workspace must have been built.
    pub fn missing(self) -> Result<Option<&'static str>> {
        Ok(if self.is_present()? { None } else { Some(self.install_command()) })
    }

    fn is_present(self) -> Result<bool> {
        Ok(match self {
            Self::OpenClDriver => has_opencl_device()?,
            Self::Oclgrind => succeeds(&mut command("oclgrind", "--version")),
            Self::DebianKeys => Path::new("/usr/share/keyrings/debian-archive-keyring.gpg").is_file(),
            Self::MountNamespace => {
                succeeds(&mut command("unshare", "--mount true"))
                    || succeeds(&mut command("unshare", "--mount --map-root-user true"))
            }
            Self::Qemu => succeeds(&mut command("qemu-aarch64", "--version")),
            Self::ArmLinker => succeeds(&mut command(ARM_LINKER, "--version")),
            Self::ArmRust => has_standard_library(ARM)?,
            Self::Arm32Rust => has_standard_library(ARM_32)? || has_standard_library_source(),
            Self::Python => succeeds(command("python3", "-c").arg("import ensurepip")),
            Self::Cxx => succeeds(&mut command("c++", "--version")),
            Self::CMake => succeeds(&mut command("cmake", "--version")),
            Self::PkgConfig => succeeds(&mut command("pkg-config", "--version")),
            Self::Llvm => succeeds(&mut command(llvm("mca"), "--version")),
            Self::Micromamba => succeeds(&mut command("micromamba", "--version")),
        })
    }

    /// For Debian and Ubuntu.
    fn install_command(self) -> &'static str {
        match self {
            Self::OpenClDriver => "sudo apt-get install ocl-icd-libopencl1 pocl-opencl-icd",
            Self::Oclgrind => "sudo apt-get install oclgrind",
            Self::DebianKeys => "sudo apt-get install debian-archive-keyring",
            Self::MountNamespace => "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
            Self::Qemu => "sudo apt-get install qemu-user",
            Self::ArmLinker => "sudo apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
            Self::ArmRust => "rustup target add aarch64-unknown-linux-gnu",
            Self::Arm32Rust => "rustup target add armv7-unknown-linux-gnueabihf",
            Self::Python => "sudo apt-get install python3-venv",
            Self::Cxx => "sudo apt-get install g++",
            Self::CMake => "sudo apt-get install cmake make",
            Self::PkgConfig => "sudo apt-get install pkg-config",
            Self::Llvm => "sudo apt-get install llvm-19  # or set LLVM_SUFFIX for another version",
            Self::Micromamba => "conda install -c conda-forge micromamba  # or as Mamba's manual says",
        }
    }
}

/// Fails unless a task has all that it needs, with the commands that install the rest.
pub fn require(task: &str, needs: &[Need]) -> Result<()> {
    let mut install_commands = Vec::new();
    for need in needs {
        install_commands.extend(need.missing()?);
    }
    ensure!(install_commands.is_empty(), "{task} needs:\n    {}", install_commands.join("\n    "));
    Ok(())
}

/// An LLVM program, which Debian installs with its version in the name.
pub fn llvm(program: &str) -> String {
    format!("llvm-{program}{}", std::env::var("LLVM_SUFFIX").unwrap_or("-19".into()))
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

/// Whether `inferrite devices` prints a line that starts with `opencl` and a device's number.
fn has_opencl_device() -> Result<bool> {
    let devices = read(&mut built("inferrite", "devices"))?;
    let mut opencl_lines = devices.lines().filter_map(|line| line.strip_prefix("opencl"));
    Ok(opencl_lines.any(|rest| rest.trim_start().starts_with(char::is_numeric)))
}

/// Whether the toolchain that builds for Arm has it.
fn has_standard_library(target: &str) -> Result<bool> {
    let rustc = arm_toolchain().map_or("rustc".into(), |programs| programs.join("rustc"));
    let folder = read(&mut command(rustc, &format!("--print target-libdir --target {target}")))?;
    Ok(Path::new(folder.trim()).is_dir())
}

fn has_standard_library_source() -> bool {
    arm_toolchain().is_some_and(|programs| programs.join("../lib/rustlib/src/rust/library").is_dir())
}

/// Builds every program and test of the workspace.
pub fn build() -> Result<()> {
    xtask::run(&mut cargo(&format!("build {EVERYTHING} --all-targets")))
}

/// A command that runs one of the programs that [`build`] makes.
pub fn built(program: &str, arguments: &str) -> Command {
    command(target_dir().join("debug").join(program), arguments)
}

/// Runs a Cargo command that prints its messages as JSON, and gives the file with that ending which it has made of
/// the library `name`.
pub fn build_library(mut build: Command, name: &str, ending: &str) -> Result<String> {
    let file_in = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
        files.find(|file| message["target"]["name"] == name && file.ends_with(ending)).map(str::to_owned)
    };
    read(&mut build)?.lines().find_map(file_in).with_context(|| format!("Cargo did not build {name}"))
}

/// A command that runs a Cargo subcommand, building for aarch64.
pub fn arm_cargo(subcommand: &str, arguments: &str) -> Result<Command> {
    let mut cargo = cargo(&format!("{subcommand} --target {ARM} {arguments}"));
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", ARM_LINKER);
    with_arm_toolchain(cargo)
}

/// A command that runs Clippy for 32-bit Arm.
pub fn arm_32_clippy(arguments: &str) -> Result<Command> {
    if has_standard_library(ARM_32)? {
        return with_arm_toolchain(cargo(&format!("clippy --target {ARM_32} {arguments}")));
    }
    // conda-forge has no standard library for this target, so Cargo checks against its source. That is unstable.
    let mut clippy = cargo(&format!("clippy -Zbuild-std --target {ARM_32} {arguments}"));
    clippy.env("RUSTC_BOOTSTRAP", "1");
    with_arm_toolchain(clippy)
}

fn with_arm_toolchain(mut cargo: Command) -> Result<Command> {
    if let Some(programs) = arm_toolchain() {
        prepend_to_path(&mut cargo, programs)?;
        cargo.env("CARGO_TARGET_DIR", target_dir().join("arm"));
    }
    Ok(cargo)
}

/// Makes a command, and those that it starts, look for programs in this folder first.
pub fn prepend_to_path(command: &mut Command, programs: PathBuf) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    command.env("PATH", std::env::join_paths([programs].into_iter().chain(std::env::split_paths(&path)))?);
    Ok(())
}

/// The `bin` folder of a second Rust toolchain, for when rustup cannot add the Arm targets to the first.
fn arm_toolchain() -> Option<PathBuf> {
    std::env::var_os("INFERRITE_ARM_RUST").map(|prefix| Path::new(&prefix).join("bin"))
}
