//! Where files are kept, in one of two layouts.
//!
//! The standard one is Hugging Face's, to which only `former-main` and `absent` are added:
//!
//! ```text
//! models--OWNER--REPO/
//!     refs/main                  the commit that the branch was last seen at
//!     refs/former-main/COMMIT    each commit that a download moved it from
//!     blobs/ETAG                 the contents of a file
//!     snapshots/COMMIT/PATH      a link to its blob
//!     absent/COMMIT/PATH         an empty file, for one that the repository lacks
//! ```
//!
//! The plain one is `OWNER/REPO/PATH`. It holds files from a mirror that names no commit, and those that release 0.1
//! downloaded.
//!
//! Here a *checkout* is a folder that stands for the top of a repository: a snapshot, or a plain `OWNER/REPO`.

use std::cmp::Reverse;
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::headers::{FileMetadata, SHA1_DIGITS, SHA256_DIGITS};
use crate::name::FileName;
use crate::web_page::is_web_page;

const MAIN: &str = "refs/main";
const FORMER_MAIN: &str = "refs/former-main";

#[derive(Clone)]
pub(crate) struct Cache {
    /// Where downloads go, in the standard layout.
    pub root: PathBuf,
    /// Where they go in the plain layout.
    pub plain: PathBuf,
    /// A further cache in the standard layout, which is only searched.
    pub read_only: Option<PathBuf>,
}

/// The version of a file, which gives it its place in the standard layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Revision {
    commit: String,
    etag: String,
}

impl Revision {
    /// `None` unless both are hashes such as the hub uses: they come from a server, and become parts of paths.
    pub fn of(metadata: &FileMetadata) -> Option<Self> {
        let commit = metadata.commit.clone().filter(|commit| is_hash(commit))?;
        let etag = metadata.etag.clone().filter(|etag| is_hash(etag))?;
        Some(Self { commit, etag })
    }
}

impl Cache {
    /// A cache that has both layouts in one folder.
    pub fn at(folder: PathBuf) -> Self {
        Self { root: folder.clone(), plain: folder, read_only: None }
    }

    /// The path of the first of these files of one repository, in a checkout that has them all.
    pub fn find_together(&self, names: &[FileName]) -> Option<PathBuf> {
        let first = names.first()?;
        let read_only = self.read_only.as_ref().and_then(|root| main_snapshot(root, first));
        let mut checkouts =
            self.own_checkouts(first).chain(read_only).chain(former_snapshots(&self.root, first));
        let complete = checkouts.find(|checkout| names.iter().all(|name| holds(checkout, name)))?;
        Some(complete.join(&first.path))
    }

    /// Whether any checkout has a file.
    pub fn has(&self, name: &FileName) -> bool {
        self.find_together(std::slice::from_ref(name)).is_some()
    }

    /// Whether a file lies in the checkout that further downloads from its repository would join.
    pub fn has_in_current_checkout(&self, name: &FileName) -> bool {
        self.own_checkouts(name).next().is_some_and(|checkout| holds(&checkout, name))
    }

    /// Whether the hub has said that the main branch lacks a file, since the branch last moved.
    pub fn is_known_absent(&self, name: &FileName) -> bool {
        self.absence_marker(name).is_some_and(|marker| marker.is_file())
    }

    pub fn note_absent(&self, name: &FileName) -> io::Result<()> {
        let Some(marker) = self.absence_marker(name) else { return Ok(()) };
        create_parent(&marker)?;
        fs::write(marker, "")
    }

    /// `None` while nothing of the repository is cached. So one that is yet to be published is not taken for empty.
    fn absence_marker(&self, name: &FileName) -> Option<PathBuf> {
        let folder = match main_snapshot(&self.root, name) {
            Some(snapshot) => repository_folder(&self.root, name).join("absent").join(snapshot.file_name()?),
            None => Some(self.plain_checkout(name)).filter(|checkout| checkout.is_dir())?.join(".absent"),
        };
        Some(folder.join(&name.path))
    }

    /// The checkouts that downloads go to: the main branch's snapshot, if there is one, and then the plain one.
    fn own_checkouts(&self, name: &FileName) -> impl Iterator<Item = PathBuf> {
        main_snapshot(&self.root, name).into_iter().chain([self.plain_checkout(name)])
    }

    fn plain_checkout(&self, name: &FileName) -> PathBuf {
        self.plain.join(&name.owner).join(&name.repository)
    }

    /// Where a file's contents belong: in its blob, or without a revision in the plain layout.
    pub fn contents_path(&self, name: &FileName, revision: Option<&Revision>) -> PathBuf {
        match revision {
            Some(revision) => repository_folder(&self.root, name).join("blobs").join(&revision.etag),
            None => self.plain_checkout(name).join(&name.path),
        }
    }

    /// Gives a blob its name in a snapshot, and points the main branch at that.
    pub fn link(&self, name: &FileName, revision: &Revision) -> io::Result<()> {
        let repository = repository_folder(&self.root, name);
        let link = repository.join("snapshots").join(&revision.commit).join(&name.path);
        create_parent(&link)?;
        // The link climbs out of its own folders, and then out of `snapshots/COMMIT`.
        let depth = name.path.matches('/').count() + 2;
        let linked = symlink(format!("{}blobs/{}", "../".repeat(depth), revision.etag), &link);
        if linked.is_err() && !link.is_file() {
            // Where there are no links, the standard layout has the file itself in the snapshot.
            fs::rename(self.contents_path(name, Some(revision)), &link)?;
        }
        move_main_branch(&repository, &revision.commit)
    }
}

fn move_main_branch(repository: &Path, commit: &str) -> io::Result<()> {
    let branch = repository.join(MAIN);
    match fs::read_to_string(&branch) {
        Ok(current) if current == commit => return Ok(()),
        // The files that were downloaded from that commit must still be found.
        Ok(current) if is_hash(&current) => {
            let former = repository.join(FORMER_MAIN).join(&current);
            create_parent(&former)?;
            fs::write(former, current)?;
        }
        _ => create_parent(&branch)?,
    }
    fs::write(branch, commit)
}

pub(crate) fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Whether a file is there and can be read. Release 0.1 may have kept an error page in its place.
pub(crate) fn is_usable(path: &Path, name: &FileName) -> bool {
    if !path.is_file() {
        return false;
    }
    fs::File::open(path).and_then(is_web_page).is_ok_and(|is_html| !is_html || name.may_be_html())
}

fn holds(checkout: &Path, name: &FileName) -> bool {
    is_usable(&checkout.join(&name.path), name)
}

/// The folder of a file's repository in the standard layout.
fn repository_folder(root: &Path, name: &FileName) -> PathBuf {
    root.join(format!("models--{}--{}", name.owner, name.repository))
}

/// The snapshot of the main branch of a file's repository.
fn main_snapshot(root: &Path, name: &FileName) -> Option<PathBuf> {
    let repository = repository_folder(root, name);
    let commit = fs::read_to_string(repository.join(MAIN)).ok()?;
    Some(repository.join("snapshots").join(commit.trim()))
}

/// The snapshots that the main branch of a file's repository once pointed at, the latest first.
fn former_snapshots(root: &Path, name: &FileName) -> Vec<PathBuf> {
    let repository = repository_folder(root, name);
    let Ok(entries) = fs::read_dir(repository.join(FORMER_MAIN)) else { return Vec::new() };
    let mut commits: Vec<_> = entries.filter_map(Result::ok).collect();
    commits
        .sort_by_cached_key(|entry| Reverse(entry.metadata().and_then(|metadata| metadata.modified()).ok()));
    commits.iter().map(|entry| repository.join("snapshots").join(entry.file_name())).collect()
}

fn is_hash(text: &str) -> bool {
    matches!(text.len(), SHA1_DIGITS | SHA256_DIGITS) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Windows lets few users make links.
#[cfg(not(unix))]
fn symlink(_target: String, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
