//! What some checks need besides Rust, and how to install it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xtask::{cargo, command, read, target_dir};

pub const ARM: &str = "aarch64-unknown-linux-gnu";
const ARM_LINKER: &str = "aarch64-linux-gnu-gcc";

/// Building the workspace in one way only lets every check share the result.
pub const EVERYTHING: &str = "--workspace --all-features";

#[derive(Clone, Copy)]
pub enum Need {
    OpenClDriver,
    Oclgrind,
    /// The keys with which `.ci/rusticl` checks the packages that it downloads.
    DebianKeys,
    /// `.ci/rusticl` makes one, which Ubuntu permits only root to do.
    MountNamespace,
    Qemu,
    ArmLinker,
    ArmRust,
    Python,
    Cxx,
}

impl Need {
    /// The line that installs it, unless it is there. The workspace must have been built.
    pub fn missing(self) -> Result<Option<&'static str>> {
        let answers = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
        let (present, line) = match self {
            Self::OpenClDriver => {
                let numbered = |rest: &str| rest.trim_start().starts_with(char::is_numeric);
                let devices = read(&mut built("inferrite", "devices"))?;
                let found = devices.lines().any(|line| line.strip_prefix("opencl").is_some_and(numbered));
                (found, "sudo apt-get install ocl-icd-libopencl1 pocl-opencl-icd")
            }
            Self::Oclgrind => {
                (answers(&mut command("oclgrind", "--version")), "sudo apt-get install oclgrind")
            }
            Self::DebianKeys => (
                Path::new("/usr/share/keyrings/debian-archive-keyring.gpg").is_file(),
                "sudo apt-get install debian-archive-keyring",
            ),
            Self::MountNamespace => (
                ["--mount true", "--mount --map-root-user true"]
                    .iter()
                    .any(|arguments| answers(&mut command("unshare", arguments))),
                "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
            ),
            Self::Qemu => {
                (answers(&mut command("qemu-aarch64", "--version")), "sudo apt-get install qemu-user")
            }
            Self::ArmLinker => (
                answers(&mut command(ARM_LINKER, "--version")),
                "sudo apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
            ),
            Self::ArmRust => {
                let rustc = arm_toolchain().map_or("rustc".into(), |programs| programs.join("rustc"));
                let libraries = read(&mut command(rustc, &format!("--print target-libdir --target {ARM}")))?;
                (Path::new(libraries.trim()).is_dir(), "rustup target add aarch64-unknown-linux-gnu")
            }
            Self::Python => (
                answers(command("python3", "-c").arg("import ensurepip")),
                "sudo apt-get install python3-venv",
            ),
            Self::Cxx => (answers(&mut command("c++", "--version")), "sudo apt-get install g++"),
        };
        Ok((!present).then_some(line))
    }
}

/// Builds every program and test of the workspace.
pub fn build() -> Result<()> {
    xtask::run(&mut cargo(&format!("build {EVERYTHING} --all-targets")))
}

/// A call of one of the programs that [`build`] makes.
pub fn built(program: &str, arguments: &str) -> Command {
    command(target_dir().join("debug").join(program), arguments)
}

/// A call of a Cargo subcommand that builds for aarch64.
pub fn arm_cargo(subcommand: &str, arguments: &str) -> Result<Command> {
    let mut cargo = cargo(&format!("{subcommand} --target {ARM} {arguments}"));
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", ARM_LINKER);
    if let Some(programs) = arm_toolchain() {
        let path = std::env::var_os("PATH").unwrap_or_default();
        cargo.env("PATH", std::env::join_paths([programs].into_iter().chain(std::env::split_paths(&path)))?);
        cargo.env("CARGO_TARGET_DIR", target_dir().join("arm"));
    }
    Ok(cargo)
}

/// The programs of a second Rust, for when rustup cannot add the aarch64 target to the first.
fn arm_toolchain() -> Option<PathBuf> {
    std::env::var_os("INFERRITE_ARM_RUST").map(|prefix| Path::new(&prefix).join("bin"))
}
