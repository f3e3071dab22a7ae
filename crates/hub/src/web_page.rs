//! Recognises a web page that stands where a file should be, such as a proxy's error or a network's login form.

use std::io::{self, Read};

/// Whether what `file` holds from its current position starts like HTML.
pub(crate) fn is_web_page(file: impl Read) -> io::Result<bool> {
    /// Enough for the first tag, after any blank lines.
    const SNIFFED_BYTES: u64 = 512;
    const BYTE_ORDER_MARK: char = '\u{feff}';

    let mut start = Vec::new();
    file.take(SNIFFED_BYTES).read_to_end(&mut start)?;
    let text = String::from_utf8_lossy(&start).to_lowercase();
    let text = text.trim_start_matches(BYTE_ORDER_MARK).trim_start();
    Ok(["<!doctype html", "<html", "<head>", "<body>"].iter().any(|opening| text.starts_with(opening)))
}
