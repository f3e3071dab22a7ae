//! The tests of the Python package and the C library, on what the workspace's one build has made.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xtask::{command, python_environment, read, root, run, target_dir};

const PACKAGE: &str = "crates/python";

/// Packs the wheel, installs it and tests it.
///
/// maturin gives only the metadata, since it would compile the engine again with other features.
pub fn python() -> Result<()> {
    let programs = python_environment("package", "crates/python/tests/requirements.txt")?;
    let python = |arguments: &str| command(programs.join("python"), &format!("-B -m {arguments}"));
    let folder = empty_folder("wheel")?;
    let contents = folder.join("contents");
    run(command("cp", "-R").arg(root().join(PACKAGE).join("python")).arg(&contents))?;
    let library = target_dir().join(format!("debug/{DLL_PREFIX}inferrite_python{DLL_SUFFIX}"));
    fs::copy(library, contents.join("inferrite/_native.abi3.so"))?;
    let mut metadata = command(programs.join("maturin"), "pep517 write-dist-info --metadata-directory");
    run(metadata
        .arg(&contents)
        .arg("--interpreter")
        .arg(programs.join("python"))
        .current_dir(root().join(PACKAGE)))?;
    run(python("wheel pack --dest-dir").args([&folder, &contents]))?;
    run(python("pip install --quiet --force-reinstall --no-deps --no-index inferrite --find-links")
        .arg(&folder))?;
    run(python("pytest --quiet -p no:cacheprovider").arg(PACKAGE))
}

/// Runs the C++ test with the shared library, and the C example with the static one.
pub fn c() -> Result<()> {
    const FLAGS: &str = "-Wall -Wextra -Werror -pedantic -Icrates/capi/include";

    let (folder, libraries) = (empty_folder("c")?, target_dir().join("debug"));
    let [test, example, model] = ["api", "run", "model.onnx"].map(|name| folder.join(name));
    let mut compile = command("c++", &format!("-std=c++17 {FLAGS} crates/capi/tests/api.cpp -linferrite_c"));
    let search = ["-L", "-Wl,-rpath,"].map(|flag| format!("{flag}{}", libraries.display()));
    run(compile.args(search).arg("-o").arg(&test))?;
    run(command(test, "").arg(&model))?;

    let mut compile = command("cc", &format!("-std=c99 {FLAGS} crates/capi/examples/run.c"));
    run(compile
        .arg(libraries.join("libinferrite_c.a"))
        .args(["-lpthread", "-ldl", "-lm", "-o"])
        .arg(&example))?;
    let printed = read(command(example, "").arg(&model))?;
    ensure!(
        printed.ends_with("output y: [1, 2], 8 bytes, starting with 0\n"),
        "the example printed:\n{printed}"
    );
    Ok(())
}

fn empty_folder(name: &str) -> Result<PathBuf> {
    let folder = target_dir().join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}
