//! The client against mock servers. The command's tests cover the environment variables.

mod caching;
mod mock;
mod redirects;
mod transfers;

use std::fs;
use std::path::Path;
use std::time::Duration;

use mock::{Reply, Request, Server};
use tempfile::TempDir;

use crate::{Cache, Client, Hub};

const MODEL: &str = "me/repo/model.onnx";
const CONTENTS: &[u8] = b"The quick brown fox jumps over the lazy dog";
const SHA256: &str = "d7a8fbb307d7809469ca9abcb0082e4f8d5651e46d3cdb762d02d0bf37c9e592";
const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// A client of a server, with an empty cache.
fn client_of(server: &Server) -> (Hub, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let client = Client {
        endpoint: server.address.clone(),
        token: Some("secret".into()),
        timeout: Duration::from_secs(30),
        first_pause: Duration::from_millis(1),
    };
    (Hub { client, cache: Cache::at(folder.path().into()), offline: false }, folder)
}

/// The part of `contents` that was asked for, with these headers.
fn ranged(request: &Request, headers: &[&str], contents: &[u8]) -> Reply {
    let Some(offset) = request.offset else { return Reply::new(200, headers, contents) };
    let size = contents.len();
    if offset >= size {
        return Reply::new(416, &[], b"");
    }
    let range = format!("Content-Range: bytes {offset}-{}/{size}", size - 1);
    Reply::new(206, &[headers, &[&range]].concat(), &contents[offset..])
}

/// Sends `sent`, under the headers that Hugging Face would give for [`CONTENTS`].
fn as_the_hub(request: &Request, sent: &[u8]) -> Reply {
    ranged(request, &[&format!("X-Repo-Commit: {COMMIT}"), &format!("X-Linked-ETag: \"{SHA256}\"")], sent)
}

/// The contents of [`MODEL`], whose download must succeed.
fn fetched(hub: &Hub) -> Vec<u8> {
    fs::read(hub.fetch(MODEL).unwrap()).unwrap()
}

/// The error of a download, which must not have left the model in the cache.
fn failure(hub: &Hub) -> String {
    let error = hub.fetch(MODEL).unwrap_err().to_string();
    assert!(Hub { offline: true, ..hub.clone() }.fetch(MODEL).is_err());
    error
}

/// The paths of all files below a folder, sorted.
fn files(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => found.extend(files(&entry.path()).iter().map(|file| format!("{name}/{file}"))),
            false => found.push(name),
        }
    }
    found.sort();
    found
}
