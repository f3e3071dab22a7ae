//! Brings one file into the cache, whole or not at all.
//!
//! It grows under a fixed name beside its place, and is renamed once it has been checked. So what a failed or killed
//! process leaves is taken over by the next download of that file.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ring::digest;

use crate::Error;
use crate::cache::{Cache, Revision, create_parent, is_usable};
use crate::client::{About, Answer, Client};
use crate::error::Failure;
use crate::name::Name;

/// A download gives up after this many attempts in a row that get no further.
pub(crate) const ATTEMPTS: u32 = 5;

/// The longest wait that a server can ask for, in seconds.
const LONGEST_PAUSE: u64 = 60;

/// How much of a file's start [`is_html`] needs.
pub(crate) const SNIFFED_BYTES: u64 = 512;

/// Python's partial files end in `.incomplete` alone, and it locks them in another way.
const PARTIAL_SUFFIX: &str = ".inferrite.incomplete";

pub(crate) fn download(client: &Client, cache: &Cache, name: &Name) -> Result<(), Error> {
    let url = name.url(&client.endpoint);
    let mut download = Download { client, cache, name, url: &url, last_etag: None, furthest: 0 };
    let mut failures = 0;
    let cause = loop {
        let reached = download.furthest;
        match download.attempt() {
            Ok(()) => return Ok(()),
            Err(Failure::NotFound(status)) => return Err(Error::NotFound { url, status }),
            Err(Failure::Permanent(cause)) => break cause,
            Err(Failure::Transient { cause, retry_after }) => {
                failures = if download.furthest > reached { 1 } else { failures + 1 };
                if failures == ATTEMPTS {
                    break io::Error::new(cause.kind(), format!("{cause}, after {ATTEMPTS} attempts"));
                }
                let asked = Duration::from_secs(retry_after.unwrap_or(0).min(LONGEST_PAUSE));
                std::thread::sleep(asked.max(client.first_pause * (1 << (failures - 1))));
            }
        }
    };
    Err(Error::Download { url, path: cache.root.clone(), cause })
}

/// Whether a file starts like a web page, such as a proxy's error or a network's login form.
pub(crate) fn is_html(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start).to_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    ["<!doctype html", "<html", "<head>", "<body>"].iter().any(|opening| text.starts_with(opening))
}

struct Download<'a> {
    client: &'a Client,
    cache: &'a Cache,
    name: &'a Name,
    url: &'a str,
    /// The ETag of the contents that an earlier attempt was receiving.
    last_etag: Option<String>,
    /// The most bytes that the partial file has held.
    furthest: u64,
}

impl Download<'_> {
    fn attempt(&mut self) -> Result<(), Failure> {
        let about = self.client.describe(self.url)?;
        let revision = about.commit.as_ref().zip(about.etag.as_ref());
        let revision = revision.and_then(|(commit, etag)| Revision::new(commit, etag));
        let target = self.cache.contents(self.name, revision.as_ref());
        if !is_usable(&target, self.name) {
            self.store(&target, revision.is_some().then_some(about))?;
        }
        Ok(revision.map_or(Ok(()), |revision| self.cache.link(self.name, &revision))?)
    }

    /// Asks for what the partial file lacks, or for everything if its `held` bytes may be of another version.
    fn request_rest(&self, held: u64, blob: Option<About>) -> Result<Answer, Failure> {
        let Some(blob) = blob else {
            // Only an earlier attempt of this download can know which version the partial file holds.
            let answer = self.get(if self.last_etag.is_some() { held } else { 0 })?;
            if answer.offset == 0 || answer.about.etag == self.last_etag {
                return Ok(answer);
            }
            drop(answer);
            return self.get(0);
        };
        // A blob's partial file is named by its ETag.
        let answer = self.get(held)?;
        if answer.about.commit.is_some() && answer.about.commit != blob.commit {
            return Err(Failure::transient("the branch moved on the server"));
        }
        Ok(Answer { about: About { size: blob.size.or(answer.about.size), ..blob }, ..answer })
    }

    fn get(&self, offset: u64) -> Result<Answer, Failure> {
        let answer = self.client.get(self.url, offset)?;
        if answer.is_html && !self.name.may_be_html() {
            return Err(web_page());
        }
        if answer.offset != 0 && answer.offset != offset {
            return Err(Failure::permanent("the server sent another part of the file than was asked for"));
        }
        Ok(answer)
    }

    /// Makes `target` the whole file. `blob` describes it, if it goes into the standard layout.
    fn store(&mut self, target: &Path, blob: Option<About>) -> Result<(), Failure> {
        let mut partial = target.as_os_str().to_owned();
        partial.push(PARTIAL_SUFFIX);
        let partial = PathBuf::from(partial);
        create_parent(&partial)?;
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&partial)?;

        // Another process may be fetching the same file. Until the target exists, nobody removes the partial file,
        // so all lock the same one.
        file.lock()?;
        if is_usable(target, self.name) {
            // If this process made a new partial file just after the other's was renamed, that is left over.
            let _ = fs::remove_file(&partial);
            return Ok(());
        }

        let Answer { about, offset, is_chunked, body, .. } =
            self.request_rest(file.metadata()?.len(), blob)?;
        if about.size.is_none() && !is_chunked {
            return Err(Failure::permanent(
                "the server gives no size, so a part could pass for the whole file",
            ));
        }
        file.set_len(offset)?;
        file.seek(SeekFrom::End(0))?;
        self.last_etag.clone_from(&about.etag);

        let bar = progress_bar(self.name, about.size).with_position(offset);
        let received = self.receive(bar.wrap_read(body.into_reader()), &mut file, about.size);
        if let Err(failure) = self.check_contents(&mut file, &about, received.is_ok()) {
            file.set_len(0)?;
            return Err(failure);
        }
        received?;
        file.sync_all()?;
        fs::rename(&partial, target)?;
        bar.finish();
        Ok(())
    }

    /// Appends a body to the partial file. It is not `io::copy`, which mixes the network's errors with the disk's.
    fn receive(&mut self, mut body: impl Read, file: &mut File, size: Option<u64>) -> Result<(), Failure> {
        let (mut buffer, mut held) = (vec![0; 1 << 16], file.stream_position()?);
        while let count @ 1.. = body.read(&mut buffer).map_err(ureq::Error::from)? {
            held += count as u64;
            if let Some(size) = size.filter(|&size| held > size) {
                file.set_len(0)?;
                return Err(Failure::permanent(format!("the server sent more than the file's {size} bytes")));
            }
            file.write_all(&buffer[..count])?;
            self.furthest = self.furthest.max(held);
        }
        match size {
            Some(size) if held < size => Err(Failure::transient(format!("{held} of {size} bytes arrived"))),
            _ => Ok(()),
        }
    }

    /// Fails if what has arrived cannot be the file, or the start of it.
    fn check_contents(&self, file: &mut File, about: &About, is_whole: bool) -> Result<(), Failure> {
        let mut start = Vec::new();
        file.rewind()?;
        file.take(SNIFFED_BYTES).read_to_end(&mut start)?;
        if is_html(&start) && !self.name.may_be_html() {
            return Err(web_page());
        }
        match &about.sha256 {
            Some(expected) if is_whole && !sha256(file)?.eq_ignore_ascii_case(expected) => {
                Err(Failure::transient("the contents do not have the SHA-256 that the hub gives"))
            }
            _ => Ok(()),
        }
    }
}

fn web_page() -> Failure {
    Failure::permanent(
        "the server sent an HTML page in place of the file; a proxy or a login may be in the way",
    )
}

fn sha256(file: &mut File) -> io::Result<String> {
    let (mut context, mut buffer) = (digest::Context::new(&digest::SHA256), vec![0; 1 << 16]);
    file.rewind()?;
    while let count @ 1.. = file.read(&mut buffer)? {
        context.update(&buffer[..count]);
    }
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn progress_bar(name: &Name, size: Option<u64>) -> ProgressBar {
    let template = "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec}";
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_message(name.to_string())
}
