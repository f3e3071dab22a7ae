//! A folder with a small ONNX model and inputs for it, and a way to call the command there.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::PathBuf;
use std::process::Command;

use npyz::{NpyFile, WriterBuilder};
use serde_json::Value;
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

/// The name of the model's first layer.
pub const HOSTILE: &str = "\"]; <script>alert('x')</script> \\N &lt;";

/// `model.onnx` on `x.npy`.
pub const EXPECTED: [f32; 4] = [5.0, 0.0, 11.0, 0.0];

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("model.onnx", &model("Relu", &field(9, &weights())));
        folder.write("x.npy", &npy(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: &[u8]) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inferrite"));
        command.args(line.split(' ')).current_dir(&self.0).env("INFERRITE_CACHE_DIR", self.path("cache"));
        command
    }

    /// The exit status, standard output and standard error.
    pub fn call(&self, line: &str) -> (i32, String, String) {
        let output = self.command(line).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        (output.status.code().unwrap(), stdout, stderr)
    }

    pub fn succeed(&self, line: &str) -> String {
        let (status, stdout, stderr) = self.call(line);
        assert_eq!(status, 0, "{line}: {stderr}");
        stdout
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("{line} --json"))).unwrap()
    }
}

/// `out:0 = activation(in/x:0 [batch, 2] x [[1, -1], [2, -2]])`, where the product is named `../../up`.
pub fn model(activation: &str, weight_fields: &[u8]) -> Vec<u8> {
    let text = |number, text: &str| field(number, text.as_bytes());
    let node = |name, op, inputs: &[&str], output| {
        let inputs: Vec<_> = inputs.iter().flat_map(|input| text(1, input)).collect();
        field(1, &[inputs, text(2, output), text(3, name), text(4, op)].concat())
    };
    let port = |number, name| {
        let shape = [field(1, &text(2, "batch")), field(1, &integer(1, 2))].concat();
        field(
            number,
            &[text(1, name), field(2, &field(1, &[integer(1, 1), field(2, &shape)].concat()))].concat(),
        )
    };
    let graph = [
        node(HOSTILE, "MatMul", &["in/x:0", "w"], "../../up"),
        node("last", activation, &["../../up"], "out:0"),
        field(5, &[&integer(1, 2), &integer(1, 2), &integer(2, 1), &text(8, "w"), weight_fields].concat()),
        port(11, "in/x:0"),
        port(12, "out:0"),
    ];
    [integer(1, 8), field(7, &graph.concat()), field(8, &integer(2, 17))].concat()
}

pub fn weights() -> Vec<u8> {
    [1.0f32, -1.0, 2.0, -2.0].iter().flat_map(|weight| weight.to_le_bytes()).collect()
}

/// A protobuf field that holds a small number.
pub fn integer(number: u8, value: u8) -> Vec<u8> {
    vec![number << 3, value]
}

/// A protobuf field that holds text or a message.
pub fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    let length = contents.len();
    [&[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8], contents].concat()
}

pub fn npy<T: npyz::AutoSerialize + Copy>(shape: &[u64], values: &[T]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer =
        npyz::WriteOptions::new().default_dtype().shape(shape).writer(&mut file).begin_nd().unwrap();
    writer.extend(values.iter().copied()).unwrap();
    writer.finish().unwrap();
    file
}

/// A compressed archive of one array.
pub fn npz(name: &str, npy: &[u8]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file(format!("{name}.npy"), options).unwrap();
    archive.write_all(npy).unwrap();
    archive.finish().unwrap().into_inner()
}

pub fn floats(npy: impl Read) -> Vec<f32> {
    NpyFile::new(npy).unwrap().into_vec().unwrap()
}

pub fn floats_in(npz: &[u8], name: &str) -> Vec<f32> {
    floats(zip::ZipArchive::new(Cursor::new(npz)).unwrap().by_name(&format!("{name}.npy")).unwrap())
}
