//! The `c` suite, which installs the workspace's debug build as `cargo xtask install` would, moves the prefix, and
//! uses it as applications do: through pkg-config and through CMake.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::{command, empty_folder, read, root, run, target_dir};

use crate::dist::{Target, fill_prefix};

/// For C and C++ alike: the header must compile without a warning.
const WARNINGS: &str = "-Wall -Wextra -Werror -pedantic";

/// What `examples/run.c` prints for the tests' model.
const RUN_PRINTS: &str =
    "input x: [1, 2], 8 bytes, starting with 0\noutput y: [1, 2], 8 bytes, starting with 0\n";

/// What `examples/detect` prints for the files of `tests/write_detector.cpp`.
const DETECT_PRINTS: &str = "class 3 (cat), score 0.90, from (40, 30) to (180, 80)\n";

/// The folder of `listener.tflite`, a model with several signatures.
const LISTENER_FOLDER: &str = "crates/inferrite/tests/signatures";

/// The suite's folder, and the files in it.
struct Workplace {
    folder: PathBuf,
    prefix: PathBuf,
    /// The first test writes this small model, and the programs after it open it.
    model: PathBuf,
}

/// Runs the C++ tests, a program of release 0.1 and the examples.
pub fn c() -> Result<()> {
    let folder = empty_folder("c")?;
    let place = Workplace { prefix: folder.join("moved"), model: folder.join("model.onnx"), folder };
    let installed = place.folder.join("installed");
    fill_prefix(&installed, &target_dir().join("debug"), &Target::new(None)?)?;
    fs::rename(installed, &place.prefix)?;
    run(&mut command(place.prefix.join("bin/inferrite"), "--version"))?;

    for source in
        ["api.cpp", "settings.cpp", "device_memory.cpp", "frames.cpp", "release_0_1/compiled_before.cpp"]
    {
        run(place.compile(source)?.arg(&place.model))?;
    }
    for source in ["state.cpp", "metadata.cpp"] {
        run(place.compile(source)?.arg(root().join(LISTENER_FOLDER).join("listener.tflite")))?;
    }
    place.run_the_manuals_example()?;
    let detector = ["detector.onnx", "photo.ppm"].map(|name| place.folder.join(name));
    run(place.compile("write_detector.cpp")?.args(&detector))?;

    let programs = place.build_with_cmake()?;
    // A deployed program must not need the prefix that it was built against.
    fs::remove_dir_all(&place.prefix)?;
    expect_output(user_command(&programs.join("run_static")).arg(&place.model), RUN_PRINTS)?;
    expect_output(user_command(&programs.join("detect")).args(&detector).arg("simd,reference"), DETECT_PRINTS)
}

impl Workplace {
    /// Compiles a file of `crates/capi/tests` with pkg-config's flags, and gives the command that runs it.
    fn compile(&self, source: &str) -> Result<Command> {
        let libraries = self.prefix.join("lib");
        let mut pkg_config = command("pkg-config", "--cflags --libs inferrite");
        let flags = read(pkg_config.env("PKG_CONFIG_PATH", libraries.join("pkgconfig")))?;
        let program = self.folder.join("test");
        let (compiler, standard) = if source.ends_with(".c") { ("cc", "c99") } else { ("c++", "c++17") };
        let mut compile =
            command(compiler, &format!("-std={standard} {WARNINGS} crates/capi/tests/{source} {flags}"));
        compile.arg("-I").arg(&self.folder);
        run(compile.arg(format!("-Wl,-rpath,{}", libraries.display())).arg("-o").arg(&program))?;
        Ok(user_command(&program))
    }

    fn run_the_manuals_example(&self) -> Result<()> {
        let page = fs::read_to_string(root().join("docs/state.md"))?;
        let block = page.split("```").find_map(|block| block.strip_prefix("c\n"));
        fs::write(self.folder.join("manual.inc"), block.context("docs/state.md has no C")?)?;
        expect_output(self.compile("manual.c")?.current_dir(root().join(LISTENER_FOLDER)), "5 rows\n")
    }

    /// Builds and installs `crates/capi/tests/package`, moves the result, and gives the folder of its programs.
    fn build_with_cmake(&self) -> Result<PathBuf> {
        let [build, installed, deployed] = ["build", "app", "deployed"].map(|name| self.folder.join(name));
        let mut configure = command("cmake", "-S crates/capi/tests/package -B");
        configure.arg(&build).arg(format!("-DCMAKE_PREFIX_PATH={}", self.prefix.display()));
        run(configure.arg(format!("-DCMAKE_C_FLAGS=-std=c99 {WARNINGS}")))?;
        run(command("cmake", "--build").arg(&build))?;
        run(command("cmake", "--install").arg(&build).arg("--prefix").arg(&installed))?;
        fs::rename(installed, &deployed)?;
        Ok(deployed.join("bin"))
    }
}

/// A command without the search path that `cargo run` sets, in which a program would find Cargo's own libraries.
fn user_command(program: &Path) -> Command {
    let mut command = command(program, "");
    command.env_remove("LD_LIBRARY_PATH");
    command
}

fn expect_output(program: &mut Command, expected: &str) -> Result<()> {
    let printed = read(program)?;
    ensure!(printed == expected, "the example printed:\n{printed}");
    Ok(())
}
