//! What the tasks share: where the repository is, and how to run other programs.

#![forbid(unsafe_code)]

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The repository's top folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the repository")
}

/// The folder that Cargo builds into.
pub fn target_dir() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A command that starts in the repository's top folder. `arguments` is split at white space.
pub fn command(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).current_dir(root());
    command
}

/// A command that runs Cargo with these arguments.
pub fn cargo(arguments: &str) -> Command {
    let mut cargo = command("cargo", arguments);
    // `cargo run` sets these to describe xtask. Passed on, they would rerun every build script that watches them.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// A folder below `target`, emptied of what an earlier run left there.
pub fn empty_folder(name: &str) -> Result<PathBuf> {
    let folder = target_dir().join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

/// The `bin` folder of a Python virtual environment with the packages that the file `requirements` lists.
///
/// The environment is made on first use, and again when that file changes.
pub fn python_environment(name: &str, requirements: &str) -> Result<PathBuf> {
    let folder = target_dir().join("python").join(name);
    let wanted = fs::read(root().join(requirements))?;
    let installed_list = folder.join("requirements.txt");
    if !fs::read(&installed_list).is_ok_and(|installed| installed == wanted) {
        run(command("python3", "-m venv --clear").arg(&folder))?;
        run(command(folder.join("bin/pip"), "install --quiet --requirement").arg(requirements))?;
        fs::write(installed_list, wanted)?;
    }
    Ok(folder.join("bin"))
}

/// A wheel that is wanted only for the data in it, which `pip` downloads on first use.
pub fn data_wheel(package: &str, version: &str) -> Result<PathBuf> {
    let folder = target_dir().join(format!("{package}-{version}"));
    let wheel = || Some(fs::read_dir(&folder).ok()?.next()?.ok()?.path());
    if wheel().is_none() {
        // Any platform's wheel will do, so ask for one that every package has.
        let mut pip = command("python3", "-m pip download --quiet --no-deps --python-version 3.12");
        pip.args(["--platform", "manylinux_2_28_x86_64", "--platform", "manylinux2014_x86_64"]);
        run(pip.arg(format!("{package}=={version}")).arg("--dest").arg(&folder))?;
    }
    wheel().context("pip left no wheel")
}

/// Writes a generated file of the repository. If the program was given `--check`, a file that would change is an
/// error instead.
pub fn write_generated(path: &Path, contents: &str) -> Result<()> {
    let file = root().join(path);
    if fs::read_to_string(&file).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let check = std::env::args().any(|argument| argument == "--check");
    ensure!(!check, "{} is out of date: run `cargo xtask codegen`", path.display());
    eprintln!("writing {}", path.display());
    fs::write(&file, contents).with_context(|| format!("cannot write {}", path.display()))
}

/// Runs a command, which must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let line = command_line(command);
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

/// Runs a command, which must succeed, and returns what it prints.
pub fn read(command: &mut Command) -> Result<String> {
    let line = command_line(command);
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start `{line}`"))?;
    ensure!(output.status.success(), "`{line}` failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The program and its arguments, for messages.
fn command_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

/// Makes doctests of the Rust examples in these pages of the manual.
#[cfg(all(doctest, feature = "engine"))]
#[doc = include_str!("../../docs/backends.md")]
#[doc = include_str!("../../docs/device-memory.md")]
#[doc = include_str!("../../docs/frames.md")]
#[doc = include_str!("../../docs/generate.md")]
#[doc = include_str!("../../docs/metadata.md")]
#[doc = include_str!("../../docs/opencl.md")]
#[doc = include_str!("../../docs/profiling.md")]
#[doc = include_str!("../../docs/shapes.md")]
#[doc = include_str!("../../docs/state.md")]
struct Manual;
