//! The system that is built for: what rustc says of it, and the names that files have there.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use xtask::{command, read, run, target_dir};

use super::VERSION;

/// The number in the shared library's name, which `crates/capi/build.rs` gives the linker.
pub const ABI_VERSION: &str = env!("CARGO_PKG_VERSION_MAJOR");

/// One of rustc's targets.
pub struct Target {
    /// Its triple, such as `aarch64-unknown-linux-gnu`.
    pub name: String,
    pub system: System,
    pub pointer_bytes: u32,
}

/// The systems whose libraries are built or named differently.
#[derive(Clone, Copy, PartialEq)]
pub enum System {
    /// Linux with glibc.
    GnuLinux,
    Android,
    /// Any other with ELF files, such as Linux with musl.
    OtherElf,
    Apple,
    WindowsMsvc,
    WindowsGnu,
}

impl Target {
    /// The target of this name, or else this machine.
    pub fn new(name: Option<&str>) -> Result<Self> {
        let name = match name {
            Some(name) => name.to_owned(),
            None => read(&mut command("rustc", "--print host-tuple"))?.trim().to_owned(),
        };
        let settings = read(command("rustc", "--print cfg --target").arg(&name))?;
        let setting = |key: &str| {
            let value = settings.lines().find_map(|line| line.strip_prefix(&format!("target_{key}=")));
            value.unwrap_or_default().trim_matches('"')
        };
        let system = match (setting("os"), setting("env")) {
            ("linux", "gnu") => System::GnuLinux,
            ("android", _) => System::Android,
            ("windows", "msvc") => System::WindowsMsvc,
            ("windows", _) => System::WindowsGnu,
            _ if setting("vendor") == "apple" => System::Apple,
            _ => System::OtherElf,
        };
        let pointer_bytes = setting("pointer_width").parse::<u32>()? / 8;

        let libraries = read(command("rustc", "--print target-libdir --target").arg(&name))?;
        ensure!(
            std::path::Path::new(libraries.trim()).is_dir(),
            "Rust's standard library for {name} is missing:\n    rustup target add {name}"
        );
        Ok(Self { name, system, pointer_bytes })
    }

    pub fn is_windows(&self) -> bool {
        matches!(self.system, System::WindowsMsvc | System::WindowsGnu)
    }

    /// The file that Cargo makes of a program.
    pub fn program(&self, name: &str) -> String {
        if self.is_windows() { format!("{name}.exe") } else { name.into() }
    }

    /// The file that Cargo makes of a shared library.
    pub fn shared_library(&self, name: &str) -> String {
        match self.system {
            System::Apple => format!("lib{name}.dylib"),
            System::WindowsMsvc | System::WindowsGnu => format!("{name}.dll"),
            _ => format!("lib{name}.so"),
        }
    }

    /// The file that Cargo makes of a static library.
    pub fn static_library(&self, name: &str) -> String {
        if self.system == System::WindowsMsvc { format!("{name}.lib") } else { format!("lib{name}.a") }
    }

    /// On Windows, the file that a program links in place of a DLL.
    pub fn import_library(&self, name: &str) -> Option<String> {
        match self.system {
            System::WindowsMsvc => Some(format!("{name}.dll.lib")),
            System::WindowsGnu => Some(format!("lib{name}.dll.a")),
            _ => None,
        }
    }

    /// The names of an installed shared library, unless the system takes none with a version.
    pub fn versioned_names(&self, name: &str) -> Option<VersionedNames> {
        let with = |version: &str| match self.system {
            System::GnuLinux | System::OtherElf => Some(format!("lib{name}.so.{version}")),
            System::Apple => Some(format!("lib{name}.{version}.dylib")),
            System::Android | System::WindowsMsvc | System::WindowsGnu => None,
        };
        Some(VersionedNames { file: with(VERSION)?, soname: with(ABI_VERSION)? })
    }

    /// The linker's arguments for the system's libraries that a static Rust library needs.
    pub fn system_libraries(&self) -> Result<Vec<String>> {
        // rustc lists them only as it makes a static library. An empty one needs the same as Inferrite's.
        let folder = target_dir().join("dist/empty").join(&self.name);
        std::fs::create_dir_all(&folder)?;
        let list = folder.join("libraries.txt");
        let mut rustc = command("rustc", "- --crate-type staticlib --crate-name empty --target");
        rustc.arg(&self.name).arg("--out-dir").arg(&folder);
        rustc.arg(format!("--print=native-static-libs={}", list.display()));
        run(rustc.stdin(Stdio::null()).stderr(Stdio::null()))?;

        let listed = std::fs::read_to_string(list).context("rustc did not list the system's libraries")?;
        // A C compiler adds its own runtime, and `-lgcc_s` would make `-static` fail.
        let is_needed = |word: &&str| !["-lc", "-lgcc_s"].contains(word) && !word.starts_with("/defaultlib");
        Ok(listed.split_whitespace().filter(is_needed).map(str::to_owned).collect())
    }
}

/// The names of a shared library besides the one that linkers look for, which has no version.
pub struct VersionedNames {
    /// The file itself, such as `libinferrite_c.so.0.2.0`.
    pub file: String,
    /// The link that the loader looks for, such as `libinferrite_c.so.0`.
    pub soname: String,
}
