//! What the headers of a response say about a file.

use ureq::http::HeaderMap;

/// The digits of a SHA-1 in hexadecimal, by which Git names commits and small files.
pub(crate) const SHA1_DIGITS: usize = 40;
/// The digits of a SHA-256 in hexadecimal, by which Git LFS names large files.
pub(crate) const SHA256_DIGITS: usize = 64;

/// What is known of a whole file. The hub says it while it redirects to the server that has the contents.
#[derive(Default)]
pub(crate) struct FileMetadata {
    /// The commit that the main branch is at.
    pub commit: Option<String>,
    /// Changes whenever the contents do.
    pub etag: Option<String>,
    pub sha256: Option<String>,
    pub size: Option<u64>,
}

impl FileMetadata {
    /// Takes in the headers that are particular to the hub. What an earlier response said stands.
    pub fn add_hub_headers(&mut self, headers: &HeaderMap) {
        if self.commit.is_none() {
            self.commit = text(headers, "X-Repo-Commit").map(String::from);
        }
        if self.size.is_none() {
            self.size = number(headers, "X-Linked-Size");
        }
        if self.etag.is_none() {
            self.etag = etag(headers, "X-Linked-ETag");
            self.sha256 = self.etag.clone().filter(|etag| etag.len() == SHA256_DIGITS);
        }
    }

    /// Takes in what any server says in its last response, where the hub has not said it.
    pub fn add_standard_headers(&mut self, headers: &HeaderMap, size: Option<u64>) {
        self.size = self.size.or(size);
        if self.etag.is_none() {
            self.etag = etag(headers, "ETag");
        }
    }
}

/// Which part of a file a response with status 206 holds.
pub(crate) struct ContentRange {
    pub start: u64,
    pub file_size: u64,
}

impl ContentRange {
    /// Reads `Content-Range: bytes START-END/SIZE`.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let (range, file_size) = text(headers, "Content-Range")?.strip_prefix("bytes ")?.split_once('/')?;
        let (start, _end) = range.split_once('-')?;
        Some(Self { start: start.parse().ok()?, file_size: file_size.parse().ok()? })
    }
}

pub(crate) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    text(headers, name)?.parse().ok()
}

/// An ETag without its quotes, or the `W/` that marks a weak one.
fn etag(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(text(headers, name)?.trim_start_matches("W/").trim_matches('"').into())
}
