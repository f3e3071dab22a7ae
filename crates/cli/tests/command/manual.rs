//! The manual's command lines, run by a shell on stand-ins for the files that they name.

use std::fs;
use std::path::Path;
use std::process::Command;

use image::{Rgb, RgbImage};

use crate::fixture::{Folder, field, integer, npy, npz};

const PAGES: [&str; 7] = [
    "README.md",
    "crates/cli/README.md",
    "docs/cli.md",
    "docs/from-armnn.md",
    "docs/opencl.md",
    "docs/photos.md",
    "docs/profiling.md",
];

/// A classifier whose classes are the colours. `element` is ONNX's number for its input's type.
fn classifier(element: u8) -> Vec<u8> {
    let shape: Vec<_> = [1, 3, 2, 2].iter().flat_map(|&dim| field(1, &integer(1, dim))).collect();
    let is_an_integer = [0xa0, 1, 2];
    let to_float = field(5, &[&field(1, b"to"), &integer(3, 1), &is_an_integer[..]].concat());
    let tensor = |fields: &[Vec<u8>]| field(2, &field(1, &fields.concat()));
    let graph = [
        field(1, &[field(1, b"x"), field(2, b"real"), field(4, b"Cast"), to_float].concat()),
        field(1, &[field(1, b"real"), field(2, b"y"), field(4, b"GlobalAveragePool")].concat()),
        field(11, &[field(1, b"x"), tensor(&[integer(1, element), field(2, &shape)])].concat()),
        field(12, &[field(1, b"y"), tensor(&[integer(1, 1)])].concat()),
    ];
    [integer(1, 8), field(7, &graph.concat()), field(8, &integer(2, 17))].concat()
}

fn stand_ins() -> Folder {
    const DOWNLOADED: &str = "cache/hub/Xenova/all-MiniLM-L6-v2/onnx";

    let (folder, [floats, bytes]) = (Folder::new(), [1, 2].map(classifier));
    [DOWNLOADED, "photos"].iter().for_each(|name| fs::create_dir_all(folder.path(name)).unwrap());
    for name in ["mobilenet_v2.onnx", "mobilenet_v2.tflite", &format!("{DOWNLOADED}/model.onnx")] {
        folder.write(name, &floats);
    }
    ["model.onnx", "model.tflite"].iter().for_each(|name| folder.write(name, &bytes));
    let arrays = npz("x", &npy(&[1, 3, 2, 2], &[7u8; 12]));
    ["inputs.npz", "x.npz"].iter().for_each(|name| folder.write(name, &arrays));
    for name in ["cat.jpg", "cat.png", "photos/cat.jpg"] {
        RgbImage::from_pixel(3, 3, Rgb([0, 255, 0])).save(folder.path(name)).unwrap();
    }
    folder.write("labels.txt", b"red\ngreen\nblue\n");
    folder
}

fn run_lines(with_opencl: bool) {
    let (folder, root) = (stand_ins(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    let text = PAGES.map(|page| fs::read_to_string(root.join(page)).unwrap()).concat();
    let lines = text.lines().filter_map(|line| line.strip_prefix("inferrite "));
    let lines: Vec<_> = lines.filter(|line| line.contains("opencl") == with_opencl).collect();
    assert!(!lines.is_empty());
    for line in lines {
        // Neither Graphviz nor seconds of timing are needed to see that a line works.
        let line = line.split(['|', '#']).next().unwrap();
        let hurry = if line.starts_with("bench") || line.starts_with("profile") { "--seconds 0" } else { "" };
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("\"$0\" {line} {hurry}"), env!("CARGO_BIN_EXE_inferrite")]);
        shell.current_dir(folder.path("")).env("INFERRITE_CACHE_DIR", folder.path("cache"));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn the_lines_for_the_cpu_run() {
    run_lines(false);
}

#[cfg(feature = "opencl")]
#[test]
fn the_lines_for_opencl_run() {
    run_lines(true);
}
