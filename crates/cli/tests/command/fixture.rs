//! A folder with a small ONNX model and inputs for it, and a way to call the command there.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::PathBuf;
use std::process::Command;

use npyz::{NpyFile, WriterBuilder};
use serde_json::Value;
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use crate::onnx_file::dense_model;

/// The output of `model.onnx` for `x.npy`.
pub const EXPECTED: [f32; 4] = [5.0, 0.0, 11.0, 0.0];

/// How a command ended.
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Runs a command to its end.
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }
}

/// A temporary folder that starts with `model.onnx` and `x.npy`.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("model.onnx", &dense_model("Relu"));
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

    /// The names in a subfolder, sorted.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The command, to be run in this folder. Spaces separate the arguments in `line`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inferrite"));
        command.args(line.split(' ')).current_dir(&self.0).env("INFERRITE_CACHE_DIR", self.path("cache"));
        command
    }

    pub fn call(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// The standard output of a command that must succeed.
    pub fn succeed(&self, line: &str) -> String {
        let Outcome { status, stdout, stderr } = self.call(line);
        assert_eq!(status, 0, "{line}: {stderr}");
        stdout
    }

    /// The standard error of a command that must fail with status 1.
    pub fn fail(&self, line: &str) -> String {
        let Outcome { status, stderr, .. } = self.call(line);
        assert_eq!(status, 1, "{line}: {stderr}");
        stderr
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("{line} --json"))).unwrap()
    }
}

/// An `.npy` file.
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

/// A WAV file of one channel.
#[cfg(feature = "media")]
pub fn wav(sample_rate: u32, samples: &[i16]) -> Vec<u8> {
    let chunk = |id: &[u8], body: &[u8]| [id, &(body.len() as u32).to_le_bytes(), body].concat();
    let (pcm_and_mono, two_bytes_of_16_bits) = ([1, 0, 1, 0], [2, 0, 16, 0]);
    let format =
        [pcm_and_mono, sample_rate.to_le_bytes(), (2 * sample_rate).to_le_bytes(), two_bytes_of_16_bits];
    let samples: Vec<_> = samples.iter().flat_map(|sample| sample.to_le_bytes()).collect();
    chunk(b"RIFF", &[b"WAVE".into(), chunk(b"fmt ", &format.concat()), chunk(b"data", &samples)].concat())
}

pub fn floats(npy: impl Read) -> Vec<f32> {
    NpyFile::new(npy).unwrap().into_vec().unwrap()
}

pub fn floats_in(npz: &[u8], name: &str) -> Vec<f32> {
    floats(zip::ZipArchive::new(Cursor::new(npz)).unwrap().by_name(&format!("{name}.npy")).unwrap())
}
