//! The tests of the Python package and the C library.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xtask::{command, python_environment, read, root, run, target_dir};

const PACKAGE: &str = "crates/python";

/// Builds the wheel, installs it and tests it.
pub fn python() -> Result<()> {
    // maturin builds one package, whose dependencies have other features than in the workspace's build. So it
    // compiles the engine again, and the tests' models are too small to repay optimising it.
    const UNOPTIMISED: &str = "--config profile.dev.package.inferrite-kernels.opt-level=0 \
                               --config profile.dev.package.inferrite-reference.opt-level=0";

    let programs = python_environment("package", "crates/python/tests/requirements.txt")?;
    let python = |arguments: &str| command(programs.join("python"), &format!("-B -m {arguments}"));
    let folder = empty_folder("wheel")?;
    let mut build = command(programs.join("maturin"), &format!("build --locked {UNOPTIMISED} --out"));
    build.arg(&folder).arg("--interpreter").arg(programs.join("python"));
    run(build.current_dir(root().join(PACKAGE)))?;
    run(python("pip install --quiet --force-reinstall --no-deps --no-index inferrite --find-links")
        .arg(&folder))?;
    run(python("pytest --quiet -p no:cacheprovider").arg(PACKAGE))
}

/// Runs the C++ test and a program of release 0.1 with the shared library, and the C example with the static one.
pub fn c() -> Result<()> {
    const FLAGS: &str = "-Wall -Wextra -Werror -pedantic -Icrates/capi/include";

    let (folder, libraries) = (empty_folder("c")?, target_dir().join("debug"));
    let [test, example, model] = ["api", "run", "model.onnx"].map(|name| folder.join(name));
    let search = ["-L", "-Wl,-rpath,"].map(|flag| format!("{flag}{}", libraries.display()));
    for source in ["api.cpp", "release_0_1/compiled_before.cpp"] {
        let arguments = format!("-std=c++17 {FLAGS} crates/capi/tests/{source} -linferrite_c");
        run(command("c++", &arguments).args(&search).arg("-o").arg(&test))?;
        run(command(&test, "").arg(&model))?;
    }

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
