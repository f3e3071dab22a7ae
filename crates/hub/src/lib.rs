//! Downloads files from Hugging Face, once, with a progress bar on the terminal.
//!
//! ```
//! # let scratch = tempfile::tempdir()?;
//! # let folder = scratch.path();
//! # std::fs::create_dir_all(folder.join("Xenova/all-MiniLM-L6-v2/onnx"))?;
//! # std::fs::write(folder.join("Xenova/all-MiniLM-L6-v2/onnx/model.onnx"), "")?;
//! let hub = inferrite_hub::Hub::new(folder);
//! let path = hub.fetch("Xenova/all-MiniLM-L6-v2/onnx/model.onnx")?;
//! assert!(path.starts_with(folder) && path.is_file());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::{RootCerts, TlsConfig};

/// Why a file could not be fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name does not have the form `OWNER/REPO/PATH`.
    #[error("{0:?} is not of the form OWNER/REPO/PATH")]
    Name(String),
    /// The user has no cache folder.
    #[error("there is no cache folder: set INFERRITE_CACHE_DIR")]
    NoCache,
    /// The hub does not have the file, or does not show it to this user.
    #[error("{url} does not exist, or needs a token in HF_TOKEN (status {status})")]
    NotFound {
        /// What was asked for.
        url: String,
        /// The answer's HTTP status.
        status: u16,
    },
    /// The transfer or the cache failed.
    #[error("cannot download {url} to {}: {cause}", path.display())]
    Download {
        /// What was asked for.
        url: String,
        /// Where it was to be kept.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
}

/// A model hub, and the folder that keeps its files.
#[derive(Clone)]
pub struct Hub {
    endpoint: String,
    token: Option<String>,
    cache: PathBuf,
}

impl Hub {
    /// The hub at `HF_ENDPOINT` (by default huggingface.co), with the token in `HF_TOKEN` if there is one. Its
    /// files are kept in `cache`.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self { endpoint, token: variable("HF_TOKEN"), cache: cache.into() }
    }

    /// The same, with `hub` in `INFERRITE_CACHE_DIR` as its cache, by default `inferrite/hub` in the user's.
    pub fn from_env() -> Result<Self, Error> {
        let default = || Some(dirs::cache_dir()?.join("inferrite"));
        let root = variable("INFERRITE_CACHE_DIR").map(PathBuf::from).or_else(default);
        Ok(Self::new(root.ok_or(Error::NoCache)?.join("hub")))
    }

    /// The local copy of `OWNER/REPO/PATH` on the main branch, which is downloaded if there is none.
    pub fn fetch(&self, name: &str) -> Result<PathBuf, Error> {
        let plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':']);
        let parts: Vec<_> = name.split('/').collect();
        if parts.len() < 3 || !parts.iter().copied().all(plain) {
            return Err(Error::Name(name.into()));
        }
        let path = self.cache.join(name);
        if path.is_file() {
            return Ok(path);
        }
        let encode = |part| percent_encoding::utf8_percent_encode(part, RESERVED).to_string();
        let parts: Vec<_> = parts.into_iter().map(encode).collect();
        let endpoint = self.endpoint.trim_end_matches('/');
        let url = format!("{endpoint}/{}/resolve/main/{}", parts[..2].join("/"), parts[2..].join("/"));
        match self.download(&url, &path, name) {
            Ok(()) => Ok(path),
            Err(ureq::Error::StatusCode(status @ (401 | 403 | 404))) => Err(Error::NotFound { url, status }),
            Err(cause) => Err(Error::Download { url, path, cause: cause.into_io() }),
        }
    }

    fn download(&self, url: &str, path: &Path, label: &str) -> Result<(), ureq::Error> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far quicker to build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let mut request = ureq::get(url)
            .config()
            .tls_config(tls.build())
            .timeout_connect(Some(Duration::from_secs(30)))
            .build();
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let body = request.call()?.into_body();

        let template = "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec}";
        let style =
            ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
        let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_message(label.to_owned());

        // The file gets its name only once it is whole.
        let folder = path.parent().unwrap_or(&self.cache);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut bar.wrap_read(body.into_reader()), &mut file)?;
        file.persist(path).map_err(|failure| failure.error)?;
        bar.finish();
        Ok(())
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

const RESERVED: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread::{self, JoinHandle};

    use super::*;

    /// A hub that gives one answer, and the first line of the request that it got.
    fn answering(answer: &'static str, cache: &Path) -> io::Result<(Hub, JoinHandle<String>)> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let endpoint = format!("http://{}", listener.local_addr()?);
        let server = thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let mut request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            stream.write_all(answer.as_bytes()).unwrap();
            request.swap_remove(0)
        });
        Ok((Hub { endpoint, token: None, cache: cache.into() }, server))
    }

    #[test]
    fn a_file_is_downloaded_once() -> Result<(), Box<dyn std::error::Error>> {
        let cache = tempfile::tempdir()?;
        let (hub, server) = answering("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nmodel", cache.path())?;
        let path = hub.fetch("me/repo/onnx/my model.onnx")?;
        assert_eq!(server.join().unwrap(), "GET /me/repo/resolve/main/onnx/my%20model.onnx HTTP/1.1");
        assert_eq!(fs::read_to_string(&path)?, "model");
        assert_eq!(hub.fetch("me/repo/onnx/my model.onnx")?, path);
        Ok(())
    }

    #[test]
    fn a_broken_transfer_leaves_no_file() -> io::Result<()> {
        let cache = tempfile::tempdir()?;
        let (hub, _) = answering("HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\nmodel", cache.path())?;
        assert!(matches!(hub.fetch("me/repo/model.onnx"), Err(Error::Download { .. })));
        assert_eq!(fs::read_dir(cache.path().join("me/repo"))?.count(), 0);
        Ok(())
    }

    #[test]
    fn bad_and_unknown_names_are_told_apart() -> io::Result<()> {
        let cache = tempfile::tempdir()?;
        let (hub, _) = answering("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", cache.path())?;
        for name in ["me/repo", "me/repo/../../../x", "/me/repo/x", "me/repo/"] {
            assert!(matches!(hub.fetch(name), Err(Error::Name(_))), "{name}");
        }
        assert!(matches!(hub.fetch("me/repo/absent"), Err(Error::NotFound { status: 404, .. })));
        Ok(())
    }
}
