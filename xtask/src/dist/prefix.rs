//! Fills a prefix. No file in it holds the prefix's own path, so it can be moved.
//!
//! ```text
//! bin/inferrite
//! include/inferrite.h
//! lib/libinferrite_c.so -> libinferrite_c.so.0 -> libinferrite_c.so.0.2.0
//! lib/libinferrite_c.a
//! lib/libinferrite_delegate.so
//! lib/cmake/inferrite/inferrite-config.cmake, inferrite-config-version.cmake
//! lib/pkgconfig/inferrite.pc
//! share/licenses/inferrite/LICENSE-APACHE, LICENSE-MIT
//! ```

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xtask::root;

use super::VERSION;
use super::target::{ABI_VERSION, System, Target, VersionedNames};

const LIBRARY: &str = "inferrite_c";

/// The files that describe the library to other build systems. Each is made from a template of the same name and
/// `.in`, in `crates/capi/package`.
const DESCRIPTIONS: [(&str, &str); 3] = [
    ("lib/pkgconfig", "inferrite.pc"),
    ("lib/cmake/inferrite", "inferrite-config.cmake"),
    ("lib/cmake/inferrite", "inferrite-config-version.cmake"),
];

/// Installs the files that Cargo has left in `built`, with the C library's `versioned-soname` feature.
pub fn fill(prefix: &Path, built: &Path, target: &Target) -> Result<()> {
    let prefix = Prefix(prefix);
    let shared = target.shared_library(LIBRARY);
    ensure!(
        built.join(&shared).is_file(),
        "Cargo made no {shared} for {}. With musl, set RUSTFLAGS=-Ctarget-feature=-crt-static",
        target.name
    );

    // Windows looks for a DLL beside the program.
    let shared_folder = if target.is_windows() { "bin" } else { "lib" };
    let versioned = target.versioned_names(LIBRARY);
    let VersionedNames { file, soname } =
        versioned.unwrap_or_else(|| VersionedNames { file: shared.clone(), soname: shared.clone() });
    prefix.copy_as(&built.join(&shared), shared_folder, &file)?;
    if file != shared {
        prefix.link(shared_folder, &soname, &file)?;
        // Programs that were linked with release 0.1 ask the loader for this name too.
        prefix.link(shared_folder, &shared, &soname)?;
    }

    let static_library = target.static_library(LIBRARY);
    let import_library = target.import_library(LIBRARY);
    for library in import_library.iter().chain([&static_library]) {
        prefix.copy(built, library, "lib")?;
    }
    // LiteRT opens the delegate by its path, so it needs no SONAME.
    prefix.copy(built, &target.shared_library("inferrite_delegate"), shared_folder)?;
    prefix.copy(built, &target.program("inferrite"), "bin")?;
    prefix.copy(&root().join("crates/capi/include"), "inferrite.h", "include")?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        prefix.copy(root(), licence, "share/licenses/inferrite")?;
    }

    let values = [
        ("@VERSION@", VERSION.to_owned()),
        ("@ABI_VERSION@", ABI_VERSION.to_owned()),
        ("@TARGET@", target.name.clone()),
        ("@POINTER_BYTES@", target.pointer_bytes.to_string()),
        ("@SHARED_LIBRARY@", format!("{shared_folder}/{file}")),
        ("@SONAME@", if target.system == System::Apple { format!("@rpath/{soname}") } else { soname }),
        ("@IMPORT_LIBRARY@", import_library.unwrap_or_default()),
        ("@STATIC_LIBRARY@", static_library),
        ("@SYSTEM_LIBRARIES@", target.system_libraries()?.join(" ")),
    ];
    for (folder, name) in DESCRIPTIONS {
        let template = fs::read_to_string(root().join(format!("crates/capi/package/{name}.in")))?;
        let text = values.iter().fold(template, |text, (marker, value)| text.replace(marker, value));
        prefix.replace(folder, name, |path| fs::write(path, text))?;
    }
    Ok(())
}

struct Prefix<'a>(&'a Path);

impl Prefix<'_> {
    /// Copies the file `name` of the folder `from`.
    fn copy(&self, from: &Path, name: &str, folder: &str) -> Result<()> {
        self.copy_as(&from.join(name), folder, name)
    }

    fn copy_as(&self, source: &Path, folder: &str, name: &str) -> Result<()> {
        ensure!(source.is_file(), "{} is missing", source.display());
        self.replace(folder, name, |path| fs::copy(source, path).map(drop))
    }

    /// Makes `name` a symbolic link to its neighbour `original`.
    fn link(&self, folder: &str, name: &str, original: &str) -> Result<()> {
        #[cfg(unix)]
        let make = |path| std::os::unix::fs::symlink(original, path);
        // Windows lets few users make links.
        #[cfg(not(unix))]
        let make = |path: PathBuf| fs::copy(path.with_file_name(original), path).map(drop);
        self.replace(folder, name, make)
    }

    /// Has `make` write a file under another name, and then renames it. Writing into a library would crash the programs
    /// that have it loaded, and a failure would leave neither the old one nor the new.
    fn replace(&self, folder: &str, name: &str, make: impl FnOnce(PathBuf) -> io::Result<()>) -> Result<()> {
        let folder = self.0.join(folder);
        let (path, staged) = (folder.join(name), folder.join(format!(".{name}.{}", std::process::id())));
        let outcome = fs::create_dir_all(&folder)
            .and_then(|()| make(staged.clone()))
            .and_then(|()| fs::rename(&staged, &path));
        if outcome.is_err() {
            let _ = fs::remove_file(&staged);
        }
        outcome.with_context(|| format!("cannot write {}", path.display()))
    }
}
