//! Where files are kept. The layout is Hugging Face's standard one:
//!
//! ```text
//! models--OWNER--REPO/
//!     refs/main                  the commit that the branch was last seen at
//!     refs/former-main/COMMIT    each commit that a download moved it from
//!     blobs/ETAG                 the contents of a file
//!     snapshots/COMMIT/PATH      a link to its blob
//! ```

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::download::{SNIFFED_BYTES, is_html};
use crate::name::Name;

const FORMER_MAIN: &str = "refs/former-main";

#[derive(Clone)]
pub(crate) struct Cache {
    /// Where downloads go, in the standard layout.
    pub root: PathBuf,
    /// Holds files as `OWNER/REPO/PATH`: those from a mirror that names no commit, and those of release 0.1.
    pub plain: PathBuf,
    /// A further cache in the standard layout.
    pub read_only: Option<PathBuf>,
}

/// What the standard layout needs to know of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Revision {
    commit: String,
    etag: String,
}

impl Revision {
    /// Both come from a server and become parts of paths, so they must be the hashes that the hub uses.
    pub fn new(commit: &str, etag: &str) -> Option<Self> {
        (is_hash(commit) && is_hash(etag)).then(|| Self { commit: commit.into(), etag: etag.into() })
    }
}

impl Cache {
    pub fn at(folder: PathBuf) -> Self {
        Self { root: folder.clone(), plain: folder, read_only: None }
    }

    /// The path of the first of these files of one repository, in a copy of it that has them all.
    pub fn find_together(&self, names: &[Name]) -> Option<PathBuf> {
        let first = names.first()?;
        let mut copies = (self.own_copies(first))
            .chain(self.read_only.iter().filter_map(|root| snapshot(root, first)))
            .chain(former_snapshots(&repository(&self.root, first)));
        Some(copies.find(|copy| names.iter().all(|name| holds(copy, name)))?.join(&first.path))
    }

    pub fn has(&self, name: &Name) -> bool {
        self.find_together(std::slice::from_ref(name)).is_some()
    }

    /// Whether a file lies in the snapshot that further downloads from its repository would join.
    pub fn has_downloaded(&self, name: &Name) -> bool {
        self.own_copies(name).next().is_some_and(|copy| holds(&copy, name))
    }

    /// The folders that stand for the top of a file's repository, and that downloads go to.
    fn own_copies(&self, name: &Name) -> impl Iterator<Item = PathBuf> {
        snapshot(&self.root, name).into_iter().chain([self.plain_copy(name)])
    }

    fn plain_copy(&self, name: &Name) -> PathBuf {
        self.plain.join(&name.owner).join(&name.repository)
    }

    /// Where a file's contents belong.
    pub fn contents(&self, name: &Name, revision: Option<&Revision>) -> PathBuf {
        match revision {
            Some(revision) => repository(&self.root, name).join("blobs").join(&revision.etag),
            None => self.plain_copy(name).join(&name.path),
        }
    }

    /// Gives a blob its name in a snapshot, and points the main branch at that.
    pub fn link(&self, name: &Name, revision: &Revision) -> io::Result<()> {
        let repository = repository(&self.root, name);
        let link = repository.join("snapshots").join(&revision.commit).join(&name.path);
        create_parent(&link)?;
        let to_repository = "../".repeat(name.path.split('/').count() + 1);
        let linked = symlink(format!("{to_repository}blobs/{}", revision.etag), &link);
        if linked.is_err() && !link.is_file() {
            // Where there are no links, the standard layout has the file itself in the snapshot.
            fs::rename(self.contents(name, Some(revision)), &link)?;
        }

        let branch = repository.join("refs/main");
        match fs::read_to_string(&branch) {
            Ok(commit) if commit == revision.commit => return Ok(()),
            // The files that were downloaded from that commit must still be found.
            Ok(commit) if is_hash(&commit) => {
                let former = repository.join(FORMER_MAIN).join(&commit);
                create_parent(&former)?;
                fs::write(former, commit)?;
            }
            _ => create_parent(&branch)?,
        }
        fs::write(branch, &revision.commit)
    }
}

pub(crate) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Whether a file is there. Release 0.1 may have kept an error page in its place.
pub(crate) fn is_usable(path: &Path, name: &Name) -> bool {
    let mut start = Vec::new();
    let read = |file: fs::File| file.take(SNIFFED_BYTES).read_to_end(&mut start);
    path.is_file() && fs::File::open(path).and_then(read).is_ok() && (name.may_be_html() || !is_html(&start))
}

fn holds(copy: &Path, name: &Name) -> bool {
    is_usable(&copy.join(&name.path), name)
}

fn repository(root: &Path, name: &Name) -> PathBuf {
    root.join(format!("models--{}--{}", name.owner, name.repository))
}

/// The snapshot of the main branch of a file's repository.
fn snapshot(root: &Path, name: &Name) -> Option<PathBuf> {
    let repository = repository(root, name);
    let commit = fs::read_to_string(repository.join("refs/main")).ok()?;
    Some(repository.join("snapshots").join(commit.trim()))
}

/// The snapshots that a repository's main branch once pointed at, the latest first.
fn former_snapshots(repository: &Path) -> Vec<PathBuf> {
    let mut refs: Vec<_> =
        fs::read_dir(repository.join(FORMER_MAIN)).into_iter().flatten().flatten().collect();
    refs.sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|metadata| metadata.modified()).ok()));
    refs.iter().map(|entry| repository.join("snapshots").join(entry.file_name())).collect()
}

/// Whether this is a SHA-1 or a SHA-256 in hexadecimal.
fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

#[cfg(unix)]
use std::os::unix::fs::symlink;

/// Windows lets few users make links.
#[cfg(not(unix))]
fn symlink(_target: String, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
