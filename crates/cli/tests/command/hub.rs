//! `hf:` paths, against a hub on this machine.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use crate::fixture::{EXPECTED, Folder, floats};
use crate::onnx_file::{dense_model_with_external_data, weights};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// The name and the contents of each file: a model, and its weights.
fn repository() -> [(&'static str, Vec<u8>); 2] {
    [("model.onnx", dense_model_with_external_data("weights.bin")), ("weights.bin", weights())]
}

/// A server that has one repository, `me/repo`.
pub struct MockHub {
    endpoint: String,
    /// The token of each `GET`, if it had one.
    tokens: Receiver<Option<String>>,
}

impl MockHub {
    fn start() -> Self {
        let [(_, model), (_, weights)] = repository();
        Self::serving(vec![("onnx/model.onnx", model), ("onnx/weights.bin", weights)])
    }

    pub fn serving(files: Vec<(&'static str, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (sender, tokens) = channel();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let token = request.iter().find_map(|line| line.strip_prefix("authorization: Bearer "));
                let is_get = request[0].starts_with("GET");
                if is_get {
                    sender.send(token.map(Into::into)).unwrap();
                }

                let is_asked_for = |name| request[0].contains(&format!(" /me/repo/resolve/main/{name} "));
                let Some(number) = files.iter().position(|(name, _)| is_asked_for(*name)) else {
                    write!(stream, "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n").unwrap();
                    continue;
                };
                let (_, contents) = &files[number];
                let headers = format!("X-Repo-Commit: {COMMIT}\r\nETag: \"{number:040}\"");
                let length = format!("Content-Length: {}", contents.len());
                write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n{headers}\r\n{length}\r\n\r\n")
                    .unwrap();
                if is_get {
                    stream.write_all(contents).unwrap();
                }
            }
        });
        Self { endpoint, tokens }
    }

    /// A command that runs the model.
    fn command(&self, folder: &Folder) -> Command {
        self.command_for(folder, "run hf:me/repo/onnx/model.onnx -i x.npy -o y.npy")
    }

    /// A command with `home` as Hugging Face's folder and none of the user's settings.
    pub fn command_for(&self, folder: &Folder, line: &str) -> Command {
        let mut command = folder.command(line);
        for (name, _) in std::env::vars_os() {
            if ["HF_", "HUGGING"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", folder.path("home"));
        command
    }

    /// The tokens of the `GET`s since the last call.
    pub fn requests(&self) -> Vec<Option<String>> {
        self.tokens.try_iter().collect()
    }
}

fn assert_runs(command: &mut Command, folder: &Folder) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(floats(&*folder.read("y.npy")), EXPECTED);
    fs::remove_file(folder.path("y.npy")).unwrap();
}

#[test]
fn a_model_comes_with_its_external_data_and_is_kept() {
    let hub = MockHub::start();
    let folder = Folder::new();
    for requests in [2, 0] {
        assert_runs(&mut hub.command(&folder), &folder);
        assert_eq!(hub.requests(), vec![None; requests]);
    }
    assert_eq!(folder.list("cache/hub"), ["models--me--repo"]);
}

#[test]
fn the_standard_cache_is_filled_by_default_and_always_read() {
    let hub = MockHub::start();
    let folder = Folder::new();
    assert_runs(hub.command(&folder).env_remove("INFERRITE_CACHE_DIR"), &folder);
    let snapshot = format!("home/hub/models--me--repo/snapshots/{COMMIT}/onnx");
    assert_eq!(folder.list(&snapshot), ["model.onnx", "weights.bin"]);
    assert_eq!(hub.requests().len(), 2);

    fs::rename(folder.path("home/hub"), folder.path("moved")).unwrap();
    assert_runs(hub.command(&folder).env("HF_HUB_CACHE", folder.path("moved")), &folder);
    assert_eq!(hub.requests(), []);
}

#[test]
fn offline_only_the_cache_is_used() {
    let hub = MockHub::start();
    let folder = Folder::new();
    let snapshot = format!("home/hub/models--me--repo/snapshots/{COMMIT}/onnx");
    for path in [&snapshot, "home/hub/models--me--repo/refs"] {
        fs::create_dir_all(folder.path(path)).unwrap();
    }
    folder.write("home/hub/models--me--repo/refs/main", COMMIT.as_bytes());
    for (name, contents) in repository() {
        let output = hub.command(&folder).env("HF_HUB_OFFLINE", "1").output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(error.contains(&format!("{name} is not in the cache, and HF_HUB_OFFLINE")), "{error}");
        folder.write(&format!("{snapshot}/{name}"), &contents);
    }
    assert_runs(hub.command(&folder).env("HF_HUB_OFFLINE", "true"), &folder);
    assert_eq!(hub.requests(), []);
}

#[test]
fn the_token_comes_from_the_environment_or_from_its_file() {
    let hub = MockHub::start();
    let token_with = |variables: &[(&str, &str)]| {
        let folder = Folder::new();
        fs::create_dir(folder.path("home")).unwrap();
        folder.write("home/token", b"stored\n");
        folder.write("elsewhere", b"moved");
        assert_runs(hub.command(&folder).envs(variables.iter().copied()), &folder);
        hub.requests().swap_remove(0)
    };
    assert_eq!(token_with(&[("HF_HUB_OFFLINE", "0")]).as_deref(), Some("stored"));
    assert_eq!(token_with(&[("HF_TOKEN_PATH", "elsewhere")]).as_deref(), Some("moved"));
    assert_eq!(
        token_with(&[("HF_TOKEN_PATH", "elsewhere"), ("HF_TOKEN", "given")]).as_deref(),
        Some("given")
    );
    assert_eq!(token_with(&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]), None);
}
