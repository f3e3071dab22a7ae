//! Downloads files from Hugging Face, once, with a progress bar on the terminal.
//!
//! It shares its cache, its token and its environment variables with Python's `huggingface_hub`.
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

// Hugging Face's own crate, `hf-hub`, does not do this job. Neither 0.5 nor 1.0 knows `HF_HUB_OFFLINE` or tells a
// web page from the file. 0.5 has no timeout and no way to set one. 1.0 neither retries nor resumes a transfer
// that breaks off, and always builds Tokio and the Xet client.

#![forbid(unsafe_code)]

mod cache;
mod client;
mod download;
mod environment;
mod error;
mod headers;
mod name;
mod redirect;
#[cfg(test)]
mod tests;
mod web_page;

use std::path::PathBuf;

use cache::Cache;
use client::Client;
pub use error::Error;
pub use inferrite_core::ErrorKind;
use name::FileName;

/// A model hub, and the folders that keep its files.
#[derive(Clone)]
pub struct Hub {
    client: Client,
    cache: Cache,
    /// Whether only the cache is used.
    offline: bool,
}

impl Hub {
    /// The hub that the environment describes, with its files kept in `cache` and looked for nowhere else.
    ///
    /// | Variable | Meaning |
    /// |---|---|
    /// | `HF_ENDPOINT` | The hub's address, by default `https://huggingface.co` |
    /// | `HF_TOKEN` | The token. Without it, the one in the file `HF_TOKEN_PATH`, by default `token` in `HF_HOME` |
    /// | `HF_HUB_DISABLE_IMPLICIT_TOKEN` | Leaves that file unread |
    /// | `HF_HUB_OFFLINE` | Only the cache is used |
    /// | `HF_HUB_DOWNLOAD_TIMEOUT` | The seconds of silence after which a transfer is tried again, by default 10 |
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        Self::with_cache(Cache::at(cache.into()))
    }

    /// Like [`new`](Self::new), with Hugging Face's standard cache: `HF_HUB_CACHE`, by default `hub` in `HF_HOME`.
    ///
    /// If `INFERRITE_CACHE_DIR` is set, downloads go to `hub` in that folder, and the standard cache is only read.
    pub fn from_env() -> Result<Self, Error> {
        environment::cache().map(Self::with_cache).ok_or(Error::NoCache)
    }

    fn with_cache(cache: Cache) -> Self {
        Self { client: environment::client(), cache, offline: environment::is_offline() }
    }

    /// The local copy of `OWNER/REPO/PATH` on the main branch, which is downloaded if there is none.
    pub fn fetch(&self, name: &str) -> Result<PathBuf, Error> {
        self.fetch_with(name, &[])
    }

    /// Like [`fetch`](Self::fetch), for a file that a repository may lack. Offline, it lacks all that is not cached.
    ///
    /// The cache remembers an absent file too, so that the hub is asked about it once.
    pub fn fetch_if_present(&self, name: &str) -> Result<Option<PathBuf>, Error> {
        let file = FileName::parse(name)?;
        if !self.cache.has(&file) && (self.offline || self.cache.is_known_absent(&file)) {
            return Ok(None);
        }
        match self.fetch(name) {
            // The other statuses say that the repository is hidden, and nothing about the file.
            Err(Error::NotFound { status: 404, .. }) => {
                // Where the cache cannot be written, the only loss is that the hub is asked again.
                let _ = self.cache.note_absent(&file);
                Ok(None)
            }
            fetched => fetched.map(Some),
        }
    }

    /// Like [`fetch`](Self::fetch), for a file that needs others beside it, as a model needs its external data.
    ///
    /// The paths of `companions` start at the file's folder, in the repository and on this machine alike. If the
    /// branch has moved since the file was cached, and a companion is missing, all come from the newer commit.
    pub fn fetch_with(&self, name: &str, companions: &[String]) -> Result<PathBuf, Error> {
        /// A second round follows if a download shows that the branch has moved, and a third if it does so again.
        const ROUNDS: usize = 3;

        let file = FileName::parse(name)?;
        let mut names = vec![file.clone()];
        for companion in companions {
            names.push(file.beside(companion)?);
        }
        for _ in 0..ROUNDS {
            if let Some(path) = self.cache.find_together(&names) {
                return Ok(path);
            }
            if self.offline {
                let missing = names.iter().find(|&name| !self.cache.has(name)).unwrap_or(&file);
                return Err(Error::Offline(missing.to_string()));
            }
            // Companions come first. They are the likeliest to be missing, and if downloading one moves the
            // branch, the file itself is then missing from the new checkout and is downloaded too.
            for name in names.iter().rev().filter(|name| !self.cache.has_in_current_checkout(name)) {
                download::download(&self.client, &self.cache, name)?;
            }
        }
        self.cache.find_together(&names).ok_or_else(|| Error::MixedCommits(name.into()))
    }
}
