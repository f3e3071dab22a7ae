//! Recordings as inputs.

use serde_json::{Value, json};

use crate::fixture::{Folder, floats_in, wav};
use crate::onnx_file::{FLOAT, INT64, input, model_file, node, output, with_properties};

/// A folder with `sound.wav`, which is six samples at 1 kHz, and with `sum.onnx`, which adds up windows of two in a state.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("sound.wav", &wav(1000, &[8192, 16384, 8192, 0, 8192, -16384]));
    let graph = [
        node("Add", &["x", "total_in"], "total_out", &[]),
        node("Mul", &["total_out", "gain"], "y", &[]),
        input("total_in", FLOAT, "1x2"),
        input("x", FLOAT, "1x2"),
        input("sr", INT64, "1"),
        input("gain", FLOAT, "1"),
        output("y"),
        output("total_out"),
    ];
    folder.write("sum.onnx", &model_file(&graph));
    folder.write(
        "whole.onnx",
        &model_file(&[node("Neg", &["x"], "y", &[]), input("x", FLOAT, "1xn"), output("y")]),
    );
    folder
}

fn shape_and_values(folder: &Folder, arguments: &str) -> (Vec<u64>, Vec<f32>) {
    folder.succeed(&format!("run {arguments} -o y=y.npy"));
    let file = folder.read("y.npy");
    let array = npyz::NpyFile::new(&*file).unwrap();
    (array.shape().into(), array.into_vec().unwrap())
}

#[test]
fn windows_are_stacked_and_a_state_is_carried() {
    let folder = folder();
    let sums = shape_and_values(&folder, "sum.onnx -i sound.wav -i sr=1000 -i gain=4");
    assert_eq!(sums, (vec![3, 1, 2], vec![1.0, 2.0, 2.0, 2.0, 3.0, 0.0]));

    folder.succeed("run sum.onnx sound.wav --sample-rate 1000 -i gain=4 -i total_in=1,0 -o y.npz");
    assert_eq!(floats_in(&folder.read("y.npz"), "y"), [5.0, 2.0, 6.0, 2.0, 7.0, 0.0]);
}

#[test]
fn a_dynamic_input_takes_all_or_the_windows_that_are_asked_for() {
    let folder = folder();
    folder.write("unnamed", &folder.read("sound.wav"));
    let cases: [(_, &[u64]); 4] = [
        ("--sample-rate 1000", &[1, 6]),
        ("--sample-rate 2000", &[1, 12]),
        ("--sample-rate 1000 --window 3", &[2, 1, 3]),
        ("--sample-rate 1000 --window 4ms --hop 0.001s", &[3, 1, 4]),
    ];
    for (options, shape) in cases {
        assert_eq!(
            shape_and_values(&folder, &format!("whole.onnx -i unnamed {options}")).0,
            shape,
            "{options}"
        );
    }
    assert_eq!(folder.call("run whole.onnx -i sound.wav --window 0.5").status, 2);
}

#[test]
fn each_recording_starts_afresh_and_its_windows_have_times() {
    let text = folder().succeed("run sum.onnx sound.wav sound.wav -i sr=1000 -i gain=4");
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines[..3], lines[3..]);
    assert_eq!([&lines[1]["start"], &lines[1]["end"]], [0.002, 0.004]);
    assert_eq!(lines[1]["outputs"], json!({ "y": { "shape": [1, 2], "values": [2.0, 2.0] } }));
}

#[test]
fn features_are_not_taken_for_a_waveform() {
    let folder = folder();
    for (name, shape, is_vouched_for) in
        [("x", "framesx80", false), ("mel", "batchxbandsxframes", true), ("input_features", "1x6", true)]
    {
        let graph = [node("Neg", &[name], "y", &[]), input(name, FLOAT, shape), output("y")];
        folder.write("mel.onnx", &with_properties(&model_file(&graph), &[("sample_rate", "1000")]));
        assert!(folder.fail("run mel.onnx sound.wav").contains("spectrogram"), "{name}");
        assert_eq!(
            folder.call("run mel.onnx sound.wav --sample-rate 1000").status == 0,
            is_vouched_for,
            "{name}"
        );
    }
}

#[test]
fn the_classes_of_several_outputs_and_rows_can_be_told_apart() {
    let folder = folder();
    let heads = [node("Abs", &["x"], "logits", &[]), node("Relu", &["x"], "probs", &[])];
    let ports = [input("x", FLOAT, "3x2"), output("logits"), output("probs")];
    folder.write("heads.onnx", &model_file(&[&heads[..], &ports].concat()));
    let text = folder.succeed("run heads.onnx sound.wav --sample-rate 1000 --top 1");
    let cells = |line: &str| line.split_whitespace().skip(2).take(2).collect::<Vec<_>>().join(" ");
    let sources: Vec<_> = text.lines().take(7).map(cells).collect();
    assert_eq!(sources, ["output row", "logits 0", "logits 1", "logits 2", "probs 0", "probs 1", "probs 2"]);
}

#[test]
fn the_other_commands_take_the_first_window() {
    let folder = folder();
    let inspected = folder.json("inspect whole.onnx -i sound.wav --sample-rate 1000 --window 5");
    assert_eq!(inspected["layers"][0]["outputs"][0]["shape"], json!([1, 5]));
    folder.succeed("bench sum.onnx -i sound.wav --seconds 0");
}

#[test]
fn what_is_missing_or_at_odds_is_named() {
    let folder = folder();
    folder.write("song.mp3", b"ID3\x04");
    let cases = [
        ("whole.onnx -i sound.wav", "--sample-rate"),
        ("whole.onnx -i song.mp3 --sample-rate 1000", "song.mp3: this is an MP3"),
        ("whole.onnx -i absent.wav --sample-rate 1000", "absent.wav"),
        ("whole.onnx -i sound.wav --sample-rate 1000 --shape 1x2", "--window"),
        ("whole.onnx -i sound.wav -i x=1,2 --sample-rate 1000", "twice"),
        ("sum.onnx -i sound.wav", "\"gain\" (f32[1]) is missing"),
        ("sum.onnx -i x=sound.wav -i total_in=sound.wav", "only one input"),
        ("sum.onnx -i sound.wav -i sr=8000 --sample-rate 1000", "is 8000, but the sample rate is 1000"),
    ];
    for (arguments, reason) in cases {
        let error = folder.fail(&format!("run {arguments}"));
        assert!(error.contains(reason), "{arguments}: {error}");
    }
}
