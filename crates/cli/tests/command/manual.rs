//! The manual's command lines, run by a shell on stand-ins for the files that they name.

use std::fs;
use std::path::Path;
use std::process::Command;

use image::{Rgb, RgbImage};

use crate::fixture::{Folder, npy, npz, wav};
use crate::generate::language_model::{Export, write_folder};
use crate::metadata::bundle;
use crate::onnx_file::{FLOAT, UINT8, field, input, integer, model_file, node, output, with_properties};

const PAGES: [&str; 10] = [
    "README.md",
    "crates/cli/README.md",
    "docs/audio.md",
    "docs/cli.md",
    "docs/from-armnn.md",
    "docs/generate.md",
    "docs/metadata.md",
    "docs/opencl.md",
    "docs/photos.md",
    "docs/profiling.md",
];

/// A classifier whose classes are the colours. `element` is ONNX's number for its input's type.
fn classifier(element: u8) -> Vec<u8> {
    // Field 20, an attribute's type, needs a tag of two bytes.
    let is_an_integer = [0xa0, 1, 2];
    let to_float = field(5, &[&field(1, b"to"), &integer(3, FLOAT), &is_an_integer[..]].concat());
    model_file(&[
        node("Cast", &["x"], "real", &to_float),
        node("GlobalAveragePool", &["real"], "y", &[]),
        input("x", element, "1x3x2x2"),
        output("y"),
    ])
}

/// A folder with every file that the manual's lines name.
fn stand_ins() -> Folder {
    const DOWNLOADED: &str = "cache/hub/Xenova/all-MiniLM-L6-v2/onnx";

    let folder = Folder::new();
    [DOWNLOADED, "photos"].iter().for_each(|name| fs::create_dir_all(folder.path(name)).unwrap());
    for name in ["mobilenet_v2.onnx", "mobilenet_v2.tflite", &format!("{DOWNLOADED}/model.onnx")] {
        folder.write(name, &classifier(FLOAT));
    }
    for name in ["model.onnx", "model.tflite", "ssd_mobilenet.tflite"] {
        folder.write(name, &classifier(UINT8));
    }
    folder.write("hand_landmarker.task", &bundle(&[("hand_detector.tflite", &classifier(UINT8))]));
    let listener = model_file(&[node("Neg", &["x"], "y", &[]), input("x", FLOAT, "1x4"), output("y")]);
    for name in ["yamnet.tflite", "silero_vad.onnx", "basic_pitch.onnx"] {
        folder.write(name, &with_properties(&listener, &[("sample_rate", "16000")]));
    }
    ["speech.wav", "song.wav"].iter().for_each(|name| folder.write(name, &wav(16000, &[100; 8])));
    let arrays = npz("x", &npy(&[1, 3, 2, 2], &[7u8; 12]));
    ["inputs.npz", "x.npz"].iter().for_each(|name| folder.write(name, &arrays));
    for name in ["cat.jpg", "cat.png", "coffee.png", "photos/cat.jpg"] {
        RgbImage::from_pixel(3, 3, Rgb([0, 255, 0])).save(folder.path(name)).unwrap();
    }
    folder.write("labels.txt", b"red\ngreen\nblue\n");
    folder.write("prompt.txt", b"hello");
    let repository = folder.path("cache/hub/HuggingFaceTB/SmolLM2-135M-Instruct");
    write_folder(&folder.path("SmolLM2-135M-Instruct"), Export::Optimum);
    write_folder(&repository, Export::Optimum);
    fs::create_dir(repository.join("onnx")).unwrap();
    fs::copy(repository.join("model.onnx"), repository.join("onnx/model_q4.onnx")).unwrap();
    folder
}

/// Runs the lines that `is_chosen` picks.
fn run_lines(is_chosen: impl Fn(&str) -> bool) {
    let folder = stand_ins();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let text = PAGES.map(|page| fs::read_to_string(root.join(page)).unwrap()).concat();
    let lines = text.lines().filter_map(|line| line.strip_prefix("inferrite "));
    let lines: Vec<_> = lines.filter(|line| is_chosen(line)).collect();
    assert!(!lines.is_empty());
    for line in lines {
        // Neither Graphviz nor seconds of timing are needed to see that a line works.
        let line = line.split(['|', '#']).next().unwrap();
        let hurry = if line.starts_with("bench") || line.starts_with("profile") { "--seconds 0" } else { "" };
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("\"$0\" {line} {hurry}"), env!("CARGO_BIN_EXE_inferrite")]);
        shell.current_dir(folder.path("")).env("INFERRITE_CACHE_DIR", folder.path("cache"));
        shell.env("HF_HUB_CACHE", folder.path("absent")).env("HF_HUB_OFFLINE", "1");
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn the_lines_for_the_cpu_run() {
    run_lines(|line| !line.contains("opencl"));
}

#[cfg(feature = "opencl")]
#[test]
fn the_lines_for_opencl_run() {
    run_lines(|line| line.contains("opencl"));
}
