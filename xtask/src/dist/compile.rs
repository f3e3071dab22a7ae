//! Builds what is installed, in one run of Cargo.
//!
//! A program needs at least the glibc that it was linked against, and a PC's is usually newer than a board's. So for
//! Linux the linker is Zig's, which can link against the symbols of any glibc, for any processor.

use std::path::PathBuf;

use anyhow::{Result, bail};
use xtask::{cargo, python_environment, run, target_dir};

use super::target::{System, Target};
use crate::needs::{self, Need, prepend_to_path};

/// The oldest glibc that the files run with: that of Debian 10, RHEL 8 and `manylinux_2_28`.
const GLIBC: &str = "2.28";

const PACKAGES: &str = "-p inferrite-capi -p inferrite-cli -p inferrite-delegate";

// The doc comments of the fields are the text of `--help`.
#[derive(clap::Args)]
pub struct BuildOptions {
    /// Rust's name for the system to build for, such as aarch64-unknown-linux-gnu [default: this machine]
    #[arg(long, value_name = "TRIPLE")]
    target: Option<String>,
    /// The C compiler to link with, such as an SDK's or the NDK's [default: for Linux, Zig with glibc 2.28]
    #[arg(long, value_name = "PROGRAM")]
    linker: Option<PathBuf>,
    /// Only these of generate, hub, media, onnx, opencl, simd and tflite [default: all, but for hub on Android]
    #[arg(long, value_name = "LIST")]
    features: Option<String>,
}

impl BuildOptions {
    pub fn target(&self) -> Result<Target> {
        Target::new(self.target.as_deref())
    }
}

/// Gives the folder in which Cargo has left the files.
pub fn build(target: &Target, options: &BuildOptions) -> Result<PathBuf> {
    let name = &target.name;
    let mut build = match (&options.linker, target.system) {
        (Some(linker), _) => {
            // Cargo runs in another folder, so a relative path is resolved here. A bare name is left to `PATH`.
            let is_bare = linker.components().count() == 1;
            let linker = if is_bare { linker.clone() } else { std::path::absolute(linker)? };
            let in_variables = name.replace(['-', '.'], "_");
            let mut build = cargo(&format!("build --target {name}"));
            build.env(format!("CARGO_TARGET_{}_LINKER", in_variables.to_uppercase()), &linker);
            // The downloader's TLS library has parts in C.
            build.env(format!("CC_{in_variables}"), &linker);
            build
        }
        (None, System::GnuLinux) => {
            needs::require("linking with Zig", &[Need::Python])?;
            let mut build = cargo(&format!("zigbuild --target {name}.{GLIBC}"));
            prepend_to_path(&mut build, python_environment("dist", "xtask/dist-requirements.txt")?)?;
            build
        }
        (None, System::Android) => bail!("Android needs the NDK's clang as --linker: see docs/boards.md"),
        (None, _) => cargo(&format!("build --target {name}")),
    };

    let features = match &options.features {
        Some(features) => features,
        // Downloads need a Java runtime there, for the system's certificates.
        None if target.system == System::Android => "generate,media,onnx,opencl,simd,tflite",
        None => "generate,hub,media,onnx,opencl,simd,tflite",
    };
    build.args(["--release", "--locked"]).args(PACKAGES.split(' '));
    build.args(["--no-default-features", "--features", &format!("versioned-soname,{features}")]);
    // A folder of its own keeps this library from replacing that of a plain build, which has another SONAME.
    let folder = target_dir().join("dist/build");
    run(build.arg("--target-dir").arg(&folder).env("CARGO_PROFILE_RELEASE_STRIP", "symbols"))?;
    Ok(folder.join(name).join("release"))
}
