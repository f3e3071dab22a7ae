//! `run`, with good and bad input.

use serde_json::Value;

use crate::fixture::{EXPECTED, Folder, Outcome, floats, floats_in, npy, npz};
use crate::onnx_file::{dense_model, field};

#[test]
fn inputs_are_taken_as_people_have_them() {
    let folder = Folder::new();
    let doubles = npy(&[2, 2], &[1.0f64, 2.0, 3.0, 4.0]);
    folder.write("named.npz", &npz("in/x:0", &doubles));
    folder.write("unnamed.npz", &npz("arr_0", &doubles));
    folder.write("a=b.data", &doubles);
    folder.write("onnx.tflite", &folder.read("model.onnx"));
    for input in ["x.npy", "in/x:0=x.npy", "named.npz", "unnamed.npz", "a=b.data", "in/x:0=a=b.data"] {
        folder.succeed(&format!("run onnx.tflite --input {input} --output y.npz"));
        assert_eq!(floats_in(&folder.read("y.npz"), "out:0"), EXPECTED, "{input}");
        std::fs::remove_file(folder.path("y.npz")).unwrap();
    }
}

#[test]
fn outputs_go_to_an_npy_file_or_the_terminal() {
    let folder = Folder::new();
    folder.succeed("run model.onnx -i x.npy -o y.npy");
    assert_eq!(floats(&*folder.read("y.npy")), EXPECTED);
    assert!(folder.succeed("run model.onnx -i x.npy").contains("5.0000 0.0000 11.0000 0.0000"));

    folder.write("none.npy", &npy::<f32>(&[0, 2], &[]));
    folder.succeed("run model.onnx -i none.npy -o y.npy");
    assert_eq!(npyz::NpyFile::new(&*folder.read("y.npy")).unwrap().shape(), [0, 2]);
}

#[test]
fn bad_input_is_named_and_leaves_the_files_alone() {
    let folder = Folder::new();
    let sound = folder.read("model.onnx");
    let x = folder.read("x.npy");
    let archive = npz("in/x:0", &x);
    let files: [(_, &[u8]); 11] = [
        ("y.npz", b"earlier results"),
        ("cut.onnx", &sound[..sound.len() / 2]),
        ("empty.onnx", b""),
        ("lfs.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
        ("odd.onnx", &dense_model("Frobnicate")),
        ("cut.npy", &x[..x.len() - 1]),
        ("cut.npz", &archive[..archive.len() - 30]),
        ("misnamed.npz", &npz("image", &x)),
        ("wide.npy", &npy(&[1, 3], &[0.0f32; 3])),
        ("bytes.npy", &npy(&[1, 2], &[0u8; 2])),
        ("notes.txt", b"1, two"),
    ];
    files.iter().for_each(|(name, contents)| folder.write(name, contents));
    let before = folder.list(".");

    let cases: [(_, &[_]); 17] = [
        ("absent.onnx -i x.npy", &["absent.onnx"]),
        ("cut.onnx -i x.npy", &["cut.onnx", "truncated"]),
        ("empty.onnx -i x.npy", &["empty.onnx", "empty file"]),
        ("lfs.onnx -i x.npy", &["lfs.onnx", "Git LFS"]),
        ("x.npy -i x.npy", &["x.npy", "expected a TFLite or ONNX model"]),
        ("odd.onnx -i x.npy", &["Frobnicate"]),
        ("model.onnx", &["in/x:0", "f32[batch, 2]", "missing"]),
        ("model.onnx -i absent.npy", &["absent.npy"]),
        ("model.onnx -i notes.txt", &["notes.txt", "\"two\" is not a number"]),
        ("model.onnx -i cut.npy", &["cut.npy", "cut short"]),
        ("model.onnx -i cut.npz", &["cut.npz", "damaged"]),
        ("model.onnx -i misnamed.npz", &["no input \"image\"", "in/x:0"]),
        ("model.onnx -i image=x.npy", &["no input \"image\"", "in/x:0"]),
        ("model.onnx -i wide.npy", &["in/x:0", "expected f32[batch, 2], found f32[1, 3]"]),
        ("model.onnx -i bytes.npy", &["in/x:0", "expected f32[batch, 2], found u8[1, 2]"]),
        ("model.onnx -i x.npy -i x.npy", &["in/x:0", "twice"]),
        ("model.onnx -i x.npy --shape 3x2", &["--shape says [3, 2]"]),
    ];
    for (arguments, words) in cases {
        let error = folder.fail(&format!("run {arguments} --output y.npz"));
        assert!(words.iter().all(|word| error.contains(word)), "{arguments}: {error}");
    }
    let error = folder.fail("run model.onnx -i x.npy -o absent/y.npz");
    assert!(error.contains("cannot write absent/y.npz"), "{error}");
    assert_eq!((folder.list("."), folder.read("y.npz")), (before, b"earlier results".into()));
}

#[test]
fn a_cause_is_printed_once() {
    let folder = Folder::new();
    let absent = std::fs::metadata(folder.path("absent")).unwrap_err();
    // The first is the library's error, and the second the command's own.
    for (arguments, file) in [("absent.onnx", "absent.onnx"), ("model.onnx -i absent.npy", "absent.npy")] {
        assert_eq!(folder.call(&format!("run {arguments}")).stderr, format!("error: {file}: {absent}\n"));
    }
}

#[test]
fn no_output_replaces_a_source_or_a_read_only_file() {
    let folder = Folder::new();
    folder.write("kept.npy", b"earlier results");
    let mut permissions = folder.path("kept.npy").metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(folder.path("kept.npy"), permissions).unwrap();
    let contents = || folder.list(".").iter().map(|name| folder.read(name)).collect::<Vec<_>>();
    let before = contents();
    let cases = [
        ("run model.onnx -i in/x:0=x.npy -o ./x.npy", 1, "also reads it"),
        ("run model.onnx -i x.npy -o kept.npy", 1, "read-only"),
        ("run model.onnx -i x.npy -o model.onnx", 2, "must end in .npz or .npy"),
        ("profile model.onnx --seconds 0 --trace model.onnx", 1, "also reads it"),
        ("profile model.onnx --seconds 0 --trace both --html both", 1, "twice"),
    ];
    for (line, expected, reason) in cases {
        let Outcome { status, stderr: error, .. } = folder.call(line);
        assert!(status == expected && error.contains(reason), "{line}: {status}, {error}");
    }
    assert_eq!(contents(), before);
}

#[test]
fn wrong_usage_has_status_two() {
    let folder = Folder::new();
    let options =
        ["--threads 0", "--backends npu", "--precision f8", "--shape 1xa", "--seconds=-1", "--device 0"];
    for line in options.map(|option| format!("bench model.onnx {option}")).iter().chain(&["run".into()]) {
        assert_eq!(folder.call(line).status, 2, "{line}");
    }
}

#[test]
fn any_limit_can_be_set() {
    let folder = Folder::new();
    let error = folder.fail("run model.onnx -i x.npy --limit plans=1 --limit nodes=1");
    assert!(error.contains("the `nodes` limit is 1,"), "{error}");
    folder.succeed("run model.onnx -i x.npy --limit nodes=1e3,folding=0");
    let Outcome { status, stderr: error, .. } = folder.call("run model.onnx -i x.npy --limit depth=1");
    assert!(status == 2 && error.contains("subgraph_depth"), "{error}");
}

#[test]
fn an_initializer_that_is_an_input_may_be_given() {
    let folder = Folder::new();
    // Protobuf merges a second graph into the first.
    let listed = field(7, &field(11, &field(1, b"w")));
    folder.write("model.onnx", &[folder.read("model.onnx"), listed].concat());
    folder.write("w.npy", &npy(&[2, 2], &[0.0f32, 1.0, 1.0, 0.0]));
    folder.succeed("run model.onnx -i x.npy -o y.npy");
    assert_eq!(floats(&*folder.read("y.npy")), EXPECTED);
    folder.succeed("run model.onnx -i x.npy -i w=w.npy -o y.npy");
    assert_eq!(floats(&*folder.read("y.npy")), [2.0, 1.0, 4.0, 3.0]);
    folder.succeed("bench model.onnx -i w=w.npy --seconds 0");
    assert_eq!(folder.json("inspect model.onnx")["optional_inputs"][0]["name"], "w");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let folder = Folder::new();
    let output = folder.command("inspect model.onnx").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[cfg(unix)]
#[test]
fn an_output_is_written_through_a_link() {
    let folder = Folder::new();
    folder.write("real.npy", b"");
    std::os::unix::fs::symlink("real.npy", folder.path("link.npy")).unwrap();
    folder.succeed("run model.onnx -i x.npy -o link.npy");
    assert_eq!(floats(&*folder.read("real.npy")), EXPECTED);
}

#[test]
fn a_dump_has_every_tensor_and_no_name_can_steer_it() {
    let folder = Folder::new();
    folder.succeed("run model.onnx -i x.npy --dump a/b/dump");
    assert_eq!(folder.list("a/b/dump"), ["0000_______up.npy", "0001_out_0.npy", "index.json"]);
    assert_eq!([folder.list("a"), folder.list("a/b")], [["b"], ["dump"]]);
    let index: Value = serde_json::from_slice(&folder.read("a/b/dump/index.json")).unwrap();
    assert_eq!(index[0]["name"], "../../up");
    let product = folder.read(&format!("a/b/dump/{}", index[0]["file"].as_str().unwrap()));
    assert_eq!(floats(&*product), [5.0, -5.0, 11.0, -11.0]);
}
