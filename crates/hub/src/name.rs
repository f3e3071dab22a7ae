//! The names of files on the hub.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Error;

/// `OWNER/REPO/PATH`, of which no part can lead out of a folder that it is joined to.
#[derive(Clone, Debug)]
pub(crate) struct FileName {
    pub owner: String,
    pub repository: String,
    /// From the top of the repository, with `/` between folders.
    pub path: String,
}

impl FileName {
    pub fn parse(name: &str) -> Result<Self, Error> {
        // On Windows, a backslash separates folders too, and a colon names a drive.
        let is_harmless = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':']);
        match name.splitn(3, '/').collect::<Vec<_>>()[..] {
            [owner, repository, path] if name.split('/').all(is_harmless) => {
                Ok(Self { owner: owner.into(), repository: repository.into(), path: path.into() })
            }
            _ => Err(Error::Name(name.into())),
        }
    }

    /// The file at a path that starts at this one's folder.
    pub fn beside(&self, path: &str) -> Result<Self, Error> {
        let name = self.to_string();
        let (folder, _file) = name.rsplit_once('/').unwrap_or_default();
        Self::parse(&format!("{folder}/{}", path.trim_start_matches("./")))
    }

    /// The file's address on the main branch.
    pub fn url(&self, endpoint: &str) -> String {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/');

        let Self { owner, repository, path } = self;
        let path = format!("{owner}/{repository}/resolve/main/{path}");
        format!("{}/{}", endpoint.trim_end_matches('/'), utf8_percent_encode(&path, ESCAPED))
    }

    /// Whether this file can rightly hold HTML.
    pub fn may_be_html(&self) -> bool {
        let path = self.path.to_lowercase();
        [".html", ".htm", ".md"].iter().any(|extension| path.ends_with(extension))
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.owner, self.repository, self.path)
    }
}
