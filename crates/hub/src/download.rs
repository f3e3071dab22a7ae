//! Brings one file into the cache, whole or not at all.
//!
//! ```text
//! HEAD ─> lock the partial file ─> GET what it lacks ─> append ─> check ─> rename into place ─> link
//!  ^                                                                │
//!  └──────────────── after a transient error, pause and try again ──┘
//! ```
//!
//! The partial file has a fixed name beside the file's place. So what a failed or killed process leaves is taken
//! over by the next download of that file.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ring::digest;

use crate::Error;
use crate::cache::{Cache, Revision, create_parent, is_usable};
use crate::client::{Client, FileResponse};
use crate::error::AttemptError;
use crate::headers::FileMetadata;
use crate::name::FileName;
use crate::web_page::is_web_page;

/// A download gives up after this many attempts in a row that get no further.
pub(crate) const ATTEMPTS: u32 = 5;

/// The longest wait that a server can ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Differs from the `.incomplete` of Python's `huggingface_hub`, which locks its partial files in another way.
const PARTIAL_SUFFIX: &str = ".inferrite.incomplete";

const BUFFER_BYTES: usize = 64 << 10;

/// Downloads a file, trying again for as long as that gets further.
pub(crate) fn download(client: &Client, cache: &Cache, name: &FileName) -> Result<(), Error> {
    let url = name.url(&client.endpoint);
    let mut download = Download { client, cache, name, url: &url, last_etag: None, most_bytes_held: 0 };
    let mut failures_in_a_row = 0;
    let cause = loop {
        let held_before = download.most_bytes_held;
        match download.attempt() {
            Ok(()) => return Ok(()),
            Err(AttemptError::NotFound { status }) => return Err(Error::NotFound { url, status }),
            Err(AttemptError::Permanent(cause)) => break cause,
            Err(AttemptError::Transient { cause, retry_after }) => {
                let got_further = download.most_bytes_held > held_before;
                failures_in_a_row = if got_further { 1 } else { failures_in_a_row + 1 };
                if failures_in_a_row == ATTEMPTS {
                    break io::Error::new(cause.kind(), format!("{cause}, after {ATTEMPTS} attempts"));
                }
                let backoff = client.first_pause * 2u32.pow(failures_in_a_row - 1);
                let asked_for = retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
                std::thread::sleep(backoff.max(asked_for));
            }
        }
    };
    Err(Error::Download { url, path: cache.root.clone(), cause })
}

/// One file's download, and what its attempts pass on to each other.
struct Download<'a> {
    client: &'a Client,
    cache: &'a Cache,
    name: &'a FileName,
    url: &'a str,
    /// The ETag of the contents that an earlier attempt was receiving.
    last_etag: Option<String>,
    /// The greatest length that the partial file has reached.
    most_bytes_held: u64,
}

/// Which of the cache's two layouts a file goes into.
enum Destination {
    /// The standard one, where the file and its partial file are named after this metadata's ETag.
    Blob(FileMetadata),
    /// The plain one, where they are named after the file, whatever its version.
    Plain,
}

impl Download<'_> {
    fn attempt(&mut self) -> Result<(), AttemptError> {
        let metadata = self.client.head(self.url)?;
        let revision = Revision::of(&metadata);
        let target = self.cache.contents_path(self.name, revision.as_ref());
        if !is_usable(&target, self.name) {
            let destination =
                if revision.is_some() { Destination::Blob(metadata) } else { Destination::Plain };
            self.store(&target, destination)?;
        }
        if let Some(revision) = revision {
            self.cache.link(self.name, &revision)?;
        }
        Ok(())
    }

    /// Makes `target` the whole file.
    fn store(&mut self, target: &Path, destination: Destination) -> Result<(), AttemptError> {
        let partial_path = partial_path(target);
        create_parent(&partial_path)?;
        let mut partial =
            File::options().read(true).write(true).create(true).truncate(false).open(&partial_path)?;

        // Another process may be fetching the same file. Until the target exists, nobody removes the partial file,
        // so all lock the same one.
        partial.lock()?;
        if is_usable(target, self.name) {
            // If this process made a new partial file just after the other's was renamed, that is left over.
            let _ = fs::remove_file(&partial_path);
            return Ok(());
        }

        let held = partial.metadata()?.len();
        let FileResponse { metadata, offset, is_chunked, body, .. } = match destination {
            Destination::Blob(expected) => self.resume_blob(held, expected)?,
            Destination::Plain => self.resume_plain(held)?,
        };
        if metadata.size.is_none() && !is_chunked {
            return Err(AttemptError::permanent(
                "the server gives no size, so a part could pass for the whole file",
            ));
        }
        partial.set_len(offset)?;
        partial.seek(SeekFrom::End(0))?;
        self.last_etag.clone_from(&metadata.etag);

        let bar = progress_bar(self.name, metadata.size).with_position(offset);
        let received = self.receive(bar.wrap_read(body.into_reader()), &mut partial, metadata.size);
        // A transfer that broke off is checked too, so that no web page is kept to be resumed.
        let expected_sha256 = if received.is_ok() { metadata.sha256.as_deref() } else { None };
        if let Err(error) = self.check_contents(&mut partial, expected_sha256) {
            partial.set_len(0)?;
            return Err(error);
        }
        received?;
        partial.sync_all()?;
        fs::rename(&partial_path, target)?;
        bar.finish();
        Ok(())
    }

    /// Asks for the rest of a blob. The `held` bytes are of this version, since the ETag names their file.
    fn resume_blob(&self, held: u64, expected: FileMetadata) -> Result<FileResponse, AttemptError> {
        let response = self.get(held)?;
        if response.metadata.commit.is_some() && response.metadata.commit != expected.commit {
            return Err(AttemptError::transient("the branch moved on the server"));
        }
        let size = expected.size.or(response.metadata.size);
        Ok(FileResponse { metadata: FileMetadata { size, ..expected }, ..response })
    }

    /// Asks for the rest of a plain file, or for all of it if the `held` bytes may be of another version.
    fn resume_plain(&self, held: u64) -> Result<FileResponse, AttemptError> {
        // Only an earlier attempt of this download can know which version the partial file holds.
        let response = self.get(if self.last_etag.is_some() { held } else { 0 })?;
        if response.offset == 0 || response.metadata.etag == self.last_etag {
            return Ok(response);
        }
        drop(response);
        self.get(0)
    }

    /// Asks for the file from `offset` on, and accepts that or the whole file.
    fn get(&self, offset: u64) -> Result<FileResponse, AttemptError> {
        let response = self.client.get(self.url, offset)?;
        if response.is_html && !self.name.may_be_html() {
            return Err(got_a_web_page());
        }
        if response.offset != 0 && response.offset != offset {
            return Err(AttemptError::permanent(
                "the server sent another part of the file than was asked for",
            ));
        }
        Ok(response)
    }

    /// Appends a body to the partial file. `io::copy` would not tell the network's errors, which are worth another
    /// attempt, from the disk's.
    fn receive(
        &mut self,
        mut body: impl Read,
        partial: &mut File,
        size: Option<u64>,
    ) -> Result<(), AttemptError> {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut held = partial.stream_position()?;
        while let count @ 1.. = body.read(&mut buffer).map_err(ureq::Error::from)? {
            held += count as u64;
            if let Some(size) = size
                && held > size
            {
                partial.set_len(0)?;
                return Err(AttemptError::permanent(format!(
                    "the server sent more than the file's {size} bytes"
                )));
            }
            partial.write_all(&buffer[..count])?;
            self.most_bytes_held = self.most_bytes_held.max(held);
        }
        match size {
            Some(size) if held < size => {
                Err(AttemptError::transient(format!("{held} of {size} bytes arrived")))
            }
            _ => Ok(()),
        }
    }

    /// Fails if what has arrived cannot be the file, or the start of it.
    fn check_contents(&self, partial: &mut File, expected_sha256: Option<&str>) -> Result<(), AttemptError> {
        partial.rewind()?;
        if is_web_page(&*partial)? && !self.name.may_be_html() {
            return Err(got_a_web_page());
        }
        if let Some(expected) = expected_sha256
            && !sha256(partial)?.eq_ignore_ascii_case(expected)
        {
            return Err(AttemptError::transient("the contents do not have the SHA-256 that the hub gives"));
        }
        Ok(())
    }
}

fn partial_path(target: &Path) -> PathBuf {
    let mut path = target.as_os_str().to_owned();
    path.push(PARTIAL_SUFFIX);
    path.into()
}

fn got_a_web_page() -> AttemptError {
    AttemptError::permanent(
        "the server sent an HTML page in place of the file; a proxy or a login may be in the way",
    )
}

/// The hash of a whole file, in hexadecimal.
fn sha256(file: &mut File) -> io::Result<String> {
    let mut hasher = digest::Context::new(&digest::SHA256);
    let mut buffer = vec![0; BUFFER_BYTES];
    file.rewind()?;
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hasher.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn progress_bar(name: &FileName, size: Option<u64>) -> ProgressBar {
    let template = "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec}";
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_message(name.to_string())
}
